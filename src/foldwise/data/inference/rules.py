"""Rules that apply the types inferred from a sample to every partition of a table.

Levels and identifiers depend on counts over all rows, so each takes a pass over the partitions.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from foldwise.data.column import MAX_LABELS, Array, Column, ColumnType, recode
from foldwise.data.hashing import hash_cells, splitmix64
from foldwise.data.inference.column_types import infer_columns
from foldwise.data.inference.identifiers import (
    ROW_NUMBER_NOTE,
    classify_integers,
    classify_labels,
    is_identifier_candidate,
)
from foldwise.data.inference.labels import MERGE_NOTE_PREFIX, build_label_column
from foldwise.data.inference.markers import blank_na_values
from foldwise.data.inference.numbers import are_digit_codes
from foldwise.data.inference.options import ColumnSchema, ParseOptions
from foldwise.data.inference.raw_columns import DictionaryColumn, RawColumn, to_dictionary_column
from foldwise.data.table import Table
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text
from foldwise.parallel.partitions import PartitionedCollection

_MAX_DISTINCT_FRACTION = 0.9  # of a sample's labels; above it they are too many to count

RawColumns = Mapping[str, RawColumn]


@dataclass(frozen=True)
class ColumnRule:
    """Converts one raw column of any partition to the same type, format and levels."""

    template: Column  # with no rows
    options: ParseOptions
    level_codes: dict[str, int] | None  # by raw text; None if each partition has its own levels
    detected: "ColumnRule | None"  # the rule for `Column.detected`

    def apply(self, partition: RawColumns) -> Column:
        detected = self.detected.apply(partition) if self.detected else None
        template, raw = replace(self.template, inferred=detected), partition[self.template.name]
        if template.levels is None:
            return self._parse_values(template, raw)
        texts = _convert_to_texts(template.name, raw, self.options)
        if self.level_codes is None:
            column = build_label_column(
                template.name, texts, ColumnSchema(template.kind), self.options.rules_version
            )
            return replace(template, values=column.values, levels=column.levels)
        mapping = [self.level_codes[text] for text in texts.dictionary]
        return replace(template, values=recode(texts.codes, mapping))

    def _parse_values(self, template: Column, raw: RawColumn) -> Column:
        name, column_format = template.name, template.column_format
        all_missing = replace(template, values=np.full(len(raw), np.nan))
        if template.kind in (ColumnType.text, ColumnType.empty):
            return all_missing
        kind = ColumnType.date if template.kind is ColumnType.date else ColumnType.number
        options = replace(
            self.options,
            expected={name: ColumnSchema(kind, column_format)},
            kinds={},
            date_order=column_format.date_order or self.options.date_order,
        )
        try:
            if self.detected is None:
                _check_zero_padding(template, raw, options.rules_version)
            (column,) = infer_columns({name: raw}, options)
            if column.kind is not kind and column.missing_count < len(column):
                raise FoldwiseError(
                    f"Column {quote_text(name)} holds {kind}s, but not in all rows."
                )
            if len(units := {column.column_format.unit, column_format.unit} - {""}) > 1:
                raise FoldwiseError(
                    f"Column {quote_text(name)} has the units "
                    f"{' and '.join(map(quote_text, sorted(units)))}. Write all its values in one."
                )
        except FoldwiseError as error:
            if self.detected is None and not self.options.is_needed(name):
                return all_missing
            raise FoldwiseError(f"{error} Or set the column's type with --kind.") from None
        column_format = replace(column_format, unit=column.column_format.unit or column_format.unit)
        return replace(template, values=column.values, column_format=column_format)


def _convert_to_texts(name: str, raw: RawColumn, options: ParseOptions) -> DictionaryColumn:
    return blank_na_values(to_dictionary_column(raw), options.get_na_values(name))[0]


def _check_zero_padding(template: Column, raw: RawColumn, rules_version: int) -> None:
    """Raise for codes that the sample lacked, which would make a table in memory read labels."""
    is_number = template.kind is ColumnType.number
    if (
        is_number
        and isinstance(raw, DictionaryColumn)
        and are_digit_codes(raw.dictionary, rules_version)
    ):
        raise FoldwiseError(
            f"Column {quote_text(template.name)} holds numbers, but also codes with leading zeros. "
            "Remove the zeros."
        )


def build_column_rules(
    partitions: PartitionedCollection[RawColumns],
    sample: Table,
    options: ParseOptions,
    row_count: int,
) -> list[ColumnRule]:
    """Return one rule per column of `sample`, a typed sample of the table's `row_count` rows."""
    has_all_rows = sample.row_count == row_count
    counted_names = {
        variant.name
        for column in sample.columns
        for variant in (column, column.inferred)
        if variant and variant.levels is not None and (has_all_rows or not _is_near_unique(variant))
    }
    count_labels = partial(_count_labels, counted_names, options)
    counts = partitions.map_reduce(count_labels) if counted_names else {}

    def build_rule(column: Column, options: ParseOptions) -> ColumnRule:
        detected = None
        if column.inferred:
            detected = build_rule(column.inferred, replace(options, unused=[column.name]))
        template, level_codes = column.take(np.arange(0)), None
        if column.levels is not None:
            template, level_codes = _resolve_levels(
                template,
                counts.get(column.name),
                options.rules_version,
                is_overridden=bool(detected),
            )
        return ColumnRule(template, options, level_codes, detected)

    rules = [build_rule(column, options) for column in sample.columns]
    if has_all_rows:
        return rules
    return _resolve_identifiers(rules, partitions, -(-row_count // sample.row_count))


def _is_near_unique(column: Column) -> bool:
    present_count = len(column) - column.missing_count
    threshold = _MAX_DISTINCT_FRACTION * max(present_count, len(column) / 2)
    return len(column.levels or ()) > threshold and column.kind is not ColumnType.category


@dataclass(frozen=True)
class _LabelCounts:
    counts: Counter[str] | None  # None above MAX_LABELS
    is_categorical: bool

    def __add__(self, other: Self) -> Self:
        if self.counts is None or other.counts is None:
            return replace(self, counts=None)
        counts = self.counts.copy()
        counts.update(other.counts)
        return replace(self, counts=counts if len(counts) <= MAX_LABELS else None)


def _count_labels(
    names: set[str], options: ParseOptions, partition: RawColumns
) -> dict[str, _LabelCounts]:
    label_counts = {}
    for name in names:
        texts, counts = _convert_to_texts(name, partition[name], options), Counter[str]()
        for text, count in zip(texts.dictionary, texts.count_rows().tolist(), strict=True):
            counts[text] += count
        label_counts[name] = _LabelCounts(counts, texts.is_categorical)
    return label_counts


def _resolve_levels(
    template: Column, labels: _LabelCounts | None, rules_version: int, *, is_overridden: bool
) -> tuple[Column, dict[str, int] | None]:
    """Return `template` with the type and levels of all rows, and each raw text's level code."""
    name, kind = template.name, template.kind
    if labels is None or labels.counts is None:
        if kind is not ColumnType.category:
            return template, None
        if is_overridden:
            raise FoldwiseError(
                f"Column {quote_text(name)} has over {MAX_LABELS:,} different labels, which is "
                "the limit. Drop it, or group its labels."
            )
        return replace(template, kind=ColumnType.identifier), None
    dictionary, row_counts = list(labels.counts), np.array(list(labels.counts.values()))
    codes = np.arange(len(dictionary), dtype=np.int32)
    texts = DictionaryColumn(codes, dictionary, labels.is_categorical, row_counts=row_counts)
    entries = build_label_column(name, texts, None, rules_version)
    present_count = int(row_counts[entries.values >= 0].sum())
    if present_count and not is_overridden:
        kind = ColumnType.category
        if not labels.is_categorical:
            kind = classify_labels(entries.levels or (), present_count)
    sample_notes = [note for note in template.notes if not note.startswith(MERGE_NOTE_PREFIX)]
    notes = tuple(dict.fromkeys([*entries.notes, *sample_notes]))
    level_codes = dict(zip(dictionary, entries.values.tolist(), strict=True))
    return replace(template, kind=kind, levels=entries.levels, notes=notes), level_codes


@dataclass(frozen=True)
class _DistinctSketch:
    """A mergeable summary of numbers. It samples distinct values by hash, with all their rows."""

    present_count: int
    is_integral: bool
    minimum: float
    maximum: float
    sampled_row_count: int
    sampled_values: Array

    @classmethod
    def from_column(cls, column: Column, sampling_interval: int) -> Self:
        """Sample one value in `sampling_interval`. `column` must have no missing cells."""
        values = column.values
        sampled = values[splitmix64(hash_cells(column)) % sampling_interval == 0]
        is_integral = bool((values == np.round(values)).all())
        extremes = values.min(), values.max()
        return cls(len(values), is_integral, *extremes, len(sampled), np.unique(sampled))

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.present_count + other.present_count,
            self.is_integral and other.is_integral,
            min(self.minimum, other.minimum),
            max(self.maximum, other.maximum),
            self.sampled_row_count + other.sampled_row_count,
            np.union1d(self.sampled_values, other.sampled_values),
        )

    def estimate_distinct_count(self, sampling_interval: int) -> int:
        value_count, row_count = len(self.sampled_values), self.sampled_row_count
        if value_count == row_count and self.maximum - self.minimum + 1 == self.present_count:
            return self.present_count
        estimate = value_count * sampling_interval
        if value_count and row_count % value_count == 0:
            # If all values are equally frequent, their frequency gives the exact count.
            exact_count = self.present_count * value_count // row_count
            if abs(exact_count - estimate) <= 4 * sampling_interval * value_count**0.5:
                estimate = exact_count
        return min(estimate, self.present_count - 1)


def _resolve_identifiers(
    rules: list[ColumnRule], partitions: PartitionedCollection[RawColumns], sampling_interval: int
) -> list[ColumnRule]:
    """Reclassify numeric identifiers from all rows, since a sample hides repeats and gaps."""
    candidates = [
        rule
        for rule in rules
        if rule.template.kind in (ColumnType.number, ColumnType.identifier)
        and rule.template.levels is None
        and rule.detected is None
        and is_identifier_candidate(rule.template.name)
    ]
    if not candidates:
        return rules
    sketches = partitions.map_reduce(partial(_sketch_columns, candidates, sampling_interval))

    def reclassify_rule(rule: ColumnRule) -> ColumnRule:
        template, kind = rule.template, ColumnType.number
        if (sketch := sketches.get(template.name)) is None:
            return rule
        if sketch.is_integral:
            counts = sketch.present_count, sketch.estimate_distinct_count(sampling_interval)
            kind = classify_integers(template.name, *counts, sketch.minimum, sketch.maximum)
        notes = tuple(
            note for note in template.notes if kind is ColumnType.number or note != ROW_NUMBER_NOTE
        )
        return replace(rule, template=replace(template, kind=kind, notes=notes))

    return list(map(reclassify_rule, rules))


def _sketch_columns(
    rules: list[ColumnRule], sampling_interval: int, partition: RawColumns
) -> dict[str, _DistinctSketch]:
    sketches = {}
    for rule in rules:
        column = rule.apply(partition)
        if len(present := column.take(~column.is_missing)):
            sketches[column.name] = _DistinctSketch.from_column(present, sampling_interval)
    return sketches
