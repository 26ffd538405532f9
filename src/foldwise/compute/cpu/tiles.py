"""Microkernels that multiply and transpose small tiles entirely in vector registers.

A matrix is passed as its address, its row stride and, unless it is row-major, its column stride.
Strides are in bytes. A masked store takes several times as long as a plain one on AMD processors,
so the last vector of a row overlaps the previous one wherever the row is long enough.
"""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from itertools import product
from typing import Any

from numba import types
from numba.core import cgutils

from foldwise.compute.cpu.intrinsics import intrinsic
from foldwise.compute.cpu.vectors import REGISTER_COUNT, VECTOR_BYTES, VectorBuilder, emit_range

# A tile's accumulators use up to three quarters of the registers, and the operands use the rest.
TILE_ROWS, TILE_VECTORS = 6, REGISTER_COUNT // 8
WIDE_TILE_ROWS, WIDE_TILE_VECTORS = 4, TILE_VECTORS + 1
DOT_TILE_ROWS = 3
BLOCK_BYTES = 16  # a shuffle within each block of a vector is faster than one across blocks

_Emitter = Callable[[VectorBuilder, list[Any], list[Any]], None]


def _define_microkernel(variants: Callable[..., Iterable[tuple[Any, _Emitter]]]) -> Any:
    """`variants` maps (simd, sizes) to (condition, emitter) pairs. The first true one runs."""

    def run_microkernel(typing_context: Any, operands: Any, sizes: Any, scalar_type: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            simd = VectorBuilder(builder, context.get_value_type(scalar_type.dtype))
            operands, sizes = (cgutils.unpack_tuple(builder, argument) for argument in args[:2])
            exit_block = builder.append_basic_block()
            for condition, emit_variant in variants(simd, *sizes):
                with builder.if_then(condition):
                    emit_variant(simd, operands, sizes)
                    builder.branch(exit_block)
            builder.branch(exit_block)
            builder.position_at_end(exit_block)

        return types.void(operands, sizes, scalar_type), codegen

    return intrinsic(run_microkernel)


@_define_microkernel
def multiply_tile(simd: VectorBuilder, m: Any, k: Any, n: Any) -> Any:
    """c = a @ b for a row-major b, with the smallest tile that covers the (m, n) result."""
    for width in range(1, WIDE_TILE_VECTORS + 1):
        for height in range(2, (TILE_ROWS if width <= TILE_VECTORS else WIDE_TILE_ROWS) + 1, 2):
            fits = simd.is_at_most(m, height), simd.is_at_most(n, width * simd.lane_count)
            yield simd.builder.and_(*fits), partial(_emit_outer_products, height, width)


def _emit_outer_products(
    height: int, width: int, simd: VectorBuilder, operands: list[Any], sizes: list[Any]
) -> None:
    """c[i, j] = Σₖ a[i, k]·b[k, j], as one outer product per k. `width` counts vectors."""
    (a, a_row_stride, a_column_stride, b, b_stride, c, c_stride), (m, depth, n) = operands, sizes
    builder, a_rows = simd.builder, simd.compute_row_addresses(a, a_row_stride, height, m)
    offsets, mask = [n.type(j * VECTOR_BYTES) for j in range(width)], None
    if width == 1:
        mask = simd.make_mask(n)
    else:
        offsets[-1] = simd.add_offset(n.type(-VECTOR_BYTES), n, simd.itemsize)
    sums = {index: simd.allocate_accumulator() for index in product(range(height), range(width))}
    with emit_range(builder, depth.type(0), depth) as k:
        b_row = simd.add_offset(b, k, b_stride)
        b_kj = [simd.load_vector(builder.add(b_row, offset), mask) for offset in offsets]
        for i in range(height):
            a_ik = simd.load_broadcast(simd.add_offset(a_rows[i], k, a_column_stride))
            for j in range(width):
                simd.add_product(sums[i, j], a_ik, b_kj[j])
    c_rows = simd.compute_row_addresses(c, c_stride, height, m)
    for (i, j), total in sums.items():
        simd.store_vector(builder.load(total), builder.add(c_rows[i], offsets[j]), mask)


@_define_microkernel
def multiply_dot_tile(simd: VectorBuilder, m: Any, k: Any, n: Any) -> Any:
    """c = a @ b for a row-major a and a column-major b. A row of c is exactly one block."""
    for height in range(2, DOT_TILE_ROWS + 1):
        yield simd.is_at_most(m, height), partial(_emit_dot_products, height)


def _emit_dot_products(
    height: int, simd: VectorBuilder, operands: list[Any], sizes: list[Any]
) -> None:
    """c[i, j] = a[i, :]·b[:, j], where each lane sums a different subset of the terms."""
    (a, a_stride, b, b_stride, c, c_stride), (m, depth, n) = operands, sizes
    builder, width = simd.builder, BLOCK_BYTES // simd.itemsize
    a_rows = simd.compute_row_addresses(a, a_stride, height, m)
    b_columns = simd.compute_row_addresses(b, b_stride, width, n)
    sums = [[simd.allocate_accumulator() for _ in b_columns] for _ in a_rows]

    def add_terms(k: Any, mask: Any) -> None:
        a_ik = [simd.load_vector(simd.add_offset(row, k, simd.itemsize), mask) for row in a_rows]
        for j, column in enumerate(b_columns):
            b_kj = simd.load_vector(simd.add_offset(column, k, simd.itemsize), mask)
            for i in range(height):
                simd.add_product(sums[i][j], a_ik[i], b_kj)

    end = builder.and_(depth, depth.type(-simd.lane_count))
    with emit_range(builder, depth.type(0), end, simd.lane_count) as k:
        add_terms(k, None)
    with builder.if_then(builder.icmp_signed("<", end, depth)):
        add_terms(end, simd.make_mask(builder.sub(depth, end)))
    block = simd.with_lane_count(width)
    for row_sums, out in zip(sums, simd.compute_row_addresses(c, c_stride, height, m), strict=True):
        vectors = list(map(builder.load, row_sums))
        while half := len(vectors) // 2:
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [builder.fadd(*_interleave_blocks(simd, *pair)) for pair in pairs]
        blocks = (
            simd.shuffle_vectors(vectors[0], vectors[0], range(start, start + width))
            for start in range(0, simd.lane_count, width)
        )
        block.store_vector(reduce(builder.fadd, blocks), out)


@_define_microkernel
def transpose_tile(simd: VectorBuilder, m: Any, n: Any) -> Any:
    """c = aᵀ, where a is (m, n). A column of a is at most a vector, and a row at most a block."""
    is_short = simd.is_at_most(m, simd.lane_count - 1)
    is_narrow = simd.is_at_most(n, BLOCK_BYTES // simd.itemsize - 1)
    yield simd.builder.or_(is_short, is_narrow), partial(_emit_transpose, is_masked=True)
    yield cgutils.true_bit, partial(_emit_transpose, is_masked=False)


def _emit_transpose(
    simd: VectorBuilder, operands: list[Any], sizes: list[Any], *, is_masked: bool
) -> None:
    (a, a_stride, c, c_stride), width = operands, BLOCK_BYTES // simd.itemsize
    m, n = sizes if is_masked else (a.type(simd.lane_count), a.type(width))
    block = simd.with_lane_count(width)
    load_mask, store_mask = (block.make_mask(n), simd.make_mask(m)) if is_masked else (None, None)
    a_rows = simd.compute_row_addresses(a, a_stride, simd.lane_count, m)
    rows = [block.load_vector(address, load_mask) for address in a_rows]
    rows = [simd.concatenate_vectors(rows[start::width]) for start in range(width)]
    for _ in range(width.bit_length() - 1):  # log₂(width) perfect shuffles transpose each block
        pairs = zip(rows[: width // 2], rows[width // 2 :], strict=True)
        rows = [row for pair in pairs for row in _interleave_blocks(simd, *pair)]
    c_rows = simd.compute_row_addresses(c, c_stride, width, n)
    # In reverse, so that the last valid row overwrites the rows that alias it.
    for row, address in zip(rows[::-1], c_rows[::-1], strict=True):
        simd.store_vector(row, address, store_mask)


def _interleave_blocks(simd: VectorBuilder, a: Any, b: Any) -> list[Any]:
    """Alternate the lanes of a and b: from the first half of each block, and from the second."""
    lane_count, width = simd.lane_count, BLOCK_BYTES // simd.itemsize
    lanes = [i - i % width + i % width // 2 + i % 2 * lane_count for i in range(lane_count)]
    return [simd.shuffle_vectors(a, b, [start + i for i in lanes]) for start in (0, width // 2)]
