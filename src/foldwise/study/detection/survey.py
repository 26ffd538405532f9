"""What is read of the labelled rows before they are split."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from foldwise.data.column import Array
from foldwise.data.partitioned_dataset import split_by_partition
from foldwise.data.partitioned_table import PartitionedTable, concatenate_tables, drop_unused_labels
from foldwise.data.sampling import sample_runs
from foldwise.data.table import Table
from foldwise.data.value_counts import MAX_TARGET_VALUES, ValueCounts


@dataclass(frozen=True)
class LabelledSample:
    """It is the same however the table is partitioned."""

    target_counts: ValueCounts
    row_count: int  # of the labelled rows
    sample: Table  # `sample_runs` of them

    @classmethod
    def from_table(cls, table: PartitionedTable, target: str) -> Self:
        sizes, target_counts = table.partitions.map_reduce(partial(_count_targets, target))
        starts = np.cumsum([0, *sizes])
        indices = split_by_partition(starts, sample_runs(starts[-1], len(table.sample.columns)))
        samples = table.partitions.map_reduce(partial(_take_labelled_rows, target), *indices)
        return cls(target_counts, int(starts[-1]), concatenate_tables(samples))


def _count_targets(target: str, partition: Table) -> tuple[list[int], ValueCounts]:
    values = partition[target].values[~partition[target].is_missing]
    return [len(values)], ValueCounts.from_values(values, MAX_TARGET_VALUES)


def _take_labelled_rows(target: str, partition: Table, indices: Array) -> list[Table]:
    if len(indices) == partition.row_count:
        return [partition]
    return [
        drop_unused_labels(partition.take(np.flatnonzero(~partition[target].is_missing)[indices]))
    ]
