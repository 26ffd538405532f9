"""The densities, shape estimates and offsets of the families with the log link."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

from foldwise.losses import Gamma, NegativeBinomial, Poisson, Tweedie
from foldwise.losses.offsets import bind_offset
from foldwise.losses.shape import fit_dispersion, fit_shape

FAMILIES = [Poisson(), NegativeBinomial(theta=2.5), Gamma(), Tweedie(power=1.3)]
MEANS, TARGET = np.array([0.2, 1.5, 4.0, 30.0]), np.array([0.0, 1.0, 7.0, 25.0])


def draw_tweedie(random, mean, power, dispersion):
    counts = random.poisson(mean ** (2 - power) / (dispersion * (2 - power)))
    scale = dispersion * (power - 1) * mean ** (power - 1)
    return random.gamma(counts * (2 - power) / (power - 1), scale)


def test_densities_agree_with_scipy():
    assert_allclose(
        Poisson().compute_log_density(MEANS, TARGET, 1), stats.poisson.logpmf(TARGET, MEANS)
    )
    expected = stats.nbinom.logpmf(TARGET, 2.5, 2.5 / (2.5 + MEANS))
    assert_allclose(FAMILIES[1].compute_log_density(MEANS, TARGET, 1), expected)
    expected = stats.gamma.logpdf(TARGET + 1, 1 / 0.4, scale=0.4 * MEANS)
    assert_allclose(Gamma().compute_log_density(MEANS, TARGET + 1, 0.4), expected)


@pytest.mark.parametrize("power", [1.2, 1.5, 1.8])
def test_the_tweedie_density_has_total_one_and_the_stated_moments(power):
    def compute_density(y):
        return np.exp(
            Tweedie(power=power).compute_log_density(np.array([2.0]), np.array([y]), 1.5)
        )[0]

    moments = [
        integrate.quad(lambda y, k=k: y**k * compute_density(y), 0, 200)[0] for k in range(3)
    ]
    assert_allclose(moments, [1 - compute_density(0.0), 2, 4 + 1.5 * 2**power], rtol=1e-6)


@pytest.mark.parametrize("theta", [0.01, 2.5, 1e12])
@pytest.mark.parametrize("count", [0, 3, 10**12])
def test_the_negative_binomial_loss_keeps_its_digits(theta, count):
    score = np.log(count + 1) + 0.5
    with localcontext(prec=60):
        y, shape, mean = Decimal(count), Decimal(theta), Decimal(score).exp()
        expected = y * ((y or 1) / mean).ln() + (y + shape) * ((mean + shape) / (y + shape)).ln()
    loss = NegativeBinomial(theta=theta).compute_loss(np.array([[score]]), np.array([[count]]))
    assert loss.item() == pytest.approx(float(expected), rel=1e-11)


@pytest.mark.parametrize("family", FAMILIES)
def test_extreme_scores_give_finite_values(family):
    scores, target = np.array([[-1e9, -800, 800, 1e9]]), np.full((1, 4), 1e9)
    assert (family.compute_loss(scores, target) > 100).all()
    for method in (family.compute_loss, family.compute_gradient, family.compute_hessian_weights):
        assert np.isfinite(method(scores, target)).all()


def test_theta_maximizes_the_likelihood():
    random = np.random.default_rng(0)
    mean, weights = random.uniform(1, 9, 500), random.uniform(0.5, 2, 500)
    y = random.negative_binomial(3, 3 / (3 + mean)).astype(float)
    expected = optimize.minimize_scalar(
        lambda theta: -weights @ stats.nbinom.logpmf(y, theta, theta / (theta + mean)),
        bounds=(0.1, 50),
        options={"xatol": 1e-9},
    ).x
    assert fit_shape(NegativeBinomial(), mean, y, weights).theta == pytest.approx(
        expected, rel=1e-5
    )
    underdispersed = mean.round()
    assert fit_shape(NegativeBinomial(), mean, underdispersed, weights).theta > 1e5


@pytest.mark.parametrize("power", [1.2, 1.7])
def test_the_power_and_dispersion_of_simulated_amounts_are_recovered(power):
    random = np.random.default_rng(0)
    mean, weights = random.lognormal(size=1000), np.ones(1000)
    y = draw_tweedie(random, mean, power, 2.0)
    family = fit_shape(Tweedie(), mean, y, weights)
    assert family.power == power
    assert fit_dispersion(family, mean, y, weights) == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize(
    ("family", "peer"),
    [
        (Poisson(), sm.families.Poisson()),
        (Gamma(), sm.families.Gamma(sm.families.links.Log())),
        (Tweedie(power=1.3), sm.families.Tweedie(var_power=1.3)),
    ],
)
def test_the_intercept_only_fit_with_an_offset_agrees_with_statsmodels(family, peer):
    offset = np.log(MEANS)
    bound, target = bind_offset(family, TARGET[None] + 1, offset)
    expected = sm.GLM(TARGET + 1, np.ones(4), peer, offset=offset).fit(tol=1e-13).params
    means = bound.compute_target_statistics(target).mean(axis=1)
    assert_allclose(bound.fit_intercept_only(means, 0), expected, atol=1e-7)
