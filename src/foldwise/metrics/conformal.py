"""Prediction intervals for the target of a new row, from out-of-fold residuals."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from foldwise.errors import FoldwiseError
from foldwise.metrics.interval import Floats

MIN_BINNED_ROWS, MAX_BINNED_ROWS = 40, 20_000
MAX_BIN_COUNT = 20
PRIOR_ROW_COUNT = 10  # a bin's spread is shrunk toward the mean by this many pseudo-observations
FOLD_COUNT = 10  # for cross-fitting: no row is scaled by a spread that was fitted to it
STORED_RANK_COUNT = 400
_MIN_VECTORIZED_SIZE, _CHUNK_SIZE = 2048, 1 << 15


class SpreadRule(NamedTuple):
    """A bin's spread is the mean of its larger residuals, to equalize coverage at high levels."""

    bin_divisor: float = 2.5  # there are √rows / bin_divisor bins
    tail_fraction: float = 0.15
    min_tail_rows: int = 30
    outlier_fraction: float = 0.02  # of the largest residuals, which are omitted
    min_relative_spread: float = 0.01  # bounds the scores of a bin whose residuals are nearly all 0


@dataclass(frozen=True)
class Conformal:
    """Normalized conformal prediction intervals: prediction ± q · spread(prediction).

    Of N scores |residual| / spread, q is the ⌈level · (N + 1)⌉-th smallest, or infinity if that
    rank exceeds N.

    Attributes
    ----------
    centers : ndarray of shape (bins,)
        The ascending median predictions of the bins, which are the knots of the spread.
    spreads : ndarray of shape (bins,)
        The piecewise linear spread at each knot, in the units of the target.
    ranks : ndarray of shape (stored ranks,)
        Ascending ranks from 1 to N.
    scores : ndarray of shape (stored ranks,)
        The score of each rank.
    """

    centers: Floats
    spreads: Floats
    ranks: NDArray[np.int64]
    scores: Floats

    @classmethod
    def fit(cls, predictions: Floats, target: Floats, weights: Floats | None = None) -> Self:
        """Fit to (rows,) out-of-fold `predictions` of `target`."""
        return cls.fit_residuals(predictions, abs(target - predictions), weights, SpreadRule())

    @classmethod
    def fit_residuals(
        cls,
        predictions: Floats,
        residuals: Floats,
        weights: Floats | None,
        rule: SpreadRule,
    ) -> Self:
        """Fit to (rows,) non-negative `residuals`."""
        if weights is not None:
            mask = weights > 0
            predictions, residuals, weights = predictions[mask], residuals[mask], weights[mask]
            weights = weights / weights.max()
        sample = np.arange(0, len(residuals), math.ceil(len(residuals) / MAX_BINNED_ROWS))
        sample = sample[np.argsort(predictions[sample])]
        sample_weights = np.ones(len(sample)) if weights is None else weights[sample]
        centers, spreads, cross_fitted = _fit_spread(
            predictions[sample], residuals[sample], sample_weights, rule
        )
        row_spreads = np.empty(len(residuals))
        if len(sample) < len(residuals):
            row_spreads = interpolate(predictions, centers, spreads)
        row_spreads[sample] = cross_fitted
        scores = residuals / row_spreads

        # With weights, N is Kish's effective sample size.
        size = len(scores) if weights is None else round(weights.sum() ** 2 / (weights**2).sum())
        # The stored ranks are denser near N, where consecutive scores are far apart.
        ranks = np.unique(
            size + 1 - np.geomspace(1, size, STORED_RANK_COUNT).round().astype(np.int64)
        )
        if weights is None:
            return cls(centers, spreads, ranks, np.sort(scores)[ranks - 1])
        scores = np.quantile(scores, (ranks - 0.01) / size, weights=weights, method="inverted_cdf")
        return cls(centers, spreads, ranks, scores)

    def compute_limits(
        self, predictions: Floats, level: float = 0.95, scale_factors: Floats | float = 1.0
    ) -> tuple[Floats, Floats]:
        """Return the (rows,) lower and upper limits with coverage `level`. This is traceable."""
        validate_level(level)
        margin = self.compute_margins(predictions, level, scale_factors)
        return predictions - margin, predictions + margin

    def compute_margins(
        self, predictions: Floats, level: float, scale_factors: Floats | float = 1.0
    ) -> Floats:
        """Return the (rows,) upper limits of the residuals. This is traceable."""
        size = int(self.ranks[-1])
        rank = level * (size + 1)
        if len(self.centers) > 1 and rank <= size:
            # Half a standard error compensates for fitting the spread on the calibration rows.
            rank = min(rank + math.sqrt(size * level * (1 - level)) / 2, size)
        index = np.searchsorted(self.ranks, math.ceil(rank))
        score = self.scores[index] if index < len(self.scores) else np.inf
        return interpolate(predictions, self.centers, self.spreads) * (score * scale_factors)


def validate_level(level: float) -> None:
    if not 0 < level < 1:
        raise FoldwiseError(f"level must be between 0 and 1, such as 0.95, but is {level}.")


def interpolate(x: Any, knots: Floats, values: Floats) -> Any:
    """Return np.interp(x, knots, values) for at most 256 knots. `x` is an array or a tracer.

    For a long `x`, counting the knots below each value is much faster than a binary search.
    """
    is_long = isinstance(x, np.ndarray) and x.ndim == 1 and len(x) >= _MIN_VECTORIZED_SIZE
    if not is_long or len(knots) == 1:
        return np.interp(x, knots, values)
    result, slopes = np.empty(len(x)), np.diff(values) / np.diff(knots)
    for start in range(0, len(x), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        offsets = np.clip(x[chunk], knots[0], knots[-1], dtype=np.float64)
        counts = (offsets >= knots[1:-1, None]).view(np.uint8).sum(axis=0, dtype=np.uint8)
        segments = counts.astype(np.intp)
        offsets -= knots.take(segments)
        offsets *= slopes.take(segments)
        np.add(offsets, values.take(segments), out=result[chunk])
    return result


def _fit_spread(
    predictions: Floats, residuals: Floats, weights: Floats, rule: SpreadRule
) -> tuple[Floats, Floats, Floats]:
    """Return the (bins,) centers and spreads, and the (rows,) cross-fitted spreads.

    `predictions` is ascending, and `residuals` is absolute. Equal predictions are in the same bin.
    """
    row_count = len(predictions)
    bin_count = min(round(row_count**0.5 / rule.bin_divisor), MAX_BIN_COUNT)
    bin_count = bin_count if row_count >= MIN_BINNED_ROWS else 1
    edges = predictions[np.arange(bin_count) * row_count // bin_count]
    starts = np.unique(np.searchsorted(predictions, edges))
    sizes = np.diff([*starts, row_count])
    centers = predictions[starts + sizes // 2]
    tail_fraction = max(rule.tail_fraction, rule.min_tail_rows * bin_count / row_count)
    quantiles = max(1 - tail_fraction, 0), 1 - rule.outlier_fraction
    masks = [_select_tail(values, quantiles) for values in np.split(residuals, starts[1:])]
    weights = weights * np.concatenate(masks)
    if len(starts) == 1 or (overall_mean := np.average(residuals, weights=weights)) == 0:
        return centers[:1], np.ones(1), np.ones(row_count)

    cells = np.repeat(np.arange(len(starts)) * FOLD_COUNT, sizes)
    cells += np.arange(row_count) % FOLD_COUNT
    sums, counts = (
        np.bincount(cells, values, len(starts) * FOLD_COUNT).reshape(-1, FOLD_COUNT)
        for values in (weights * residuals / overall_mean, weights)
    )
    training_folds = 1 - np.eye(FOLD_COUNT + 1, FOLD_COUNT)  # the last row has all folds
    means = training_folds @ sums.T / np.maximum(training_folds @ counts.T, 1e-300)
    spreads = overall_mean * np.maximum(means, rule.min_relative_spread) ** (
        sizes / (sizes + PRIOR_ROW_COUNT)
    )
    cross_fitted = np.empty(row_count)
    for fold in range(FOLD_COUNT):
        rows = slice(fold, None, FOLD_COUNT)
        cross_fitted[rows] = np.interp(predictions[rows], centers, spreads[fold])
    return centers, spreads[-1], cross_fitted


def _select_tail(residuals: Floats, quantiles: tuple[float, float]) -> NDArray[np.bool_]:
    """Mask the `residuals` between the two `quantiles`."""
    low, high = np.sort(residuals)[[math.ceil(q * (len(residuals) - 1)) for q in quantiles]]
    return (low <= residuals) & (residuals <= high)
