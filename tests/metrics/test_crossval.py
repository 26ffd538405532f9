from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.model_selection import RepeatedKFold

from foldwise.data.folds import Folds
from foldwise.metrics.crossval import (
    CrossValidationDesign,
    estimate_mean_loss,
    estimate_paired_difference,
)
from foldwise.metrics.instability import Instability
from foldwise.model_selection.splitting import make_folds

FOLD_INDICES = np.repeat(np.arange(5), 20)
FOLDS = Folds(FOLD_INDICES, ~np.eye(5, dtype=bool), np.eye(5, dtype=bool))
DESIGN = CrossValidationDesign.from_folds(FOLDS)
LOSSES = np.random.default_rng(0).exponential(size=100)


def test_risk_follows_the_formula():
    risk = estimate_mean_loss(LOSSES, DESIGN)
    m, h = LOSSES.mean(), stats.t.ppf(0.975, 99) * stats.sem(LOSSES) * 1.5
    expected = (m, m * np.exp(-h / m), m * np.exp(h / m))
    assert (risk.estimate, risk.low, risk.high) == pytest.approx(expected)
    assert not risk.exact


def test_a_zero_risk_has_an_upper_limit_only_for_a_bounded_loss():
    assert estimate_mean_loss(np.zeros(100), DESIGN).high == np.inf
    bounded = estimate_mean_loss(np.zeros(100), DESIGN, max_loss=1)
    assert bounded.high == pytest.approx(1 - 0.025 ** (1 / 100))


def test_repeated_folds_do_not_narrow_the_interval():
    folds = make_folds(RepeatedKFold(n_splits=5, n_repeats=4, random_state=0), 100)
    repeated = estimate_mean_loss(LOSSES[folds.entries[0]], CrossValidationDesign.from_folds(folds))
    assert repeated.high == pytest.approx(estimate_mean_loss(LOSSES, DESIGN).high)


def test_copies_in_a_group_count_once():
    folds = Folds(np.repeat(FOLD_INDICES, 3), FOLDS.train, FOLDS.valid)
    design = CrossValidationDesign.from_folds(folds, groups=np.repeat(np.arange(100), 3))
    grouped = estimate_mean_loss(np.repeat(LOSSES, 3), design)
    assert grouped.high == pytest.approx(estimate_mean_loss(LOSSES, DESIGN).high)
    assert grouped.method.endswith("by groups")


def test_weights_are_normalised_per_fold_unless_a_fold_is_one_row():
    weights = np.random.default_rng(1).uniform(size=100) * (1 + FOLD_INDICES) * 1e11
    by_fold = [
        np.average(LOSSES[k == FOLD_INDICES], weights=weights[k == FOLD_INDICES]) for k in range(5)
    ]
    assert CrossValidationDesign.from_folds(FOLDS, weights).sampling.compute_mean(
        LOSSES
    ) == pytest.approx(np.mean(by_fold))
    leave_one_out = CrossValidationDesign.from_folds(Folds.leave_one_out(100), weights)
    assert leave_one_out.sampling.compute_mean(LOSSES) == pytest.approx(
        np.average(LOSSES, weights=weights)
    )


def test_difference_uses_the_corrected_t_when_folds_disagree():
    difference = estimate_paired_difference(LOSSES + FOLD_INDICES, LOSSES, DESIGN)
    margin = 2.7764 * np.sqrt((1 / 5 + 1 / 4) * 2.5)  # t on 4 degrees of freedom
    assert (difference.estimate, difference.high) == pytest.approx((2, 2 + margin), rel=1e-4)
    assert "Nadeau-Bengio" in difference.method


def test_difference_uses_the_row_level_margin_when_fold_means_are_equal():
    differences = np.tile([1.0, -1.0], 50)
    difference = estimate_paired_difference(LOSSES + differences, LOSSES, DESIGN)
    assert difference.high == pytest.approx(stats.t.ppf(0.975, 99) * stats.sem(differences) * 1.5)


def create_instability(losses, gaps):
    return Instability.from_losses(losses, losses - gaps, DESIGN.sampling)


def test_risk_with_instability_follows_the_formula():
    gaps = np.tile([0.3, -0.1], 50)
    risk = estimate_mean_loss(LOSSES, DESIGN, instability=create_instability(LOSSES, gaps))
    m, se, shared = LOSSES.mean(), stats.sem(LOSSES), 0.1 + 2 * gaps.var() / LOSSES.var()
    bias, tail = (0.1 / 10 / se) ** 2, (stats.kurtosis(LOSSES, fisher=False) ** 2 + 100) / 400
    lower, upper = (
        stats.t.ppf(0.975, 99) * se * np.sqrt(1 + 1.25 * (shared + u)) for u in (bias, tail)
    )
    assert (risk.low, risk.high) == pytest.approx((m * np.exp(-lower / m), m * np.exp(upper / m)))


def test_an_interpolating_model_has_the_widest_intervals():
    instability, other = create_instability(LOSSES, LOSSES), LOSSES[::-1] + FOLD_INDICES
    risk = estimate_mean_loss(LOSSES, DESIGN, instability=instability)
    assert risk == estimate_mean_loss(LOSSES, DESIGN)
    paired = instability.subtract(create_instability(other, other))
    difference = estimate_paired_difference(LOSSES, other, DESIGN, instability=paired)
    assert difference == estimate_paired_difference(LOSSES, other, DESIGN)


def test_instability_that_two_models_share_cancels_in_their_difference():
    other = LOSSES + np.tile([1.0, -1.0], 50)
    paired = create_instability(other, LOSSES).subtract(create_instability(LOSSES, LOSSES))
    difference = estimate_paired_difference(other, LOSSES, DESIGN, instability=paired)
    expected = stats.t.ppf(0.975, 99) * stats.sem(other - LOSSES) * np.sqrt(1 + 1.25 * 0.2)
    assert difference.high == pytest.approx(expected)


def test_identical_losses_have_a_difference_of_zero():
    instability = create_instability(LOSSES, 0.1 * LOSSES)
    paired = instability.subtract(instability)
    difference = estimate_paired_difference(LOSSES, LOSSES, DESIGN, instability=paired)
    assert (difference.low, difference.high) == (0, 0)


def test_equal_predicted_classes_do_not_prove_equal_error_rates():
    errors = 1.0 * (np.arange(100) < 5)
    interval = estimate_paired_difference(errors, errors, replace(DESIGN, has_step_loss=True))
    assert stats.binom.pmf(0, 100, interval.high) == pytest.approx(0.05)
    assert interval.low == -interval.high
