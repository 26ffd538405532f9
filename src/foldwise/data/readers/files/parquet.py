"""Reading Parquet files, whole or by row range."""

import base64
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from foldwise.data.inference.options import ParseOptions
from foldwise.data.inference.raw_columns import (
    DURATION_FORMAT,
    DictionaryColumn,
    NumericColumn,
    RawColumn,
    to_dictionary_column,
)
from foldwise.data.readers.arrow import convert_arrow_table, format_periods
from foldwise.data.readers.base import Reader
from foldwise.data.readers.files.source import SourceFile, check_path_exists
from foldwise.data.readers.raw_table import RawTable, check_column_count
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text

_INTERRUPT_CELLS = 1 << 25  # Ctrl-C takes effect between calls to PyArrow
_BUFFER_BYTES = 1 << 16  # per column, so that a range of a large row group is read in pieces


@dataclass(frozen=True)
class ParquetReader(Reader):
    source: SourceFile
    options: ParseOptions
    rows: range | None = None  # None for all rows

    def read(self) -> RawTable:
        with self._open_file() as file:
            metadata, original_fields = file.metadata, _read_original_fields(file)
            interval_names = [
                leaf.path for leaf in file.schema if leaf.converted_type == "INTERVAL"
            ]
            # Decoding these columns to strings, only to encode them again, would double the time.
            encoded_names = _list_dictionary_encoded_strings(file)
        with self._open_file(metadata=metadata, read_dictionary=encoded_names) as file:
            table = self._read_rows(file)
            if self.options.has_format_1_rules:
                table, original_fields = table.cast(pa.schema(map(_to_storage, table.schema))), {}
            raw = convert_arrow_table(table, self.options)
            columns = {
                name: _convert_intervals(table[name])
                if name in interval_names and name in table.column_names
                else _restore_type(column, original_fields.get(name), table)
                for name, column in raw.columns.items()
            }
        return replace(raw, columns=columns)

    def estimate_shape(self) -> tuple[int, int]:
        group_sizes, column_count = self._shape
        return sum(group_sizes), column_count

    def split(self, partition_rows: int) -> list[Reader]:
        """Prefer row group boundaries, since a row group is decoded from its start."""
        group_sizes, _ = self._shape
        boundaries, source = [0], replace(self.source, path=self.source.path.resolve())
        for start, end in pairwise(accumulate(group_sizes, initial=0)):
            if end - boundaries[-1] > partition_rows and start > boundaries[-1]:
                boundaries.append(start)
            count = round((end - start) / partition_rows)
            boundaries += [start + (end - start) * index // count for index in range(1, count)]
        boundaries.append(sum(group_sizes))
        return [replace(self, source=source, rows=range(*pair)) for pair in pairwise(boundaries)]

    @cached_property
    def _shape(self) -> tuple[list[int], int]:
        """The row count of each row group, and the column count."""
        with self._open_file() as file:
            return _list_group_sizes(file.metadata), file.metadata.num_columns

    def _read_rows(self, file: Any) -> Any:
        check_column_count(file.metadata.num_columns)
        starts, rows = np.cumsum([0, *_list_group_sizes(file.metadata)]), self.rows
        if rows is None:
            indices = starts[:-1] * file.metadata.num_columns // _INTERRUPT_CELLS
            batches = [np.flatnonzero(indices == index).tolist() for index in np.unique(indices)]
            return pa.concat_tables(map(file.read_row_groups, batches or [[]]))
        groups = np.flatnonzero((starts[:-1] < rows.stop) & (starts[1:] > rows.start)).tolist()
        batches, start = [], int(starts[groups[0]]) if groups else 0
        for batch in file.iter_batches(len(rows) or 1, groups, use_threads=False):
            if start + len(batch) > rows.start:
                batches.append(batch[max(0, rows.start - start) : rows.stop - start])
            if (start := start + len(batch)) >= rows.stop:
                break
        return pa.Table.from_batches(batches, file.schema_arrow)

    @contextmanager
    def _open_file(self, **options: Any) -> Iterator[Any]:
        check_path_exists(self.source.path)
        options |= {"buffer_size": _BUFFER_BYTES, "coerce_int96_timestamp_unit": "us"}
        try:
            with pa.OSFile(str(self.source.path)) as file:
                yield pq.ParquetFile(file, pre_buffer=False, **options)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise FoldwiseError(
                f"{self.source.name} is corrupt, or is Parquet of an unsupported type: "
                f"{quote_text(error, 200)}"
            ) from None


def _list_group_sizes(metadata: Any) -> list[int]:
    return [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]


def _list_dictionary_encoded_strings(file: Any) -> list[str]:
    # Reading raises for a damaged column chunk, whose metadata would abort the process below.
    if not file.num_row_groups or next(file.iter_batches(1, [0], use_threads=False), None) is None:
        return []
    names = {f.name for f in file.schema_arrow if f.type in (pa.string(), pa.large_string())}
    chunks = map(file.metadata.row_group(0).column, range(file.metadata.num_columns))
    return [c.path_in_schema for c in chunks if c.path_in_schema in names and c.has_dictionary_page]


def _read_original_fields(file: Any) -> dict[str, Any]:
    """Return the fields that an Arrow-based writer recorded, by name."""
    if (encoded := (file.metadata.metadata or {}).get(b"ARROW:schema")) is None:
        return {}
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded)))
    return {field.name: field for field in schema}


def _to_storage(field: Any) -> Any:
    """Format 1 reads durations and periods as integers, and times in UTC."""
    if pa.types.is_timestamp(field.type):
        return field.with_type(pa.timestamp(field.type.unit))
    is_integer = pa.types.is_duration(field.type) or hasattr(field.type, "freq")
    return field.with_type(pa.int64()) if is_integer else field


def _restore_type(column: RawColumn, field: Any, table: Any) -> RawColumn:
    """PyArrow restores only categories of strings, and periods only once pandas has used it."""
    is_categorical = field is not None and pa.types.is_dictionary(field.type)
    if isinstance(column, DictionaryColumn):
        return replace(column, is_categorical=is_categorical)
    if is_categorical:
        return replace(to_dictionary_column(column), is_categorical=True)
    if (
        field is not None
        and (field.metadata or {}).get(b"ARROW:extension:name") == b"pandas.period"
    ):
        frequency = json.loads(field.metadata[b"ARROW:extension:metadata"])["freq"]
        return DictionaryColumn.from_objects(
            format_periods(table[field.name].to_pylist(), frequency)
        )
    return column


def _convert_intervals(cells: Any) -> NumericColumn:
    """Parquet's INTERVAL is a count of months, of days and of milliseconds."""
    values = cells.to_pylist()
    fields = np.frombuffer(b"".join(value or bytes(12) for value in values), "<u4").reshape(-1, 3)
    years, months = np.divmod(fields[:, 0], 12)
    seconds = (365.25 * years + 30.0 * months + fields[:, 1]) * 86_400 + fields[:, 2] / 1000
    is_present = np.array(list(map(bool, values)), bool)
    return NumericColumn(np.where(is_present, seconds, np.nan), column_format=DURATION_FORMAT)
