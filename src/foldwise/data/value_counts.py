"""The distinct values of a column and their counts, which add up over a table's partitions."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldwise.data.column import Array, Column

MAX_TARGET_VALUES = 10_000


@dataclass(frozen=True)
class ValueCounts:
    values: Array  # ascending
    counts: Array
    limit: int | None = None  # the number of values that a sum keeps
    is_truncated: bool = False

    @classmethod
    def from_values(cls, values: Array, limit: int | None = None) -> Self:
        return cls(*np.unique(values, return_counts=True), limit)

    def __add__(self, other: Self) -> Self:
        head, limit = slice(None if self.limit is None else self.limit + 1), self.limit
        # `return_index` selects a stable sort, which merges the two sorted runs in linear time.
        values, _, index = np.unique(
            np.r_[self.values[head], other.values[head]], return_index=True, return_inverse=True
        )
        counts = np.bincount(index, np.r_[self.counts[head], other.counts[head]]).astype(np.intp)
        is_truncated = self.is_truncated or other.is_truncated or len(values[:limit]) < len(values)
        return type(self)(values[:limit], counts[:limit], limit, is_truncated)

    def as_column(self, template: Column) -> Column:
        """Return the distinct values as a column with the name and type of `template`."""
        return replace(template, values=self.values, inferred=None).drop_unused_levels()

    def format_size(self) -> str:
        """Format the number of distinct values, as in "over 10,000"."""
        return f"{'over ' * self.is_truncated}{len(self.values):,}"
