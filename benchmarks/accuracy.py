"""The default network's test loss and CPU time, against RealMLP-TD and histogram boosting.

Row i is a test row when i % 4 == 3. RealMLP-TD takes about twenty minutes over all tables.
"""

import json
import logging
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, root_mean_squared_error

import foldwise as fw
from benchmarks.startup import run_foldwise
from benchmarks.timing import SHARED_TABLES, Comparison

HELD_OUT_TABLES = ("bank_marketing", "diamonds", "mnist_5k", "wine_quality_white")


@dataclass(frozen=True)
class Evaluation:
    loss: float
    cpu_time: float
    wall_time: float


class Table:
    def __init__(self, entry) -> None:
        self.name, self.target = entry["file"].partition(".")[0], entry["target"]
        self.is_regression = entry["task"] == "regression"
        frame = pd.read_csv(
            SHARED_TABLES / entry["file"], sep=entry["delimiter"], skipinitialspace=True
        ).drop(columns=entry["drop"])
        frame = frame.astype(dict.fromkeys(entry["text_features"], "category"))
        frame = frame.fillna(frame.median(numeric_only=True))  # RealMLP-TD rejects missing values
        is_test = np.arange(len(frame)) % 4 == 3
        self.train, self.test = frame[~is_test], frame[is_test]

    def evaluate_model(self, model) -> Evaluation:
        (X, y), (test_X, test_y) = (
            (subset.drop(columns=self.target), subset[self.target].to_numpy())
            for subset in (self.train, self.test)
        )
        cpu, wall = time.process_time(), time.perf_counter()
        model.fit(X, y)
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
        if self.is_regression:
            return Evaluation(root_mean_squared_error(test_y, model.predict(test_X)), cpu, wall)
        return Evaluation(log_loss(test_y, model.predict_proba(test_X)), cpu, wall)

    def make_mlp(self, **settings):
        return (fw.MLPRegressor if self.is_regression else fw.MLPClassifier)(**settings)

    def make_realmlp(self, **settings):
        """With the settings that pytabkit advises for log loss."""
        from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

        logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
        if self.is_regression:
            return RealMLP_TD_Regressor(random_state=0, **settings)
        log_loss_settings = {"val_metric_name": "cross_entropy", "use_ls": False}
        return RealMLP_TD_Classifier(random_state=0, **log_loss_settings, **settings)

    def make_boosting(self):
        model_type = (
            HistGradientBoostingRegressor if self.is_regression else HistGradientBoostingClassifier
        )
        return model_type(random_state=0)

    def time_fit_command(self) -> float:
        """Return the seconds of `foldwise fit` on the training rows, from start-up to report."""
        task = "regression" if self.is_regression else "classification"
        with tempfile.TemporaryDirectory() as directory:
            self.train.to_csv(path := Path(directory, "table.csv"), index=False)
            start = time.perf_counter()
            run_foldwise("fit", path, "--target", self.target, "--task", task, directory=directory)
            return time.perf_counter() - start


def load_tables() -> dict[str, Table]:
    entries = json.loads((SHARED_TABLES / "index.json").read_text())["tables"]
    return {table.name: table for table in map(Table, entries)}


def iter_comparisons() -> Iterator[Comparison | str]:
    ratios = {}
    for name, table in load_tables().items():
        table.evaluate_model(table.make_mlp(epochs=1))  # loads the kernels
        models = table.make_mlp(), table.make_realmlp(device="cpu"), table.make_boosting()
        mlp, realmlp, boosting = map(table.evaluate_model, models)
        ratios[name] = (
            mlp.loss / realmlp.loss,
            mlp.loss / boosting.loss,
            mlp.cpu_time / realmlp.cpu_time,
        )
        check = f"loss {mlp.loss:.5g}, RealMLP-TD {realmlp.loss:.5g}, boosting {boosting.loss:.5g}"
        yield Comparison(
            f"{name}, CPU time", mlp.cpu_time, {"RealMLP-TD": realmlp.cpu_time}, None, check
        )
        peer = {"one RealMLP-TD fit": realmlp.wall_time}
        yield Comparison(f"{name}, all of foldwise fit", table.time_fit_command(), peer, 2)
    for label, names in (("all tables", ratios), ("tables never tuned on", HELD_OUT_TABLES)):
        means = map(geometric_mean, zip(*(ratios[name] for name in names), strict=True))
        yield (
            "{}: loss {:.3f} of RealMLP-TD's (target 0.93) and {:.3f} of boosting's (0.95), "
            "in {:.3f} of RealMLP-TD's CPU time (0.2)"
        ).format(label, *means)
