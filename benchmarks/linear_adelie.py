"""Time adelie on a job that `linear_peers` saved. This runs in adelie's own environment."""

import json
import os
import sys
import time

import adelie
import numpy as np

job = dict(np.load(sys.argv[1]))
x, fold, alphas = np.asfortranarray(job["x"]), job["fold"], job["alphas"]
is_binary, y = job["y"].dtype.kind == "i", job["y"].astype(float)
group_size = int(job["group_size"])


def fit_path(rows, tol, threads):
    """(alphas, 1 + columns)."""
    family = adelie.glm.binomial if is_binary else adelie.glm.gaussian
    state = adelie.grpnet(
        np.asfortranarray(x.T[:, rows].T) if not rows.all() else x,
        family(y[rows]),
        groups=np.arange(0, x.shape[1], group_size),
        lmda_path=alphas,
        tol=tol,
        early_exit=False,
        n_threads=threads,
        progress_bar=False,
    )
    return np.c_[state.intercepts, state.betas.toarray()]


def compute_losses(coefficients, rows):
    scores = coefficients[:, 1:] @ x[rows].T + coefficients[:, :1]
    row_losses = (
        np.logaddexp(0, scores) - y[rows] * scores if is_binary else (scores - y[rows]) ** 2 / 2
    )
    return row_losses.mean(axis=1)


def compute_objectives(coefficients):
    norms = np.linalg.norm(coefficients[:, 1:].reshape(len(alphas), -1, group_size), axis=2)
    return compute_losses(coefficients, fold >= 0) + alphas * group_size**0.5 * norms.sum(axis=1)


def measure_time(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


for tol in 10.0 ** np.arange(-7, -15, -1):
    seconds, result = measure_time(lambda tol=tol: fit_path(fold >= 0, tol, 1))
    if (gap := (compute_objectives(result) / compute_objectives(job["ours"]) - 1).max()) < job[
        "equal"
    ]:
        break
seconds, threads = min(
    (seconds, 1),
    (measure_time(lambda: fit_path(fold >= 0, tol, os.cpu_count()))[0], os.cpu_count()),
)
fold_seconds, risks = measure_time(
    lambda: [
        compute_losses(fit_path(fold != k, tol, threads), fold == k) for k in range(fold.max() + 1)
    ]
)
risks = np.mean(risks, axis=0).tolist()
print(json.dumps({"seconds": seconds + fold_seconds, "gap": gap, "tol": tol, "risks": risks}))
