"""Databases, statistical packages, ARFF, and table formats."""

import sqlite3
import sys
from contextlib import closing
from datetime import date

import duckdb
import numpy as np
import pandas as pd
import pyreadstat
import pytest

from foldwise import FoldwiseError, read_table
from foldwise.data.execution import ExecutionConfig
from foldwise.data.readers.opening import ReadOptions
from foldwise.preprocessing.preprocessor import Preprocessor
from tests.data.summaries import compute_fingerprint

FRAME = pd.DataFrame(
    {
        "X": [np.nan, *np.arange(199) / 4],
        "TOWN": ["Ayr", "Bath", "Ayr", "Cork"] * 50,
        "DAY": [date(2024, 1, 1 + row % 28) for row in range(200)],
    }
)
ENGINES = pytest.mark.parametrize("engine", [sqlite3, duckdb], ids=["sqlite", "duckdb"])


def write_database(engine, path, *statements):
    with closing(engine.connect(str(path))) as connection:
        for statement in statements:
            connection.execute(statement)
        connection.commit()
    return path


def write_frame(file_format, path):
    rows = [(repr(x), town, day) for x, town, day in FRAME.itertuples(index=False)]
    if file_format == "arff":
        header = "% note\n@RELATION my data\n@attribute X real\n@attribute\tTOWN {Ayr,Bath,Cork}\n"
        header += "@attribute 'DAY' date \"yyyy-MM-dd\"\n\n@data\n"
        path.write_text(header + "\n".join("{},{},{}".format(*r) for r in rows).replace("nan", "?"))
    elif file_format in ("sqlite3", "duckdb"):
        values = ",".join("({},'{}','{}')".format(*row) for row in rows).replace("nan", "NULL")
        schema = "CREATE TABLE t (X DOUBLE, TOWN TEXT, DAY DATE)"
        write_database(sys.modules[file_format], path, schema, f"INSERT INTO t VALUES {values}")
    else:
        getattr(pyreadstat, f"write_{file_format}")(FRAME, path)


def read_streamed(path):
    return ExecutionConfig(1000, None, path.parent, None).read(path, ReadOptions())


@pytest.mark.parametrize(
    "file_format", ["sqlite3", "duckdb", "arff", "dta", "sav", "por", "xport", "sas7bdat"]
)
def test_a_file_gives_the_table_of_its_frame_also_when_streamed(tmp_path, file_format):
    write_frame(file_format, path := tmp_path / "data")
    streamed, expected = read_streamed(path), compute_fingerprint(read_table(FRAME))
    assert len(streamed.partitions) > 1
    assert (compute_fingerprint(read_table(path)), streamed.fingerprint) == (expected, expected)


@pytest.mark.parametrize("file_format", ["sqlite3", "duckdb", "dta", "sav"])
def test_a_truncated_file_raises(tmp_path, file_format):
    write_frame(file_format, path := tmp_path / "data")
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(FoldwiseError, match=r"cannot (be )?read"):
        read_table(path)


@ENGINES
def test_a_table_is_selected_by_a_name_that_stays_text(tmp_path, engine):
    name = '"a""; DROP TABLE b; --"'
    statements = f"CREATE TABLE {name} AS SELECT 1 AS {name}", "CREATE TABLE b AS SELECT 2 AS x"
    path = write_database(engine, tmp_path / "a #1%20.db", *statements, "CREATE VIEW v AS SELECT 3")
    content = path.read_bytes()
    assert read_table(path, table='a"; DROP TABLE b; --').names == ('a"; DROP TABLE b; --',)
    assert read_table(path, table="B")["x"].values.tolist() == [2]
    for table in (None, "v"):
        with pytest.raises(FoldwiseError, match=r"has 2 tables.*--table"):
            read_table(path, table=table)
    assert path.read_bytes() == content


@ENGINES
def test_a_computed_column_is_skipped_and_long_keys_keep_their_digits(tmp_path, engine):
    statements = (
        "CREATE TABLE t (x BIGINT, y INT AS (x % 2))",
        f"INSERT INTO t VALUES ({10**18 + 1})",
    )
    table = read_table(write_database(engine, tmp_path / "data", *statements))
    assert (table.names, table["x"].levels) == (("x",), (str(10**18 + 1),))
    assert '"y"' in table.notes[0]


def test_sqlite_in_wal_mode_gives_its_logged_rows_and_gets_no_new_files(tmp_path):
    statements = "PRAGMA journal_mode = WAL", "CREATE TABLE t AS SELECT 1 AS x"
    path = write_database(sqlite3, tmp_path / "data", *statements)
    assert (read_table(path).row_count, list(tmp_path.iterdir())) == (1, [path])
    with closing(sqlite3.connect(path, autocommit=True)) as writer:
        writer.execute("INSERT INTO t VALUES (2)")
        assert read_table(path).row_count == 2


def test_duckdb_types_are_kept_and_its_macros_are_not_called(tmp_path):
    columns = (
        "INTERVAL 26 HOUR AS wait, TIMESTAMPTZ '1970-01-02 02:00+02' AS t, '1'::ENUM('1') AS c"
    )
    macros = [f"CREATE MACRO {name}() AS error('run')" for name in ("count_star", "duckdb_tables")]
    path = write_database(duckdb, tmp_path / "data", f"CREATE TABLE t AS SELECT {columns}", *macros)
    table = read_table(path)
    assert (table["wait"].values[0], table["t"].values[0], table["c"].levels) == (26, 1, ("1",))


def test_table_is_refused_for_another_format(read_content):
    with pytest.raises(FoldwiseError, match="Omit --table"):
        read_content("x\n1\n", table="t")


@pytest.mark.parametrize(
    ("file_format", "code", "declaration"),
    [
        ("sav", 7, {"missing_ranges": {"q": [7]}}),
        ("dta", "a", {"missing_user_values": {"q": ["a"]}}),
    ],
)
def test_value_labels_and_missing_codes_are_applied(tmp_path, file_format, code, declaration):
    frame = pd.DataFrame({"q": [1, 2, code, 1] * 50, "age": [0] * 199 + [30]})
    labels = {"q": {1: "low", 2: "high", code: "refused"}, "age": {0: "infant"}}
    write = getattr(pyreadstat, f"write_{file_format}")
    write(frame, path := tmp_path / "data", variable_value_labels=labels, **declaration)
    table = read_table(path)
    assert (table["q"].missing_count, table["age"].values[-1]) == (50, 30)
    assert read_streamed(path).fingerprint == compute_fingerprint(table)
    assert read_table(path, kinds={"Q": "number"})["q"].values[:2].tolist() == [1, 2]
    like = Preprocessor.fit(table)
    assert like.levels == (("low", "high", "(missing)"),)
    write(frame[:2], path, variable_value_labels=labels, **declaration)
    assert read_table(path, like=like)["age"].values.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("file_format", "module", "message"),
    [("dta", "pyreadstat", r"Stata.*\[readstat\]"), ("duckdb", "duckdb", r"\[duckdb\]")],
)
def test_an_absent_extra_is_named(tmp_path, monkeypatch, file_format, module, message):
    write_frame(file_format, tmp_path / "data")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(FoldwiseError, match=message):
        read_table(tmp_path / "data")


def test_arff_has_sparse_rows_quoted_labels_and_errors(read_content):
    header = "@relation r\n@attribute x integer\n@attribute c {0, 'é, b'}\n@data\n"
    table = read_content(header + "{0 1.5}\n{1 'é, b'}\n")
    assert (table["x"].values.tolist(), table["c"].levels) == ([1.5, 0], ("0", "é, b"))
    with pytest.raises(FoldwiseError, match='ARFF at "1,z"'):
        read_content(header + "1,z\n")


@pytest.mark.parametrize("directory", ["", "sales", "sales/data"])
@pytest.mark.parametrize(
    ("marker", "name"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        ("metadata/00001-a.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_a_table_format_is_refused_from_any_level(tmp_path, directory, marker, name):
    for path in (tmp_path / "sales" / marker, tmp_path / "sales/data/part.csv"):
        path.parent.mkdir(parents=True)
        path.write_text("x\n1\n")
    with pytest.raises(FoldwiseError, match=name):
        read_table(tmp_path / directory)
