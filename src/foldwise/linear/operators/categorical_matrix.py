"""Dense columns and category codes that multiply like a block function's (terms, rows) array.

The codes are read in place, as building a CSR copy takes as long as several passes over it.
"""

from typing import Self

import numpy as np

from foldwise.compute import lanes
from foldwise.compute.loops import compile_loop
from foldwise.data.column import Array
from foldwise.data.features import Features, is_sparse
from foldwise.linear.operators.sparse_matrix import SparseTerms
from foldwise.preprocessing.design import Design
from foldwise.preprocessing.terms import OneHotTerm
from foldwise.preprocessing.terms.base import concatenate_blocks


@compile_loop
def _multiply_vector(
    dense: Array, dense_indices: Array, codes: Array, starts: Array, rows: Array,
    is_transposed: bool, is_squared: bool, vector: Array, result: Array,
) -> None:  # fmt: skip
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        if is_transposed:
            multiplier = vector[i]
            for j in range(len(dense)):
                value = dense[j, row] ** 2 if is_squared else dense[j, row]
                result[dense_indices[j]] += multiplier * value
            for j in range(len(starts)):
                result[starts[j] + codes[row, j]] += multiplier
        else:
            total = 0.0
            for j in range(len(dense)):
                total += dense[j, row] * vector[dense_indices[j]]
            for j in range(len(starts)):
                total += vector[starts[j] + codes[row, j]]
            result[i] = total


@compile_loop
def _multiply_vectors_simd(
    dense: Array, dense_indices: Array, codes: Array, starts: Array, rows: Array,
    is_transposed: bool, is_squared: bool, by_term: Array, by_row: Array,
) -> None:  # fmt: skip
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        if is_transposed:
            multipliers = lanes.load_column(by_row, i)
            for j in range(len(dense)):
                value, term = dense[j, row] ** 2 if is_squared else dense[j, row], dense_indices[j]
                total = lanes.add_scaled(lanes.load_row(by_term, term), value, multipliers)
                lanes.store_row(by_term, term, total)
            for j in range(len(starts)):
                term = starts[j] + codes[row, j]
                total = lanes.add_scaled(lanes.load_row(by_term, term), 1.0, multipliers)
                lanes.store_row(by_term, term, total)
        else:
            total = lanes.make_zeros()
            for j in range(len(dense)):
                coefficients = lanes.load_row(by_term, dense_indices[j])
                total = lanes.add_scaled(total, dense[j, row], coefficients)
            for j in range(len(starts)):
                coefficients = lanes.load_row(by_term, starts[j] + codes[row, j])
                total = lanes.add_scaled(total, 1.0, coefficients)
            lanes.store_column(by_row, i, total)


@compile_loop
def _add_half_gram(codes: Array, starts: Array, rows: Array, weights: Array, half: Array) -> None:
    for i in range(len(rows)):
        row, weight = np.uint64(rows[i]), weights[i]
        for j in range(len(starts)):
            term = starts[j] + codes[row, j]
            half[term, term] += weight / 2
            for other in range(j):
                half[term, starts[other] + codes[row, other]] += weight


class CategoricalTerms(SparseTerms):
    """Its `arrays` are, with unsigned indices to skip wraparound checks:

    - the (dense terms, rows) values, and each dense term's index;
    - the (rows, categories) codes, and the index of each category's first term.
    """

    _kernels = _multiply_vector, _multiply_vectors_simd

    @classmethod
    def from_design(cls, design: Design, features: Features) -> Self | None:
        """Return None unless the design consists of a `OneHotTerm` and dense terms."""
        one_hot = [block for block in design.blocks if isinstance(block[0], OneHotTerm)]
        others = [term for term, _ in design.blocks if not isinstance(term, OneHotTerm)]
        is_dense = all(term.max_row_nonzeros == term.column_count for term in others)
        if is_sparse(features.numbers) or design.text_term or not (one_hot and is_dense):
            return None
        ((term, span),), numbers = one_hot, features.numbers.T.astype(np.float64, copy=False)
        blocks = [array for other in others for array in other.expand(numbers, features.codes.T)]
        level_counts = [len(levels) for levels in term.get_level_frequencies()]
        arrays = (
            np.require(concatenate_blocks(blocks or [numbers[:0]]), requirements=["C", "W"]),
            np.delete(np.arange(design.column_count, dtype=np.uint32), span),
            np.require(features.codes, requirements=["C", "W"]).view(np.uint32),
            np.cumsum([span.start, *level_counts[:-1]], dtype=np.uint32),
        )
        return cls(arrays, design.column_count, np.arange(features.row_count))

    def compute_gram(self, weights: Array) -> Array:
        dense, dense_indices, codes, starts = self.arrays
        half = np.zeros((self.term_count, self.term_count))
        _add_half_gram(codes, starts, self.rows, weights, half)
        gram, dense_rows = half + half.T, (dense.take(self.rows, axis=1) * weights) @ self.T
        gram[dense_indices], gram[:, dense_indices] = dense_rows, dense_rows.T
        return gram
