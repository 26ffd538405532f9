"""Reading data frames, and the dicts and Arrow streams that stand for one."""

import pickle
import sys
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.data.column import Array, Column, ColumnType
from foldwise.data.inference.dates import is_numeric_date_column
from foldwise.data.inference.identifiers import classify_numbers
from foldwise.data.inference.options import ParseOptions
from foldwise.data.inference.raw_columns import (
    DictionaryColumn,
    RawColumn,
    convert_array,
    has_long_integers,
)
from foldwise.data.readers.base import Reader
from foldwise.data.readers.files.source import create_scratch_file
from foldwise.data.readers.raw_table import RawTable, check_unique_names
from foldwise.data.readers.records import transpose_records
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text

type Records = Mapping[str, Any] | Sequence[Mapping[str, Any]]  # columns, one row, or rows

_MIN_DATE_NUMBER = 3000  # no smaller number is read as a date


@dataclass(frozen=True)
class Frame:
    """Named columns, each a pandas or Polars series, an Arrow chunked array or a NumPy array."""

    columns: dict[str, Any]
    row_count: int

    def to_numpy(self) -> Array:
        """Return the (rows, columns) cells, for a model that matches columns by index."""
        columns = [np.asarray(cells) for cells in self.columns.values()]
        is_numeric = all(column.dtype.kind in "biuf" for column in columns)
        return np.array(columns, np.float64 if is_numeric else object).T

    def take(self, rows: slice) -> "Frame":
        columns = {
            name: getattr(cells, "iloc", cells)[rows] for name, cells in self.columns.items()
        }
        return Frame(columns, len(range(self.row_count)[rows]))


@dataclass(frozen=True)
class FrameReader(Reader):
    """With an expected schema, it reads only the columns that are needed or kept."""

    frame: Frame
    options: ParseOptions

    @classmethod
    def from_source(cls, source: Any, options: ParseOptions) -> "FrameReader":
        if (frame := as_frame(source)) is None:
            raise FoldwiseError(
                f"A table cannot be read from a {type(source).__name__}. Pass the path of a file, "
                "a pandas, Polars or Arrow frame, a dict of columns, or a list of dicts."
            )
        return cls(frame, options)

    def read(self) -> RawTable:
        options = self.options
        columns = {
            name: _convert_column(column, name, options)
            for name, column in self.frame.columns.items()
            if options.expected is None or options.is_needed(name) or options.is_kept(name)
        }
        return RawTable(columns, frame_row_count=self.frame.row_count)

    def estimate_shape(self) -> tuple[int, int]:
        return self.frame.row_count, len(self.frame.columns)

    def split(self, partition_rows: int) -> list[Reader]:
        return [
            replace(self, frame=self.frame.take(slice(start, start + partition_rows)))
            for start in range(0, self.frame.row_count or 1, partition_rows)
        ]


@dataclass(frozen=True)
class SpilledReader(Reader):
    """A raw table that this process has written to its private scratch directory."""

    path: Path
    shape: tuple[int, int]

    def read(self) -> RawTable:
        return pickle.loads(self.path.read_bytes())

    def estimate_shape(self) -> tuple[int, int]:
        return self.shape


def spill_dask_frame(frame: Any, options: ParseOptions, scratch_directory: Path) -> list[Reader]:
    """Compute all partitions in one graph, since a shuffle may differ between computations."""
    from dask import compute, delayed

    def spill_partition(partition: Any, index: int) -> Reader:
        table, path = FrameReader.from_source(partition, options).read(), f"partition{index}"
        with create_scratch_file(scratch_directory / path) as file:
            pickle.dump(table, file)
        return SpilledReader(scratch_directory / path, partition.shape)

    tasks = [delayed(spill_partition)(p, index) for index, p in enumerate(frame.to_delayed())]
    return list(compute(*tasks, scheduler="synchronous"))


def is_dask_frame(source: object) -> bool:
    return _is_instance(source, "dask.dataframe", "DataFrame")


def _is_instance(source: object, module_name: str, class_name: str) -> bool:
    """It imports nothing, as no instance exists before its library is imported."""
    return isinstance(source, getattr(sys.modules.get(module_name), class_name, ()))


def as_frame(source: Any) -> Frame | None:
    """Return `source` as a Frame, or None if it has no named columns. A stream is consumed."""
    if isinstance(source, Frame):
        return source
    if is_dask_frame(source):
        source = source.compute()
    if isinstance(source, Mapping) and not hasattr(source, "tocsr"):  # as a DOK matrix has
        return _convert_dict(source)
    if isinstance(source, list | tuple):
        if not (source and isinstance(source[0], Mapping)):
            return None
        if not all(isinstance(record, Mapping) for record in source):
            raise FoldwiseError(
                "The first row is a dict, but another is not. Pass one dict per row."
            )
        return _make_frame(list(transpose_records(source)), len(source))
    if _is_instance(source, "pandas", "DataFrame"):
        return _make_frame(list(source.items()), len(source))
    if _is_instance(source, "polars", "LazyFrame"):
        source = source.collect()
    if _is_instance(source, "polars", "DataFrame"):
        while structs := [name for name, t in source.schema.items() if hasattr(t, "fields")]:
            source = source.unnest(structs, separator=".")
        return _make_frame([(series.name, series) for series in source], len(source))
    if not (hasattr(source, "columns") or hasattr(source, "read_next_batch")):
        return None
    import pyarrow as pa

    from foldwise.data.readers.arrow import flatten_structs

    if not hasattr(source, "__arrow_c_stream__"):
        import narwhals

        if (frame := narwhals.from_native(source, pass_through=True)) is source:
            return None
        source = frame.lazy().collect().to_arrow()
    table = flatten_structs(source if isinstance(source, pa.Table) else pa.table(source))
    return _make_frame(list(zip(table.column_names, table.columns, strict=True)), len(table))


def _make_frame(columns: list[tuple[Any, Any]], row_count: int) -> Frame:
    check_unique_names([str(key) for key, _ in columns])
    return Frame({str(key): column for key, column in columns}, row_count)


def _convert_dict(source: Mapping[Any, Any]) -> Frame | None:
    """Convert a dict of columns, or a dict of cells, which is one row."""
    if source and not any(map(_is_sequence, source.values())):
        return as_frame([source])
    check_pandas_indexes({f"column {quote_text(key)}": cells for key, cells in source.items()})
    columns, row_count = [], None
    for key, cells in source.items():
        if not _is_sequence(cells) or row_count not in (None, len(cells)):
            raise FoldwiseError(
                f"Column {quote_text(key)} of the dict must be a sequence with one cell per row, "
                "as long as the other columns."
            )
        row_count = len(cells)
        if isinstance(cells, list | tuple | range):
            cells = np.fromiter(cells, object)
        elif type(cells).__module__.startswith("pandas"):  # such as an Index or a Categorical
            cells = sys.modules["pandas"].Series(cells)
        columns.append((key, cells))
    return _make_frame(columns, row_count or 0)


def _is_sequence(cells: Any) -> bool:
    is_sized = hasattr(cells, "__len__") and not isinstance(cells, str | bytes | Mapping | Set)
    return is_sized and getattr(cells, "ndim", 1) == 1


def check_pandas_indexes(inputs: Mapping[str, Any]) -> None:
    """Raise if two pandas objects, by name, have the same index labels in different orders."""
    indexes = [
        (name, data.index)
        for name, data in inputs.items()
        if _is_instance(data, "pandas", "DataFrame") or _is_instance(data, "pandas", "Series")
    ]
    for name, index in indexes[1:]:
        first_name, first_index = indexes[0]
        if index.equals(first_index) or len(index) != len(first_index):
            continue
        if index.isin(first_index).all() and first_index.isin(index).all():
            raise FoldwiseError(
                f"The indexes of {first_name} and {name} have the same labels in different orders. "
                f"To pair the rows by label, reindex {name}. To pair them by position, pass it "
                "as an array, with .to_numpy()."
            )


def _convert_column(column: Any, name: str, options: ParseOptions) -> RawColumn:
    """NumPy and Python cells are converted directly, and all other types through Arrow."""
    if isinstance(column, np.ndarray):
        if hasattr(column, "mask"):
            return convert_array(np.array(column.tolist(), object), name)
        is_boolean = column.dtype.kind == "b"
        return DictionaryColumn.from_booleans(column) if is_boolean else convert_array(column, name)
    if _is_instance(column, "pandas", "Series"):
        pd, dtype = sys.modules["pandas"], column.dtype
        if isinstance(dtype, np.dtype) and dtype.kind in "biufMm":
            return _convert_column(column.to_numpy(), name, options)
        if isinstance(dtype, pd.CategoricalDtype):
            labels = dtype.categories.tolist()
            return DictionaryColumn.from_categories(column.array.codes, labels, dtype.ordered)
        is_objects = isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype | pd.SparseDtype)
        if is_objects or dtype in (object, complex) or getattr(dtype, "storage", "") == "python":
            return convert_array(column.to_numpy(object, na_value=None), name)
        column = column.array
    elif _is_instance(column, "polars", "Series"):
        pl = sys.modules["polars"]
        if column.dtype in (pl.Int128, pl.UInt128, pl.Object):  # which Arrow lacks
            return convert_array(np.fromiter(column.to_list(), object, len(column)), name)
        column = column.to_arrow()
    import pyarrow as pa

    from foldwise.data.readers.arrow import convert_arrow_column

    try:
        array = column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column)
        chunks = array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])
        return convert_arrow_column(chunks, name, options)
    except pa.ArrowException as error:
        raise FoldwiseError(
            f"Column {quote_text(name)} cannot be read ({quote_text(error, 200)}). Convert it to "
            "another type, or drop it."
        ) from None


def extract_numeric_matrix(source: Any) -> tuple[tuple[str, ...], Array] | None:
    """Return the names and float matrix of an all-numeric frame, or None for any other `source`.

    The matrix shares the frame's memory where possible.
    """
    if _is_instance(source, "pandas", "DataFrame"):
        names, dtypes = tuple(map(str, source.columns.tolist())), set(source.dtypes)
        dtype_kinds = {dtype.kind if isinstance(dtype, np.dtype) else "O" for dtype in dtypes}
    elif _is_instance(source, "polars", "DataFrame"):
        names, dtypes = tuple(source.columns), set(source.dtypes)
        dtype_kinds = {"f" if t.is_float() else "i" if t.is_integer() else "O" for t in dtypes}
    elif _is_instance(source, "pyarrow", "Table"):
        names, dtypes = tuple(source.column_names), set(source.schema.types)
        types = sys.modules["pyarrow"].types
        dtype_kinds = {
            "f" if types.is_floating(t) else "i" if types.is_integer(t) else "O" for t in dtypes
        }
    else:
        return None
    if not (dtype_kinds <= set("iuf") and min(source.shape) and len(set(names)) == len(names)):
        return None
    if hasattr(source, "to_numpy"):
        numbers = source.to_numpy()
    else:
        numbers = np.array([column.to_numpy() for column in source.columns]).T
    if dtype_kinds != {"f"} and has_long_integers(numbers):
        return None
    return names, numbers if numbers.dtype == np.float32 else numbers.astype(np.float64, copy=False)


def are_plain_numbers(names: tuple[str, ...], numbers: Array) -> bool:
    """Return True if no column of `numbers` would be typed as an identifier or a date."""
    first_row = numbers[0]  # a small fraction rules out both
    is_candidate = ~(first_row < _MIN_DATE_NUMBER) | (first_row == np.round(first_row))
    for index in np.flatnonzero(is_candidate).tolist():
        name, values = names[index], numbers[:, index]
        if classify_numbers(Column(name, ColumnType.number, values)) is not ColumnType.number:
            return False
        if not 0 != values[0] < _MIN_DATE_NUMBER and is_numeric_date_column(name, values):
            return False
    return True
