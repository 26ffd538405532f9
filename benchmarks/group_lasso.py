"""Group lasso paths against adelie and skglm. Run some with:

    python -m benchmarks.group_lasso tall_least_squares wide_logistic

adelie needs NumPy 1, so it runs in the interpreter that ADELIE_PYTHON names, if that is set.
"""

import math
import sys
from collections.abc import Iterator
from time import perf_counter

import numpy as np
from sklearn.model_selection import KFold

import foldwise as fw
from benchmarks.linear_data import generate_dense
from benchmarks.linear_peers import OBJECTIVE_TOLERANCE, measure_adelie_path
from benchmarks.timing import Comparison, time_best

FOLDS, ALPHA_COUNT = KFold(5, shuffle=True, random_state=0), 50
SKGLM_TIME_LIMIT = 20  # seconds, without adelie

# Rows, columns, columns per group, active columns, the least α over the largest, and classes.
CASES = {
    "tall_least_squares": (50_000, 200, 10, 20, 1e-3, None),
    "tall_logistic": (20_000, 100, 5, 20, 1e-3, 2),
    "wide_least_squares": (500, 5000, 5, 20, 1e-2, None),
    "wide_logistic": (500, 5000, 5, 20, 1e-2, 2),
    "medium_logistic": (4000, 600, 8, 40, 1e-2, 2),
    "very_wide_least_squares": (250, 10_000, 10, 10, 2e-2, None),
}


def create_case(row_count, column_count, group_size, active_count, min_ratio, class_count):
    """Return an unfitted model, X and y."""
    x, y = generate_dense(row_count, column_count, class_count, active_count)
    gradients = ((y - y.mean()) @ x / row_count).reshape(-1, group_size)
    alpha_max = np.linalg.norm(gradients, axis=1).max() / math.sqrt(group_size)
    model = (fw.LinearClassifier if class_count else fw.LinearRegressor)(
        np.geomspace(alpha_max, min_ratio * alpha_max, ALPHA_COUNT),
        group_lasso=np.arange(column_count) // group_size,
        standardize=False,
        cv=FOLDS,
    )
    return model, x, y


def compute_objective(coefficients, x, y, alpha, group_size):
    """`coefficients` ends with the intercept, as in skglm."""
    scores = x @ coefficients[:-1] + coefficients[-1]
    losses = np.logaddexp(0, scores) - y * scores if y.dtype.kind == "i" else (scores - y) ** 2 / 2
    norms = np.linalg.norm(coefficients[:-1].reshape(-1, group_size), axis=1)
    return losses.mean() + alpha * math.sqrt(group_size) * norms.sum()


def iter_skglm_path(x, y, alphas, group_size, tol):
    """Yield the coefficients at each α, with warm starts."""
    from skglm import datafits, penalties, solvers
    from skglm.utils.data import grp_converter

    indices, bounds = grp_converter(group_size, x.shape[1])
    if y.dtype.kind == "i":
        datafit, y = datafits.LogisticGroup(bounds, indices), 2.0 * y - 1
        solver = solvers.GroupProxNewton(max_iter=1000, tol=tol, fit_intercept=True)
    else:
        datafit = datafits.QuadraticGroup(bounds, indices)
        solver = solvers.GroupBCD(tol=tol, fit_intercept=True)
    weights = np.full(len(bounds) - 1, math.sqrt(group_size))
    x, w, scores = np.asfortranarray(x), np.zeros(x.shape[1] + 1), np.zeros(len(y))
    for alpha in alphas:
        penalty = penalties.WeightedGroupL2(alpha, weights, bounds, indices)
        w = solver.solve(x, y, datafit, penalty, w, scores)[0]  # which updates `scores`
        yield w


def measure_skglm_path(model, x, y, group_size, time_limit) -> tuple[float, str]:
    """Return skglm's time for the paths on all rows and on each fold, or a lower bound."""
    path = model.path_
    ours = np.c_[path.coefs[:, 0], path.intercepts]
    alphas = path.alphas[[0, -1]]
    list(iter_skglm_path(x[:, : 2 * group_size], y, alphas, group_size, 1e-3))  # to compile
    for tol in 10.0 ** np.arange(-3, -10, -1):
        seconds, start = 0.0, perf_counter()
        fits = iter_skglm_path(x, y, path.alphas, group_size, tol)
        for alpha, expected, w in zip(path.alphas, ours, fits, strict=True):
            seconds += perf_counter() - start
            values = [compute_objective(c, x, y, alpha, group_size) for c in (w, expected)]
            if values[0] / values[1] - 1 > OBJECTIVE_TOLERANCE:
                break
            if seconds > time_limit:
                return seconds, "skglm was stopped at its time shown"
            start = perf_counter()
        else:
            break
    start = perf_counter() - seconds
    for train, _ in FOLDS.split(x):
        for _ in iter_skglm_path(x[train], y[train], path.alphas, group_size, tol):
            if perf_counter() - start > time_limit:
                return perf_counter() - start, "skglm was stopped at its time shown"
    return perf_counter() - start, f"skglm ran at tol={tol:g}"


def compare_path(name, case) -> Comparison:
    model, x, y = create_case(*case)
    seconds, group_size = time_best(lambda: model.fit(x, y)), case[2]
    peers, check = measure_adelie_path(model, x, y, group_size)
    time_limit = 1.1 * peers["adelie"] if peers else SKGLM_TIME_LIMIT
    peers["skglm"], skglm_check = measure_skglm_path(model, x, y, group_size, time_limit)
    label = f"{name}, 5 folds x {ALPHA_COUNT} alphas, {len(x):,} x {x.shape[1]:,}"
    label += f" in groups of {group_size}"
    return Comparison(label, seconds, peers, 2, f"{check}; {skglm_check}")


def iter_comparisons(names=tuple(CASES)) -> Iterator[Comparison]:
    for name in names:
        yield compare_path(name, CASES[name])


if __name__ == "__main__":
    for comparison in iter_comparisons(sys.argv[1:] or tuple(CASES)):
        print(comparison, flush=True)
