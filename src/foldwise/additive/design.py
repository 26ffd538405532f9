"""The design matrix of a list of terms, as an operator on binned rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from foldwise.additive import kernels
from foldwise.compute.lanes import LANE_COUNT
from foldwise.data.column import Array
from foldwise.data.features import is_sparse

# Marginal 0 is the constant 1. So (0, 0) is the intercept, and (0, j) a main effect.
Pair = tuple[int, int]


@dataclass(frozen=True, eq=False)
class BinnedDesign:
    """The columns of a term are the products of the basis functions of its two marginals."""

    terms: Array  # (terms, 3) the two marginals, and the index of the first coefficient
    coefficient_count: int
    matrices: Array  # the (bins, functions) values of all marginals, flattened
    shapes: Array  # (marginals, 3) the start in `matrices`, the bin count and the function count
    transposed: Array  # like `matrices`, of the (functions, bins) values

    @classmethod
    def from_pairs(cls, values: Sequence[Array], pairs: Sequence[Pair]) -> Self:
        """`values` holds the (bins, functions) matrix of each marginal.

        A sparse one is the identity, and may be only in a main effect.
        """
        shapes = np.array([matrix.shape for matrix in values])
        is_identity = np.array(list(map(is_sparse, values)))
        cell_counts = shapes.prod(axis=1) * ~is_identity
        starts = np.where(is_identity, kernels.IDENTITY, np.cumsum(cell_counts) - cell_counts)
        shapes, values = np.c_[starts, shapes], [v for v in values if not is_sparse(v)]
        sizes = shapes[np.array(pairs), 2].prod(axis=1)
        terms = np.c_[pairs, np.cumsum(sizes) - sizes]
        matrices = np.concatenate([matrix.ravel() for matrix in values])
        transposed = np.concatenate([matrix.T.ravel() for matrix in values])
        return cls(terms, int(sizes.sum()), matrices, shapes, transposed)

    @cached_property
    def spans(self) -> list[slice]:
        """The coefficients of each term."""
        starts = self.terms[:, 2].tolist()
        return list(map(slice, starts, [*starts[1:], self.coefficient_count]))

    @cached_property
    def _squares(self) -> Array:
        return self.transposed**2

    @cached_property
    def _table_size(self) -> int:
        """The most cells of a term, over the bins or the functions of each marginal."""
        return int(self.shapes[self.terms[:, :2], 1:].max(axis=2).prod(axis=1).max())

    def multiply(self, bins: Array, coefficients: Array) -> Array:
        """Return the (..., rows) scores of (..., coefficients). `bins` is (marginals, rows)."""
        arrays = self.shapes, self.matrices, bins
        return self._apply(kernels.multiply, arrays, coefficients, bins.shape[1])

    def multiply_transposed(self, bins: Array, values: Array, *, squared: bool = False) -> Array:
        """Return the (..., coefficients) sums of (..., rows) `values` times each column.

        With `squared`, the columns are squared, which gives the diagonal of a Gram matrix.
        """
        matrices = self._squares if squared else self.transposed
        arrays = np.ascontiguousarray(self.shapes[:, [0, 2, 1]]), matrices, bins
        return self._apply(kernels.multiply_transposed, arrays, values, self.coefficient_count)

    def _apply(
        self, kernel: Callable[..., None], arrays: tuple[Array, ...], source: Array, size: int
    ) -> Array:
        lanes = np.ascontiguousarray(source).reshape(-1, source.shape[-1])
        out = np.empty((len(lanes), size))
        lengths = self.coefficient_count, arrays[-1].shape[1], self._table_size, self._table_size
        buffers = tuple(np.empty((length, LANE_COUNT)) for length in lengths)
        for start in range(0, len(lanes), LANE_COUNT):
            group = slice(start, start + LANE_COUNT)
            kernel(self.terms, *arrays, lanes[group], out[group], buffers)
        return out.reshape(*source.shape[:-1], size)
