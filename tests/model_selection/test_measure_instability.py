import numpy as np
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor

import foldwise as fw
from foldwise.model_selection.validation import CrossValidation

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(1200, 9))
Y = X[:, 0] + RANDOM.normal(size=1200)


def score_estimator(estimator, y=Y, nested=False, **options):
    validation = CrossValidation.from_data(estimator, X, y, **options)
    return validation, *validation.score_estimator(estimator, nested=nested)


def test_least_squares_has_the_gap_and_the_variance_of_its_theory():
    """With p coefficients and m training rows, both are 2p/m of their loss's mean or variance."""
    validation, _, instability = score_estimator(LinearRegression())
    assert instability.gaps.sum() == pytest.approx(2 * 10 / 960, rel=0.35)
    variance = validation.scoring.design.compute_variance_inflation(instability)
    assert variance == pytest.approx(2 * 10 / 960, rel=0.5)


def test_one_nearest_neighbour_has_no_training_loss():
    _, _, instability = score_estimator(KNeighborsRegressor(1))
    np.testing.assert_array_equal(instability.gaps, instability.losses)


@pytest.mark.parametrize("loss", ["log_loss", "error_rate", "auc"])
def test_scorers_and_per_fold_fits_give_the_same_instability(loss):
    options = {"loss": loss, "groups": np.arange(1200) // 3}
    *_, expected = score_estimator(LogisticRegression(alpha=0, tol=1e-9), Y > 0, **options)
    *_, instability = score_estimator(fw.LinearClassifier(0), Y > 0, **options)
    np.testing.assert_allclose(instability, expected, atol=1e-5)


def test_scorers_add_the_offset_and_skip_rows_of_exposure_zero():
    exposure = np.arange(1200) % 4 / 2
    counts = np.random.default_rng(0).poisson(exposure * np.exp(X[:, 0] / 2))
    model = fw.LinearRegressor(0, family="poisson")
    shared, nested = (
        score_estimator(model, counts, n, exposure=exposure)[2] for n in (False, True)
    )
    assert len(shared.weights) == 900
    np.testing.assert_allclose(shared, nested, atol=1e-5)


@pytest.mark.parametrize("options", [{"cv": 0.2}, {"time": np.arange(1200)}])
def test_instability_is_not_measured_without_overlapping_folds(options):
    assert score_estimator(DummyRegressor(), **options)[2] is None


def test_a_loss_that_is_not_finite_on_training_rows_gives_the_widest_interval():
    def compute_log_errors(y, prediction):
        with np.errstate(divide="ignore"):
            return np.log(abs(y - prediction))

    assert score_estimator(KNeighborsRegressor(1), loss=compute_log_errors)[2] is None


@pytest.mark.parametrize("nested", [False, True])
def test_estimate_risk_compare_and_search_narrow_the_interval_alike(nested):
    model = fw.LinearRegressor(0)
    validation, losses, _ = score_estimator(model)
    widest, risk = validation.scoring.estimate_risk(losses), fw.estimate_risk(model, X, Y)
    assert 1 / 1.5 < (risk.high - risk.low) / (widest.high - widest.low) < 1.15 / 1.5
    assert fw.compare({"a": model, "b": DummyRegressor()}, X, Y).risks["a"] == risk
    winner = fw.Search(model, {"alpha": [0, 100]}, nested=nested).fit(X, Y).risk_
    assert (winner.low, winner.high) == pytest.approx((risk.low, risk.high))
