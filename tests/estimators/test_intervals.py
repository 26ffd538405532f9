import pickle
import tracemalloc
import warnings

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import foldwise as fw
from foldwise import LinearRegressor
from foldwise.errors import FoldwiseWarning
from tests.estimators.test_offsets import generate_rows


def make_heteroscedastic_data():
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 2))
    return x, x[:, 0] + np.exp(x[:, 1]) * random.normal(size=400), random.uniform(1, 2, 400)


def test_mutating_the_inputs_after_the_fit_does_not_change_the_intervals():
    new_rows, inputs = np.array([[0.0, -1], [0, 1]]), make_heteroscedastic_data()
    low, high = LinearRegressor().fit(*inputs).predict_interval(new_rows)
    assert (high - low)[1] > 3 * (high - low)[0]
    model = LinearRegressor().fit(*inputs)
    for array in inputs:
        array.sort(axis=0)
    assert_array_equal(model.predict_interval(new_rows), (low, high))


def test_a_pickle_holds_the_intervals_and_no_rows():
    x, y, _ = make_heteroscedastic_data()
    model = LinearRegressor().fit(x, y)
    saved = pickle.dumps(model)
    assert x[0].tobytes() not in saved
    assert y[0].tobytes() not in saved
    assert_array_equal(pickle.loads(saved).predict_interval(x), model.predict_interval(x))


def test_targets_of_weight_zero_do_not_move_the_intervals():
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 2))
    y = x[:, 0] + random.normal(size=2000)
    weights = 1.0 - ((x[:, 1] > 0) & (random.random(2000) < 0.5))
    widths = []
    for target in (y, np.where(weights == 0, -999, y)):
        low, high = LinearRegressor([0.01]).fit(x, target, weights).predict_interval(x[:50])
        widths.append(high - low)
    assert_allclose(widths[1], widths[0], rtol=1e-6)


def test_memory_is_not_proportional_to_targets_times_inputs():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(1500, 100)), random.normal(size=(1500, 100))
    LinearRegressor([1.0]).fit(x, y[:, :2])  # so that imports are not counted
    tracemalloc.start()
    try:
        model = LinearRegressor([1.0]).fit(x, y)
        retained_bytes = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert model.has_intervals
    assert retained_bytes < 10 * (x.nbytes + y.nbytes)


def test_the_margin_of_an_amount_is_a_factor_and_its_exposure_scales_both_bounds():
    random = np.random.default_rng(0)
    x, exposure = random.uniform(size=(1000, 1)), random.uniform(1, 2, 1000)
    y = exposure * np.exp(x[:, 0]) * random.gamma(4, 1 / 4, 1000)
    model = LinearRegressor([0], family="gamma").fit(x, y, exposure=exposure)
    with warnings.catch_warnings(action="ignore", category=FoldwiseWarning):
        low, high = model.predict_interval([[1], [1.5]], exposure=5)
        means = model.predict([[1], [1.5]], exposure=5)
    assert (low > 0).all()
    assert (high / means)[1] > 2 * (high / means)[0]
    assert_allclose((low * high / means**2)[1], (low * high / means**2)[0], rtol=1e-3)
    assert_allclose(model.predict_interval([[1]], exposure=500), [100 * low[:1], 100 * high[:1]])
    assert_array_equal(model.predict_interval([[1]], exposure=0), [[0], [0]])


def test_a_gaussian_offset_is_no_effect_of_an_input():
    x, y, _ = make_heteroscedastic_data()
    model = LinearRegressor().fit(x, y + 100 * x[:, 1], offset=100 * x[:, 1])
    expected = LinearRegressor().fit(x, y)._intervals[0].effects.values
    assert_allclose(model._intervals[0].effects.values, expected)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gamma", "tweedie"])
def test_files_and_exports_keep_the_intervals_of_a_family(family, tmp_path):
    x, y, exposure = generate_rows(1000)
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "years": exposure})
    model = LinearRegressor([0.01], family=family, theta=2)
    model.fit(frame, y + (family == "gamma"), exposure="years")
    frame.loc[0, "years"], frame.loc[1, "a"] = 0, 6
    fw.save(model, tmp_path / "model")
    fw.export_onnx(model, tmp_path / "model.onnx")
    expected = model.predict_interval(frame)
    assert_array_equal(fw.load(tmp_path / "model").predict_interval(frame), expected)
    inputs = {name: column.to_numpy() for name, column in frame.items()}
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_allclose(session.run(["low", "high"], inputs), expected, rtol=1e-9)
