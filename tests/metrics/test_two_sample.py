import numpy as np
import pytest
from scipy import stats

from foldwise.metrics.holdout import compare_independent_losses
from foldwise.metrics.interval import Interval
from foldwise.metrics.two_sample import combine_scores, compute_increase_scores


@pytest.mark.parametrize(
    ("counts", "max_ratio"),
    [
        ((250, 512, 310, 500), 1.1),
        ((0, 200, 40_000, 10**6), 1.1),
        ((2, 30, 9, 12), 2),
        ((3, 10**5, 2, 10), 20),
        ((29, 30, 5000, 5000), 5),
    ],
)
def test_the_tail_of_a_score_is_near_or_above_fishers_exact_p_value(counts, max_ratio):
    first, first_total, second, second_total = counts
    table = [[second, second_total - second], [first, first_total - first]]
    expected = stats.fisher_exact(table, alternative="greater").pvalue
    (score,) = compute_increase_scores(*np.array(counts, float)[:, None])
    assert expected / 2 < stats.norm.sf(score) < expected * max_ratio


def test_a_decrease_or_an_empty_set_has_the_p_value_one():
    scores = compute_increase_scores(*np.array([[50, 100, 10, 100], [0, 100, 0, 100]], float).T)
    assert scores.tolist() == [0, 0] and combine_scores(scores, 2) == 1


def test_scores_combine_as_the_smallest_benjamini_hochberg_p_value():
    p_values = np.array([0.02, 0.011, 0.012, 0.4])
    expected = stats.false_discovery_control(p_values).min()
    assert combine_scores(stats.norm.isf(p_values), 4) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("estimate", "verdict"), [(15.1, "worse"), (14.9, "too close to call"), (4.9, "better")]
)
def test_the_margins_of_independent_losses_add_in_quadrature(estimate, verdict):
    new, old = Interval(estimate, estimate - 3, estimate + 3, ""), Interval(10, 6, 14, "")
    difference = compare_independent_losses({"new": new, "old": old})
    assert (difference.low, difference.high) == pytest.approx((estimate - 15, estimate - 5))
    assert difference.verdict == verdict
