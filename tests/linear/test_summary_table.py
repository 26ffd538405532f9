"""What `summary()` states about missing cells, ordered categories and tiny p-values."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import foldwise as fw
from foldwise.data.partitioned_table import PartitionedTable


def build_arrow(labels, order):
    indices = pa.array([order.index(label) for label in labels], pa.int8())
    column = pa.DictionaryArray.from_arrays(indices, order, ordered=True)
    return pa.table({"dose": pa.chunked_array([column[:5], column[5:]])})


def build_pandas(labels, order):
    return pd.DataFrame({"dose": pd.Categorical(labels, order, ordered=True)})


def build_polars(labels, order):
    return pl.DataFrame({"dose": pl.Series(labels, dtype=pl.Enum(order))})


@pytest.mark.parametrize("build_frame", [build_arrow, build_pandas, build_polars])
@given(order=st.permutations(["low", "medium", "high"]), repeats=st.sampled_from([4, 400]))
def test_the_declared_order_sets_the_reference_and_the_terms(build_frame, order, repeats):
    labels, means = ["medium", "high", "low"] * repeats, {"low": 1, "medium": 3, "high": 8}
    frame = build_frame(labels, ["unused", *order])
    summary = fw.LinearRegressor(0).fit(frame, [means[label] for label in labels]).summary()
    assert summary.reference_levels == {"dose": order[0]}
    assert summary.terms == ["intercept", *(f"dose[{label}]" for label in order[1:])]
    assert_allclose(summary.estimates[1:], [means[label] - means[order[0]] for label in order[1:]])
    plain = pl.DataFrame({"dose": labels})
    assert (
        len(
            {
                PartitionedTable.from_table(fw.read_table(item)).fingerprint
                for item in (frame, plain)
            }
        )
        == 1
    )


def test_intervals_keep_their_order_and_an_unordered_category_is_sorted():
    values = np.arange(1.0, 31)
    frame = pd.DataFrame(
        {
            "age": pd.cut(values, [0, 5, 10, 30]),
            "size": pd.Categorical(["small", "big"] * 15, ["small", "big"]),
        }
    )
    summary = fw.LinearRegressor(0).fit(frame, values).summary()
    assert summary.terms == ["intercept", "age[(5, 10]]", "age[(10, 30]]", "size[small]"]


@pytest.mark.parametrize("missing_count", [2, 10])
@pytest.mark.parametrize(
    "convert", [np.asarray, csr_array, lambda x: pd.DataFrame(x, columns=["x0", "x1"])]
)
def test_imputed_values_are_reported(convert, missing_count, tmp_path):
    x, y = np.split(np.random.default_rng(0).normal(size=(40, 3)), [2], axis=1)
    x[:missing_count, 1] = np.nan
    fw.save(fw.LinearRegressor(0).fit(convert(x), y[:, 0]), tmp_path / "model")
    summary, mean = fw.load(tmp_path / "model").summary(), np.nanmean(x[:, 1])
    assert list(summary.imputed) == ["x1"]
    assert summary.imputed["x1"].value == pytest.approx(mean)
    assert summary.imputed["x1"].fraction == pytest.approx(missing_count / 40)
    for text in (str(summary), summary._repr_html_()):
        assert f"x1 = {mean:.6g} ({2.5 * missing_count:g}% of rows)" in text


def test_a_p_value_that_underflows_is_printed_as_a_bound():
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    summary = fw.LinearRegressor(0).fit(x[:, None], 10 * x + noise).summary()
    assert summary.p_values[1] == 0
    assert str(summary).count("<1e-300") == 1
    assert "<td>&lt;1e-300</td>" in summary._repr_html_()
    assert "Missing cells" not in str(summary)
