"""Robust estimates of the location and scale of numeric features."""

from typing import Any

import numpy as np

from foldwise.data.column import Array
from foldwise.data.features import as_dense, is_sparse

# A column needs no shift if its median is within this many median absolute deviations of zero.
MAX_UNSHIFTED_DEVIATIONS = 8

_MAX_QUANTILE_ROWS = 50_000
_SMALL_SAMPLE_SIZE, _MEDIAN_INDEX = 31, 15
_SMALL_SAMPLE_FRACTIONS = (np.arange(_SMALL_SAMPLE_SIZE) + 0.5) / _SMALL_SAMPLE_SIZE


def compute_median_and_spread(numbers: Array) -> tuple[Array, Array]:
    """Return the (columns,) medians and spreads of the (rows, columns) `numbers`.

    The spread is 2 · median |x − median| over the x that differ from the median, or 1 for a
    constant column. It is the interquartile range of a symmetric distribution, and remains
    positive for a column that is mostly 0.
    """
    sample = numbers
    if len(numbers) > _MAX_QUANTILE_ROWS:
        sample = numbers[np.random.default_rng(0).integers(len(numbers), size=_MAX_QUANTILE_ROWS)]
    # Sorting each column is several times faster than np.quantile's selection.
    ordered = np.sort(np.ascontiguousarray(sample.T), axis=1)
    median = ordered[:, len(sample) // 2].astype(float)
    distances = np.sort(abs(ordered - median[:, None]), axis=1)
    tie_counts = (distances == 0).sum(axis=1)
    median_indices = np.minimum((tie_counts + len(sample)) // 2, len(sample) - 1)
    spread = 2 * distances[np.arange(len(median)), median_indices]
    # A column that is constant in the sample may still vary in the other rows.
    if (constant_indices := np.flatnonzero(spread == 0)).size:
        spread[constant_indices] = 2 * np.ptp(numbers[:, constant_indices], axis=0)
    return median, np.where(spread > 0, spread, 1.0)


def soft_clip(x: Array) -> Array:
    """Return x / √(1 + (x/3)²), which is close to x near 0 and bounded by ±3."""
    x = np.minimum(np.maximum(x, -1e9), 1e9)  # so that the square cannot overflow
    return x / np.sqrt(1 + (x / 3) ** 2)


def compute_sample_medians(numbers: Array, weights: Array | None) -> Array:
    """Return the (columns,) medians of a small weighted sample of the (rows, columns) `numbers`.

    Each is a value of its column, so subtracting it makes a constant column exactly zero.
    """
    return np.sort(_take_small_sample(numbers, weights), axis=0)[_MEDIAN_INDEX]


def compute_origin(numbers: Array, weights: Array | None) -> Array:
    """Return the (columns,) shift that avoids cancellation in sums of products of `numbers`.

    For a dense matrix it is the sample medians if any exceeds NEAR_ZERO median absolute deviations,
    and otherwise zeros. In a sparse matrix only those columns are shifted, to preserve sparsity.
    """
    sample, origin = _take_small_sample(numbers, weights), np.zeros(numbers.shape[1])
    dense_columns: Array | slice = slice(None)
    if is_sparse(sample):
        dense_columns = np.flatnonzero(sample.count_nonzero(axis=0) > _MEDIAN_INDEX)
        sample = as_dense(sample[:, dense_columns])
    sample = np.array(sample.T, np.float64, order="C")
    sample.sort()
    medians = sample[:, _MEDIAN_INDEX]
    min_deviations = abs(medians) / MAX_UNSHIFTED_DEVIATIONS
    # The distance to the nearer quartile is a lower bound on the deviation, and avoids a sort.
    low, high = sample.T[[_MEDIAN_INDEX // 2, -1 - _MEDIAN_INDEX // 2]]
    if (min_deviations <= np.minimum(medians - low, high - medians)).all():
        return origin
    is_far = min_deviations > np.sort(abs(sample - medians[:, None]))[:, _MEDIAN_INDEX]
    origin[dense_columns] = medians * (is_far if is_sparse(numbers) else is_far.any())
    return origin


def _take_small_sample(numbers: Array, weights: Array | None) -> Any:
    """Return _SMALL_SAMPLE_SIZE rows, dense or sparse, at equal steps of cumulative weight."""
    if weights is None or weights.min() == weights.max():
        return numbers[(_SMALL_SAMPLE_FRACTIONS * numbers.shape[0]).astype(np.intp)]
    cumulative = np.cumsum(weights)
    return numbers[np.searchsorted(cumulative, _SMALL_SAMPLE_FRACTIONS * cumulative[-1])]
