"""`monotone` in linear models, against the optimality conditions and peers."""

import glum
import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import lsq_linear, nnls

import foldwise as fw
from foldwise.errors import FitError
from tests.linear.solver_options import fit_with_options
from tests.linear.test_log_link_solvers import generate_rows
from tests.linear.test_solvers import L1_SOLVERS

SIGNS = np.array([1, -1, 0, 1, -1, 1, -1, 0])
BOUNDS = np.where(SIGNS > 0, 0, -np.inf), np.where(SIGNS < 0, 0, np.inf)
CASES = [(fw.LinearRegressor, None, "gram_coordinate_descent")]
CASES += [
    pytest.param(*model, solver, marks=pytest.mark.slow if solver == "proximal_gradient" else ())
    for model in [(fw.LinearRegressor, None), (fw.LinearClassifier, 2)]
    for solver in L1_SOLVERS[1:]
]


@pytest.mark.parametrize(("estimator", "class_count", "solver"), CASES)
@settings(max_examples=6, phases=[Phase.generate])
@given(
    seed=st.integers(0, 10**6),
    shape=st.sampled_from([(15, 40), (80, 8)]),
    alpha=st.sampled_from([1e-3, 0.05]),
    l1_ratio=st.sampled_from([0, 0.4, 1]),
    intercept=st.booleans(),
)
def test_the_optimality_conditions_hold(
    generate_data, compute_violation, estimator, class_count, solver, seed, shape, alpha, l1_ratio,
    intercept,
):  # fmt: skip
    x, y = generate_data(*shape, class_count, seed)
    signs = np.resize(SIGNS, shape[1])
    model = estimator(alpha, l1_ratio=l1_ratio, fit_intercept=intercept, monotone=signs)
    fit_with_options(model, x, y, solver=solver, hessian_block_size=4)
    assert (signs * model.coef_ >= 0).all()
    assert compute_violation(model, x, y) < 3e-6


@pytest.mark.parametrize("seed", range(3))
def test_least_squares_agrees_with_scipy(generate_data, seed):
    x, y = generate_data(60, 8, seed=seed)
    model = fw.LinearRegressor(0, fit_intercept=False, monotone=[1] * 8).fit(x, y)
    assert_allclose(model.coef_, nnls(x, y)[0], rtol=1e-9)
    expected = lsq_linear(x - x.mean(axis=0), y - y.mean(), BOUNDS, "bvls", tol=1e-14).x
    assert_allclose(fw.LinearRegressor(0, monotone=SIGNS).fit(x, y).coef_, expected, atol=1e-9)


@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0, 0), (0.05, 0), (0.02, 0.5)])
@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma"])
def test_other_families_agree_with_glum(family, alpha, l1_ratio):
    x, y, _ = generate_rows("poisson" if family == "binomial" else family, (200, 8))
    parameters = {"l1_ratio": l1_ratio, "standardize": False, "monotone": SIGNS}
    if family == "binomial":
        model, y = fw.LinearClassifier(alpha, **parameters), 1.0 * (y > np.median(y))
    else:
        model = fw.LinearRegressor(alpha, family=family, **parameters)
    peer = glum.GeneralizedLinearRegressor(
        alpha=alpha, l1_ratio=l1_ratio, family=family, solver="irls-cd", gradient_tol=1e-10,
        lower_bounds=BOUNDS[0], upper_bounds=BOUNDS[1],
    ).fit(x, y)  # fmt: skip
    assert (peer.coef_ == 0).any()
    assert_allclose(model.fit(x, y).coef_.ravel(), peer.coef_, atol=1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("class_count", [None, 2])
def test_every_alpha_of_a_path_is_feasible(generate_data, class_count, l1_ratio):
    x, y = generate_data(100, 8, class_count)
    estimator = fw.LinearClassifier if class_count else fw.LinearRegressor
    path = estimator(l1_ratio=l1_ratio, monotone=SIGNS, cv=3).fit(x, y).path_
    assert (SIGNS * path.coefs >= 0).all()
    assert path.coefs[0].any() == (l1_ratio == 0)
    assert path.coefs[2].any()
    assert path.risks.min() < path.risks[0]


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(200, 2)), columns=["age", "daily dose"])
    frame["town"] = random.choice(list("abc"), 200)
    y = frame["age"] - frame["daily dose"] + (frame["town"] == "a") + random.normal(size=200)
    return frame, y


@pytest.mark.parametrize("estimator", [fw.LinearRegressor, fw.LinearClassifier])
@pytest.mark.parametrize("formula", [None, "age + `daily dose` + town"])
def test_only_an_active_constraint_changes_the_fit_and_its_summary(table, estimator, formula):
    frame, y = table[0], table[1] > 0 if estimator is fw.LinearClassifier else table[1]
    expected = estimator(0, formula=formula).fit(frame, y)
    model = estimator(0, formula=formula, monotone={"age": 1, "daily dose": -1}).fit(frame, y)
    assert_allclose(model.coef_, expected.coef_, atol=1e-6)
    assert_allclose(model.summary().std_errors, expected.summary().std_errors, rtol=1e-6)
    model.set_params(monotone={"age": "decreasing"}).fit(frame, y)
    without_age = estimator(0).fit(frame.drop(columns="age"), y)
    scores = without_age.predict_raw_scores(frame)
    assert_allclose(model.predict_raw_scores(frame), scores, atol=1e-6)
    with pytest.raises(fw.FoldwiseError, match='holds the coefficient of "age" at 0'):
        model.summary()


def test_a_constraint_can_prevent_separation(generate_data):
    x, _ = generate_data(50, 2)
    y = x[:, 0] > np.median(x[:, 0])
    with pytest.raises(FitError, match='"x0" separates'):
        fw.LinearClassifier(0, monotone={0: 1}).fit(x, y)
    assert fw.LinearClassifier(0, monotone={0: -1}).fit(x, y).coef_[0, 0] == 0
    model = fw.LinearClassifier(0.1, penalty_factor=[0, 1], monotone={0: -1}).fit(x, y)
    assert_array_equal(model.coef_[0] == 0, [True, False])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"degree": [1, 2]}, r'term "age\^2".* AdditiveRegressor or AdditiveClassifier'),
        ({"formula": "bs(age, df=4)"}, "AdditiveRegressor"),
        ({"formula": "age * town"}, 'term "age:town'),
        ({"monotone": {"town": 1}}, "categorical"),
        ({"firth": True}, "firth=True does not support monotone"),
    ],
)
def test_a_sign_that_gives_no_monotonicity_is_refused(table, parameters, message):
    with pytest.raises(fw.FoldwiseError, match=message):
        fw.LinearClassifier(**{"monotone": {"age": 1}, **parameters}).fit(table[0], table[1] > 0)
