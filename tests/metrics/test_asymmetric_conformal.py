import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from foldwise.losses import Gamma, NegativeBinomial, Poisson, Tweedie
from foldwise.metrics.asymmetric_conformal import AsymmetricConformal
from tests.losses.test_log_link_families import draw_tweedie

DISTRIBUTIONS = {
    "poisson": (Poisson(), stats.poisson),
    "negative_binomial": (NegativeBinomial(theta=2), lambda mean: stats.nbinom(2, 2 / (2 + mean))),
    "gamma": (Gamma(), lambda mean: stats.gamma(2, scale=mean / 2)),
}


def draw_scores(median_mean, row_count=20_000):
    return np.log(median_mean) + 0.75 * np.random.default_rng(0).normal(size=row_count)


def fit_distribution(name, scores):
    family, distribution = DISTRIBUTIONS[name]
    target = 1.0 * distribution(np.exp(scores)).rvs(random_state=1)
    return family, distribution, AsymmetricConformal.fit(family, scores, target)


@pytest.mark.parametrize("level", [0.8, 0.95])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_bounds_approach_the_true_quantiles_also_at_higher_exposures(name, level):
    family, distribution, conformal = fit_distribution(name, draw_scores(4))
    means = np.array([1.0, 4, 10, 400])
    low, high = conformal.compute_limits(family, np.log(means), level)
    true_low, true_high = distribution(means).interval(level)
    tolerances = 0.12 * (true_high - true_low) + (name != "gamma")
    assert (abs(np.array([low - true_low, high - true_high])) <= tolerances).all()
    assert (low > 0).all() if name == "gamma" else (np.r_[low, high] % 1 == 0).all()


def test_rare_counts_get_a_small_integer_and_scale_to_a_large_exposure():
    family, distribution, conformal = fit_distribution("poisson", draw_scores(0.03))
    low, high = conformal.compute_limits(family, np.array([-np.inf, *np.log([1e-3, 0.1, 100])]))
    assert_array_equal([low[:3], high[:3]], [[0, 0, 0], [0, 1, 1]])
    assert_allclose([low[3], high[3]], distribution(100).interval(0.95), atol=5)


@pytest.mark.parametrize(
    ("family", "draw_target"),
    [
        (Poisson(), lambda random, mean: 1.0 * random.negative_binomial(1.5, 1.5 / (1.5 + mean))),
        (Gamma(), lambda random, mean: mean * random.lognormal(-0.72, 1.2, len(mean))),
        (Tweedie(), lambda random, mean: draw_tweedie(random, mean, 1.2, 2.0)),
        (Tweedie(), lambda random, mean: draw_tweedie(random, mean, 1.5, 100.0)),
    ],
    ids=["overdispersed", "log-normal", "another power", "mostly zeros"],
)
def test_each_quintile_is_covered_with_a_width_near_the_true_one(family, draw_target):
    random, scores = np.random.default_rng(1), np.sort(draw_scores(4))
    conformal = AsymmetricConformal.fit(family, scores, draw_target(random, np.exp(scores)))
    low, high = conformal.compute_limits(family, scores[50::100])
    target = draw_target(random, np.exp(scores[50::100]).repeat(1000)).reshape(200, -1).T
    assert ((low <= target) & (target <= high)).mean(axis=0).reshape(5, -1).mean(1).min() > 0.93
    assert (high - low).mean() < 1.3 * np.diff(
        np.quantile(target, [0.025, 0.975], 0), axis=0
    ).mean()


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_too_few_rows_for_a_tail_give_the_whole_support(name):
    family, _, conformal = fit_distribution(name, draw_scores(4, row_count=38))
    assert_array_equal(conformal.compute_limits(family, np.zeros(1)), [[0], [np.inf]])
