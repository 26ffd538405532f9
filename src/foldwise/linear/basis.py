"""An orthonormal basis of the scores that an unpenalized fit can estimate."""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy

from foldwise.data.column import Array
from foldwise.data.inference.raw_columns import factorize
from foldwise.linear.basis_matrix import BasisMatrix, DenseBasisMatrix, ImplicitBasisMatrix
from foldwise.linear.eigendecomposition import Eigendecomposition
from foldwise.linear.operators.base import DesignOperator
from foldwise.linear.operators.chunks import compute_chunk_scores, map_chunk_scores
from foldwise.linear.standardization import Standardization

_MAX_MOMENT_CONDITION = 1e6
_MAX_DENSE_COST = 1 << 24  # multiply-adds in a Gram matrix


class OrthonormalBasis:
    """Linear combinations z of one fit's terms, with weighted mean zzᵀ = I.

    A Hessian in this basis is well conditioned, however correlated the terms are.

    Attributes
    ----------
    directions : ndarray of shape (size, 1 + terms)
        Each z in θ.
    transform : ndarray of shape (size, 1 + terms)
        Each z in coefficients.
    null_space : ndarray of shape (aliased directions, 1 + terms)
        The directions in θ along which no score changes.
    """

    is_partition = False  # whether it has only some of the fit's rows

    def __init__(
        self,
        operator: DesignOperator,
        standardization: Standardization,
        fit: int,
        gram: Array,
        decompose_gram: Callable[[], Eigendecomposition],
    ) -> None:
        """The arguments are those of `fit`. Only an ill-conditioned `gram` is decomposed."""
        self.operator, self.standardization, self._fit = operator, standardization, fit
        self.null_space, self._is_ill_conditioned = np.empty((0, len(gram))), False
        if (directions := _whiten_by_cholesky(gram, standardization.is_estimable[0])) is None:
            decomposition = decompose_gram()
            is_positive = decomposition.eigenvalues > 0
            values, vectors = decomposition.eigenvalues[is_positive], decomposition.eigenvectors
            intercept = np.eye(int(operator.problem.fit_intercept), len(gram))
            directions = np.vstack([intercept, vectors[is_positive] / np.sqrt(values)[:, None]])
            self.null_space = vectors[~is_positive]
            limit = _MAX_MOMENT_CONDITION * values.min(initial=1)
            self._is_ill_conditioned = values.max(initial=0) > limit
        self.directions, self.size = directions, len(directions)
        self.transform = standardization.to_coefficients(directions[None])[0]

    @classmethod
    def from_operator(cls, operator: DesignOperator, fit: int) -> Self:
        """Compute the basis from one pass over the rows of `fit`."""
        problem, size = operator.problem, 1 + operator.problem.term_count
        moments = operator.compute_fold_moments(problem.train_multipliers[fit, None])[
            0, :size, :size
        ]
        means, mean_squares = moments[:1, 1:], moments.diagonal()[None, 1:]
        standardization = Standardization.from_moments(problem, means, mean_squares)
        gram = standardization.transform_gram(moments)

        def decompose_gram() -> Eigendecomposition:
            decomposition = Eigendecomposition.from_gram(gram, standardization.is_estimable[0])
            if decomposition.is_ill_conditioned():
                return decomposition.refine_with_pass(operator, standardization, fit)
            return decomposition

        return cls(operator, standardization, fit, gram, decompose_gram)

    def map_reduce(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Merge function(basis, *arguments) over the partitions, for the fit on all rows."""
        if not self.operator.problem.partitioned:
            return function(self, *arguments)
        template = copy(self)
        del template.operator
        return self.operator.map_reduce(_call_on_partition, template, function, arguments)

    @cached_property
    def rows(self) -> Array:
        """The indices of the fit's rows of positive weight."""
        problem = self.operator.problem
        if self.is_partition:
            return np.flatnonzero(problem.weights)
        return problem.find_training_rows(self._fit)

    @cached_property
    def scaled_weights(self) -> Array:
        """(rows,) at most 1."""
        return self.select_rows(self.operator.problem.weights)

    @cached_property
    def weights(self) -> Array:
        """(rows,) on the scale of the user's `sample_weight`."""
        return self.scaled_weights * self.operator.problem.weight_scale

    @cached_property
    def groups(self) -> Array:
        """(rows,) integer cluster labels."""
        assert self.operator.problem.groups is not None
        labels = self.select_rows(self.operator.problem.groups)
        labels = labels if labels.dtype.kind in "iu" else factorize(labels.tolist())[1]
        return labels.astype(np.int64)

    @cached_property
    def target(self) -> Array:
        return self.select_rows(self.operator.problem.centered_target)

    @cached_property
    def matrix(self) -> BasisMatrix:
        """Z on `rows`."""
        is_dense = self.operator.problem.options.dense_basis
        if self.is_small() if is_dense is None else is_dense:
            values = compute_chunk_scores(self.operator, self.rows, slice(None), self.transform)
            return DenseBasisMatrix(values)
        return ImplicitBasisMatrix(
            self.operator,
            self.rows,
            self.standardization,
            self.directions,
            self.transform,
            self._is_ill_conditioned,
        )

    def is_small(self, equation_count: int = 1) -> bool:
        """Return whether the rows are in host memory, and a Hessian of them is cheap."""
        problem = self.operator.problem
        cost = problem.row_count * max(16, equation_count * self.size) ** 2
        return problem.is_on_cpu and not problem.partitioned and cost <= _MAX_DENSE_COST

    def sum_over_chunks(self, function: Callable[[slice, Array], Array], beta: Array) -> Array:
        """Return Σ function(chunk, beta·Z[:, chunk]), for a `beta` with many rows."""
        if isinstance(self.matrix, DenseBasisMatrix) and len(beta) <= self.size:
            first, *rest = [function(chunk, beta @ z) for chunk, z in self.matrix.chunks]
        else:
            first, *rest = map_chunk_scores(
                function, self.operator, self.rows, beta @ self.transform
            )
        return sum(rest, first)

    def select_rows(self, array: Array) -> Array:
        return array if len(self.rows) == array.shape[-1] else array[..., self.rows]


def _call_on_partition(
    operator: DesignOperator, template: OrthonormalBasis, function: Any, arguments: Any
) -> Any:
    basis = copy(template)
    basis.operator, basis.is_partition = operator, True
    return function(basis, *arguments) if len(basis.rows) else None


def compute_inverse_cholesky(matrix: Array) -> Array | None:
    """Return lower triangular T with T·matrix·Tᵀ = I, or None unless positive definite."""
    if not matrix.size:
        return matrix
    factor, failed = scipy.linalg.lapack.dpotrf(matrix.T, lower=True)
    return None if failed else scipy.linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]


def _whiten_by_cholesky(gram: Array, is_estimable: Array) -> Array | None:
    """Return the basis directions, or None if the estimable terms are ill conditioned."""
    are_all_estimable = is_estimable.all()
    gram = gram if are_all_estimable else gram[is_estimable][:, is_estimable]
    if (whitening := compute_inverse_cholesky(gram)) is None:
        return None
    # λmax ≤ ‖gram‖₁ and 1 / λmin ≤ trace(gram⁻¹).
    condition_bound = abs(gram).sum(axis=0).max(initial=0) * np.vdot(whitening.T, whitening.T)
    if not condition_bound < _MAX_MOMENT_CONDITION:
        return None
    return whitening if are_all_estimable else whitening @ np.eye(len(is_estimable))[is_estimable]
