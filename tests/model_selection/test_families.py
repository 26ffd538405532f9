"""The deviance, exposures and offsets in model selection and the diagnostics."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_poisson_deviance, mean_tweedie_deviance, r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import foldwise as fw
from foldwise.model_selection.validation import CrossValidation
from foldwise.preprocessing.offsets import attach_offsets
from tests.estimators.test_offsets import PEER_FAMILIES, generate_rows

X, Y, EXPOSURE = generate_rows()
FRAME = pd.DataFrame({"a": X[:, 0], "years": EXPOSURE, "b": X[:, 1]})
FOLDS = KFold(3)
POISSON = fw.LinearRegressor(0, family="poisson")


def predict_out_of_fold(model):
    fits = ((clone(model).fit(X[a], Y[a], exposure=EXPOSURE[a]), b) for a, b in FOLDS.split(X))
    return np.concatenate([fit.predict(X[rows], EXPOSURE[rows]) for fit, rows in fits])


@pytest.mark.parametrize(
    ("estimator", "inputs", "options"),
    [
        (POISSON, X, {"exposure": EXPOSURE}),
        (POISSON, X, {"offset": pd.Series(np.log(EXPOSURE)), "nested": True}),
        (POISSON, FRAME, {"exposure": "years"}),
        (POISSON, FRAME, {"exposure": "years", "nested": True}),
        (make_pipeline(StandardScaler(), POISSON), X, {"exposure": EXPOSURE}),
        (fw.Search(POISSON, {"alpha": [0]}), X, {"exposure": EXPOSURE}),
    ],
)
def test_the_default_risk_is_the_out_of_fold_deviance(estimator, inputs, options):
    risk = fw.estimate_risk(estimator, inputs, Y, cv=FOLDS, **options)
    assert risk.loss == "deviance"
    assert risk.estimate == pytest.approx(mean_poisson_deviance(Y, predict_out_of_fold(POISSON)))


def test_an_unknown_theta_is_that_of_the_fit_on_all_rows():
    model = fw.LinearRegressor(0, family="negative_binomial")
    theta = clone(model).fit(X, Y, exposure=EXPOSURE).theta_
    means = predict_out_of_fold(clone(model).set_params(theta=theta))
    expected = type(PEER_FAMILIES["negative_binomial"])(alpha=1 / theta).deviance(Y, means) / len(Y)
    for estimator in (model, fw.Search(model, {"alpha": [0]})):
        risk = fw.estimate_risk(estimator, X, Y, exposure=EXPOSURE, cv=FOLDS)
        assert risk.estimate == pytest.approx(expected, rel=1e-3)


def test_one_deviance_scores_every_power_and_family():
    tweedie = fw.LinearRegressor(0, family="tweedie")
    search = fw.Search(tweedie, {"power": [1.8, 1.2]}, FOLDS).fit(X, Y, exposure=EXPOSURE)
    for candidate in search.candidates_:
        means = predict_out_of_fold(clone(tweedie).set_params(**candidate.params))
        assert candidate.estimate == pytest.approx(mean_tweedie_deviance(Y, means, power=1.2))
    models = {"tweedie": tweedie, "poisson": POISSON}
    risk = fw.compare(models, X, Y, exposure=EXPOSURE, cv=FOLDS).risks["tweedie"]
    assert risk.estimate == pytest.approx(mean_poisson_deviance(Y, predict_out_of_fold(tweedie)))


def test_only_a_gaussian_model_changes_the_default_to_the_rmse():
    others = DummyRegressor(), fw.LinearRegressor(0)
    results = [fw.compare({"other": other, "poisson": POISSON}, X, Y) for other in others]
    assert [result.risks["poisson"].loss for result in results] == ["deviance", "rmse"]


@pytest.mark.parametrize("nested", [False, True])
def test_rows_of_zero_exposure_do_not_count(nested):
    model, mask = fw.LinearRegressor(0, family="gamma"), np.arange(len(Y)) % 10 > 0
    options = {"cv": FOLDS, "nested": nested}
    risk = fw.estimate_risk(model, X, (Y + 1) * mask, exposure=EXPOSURE * mask, **options)
    expected = fw.estimate_risk(model, X[mask], Y[mask] + 1, exposure=EXPOSURE[mask], **options)
    assert (risk.estimate, risk.high) == pytest.approx((expected.estimate, expected.high))


@pytest.mark.parametrize(
    "estimator",
    [
        POISSON,
        pytest.param(fw.MLPRegressor(family="poisson", epochs=3, hidden=8), marks=pytest.mark.slow),
    ],
)
def test_a_search_passes_the_exposure_on(estimator):
    search = fw.Search(estimator, {"random_state": [0, 1]}, FOLDS).fit(X, Y, exposure=EXPOSURE)
    best = search.best_estimator_
    assert_allclose(search.predict(X, exposure=EXPOSURE), EXPOSURE * best.predict(X, 1))
    assert_array_equal(search.predict_interval(X, exposure=2), best.predict_interval(X, exposure=2))
    expected = r2_score(Y, best.predict(X, EXPOSURE))
    assert search.score(X, Y, exposure=EXPOSURE) == pytest.approx(expected)


def test_diagnostics_agree_on_a_column_and_its_values():
    def diagnose(inputs, **options):
        importance = fw.permutation_importance(POISSON, inputs, Y, repeats=1, **options)
        curves = [
            fw.risk_curve(POISSON, inputs, Y, "alpha", [0, 1], **options),
            fw.learning_curve(POISSON, inputs, Y, (0.5, 1), **options),
        ]
        assert [result.loss for result in (importance, *curves)] == ["deviance"] * 3
        assert importance.columns == ["a", "b"]
        error = fw.bias_variance(POISSON, inputs, Y, resamples=2, **options).error
        risks = [risk for curve in curves for risk in curve.training + curve.validation]
        return [*risks, error, *(rise.estimate for rise in importance.rises)]

    values = diagnose(FRAME[["a", "b"]], exposure=EXPOSURE)
    assert_allclose(diagnose(FRAME, exposure="years"), values, rtol=1e-5)
    means = clone(POISSON).fit(X, Y, exposure=EXPOSURE).predict(X, EXPOSURE)
    assert values[0] == pytest.approx(mean_poisson_deviance(Y, means))


def test_rows_that_differ_in_exposure_are_not_copies():
    rows = np.repeat(np.arange(100), 3)
    for exposure, are_copies in ((EXPOSURE[rows], True), (EXPOSURE, False)):
        groups = CrossValidation.from_data(POISSON, X[rows], Y[rows], exposure=exposure).groups
        assert (groups is not None) == are_copies
        model = fw.LinearRegressor(family="poisson")
        inputs = attach_offsets(X[rows], exposure)
        blocks = model.prepare_dataset(inputs, Y[rows], None, None, 5).get_folds().block_indices
        assert (np.ptp(blocks.reshape(-1, 3), axis=1) == 0).all() == are_copies


def test_scikit_learn_routes_the_exposure_without_a_request():
    pipeline, means = make_pipeline(StandardScaler(), POISSON), predict_out_of_fold(POISSON)
    expected = [r2_score(Y[rows], means[rows]) for _, rows in FOLDS.split(X)]
    with sklearn.config_context(enable_metadata_routing=True):
        for estimator in (POISSON, pipeline, fw.Search(POISSON, {"alpha": [0]})):
            scores = cross_val_score(estimator, X, Y, cv=FOLDS, params={"exposure": EXPOSURE})
            assert_allclose(scores, expected, rtol=1e-5)
        search = GridSearchCV(pipeline, {"linearregressor__alpha": [0]}, cv=2)
        risk = fw.estimate_risk(search, X, Y, exposure=EXPOSURE, cv=FOLDS)
    assert risk.estimate == pytest.approx(mean_poisson_deviance(Y, means))


@pytest.mark.parametrize(
    ("estimator", "y", "options", "message"),
    [
        (Ridge(), Y, {"exposure": EXPOSURE}, "Ridge.fit takes no exposure"),
        (Ridge(), Y, {"loss": "deviance"}, "requires a foldwise regressor"),
        (fw.LinearClassifier(), Y > 2, {"offset": EXPOSURE}, "offset requires a regressor"),
        (POISSON, Y, {"exposure": -EXPOSURE}, "in row 1"),
        (POISSON, Y, {"exposure": "years"}, "which these rows lack"),
    ],
)
def test_invalid_arguments_are_named(estimator, y, options, message):
    with pytest.raises(fw.FoldwiseError, match=message):
        fw.estimate_risk(estimator, X, y, **options)


def test_a_negative_prediction_has_no_deviance():
    with pytest.raises(fw.FoldwiseError, match='use loss="rmse"'):
        fw.compare({"ridge": Ridge(), "poisson": POISSON}, X, Y)


@pytest.mark.slow
def test_a_poisson_regressor_passes_the_checks_of_scikit_learn():
    check_estimator(fw.LinearRegressor(0.01, family="poisson"), on_skip=None)
