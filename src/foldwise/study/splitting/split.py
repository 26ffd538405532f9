"""The rule that puts each row in the training set or the test set.

It reads only the seed and a row's index, class, group or time, so it gives the same sets however
the table is partitioned. Saved studies depend on the exact result.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from foldwise.data.column import Array, Column
from foldwise.data.folds import RowIndices
from foldwise.data.partitioned_dataset import split_by_partition
from foldwise.data.partitioned_table import PartitionedTable
from foldwise.data.sampling import sample_rows
from foldwise.data.table import Table
from foldwise.data.value_counts import ValueCounts
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_list, quote_text
from foldwise.model_selection.splitting import NO_NEW_GROUPS_MESSAGE, assign_strata, find_cut_times
from foldwise.parallel.partitions import PartitionedCollection
from foldwise.study.splitting.roles import Roles

# What is drawn is a unit. So that the rule stays small, rows this far apart are one unit, as are
# groups whose hashes are. Both are prime, and so in step with no cycle in the data.
ROW_UNIT_COUNT, GROUP_UNIT_COUNT = 65_521, 1_048_573
MIN_STRATUM_SIZE = 3  # training needs two units of a class, so a few smaller ones stay there


@dataclass(frozen=True, eq=False)
class RowSubset:
    """Some rows of one partition. Each array is (rows,)."""

    partition: Table
    indices: RowIndices
    unit: RowIndices
    time: Array | None = None
    group_start: Array | None = None  # the first time of the row's group, or else its own time

    def __len__(self) -> int:
        return len(self.indices)

    def take(self, rows: Array) -> Self:
        times = (None if times is None else times[rows] for times in (self.time, self.group_start))
        return type(self)(self.partition, self.indices[rows], self.unit[rows], *times)

    def take_column(self, name: str) -> Column:
        return self.partition[name].take(self.indices)

    @cached_property
    def table(self) -> Table:
        is_complete = len(self) == self.partition.row_count
        return self.partition if is_complete else self.partition.take(self.indices)


class TrainTestSplit(NamedTuple):
    """With time and groups, a late row of an early group is in neither set."""

    labelled: RowSubset  # all that have a target
    training: RowSubset
    test: RowSubset


@dataclass(frozen=True)
class _Groups:
    keys: Array  # ascending
    first_rows: RowIndices  # among the labelled rows
    start_times: Array

    @classmethod
    def from_rows(cls, keys: Array, indices: RowIndices, times: Array) -> Self:
        distinct, first, codes = np.unique(keys, return_index=True, return_inverse=True)
        start_times = np.full(len(distinct), np.inf)
        np.minimum.at(start_times, codes, times)
        return cls(distinct, indices[first], start_times)

    def __add__(self, later: Self) -> Self:
        pairs = zip(vars(self).values(), vars(later).values(), strict=True)
        return self.from_rows(*map(np.concatenate, pairs))


@dataclass(frozen=True)
class Split:
    table: PartitionedTable
    roles: Roles
    subsets: PartitionedCollection[TrainTestSplit]

    @classmethod
    def draw(
        cls,
        table: PartitionedTable,
        roles: Roles,
        test_size: float,
        seed: int,
        *,
        is_stratified: bool = False,
    ) -> Self:
        rule = _SplitRule.draw(table, roles, test_size, seed, is_stratified)
        return cls(table, roles, table.partitions.map(rule.split_partition, rule.offsets))


@dataclass(frozen=True)
class _SplitRule:
    roles: Roles
    offsets: list[int]  # for each partition, the labelled rows before it
    groups: _Groups | None = None
    group_units: RowIndices | None = None  # numbered in order of appearance
    is_test_unit: Array | None = None
    test_start_time: float | None = None

    @classmethod
    def draw(
        cls, table: PartitionedTable, roles: Roles, test_size: float, seed: int, is_stratified: bool
    ) -> Self:
        if not 0 <= test_size < 1:
            raise FoldwiseError(f"--test-size is a fraction between 0 and 1, not {test_size}.")
        if not 0 <= seed < 2**32:
            raise FoldwiseError(f"--seed is an integer from 0 to {2**32 - 1}, not {seed}.")
        offsets = np.cumsum([0, *table.partitions.map_reduce(partial(_count_labelled_rows, roles))])
        rule, unit_count = cls(roles, offsets[:-1].tolist()), min(offsets[-1], ROW_UNIT_COUNT)
        if roles.group is not None and unit_count and table.sample[roles.group].is_empty:
            raise FoldwiseError(
                f"The group {quote_text(roles.group)} is empty. Name another column."
            )
        if roles.group_keys and unit_count:
            groups = table.partitions.map_reduce(partial(_collect_groups, roles), rule.offsets)
            rule = replace(rule, groups=groups, group_units=groups.first_rows.argsort().argsort())
            unit_count = len(groups.keys)
        if not (test_size and unit_count):
            return rule
        if roles.time is None:
            strata = rule.find_strata(table, unit_count) if is_stratified else None
            is_test_unit = _draw_test_units(unit_count, test_size, seed, roles, strata)
            return replace(rule, is_test_unit=is_test_unit)
        labelled = table.partitions.map(rule.select_labelled_rows, rule.offsets)
        (start_time,) = find_cut_times(sample_times(labelled, offsets), np.array([1 - test_size]))
        if rule.groups and rule.groups.start_times.max() < start_time:
            raise FoldwiseError(NO_NEW_GROUPS_MESSAGE)
        return replace(rule, test_start_time=start_time)

    def find_strata(self, table: PartitionedTable, unit_count: int) -> Array:
        """Return each unit's rarest class."""
        cells = table.partitions.map_reduce(self._count_cells, self.offsets).values
        _, classes = np.unique(cells.imag, return_inverse=True)
        return assign_strata(classes, cells.real.astype(np.intp), unit_count)

    def _count_cells(self, partition: Table, offset: int) -> ValueCounts:
        """Count pairs of a unit and a class, as complex numbers, which sort by both."""
        subset = self.select_labelled_rows(partition, offset)
        target = subset.take_column(self.roles.target).values
        classes = np.unique(target)
        cells, counts = np.unique(
            subset.unit * len(classes) + np.searchsorted(classes, target), return_counts=True
        )
        units, indices = np.divmod(cells, max(len(classes), 1))
        return ValueCounts(units + 1j * classes[indices], counts)

    def select_labelled_rows(self, partition: Table, offset: int) -> RowSubset:
        indices, keys = _take_keys(self.roles, partition)
        times = self.roles.get_times(keys)
        if self.groups is None or self.group_units is None:
            units = (offset + np.arange(len(indices))) % ROW_UNIT_COUNT
            return RowSubset(partition, indices, units, times, times)
        codes = np.searchsorted(self.groups.keys, _compute_group_keys(self.roles, keys, offset))
        start_times = None if times is None else self.groups.start_times[codes]
        return RowSubset(partition, indices, self.group_units[codes], times, start_times)

    def split_partition(self, partition: Table, offset: int) -> TrainTestSplit:
        subset = self.select_labelled_rows(partition, offset)
        if (start_time := self.test_start_time) is not None:
            assert subset.time is not None and subset.group_start is not None
            is_training, is_test = subset.time < start_time, subset.group_start >= start_time
        else:
            is_test_unit = self.is_test_unit
            is_test = (
                np.zeros(len(subset), bool) if is_test_unit is None else is_test_unit[subset.unit]
            )
            is_training = ~is_test
        return TrainTestSplit(subset, subset.take(is_training), subset.take(is_test))


def sample_times(subsets: PartitionedCollection[RowSubset], offsets: Array) -> Array:
    """`offsets` counts the rows before each partition, and then all of them."""
    indices = split_by_partition(offsets, sample_rows(offsets[-1]))
    return np.concatenate(subsets.map_reduce(_take_times, *indices))


def _take_times(subset: RowSubset, indices: RowIndices) -> list[Any]:
    return [subset.take(indices).time]


def _count_labelled_rows(roles: Roles, partition: Table) -> list[int]:
    return [partition.row_count - partition[roles.target].missing_count]


def _take_keys(roles: Roles, partition: Table) -> tuple[RowIndices, Table]:
    """Return the indices of the labelled rows, and their group and time columns."""
    indices = np.flatnonzero(~partition[roles.target].is_missing)
    names = {*roles.group_keys, roles.time}
    columns = tuple(column.take(indices) for column in partition.columns if column.name in names)
    return indices, Table(columns, len(indices))


def _collect_groups(roles: Roles, partition: Table, offset: int) -> _Groups:
    _, keys = _take_keys(roles, partition)
    times = np.zeros(keys.row_count) if roles.time is None else roles.get_times(keys)
    assert times is not None
    indices = offset + np.arange(keys.row_count)
    return _Groups.from_rows(_compute_group_keys(roles, keys, offset), indices, times)


def _compute_group_keys(roles: Roles, table: Table, offset: int) -> Array:
    keys = roles.hash_groups(table, offset)
    # Groups that shared a unit would all seem to begin with the earliest.
    return keys % GROUP_UNIT_COUNT if roles.time is None else keys


def _draw_test_units(
    unit_count: int, test_size: float, seed: int, roles: Roles, strata: Array | None
) -> Array:
    # Unlike Generator's, RandomState's stream is the same in every version of NumPy.
    random, count = np.random.RandomState(seed), round(test_size * unit_count)
    order = random.permutation(unit_count)
    if roles.group_keys and not 2 <= count <= unit_count - 2:
        names = format_list([quote_text(name) for name in roles.group_keys])
        raise FoldwiseError(
            f"The group {names} has {unit_count:,} different values, of which {count:,} would be "
            "in the test set. Testing and training each need two groups or more: change "
            "--test-size, or give 0 to rely on cross-validation."
        )
    if strata is not None:
        is_common = np.bincount(strata)[strata[order]] >= MIN_STRATUM_SIZE
        order = order[is_common] if is_common.mean() > 0.8 else order
        order, count = order[np.argsort(strata[order], kind="stable")], min(count, len(order))
        # Evenly spaced units give each stratum its fraction, rounded up or down at random.
        order = order[((np.arange(count) + random.random()) * len(order) / count).astype(np.intp)]
    return np.isin(np.arange(unit_count), order[:count])
