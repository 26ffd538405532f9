"""Z, the value of each basis function z at each row, as a linear operator.

Z has shape (..., size, rows), where the optional leading axis is over fits.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.operators.base import DesignOperator
from foldwise.linear.standardization import Standardization

_MAX_UNPACKED_PRODUCT = 1_000_000  # multiply-adds up to which OpenBLAS multiplies without a copy
_MIN_CHUNK_ROWS = 256


class BasisMatrix(ABC):
    @abstractmethod
    def compute_scores(self, beta: Array) -> Array:
        """Return beta·Z, of shape (..., k, rows), for `beta` of shape (..., k, size)."""

    @abstractmethod
    def multiply_transposed(self, values: Array) -> Array:
        """Return values·Zᵀ, of shape (..., k, size), for `values` of shape (..., k, rows)."""

    @abstractmethod
    def compute_gram(self, weights: Array) -> Array:
        """Return Σ weight·zzᵀ, of shape (..., size, size), for (..., rows) weights of any sign."""

    def compute_block_gram(self, count: int, compute_weights: Callable[[int, int], Array]) -> Array:
        """Return the symmetric matrix whose block (a, b) is compute_gram(compute_weights(a, b))."""
        if count == 1:
            return self.compute_gram(compute_weights(0, 0))
        pairs = combinations_with_replacement(range(count), 2)
        grams = {pair: self.compute_gram(compute_weights(*pair)) for pair in pairs}
        *leading, size, _ = grams[0, 0].shape
        blocks = np.empty((*leading, count, size, count, size))
        for (a, b), gram in grams.items():
            blocks[..., a, :, b, :] = blocks[..., b, :, a, :] = gram
        return blocks.reshape(*leading, count * size, count * size)


class DenseBasisMatrix(BasisMatrix):
    """Z is stored."""

    def __init__(self, values: Array) -> None:
        self._values, (size, row_count) = values, values.shape[-2:]
        length = max(_MIN_CHUNK_ROWS, _MAX_UNPACKED_PRODUCT // max(1, size) ** 2)
        spans = [slice(start, start + length) for start in range(0, row_count, length)]
        self.chunks = [(span, values[..., span]) for span in spans]

    def compute_scores(self, beta: Array) -> Array:
        return beta @ self._values

    def multiply_transposed(self, values: Array) -> Array:
        return values @ self._values.mT

    def compute_gram(self, weights: Array) -> Array:
        first, *rest = [(z * weights[..., None, span]) @ z.mT for span, z in self.chunks]
        return sum(rest, first)


@dataclass(frozen=True, eq=False)
class ImplicitBasisMatrix(BasisMatrix):
    """Z = transform·(1, terms) is not stored: each product is a pass over one fit's rows."""

    operator: DesignOperator
    rows: Array
    standardization: Standardization
    directions: Array  # (size, 1 + terms) in θ
    transform: Array  # the same in coefficients
    is_ill_conditioned: bool  # so that the moments of the terms would lose digits

    def compute_scores(self, beta: Array) -> Array:
        return self.operator.compute_scores(self.rows, beta @ self.transform)

    def multiply_transposed(self, values: Array) -> Array:
        sums = [self.operator.sum_weighted_terms(self.rows, weights) for weights in values]
        return np.array(sums) @ self.transform.T

    def compute_gram(self, weights: Array) -> Array:
        gram = np.zeros((len(self.transform),) * 2)
        for sign in (1, -1):
            if (mask := sign * weights > 0).all():
                return sign * self._compute_positive_gram(self.rows, abs(weights))
            if mask.any():
                gram += sign * self._compute_positive_gram(self.rows[mask], abs(weights[mask]))
        return gram

    def _compute_positive_gram(self, rows: Array, weights: Array) -> Array:
        size, theta_size = self.transform.shape
        if self.is_ill_conditioned:
            inner = slice(1, 1 + size)
            return self.operator.compute_moments(rows, weights, self.transform)[inner, inner]
        moments = self.operator.compute_moments(rows, weights)[:theta_size, :theta_size]
        return self.directions @ self.standardization.transform_gram(moments) @ self.directions.T
