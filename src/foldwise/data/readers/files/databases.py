"""Reading one table of a SQLite or DuckDB file.

The file is opened read-only. Views, virtual tables and computed columns are never read, since
that would run SQL from the file.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.data.inference.options import ParseOptions
from foldwise.data.inference.raw_columns import convert_array
from foldwise.data.readers.arrow import convert_arrow_table
from foldwise.data.readers.base import Reader
from foldwise.data.readers.files.row_ranges import RowRangeReader
from foldwise.data.readers.files.source import SourceFile, check_path_exists
from foldwise.data.readers.raw_table import EmptyTableError, RawTable, check_column_count
from foldwise.data.table import NameIndex
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_count, format_list, quote_text

_WAL_VERSION_OFFSET, _WAL_VERSION = 18, 2
_DUCKDB_SETTINGS: dict[str, Any] = dict.fromkeys(
    ("enable_external_access", "autoinstall_known_extensions", "autoload_known_extensions"), False
)


@dataclass(frozen=True)
class _TableReader(RowRangeReader):
    query: str  # without its row range
    skipped_names: list[str]

    def _format_query(self) -> str:
        return f"{self.query} LIMIT {len(self.rows)} OFFSET {self.rows.start}"

    def _add_notes(self, table: RawTable) -> RawTable:
        names = format_list(list(map(quote_text, self.skipped_names)))
        return (
            table.add_notes(f"Skipped the computed or binary columns {names}.") if names else table
        )


class SqliteReader(_TableReader):
    def read(self) -> RawTable:
        with _connect_sqlite(self.source) as connection:
            rows = connection.execute(self._format_query()).fetchall()
        cells = np.array(rows, object).reshape(len(rows), len(self.names))
        columns = {name: convert_array(cells[:, i], name) for i, name in enumerate(self.names)}
        return self._add_notes(RawTable(columns))


class DuckdbReader(_TableReader):
    def read(self) -> RawTable:
        with _connect_duckdb(self.source) as connection:
            table = connection.sql(self._format_query()).to_arrow_table()
        return self._add_notes(convert_arrow_table(table, self.options))


def open_database(
    source: SourceFile, table_name: str | None, options: ParseOptions
) -> Reader | None:
    """Return the reader of the table `table_name`, or None if `source` is not a database."""
    with source.path.open("rb") as file:
        header = file.read(16)
    if header == b"SQLite format 3\0":
        return _open_sqlite(source, table_name, options)
    if header[8:12] == b"DUCK" and header.endswith(b"\0"):
        return _open_duckdb(source, table_name, options)
    if table_name is not None:
        raise FoldwiseError(
            f"{source.name} is not a SQLite or DuckDB file, so it has no table "
            f"{quote_text(table_name)}. Omit --table (table= in read_table)."
        )
    return None


def _open_sqlite(source: SourceFile, table_name: str | None, options: ParseOptions) -> Reader:
    with _connect_sqlite(source) as connection:
        query = """SELECT name FROM sqlite_master
            WHERE type = 'table' AND rootpage > 0 AND name NOT GLOB 'sqlite_*'"""
        tables = [name for (name,) in connection.execute(query)]
        table = tables[_select_table(source, tables, table_name)]
        columns = connection.execute(f"PRAGMA table_xinfo({_quote_name(table)})").fetchall()
        row_count = _count_rows(connection, _quote_name(table))
    # The last field is 2 for a column that is computed on reading.
    skipped = [row[1] for row in columns if row[-1] == 2 or row[2].upper() == "BLOB"]
    names = [row[1] for row in columns if row[1] not in skipped]
    check_column_count(len(names))
    # An index could change the order of the rows.
    query = f"SELECT {', '.join(map(_quote_name, names))} FROM {_quote_name(table)} NOT INDEXED"
    return SqliteReader(source, options, range(row_count), names, query, skipped)


def _open_duckdb(source: SourceFile, table_name: str | None, options: ParseOptions) -> Reader:
    with _connect_duckdb(source) as connection:
        # A macro in the file could replace a function whose name is not qualified.
        query = "SELECT database_name, schema_name, table_name FROM system.main.duckdb_tables()"
        tables = connection.execute(query).fetchall()
        labels = [name if schema == "main" else f"{schema}.{name}" for _, schema, name in tables]
        path = tables[_select_table(source, labels, table_name)]
        query = """SELECT column_name, data_type, is_generated FROM system.main.duckdb_columns()
            WHERE database_name = ? AND schema_name = ? AND table_name = ? ORDER BY column_index"""
        columns = connection.execute(query, path).fetchall()
        table = ".".join(map(_quote_name, path))
        row_count = _count_rows(connection, table, "system.main.count_star()")
    types = {name: data_type for name, data_type, is_generated in columns if not is_generated}
    check_column_count(len(types))
    # Arrow's interval type is no duration, but its text is.
    expressions = [
        f"{name}::VARCHAR AS {name}" if data_type == "INTERVAL" else name
        for name, data_type in zip(map(_quote_name, types), types.values(), strict=True)
    ]
    query = f"SELECT {', '.join(expressions)} FROM {table}"
    skipped = [name for name, *_ in columns if name not in types]
    return DuckdbReader(source, options, range(row_count), list(types), query, skipped)


def _select_table(source: SourceFile, names: list[str], name: str | None) -> int:
    """Return the index of the table `name`, or of the only table."""
    if name is None and len(names) == 1:
        return 0
    if name is not None and (index := NameIndex(names).find(name)) is not None:
        return index
    if not names:
        raise FoldwiseError(
            f"{source.name} has no tables. Views are not read: store one as a table."
        )
    absent = "" if name is None else f" None is named {quote_text(name)}, and views are not read."
    raise FoldwiseError(
        f"{source.name} has {format_count(len(names), 'table')}: "
        f"{format_list(list(map(quote_text, names)))}.{absent} Select one with --table (table= in "
        "read_table)."
    )


def _count_rows(connection: Any, table: str, function: str = "count(*)") -> int:
    if not (row_count := connection.execute(f"SELECT {function} FROM {table}").fetchone()[0]):
        raise EmptyTableError
    return row_count


def _quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@contextmanager
def _connect_sqlite(source: SourceFile) -> Iterator[sqlite3.Connection]:
    check_path_exists(path := source.path.resolve())
    with path.open("rb") as file:
        is_wal = file.read(_WAL_VERSION_OFFSET + 1)[-1] == _WAL_VERSION
    # Without a log, no other process has the file open, and SQLite would create one beside it.
    mode = "immutable=1" if is_wal and not Path(f"{path}-wal").exists() else "mode=ro"
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)) as connection:
            connection.execute("PRAGMA trusted_schema = OFF")
            yield connection
    except (sqlite3.Error, UnicodeError) as error:
        raise _make_read_error(source, "SQLite", error) from None


@contextmanager
def _connect_duckdb(source: SourceFile) -> Iterator[Any]:
    try:
        import duckdb
    except ImportError:
        raise FoldwiseError(
            f'{source.name} is a DuckDB file. To read it, run pip install "foldwise[duckdb]".'
        ) from None
    check_path_exists(source.path)
    try:
        path = source.path.resolve()
        with duckdb.connect(path, read_only=True, config=_DUCKDB_SETTINGS) as connection:
            connection.execute("SET TimeZone = 'UTC'")  # the default is the machine's
            yield connection
    except duckdb.Error as error:
        raise _make_read_error(source, "DuckDB", error) from None


def _make_read_error(source: SourceFile, engine: str, error: Exception) -> FoldwiseError:
    return FoldwiseError(
        f"{engine} cannot read {source.name}: {quote_text(error, 200)}. Close any program that "
        "is writing to it, or copy it again."
    )
