"""The margin that a prediction interval gains outside the training ranges."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy

from foldwise.data.features import Features
from foldwise.metrics.interval import Floats
from foldwise.preprocessing.arrays import find_cells_outside
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.preprocessing.ranges import TrainingRanges, select_sample_indices

_PROBE_ROW_COUNT = 8
_SIGNIFICANCE_LEVEL = 0.001  # of the test for a trend, over all inputs
_GRID = np.array([-1.0, 0.0, 1.0])  # the ends and the middle of a range


@dataclass(frozen=True, eq=False)
class InputEffects:
    """For one output, how much the target varies across each numeric input's training range."""

    names: tuple[str, ...]  # for matching, as a refit's preprocessor can have other inputs
    values: Floats  # (inputs,) in the target's units

    @classmethod
    def from_target(cls, target: Floats, preprocessor: Preprocessor) -> Self:
        """For too many inputs to probe: assume that all explain equal fractions of variance."""
        names = preprocessor.number_names
        return cls(names, np.full(len(names), np.ptp(target) / len(names) ** 0.5))

    @classmethod
    def from_model(
        cls,
        predict: Callable[[Features], Floats],
        features: Features,
        target: Floats,
        residuals: Floats,
        preprocessor: Preprocessor,
    ) -> Self:
        """Add the variation of the predictions and that of the (rows,) out-of-fold `residuals`.

        A model can flatten at the sparse ends of a range, so the trend of `target` is a minimum.
        """
        assert preprocessor.ranges
        lows, highs = preprocessor.ranges.lows, preprocessor.ranges.highs
        centers, radii = lows / 2 + highs / 2, highs / 2 - lows / 2
        variation = _probe_model(predict, features, centers + _GRID[:, None] * radii)
        series = np.array([target, residuals])
        target_trends, residual_trends = _fit_trends(features.numbers, centers, radii, series)
        return cls(
            preprocessor.number_names, np.maximum(variation + residual_trends, target_trends)
        )

    def compute_margins(self, preprocessor: Preprocessor, numbers: Any) -> Any:
        """Return the (rows,) margins of (inputs, rows) `numbers`, or 0. It can be traced."""
        ranges, effects = preprocessor.ranges, self.values
        if ranges is None or hasattr(numbers, "toarray"):
            return 0.0
        if self.names != preprocessor.number_names:
            by_name = dict(zip(self.names, self.values.tolist(), strict=True))
            effects = np.array([by_name.get(name, 0.0) for name in preprocessor.number_names])
        if not isinstance(numbers, np.ndarray):
            return _compute_bounds(*ranges.compute_distances(numbers), effects[:, None]).max(axis=0)
        return _compute_sparse_margins(ranges, effects, numbers)


def _compute_bounds(distances: Any, tail_factors: Any, effects: Any) -> Any:
    """Return effect · 4d(1 + d) · min(d / t², 1), for the distance d and tail factor t.

    By Chebyshev's extremal property, a quadratic that varies by 1 across a range moves by at most
    4d(1 + d) at d widths outside it. The last factor makes the margin negligible near the range,
    and for values that a heavy tail explains.
    """
    return 4 * effects * distances * (1 + distances) * np.minimum(distances / tail_factors**2, 1.0)


@np.errstate(over="ignore")
def _compute_sparse_margins(ranges: TrainingRanges, effects: Floats, numbers: Floats) -> Floats:
    """Evaluate the bounds only for the few cells that are outside their range."""
    margins = np.zeros(numbers.shape[1])
    rows, inputs = find_cells_outside(numbers.T, ranges.lows, ranges.highs)
    if not len(rows):
        return margins
    distances = ranges.compute_distances(numbers[inputs, rows][:, None], inputs)
    np.maximum.at(margins, rows, _compute_bounds(*distances, effects[inputs, None])[:, 0])
    return margins


@np.errstate(all="ignore")
def _probe_model(predict: Callable[[Features], Floats], features: Features, grid: Floats) -> Floats:
    """Return each input's mean range of predictions, as it takes its (points, inputs) `grid`."""
    rows, input_count = select_sample_indices(features.row_count, _PROBE_ROW_COUNT), grid.shape[1]
    probes = features.take(np.tile(rows, grid.size))
    numbers = np.ascontiguousarray(probes.numbers, np.float64).reshape(
        input_count, len(grid), -1, input_count
    )
    numbers[np.arange(input_count), :, :, np.arange(input_count)] = grid.T[:, :, None]
    predictions = predict(replace(probes, numbers=numbers.reshape(-1, input_count)))
    ranges = np.ptp(predictions.reshape(input_count, len(grid), -1), axis=1)
    # A probe can leave the domain of a formula's transform, such as log(a − b).
    return np.where(np.isfinite(ranges), ranges, 0).mean(axis=1)


def _fit_trends(numbers: Floats, centers: Floats, radii: Floats, series: Floats) -> Floats:
    """Return the (series, inputs) ranges of quadratic fits, or 0 for one that is not significant.

    `series` is (series, rows). The ranges of the (rows, inputs) `numbers` are centers ± radii.
    """
    series = series - series.mean(axis=1, keepdims=True)
    powers = np.empty((len(centers), 2, len(numbers)))
    positions = np.subtract(numbers.T, centers[:, None], out=powers[:, 0])
    positions /= np.where(radii > 0, radii, np.inf)[:, None]
    np.square(positions, out=powers[:, 1])
    powers -= powers.mean(axis=2, keepdims=True)
    products = powers @ series.T
    slopes = np.linalg.pinv(powers @ powers.mT, 1e-10, hermitian=True) @ products
    thresholds = scipy.special.chdtri(2, _SIGNIFICANCE_LEVEL / len(powers)) * np.mean(
        series**2, axis=1
    )
    is_significant = (slopes * products).sum(axis=1) > thresholds
    return (is_significant * np.ptp(np.c_[_GRID, _GRID**2] @ slopes, axis=1)).T
