"""Kernels for the two loops that only copy, and are slow element-wise: row gather and transpose."""

from foldwise.compute.cpu.kernel import KernelCall, compile_kernel, compile_panel_kernel
from foldwise.compute.cpu.panels import transpose_matrix
from foldwise.compute.cpu.vectors import HAS_MASKED_LOADS
from foldwise.compute.tracing.tape import FusedLoop, Store
from foldwise.compute.tracing.views import View
from foldwise.parallel.alignment import CACHE_LINE_BYTES

_PREFETCH_LINES = 64  # approximately the number of outstanding cache misses per core
_TRANSPOSE_THRESHOLD = 256  # elements

# Shuffled rows usually miss the cache. Prefetching `distance` rows ahead overlaps the misses.
_GATHER_SOURCE = """
    row_count, row_bytes, distance = frame[0], frame[1], frame[2]
    indices = make_pointer(frame[3], np.{index_dtype})
    source, source_stride, out, out_stride = frame[4], frame[5], frame[6], frame[7]
    for row in range(-distance, row_count):
        if row + distance < row_count:
            start = source + indices[row + distance] * source_stride
            for address in range(start - start % {line_bytes}, start + row_bytes, {line_bytes}):
                prefetch_line(address)
        if row >= 0:
            copy_bytes(out + row * out_stride, source + indices[row] * source_stride, row_bytes)
"""


def compile_copy(loop: FusedLoop) -> KernelCall | None:
    """Return None unless `loop` only gathers whole rows, or only transposes."""
    functions, out = [op.function for op in loop.ops], loop.stores[0].view
    if len(loop.shape) != 2 or loop.stores != [Store(len(functions) - 1, out)]:
        return None
    inputs = loop.input_views
    strides = [view.strides for view in inputs]
    if functions == ["load", "take"] and strides == [(1, 0), (0, 1)] and out.strides[1] == 1:
        return _compile_gather(inputs[0], inputs[1], int(loop.ops[1].value), out)
    if functions == ["load"] and (strides[0][1], out.strides[0]) == (1, 1):
        is_faster = HAS_MASKED_LOADS and out.dtype.kind == "f" and out.size >= _TRANSPOSE_THRESHOLD
        return _compile_transpose(inputs[0], out) if is_faster else None
    return None


def _compile_gather(indices: View, source: View, source_stride: int, out: View) -> KernelCall:
    (row_count, column_count), itemsize = out.shape, out.dtype.itemsize
    row_bytes = column_count * itemsize
    distance = 1 + _PREFETCH_LINES // (2 + row_bytes // CACHE_LINE_BYTES)
    body = _GATHER_SOURCE.format(index_dtype=indices.dtype.name, line_bytes=CACHE_LINE_BYTES)
    frame: list[int | View] = [row_count, row_bytes, distance, indices]
    frame += [source, source_stride * itemsize, out, out.strides[0] * itemsize]
    return KernelCall("gather", compile_kernel(body).address, frame)


def _compile_transpose(source: View, out: View) -> KernelCall:
    itemsize = out.dtype.itemsize
    frame: list[int | View] = [source, source.strides[0] * itemsize]
    frame += [out, out.strides[1] * itemsize, *out.shape]
    return KernelCall("transpose", compile_panel_kernel(transpose_matrix, out.dtype), frame)
