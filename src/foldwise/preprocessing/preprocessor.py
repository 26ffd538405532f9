"""The conversion of a table to features, fitted on the training rows only."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from foldwise.data.column import Array, Column, ColumnType
from foldwise.data.column_statistics import DERIVED_FEATURES, ColumnStatistics
from foldwise.data.features import (
    HIGH_CARDINALITY,
    Documents,
    Features,
    as_dense,
    is_sparse,
    take_rows,
)
from foldwise.data.inference.placeholders import has_placeholder
from foldwise.data.table import Table
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_list, quote_text
from foldwise.preprocessing.arrays import (
    convert_array_to_table,
    make_default_names,
    summarize_columns,
)
from foldwise.preprocessing.encoders import CategoryEncoder, NumberEncoder
from foldwise.preprocessing.integer_codes import IntegerCodeEncoder, fit_integer_codes
from foldwise.preprocessing.matrix_encoders import (
    MatrixEncoders,
    compute_sparse_means,
    impute_sparse,
)
from foldwise.preprocessing.offsets import OffsetSource, compute_offset
from foldwise.preprocessing.range_checks import RangeStatistics, check_units, warn_of_extrapolation
from foldwise.preprocessing.ranges import TrainingRanges, select_sample_indices, take_sample
from foldwise.preprocessing.text import MAX_TEXT_COLUMNS, TextEncoder
from foldwise.preprocessing.unit_changes import has_shifted_median

MAX_INDICATORS = 50_000
LEVEL_BUDGET = 40_000  # which the high-cardinality columns share
NOT_IN_FORMULA = "not in the formula"
DROP_REASONS = {
    ColumnType.identifier: "an identifier",
    ColumnType.text: "free text",
    ColumnType.empty: "empty",
}
NO_SHARED_NGRAMS = "free text with no recurring words"
_MAX_SMALL_CELLS, _SCREENED_ROW_COUNT = 1 << 13, 64

DriftStatistics = tuple[dict[str, ColumnStatistics], RangeStatistics | None]
type Encoder = NumberEncoder | CategoryEncoder | TextEncoder
# The learner that the features are for. "unpenalized" has no text, and at most HIGH_CARDINALITY
# levels in a column. "linear" has no auxiliary features, and "any" has everything.
type Usage = Literal["unpenalized", "linear", "any"]


@dataclass(frozen=True)
class Preprocessor:
    """The fitted encoders of a table's columns. It is an estimator's `encoding_`.

    Attributes
    ----------
    names : tuple of str
        Every training column, in order.
    number_encoders : sequence of NumberEncoder
        The encoders of the numeric and date columns.
    category_encoders : tuple of CategoryEncoder
        The encoders of the categorical columns.
    dropped_columns : dict of str to str
        The reason for each dropped column, such as a value of `DROP_REASONS`.
    has_names : bool
        False after fitting on an array, whose columns are matched by index.
    checks_drift : bool
        Whether `transform` compares new rows with the training rows.
    ranges : TrainingRanges or None
        None without numeric features, after fitting on a sparse matrix, and in a format-1 file.
    checks_units : bool
        Whether the comparison raises FoldwiseError for a changed unit.
    offset_sources : tuple of OffsetSource
        The exposure and the offset, if the model has them. Their columns are not in `names`.
    text_encoders : tuple of TextEncoder
        The encoders of the text columns. Their components are the last numeric features.
    code_encoders : tuple of IntegerCodeEncoder
        The numeric columns that are also the last categorical features.
    """

    names: tuple[str, ...]
    number_encoders: Sequence[NumberEncoder]
    category_encoders: tuple[CategoryEncoder, ...]
    dropped_columns: dict[str, str]
    has_names: bool = True
    checks_drift: bool = True
    ranges: TrainingRanges | None = field(default=None, compare=False, repr=False)
    checks_units: bool = True
    offset_sources: tuple[OffsetSource, ...] = ()
    text_encoders: tuple[TextEncoder, ...] = ()
    code_encoders: tuple[IntegerCodeEncoder, ...] = ()

    @classmethod
    def fit(
        cls,
        table: Table,
        statistics: Mapping[str, ColumnStatistics] | None = None,
        usage: Usage = "any",
    ) -> Self:
        """Fit the encoders. Given the `statistics` of all rows, `table` need only be a sample."""
        numbers, categories, texts, dropped_columns = [], [], list[TextEncoder](), {}
        statistics = statistics or {c.name: ColumnStatistics.from_column(c) for c in table.columns}
        uses_text = usage != "unpenalized"
        max_level_count = _share_level_budget(table, statistics) if uses_text else HIGH_CARDINALITY
        for column in table.columns:
            column_statistics = statistics[column.name]
            is_empty = column_statistics.missing_count == column_statistics.row_count
            column_type = ColumnType.empty if is_empty else column.kind
            if column_type is ColumnType.text and uses_text:
                if len(texts) == MAX_TEXT_COLUMNS:
                    raise FoldwiseError(
                        f"The table has over {MAX_TEXT_COLUMNS} text columns, which is the limit. "
                        f"Drop or join some, such as {quote_text(column.name)}."
                    )
                if encoder := TextEncoder.fit(column, column_statistics, reduces=usage == "any"):
                    texts.append(encoder)
                else:
                    dropped_columns[column.name] = NO_SHARED_NGRAMS
            elif column_type in DROP_REASONS:
                dropped_columns[column.name] = DROP_REASONS[column_type]
            elif column_type is ColumnType.category:
                categories.append(CategoryEncoder.fit(column, column_statistics, max_level_count))
            else:
                numbers.append(NumberEncoder.fit(column, column_statistics))
        if (level_count := sum(len(encoder.counts) for encoder in categories)) > MAX_INDICATORS:
            raise FoldwiseError(
                f"The categorical columns have {level_count:,} levels in total, and the limit is "
                f"{MAX_INDICATORS:,}. Drop some of these columns."
            )
        component_count = sum(len(encoder.means) for encoder in texts)
        return cls(
            table.names,
            tuple(numbers),
            tuple(categories),
            dropped_columns,
            ranges=_fit_ranges(numbers, component_count, table, statistics) if numbers else None,
            text_encoders=tuple(texts),
            code_encoders=_fit_code_encoders(numbers, table) if usage == "any" else (),
        )

    @classmethod
    def fit_transform(
        cls,
        data: Table | Array,
        names: tuple[str, ...] | None = None,
        n_jobs: int | None = 1,
        usage: Usage = "any",
    ) -> tuple[Self, Features]:
        """Return the preprocessor fitted to `data`, and its features. `names` names an array.

        A finite float array is read once, for its means and ranges, and is not copied.
        """
        if not isinstance(data, Table):
            has_names, names = bool(names), names or make_default_names(data.shape[1])
            if is_sparse(data):
                encoders = MatrixEncoders(names, *compute_sparse_means(data))
                preprocessor = cls(names, encoders, (), {}, has_names=False)
                return preprocessor, preprocessor.transform(data)
            if data.dtype.kind == "f" and not (
                has_names and usage == "any" and _has_integer_codes(data, names)
            ):
                numbers = np.asarray(data)
                means, lows, highs = summarize_columns(numbers, n_jobs)
                if np.isfinite(means).all() and not has_placeholder(numbers, lows, highs):
                    sample = take_sample(numbers)
                    ranges = TrainingRanges.from_sample(len(data), lows, highs, sample)
                    encoders = MatrixEncoders(names, means)
                    preprocessor = cls(names, encoders, (), {}, has_names, ranges=ranges)
                    return preprocessor, Features.from_numbers(numbers)
            table = convert_array_to_table(data, names)
            preprocessor = cls.fit(table, usage=usage)
            if not has_names:
                preprocessor = replace(preprocessor, has_names=False, code_encoders=())
        else:
            table, preprocessor = data, cls.fit(data, usage=usage)
        return preprocessor, preprocessor.without_drift_checks.transform(table)

    @property
    def without_drift_checks(self) -> Self:
        """A copy that does not check new rows for drift."""
        return replace(self, checks_drift=False)

    @cached_property
    def encoders(self) -> dict[str, Encoder]:
        """The encoder of each input column, by name."""
        encoders: list[Encoder] = [
            *self.number_encoders,
            *self.category_encoders,
            *self.text_encoders,
        ]
        return {encoder.name: encoder for encoder in encoders}

    @cached_property
    def required_encoders(self) -> dict[str, Encoder]:
        """`encoders`, and those of any columns that hold the exposure and the offset."""
        return self.encoders | {s.encoder.name: s.encoder for s in self.offset_sources if s.encoder}

    @cached_property
    def number_names(self) -> tuple[str, ...]:
        """The name of each numeric feature."""
        if isinstance(self.number_encoders, MatrixEncoders):
            return self.names
        return tuple(name for encoder in self._dense_encoders for name in encoder.names)

    @property
    def number_sources(self) -> list[int]:
        """For each numeric feature, the index of its column in `names`."""
        if isinstance(self.number_encoders, MatrixEncoders):
            return list(range(len(self.names)))
        indices = self._column_indices
        return [indices[encoder.name] for encoder in self._dense_encoders for _ in encoder.means]

    @cached_property
    def fill_values(self) -> Array:
        """The (numeric features,) values that replace a missing value."""
        if isinstance(self.number_encoders, MatrixEncoders):
            return self.number_encoders.means
        return np.array([mean for encoder in self._dense_encoders for mean in encoder.means])

    @property
    def category_names(self) -> tuple[str, ...]:
        """The name of each categorical feature."""
        code_names = (encoder.feature_name for encoder in self.code_encoders)
        return *(encoder.name for encoder in self.category_encoders), *code_names

    @property
    def category_sources(self) -> list[int]:
        """For each categorical feature, the index of its column in `names`."""
        return [self._column_indices[encoder.name] for encoder in self._level_encoders]

    @property
    def text_sources(self) -> list[int]:
        """For each text feature, the index of its column in `names`."""
        return [self._column_indices[encoder.name] for encoder in self.text_encoders]

    @property
    def levels(self) -> tuple[tuple[str, ...], ...]:
        """For each categorical feature, the label of each code."""
        return tuple(encoder.levels for encoder in self._level_encoders)

    @cached_property
    def frequencies(self) -> tuple[Array, ...]:
        """For each categorical feature, the (levels,) training frequencies."""
        return tuple(encoder.frequencies for encoder in self._level_encoders)

    @cached_property
    def auxiliary_counts(self) -> tuple[int, int]:
        """The numbers of text components and of integer codes, as in `Features`."""
        return sum(len(encoder.means) for encoder in self.text_encoders), len(self.code_encoders)

    @property
    def notes(self) -> dict[str, list[str]]:
        """Descriptions of the encoding of each input column, for the user."""
        code_names = {encoder.name for encoder in self.code_encoders}
        return {
            name: encoder.notes + ["also used as a category"] * (name in code_names)
            for name, encoder in self.encoders.items()
        }

    @cached_property
    def is_identity(self) -> bool:
        """Whether a finite array is its own features. It is not with a percentage or a marker."""
        if isinstance(self.number_encoders, MatrixEncoders):
            return True
        is_converted = any(e.column_format.unit == "%" or e.na_values for e in self.number_encoders)
        has_labels = self._level_encoders or self.text_encoders
        return self.number_names == self.names and not (is_converted or has_labels)

    def transform(
        self, data: Table | Array, *, is_finite: bool = False, **offset_arguments: Any
    ) -> Features:
        """Return the features of `data`. A table is matched by column name, and an array by index.

        `is_finite=True` skips the pass over an array that finds missing and extreme values. The
        caller must then call `screen_ranges`. `exposure=` and `offset=` replace their columns.
        """
        return self.add_offset(self._transform_inputs(data, is_finite), data, **offset_arguments)

    def with_offsets(self, data: Table | Array, **arguments: Any) -> Self:
        """Return a copy that requires whichever of `exposure` and `offset` is in `arguments`."""
        sources = tuple(OffsetSource.fit(role, value, data) for role, value in arguments.items())
        return replace(self, offset_sources=sources) if sources else self

    def add_offset(self, features: Features, data: Table | Array, **arguments: Any) -> Features:
        """Return the `features` of `data` with their offset, if the model has one."""
        offset = compute_offset(self.offset_sources, arguments, data, features.row_count)
        return features if offset is None else replace(features, offset=offset)

    def _transform_inputs(self, data: Table | Array, is_finite: bool) -> Features:
        if not isinstance(data, Table):
            if is_sparse(data):
                if isinstance(self.number_encoders, MatrixEncoders):
                    return Features.from_numbers(impute_sparse(data, self.number_encoders.means))
                data = as_dense(data)
            if self.is_identity and data.dtype.kind == "f":
                if is_finite:
                    return Features.from_numbers(data)
                if data.size <= _MAX_SMALL_CELLS and np.isfinite(data).all():
                    self.screen_ranges(data)
                    return Features.from_numbers(data)
                means, *extremes = summarize_columns(data)
                if np.isfinite(means).all():
                    if self.checks_drift:
                        self._check_ranges(self._measure_ranges(data, *extremes))
                    return Features.from_numbers(data)
            data = convert_array_to_table(data, self.names, self.encoders)
        columns = self._select_columns(data)
        texts = tuple(encoder.encode(columns[encoder.name]) for encoder in self.text_encoders)
        numbers = self._encode_numbers(columns, data.row_count, texts)
        codes = np.empty((data.row_count, len(self.frequencies)), np.int32)
        for index, encoder in enumerate(self.category_encoders):
            codes[:, index] = encoder.encode(columns[encoder.name])
        if self.checks_drift:
            self.check_drift((self._measure_columns(columns), self._measure_ranges(numbers)))
        features = Features(numbers, codes, self.frequencies, None, texts, self.auxiliary_counts)
        return self.write_integer_codes(features)

    def write_integer_codes(self, features: Features) -> Features:
        """Derive the integer codes of `features` from its numbers, in place, and return it."""
        for index, encoder in enumerate(self.code_encoders, len(self.category_encoders)):
            features.codes[:, index] = encoder.compute_codes(features.numbers.T)
        return features

    def compute_drift_statistics(self, table: Table) -> DriftStatistics:
        """Return the mergeable statistics of new rows, for `check_drift`."""
        columns = self._select_columns(table)
        numbers = self._encode_numbers(columns, table.row_count)
        return self._measure_columns(columns), self._measure_ranges(numbers)

    def check_drift(self, statistics: DriftStatistics) -> None:
        """Warn of drift from the training rows. Raise for a changed unit or a renamed level."""
        column_statistics, range_statistics = statistics
        self._check_ranges(range_statistics)
        for name, encoder in self.encoders.items():
            encoder.check_drift(column_statistics[name])

    def screen_ranges(self, numbers: Array, scores: Array | None = None) -> None:
        """Check the finite (rows, features) `numbers`, in full only if a quick test fails.

        Given their (outputs, rows) `scores`, that test reads only a sample of a large array.
        """
        if not (self.checks_drift and self.ranges):
            return
        if scores is None or numbers.size <= _MAX_SMALL_CELLS:
            screened = numbers
        else:
            # An extreme value in a feature that affects the score gives an extreme score.
            rows = select_sample_indices(len(numbers), _SCREENED_ROW_COUNT)
            extreme_rows = scores.argmin(axis=1), scores.argmax(axis=1)
            screened = take_rows(numbers, np.concatenate([rows, *extreme_rows]))
        lower, upper = self.ranges.limits
        if ((screened < lower) | (screened > upper)).any():
            self._check_ranges(self._measure_ranges(numbers))
        elif self.checks_units and has_shifted_median(self.ranges, screened):
            check_units(take_sample(numbers), self.ranges, self.number_names, self.fill_values)

    def extend_ranges(self, numbers: Array) -> Self:
        """Return a copy whose ranges include more (rows, features) training `numbers`."""
        if self.ranges is None:
            return self
        features = [
            feature for encoder in self.number_encoders for feature in encoder.derived_features
        ]
        indices = [index for index, feature in enumerate(features) if feature in ("value", "year")]
        return replace(self, ranges=self.ranges.extend(numbers, indices))

    @cached_property
    def _column_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @property
    def _dense_encoders(self) -> list[NumberEncoder | TextEncoder]:
        return [*self.number_encoders, *self.text_encoders]

    @property
    def _level_encoders(self) -> list[CategoryEncoder | IntegerCodeEncoder]:
        return [*self.category_encoders, *self.code_encoders]

    def _encode_numbers(
        self, columns: dict[str, Column], row_count: int, texts: Sequence[Documents] = ()
    ) -> Array:
        """Return the column-major (rows, numeric features). Without `texts`, components are 0."""
        numbers, start = np.empty((len(self.number_names), row_count)), 0
        for encoder in self.number_encoders:
            encoder.encode(
                columns[encoder.name], numbers[start : start + len(encoder.derived_features)]
            )
            start += len(encoder.derived_features)
        numbers[start:] = 0
        for text_encoder, documents in zip(self.text_encoders, texts, strict=False):
            stop = start + len(text_encoder.means)
            numbers[start:stop], start = text_encoder.compute_components(documents), stop
        return numbers.T

    def _measure_ranges(self, numbers: Array, *extremes: Array) -> RangeStatistics | None:
        """`extremes` are the minima and maxima of the features, if the caller has them."""
        if self.ranges is None or not len(numbers):
            return None
        lows, highs = extremes or summarize_columns(numbers)[1:]
        return RangeStatistics.from_numbers(numbers, lows, highs, self.ranges)

    def _check_ranges(self, statistics: RangeStatistics | None) -> None:
        if statistics and self.ranges:
            if self.checks_units:
                check_units(statistics.sample, self.ranges, self.number_names, self.fill_values)
            warn_of_extrapolation(statistics, self.ranges, self.number_names)

    def _measure_columns(self, columns: dict[str, Column]) -> dict[str, ColumnStatistics]:
        """Count missing values in every column, and labels only where there is an unseen one."""
        statistics = {
            name: ColumnStatistics(len(c), c.missing_count, {}, {}, {})
            for name, c in columns.items()
        }
        for encoder in self.category_encoders:
            column = columns[encoder.name]
            if column.levels is None or not encoder.labels.keys() >= set(column.levels):
                statistics[encoder.name] = ColumnStatistics.from_column(column, labels=True)
        return statistics

    def _select_columns(self, table: Table) -> dict[str, Column]:
        """Return the required columns by training name. Raise FoldwiseError if one is absent."""
        columns = {name: table[name] for name in self.encoders if name in table}
        # Lookup ignores case, but if training had both "x" and "X", neither may replace the other.
        absent_names = [
            quote_text(name)
            for name in self.encoders
            if name not in columns
            or (columns[name].name != name and columns[name].name in self.names)
        ]
        if absent_names:
            raise FoldwiseError(
                f"The model requires {'columns' if absent_names[1:] else 'a column'} that these "
                f"rows lack: {format_list(absent_names)}. Use the training column names."
            )
        return columns


def _share_level_budget(table: Table, statistics: Mapping[str, ColumnStatistics]) -> int:
    """Return the most levels that one column may have."""
    label_counts = np.array([len(statistics[name].label_counts) for name in table.names], int)
    is_high = label_counts > HIGH_CARDINALITY
    budget = LEVEL_BUDGET - int(label_counts[~is_high].sum())
    return max(HIGH_CARDINALITY, budget // max(1, int(is_high.sum())))


def _has_integer_codes(array: Array, names: Sequence[str]) -> bool:
    return bool(fit_integer_codes(dict(enumerate(zip(names, np.asarray(array).T, strict=True)))))


def _fit_code_encoders(
    encoders: Sequence[NumberEncoder], table: Table
) -> tuple[IntegerCodeEncoder, ...]:
    columns, feature = {}, 0
    for encoder in encoders:
        if encoder.kind is ColumnType.number and not encoder.column_format.unit:
            columns[feature] = encoder.name, table[encoder.name].values
        feature += len(encoder.derived_features)
    return fit_integer_codes(columns)


def _fit_ranges(
    encoders: Sequence[NumberEncoder],
    component_count: int,
    table: Table,
    statistics: Mapping[str, ColumnStatistics],
) -> TrainingRanges:
    """Only the first derived feature of each column, the value or the year, gets a range."""
    feature_count = sum(len(encoder.derived_features) for encoder in encoders) + component_count
    rows = select_sample_indices(table.row_count)
    extremes, min_widths, index = np.zeros((2, feature_count)), np.zeros(feature_count), 0
    sample = np.full((len(rows), feature_count), np.nan)
    for encoder in encoders:
        column_extremes = np.array(statistics[encoder.name].extremes["value"])
        derive = DERIVED_FEATURES[encoder.derived_features[0]]
        extremes[:, index] = derive(column_extremes)
        sample[:, index] = derive(table[encoder.name].values[rows])
        if encoder.kind is ColumnType.date:
            min_widths[index] = 1  # year, so that the months after a short history are in range
        index += len(encoder.derived_features)
    lows, highs = extremes
    row_count = statistics[encoders[0].name].row_count
    return TrainingRanges.from_sample(row_count, lows, highs, take_sample(sample), min_widths)
