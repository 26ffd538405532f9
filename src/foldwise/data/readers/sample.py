"""The sample of raw rows from which a table's types are inferred."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from foldwise.data.column import Array
from foldwise.data.inference.markers import NUMERIC_MISSING_MARKERS
from foldwise.data.inference.raw_columns import NumericColumn, RawColumn
from foldwise.data.partitioned_dataset import split_by_partition
from foldwise.data.readers.raw_table import (
    EmptyTableError,
    RawTable,
    concatenate_raw_tables,
    merge_column_names,
)
from foldwise.parallel.partitions import PartitionedCollection

_MAX_NOTES = 10

RowSampler = Callable[[int, int], Array]  # (row_count, column_count) to ascending row indices


@dataclass(frozen=True)
class TableSample:
    table: RawTable  # the sampled rows, which include the last row
    partitions: PartitionedCollection[RawTable]  # all rows, with the same columns in each
    starts: Array  # (partition_count + 1,) each partition's first row, and then the row count
    is_only_partition: bool = False


class _PartitionSummary(NamedTuple):
    row_count: int
    schema: RawTable  # with no rows
    first_present_rows: dict[str, int]  # by column


def draw_sample(
    partitions: PartitionedCollection[RawTable], sampler: RowSampler | None
) -> TableSample:
    """Sample rows across `partitions`. With no `sampler`, the only partition is the sample."""
    if sampler is None:
        (table,) = partitions.iter_results(lambda partition: partition)
        if not (table.row_count or table.is_frame):
            raise EmptyTableError
        return TableSample(table, partitions, np.array([0, table.row_count]), True)

    summaries = partitions.map_reduce(_summarize_partition)
    nonempty = [index for index, summary in enumerate(summaries) if summary.row_count]
    if not nonempty:
        raise EmptyTableError
    row_counts, schemas, first_present_rows = zip(*(summaries[i] for i in nonempty), strict=True)
    starts, names = np.cumsum([0, *row_counts]), merge_column_names(schemas)
    partitions = partitions.select_partitions(nonempty)
    partitions = partitions.map(partial(_align_partition, names), starts[:-1].tolist())

    # The sample includes a value of every column, however sparse.
    required_rows: dict[str, int] = {}
    for start, rows in zip(starts, first_present_rows, strict=False):
        required_rows = {name: start + row for name, row in rows.items()} | required_rows
    indices = np.union1d(sampler(starts[-1], len(names)), [*required_rows.values(), starts[-1] - 1])
    chunks = partitions.map_reduce(_take_rows, *split_by_partition(starts, indices))
    table = concatenate_raw_tables(chunks).drop_margin_columns()
    notes = [*dict.fromkeys([*table.notes, *(note for schema in schemas for note in schema.notes)])]
    columns = {name: _index_sampled_column(raw, indices) for name, raw in table.columns.items()}
    return TableSample(
        replace(table, columns=columns, notes=notes[:_MAX_NOTES]), partitions, starts
    )


def _summarize_partition(partition: RawTable) -> list[_PartitionSummary]:
    first_present_rows = {}
    for name, raw in partition.columns.items() if partition.row_count else ():
        if _find_present_cells(raw.take(slice(1)))[0]:
            first_present_rows[name] = 0
        elif (is_present := _find_present_cells(raw)).any():
            first_present_rows[name] = int(is_present.argmax())
    return [
        _PartitionSummary(partition.row_count, partition.take(np.arange(0)), first_present_rows)
    ]


def _find_present_cells(raw: RawColumn) -> Array:
    if isinstance(raw, NumericColumn):
        return ~np.isnan(raw.values)
    is_present = [text.casefold() not in NUMERIC_MISSING_MARKERS for text in raw.dictionary]
    return np.array(is_present)[raw.codes]


def _align_partition(names: list[str], partition: RawTable, start: int) -> RawTable:
    """Give `partition` the table's columns, and its row indices in the table for messages."""
    partition, indices = partition.select_columns(names), range(start, start + partition.row_count)
    columns = {name: replace(raw, row_indices=indices) for name, raw in partition.columns.items()}
    return replace(partition, columns=columns)


def _take_rows(partition: RawTable, indices: Array) -> list[RawTable]:
    return [partition.take(indices)]


def _index_sampled_column(raw: RawColumn, indices: Array) -> RawColumn:
    """Record the sampled `indices`. A row counter is renumbered, so that it is still detected."""
    if isinstance(raw, NumericColumn):
        first = raw.values[0] - indices[0]
        if first in (0, 1) and (raw.values == indices + first).all():
            return replace(raw, values=np.arange(len(indices)) + first)
    return replace(raw, row_indices=indices)
