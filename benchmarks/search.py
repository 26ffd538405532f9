"""`Search` beside `GridSearchCV` on the same grid and folds, and what intervals add to a fit."""

import cProfile
import pstats
import tempfile
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neural_network import MLPClassifier

import foldwise as fw
from benchmarks.timing import SHARED_TABLES, Comparison, time_best

FOLDS = KFold(5, shuffle=True, random_state=0)
INTERVAL_MODULES = ("/foldwise/metrics/", "/foldwise/estimators/intervals.py")


def make_data(row_count: int, column_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return AR(1) columns with ρ = 0.7, and a noisy linear target."""
    random = np.random.default_rng(0)
    X = random.normal(size=(row_count, column_count))
    for column in range(1, column_count):
        X[:, column] = 0.7 * X[:, column - 1] + 0.51**0.5 * X[:, column]
    signal = X @ random.normal(size=column_count) / column_count**0.5
    return X, signal + random.normal(size=row_count)


def compare_searches(label: str, estimator, grid, peer, peer_grid, X, y) -> Comparison:
    """The peer is timed with one process and with all cores."""
    is_regression = y.dtype.kind == "f"
    scoring = "neg_mean_squared_error" if is_regression else "neg_log_loss"
    search, peer_seconds = fw.Search(estimator, grid, cv=FOLDS), {}
    seconds = time_best(lambda: search.fit(X, y))
    for n_jobs in (1, -1):
        peer_search = GridSearchCV(peer, peer_grid, cv=FOLDS, scoring=scoring, n_jobs=n_jobs)
        with warnings.catch_warnings(action="ignore"):
            peer_seconds[f"GridSearchCV n_jobs={n_jobs}"] = time_best(
                partial(peer_search.fit, X, y), time_budget=1
            )
    min_loss = min(candidate.estimate for candidate in search.candidates_)
    min_loss = min_loss**2 if is_regression else min_loss
    check = f"lowest cross-validated loss {min_loss:.6f} against {-peer_search.best_score_:.6f}"
    return Comparison(f"{label}, {len(X):,} x {X.shape[1]}", seconds, peer_seconds, 10, check)


def compare_linear_searches(row_count: int, column_count: int) -> Iterator[Comparison]:
    (X, y), alphas = make_data(row_count, column_count), np.geomspace(1, 1e-4, 20)
    # scikit-learn penalises the sum of the losses over a fold's training rows, not their mean.
    grid, scaled_grid = {"alpha": alphas}, {"alpha": 0.8 * row_count * alphas}
    estimator = fw.LinearRegressor(standardize=False)
    yield compare_searches("ridge, 20 α", estimator, grid, Ridge(), scaled_grid, X, y)
    estimator = fw.LinearRegressor(l1_ratio=1, standardize=False)
    yield compare_searches("lasso, 20 α", estimator, grid, Lasso(precompute=True), grid, X, y)
    estimator, peer = (
        fw.LinearClassifier(standardize=False),
        LogisticRegression(solver="newton-cholesky"),
    )
    yield compare_searches("logistic, 20 α", estimator, grid, peer, scaled_grid, X, y > 0)


def compare_network_searches() -> Comparison:
    (X, y), learning_rates = make_data(2000, 20), [3e-4, 1e-3, 3e-3, 1e-2]
    estimator = fw.MLPClassifier(
        "plain", hidden=(32, 16), optimizer="adam", batch_size=32, epochs=20
    )
    peer = MLPClassifier((32, 16), alpha=0, batch_size=32, max_iter=20, tol=0, random_state=0)
    grids = {"learning_rate": learning_rates}, {"learning_rate_init": learning_rates}
    return compare_searches(
        "network, 4 rates", estimator, grids[0], peer, grids[1], X.astype(np.float32), y > 0
    )


def profile_intervals(file_name: str, target: str, models: str) -> str:
    """Report the fraction of a study's fit that is spent in the interval code."""
    profile = cProfile.Profile()
    for run in range(2):  # the first warms up
        with tempfile.TemporaryDirectory() as study_directory:
            start = time.perf_counter()
            study = fw.Study(SHARED_TABLES / file_name, target, models=models, out=study_directory)
            study.fit()
            total_seconds = time.perf_counter() - start
            if run:
                profile.runcall(study.fit)

    def is_interval_code(function: tuple[str, int, str]) -> bool:
        return any(module in Path(function[0]).as_posix() for module in INTERVAL_MODULES)

    interval_seconds = sum(
        times[3]
        for function, (*_, callers) in pstats.Stats(profile).stats.items()
        for caller, times in callers.items()
        if is_interval_code(function) and not is_interval_code(caller) and caller[0] != "~"
    )
    verdict = "met" if interval_seconds < total_seconds / 10 else "MISSED"
    return (
        f"intervals in a fit of {file_name}, {models}: {interval_seconds * 1e3:.0f} ms of "
        f"{total_seconds:.2f} s, "
        f"{interval_seconds / total_seconds:.1%} (target under 10%: {verdict})"
    )


def iter_comparisons() -> Iterator[Comparison | str]:
    yield from compare_linear_searches(1000, 20)
    yield from compare_linear_searches(50_000, 50)
    yield compare_network_searches()
    if SHARED_TABLES.is_dir():
        yield profile_intervals("diamonds.csv.gz", "price", "linear")
        yield profile_intervals("adult.csv.gz", "income", "linear")
        yield profile_intervals("telco_churn.csv", "Churn", "linear,polynomial,mlp")
