"""The one path from readers to a typed table.

Types are inferred from a sample, and then applied to every partition. A table in memory is a
single partition that is its own sample, so all its cells decide. Text is usually parsed once.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter, methodcaller

import numpy as np

from foldwise.data.column import Column, ColumnType
from foldwise.data.inference.column_types import infer_columns
from foldwise.data.inference.options import ColumnSchema, ParseOptions
from foldwise.data.inference.placeholders import mask_placeholders
from foldwise.data.inference.raw_columns import (
    CLOCK_UNITS,
    NumericColumn,
    RawColumn,
    to_dictionary_column,
)
from foldwise.data.inference.rules import ColumnRule, build_column_rules
from foldwise.data.partitioned_table import PartitionedTable
from foldwise.data.readers.base import ConcatenatedReader, Reader
from foldwise.data.readers.files.directory import add_path_to_error
from foldwise.data.readers.files.totals import TOTALS_NOTE, drop_subtotal_rows, has_totals_row
from foldwise.data.readers.raw_table import RawTable
from foldwise.data.readers.sample import RowSampler, TableSample, draw_sample
from foldwise.data.table import NameIndex, Table
from foldwise.errors import FoldwiseError
from foldwise.parallel.partitions import InMemoryPartitions, PartitionedCollection


def read_in_memory(readers: Sequence[Reader], options: ParseOptions) -> PartitionedTable:
    """Read all `readers` as one partition, which is also the result's `head`."""
    partition: Reader = ConcatenatedReader(readers)
    return read_partitions(InMemoryPartitions([partition]), options, sampler=None)


def read_partitions(
    readers: PartitionedCollection[Reader], options: ParseOptions, sampler: RowSampler | None
) -> PartitionedTable:
    """Read and type one partition per reader. `sampler` is as for `draw_sample`."""
    sample, head = _read_sample(readers, options, sampler)
    # Labels must keep their text, even in a partition where they all look like numbers.
    if names := [name for name in sample.table.lossy_columns if _has_levels(head, name)]:
        readers = readers.map(methodcaller("keep_as_text", names))
        sample, head = _read_sample(readers, options, sampler)
    table = _parse_partitions(sample, head, options)
    if sample.table.is_frame or not has_totals_row(table, options):
        return mask_placeholders(table, options)
    # The totals row has affected the types and levels, so they are inferred again without it.
    del table
    row_counts = np.diff(sample.starts)
    row_counts[-1] -= 1
    sample = draw_sample(sample.partitions.map(_truncate_rows, row_counts.tolist()), sampler)
    head = _parse_table(sample.table.add_notes(TOTALS_NOTE), options)
    return mask_placeholders(_parse_partitions(sample, head, options), options)


def _read_sample(
    readers: PartitionedCollection[Reader], options: ParseOptions, sampler: RowSampler | None
) -> tuple[TableSample, Table]:
    sample = draw_sample(readers.map(partial(_read_partition, options)).persist(), sampler)
    return sample, _parse_table(sample.table, options)


def _read_partition(options: ParseOptions, reader: Reader) -> RawTable:
    partition = reader.read()
    if partition.row_count and not partition.may_omit_columns:
        name_index = NameIndex(list(partition.columns))
        try:
            for name in (*options.required, *options.kinds, *options.kept):
                name_index.index(name)
        except FoldwiseError as error:
            path = partition.relative_path
            raise add_path_to_error(path, error) if path else error from None
    return partition if partition.is_frame else drop_subtotal_rows(partition, options)


def _has_levels(table: Table, name: str) -> bool:
    return name in table and table[name].levels is not None


def _truncate_rows(partition: RawTable, row_count: int) -> RawTable:
    return partition if partition.row_count == row_count else partition.take(np.arange(row_count))


def _format_expected_labels(name: str, raw: RawColumn, options: ParseOptions) -> RawColumn:
    """Dates and times of day that were labels in training must match them as text."""
    is_time = isinstance(raw, NumericColumn) and (
        raw.is_date or raw.column_format.unit in CLOCK_UNITS
    )
    expected = options.get_expected(name) if is_time else None
    is_label = expected and expected.kind in (ColumnType.category, ColumnType.text)
    return to_dictionary_column(raw) if is_label else raw


def _parse_table(raw: RawTable, options: ParseOptions) -> Table:
    cells = {name: _format_expected_labels(name, c, options) for name, c in raw.columns.items()}
    columns = infer_columns(cells, replace(options, delimiter=raw.delimiter or options.delimiter))
    names, kept = list(raw.columns), []
    for name in dict.fromkeys(names[NameIndex(names).index(name)] for name in options.kept):
        texts = to_dictionary_column(raw.columns[name])
        kept.append(Column(name, ColumnType.text, texts.codes, tuple(texts.dictionary)))
    return Table(columns, raw.row_count, tuple(raw.notes), tuple(kept))


def _parse_partitions(sample: TableSample, head: Table, options: ParseOptions) -> PartitionedTable:
    """Type every partition consistently with `head`, the typed sample."""
    if sample.is_only_partition:
        return PartitionedTable.from_table(head)
    options = replace(options, delimiter=sample.table.delimiter)
    if options.expected is not None:  # training has fixed the types and levels
        options = _adopt_sample_formats(head, options)
        partitions = sample.partitions.map(partial(_parse_table, options=options))
    else:
        raw_columns = sample.partitions.map(attrgetter("columns"))
        rules = build_column_rules(raw_columns, head, options, int(sample.starts[-1]))
        head = _apply_rules(rules, head.notes, sample.table)
        partitions = sample.partitions.map(partial(_apply_rules, rules, head.notes))
    return PartitionedTable(partitions.persist(), sample.starts, head)


def _apply_rules(rules: list[ColumnRule], notes: tuple[str, ...], raw: RawTable) -> Table:
    return Table(tuple(rule.apply(raw.columns) for rule in rules), raw.row_count, notes)


def _adopt_sample_formats(head: Table, options: ParseOptions) -> ParseOptions:
    """Make an ambiguous partition use the sample's decimal mark and date order, not training's."""
    expected = dict(options.expected or {})
    for name, column in expected.items():
        if column.kind is not ColumnType.category and name in head:
            shown = head[name].column_format
            column_format = replace(
                column.column_format,
                decimal=shown.decimal,
                date_order=shown.date_order,
                date_format=shown.date_format,
            )
            expected[name] = ColumnSchema(column.kind, column_format)
    return replace(options, expected=expected)
