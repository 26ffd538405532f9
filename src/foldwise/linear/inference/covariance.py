"""The sampling covariance of an unpenalized fit."""

from dataclasses import dataclass, field, replace

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.basis import OrthonormalBasis, compute_inverse_cholesky
from foldwise.linear.inference import row_sums
from foldwise.linear.inference.goodness_of_fit import GoodnessOfFit, compute_null_losses
from foldwise.linear.inference.infinite_estimates import compute_row_space, find_vanishing_scores
from foldwise.linear.inference.row_sums import Fit, FitSums, WeightSums
from foldwise.linear.standardization import Standardization
from foldwise.losses import Family, LogLinkFamily


def supports_inference(family: Family) -> bool:
    """Other families would need a dispersion, and the constant of their log likelihood."""
    return family.is_least_squares or family.is_classification or _has_log_link(family)


@dataclass(frozen=True)
class Inference:
    """An "equation" is one target, or the log odds of one class against the first class.

    Each row of positive weight is one observation, whatever its weight.
    """

    standardization: Standardization
    directions: Array  # (size, 1 + terms) the orthonormal basis, in θ
    null_space: Array  # (aliased directions, 1 + terms) in θ
    # By error type, in that basis: (targets, size, size), or (1, equations·size, equations·size).
    # With the log link, the classical one is for a dispersion of 1.
    covariances: dict[str, Array]
    observation_count: float
    cluster_count: int  # 0 without groups
    log_likelihood: Array  # (targets,), or (1,) for classification
    mean_squares: Array  # (2, targets) of the least-squares residuals of the model and null model
    has_unequal_weights: bool = False
    # With a row of weight w counted as w observations. None if all weights are 0 or 1, and in a
    # format-1 file, whose fields above already count rows in that way.
    frequency: "Inference | None" = None
    coefficients: Array | None = None  # (outputs, 1 + terms), if they differ from the model's
    checksums: list[int] = field(default_factory=list)  # of the target, offset and weights
    goodness_of_fit: GoodnessOfFit | None = None  # with the log link
    # Each target's result of `find_vanishing_scores`, or [] if all estimates are finite.
    vanishing_scores: list[Array] = field(default_factory=list)


def compute_inference(basis: OrthonormalBasis, coefficients: Array) -> Inference:
    """Evaluate at the (outputs, 1 + terms) maximum likelihood `coefficients`.

    The classical covariance is the inverse of the expected information. The others are the sandwich
    H⁻¹·M·H⁻¹, where H is the Hessian, and M sums the outer products of the rows' or the clusters'
    gradients.
    """
    problem, family = basis.operator.problem, basis.operator.problem.family
    centered = coefficients.copy()
    centered[:, 0] -= problem.target_center
    vanishing_scores, null_losses = [], None
    weights = WeightSums(*basis.map_reduce(row_sums.sum_weights))
    if _has_log_link(family):
        null_losses = compute_null_losses(basis, weights.total)
        by_target = [find_vanishing_scores(basis, output) for output in range(family.output_count)]
        vanishing_scores = by_target if any(map(len, by_target)) else []
    fit = Fit(centered, list(map(compute_row_space, vanishing_scores)))
    sum_rows = row_sums.sum_classes if family.is_classification else row_sums.sum_log_link
    sum_rows = row_sums.sum_least_squares if family.is_least_squares else sum_rows
    sums = FitSums(*basis.map_reduce(sum_rows, fit))

    # With weights that sum to 1, the breads and the meats do not depend on the weights' scale.
    inverse_information, bread = (
        np.eye(basis.size)[None] if matrices is None else _invert(matrices / weights.total, fit)
        for matrices in (sums.information, sums.hessian)
    )
    ranks = bread.shape[-1] - np.array([len(span) for span in fit.infinite_directions] or 0)
    cluster_meat, cluster_counts = None, np.zeros(1, int)
    if problem.groups is not None:
        cluster_meat, cluster_counts = row_sums.sum_cluster_meat(basis, fit, sums.meat.shape)
    mean_squares = np.empty((2, 0))
    if sums.target_sums is not None:
        means, squares = sums.target_sums.T / weights.total
        variances = squares - means**2 * problem.fit_intercept
        mean_squares = np.array([2 * sums.losses / weights.total, variances])

    def compute_sandwich(factors: Array, meat: Array) -> Array:
        return factors[:, None, None] * bread @ (meat / weights.total**2) @ bread

    def build_inference(is_frequency: bool) -> Inference:
        count = weights.total * problem.weight_scale if is_frequency else weights.row_count
        scale = count / weights.total  # gives the weights that sum to `count`
        used_counts = scale * sums.total_weights if is_frequency else sums.row_counts
        residual_df = _replace_nonpositive_by_nan(used_counts - ranks)
        meat = sums.frequency_meat / scale if is_frequency else sums.meat
        covariances = {
            "classical": inverse_information / count,
            "robust": compute_sandwich(used_counts / residual_df, meat),
        }
        if cluster_meat is not None:
            factors = cluster_counts / _replace_nonpositive_by_nan(cluster_counts - 1)
            factors *= (used_counts - 1) / residual_df
            covariances["clustered"] = compute_sandwich(factors, cluster_meat)
        goodness_of_fit, log_likelihood = None, -scale * sums.losses
        if family.is_least_squares:
            covariances["classical"] = (mean_squares[0] / residual_df)[:, None, None] * bread
            with np.errstate(divide="ignore"):
                log_likelihood = -count * (np.log(2 * np.pi * mean_squares[0]) + 1) / 2
            if not is_frequency:  # row i has the variance σ² / wᵢ, which enters its density
                log_likelihood += (weights.log_total + count * np.log(scale)) / 2
        elif null_losses is not None:
            goodness_of_fit = GoodnessOfFit.from_sums(sums, null_losses, scale, residual_df)
            log_likelihood = goodness_of_fit.compute_log_likelihood(basis, fit, scale, is_frequency)
        return Inference(
            basis.standardization,
            basis.directions,
            basis.null_space,
            covariances,
            float(count),
            int(cluster_counts.max()),
            log_likelihood,
            mean_squares,
            checksums=weights.checksums,
            goodness_of_fit=goodness_of_fit,
            vanishing_scores=vanishing_scores,
        )

    inference, low, high = build_inference(False), min(weights.extremes), max(weights.extremes)
    if low * problem.weight_scale == high * problem.weight_scale == 1:
        return inference
    return replace(inference, has_unequal_weights=bool(low < high), frequency=build_inference(True))


def _has_log_link(family: Family) -> bool:
    return isinstance(row_sums.unbind_offset(family), LogLinkFamily)


def _replace_nonpositive_by_nan(degrees_of_freedom: Array) -> Array:
    return np.where(degrees_of_freedom > 1e-9, degrees_of_freedom, np.nan)


def _invert(matrices: Array, fit: Fit) -> Array:
    """Invert each matrix outside the infinite directions. A singular one gives all NaN."""
    inverses = np.empty_like(matrices)
    for index, matrix in enumerate(matrices):
        span = fit.infinite_directions[index] if fit.infinite_directions else matrix[:0]
        # The matrix is 0 on the span. Any other value there makes it invertible.
        projection, value = span.T @ span, matrix.diagonal().max(initial=0)
        whitening = compute_inverse_cholesky(matrix + value * projection)
        inverses[index] = (
            np.nan if whitening is None else whitening.T @ whitening - projection / (value or 1)
        )
    return inverses
