from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax, logit, softmax

from foldwise.data.dataset import Dataset
from foldwise.data.features import Features
from foldwise.data.folds import OutOfFoldScores
from foldwise.losses import Gamma, Gaussian, Poisson, get_class_family
from foldwise.model_selection.ensembling import (
    Blend,
    combine_held_out,
    fit_blend,
    fit_fold_blends,
    fit_sharpness,
)
from foldwise.model_selection.splitting import make_folds

GAUSSIAN = Gaussian()
WEIGHTS = np.array([0.25, 0.75])


def make_held_out(target, member_scores, family=GAUSSIAN, cv=5, weights=None):
    folds = make_folds(cv, len(target))
    features = Features.from_numbers(np.zeros((len(target), 1)))
    data = Dataset(features, target[None], weights, family, lambda: folds)
    held_out = [OutOfFoldScores(*folds.entries, s[None, folds.entries[0]]) for s in member_scores]
    return data, [family] * len(held_out), held_out


@pytest.mark.parametrize(
    ("family", "member_family", "to_mean"),
    [
        (Gaussian(), Gaussian(), np.asarray),
        (Gaussian(), Gamma(), np.exp),
        (Poisson(), Poisson(), np.exp),
        (get_class_family(2), get_class_family(2), expit),
        (get_class_family(3), get_class_family(3), lambda s: softmax(s, axis=-2)),
    ],
)
def test_a_blend_averages_means(family, member_family, to_mean):
    scores = np.random.default_rng(0).normal(size=(2, family.output_count, 7))
    combined = Blend(family, [member_family] * 2, WEIGHTS).combine_scores(scores)
    expected = np.tensordot(WEIGHTS, to_mean(scores), 1)
    np.testing.assert_allclose(family.compute_mean(combined), expected)


def test_log_odds_stay_finite_where_probabilities_underflow():
    family, scores = get_class_family(2), np.array([[[1000.0]], [[2000.0]]])
    combined = Blend(family, [family] * 2, WEIGHTS).combine_scores(scores)
    assert combined.item() == pytest.approx(1000 - np.log(0.25))


def test_independent_errors_get_inverse_variance_weights():
    random = np.random.default_rng(0)
    y = random.normal(size=20_000)
    scores = [y + scale * random.normal(size=len(y)) for scale in (3**0.5, 1, 100)]
    np.testing.assert_allclose(
        fit_blend(*make_held_out(y, scores)).weights, [0.25, 0.75, 0], atol=0.02
    )


def test_row_weights_decide_between_members():
    y, is_first = np.zeros(200), np.arange(200) < 100
    arguments = make_held_out(y, [1.0 * is_first, 1.0 - is_first], weights=1.0 * is_first)
    assert fit_blend(*arguments).weights.tolist() == [0, 1]


@given(st.integers(0, 1000), st.integers(10, 60), st.floats(-8, 8))
def test_weights_are_a_distribution_that_ignores_the_unit(seed, row_count, exponent):
    y, *scores = np.random.default_rng(seed).normal(size=(4, row_count))
    weights, scale = fit_blend(*make_held_out(y, scores)).weights, 10**exponent
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    scaled = fit_blend(*make_held_out(scale * y, [scale * s for s in scores]))
    np.testing.assert_allclose(scaled.weights, weights)


@pytest.mark.parametrize("cv", [5, 0.5, "loo"])
def test_a_rows_target_does_not_affect_its_out_of_fold_score(cv):
    y, *scores = np.random.default_rng(1).normal(size=(6, 60))
    data, families, held_out = make_held_out(y, scores, cv=cv)
    changed = y.copy()
    changed[held_out[0].row_indices[0]] += 50
    before, after = (
        combine_held_out(
            fit_fold_blends(replace(data, target=t[None]), families, held_out), held_out
        )
        for t in (y, changed)
    )
    assert before.scores[0, 0] == after.scores[0, 0]
    assert (before.scores != after.scores).any()


def test_overconfident_log_odds_are_calibrated():
    random = np.random.default_rng(0)
    probabilities = random.uniform(0.02, 0.98, 20_000)
    y = 1.0 * (random.random(20_000) < probabilities)
    blend = fit_blend(*make_held_out(y, [1.5 * logit(probabilities)], get_class_family(2)))
    assert blend.sharpness == pytest.approx(1 / 1.5, abs=0.03)


def test_the_sharpness_minimizes_the_penalized_log_loss():
    random = np.random.default_rng(0)
    scores = random.normal(size=(3, 500))
    y = (1.4 * scores + random.gumbel(size=(3, 500))).argmax(axis=0)
    expected = minimize_scalar(
        lambda s: -log_softmax(s * scores, axis=0)[y, range(500)].mean() + 0.1 * (s - 1) ** 2 / 2
    ).x
    found = fit_sharpness(get_class_family(3), scores, 1.0 * y[None], np.full(500, 1 / 500), 0.1)
    assert found == pytest.approx(expected, abs=1e-4)
