"""Cross-validated logistic regression on one local Dask cluster, beside dask-ml."""

import time
import warnings
from collections.abc import Iterator
from itertools import pairwise
from timeit import timeit
from unittest.mock import patch

import dask.array as da
import dask.dataframe as dd
import numpy as np
from dask_ml.linear_model import LogisticRegression
from dask_ml.model_selection import GridSearchCV
from distributed import Client, wait
from scipy.optimize import fmin_l_bfgs_b
from sklearn import linear_model

import foldwise as fw
from benchmarks.large import make_table
from benchmarks.timing import Comparison

ROW_COUNT, PARTITION_COUNT, FOLD_COUNT = 500_000, 4, 5
GAP = 1e-6


def start_local_client() -> Client:
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return Client(n_workers=2, threads_per_worker=1, silence_logs=50, **local)


def compute_objective(x, y, alpha, intercept, coefficients) -> float:
    scores = x @ coefficients + intercept
    penalty = alpha / 2 * np.sum((coefficients * x.std(axis=0)) ** 2)
    return np.mean(np.logaddexp(0, scores) - y * scores) + penalty


def minimize_without_iprint(*arguments, iprint, **options):
    """dask-glm 0.4 passes `iprint`, a logging option that SciPy 1.18 no longer accepts."""
    return fmin_l_bfgs_b(*arguments, **options)


@patch("dask_glm.algorithms.fmin_l_bfgs_b", minimize_without_iprint)
def fit_peer(x, y, alpha, solver="lbfgs"):
    """dask-ml sums its loss. Its tolerance is on that sum's gradient, and this one meets `GAP`."""
    settings = {"C": 1 / (alpha * len(y)), "solver": solver, "tol": 5e-5 * len(y)}
    return LogisticRegression(**settings).fit(x, y)


def search_with_peer(x, y, alphas):
    """As its GridSearchCV would collect each fold, the folds are runs of the Dask array."""
    edges, risks = np.linspace(0, len(y), FOLD_COUNT + 1).astype(int), np.zeros(len(alphas))
    for start, stop in pairwise(edges):
        training = [da.concatenate([array[:start], array[stop:]]).persist() for array in (x, y)]
        for index, alpha in enumerate(alphas):
            scores = fit_peer(*training, alpha).decision_function(x[start:stop])
            risks[index] += (da.logaddexp(0, scores) - y[start:stop] * scores).mean().compute()
    return fit_peer(x, y, alphas[risks.argmin()])


def search_on_replicated_rows(client, x, y, alphas):
    """Each worker holds all the rows, so this is no way to fit a table larger than its memory."""
    model = linear_model.LogisticRegression(solver="newton-cholesky")
    grid = {"alpha": alphas * len(y) * (1 - 1 / FOLD_COUNT)}
    return GridSearchCV(model, grid, cv=FOLD_COUNT, scoring="neg_log_loss", scheduler=client).fit(
        x, y
    )


def iter_comparisons() -> Iterator[Comparison]:
    frame = make_table(ROW_COUNT, seed=1)
    x, y = frame.drop(columns="y").to_numpy(), frame.y.to_numpy()
    with start_local_client() as client, warnings.catch_warnings(action="ignore"):
        dask_frame = dd.from_pandas(frame, npartitions=PARTITION_COUNT).persist()
        wait(dask_frame)
        for _ in range(2):  # the first run loads the kernels on the workers
            start = time.perf_counter()
            study = fw.Study(dask_frame, "y", models="linear", test_size=0, cluster=client).fit()
            foldwise_time = time.perf_counter() - start
        model = study.model
        del study, dask_frame

        arrays = [
            da.from_array(array, chunks=(ROW_COUNT // PARTITION_COUNT, *array.shape[1:]))
            for array in (x, y)
        ]
        wait(arrays := client.persist(arrays))
        peer = fit_peer(*arrays, model.alpha_)
        minimum = compute_objective(x, y, model.alpha_, model.intercept_[0], model.coef_[0])
        gap = compute_objective(x, y, model.alpha_, peer.intercept_, peer.coef_) / minimum - 1
        alphas = model.path_.alphas
        peers = {
            "dask-ml lbfgs": timeit(lambda: search_with_peer(*arrays, alphas), number=1),
            "dask-ml GridSearchCV of scikit-learn": timeit(
                lambda: search_on_replicated_rows(client, *arrays, alphas), number=1
            ),
        }
    yield Comparison(
        f"logistic, {ROW_COUNT:,} x {x.shape[1]}, {FOLD_COUNT} folds x {len(alphas)} alphas",
        foldwise_time,
        peers,
        5,
        f"at the chosen alpha, dask-ml's objective is {gap:.1e} above ours (allowed: {GAP:g})",
    )
