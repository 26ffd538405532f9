"""Summaries of tables and columns, for comparisons in tests."""

from foldwise.data.column_statistics import ColumnStatistics
from foldwise.data.partitioned_table import PartitionedTable


def compute_fingerprint(table):
    return PartitionedTable.from_table(table).fingerprint


def compute_mean(column):
    return (
        ColumnStatistics.from_column(column).get_mean("value") if column.kind == "number" else None
    )
