"""A preset's test loss and CPU time, against AutoGluon and five-fold CatBoost.

python -m benchmarks.portfolio [--preset default] [--autogluon PYTHON] [TABLE ...]

Row i is a test row when i % 4 == 3. The peers' figures come from `peer_losses.json`. With
`--autogluon`, that interpreter runs AutoGluon again, and one row's prediction is timed too.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

import foldwise as fw
from benchmarks.timing import SHARED_TABLES, time_best

DATA = SHARED_TABLES.parent
UNTUNED_TABLES = (
    *("bank_marketing", "diamonds", "mnist_5k", "wine_quality_white", "stackoverflow"),
    *("swiss_labor", "chile", "hitters", "car_prices", "carseats"),
)
BEST_TIME_FACTOR = 10  # AutoGluon's best_quality gets this multiple of our time


def read_table(path: Path, entry: dict) -> pd.DataFrame:
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    frame = pd.read_csv(path, sep=entry["delimiter"], skipinitialspace=True)
    return frame.drop(columns=entry["drop"])


def evaluate_preset(frame: pd.DataFrame, entry: dict, preset: str) -> dict:
    X, y = frame.drop(columns=entry["target"]), frame[entry["target"]].to_numpy()
    is_test, is_regression = np.arange(len(y)) % 4 == 3, entry["task"] == "regression"
    model = (fw.AutoRegressor if is_regression else fw.AutoClassifier)(preset, n_jobs=1)
    start = time.process_time()
    model.fit(X[~is_test], y[~is_test])
    seconds = time.process_time() - start
    predict = model.predict if is_regression else model.predict_proba
    loss = (root_mean_squared_error if is_regression else log_loss)(y[is_test], predict(X[is_test]))
    row = X[is_test][:1]
    chosen, row_seconds = model.comparison_.chosen, time_best(lambda: predict(row))
    return {"loss": loss, "cpu_s": seconds, "row_s": row_seconds, "chosen": chosen}


def run_autogluon(python: str, frame: pd.DataFrame, entry: dict, time_limit: float | None) -> dict:
    task = "regression" if entry["task"] == "regression" else "classification"
    script = Path(__file__).with_name("portfolio_autogluon.py")
    command = [python, script, entry["target"], task, json.dumps(time_limit)]
    result = subprocess.run(command, input=frame.to_parquet(), stdout=subprocess.PIPE, check=True)
    return json.loads(result.stdout.splitlines()[-1])


def summarize_results(results: list[dict]) -> str:
    """Each result holds the figures of foldwise and of any peers."""
    parts = []
    for peer in ("autogluon", "catboost_bagged"):
        pairs = [(result["foldwise"], result[peer]) for result in results if peer in result]
        for key in [key for key in ("loss", "cpu_s", "row_s") if pairs and key in pairs[0][1]]:
            ratios = [ours[key] / theirs[key] for ours, theirs in pairs]
            parts.append(f"{key} {geometric_mean(ratios):.3f} of {peer}")
            if key == "loss" and len(results) > 1:
                parts[-1] += f" (lower on {sum(ratio < 1 for ratio in ratios)} of {len(ratios)})"
    return ", ".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="by default, those with AutoGluon's loss")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--autogluon", metavar="PYTHON")
    arguments = parser.parse_args()
    if not DATA.is_dir():
        sys.exit("../shared/data is missing")
    peers = json.loads((DATA / "peer_losses.json").read_text())["tables"]
    entries = {
        entry["file"].partition(".")[0]: (DATA / directory / entry["file"], entry)
        for directory in ("tuning", "tables")
        for entry in json.loads((DATA / directory / "index.json").read_text())["tables"]
    }
    for name in ("hitters", "contraception"):  # loads the kernels
        evaluate_preset(read_table(*entries[name]), entries[name][1], arguments.preset)
    results = {}
    for name in arguments.tables or [name for name in peers if "autogluon" in peers[name]]:
        frame, entry = read_table(*entries[name]), entries[name][1]
        ours = evaluate_preset(frame, entry, arguments.preset)
        results[name] = peers.get(name, {}) | {"foldwise": ours}
        if arguments.autogluon:
            limit = BEST_TIME_FACTOR * ours["cpu_s"] if arguments.preset == "best" else None
            results[name]["autogluon"] = run_autogluon(arguments.autogluon, frame, entry, limit)
        figures = f"{ours['chosen']}, loss {ours['loss']:.5g} in {ours['cpu_s']:.1f} s"
        print(f"{name}: {figures}; {summarize_results([results[name]])}", flush=True)
    for label, is_untuned in (("all", (False, True)), ("tuned", (False,)), ("untuned", (True,))):
        subset = [r for name, r in results.items() if (name in UNTUNED_TABLES) in is_untuned]
        print(f"{label}: {summarize_results(subset)}")


if __name__ == "__main__":
    main()
