"""The command line's start-up, beside importing scikit-learn's linear models."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

import foldwise as fw
from benchmarks.timing import Comparison, time_interleaved

ROW_COUNT = 200
UNIT_CODE = "import sklearn.linear_model"


def run_foldwise(*arguments, directory, **environment) -> str:
    command = [sys.executable, "-m", "foldwise", *map(str, arguments)]
    process = subprocess.run(
        command,
        cwd=directory,
        env=os.environ | environment,
        check=True,
        capture_output=True,
        text=True,
    )
    return process.stdout


def write_table(path: Path) -> None:
    """Six numbers and a category, with two classes that no single kind of model fits best."""
    random = np.random.default_rng(0)
    a, b, c, d, e, f = random.normal(size=(6, ROW_COUNT)).round(3)
    town = random.choice(["Ayr", "Bath", "Cork", "Derby"], ROW_COUNT)
    score = a + b**2 + np.sin(2 * c) + d * e + (town == "Ayr") + random.normal(0, 0.3, ROW_COUNT)
    columns = a, b, c, d, e, f, town, np.where(score > 1.2, "yes", "no")
    csv.write_csv(pa.table(dict(zip([*"abcdef", "town", "y"], columns, strict=True))), path)


def write_ensemble(table_path: Path, path: Path) -> None:
    """A study's ensemble may leave learners out, but this one loads all four."""
    table = csv.read_csv(table_path)
    names = "Linear", "Additive", "BoostedTrees", "MLP"
    members = [(name, getattr(fw, f"{name}Classifier")()) for name in names]
    model = fw.EnsembleClassifier(members, weights=[0.25] * 4)
    fw.save(model.fit(table.drop(["y"]), table["y"].to_numpy()), path)


def iter_comparisons() -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as directory:
        write_table(table_path := Path(directory, "table.csv"))
        write_ensemble(table_path, Path(directory, "ensemble"))

        def run_fit(study=None, **environment):
            study = study or Path(tempfile.mkdtemp(dir=directory), "study")
            arguments = "fit", "table.csv", "--target", "y", "--preset", "fast", "--out", study
            return run_foldwise(*arguments, directory=directory, **environment)

        def run_unit():
            subprocess.run([sys.executable, "-c", UNIT_CODE], check=True)

        model = re.search(r"Chose[^:]*", run_fit("study"))[0]
        unit, help_time, predict_time, ensemble_time, warm_time = time_interleaved(
            run_unit,
            lambda: run_foldwise("--help", directory=directory),
            lambda: run_foldwise("predict", "study", "table.csv", directory=directory),
            lambda: run_foldwise("predict", "ensemble", "table.csv", directory=directory),
            run_fit,
            time_budget=20,
        )
        yield compare_in_units("--help", help_time, unit, 0.2)
        yield compare_in_units(f"predict on {ROW_COUNT} rows", predict_time, unit, 0.5, model)
        yield compare_in_units("the same with an ensemble of four", ensemble_time, unit, 0.5)
        yield compare_in_units(f"a warm fast fit of {ROW_COUNT} rows", warm_time, unit, 1.5)
        unit, cold_time = time_interleaved(
            run_unit, lambda: run_fit(NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=directory))
        )
        yield compare_in_units("the first fit's compiling", cold_time - warm_time, unit, 3)


def compare_in_units(label, seconds, unit, max_units, note="") -> Comparison:
    check = f"{seconds / unit:.2f} units, against at most {max_units}. {note}".strip()
    return Comparison(label, seconds, {UNIT_CODE: unit}, 1 / max_units, check)
