"""Outside the training range, prediction intervals widen and a warning names the column."""

import io
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from onnxruntime import InferenceSession

import foldwise as fw
from foldwise.data.execution import ExecutionConfig
from foldwise.data.readers.opening import ReadOptions
from foldwise.study.predictions import iter_prediction_csv

RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"a": RANDOM.normal(50, 10, 600), "unused": RANDOM.normal(size=600)})
NOISE = RANDOM.normal(size=600)
MODELS = {
    "linear": lambda: fw.LinearRegressor(),
    "polynomial": lambda: fw.LinearRegressor(degree=2, clip=True),
    "mlp": lambda: fw.MLPRegressor(hidden=(16,), epochs=30, cv=2),
}
TRUE_FUNCTIONS = {
    "quadratic": lambda a: a**2 / 55,
    "linear": lambda a: 3 * a,
    "parabola": lambda a: (a - 50) ** 2 / 10,
}

ignore_warnings = pytest.mark.filterwarnings("ignore::foldwise.FoldwiseWarning")


def build_rows(a, unused=0.0):
    return pd.DataFrame({"a": np.asarray(a, float), "unused": unused})


def compute_widths(model, rows):
    low, high = model.predict_interval(rows)
    return high - low


@pytest.fixture(scope="module")
def model():
    return fw.LinearRegressor().fit(X, 3 * X.a + NOISE)


@pytest.mark.parametrize("convert", [pd.DataFrame, np.asarray])
@pytest.mark.parametrize("function_name", TRUE_FUNCTIONS)
@pytest.mark.parametrize("name", MODELS)
def test_the_interval_covers_the_target_far_outside_the_range(name, function_name, convert):
    model = MODELS[name]().fit(convert(X), TRUE_FUNCTIONS[function_name](X.a) + NOISE)
    rows = build_rows([50, 500, -300, 250])
    with pytest.warns(fw.FoldwiseWarning, match=r'column "(a|x0)" in 3 rows \(as far as 500;'):
        low, high = model.predict_interval(convert(rows))
    expected = TRUE_FUNCTIONS[function_name](rows.a)
    assert ((low < expected) & (expected < high))[1:].all()


@ignore_warnings
@pytest.mark.parametrize(
    ("row_count", "column_count", "fraction"), [(40, 2, 1), (20_000, 2, 1), (1200, 510, 0.2)]
)
def test_tables_of_any_shape_get_the_margin(row_count, column_count, fraction):
    """Over 500 inputs the margin is smaller. The prediction alone is 5% of the truth."""
    x = np.random.default_rng(0).normal(50, 10, (row_count, column_count))
    model, rows = fw.LinearRegressor([1e-3]).fit(x, x[:, 0] ** 2 / 55), x.copy()
    rows[-1, 0] = 2000
    for layout in (np.ascontiguousarray, np.asfortranarray):
        high = model.predict_interval(layout(rows))[1]
        assert high[-1] > fraction * 2000**2 / 55
        assert_allclose(high[:-1], model.predict_interval(x[:-1])[1])


@ignore_warnings
@given(distance=st.floats(0, 20), is_above=st.booleans())
def test_the_margin_follows_its_formula(distance, is_above):
    """A uniform column has no tail, and the effect of y = 3a is 3 times the range."""
    a = np.random.default_rng(0).uniform(10, 30, 400)
    model, width = fw.LinearRegressor([0]).fit(a[:, None], 3 * a), np.ptp(a)
    value = a.max() + distance * width if is_above else a.min() - distance * width
    expected = 3 * width * 4 * distance * (1 + distance) * min(distance, 1)
    assert_allclose(compute_widths(model, [[value]]) / 2, expected, rtol=1e-6, atol=1e-9)


def test_intervals_are_unchanged_inside_the_range(model):
    state = model.get_state()
    state["encoding"] = replace(state["encoding"], ranges=None)
    expected = fw.LinearRegressor().set_state(state).predict_interval(X)
    assert_array_equal(model.predict_interval(X), expected)


def test_an_unused_column_hardly_widens_the_interval(model):
    with pytest.warns(fw.FoldwiseWarning, match='"unused" in 1 row'):
        widths = compute_widths(model, build_rows([50, 50, 150], [0, 10, 0]))
    assert widths[1] - widths[0] < (widths[2] - widths[0]) / 100


@pytest.mark.parametrize(
    "draw_sample",
    [
        lambda random: random.normal(size=2000),
        lambda random: random.exponential(size=2000),
        lambda random: random.lognormal(0, 1.5, 2000),
        lambda random: random.standard_t(2, 2000),
        lambda random: random.pareto(1.5, 2000),
    ],
)
def test_new_samples_keep_narrow_intervals_and_rarely_warn(draw_sample):
    with warnings.catch_warnings(record=True, action="always") as caught:
        for random in map(np.random.default_rng, range(20)):
            x, new_rows = draw_sample(random).reshape(2, -1, 1)
            model = fw.LinearRegressor([0]).fit(x, x[:, 0] + random.normal(size=len(x)))
            assert np.quantile(compute_widths(model, new_rows), 0.99) < 1.5 * 2 * 1.96
    assert len(caught) <= 1


@pytest.mark.parametrize("day_count", [60, 1000])
def test_a_later_decade_is_extrapolation_and_the_next_month_is_not(day_count):
    days = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=day_count + 30)})
    y = np.arange(day_count) / 100 + np.random.default_rng(0).normal(size=day_count)
    model = fw.LinearRegressor().fit(days[:day_count], y)
    assert compute_widths(model, days[-1:]) < 1.1 * compute_widths(model, days[:day_count]).max()
    with pytest.warns(fw.FoldwiseWarning, match=r'"day \(year\)" in 2 rows'):
        model.predict(days[:2] + pd.Timedelta(days=4000))


@pytest.mark.parametrize("estimator", [fw.LinearClassifier(), fw.MLPClassifier("plain", epochs=2)])
def test_a_classifier_finds_two_distant_rows_in_a_large_array(estimator):
    rows = np.tile(X, (100, 1))
    rows[[7, 12_345], 0] = 500
    with pytest.warns(fw.FoldwiseWarning, match='"x0" in 2 rows') as caught:
        estimator.fit(X.to_numpy(), X.a + 5 * NOISE > 50).predict_proba(rows)
    assert len(caught) == 1


def test_partial_fit_extends_the_range():
    model = fw.MLPRegressor("plain").partial_fit(X, NOISE).partial_fit(X + 200, NOISE)
    with pytest.warns(fw.FoldwiseWarning, match='column "a" in 1 row '):
        model.predict(build_rows([50, 250, 5000]))


@ignore_warnings
@pytest.mark.parametrize("name", MODELS)
def test_model_files_and_onnx_give_the_same_intervals(name, tmp_path):
    model = MODELS[name]().fit(X, X.a**2 / 55 + NOISE)
    rows = build_rows([50, 90, 500, -100, np.nan], [0.0, 0, 0, 30, 9])
    fw.save(model, tmp_path / "model")
    fw.export_onnx(model, tmp_path / "model.onnx")
    expected = model.predict_interval(rows)
    assert_array_equal(fw.load(tmp_path / "model").predict_interval(rows), expected)
    feed = {column: rows[column].to_numpy() for column in rows}
    assert_allclose(InferenceSession(tmp_path / "model.onnx").run(None, feed)[1:], expected, 1e-5)


def test_a_streamed_study_and_its_refit_use_all_rows(tmp_path):
    a = np.random.default_rng(0).normal(50, 10, 80_000)
    path, memory = tmp_path / "rows.csv", "8MB"
    pd.DataFrame({"a": a, "y": a**2 / 55}).to_csv(path, index=False)
    study = fw.Study(path, "y", models="linear", trees=False, memory=memory).fit()
    refit = study.refit()
    assert_allclose([*refit.encoding_.ranges.lows, *refit.encoding_.ranges.highs], [min(a), max(a)])

    a[::20_000] = 500
    pd.DataFrame({"a": a, "note": "text"}).to_csv(tmp_path / "new.csv", index=False)
    for model in (study.model, refit):
        table = ExecutionConfig.from_options(memory, None, None).read(
            tmp_path / "new.csv", ReadOptions(model.encoding_)
        )
        assert len(table.partitions) > 1
        with pytest.warns(fw.FoldwiseWarning, match='"a" in 4 rows') as caught:
            output = pd.read_csv(io.BytesIO(b"".join(iter_prediction_csv(model, table))))
        assert len(caught) == 1
        assert_array_equal(output.high > 500**2 / 55, a == 500)
