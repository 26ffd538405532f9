"""The families for counts and amounts, in every solver."""

import numpy as np
import onnxruntime
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import PoissonRegressor
from sklearn.model_selection import KFold, cross_val_predict

import foldwise as fw
from foldwise.estimators.baseline import BaselineRegressor
from tests.linear.solver_options import fit_with_options

PEER_FAMILIES = {
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
}

parametrize_families = pytest.mark.parametrize("family", PEER_FAMILIES)


def generate_rows(family, scale=3, row_count=300):
    random = np.random.default_rng(0)
    x = random.normal(size=(row_count, 4)) + random.normal(size=(row_count, 1)) / 2
    mean = scale * np.exp(x @ [0.5, -0.3, 0.2, 0])
    y = random.poisson(mean) if family == "poisson" else random.gamma(2, mean / 2)
    return x, y, random.uniform(0.5, 2, row_count)


def stack_coefficients(model):
    return np.r_[model.intercept_, model.coef_]


@parametrize_families
@pytest.mark.parametrize("solver", ["newton_cholesky", "subsampled_hessian"])
@pytest.mark.parametrize("scale", [0.1, 3, 1e4])
def test_maximum_likelihood_agrees_with_statsmodels(family, solver, scale):
    x, y, weights = generate_rows(family, scale)
    model = fit_with_options(fw.LinearRegressor(0, family=family), x, y, weights, solver=solver)
    peer = sm.GLM(y, sm.add_constant(x), PEER_FAMILIES[family], var_weights=weights).fit(tol=1e-13)
    assert_allclose(stack_coefficients(model), peer.params, atol=1e-7)
    assert_allclose(model.predict(x), peer.fittedvalues, rtol=1e-6)


@parametrize_families
@pytest.mark.parametrize(
    ("l1_ratio", "solver", "operator"),
    [
        (0, "newton_cholesky", "dense"),
        (0, "subsampled_hessian", "compiled"),
        (0, "diagonal_hessian", "compiled"),
        (0, "diagonal_hessian", "sparse"),
        (0, "kernel", "dense"),
        (0.7, "subsampled_hessian", "sparse"),
        (0.7, "working_set", "dense"),
        (0.7, "sparse_coordinate_descent", "sparse"),
        (0.7, "proximal_gradient", "dense"),
    ],
)
def test_a_penalized_fit_agrees_with_statsmodels(family, l1_ratio, solver, operator):
    x, y, _ = generate_rows(family)
    model = fw.LinearRegressor(0.1, family=family, l1_ratio=l1_ratio, standardize=False)
    fit_with_options(model, x, y, solver=solver, operator=operator)
    # statsmodels divides the log likelihood by an estimated dispersion unless it is fixed.
    peer = sm.GLM(y, sm.add_constant(x), PEER_FAMILIES[family])
    peer.scaletype = 1.0
    expected = peer.fit_regularized(
        alpha=np.r_[0, [0.1] * 4], L1_wt=l1_ratio, cnvrg_tol=1e-10, maxiter=200
    ).params
    assert_allclose(stack_coefficients(model), expected, atol=1e-5)


def test_a_path_has_half_the_held_out_deviance_of_scikit_learn():
    x, y, _ = generate_rows("poisson")
    model = fw.LinearRegressor([1, 0.01], family="poisson", standardize=False, cv=KFold(3)).fit(
        x, y
    )
    for alpha, risk in zip(model.path_.alphas, model.path_.risks, strict=True):
        predictions = cross_val_predict(PoissonRegressor(alpha=alpha, tol=1e-10), x, y, cv=KFold(3))
        expected = PEER_FAMILIES["poisson"].deviance(y, predictions) / (2 * len(y))
        assert risk == pytest.approx(expected, rel=1e-4)


def test_several_targets_are_fitted_independently():
    x, y, _ = generate_rows("poisson")
    targets = np.c_[y, y[::-1]]
    for alpha in (0, 0.1):
        model = fw.LinearRegressor(alpha, family="poisson")
        expected = np.transpose([model.fit(x, target).predict(x) for target in targets.T])
        assert_allclose(model.fit(x, targets).predict(x), expected, rtol=1e-6)


def test_intervals_files_and_exports_are_on_the_scale_of_the_mean(tmp_path):
    x, y, _ = generate_rows("poisson", scale=100)
    model = fw.LinearRegressor(family="poisson").fit(x, y)
    predictions, (low, high) = model.predict(x), model.predict_interval(x)
    assert_allclose(predictions, np.exp(model.intercept_ + x @ model.coef_))
    assert 0.9 < np.mean((low <= y) & (y <= high)) < 1
    assert np.median(high - low) < 60  # about 4·√100
    fw.save(model, tmp_path / "model")
    loaded = fw.load(tmp_path / "model")
    assert loaded.family == "poisson"
    assert_array_equal(loaded.predict(x), predictions)
    fw.export_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    inputs = {session.get_inputs()[0].name: x}
    assert_allclose(session.run(["prediction"], inputs)[0], predictions)


def test_a_search_scores_each_family_on_the_scale_of_the_mean():
    x, y, _ = generate_rows("poisson", scale=100)
    model, families = fw.LinearRegressor(0.01), ["gaussian", "poisson"]
    search = fw.Search(model, {"family": families}, cv=KFold(3)).fit(x, y)
    for family, risk in zip(families, search.candidates_, strict=True):
        model.set_params(family=family)
        expected = np.sqrt(np.mean((cross_val_predict(model, x, y, cv=KFold(3)) - y) ** 2))
        assert risk.estimate == pytest.approx(expected, rel=1e-3)
        assert fw.estimate_risk(model, x, y, cv=KFold(3), loss="rmse").estimate == pytest.approx(
            expected, rel=1e-3
        )


def test_the_baseline_and_a_network_take_the_family():
    x, y, _ = generate_rows("poisson")
    baseline = BaselineRegressor(family="poisson").fit(x, y)
    assert_allclose([baseline.predict(x)[0], np.exp(baseline.intercept_[0])], y.mean())
    # With no hidden layer, a network is the generalized linear model.
    options = {"hidden": (), "batch_size": len(y), "learning_rate": 0.05, "epochs": 500}
    network = fw.MLPRegressor("plain", family="poisson", dtype="float64", **options).fit(x, y)
    expected = fw.LinearRegressor(0, family="poisson").fit(x, y).predict(x)
    assert_allclose(network.predict(x), expected, rtol=1e-3)
