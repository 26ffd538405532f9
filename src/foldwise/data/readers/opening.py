"""The user's read options, and the selection of readers for a source."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from foldwise.data.column import ColumnType
from foldwise.data.inference.options import ExpectedColumn, ParseOptions
from foldwise.data.inference.raw_columns import format_cell
from foldwise.data.readers.base import InMemoryReader, Reader
from foldwise.data.readers.files.directory import open_directory
from foldwise.data.readers.files.source import open_source
from foldwise.data.readers.files.text import open_text
from foldwise.data.readers.files.workbook import is_workbook, read_workbook
from foldwise.data.readers.frames import FrameReader
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text

_OVERRIDE_TYPES = [kind for kind in ColumnType if kind is not ColumnType.empty]
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


class FittedPreprocessor(Protocol):
    """What a reader needs of a model's `encoding_`."""

    @property
    def required_encoders(self) -> Mapping[str, ExpectedColumn]: ...


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read_table`, and the columns that the caller requires."""

    like: FittedPreprocessor | None = None
    unused: Collection[str] = ()
    keep: Collection[str] = ()
    kinds: Mapping[str, str] | None = None
    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header: int | str | None = None
    delimiter: str | None = None
    na_values: str | float | Collection[str | float] | None = None
    table: str | None = None
    required: Collection[str] = ()
    rules_version: int = 2

    def to_parse_options(self) -> ParseOptions:
        """Validate the options, and return those that type inference uses."""
        if self.decimal not in (None, ".", ","):
            raise FoldwiseError(
                f'The decimal mark (--decimal, decimal=) must be "." or ",", not {self.decimal!r}.'
            )
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise FoldwiseError(
                "The date order (--date-order, date_order=) must be dmy, mdy or ymd, not "
                f"{self.date_order!r}."
            )
        kinds = {str(name): _parse_type(name, kind) for name, kind in (self.kinds or {}).items()}
        expected = self.like.required_encoders if self.like else None
        return ParseOptions(
            expected,
            self.unused,
            self.decimal,
            self.date_order,
            kinds,
            self.keep,
            self.required,
            _parse_delimiter(self.delimiter),
            _parse_header(self.header),
            tuple(list_na_values(self.na_values)),
            self.rules_version,
        )


def list_na_values(na_values: Any) -> list[str]:
    """Return the `na_values` option as the texts of cells."""
    if na_values is None:
        return []
    if isinstance(na_values, Mapping):  # by column, as pandas takes it
        return [f"{name}={text}" for name in na_values for text in list_na_values(na_values[name])]
    is_scalar = isinstance(na_values, str) or not isinstance(na_values, Iterable)
    return [format_cell(cell).strip() for cell in ([na_values] if is_scalar else na_values)]


def _parse_delimiter(delimiter: str | None) -> str | None:
    if delimiter is None:
        return None
    character = _DELIMITER_NAMES.get(delimiter, str(delimiter))
    if not re.fullmatch(r"[^\0\r\n\"\x80-\U0010ffff]", character):
        raise FoldwiseError(
            "The delimiter (--delimiter, delimiter=) must be one ASCII character other than a "
            f'quote or a line break, "tab" or "space", not {quote_text(delimiter)}.'
        )
    return character


def _parse_header(header: int | str | None) -> int | None:
    if header is None:
        return None
    if not re.fullmatch(r"none|[1-9][0-9]{0,8}", text := str(header).lower()):
        raise FoldwiseError(
            'The header (--header, header=) must be a row number, counted from 1, or "none", not '
            f"{header!r}."
        )
    return 0 if text == "none" else int(text)


def _parse_type(column_name: str, kind: str) -> ColumnType:
    if kind not in _OVERRIDE_TYPES:
        raise FoldwiseError(
            f"Unknown type {quote_text(kind)} for column {quote_text(column_name)}. "
            f"Use one of {', '.join(_OVERRIDE_TYPES)}."
        )
    return ColumnType(kind)


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def open_readers(source: Any, options: ReadOptions, scratch_directory: Path) -> list[Reader]:
    """Return one reader per file or frame. Converted copies of files go in `scratch_directory`."""
    parse_options = options.to_parse_options()
    if not is_path(source):
        return [FrameReader.from_source(source, parse_options)]

    # PyArrow is slow to import, and a numeric frame does not need it.
    from foldwise.data.readers.files.arff import open_arff
    from foldwise.data.readers.files.databases import open_database
    from foldwise.data.readers.files.delimited import open_delimited
    from foldwise.data.readers.files.json_records import is_json, open_json
    from foldwise.data.readers.files.statistical import open_statistical_file

    def open_file(path: Path, scratch_directory: Path) -> Reader:
        file = open_source(path, scratch_directory)
        if options.sheet is None and (reader := open_database(file, options.table, parse_options)):
            return reader
        if is_workbook(file):
            return InMemoryReader(read_workbook(file, options.sheet, parse_options))
        if options.sheet is not None:
            raise FoldwiseError(
                f"{file.name} is not a workbook, so it has no sheet {quote_text(options.sheet)}. "
                "Omit --sheet (sheet= in read_table)."
            )
        if file.has_signature(b"PAR1\x15"):
            from foldwise.data.readers.files.parquet import ParquetReader

            return ParquetReader(file, parse_options)
        if reader := open_statistical_file(file, path, parse_options):
            return reader
        text = open_text(file, options.encoding, parse_options.has_format_1_rules)
        if reader := open_arff(text, parse_options):
            return reader
        return (
            open_json(text, parse_options) if is_json(text) else open_delimited(text, parse_options)
        )

    if (path := Path(source)).is_dir():
        return open_directory(path, open_file, scratch_directory)
    return [open_file(path, scratch_directory)]
