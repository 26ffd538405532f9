"""Reading the files of a directory as the rows of one table."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from foldwise.data.inference.raw_columns import DictionaryColumn
from foldwise.data.readers.base import Reader
from foldwise.data.readers.files.table_formats import check_table_formats
from foldwise.data.readers.raw_table import EmptyTableError, RawTable
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_count, format_list, quote_text, warn

_STUDY_MANIFEST = "study.json"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class DirectoryFileReader(Reader):
    """Reads one file of a directory. A Hive-style parent such as year=2024 adds a column."""

    reader: Reader
    relative_path: Path

    def read(self) -> RawTable:
        try:
            table = self.reader.read()
        except FoldwiseError as error:
            raise add_path_to_error(self.relative_path, error) from None
        pairs = (name.split("=", 1) for name in self.relative_path.parent.parts if "=" in name)
        codes = np.zeros(table.row_count, np.int32)
        hive_columns = {
            unquote(name): DictionaryColumn(codes, ["" if value == _HIVE_NULL else unquote(value)])
            for name, value in pairs
            if unquote(name) not in table.columns
        }
        return replace(
            table, columns=table.columns | hive_columns, relative_path=self.relative_path
        )

    def estimate_shape(self) -> tuple[int, int]:
        return self.reader.estimate_shape()

    def split(self, partition_rows: int) -> list[Reader]:
        return [replace(self, reader=reader) for reader in self.reader.split(partition_rows)]

    def keep_as_text(self, names: Collection[str]) -> Reader:
        return replace(self, reader=self.reader.keep_as_text(names))


def open_directory(
    directory: Path, open_file: Callable[[Path, Path], Reader], scratch_directory: Path
) -> list[Reader]:
    """Call `open_file(path, scratch_directory)` for each file, and skip those with no rows."""
    readers, empty_files = list[Reader](), []
    check_table_formats(paths := _list_files(directory))
    for index, path in enumerate(paths):
        (file_scratch_directory := scratch_directory / str(index)).mkdir()
        relative_path = path.relative_to(directory)
        try:
            reader = open_file(path, file_scratch_directory)
        except EmptyTableError:
            empty_files.append(quote_text(relative_path, None))
        except FoldwiseError as error:
            raise add_path_to_error(relative_path, error) from None
        else:
            readers.append(DirectoryFileReader(reader, relative_path))
    if not readers:
        raise EmptyTableError
    if empty_files:
        count = format_count(len(empty_files), "file")
        warn(f"Skipped {count} with no rows: {format_list(empty_files)}.")
    return readers


def is_data_file(path: Path, directory: Path) -> bool:
    """Return True if a file at `path` would be read with `directory`.

    Hidden files, markers such as _SUCCESS, and studies are not read.
    """
    if not path.is_relative_to(directory):
        return False
    relative_path = path.relative_to(directory)
    parents = relative_path.parents[:-1]
    is_in_study = any((directory / parent / _STUDY_MANIFEST).exists() for parent in parents)
    return not (is_in_study or any(map(_is_skipped, relative_path.parts)))


def add_path_to_error(relative_path: Path, error: FoldwiseError) -> FoldwiseError:
    return FoldwiseError(f"In {quote_text(relative_path, None)}: {error}")


def _list_files(directory: Path) -> list[Path]:
    """Return the data files in natural order, with 2 before 10."""
    files = list(_iter_files(directory, directory, ()))
    if not files:
        raise FoldwiseError(
            f"The directory {quote_text(directory, None)} has no files. Check the path."
        )
    files.sort(key=lambda path: (_get_sort_key(str(path.relative_to(directory))), path))
    first_paths: dict[Path, Path] = {}
    for path in files:
        if (first := first_paths.setdefault(path.resolve(), path)) != path:
            raise FoldwiseError(
                f"{quote_text(first, None)} and {quote_text(path, None)} are the same file, so its "
                "rows would be read twice. Remove the link, or start its name with _."
            )
    return files


def _iter_files(parent: Path, directory: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    """Follow symbolic links, except those to a directory that is being listed."""
    if (resolved := parent.resolve()) in ancestors:
        return
    try:
        paths = [path for path in parent.iterdir() if is_data_file(path, directory)]
    except OSError as error:
        raise FoldwiseError(f"Cannot list {quote_text(parent, None)}: {error.strerror}.") from None
    for path in paths:
        if path.is_dir():
            yield from _iter_files(path, directory, (*ancestors, resolved))
        elif path.is_file():
            yield path
        elif path.is_symlink():
            raise FoldwiseError(
                f"{quote_text(path, None)} is a broken link, so rows may be missing. Restore its "
                "target, or remove the link."
            )


def _is_skipped(name: str) -> bool:
    is_marker = name.startswith("_") and "=" not in name  # _src=web is a partition
    return is_marker or name.startswith((".", "~$")) or name.endswith(".study")


def _get_sort_key(name: str) -> list[str | int]:
    tokens = re.split(r"(\d+)", name)
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]
