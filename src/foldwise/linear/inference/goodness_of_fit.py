"""The deviances, dispersion and log likelihood of a family with the log link."""

from dataclasses import dataclass
from importlib import import_module
from typing import Self

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.basis import OrthonormalBasis
from foldwise.linear.inference.row_sums import Fit, FitSums, FittedRows, sum_losses, unbind_offset
from foldwise.losses import LogLinkFamily, NegativeBinomial, OffsetFamily

_NULL_STEP_TOLERANCE = 1e-3  # the error of the null deviance is of the order of its fourth power


@dataclass(frozen=True)
class GoodnessOfFit:
    """Each array has shape (targets,)."""

    deviance: Array
    null_deviance: Array
    dispersion: Array  # Pearson's: Σ w·(y − μ)²/V(μ) / residual degrees of freedom
    overdispersion_p_value: Array  # meaningful for the Poisson family

    @classmethod
    def from_sums(cls, sums: FitSums, null_losses: Array, scale: float, residual_df: Array) -> Self:
        """`scale` is the factor on the weights of the sums."""
        from scipy.special import chdtrc

        assert sums.pearson_sums is not None
        pearson, correction = scale * sums.pearson_sums.T
        # A Poisson row adds the variance 2 + 1/μ to Pearson's statistic, which is therefore not χ²
        # for small means. With the correction it adds 2.
        p_value = chdtrc(residual_df, np.maximum(pearson - correction, 0))
        return cls(2 * scale * sums.losses, 2 * scale * null_losses, pearson / residual_df, p_value)

    def compute_log_likelihood(
        self, basis: OrthonormalBasis, fit: Fit, scale: float, is_frequency: bool
    ) -> Array:
        """A weight multiplies a row's log density if it is a frequency, or if the row is a count.

        Otherwise it divides the row's dispersion.
        """
        if unbind_offset(basis.operator.problem.family).has_dispersion:
            import_module("foldwise.losses.tweedie_series")  # which no worker thread may do
            return basis.map_reduce(_sum_log_densities, fit, scale, self.dispersion, is_frequency)
        return scale * basis.map_reduce(_sum_saturated_log_probabilities) - self.deviance / 2


def compute_null_losses(basis: OrthonormalBasis, total_weight: float) -> Array:
    """Return each target's Σ weight·loss with only the offset and the best intercept."""
    family = basis.operator.problem.family
    means = basis.map_reduce(_sum_target_statistics) / total_weight
    intercepts = family.fit_intercept_only(means, 0)
    # That intercept is optimal, except for the negative binomial with an offset.
    is_optimal = not (
        isinstance(family, OffsetFamily) and isinstance(family.base, NegativeBinomial)
    )
    while not is_optimal:
        gradients, hessians = basis.map_reduce(_sum_null_derivatives, intercepts)
        # As |loss‴| ≤ loss″, a Newton step of at most 1 decreases the loss.
        steps = np.clip(-gradients / hessians, -1, 1)
        intercepts, is_optimal = intercepts + steps, not (abs(steps) > _NULL_STEP_TOLERANCE).any()
    return basis.map_reduce(_sum_null_losses, intercepts)


def _sum_log_densities(
    basis: OrthonormalBasis, fit: Fit, scale: float, dispersion: Array, is_frequency: bool
) -> Array:
    family, scores, target, weights = fit.evaluate_regression(basis)
    assert isinstance(family, LogLinkFamily)
    means, weights, dispersions = family.compute_mean(scores), scale * weights, dispersion[:, None]
    if not is_frequency and (scale * basis.scaled_weights != 1).any():
        dispersions, weights = dispersions / (scale * basis.scaled_weights), np.sign(weights)
    with np.errstate(all="ignore"):  # an exact fit has the dispersion 0
        return np.vecdot(family.compute_log_density(means, target, dispersions), weights)


def _sum_saturated_log_probabilities(basis: OrthonormalBasis) -> Array:
    """Return each target's Σ weight·log P(y | μ = y), evaluated once for each distinct count."""
    family, sums = unbind_offset(basis.operator.problem.family), []
    assert isinstance(family, LogLinkFamily)
    for target in basis.target[: family.output_count]:
        counts = np.unique(target)
        weights = np.bincount(counts.searchsorted(target), basis.scaled_weights)
        sums.append(family.compute_log_density(counts, counts, 1) @ weights)
    return np.array(sums)


def _sum_target_statistics(basis: OrthonormalBasis) -> Array:
    family = basis.operator.problem.family
    return family.compute_target_statistics(basis.target) @ basis.scaled_weights


def _sum_null_derivatives(basis: OrthonormalBasis, intercepts: Array) -> tuple[Array, Array]:
    family, weights = basis.operator.problem.family, basis.scaled_weights
    gradient, hessian = family.compute_derivatives(intercepts[:, None], basis.target)
    return gradient @ weights, hessian.diagonal @ weights


def _sum_null_losses(basis: OrthonormalBasis, intercepts: Array) -> Array:
    return sum_losses(FittedRows.from_scores(basis, intercepts[:, None]))
