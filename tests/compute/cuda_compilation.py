"""Compile the kernels of every model and family for an H100, which needs no GPU.

    python -m tests.compute.cuda_compilation [PART ...]

Triton's interpreter, which the other tests use without a GPU, skips the compiler's passes. Here the
fits run in NumPy, and each of their steps is planned as the CUDA back end would plan it.
"""

import argparse
import sys
import warnings
from dataclasses import replace
from functools import partial
from itertools import product
from unittest.mock import patch

import numpy as np
import pandas as pd
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import foldwise as fw
from foldwise.compute import devices, open_backend
from foldwise.compute.cpu.eager import EagerBackend
from foldwise.compute.cuda.kernels import get_function
from foldwise.compute.cuda.plan import create_plan
from foldwise.linear.operators.block_functions import sum_null_model
from foldwise.losses import Bernoulli
from foldwise.losses.registry import REGRESSION_FAMILIES
from foldwise.nn.activations import ACTIVATIONS
from foldwise.nn.optimizers import OPTIMIZERS
from foldwise.parallel.threads import ThreadPool

SM_COUNT, TARGET = 132, GPUTarget("cuda", 90, 32)
MAX_SHARED_BYTES = 99 << 10  # the lowest limit per block since compute capability 8.0
TARGETS = (*REGRESSION_FAMILIES, 2, 7, 40)  # a family or a class count


def collect_kernels(fit, replica_counts=(None,)):
    """Return the set of kernels of `fit()`, also for other numbers of replicas."""
    kernels, keys = set(), set()

    class PlanningBackend(EagerBackend):
        def partition_rows(self, row_count, row_width, sum_size):
            return max(1, row_count // 256), 1, min(row_count, 256)

        def _bind_scan(self, scan, arrays):
            if (key := (scan.cache_key, scan.owner)) not in keys:
                keys.add(key)
                for count in replica_counts:
                    resized = replace(scan, replica_count=count or scan.replica_count)
                    plan = create_plan(resized, [True] * len(arrays), SM_COUNT)
                    kernels.update(plan.kernels)
            return super()._bind_scan(scan, arrays)

    with (
        patch.object(devices, "find_backend", lambda _: PlanningBackend),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        fit()
    return kernels


def make_table(row_count, number_count, level_counts=(), target=2):
    """`target` is a regression family or a class count."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(row_count, number_count))).add_prefix("x")
    for index, count in enumerate(level_counts):
        X[f"c{index}"] = pd.Categorical(random.integers(count, size=row_count))
    if isinstance(target, int):
        return X, random.permutation(row_count) % target
    return X, 1.0 + random.negative_binomial(2, 0.4, row_count)


def fit_model(model_name, target, shape, **settings):
    if isinstance(target, int):
        model = getattr(fw, f"{model_name}Classifier")(device="cuda", n_jobs=1, **settings)
    else:
        model_type = getattr(fw, f"{model_name}Regressor")
        model = model_type(family=target, device="cuda", n_jobs=1, **settings)
    model.fit(*make_table(*shape, target=target))


def prepare_null_model():
    """The first pass of a logistic fit, whose reductions Triton 3.6 once failed to compile."""
    terms, row = np.zeros((1, 1, 256, 100)).mT, np.zeros((1, 1, 1, 256))
    feeds = [terms, row, row, row.astype(np.int32)]
    fixed = [np.zeros((1, 6, 1, 1)), np.zeros((1, 6, 5)), np.zeros((1, 6, 5))]
    step = partial(sum_null_model, Bernoulli())
    sums = step(*(feed[0, 0] for feed in feeds), *(array[0] for array in fixed))
    outputs = [np.zeros((1, 1, *array.shape)) for array in sums]
    with open_backend(1, "cuda") as backend:
        backend.prepare(step, feeds=feeds, fixed=fixed, outputs=outputs)


def iter_quick_fits():
    yield prepare_null_model, [528]


def iter_linear_fits():
    fit = partial(fit_model, "Linear")
    for target in TARGETS:
        yield partial(fit, target, (512, 100), alpha=[10, 1], cv=2), [2, 528]
        yield partial(fit, target, (777, 5, (3, 12)), alpha=0.1 * (target == 40)), [None]
    for target in ("gaussian", 2):
        yield partial(fit, target, (600, 7), alpha=[1, 0.1], degree=2, l1_ratio=0.5), [2, 528]
        yield partial(fit, target, (600, 1, (4,)), alpha=[1, 0.1], group_lasso=True), [None]
        yield partial(fit, target, (300, 400), alpha=[1, 0.1]), [None]


def iter_network_fits():
    for dtype in ("float32", "float64"):
        fit = partial(fit_model, "MLP", epochs=1, dtype=dtype)
        for target in TARGETS:
            yield partial(fit, target, (320, 6, (3, 12, 40))), [None]
        for target in ("gaussian", "poisson", 2, 7):  # these get persistent kernels
            yield partial(fit, target, (320, 20), recipe="plain", hidden=(32, 16)), [None]
        for embedding, activation in [("periodic", "relu"), ("none", "gelu")]:
            yield (
                partial(fit, 2, (320, 6, (12,)), embedding=embedding, activation=activation),
                [None],
            )
        for target, width in product((2, 7), (53, 256)):
            wide_fit = partial(fit, target, (640, width), batch_size=256)
            yield wide_fit, [5, 130]
            yield partial(wide_fit, recipe="plain", hidden=(256, 100)), [5, 130]
        plain_fit = partial(fit, 2, (32, 20), recipe="plain", hidden=(100,))
        for activation in ACTIVATIONS:
            yield partial(plain_fit, activation=activation), [None]
        for optimizer in OPTIMIZERS:
            yield partial(plain_fit, optimizer=optimizer, weight_decay=0.1), [None]


PARTS = {"quick": iter_quick_fits, "linear": iter_linear_fits, "networks": iter_network_fits}


def compile_kernel(kernel):
    function = get_function(kernel.name)
    signature = dict.fromkeys(function.arg_names, "i32") | {"words": "*i64"}
    compiled = triton.compile(ASTSource(function, signature), TARGET, kernel.options)
    if compiled.metadata.shared > MAX_SHARED_BYTES:
        raise MemoryError(f"The kernel needs {compiled.metadata.shared:,} bytes of shared memory.")
    return compiled


def find_compile_error(kernel):
    try:
        compile_kernel(kernel)
    except Exception as error:
        return f"{get_function(kernel.name).src}\n{error!r}"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    kernels = set()
    for part in parser.parse_args().parts:
        for fit, replica_counts in PARTS[part]():
            kernels |= collect_kernels(fit, replica_counts)
    with ThreadPool(None) as workers:
        errors = list(filter(None, workers.map(find_compile_error, sorted(kernels))))
    for error in errors:
        print(error)
    print(f"Triton {triton.__version__}: {len(kernels)} kernels, {len(errors)} failures")
    sys.exit(bool(errors))


if __name__ == "__main__":
    main()
