"""Linear models through `fit`, compared with each applicable peer.

Both sides get the same objective, grid and folds, so columns are not standardized. A peer
runs at the loosest tolerance that reaches our objective. Each comparison can run alone:

    python -m benchmarks.linear lasso_path wide_lasso_path

adelie needs NumPy 1, so it runs in the interpreter that ADELIE_PYTHON names, if that is set.
"""

import sys
from collections.abc import Iterator

import numpy as np
from sklearn.linear_model import (
    LassoCV,
    LogisticRegression,
    LogisticRegressionCV,
    Ridge,
    RidgeCV,
)
from sklearn.model_selection import KFold

import foldwise as fw
from benchmarks.linear_data import generate_dense, generate_tfidf, load_table
from benchmarks.linear_peers import (
    compare_single_fit,
    compute_objective,
    describe_peak_memory,
    match_objectives,
    measure_adelie_path,
    measure_peer_time,
)
from benchmarks.timing import SHARED_TABLES, Comparison, time_best

FOLDS = KFold(5, shuffle=True, random_state=0)


def create_lasso_grid(x, y, count, min_alpha_ratio):
    first = abs((y - y.mean()) @ x).max() / len(x)
    return np.geomspace(first, min_alpha_ratio * first, count)


def compare_logistic() -> Comparison:
    x, y = generate_dense(500_000, 100, 2)
    return compare_single_fit("logistic, 500,000 x 100", x, y, 1e-6, 5, memory=True)


def compare_logistic_path() -> Comparison:
    x, y = generate_dense(100_000, 100, 2)
    alphas, training_rows = np.geomspace(1, 1e-6, 20), len(x) * 4 // 5
    model = fw.LinearClassifier(alphas, standardize=False, cv=FOLDS)
    foldwise_time, peers, gaps = time_best(lambda: model.fit(x, y)), {}, []
    for solver in ("newton-cholesky", "lbfgs"):
        peer = LogisticRegressionCV(
            alphas=alphas * training_rows, cv=FOLDS, scoring="neg_log_loss", solver=solver
        )
        peers[solver] = measure_peer_time(lambda peer=peer: peer.fit(x, y))[0]
        risks = -peer.scores_.mean(axis=0).ravel()
        gaps.append(f"{abs(risks / model.path_.risks - 1).max():.0e}")
    check = (
        f"held-out losses differ by at most {', '.join(gaps)}; {describe_peak_memory(model, x, y)}"
    )
    return Comparison(
        "L2 logistic, 5 folds x 20 alphas, 100,000 x 100", foldwise_time, peers, 10, check
    )


def compare_l1_logistic_path() -> Comparison:
    x, y = generate_dense(100_000, 100, 2)
    model = fw.LinearClassifier(
        create_lasso_grid(x, y, 50, 1e-3), l1_ratio=1, standardize=False, cv=FOLDS
    )
    foldwise_time = time_best(lambda: model.fit(x, y))
    peers, check = measure_adelie_path(model, x, y)
    if not peers:
        from glum import GeneralizedLinearRegressorCV

        peer = GeneralizedLinearRegressorCV(
            family="binomial", l1_ratio=1, alphas=model.alpha, cv=FOLDS
        )
        peers["glum"] = measure_peer_time(lambda: peer.fit(x, y))[0]
    name = "L1 logistic, 5 folds x 50 alphas, 100,000 x 100"
    return Comparison(
        name, foldwise_time, peers, 10, f"{check}; {describe_peak_memory(model, x, y)}"
    )


def measure_lasso_cv(x, y, min_alpha_ratio):
    """Return our model and time, LassoCV's time, and the difference of the held-out losses."""
    model = fw.LinearRegressor(
        create_lasso_grid(x, y, 100, min_alpha_ratio), l1_ratio=1, standardize=False, cv=FOLDS
    )
    foldwise_time = time_best(lambda: model.fit(x, y))
    peer = LassoCV(alphas=model.alpha, cv=FOLDS, max_iter=100_000)
    peer_result = measure_peer_time(lambda: peer.fit(x, y))[0]
    gap = abs(peer.mse_path_.mean(axis=1) / 2 / model.path_.risks - 1).max()
    return (
        model,
        foldwise_time,
        {"LassoCV": peer_result},
        f"LassoCV's held-out losses differ by {gap:.0e}",
    )


def compare_lasso_path() -> Comparison:
    x, y = generate_dense(100_000, 100)
    model, foldwise_time, peers, check = measure_lasso_cv(x, y, 1e-3)
    name = "lasso, 5 folds x 100 alphas, 100,000 x 100"
    return Comparison(
        name, foldwise_time, peers, 8, f"{check}; {describe_peak_memory(model, x, y)}"
    )


def compare_wide_lasso_path() -> Comparison:
    x, y = generate_dense(500, 5000, active=20)
    model, foldwise_time, peers, check = measure_lasso_cv(x, y, 1e-2)
    adelie, other = measure_adelie_path(model, x, y)
    name = "lasso, 5 folds x 100 alphas, 500 x 5,000"
    return Comparison(name, foldwise_time, peers | adelie, 2, f"{check}; {other}")


def compare_ridge_path() -> Comparison:
    x, y = generate_dense(100_000, 100)
    alphas, training_rows = np.geomspace(1, 1e-6, 20), len(x) * 4 // 5
    model = fw.LinearRegressor(alphas, standardize=False, cv=FOLDS)
    peer = RidgeCV(alphas * training_rows, cv=FOLDS, scoring="neg_mean_squared_error")
    foldwise_time, peer_result = (
        time_best(lambda: model.fit(x, y)),
        measure_peer_time(lambda: peer.fit(x, y))[0],
    )
    peer_model = Ridge(model.alpha_ * len(x)).fit(x, y)
    gap = (
        compute_objective(peer_model, x, y, model.alpha_)
        / compute_objective(model, x, y, model.alpha_)
        - 1
    )
    held_out_gap = -peer.best_score_ / 2 / min(model.path_.risks) - 1
    check = f"least held-out losses differ by {abs(held_out_gap):.0e}, objectives by {abs(gap):.0e}"
    name = "ridge, 5 folds x 20 alphas, 100,000 x 100"
    return Comparison(
        name,
        foldwise_time,
        {"RidgeCV": peer_result},
        20,
        f"{check}; {describe_peak_memory(model, x, y)}",
    )


def compare_sparse_logistic() -> Comparison:
    x, y = generate_tfidf(100_000, 50_000)
    solvers = ("lbfgs", "newton-cg", "liblinear", "liblinear dual")
    return compare_single_fit(
        "sparse L2 logistic, 100,000 x 50,000", x, y, 1e-5, 2, solvers=solvers
    )


def compare_sparse_l1_logistic() -> Comparison:
    from skglm import SparseLogisticRegression

    x, y = generate_tfidf(100_000, 50_000)
    alpha, columns = 1e-5, x.tocsc()
    model = fw.LinearClassifier(alpha, l1_ratio=1, standardize=False)
    foldwise_time = time_best(lambda: model.fit(x, y))
    # liblinear penalises the intercept, unless its column is so large that the penalty vanishes.
    # scikit-learn 1.10 deprecates it for newton-cd. Both are timed, and the faster one counts.
    options = {"alpha": alpha * len(y), "l1_ratio": 1, "max_iter": 9999}
    liblinear = LogisticRegression(solver="liblinear", intercept_scaling=10, **options)
    newton_cd = LogisticRegression(solver="newton-cd", **options)
    skglm = SparseLogisticRegression(alpha)
    peers = {"liblinear": liblinear, "newton-cd": newton_cd, "skglm": skglm}
    check = match_objectives(model, peers, x, y, x)
    fits = {
        "liblinear": lambda: liblinear.fit(x, y),
        "newton-cd": lambda: newton_cd.fit(columns, y),
        "skglm": lambda: skglm.fit(columns, y),
    }
    times = {name: measure_peer_time(fit)[0] for name, fit in fits.items()}
    check += f"; {np.count_nonzero(model.coef_):,} terms in the model"
    return Comparison("sparse L1 logistic, 100,000 x 50,000", foldwise_time, times, 2, check)


def compare_letter() -> Comparison:
    return compare_single_fit("softmax on letter, 26 classes", *load_table("letter.csv"), 1e-4, 2)


def compare_mnist() -> Comparison:
    x, y = load_table("mnist_5k.csv.gz")
    return compare_single_fit("softmax on mnist_5k", x, y, 1e-3, 2, solvers=("lbfgs", "newton-cg"))


BENCHMARKS = [
    compare_logistic,
    compare_logistic_path,
    compare_l1_logistic_path,
    compare_lasso_path,
    compare_ridge_path,
    compare_wide_lasso_path,
]
BENCHMARKS += [
    compare_sparse_logistic,
    compare_sparse_l1_logistic,
    *[compare_letter, compare_mnist] * SHARED_TABLES.is_dir(),
]


def iter_comparisons(benchmarks=BENCHMARKS) -> Iterator[Comparison]:
    for benchmark in benchmarks:
        yield benchmark()


if __name__ == "__main__":
    for comparison in iter_comparisons(
        [globals()[f"compare_{name}"] for name in sys.argv[1:]] or BENCHMARKS
    ):
        print(comparison, flush=True)
