"""The warning for new rows far outside the training ranges, and the error for changed units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.data.column import Array
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_count, format_list, quote_text, warn
from foldwise.preprocessing.ranges import (
    SAMPLE_ROW_COUNT,
    TrainingRanges,
    select_sample_indices,
    take_sample,
)
from foldwise.preprocessing.unit_changes import find_unit_changes

_POISSON_DEVIATIONS = 5


@dataclass(frozen=True, eq=False)
class RangeStatistics:
    """Statistics of the numeric features of new rows. `+` merges those of two partitions."""

    row_count: int
    lows: Array  # (features,)
    highs: Array
    outside_counts: Array  # (features,) rows beyond `TrainingRanges.limits`
    sample: Array  # (rows, features)

    @classmethod
    def from_numbers(
        cls, numbers: Array, lows: Array, highs: Array, ranges: TrainingRanges
    ) -> Self:
        """`lows` and `highs` are the column extremes of the (rows, features) `numbers`."""
        lower, upper = ranges.limits
        counts = np.zeros(len(lows), np.int64)
        for index in np.flatnonzero((lows < lower) | (highs > upper)).tolist():
            values = numbers[:, index]
            counts[index] = np.count_nonzero((values < lower[index]) | (values > upper[index]))
        return cls(len(numbers), lows, highs, counts, take_sample(numbers))

    def __add__(self, other: Self) -> Self:
        row_count = self.row_count + other.row_count
        # Each sample contributes in proportion to the rows that it represents.
        sizes = [
            round(SAMPLE_ROW_COUNT * statistics.row_count / row_count)
            for statistics in (self, other)
        ]
        samples = [
            statistics.sample[select_sample_indices(len(statistics.sample), size)]
            for statistics, size in zip((self, other), sizes, strict=True)
            if size
        ]
        return type(self)(
            row_count,
            np.minimum(self.lows, other.lows),
            np.maximum(self.highs, other.highs),
            self.outside_counts + other.outside_counts,
            np.concatenate(samples),
        )


def describe_unit_changes(
    sample: Array, ranges: TrainingRanges, names: Sequence[str], means: Array
) -> dict[int, str]:
    """Return a sentence on each feature whose unit has changed, by index. `means` are imputed."""
    return {
        index: f"Column {quote_text(names[index])} looks {change.conversion.description}: its "
        f"median is {change.median:,.6g}, and was {change.training_median:,.6g} in training."
        for index, change in find_unit_changes(ranges, sample, means).items()
    }


def check_units(sample: Array, ranges: TrainingRanges, names: Sequence[str], means: Array) -> None:
    """Raise FoldwiseError naming every feature whose unit has changed."""
    if descriptions := describe_unit_changes(sample, ranges, names, means).values():
        raise FoldwiseError(
            f"{' '.join(descriptions)} If a unit changed, convert the values to the unit of the "
            "training rows; otherwise fit again with rows like these."
        )


def warn_of_extrapolation(
    statistics: RangeStatistics, ranges: TrainingRanges, names: Sequence[str]
) -> None:
    if descriptions := find_extrapolation(statistics, ranges, names):
        warn(describe_extrapolation(list(descriptions.values())))


def describe_extrapolation(descriptions: Sequence[str]) -> str:
    return (
        f"Values are far outside the training range: column {format_list(descriptions)}. "
        "Predictions for these rows are extrapolations. Check the values, or fit again with such "
        "rows."
    )


def find_extrapolation(
    statistics: RangeStatistics, ranges: TrainingRanges, names: Sequence[str]
) -> dict[int, str]:
    """Describe, by feature index, the rows too many or too far outside for a heavy tail."""
    counts = statistics.outside_counts
    if not counts.any():
        return {}
    # In any continuous distribution, this many new rows are expected above the training maximum.
    expected = statistics.row_count / ranges.row_count
    is_frequent = counts > expected + _POISSON_DEVIATIONS * expected**0.5
    with np.errstate(over="ignore", invalid="ignore"):
        distances, tail_factors = ranges.compute_distances(np.c_[statistics.lows, statistics.highs])
    extremes = np.where(distances[:, 0] > distances[:, 1], statistics.lows, statistics.highs)
    return {
        index: f"{quote_text(names[index])} in {format_count(counts[index], 'row')} (as far as "
        f"{extremes[index]:.6g}; training had "
        f"{ranges.lows[index]:.6g} to {ranges.highs[index]:.6g})"
        for index in np.flatnonzero(is_frequent | (distances > tail_factors).any(axis=1)).tolist()
    }
