"""A typed table in row partitions. A table in memory has one partition."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from foldwise.data.column import Array, Column, ColumnType
from foldwise.data.column_statistics import ColumnStatistics
from foldwise.data.hashing import compute_digest
from foldwise.data.inference.raw_columns import factorize
from foldwise.data.table import Table, compute_column_checksums
from foldwise.parallel.partitions import InMemoryPartitions, PartitionedCollection


@dataclass(frozen=True, eq=False)
class PartitionedTable:
    """A category column has the same levels in every partition, unless it is read for a model."""

    partitions: PartitionedCollection[Table]
    starts: Array  # (partition_count + 1,) each partition's first row, and then the row count
    sample: Table  # the names, types and notes, with all rows or a sample
    keep_alive: object = None  # a resource that must outlive the partitions

    @classmethod
    def from_table(cls, table: Table) -> Self:
        """Wrap `table` as a single partition."""
        return cls(InMemoryPartitions([table]), np.array([0, table.row_count]), table)

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return int(self.starts[-1])

    @property
    def partition_offsets(self) -> list[int]:
        """The index of each partition's first row."""
        return self.starts[:-1].tolist()

    @property
    def is_in_memory(self) -> bool:
        return isinstance(self.partitions, InMemoryPartitions)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the names and typed cells.

        It does not depend on the file format, the column order or the types that the user set.
        """
        checksums = self.partitions.map_reduce(compute_column_checksums, self.partition_offsets)
        return compute_digest(checksums, self.row_count)

    def map_tables(self, function: Callable[[Table], Table]) -> Self:
        """Apply `function`, which must keep every row, to the partitions and to the sample."""
        return replace(self, partitions=self.partitions.map(function), sample=function(self.sample))

    def compute_statistics(self) -> dict[str, ColumnStatistics]:
        """Compute each column's statistics over all partitions."""
        return self.partitions.map_reduce(compute_column_statistics)


def drop_unused_labels(table: Table) -> Table:
    """Drop the unused levels of identifier and text columns. Categories keep their codes."""
    columns = (
        column if column.kind is ColumnType.category else column.drop_unused_levels()
        for column in table.columns
    )
    return replace(table, columns=tuple(columns))


def concatenate_tables(tables: Sequence[Table]) -> Table:
    """Concatenate rows that come from the partitions of one table."""
    if len(tables) == 1:
        return tables[0]
    columns = map(_concatenate_columns, zip(*(table.columns for table in tables), strict=True))
    return Table(tuple(columns), sum(table.row_count for table in tables), tables[0].notes)


def compute_column_statistics(table: Table) -> dict[str, ColumnStatistics]:
    return {column.name: ColumnStatistics.from_column(column) for column in table.columns}


def _concatenate_columns(columns: tuple[Column, ...]) -> Column:
    first = columns[0]
    if all(column.levels == first.levels for column in columns):
        return replace(first, values=np.concatenate([column.values for column in columns]))
    columns = tuple(column.drop_unused_levels() for column in columns)
    cells = [np.array([*(column.levels or ()), None], object)[column.values] for column in columns]
    labels, codes = factorize([None, *np.concatenate(cells).tolist()])
    return replace(first, values=codes[1:] - 1, levels=tuple(labels[1:]))
