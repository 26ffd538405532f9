"""Families for counts and amounts. Each has the log link: mean = e^score.

| Family           | Target         | Variance      |
| Poisson          | counts         | μ             |
| NegativeBinomial | counts         | μ + μ²/θ      |
| Tweedie          | amounts, or 0  | φ·μ^power     |
| Gamma            | amounts        | φ·μ²          |
"""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from foldwise.losses.families import Family, TargetRange, softplus
from foldwise.losses.links import Array, LogLink, finite_exp

DEFAULT_POWER = 1.5


def _log_or_zero(target: Array) -> Array:
    """Return log y, and 0 at y = 0, where the factor beside it is 0."""
    return np.log(target + (target == 0))


def _sum_outputs(losses: Array) -> Array:
    return losses.sum(axis=-2, keepdims=True)


class LogLinkFamily(Family):
    """A family of non-negative targets, whose mean is proportional to the exposure."""

    link = LogLink()
    default_metric = "deviance"

    @property
    def target_range(self) -> TargetRange:
        return TargetRange(low=0)

    @property
    @abstractmethod
    def variance_power(self) -> float:
        """The p for which the variance is proportional to μ^p, at least as μ approaches 0."""

    def compute_variance(self, mean: Array) -> Array:
        """Return V(μ), the variance at a dispersion of 1."""
        return mean**self.variance_power

    @abstractmethod
    def compute_log_density(self, mean: Array, target: Array, dispersion: Array | float) -> Array:
        """Return the element-wise log probability or log density. Counts ignore `dispersion`."""


class Poisson(LogLinkFamily):
    """loss = y·log(y/μ) − y + μ."""

    name = "poisson"

    @property
    def variance_power(self) -> float:
        return 1.0

    def compute_loss(self, scores: Array, target: Array) -> Array:
        return _sum_outputs(target * (_log_or_zero(target) - scores) - target + finite_exp(scores))

    def compute_hessian_weights(self, scores: Array, target: Array) -> Array:
        return finite_exp(scores)

    def compute_log_density(self, mean: Array, target: Array, dispersion: Array | float) -> Array:
        from scipy.special import gammaln, xlogy

        return xlogy(target, mean) - mean - gammaln(target + 1)


@dataclass(frozen=True)
class NegativeBinomial(LogLinkFamily):
    """loss = y·log(y/μ) + (y + θ)·log((μ + θ)/(y + θ)). It approaches Poisson's as θ grows.

    Those two terms cancel if y ≫ θ. So it is computed as the logistic loss of y successes and θ
    failures at the log odds log(μ/θ), minus its value at μ = y.
    """

    theta: float = 1.0

    name = "negative_binomial"

    @property
    def variance_power(self) -> float:
        return 1.0

    def compute_variance(self, mean: Array) -> Array:
        return mean + mean**2 / self.theta

    def compute_loss(self, scores: Array, target: Array) -> Array:
        theta, log_odds = self.theta, scores - math.log(self.theta)
        success_loss = softplus(-log_odds) - np.log1p(theta / (target + (target == 0)))
        failure_loss = softplus(log_odds) - np.log1p(target / theta)
        return _sum_outputs(target * success_loss + theta * failure_loss)

    def compute_gradient(self, scores: Array, target: Array) -> Array:
        mean = finite_exp(scores)
        return self.theta * (mean - target) / (mean + self.theta)

    def compute_hessian_weights(self, scores: Array, target: Array) -> Array:
        mean = finite_exp(scores)
        return self.theta * mean * (target + self.theta) / (mean + self.theta) ** 2

    def compute_log_density(self, mean: Array, target: Array, dispersion: Array | float) -> Array:
        from scipy.special import betaln, xlogy

        theta = self.theta
        log_coefficient = -betaln(theta, target + 1) - np.log(target + theta)
        return (
            log_coefficient + xlogy(target, mean / (mean + theta)) - theta * np.log1p(mean / theta)
        )


class Gamma(LogLinkFamily):
    """loss = y/μ − log(y/μ) − 1."""

    name = "gamma"
    has_dispersion = True

    @property
    def target_range(self) -> TargetRange:
        return TargetRange(low=0, includes_low=False)

    @property
    def variance_power(self) -> float:
        return 2.0

    def compute_loss(self, scores: Array, target: Array) -> Array:
        return _sum_outputs(target * finite_exp(-scores) - (np.log(target) - scores) - 1)

    def compute_gradient(self, scores: Array, target: Array) -> Array:
        return 1 - target * finite_exp(-scores)

    def compute_hessian_weights(self, scores: Array, target: Array) -> Array:
        return target * finite_exp(-scores)

    def compute_log_density(self, mean: Array, target: Array, dispersion: Array | float) -> Array:
        from scipy.special import gammaln

        shape, ratio = 1 / dispersion, target / mean
        return shape * (np.log(shape * ratio) - ratio) - np.log(target) - gammaln(shape)


@dataclass(frozen=True)
class Tweedie(LogLinkFamily):
    """A Poisson number of gamma amounts, for 1 < p < 2.

    loss = (μ^(2−p) − y^(2−p)) / (2 − p) + y·(μ^(1−p) − y^(1−p)) / (p − 1).
    """

    power: float = DEFAULT_POWER

    name = "tweedie"
    has_dispersion = True

    @property
    def variance_power(self) -> float:
        return self.power

    def compute_loss(self, scores: Array, target: Array) -> Array:
        p = self.power
        mean_term, target_term = self._compute_powers(scores, target)
        saturated = target * np.exp((1 - p) * _log_or_zero(target))
        return _sum_outputs((mean_term - saturated) / (2 - p) + (target_term - saturated) / (p - 1))

    def compute_gradient(self, scores: Array, target: Array) -> Array:
        mean_term, target_term = self._compute_powers(scores, target)
        return mean_term - target_term

    def compute_hessian_weights(self, scores: Array, target: Array) -> Array:
        mean_term, target_term = self._compute_powers(scores, target)
        return (2 - self.power) * mean_term + (self.power - 1) * target_term

    def compute_log_density(self, mean: Array, target: Array, dispersion: Array | float) -> Array:
        """The series over the number of amounts is a Wright function (Dunn and Smyth, 2005)."""
        from foldwise.losses.tweedie_series import compute_log_series

        p, shape = self.power, (2 - self.power) / (self.power - 1)
        mean_term, target_term = self._compute_powers(np.log(mean), target)
        log_density = -(mean_term / (2 - p) + target_term / (p - 1)) / dispersion
        is_positive = target > 0
        log_y = np.log(target[is_positive])
        log_phi = np.broadcast_to(np.log(dispersion), target.shape)[is_positive]
        log_argument = shape * (log_y - log_phi - math.log(p - 1)) - log_phi - math.log(2 - p)
        log_density[is_positive] += compute_log_series(shape, log_argument) - log_y
        return log_density

    def _compute_powers(self, scores: Array, target: Array) -> tuple[Array, Array]:
        """Return μ^(2−p) and y·μ^(1−p)."""
        return finite_exp((2 - self.power) * scores), target * finite_exp((1 - self.power) * scores)
