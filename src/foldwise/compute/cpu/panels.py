"""Tiled matrix products, blocked into column panels that stay in the cache across all rows.

Matrices are addresses. Strides are in bytes. The frame of a product c = a @ b, where a is (m, k)
and b is (k, n), starts with (batch count, m, k, n), and the address and three strides of a, b and
c.
"""

from typing import Any

from numba import njit

from foldwise.compute.cpu.intrinsics import allocate_frame, call_function
from foldwise.compute.cpu.tiles import (
    BLOCK_BYTES,
    DOT_TILE_ROWS,
    TILE_ROWS,
    TILE_VECTORS,
    WIDE_TILE_ROWS,
    WIDE_TILE_VECTORS,
    multiply_dot_tile,
    multiply_tile,
    transpose_tile,
)
from foldwise.compute.cpu.vectors import VECTOR_BYTES

PANEL_ROW_BYTES, WIDE_PANEL_ROW_BYTES = (
    TILE_VECTORS * VECTOR_BYTES,
    WIDE_TILE_VECTORS * VECTOR_BYTES,
)

_inline: Any = njit(inline="always")  # otherwise the machine code is generated twice


@_inline
def multiply_matrices(frame: Any, scalar_type: Any, itemsize: int) -> None:
    """Tiles need a row-major b. If it is column-major, each panel is transposed into `buffer`."""
    batch_count, m, k, n = frame[0], frame[1], frame[2], frame[3]
    a_row_stride, a_column_stride = frame[6], frame[7]
    b_row_stride, b_column_stride, c_stride = frame[10], frame[11], frame[14]
    buffer, is_symmetric, transpose_kernel = frame[16], frame[17], frame[18]
    for batch in range(batch_count):
        a, b = frame[4] + batch * frame[5], frame[8] + batch * frame[9]
        c, j = frame[12] + batch * frame[13], 0
        while j < n:
            height, row_bytes, remaining_bytes = TILE_ROWS, PANEL_ROW_BYTES, (n - j) * itemsize
            # A last panel of one vector would have too few accumulators to hide their latency.
            if PANEL_ROW_BYTES < remaining_bytes <= WIDE_PANEL_ROW_BYTES:
                height, row_bytes = WIDE_TILE_ROWS, WIDE_PANEL_ROW_BYTES
            width = min(row_bytes, remaining_bytes) // itemsize
            panel, panel_stride, end = b + j * b_column_stride, b_row_stride, j + width
            if buffer:
                arguments = panel, b_column_stride, buffer, row_bytes, width, k
                call_function(transpose_kernel, (allocate_frame(arguments),))
                panel, panel_stride = buffer, row_bytes
            # If c is symmetric, compute the lower triangle and mirror it.
            for i in range(j * is_symmetric, m, height):
                rows, out = a + i * a_row_stride, c + i * c_stride + j * itemsize
                operands = rows, a_row_stride, a_column_stride, panel, panel_stride, out, c_stride
                multiply_tile(operands, (min(height, m - i), k, width), scalar_type)
            if is_symmetric:
                lower, upper = c + end * c_stride + j * itemsize, c + j * c_stride + end * itemsize
                arguments = lower, c_stride, upper, c_stride, m - end, width
                call_function(transpose_kernel, (allocate_frame(arguments),))
            j = end


@_inline
def multiply_by_dot_products(frame: Any, scalar_type: Any, itemsize: int) -> None:
    """a is row-major and b is column-major. A row of c has at least BLOCK_BYTES."""
    batch_count, m, k, n = frame[0], frame[1], frame[2], frame[3]
    a_stride, b_stride, c_stride, width = frame[6], frame[11], frame[14], BLOCK_BYTES // itemsize
    for batch in range(batch_count):
        a, b = frame[4] + batch * frame[5], frame[8] + batch * frame[9]
        c = frame[12] + batch * frame[13]
        for start in range(0, n, width):
            i, j = 0, min(start, n - width)
            while i < m:
                height = (
                    2 if m - i == 4 else min(DOT_TILE_ROWS, m - i)
                )  # 2 + 2 is faster than 3 + 1
                out = c + i * c_stride + j * itemsize
                operands = a + i * a_stride, a_stride, b + j * b_stride, b_stride, out, c_stride
                multiply_dot_tile(operands, (height, k, width), scalar_type)
                i += height


@_inline
def transpose_matrix(frame: Any, scalar_type: Any, itemsize: int) -> None:
    """c = aᵀ, where a is (m, n). Both are row-major. The last tile overlaps the previous one."""
    a, a_stride, c, c_stride, m, n = frame[0], frame[1], frame[2], frame[3], frame[4], frame[5]
    max_height, max_width = VECTOR_BYTES // itemsize, BLOCK_BYTES // itemsize
    height, width = min(max_height, m), min(max_width, n)
    for row in range(0, m, max_height):
        for column in range(0, n, max_width):
            i, j = min(row, m - height), min(column, n - width)
            source, out = a + i * a_stride + j * itemsize, c + j * c_stride + i * itemsize
            transpose_tile((source, a_stride, out, c_stride), (height, width), scalar_type)
