"""Formatting of result columns as CSV lines."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldwise.data.column import Array
from foldwise.data.inference.raw_columns import factorize

_SPECIAL_CHARACTER = re.compile(r'[",\r\n]')


def format_csv(columns: Sequence[Array]) -> bytes:
    """Return one line per row of the numeric or object arrays `columns`. NaN and None are empty.

    PyArrow's own writer would put quotes around every text.
    """
    comma, line_break, empty = _make_strings([",", "\n", ""])
    cells = [_format_cells(np.ravel(column)) for column in columns]
    rows = pc.binary_join_element_wise(*cells, comma, null_handling="replace")
    lines = pc.binary_join_element_wise(rows, empty, line_break)
    size = pc.sum(pc.binary_length(lines)).as_py()
    return lines.buffers()[2][:size].to_pybytes() if size else b""


def _format_cells(values: Array) -> Any:
    if values.dtype.kind in "iuf":
        numbers = np.ascontiguousarray(values)
        is_present = np.packbits(~np.isnan(numbers), bitorder="little")
        array = _make_array(pa.from_numpy_dtype(numbers.dtype), len(numbers), is_present, numbers)
        return array.cast(pa.large_string())
    distinct, codes = factorize(values.tolist())
    texts = ["" if cell is None else _quote_cell(str(cell)) for cell in distinct]
    return _make_strings(texts).take(_make_array(pa.int32(), len(codes), None, codes))


def _quote_cell(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if _SPECIAL_CHARACTER.search(text) else text


def _make_strings(texts: list[str]) -> Any:
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    return _make_array(pa.large_string(), len(texts), None, offsets, b"".join(encoded))


def _make_array(dtype: Any, length: int, *buffers: Any) -> Any:
    """Unlike `pyarrow.array`, it does not import pandas."""
    return pa.Array.from_buffers(
        dtype, length, [b if b is None else pa.py_buffer(b) for b in buffers]
    )
