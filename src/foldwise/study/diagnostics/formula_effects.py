"""The effects of a formula's terms. A basis function's coefficient has no meaning by itself."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from foldwise.data.features import Features
from foldwise.data.sampling import sample_rows
from foldwise.losses import LogLinkFamily
from foldwise.metrics.interval import Floats
from foldwise.preprocessing.terms.formula import Factor, FormulaTerm, Product
from foldwise.report.results import DatasetSummary, Effect

CURVE_NOTE = (
    "The effect of a spline or polynomial compares its column's upper and lower quartiles in the "
    "penalized fit, and has no interval. Its interactions are not listed."
)


def has_curves(term: FormulaTerm) -> bool:
    """Whether the formula has a spline or a polynomial."""
    return any(transform.basis for transform in term.transforms)


def compute_formula_contrasts(linear: Any, term: FormulaTerm) -> tuple[Floats, list[str | None]]:
    """Return the (outputs, terms) coefficients, 0 for basis functions, and their references."""
    is_listed, references = [], []
    for item, count in zip(term.products, term.column_counts, strict=True):
        is_listed += [not any(_is_curve(term, f) for f, _ in term.iter_factors(item))] * count
        references += [_describe_reference(term, item)] * count
    return np.atleast_2d(linear.coef_) * is_listed, references


def iter_curve_effects(
    linear: Any, term: FormulaTerm, features: Features, summary: DatasetSummary
) -> Iterator[Effect]:
    """Yield an effect for each spline or polynomial of one column, sized by the curve's sd."""
    sample = features.take(sample_rows(features.row_count, term.column_count))
    classes = summary.classes[1:] if len(summary.classes) == 2 else summary.classes
    stops = np.cumsum(term.column_counts)
    for item, count, stop in zip(term.products, term.column_counts, stops, strict=True):
        factor = term.factors[item.factors[0]]
        if len(item.factors) > 1 or len(factor.sources) > 1 or not _is_curve(term, factor):
            continue
        index = term.feature_columns.index(linear.encoding_.names[factor.sources[0]])
        values = sample.numbers[:, index]
        low, high = np.quantile(values, [0.25, 0.75], method="inverted_cdf")
        if low == high:
            low, high = values.min(), values.max()
        columns = np.arange(stop - count, stop)
        curves = np.atleast_2d(linear.coef_)[:, columns] @ term.expand_columns(
            sample, columns, None
        )
        curve = curves[output := curves.std(axis=1).argmax()]
        if contrast := float(curve[values == high][0] - curve[values == low][0]):
            yield Effect(
                f"{factor.name} at {high:g}",
                f"{low:g}",
                -contrast if summary.positive_first else contrast,
                float(curve.std()) / abs(contrast),
                classes[output] if classes else None,
                is_mean_ratio=isinstance(linear.family_, LogLinkFamily),
                rows=summary.training_rows,
            )


def _is_curve(term: FormulaTerm, factor: Factor) -> bool:
    is_transformed = not factor.is_categorical and factor.index >= len(term.feature_columns)
    return is_transformed and factor.labels != (factor.name,)


def _describe_reference(term: FormulaTerm, item: Product) -> str | None:
    (factor, is_reduced), *others = pairs = list(term.iter_factors(item))
    if not all(factor.is_categorical for factor, _ in pairs):
        return "the average value" if item.term.endswith(" (is missing)") else None
    if others:
        return "no interaction"
    return factor.labels[factor.reference or 0] if is_reduced else "0"
