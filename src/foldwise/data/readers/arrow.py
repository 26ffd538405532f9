"""Conversion of Arrow columns, from any file or frame, to raw columns.

PyArrow's own conversions to and from NumPy import pandas, which takes longer than a small
`foldwise predict`. So values are read from their buffers.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldwise.data.column import Array, ColumnFormat
from foldwise.data.inference.options import ParseOptions
from foldwise.data.inference.raw_columns import (
    HIGH_CARDINALITY_THRESHOLD,
    PADDING,
    DictionaryColumn,
    NumericColumn,
    RawColumn,
    convert_array,
    has_long_integers,
)
from foldwise.data.inference.time_zones import select_time_zone
from foldwise.data.readers.raw_table import RawTable, check_column_count, check_unique_names
from foldwise.errors import FoldwiseError

_MIN_THREADED_ROWS = 100_000
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())
_NOT_A_TIME = np.iinfo(np.int64).min


def convert_arrow_table(table: Any, options: ParseOptions) -> RawTable:
    """Convert a file's table. A struct gives columns such as address.city."""
    table = flatten_structs(table)
    check_column_count(table.num_columns)
    check_unique_names(table.column_names)
    arrays = map(_decode_binary, table.columns) if options.rules_version > 1 else table.columns
    columns = dict(zip(table.column_names, arrays, strict=True))
    skipped = [
        name
        for name, column in columns.items()
        if pa.types.is_nested(getattr(column.type, "storage_type", column.type))
        or column.type in _BINARY_TYPES
    ]
    names = [name for name in columns if name not in skipped]
    arguments = [columns[name] for name in names], names, repeat(options)
    if len(table) < _MIN_THREADED_ROWS:
        converted = list(map(convert_arrow_column, *arguments))
    else:  # unlike `ThreadPool`, it loads no BLAS
        with ThreadPoolExecutor(pa.cpu_count(), "foldwise") as pool:
            converted = list(pool.map(convert_arrow_column, *arguments))
    return RawTable(dict(zip(names, converted, strict=True))).skip_columns(skipped)


def flatten_structs(table: Any) -> Any:
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def convert_arrow_column(column: Any, name: str, options: ParseOptions) -> RawColumn:
    """Convert a chunked array of any type."""
    dtype = column.type
    if pa.types.is_floating(dtype):
        return NumericColumn(to_numpy(column))
    if pa.types.is_integer(dtype) or pa.types.is_decimal(dtype):
        if pa.types.is_integer(dtype):
            values = to_numpy(column)
        else:  # a direct cast may differ from the digits in the last bit
            values = to_numpy(column.cast(pa.string()).cast(pa.float64()))
        is_long = dtype.byte_width >= 8 and has_long_integers(values)
        return _encode_texts(column.cast(pa.string())) if is_long else NumericColumn(values)
    if dtype in _TEXT_TYPES:
        return _encode_texts(column)
    if pa.types.is_dictionary(dtype):
        codes, labels = _encode_dictionary(column)
        return DictionaryColumn.from_categories(codes, labels.to_pylist(), dtype.ordered)
    if pa.types.is_boolean(dtype):
        return DictionaryColumn.from_booleans(to_numpy(column.cast(pa.int8()), np.int32, -1))
    if pa.types.is_null(dtype):
        return NumericColumn(np.full(len(column), np.nan))
    if pa.types.is_date32(dtype):
        return NumericColumn(to_numpy(column), is_date=True)
    if pa.types.is_timestamp(dtype) or pa.types.is_date64(dtype):
        return _convert_timestamps(column, name, options)
    if pa.types.is_duration(dtype):
        return convert_array(
            to_numpy(column, np.int64, _NOT_A_TIME).view(f"m8[{dtype.unit}]"), name
        )
    if pa.types.is_time(dtype):
        column = column.cast(pa.time64("us"), safe=False)
    cells = column.to_pylist()
    if getattr(dtype, "extension_name", None) == "pandas.period":
        cells = format_periods(cells, dtype.freq)
    return convert_array(np.fromiter(cells, object, len(cells)), name)


def format_periods(ordinals: list[int | None], frequency: str) -> list[str | None]:
    """Return pandas periods as the texts that a CSV file would hold."""
    try:
        from pandas import Period
    except ImportError:
        raise FoldwiseError("A column holds pandas periods. Install pandas to read it.") from None

    texts = {n: str(Period(ordinal=n, freq=frequency)) for n in set(ordinals) - {None}}
    return list(map(texts.get, ordinals))


def _convert_timestamps(column: Any, name: str, options: ParseOptions) -> RawColumn:
    """Return wall-clock times, in the time zone of training if that has a name."""
    if pa.types.is_date64(column.type):
        column = column.cast(pa.timestamp("ms"))
    unit, time_zone = column.type.unit, column.type.tz
    if time_zone:
        time_zone = select_time_zone(time_zone, options.get_expected(name))
        column = pc.local_timestamp(column.cast(pa.timestamp(unit, time_zone)))
    times = to_numpy(column, np.int64, _NOT_A_TIME).view(f"M8[{unit}]")
    if options.rules_version < 2 and unit == "ns":  # format 1 rounds to microseconds
        times = times + np.timedelta64(500, "ns")
    raw = convert_array(times, name)
    assert isinstance(raw, NumericColumn)
    return replace(raw, column_format=ColumnFormat(time_zone=time_zone))


def _encode_texts(column: Any) -> DictionaryColumn:
    """Convert a chunked array of strings."""
    if column.type == pa.string_view():
        column = column.cast(pa.large_string())
    # With so many distinct texts, deduplication costs more than it saves.
    if len(column) > 2 * HIGH_CARDINALITY_THRESHOLD:
        distinct_count = len(column.slice(0, 2 * HIGH_CARDINALITY_THRESHOLD).unique())
        if distinct_count > HIGH_CARDINALITY_THRESHOLD and not column.null_count:
            texts = pc.utf8_trim(column, PADDING).to_pylist()
            return DictionaryColumn.from_stripped(np.arange(len(texts), dtype=np.int32), texts)
    codes, labels = _encode_dictionary(column)
    texts = pc.utf8_trim(labels, PADDING).to_pylist()
    if column.null_count:
        codes, texts = codes + 1, ["", *texts]
    return DictionaryColumn.from_stripped(codes, texts)


def _encode_dictionary(column: Any) -> tuple[Array, Any]:
    """Return the codes, with −1 for a null, and the Arrow array of labels."""
    if not pa.types.is_dictionary(column.type):
        column = column.dictionary_encode()
    elif column.num_chunks > 1:  # the merged dictionary may overflow a narrow index type
        column = column.cast(pa.dictionary(pa.int32(), column.type.value_type))
    if not column.num_chunks:
        return np.empty(0, np.int32), pa.nulls(0, column.type.value_type)
    array = _combine_chunks(column)
    return to_numpy(array.indices, np.int32, -1), array.dictionary


def _decode_binary(column: Any) -> Any:
    """Some Parquet writers do not mark their strings as text."""
    try:
        return column.cast(pa.large_string()) if column.type in _BINARY_TYPES else column
    except pa.ArrowInvalid:
        return column


def to_numpy(column: Any, dtype: type = np.float64, null_value: float = np.nan) -> Array:
    """Return an Arrow array of fixed-width values as `dtype`, without a copy if possible."""
    is_float, is_unsigned = pa.types.is_floating, pa.types.is_unsigned_integer
    kind = "f" if is_float(column.type) else "u" if is_unsigned(column.type) else "i"
    storage = np.dtype(f"{kind}{column.type.byte_width}")
    if not len(column):
        return np.empty(0, dtype)
    array = _combine_chunks(column)
    values = np.frombuffer(array.buffers()[1], storage, len(array), array.offset * storage.itemsize)
    if not array.null_count:
        return values.astype(dtype, copy=False)
    validity = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    values = values.astype(dtype)
    np.copyto(values, null_value, where=validity[array.offset :][: len(array)] == 0)
    return values


def _combine_chunks(column: Any) -> Any:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
