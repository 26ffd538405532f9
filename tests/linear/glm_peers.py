"""Simulated counts and amounts, and their models in foldwise and in statsmodels."""

import numpy as np
import statsmodels.api as sm

import foldwise as fw

THETA, POWER = 2.0, 1.4
FAMILIES = {
    "poisson": sm.families.Poisson(),
    "negative_binomial": sm.families.NegativeBinomial(alpha=1 / THETA),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "tweedie": sm.families.Tweedie(var_power=POWER),
}


def generate_rows(family, row_count=300, has_exposure=True, seed=0):
    """Return x, y and the exposure. The last column of x has no effect."""
    random = np.random.default_rng(seed)
    x, exposure = random.normal(size=(row_count, 3)), random.uniform(0.2, 3, row_count)
    mean = 2 * np.exp(x @ [0.4, -0.2, 0]) * (exposure if has_exposure else 1)
    samplers = {
        "poisson": lambda: random.poisson(mean),
        "negative_binomial": lambda: random.poisson(random.gamma(THETA, mean / THETA)),
        "gamma": lambda: random.gamma(2, mean / 2),
        "tweedie": lambda: random.gamma(1.5 * random.poisson(mean**0.6), mean**0.4 / 1.5),
    }
    return x, samplers[family](), exposure


def create_model(family):
    return fw.LinearRegressor(0, family=family, theta=THETA, power=POWER)


def create_peer(family, x, y, **options):
    return sm.GLM(y, sm.add_constant(x), FAMILIES[family], **options)
