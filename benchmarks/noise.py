"""Model selection on random tables: how often each candidate is chosen, and whether its
cross-validated interval and its prediction intervals cover.

python -m benchmarks.noise [--replications 100] [--rows 80 800] [--signal 0] [--preset default]
"""

import argparse
from collections import Counter

import numpy as np
from sklearn.metrics import log_loss, root_mean_squared_error

import foldwise as fw

COLUMN_COUNT, NEW_ROW_COUNT = 5, 4000


def draw_table(random, row_count: int, task: str, signal: float):
    """`signal` is the explained fraction of the variance, before any cut into classes."""
    X = random.normal(size=(row_count, COLUMN_COUNT))
    mean = (X[:, 0] + np.sign(X[:, 1]) + X[:, 2] * X[:, 3]) / 3**0.5
    y = signal**0.5 * mean + (1 - signal) ** 0.5 * random.normal(size=row_count)
    return X, y if task == "regression" else y > 0


def select_on_random_table(row_count: int, task: str, signal: float, preset: str, seed: int):
    """Return the choice, whether its interval holds its risk, and the coverage of new rows."""
    random = np.random.default_rng([seed, row_count])
    estimator = fw.AutoRegressor if task == "regression" else fw.AutoClassifier
    model = estimator(preset, random_state=seed, n_jobs=1)
    comparison = model.fit(*draw_table(random, row_count, task, signal)).comparison_
    X, y = draw_table(random, NEW_ROW_COUNT, task, signal)
    if task == "regression":
        low, high = model.predict_interval(X)
        risk, coverage = (
            root_mean_squared_error(y, model.predict(X)),
            np.mean((low <= y) & (y <= high)),
        )
    else:
        risk, coverage = log_loss(y, model.predict_proba(X)), np.nan
    interval = comparison[comparison.chosen].risk
    return comparison.chosen, interval.low <= risk, risk <= interval.high, coverage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=100)
    parser.add_argument("--rows", type=int, nargs="+", default=[80, 800])
    parser.add_argument("--signal", type=float, default=0.0)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--tasks", nargs="+", default=["regression", "classification"])
    arguments = parser.parse_args()
    for rows in arguments.rows:
        for task in arguments.tasks:
            chosen, *results = zip(
                *(
                    select_on_random_table(rows, task, arguments.signal, arguments.preset, seed)
                    for seed in range(arguments.replications)
                ),
                strict=True,
            )
            above_low, below_high, coverage = map(np.mean, results)
            counts = Counter(chosen).most_common()
            print(
                f"{rows:,} rows, {task}: "
                + ", ".join(f"{name} {count / len(chosen):.0%}" for name, count in counts)
                + f"; the risk is below its interval in {1 - above_low:.0%} and above it in "
                f"{1 - below_high:.0%}"
                + f"; prediction intervals cover {coverage:.1%}"
                * (task == "regression"),
                flush=True,
            )


if __name__ == "__main__":
    main()
