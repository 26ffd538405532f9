"""A compiled step must match the same function run in NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from foldwise.compute import open_backend
from foldwise.compute.cpu.backend import CpuBackend
from foldwise.compute.random import compute_index_keys, hash_integers, random_mask
from foldwise.compute.scatter import scatter_add


def run_reference_scan(step, state, feeds, fixed):
    """The loop in `Backend.scan`'s docstring."""
    replica_count = max(len(array) for array in (*state, *feeds, *fixed))
    state, outputs = [array.copy() for array in state], []
    for r in range(replica_count):
        outputs.append([])
        for t in range(feeds[0].shape[1]):
            arguments = [a[r] for a in state] + [a[r % len(a), t] for a in feeds]
            arguments += [a[r % len(a)] for a in fixed]
            results = [np.array(result) for result in step(*arguments)]
            for array, result in zip(state, results, strict=False):
                array[r] = result
            outputs[r].append(results[len(state) :])
    output_count = len(outputs[0][0])
    return state, [np.array([[t[i] for t in r] for r in outputs]) for i in range(output_count)]


def check_scan(backend, step, *, state=(), feeds, fixed=(), rtol=1e-12, atol=1e-12):
    """Assert that `backend` matches the reference, and return the prepared scan."""
    expected_state, expected_outputs = run_reference_scan(step, state, feeds, fixed)
    state = [backend.upload_array(array.copy()) for array in state]
    outputs = [backend.allocate_zeros(array.shape, array.dtype) for array in expected_outputs]
    feeds, fixed = ([backend.upload_array(array) for array in group] for group in (feeds, fixed))
    scan = backend.prepare(step, state=state, feeds=feeds, fixed=fixed, outputs=outputs)
    scan()
    for actual, expected in zip(state + outputs, expected_state + expected_outputs, strict=True):
        np.testing.assert_allclose(backend.download_array(actual), expected, rtol=rtol, atol=atol)
    return scan


def draw_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementary_functions_are_accurate_to_a_few_ulps(backend, dtype):
    magnitudes = np.geomspace(1e-20, 80, 2000)
    x = np.concatenate([magnitudes, -magnitudes]).astype(dtype)[None, None]
    on_cpu = isinstance(backend, CpuBackend)  # a GPU's exp loses digits as |x| grows
    eps = np.finfo(dtype).eps

    def step(x):
        return np.exp(x), np.expm1(x), np.tanh(x), np.log(abs(x)), np.log1p(abs(x))

    check_scan(backend, step, feeds=[x], rtol=(6 if on_cpu else 100) * eps, atol=0)
    check_scan(backend, lambda x: (np.sin(x), np.cos(x)), feeds=[x], rtol=0, atol=4 * eps)


def test_elementary_functions_at_their_limits(backend):
    x = np.array([[[np.nan, np.inf, -np.inf, 0, -1, 1000, -1000]]])
    with np.errstate(all="ignore"):
        check_scan(
            backend, lambda x: (np.exp(x), np.log(x), np.tanh(x), np.maximum(x, 0)), feeds=[x]
        )


STEPS = {
    "broadcast": lambda a, b: (a * b[:1] + b[:, :1] - 2,),
    "where": lambda a, b: (np.where((a > 0) & (b <= a), a**3, 0.5),),
    "transposed": lambda a, b: (a.T + 1, (a.T * b.T).reshape(-1)),
    "slices": lambda a, b: (a[::-1, ::2] - b[-1, None, ::2],),
    "sums": lambda a, b: ((a * b).sum(axis=0), a.sum(axis=1, keepdims=True), b.sum()[None]),
    "maxima": lambda a, b: (a.max(axis=0), a.max(axis=-1)),
    "shared": lambda a, b: (np.exp(a) / np.exp(a).sum(axis=0),),
    "products": lambda a, b: (a @ b.T, a.T @ b, a.T @ a, a @ a.T, a[::2, ::2] @ b[:, ::2].T),
    "batched": lambda a, b: (a[:3, :, None] @ b[:3, None, :], a[None] @ b.T, a[:3, None] * b @ a.T),
    "concatenated": lambda a, b: (np.concatenate([a @ b.T, a, 2 * b], axis=1),),
    "flattened": lambda a, b: (np.concatenate([(a @ b.T).reshape(-1), b.sum(axis=0)]),),
    "constant": lambda a, b: (a + np.arange(a.shape[1]),),
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize(
    ("row_count", "column_count", "is_transposed"),
    [(1, 16, False), (7, 1, True), (50, 37, True), (16, 67, False)],
)
def test_primitives_match_numpy(backend, name, row_count, column_count, is_transposed):
    a = (
        draw_normal(2, 2, column_count, row_count).mT
        if is_transposed
        else draw_normal(2, 2, row_count, column_count)
    )
    check_scan(
        backend, STEPS[name], feeds=[a], fixed=[draw_normal(1, row_count, column_count, seed=1)]
    )


@given(row_count=st.integers(1, 70), depth=st.integers(1, 70), column_count=st.integers(1, 70))
def test_a_product_of_any_shape_feeds_an_elementwise_loop(backend, row_count, depth, column_count):
    def step(a, b):
        return (np.maximum(a @ b + a[:, :1], 0),)

    check_scan(
        backend,
        step,
        feeds=[draw_normal(1, 1, row_count, depth)],
        fixed=[draw_normal(1, depth, column_count)],
    )


def test_take_along_each_axis(backend):
    index = np.random.default_rng(0).integers(5, size=(3, 4, 20), dtype=np.int32)

    def step(index, table):
        return np.take(table, index, axis=0), 2 * np.take(table, index, axis=1)

    check_scan(backend, step, feeds=[index], fixed=[draw_normal(1, 5, 9)])


@pytest.mark.parametrize(("size", "index_count"), [(3, 40), (1, 7), (9, 1)])
def test_scatter_add_is_a_product_with_a_one_hot_matrix(backend, size, index_count):
    index = np.random.default_rng(0).integers(5, size=(2, 2, index_count), dtype=np.int32)
    initial, values = draw_normal(2, size, 5), draw_normal(2, 2, size, index_count)

    def step(total, index, values):
        return (scatter_add(total, index, 2 * values),)

    expected = initial[0] + 2 * values[0, 0] @ np.eye(5)[index[0, 0]]
    np.testing.assert_allclose(step(initial[0], index[0, 0], values[0, 0])[0], expected)
    check_scan(backend, step, state=[initial], feeds=[index, values])


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.uint64, np.float32])
def test_operators_and_casts_follow_the_dtype(dtype):
    """Negative integers wrap to large unsigned ones, which a signed instruction would misorder."""

    def step(a, b):
        ordered = (a < b) ^ (a >= 1) ^ (a != b) ^ b.astype(bool)
        total = np.maximum(a, b) + abs(a) * np.minimum(a, b)
        return (np.where(ordered, total.astype(np.float64), a / 2).max(axis=0),)

    a, b = np.random.default_rng(0).integers(-4, 5, (2, 1, 1, 2, 43)).astype(dtype)
    with open_backend() as backend:
        check_scan(backend, step, feeds=[a, b])


def test_state_is_read_before_any_of_it_is_written(backend):
    def step(a, b, c, x):
        return b.T + x, a + c, c + a.sum(axis=0), a * b

    state = [draw_normal(5, 4, 4), draw_normal(5, 4, 4, seed=1), draw_normal(5, 4, seed=2)]
    check_scan(backend, step, state=state, feeds=[draw_normal(5, 6, 4, 4, seed=3)])


def test_a_prepared_scan_reads_its_arrays_at_each_call(backend):
    total, x = backend.allocate_zeros((3, 4), float), backend.allocate_zeros((3, 2, 4), float)
    run_scan = backend.prepare(lambda total, x: (total + x,), state=[total], feeds=[x])
    for value in (1, 10):
        x[...] = value
        run_scan()
    assert (backend.download_array(total) == 22).all()


def test_float32_stays_float32_with_python_scalars(backend):
    x = np.full((1, 1, 4), 1e8, np.float32)
    check_scan(backend, lambda x: ((x + 1.0) - x, x.astype(np.float64) + 1 - x), feeds=[x], atol=0)


def test_random_masks_match_numpy_and_have_their_probability(backend):
    seeds = hash_integers(np.arange(6, dtype=np.int32)).reshape(2, 3, 1)
    check_scan(backend, lambda seed: (random_mask((50, 40), seed, 0.3) * 1.0,), feeds=[seeds])
    first, second = (random_mask((400, 250), seed, 0.3) for seed in seeds[0, :2])
    assert first.mean() == pytest.approx(0.3, abs=0.005)
    assert (first & second).mean() == pytest.approx(0.09, abs=0.005)
    assert len(np.unique(compute_index_keys(100_000))) == 100_000


@pytest.mark.parametrize(("replica_count", "team_size", "thread_count"), [(5, 1, 3), (1, 3, 1)])
def test_results_are_bit_identical_for_any_n_jobs(replica_count, team_size, thread_count):
    """The threads take whole replicas, or form a team for a single one."""

    def run_scan(n_jobs):
        state, feed = draw_normal(replica_count, 150, 150), draw_normal(replica_count, 9, 150, 150)
        with open_backend(n_jobs, team_size=3) as backend:
            scan = backend.prepare(lambda s, x: (np.tanh(s @ x),), state=[state], feeds=[feed])
            scan()
        return state, scan

    (expected, _), (actual, scan) = run_scan(1), run_scan(3)
    np.testing.assert_array_equal(actual, expected)
    assert (scan.program.team_size, scan.thread_count) == (team_size, thread_count)


@pytest.mark.parametrize("name", STEPS)
def test_a_team_of_threads_shards_the_instructions_of_one_replica(name):
    feeds, fixed = [draw_normal(1, 20, 16, 67)], [draw_normal(1, 16, 67)]
    with open_backend(n_jobs=2, team_size=3) as backend:
        scan = check_scan(backend, STEPS[name], feeds=feeds, fixed=fixed)
    assert max(map(len, scan.program.kernel_kinds)) == 3


def test_composite_functions_match_numpy():
    def step(a):
        means = np.mean(a, axis=0) + a.mean()
        return (np.sign(a) + np.logaddexp(a, 2) + expit(a) + np.clip(a, -1, None) + means,)

    with open_backend() as backend:
        check_scan(backend, step, feeds=[draw_normal(1, 1, 5, 9)])


COMPOSITE_STEPS = {
    "variance": lambda a, b: (a.var(axis=0), np.std(a + 1e3, 1, ddof=1, keepdims=True)),
    "minimum": lambda a, b: (a.min(axis=0), np.min(a, axis=(0, 1), keepdims=True)),
    "norms": lambda a, b: [np.linalg.norm(a, order, axis=0) for order in (None, 1, np.inf)],
    "powers": lambda a, b: (abs(a) ** -0.5 + np.power(abs(b), 1.5) + a**2.0,),
    "einsum": lambda a, b: (np.einsum("ij,kj", a, b), np.einsum("ij,ij->j", a, b)),
}


@pytest.mark.parametrize("name", COMPOSITE_STEPS)
def test_composite_reductions_and_products_match_numpy(backend, name):
    feeds, fixed = [draw_normal(1, 1, 5, 9)], [draw_normal(1, 5, 9, seed=1)]
    check_scan(backend, COMPOSITE_STEPS[name], feeds=feeds, fixed=fixed)


def test_an_eager_back_end_runs_an_untraceable_step():
    def step(a, b, x):
        return b, np.sort(a + x), a

    with open_backend(eager=True) as backend:
        check_scan(
            backend,
            step,
            state=[draw_normal(2, 4), draw_normal(2, 4, seed=1)],
            feeds=[draw_normal(1, 3, 4)],
        )


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda x: (np.sort(x),), "it uses np.sort"),
        (lambda x: (x if x.sum() > 0 else -x,), "it branches"),
        (lambda x: (x**0.3,), "it uses the exponent 0.3"),
        (lambda x: (np.linalg.norm(x[None], 2),), "norm of a matrix with ord=2"),
        (lambda x: (np.einsum("ii", x[:, None] * x),), "it takes a diagonal"),
        (lambda x: (np.einsum("...i", x),), "a letter for each axis"),
        (lambda x: (x.astype(np.float16),), "it uses dtype float16"),
        (lambda x: (x * np.ones(3, np.float16),), "it uses dtype float16"),
        (lambda x: ((x[:, None] > x) @ (x[:, None] < x),), "it multiplies matrices of dtype bool"),
    ],
)
def test_an_unsupported_operation_is_named(backend, step, message):
    x = backend.upload_array(draw_normal(1, 1, 3))
    with pytest.raises(TypeError, match=message):
        backend.scan(step, feeds=[x], outputs=[backend.allocate_zeros(x.shape, float)])


def test_mismatched_step_counts_are_rejected(backend):
    feeds = [backend.upload_array(draw_normal(1, 2, 3)), backend.upload_array(draw_normal(1, 3, 3))]
    with pytest.raises(ValueError, match="replica or step count"):
        backend.scan(lambda a, b: (), feeds=feeds)
