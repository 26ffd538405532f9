"""A column's training distribution, as far as a model keeps it, and new rows counted against it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from foldwise.data.column import Array, Column, ColumnType
from foldwise.data.column_statistics import DAYS_PER_YEAR, ColumnStatistics
from foldwise.formatting import quote_text
from foldwise.preprocessing.encoders import UNSEEN_CODE, CategoryEncoder, NumberEncoder
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.preprocessing.ranges import TrainingRanges, compute_quantile_ranks
from foldwise.preprocessing.text import LENGTH_BIN_COUNT, TextEncoder, bin_lengths

_TIE_TOLERANCE = float(np.finfo(np.float32).eps)  # either sample may have been rounded to float32
# The error of Good and Turing's rate of unseen labels is a few times a fraction's variance.
_UNSEEN_VARIANCE_FACTOR = 4


class Event(NamedTuple):
    """A set of rows, such as those below a value, which may be more frequent in the new rows."""

    description: str
    training_count: float  # or an upper bound
    training_total: float
    new_count: float
    new_total: float
    is_complement: bool = False  # then `description` is that of the other rows

    def get_complement(self) -> "Event":
        return self._replace(
            training_count=self.training_total - self.training_count,
            new_count=self.new_total - self.new_count,
            is_complement=not self.is_complement,
        )

    @property
    def fractions(self) -> tuple[float, float]:
        """In the new rows and in the training rows."""
        return self.new_count / self.new_total, self.training_count / self.training_total


class _Cut(NamedTuple):
    value: float
    below_count: float  # upper bounds on the training rows on each side, as ties are not recorded
    above_count: float
    total: float


@dataclass(frozen=True)
class NumberDistribution:
    """Of numbers, or of dates as years."""

    encoder: NumberEncoder
    ranges: TrainingRanges
    index: int  # of the column's feature in `ranges`
    role: str = "input"  # or "time", "exposure" or "offset"

    @property
    def row_count(self) -> int:
        return self.ranges.row_count

    @property
    def moves_on(self) -> bool:
        """Whether later values are expected."""
        return self.role == "time" or self.encoder.kind is ColumnType.date

    def read_values(self, column: Column) -> Array:
        """Return the (rows,) values in the training unit, with NaN if missing."""
        values, features = np.empty((1, len(column))), self.encoder.derived_features[:1]
        replace(self.encoder, derived_features=features, means=(np.nan,)).encode(column, values)
        return values[0]

    def has_moved_on(self, column: Column) -> bool:
        """Return whether later values are expected, and most are after the last training one."""
        high = self.ranges.highs[self.index]
        return self.moves_on and bool((self.read_values(column) > high).mean() > 0.5)

    def count_rows(self, column: Column) -> tuple[int, int, Array, Array]:
        """Return the numbers of rows, of values, and of values below and above each cut."""
        values = self.read_values(column)
        if self.role == "exposure" and self.ranges.lows[self.index] > 0:
            values = values[values != 0]  # a study trains on no such row
        values.sort()
        present_count = int(np.searchsorted(values, np.nan))
        cuts = np.array([cut.value for cut in self._cuts])
        margins = _TIE_TOLERANCE * abs(cuts)
        below = np.searchsorted(values, cuts - margins)
        above = present_count - np.searchsorted(values, cuts + margins, "right")
        return len(values), present_count, below, above

    def list_events(self, counts: tuple[int, int, Array, Array]) -> tuple[list[Event], float]:
        """Return the events of the merged results of `count_rows`, and the number of tests."""
        row_count, present_count, below_counts, above_counts = counts
        missing_count = self.encoder.missing_fraction * self.row_count
        missing = Event(
            "is missing", missing_count, self.row_count, row_count - present_count, row_count
        )
        events = [missing, missing.get_complement()]
        sides = ("before", "after") if self.moves_on else ("below", "above")
        for cut, below, above in zip(self._cuts, below_counts, above_counts, strict=True):
            lower, upper = (f"is {side} {self._format_value(cut.value)}" for side in sides)
            events.append(Event(lower, cut.below_count, cut.total, below, present_count))
            if not self.moves_on:
                events.append(Event(upper, cut.above_count, cut.total, above, present_count))
        return events, len(events)

    def restore_column(self, column: Column) -> Column | None:
        """Give `column` the training distribution, and keep the order of its values."""
        if self.ranges.zero_counts is None:
            return None
        quantiles = self.ranges.quantiles[self.index]
        values = np.nan_to_num([*quantiles, 0])
        nonzero_count = self.ranges.sample_counts[self.index]
        weights = np.r_[np.full(len(quantiles), nonzero_count / len(quantiles)), self._zero_count]
        if not weights.any():
            return None
        weights /= weights.sum()
        deviations = values - weights @ values
        if self.role in ("input", "time") and (variance := weights @ deviations**2) > 0:
            # The quantiles are of a sample, so tilt them to the mean of all training rows.
            slope = (self.encoder.means[0] - weights @ values) / variance
            weights *= np.maximum(1 + slope * deviations, 0)
        order, missing = np.argsort(values), self.encoder.missing_fraction
        weights = np.r_[weights[order] * (1 - missing) / weights.sum(), missing]
        values = np.r_[values[order], np.nan][_match_ranks(self.read_values(column), weights)]
        if self.encoder.kind is ColumnType.date:
            values = _convert_to_days(values)
        return Column(column.name, self.encoder.kind, values, None, self.encoder.column_format)

    @property
    def _zero_count(self) -> int:
        return 0 if self.ranges.zero_counts is None else self.ranges.zero_counts[self.index]

    @cached_property
    def _cuts(self) -> list[_Cut]:
        """The extremes of all training rows, and the quantiles and zeros of their sample."""
        ranges, zero_count = self.ranges, self._zero_count
        total = self.row_count * (1 - self.encoder.missing_fraction)
        cuts = [
            _Cut(ranges.lows[self.index], 0, total, total),
            _Cut(ranges.highs[self.index], total, 0, total),
        ]
        if ranges.zero_counts is None or not (count := ranges.sample_counts[self.index]):
            return cuts
        quantiles, total = ranges.quantiles[self.index], count + zero_count
        ranks = compute_quantile_ranks(count)
        values = np.unique([*quantiles, 0] if zero_count else quantiles)
        below = np.r_[ranks, count][np.searchsorted(quantiles, values)]
        at_most = np.r_[0, ranks + 1][np.searchsorted(quantiles, values, "right")]
        below, at_most = below + zero_count * (values > 0), at_most + zero_count * (values >= 0)
        return cuts + [
            _Cut(*cut, total) for cut in zip(values, below, total - at_most, strict=True)
        ]

    def _format_value(self, value: float) -> str:
        if self.encoder.kind is ColumnType.date:
            return str(np.floor(_convert_to_days(np.array(value))).astype("datetime64[D]"))
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"


@dataclass(frozen=True)
class CategoryDistribution:
    encoder: CategoryEncoder
    moves_on: bool = False  # whether its labels are the periods of a study's time
    rows_per_group: float = 1.0

    @property
    def row_count(self) -> int:
        return sum(self.encoder.counts)

    def read_values(self, column: Column) -> Array:
        return self.encoder.encode(column)

    def has_moved_on(self, column: Column) -> bool:
        return self.moves_on and bool((self.read_values(column) == UNSEEN_CODE).mean() > 0.5)

    def count_rows(self, column: Column) -> ColumnStatistics:
        return ColumnStatistics.from_column(column, labels=True)

    def list_events(self, counts: ColumnStatistics) -> tuple[list[Event], float]:
        """Return the events of the merged results of `count_rows`, and the number of tests."""
        encoder, total = self.encoder, self.row_count
        level_counts, missing_count = np.zeros(len(encoder.counts) + 1), counts.missing_count
        for label, count in counts.label_counts.items():
            if label in encoder.column_format.na_values:
                missing_count += count
            else:
                level_counts[encoder.get_code(label)] += count  # an unseen label is last

        def create_event(description: str, training_count: float, new_count: float) -> Event:
            return Event(description, training_count, total, new_count, counts.row_count)

        events = [
            create_event("is missing", encoder.counts[-1] * encoder.had_missing, missing_count)
        ]
        if self.moves_on:
            return [events[0], events[0].get_complement()], 2
        events += [
            create_event(f"is {quote_text(label)}", encoder.counts[code], level_counts[code])
            for code, label in enumerate(encoder.frequent_labels)
        ]
        events += [event.get_complement() for event in events]
        rate, size = self._unseen_rate, total / _UNSEEN_VARIANCE_FACTOR
        description = "has a level that is new to the model"
        events.append(Event(description, rate * size, size, level_counts[-1], counts.row_count))
        # Any rare or unseen label could have been among the frequent ones by chance.
        return events, len(events) + 2 * (len(encoder.rare_labels) + rate * total)

    @property
    def _unseen_rate(self) -> float:
        """With groups, Good and Turing's singletons are the labels that may have only one group."""
        counts, frequent_count = np.array(self.encoder.counts), len(self.encoder.frequent_labels)
        is_rare = counts[:frequent_count] <= self.rows_per_group
        rare_count = counts[:frequent_count] @ is_rare
        if self.encoder.rare_labels and self.rows_per_group >= 2:
            rare_count += counts[frequent_count]
        return max(self.encoder.unseen_category_rate, rare_count / self.row_count)

    def restore_column(self, column: Column) -> Column:
        """Give `column` the training frequencies."""
        encoder = self.encoder
        labels = encoder.frequent_labels + encoder.rare_labels[:1]
        codes = _match_ranks(self.read_values(column), encoder.frequencies).astype(np.int32)
        codes[codes == len(labels)] = -1
        if encoder.kind is ColumnType.number:
            values = np.array([*map(float, labels), np.nan])[codes]
            return Column(column.name, encoder.kind, values, None, encoder.column_format)
        return Column(column.name, encoder.kind, codes, labels)


@dataclass(frozen=True)
class TextDistribution:
    """Of the lengths of the texts."""

    encoder: TextEncoder
    moves_on = False

    @property
    def row_count(self) -> int:
        return int(self.encoder.length_counts.sum())

    def read_values(self, column: Column) -> Array:
        return bin_lengths(column)

    def has_moved_on(self, column: Column) -> bool:
        return False

    def count_rows(self, column: Column) -> Array:
        return np.bincount(bin_lengths(column), minlength=LENGTH_BIN_COUNT)

    def list_events(self, counts: Array) -> tuple[list[Event], float]:
        """Return the events of the merged results of `count_rows`, and the number of tests."""
        training = self.encoder.length_counts
        events = [Event("is missing", training[0], self.row_count, counts[0], counts.sum())]
        training, counts = training[1:].cumsum(), counts[1:].cumsum()
        events += [
            Event(f"has under {2 << k:,} characters", training[k], training[-1], new, counts[-1])
            for k, new in enumerate(counts[:-1])
        ]
        return events + [event.get_complement() for event in events], 2 * len(events)

    def restore_column(self, column: Column) -> None:
        """A model keeps no training text."""


type Distribution = NumberDistribution | CategoryDistribution | TextDistribution


def has_distributions(preprocessor: Preprocessor) -> bool:
    """A model of format 1 has none, nor has one fitted on a sparse matrix."""
    if preprocessor.number_encoders:
        return preprocessor.ranges is not None
    return all(e.column_format.rules_version > 1 for e in preprocessor.category_encoders)


def iter_distributions(
    preprocessor: Preprocessor, time: str | None, rows_per_group: float
) -> Iterator[Distribution]:
    """Yield that of each input in the order of the columns, and of the exposure and the offset."""
    indices, index = {}, 0
    for number_encoder in preprocessor.number_encoders:
        indices[number_encoder.name] = index
        index += len(number_encoder.derived_features)
    for name in preprocessor.names:
        encoder = preprocessor.encoders.get(name)
        if isinstance(encoder, CategoryEncoder):
            yield CategoryDistribution(encoder, name == time, rows_per_group)
        elif isinstance(encoder, TextEncoder):
            yield TextDistribution(encoder)
        elif encoder and preprocessor.ranges:
            role = "time" if name == time else "input"
            yield NumberDistribution(encoder, preprocessor.ranges, indices[name], role)
    for source in preprocessor.offset_sources:
        if source.encoder and source.ranges:
            yield NumberDistribution(source.encoder, source.ranges, 0, source.role)


def _match_ranks(values: Array, weights: Array) -> Array:
    """Return (rows,) indices into `weights` that have those frequencies, and rise with `values`."""
    shuffled = np.random.default_rng(0).permutation(len(values))  # which breaks ties
    levels = np.empty(len(values))
    levels[shuffled[np.argsort(values[shuffled], kind="stable")]] = np.arange(len(values)) + 0.5
    return np.searchsorted(np.cumsum(weights), levels / len(values))


def _convert_to_days(years: Array) -> Array:
    return np.round((years - 1970) * DAYS_PER_YEAR, 6)  # so that midnight stays in its day
