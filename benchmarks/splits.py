"""Which split a default study takes, and how often its test interval holds the fresh loss.

    python -m benchmarks.splits [--replications 200] [--models linear] [--memory 100kB]

The fresh loss is the tested model's RMSE or log loss on fresh rows from the same generator.
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np

import foldwise as fw
from benchmarks.dependent_rows import SCENARIOS
from foldwise.model_selection.predictors import allow_unseen_levels


class Outcome(NamedTuple):
    has_expected_split: bool
    is_covered: bool
    loss_ratio: float  # the test's over the fresh one


def run_replication(name: str, seed: int, **options) -> Outcome:
    generate, expected_split = SCENARIOS[name]
    table, new_rows = generate(np.random.default_rng([seed, *name.encode()]))
    study = fw.Study(table, "y", seed=seed, trees=False, **options).fit()
    model, y = allow_unseen_levels(study.model), new_rows["y"].to_numpy()
    if study.reading.classes:
        interval = study.test().metrics["log_loss"]
        loss = -model.predict_log_proba(new_rows)[np.arange(len(y)), y.astype(int)].mean()
    else:
        interval = study.test().metrics["rmse"]
        loss = np.sqrt(np.mean((model.predict(new_rows) - y) ** 2))
    is_covered = interval.low <= loss <= interval.high
    return Outcome(study.reading.split == expected_split, is_covered, interval.estimate / loss)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--scenario", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--models", default="linear,polynomial,mlp")
    parser.add_argument("--split", default="auto")
    parser.add_argument("--memory", help="stream each table")
    arguments = parser.parse_args()
    options = {name: getattr(arguments, name) for name in ("models", "split", "memory")}
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.replications)
    warnings.simplefilter("ignore", fw.FoldwiseWarning)
    print(f"{'scenario':26} {'split':7} {'taken':>6} {'covers':>7}  test / fresh loss")
    for name in arguments.scenario:
        outcomes = np.array([run_replication(name, seed, **options) for seed in seeds])
        expected_split_rate, coverage = outcomes[:, :2].mean(axis=0)
        ratio, split = np.median(outcomes[:, 2]), SCENARIOS[name][1]
        print(
            f"{name:26} {split:7} {expected_split_rate:6.1%} {coverage:7.1%}  {ratio:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
