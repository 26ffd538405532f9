import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.metrics import roc_auc_score

from foldwise.metrics import holdout
from foldwise.metrics.sampling_design import SamplingDesign


def estimate_mean(losses, **options):
    return holdout.compute_bootstrap_interval(
        losses, SamplingDesign.from_arrays(len(losses)), **options
    )


def estimate_auc(positives, negatives):
    target = np.repeat([1, 0], [len(positives), len(negatives)])
    return holdout.compute_delong_interval(
        np.r_[positives, negatives], target, SamplingDesign.from_arrays(len(target))
    )


def test_copies_in_a_group_count_once():
    losses = np.random.default_rng(0).exponential(size=80)
    copies = np.repeat(losses, 5)
    sampling = SamplingDesign.from_arrays(400, groups=np.repeat(np.arange(80), 5))
    grouped = holdout.compute_bootstrap_interval(copies, sampling)
    assert grouped.high == pytest.approx(estimate_mean(losses).high)
    rate = holdout.estimate_proportion(1.0 * (copies > 1), sampling)
    expected = stats.binomtest(int((losses > 1).sum()), 80).proportion_ci()
    assert (rate.low, rate.high) == pytest.approx(tuple(expected), abs=0.005)
    assert not rate.exact
    bound = holdout.compute_hoeffding_interval(0.5, sampling)
    assert bound.high - 0.5 == pytest.approx(np.sqrt(np.log(40) / 160))


def test_bootstrap_is_students_interval_on_normal_losses():
    losses = 10 + stats.norm.ppf((np.arange(60) + 0.5) / 60)
    interval, margin = estimate_mean(losses), stats.t.ppf(0.975, 59) * stats.sem(losses)
    assert (10 - interval.low, interval.high - 10) == pytest.approx((margin, margin), rel=0.07)


def test_bootstrap_covers_skewed_losses():
    samples = np.random.default_rng(0).chisquare(1, (1000, 40))
    covered = [interval.low <= 1 <= interval.high for interval in map(estimate_mean, samples)]
    assert 0.93 <= np.mean(covered) <= 0.98


def test_bootstrap_of_many_rows_has_the_normal_width_in_bounded_memory():
    losses = np.random.default_rng(0).exponential(size=500_000)
    tracemalloc.start()
    interval = estimate_mean(losses)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * losses.nbytes
    assert interval.high - interval.low == pytest.approx(2 * 1.96 * stats.sem(losses), rel=0.1)


def test_zero_losses_have_a_positive_upper_limit():
    assert estimate_mean(np.zeros(50)).high == np.inf
    assert estimate_mean(np.zeros(50), max_loss=1).high == pytest.approx(1 - 0.025 ** (1 / 50))


def test_one_large_loss_among_equal_ones_sets_no_upper_limit():
    assert estimate_mean(np.array([0.1] * 49 + [3.0])).high == np.inf


@given(st.lists(st.integers(0, 5), min_size=1, max_size=12))
def test_bootstrap_limits_contain_the_estimate_and_respect_the_loss_range(losses):
    interval = estimate_mean(np.array(losses, float), max_loss=5)
    assert 0 <= interval.low <= interval.estimate <= interval.high <= 5


def test_delong_matches_the_pairwise_definition_with_ties():
    random = np.random.default_rng(0)
    positives, negatives = random.normal(1, size=30).round(), random.normal(size=50).round()
    concordance = (np.sign(positives[:, None] - negatives) + 1) / 2
    standard_error = np.sqrt(
        concordance.mean(1).var(ddof=1) / 30 + concordance.mean(0).var(ddof=1) / 50
    )
    auc = roc_auc_score([1] * 30 + [0] * 50, [*positives, *negatives])
    interval = estimate_auc(positives, negatives)
    assert interval.estimate == pytest.approx(auc)
    margin = special.logit(interval.high) - special.logit(auc)
    assert margin == pytest.approx(
        stats.t.ppf(0.975, 29) * standard_error / (auc * (1 - auc)), rel=0.01
    )


def test_perfect_separation_has_a_lower_limit_below_one():
    interval = estimate_auc(np.arange(10.0) + 100, np.arange(40.0))
    assert (interval.low, interval.high) == pytest.approx((0.025 ** (1 / 10), 1))
