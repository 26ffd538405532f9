"""Weights and groups reach the parts of scikit-learn's meta-estimators."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import AdaBoostRegressor, StackingRegressor, VotingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import foldwise as fw

RANDOM = np.random.default_rng(0)
X, WEIGHTS, GROUPS = RANDOM.normal(size=(60, 2)), RANDOM.lognormal(size=60), np.arange(60) // 3
Y = X[:, 0] ** 2 + X[:, 1]
OLS, GRID = LinearRegression(), {"fit_intercept": [True]}
PIPELINE = make_pipeline(StandardScaler(), OLS)


@pytest.fixture(params=[False, True], ids=["without routing", "with routing"])
def routing(request):
    with sklearn.config_context(enable_metadata_routing=request.param):
        yield


def estimate_weighted_risk(estimator):
    return fw.estimate_risk(estimator, X, Y, sample_weight=WEIGHTS, groups=GROUPS, cv=2).estimate


@pytest.mark.parametrize(
    "estimator",
    [
        PIPELINE,
        VotingRegressor([("a", OLS), ("b", "drop"), ("c", TransformedTargetRegressor())]),
        TransformedTargetRegressor(PIPELINE, transformer=StandardScaler()),
        GridSearchCV(OLS, GRID, cv=GroupKFold(2)),
        make_pipeline(StandardScaler(), GridSearchCV(OLS, GRID, cv=GroupKFold(2))),
        GridSearchCV(PIPELINE, {"linearregression__fit_intercept": [True]}, cv=GroupKFold(2)),
    ],
)
def test_a_wrapper_of_least_squares_has_its_weighted_risk(routing, estimator):
    assert estimate_weighted_risk(estimator) == pytest.approx(estimate_weighted_risk(OLS))


@pytest.mark.parametrize(
    "estimator",
    [
        StackingRegressor([("a", OLS)], OLS),
        make_pipeline(StandardScaler(), AdaBoostRegressor(n_estimators=3, random_state=0)),
    ],
)
def test_a_search_refits_with_the_weights(routing, estimator):
    actual = fw.Search(estimator, {}, cv=2).fit(X, Y, WEIGHTS).predict(X)
    keywords = [f"{name}__sample_weight" for name, _ in getattr(estimator, "steps", [])]
    with sklearn.config_context(enable_metadata_routing=False):
        model = sklearn.clone(estimator)
        model.fit(X, Y, **dict.fromkeys(keywords or ["sample_weight"], WEIGHTS))
    assert_array_equal(actual, model.predict(X))


def test_explicit_requests_decide():
    with sklearn.config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        pipeline = make_pipeline(scaler, LinearRegression().set_fit_request(sample_weight=True))
        voting = VotingRegressor([("a", pipeline)])
        assert estimate_weighted_risk(voting) == pytest.approx(estimate_weighted_risk(OLS))
        best = fw.Search(pipeline, {}).fit(X, Y, WEIGHTS, GROUPS).best_estimator_
    assert best[0].mean_ == pytest.approx(X.mean(axis=0))


@pytest.mark.parametrize(
    "estimator",
    [
        VotingRegressor([("a", OLS), ("b", KNeighborsRegressor())]),
        GridSearchCV(make_pipeline(StandardScaler(), KNeighborsRegressor()), {}),
        TransformedTargetRegressor(make_pipeline(StandardScaler(), KNeighborsRegressor())),
    ],
)
def test_weights_that_a_part_would_ignore_are_rejected(estimator):
    with pytest.raises(fw.FoldwiseError, match="takes no sample_weight"):
        estimate_weighted_risk(estimator)


def test_a_splitter_gets_the_target_of_a_regressor():
    targets = []

    class RecordingSplitter(KFold):
        def split(self, X, y, groups):
            targets.append(y)
            return super().split(X)

    fw.estimate_risk(OLS, X, Y, cv=RecordingSplitter())
    fw.LinearRegressor(cv=RecordingSplitter()).fit(X, Y)
    assert_array_equal(targets, [Y, Y])
