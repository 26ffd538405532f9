"""A date's terms as one effect. The coefficient of a sine has no meaning by itself."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from foldwise.automl.cross_validation import CrossValidationData
from foldwise.data.column import ColumnType
from foldwise.data.sampling import sample_rows
from foldwise.losses import LogLinkFamily
from foldwise.report.results import DatasetSummary, Effect
from foldwise.study.problem import Problem

DATE_NOTE = (
    "A date's trend and cycles are one effect, which compares the dates at its 95th and 5th "
    "percentiles in the penalized fit, and has no interval."
)


def map_date_terms(linear: Any) -> dict[int, str]:
    """Return the column of each term that is a date's trend or cycle, with no formula."""
    features = [(e, name) for e in linear.encoding_.number_encoders for name in e.derived_features]
    return {
        term: encoder.name
        for term, (encoder, name) in enumerate(features)
        if encoder.kind is ColumnType.date and name != "is missing"
    }


def iter_date_effects(
    linear: Any, problem: Problem, cv_data: CrossValidationData, summary: DatasetSummary
) -> Iterator[Effect]:
    """Yield an effect for each date column, sized by the sd of the sum of its terms."""
    date_columns, features = map_date_terms(linear), cv_data.dataset.features
    classes = summary.classes[1:] if len(summary.classes) == 2 else summary.classes
    for name in dict.fromkeys(date_columns.values()):
        terms = [term for term, column in date_columns.items() if column == name]
        encoder, days = linear.encoding_.encoders[name], problem.inputs[name].values
        rows = np.flatnonzero(~np.isnan(days))
        if not len(rows := rows[sample_rows(len(rows))]):
            continue
        curves = np.atleast_2d(linear.coef_)[:, terms] @ features.numbers[np.ix_(rows, terms)].T
        curve = curves[output := curves.std(axis=1).argmax()] * (
            -1 if summary.positive_first else 1
        )
        low, high = np.argsort(curve, kind="stable")[[len(rows) // 20, -1 - len(rows) // 20]]
        if contrast := float(curve[high] - curve[low]):
            unit: Any = "m" if "hour sin" in encoder.derived_features else "D"
            times = np.rint(days[rows[[low, high]]] * 86_400).astype("datetime64[s]")
            reference, level = (
                text.replace("T", " ") for text in np.datetime_as_string(times, unit)
            )
            yield Effect(
                name,
                reference,
                contrast,
                float(curve.std()) / contrast,
                classes[output] if classes else None,
                is_mean_ratio=isinstance(linear.family_, LogLinkFamily),
                rows=round(summary.training_rows * (1 - encoder.missing_fraction)),
                level=level,
            )
