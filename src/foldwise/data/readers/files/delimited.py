"""Reading CSV and other delimited text."""

import csv
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from foldwise.data.column import Array, ColumnFormat, ColumnType
from foldwise.data.inference.markers import NUMERIC_MISSING_MARKERS
from foldwise.data.inference.numbers import (
    are_digit_codes,
    infer_plain_decimal,
)
from foldwise.data.inference.options import ParseOptions
from foldwise.data.inference.raw_columns import NumericColumn, RawColumn
from foldwise.data.readers.arrow import convert_arrow_table
from foldwise.data.readers.base import Reader
from foldwise.data.readers.files.dialect import normalize_dialect, split_rows
from foldwise.data.readers.files.header import Row
from foldwise.data.readers.files.layout import Layout, detect_layout
from foldwise.data.readers.files.lines import MAX_ROW_BYTES, LineRange
from foldwise.data.readers.files.non_data_rows import count_footer_rows, drop_repeated_headers
from foldwise.data.readers.files.scan import Scanner
from foldwise.data.readers.files.text import TextFile
from foldwise.data.readers.raw_table import EmptyTableError, RawTable
from foldwise.errors import FoldwiseError

_ISO_DATE = r"[12]\d{3}-\d\d-\d\d"
_ISO_TIME = rf"{_ISO_DATE}[ T]\d\d:\d\d:\d\d(\.\d{{1,6}})?"
_DATE_TYPES = {
    _ISO_DATE: pa.date32(),
    _ISO_TIME: pa.timestamp("us"),
    rf"{_ISO_TIME}Z": pa.timestamp("us", "UTC"),
}


@dataclass(frozen=True)
class DelimitedReader(Reader):
    """Converts plain numbers and ISO dates during the scan, and returns other columns as text.

    The sample only selects the columns to try.
    """

    scanner: Scanner
    options: ParseOptions
    notes: list[str]
    line_bytes: int  # an estimate of the mean

    def read(self) -> RawTable:
        layout = self.scanner.layout
        samples = _list_present_cells(layout)
        types, decimal = _detect_types(samples, self.options)
        scanner = replace(self.scanner, decimal=decimal or ".")
        columns = self._scan_columns(scanner, types)
        for name, raw in columns.items():
            if isinstance(raw, NumericColumn) and types[name] == pa.float64():
                columns[name] = replace(raw, column_format=ColumnFormat(decimal))
        names = [n for n in columns if _may_have_lost_zeros(columns[n], samples[n], self.options)]
        if names := scanner.find_zero_padded_columns(names):
            columns |= self._scan_columns(scanner, dict.fromkeys(names, pa.string()))
        table = RawTable(
            columns, self.notes, scanner.delimiter, unnamed_columns=layout.unnamed_columns
        )
        if not layout.keeps_empty_rows(self.options) and _find_empty_rows(columns).any():
            # A row of NA is data, and only its text tells it from a row of empty cells.
            texts = self._scan_columns(scanner, dict.fromkeys(columns, pa.string()))
            table = table.take(~_find_empty_rows(texts))
        return drop_repeated_headers(table, layout)

    def estimate_shape(self) -> tuple[int, int]:
        return self.scanner.lines.size // self.line_bytes, len(self.scanner.layout.names)

    def split(self, partition_rows: int) -> list[Reader]:
        scanner = self.scanner
        ranges = scanner.lines.split(
            partition_rows * self.line_bytes, has_quotes=scanner.has_quotes
        )
        return [replace(self, scanner=replace(scanner, lines=lines)) for lines in ranges]

    def keep_as_text(self, names: Collection[str]) -> Reader:
        return replace(self, options=replace(self.options, kept=[*self.options.kept, *names]))

    def _scan_columns(self, scanner: Scanner, types: dict[str, Any]) -> dict[str, RawColumn]:
        return convert_arrow_table(scanner.scan_columns(types), self.options).columns


def open_delimited(text: TextFile, options: ParseOptions) -> DelimitedReader:
    """Detect the dialect, the header and the footer."""
    if re.match(r"(?i)\s*<(!doctype|\?xml|html|table)\b.*?>\s*<", "".join(text.head)):
        raise FoldwiseError(
            f"{text.source.name} contains HTML or XML. Open it in a spreadsheet, and save it as a "
            "workbook or as CSV."
        )
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    title_count = max(0, (options.header_row or 0) - 1)
    try:
        text, delimiter = normalize_dialect(text.skip_lines(title_count), options)
        end_lines, rows = split_rows(text.head, delimiter, text.has_quotes)
        layout = detect_layout(rows, options)
        line_count = end_lines[layout.data_start - 1] if layout.data_start else 0
        scanner = Scanner(text.skip_lines(line_count).lines, delimiter, layout, text.has_quotes)
        lines, footer_notes = _drop_footer(scanner, options)
    except csv.Error as error:
        raise FoldwiseError(
            f"{text.source.name} cannot be parsed as CSV ({error}). Check for an unclosed quote."
        ) from None
    if not lines.size:
        raise EmptyTableError
    notes = [*text.notes, *layout.notes, *footer_notes]
    return DelimitedReader(
        replace(scanner, lines=lines), options, notes, lines.estimate_line_bytes()
    )


def _drop_footer(scanner: Scanner, options: ParseOptions) -> tuple[LineRange, list[str]]:
    """Return the lines up to the last data line, and notes on the footer."""
    lines, layout = scanner.lines, scanner.layout
    tail_start = max(lines.start, lines.end - MAX_ROW_BYTES)
    tail = replace(lines, start=tail_start).read_bytes()
    offsets = [len(tail)]  # offsets[n] is the start of the last n lines in `tail`

    def iter_reversed_rows() -> Iterator[Row]:
        while offsets[-1]:
            offsets.append(tail.rfind(b"\n", 0, offsets[-1] - 1) + 1)
            if not offsets[-1] and tail_start > lines.start:  # part of a line
                return
            line = tail[offsets[-1] : offsets[-2]].decode()
            if scanner.has_quotes and line.count('"') % 2:
                if len(split_rows([line, "\n"], scanner.delimiter)[0]) == 1:
                    scanner.check_lines()  # PyArrow would accept a file that ends inside quotes
                return  # the end of a multi-line cell
            if len(layout.names) == 1 and line.strip() == '""':
                return  # a missing cell in a one-column table
            yield split_rows([line], scanner.delimiter, scanner.has_quotes)[1][0]

    def drop_lines(line_count: int) -> LineRange:
        return replace(lines, end=tail_start + offsets[line_count])

    footer_count, notes = count_footer_rows(
        iter_reversed_rows(), lambda text, n: not drop_lines(n).contains(text), layout, options
    )
    return drop_lines(footer_count), notes


def _list_present_cells(layout: Layout) -> dict[str, list[str]]:
    """Return each column's distinct sampled cells."""
    return {
        name: [
            cell
            for cell in {row[index] for row in layout.sample}
            if cell.casefold() not in NUMERIC_MISSING_MARKERS
        ]
        for index, name in enumerate(layout.names)
    }


def _detect_types(
    samples: dict[str, list[str]], options: ParseOptions
) -> tuple[dict[str, Any], str | None]:
    """Return each column's Arrow type, and the decimal mark of those that are floats."""
    types = dict.fromkeys(samples, pa.string())
    marks = {}
    for name, cells in samples.items():
        if options.needs_text(name) or not cells:
            continue
        expected = options.get_expected(name)
        kind = expected and (ColumnType.text if expected.column_format.unit else expected.kind)
        pattern = next((p for p in _DATE_TYPES if all(re.fullmatch(p, c) for c in cells)), None)
        if pattern:
            types[name] = _DATE_TYPES[pattern] if kind in (None, ColumnType.date) else pa.string()
        elif kind not in (None, ColumnType.number):
            continue
        elif all(cell.lstrip("+-").isdigit() for cell in cells):
            types[name] = pa.string() if are_digit_codes(cells) else pa.int64()
        elif mark := infer_plain_decimal(cells):
            marks[name] = mark
    decimal = max(marks.values(), default=None)
    # A column of whole numbers may have a fraction in a later row.
    floats = [name for name in types if marks.get(name) == decimal or types[name] == pa.int64()]
    return types | dict.fromkeys(floats if decimal else (), pa.float64()), decimal


def _may_have_lost_zeros(raw: RawColumn, sample: list[str], options: ParseOptions) -> bool:
    """Return True for a column of integers. Format 1 checks only one of a fixed width."""
    is_integer = isinstance(raw, NumericColumn) and all(c.lstrip("+-").isdigit() for c in sample)
    return is_integer and (options.rules_version > 1 or len(set(map(len, sample))) == 1)


def _find_empty_rows(columns: dict[str, RawColumn]) -> Array:
    is_empty = np.ones(1, bool)
    for raw in columns.values():
        if isinstance(raw, NumericColumn):
            is_empty = is_empty & np.isnan(raw.values)
        else:
            is_empty = is_empty & ~np.fromiter(map(bool, raw.dictionary), bool)[raw.codes]
        if not is_empty.any():
            break
    return is_empty
