"""Reading JSON with one object per row: JSON Lines, or an array.

PyArrow parses the lines in which each key has one type. Python's parser reads any others.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.json

from foldwise.data.inference.options import ParseOptions
from foldwise.data.inference.raw_columns import NumericColumn, convert_array, has_long_integers
from foldwise.data.readers.arrow import (
    convert_arrow_table,
    flatten_structs,
)
from foldwise.data.readers.base import InMemoryReader, Reader
from foldwise.data.readers.files.lines import LineRange
from foldwise.data.readers.files.source import SourceFile
from foldwise.data.readers.files.text import TextFile
from foldwise.data.readers.raw_table import RawTable, check_unique_names, concatenate_raw_tables
from foldwise.data.readers.records import transpose_records
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text

BLOCK_BYTES = 1 << 20  # the lines that one irregular record sends to Python's parser
_MIN_CHUNK_BYTES = 1 << 18  # of one of PyArrow's tasks, which is fastest if it fits in the cache
_INTERRUPT_BYTES = 1 << 26  # Ctrl-C takes effect between calls to PyArrow's JSON parser
_FINAL_TYPES = (pa.float64(), pa.string(), pa.bool_())
_COMMENT_LINE = r"[ \t]*(?:#|//|```).*\n?"
# Rows as arrays, or keyed by row number, which is the default orientation of pandas.
_POSITIONAL_ROWS = r'\s*(\[\s*\[|(\{\s*"[^"]*"\s*:\s*)?\{\s*"\d+"\s*:(?(2)|\s*\{))'
_TRAILING_COMMA = r",(?=\s*[]}])"
_WHITE_SPACE = re.compile(r"[\s,]*")


@dataclass(frozen=True)
class JsonLinesReader(Reader):
    source: SourceFile
    lines: LineRange
    options: ParseOptions
    notes: list[str]
    column_count: int  # of the first record

    def read(self) -> RawTable:
        if (table := _read_uniform_lines(self.lines, self.options)) is None:
            blocks = self.lines.split(BLOCK_BYTES, has_quotes=False)
            table = _concatenate_blocks([self._read_block(block) for block in blocks])
        return _finish_table(table, self.notes, self.source)

    def estimate_shape(self) -> tuple[int, int]:
        return self.lines.size // self.lines.estimate_line_bytes(), self.column_count

    def split(self, partition_rows: int) -> list[Reader]:
        min_bytes = partition_rows * self.lines.estimate_line_bytes()
        return [
            replace(self, lines=lines) for lines in self.lines.split(min_bytes, has_quotes=False)
        ]

    def _read_block(self, block: LineRange) -> RawTable:
        table = _read_uniform_lines(block, self.options)
        return table or _convert_records(
            _parse_values(block, self.source, is_one_per_line=True), self.source
        )


def is_json(text: TextFile) -> bool:
    return bool(
        re.match(rf'(\s*+{_COMMENT_LINE})*+\s*((\[\s*)?\{{\s*"|\[\s*\[)', "".join(text.head))
    )


def open_json(text: TextFile, options: ParseOptions) -> Reader:
    if re.match(rf"\s*{_COMMENT_LINE}", "".join(text.head)):
        lines = (
            "\n" if re.match(_COMMENT_LINE, line) else line for line in text.lines.iter_lines()
        )
        text = replace(text.rewrite(lines), notes=[*text.notes, "Skipped the comment lines."])
    if first_line := re.match(r"\s*\{.*\}\s*\n\{", "".join(text.head)):
        column_count = first_line[0].count(":")
        return JsonLinesReader(text.source, text.lines, options, text.notes, column_count)
    if re.match(_POSITIONAL_ROWS, "".join(text.head)):
        raise _make_orientation_error(text.source)
    values = _parse_values(text.lines, text.source, is_one_per_line=False)
    is_array = len(values) == 1 and isinstance(values[0], list)
    table = _convert_records(values[0] if is_array else values, text.source)
    is_wrapper = table.notes or any(re.search(r"\.\d+$", name) for name in table.columns)
    if len(values) == 1 and not is_array and is_wrapper:  # it wraps the rows, or holds columns
        raise _make_orientation_error(text.source)
    return InMemoryReader(_finish_table(table, text.notes, text.source))


def _read_uniform_lines(lines: LineRange, options: ParseOptions) -> RawTable | None:
    """Return None if PyArrow cannot parse `lines`, or would lose digits."""
    chunk_bytes = max(_MIN_CHUNK_BYTES, 64 * lines.estimate_line_bytes())

    def parse_block(block: LineRange, known_fields: list[Any]) -> Any:
        with pa.OSFile(str(block.path)) as file:
            return pyarrow.json.read_json(
                file.get_stream(block.start, block.size),
                pyarrow.json.ReadOptions(block.size > chunk_bytes, chunk_bytes),
                pyarrow.json.ParseOptions(pa.schema(known_fields)),
            )

    # Dates are parsed again as text, to keep their UTC offsets. So the first block is small.
    first = next(lines.split(chunk_bytes, has_quotes=False))
    blocks = replace(lines, start=first.end).split(_INTERRUPT_BYTES, has_quotes=False)
    tables, known_fields = [], dict[str, Any]()
    with suppress(pa.ArrowException, UnicodeError):
        for block in (first, *blocks):
            table = parse_block(block, [*known_fields.values()])
            if new_fields := {field.name: field for field in _iter_timestamp_fields(table.schema)}:
                known_fields |= new_fields
                table = parse_block(block, [*known_fields.values()]).select(table.column_names)
            tables.append(table)
            # No later value can widen these types, and declaring them speeds up the parser.
            known_fields |= {f.name: f for f in table.schema if f.type in _FINAL_TYPES}
        table = flatten_structs(pa.concat_tables(tables, promote_options="permissive"))
        raw = convert_arrow_table(table, options)
        floats = (raw.columns[field.name] for field in table.schema if field.type == pa.float64())
        if not any(isinstance(c, NumericColumn) and has_long_integers(c.values) for c in floats):
            return raw
    return None


def _iter_timestamp_fields(fields: Any) -> Iterator[Any]:
    """Yield the fields that contain a timestamp, with a string in its place."""
    for field in fields:
        if pa.types.is_timestamp(field.type):
            yield field.with_type(pa.string())
        elif pa.types.is_struct(field.type) and any(_iter_timestamp_fields(field.type)):
            members = [next(_iter_timestamp_fields([member]), member) for member in field.type]
            yield field.with_type(pa.struct(members))


def _parse_values(lines: LineRange, source: SourceFile, *, is_one_per_line: bool) -> list[Any]:
    """Parse consecutive JSON values."""
    text, values, decoder = lines.read_bytes().decode(), [], json.JSONDecoder()
    if re.search(_TRAILING_COMMA, text):  # as in a file that was edited by hand
        text = re.sub(rf'("(?:[^"\\]++|\\.)*+")|{_TRAILING_COMMA}', r"\1", text)
    offset = 0
    try:
        while (offset := _WHITE_SPACE.match(text, offset).end()) < len(text):  # type: ignore[union-attr]
            value, offset = decoder.raw_decode(text, offset)
            values.append(value)
    except (ValueError, RecursionError) as error:
        error_offset = offset if is_one_per_line else getattr(error, "pos", offset)
        line_number = lines.count_preceding_lines() + text.count("\n", 0, error_offset) + 1
        raise FoldwiseError(
            f"{source.name} is corrupt: line {line_number:,} is not valid JSON "
            f"({quote_text(getattr(error, 'msg', error))}). Correct or remove it."
        ) from None
    return values


def _convert_records(records: list[Any], source: SourceFile) -> RawTable:
    if not all(isinstance(record, dict) for record in records):
        raise _make_orientation_error(source)
    columns, skipped, pairs = {}, [], list(transpose_records(records))
    check_unique_names([name for name, _ in pairs])
    for name, cells in pairs:
        if {list, dict} & set(map(type, cells)):
            skipped.append(name)
        else:
            columns[name] = convert_array(cells, name)
    return RawTable(columns).skip_columns(skipped)


def _concatenate_blocks(tables: list[RawTable]) -> RawTable:
    skipped = list(dict.fromkeys(name for table in tables for name in table.skipped_columns))
    tables = [replace(table, notes=[], may_omit_columns=True) for table in tables]
    return concatenate_raw_tables(tables).skip_columns(skipped)


def _finish_table(table: RawTable, notes: list[str], source: SourceFile) -> RawTable:
    if len({name.casefold() for name in table.columns}) < len(table.columns) or not table.columns:
        raise _make_orientation_error(source)
    return RawTable(table.columns, notes + table.notes, may_omit_columns=True)


def _make_orientation_error(source: SourceFile) -> FoldwiseError:
    return FoldwiseError(
        f"{source.name} needs one record for each row, such as "
        '{"age": 41, "town": "Ayr"}, with each key spelled the same way throughout.'
    )
