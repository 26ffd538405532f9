"""A CSR matrix that multiplies like the dense (terms, rows) array of a block function."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from foldwise.compute import lanes
from foldwise.compute.cpu.program import allocate_aligned_zeros
from foldwise.compute.lanes import LANE_COUNT
from foldwise.compute.loops import compile_loop
from foldwise.data.column import Array


def get_compressed_arrays(matrix: Any) -> tuple[Array, Array, Array]:
    """Return a CSR or CSC matrix's (data, indices, indptr), unsigned to skip wraparound checks."""
    data, indices = np.require(matrix.data, np.float64, "C"), matrix.indices
    return data, np.require(indices, np.int32, "C").view(np.uint32), matrix.indptr.astype("u8")


@compile_loop
def _multiply_vector(
    data: Array, indices: Array, indptr: Array, rows: Array,
    is_transposed: bool, is_squared: bool, vector: Array, result: Array,
) -> None:  # fmt: skip
    for i in range(len(rows)):
        entries = range(indptr[rows[i]], indptr[rows[i] + 1])
        if not is_transposed:
            total = 0.0
            for entry in entries:
                total += data[entry] * vector[indices[entry]]
            result[i] = total
        elif vector[i] != 0:
            multiplier = vector[i]
            for entry in entries:
                value = data[entry] ** 2 if is_squared else data[entry]
                result[indices[entry]] += multiplier * value


@compile_loop
def _multiply_vectors_simd(
    data: Array, indices: Array, indptr: Array, rows: Array,
    is_transposed: bool, is_squared: bool, by_term: Array, by_row: Array,
) -> None:  # fmt: skip
    """Map (terms, LANES) `by_term` to (vectors, rows) `by_row` or, if transposed, the reverse."""
    for i in range(len(rows)):
        entries = range(indptr[rows[i]], indptr[rows[i] + 1])
        if is_transposed:
            multipliers = lanes.load_column(by_row, i)
            for entry in entries:
                value, term = data[entry] ** 2 if is_squared else data[entry], indices[entry]
                total = lanes.add_scaled(lanes.load_row(by_term, term), value, multipliers)
                lanes.store_row(by_term, term, total)
        else:
            total = lanes.make_zeros()
            for entry in entries:
                total = lanes.add_scaled(
                    total, data[entry], lanes.load_row(by_term, indices[entry])
                )
            lanes.store_column(by_row, i, total)


@compile_loop
def _add_half_gram(
    data: Array, indices: Array, indptr: Array, rows: Array, weights: Array, half: Array
) -> None:
    for i in range(len(rows)):
        first = indptr[rows[i]]
        for entry in range(first, indptr[rows[i] + 1]):
            gram_row, weighted = half[indices[entry]], weights[i] * data[entry]
            for other in range(first, entry):
                gram_row[indices[other]] += weighted * data[other]
            gram_row[indices[entry]] += weighted * data[entry] / 2


@dataclass(frozen=True)
class SparseTerms:
    """A (terms, rows) view of selected rows. SciPy would copy them, and multiply more slowly."""

    __array_ufunc__ = None  # so that NumPy defers `array @ terms` to this class
    _kernels: ClassVar[tuple[Any, Any]] = _multiply_vector, _multiply_vectors_simd

    arrays: tuple[Array, ...]  # the first arguments of `_kernels`
    term_count: int
    rows: Array
    is_transposed: bool = False
    is_squared: bool = False

    @classmethod
    def from_csr(cls, matrix: Any) -> Self:
        return cls(get_compressed_arrays(matrix), matrix.shape[1], np.arange(matrix.shape[0]))

    def select_rows(self, rows: Array | slice) -> Self:
        return replace(self, rows=self.rows[rows])

    @property
    def T(self) -> Self:
        return replace(self, is_transposed=not self.is_transposed)

    def __pow__(self, exponent: int) -> Self:
        assert exponent == 2
        return replace(self, is_squared=True)

    def __matmul__(self, vectors: Array) -> Array:
        return (vectors.T @ self.T).T

    def __rmatmul__(self, vectors: Array) -> Array:
        if self.is_transposed:
            results = np.zeros((len(vectors), self.term_count))
        else:
            results = np.empty((len(vectors), len(self.rows)))
        matrix = *self.arrays, self.rows, self.is_transposed, self.is_squared
        multiply_vector, multiply_vectors_simd = self._kernels
        if len(vectors) == 1:
            multiply_vector(*matrix, np.ascontiguousarray(vectors[0], np.float64), results[0])
            return results
        for start in range(0, len(vectors), LANE_COUNT):
            batch, result = vectors[start : start + LANE_COUNT], results[start : start + LANE_COUNT]
            by_term = allocate_aligned_zeros((self.term_count, LANE_COUNT), np.float64)
            if self.is_transposed:
                multiply_vectors_simd(*matrix, by_term, np.ascontiguousarray(batch, np.float64))
                result[:] = by_term.T[: len(batch)]
            else:
                by_term[:, : len(batch)] = batch.T
                multiply_vectors_simd(*matrix, by_term, result)
        return results

    def compute_gram(self, weights: Array) -> Array:
        """Return Σ weight·xxᵀ over the rows x, of shape (terms, terms)."""
        half = np.zeros((self.term_count, self.term_count))
        data, indices, indptr = self.arrays
        _add_half_gram(data, indices, indptr, self.rows, weights, half)
        return half + half.T
