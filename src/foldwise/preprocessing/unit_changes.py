"""Detection of numeric columns whose new rows are in another unit than the training rows.

A column is reported only if its distribution differs from the training distribution, and matches
it after a common conversion. A subgroup, a trend or a distant cluster fails the second condition.
"""

from typing import NamedTuple

import numpy as np

from foldwise.data.column import Array
from foldwise.preprocessing.ranges import MIN_SAMPLE_COUNT, TrainingRanges

# The distances are Kolmogorov-Smirnov statistics.
_MIN_DISTANCE_BEFORE = 0.7
_MAX_DISTANCE_AFTER = 0.08  # plus the sampling error
_DRIFT_ALLOWANCE = 0.2  # added for a large factor, if most values are outside the training range
_MAX_TOTAL_DISTANCE = 0.4  # a narrow cluster is at least 0.5 from any continuous distribution
_MIN_OUTSIDE_FRACTION = 0.1  # of multiplied values; fewer could be the top of a heavy tail
_MIN_ONE_SIDED_FRACTION = 0.8  # of the magnitudes, on one side of the training median
_MIN_DISTINCT_COUNT = 3
_MIN_SMALL_FACTOR_COUNT = 50
_GRID_TOLERANCE = 0.01  # 512 random uniform values are about 4 times as uneven
_MAX_TREND_GAP = 0.02  # in widths of the range, between its end and the nearest new value
_ROUNDING_TOLERANCE = 0.02  # of the interquartile range


class Conversion(NamedTuple):
    """new value = factor · training value + offset."""

    description: str
    factor: float
    offset: float = 0.0

    @property
    def is_large(self) -> bool:
        return not 0.01 < self.factor < 100


_FACTORS = (12, 60, 100, 1000, 3600, 10**4, 10**6, 10**9)
_CONVERSIONS = (
    *(Conversion(f"multiplied by {factor:,}", factor) for factor in _FACTORS),
    *(Conversion(f"divided by {factor:,}", 1 / factor) for factor in _FACTORS),
    Conversion("converted from Celsius to Fahrenheit", 1.8, 32),
    Conversion("converted from Fahrenheit to Celsius", 1 / 1.8, -32 / 1.8),
)


class UnitChange(NamedTuple):
    conversion: Conversion
    median: float  # of the new nonzero values
    training_median: float


def has_shifted_median(ranges: TrainingRanges, numbers: Array) -> bool:
    """Return True if any column of the (rows, features) `numbers` is mostly above or below its
    training median. This is a quick screen for rows that have no missing or distant values."""
    if len(numbers) < MIN_SAMPLE_COUNT or not ranges.quantiles.size:
        return False
    counts = (abs(numbers) >= ranges.median_magnitudes).sum(axis=0)
    return bool(
        max(counts.max(), len(numbers) - counts.min()) >= _MIN_ONE_SIDED_FRACTION * len(numbers)
    )


def find_unit_changes(ranges: TrainingRanges, sample: Array, means: Array) -> dict[int, UnitChange]:
    """Return the changes by feature index, from a (rows, features) sample of the encoded new rows.

    A cell that equals its feature's entry of `means` was missing.
    """
    if len(sample) < MIN_SAMPLE_COUNT or not ranges.quantiles.size:
        return {}
    # This vectorised filter excludes nearly all columns before any is sorted.
    is_informative = (sample != 0) & (sample != means)
    counts = np.count_nonzero(is_informative, axis=0)
    magnitudes, medians = abs(sample), ranges.median_magnitudes
    below_counts = np.count_nonzero(is_informative & (magnitudes < medians), axis=0)
    above_counts = np.count_nonzero(is_informative & (magnitudes > medians), axis=0)
    is_candidate = np.maximum(below_counts, above_counts) >= _MIN_ONE_SIDED_FRACTION * counts
    is_candidate &= np.minimum(counts, ranges.sample_counts) >= MIN_SAMPLE_COUNT
    changes = {}
    for index in np.flatnonzero(is_candidate).tolist():
        values = np.sort(sample[is_informative[:, index], index].astype(np.float64))
        if conversion := _find_conversion(values, ranges, index):
            training_median = float(np.median(ranges.quantiles[index]))
            changes[index] = UnitChange(conversion, float(np.median(values)), training_median)
    return changes


@np.errstate(over="ignore", invalid="ignore")
def _find_conversion(values: Array, ranges: TrainingRanges, index: int) -> Conversion | None:
    """Return the conversion that best explains the sorted `values` of feature `index`, if any."""
    quantiles, low, high = ranges.quantiles[index], ranges.lows[index], ranges.highs[index]
    if _is_grid(values):
        return None
    if _compute_distance(np.sort(abs(values)), np.sort(abs(quantiles))) < _MIN_DISTANCE_BEFORE:
        return None
    outside_fraction = np.mean((values < low) | (values > high))
    is_outside = outside_fraction > 0.5
    is_trend = 0 <= max(values[0] - high, low - values[-1]) <= _MAX_TREND_GAP * (high - low)
    # A small factor can also map a subgroup, or the next period of a trend, onto the training rows.
    allows_small_factor = is_outside and not is_trend and len(values) >= _MIN_SMALL_FACTOR_COUNT
    distances = {
        conversion: _compute_distance((values - conversion.offset) / conversion.factor, quantiles)
        for conversion in _CONVERSIONS
        if conversion.is_large or allows_small_factor
    }
    best = min(distances, key=distances.__getitem__)
    if best.factor > 1 and outside_fraction < _MIN_OUTSIDE_FRACTION:
        return None
    sampling_error = (1 / len(values) + 1 / ranges.sample_counts[index]) ** 0.5
    allowance = _DRIFT_ALLOWANCE if is_outside and best.is_large else 0
    threshold = min(_MAX_DISTANCE_AFTER + sampling_error + allowance, _MAX_TOTAL_DISTANCE)
    return best if distances[best] <= threshold else None


def _is_grid(values: Array) -> bool:
    """Return True for very few distinct values, or evenly spaced ones that are equally frequent."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < _MIN_DISTINCT_COUNT:
        return True
    # A sample of a long grid has uneven steps, but stays near a straight line.
    line = np.linspace(values[0], values[-1], len(values))
    if abs(values - line).max() <= _GRID_TOLERANCE * (values[-1] - values[0]):
        return True
    steps = np.diff(distinct)
    # The zero of a grid was removed, which doubles one step.
    irregular_count = np.count_nonzero(abs(steps / np.median(steps) - 1) > _GRID_TOLERANCE)
    return bool(counts.min() == counts.max() and irregular_count <= 1)


def _compute_distance(values: Array, quantiles: Array) -> float:
    """Return the largest difference between the distribution functions of two sorted arrays.

    Values that differ only by rounding count as equal, or ties would exaggerate the difference.
    """
    quarter = len(quantiles) // 4
    tolerance = _ROUNDING_TOLERANCE * (quantiles[-1 - quarter] - quantiles[quarter])

    def compute_excess(first: Array, second: Array) -> float:
        shifted = first + tolerance + 1e-6 * abs(first)
        fractions = np.searchsorted(second, shifted, "right") / len(second)
        return float((np.arange(1, len(first) + 1) / len(first) - fractions).max())

    return max(compute_excess(values, quantiles), compute_excess(quantiles, values))
