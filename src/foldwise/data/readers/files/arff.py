"""Reading Weka's ARFF files, with the copy of liac-arff that scikit-learn maintains."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from foldwise.data.inference.options import ParseOptions
from foldwise.data.inference.raw_columns import DictionaryColumn, RawColumn, convert_array
from foldwise.data.readers.base import Reader
from foldwise.data.readers.files.lines import LineRange
from foldwise.data.readers.files.row_ranges import RowRangeReader
from foldwise.data.readers.files.source import SourceFile, check_path_exists
from foldwise.data.readers.files.text import TextFile
from foldwise.data.readers.raw_table import EmptyTableError, RawTable, check_column_count
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text

_ATTRIBUTE = re.compile(r"""@attribute\s+('.*?'|".*?"|[^\s{]+)\s*(\{.*\}|\w+).*""", re.IGNORECASE)
# liac-arff has no dates, which type inference reads from text, and it truncates integers.
_TYPE_REPLACEMENTS = {"date": "string", "integer": "numeric"}


@dataclass(frozen=True)
class ArffReader(RowRangeReader):
    lines: LineRange  # of the whole file
    header: list[str]  # as liac-arff accepts it

    def read(self) -> RawTable:
        check_path_exists(self.lines.path)
        start = len(self.header) + self.rows.start
        lines = islice(_iter_lines(self.lines), start, start + len(self.rows))
        attributes, rows = _decode_lines(self.source, chain(self.header, lines))
        cells = np.array(rows, object).reshape(len(rows), len(attributes))
        pairs = zip(attributes, cells.T, strict=True)
        return RawTable(
            {name: _convert_cells(name, kind, column) for (name, kind), column in pairs}
        )


def open_arff(text: TextFile, options: ParseOptions) -> Reader | None:
    """Return the reader, or None if `text` is not ARFF."""
    source, lines = text.source, _iter_lines(text.lines)
    if not re.match(r"(?i)@relation\s", next(lines, "")):
        return None
    header = ["@relation table"]
    for line in lines:
        if not (match := _ATTRIBUTE.fullmatch(line)):
            header.append(line)
            break
        header.append(f"@attribute {match[1]} {_TYPE_REPLACEMENTS.get(match[2].lower(), match[2])}")
    names = [name for name, _ in _decode_lines(source, header)[0]]
    check_column_count(len(names))
    if not (row_count := sum(1 for _ in lines)):
        raise EmptyTableError
    return ArffReader(source, options, range(row_count), names, text.lines, header)


def _iter_lines(lines: LineRange) -> Iterator[str]:
    """Return the lines that are neither blank nor comments."""
    return (line for line in map(str.strip, lines.iter_lines()) if line and line[0] != "%")


def _decode_lines(source: SourceFile, lines: Iterable[str]) -> tuple[list[Any], list[list[Any]]]:
    """Return each attribute's name and type or labels, and the rows, with labels as indices."""
    from sklearn.externals import _arff

    last_line = ""
    try:
        content = _arff.load((last_line := line for line in lines), encode_nominal=True)
    except (_arff.ArffException, ValueError, IndexError) as error:
        raise FoldwiseError(
            f"{source.name} cannot be read as ARFF at {quote_text(last_line)} "
            f"({type(error).__name__}). Correct that line. Relational attributes and row weights "
            "are not supported."
        ) from None
    return content["attributes"], content["data"]


def _convert_cells(name: str, kind: str | list[str], cells: Any) -> RawColumn:
    if isinstance(kind, str):
        return convert_array(cells, name)
    codes = np.nan_to_num(cells.astype(float), nan=-1).astype(np.int32)
    return DictionaryColumn.from_categories(codes, kind)
