import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_tweedie_deviance
from sklearn.model_selection import KFold, cross_val_predict

import foldwise as fw
from foldwise.losses import Bernoulli, Gamma, Gaussian, NegativeBinomial, Poisson, Tweedie
from foldwise.metrics.definitions import METRICS, Metric, create_deviance_metric, get_default_metric


def compute_fourth_power_errors(values, target, weights):
    return ((values - target) ** 4).mean(axis=1)


def test_a_new_metric_needs_one_function_and_one_registry_line(monkeypatch):
    metric = Metric("quartic", "values", compute_fourth_power_errors, "sqrt")
    monkeypatch.setitem(METRICS, metric.name, metric)
    X, y = np.random.default_rng(0).normal(size=(2, 100, 1))
    risk = fw.estimate_risk(fw.LinearRegressor(0), X, y.ravel(), loss="quartic", cv=KFold(5))
    residuals = y - cross_val_predict(LinearRegression(), X, y, cv=KFold(5))
    assert risk.loss == "quartic"
    assert risk.estimate == pytest.approx(np.sqrt(np.mean(residuals**4)))


@pytest.mark.parametrize(
    ("family", "power"), [(Gaussian(), 0), (Poisson(), 1), (Tweedie(power=1.3), 1.3), (Gamma(), 2)]
)
def test_the_deviance_matches_scikit_learn(family, power):
    values, target = np.random.default_rng(0).gamma(2, size=(2, 50, 2))
    losses = create_deviance_metric(family).compute_losses(values, target, np.full(50, 0.02))
    expected = mean_tweedie_deviance(target.ravel(), values.ravel(), power=power)
    assert losses.mean() == pytest.approx(expected)


@pytest.mark.parametrize("family", [Poisson(), NegativeBinomial(), Tweedie(), Gamma()])
def test_a_mean_of_zero_has_a_finite_deviance_only_at_a_target_of_zero(family):
    target = np.array([[0.0], [1.0]])
    losses = create_deviance_metric(family).compute_losses(0 * target, target, np.full(2, 0.5))
    assert losses[0] == 0
    assert not np.isfinite(losses[1])


def test_the_default_metric_depends_on_the_family():
    names = [get_default_metric(family).name for family in (Gaussian(), Gamma(), Bernoulli())]
    assert names == ["rmse", "deviance", "log_loss"]
