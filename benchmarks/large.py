"""The time and peak memory of the commands on a streamed table, under --memory 1GB.

python -m benchmarks.large DIRECTORY [--rows 10000000] [--models linear] [--format parquet]
    [--baseline CHECKOUT] [--fit-only]

The table is written to DIRECTORY if it is not there. The default needs 17 GB of disk.
`--models default` runs the default fit. `--baseline` also times `fit` of another checkout.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

COLUMNS, ROWS_PER_FILE = 100, 100_000
MEMORY_OPTION = "--memory", "1GB"


def make_table(row_count: int, seed: int) -> pd.DataFrame:
    """AR(1) columns, and two classes whose log odds are linear in them."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(COLUMNS, row_count))
    for column in range(1, COLUMNS):
        x[column] = 0.7 * x[column - 1] + np.sqrt(0.51) * x[column]
    effects = np.random.default_rng(0).normal(size=COLUMNS) * 1.5 / np.sqrt(COLUMNS)
    y = effects @ x + random.logistic(size=row_count) > 0
    return pd.DataFrame(x.T).add_prefix("x").assign(y=y.astype(int))


def write_table(directory: Path, row_count: int, suffix: str) -> Path:
    import duckdb

    directory = directory / f"{row_count}-{suffix}"
    directory.mkdir(parents=True, exist_ok=True)
    for index in range(row_count // ROWS_PER_FILE):
        if not (path := directory / f"{index}.{suffix}").exists():
            partition = make_table(ROWS_PER_FILE, 1 + index)
            if suffix == "csv":
                duckdb.from_df(partition.round(6)).write_csv(str(path))
            else:
                partition.to_parquet(path, use_dictionary=False)
    return directory


def measure_command(
    *command_arguments: object, checkout: Path | None = None
) -> tuple[float, float, str]:
    """Seconds, the whole process's peak in GB, and what the command printed."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "foldwise", *map(str, command_arguments)]
    environment = os.environ | ({"PYTHONPATH": str(checkout / "src")} if checkout else {})
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, **streams) as process:
        stdout = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{command} failed"
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9, stdout


def measure_fit(data: Path, out: Path, models: str, checkout: Path | None = None) -> float:
    options = "--target", "y", "--out", out, "--json", *MEMORY_OPTION
    options += () if models == "default" else ("--models", models)
    seconds, peak, stdout = measure_command("fit", data, *options, checkout=checkout)
    loss = min(model["estimate"] for model in json.loads(stdout)["models"])
    print(f"{checkout or 'fit'}: {seconds:.1f} s, {peak:.2f} GB, loss {loss:.6f}", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--models", default="linear")
    parser.add_argument("--format", default="parquet")
    parser.add_argument("--baseline", type=Path)
    parser.add_argument("--fit-only", action="store_true")
    arguments = parser.parse_args()
    data = write_table(arguments.directory, arguments.rows, arguments.format)
    with tempfile.TemporaryDirectory(dir=arguments.directory) as directory:
        out = Path(directory) / "study"
        seconds = measure_fit(data, out, arguments.models)
        if arguments.baseline:
            baseline_out = Path(directory) / "baseline"
            baseline_seconds = measure_fit(data, baseline_out, arguments.models, arguments.baseline)
            print(f"ratio to the baseline: {seconds / baseline_seconds:.2f}", flush=True)
        commands = [("test", out), ("predict", out, data, "--out", Path(directory) / "scored.csv")]
        for command in () if arguments.fit_only else commands:
            seconds, peak, _ = measure_command(*command, *MEMORY_OPTION)
            print(f"{command[0]}: {seconds:.1f} s, {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
