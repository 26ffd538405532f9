"""Prediction intervals of counts and amounts, with one conformal limit for each tail.

A tail's residual is |(y/μ)^λ − 1| / λ · μ / √V(μ), for the family's variance function V. Its limit
is nearly independent of μ, and has a closed-form inverse.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from foldwise.losses import LogLinkFamily
from foldwise.metrics.conformal import MAX_BIN_COUNT, Conformal, SpreadRule, validate_level
from foldwise.metrics.interval import Floats

MIN_BIN_ROWS = 50  # for a fraction of zeros
# Among mostly zeros only the far tail is informative, so the bins are larger and the tails shorter.
SPREAD_RULE = SpreadRule(
    bin_divisor=6,
    tail_fraction=0.05,
    min_tail_rows=10,
    outlier_fraction=0.005,
    min_relative_spread=0.5,
)
_MAX_SCORE = 200.0  # keeps V(μ) finite and positive
_MIN_EXPONENT = 1e-4  # approximates the logarithm, which is the limit at λ = 0


@dataclass(frozen=True)
class AsymmetricConformal:
    """Equal-tailed intervals for a family with the log link. A score is log μ, with the offset.

    Attributes
    ----------
    lower, upper : Conformal
        The limits of the two tails' residuals, by score.
    bin_scores : ndarray of shape (bins,)
        The ascending median scores of the bins.
    zero_fractions : ndarray of shape (bins,)
        The fraction of each bin's targets that are 0.
    is_integer : bool
        Whether the targets are counts, so that the bounds are rounded.
    """

    lower: Conformal
    upper: Conformal
    bin_scores: Floats
    zero_fractions: Floats
    is_integer: bool

    @classmethod
    def fit(
        cls,
        family: LogLinkFamily,
        scores: Floats,
        target: Floats,
        weights: Floats | None = None,
        scale_factors: Floats | float = 1.0,
    ) -> Self:
        """Fit to (rows,) out-of-fold `scores`. All `weights` are positive."""
        # Without it, a tail that reaches the residuals of 0 would include all of them.
        tie_breaker = np.linspace(0, 1e-12, len(scores))
        lower, upper = (
            Conformal.fit_residuals(
                scores, residuals / scale_factors + tie_breaker, weights, SPREAD_RULE
            )
            for residuals in compute_tail_residuals(family, scores, target)
        )
        weights = np.ones(len(scores)) if weights is None else weights
        bin_count = min(max(len(scores) // MIN_BIN_ROWS, 1), MAX_BIN_COUNT)
        bins = np.array_split(np.argsort(scores), bin_count)
        # One more positive row keeps each fraction below 1.
        zero_fractions = [
            np.average(target[rows] == 0, weights=weights[rows]) * len(rows) / (len(rows) + 1)
            for rows in bins
        ]
        bin_scores = scores[[rows[len(rows) // 2] for rows in bins]]
        is_integer = family.variance_power == 1 and bool((target == target.round()).all())
        return cls(lower, upper, bin_scores, np.array(zero_fractions), is_integer)

    @np.errstate(over="ignore", divide="ignore")
    def compute_limits(
        self,
        family: LogLinkFamily,
        scores: Any,
        level: float = 0.95,
        scale_factors: Any = 1.0,
        margins: Any = 0.0,
    ) -> tuple[Floats, Floats]:
        """Return the (rows,) bounds for scores in `scores` ± `margins`. This is traceable."""
        validate_level(level)
        tail_probability = (1 - level) / 2
        low_scores, high_scores = (
            np.clip(scores + shift, -_MAX_SCORE, _MAX_SCORE) for shift in (-margins, margins)
        )
        lower = self.lower.compute_margins(low_scores, 1 - tail_probability, scale_factors)
        upper = self.upper.compute_margins(high_scores, 1 - tail_probability, scale_factors)
        if (frequent := np.flatnonzero(self.zero_fractions > tail_probability)).size:
            # Zeros say little about the tails at higher means, so their frequency sets a minimum.
            limit = self._compute_zero_limit(family, frequent[-1], tail_probability)
            ramp = 1 - np.exp(self.bin_scores[frequent[-1]] - high_scores)
            lower, upper = np.maximum(lower, limit), np.maximum(upper, limit * ramp)
        low_exponent, high_exponent = _get_exponents(family)
        low = _invert_residuals(family, low_scores, -lower, low_exponent)
        high = _invert_residuals(family, high_scores, upper, high_exponent)
        if self.is_integer:  # the interval still contains the mean
            low = np.minimum(np.floor(low + 0.5), np.floor(np.exp(low_scores)))
            high = np.maximum(np.floor(high + 0.5), -np.floor(-np.exp(high_scores)))
        is_exposed = scores > -_MAX_SCORE
        return np.where(is_exposed, low, 0.0), np.where(is_exposed, high, 0.0)

    def _compute_zero_limit(self, family: LogLinkFamily, index: int, probability: float) -> float:
        """Return the residual of y = 0 at the mean where P(y = 0) falls to `probability`.

        It extrapolates from the bin `index`, as −log P(y = 0) is proportional to μ^(2−p).
        """
        ratio = math.log(probability) / math.log(self.zero_fractions[index])
        score = self.bin_scores[index] + math.log(ratio) / (2 - family.variance_power)
        return float(compute_tail_residuals(family, np.array(score), np.array(0.0))[0])


def compute_tail_residuals(
    family: LogLinkFamily, scores: Floats, target: Floats
) -> tuple[Floats, Floats]:
    """Return the non-negative residuals of the lower and the upper tail. One of the two is 0."""
    mean = np.exp(np.clip(scores, -_MAX_SCORE, _MAX_SCORE))
    lower, upper = (
        ((target / mean) ** exponent - 1) / exponent / _compute_variation(family, mean)
        for exponent in _get_exponents(family)
    )
    return np.maximum(-lower, 0), np.maximum(upper, 0)


def _invert_residuals(family: LogLinkFamily, scores: Any, residuals: Any, exponent: float) -> Any:
    """Return the targets that have the signed `residuals`, or 0 below the residual of 0."""
    mean = np.exp(scores)
    power = np.maximum(1 + exponent * residuals * _compute_variation(family, mean), 0.0)
    return mean * power ** (1 / exponent)


def _compute_variation(family: LogLinkFamily, mean: Any) -> Any:
    """Return the coefficient of variation at a dispersion of 1."""
    return np.sqrt(family.compute_variance(mean)) / mean


def _get_exponents(family: LogLinkFamily) -> tuple[float, float]:
    """Return λ of the lower and the upper tail, for the variance power p.

    The upper one is Anscombe's, which removes the skewness. With the lower one, a 0 of probability
    2.5% has a residual of 1.92 standard deviations, close to the normal quantile.
    """
    power = family.variance_power
    return max(math.sqrt(2 - power), _MIN_EXPONENT), 1 - power / 3
