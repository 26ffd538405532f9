"""Dicts, streams and Dask frames as sources, and the pairing of X with y."""

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from foldwise import FoldwiseError, LinearClassifier, LinearRegressor, estimate_risk, read_table
from foldwise.data.execution import ExecutionConfig
from foldwise.data.readers.opening import ReadOptions

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": RANDOM.normal(size=60), "town": ["Ayr", "Bath", "Cork"] * 20})
Y = 3 * FRAME["x"] + (FRAME["town"] == "Ayr") + RANDOM.normal(0, 0.1, 60)
SOURCES = {
    "dict of lists": lambda frame: frame.to_dict("list"),
    "dict of arrays": lambda frame: {name: cells.to_numpy() for name, cells in frame.items()},
    "dict of series": lambda frame: dict(frame.items()),
    "dict of polars series": lambda frame: pl.from_pandas(frame).to_dict(),
    "list of dicts": lambda frame: frame.to_dict("records"),
    "record batch": pa.RecordBatch.from_pandas,
    "duckdb relation": duckdb.from_df,
    "stream": lambda frame: pa.table(frame).to_reader(7),
}


@pytest.mark.parametrize("convert", SOURCES.values(), ids=SOURCES)
def test_an_estimator_takes_each_source_as_x(convert):
    model, expected = (LinearRegressor([0.1]).fit(X, Y) for X in (convert(FRAME), FRAME))
    assert_allclose(model.predict(convert(FRAME)), expected.predict(FRAME))
    assert_allclose(model.predict_interval(convert(FRAME)), expected.predict_interval(FRAME))
    assert str(estimate_risk(model, convert(FRAME), Y)) == str(estimate_risk(model, FRAME, Y))


def test_a_dict_of_cells_is_one_row():
    model = LinearRegressor(0.1).fit(FRAME, Y)
    assert_allclose(model.predict(FRAME.iloc[0].to_dict()), model.predict(FRAME[:1]))


@pytest.mark.parametrize("convert", [list, pl.DataFrame, pa.Table.from_pylist])
def test_records_may_be_nested_and_omit_keys(convert):
    table = read_table(convert([{"home": {"rooms": 2}, "age": 40}, {"home": None}]))
    assert_allclose([table["home.rooms"].values, table["age"].values], [[2, np.nan], [40, np.nan]])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"a": [1, 2], "b": [1]}, '"b" of the dict must be a sequence'),
        ({"a": [1, 2], "b": 1}, '"b" of the dict must be a sequence'),
        ({"a": pa.array([1], pa.timestamp("s", "Nowhere"))}, '"a" cannot be read'),
        ([{"a": 1}, [1]], "one dict per row"),
        ({"a": Y, "b": Y[::-1]}, 'column "a" and column "b" have the same labels'),
    ],
)
def test_a_malformed_dict_raises(source, message):
    with pytest.raises(FoldwiseError, match=message):
        read_table(source)


@pytest.mark.parametrize(
    "call",
    [
        lambda X: LinearRegressor().fit(X, Y),
        lambda X: LinearClassifier().fit(X, Y > 0),
        lambda X: LinearRegressor().fit(X, Y.to_numpy(), sample_weight=Y.abs()),
        lambda X: LinearRegressor().fit(X, Y.to_numpy(), offset=Y),
        lambda X: LinearRegressor(0.1).fit(FRAME, Y).score(X, Y),
        lambda X: estimate_risk(LinearRegressor(), X, Y),
    ],
)
def test_the_same_index_in_another_order_raises(call):
    with pytest.raises(FoldwiseError, match="same labels in different orders"):
        call(FRAME.sort_values("x"))


def test_unrelated_indexes_are_paired_by_position():
    model = LinearRegressor(0).fit(FRAME.set_index(FRAME.index + 1), Y)
    assert model.score(FRAME, Y) > 0.99


ROWS = pd.DataFrame({"n": np.arange(4000.0), "key": RANDOM.integers(500, size=4000)})
KEYS = pd.DataFrame({"key": np.arange(500), "size": RANDOM.normal(size=500)})


@pytest.mark.parametrize(
    "reorder",
    [
        lambda rows: rows.shuffle("key"),
        lambda rows: rows.merge(dd.from_pandas(KEYS, 3), on="key"),
        lambda rows: rows.shuffle("key").repartition(npartitions=7),
    ],
)
def test_a_reordered_dask_frame_keeps_each_row_once(reorder):
    frame = reorder(dd.from_pandas(ROWS, 4))
    table = ExecutionConfig.from_options(None, None, None).read(frame, ReadOptions())
    numbers = table.partitions.map_reduce(lambda partition: partition["n"].values.tolist())
    assert sorted(numbers) == ROWS["n"].tolist()


def test_x_and_y_of_a_shuffled_dask_frame_stay_paired():
    frame = dd.from_pandas(ROWS.assign(y=2 * ROWS["n"]), 4).shuffle("key", ignore_index=True)
    assert_allclose(LinearRegressor(0).fit(frame[["n"]], frame["y"]).coef_, 2)
