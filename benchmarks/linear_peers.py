"""Timing the peers of the linear models at an equal objective."""

import json
import os
import subprocess
import tempfile
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter, sleep
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import parallel_config
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

import foldwise as fw
from benchmarks.timing import Comparison

OBJECTIVE_TOLERANCE = 1e-6  # the relative gap under which two objectives count as equal


def compute_objective(model, x, y, alpha, l1_ratio=0):
    if len(getattr(model, "classes_", ())) == 2 and not isinstance(x, pd.DataFrame):
        # From the coefficients, which every peer defines alike.
        scores = x @ model.coef_[0] + model.intercept_
        loss = np.mean(np.logaddexp(0, scores) - y * scores)
    elif hasattr(model, "classes_"):
        loss = log_loss(y, model.predict_proba(x))
    else:
        loss = np.mean((y - model.predict(x)) ** 2) / 2
    coef = model.coef_
    return loss + alpha * np.sum(l1_ratio * abs(coef) + (1 - l1_ratio) / 2 * coef**2)


def measure_min_time(function) -> tuple[float, object]:
    """Return the minimum seconds of a few runs, or of one slow run, and the result."""
    times: list[float] = []
    while sum(times) < (0.5 if len(times) < 3 else 0.05):
        start, result = perf_counter(), function()
        times.append(perf_counter() - start)
    return min(times), result


def measure_peer_time(function) -> tuple[float, object]:
    """Return the lower time of multithreaded BLAS and of parallel folds, and the result.

    The second is also much faster where NumPy's and SciPy's thread pools compete.
    """
    with threadpool_limits(1, "blas"), parallel_config(n_jobs=-1):
        single_thread_time, result = measure_min_time(function)
    return min(single_thread_time, measure_min_time(function)[0]), result


class BenchmarkCase(NamedTuple):
    function: Callable[[], object]
    peers: dict[str, Callable[[], object]]
    check: Callable[[object, object], str]  # of our result and the first peer's

    def run(self, name, target) -> Comparison:
        self.function()  # which may compile
        sleep(0.15)  # the last peer's idle BLAS threads spin for a while
        foldwise_time, result = measure_min_time(self.function)
        times, results = zip(*map(measure_peer_time, self.peers.values()), strict=True)
        times = dict(zip(self.peers, times, strict=True))
        return Comparison(name, foldwise_time, times, target, self.check(result, results[0]))


def find_max_tolerance(peer, x, y, min_objective, penalty) -> tuple[float, float]:
    """Return the largest `tol` at which the peer reaches `min_objective`, and its relative gap."""
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1, "blas"):
        for tol in 10.0 ** np.arange(-2, -10, -1):
            peer.set_params(tol=tol).fit(x, y)
            if (
                gap := compute_objective(peer, x, y, *penalty) / min_objective - 1
            ) < OBJECTIVE_TOLERANCE:
                break
    return tol, gap


def match_objectives(model, peers, x, y, peer_x) -> str:
    """Give each peer the largest `tol` that reaches `model`'s objective. Peers fit `peer_x`."""
    penalty, gaps = (model.alpha_, model.l1_ratio_), []
    min_objective = compute_objective(model, x, y, *penalty)
    for peer in peers.values():
        peer.tol, gap = find_max_tolerance(peer, peer_x, y, min_objective, penalty)
        gaps.append(f"{gap:.0e}")
    return f"their objectives exceed ours by {', '.join(gaps)}"


def create_logistic_peers(alpha, row_count, solvers):
    create_peer = partial(LogisticRegression, alpha=alpha * row_count, max_iter=9999)
    options = {"liblinear dual": {"solver": "liblinear", "dual": True}}
    return {name: create_peer(**options.get(name, {"solver": name})) for name in solvers}


def compare_single_fit(
    name, x, y, alpha, target, solvers=("newton-cholesky", "lbfgs", "newton-cg"), memory=False
) -> Comparison:
    """Compare one logistic or softmax fit with a ridge penalty."""
    model = fw.LinearClassifier(alpha, standardize=False).fit(x, y)
    peers = create_logistic_peers(alpha, len(y), solvers)
    check = match_objectives(model, peers, x, y, x)
    check += f"; {describe_peak_memory(model, x, y)}" if memory else ""
    fits = {solver: partial(peer.fit, x, y) for solver, peer in peers.items()}
    return BenchmarkCase(partial(model.fit, x, y), fits, lambda *_: check).run(name, target)


def describe_peak_memory(model, x, y) -> str:
    tracemalloc.start()
    model.fit(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"our peak memory is the input and {peak / x.nbytes:.0%} more"


def measure_adelie_path(model, x, y, group_size=1) -> tuple[dict[str, float], str]:
    """adelie's time for the fitted model's (group) lasso path on each fold and on all rows."""
    if not (python := os.environ.get("ADELIE_PYTHON")):
        return {}, "adelie was not run"
    path, fold = model.path_, np.empty(len(y), int)
    for index, (_, valid) in enumerate(model.cv.split(x)):
        fold[valid] = index
    with tempfile.TemporaryDirectory() as directory:
        job = Path(directory) / "job.npz"
        ours = np.c_[path.intercepts, path.coefs[:, 0]]
        settings = {"alphas": path.alphas, "group_size": group_size, "equal": OBJECTIVE_TOLERANCE}
        np.savez(job, x=x, y=y, fold=fold, ours=ours, **settings)
        script = Path(__file__).with_name("linear_adelie.py")
        result = json.loads(subprocess.check_output([python, script, job]).splitlines()[-1])
    gap = abs(np.array(result["risks"]) / path.risks - 1).max()
    return {"adelie": result["seconds"]}, (
        f"adelie's objectives exceed ours by at most {result['gap']:.0e} at tol={result['tol']:g}, "
        f"and its held-out losses differ by {gap:.0e}"
    )
