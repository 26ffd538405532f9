"""The fitted encoding of one column as numeric features or level codes."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from foldwise.data.column import (
    DEFAULT_FORMAT,
    MAX_LABELS,
    Array,
    Column,
    ColumnFormat,
    ColumnType,
    normalize_label,
    recode,
)
from foldwise.data.column_statistics import DAYS_PER_YEAR, DERIVED_FEATURES, ColumnStatistics
from foldwise.data.features import HIGH_CARDINALITY
from foldwise.data.inference.durations import DURATION_UNIT
from foldwise.data.inference.labels import have_distinct_meanings
from foldwise.data.inference.na_values import match_na_value, parse_na_values
from foldwise.data.inference.numbers import is_currency
from foldwise.data.inference.raw_columns import SECONDS_PER_UNIT, SHEET_DURATION_FORMAT
from foldwise.data.inference.time_zones import convert_time_zone
from foldwise.data.table import NameIndex
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_count, format_list, quote_text, warn

POOLING_THRESHOLD = 32  # rare labels are pooled in a column with more labels than this
MIN_EFFECT_ROWS = 5  # the rows needed to estimate the effect of a level or a missing value
UNSEEN_CODE = -1  # gets the column's average effect
OTHER_LEVEL, MISSING_LEVEL = "(other)", "(missing)"


@dataclass(frozen=True)
class NumberEncoder:
    """Encodes a numeric or date column as numeric features, with mean imputation.

    Attributes
    ----------
    name : str
        The column's name.
    kind : ColumnType
        Number or date.
    derived_features : tuple of str
        The derived features: keys of `DERIVED_FEATURES`, and optionally "is missing".
    means : tuple of float
        The training mean of each derived feature.
    missing_fraction : float
        The fraction of the training rows in which the column is missing.
    column_format : ColumnFormat
        The decimal mark, unit, date format and missing-value markers of the training column.
    """

    name: str
    kind: ColumnType
    derived_features: tuple[str, ...]
    means: tuple[float, ...]
    missing_fraction: float = 0.0
    column_format: ColumnFormat = DEFAULT_FORMAT
    labels = ()

    @classmethod
    def fit(cls, column: Column, statistics: ColumnStatistics) -> Self:
        """Fit to the `statistics` of all training rows. `column` gives its type and format."""
        missing_fraction = statistics.missing_count / statistics.row_count
        is_date = column.kind is ColumnType.date
        features = _select_date_features(statistics) if is_date else ["value"]
        means = [statistics.get_mean(feature) for feature in features]
        if statistics.missing_count >= MIN_EFFECT_ROWS:
            features.append("is missing")
            means.append(missing_fraction)
        return cls(
            column.name,
            column.kind,
            tuple(features),
            tuple(means),
            missing_fraction,
            column.column_format,
        )

    @property
    def names(self) -> list[str]:
        """The name of each derived feature."""
        return [
            self.name if feature == "value" else f"{self.name} ({feature})"
            for feature in self.derived_features
        ]

    @property
    def notes(self) -> list[str]:
        """Descriptions of the date features and the imputation, for the user."""
        components = dict.fromkeys(
            name.split()[0] for name in self.derived_features if name != "is missing"
        )
        notes = [f"used as {', '.join(components)}"] if self.kind is ColumnType.date else []
        if self.missing_fraction:
            indicator = (
                ", and a missing-value indicator" if "is missing" in self.derived_features else ""
            )
            notes.append(f"missing cells get the mean{indicator}")
        return notes

    @property
    def na_values(self) -> dict[str, float]:
        """The number, or the day since 1970, of each marker that is read as missing."""
        texts = self.column_format.na_values
        return parse_na_values(texts, self.kind) if texts else {}

    def encode(self, column: Column, out: Array) -> None:
        """Write the features of `column` to `out`, of shape (derived features, rows)."""
        is_missing = column.is_missing
        values = convert_time_zone(column, self).values
        if is_missing.all():
            values = np.full(len(column), np.nan)
        elif column.levels is not None or (column.kind is ColumnType.date) != (
            self.kind is ColumnType.date
        ):
            raise FoldwiseError(
                f"Column {quote_text(self.name)} had the type {self.kind} in training, but has the "
                f"type {column.kind} in these rows. Convert it to the training type."
            )
        elif column.column_format.unit != self.column_format.unit and values[~is_missing].any():
            values = self._convert_unit(values, column.column_format.unit)
        # The identity saves two passes.
        is_identity = self.derived_features == ("value",) and not (
            is_missing.any() or self.na_values
        )
        features = [values] if is_identity else self.compute_features(values)
        for destination, feature in zip(out, features, strict=True):
            destination[:] = feature

    def check_drift(self, statistics: ColumnStatistics) -> None:
        """Warn if the new rows with these `statistics` have too many missing values."""
        check_missing_count(
            self.name, statistics, self.missing_fraction, "is missing" in self.derived_features
        )

    def compute_features(self, values: Array) -> list[Array]:
        """Return each derived feature of `values`: numbers, or days since 1970, or NaN.

        This method is traceable.
        """
        is_missing = np.isnan(values)
        for na_value in self.na_values.values():
            is_missing = is_missing | match_na_value(values, na_value, self.kind)
        return [
            is_missing
            if feature == "is missing"
            else np.where(is_missing, mean, DERIVED_FEATURES[feature](values))
            for feature, mean in zip(self.derived_features, self.means, strict=True)
        ]

    def _convert_unit(self, values: Array, unit: str) -> Array:
        """Convert between units of time, and allow an omitted unit or an added currency.

        12 could be 12% or 1,200%, and beside 1:30:00, 1:30 could be hours or minutes.
        """
        training_unit = self.column_format.unit
        if {unit, training_unit} <= SECONDS_PER_UNIT.keys() and not (
            ":" in unit and ":" in training_unit
        ):
            return values * SECONDS_PER_UNIT[unit] / SECONDS_PER_UNIT[training_unit]
        is_duration = unit in (DURATION_UNIT, SHEET_DURATION_FORMAT.unit)
        if is_duration and not training_unit and self.column_format.rules_version < 2:
            return values * SECONDS_PER_UNIT[unit]  # format 1 has seconds, and stores no unit
        if (training_unit != "%" and not unit) or (not training_unit and is_currency(unit)):
            return values
        actual, expected = (
            f"the unit {quote_text(name)}" if name else "no unit" for name in (unit, training_unit)
        )
        raise FoldwiseError(
            f"Column {quote_text(self.name)} has {actual}, but had {expected} in training, so its "
            "values may be on another scale. Write them in the unit of the training rows."
        )


def _select_date_features(statistics: ColumnStatistics) -> list[str]:
    """Return the trend, and each periodic feature that varies and has about one full period."""
    day_count, features = statistics.get_range("value"), ["year"]
    if day_count > 0.9 * DAYS_PER_YEAR and statistics.get_range("season sin") > 0.1:
        features += ["season sin", "season cos"]
    if day_count >= 6 and statistics.get_range("weekday") > 0:
        features += ["weekday sin", "weekday cos"]
        features += ["weekend"] if statistics.get_range("weekend") > 0 else []
    if day_count > 0.9 and statistics.get_range("hour") > 1e-6:
        features += ["hour sin", "hour cos"]
    return features


@dataclass(frozen=True)
class CategoryEncoder:
    """Encodes a categorical column as level codes.

    The levels are the frequent labels, then one for all rare labels, then one for missing values.
    The last two exist only if the training set has such rows.

    Attributes
    ----------
    name : str
        The column's name.
    frequent_labels, rare_labels : tuple of str
        The labels that have a level each, and those that are pooled.
    had_missing : bool
        Whether any training value is missing.
    counts : tuple of int
        The number of training rows at each level.
    unseen_category_rate : float
        The expected fraction of new rows with an unseen label.
    kind, column_format
        How new rows are read. For a formula's C(x) of numbers, they are those of the numbers.
    """

    name: str
    frequent_labels: tuple[str, ...]
    rare_labels: tuple[str, ...]
    had_missing: bool
    counts: tuple[int, ...]
    unseen_category_rate: float
    kind: ColumnType = ColumnType.category
    column_format: ColumnFormat = DEFAULT_FORMAT

    @classmethod
    def fit(cls, column: Column, statistics: ColumnStatistics, max_level_count: int | None) -> Self:
        """Fit to the `statistics` of all training rows. `column` gives the name and level order.

        With `max_level_count=None`, no label is pooled.
        """
        if len(statistics.label_counts) > MAX_LABELS:
            raise FoldwiseError(
                f"Column {quote_text(column.name)} has {len(statistics.label_counts):,} different "
                f"labels, and the limit is {MAX_LABELS:,}. Drop it, or group its labels."
            )
        observed = [label for label in column.levels or () if label in statistics.label_counts]
        if ranks := {label: rank for rank, label in enumerate(column.declared_order)}:
            observed.sort(key=lambda label: ranks.get(label, len(ranks)))
        labels = np.array(observed, object)
        counts = np.array([statistics.label_counts[label] for label in observed])
        is_frequent = np.ones(len(counts), bool)
        if max_level_count is not None:
            is_frequent = select_levels(counts, max_level_count)
        extra_counts = [int(n) for n in (counts[~is_frequent].sum(), statistics.missing_count) if n]
        # Good-Turing: the probability of an unseen label is the fraction of singleton rows.
        unseen_rate = np.count_nonzero(counts == 1) / statistics.row_count
        return cls(
            column.name,
            tuple(labels[is_frequent]),
            tuple(labels[~is_frequent]),
            statistics.missing_count > 0,
            (*counts[is_frequent].tolist(), *extra_counts),
            float(unseen_rate),
            column_format=column.column_format,
        )

    @property
    def levels(self) -> tuple[str, ...]:
        """The name of each level, in the order of the codes."""
        extra_levels = (OTHER_LEVEL,) * bool(self.rare_labels) + (MISSING_LEVEL,) * self.had_missing
        return self.frequent_labels + extra_levels

    @property
    def notes(self) -> list[str]:
        """Descriptions of the pooled and missing levels, for the user."""
        pooled = f"{format_count(len(self.rare_labels), 'rare level')} pooled as {OTHER_LEVEL}"
        return [pooled] * bool(self.rare_labels) + ["missing cells are a level"] * self.had_missing

    @cached_property
    def frequencies(self) -> NDArray[np.float64]:
        """The (levels,) training frequencies, which sum to 1."""
        return np.array(self.counts) / sum(self.counts)

    @cached_property
    def labels(self) -> dict[str, int]:
        """The index of each training label. Those of the rare labels come last."""
        return {label: index for index, label in enumerate(self.frequent_labels + self.rare_labels)}

    @cached_property
    def _label_list(self) -> list[str]:
        return list(self.labels)

    @cached_property
    def _label_index(self) -> NameIndex:
        return NameIndex(self._label_list, [normalize_label])

    @cached_property
    def integer_aliases(self) -> dict[str, int]:
        """Label indices by integer form, since readers convert 02134 to 2134, and true to 1."""
        if [label.lower() for label in self.labels] == ["false", "true"]:
            return {"0": 0, "1": 1}
        aliases = {label: label.lstrip("0") or "0" for label in self.labels if label.isdecimal()}
        counts = Counter(aliases.values())
        return {alias: self.labels[label] for label, alias in aliases.items() if counts[alias] == 1}

    @property
    def missing_code(self) -> int:
        """The code of a missing value."""
        return len(self.counts) - 1 if self.had_missing else UNSEEN_CODE

    def get_code(self, label: str) -> int:
        """Return the code of `label`, matched exactly, then normalized, then as an integer."""
        if label in self.column_format.na_values:
            return self.missing_code
        index = self.labels[label] if label in self.labels else self._find_variant(label)
        if index is None:
            index = self.integer_aliases.get(label.removesuffix(".0"), UNSEEN_CODE)
        return min(index, len(self.frequent_labels))

    def _find_variant(self, label: str) -> int | None:
        index = self._label_index.find(label)
        if index is None or self.column_format.rules_version < 2:
            return index
        return None if have_distinct_meanings(label, self._label_list[index]) else index

    def encode(self, column: Column) -> NDArray[np.int32]:
        """Return the (rows,) codes of `column`."""
        column = column.as_labels()
        assert column.levels is not None
        return recode(column.values, list(map(self.get_code, column.levels)), self.missing_code)

    def check_drift(self, statistics: ColumnStatistics) -> None:
        """Warn of unseen labels and excess missing values. Raise if unseen labels are frequent."""
        unseen_counts = {
            label: count
            for label, count in statistics.label_counts.items()
            if label not in self.labels and self.get_code(label) == UNSEEN_CODE
        }
        if unseen_counts:
            self._report_unseen_labels(unseen_counts, statistics.row_count)
        missing_fraction = self.frequencies[-1] if self.had_missing else 0
        check_missing_count(self.name, statistics, missing_fraction, self.had_missing)

    def _report_unseen_labels(self, counts: dict[str, int], row_count: int) -> None:
        ranked = sorted(counts.items(), key=lambda item: -item[1])
        labels = format_list(
            [f"{quote_text(label)} ({format_count(count, 'row')})" for label, count in ranked]
        )
        message = f"Column {quote_text(self.name)} has levels that training never saw: {labels}."
        unseen_count = sum(counts.values())
        if unseen_count > MIN_EFFECT_ROWS + row_count * (0.05 + 3 * self.unseen_category_rate):
            known_labels = format_list([quote_text(label) for label in self.frequent_labels])
            raise FoldwiseError(
                f"{message} That is {unseen_count / row_count:.0%} of the rows, and the expected "
                f"rate is {self.unseen_category_rate:.0%}. If a level was renamed, use its "
                f"training name ({known_labels}); otherwise fit again."
            )
        warn(f"{message} They get the column's average effect.")


def select_levels(counts: Array, max_level_count: int) -> Array:
    """Return the mask of the labels that get a level of their own, given their row `counts`.

    Learners shrink the levels of a high-cardinality column by their size, so two rows suffice.
    """
    if len(counts) <= POOLING_THRESHOLD:
        return np.ones(len(counts), bool)
    is_frequent = counts >= 2
    if min(int(is_frequent.sum()), max_level_count) <= HIGH_CARDINALITY:
        is_frequent = counts >= MIN_EFFECT_ROWS
    is_frequent[np.argsort(-counts, kind="stable")[max_level_count:]] = False
    return is_frequent


def check_missing_count(
    name: str, statistics: ColumnStatistics, training_fraction: float, has_missing_effect: bool
) -> None:
    """Warn if the count is over 3 Poisson standard deviations above its expected value."""
    count, expected = statistics.missing_count, training_fraction * statistics.row_count
    # One missing cell, as in a service's single row, is no evidence against a positive fraction.
    if count > max(expected + 3 * expected**0.5, bool(training_fraction)):
        comparison = "more often than" if training_fraction else "and never was"
        effect = "its fitted effect" if has_missing_effect else "the column's average effect"
        warn(
            f"Column {quote_text(name)} is missing in {format_count(count, 'row')}, {comparison} "
            f"in training. A missing cell gets {effect}."
        )
