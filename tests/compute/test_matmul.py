"""The tiled kernels and BLAS must all equal NumPy's product, for every shape and layout."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from foldwise.compute import open_backend
from foldwise.compute.cpu.vectors import HAS_MASKED_LOADS

METHODS = ["tiled", "blas"]
lengths = st.integers(2, 150)


def make_integer_matrices(shape, dtype, is_transposed):
    """Integers make sums exact in any order. NaN padding exposes an out-of-bounds read."""
    _, row_count, column_count = shape
    padded = np.full((1, shape[0], 160, 170), np.nan, dtype)
    values = (padded.mT if is_transposed else padded)[..., 1 : 1 + row_count, 2 : 2 + column_count]
    values[...] = np.random.default_rng(shape).integers(-9, 10, shape)
    return values


def check_step(step, *operands, **options):
    """Assert that `step` equals NumPy and writes only its output. Return its kernel kinds."""
    (expected,) = step(None, *operands)
    out = np.full((1, 3, *expected.shape[1:]), 0.5, expected.dtype)
    with open_backend(**options) as backend:
        feeds = [np.zeros((1, 1))]
        scan = backend.prepare(step, feeds=feeds, fixed=operands, outputs=[out[:, 1:2]])
        scan()
    assert (out[:, ::2] == 0.5).all()
    np.testing.assert_array_equal(out[:, 1], expected)
    return scan.program.kernel_kinds


@pytest.mark.parametrize("method", [*METHODS, "dot", None])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(st.integers(1, 2), lengths, lengths, lengths, st.booleans(), st.booleans())
@example(1, 13, 16, 65, False, True)
@example(1, 8, 2, 128, True, True)
@example(2, 3, 17, 2, False, False)
def test_any_shape_and_layout(method, dtype, batch_count, m, k, n, transpose_a, transpose_b):
    a = make_integer_matrices((batch_count, m, k), dtype, transpose_a)
    b = make_integer_matrices((batch_count, k, n), dtype, transpose_b)
    (kinds,) = check_step(lambda _, a, b: (a @ b,), a, b, matmul_method=method)
    assert method not in METHODS or set(kinds) == {method}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("m", "is_transposed"), [(9, False), (64, True), (149, True), (97, False)])
def test_a_symmetric_product_is_mirrored(method, m, is_transposed):
    a = make_integer_matrices((1, m, 21), np.float64, is_transposed)
    assert check_step(lambda _, a: (a @ a.mT,), a, matmul_method=method) == [[method]]


@pytest.mark.parametrize("method", METHODS)
def test_a_team_shards_the_columns_of_a_transposed_operand(method):
    a, b = (make_integer_matrices((1, 140, 140), np.float64, flag) for flag in (False, True))
    kinds = check_step(lambda _, a, b: (a @ b,), a, b, matmul_method=method, team_size=2)
    assert kinds == [[method, method]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(lengths, lengths)
def test_a_copy_transposes_a_matrix(dtype, m, n):
    check_step(lambda _, a: (a,), make_integer_matrices((1, m, n), dtype, is_transposed=True))


def copy_before_guard_page(values):
    """Return a copy that ends at a page that can be neither read nor written."""
    size = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    guard_page = ctypes.c_void_p(memory.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(guard_page, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[size - values.nbytes : size].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


@pytest.mark.skipif(sys.platform == "win32", reason="requires mprotect")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("method", "is_transposed"), [("tiled", False), ("tiled", True), ("dot", True)]
)
@given(lengths, lengths, lengths)
def test_no_tile_accesses_memory_out_of_bounds(dtype, method, is_transposed, m, k, n):
    """An out-of-bounds read into discarded lanes would not change the result."""
    shapes = (1, m, k), (1, n, k) if is_transposed else (1, k, n)
    a, b = (copy_before_guard_page(make_integer_matrices(s, dtype, False)) for s in shapes)
    b, out = b.mT if is_transposed else b, copy_before_guard_page(np.zeros((1, 1, m, n), dtype))
    with open_backend(matmul_method=method) as backend:
        scan = backend.prepare(lambda a, b: (a @ b,), feeds=[a], fixed=[b[:, 0]], outputs=[out])
        scan()
    assert set(scan.program.kernel_kinds[0]) <= {"tiled", method}
    np.testing.assert_array_equal(out, a @ b)


@pytest.mark.skipif(sys.platform == "win32", reason="requires mprotect")
@pytest.mark.parametrize("dtype", [np.float32, np.int16, bool])
@pytest.mark.parametrize("stride", [1, 2])
@given(st.integers(2, 70))
def test_no_loop_accesses_memory_out_of_bounds(dtype, stride, length):
    values = np.arange((length - 1) * stride + 1).astype(dtype)[None, None]
    x, out = (copy_before_guard_page(values)[..., ::stride] for _ in range(2))
    with open_backend() as backend:
        backend.scan(lambda x: (x * x,), feeds=[x], outputs=[out])
    np.testing.assert_array_equal(out, x * x)


@pytest.mark.parametrize("batch_size", [2, 13])
def test_a_small_column_major_batch_is_multiplied_without_a_transposition(batch_size):
    first, second = (make_integer_matrices((1, n, 90), np.float32, False) for n in (90, 70))
    x = make_integer_matrices((1, 90, batch_size), np.float32, is_transposed=True)
    kinds = check_step(lambda _, a, b, x: ((b @ abs(a @ x)).mT,), first[0], second[0], x[0])
    assert kinds == [["dot"], ["loop"], ["dot"]] or not HAS_MASKED_LOADS
