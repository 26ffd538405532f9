"""Detection of complete and quasi-complete separation, where maximum likelihood is infinite."""

from itertools import combinations

import numpy as np

from foldwise.data.column import Array
from foldwise.errors import FitError
from foldwise.formatting import format_list, quote_text
from foldwise.linear.operators.base import DesignOperator
from foldwise.linear.standardization import Standardization
from foldwise.losses import SoftmaxLink

REMEDY = "Use firth=True or alpha > 0."

_NEGLIGIBLE_PROBABILITY = 1e-5
_ZERO_EIGENVALUE, _NONZERO_EIGENVALUE = 1e-12, 1e-9  # of a matrix with a unit diagonal
_MIN_REPORTED_CONTRIBUTION = 0.25  # relative to the largest term's
_SCREENING_ROWS_PER_TERM = 64


def check_separation(
    operator: DesignOperator, standardization: Standardization, theta: Array, fit: int
) -> None:
    """Raise FitError if the loss of `fit` decreases without bound beyond the solver's final θ.

    That is so if θ classifies every row correctly, or if some direction changes only the odds of
    classes whose probability is already negligible.
    """
    problem, standardization = operator.problem, standardization[fit]
    coefficients = standardization.to_coefficients(theta[[fit]])[0]
    arguments = problem.train_multipliers[fit] > 0, coefficients, standardization.is_estimable[0]
    stride = max(1, problem.row_count // (_SCREENING_ROWS_PER_TERM * theta[fit].size))
    direction = _find_separating_direction(operator, stride, *arguments)
    if stride > 1 and direction is not None:
        direction = _find_separating_direction(operator, 1, *arguments)
    if direction is None:
        return
    contributions = abs(direction[:, 1:]).max(axis=0) * standardization.std[0]
    threshold = _MIN_REPORTED_CONTRIBUTION * contributions.max()
    terms = [t for t in np.argsort(-contributions, kind="stable") if contributions[t] > threshold]
    names = format_list([quote_text(problem.term_names[term]) for term in terms])
    location = "" if fit == problem.fit_count - 1 else f" in the training rows of fold {fit + 1}"
    if not terms:
        raise FitError(f"A class has no weight{location}, so its odds are zero. {REMEDY}")
    cause = (
        f"Columns {names} separate the classes{location}, so their coefficients are"
        if len(terms) > 1
        else f"Column {names} separates the classes{location}, so its coefficient is"
    )
    raise FitError(f"{cause} infinite. {REMEDY}")


def _find_separating_direction(
    operator: DesignOperator,
    stride: int,
    block_mask: Array,
    coefficients: Array,
    is_estimable: Array,
) -> Array | None:
    """Return the (classes − 1, 1 + terms) component that no uncertain row constrains, or None.

    With `stride` > 1 it screens a subsample of the rows, and may give a false positive.
    """
    if len(coefficients) == 1:
        coefficients = np.vstack([np.zeros_like(coefficients), coefficients])
    contrasts = coefficients[1:] - coefficients[0]
    arguments = _summarize_uncertain_rows, block_mask, stride, coefficients, is_estimable
    error_count, uncertain_gram = operator.map_reduce(*arguments, _NEGLIGIBLE_PROBABILITY)
    if not error_count:
        return contrasts
    correlation, scales = _scale_to_unit_diagonal(uncertain_gram)
    values, vectors = np.linalg.eigh(correlation)
    null_space = vectors[:, values <= _ZERO_EIGENVALUE * values.max(initial=0)] / scales[:, None]
    if not null_space.size or stride > 1:
        return contrasts if null_space.size else None
    # Aliased directions are in that null space too, but they change the odds of no row.
    correlation, scales = _scale_to_unit_diagonal(operator.map_reduce(*arguments, -1)[1])
    null_space = np.linalg.qr(null_space * scales[:, None])[0]
    values, vectors = np.linalg.eigh(null_space.T @ correlation @ null_space)
    separating = null_space @ vectors[:, values > _NONZERO_EIGENVALUE]
    if not separating.size:
        return None
    projection = (
        separating @ (separating.T @ (contrasts[:, is_estimable].ravel() * scales)) / scales
    )
    direction = np.zeros_like(contrasts)
    direction[:, is_estimable] = projection.reshape(len(contrasts), -1)
    return direction


def _scale_to_unit_diagonal(gram: Array) -> tuple[Array, Array]:
    """Return gram / (scales·scalesᵀ), and the scales. A zero diagonal entry has scale 1."""
    scales = np.sqrt(np.diagonal(gram))
    scales = np.where(scales > 0, scales, 1)
    return gram / np.outer(scales, scales), scales


def _summarize_uncertain_rows(
    operator: DesignOperator,
    block_mask: Array,
    stride: int,
    coefficients: Array,
    is_estimable: Array,
    min_probability: float,
) -> tuple[int, Array]:
    """Return the count of rows with true-class probability ≤ ½, and the contrast Gram matrix."""
    problem = operator.problem
    rows = np.flatnonzero(block_mask[problem.folds.block_indices] * problem.weights)[::stride]
    classes, probabilities = problem.target[0, rows], np.empty((len(coefficients), 0))
    if len(rows):
        probabilities = SoftmaxLink().compute_mean(operator.compute_scores(rows, coefficients))
    true_probabilities = np.take_along_axis(probabilities, classes.astype(np.intp)[None], axis=0)
    is_plausible = probabilities > min_probability
    gram = _compute_contrast_gram(operator, rows, classes, is_plausible, is_estimable)
    return int(np.count_nonzero(true_probabilities <= 0.5)), gram


def _compute_contrast_gram(
    operator: DesignOperator, rows: Array, classes: Array, is_plausible: Array, is_estimable: Array
) -> Array:
    """Return the quadratic form Σ (change in the log odds of a row's class to a plausible one)².

    Its variables are the estimable coefficients of every class but the first. `is_plausible` has
    shape (classes, rows).
    """
    count, terms = len(is_plausible), np.flatnonzero(is_estimable)
    gram = np.zeros((count, len(terms), count, len(terms)))
    for a, b in combinations(range(count), 2):
        pair_rows = rows[(classes == a) & is_plausible[b] | (classes == b) & is_plausible[a]]
        moments = operator.compute_moments(pair_rows, np.ones(len(pair_rows)))[np.ix_(terms, terms)]
        gram[a, :, a] += moments
        gram[b, :, b] += moments
        gram[a, :, b] = gram[b, :, a] = -moments
    size = (count - 1) * len(terms)
    return gram[1:, :, 1:].reshape(size, size)
