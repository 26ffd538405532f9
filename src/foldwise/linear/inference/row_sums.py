"""The sums over rows behind a covariance. `OrthonormalBasis.map_reduce` adds up the partitions.

A "system" is a set of equations with one covariance: a target, or all classes together.
"""

import math
import zlib
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.basis import OrthonormalBasis
from foldwise.linear.inference.infinite_estimates import find_vanishing_rows
from foldwise.linear.likelihood import NegativeLogLikelihood
from foldwise.linear.operators.chunks import list_chunks
from foldwise.losses import Family, Gamma, LogLinkFamily, OffsetFamily, Poisson
from foldwise.losses.offsets import add_offset

_MIN_MEAN = 1e-150  # whose square does not underflow


class FittedRows(NamedTuple):
    """A regression's rows of positive weight. The arrays have shape (targets, rows)."""

    family: Family
    scores: Array  # with the offset
    target: Array
    weights: Array  # at most 1, and 0 where an infinite estimate makes the mean 0

    @classmethod
    def from_scores(cls, basis: OrthonormalBasis, scores: Array) -> Self:
        family, target = basis.operator.problem.family, basis.target
        if isinstance(family, OffsetFamily):
            scores, target = add_offset(scores, target)
        weights = np.broadcast_to(basis.scaled_weights, target.shape)
        return cls(unbind_offset(family), scores, target, weights)


@dataclass(frozen=True)
class Fit:
    """The estimates at which the sums are evaluated."""

    coefficients: Array  # (outputs, 1 + terms), for the centered target
    infinite_directions: list[Array]  # by target, (count, size) orthonormal; [] if none has any

    def evaluate_regression(self, basis: OrthonormalBasis) -> FittedRows:
        scores = basis.operator.compute_scores(basis.rows, self.coefficients)
        family, scores, target, weights = FittedRows.from_scores(basis, scores)
        if self.infinite_directions:
            is_vanishing = np.array(
                [find_vanishing_rows(basis, span) for span in self.infinite_directions]
            )
            # Their scores may be low enough to underflow.
            scores, weights = np.where(is_vanishing, 0, scores), weights * ~is_vanishing
        return FittedRows(family, scores, target, weights)

    def evaluate_classes(self, basis: OrthonormalBasis) -> tuple[NegativeLogLikelihood, Array]:
        """Return the likelihood, and the (outputs, rows) scores."""
        family = basis.operator.problem.family
        likelihood = NegativeLogLikelihood(family, basis.matrix, basis.target, basis.scaled_weights)
        contrasts = likelihood.to_equations(self.coefficients)
        return likelihood, likelihood.insert_reference(
            basis.operator.compute_scores(basis.rows, contrasts)
        )

    def compute_gradients(self, basis: OrthonormalBasis) -> tuple[Array, Array]:
        """Return the (systems, equations, rows) gradients, and the (systems, rows) weights."""
        if basis.operator.problem.family.is_classification:
            likelihood, scores = self.evaluate_classes(basis)
            return likelihood.compute_row_derivatives(scores)[0][None], likelihood.weights[None]
        family, scores, target, weights = self.evaluate_regression(basis)
        return family.compute_gradient(scores, target)[:, None], weights


class WeightSums(NamedTuple):
    """What does not depend on the estimates. Each list has an entry per partition."""

    row_count: int
    total: float
    log_total: float  # Σ log weight
    extremes: list[float]
    checksums: list[int]  # of the target, offset and weights


class FitSums(NamedTuple):
    """Each array has a first axis over the systems. g is a row's gradient, and w its weight."""

    row_counts: Array  # without the rows of mean 0
    total_weights: Array  # likewise
    losses: Array
    information: Array | None  # the expected Hessian; None if it is Σw·I, as for least squares
    hessian: Array | None  # the observed one
    meat: Array  # Σ w²·ggᵀ ⊗ zzᵀ
    frequency_meat: Array  # Σ w·ggᵀ ⊗ zzᵀ
    target_sums: Array | None = None  # of least squares: (targets, 2) Σ w·y and Σ w·y²
    pearson_sums: Array | None = None  # (targets, 2) Σ w·(y − μ)²/V(μ) and Σ w·(y − μ)/μ


def unbind_offset(family: Family) -> Family:
    return family.base if isinstance(family, OffsetFamily) else family


def sum_weights(basis: OrthonormalBasis) -> WeightSums:
    weights, checksum = basis.scaled_weights, 0
    for values in basis.select_rows(basis.operator.problem.target), basis.weights:
        checksum = zlib.crc32(np.ascontiguousarray(values).data, checksum)
    low, high = weights.min(), weights.max()
    log_total = len(weights) * math.log(low) if low == high else np.log(weights).sum()
    return WeightSums(len(weights), float(weights.sum()), log_total, [low, high], [checksum])


def sum_losses(rows: FittedRows) -> Array:
    """Return each target's Σ weight·loss."""
    losses = rows.family.compute_loss(rows.scores[:, None], rows.target[:, None])[:, 0]
    return np.vecdot(losses, rows.weights)


def sum_classes(basis: OrthonormalBasis, fit: Fit) -> FitSums:
    likelihood, scores = fit.evaluate_classes(basis)
    gradient, row_hessian = likelihood.compute_row_derivatives(scores)
    weights, hessian = likelihood.weights[None], likelihood.sum_hessian(row_hessian)[None]
    losses, meats = (
        likelihood.compute_loss(scores)[None],
        _sum_meats(basis, gradient[None], weights),
    )
    return FitSums(*_count_rows(weights), losses, hessian, hessian, *meats)


def sum_least_squares(basis: OrthonormalBasis, fit: Fit) -> FitSums:
    _, scores, target, weights = rows = fit.evaluate_regression(basis)
    meats = _sum_meats(basis, (scores - target)[:, None], weights)
    target_sums = np.vecdot([target, target**2], weights).T
    return FitSums(*_count_rows(weights), sum_losses(rows), None, None, *meats, target_sums)


def sum_log_link(basis: OrthonormalBasis, fit: Fit) -> FitSums:
    family, scores, target, weights = rows = fit.evaluate_regression(basis)
    assert isinstance(family, LogLinkFamily)

    def compute_grams(row_values: Array) -> Array:
        return np.array([basis.matrix.compute_gram(values) for values in weights * row_values])

    means = np.maximum(family.compute_mean(scores), _MIN_MEAN)
    residuals, variances = target - means, family.compute_variance(means)
    information = None if isinstance(family, Gamma) else compute_grams(means**2 / variances)
    is_canonical = isinstance(family, Poisson)
    return FitSums(
        *_count_rows(weights),
        sum_losses(rows),
        information,
        information
        if is_canonical
        else compute_grams(family.compute_hessian_weights(scores, target)),
        *_sum_meats(basis, (residuals * means / variances)[:, None], weights),
        pearson_sums=np.vecdot([residuals**2 / variances, residuals / means], weights).T,
    )


def _count_rows(weights: Array) -> tuple[Array, Array]:
    return np.count_nonzero(weights, axis=1), weights.sum(axis=1)


def _sum_meats(basis: OrthonormalBasis, gradients: Array, weights: Array) -> tuple[Array, Array]:
    def sum_outer_products(g: Array, w: Array) -> Array:
        return basis.matrix.compute_block_gram(len(g), lambda a, b: w * g[a] * g[b])

    squares = weights**2
    meat = np.array(list(map(sum_outer_products, gradients, squares)))
    if np.array_equal(weights, squares):
        return meat, meat
    return meat, np.array(list(map(sum_outer_products, gradients, weights)))


def sum_cluster_meat(
    basis: OrthonormalBasis, fit: Fit, meat_shape: tuple[int, ...]
) -> tuple[Array, Array]:
    """Return each system's Σ ssᵀ over the clusters, with s = Σ w·g ⊗ z, and its cluster count.

    A cluster may span partitions, so each pass collects the s of as many as fit in memory.
    """
    system_count, size, _ = meat_shape
    cell_count = basis.map_reduce(_count_clusters) * system_count * size
    pass_count = 1 + cell_count // basis.operator.problem.options.max_cluster_cells
    meat, cluster_counts = np.zeros(meat_shape), np.zeros(system_count, int)
    for index in range(pass_count):
        if pieces := basis.map_reduce(_sum_cluster_gradients, fit, pass_count, index):
            groups, sums = (np.concatenate(arrays, axis=-1) for arrays in zip(*pieces, strict=True))
            order = np.argsort(groups, kind="stable")
            sums = _sum_runs(groups[order], sums[..., order])[1]
            meat += sums[:, 1:] @ sums[:, 1:].mT
            cluster_counts += np.count_nonzero(sums[:, 0], axis=1)
    return meat, cluster_counts


def _count_clusters(basis: OrthonormalBasis) -> int:
    return len(np.unique(basis.groups))


def _sum_cluster_gradients(
    basis: OrthonormalBasis, fit: Fit, modulus: int, remainder: int
) -> list[tuple[Array, Array]]:
    """Return, for each chunk, its groups and their (systems, 1 + size, groups) Σ w·(1, g ⊗ z)."""
    gradients, weights = fit.compute_gradients(basis)
    selected = np.flatnonzero(basis.groups % modulus == remainder)
    order = selected[np.argsort(basis.groups[selected], kind="stable")]
    width, pieces = gradients[..., 0].size * basis.size, []
    for chunk in list_chunks(basis.operator.problem, len(order), width):
        indices = order[chunk]
        z = basis.operator.compute_scores(basis.rows[indices], basis.transform)
        products = (gradients[:, :, None, indices] * z).reshape(len(weights), -1, len(indices))
        by_row = np.insert(products, 0, 1, axis=1) * weights[:, None, indices]
        pieces.append(_sum_runs(basis.groups[indices], by_row))
    return pieces


def _sum_runs(groups: Array, values: Array) -> tuple[Array, Array]:
    """Return the distinct values of the sorted `groups`, and the sums over the last axis."""
    starts = np.flatnonzero(np.r_[True, groups[1:] != groups[:-1]])
    return groups[starts], np.add.reduceat(values, starts, axis=-1)
