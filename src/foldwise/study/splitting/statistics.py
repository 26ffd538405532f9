"""Row and target counts of the training and test subsets, from one pass."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from foldwise.data.column import Array
from foldwise.data.column_statistics import ColumnStatistics
from foldwise.data.table import Table
from foldwise.data.value_counts import MAX_TARGET_VALUES, ValueCounts
from foldwise.parallel.partitions import PartitionedCollection
from foldwise.study.splitting.roles import Roles
from foldwise.study.splitting.split import RowSubset, TrainTestSplit


@dataclass(frozen=True)
class SplitStatistics:
    labelled_count: int
    assigned_count: int  # of the labelled rows, those in either subset
    # From here on, rows of weight or exposure zero are not counted.
    training_sizes: list[int]  # by partition
    test_count: int
    training_targets: ValueCounts
    test_targets: ValueCounts
    columns: dict[str, ColumnStatistics]  # of the training rows

    @classmethod
    def from_subsets(cls, subsets: PartitionedCollection[TrainTestSplit], roles: Roles) -> Self:
        return cls(*subsets.map_reduce(partial(_count_partition, roles)))

    @property
    def training_count(self) -> int:
        return sum(self.training_sizes)

    @property
    def training_offsets(self) -> Array:
        """(partitions + 1,) the training rows before each partition, and then all."""
        return np.cumsum([0, *self.training_sizes])


def get_weights(roles: Roles, subset: RowSubset) -> Array | None:
    if roles.weight is None:
        return None
    return roles.get_weights(Table((subset.take_column(roles.weight),), len(subset)))


def select_weighted_rows(roles: Roles, name: str, subsets: TrainTestSplit) -> RowSubset:
    """Return the rows of positive weight and exposure in the subset `name`: training or test."""
    subset = getattr(subsets, name)
    if roles.exposure is not None:
        subset = subset.take(subset.take_column(roles.exposure).values > 0)
    return subset if (weights := get_weights(roles, subset)) is None else subset.take(weights > 0)


def _count_partition(roles: Roles, subsets: TrainTestSplit) -> tuple[Any, ...]:
    training, test = (select_weighted_rows(roles, name, subsets) for name in ("training", "test"))
    rows = slice(None) if len(training) == training.partition.row_count else training.indices
    return (
        len(subsets.labelled),
        len(subsets.training) + len(subsets.test),
        [len(training)],
        len(test),
        *(
            ValueCounts.from_values(subset.take_column(roles.target).values, MAX_TARGET_VALUES)
            for subset in (training, test)
        ),
        {  # one column at a time, so that its copy stays in the cache
            column.name: ColumnStatistics.from_column(column.take(rows))
            for column in training.partition.columns
        },
    )
