"""The untyped table that every reader returns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import dropwhile
from pathlib import Path
from typing import Self

import numpy as np

from foldwise.data.column import Array
from foldwise.data.inference.raw_columns import NumericColumn, RawColumn, concatenate_raw_columns
from foldwise.data.inference.time_zones import unify_time_zones
from foldwise.data.table import NameIndex
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_list, quote_text

MAX_COLUMNS = 10_000


class EmptyTableError(FoldwiseError):
    """A source has no rows. Among the files of a directory, such a file is skipped."""

    def __init__(
        self, message: str = "The table is empty: it has a header but no rows. Check the export."
    ) -> None:
        super().__init__(message)


@dataclass(frozen=True)
class RawTable:
    columns: dict[str, RawColumn]
    notes: list[str] = field(default_factory=list)
    delimiter: str | None = None  # if the source is delimited text
    frame_row_count: int | None = None  # if the source is a frame, which may yield no columns
    relative_path: Path | None = None  # of the file, if the source is a directory
    may_omit_columns: bool = False  # a JSON record may omit its missing cells
    unnamed_columns: frozenset[str] = frozenset()  # those with a generated name
    skipped_columns: tuple[str, ...] = ()  # those that hold lists or bytes
    # Text columns in which some concatenated table had converted numbers, so that 01 became 1.
    lossy_columns: tuple[str, ...] = ()

    @property
    def row_count(self) -> int:
        return len(next(iter(self.columns.values()))) if self.columns else self.frame_row_count or 0

    @property
    def is_frame(self) -> bool:
        return self.frame_row_count is not None

    def take(self, rows: Array) -> Self:
        return replace(self, columns={name: raw.take(rows) for name, raw in self.columns.items()})

    def add_notes(self, *notes: str) -> Self:
        return replace(self, notes=[*self.notes, *notes])

    def skip_columns(self, names: Sequence[str]) -> Self:
        """Drop the columns `names`, which hold lists or bytes, with a note."""
        if not names:
            return self
        columns = {name: raw for name, raw in self.columns.items() if name not in names}
        quoted = format_list(list(map(quote_text, names)))
        note = f"Skipped the columns that hold bytes or lists: {quoted}."
        return replace(self, columns=columns, skipped_columns=tuple(names)).add_notes(note)

    def select_columns(self, names: Sequence[str]) -> Self:
        """Return the columns `names`, in that order. An absent column is all missing."""
        name_index, columns = NameIndex(list(self.columns)), list(self.columns.values())
        all_missing = NumericColumn(np.full(self.row_count, np.nan))
        selected = {
            name: all_missing if (index := name_index.find(name)) is None else columns[index]
            for name in names
        }
        return replace(self, columns=selected)

    def drop_margin_columns(self) -> Self:
        """Drop unnamed columns that are empty, or that hold sparse remarks beside the table."""
        counts = {
            name: raw.present_count
            for name, raw in self.columns.items()
            if name in self.unnamed_columns
        }
        annotation_columns = [
            name
            for name in dropwhile(counts.__contains__, self.columns)
            if 0 < counts.get(name, 0) <= self.row_count / 10
        ]
        margins = {*annotation_columns, *(name for name, count in counts.items() if not count)}
        columns = {name: raw for name, raw in self.columns.items() if name not in margins}
        notes = (
            [f"Skipped remarks beside the table, in {format_list(annotation_columns)}."]
            if annotation_columns
            else []
        )
        return replace(self, columns=columns, unnamed_columns=frozenset()).add_notes(*notes)


def concatenate_raw_tables(tables: Sequence[RawTable]) -> RawTable:
    """Concatenate the rows of `tables`, matching columns by name."""
    if len(tables := [table for table in tables if table.row_count] or tables[:1]) == 1:
        return tables[0]
    names = merge_column_names(tables)
    tables = [table.select_columns(names) for table in tables]
    columns = {
        name: concatenate_raw_columns(unify_time_zones([table.columns[name] for table in tables]))
        for name in names
    }
    lossy_columns = tuple(
        name
        for name, raw in columns.items()
        if not isinstance(raw, NumericColumn) and any(_is_converted(t, name) for t in tables)
    )
    notes = list(dict.fromkeys(note for table in tables for note in table.notes))
    return replace(tables[0], columns=columns, notes=notes, lossy_columns=lossy_columns)


def _is_converted(table: RawTable, name: str) -> bool:
    raw = table.columns[name]
    return bool(table.delimiter and isinstance(raw, NumericColumn) and raw.present_count)


def merge_column_names(tables: Sequence[RawTable]) -> list[str]:
    """Return the union of the column names. Only a table that `may_omit_columns` may differ."""
    names = list(tables[0].columns)
    for table in tables[1:]:
        if list(table.columns) == names:
            continue
        table_index, merged_index = NameIndex(list(table.columns)), NameIndex(names)
        new_names = [name for name in table.columns if merged_index.find(name) is None]
        mismatched = new_names + [name for name in names if table_index.find(name) is None]
        if mismatched and not table.may_omit_columns:
            first, second = (quote_text(t.relative_path, None) for t in (tables[0], table))
            raise FoldwiseError(
                f"Only one of {first} and {second} has "
                f"{format_list(list(map(quote_text, mismatched)))}. Every file in the directory "
                "must have the same columns. Move the other files out of it."
            )
        names += new_names
    return names


def check_unique_names(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        ((name, _),) = Counter(names).most_common(1)
        raise FoldwiseError(f"Rename the columns that share a name: {quote_text(name)}.")


def check_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise FoldwiseError(
            f"The table has {column_count:,} columns, and the limit for a file is "
            f"{MAX_COLUMNS:,}. Remove columns, or pass an array to an estimator."
        )
