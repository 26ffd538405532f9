"""The public function that reads a file or a frame into a typed table."""

import os
import tempfile
from collections.abc import Collection, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from foldwise.data.readers.opening import FittedPreprocessor, ReadOptions, is_path, open_readers
from foldwise.data.readers.pipeline import read_in_memory
from foldwise.data.table import Table

if TYPE_CHECKING:
    from narwhals.typing import IntoFrame

    from foldwise.data.readers.frames import Frame, Records


def read_table(
    source: "str | os.PathLike[str] | IntoFrame | Records | Frame | Table",
    *,
    like: FittedPreprocessor | None = None,
    unused: Collection[str] = (),
    keep: Collection[str] = (),
    kinds: Mapping[str, str] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    header: int | str | None = None,
    delimiter: str | None = None,
    na_values: str | float | Collection[str | float] | None = None,
    table: str | None = None,
) -> Table:
    """Read a file or a data frame into memory, and infer each column's type from all its cells.

    Parameters
    ----------
    source : str, path-like, data frame or Table
        A CSV, TSV, Excel, OpenDocument, Parquet or JSON file, a directory of such files, "-" for
        standard input, or a pandas, Polars, Arrow or Dask frame, an Arrow stream, a dict of
        columns, or a list of dicts. A Table is returned unchanged.
    like : Preprocessor, optional
        A fitted model's `encoding_`. Columns are read with the type, number format and date
        order that they had in training.
    unused : collection of str, default=()
        Columns that the caller will drop. A parse error in one becomes a note on that column.
    keep : collection of str, default=()
        Columns to return also as unparsed text, in `Table.kept`. For `foldwise predict --keep`.
    kinds : mapping of str to str, optional
        Type overrides by column name: "number", "category", "date", "identifier" or "text".
    sheet : str, optional
        The sheet of a workbook. The default is the first visible sheet with over a tenth of the
        cells of the largest.
    encoding : str, optional
        The text encoding of a file. By default it is detected.
    decimal : {".", ","}, optional
        The decimal mark of ambiguous numbers, such as 1,234.
    date_order : {"dmy", "mdy", "ymd"}, optional
        The field order of ambiguous dates, such as 03/04/26.
    header : int or "none", optional
        The line of a text file, or the row of a sheet, that holds the column names, counted
        from 1. With "none", the columns are named column1, column2 and so on. By default it is
        detected.
    delimiter : str, optional
        The character between the cells of a text file, or "tab", or "space" for any run of
        white space. By default it is detected.
    na_values : str, number, or collection or dict of them, optional
        More cells to read as missing, such as -999. A dict gives them by column name.
    table : str, optional
        The table of a database file.

    Returns
    -------
    Table
        The typed columns. `Table.notes` lists what was skipped or assumed.

    Raises
    ------
    FoldwiseError
        If `source` cannot be read, or a needed column has an invalid or ambiguous cell.

    Examples
    --------
    >>> import pandas as pd
    >>> from foldwise import read_table
    >>> frame = pd.DataFrame({"price": ["$1,200.50", "$80"], "store": [12, 7]})
    >>> table = read_table(frame, kinds={"store": "category"})
    >>> table["price"].values.tolist(), table["store"].levels
    ([1200.5, 80.0], ('7', '12'))
    """
    if isinstance(source, Table):
        return source
    options = ReadOptions(
        like,
        unused,
        keep,
        kinds,
        sheet,
        encoding,
        decimal,
        date_order,
        header,
        delimiter,
        na_values,
        table,
    )
    parse_options = options.to_parse_options()
    # A frame needs no scratch directory, and must be readable without a writable file system.
    scratch = (
        tempfile.TemporaryDirectory(prefix="foldwise-") if is_path(source) else nullcontext("")
    )
    with scratch as scratch_directory:
        readers = open_readers(source, options, Path(scratch_directory))
        return read_in_memory(readers, parse_options).sample
