"""The training range of each numeric feature, and the distance of new rows from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from foldwise.data.column import Array
from foldwise.data.features import take_rows

SAMPLE_ROW_COUNT = 512
MAX_SAMPLED_WIDTH = 1000  # sorting a sample of a wider matrix would cost as much as its fit
MIN_SAMPLE_COUNT = 20  # nonzero values, below which a sample does not describe a distribution
QUANTILE_COUNT = 35  # at (i + ½) / 35, which includes the 10th, 50th and 90th percentiles
MAX_TAIL_FACTOR = 30
_P10, _P50, _P90 = 3, 17, 31
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@lru_cache(maxsize=16)
def select_sample_indices(row_count: int, sample_size: int = SAMPLE_ROW_COUNT) -> Array:
    """Return one index from each of `sample_size` equal strata, or all indices if there are fewer.

    The offset within a stratum varies, as a fixed stride would alias with periodic rows. The result
    is cached, so never write to it.
    """
    if row_count <= sample_size:
        return np.arange(row_count)
    edges = np.arange(sample_size + 1) * row_count // sample_size
    offsets = np.arange(sample_size) * _GOLDEN_RATIO % 1 * (edges[1:] - edges[:-1])
    return edges[:-1] + offsets.astype(np.intp)


def take_sample(numbers: Array) -> Array:
    """Return up to SAMPLE_ROW_COUNT rows of `numbers`, or none if it is too wide."""
    row_count, width = numbers.shape
    if width > MAX_SAMPLED_WIDTH:
        return np.empty((0, width))
    if row_count <= SAMPLE_ROW_COUNT:
        return numbers
    return take_rows(numbers, select_sample_indices(row_count))


def compute_quantile_ranks(count: Any) -> Array:
    """Return the (..., QUANTILE_COUNT) indices of the quantiles among `count` sorted values."""
    return count * np.arange(1, 2 * QUANTILE_COUNT, 2) // (2 * QUANTILE_COUNT)


@dataclass(frozen=True, eq=False)
class TrainingRanges:
    """The first axis of each array is the features, in the order of `Preprocessor.number_names`."""

    row_count: int
    lows: Array  # lows == highs for an unchecked feature: a constant, indicator or periodic one
    highs: Array
    min_widths: Array  # a lower bound on `widths`
    sample_counts: Array  # the nonzero values behind `quantiles`
    quantiles: Array  # (features, QUANTILE_COUNT) of nonzero values; (features, 0) without a sample
    zero_counts: Array | None = None  # the zeros in the sample; None without one

    @classmethod
    def from_sample(
        cls,
        row_count: int,
        lows: Array,
        highs: Array,
        sample: Array,
        min_widths: Array | None = None,
    ) -> Self:
        """`sample` is (rows, features), with NaN if missing. The extremes are of all rows."""
        width = len(lows)
        counts, quantiles = np.zeros(width, np.int64), np.empty((width, 0))
        zero_counts = None
        if len(sample) >= MIN_SAMPLE_COUNT:
            ordered = sample.T.copy()
            # Zeros are the same in any unit, and would hide the rest of a sparse column.
            is_zero = ordered == 0
            ordered[is_zero], zero_counts = np.nan, is_zero.sum(axis=1)
            ordered.sort()
            counts = len(sample) - np.isnan(ordered).sum(axis=1)
            ranks = compute_quantile_ranks(counts[:, None])
            quantiles = ordered[np.arange(width)[:, None], ranks].astype(np.float64)
        min_widths = np.zeros(width) if min_widths is None else min_widths
        return cls(row_count, lows, highs, min_widths, counts, quantiles, zero_counts)

    @cached_property
    @np.errstate(over="ignore")
    def widths(self) -> Array:
        """Infinite for a feature that is not checked, so that all its distances are 0."""
        widths = np.maximum(self.highs - self.lows, self.min_widths)
        return np.where(self.highs > self.lows, widths, np.inf)

    @cached_property
    @np.errstate(over="ignore")
    def limits(self) -> tuple[Array, Array]:
        """The values one width below and above the range."""
        return self.lows - self.widths, self.highs + self.widths

    @cached_property
    @np.errstate(all="ignore")
    def tail_factors(self) -> tuple[Array, Array]:
        """How many widths a heavy tail may reach below and above the range. Each is at least 1.

        The extreme is r times as far from the median as the outer decile is. A tail that continues
        at that ratio reaches r · |extreme − decile| beyond the extreme.
        """

        def compute_factors(extremes: Array, decile_index: int) -> Array:
            if not self.quantiles.size:
                return np.ones(len(extremes))
            medians, deciles = self.quantiles[:, _P50], self.quantiles[:, decile_index]
            tail_lengths = abs((extremes - medians) / (deciles - medians) * (extremes - deciles))
            tail_lengths[self.sample_counts < MIN_SAMPLE_COUNT] = 0
            return np.minimum(np.fmax(tail_lengths / self.widths, 1), MAX_TAIL_FACTOR)

        return compute_factors(self.lows, _P10), compute_factors(self.highs, _P90)

    @cached_property
    def median_magnitudes(self) -> Array:
        """The median of |value| over the nonzero values. It requires `quantiles`."""
        return np.sort(abs(self.quantiles))[:, _P50]

    def compute_distances(
        self, numbers: Any, indices: Array | slice = slice(None)
    ) -> tuple[Any, Any]:
        """Return each cell's distance from its range in widths, and the tail factor on its side.

        `numbers` is (features, rows), for the features `indices`. This method is traceable.
        """
        lows, highs, widths, low_factors, high_factors = (
            array[indices, None]
            for array in (self.lows, self.highs, self.widths, *self.tail_factors)
        )
        distances = np.maximum(np.maximum(lows - numbers, numbers - highs), 0.0) / widths
        return distances, np.where(numbers < lows, low_factors, high_factors)

    def extend(self, numbers: Array, indices: Sequence[int]) -> Self:
        """Return ranges that include the features `indices` of more (rows, features) `numbers`."""
        lows, highs = self.lows.copy(), self.highs.copy()
        lows[indices] = np.minimum(lows, numbers.min(axis=0))[indices]
        highs[indices] = np.maximum(highs, numbers.max(axis=0))[indices]
        return replace(self, row_count=self.row_count + len(numbers), lows=lows, highs=highs)
