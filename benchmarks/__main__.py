"""Print each comparison as a ratio: the fastest peer's time over ours."""

import argparse
import os
from importlib import import_module

import scipy.linalg  # noqa: F401  (loads the BLAS that is reported below)
from threadpoolctl import threadpool_info

CPU_SUITES = [
    "linear",
    "linear_shapes",
    "glm",
    "group_lasso",
    "glm_summary",
    "additive",
    "text",
    "networks",
    "network_random",
    "network_use",
    "network_shapes",
    "accuracy",
    "reading",
    "exports",
    "search",
    "diagnostics",
    "drift",
    "explain",
    "startup",
    "whole_job",
    "commands",
    "cluster",
]
GPU_SUITES = ["gpu_networks", "gpu_fits"]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument(
    "suites", nargs="*", default=CPU_SUITES, help=", ".join(CPU_SUITES + GPU_SUITES)
)
suites = parser.parse_args().suites

kernels = {library.get("architecture") for library in threadpool_info()} - {None}
print(f"{os.cpu_count()} cores, BLAS kernels for {', '.join(kernels)}")
for suite in suites:
    for comparison in import_module(f"benchmarks.{suite}").iter_comparisons():
        print(comparison, flush=True)
