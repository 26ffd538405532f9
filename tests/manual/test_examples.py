"""Each example runs, is linked from the manual, and demonstrates what it claims."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

PROJECT = Path(__file__).parents[2]


def check_coin(probability, p, likelihood, **_):
    assert probability == approx(3 / 5) == p[likelihood.argmax()]


def check_odds_logit_sigmoid(model, grid, probability, odds, factor, **_):
    assert probability == approx(model.predict_proba(grid)[:, 1])
    assert odds[10:] / odds[:-10] == approx(factor)


def check_least_squares(model, slopes, squares, log_likelihoods, summary, **_):
    assert squares.argmin() == log_likelihoods.argmax() == abs(slopes - model.coef_[0]).argmin()
    assert log_likelihoods.max() == approx(summary.log_likelihood, abs=0.01)


def check_overfitting(curve, errors, models, **_):
    assert (np.diff(curve.training) < 0).all()
    assert curve.validation[-1] > 2 * min(curve.validation)
    assert 3 * max(errors["ridge"], errors["lasso"]) < errors["no penalty"]
    assert np.count_nonzero(models["lasso"].coef_) < np.count_nonzero(models["ridge"].coef_)


def check_bias_variance(decompositions, **_):
    assert decompositions[1].bias > 3 * decompositions[3].bias
    assert decompositions[9].variance > 2 * decompositions[3].variance
    assert decompositions[3].error < min(decompositions[1].error, decompositions[9].error)


def check_hoeffding(simulated, bounds, violation_rate_one, violation_rate_all, **_):
    assert (simulated < bounds).all()
    assert violation_rate_all.max() < 0.05 < 0.5 < violation_rate_one[-1]


def check_train_validate_test(curve, alphas, error_rate, **_):
    assert alphas[0] < curve.chosen < alphas[-1]
    assert error_rate.high < 0.15


def check_gradient_descent(paths, loss, X, y, **_):
    batch, minibatch, online = (loss(*path) for path in paths.values())
    assert online[1] < minibatch[1] < batch[1]
    assert (np.diff(batch) < 0).all()
    assert (np.diff(online) > 0).any()
    start, rows = paths["batch"][:, 0], np.c_[X, np.ones(len(y))]
    gradient = rows.T @ (rows @ start - y) / len(y)
    assert paths["batch"][:, 1] == approx(start - 0.06 * gradient, rel=1e-5)


def check_untangling(line, network, X, y, **_):
    assert line.score(X, y) < 0.6 < 0.98 < network.score(X, y)


def check_own_layer(models, X, y, **_):
    assert models["Tanh"].score(X, y) < 0.9 < models["Wave"].score(X, y)


@pytest.mark.parametrize("script", sorted(PROJECT.glob("examples/*.py")), ids=lambda s: s.stem)
def test_an_example_demonstrates_its_claim(script):
    variables = runpy.run_path(str(script))
    globals()[f"check_{script.stem[3:]}"](**variables)
    assert all(ax.has_data() for ax in variables["figure"].axes)
    assert f"](../examples/{script.name})" in (PROJECT / "docs/examples.md").read_text("utf-8")
