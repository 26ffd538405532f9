"""Products with the design matrix of binned rows, which is never built.

A term is a table over the cells of two binned features: first·coefficients·secondᵀ, with the
(bins, functions) values of each feature's basis. Eight fits or outputs are computed at once.
"""

from numpy import uintp

from foldwise.compute.lanes import (
    add_scaled,
    load_column,
    load_row,
    make_zeros,
    store_column,
    store_row,
)
from foldwise.compute.loops import compile_loop
from foldwise.data.column import Array

# A row of `terms` holds the indices of its two marginals, and of its first coefficient.
# A row of `shapes` holds a marginal's start in `matrices`, and its row and column counts.
IDENTITY = -1  # the start of a matrix that is not stored

# `buffers` hold lanes: one for each coefficient, one for each row, and two for a term's table.
# The caller allocates them, as np.empty takes long to compile.
type Buffers = tuple[Array, Array, Array, Array]


@compile_loop
def _multiply_by_transpose(
    matrices: Array, shape: Array, source: Array, out: Array, row_count: int
) -> None:
    """Write M·Sᵀ to `out` for each lane, where `shape` locates M and S is `source`.

    S has `row_count` rows. Two calls give A·(B·Sᵀ)ᵀ = A·S·Bᵀ.
    """
    start, height, depth = shape[0], shape[1], shape[2]
    if start == IDENTITY:  # only in a main effect, where S has one row
        for index in range(height):
            store_row(out, index, load_row(source, index))
        return
    # Four independent sums hide each other's latency. Past the last row of M, they repeat row i0.
    for i0 in range(0, height, 4):
        i1, i2, i3 = i0 + (i0 + 1 < height), i0 + 2 * (i0 + 2 < height), i0 + 3 * (i0 + 3 < height)
        for j in range(row_count):
            sum0 = sum1 = sum2 = sum3 = make_zeros()
            for k in range(depth):
                lanes = load_row(source, j * depth + k)
                sum0 = add_scaled(sum0, matrices[uintp(start + i0 * depth + k)], lanes)
                sum1 = add_scaled(sum1, matrices[uintp(start + i1 * depth + k)], lanes)
                sum2 = add_scaled(sum2, matrices[uintp(start + i2 * depth + k)], lanes)
                sum3 = add_scaled(sum3, matrices[uintp(start + i3 * depth + k)], lanes)
            store_row(out, i0 * row_count + j, sum0)
            store_row(out, i1 * row_count + j, sum1)
            store_row(out, i2 * row_count + j, sum2)
            store_row(out, i3 * row_count + j, sum3)


@compile_loop
def multiply(
    terms: Array,
    shapes: Array,
    matrices: Array,
    bins: Array,
    coefficients: Array,
    scores: Array,
    buffers: Buffers,
) -> None:
    """Write the (lanes, rows) scores of (lanes, coefficients). `bins` is (marginals, rows)."""
    source, sums, partial, table = buffers
    for index in range(len(source)):
        store_row(source, index, load_column(coefficients, index))
    for row in range(len(sums)):
        store_row(sums, row, make_zeros())
    for term in range(len(terms)):
        first, second, start = terms[term, 0], terms[term, 1], terms[term, 2]
        first_bins, second_bins, width = bins[first], bins[second], shapes[second, 1]
        _multiply_by_transpose(matrices, shapes[second], source[start:], partial, shapes[first, 2])
        _multiply_by_transpose(matrices, shapes[first], partial, table, width)
        for row in range(len(sums)):
            effect = load_row(table, first_bins[row] * width + second_bins[row])
            store_row(sums, row, add_scaled(load_row(sums, row), 1.0, effect))
    for row in range(len(sums)):
        store_column(scores, row, load_row(sums, row))


@compile_loop
def multiply_transposed(
    terms: Array,
    shapes: Array,
    matrices: Array,
    bins: Array,
    values: Array,
    out: Array,
    buffers: Buffers,
) -> None:
    """Write the (lanes, coefficients) sums of (lanes, rows) `values` times each basis function.

    Here `matrices` and `shapes` describe the transposed, (functions, bins) values.
    """
    sums, source, partial, histogram = buffers
    for row in range(len(source)):
        store_row(source, row, load_column(values, row))
    for term in range(len(terms)):
        first, second, start = terms[term, 0], terms[term, 1], terms[term, 2]
        first_bins, second_bins, width = bins[first], bins[second], shapes[second, 2]
        for cell in range(shapes[first, 2] * width):
            store_row(histogram, cell, make_zeros())
        for row in range(len(source)):
            cell = first_bins[row] * width + second_bins[row]
            store_row(
                histogram, cell, add_scaled(load_row(histogram, cell), 1.0, load_row(source, row))
            )
        _multiply_by_transpose(matrices, shapes[second], histogram, partial, shapes[first, 2])
        _multiply_by_transpose(matrices, shapes[first], partial, sums[start:], shapes[second, 1])
    for index in range(len(sums)):
        store_column(out, index, load_row(sums, index))
