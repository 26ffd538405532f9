"""The exported query gives `predict`'s values on DuckDB, SQLite and PostgreSQL."""

import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import foldwise as fw
from foldwise.cli.commands import app
from foldwise.estimators.baseline import BaselineClassifier

pytestmark = pytest.mark.filterwarnings("ignore::foldwise.FoldwiseWarning")

NAME, TABLE = 'a"; drop', 'new"; drop table rows; --'
LEVELS = ["North", "o'clock", 'a"; drop', "back\\", "Üb %s"]
SQL_TYPES = {"f": "double precision", "i": "bigint", "b": "boolean", "M": "timestamp"}


@pytest.fixture(scope="module")
def postgres():
    """A connection to a new server on loopback."""
    directories = [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), os.environ["PATH"]]
    if not (pg_ctl := shutil.which("pg_ctl", path=os.pathsep.join(directories))):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    user = "postgres" if hasattr(os, "geteuid") and os.geteuid() == 0 else None  # it refuses root
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_pg_ctl(*arguments):
            command = [pg_ctl, "--silent", "-D", f"{directory}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=directory)

        run_pg_ctl("init", "-o", "--no-sync --auth=trust --username=test --encoding=UTF8")
        run_pg_ctl("start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {directory}")
        try:
            with psycopg.connect(
                f"postgresql://test@127.0.0.1:{port}/postgres", autocommit=True
            ) as connection:
                yield connection
        finally:
            run_pg_ctl("stop", "-m", "immediate")


@pytest.fixture(params=["duckdb", "sqlite", "postgres"])
def run_export(request, tmp_path):
    """Export a model, and return the query's result for the rows of a frame."""
    dialect = request.param

    def quote(text, mark='"'):
        return mark + text.replace(mark, 2 * mark) + mark

    def format_value(value):
        if pd.isna(value):
            return "NULL"
        if isinstance(value, float):
            return f"{value:.17e}"
        return str(value) if isinstance(value, int) else quote(str(value), "'")

    def run_query(connection, model, frame):
        fw.export_sql(model, tmp_path / "query.sql", dialect, TABLE, keep="key")
        frame = frame.assign(key=range(len(frame)))
        columns = (
            f"{quote(name)} {SQL_TYPES.get(t.kind, 'text')}" for name, t in frame.dtypes.items()
        )
        rows = (f"({', '.join(map(format_value, row))})" for row in frame.itertuples(index=False))
        connection.execute(f"DROP TABLE IF EXISTS {quote(TABLE)}")
        connection.execute(f"CREATE TABLE {quote(TABLE)} ({', '.join(columns)})")
        connection.execute(f"INSERT INTO {quote(TABLE)} VALUES {', '.join(rows)}")
        cursor = connection.execute((tmp_path / "query.sql").read_text("utf-8"))
        names = [column[0] for column in cursor.description]
        return pd.DataFrame(cursor.fetchall(), columns=names).sort_values("key")

    if dialect == "postgres":
        yield lambda *arguments: run_query(request.getfixturevalue("postgres"), *arguments)
    else:
        with closing(
            (duckdb if dialect == "duckdb" else sqlite3).connect(":memory:")
        ) as connection:
            yield lambda *arguments: run_query(connection, *arguments)


def generate_rows(row_count, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(3, row_count))
    frame = pd.DataFrame(
        {
            NAME: np.where(random.random(row_count) < 0.1, np.nan, x[0]),
            "size": random.integers(1, 50, row_count),
            "far": 1e6 + x[1],
            "region": random.choice([*LEVELS, None], row_count),
            "is_new": x[2] > 0,
            "seen": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.integers(1e8, size=row_count), "s"),
            "years": random.uniform(0.5, 2, row_count),
        }
    )
    return frame, np.sin(x[0]) + x[0] * x[1] / 3 + (frame["region"] == "North") + random.normal(
        size=row_count
    ) / 2


@pytest.fixture(scope="module")
def new_rows():
    frame, _ = generate_rows(40, 1)
    frame.loc[0, ["region", NAME, "years"]] = "unseen", 9.0, 0.0
    frame.loc[1, ["region", "far", "seen"]] = " NORTH ", np.nan, pd.NaT
    return frame


MODELS = {
    "polynomial": lambda X, s: fw.LinearRegressor(degree=2, clip=True).fit(X, s),
    "lasso": lambda X, s: fw.LinearClassifier(0.02, l1_ratio=1).fit(X, s > 0).set_cost(3),
    "softmax": lambda X, s: fw.LinearClassifier(0.01).fit(
        X, np.take(LEVELS, np.digitize(s, [-1, 0, 1]))
    ),
    "poisson": lambda X, s: fw.LinearRegressor(family="poisson").fit(
        X, np.exp(s).round(), exposure="years"
    ),
    "formula": lambda X, s: fw.LinearRegressor(
        formula=f"bs(far, df=5) + region * log(size) + C(size):is_new + I(`{NAME}` ** 2)"
    ).fit(X, s),
    "additive": lambda X, s: fw.AdditiveRegressor(
        interactions=[(NAME, "far"), ("region", "size")]
    ).fit(X, s),
    "baseline": lambda X, s: BaselineClassifier().fit(X, np.digitize(s, [0, 1])),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return MODELS[request.param](*generate_rows(400, 0))


def test_the_query_gives_the_predictions(run_export, model, new_rows):
    result = run_export(model, new_rows)
    if hasattr(model, "classes_"):
        probabilities = result[[f"p_{label}" for label in model.classes_]]
        assert_allclose(probabilities, model.predict_proba(new_rows), rtol=1e-9)
        assert result["prediction"].tolist() == model.predict(new_rows).tolist()
    else:
        expected = model.predict(new_rows), *model.predict_interval(new_rows)
        assert_allclose(result[["prediction", "low", "high"]].T, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.slow
def test_a_wide_array_and_extreme_scores_run(run_export):
    x = np.random.default_rng(0).normal(size=(60, 1100))
    model = fw.LinearClassifier(1.0).fit(x, x[:, 0] > 0)
    x[0] *= 1e6
    x[:2, 500:] = np.nan  # as PostgreSQL limits the size of a row
    result = run_export(model, pd.DataFrame(x[:2], columns=model.encoding_.names))
    assert_allclose(result[["p_False", "p_True"]], model.predict_proba(x[:2]), atol=1e-9)


def test_a_missing_exposure_gives_null(run_export, new_rows):
    model = MODELS["poisson"](*generate_rows(400, 0))
    result = run_export(model, new_rows.head(3).assign(years=[np.nan, -1, 1]))
    assert result["prediction"].isna().tolist() == [True, True, False]


def test_the_command_writes_a_query_and_refuses_a_network(tmp_path):
    x, path = np.random.default_rng(0).normal(size=(30, 1)), tmp_path / "model"
    arguments = ["export", str(path), "--sql", str(tmp_path / "query.sql"), "--table", "main.rows"]
    fw.save(fw.LinearRegressor(0).fit(x, 2 * x[:, 0]), path)
    assert CliRunner().invoke(app, arguments).exit_code == 0
    with duckdb.connect() as connection:
        connection.execute("CREATE TABLE rows AS SELECT 3 AS x0")
        assert_allclose(connection.execute((tmp_path / "query.sql").read_text()).fetchall(), [[6]])
    fw.save(fw.MLPRegressor("plain", epochs=1).fit(x, x[:, 0]), path)
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 2 and "Export it to ONNX" in result.stderr
