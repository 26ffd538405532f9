"""A network's progress reports and deadline, on a clock that advances with each report."""

from dataclasses import replace

import numpy as np
import pytest

import foldwise as fw
from foldwise.compute.cpu.backend import CpuBackend
from foldwise.errors import TimeLimitError

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 3))
Y = X[:, 0] * X[:, 1] + RANDOM.normal(size=400) / 10


@pytest.fixture
def fit_model(monkeypatch):
    """Return a function that returns the fitted model, its held-out scores and its reports."""
    fractions = []
    for module in ("nn.training", "estimators.mlp_base"):
        monkeypatch.setattr(f"foldwise.{module}.monotonic", lambda: len(fractions))

    def fit_model(deadline=None, **settings):
        fractions.clear()
        model = fw.MLPRegressor(hidden=(16,), epochs=30, learning_rate=0.02, **settings)
        data = model.prepare_dataset(X, Y, None, None, model.cv)
        held_out = model.fit_dataset(replace(data, progress=fractions.append, deadline=deadline))
        return model, held_out, list(fractions)

    return fit_model


def test_a_deadline_ends_training_with_the_best_epoch_so_far(fit_model):
    complete, _, _ = fit_model()
    model, held_out, _ = fit_model(deadline=10)
    assert model.curve_.epochs[-1] == 9
    np.testing.assert_array_equal(model.curve_.validation, complete.curve_.validation[:9])
    loss = np.mean((held_out.scores[0] - Y[held_out.row_indices]) ** 2) / 2
    assert loss == pytest.approx(model.curve_.validation.min(), rel=1e-4)


def test_a_refit_shares_the_time_with_the_folds(fit_model):
    model, _, fractions = fit_model(deadline=24, cv=[(np.arange(300), np.arange(300, 400))])
    assert len(fractions) <= 24
    assert model.epochs_ == model.curve_.validation.argmin() + 1 > 1


def test_a_long_epoch_reports_progress_and_gives_the_same_bits(fit_model, monkeypatch):
    expected, _, epoch_fractions = fit_model()
    monkeypatch.setattr(CpuBackend, "MAX_SCAN_COST", 500_000)
    model, _, fractions = fit_model(deadline=1e9)
    np.testing.assert_array_equal(model.ensemble_.weights, expected.ensemble_.weights)
    assert len(fractions) > 2 * len(epoch_fractions)
    assert np.diff([0, *fractions, 1]).min() > -1e-12


@pytest.mark.parametrize("settings", [{}, {"stop_at": 20}])
def test_an_expired_deadline_gives_a_model_from_one_segment(fit_model, monkeypatch, settings):
    monkeypatch.setattr(CpuBackend, "MAX_SCAN_COST", 500_000)
    model, _, fractions = fit_model(deadline=-1, **settings)
    assert (model.epochs_, len(fractions)) == (1, 2)
    assert np.isfinite(model.predict(X)).all()


def test_the_progress_callback_can_cancel_the_fit():
    def cancel_fit(fraction):
        raise TimeLimitError("The time limit passed.")

    model = fw.MLPRegressor(hidden=(16,))
    with pytest.raises(TimeLimitError):
        model.fit_dataset(replace(model.prepare_dataset(X, Y, None, None, 5), progress=cancel_fit))
