"""What drives the linear model's predictions, with intervals where they are valid."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from foldwise.automl.cross_validation import CrossValidationData
from foldwise.compute import open_backend
from foldwise.data.features import Features
from foldwise.data.sampling import sample_rows
from foldwise.data.table import Table
from foldwise.errors import FitError, FoldwiseError
from foldwise.losses import LogLinkFamily
from foldwise.metrics.interval import Floats, Indices
from foldwise.preprocessing.design import Design
from foldwise.preprocessing.encoders import MIN_EFFECT_ROWS
from foldwise.report.results import DatasetSummary, Effect
from foldwise.study.diagnostics.date_effects import DATE_NOTE, iter_date_effects, map_date_terms
from foldwise.study.diagnostics.findings import MIN_RELIABLE_GROUPS
from foldwise.study.diagnostics.formula_effects import (
    CURVE_NOTE,
    compute_formula_contrasts,
    has_curves,
    iter_curve_effects,
)
from foldwise.study.formulas import get_formula_term
from foldwise.study.problem import Problem

MAX_EFFECTS = 10
MIN_ROWS_PER_TERM = 10  # of the rarer class; with fewer, Wald intervals are unreliable
MAX_TERMS_WITH_INTERVALS = 300
COLLINEARITY_THRESHOLD = 0.9  # the R² of a term on the others: a variance inflation of 10
_SAMPLED_CELLS = 2_000_000
_INDICATORS = {"is missing": "the average value"}  # and what 0 stands for


def compute_effects(
    linear: Any, problem: Problem, cv_data: CrossValidationData, summary: DatasetSummary
) -> tuple[list[Effect], str]:
    """By |coefficient| · sd of the term; and a sentence on their intervals, or the lack of them."""
    if not len(linear.terms_):  # every input is text
        return [], ""
    effects, note = _compute_term_effects(linear, problem, cv_data, summary)
    if term := get_formula_term(linear):
        curves = iter_curve_effects(linear, term, cv_data.dataset.features, summary)
        combined, remark = list(curves), CURVE_NOTE * has_curves(term)
    else:
        combined = list(iter_date_effects(linear, problem, cv_data, summary))
        remark = DATE_NOTE * bool(combined)
    note = f"{note * bool(effects)} {remark}".strip() if remark else note
    return sorted([*effects, *combined], key=lambda effect: -abs(effect.size))[:MAX_EFFECTS], note


def _compute_term_effects(
    linear: Any, problem: Problem, cv_data: CrossValidationData, summary: DatasetSummary
) -> tuple[list[Effect], str]:
    features = cv_data.dataset.features
    coefficients, reference_levels, references = _compute_contrasts(linear)
    sign, classes = -1 if summary.positive_first else 1, summary.classes
    sizes = abs(coefficients) * linear.term_scales_
    date_columns = {} if linear.formula else map_date_terms(linear)
    sizes[:, list(date_columns)] = 0
    ranked = np.argsort(-sizes.max(axis=0), kind="stable")[: np.count_nonzero(sizes.max(axis=0))]
    row_counts = dict(islice(_iter_row_counts(linear, features, ranked, summary), MAX_EFFECTS))
    terms = np.array(list(row_counts), np.intp)
    modelled_classes = classes[1:] if len(classes) == 2 else classes
    with open_backend(1):  # which holds BLAS to one thread
        collinear_terms = _find_collinear_terms(linear, features, terms, references)
    effects = []
    for term, collinear_term in zip(terms, collinear_terms, strict=True):
        output = sizes[:, term].argmax()
        slope, scale = sign * float(coefficients[output, term]), float(linear.term_scales_[term])
        name, target_class = (
            str(linear.terms_[term]),
            modelled_classes[output] if modelled_classes else None,
        )
        if reference_levels[term] is None and _is_zero_or_one(problem.inputs, name):
            reference_levels[term] = "0"
        effects.append(
            Effect(
                name,
                reference_levels[term],
                slope,
                scale,
                target_class,
                collinear_with=None
                if collinear_term is None
                else date_columns.get(collinear_term, str(linear.terms_[collinear_term])),
                rows=row_counts[term],
                is_mean_ratio=isinstance(linear.family_, LogLinkFamily),
            )
        )
    if reason := _explain_missing_intervals(problem, len(reference_levels) - len(references)):
        return effects, f"These effects have no intervals, as {reason}."
    try:
        return _add_intervals(effects, linear, problem, cv_data, sign)
    except FoldwiseError as error:
        return effects, f"These effects have no intervals. {error}"


def _iter_row_counts(
    linear: Any, features: Features, terms: Indices, summary: DatasetSummary
) -> Iterator[tuple[int, int]]:
    """Yield each term with its training rows, unless too few rows inform it."""
    formula, encoding = get_formula_term(linear), linear.encoding_
    number_encoders = [e for e in encoding.number_encoders for _ in e.derived_features]
    level_counts = [count for e in encoding.category_encoders for count in e.counts]
    total, rows = summary.training_rows, sample_rows(features.row_count)
    for term in terms.tolist():
        if not formula and term >= len(number_encoders):
            count = informative_count = level_counts[term - len(number_encoders)]
        else:
            if formula:
                (values,) = formula.expand_columns(features.take(rows), np.array([term]), None)
            else:
                values = features.numbers[rows, term]
            counts = np.unique_counts(values).counts
            informative_count = round(total * (1 - counts.max() / len(rows)))
            # The interactions of a level are 0 in the other rows.
            is_masked = formula and ":" in linear.terms_[term]
            if is_masked or np.isin(values, (0, 1)).all():
                count = round(total * np.count_nonzero(values) / len(rows))
            else:
                count = round(
                    total * (1 if formula else 1 - number_encoders[term].missing_fraction)
                )
        if informative_count >= MIN_EFFECT_ROWS:
            yield term, count


def _is_zero_or_one(inputs: Table, name: str) -> bool:
    return name in inputs.names and bool(np.isin(np.nan_to_num(inputs[name].values), (0, 1)).all())


def _compute_contrasts(linear: Any) -> tuple[Floats, list[str | None], list[int]]:
    """(outputs, terms) coefficients relative to each column's most frequent level, and its name.

    Every level has a term, so only the differences between a column's coefficients mean anything.
    The last result lists the terms of those reference levels.
    """
    if term := get_formula_term(linear):
        return *compute_formula_contrasts(linear, term), []
    coefficients, references = np.atleast_2d(linear.coef_).copy(), []
    derived_features = [
        feature
        for number in linear.encoding_.number_encoders
        for feature in number.derived_features
    ]
    reference_levels = [_INDICATORS.get(feature) for feature in derived_features]
    for category in linear.encoding_.category_encoders:
        reference, first = int(category.frequencies.argmax()), len(reference_levels)
        reference_levels += [category.levels[reference]] * len(category.levels)
        references.append(first + reference)
        coefficients[:, first : len(reference_levels)] -= coefficients[:, [first + reference]]
    return coefficients, reference_levels, references


def _find_collinear_terms(
    linear: Any, features: Features, terms: Any, references: list[int]
) -> list[int | None]:
    """For each of `terms` that is collinear, return the term that contributes most to its R²."""
    width = len(linear.terms_)
    rows = np.random.default_rng(0).permutation(features.row_count)[: _SAMPLED_CELLS // width]
    features = features.take(rows)
    design = linear._design if linear.formula else Design.fit(replace(features, texts=()))
    x = design.to_dense(features).copy()
    x[references] = 0
    x -= x.mean(axis=1, keepdims=True)
    x /= np.maximum(np.linalg.norm(x, axis=1, keepdims=True), np.finfo(float).tiny)
    diagonal, correlations = (np.arange(len(terms)), terms), x[terms] @ x.T
    correlations[diagonal] = 0
    if len(rows) >= 3 * width:
        # Row j of the inverse correlation matrix is (1, −slopes) / (1 − R²) of j on the others.
        inverse = np.linalg.solve(x @ x.T + 1e-9 * np.eye(width), np.eye(width)[:, terms]).T
        contributions = -inverse / inverse[diagonal][:, None] * correlations  # which add up to R²
        explained = contributions.sum(axis=1)
    else:  # with so few rows the others would explain anything, so pairs must do
        contributions = correlations**2
        explained = contributions.max(axis=1)
    return [
        int(index) if r2 > COLLINEARITY_THRESHOLD else None
        for index, r2 in zip(contributions.argmax(axis=1), explained, strict=True)
    ]


def _explain_missing_intervals(problem: Problem, term_count: int) -> str | None:
    row_count = (
        problem.statistics.training_targets.counts.min()
        if problem.classes
        else problem.training.row_count
    )
    reasons = {
        "the model has a text column, which requires a penalty": problem.preprocessor.text_encoders,
        "the table was streamed": problem.is_streamed,
        "each is set against the average of many classes": len(problem.classes) > 2,
        "rows that follow each other in time are not independent": problem.time is not None,
        "a weight need not stand for that many independent rows": problem.weights is not None,
        "there are too few groups": problem.groups is not None
        and problem.groups.max() + 1 < MIN_RELIABLE_GROUPS,
        f"the model has over {MAX_TERMS_WITH_INTERVALS} terms": term_count
        > MAX_TERMS_WITH_INTERVALS,
        f"there are too few rows for {term_count:,} terms": row_count
        < MIN_ROWS_PER_TERM * term_count,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _add_intervals(
    effects: list[Effect], linear: Any, problem: Problem, cv_data: CrossValidationData, sign: int
) -> tuple[list[Effect], str]:
    """A penalty biases estimates, so these come from a second fit without one."""
    unpenalized = _fit_unpenalized_model(
        linear, problem, cv_data, {effect.term for effect in effects}
    )
    reference_levels = {
        c.name: c.levels[c.frequencies.argmax()] for c in unpenalized.encoding_.category_encoders
    }
    is_robust = problem.groups is None and not problem.classes
    table = unpenalized.summary(
        "robust" if is_robust else None, reference=None if linear.formula else reference_levels
    )
    rows = (sign * np.transpose([table.estimates, table.low, table.high])).tolist()
    estimates = dict(zip(table.terms, rows, strict=True))
    # An aliased term has no estimate: the term that it is collinear with has both effects.
    estimated_effects = []
    for effect in effects:
        estimate, *limits = estimates.get(effect.term, [np.nan])
        if np.isfinite([estimate, *limits]).all():
            is_rare = (effect.rows or 0) < MIN_ROWS_PER_TERM
            low, high = (None, None) if is_rare else sorted(limits)
            estimated_effects.append(replace(effect, coefficient=estimate, low=low, high=high))
    return sorted(estimated_effects, key=lambda effect: -abs(effect.size)), (
        f"Effects and their 95% intervals are from a fit without a penalty, with {table.errors} "
        "standard errors. They do not allow for having picked the largest."
        + " A rare level has none."
        * any(effect.low is None for effect in estimated_effects)
    )


def _fit_unpenalized_model(
    linear: Any, problem: Problem, cv_data: CrossValidationData, reported_terms: set[str]
) -> Any:
    """A level whose rows share one class has an infinite effect, and informs no other effect.

    So such rows get no weight. Firth's correction is slower, and serves if a shown term separates.
    """
    features = cv_data.dataset.features
    unpenalized, counts = replace(linear, alpha=0), np.ones(features.row_count)
    for column, category in enumerate(
        linear.encoding_.category_encoders if problem.classes and not linear.formula else ()
    ):
        codes = features.codes[:, column]
        positive_rate = np.bincount(codes, problem.encoded_target) / category.counts
        is_hidden = np.array(
            [f"{category.name}[{level}]" not in reported_terms for level in category.levels]
        )
        is_hidden[category.frequencies.argmax()] = False  # the reference
        counts[(is_hidden & (positive_rate % 1 == 0))[codes]] = 0
    try:
        cv_data.fit(unpenalized, weights=counts)
    except FitError:
        if not problem.classes:
            raise
        cv_data.fit(unpenalized := replace(unpenalized, firth=True))
    return unpenalized
