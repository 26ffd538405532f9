"""The columns that say how rows are split and counted."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldwise.data.column import Array, ColumnType
from foldwise.data.folds import RowIndices
from foldwise.data.hashing import hash_cells, splitmix64
from foldwise.data.table import Table
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_count, quote_text
from foldwise.metrics.interval import Floats
from foldwise.metrics.sampling_design import SamplingDesign
from foldwise.model_selection.splitting import (
    compute_group_start_times,
    encode_groups,
    validate_times,
)
from foldwise.report.results import DatasetSummary
from foldwise.study.splitting.periods import convert_periods


@dataclass(frozen=True)
class Roles:
    """Column names. Only the time and `group_columns` may also be inputs."""

    target: str
    group: str | None = None
    time: str | None = None
    weight: str | None = None
    group_columns: tuple[str, ...] = ()  # with no `group`, rows equal in all of these form one
    is_detected: bool = False  # whether the data, and no option, gave the group and the time
    exposure: str | None = None
    offset: str | None = None

    @classmethod
    def from_summary(cls, summary: DatasetSummary) -> Self:
        names = summary.target, summary.group, summary.time, summary.weight
        return cls(
            *names,
            tuple(summary.group_columns),
            summary.is_split_detected,
            summary.exposure,
            summary.offset,
        )

    def resolve_names(self, table: Table) -> Self:
        """With each name as the table spells it."""
        names = {role: table[name].name for role, name in self.by_role.items()}
        first_role: dict[str, str] = {}
        for role, name in names.items():
            if first_role.setdefault(name, role) != role:
                raise FoldwiseError(
                    f"{quote_text(name)} cannot be both the {first_role[name]} and the {role}."
                )
        return replace(self, **names)  # type: ignore[arg-type]

    @property
    def by_role(self) -> dict[str, str]:
        names = {role: getattr(self, role) for role in ("target", "group", "time", "weight")}
        return {
            role: name for role, name in names.items() if name is not None
        } | self.offset_columns

    @property
    def offset_columns(self) -> dict[str, str]:
        """The `exposure` and `offset` arguments of a fit."""
        names = {"exposure": self.exposure, "offset": self.offset}
        return {role: name for role, name in names.items() if name is not None}

    @property
    def names(self) -> list[str]:
        return [*self.by_role.values(), *self.group_columns]

    @property
    def non_inputs(self) -> list[str]:
        return [name for role, name in self.by_role.items() if role != "time"]

    @property
    def group_keys(self) -> tuple[str, ...]:
        """The columns whose values give a row's group. Empty if rows are not grouped."""
        return self.group_columns if self.group is None else (self.group,)

    def hash_groups(self, table: Table, first_index: int = 0) -> Array:
        """(rows,) uint64 that are equal within a group, in every partition of a table.

        A row whose keys are all missing is a group of its own. Saved splits depend on these bits.
        """
        hashes, is_missing = np.zeros(table.row_count, np.uint64), np.ones(table.row_count, bool)
        for name in self.group_keys:
            column = table[name]
            if column.levels is not None:  # among very many labels, reading merges no spellings
                column = replace(column, levels=tuple(map(str.casefold, column.levels)))
            hashes = splitmix64(hashes + hash_cells(column))
            is_missing &= column.is_missing
        missing_indices = (first_index + np.flatnonzero(is_missing)).astype(np.uint64)
        hashes[is_missing] = splitmix64(~missing_indices)
        return hashes

    def get_groups(self, table: Table) -> RowIndices | None:
        """(rows,) groups numbered from 0."""
        return encode_groups(self.hash_groups(table)) if self.group_keys else None

    def get_times(self, table: Table) -> Floats | None:
        """(rows,). If the time was detected, a row without one counts as the earliest."""
        if self.time is None:
            return None
        column = convert_periods(table[self.time])
        if self.is_detected and column.levels is None:
            return np.where(column.is_missing, -np.inf, column.values)
        return validate_times(column, table.row_count)

    def get_weights(self, table: Table) -> Floats | None:
        if self.weight is None:
            return None
        column, name = table[self.weight], quote_text(self.weight)
        if column.levels is not None or column.kind is ColumnType.date:
            raise FoldwiseError(
                f"The weight {name} must hold numbers. `foldwise inspect` shows it."
            )
        if invalid_count := np.count_nonzero(~(column.values >= 0)):
            raise FoldwiseError(
                f"The weight {name} is missing or negative in "
                f"{format_count(int(invalid_count), 'row')}. Give each row a weight from 0 up."
            )
        return column.values

    def get_group_start_times(self, table: Table) -> Floats | None:
        """Return (rows,) the first time of each row's group, or else the row's own time."""
        groups, times = self.get_groups(table), self.get_times(table)
        return (
            times if groups is None or times is None else compute_group_start_times(times, groups)
        )

    def make_sampling_design(self, table: Table) -> SamplingDesign:
        weights, groups = self.get_weights(table), self.get_groups(table)
        return SamplingDesign.from_arrays(
            table.row_count, weights, groups, self.get_group_start_times(table)
        )
