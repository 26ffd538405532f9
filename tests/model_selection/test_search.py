import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin, clone, is_classifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline

import foldwise as fw

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(100, 20))
Y = X[:, 0] + RANDOM.normal(size=100)
FOLDS = KFold(4, shuffle=True, random_state=0)
ALPHAS = [0.001, 0.3, 100]


class ConstantRegressor(RegressorMixin, BaseEstimator):
    def __init__(self, value=0.0):
        self.value = value

    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.full(len(X), self.value)


@pytest.mark.parametrize(
    ("estimator", "scale"), [(Ridge(), 75), (fw.LinearRegressor(standardize=False), 1)]
)
def test_shared_and_per_fold_fits_match_grid_search(estimator, scale):
    reference = GridSearchCV(
        Ridge(), {"alpha": [75 * a for a in ALPHAS]}, cv=FOLDS, scoring="neg_mean_squared_error"
    ).fit(X, Y)
    search = fw.Search(estimator, {"alpha": [scale * a for a in ALPHAS]}, cv=FOLDS).fit(X, Y)
    actual = [candidate.estimate**2 for candidate in search.candidates_]
    assert actual == pytest.approx(-reference.cv_results_["mean_test_score"])
    assert search.best_params_ == {"alpha": scale * ALPHAS[reference.best_index_]}
    single_fit = clone(estimator).set_params(**search.best_params_).fit(X, Y)
    np.testing.assert_allclose(search.predict(X), single_fit.predict(X))
    assert search.risk_.estimate >= np.sqrt(min(actual))


def test_saving_a_search_saves_the_best_estimator_with_its_intervals(tmp_path):
    search = fw.Search(fw.LinearRegressor(), {"alpha": ALPHAS}).fit(X, Y)
    fw.save(search, tmp_path / "model")
    np.testing.assert_array_equal(
        fw.load(tmp_path / "model").predict_interval(X), search.predict_interval(X)
    )


@pytest.mark.parametrize(
    ("grid", "is_pipeline", "expected_fold_fit_count"),
    [
        ({"alpha": ALPHAS}, False, 0),
        ({"cv": [2, 3]}, False, 2 * 4),
        ({"model__l1_ratio": [0, 1]}, True, 2 * 4),
    ],
    ids=["shared", "per-fold", "pipeline"],
)
def test_only_the_best_candidate_fits_intervals(grid, is_pipeline, expected_fold_fit_count):
    has_intervals = []

    class RecordingRegressor(fw.LinearRegressor):
        def fit_dataset(self, data, held_out=None):
            held_out = super().fit_dataset(data, held_out)
            has_intervals.append(self.has_intervals)
            return held_out

    estimator = Pipeline([("model", RecordingRegressor())]) if is_pipeline else RecordingRegressor()
    fw.Search(estimator, grid, cv=FOLDS).fit(X, Y)
    assert has_intervals == [False] * expected_fold_fit_count + [True]


def test_a_pipelines_steps_can_be_searched_and_stay_unfitted():
    steps = [LogisticRegression(alpha=1e6), LogisticRegression(alpha=5)]
    search = fw.Search(Pipeline([("model", LogisticRegression())]), {"model": steps}).fit(X, Y > 0)
    assert is_classifier(search)
    assert search.best_params_["model"] is steps[1]
    assert not hasattr(steps[1], "coef_")
    assert search.predict_proba(X).shape == (100, len(search.classes_))


def test_a_candidate_that_predicts_nan_is_reported_and_not_selected():
    with pytest.warns(fw.FoldwiseWarning, match="1 candidate failed"):
        search = fw.Search(ConstantRegressor(), {"value": [np.nan, 5.0]}).fit(X, Y)
    assert search.best_params_ == {"value": 5.0}
    assert "not finite" in search.candidates_[0].failure
    with pytest.raises(fw.FoldwiseError, match="not finite"):
        fw.Search(ConstantRegressor(), {"value": [np.nan]}).fit(X, Y)


def test_nested_risk_is_that_of_the_whole_search():
    search = fw.Search(fw.LinearRegressor(), {"alpha": ALPHAS}, cv=FOLDS)
    residuals = [
        Y[valid] - clone(search).fit(X[train], Y[train]).predict(X[valid])
        for train, valid in FOLDS.split(X)
    ]
    risk = search.set_params(nested=True).fit(X, Y).risk_
    assert risk.estimate == pytest.approx(np.sqrt(np.mean(np.square(residuals))))
    assert risk.method.startswith("nested")


@pytest.mark.parametrize("grid", [{"alpah": [1]}, {"alpha": 1}, {"alpha": []}, [], 3])
def test_an_invalid_grid_raises(grid):
    with pytest.raises(fw.FoldwiseError, match="grid"):
        fw.Search(fw.LinearRegressor(), grid).fit(X, Y)
