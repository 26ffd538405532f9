import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.linear_model import LogisticRegression

from foldwise import FoldwiseError, FoldwiseWarning, LinearClassifier
from foldwise.errors import FitError
from tests.linear.solver_options import fit_with_options


def compute_max_gradient(model, x, y, weights=None):
    """Return the objective's largest derivative in an intercept or a standardized coefficient."""
    weights = np.ones(len(x)) if weights is None else weights
    residuals = model.predict_proba(x) - (y[:, None] == model.classes_)
    residuals = residuals[:, -len(model.coef_) :].T * weights / weights.sum()
    x = x - np.average(x, axis=0, weights=weights)
    scales = np.sqrt(np.average(x**2, axis=0, weights=weights))
    penalty = model.alpha_ * model.coef_ * (scales if model.standardize else 1 / scales)
    return max(abs(residuals @ x / scales + penalty).max(), abs(residuals.sum(axis=1)).max())


@pytest.mark.parametrize("name", ["saheart", "saheart_stepwise", "default", "hsb2_multinomial"])
def test_published_fits(load_reference_fit, name):
    case, table = load_reference_fit(name)
    x = table[case["features"]]
    x = x.assign(income=x["income"] / 1000) if name == "default" else x
    model = LinearClassifier(0).fit(x, table[case["target"]])
    actual = pd.DataFrame(model.coef_, columns=model.terms_).assign(intercept=model.intercept_)
    for column, level in case["model"]["reference_levels"].items():
        base = actual[f"{column}[{level}]"].copy()
        for term in actual.filter(like=f"{column}["):
            actual[term] -= base
        actual["intercept"] += base
    actual = actual[[term.removesuffix("/1000") for term in case["terms"]]].to_numpy()
    actual = actual[0] if len(actual) == 1 else actual[1:] - actual[0]
    assert_allclose(actual, case["coefficients"], 0, case["abs_tolerance"])


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize(
    ("alpha", "intercept", "standardize"),
    [(0, True, True), (1e-3, True, True), (0.1, True, False), (1e-2, False, True)],
)
def test_agrees_with_scikit_learn(generate_data, class_count, alpha, intercept, standardize):
    x, y = generate_data(700, 6, class_count)
    scales = x.std(axis=0) if standardize else 1
    model = LinearClassifier(alpha, fit_intercept=intercept, standardize=standardize).fit(x, y)
    peer = LogisticRegression(
        alpha=alpha * len(x),
        fit_intercept=intercept,
        solver="newton-cholesky",
        tol=1e-13,
    ).fit(x / scales, y)
    assert_allclose(model.coef_ * scales, peer.coef_, atol=1e-7)
    assert_allclose(model.intercept_, peer.intercept_, atol=1e-7)
    assert_allclose(model.predict_proba(x), peer.predict_proba(x / scales), rtol=1e-6)


@given(
    seed=st.integers(0, 10**6),
    shape=st.sampled_from([(12, 30), (80, 5)]),
    class_count=st.sampled_from([2, 3]),
    alpha=st.sampled_from([1e-7, 1e-3, 10]),
    standardize=st.booleans(),
)
def test_the_gradient_vanishes(generate_data, seed, shape, class_count, alpha, standardize):
    x, y = generate_data(*shape, class_count, seed)
    weights = np.random.default_rng(seed).exponential(size=len(x))
    model = LinearClassifier(alpha, standardize=standardize).fit(x, y, weights)
    assert compute_max_gradient(model, x, y, weights) < 1e-8


@pytest.mark.parametrize("class_count", [2, 3])
def test_a_hessian_from_a_sample_that_misses_rare_columns_changes_nothing(
    generate_data, class_count
):
    x, y = generate_data(80_000, 6, class_count)
    x[:, :3] = 0
    for column in range(3):
        x[np.flatnonzero(y == 0)[column :: len(x) // 8], column] = 1
        x[np.flatnonzero(y == 1)[column], column] = 1
    assert compute_max_gradient(LinearClassifier(1e-8).fit(x, y), x, y) < 1e-8


@pytest.mark.parametrize("class_count", [2, 3])
def test_heavy_tailed_columns_and_weights_converge_at_a_tiny_alpha(class_count):
    random = np.random.default_rng(0)
    x, y = random.standard_cauchy(size=(15, 20)), np.arange(15) % class_count
    weights = random.lognormal(0, 2, size=15)
    assert compute_max_gradient(LinearClassifier(1e-10).fit(x, y, weights), x, y, weights) < 1e-8


@pytest.mark.parametrize("parameters", [{}, {"alpha": 1e-6, "standardize": False}])
def test_unscaled_breast_cancer_converges(parameters):
    x, y = load_breast_cancer(return_X_y=True)
    assert compute_max_gradient(LinearClassifier(**parameters).fit(x, y), x, y) < 1e-8


def test_a_constant_column_gives_the_class_frequencies():
    model = LinearClassifier(0).fit(np.zeros((5, 1)), [1, 1, 0, 0, 1])
    assert_allclose(model.predict_proba([[0.0]]), [[0.4, 0.6]])


def test_the_type_of_the_target_does_not_matter(generate_data):
    x, y = generate_data(100, 3, 2)
    targets = (y, y == 1, np.where(y, "yes", "no"))
    first, *others = (LinearClassifier().fit(x, target) for target in targets)
    assert [model.classes_[1] for model in others] == [True, "yes"]
    assert all((model.coef_ == first.coef_).all() for model in others)


def test_quasi_complete_separation_names_its_column(load_reference_fit):
    case, table = load_reference_fit("endometrial_separation")
    with pytest.raises(FitError, match=r'^Column "NV" separates the classes'):
        LinearClassifier(0).fit(table[case["features"]], table["HG"])
    subset = table[table["NV"] == 0]
    model = LinearClassifier(0).fit(subset[["PI", "EH"]], subset["HG"])
    assert_allclose(np.r_[model.intercept_, model.coef_[0]], case["coefficients"], 0, 1e-5)


@pytest.mark.parametrize("row_count", [30, 20_000])
def test_complete_separation_names_its_columns(row_count):
    x = np.random.default_rng(0).normal(size=(row_count, 3))
    with pytest.raises(FitError, match=r'^Columns "x[02]", "x[02]" separate'):
        LinearClassifier(0).fit(x, x[:, 0] > x[:, 2])


def test_a_rare_level_of_one_class_is_separation(generate_data):
    x, y = generate_data(20_000, 2, 2)
    town = np.where(x[:, 1] > np.median(x[:, 1]), "north", "south")
    town[np.flatnonzero(y)[:3]] = "isle"
    with pytest.raises(FitError, match=r'^Column "town\[isle\]" separates'):
        LinearClassifier(0).fit(pd.DataFrame({"x": x[:, 0], "town": town}), y)


def test_separation_among_several_classes():
    with pytest.raises(FitError, match="separate"):
        LinearClassifier(0).fit(*load_iris(return_X_y=True))
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 2))
    with pytest.raises(FitError, match=r'"x0" separates'):
        LinearClassifier(0).fit(x, 2 * (x[:, 0] > 0) + random.integers(2, size=200))


@pytest.mark.parametrize("outlier", [1e3, 1e7])
def test_a_correctly_classified_outlier_is_not_separation(generate_data, outlier):
    x, y = generate_data(200, 3, 2)
    expected = LinearClassifier(0).fit(x, y).coef_
    outlier_row = np.sign(expected) * [outlier, 0, 0]
    model = LinearClassifier(0).fit(np.vstack([x, outlier_row]), np.r_[y, 1])
    assert_allclose(model.coef_, expected, rtol=1e-5)


def test_a_failed_alpha_is_reported_and_never_selected():
    x = np.arange(20.0)[:, None]
    with pytest.warns(FoldwiseWarning, match='alpha=0 failed. Column "x0" separates'):
        model = LinearClassifier([0, 0.1, 1]).fit(x, x[:, 0] > 9)
    assert model.alpha_ == 0.1
    assert np.isnan(model.path_.risks).tolist() == [False, False, True]


def test_a_failed_degree_is_reported_and_never_selected():
    x = np.linspace(-1, 1, 40)[:, None]
    with pytest.warns(FoldwiseWarning, match=r'degree=2 failed. Column "x0\^2" separates'):
        assert LinearClassifier(0, degree=(1, 2)).fit(x, abs(x[:, 0]) > 0.5).degree_ == 1


@pytest.mark.parametrize("solver", ["newton_cholesky", "subsampled_hessian", "proximal_gradient"])
def test_an_unconverged_fit_raises(generate_data, solver):
    x, y = generate_data(100, 3, 2)
    with pytest.raises(FitError, match="did not converge"):
        fit_with_options(LinearClassifier(1e-3), x, y, solver=solver, max_iterations=2)


def test_too_many_coefficients_raise(generate_data):
    with pytest.raises(FoldwiseError, match="alpha=0 allows 4,000 coefficients"):
        LinearClassifier(0).fit(*generate_data(200, 100, 50))
