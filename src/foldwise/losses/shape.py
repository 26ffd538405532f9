"""Maximum likelihood estimates of θ, the Tweedie power and the dispersion, given the means.

All arrays have shape (rows,), and all weights are positive.
"""

import math
from dataclasses import replace

import numpy as np

from foldwise.losses.links import Array
from foldwise.losses.log_link_families import LogLinkFamily, NegativeBinomial, Tweedie

MIN_THETA, MAX_THETA_PER_MEAN = 1e-6, 1e5  # at the upper limit the variance is Poisson's
POWERS = (1.1, 1.2, 1.3, 1.4, 1.5, 1.6, 1.7, 1.8, 1.9)

_MAX_POSITIVE_ROWS = 1000  # for the Tweedie density, which takes microseconds for each
_DISPERSION_RANGE = 4.0  # in natural logarithms around the mean deviance


def fit_shape(family: LogLinkFamily, mean: Array, target: Array, weights: Array) -> LogLinkFamily:
    """Return `family` with the θ or the power of highest likelihood, if it has either."""
    if isinstance(family, NegativeBinomial):
        return replace(family, theta=_fit_theta(mean, target, weights))
    if isinstance(family, Tweedie):
        rows = _subsample_positive_rows(mean, target, weights)
        families = [replace(family, power=power) for power in POWERS]
        return max(families, key=lambda candidate: _fit_dispersion(candidate, *rows)[1])
    return family


def fit_dispersion(family: LogLinkFamily, mean: Array, target: Array, weights: Array) -> float:
    """Return the φ of highest likelihood."""
    return _fit_dispersion(family, *_subsample_positive_rows(mean, target, weights))[0]


def _fit_theta(mean: Array, target: Array, weights: Array) -> float:
    from scipy.optimize import brentq
    from scipy.special import digamma

    counts, indices = np.unique(target, return_inverse=True)
    count_weights = np.bincount(indices, weights)

    def compute_score(log_theta: float) -> float:
        """Return ∂ log likelihood / ∂θ."""
        theta = math.exp(log_theta)
        row_terms = (mean - target) / (mean + theta) - np.log1p(mean / theta)
        count_terms = digamma(counts + theta) - digamma(theta)
        return float(count_weights @ count_terms + weights @ row_terms)

    low = math.log(MIN_THETA)
    high = math.log(MAX_THETA_PER_MEAN * max(np.average(target, weights=weights), 1))
    if compute_score(high) >= 0:
        return math.exp(high)
    return math.exp(brentq(compute_score, low, high) if compute_score(low) > 0 else low)


def _fit_dispersion(
    family: LogLinkFamily, mean: Array, target: Array, weights: Array
) -> tuple[float, float]:
    """Return φ, and the log likelihood there."""
    from scipy.optimize import minimize_scalar

    def compute_loss(log_dispersion: float) -> float:
        with np.errstate(all="ignore"):
            loss = -weights @ family.compute_log_density(mean, target, math.exp(log_dispersion))
        return float(loss) if math.isfinite(loss) else 1e300

    deviances = family.compute_deviance(np.log(mean)[None], target[None])[0]
    center = math.log(max(np.average(deviances, weights=weights), 1e-12))
    bounds = center - _DISPERSION_RANGE, center + _DISPERSION_RANGE
    result = minimize_scalar(compute_loss, bounds=bounds, options={"xatol": 0.02})
    return math.exp(result.x), -result.fun


def _subsample_positive_rows(mean: Array, target: Array, weights: Array) -> list[Array]:
    """Keep every k-th positive row and every k-th zero, which preserves their proportions."""
    is_positive = target > 0
    step = max(math.ceil(is_positive.sum() / _MAX_POSITIVE_ROWS), 1)
    rows = np.concatenate([np.flatnonzero(mask)[::step] for mask in (is_positive, ~is_positive)])
    return [array[rows] for array in (mean, target, weights)]
