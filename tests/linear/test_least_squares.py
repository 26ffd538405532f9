import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from foldwise import LinearRegressor
from foldwise.errors import FitError

NIST = ["norris", "pontius", "noint1", "noint2", "filip", "longley"]
NIST += [f"wampler{number}" for number in range(1, 6)]


def stack_coefficients(model):
    return np.r_[model.intercept_, model.coef_]


@pytest.mark.parametrize("name", NIST)
def test_nist_coefficients_have_seven_digits(load_reference_fit, name):
    case, table = load_reference_fit(f"nist_{name}")
    degree, intercept = case["model"]["degree"], case["model"]["intercept"]
    model = LinearRegressor(0, degree=degree, fit_intercept=intercept)
    model.fit(table[case["features"]].to_numpy(float), table["y"])
    assert_allclose(stack_coefficients(model)[not intercept :], case["coefficients"], rtol=1e-7)


def test_filip_given_as_raw_powers_is_as_good_as_qr(load_reference_fit):
    """The moments of these columns have a condition number past 1e18."""
    case, table = load_reference_fit("nist_filip")
    model = LinearRegressor(0).fit(table[["x"]].to_numpy() ** np.arange(1, 11), table["y"])
    assert_allclose(stack_coefficients(model), case["coefficients"], rtol=1e-6)


@pytest.mark.parametrize("name", ["auto_linear", "auto_quadratic"])
def test_auto_coefficients_match_the_published_values(load_reference_fit, name):
    case, table = load_reference_fit(name)
    model = LinearRegressor(0, degree=case["model"]["degree"])
    model.fit(table[case["features"]], table["mpg"])
    assert list(model.terms_) == case["terms"][1:]
    assert_allclose(stack_coefficients(model), case["coefficients"], 0, case["abs_tolerance"])


@pytest.mark.parametrize("name", ["prostate_ols_table_3_3", "prostate_ridge", "prostate_lasso"])
def test_prostate_coefficients_match_the_published_values(load_reference_fit, name):
    case, table = load_reference_fit(name)
    x, train = table[case["features"]], table["train"] == "T"
    x = ((x - x.mean()) / x.std()).to_numpy()
    model = LinearRegressor(case["model"].get("lambda", 0) / train.sum(), standardize=False)
    if name == "prostate_lasso":
        model = LinearRegressor(case["model"]["lambda"], l1_ratio=1)
    model.fit(x[train], table["lpsa"][train])
    assert_allclose(stack_coefficients(model), case["computed"]["coefficients"], 0, 1e-9)
    assert_allclose(stack_coefficients(model), case["coefficients"], 0, case["abs_tolerance"])


@pytest.mark.parametrize("shape", [(300, 6), (20, 50)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_ridge_agrees_with_scikit_learn(generate_data, shape, intercept, standardize):
    x, y = generate_data(*shape)
    y, scales = np.c_[y, y**2], x.std(axis=0) if standardize else 1
    model = LinearRegressor(0.03, fit_intercept=intercept, standardize=standardize).fit(x, y)
    peer = Ridge(0.03 * len(x), fit_intercept=intercept, solver="svd").fit(x / scales, y)
    assert_allclose(model.coef_, peer.coef_ / scales, rtol=1e-9, atol=1e-12)
    assert_allclose(model.predict(x), peer.predict(x / scales), rtol=1e-9)
    assert_allclose(model.term_scales_, x.std(axis=0))


@given(
    seed=st.integers(0, 10**6),
    row_count=st.sampled_from([5, 40]),
    alpha=st.sampled_from([0, 1e-12, 1e-3, 10]),
    standardize=st.booleans(),
)
def test_the_gradient_vanishes(generate_data, seed, row_count, alpha, standardize):
    x, y = generate_data(row_count, 8, seed=seed)
    weights = np.random.default_rng(seed).exponential(size=row_count)
    model = LinearRegressor(alpha, standardize=standardize).fit(x, y, weights)
    residuals = (model.predict(x) - y) * weights / weights.sum()
    variances = np.diag(np.cov(x.T, aweights=weights, ddof=0)) if standardize else 1
    assert_allclose(residuals @ x + alpha * variances * model.coef_, 0, atol=1e-10)
    assert abs(residuals.sum()) < 1e-10


def test_three_points_on_a_line():
    model = LinearRegressor(0).fit([[1.0], [2.0], [3.0]], [1.0, 2.0, 3.0])
    assert_allclose(stack_coefficients(model), [0, 1], atol=1e-14)


def test_more_columns_than_rows_gives_the_least_norm(generate_data):
    x, y = generate_data(12, 40)
    expected = np.linalg.pinv((x - x.mean(axis=0)) / x.std(axis=0)) @ (y - y.mean())
    assert_allclose(LinearRegressor(0).fit(x, y).coef_ * x.std(axis=0), expected, atol=1e-10)


def test_a_column_near_2e14_keeps_its_slope_and_its_predictions():
    random = np.random.default_rng(0)
    small = np.round(32 * random.normal(size=200)) / 32
    y = 3 * small + random.normal(size=200)
    slope, intercept = np.polyfit(small, y, 1)
    model = LinearRegressor(0).fit(2e14 + small[:, None], y)
    assert model.coef_[0] == pytest.approx(slope, rel=1e-12)
    assert_allclose(model.predict(2e14 + small[:, None]), intercept + slope * small, atol=1e-10)


def test_float32_of_very_different_scales_gives_the_float64_solution(generate_data):
    x, y = generate_data(500_000, 4)
    scales = np.array([1e-12, 1, 1e4, 1e12])
    x = (x * scales).astype(np.float32)
    expected = np.linalg.lstsq(np.c_[np.ones(len(x)), x / scales], y)[0] / np.r_[1, scales]
    assert_allclose(stack_coefficients(LinearRegressor(0).fit(x, y)), expected, rtol=1e-9)


def test_a_nonuniform_penalty_on_very_different_scales(generate_data):
    x, y = generate_data(100, 4)
    scales = np.array([1e-6, 1, 1e5, 1e10])
    stacked = np.vstack([(x - x.mean(axis=0)) / 10, np.diag(np.sqrt(0.1) / scales)])
    q, r = np.linalg.qr(stacked)
    expected = np.linalg.solve(r, q[:100].T @ y / 10) / scales
    model = LinearRegressor(0.1, standardize=False).fit(x * scales, y)
    assert_allclose(model.coef_, expected, rtol=1e-8)


def test_overflow_names_the_column(generate_data):
    x, y = generate_data(30, 3)
    with pytest.raises(FitError, match='squares of "x1" overflow'):
        LinearRegressor().fit(x * [1, 1e200, 1], y)
    with pytest.raises(FitError, match="squares of the target overflow"):
        LinearRegressor().fit(x, y * 1e200)
