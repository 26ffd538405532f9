"""Additive models against pyGAM, glum on splines, and InterpretML's EBM.

Row i is a test row when i % 4 == 3. The loss is the log loss or the RMSE. Each peer runs once, on
all cores. Arguments select the cases whose labels contain all of them:

    python -m benchmarks.additive smooth
    python -m benchmarks.additive interactions wage
    python -m benchmarks.additive motor_claims
"""

import json
import sys
import warnings
from collections.abc import Iterator
from functools import partial, reduce
from operator import add
from statistics import geometric_mean
from time import perf_counter

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from sklearn.metrics import log_loss, mean_poisson_deviance, root_mean_squared_error
from sklearn.model_selection import KFold
from sklearn.preprocessing import SplineTransformer
from threadpoolctl import threadpool_limits

import foldwise as fw
from benchmarks.timing import SHARED_TABLES, Comparison, time_best

DATA = SHARED_TABLES.parent
# The defaults were not tuned on the tables with a star.
SMOOTH_TABLES = ["magic", "california_housing", "*telco_churn", "wine_quality_white"]
INTERACTION_TABLES = [
    "swiss_labor", "wage", "contraception", "car_prices", "chile", "*health_insurance",
    "*saheart", "*default",
]  # fmt: skip
REFERENCE_TARGETS = {"saheart": "chd", "default": "default"}
FOLDS = KFold(5, shuffle=True, random_state=0)


def read_table(name):
    """Return the columns, the target, and whether it is numeric."""
    if name in REFERENCE_TARGETS:
        frame = pd.read_csv(DATA / "reference" / f"{name}.csv")
        return frame, frame.pop(REFERENCE_TARGETS[name]), False
    directory, entry = next(
        (directory, entry)
        for directory in (DATA / "tables", DATA / "tuning")
        for entry in json.loads((directory / "index.json").read_text())["tables"]
        if entry["file"].startswith(f"{name}.")
    )
    if "delimiter" in entry:
        options = {"sep": entry["delimiter"], "skipinitialspace": True}
        frame = pd.read_csv(directory / entry["file"], **options).drop(columns=entry["drop"])
    else:
        frame = pd.read_parquet(directory / entry["file"])
    return frame, frame.pop(entry["target"]), entry["task"] == "regression"


class Table:
    def __init__(self, name, *, imputes=False):
        frame, y, self.is_regression = read_table(name.lstrip("*"))
        self.numbers = list(frame.select_dtypes("number"))
        self.categories = [column for column in frame if column not in self.numbers]
        frame[self.categories] = frame[self.categories].astype(str).astype("category")
        if imputes:  # pyGAM and glum reject missing values
            frame = frame.fillna(frame.median(numeric_only=True))
        y = y.to_numpy(float) if self.is_regression else pd.factorize(y, sort=True)[0]
        self.is_test = np.arange(len(frame)) % 4 == 3
        self.frame, self.y, self.test_y = frame, y[~self.is_test], y[self.is_test]

    def split(self, x):
        return x[~self.is_test], x[self.is_test]

    def compute_loss(self, predictions):
        metric = root_mean_squared_error if self.is_regression else log_loss
        return metric(self.test_y, predictions)

    def evaluate(self, model, timer):
        """Return the seconds and the test loss of a scikit-learn estimator."""
        x, test_x = self.split(self.frame)
        seconds = timer(partial(model.fit, x, self.y))
        predict = model.predict if self.is_regression else model.predict_proba
        return seconds, self.compute_loss(predict(test_x))

    def evaluate_foldwise(self, **parameters):
        estimator = fw.AdditiveRegressor if self.is_regression else fw.AdditiveClassifier
        return self.evaluate(estimator(**parameters), partial(time_best, time_budget=1))

    def evaluate_ebm(self):
        from interpret import glassbox

        kind = "Regressor" if self.is_regression else "Classifier"
        return self.evaluate(getattr(glassbox, f"ExplainableBoosting{kind}")(n_jobs=-1), time_once)

    def evaluate_pygam(self):
        """Its own grid search: 11 penalties, by generalised cross-validation or UBRE."""
        import pygam

        codes = [self.frame[column].cat.codes for column in self.categories]
        x, test_x = self.split(np.column_stack([self.frame[self.numbers], *codes]).astype(float))
        terms = [(pygam.s if j < len(self.numbers) else pygam.f)(j) for j in range(x.shape[1])]
        model = (pygam.LinearGAM if self.is_regression else pygam.LogisticGAM)(reduce(add, terms))
        seconds = time_once(partial(model.gridsearch, x, self.y, progress=False))
        return seconds, self.compute_loss(model.predict_mu(test_x))

    def evaluate_glum(self):
        """Cubic P-splines on 20 quantile knots, and ridge on levels: 5 folds x 20 α."""
        from glum import GeneralizedLinearRegressorCV

        start, blocks, penalties = perf_counter(), [], []
        for column in self.numbers:
            values = self.frame[[column]].to_numpy(float)
            knots = np.unique(np.quantile(values[~self.is_test], np.linspace(0, 1, 20)))
            splines = SplineTransformer(knots=knots[:, None], extrapolation="linear")
            blocks.append(splines.fit_transform(values))
            differences = np.diff(identity := np.eye(blocks[-1].shape[1]), axis=0)
            penalties.append(differences.T @ differences + 1e-3 * identity)
        for column in self.categories:
            blocks.append(pd.get_dummies(self.frame[column]).to_numpy(float))
            penalties.append(np.eye(blocks[-1].shape[1]))
        x, test_x = self.split(np.hstack(blocks))
        family = "normal" if self.is_regression else "binomial"
        options = {"alphas": np.geomspace(1, 1e-6, 20), "P2": block_diag(*penalties)}
        model = GeneralizedLinearRegressorCV(family=family, l1_ratio=0, cv=FOLDS, **options)
        with threadpool_limits(1, "blas"):  # whose threads would compete with glum's own
            model.fit(x, self.y)
        return perf_counter() - start, self.compute_loss(model.predict(test_x))


def time_once(function) -> float:
    start = perf_counter()
    function()
    return perf_counter() - start


def compare(label, name):
    """Return the comparison, and our loss over that of the fastest peer."""
    table = Table(name, imputes=label == "smooth")
    if label == "smooth":
        seconds, loss = table.evaluate_foldwise(interactions=0)
        peers = {"pyGAM": table.evaluate_pygam(), "glum": table.evaluate_glum()}
    else:
        seconds, loss = table.evaluate_foldwise()
        peers = {"EBM": table.evaluate_ebm()}
    losses = ", ".join(f"{peer} {result[1]:.5g}" for peer, result in peers.items())
    times = {peer: result[0] for peer, result in peers.items()}
    comparison = Comparison(f"{label}, {name}", seconds, times, 10, f"loss {loss:.5g}, {losses}")
    return comparison, loss / min(peers.values())[1]


def evaluate_motor_claims() -> str:
    frame = pd.read_parquet(DATA / "applications" / "motor_claims.parquet")
    frame, is_test = frame.drop(columns=["IDpol", "ClaimAmount"]), np.arange(len(frame)) % 4 == 3
    y, exposure = frame.pop("ClaimNb"), frame.pop("Exposure")
    model = fw.AdditiveRegressor(family="poisson")
    seconds = time_once(
        partial(model.fit, frame[~is_test], y[~is_test], exposure=exposure[~is_test])
    )
    means = model.predict(frame[is_test], exposure=exposure[is_test])
    deviance = mean_poisson_deviance(y[is_test], means)
    verdict = "met" if deviance <= 0.306 else "MISSED"
    return f"motor_claims: deviance {deviance:.4f} (target 0.306: {verdict}), in {seconds:.1f} s"


def iter_comparisons(words=()) -> Iterator[Comparison | str]:
    for label, names in (("smooth", SMOOTH_TABLES), ("interactions", INTERACTION_TABLES)):
        ratios = []
        for name in [name for name in names if all(word in f"{label} {name}" for word in words)]:
            with warnings.catch_warnings(action="ignore"):
                comparison, loss_ratio = compare(label, name)
            ratios.append((min(comparison.peers.values()) / comparison.seconds, loss_ratio))
            yield comparison
        if len(ratios) > 1:
            speed, loss = map(geometric_mean, zip(*ratios, strict=True))
            yield f"{label}, geometric means: {speed:.1f}x, and {loss:.3f} of the peer's loss"
    if all(word in "motor_claims" for word in words):
        yield evaluate_motor_claims()


if __name__ == "__main__":
    for result in iter_comparisons(sys.argv[1:]):
        print(result, flush=True)
