"""Microseconds per Adam step through `fit`, compared with JAX with jit and scan, in float32."""

import warnings
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg.blas import sgemm

import foldwise as fw
from benchmarks.timing import Comparison, time_interleaved

# Layer sizes, batch size, rows, epochs, and the target speedups of one fit and of five folds.
CASES = [
    ((2, 4, 3, 2), 1, 20_000, 10, 3, None),
    ((20, 32, 16, 2), 32, 32_000, 40, 3, None),
    ((54, 100, 7), 200, 20_000, 50, 1.5, 3),
    ((784, 128, 10), 128, 12_800, 30, 1.2, 2),
    ((8, 24, 3), 10, 10_000, 50, None, None),
    ((35, 64, 48, 5), 64, 16_000, 50, None, None),
    ((200, 300, 50, 2), 100, 10_000, 20, None, None),
]
WIDE_CASE = (54, 256, 256, 256, 7), 256, 12_800, 15


def make_data(sizes, row_count):
    """Return AR(1) features, and classes from a random linear softmax model."""
    random = np.random.default_rng(0)
    x = random.normal(size=(row_count, sizes[0]))
    for column in range(1, sizes[0]):
        x[:, column] = 0.7 * x[:, column - 1] + np.sqrt(0.51) * x[:, column]
    scores = x @ random.normal(size=(sizes[0], sizes[-1])) / np.sqrt(sizes[0])
    return x.astype(np.float32), (scores + random.gumbel(size=scores.shape)).argmax(axis=1)


def init_jax_weights(sizes):
    """Two classes get one logistic output, as in foldwise."""
    random = np.random.default_rng(0)
    sizes = (*sizes[:-1], 1 if sizes[-1] == 2 else sizes[-1])
    return [
        (random.standard_normal((a, b), np.float32) * (2 / a) ** 0.5, np.zeros(b, np.float32))
        for a, b in pairwise(sizes)
    ]


def compute_jax_loss(weights, x, y):
    for w, b in weights[:-1]:
        x = jax.nn.relu(x @ w + b)
    scores = x @ weights[-1][0] + weights[-1][1]
    if scores.shape[1] == 1:
        return jnp.mean(jax.nn.softplus(scores[:, 0]) - y * scores[:, 0])
    return -jnp.mean(jnp.sum(jax.nn.log_softmax(scores) * jax.nn.one_hot(y, scores.shape[1]), 1))


def run_jax_epoch(state, batches, x, y, unroll=1):
    def update_state(state, rows):
        weights, mean, square, t = state
        gradient, t = jax.grad(compute_jax_loss)(weights, x[rows], y[rows]), t + 1
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
        square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, gradient)
        rate, correction = 1e-3 / (1 - 0.9**t), 1 / (1 - 0.999**t)
        weights = jax.tree.map(
            lambda w, m, v: w - rate * m / (jnp.sqrt(v * correction) + 1e-8), weights, mean, square
        )
        return (weights, mean, square, t), None

    return jax.lax.scan(update_state, state, batches, unroll=unroll)[0]


def init_jax_state(sizes):
    weights = init_jax_weights(sizes)
    mean, square = (jax.tree.map(np.zeros_like, weights) for _ in range(2))
    return jax.device_put((weights, mean, square, np.float32(0)))


def make_plain_model(sizes, batch_size, epoch_count):
    return fw.MLPClassifier("plain", hidden=sizes[1:-1], batch_size=batch_size, epochs=epoch_count)


def time_fits(fits, epoch_count, time_budget) -> list[float]:
    """Each of `fits` takes the number of epochs. An untimed epoch compiles it."""
    for fit in fits:
        fit(1)
    return time_interleaved(*(partial(fit, epoch_count) for fit in fits), time_budget=time_budget)


def compare_single_fit(
    sizes, batch_size, row_count, epoch_count, target, time_budget=8.0
) -> Comparison:
    """Train on `row_count` rows and test on a quarter as many, as one of five folds does."""
    x, y = make_data(sizes, row_count * 5 // 4)
    model = make_plain_model(sizes, batch_size, epoch_count)
    run_epoch = jax.jit(run_jax_epoch, donate_argnums=0)
    arrays, results = (jnp.array(x), jnp.array(y)), []

    def fit_in_foldwise(epoch_count):
        model.set_params(epochs=epoch_count).fit(x[:row_count], y[:row_count])

    def fit_in_jax(epoch_count):
        state, random = init_jax_state(sizes), np.random.default_rng(0)
        for _ in range(epoch_count):
            state = run_epoch(state, random.permutation(row_count).reshape(-1, batch_size), *arrays)
        results.append(jax.block_until_ready(state)[0])

    step_count = epoch_count * row_count // batch_size
    times = time_fits((fit_in_foldwise, fit_in_jax), epoch_count, time_budget)
    foldwise_time, peer = (time / step_count for time in times)
    x, y = x[row_count:], y[row_count:]
    with warnings.catch_warnings(action="ignore", category=fw.FoldwiseWarning):
        loss = -model.predict_log_proba(x)[np.arange(len(y)), y].mean()
    check = (
        f"{row_count:,} rows, {epoch_count} epochs; test loss {loss:.3f} against "
        f"{jax.jit(compute_jax_loss)(results[-1], x, y):.3f}"
    )
    return Comparison(
        f"{format_case(sizes, batch_size)}, per step", foldwise_time, {"JAX": peer}, target, check
    )


def compare_five_folds(
    sizes, batch_size, row_count, epoch_count, target, time_budget=8.0
) -> Comparison:
    """Each fold trains on `row_count` rows: in JAX sequentially and under vmap, with no scoring."""
    x, y = make_data(sizes, row_count * 5 // 4)
    arrays, random = (jnp.array(x), jnp.array(y)), np.random.default_rng(0)
    folds = [np.flatnonzero(np.arange(len(x)) % 5 != fold) for fold in range(5)]
    run_epoch = jax.jit(run_jax_epoch, donate_argnums=0)
    run_vmapped_epoch = jax.jit(jax.vmap(run_jax_epoch, (0, 0, None, None)), donate_argnums=0)

    def fit_in_foldwise(epoch_count):
        fw.estimate_risk(make_plain_model(sizes, batch_size, epoch_count), x, y)

    def fit_sequentially(epoch_count):
        for train_rows in folds:
            state = init_jax_state(sizes)
            for _ in range(epoch_count):
                state = run_epoch(
                    state, random.permutation(train_rows).reshape(-1, batch_size), *arrays
                )
            jax.block_until_ready(state)

    def fit_with_vmap(epoch_count):
        state = jax.device_put(
            jax.tree.map(lambda leaf: np.stack([leaf] * 5), init_jax_state(sizes))
        )
        for _ in range(epoch_count):
            state = run_vmapped_epoch(
                state, random.permuted(folds, axis=1).reshape(5, -1, batch_size), *arrays
            )
        jax.block_until_ready(state)

    times = time_fits((fit_in_foldwise, fit_sequentially, fit_with_vmap), epoch_count, time_budget)
    foldwise_time, *peers = (time / (5 * epoch_count * row_count // batch_size) for time in times)
    peers = dict(zip(("JAX", "JAX with vmap"), peers, strict=True))
    return Comparison(
        f"{format_case(sizes, batch_size)}, five folds, per step", foldwise_time, peers, target
    )


def compare_with_sgemm(sizes, batch_size, row_count, epoch_count) -> Comparison:
    """The peak is that of a large square product on all cores."""
    (x, y), model = make_data(sizes, row_count), make_plain_model(sizes, batch_size, epoch_count)
    square = np.ones((2048, 2048), np.float32)
    fit, product = time_interleaved(lambda: model.fit(x, y), lambda: sgemm(1, square.T, square.T))
    weights = [a * b for a, b in pairwise(sizes)]
    peak_time = batch_size * (3 * sum(weights) - weights[0]) * product / len(square) ** 3
    foldwise_time = fit / (epoch_count * row_count // batch_size)
    peer = {"its products at sgemm's peak": peak_time}
    return Comparison(f"{format_case(sizes, batch_size)}, per step", foldwise_time, peer, 0.8)


def format_case(sizes, batch_size) -> str:
    return f"{'-'.join(map(str, sizes))}, batch {batch_size}"


def iter_comparisons() -> Iterator[Comparison]:
    for *case, target, five_fold_target in CASES:
        yield compare_single_fit(*case, target)
        if five_fold_target:
            yield compare_five_folds(*case, five_fold_target)
    yield compare_single_fit(*WIDE_CASE, None)
    yield compare_with_sgemm(*WIDE_CASE)
