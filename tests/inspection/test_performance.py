import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

from foldwise.inspection.performance import Performance

X, NOISE = np.random.default_rng(0).normal(size=(2, 1000))
WEIGHTS = np.random.default_rng(1).uniform(size=1000)


def test_regression_metrics_equal_scikit_learns():
    predictions, target = np.exp(X), np.exp(X + NOISE / 2)
    result = Performance.from_values(predictions, np.ones(1000), target, WEIGHTS)
    for actual, values in ((result.metrics, predictions), (result.baseline, np.ones(1000))):
        assert actual["r2"] == pytest.approx(
            metrics.r2_score(target, values, sample_weight=WEIGHTS)
        )
        assert actual["mae"] == pytest.approx(np.average(abs(target - values), weights=WEIGHTS))
        is_closer = abs(values / target - 1) < actual["percentage_error"]
        assert np.average(is_closer, weights=WEIGHTS) == pytest.approx(0.5, abs=0.003)


def test_bins_have_equal_exposure_and_hold_rates():
    exposure, rates = np.repeat([1.0, 4.0], [800, 200]), np.arange(1000.0)
    result = Performance.from_values(
        rates * exposure, exposure, 2 * rates * exposure, np.ones(1000), exposure
    )
    assert [b.fraction for b in result.bins] == pytest.approx([0.1] * 10)
    assert (result.bins[0].predicted, result.bins[-1].actual) == pytest.approx((79.5, 2 * 979.5))
    assert result.metrics["actual_to_predicted"] == pytest.approx(2)


def test_equal_predictions_share_a_bin():
    result = Performance.from_values(1.0 * (X > 0), 0 * X, NOISE, np.ones(1000))
    assert [b.predicted for b in result.bins] == [0, 1]


def test_binary_metrics_equal_scikit_learns():
    target, predicted = (X + NOISE > 1).astype(int), (X > 0.5).astype(int)
    result = Performance.from_classes(predicted, target, np.ones(1000), X)
    expected = {
        name: getattr(metrics, f"{name}_score")(target, predicted)
        for name in ("accuracy", "balanced_accuracy", "precision", "recall")
    }
    top = np.argsort(X)[-100:]
    expected |= {
        "auc": metrics.roc_auc_score(target, X),
        "lift": target[top].mean() / target.mean(),
    }
    assert result.metrics == pytest.approx(expected)
    assert result.baseline["accuracy"] == pytest.approx(1 - target.mean())
    assert result.bins[-1].predicted == pytest.approx(expit(X[top]).mean())
