"""The group lasso, against its optimality conditions and peers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import MultiTaskLasso

import foldwise as fw
from tests.linear.solver_options import fit_with_options
from tests.linear.test_log_link_solvers import (
    PEER_FAMILIES,
    POWER,
    THETA,
    fit_partitioned,
    generate_rows,
)

MODELS = [(fw.LinearRegressor, None), (fw.LinearClassifier, 2), (fw.LinearClassifier, 3)]
SOLVERS = ["subsampled_hessian", "block_coordinate_descent"]
CASES = [(*MODELS[0], "gram_coordinate_descent")]
CASES += [(*model, solver) for model in MODELS for solver in SOLVERS]
SLOW_CASES = [pytest.param(*model, "proximal_gradient", marks=pytest.mark.slow) for model in MODELS]


def compute_group_violation(model, x, residuals, weights):
    """The largest violation of the optimality conditions, from the documented objective.

    `residuals` is the (rows, outputs) derivative of each row's loss in its scores.
    """
    fractions, coef = weights / weights.sum(), np.atleast_2d(model.coef_)
    centered, labels = x - fractions @ x, np.array(model.group_lasso)
    deviations = np.sqrt(fractions @ centered**2)
    factors = np.ones(len(labels)) if model.penalty_factor is None else model.penalty_factor
    units = np.where(factors > 0, factors, 1) * (deviations if model.standardize else 1)
    gradient = residuals.T * fractions @ (centered if model.fit_intercept else x) / units
    w, signs = coef * units, np.array(0 if model.monotone is None else model.monotone)
    assert (signs * coef >= 0).all()
    gradient[(w == 0) & (signs * gradient > 0)] = 0
    l1 = model.alpha_ * model.l1_ratio_ * (factors > 0)
    excess = np.where(w == 0, gradient - np.clip(gradient, -l1, l1), gradient + l1 * np.sign(w))
    for label in set(labels[factors > 0]):
        group = (labels == label) & (factors > 0)
        radius = model.alpha_ * (1 - model.l1_ratio_) * np.sqrt(w[:, group].size)
        if norm := np.linalg.norm(w[:, group]):
            excess[:, group] += radius * w[:, group] / norm
        else:
            excess[:, group] *= 1 - radius / max(np.linalg.norm(excess[:, group]), radius)
    intercept_gradient = abs(fractions @ residuals).max() * model.fit_intercept
    return max(abs(excess * units / deviations).max(), intercept_gradient)


def compute_residuals(model, x, y):
    if hasattr(model, "classes_"):
        return (model.predict_proba(x) - (y[:, None] == model.classes_))[:, -len(model.coef_) :]
    return (model.predict(x) - y).reshape(len(y), -1)


@pytest.mark.parametrize(("estimator", "class_count", "solver"), CASES + SLOW_CASES)
@settings(max_examples=6, phases=[Phase.generate])
@given(
    seed=st.integers(0, 10**6),
    shape=st.sampled_from([(20, 40), (80, 12)]),
    alpha=st.sampled_from([1e-3, 1e-2, 0.1]),
    l1_ratio=st.sampled_from([0, 0.4]),
    intercept=st.booleans(),
    standardize=st.booleans(),
    is_constrained=st.booleans(),
)
def test_the_optimality_conditions_hold(
    generate_data, estimator, class_count, solver, seed, shape, alpha, l1_ratio, intercept,
    standardize, is_constrained,
):  # fmt: skip
    x, y = generate_data(*shape, class_count, seed)
    random = np.random.default_rng(seed)
    weights, factors = random.exponential(size=len(x)), random.uniform(0.5, 2, shape[1])
    factors[0] *= len(x) == 80
    model = estimator(
        alpha,
        l1_ratio=l1_ratio,
        fit_intercept=intercept,
        standardize=standardize,
        penalty_factor=factors,
        group_lasso=random.integers(shape[1] // 3, size=shape[1]),
        monotone=random.integers(-1, 2, shape[1]) * (is_constrained and class_count != 3),
    )
    fit_with_options(model, x, y, weights, solver=solver)
    assert compute_group_violation(model, x, compute_residuals(model, x, y), weights) < 1e-6


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("family", PEER_FAMILIES)
def test_the_optimality_conditions_hold_with_a_log_link_and_exposures(family, solver):
    x, y, exposure = generate_rows(family, (100, 9))
    shape = {"tweedie": {"power": POWER}, "negative_binomial": {"theta": THETA}}.get(family, {})
    model = fw.LinearRegressor([0.2, 0.1, 0.05], family=family, cv=2, **shape)
    model.set_params(group_lasso=np.arange(9) % 3, monotone=[1, -1] + [0] * 7)
    means = fit_with_options(model, x, y, exposure=exposure, solver=solver).predict(x, exposure)
    residuals = means * PEER_FAMILIES[family].unit_deviance_derivative(y, means) / 2
    assert model.coef_.any()
    assert compute_group_violation(model, x, residuals[:, None], np.ones(100)) < 1e-6


def test_several_targets_agree_with_the_multi_task_lasso(generate_data):
    x, y = generate_data(100, 8)
    targets = np.c_[y, y + x[:, 0]]
    model = fw.LinearRegressor(0.1, group_lasso=True, standardize=False).fit(x, targets)
    expected = MultiTaskLasso(0.1 * np.sqrt(2), tol=1e-14).fit(x, targets).coef_
    assert_allclose(model.coef_, expected, atol=1e-9)
    assert_array_equal(model.coef_ == 0, expected == 0)


@pytest.mark.parametrize("unit", [1e-15, 1, 1e15])
@pytest.mark.parametrize("solver", ["gram_coordinate_descent", "block_coordinate_descent"])
def test_orthonormal_groups_have_the_closed_form(solver, unit):
    random = np.random.default_rng(0)
    x = np.linalg.qr(np.c_[np.ones(50), random.normal(size=(50, 6))])[0][:, 1:] * np.sqrt(50)
    effects = np.array([[3, 0, 4], [0.3, 0.4, 0]])
    model = fw.LinearRegressor(unit / np.sqrt(3), group_lasso=list("aaabbb"))
    fit_with_options(model, x, x @ effects.ravel() * unit, solver=solver)
    assert_allclose(model.coef_ / unit, [2.4, 0, 3.2, 0, 0, 0], atol=1e-7)


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(300, 2)), columns=["age", "noise"])
    frame["town"], frame["color"] = (random.choice(list("abcde"), 300) for _ in range(2))
    return frame, np.sin(2 * frame["age"]) + (frame["town"] == "a") + random.normal(size=300) / 2


@pytest.mark.parametrize("class_count", [None, 3])
def test_a_category_or_a_spline_enters_whole(table, class_count):
    frame, y = table
    estimator = fw.LinearClassifier if class_count else fw.LinearRegressor
    model = estimator(
        group_lasso=True, formula="bs(age, df=5) + bs(noise, df=5) + town + color", cv=2
    )
    path = model.fit(frame, pd.qcut(y, 3, False) if class_count else y).path_
    assert not path.coefs[0].any()
    assert path.coefs[2].any()
    is_selected = {}
    for name in ("age", "noise", "town", "color"):
        is_nonzero = path.coefs[..., [name in term for term in model.terms_]] != 0
        is_selected[name] = is_nonzero.any(axis=(1, 2))
        assert_array_equal(is_nonzero.all(axis=(1, 2)), is_selected[name])
    has_signal = is_selected["age"] & is_selected["town"]
    assert (has_signal & ~is_selected["noise"] & ~is_selected["color"]).any()


@pytest.mark.parametrize(("estimator", "class_count", "solver"), CASES)
def test_each_fold_equals_a_fit_on_its_rows(generate_data, estimator, class_count, solver):
    x, y = generate_data(60, 12, class_count)
    x[:, 3], x[:, 4] = np.arange(60) == 7, 0.1  # constant in the fold, and in all rows
    train, valid = np.arange(20, 60), np.arange(20)
    model = estimator([0.1, 0.08, 0.06, 0.04], group_lasso=np.arange(12) % 4, cv=[(train, valid)])
    risk = fit_with_options(model, x, y, solver=solver).path_.fold_risks[-1, 0]
    model.set_params(alpha=0.04).fit(x[train], y[train])
    if class_count:
        losses = -np.log(model.predict_proba(x[valid])[valid, y[valid]])
    else:
        model.encoding_ = model.encoding_.without_drift_checks
        losses = (model.predict(x[valid]) - y[valid]) ** 2 / 2
    assert risk == pytest.approx(losses.mean(), rel=3e-4)


@pytest.mark.parametrize("solver", ["gram_coordinate_descent", "block_coordinate_descent"])
def test_correlated_groups_converge_at_a_tiny_alpha(solver):
    random = np.random.default_rng(0)
    x = random.random((200, 1)) ** np.arange(1, 9)
    y = np.sin(6 * x[:, 0]) + random.normal(size=200) / 10
    model = fit_with_options(
        fw.LinearRegressor(1e-7, group_lasso=np.arange(8) % 4), x, y, solver=solver
    )
    assert compute_group_violation(model, x, compute_residuals(model, x, y), np.ones(200)) < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize(("estimator", "class_count"), MODELS)
def test_a_wide_path_does_not_depend_on_sparsity_or_threads(generate_data, estimator, class_count):
    x, y = generate_data(100, 11_000, class_count)
    x *= np.random.default_rng(0).random(x.shape) < 0.1
    model = estimator([0.1, 0.08, 0.06, 0.04], group_lasso=np.arange(11_000) // 4, cv=2)
    paths = [model.set_params(n_jobs=n).fit(x, y).path_ for n in (1, 2)]
    assert_array_equal(paths[0].coefs, paths[1].coefs)
    model.fit(sparse.csr_array(x), y)
    assert model._solver_report[:2] == ({"block_coordinate_descent"}, "sparse")
    assert_allclose(model.path_.fold_risks, paths[0].fold_risks, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("shape", [(900, 6), (200, 300)])
def test_a_path_does_not_depend_on_partitions(family, shape):
    x, y, _ = generate_rows("poisson", shape)
    model = fw.LinearRegressor([0.2, 0.1], family=family, cv=2)
    model.set_params(group_lasso=np.arange(shape[1]) // 3, monotone={0: 1, 1: -1})
    expected = model.fit(x, y).path_
    path = fit_partitioned(model, x, y, None).path_
    assert_allclose(path.fold_risks, expected.fold_risks, rtol=1e-3)
    assert_allclose(path.coefs * x.std(axis=0), expected.coefs * x.std(axis=0), atol=2e-3)


def test_a_search_and_a_model_file_keep_the_groups_and_constraints(table, tmp_path):
    frame, y = table
    model = fw.LinearRegressor(0.1, group_lasso=True, monotone={0: "decreasing"})
    grid = {"alpha": [0.1, 0.01], "group_lasso": [True, ["x", "x", "t", "c"]]}
    search = fw.Search(model, grid, cv=3).fit(frame, y)
    fw.save(search, tmp_path / "model")
    loaded, expected = fw.load(tmp_path / "model"), model.set_params(**search.best_params_)
    assert loaded.coef_[0] == 0
    assert_allclose(loaded.predict(frame), expected.fit(frame, y).predict(frame), atol=1e-9)
    assert_allclose(loaded.fit(frame, y).coef_, expected.coef_, atol=1e-9)


@pytest.mark.parametrize(
    "labels", [None, 1, "abc", [0, 1], [0, 1, np.nan], [[0], [1], [2]], {0: 1}]
)
def test_invalid_labels_are_refused(labels):
    with pytest.raises(fw.FoldwiseError, match=r"group_lasso must be .* each of the 3 columns"):
        fw.LinearRegressor(0.1, group_lasso=labels).fit(np.eye(3), [1, 2, 3])
