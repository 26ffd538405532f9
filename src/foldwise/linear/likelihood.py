"""The weighted loss of any family on a basis, with its gradient and its full Hessian."""

from typing import Self

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.basis import OrthonormalBasis
from foldwise.linear.basis_matrix import BasisMatrix
from foldwise.losses import Family, ScoreHessian


class NegativeLogLikelihood:
    """Σ weight·loss(βZ, target), for β of shape (..., equations, size).

    There is one equation per output. A shift-invariant family has one fewer, as its first score is
    fixed at 0 to make β identifiable. `weights` has shape (..., rows).
    """

    def __init__(self, family: Family, matrix: BasisMatrix, target: Array, weights: Array) -> None:
        self.family, self.matrix, self.target, self.weights = family, matrix, target, weights
        self.equation_count = count_equations(family)
        self.total_weight = float(weights.sum(axis=-1).max())  # all fits have the same

    @classmethod
    def from_basis(cls, basis: OrthonormalBasis) -> Self:
        return cls(basis.operator.problem.family, basis.matrix, basis.target, basis.weights)

    def compute_scores(self, beta: Array) -> Array:
        """Return (..., outputs, rows) scores."""
        return self.insert_reference(self.matrix.compute_scores(beta))

    def compute_loss(self, scores: Array) -> Array:
        """Return the weighted sum of the losses, of shape (...)."""
        return np.vecdot(self.family.compute_loss(scores, self.target)[..., 0, :], self.weights)

    def compute_row_derivatives(self, scores: Array) -> tuple[Array, ScoreHessian]:
        """Return each row's unweighted (..., equations, rows) gradient, and its Hessian."""
        gradient, hessian = self.family.compute_derivatives(scores, self.target)
        if not self.family.is_shift_invariant:
            return gradient, hessian
        factor = None if hessian.factor is None else hessian.factor[..., 1:, :]
        return gradient[..., 1:, :], ScoreHessian(hessian.diagonal[..., 1:, :], factor)

    def sum_gradient(self, row_gradient: Array) -> Array:
        """Return Σ weight·gradient ⊗ z, with the shape of β."""
        return self.matrix.multiply_transposed(row_gradient * self.weights[..., None, :])

    def sum_hessian(self, row_hessian: ScoreHessian) -> Array:
        """Return Σ weight·hessian ⊗ zzᵀ, of shape (..., equations·size, equations·size)."""
        return self.matrix.compute_block_gram(
            self.equation_count, lambda a, b: self.weights * row_hessian.compute_entry(a, b)
        )

    def insert_reference(self, values: Array) -> Array:
        """Convert (..., equations, n) to (..., outputs, n), with 0 for a fixed first output."""
        if not self.family.is_shift_invariant:
            return values
        return np.concatenate([np.zeros_like(values[..., :1, :]), values], axis=-2)

    def to_outputs(self, beta: Array) -> Array:
        """As `insert_reference`, but a shift-invariant family's outputs then sum to 0."""
        values = self.insert_reference(beta)
        return values - values.mean(-2, keepdims=True) if self.family.is_shift_invariant else values

    def to_equations(self, values: Array) -> Array:
        """The inverse of `to_outputs`."""
        return values[..., 1:, :] - values[..., :1, :] if self.family.is_shift_invariant else values


def count_equations(family: Family) -> int:
    return family.output_count - family.is_shift_invariant
