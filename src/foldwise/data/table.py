"""A table of typed columns, and lookup by name."""

import difflib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from foldwise.data.column import Array, Column, normalize_column_name, normalize_label
from foldwise.data.hashing import compute_checksum, splitmix64
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_list, quote_text

Normalizer = Callable[[str], str]


class NameIndex:
    """Looks a name up exactly, and then under each of `normalizers` in turn."""

    def __init__(
        self,
        names: Sequence[str],
        normalizers: Sequence[Normalizer] = (normalize_label, normalize_column_name),
    ) -> None:
        self._exact_indices = {name: index for index, name in enumerate(names)}
        self._normalizers = normalizers

    @cached_property
    def _normalized_indices(self) -> dict[tuple[Normalizer, str], int | None]:
        indices: dict[tuple[Normalizer, str], int | None] = {}
        for normalize in self._normalizers:
            for name, index in self._exact_indices.items():
                key = normalize, normalize(name)
                indices[key] = None if key in indices else index
        return indices

    def find(self, name: str) -> int | None:
        """Return the index of `name`, or None if it is absent or ambiguous."""
        if name in self._exact_indices:
            return self._exact_indices[name]
        indices = self._normalized_indices
        keys = ((normalize, normalize(name)) for normalize in self._normalizers)
        return next((indices[key] for key in keys if key in indices), None)

    def index(self, name: str) -> int:
        """Return the index of the column `name`, or raise FoldwiseError."""
        index = self.find(name)
        if index is None:
            suggestion = self._format_suggestion(name)
            raise FoldwiseError(f"There is no column {quote_text(name)}. {suggestion}")
        return index

    def _format_suggestion(self, name: str) -> str:
        names = {normalize_label(known): known for known in self._exact_indices}
        if matches := difflib.get_close_matches(normalize_label(name), names, n=1):
            return f"Did you mean {quote_text(names[matches[0]])}?"
        return f"The columns are {format_list(list(map(quote_text, self._exact_indices)))}."


@dataclass(frozen=True, eq=False)
class Table:
    """Typed columns of equal length. `table[name]` ignores case and word separators.

    Attributes
    ----------
    columns : tuple of Column
        The columns, in the order of the source.
    row_count : int
        The number of rows.
    notes : tuple of str
        Sentences on what the reader skipped or assumed.
    text_copies : tuple of Column
        Unparsed text copies of the columns named in `read_table(keep=...)`.
    """

    columns: tuple[Column, ...]
    row_count: int
    notes: tuple[str, ...] = ()
    text_copies: tuple[Column, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """The column names."""
        return tuple(column.name for column in self.columns)

    @property
    def rows(self) -> int:
        """`row_count`, as the JSON of `foldwise inspect` and the results of a study name it."""
        return self.row_count

    @cached_property
    def _name_index(self) -> NameIndex:
        return NameIndex(self.names)

    def __contains__(self, name: str) -> bool:
        return self._name_index.find(name) is not None

    def __getitem__(self, name: str) -> Column:
        return self.columns[self._name_index.index(name)]

    def take(self, rows: Array | slice) -> Self:
        """Select rows.

        Parameters
        ----------
        rows : ndarray or slice
            Row indices, a (row_count,) boolean mask, or a slice.

        Returns
        -------
        Table
            The selected rows, with the same column types and levels.
        """
        indices = np.arange(self.row_count)[rows]
        columns = tuple(column.take(indices) for column in self.columns)
        return replace(self, columns=columns, row_count=len(indices), text_copies=())

    def replace_column(self, column: Column) -> Self:
        """Return a table in which `column` replaces the one of exactly its name."""
        columns = tuple(column if other.name == column.name else other for other in self.columns)
        return replace(self, columns=columns)

    def drop(self, names: Iterable[str]) -> Self:
        """Remove columns.

        Parameters
        ----------
        names : iterable of str
            The columns to remove. Each must exist.

        Returns
        -------
        Table
            The other columns.
        """
        dropped_names = {self[name].name for name in names}
        columns = tuple(column for column in self.columns if column.name not in dropped_names)
        return replace(self, columns=columns)


def compute_column_checksums(table: Table, start: int) -> dict[str, int]:
    """Return Σ key(row)·hash(cell) for each column, with the rows numbered from `start`.

    The checksums of partitions add up to the table's. Keys are odd, so any single change shows.
    """
    keys = splitmix64(np.arange(start, start + table.row_count, dtype=np.uint64)) | np.uint64(1)
    return {
        column.name: compute_checksum(column.inferred or column, keys) for column in table.columns
    }
