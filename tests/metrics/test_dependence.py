import numpy as np
import pytest
from scipy import stats

from foldwise.metrics.dependence import compute_scaled_xi

X, NOISE, OTHER = np.random.default_rng(0).normal(size=(3, 2000))


def test_numbers_match_chatterjees_xi():
    target = X**2 + 0.3 * NOISE
    expected = [stats.chatterjeexi(column, target).statistic for column in (X, OTHER)]
    assert compute_scaled_xi([X, OTHER], target, classes=False) == pytest.approx(
        expected, abs=0.003
    )


def test_a_relabeled_target_scores_one_and_a_constant_scores_zero():
    target = np.digitize(X, [-1, 2]).astype(float)
    scores = compute_scaled_xi([(target + 1) % 3, np.zeros(2000)], target, classes=True)
    assert scores == pytest.approx([1, 0], abs=0.06)


def test_two_positives_are_too_few_for_a_score():
    target = (X[:20] >= np.sort(X[:20])[-2]).astype(float)
    assert compute_scaled_xi([X[:20]], target, classes=True) == [0]
