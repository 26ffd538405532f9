"""Matrix products through the function pointers of SciPy's BLAS."""

from numba.extending import get_cython_function_address

from foldwise.compute.cpu.kernel import KernelCall, compile_kernel
from foldwise.compute.memory import encode_word
from foldwise.compute.tracing.tape import Matmul
from foldwise.compute.tracing.views import View

# BLAS takes every argument by reference, so it gets addresses of the frame's words. `f` is the
# frame's address. On a little-endian machine, a word is also a valid int32 or char.
_BATCH_LOOP_SOURCE = """
    f = get_address(frame)
    for batch in range(frame[1]):
        a = frame[2] + batch * frame[3]
        b = frame[4] + batch * frame[5]
        c = frame[6] + batch * frame[7]
        transa, transb, m, n, k = f + 64, f + 72, f + 80, f + 88, f + 96
        lda, ldb, alpha, beta, uplo, ldc = f + 104, f + 112, f + 120, f + 128, f + 136, f + 144
"""
_GEMM_SOURCE = (
    _BATCH_LOOP_SOURCE
    + """\
        call_function(frame[0], (transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc))
"""
)
# x @ x.T needs half the operations: syrk fills one triangle, and the loop mirrors it.
_SYRK_SOURCE = (
    _BATCH_LOOP_SOURCE
    + """\
        call_function(frame[0], (uplo, transa, m, k, alpha, a, lda, beta, c, m))
        out, size = make_pointer(c, np.{dtype}), frame[10]
        for start in range(0, size, 16):
            for column in range(start + 1, size):
                for row in range(start, min(start + 16, column)):
                    out[row * size + column] = out[column * size + row]
"""
)
_SYRK_THRESHOLD = 48  # rows of the result


def compile_blas_matmul(matmul: Matmul) -> KernelCall:
    # BLAS is column-major, so it computes outᵀ = rightᵀ @ leftᵀ.
    a, b, out = matmul.right, matmul.left, matmul.out
    batch_count, n, m = out.shape
    uses_syrk = a == b.transpose_matrix() and m >= _SYRK_THRESHOLD
    routine = {"float32": "s", "float64": "d"}[out.dtype.name] + ("syrk" if uses_syrk else "gemm")
    frame: list[int | View] = [
        get_cython_function_address("scipy.linalg.cython_blas", routine),
        batch_count,
    ]
    for view in (a, b, out):
        frame += [view, view.strides[0] * out.dtype.itemsize]
    (transa, lda), (transb, ldb) = _get_blas_layout(a), _get_blas_layout(b)
    frame += [transa, transb, m, n, b.shape[2], lda, ldb, encode_word(1, out.dtype), 0, ord("U")]
    frame.append(max(m, out.strides[1]))
    source = _SYRK_SOURCE.format(dtype=out.dtype.name) if uses_syrk else _GEMM_SOURCE
    return KernelCall("blas", compile_kernel(source).address, frame)


def _get_blas_layout(view: View) -> tuple[int, int]:
    """Return BLAS's transpose flag and leading dimension."""
    (_, row_count, column_count), (_, row_stride, column_stride) = view.shape, view.strides
    if column_stride == 1 or column_count == 1:
        return ord("N"), max(row_stride, column_count)
    return ord("T"), max(column_stride, row_count)
