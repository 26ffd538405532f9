"""Fusion and size classes. A plan needs no GPU."""

import os
import subprocess
import sys
from functools import partial
from itertools import combinations, cycle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldwise.compute.cuda.frame import compute_reciprocal
from foldwise.compute.cuda.fusion import fuse_stages
from foldwise.compute.cuda.stage import group_independent_stages, list_barriers
from foldwise.compute.tracing.trace import trace_step
from foldwise.compute.tracing.views import Layout
from tests.compute.test_scan import check_scan, draw_normal


def compute_softmax(a, b):
    scores = a @ b + a[:, :1]
    exponentials = np.exp(scores - scores.max(axis=0))
    return (exponentials / exponentials.sum(axis=0),)


def sum_two_moments(a, b):
    product = a * b
    return product.sum(axis=1), (product**2).max(axis=1)


# Each step has the shapes of its feeds, and its expected number of stages.
STEPS = {
    "softmax in one tile": (compute_softmax, [(7, 9), (9, 40)], 1),
    "softmax over several tiles": (compute_softmax, [(33, 9), (9, 5)], 4),
    "two reductions": (sum_two_moments, [(3, 40), (3, 40)], 1),
    "inlined vector": (lambda a, b: (a * (2 * b) + (b + 1)[:, None],), [(5, 5), (5,)], 1),
    "sum over columns": (lambda a, b: ((a @ b).sum(axis=1),), [(5, 5), (5, 5)], 2),
    "transposed product": (lambda a, b: ((c := a @ b) + c.T,), [(33, 3), (3, 33)], 2),
}


def fuse_step(step, feeds):
    layouts = [Layout.from_array(array) for array in (*feeds, *step(*feeds))]
    return fuse_stages(trace_step(step, layouts, 0, len(layouts) - len(feeds)))


@pytest.mark.parametrize("name", STEPS)
def test_fused_stages_match_numpy(backend, name):
    step, shapes, stage_count = STEPS[name]
    feeds = [draw_normal(1, 1, *shape, seed=seed) for seed, shape in enumerate(shapes)]
    check_scan(backend, step, feeds=feeds)
    assert len(fuse_step(step, [feed[0, 0] for feed in feeds])) == stage_count


def test_no_tile_overwrites_state_that_another_has_yet_to_read(backend):
    def step(a, b, x):
        return a @ x - 1, b + (2 * b[:, 0])[:, None]

    state = [draw_normal(1, 3, 40), draw_normal(1, 40, 40, seed=1)]
    check_scan(backend, step, state=state, feeds=[draw_normal(1, 2, 40, 40, seed=2)])


def test_only_a_stage_that_depends_on_a_running_one_has_a_barrier():
    def step(a, b):
        first, second = a @ b, b @ a
        return first @ second, a.sum(axis=0)

    stages = fuse_step(step, [draw_normal(4, 4), draw_normal(4, 4)])
    assert list_barriers(stages) == [True, False, True, False]


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.booleans()), max_size=9))
def test_groups_keep_every_dependency_in_order(products):
    """Each product multiplies two earlier results, and has one of two keys."""

    def step(*results):
        for i, j, _ in products:
            results += (results[i % len(results)] @ results[j % len(results)],)
        return results

    stages = fuse_step(step, [np.eye(2), np.eye(2)])
    keys = dict(zip(stages, cycle([key for *_, key in products] or [True]), strict=False))
    groups = group_independent_stages(keys)
    indices = {stage: index for index, group in enumerate(groups) for stage in group}
    assert sum(map(len, groups)) == len(indices) == len(stages)
    assert all(keys[stage] == keys[group[0]] for group in groups for stage in group)
    assert all(indices[a] < indices[b] for a, b in combinations(stages, 2) if a.conflicts_with(b))


@settings(max_examples=300)
@given(st.integers(1, 2**31 - 1), st.integers(0, 2**31 - 1))
def test_a_reciprocal_divides_exactly_in_int64(divisor, x):
    multiplier, shift = compute_reciprocal(divisor)
    last_multiple = (2**31 - 1) // divisor * divisor
    dividends = np.array([x, last_multiple - 1, last_multiple, 2**31 - 1])
    np.testing.assert_array_equal(dividends * multiplier >> shift, dividends // divisor)


@pytest.mark.parametrize("model_name", ["MLP", "Linear"])
def test_a_table_of_another_shape_needs_no_new_kernel(model_name):
    pytest.importorskip("triton")
    from tests.compute.cuda_compilation import collect_kernels, fit_model

    settings = {"epochs": 1} if model_name == "MLP" else {"alpha": [10, 1]}
    first, second = (
        collect_kernels(partial(fit_model, model_name, 2, shape, cv=2, **settings))
        for shape in [(600, 6, (3, 12, 40)), (1111, 11, (5, 2, 30, 17, 9))]
    )
    assert second <= first


def test_kernels_compile_for_an_h100():
    """`make gpu-compile` compiles all kernels, which takes minutes."""
    pytest.importorskip("triton")
    result = subprocess.run(
        [sys.executable, "-Werror", "-m", "tests.compute.cuda_compilation", "quick"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
