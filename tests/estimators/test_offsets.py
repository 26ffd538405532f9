"""Exposures, offsets and the shape of the family, which every regressor shares."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import foldwise as fw
from foldwise.estimators.baseline import BaselineRegressor
from tests.losses.test_log_link_families import draw_tweedie

PEER_FAMILIES = {
    "poisson": sm.families.Poisson(),
    "negative_binomial": sm.families.NegativeBinomial(alpha=1 / 2),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "tweedie": sm.families.Tweedie(var_power=1.5),
}


def generate_rows(row_count=300):
    random = np.random.default_rng(0)
    x, exposure = random.normal(size=(row_count, 2)), random.uniform(0.2, 3, row_count)
    mean = exposure * np.exp(1 + x @ [0.5, -0.3])
    return x, random.negative_binomial(2, 2 / (2 + mean)).astype(float), exposure


@pytest.mark.parametrize("family", PEER_FAMILIES)
def test_an_exposure_and_an_offset_agree_with_statsmodels(family):
    x, y, exposure = generate_rows()
    y, arguments = y + (family == "gamma"), {"exposure": exposure, "offset": x[:, 0] ** 2 / 10}
    model = fw.LinearRegressor(0, family=family, theta=2).fit(x, y, **arguments)
    peer = sm.GLM(y, sm.add_constant(x), PEER_FAMILIES[family], **arguments).fit(tol=1e-13)
    assert_allclose(model.predict(x, **arguments), peer.fittedvalues, rtol=1e-6)


def test_a_gaussian_offset_is_subtracted_from_the_target():
    x, y, offset = generate_rows()
    model = fw.LinearRegressor().fit(x, y, offset=offset)
    expected = fw.LinearRegressor().fit(x, y - offset).predict(x) + offset
    assert_allclose(model.predict(x, offset=offset), expected)


def test_theta_is_the_joint_maximum_likelihood_estimate():
    x, y, exposure = generate_rows()
    model = fw.LinearRegressor(0, family="negative_binomial").fit(x, y, exposure=exposure)
    peer = sm.NegativeBinomial(y, sm.add_constant(x), exposure=exposure)
    expected = peer.fit(method="newton", tol=1e-12, disp=False).params
    assert_allclose([model.intercept_, *model.coef_, 1 / model.theta_], expected, rtol=1e-6)
    assert not hasattr(model, "power_")


def test_the_power_is_selected_from_out_of_fold_means():
    x, _, _ = generate_rows(1000)
    y = draw_tweedie(np.random.default_rng(1), np.exp(x[:, 0]), 1.2, 2.0)
    assert fw.LinearRegressor(0.001, family="tweedie", power="cv").fit(x, y).power_ == 1.2


def test_an_exposure_column_is_no_input_and_is_read_again_from_files_and_exports(tmp_path):
    x, y, exposure = generate_rows()
    frame = pd.DataFrame({"a": x[:, 0], "years": exposure, "b": x[:, 1]})
    model = fw.LinearRegressor(family="negative_binomial").fit(frame, y, exposure="years")
    by_values = fw.LinearRegressor(family="negative_binomial").fit(x, y, exposure=exposure)
    expected = by_values.predict(x, exposure)
    assert model.terms_.tolist() == ["a", "b"]
    assert_allclose(model.predict(frame), expected)
    assert_allclose(model.predict(frame[["a", "b"]], exposure=1), expected / exposure)
    fw.save(model, tmp_path / "model")
    assert_array_equal(fw.load(tmp_path / "model").predict(frame), model.predict(frame))
    assert fw.load(tmp_path / "model").theta_ == model.theta_
    fw.export_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    inputs = {name: column.to_numpy() for name, column in frame.items()}
    assert_allclose(session.run(["prediction"], inputs)[0], expected)
    with pytest.raises(fw.FoldwiseError, match='column "years", which these rows lack'):
        model.predict(frame[["a", "b"]])


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_rows_of_zero_exposure_are_ignored(family):
    x, y, exposure = generate_rows()
    y, is_exposed = y + 1, np.arange(len(y)) % 7 > 0
    model = fw.LinearRegressor(0, family=family)
    expected = model.fit(x[is_exposed], y[is_exposed], exposure=exposure[is_exposed]).coef_
    assert_allclose(model.fit(x, y * is_exposed, exposure=exposure * is_exposed).coef_, expected)
    assert model.predict(x[:1], exposure=0) == 0


def test_the_baseline_is_the_overall_rate():
    x, y, exposure = generate_rows()
    baseline = BaselineRegressor(family="poisson").fit(x, y, exposure=exposure)
    assert_allclose(baseline.predict(x, exposure), exposure * y.sum() / exposure.sum())


def test_non_negative_raises_predictions_and_bounds_to_zero():
    x, y, _ = generate_rows()
    plain = fw.LinearRegressor().fit(x, y)
    clipped = fw.LinearRegressor(non_negative=True).fit(x, y)
    assert plain.predict(x).min() < 0
    assert_allclose(clipped.predict(x), plain.predict(x).clip(0))
    assert clipped.predict_interval(x)[0].min() == 0


@pytest.mark.parametrize(
    ("parameters", "y", "arguments", "message"),
    [
        ({"family": "poisson"}, [1, -2, 3], {}, r"-2 in row 2, but the poisson .* \[0, inf\)"),
        ({"family": "gamma"}, [1, 2, 0], {}, "0 in row 3, .* use the family tweedie"),
        ({"family": "poisson"}, [0, 0, 0], {}, "0 in every row"),
        ({"family": "poisson"}, [1, 2, 3], {"exposure": [1, 0, 1]}, "row 2, whose exposure is 0"),
        ({"family": "poisson"}, [1, 2, 3], {"exposure": [1, 1, -1]}, "exposure is -1 in row 3"),
        ({"family": "poisson"}, [1, 2, 3], {"offset": [np.nan, 1, 1]}, "missing in row 1"),
        ({"family": "poisson"}, [1, 2, 3], {"exposure": [1, 1]}, r"shape \(2,\)"),
        ({}, [1, 2, 3], {"exposure": [1, 1, 1]}, "gaussian family cannot"),
        ({"family": "tweedie", "power": 2}, [1, 2, 3], {}, "power must be"),
        ({"family": "negative_binomial", "theta": 0}, [1, 2, 3], {}, "theta must be"),
    ],
)
def test_invalid_rows_and_parameters_are_named(parameters, y, arguments, message):
    with pytest.raises(fw.FoldwiseError, match=message):
        fw.LinearRegressor(0.1, **parameters).fit([[0], [1], [2]], y, **arguments)


def test_prediction_requires_the_arguments_of_the_fit():
    x, y, exposure = generate_rows()
    model = fw.LinearRegressor(0, family="poisson")
    with pytest.raises(fw.FoldwiseError, match="exposure=1 for a rate"):
        model.fit(x, y, exposure=exposure).predict(x)
    with pytest.raises(fw.FoldwiseError, match="fitted without an exposure"):
        model.fit(x, y).predict(x, exposure=exposure)


@pytest.mark.parametrize("family", ["gamma", "tweedie"])
def test_exposure_weights_fit_the_rate_with_the_exposure_as_its_weight(family):
    x, y, exposure = generate_rows()
    model = fw.LinearRegressor(0, family=family, exposure_weights=True)
    model.fit(x, y + 1, exposure=exposure)
    peer = sm.GLM(
        (y + 1) / exposure, sm.add_constant(x), PEER_FAMILIES[family], var_weights=exposure
    )
    expected = peer.fit(tol=1e-13)
    assert_allclose([model.intercept_, *model.coef_], expected.params, rtol=1e-6)
    assert_allclose(model.summary().std_errors, expected.bse, rtol=1e-6)


def test_exposure_weights_are_not_frequencies():
    X, y, days = [[0], [0], [1], [1]], [10, 25, 12, 70], [100, 200, 100, 365]
    model = fw.LinearRegressor(0, family="gamma", exposure_weights=True).fit(X, y, exposure=days)
    assert "frequency_weights" not in str(model.summary())
    with pytest.raises(fw.FoldwiseError, match="do not count rows"):
        model.summary(frequency_weights=True)


def test_a_model_file_keeps_the_fitted_family_after_set_params(tmp_path):
    model = fw.LinearRegressor(0, family="poisson").fit([[0], [0], [1]], [1, 5, 8])
    fw.save(model.set_params(family="gaussian"), path := tmp_path / "model.safetensors")
    assert fw.load(path).predict([[0], [1]]) == pytest.approx([3, 8])


def test_a_duration_is_an_exposure_in_seconds_at_any_resolution():
    X, days = pd.DataFrame({"x": [0, 0, 1]}), np.array([1, 2, 2], "timedelta64[D]")
    model = fw.LinearRegressor(0, family="poisson")
    model.fit(X, [1, 5, 8], exposure=days.astype("timedelta64[ns]"))
    assert model.predict(X, exposure=pd.Series(days)) == pytest.approx([2, 4, 8])
    assert model.predict(X, exposure=86_400) == pytest.approx([2, 2, 4])
    with pytest.raises(fw.FoldwiseError, match="must hold numbers"):
        model.predict(X, exposure=np.datetime64("2020-01-01") + days)
