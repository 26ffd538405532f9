"""The same values give the same model and predictions from any container."""

import json
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from numpy.testing import assert_allclose

from foldwise import FoldwiseError, LinearRegressor, read_table

pytestmark = pytest.mark.filterwarnings("ignore::foldwise.FoldwiseWarning")

ROW_COUNT = 60
ZONE = ZoneInfo("America/New_York")
# Each function maps a random integer below 1,000 to a cell.
CELLS = {
    "float": lambda n: n / 7 - 50,
    "integer": lambda n: n % 50,
    "decimal": lambda n: Decimal(n) / 100,
    "flag": lambda n: n % 2 == 0,
    "label": lambda n: ["Málaga", 'a "b", c', "two\nlines", "x y"][n % 4],
    "code": lambda n: f"0{n % 3}134",
    "key": lambda n: 10**18 + n % 3,
    "amount": lambda n: f"${1000 + 3 * n:,}.50",
    "day": lambda n: date(2022, 1, 1) + timedelta(n),
    "local": lambda n: datetime(2023, 1, 1) + timedelta(hours=11 * n, seconds=n),
    "zoned": lambda n: (datetime(2023, 1, 1, tzinfo=UTC) + timedelta(hours=11 * n)).astimezone(
        ZONE
    ),
    "duration": lambda n: timedelta(minutes=7 * n, seconds=n % 60),
    "clock": lambda n: time(n % 24, n % 60),
}


def draw_table(random, names):
    def draw_column(name):
        is_missing = random.random(ROW_COUNT) < random.choice([0, 0.15])
        numbers = random.integers(1000, size=ROW_COUNT).tolist()
        return [None if gap else CELLS[name](n) for n, gap in zip(numbers, is_missing, strict=True)]

    row_numbers = random.normal(size=ROW_COUNT).tolist()  # so that no row is empty
    return pa.table({"x": row_numbers} | {name: draw_column(name) for name in names})


def to_pandas(table):
    return table.to_pandas(integer_object_nulls=True)


def write_json_lines(table, path):
    def encode_cell(cell):
        if isinstance(cell, Decimal):
            return float(cell)
        return (pd.Timedelta(cell) if isinstance(cell, timedelta) else cell).isoformat()

    path.write_text("\n".join(json.dumps(row, default=encode_cell) for row in table.to_pylist()))


def write_workbook(table, path):
    with xlsxwriter.Workbook(path) as workbook:
        sheet, stamp = workbook.add_worksheet(), "yyyy-mm-dd hh:mm:ss"
        patterns = {date: "dd/mm/yyyy", datetime: stamp, time: "h:mm", timedelta: "[h]:mm:ss"}
        formats = {kind: workbook.add_format({"num_format": p}) for kind, p in patterns.items()}
        sheet.write_row(0, 0, table.column_names)
        for row, record in enumerate(table.to_pylist(), 1):
            for column, cell in enumerate(record.values()):
                is_text = getattr(cell, "tzinfo", None) or (type(cell) is int and cell > 2**53)
                cell = str(cell) if is_text else cell  # as a sheet cannot hold it
                sheet.write(row, column, cell, formats.get(type(cell)))


WRITERS = {
    "csv": lambda table, path: to_pandas(table).to_csv(path, index=False),
    "xlsx": write_workbook,
    "parquet": lambda table, path: pq.write_table(table, path, row_group_size=25),
    "polars parquet": lambda table, path: pl.from_arrow(table).write_parquet(path),
    "json lines": write_json_lines,
}
CONVERTERS = {
    "pandas": to_pandas,
    "pandas with arrow types": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "arrow": lambda table: table,
    "dask": lambda table: dd.from_pandas(table.to_pandas(types_mapper=pd.ArrowDtype), 2),
    "dict": lambda table: table.to_pydict(),
    "records": lambda table: table.to_pylist(),
}


def make_sources(table, directory):
    for name, write in WRITERS.items():
        write(table, directory / name)
    files = {name: directory / name for name in WRITERS}
    return files | {name: convert(table) for name, convert in CONVERTERS.items()}


def predict(model, source):
    return model.predict(read_table(source, like=model.encoding_))


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_any_container_gives_the_same_predictions(seed, tmp_path):
    random = np.random.default_rng(seed)
    names = random.permutation(list(CELLS)).tolist()
    (tmp_path / "new").mkdir()
    training = make_sources(draw_table(random, names), tmp_path)
    new = make_sources(draw_table(random, names), tmp_path / "new")
    y = random.normal(size=ROW_COUNT)
    expected = predict(LinearRegressor(0.1).fit(training["arrow"], y), new["arrow"])
    for fit_name, source in training.items():
        model = LinearRegressor(0.1).fit(read_table(source), y)
        assert not model.encoding_.dropped_columns
        for name, rows in new.items():
            assert_allclose(
                predict(model, rows), expected, atol=1e-6, err_msg=f"{fit_name}, {name}"
            )


DECLARED_COLUMNS = {
    "digits": pd.Categorical(["7", "10", "9"] * 20),
    "integers": pd.Categorical([7, 10, 9] * 20),
    "ordered": pd.Categorical(["low", "high", "mid"] * 20, ["low", "mid", "top", "high"], True),
    "months": pd.period_range("2020-01", periods=60, freq="M"),
    "quarters": pd.period_range("2010Q1", periods=60, freq="Q"),
}


@pytest.mark.parametrize("name", DECLARED_COLUMNS)
def test_declared_types_survive_parquet_and_match_csv(name, tmp_path):
    frame, y = (
        pd.DataFrame({"c": DECLARED_COLUMNS[name], "x": np.arange(60) % 7}),
        np.arange(60) % 3,
    )
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv", index=False)
    expected = LinearRegressor(0.1).fit(frame, y)
    model = LinearRegressor(0.1).fit(read_table(tmp_path / "t.parquet"), y)
    assert model.terms_.tolist() == expected.terms_.tolist()
    for source in (tmp_path / "t.csv", tmp_path / "t.parquet", pa.table(frame)):
        assert_allclose(predict(model, source), expected.predict(frame))


HOURS = pd.Series(pd.date_range("2023-11-01", periods=200, freq="h", tz=ZONE))  # the clocks change
TIME_FORMS = {
    "zone": HOURS,
    "other zone": HOURS.dt.tz_convert("Asia/Kolkata"),
    "utc": HOURS.dt.tz_convert("UTC"),
    "utc text": HOURS.dt.tz_convert("UTC").dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
    "offset text": HOURS.astype(str),
}


@pytest.mark.parametrize("training", ["zone", "utc text"])
@pytest.mark.parametrize("new", TIME_FORMS)
def test_new_times_are_converted_to_the_zone_of_training(training, new, tmp_path):
    frame = pd.DataFrame({"t": TIME_FORMS[training]})
    model = LinearRegressor(0.01).fit(frame, np.sin(HOURS.dt.hour / 24 * 2 * np.pi))
    (rows := pd.DataFrame({"t": TIME_FORMS[new]})).to_csv(tmp_path / "t.csv", index=False)
    for source in (rows, tmp_path / "t.csv"):
        assert_allclose(predict(model, source), model.predict(frame), atol=1e-9)


def test_a_table_that_was_read_without_the_model_is_converted_too():
    frame = pd.DataFrame({"t": HOURS})
    model = LinearRegressor(0.01).fit(frame, np.sin(HOURS.dt.hour / 24 * 2 * np.pi))
    assert_allclose(model.predict(read_table({"t": TIME_FORMS["utc"]})), model.predict(frame))


def test_utc_is_converted_to_one_training_offset_but_not_to_several():
    texts, y = TIME_FORMS["offset text"], np.sin(HOURS.dt.hour / 24 * 2 * np.pi)
    model = LinearRegressor(0.01).fit({"t": texts[:90]}, y[:90])
    assert_allclose(model.predict({"t": TIME_FORMS["utc"][:90]}), model.predict({"t": texts[:90]}))
    with pytest.raises(FoldwiseError, match="has times in UTC, but had local times"):
        LinearRegressor(0.01).fit({"t": texts}, y).predict({"t": TIME_FORMS["utc"]})


def test_files_in_different_zones_are_read_in_the_first(tmp_path):
    for name, form in {"a": "zone", "b": "other zone"}.items():
        pd.DataFrame({"t": TIME_FORMS[form]}).to_parquet(tmp_path / name)
    assert_allclose(*read_table(tmp_path)["t"].values.reshape(2, -1), rtol=1e-15)


def test_a_format_1_model_reads_parquet_ticks_and_utc(tmp_path):
    frame = pd.DataFrame({"t": HOURS, "wait": pd.to_timedelta(np.arange(200), "s").as_unit("ms")})
    frame.to_parquet(tmp_path / "t.parquet")
    stored = {"t": HOURS.dt.tz_convert(None), "wait": 1000.0 * np.arange(200)}
    model = LinearRegressor(0.01).fit(stored, np.arange(200) % 24)
    for encoder in model.encoding_.number_encoders:
        vars(encoder)["column_format"] = replace(encoder.column_format, rules_version=1)
    assert_allclose(predict(model, tmp_path / "t.parquet"), model.predict(stored))


def test_dates_and_times_that_were_labels_keep_their_levels():
    cells = {
        "day": [date(2024, 1, 1 + n % 3) for n in range(30)],
        "at": [time(6), time(7, 30)] * 15,
    }
    texts = {name: list(map(str, column)) for name, column in cells.items()}
    table = read_table(texts, kinds=dict.fromkeys(cells, "category"))
    model = LinearRegressor(0.01).fit(table, np.arange(30) % 6)
    assert_allclose(model.predict(pa.table(cells)), model.predict(table))


LONG_KEYS = [2**53 + 1, 2**53 + 2, 10**17 + 1]


@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt64, pl.Int128, pl.Decimal(18, 0)], ids=str)
def test_long_keys_keep_every_digit(dtype, tmp_path):
    sources = [frame := pl.DataFrame({"key": pl.Series(LONG_KEYS).cast(dtype)})]
    if dtype != pl.Int128:  # which is not valid in Parquet
        frame.write_parquet(tmp_path / "t")
        sources += [tmp_path / "t", frame.to_pandas()]
    for source in sources:
        (kept,) = read_table(source, keep=["key"], unused=["key"]).text_copies
        assert [int(kept.levels[code]) for code in kept.values] == LONG_KEYS


def test_unannotated_strings_are_text_and_other_bytes_are_skipped(tmp_path):
    pq.write_table(pa.table({"town": ["Köln".encode()], "image": [b"\xff\xd8"]}), tmp_path / "t")
    table = read_table(tmp_path / "t")
    assert (table.names, table["town"].levels) == (("town",), ("Köln",))
    assert '"image"' in table.notes[0]


def test_parquet_intervals_are_seconds(tmp_path):
    query = "SELECT unnest([INTERVAL '1 day 90 seconds', NULL]) AS wait"
    duckdb.execute(f"COPY ({query}) TO $1 (FORMAT parquet)", [str(tmp_path / "t")])
    assert_allclose(read_table(tmp_path / "t")["wait"].values, [86_490, np.nan])


def test_a_duration_in_a_sheet_is_the_number_that_csv_gives(tmp_path, read_content):
    write_workbook(pa.table({"wait": [timedelta(minutes=90), timedelta(hours=30)]}), tmp_path / "t")
    expected = read_content("wait\n1:30\n30:00\n")["wait"].values
    assert_allclose(read_table(tmp_path / "t")["wait"].values, expected)
