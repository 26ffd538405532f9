"""Times `read_table` against pandas' fastest engine and, for records, DuckDB's read into arrays."""

import codecs
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import duckdb
import pandas as pd

from benchmarks.timing import Comparison, time_interleaved
from foldwise.data.readers.read import read_table

ROW_COUNT, SHEET_ROW_COUNT = 1_000_000, 20_000


def make_random_sql(salt: int, limit: int) -> str:
    """Return SQL for a pseudo-random integer in [0, limit)."""
    return f"(hash(range, {salt}) % {limit})::BIGINT"


# Each table has these 19 columns, and one of EXTRA_COLUMNS.
COMMON_COLUMNS = [
    *(f"{make_random_sql(salt, 10**7)} / 1e4 - 500 AS x{salt}" for salt in range(10)),
    *(f"{make_random_sql(salt, 1000)} AS n{salt}" for salt in range(10, 14)),
    *(f"'level_' || {make_random_sql(salt, 5 * salt - 65)} AS c{salt}" for salt in range(14, 18)),
    f"DATE '2020-01-01' + {make_random_sql(18, 1500)}::INTEGER AS day",
]
EXTRA_COLUMNS = {
    "numbers, labels and dates": f"nullif({make_random_sql(19, 50)}, 0) AS gaps",
    "with an identifier": "'C-' || hex(hash(range)) AS customer",
    "with distinct $ amounts": "'$' || format('{:,.2f}', "
    f"{make_random_sql(19, 10**9)} / 100) AS amount",
    "with distinct times, day first": "strftime(TIMESTAMP '2020-01-01' + "
    f"to_seconds({make_random_sql(19, 10**8)}), '%d/%m/%Y %H:%M:%S') AS seen",
}
DUCKDB_READERS = {"parquet": "read_parquet", "jsonl": "read_json"}
PANDAS_READERS = {
    "csv": partial(pd.read_csv, engine="pyarrow"),
    "parquet": pd.read_parquet,
    "jsonl": partial(pd.read_json, lines=True, engine="pyarrow"),
    "xlsx": partial(pd.read_excel, engine="calamine"),
}
TARGETS = {"csv": 1, "parquet": 0.8, "jsonl": 0.8}


def compare_readers(
    case: str, suffix: str, directory: str, is_excel_export: bool = False
) -> Comparison:
    path, row_count = (
        Path(directory, f"table.{suffix}"),
        SHEET_ROW_COUNT if suffix == "xlsx" else ROW_COUNT,
    )
    query = f"SELECT {', '.join([*COMMON_COLUMNS, EXTRA_COLUMNS[case]])} FROM range({row_count})"
    duckdb.execute("SET enable_progress_bar = false")
    if suffix == "xlsx":
        duckdb.execute(query).df().to_excel(path, index=False)
    else:
        duckdb.execute(f"COPY ({query}) TO $1", [str(path)])
    if is_excel_export:
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))

    peers = {"pandas": partial(PANDAS_READERS[suffix], path)}
    if suffix in DUCKDB_READERS:
        read_query = f"FROM {DUCKDB_READERS[suffix]}($1)"
        peers["DuckDB"] = lambda: duckdb.execute(read_query, [str(path)]).fetchnumpy()
    column = read_table(path).columns[-1]
    pandas_type = peers["pandas"]()[column.name].dtype
    check = f"{column.name} is read as {column.kind}, and by pandas as {pandas_type}"
    seconds, *peer_seconds = time_interleaved(partial(read_table, path), *peers.values())
    title = f"{suffix}, {row_count:,} x 20, {case}{', as Excel saves it' * is_excel_export}"
    return Comparison(
        title, seconds, dict(zip(peers, peer_seconds, strict=True)), TARGETS.get(suffix), check
    )


def iter_comparisons() -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as directory:
        for case in EXTRA_COLUMNS:
            yield compare_readers(case, "csv", directory)
        yield compare_readers("numbers, labels and dates", "csv", directory, is_excel_export=True)
        yield compare_readers("with an identifier", "parquet", directory)
        for suffix in ("parquet", "jsonl", "xlsx"):
            yield compare_readers("numbers, labels and dates", suffix, directory)
