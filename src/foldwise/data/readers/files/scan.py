"""PyArrow's scan of delimited text, and the diagnosis of lines that it rejects or joins."""

import csv
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from foldwise.data.inference.markers import NUMERIC_MISSING_MARKERS
from foldwise.data.inference.numbers import is_number
from foldwise.data.readers.files.header import Row
from foldwise.data.readers.files.layout import Layout
from foldwise.data.readers.files.lines import MAX_ROW_BYTES, LineRange
from foldwise.data.readers.files.source import check_path_exists
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_count, quote_text

_NULL_VALUES = sorted(
    {convert(text) for text in NUMERIC_MISSING_MARKERS for convert in (str, str.upper, str.title)}
    | {"NaN", "NaT", " "}
)
_BATCH_BYTES, _MIN_BLOCK_BYTES = 1 << 24, 1 << 20
_BLOCK_BYTES_PER_COLUMN = 1 << 12  # so that a block of a wide table still has many rows


@dataclass(frozen=True)
class Scanner:
    lines: LineRange  # the data lines
    delimiter: str
    layout: Layout
    has_quotes: bool  # if not, a row is a line
    decimal: str = "."

    def scan_columns(self, types: Mapping[str, Any]) -> Any:
        """Return the Arrow table of the columns in `types`.

        A column is read as text if one of its cells, anywhere in the file, is not of its type.
        """
        types, is_lenient = dict(types), False
        while True:
            try:
                table = self._read_csv(types, is_lenient)
                break
            except pa.ArrowException as error:
                match = re.match(r"In CSV column #(\d+)", str(error))
                if match and types[name := self.layout.names[int(match[1])]] != pa.string():
                    types |= dict.fromkeys([name, *self._find_text_columns(types)], pa.string())
                elif not is_lenient:
                    is_lenient = True
                else:
                    self.check_lines()
                    raise FoldwiseError(
                        f"The file cannot be parsed as CSV: {quote_text(error, 200)}"
                    ) from None
        suspects = [name for name in types if self.has_quotes and _has_quote_or_break(table[name])]
        if suspects:
            self.check_lines()
        for name in suspects:
            cells = pc.replace_substring(table[name], "\r\n", "\n")
            cells = pc.replace_substring_regex(cells, '^ +"([^"]*)" *$', r"\1")
            table = table.set_column(table.column_names.index(name), name, cells)
        return table

    def find_zero_padded_columns(self, names: list[str]) -> list[str]:
        """Return those of `names` with a cell such as 0042 or 0x1F, which PyArrow converts."""
        if not (names and any(map(self._has_padded_cell, self.lines.iter_chunks(overlap=3)))):
            return []
        texts = self.scan_columns(dict.fromkeys(names, pa.string()))
        matches = (pc.match_substring_regex(texts[name], r"^0(\d\d+$|[xX])") for name in names)
        return [name for name, mask in zip(names, matches, strict=True) if pc.any(mask).as_py()]

    def _has_padded_cell(self, chunk: bytes) -> bool:
        """Screen the bytes, which is much faster than a scan as text."""
        data = np.frombuffer(chunk, np.uint8)
        previous, is_digit = data[:-3], data - np.uint8(ord("0")) < 10
        is_start = (previous == ord(self.delimiter)) | (previous <= ord('"'))  # or white space
        is_code = (is_digit[2:-1] & is_digit[3:]) | (data[2:-1] | 32 == ord("x"))
        return bool((is_start & (data[1:-2] == ord("0")) & is_code).any())

    def _find_text_columns(self, types: dict[str, Any]) -> list[str]:
        """Find all columns with a cell of another type, as a failed scan names only the first."""
        remaining = {name: dtype for name, dtype in types.items() if dtype != pa.string()}
        names = []
        for lines in self.lines.split(_BATCH_BYTES, has_quotes=self.has_quotes):
            scanner, as_text = replace(self, lines=lines), dict.fromkeys(remaining, pa.string())
            with suppress(pa.ArrowException):  # the next scan reports a malformed line
                texts = scanner._read_csv(as_text, is_lenient=True, strings_can_be_null=True)
                for name in [n for n in remaining if not self._can_cast(texts[n], remaining[n])]:
                    names.append(name)
                    del remaining[name]
            if not remaining:
                break
        return names

    def _can_cast(self, texts: Any, dtype: Any) -> bool:
        if self.decimal == ",":
            texts = pc.replace_substring(texts, ",", ".")
        try:
            pc.ascii_trim_whitespace(texts).cast(dtype)
        except pa.ArrowInvalid:
            return False
        return True

    def _read_csv(self, types: dict[str, Any], is_lenient: bool, **options: Any) -> Any:
        """With `is_lenient`, it is slower, but skips blank lines and accepts the longest."""
        names = self.layout.names
        min_bytes = MAX_ROW_BYTES if is_lenient else _MIN_BLOCK_BYTES
        block_bytes = max(min_bytes, _BLOCK_BYTES_PER_COLUMN * len(names))
        # A Python callback in PyArrow's threads can abort the interpreter's exit.
        use_threads = not is_lenient and self.lines.size > block_bytes
        check_path_exists(self.lines.path)
        with pa.OSFile(str(self.lines.path)) as file:
            return pyarrow.csv.read_csv(
                file.get_stream(self.lines.start, self.lines.size),
                pyarrow.csv.ReadOptions(
                    use_threads=use_threads, block_size=block_bytes, column_names=names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    quote_char='"' if self.has_quotes else False,
                    newlines_in_values=self.has_quotes,
                    ignore_empty_lines=len(names) > 1,
                    invalid_row_handler=self._handle_invalid_row if is_lenient else None,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=_NULL_VALUES,
                    decimal_point=self.decimal,
                    **options,
                ),
            )

    def _handle_invalid_row(self, row: Any) -> str:
        return "error" if row.text.strip(f" \t\r\n{self.delimiter}") else "skip"

    def check_lines(self) -> None:
        """Raise FoldwiseError at the first malformed row. PyArrow accepts any use of quotes."""
        row_lines: list[str] = []
        padded_quote = re.compile(rf'" +(?={re.escape(self.delimiter)}|\r?$)')

        def record_line(line: str) -> str:
            row_lines.append(line)
            return padded_quote.sub('"', line) if '" ' in line else line

        reader = csv.reader(
            map(record_line, self.lines.iter_lines()),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE,
            strict=True,
        )
        try:
            for row in reader:
                if cause := self._find_fault(row, row_lines):
                    break
                row_lines.clear()
            else:
                return
        except csv.Error:
            cause = (
                "has an unclosed quote, or text after a closing one. Set --delimiter if it is not "
                f'{quote_text(self.delimiter)}. Inside quotes, write " as ""'
            )
        if len(row_lines[0].encode()) > MAX_ROW_BYTES:
            cause = f"is longer than {MAX_ROW_BYTES:,} bytes. Shorten it"
        line_number = self.lines.count_preceding_lines() + reader.line_num - len(row_lines) + 1
        raise FoldwiseError(f"Line {line_number:,} ({quote_text(row_lines[0].rstrip())}) {cause}.")

    def _find_fault(self, row: Row, row_lines: list[str]) -> str | None:
        width = len(self.layout.names)
        if len(row_lines) > 1 and self._are_separate_rows(row_lines):
            return (
                f"has a quote that joins {len(row_lines):,} lines into one cell, though each has "
                'the cells of a row. Remove the quote, or write the cell in quotes, with " as ""'
            )
        if len(row) == width or not "".join(row).strip():
            return None
        columns = format_count(width, "column")
        if len(row) < width:
            return f"has too few cells for the table's {columns}. Add the missing ones"
        return (
            f"has too many cells for the table's {columns}. If the header or the delimiter is "
            "wrong, set --header or --delimiter. Otherwise put quotes around a cell that holds "
            f"{quote_text(self.delimiter)}"
        )

    def _are_separate_rows(self, lines: list[str]) -> bool:
        """Return True if each of `lines` is a row of the table when quotes are ignored."""
        rows, layout = [line.split(self.delimiter) for line in lines], self.layout
        if len(layout.names) == 1 or any(len(row) != len(layout.names) for row in rows):
            return False
        cells = [row[index].strip(' "\r\n') for row in rows for index in layout.numeric_indices]
        return (len(rows) > 2 or bool(cells)) and all(
            is_number(cell) or cell.casefold() in NUMERIC_MISSING_MARKERS for cell in cells
        )


def _has_quote_or_break(column: Any) -> bool:
    buffers = (chunk.buffers()[2] for chunk in column.chunks if column.type == pa.string())
    return any(b'"' in data or b"\n" in data for data in map(bytes, filter(None, buffers)))
