"""Each shared table through fit, test and predict, beside scikit-learn on the same test rows.

The peers are one cross-validated linear model and one default MLP, so they do less than `foldwise
fit`.
"""

import json
import tempfile
import time
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import foldwise as fw
from benchmarks.startup import run_foldwise
from benchmarks.timing import SHARED_TABLES, Comparison


def compute_peer_losses(entry, test_indices) -> dict[str, float]:
    frame = pd.read_csv(SHARED_TABLES / entry["file"], sep=entry["delimiter"], na_values=" ")
    y, X = frame.pop(entry["target"]), frame.drop(columns=entry["drop"])
    is_test = np.isin(np.arange(len(y)), test_indices)
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), entry["text_features"]),
        remainder=make_pipeline(SimpleImputer(), StandardScaler()),
    )
    is_regression = entry["task"] == "regression"
    if is_regression:
        network = TransformedTargetRegressor(
            MLPRegressor(random_state=0), transformer=StandardScaler()
        )
        peers = {"linear": RidgeCV(np.logspace(-3, 4, 20)), "MLP": network}
    else:
        peers = {
            "linear": LogisticRegressionCV(scoring="neg_log_loss"),
            "MLP": MLPClassifier(random_state=0),
        }
    losses = {}
    for name, peer in peers.items():
        with warnings.catch_warnings(action="ignore"):
            model = make_pipeline(encoder, peer).fit(X[~is_test], y[~is_test])
        if is_regression:
            losses[name] = root_mean_squared_error(y[is_test], model.predict(X[is_test]))
        else:
            losses[name] = log_loss(y[is_test], model.predict_proba(X[is_test]))
    return losses


def compare_on_table(entry, directory) -> Comparison:
    path, name = SHARED_TABLES / entry["file"], entry["file"].partition(".")[0]
    drop_options = [argument for column in entry["drop"] for argument in ("--drop", column)]
    start = time.perf_counter()
    fit = run_foldwise(
        "fit", path, "--target", entry["target"], *drop_options, "--json", directory=directory
    )
    foldwise_time = time.perf_counter() - start
    metrics = json.loads(run_foldwise("test", f"{name}.study", "--json", directory=directory))[
        "metrics"
    ]
    predicted = run_foldwise("predict", f"{name}.study", path, directory=directory).count("\n") - 1
    if predicted != entry["rows"]:
        raise AssertionError(f"{name}: {predicted} predictions for {entry['rows']} rows")
    test_indices = fw.Study(path, entry["target"]).sealed_rows
    start = time.perf_counter()
    losses = compute_peer_losses(entry, test_indices)
    peer = time.perf_counter() - start
    metric = "rmse" if entry["task"] == "regression" else "log_loss"
    check = f"chose {json.loads(fit)['chosen']}: test {metric} {metrics[metric]['estimate']:.5g}"
    check += "".join(f", scikit-learn's {model} {loss:.5g}" for model, loss in losses.items())
    return Comparison(f"foldwise fit {name}", foldwise_time, {"scikit-learn": peer}, None, check)


def iter_comparisons() -> Iterator[Comparison]:
    if not SHARED_TABLES.is_dir():
        print("whole_job: skipped, as ../shared/data is missing")
        return
    with tempfile.TemporaryDirectory() as directory:
        for entry in json.loads((SHARED_TABLES / "index.json").read_text())["tables"]:
            yield compare_on_table(entry, directory)
