"""Detection of features that explain the size of the residuals beyond what the prediction does."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from foldwise.data.column import Array
from foldwise.metrics.interval import Floats, Indices

BIN_COUNT = 8
MAX_FACTOR_COUNT = 4
SIGNIFICANCE_LEVEL = 0.001  # of each stage, with a Bonferroni correction over the features
PRIOR_ROW_COUNT = 20  # a bin's factor is shrunk toward 1 by this many pseudo-observations


@dataclass(frozen=True)
class IntervalScaleFactor:
    """One feature's multiplier of the width of a prediction interval.

    Attributes
    ----------
    column : int
        The feature's index, with the numeric features before the categorical ones.
    centers : ndarray of shape (bins,)
        The median of each bin of a numeric feature. Empty for a categorical feature.
    factors : ndarray of shape (bins,) or (levels,)
        The multipliers.
    """

    column: int
    centers: Floats
    factors: Floats


def fit_scale_factors(
    absolute_residuals: Floats,
    predictions: Floats,
    numbers: Floats,
    codes: Array,
    level_counts: Sequence[int],
) -> list[IntervalScaleFactor]:
    """Fit scale factors to (rows,) residuals, from (features, rows) `numbers` and `codes`.

    Each stage selects the feature whose bins differ most significantly in mean absolute residual,
    by a χ² test, and divides the residuals by its factors. It stops when none is significant.
    """
    if not absolute_residuals.any():
        return []
    bins = [*_assign_quantile_bins(numbers), *np.maximum(codes, 0)]
    bin_counts = [BIN_COUNT] * len(numbers) + list(level_counts)
    sizes = [np.bincount(b, minlength=count) for b, count in zip(bins, bin_counts, strict=True)]
    (prediction_bins,) = _assign_quantile_bins(predictions[None])
    factors = _estimate_factors(
        _normalize_residuals(absolute_residuals), prediction_bins, np.bincount(prediction_bins)
    )
    residuals = absolute_residuals / factors[prediction_bins]
    selected, remaining = list[IntervalScaleFactor](), list(range(len(bins)))
    while remaining and len(selected) < MAX_FACTOR_COUNT:
        normalized = _normalize_residuals(residuals)
        if (deviation := normalized.std()) == 0:
            break
        z_scores = (normalized - 1) / deviation
        statistics = np.array([_compute_chi_square(z_scores, bins[j], sizes[j]) for j in remaining])
        p_values = scipy.special.chdtrc(
            [max(np.count_nonzero(sizes[j]) - 1, 1) for j in remaining], statistics
        )
        best = np.lexsort([-statistics, p_values])[0]
        if p_values[best] > SIGNIFICANCE_LEVEL / len(remaining):
            break
        column = remaining.pop(best)
        factors, centers = _estimate_factors(normalized, bins[column], sizes[column]), np.empty(0)
        row_factors = factors[bins[column]]
        if column < len(numbers):
            values, nonempty_bins = numbers[column], np.flatnonzero(sizes[column])
            centers = np.array([np.median(values[bins[column] == k]) for k in nonempty_bins])
            factors = factors[nonempty_bins]
            row_factors = np.interp(values, centers, factors)
        selected.append(IntervalScaleFactor(column, centers, factors))
        residuals = residuals / row_factors
    return selected


def _assign_quantile_bins(numbers: Floats) -> Array:
    """Return the (features, rows) bin indices. Equal values are in the same bin."""
    ordered = np.sort(numbers, axis=1)
    bins = np.zeros(numbers.shape, np.uint8)
    for edge in range(1, BIN_COUNT):
        bins += numbers > ordered[:, edge * numbers.shape[1] // BIN_COUNT, None]
    return bins


def _normalize_residuals(residuals: Floats) -> Floats:
    """Winsorize at the 99th percentile, so that no outlier causes a factor, and scale to mean 1."""
    clipped = np.minimum(residuals, np.quantile(residuals, 0.99) or residuals.max())
    return clipped / clipped.mean()


def _compute_chi_square(z_scores: Floats, bins: Array, sizes: Indices) -> float:
    """Return Σ size · mean² over the bins."""
    return float((np.bincount(bins, z_scores, len(sizes)) ** 2 / np.maximum(sizes, 1)).sum())


def _estimate_factors(normalized: Floats, bins: Array, sizes: Indices) -> Floats:
    """Return each bin's mean of `normalized`, shrunk toward 1."""
    return (np.bincount(bins, normalized, len(sizes)) + PRIOR_ROW_COUNT) / (sizes + PRIOR_ROW_COUNT)
