"""New rows in another unit are rejected, and other unusual rows are not."""

import re
from functools import reduce

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

import foldwise as fw
from foldwise.parallel.partitions import merge_results
from foldwise.preprocessing.arrays import find_cells_outside, summarize_columns

pytestmark = pytest.mark.filterwarnings("ignore::foldwise.FoldwiseWarning")


def generate_rows(seed, row_count=1000):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "income": random.gamma(1.5, 30_000, row_count).round(),
            "rate": random.uniform(2, 25, row_count).round(1),
            "balance": random.normal(0, 500, row_count),
            "bonus": random.lognormal(7, 1, row_count) * (random.random(row_count) < 0.6),
            "a": random.normal(50, 10, row_count),
            "temperature": random.normal(15, 6, row_count).round(),
            "counter": np.arange(row_count) / 2 + random.random(row_count),
        }
    )


TRAINING, NEW = generate_rows(0), generate_rows(1)
COLUMNS = st.sampled_from(list(TRAINING))
TARGET = TRAINING.income / 3000 + TRAINING.rate + NEW.a > 80


@pytest.fixture(scope="module")
def model():
    return fw.LinearClassifier(0.01).fit(TRAINING, TARGET)


def list_rejected_columns(function, *arguments):
    try:
        function(*arguments)
    except fw.FoldwiseError as error:
        return re.findall(r'Column "(\w+)" looks', str(error)) or [str(error)]
    return []


@pytest.mark.parametrize("has_missing_cells", [False, True])
@pytest.mark.parametrize(
    "estimator", [fw.LinearClassifier(0.01), fw.MLPClassifier("plain", epochs=1)]
)
def test_all_changed_columns_are_named_with_the_remedy(estimator, has_missing_cells):
    rows = pd.concat([NEW.assign(income=NEW.income / 1000, rate=NEW.rate / 100)] * 3)
    rows.iloc[: 1500 * has_missing_cells, 0] = np.nan
    message = '"income" looks divided by 1,000.*"rate" looks divided by 100:.*convert the values'
    with pytest.raises(fw.FoldwiseError, match=message):
        estimator.fit(TRAINING, TARGET).predict(rows)


@given(
    seed=st.integers(1, 1000),
    column=st.sampled_from(list(TRAINING.drop(columns="counter"))),  # which looks like a grid
    factor=st.sampled_from([1e-6, 1e-3, 1e-2, 1e2, 1e3]),
    row_count=st.sampled_from([100, 1000]),
)
def test_a_power_of_ten_is_found_in_any_column(model, seed, column, factor, row_count):
    rows = generate_rows(seed).sample(row_count, random_state=seed)
    rows[column] *= factor
    assert list_rejected_columns(model.predict, rows) == [column]


@pytest.mark.parametrize(
    ("column", "values", "description"),
    [
        ("a", NEW.a * 12, "multiplied by 12"),
        ("a", NEW.a / 12, "divided by 12"),
        ("temperature", NEW.temperature * 1.8 + 32, "converted from Celsius to Fahrenheit"),
        ("income", (NEW.income / 1000).round(), "divided by 1,000"),
    ],
)
def test_other_conversions_are_found_by_a_saved_model(model, column, values, description, tmp_path):
    fw.save(model, tmp_path / "model")
    with pytest.raises(fw.FoldwiseError, match=f'"{column}" looks {description}:'):
        fw.load(tmp_path / "model").predict(NEW.assign(**{column: values}))


@given(column=COLUMNS, start=st.floats(0, 1), row_count=st.sampled_from([1, 30, 100, 500]))
def test_a_subgroup_is_accepted(model, column, start, row_count):
    ordered = NEW.sort_values(column)
    for first in (0, round(start * (len(NEW) - row_count)), len(NEW) - row_count):
        assert list_rejected_columns(model.predict, ordered[first : first + row_count]) == []


@pytest.mark.parametrize(
    "rows",
    [
        NEW[:5] / 1000,
        NEW * 0,
        NEW.assign(income=40.0),
        NEW.assign(a=500.0),
        NEW.assign(a=NEW.a + 450),
        NEW[:20].assign(a=NEW.a[:20] + 4950),
        NEW.assign(rate=np.linspace(0, 300, 1000)),
        NEW[:100].assign(counter=np.linspace(0, 50_000, 100)),
        NEW.assign(counter=NEW.counter + 500),
        NEW.assign(counter=NEW.counter * 11 + 501),
    ],
)
def test_constants_grids_trends_and_distant_clusters_are_accepted(model, rows):
    assert list_rejected_columns(model.predict, rows) == []


@pytest.mark.parametrize("wrap", [lambda estimator: estimator, make_pipeline])
def test_held_out_rows_are_never_rejected(wrap):
    rows = pd.concat([TRAINING, NEW.assign(income=NEW.income / 1000)], ignore_index=True)
    first, second = np.split(np.arange(2000), 2)
    estimator, y = wrap(fw.LinearRegressor(0.1)), rows.a.to_numpy()
    estimator.fit(rows.iloc[first], y[first])
    assert list_rejected_columns(estimator.predict, rows.iloc[second]) == ["income"]
    importance = fw.permutation_importance(
        estimator, rows, y, cv=[(first, second), (second, first)]
    )
    assert importance.columns[0] == "a"


@pytest.mark.parametrize(("factor", "expected"), [(1, []), (1e-3, ["income"])])
def test_partitions_are_checked_as_one_table(model, factor, expected):
    table = fw.read_table(NEW.assign(income=NEW.income * factor).sort_values("income"))
    partitions = [table.take(slice(start, start + 10)) for start in range(0, 1010, 10)]
    statistics = reduce(merge_results, map(model.encoding_.compute_drift_statistics, partitions))
    assert list_rejected_columns(model.encoding_.check_drift, statistics) == expected


@given(
    shape=array_shapes(min_dims=2, max_dims=2, max_side=700),
    order=st.sampled_from("CF"),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_the_chunked_passes_match_numpy(shape, order, dtype):
    numbers = np.random.default_rng(0).normal(size=shape).astype(dtype, order)
    expected = numbers.mean(axis=0, dtype=np.float64), numbers.min(axis=0), numbers.max(axis=0)
    assert_allclose(summarize_columns(numbers), expected, atol=1e-12)
    bounds = np.linspace(1, 3, shape[1])
    is_outside = np.zeros(shape, bool)
    is_outside[find_cells_outside(numbers, -bounds, bounds)] = True
    assert_array_equal(is_outside, abs(numbers) > bounds)


def test_a_sharded_pass_matches_numpy_on_any_number_of_threads():
    numbers = np.random.default_rng(0).normal(size=(300_001, 11))
    serial, parallel = summarize_columns(numbers, 1), summarize_columns(numbers, 2)
    np.testing.assert_array_equal(serial, parallel)
    assert_allclose(serial, [numbers.mean(0), numbers.min(0), numbers.max(0)], atol=1e-12)
