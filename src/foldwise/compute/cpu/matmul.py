"""Select the kernel of a matrix product: register tiles on the operands in place, or BLAS.

BLAS packs both operands first, which is faster only when they are large.
"""

from math import gcd
from typing import Literal

from foldwise.compute.cpu.blas import compile_blas_matmul
from foldwise.compute.cpu.kernel import KernelCall, compile_panel_kernel
from foldwise.compute.cpu.panels import (
    WIDE_PANEL_ROW_BYTES,
    multiply_by_dot_products,
    multiply_matrices,
    transpose_matrix,
)
from foldwise.compute.cpu.tiles import BLOCK_BYTES
from foldwise.compute.cpu.vectors import HAS_MASKED_LOADS, VECTOR_BYTES
from foldwise.compute.tracing.tape import Matmul
from foldwise.compute.tracing.views import View, create_scratch_view

MatmulMethod = Literal["tiled", "dot", "blas"]

# For (m, k) @ (k, n).
_MAX_DOT_ROWS = 24  # m above which the transposition of a column-major operand is amortised
_DOT_DEPTH_PER_ROW = 4  # k / m below which summing the lanes costs more than that transposition
_MAX_TILED_DEPTH = 4096  # k above which a panel exceeds the cache
_MAX_TILED_LEFT_SIZE = 1 << 20  # m·k; each panel reads all of it, slowly if it is column-major
_PAGE_BYTES, _CACHE_BYTES = 1 << 12, 1 << 20


def compile_matmul(matmul: Matmul, method: MatmulMethod | None) -> KernelCall:
    """None selects the method by shape and layout. "dot" falls back to "tiled" if it must."""
    method = method or _select_method(matmul)
    if method == "blas":
        return compile_blas_matmul(matmul)
    left, right, out = matmul.left, matmul.right, matmul.out
    frame: list[int | View] = [*left.shape, out.shape[2]]
    for view in (left, right, out):
        frame += [view, *(stride * out.dtype.itemsize for stride in view.strides)]
    if method == "dot" and _allows_dot_products(matmul):
        return KernelCall("dot", compile_panel_kernel(multiply_by_dot_products, out.dtype), frame)
    panel_shape = left.shape[2], WIDE_PANEL_ROW_BYTES // out.dtype.itemsize
    frame.append(create_scratch_view(panel_shape, out.dtype) if _is_column_major(right) else 0)
    frame += [right == left.transpose_matrix(), compile_panel_kernel(transpose_matrix, out.dtype)]
    return KernelCall("tiled", compile_panel_kernel(multiply_matrices, out.dtype), frame)


def _is_column_major(operand: View) -> bool:
    return operand.strides[2] != 1 and operand.shape[2] > 1


def _has_cache_conflicts(right: View) -> bool:
    """Rows whose stride is a multiple of a large power of two map to few cache sets."""
    row_stride = right.strides[1] * right.dtype.itemsize
    footprint = right.shape[1] * gcd(row_stride, _PAGE_BYTES)
    return not _is_column_major(right) and footprint > _CACHE_BYTES


def _allows_dot_products(matmul: Matmul) -> bool:
    has_block = matmul.out.shape[2] * matmul.out.dtype.itemsize >= BLOCK_BYTES
    return has_block and _is_column_major(matmul.right) and not _is_column_major(matmul.left)


def _select_method(matmul: Matmul) -> MatmulMethod:
    (_, m, k), n = matmul.left.shape, matmul.right.shape[2]
    max_left_size = _MAX_TILED_LEFT_SIZE // (4 if _is_column_major(matmul.left) else 1)
    if not HAS_MASKED_LOADS or k > _MAX_TILED_DEPTH or m * k > max_left_size:
        return "blas"
    row_bytes = n * matmul.out.dtype.itemsize
    is_thin = m <= _MAX_DOT_ROWS and m * _DOT_DEPTH_PER_ROW <= k
    if _allows_dot_products(matmul) and (is_thin or row_bytes < VECTOR_BYTES <= k):
        return "dot"
    has_idle_lanes = row_bytes <= VECTOR_BYTES // 4
    return "blas" if has_idle_lanes or _has_cache_conflicts(matmul.right) else "tiled"
