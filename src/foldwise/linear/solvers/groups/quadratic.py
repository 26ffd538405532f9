"""A Hessian that compiled loops multiply by a step, one coordinate at a time.

The state of a step s has shape (outputs, state_size). For a Gram matrix it holds H·s. For columns
it holds the scores Z·s, followed by means·s.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from foldwise.compute.loops import compile_loop
from foldwise.data.column import Array
from foldwise.linear.solvers.gram_coordinate_descent import add_multiple


class BlockHessian(NamedTuple):
    """For each output, a Gram matrix or H = Zᵀ·diag(weights)·Z − means·meansᵀ.

    The arrays of the other form are empty, so that both share one compiled signature.
    """

    state_size: int
    grams: Array = np.empty((0, 0, 0))  # (1 or outputs, 1 + terms, 1 + terms)
    values: Array = np.empty(0, np.float32)  # the entries, column by column
    rows: Array = np.empty(0, np.uint32)  # of each entry; empty if Z is dense
    starts: Array = np.empty(0, np.int64)  # (2 + terms,) the first entry of each column
    multipliers: Array = np.empty(0)  # (1 + terms,) of each column's `values`
    weights: Array = np.empty((0, 0))  # (outputs, rows)
    means: Array = np.empty((0, 0))  # (outputs, 1 + terms)

    @classmethod
    def from_grams(cls, grams: Array) -> Self:
        return cls(grams.shape[1], grams)

    @classmethod
    def from_columns(cls, columns: Any) -> Self:
        """`columns` is a float32 (terms, rows) array or CSR matrix. Z has no intercept entries."""
        term_count, row_count = columns.shape
        if not sparse.issparse(columns):
            starts = np.r_[0, np.arange(term_count + 1) * row_count]
            return cls(row_count + 1, values=columns.reshape(-1), starts=starts)
        rows, starts = columns.indices.astype(np.uint32), np.r_[0, columns.indptr].astype(np.int64)
        return cls(row_count + 1, values=columns.data, rows=rows, starts=starts)


@compile_loop
def read_products(
    hessian: BlockHessian, state: Array, output: int, terms: Array, products: Array
) -> None:
    """Write (H·s)[terms] to `products`, from the `state` of s for this `output`."""
    _, grams, values, rows, starts, multipliers, weights, means = hessian
    for j in range(len(terms)):
        term, total = terms[j], 0.0
        if len(grams):
            products[j] = state[term]
            continue
        start, stop = np.uint64(starts[term]), np.uint64(starts[term + 1])
        if len(rows):
            for i in range(start, stop):
                total += values[i] * weights[output, rows[i]] * state[rows[i]]
        else:
            for i in range(stop - start):
                total += values[start + i] * weights[output, i] * state[i]
        products[j] = total * multipliers[term] - means[output, term] * state[-1]


@compile_loop
def update_state(
    hessian: BlockHessian, state: Array, output: int, terms: Array, changes: Array
) -> None:
    """Update the `state` of this `output` for s[terms] += changes."""
    _, grams, values, rows, starts, multipliers, _, means = hessian
    for j in range(len(terms)):
        term, change = terms[j], changes[j]
        if change == 0:
            continue
        if len(grams):
            add_multiple(state, change, grams[min(output, len(grams) - 1), term])
            continue
        state[-1] += change * means[output, term]
        change *= multipliers[term]
        start, stop = np.uint64(starts[term]), np.uint64(starts[term + 1])
        if len(rows):
            for i in range(start, stop):
                state[rows[i]] += change * values[i]
        else:
            for i in range(stop - start):
                state[i] += change * values[start + i]


@compile_loop
def compute_curvature(
    hessian: BlockHessian, state: Array, output: int, terms: Array, step: Array
) -> float:
    """Return sᵀ·H·s for the s that is `step` at `terms`, and has this `state`."""
    total = 0.0
    if len(hessian.grams):
        for i in range(len(terms)):
            total += step[i] * state[terms[i]]
        return total
    for row in range(len(state) - 1):
        total += hessian.weights[output, row] * state[row] ** 2
    return float(total - state[-1] ** 2)


@compile_loop
def fill_blocks(hessian: BlockHessian, terms: Array, bounds: Array, blocks: Array) -> None:
    """Write each output's diagonal blocks of H, flattened, for the terms between the `bounds`."""
    state, changes = np.zeros(hessian.state_size), np.array([1.0, -1.0])
    for output in range(len(blocks)):
        block = blocks[output]
        for group in range(len(bounds) - 1):
            group_terms = terms[bounds[group] : bounds[group + 1]]
            size = len(group_terms)
            for i in range(size):
                term, row = group_terms[i : i + 1], block[i * size :]
                if len(hessian.grams):  # a row of H is the state of a unit step
                    gram = hessian.grams[min(output, len(hessian.grams) - 1)]
                    read_products(hessian, gram[term[0]], output, group_terms[: i + 1], row)
                else:
                    update_state(hessian, state, output, term, changes[:1])
                    read_products(hessian, state, output, group_terms[: i + 1], row)
                    update_state(hessian, state, output, term, changes[1:])
                for j in range(i):
                    block[j * size + i] = block[i * size + j]
            block = block[size * size :]
