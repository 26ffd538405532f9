"""Each command, and `Study`, beside the pandas and scikit-learn script in `script.py`.

`python -m benchmarks.commands ROWS [SHAPE...]` times one size only.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import product

import duckdb
import numpy as np
import pandas as pd
from scipy.signal import lfilter

from benchmarks import script
from benchmarks.timing import Comparison

SIZES = 200, 20_000, 2_000_000
SHAPES = {"narrow": (10, 0), "wide": (50, 0), "categorical": (3, 8)}  # numbers and categories
MAX_ROWS_FOR_NETWORKS = 100_000

# Like the script's `select_model`, it is timed from after the imports and the reading of the frame.
STUDY = """
import sys, time, duckdb, sklearn.ensemble
from foldwise import Study
duckdb.execute("SET enable_progress_bar = false")
frame = duckdb.read_csv("t.csv").df()
start = time.perf_counter()
Study(frame, "y", models=sys.argv[1]).fit()
print(time.perf_counter() - start)
"""


def make_table(row_count: int, number_count: int, category_count: int) -> pd.DataFrame:
    """AR(1) numbers, categories of 3 to 40 levels, and two classes that depend on all of them."""
    random = np.random.default_rng(0)
    x = lfilter([0.51**0.5], [1, -0.7], random.normal(size=(row_count, number_count))).round(4)
    frame = pd.DataFrame(x).add_prefix("x")
    logit = x @ random.normal(size=number_count) / number_count**0.5 + np.sin(2 * x[:, 0]) * x[:, 1]
    for index, levels in enumerate(np.geomspace(3, 40, category_count).astype(int)):
        codes = random.integers(levels, size=row_count)
        frame[f"c{index}"] = (
            pd.Series([f"level {code}" for code in range(levels)]).take(codes).array
        )
        logit += random.normal(0, 0.4, levels)[codes]
    return frame.assign(y=(logit + random.logistic(size=row_count) > 0).astype(int))


def run_python(*arguments: str, directory: str) -> tuple[float, str]:
    """A fresh Python's seconds, and what it prints. A run that compiles kernels is repeated."""
    command, start = [sys.executable, *arguments], time.perf_counter()
    process = subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True)
    if "Compiling kernels" in process.stderr:
        return run_python(*arguments, directory=directory)
    return time.perf_counter() - start, process.stdout


def time_commands(models: str, directory: str) -> Iterator[tuple[str, float, float, str]]:
    """On the directory's t.csv."""
    pairs = {
        "fit": (["t.csv", "--target", "y", "--models", models], ["t.csv", models]),
        "test": (["t.study", "--json"], []),
        "refit": (["t.study"], ["t.csv"]),
        "predict": (["t.study", "t.csv", "--out", "ours.csv"], ["t.csv", "peer_result.csv"]),
        "inspect": (["t.csv"], ["t.csv"]),
        "export": (["t.study", "--onnx", "ours.onnx"], ["peer_result.onnx"]),
    }
    for name, (arguments_for_foldwise, peers) in pairs.items():
        foldwise_time, stdout = run_python(
            "-m", "foldwise", name, *arguments_for_foldwise, directory=directory
        )
        peer, peer_stdout = run_python(script.__file__, name, *peers, directory=directory)
        check = ""
        if name == "test":
            loss = json.loads(stdout)["metrics"]["log_loss"]["estimate"]
            check = (
                f"log loss {loss:.3f} against {float(peer_stdout.split()[-1]):.3f}, on other rows"
            )
        yield f"foldwise {name}", foldwise_time, peer, check
        if name == "fit":
            yield (
                "Study.fit",
                float(run_python("-c", STUDY, models, directory=directory)[1]),
                float(peer_stdout),
                "",
            )


def iter_comparisons(sizes=SIZES, shapes=SHAPES) -> Iterator[Comparison]:
    for rows, shape in product(sizes, shapes):
        models = "linear" if rows > MAX_ROWS_FOR_NETWORKS else "linear,polynomial,mlp"
        with tempfile.TemporaryDirectory() as directory:
            duckdb.execute("SET enable_progress_bar = false")
            duckdb.from_df(make_table(rows, *SHAPES[shape])).to_csv(f"{directory}/t.csv")
            for label, foldwise_time, peer, check in time_commands(models, directory):
                yield Comparison(
                    f"{label}, {rows:,} rows, {shape}", foldwise_time, {"script": peer}, 1, check
                )


if __name__ == "__main__":
    for comparison in iter_comparisons([int(sys.argv[1])], sys.argv[2:] or SHAPES):
        print(comparison, flush=True)
