"""A basis that diagonalizes both the Gram matrix of all rows and a ridge penalty."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.operators.base import DesignOperator
from foldwise.linear.operators.chunks import list_chunks, map_chunk_scores
from foldwise.linear.solvers.hessians.kernel import compute_kernel
from foldwise.linear.solvers.moments import Moments
from foldwise.linear.standardization import Standardization

_MAX_PRECISE_CONDITION = 1e5

type ChunkVisitor = Callable[[slice, Array], None]


class _Eigenpairs(NamedTuple):
    eigenvalues: Array  # (size,)
    is_penalized: Array  # (size,)
    eigenvectors: Array  # (size, 1 + terms) in θ


@dataclass
class Eigenbasis(ABC):
    eigenvalues: Array  # (size,)
    is_penalized: Array  # (size,) the penalty's diagonal, which is 0 or 1
    cross: Array  # (outputs, size) covariances with the target
    term_stds: Array  # (terms,)
    is_precise: bool  # enough for the coefficients of the final model

    @abstractmethod
    def visit_chunks(self, visitor: ChunkVisitor) -> None:
        """Call visitor(rows, their (size, rows) coordinates) for each chunk of the rows."""

    @abstractmethod
    def to_coefficients(self, beta: Array) -> Array:
        """Convert (k, size) coordinates in this basis to (k, 1 + terms) coefficients."""


class GramEigenbasis(Eigenbasis):
    """From the terms × terms Gram matrix, or from a square root of it."""

    def __init__(
        self,
        operator: DesignOperator,
        standardization: Standardization,
        cross: Array,
        eigenpairs: _Eigenpairs,
        is_precise: bool = False,
    ) -> None:
        """`cross` is in θ."""
        values, is_penalized, vectors = eigenpairs
        super().__init__(
            values, is_penalized, cross @ vectors.T, standardization.std[0], is_precise
        )
        self._operator = operator
        self._transform = standardization.to_coefficients(vectors[None])[0]

    @classmethod
    def from_moments(cls, moments: Moments, l2_weights: Array) -> Self:
        """The moments suffice if they are well conditioned after scaling by the penalty."""
        arguments = moments.operator, moments.standardization, moments.cross[0]
        if l2_weights[1:].all():
            scales = l2_weights[1:] ** -0.5
            values, vectors = np.linalg.eigh(moments.grams[0, 1:, 1:] * scales * scales[:, None])
            if values[-1] < _MAX_PRECISE_CONDITION * values[0]:
                eigenvectors = np.zeros((len(values), len(l2_weights)))
                eigenvectors[:, 1:] = vectors.T * scales
                return cls(*arguments, _Eigenpairs(values, values > 0, eigenvectors), True)
        decomposition = moments.decompose_gram(0)
        values = decomposition.eigenvalues
        gram_root = (np.sqrt(values)[:, None] * decomposition.eigenvectors)[values > 0]
        return cls(*arguments, _diagonalize_jointly(gram_root, l2_weights))

    @classmethod
    def from_rows(
        cls, operator: DesignOperator, standardization: Standardization, l2_weights: Array
    ) -> Self:
        problem = operator.problem
        root_weights = np.sqrt(problem.weights / problem.weights.sum())
        gram_root = standardization.compute_columns(problem, 0, np.arange(len(l2_weights))).T
        gram_root *= root_weights[:, None]
        cross = (problem.centered_target * root_weights) @ gram_root
        return cls(operator, standardization, cross, _diagonalize_jointly(gram_root, l2_weights))

    def visit_chunks(self, visitor: ChunkVisitor) -> None:
        rows = np.arange(self._operator.problem.row_count)
        map_chunk_scores(visitor, self._operator, rows, self._transform)

    def to_coefficients(self, beta: Array) -> Array:
        return beta @ self._transform


class KernelEigenbasis(Eigenbasis):
    """From the rows × rows kernel matrix."""

    def __init__(
        self, operator: DesignOperator, standardization: Standardization, l2_weights: Array
    ) -> None:
        problem, self._operator, self._center = (
            operator.problem,
            operator,
            standardization.center[0],
        )
        self._terms = problem.design.to_dense(problem.features)
        precisions = l2_weights[1:] * standardization.scale[0] ** 2
        self._prior_variances = standardization.is_estimable[0, 1:] / precisions
        workers = operator.backend.thread_pool
        kernel = compute_kernel(self._terms, self._center, self._prior_variances, workers)
        weights = problem.weights / problem.weights.sum()
        root_weights = np.sqrt(weights)
        values, vectors = np.linalg.eigh(kernel * root_weights * root_weights[:, None])
        nonzero = slice(np.searchsorted(values, 1e-13 * values[-1], "right"), None)
        values = values[nonzero]
        self._dual_vectors = vectors[:, nonzero].T * root_weights / np.sqrt(values)[:, None]
        if weights.min() == weights.max():
            self._coordinates = self._dual_vectors * (values / weights[0])[:, None]
        else:  # the eigenvectors lose the digits of a row of small weight
            self._coordinates = self._dual_vectors @ kernel
        target = problem.centered_target
        target = target - (target @ weights * problem.fit_intercept)[:, None]
        is_precise = not len(values) or values[-1] < _MAX_PRECISE_CONDITION * values[0]
        cross = (target * weights) @ self._coordinates.T
        super().__init__(values, values > 0, cross, standardization.std[0], is_precise)

    def visit_chunks(self, visitor: ChunkVisitor) -> None:
        size, row_count = self._coordinates.shape
        self._operator.backend.thread_pool.map(
            lambda rows: visitor(rows, self._coordinates[:, rows]),
            list_chunks(self._operator.problem, row_count, size),
        )

    def to_coefficients(self, beta: Array) -> Array:
        dual = beta @ self._dual_vectors
        coefficients = dual @ self._terms.T - dual.sum(axis=1, keepdims=True) * self._center
        coefficients *= self._prior_variances
        return np.column_stack([-(coefficients @ self._center), coefficients])


def _diagonalize_jointly(gram_root: Array, l2_weights: Array) -> _Eigenpairs:
    """For gram = gram_rootᵀ·gram_root. Unpenalized terms are regressed out of the others."""
    penalized, unpenalized = np.flatnonzero(l2_weights), np.flatnonzero(l2_weights == 0)[1:]
    scales = np.sqrt(l2_weights[penalized])
    penalized_root, unpenalized_root = gram_root.take(penalized, axis=1), gram_root[:, unpenalized]
    unpenalized_values, unpenalized_vectors = _decompose_by_svd(unpenalized_root)
    pseudo_inverse = (unpenalized_vectors.T / unpenalized_values) @ unpenalized_vectors
    regression = pseudo_inverse @ (unpenalized_root.T @ penalized_root)
    values, vectors = _decompose_by_svd((penalized_root - unpenalized_root @ regression) / scales)
    count = len(vectors)
    eigenvectors = np.zeros((count + len(unpenalized_vectors), len(l2_weights)))
    eigenvectors[:count, penalized] = vectors / scales
    eigenvectors[:count, unpenalized] = -vectors / scales @ regression.T
    eigenvectors[count:, unpenalized] = unpenalized_vectors
    is_penalized = np.arange(len(eigenvectors)) < count
    return _Eigenpairs(np.concatenate([values, unpenalized_values]), is_penalized, eigenvectors)


def _decompose_by_svd(root: Array) -> tuple[Array, Array]:
    """Return the nonzero eigenvalues of rootᵀ·root, and their eigenvectors as rows."""
    _, singular_values, vectors = np.linalg.svd(root, full_matrices=False)
    is_nonzero = singular_values > 1e-14 * singular_values.max(initial=0)
    return singular_values[is_nonzero] ** 2, vectors[is_nonzero]
