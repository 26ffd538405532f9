"""Infinite estimates under the log link, as of a level whose counts are all 0.

The loss decreases without bound along a direction that lowers the scores of some rows with y = 0,
and changes no other score. The means of those rows vanish. In the limit, the coefficients that this
direction leaves unchanged equal those of a fit without these rows.
"""

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.basis import OrthonormalBasis
from foldwise.linear.operators.chunks import list_chunks

_SCREENING_ROWS_PER_TERM = 16
_ZERO_EIGENVALUE = 1e-11  # relative to the largest
_ZERO_COMPONENT = 1e-6  # of a unit vector, or of a row's z, whose mean square is 1
_MAX_DIRECTION, _MIN_DECREASE = 1e4, 1e-3  # in the linear program


def find_vanishing_scores(basis: OrthonormalBasis, output: int) -> Array:
    """Return the distinct (count, size) unit vectors v for which v·β tends to −∞.

    They are the z of the rows whose mean vanishes, less the part that the other rows determine.
    """
    # A subsample of the rows with y > 0 usually determines all coefficients already.
    for max_row_count in (_SCREENING_ROWS_PER_TERM * basis.size, np.inf):
        values, vectors = np.linalg.eigh(
            basis.map_reduce(_sum_positive_rows, output, max_row_count)
        )
        if not len(span := vectors[:, values <= _ZERO_EIGENVALUE * values.max(initial=0)].T):
            return span
    rows = _list_distinct_directions(np.vstack(basis.map_reduce(_project_rows, span)))
    is_vanishing = _find_decreasable_rows(rows)
    determined = compute_row_space(rows[~is_vanishing])
    rows = rows[is_vanishing] - rows[is_vanishing] @ determined.T @ determined
    return _list_distinct_directions(rows) @ span


def find_vanishing_rows(basis: OrthonormalBasis, infinite_directions: Array) -> Array:
    """Return the (rows,) mask of the rows whose mean is 0 in the limit."""
    if not len(infinite_directions):
        return np.zeros(len(basis.rows), bool)
    return (
        np.linalg.norm(basis.matrix.compute_scores(infinite_directions), axis=0) > _ZERO_COMPONENT
    )


def compute_limits(vanishing_scores: Array, jacobian: Array) -> Array:
    """Return what the limit adds to each coefficient: 0, ±∞, or NaN if it has no limit.

    `jacobian` has shape (size, coefficients). By Farkas' lemma, a coefficient must tend to −∞ if
    and only if its unbounded part is a non-negative combination of `vanishing_scores`.
    """
    from scipy.optimize import nnls

    span, limits = compute_row_space(vanishing_scores), np.zeros(jacobian.shape[1])
    generators, parts = span @ vanishing_scores.T, span @ jacobian
    norms = np.linalg.norm(parts, axis=0)
    for index in np.flatnonzero(norms > _ZERO_COMPONENT * np.linalg.norm(jacobian, axis=0)):
        part = parts[:, index] / norms[index]
        signs = [s for s in (-1, 1) if nnls(generators, -s * part)[1] < _ZERO_COMPONENT]
        limits[index] = signs[0] * np.inf if signs else np.nan
    return limits


def compute_row_space(rows: Array) -> Array:
    """Return an orthonormal (rank, columns) basis of the span of the unit vectors `rows`."""
    _, values, vectors = np.linalg.svd(rows, full_matrices=False)
    return vectors[values > _ZERO_COMPONENT]


def _sum_positive_rows(basis: OrthonormalBasis, output: int, max_row_count: float) -> Array:
    """Return Σ zzᵀ over evenly spaced rows with y > 0."""
    rows = basis.rows[basis.target[output] > 0]
    rows, gram = rows[:: 1 + int(len(rows) / (1 + max_row_count))], np.zeros((basis.size,) * 2)
    for chunk in list_chunks(basis.operator.problem, len(rows), basis.size, basis.size):
        z = basis.operator.compute_scores(rows[chunk], basis.transform)
        gram += z @ z.T
    return gram


def _project_rows(basis: OrthonormalBasis, span: Array) -> list[Array]:
    return [_list_distinct_directions(basis.matrix.compute_scores(span).T)]


def _list_distinct_directions(rows: Array) -> Array:
    norms = np.linalg.norm(rows, axis=1)
    units = rows[norms > _ZERO_COMPONENT] / norms[norms > _ZERO_COMPONENT, None]
    return units[np.unique(units.round(9), axis=0, return_index=True)[1]]


def _find_decreasable_rows(rows: Array) -> Array:
    """Return the largest mask for which some u has rows·u ≤ 0, and < 0 under the mask."""
    from scipy import sparse
    from scipy.optimize import linprog

    count, dimension = rows.shape
    if count <= dimension:  # so they are linearly independent
        return np.ones(count, bool)
    # Maximize Σt, subject to rows·u + t ≤ 0 and 0 ≤ t ≤ 1.
    result = linprog(
        np.r_[np.zeros(dimension), -np.ones(count)],
        sparse.hstack([sparse.csr_array(rows), sparse.eye_array(count)]),
        np.zeros(count),
        bounds=[(-_MAX_DIRECTION, _MAX_DIRECTION)] * dimension + [(0, 1)] * count,
    )
    return result.x[dimension:] > _MIN_DECREASE
