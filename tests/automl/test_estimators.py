import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils.estimator_checks import parametrize_with_checks

import foldwise as fw

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 2))
Y = X[:, 0] + X[:, 1] ** 2 + RANDOM.normal(size=200)
MODELS = "linear,polynomial,ensemble"


def test_a_regressor_predicts_and_saves_its_selected_model(tmp_path):
    model = fw.AutoRegressor(models=MODELS).fit(X, Y)
    comparison = model.comparison_
    assert comparison.chosen == min(comparison.candidates, key=lambda c: c.risk.estimate).name
    fw.save(model, tmp_path / "model")
    for other in (model.best_estimator_, fw.load(tmp_path / "model"), clone(model).fit(X, Y)):
        np.testing.assert_array_equal(other.predict(X), model.predict(X))
        np.testing.assert_array_equal(other.predict_interval(X), model.predict_interval(X))
    assert is_regressor(model) and "theta" not in model.get_params()


def test_a_classifiers_cost_is_saved(tmp_path):
    model = fw.AutoClassifier(models=MODELS).fit(X, np.where(Y > 1, "yes", "no")).set_cost(4)
    fw.save(model, tmp_path / "model")
    expected = np.where(model.predict_proba(X)[:, 1] > 0.2, "yes", "no")
    assert (
        model.predict(X).tolist() == fw.load(tmp_path / "model").predict(X).tolist() == [*expected]
    )
    assert is_classifier(model)


def test_an_exposure_selects_a_family_with_the_log_link():
    exposure = np.random.default_rng(1).uniform(0, 2, 200)
    exposure[0] = 0
    counts = np.random.default_rng(2).poisson(exposure * np.exp(X[:, 0]))
    model = fw.AutoRegressor(models=MODELS).fit(X, counts, exposure=exposure)
    assert model.family_.name == "poisson"
    np.testing.assert_allclose(model.predict(X, exposure=2), 2 * model.predict(X, exposure=1))


def test_a_non_negative_target_has_no_negative_prediction():
    model = fw.AutoRegressor(models="linear").fit(X, 10 + 3 * X[:, 0] + X[:, 1] / 10)
    assert model.predict([[-5, 0]]).tolist() == [0]


def test_a_sparse_matrix_reaches_the_candidates_that_need_an_array():
    model = fw.AutoRegressor(models="linear,trees,ensemble", preset="fast", cv=2, n_jobs=1)
    expected = clone(model).fit(X, Y).predict(X)
    matrix = sparse.csr_array(X)
    np.testing.assert_allclose(model.fit(matrix, Y).predict(matrix), expected, atol=1e-5)
    assert not model.comparison_.not_fitted


def test_a_table_without_a_usable_column_selects_the_baseline():
    table = {"id": [f"C{row:04}" for row in range(200)]}
    with pytest.warns(fw.FoldwiseWarning, match="an identifier"):
        model = fw.AutoRegressor(models="linear").fit(table, Y)
    np.testing.assert_allclose(model.predict(table), Y.mean())


@pytest.mark.parametrize("ignored_value", [0, -1])
def test_the_family_accepts_the_target_of_a_row_of_weight_zero(ignored_value):
    weights = np.arange(200) >= 20
    target = np.where(weights, np.exp(X[:, 0] / 2 + Y / 20), ignored_value)
    model = fw.AutoRegressor(models="linear").fit(X, target, weights.astype(float))
    assert model.family_.target_range.contains(target).all()
    assert model.score(X[20:], target[20:]) > 0.5


def test_a_target_of_only_zeros_is_predicted_as_zero():
    assert not fw.AutoRegressor(models="linear").fit(X, np.zeros(200)).predict(X).any()


def test_several_targets_accept_an_exposure_and_an_estimated_theta():
    random = np.random.default_rng(1)
    counts = random.poisson(10 * np.exp(X / 2) * random.gamma(2, 0.5, X.shape))
    model = fw.AutoRegressor(models="linear").fit(X, counts, exposure=np.full(200, 10))
    np.testing.assert_allclose(model.predict([[0, 0]], exposure=1), [[1, 1]], rtol=0.2)
    model = fw.AutoRegressor(models="linear", family="negative_binomial").fit(X, counts)
    assert model.theta_ == pytest.approx(2, rel=0.3)


def test_a_search_over_it_saves_the_selected_model(tmp_path):
    search = fw.Search(fw.AutoRegressor(cv=2), {"models": ["linear", "polynomial"]}, cv=2).fit(X, Y)
    fw.save(search, tmp_path / "model")
    np.testing.assert_array_equal(fw.load(tmp_path / "model").predict(X), search.predict(X))


def test_its_risk_comes_from_nested_folds():
    model, folds = fw.AutoRegressor(models=MODELS), np.arange(200) % 2 == 0
    splits = [(np.flatnonzero(mask), np.flatnonzero(~mask)) for mask in (folds, ~folds)]
    errors = [clone(model).fit(X[a], Y[a]).predict(X[b]) - Y[b] for a, b in splits]
    risk = fw.estimate_risk(model, X, Y, cv=splits)
    assert risk.estimate == pytest.approx(np.sqrt(np.mean(np.square(errors))))


@pytest.mark.slow
def test_the_default_gives_the_same_bits_on_any_number_of_threads(tmp_path):
    for n_jobs in (1, 2):
        model = fw.AutoRegressor(n_jobs=n_jobs).fit(X, Y)
        np.save(tmp_path / f"{n_jobs}.npy", model.predict(X))
    assert (tmp_path / "1.npy").read_bytes() == (tmp_path / "2.npy").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "quick"}, "preset must be one of fast, default, best, not 'quick'"),
        ({"prefer": "small"}, "prefer must be one of accurate, simple"),
        ({"time_limit": 0}, "positive number of seconds, not 0"),
        ({"time_limit": "5"}, "positive number of seconds"),
        ({"models": "forest"}, 'no model "forest"'),
        ({"models": "trees", "trees": False}, "leaves none"),
        ({"models": 3}, "models must be names"),
        ({"trees": "no"}, "trees must be True, False or None, not 'no'"),
        ({"family": "normal"}, "normal"),
    ],
)
def test_invalid_parameters_are_refused(options, message):
    with pytest.raises(fw.FoldwiseError, match=message):
        fw.AutoRegressor(**options).fit(X, Y)


@pytest.mark.slow
@parametrize_with_checks(
    [
        estimator(models="linear,ensemble", cv=2)
        for estimator in (fw.AutoClassifier, fw.AutoRegressor)
    ],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{form}_data": "Repeated rows change the folds."
        for form in ("dense", "sparse")
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)
