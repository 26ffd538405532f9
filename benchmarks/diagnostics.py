"""The diagnostics, polynomials, model files and external estimators, against scikit-learn.

    python -m benchmarks.diagnostics 2000000 narrow calibration   # any sizes, shapes and cases
    python -m benchmarks.diagnostics drivers mnist_5k   # their cost in a default fit; any tables

The model is logistic regression at a fixed penalty, on the frames of `commands.py`.
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from functools import partial
from itertools import product
from unittest.mock import patch

import joblib
import numpy as np
from sklearn import inspection, model_selection
from sklearn.base import clone
from sklearn.calibration import calibration_curve
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures
from sklearn.utils import resample

import foldwise as fw
from benchmarks.commands import SHAPES, SIZES, make_table
from benchmarks.timing import SHARED_TABLES, Comparison, time_interleaved
from foldwise.report import figures
from foldwise.study import workflow

FOLDS = model_selection.KFold(5, shuffle=True, random_state=0)
ALPHA, ALPHAS, FRACTIONS, RESAMPLE_COUNT = 1e-3, np.geomspace(1e-1, 1e-4, 4), (0.25, 0.5, 1.0), 10
DRIVER_TABLES = {
    "telco_churn": ("telco_churn.csv", "Churn"),
    "hitters": ("../tuning/hitters.parquet", "Salary"),
    "saratoga_houses": ("../tuning/saratoga_houses.parquet", "price"),
    "mnist_5k": ("mnist_5k.csv.gz", "label"),
    "diamonds": ("diamonds.csv.gz", "price"),
}
SCORING = {"cv": FOLDS, "scoring": "neg_log_loss"}


def build_models(X, row_count, degree=1):
    """Return foldwise's model and the peer, whose alpha is scaled to a fit on `row_count` rows."""
    category_columns = list(X.select_dtypes(exclude="number"))
    numbers = PolynomialFeatures(degree, include_bias=False) if degree > 1 else "passthrough"
    one_hot = OneHotEncoder(handle_unknown="ignore"), category_columns
    encoder = make_column_transformer(one_hot, remainder=numbers) if category_columns else numbers
    peer = Pipeline([("encode", encoder), ("fit", LogisticRegression(alpha=ALPHA * row_count))])
    return fw.LinearClassifier(ALPHA, degree=degree, standardize=False), peer


# Each case returns foldwise's call and the peer's. Their results should nearly agree.


def prepare_risk_curve(X, y):
    estimator, peer = build_models(X, 0.8 * len(X))
    grid = {"param_name": "fit__alpha", "param_range": ALPHAS * 0.8 * len(X)}
    return (
        lambda: fw.risk_curve(estimator, X, y, "alpha", ALPHAS, cv=FOLDS).validation[0],
        lambda: -model_selection.validation_curve(peer, X, y, **grid, **SCORING)[1][0].mean(),
    )


def prepare_learning_curve(X, y):
    estimator, peer = build_models(X, 0.8 * len(X))
    run_peer = partial(
        model_selection.learning_curve, train_sizes=FRACTIONS, shuffle=True, **SCORING
    )
    return (
        lambda: fw.learning_curve(estimator, X, y, FRACTIONS, cv=FOLDS).validation[-1],
        lambda: -run_peer(peer, X, y)[2][-1].mean(),
    )


def prepare_calibration(X, y):
    estimator, peer = build_models(X, 0.8 * len(X))

    def run_peer():
        probabilities = model_selection.cross_val_predict(
            peer, X, y, cv=FOLDS, method="predict_proba"
        )
        return calibration_curve(y, probabilities[:, 1], n_bins=10, strategy="uniform")[1][-1]

    return lambda: fw.calibration(estimator, X, y, cv=FOLDS).stated[-1], run_peer


def prepare_importance(X, y):
    estimator, peer = build_models(X, 0.8 * len(X))
    permute = partial(inspection.permutation_importance, scoring="neg_log_loss", n_repeats=3)

    def run_peer():
        importances = [
            permute(clone(peer).fit(X.iloc[train], y[train]), X.iloc[valid], y[valid])
            for train, valid in FOLDS.split(X)
        ]
        return np.mean([result.importances_mean for result in importances], axis=0).max()

    return lambda: fw.permutation_importance(estimator, X, y, cv=FOLDS).rises[0].estimate, run_peer


def prepare_bias_variance(X, y):
    estimator, peer = build_models(X, 0.7 * len(X))

    def run_peer():
        train, valid, train_target, _ = model_selection.train_test_split(X, y, test_size=0.3)
        fits = (clone(peer).fit(*resample(train, train_target)) for _ in range(RESAMPLE_COUNT))
        return np.var([model.predict_proba(valid) for model in fits], axis=0).mean()

    return lambda: fw.bias_variance(estimator, X, y, resamples=RESAMPLE_COUNT).variance, run_peer


def prepare_polynomial(X, y):
    def compute_loss(model):
        return log_loss(y[:200], model.fit(X, y).predict_proba(X[:200]))

    return [partial(compute_loss, model) for model in build_models(X, len(X), degree=2)]


def prepare_save_and_load(X, y):
    def run_round_trip(save, load, model):
        with tempfile.TemporaryDirectory() as directory:
            save(model, f"{directory}/model")
            return load(f"{directory}/model").classes_[1]

    estimator, peer = (model.fit(X, y) for model in build_models(X, len(X)))
    return (
        partial(run_round_trip, fw.save, fw.load, estimator),
        partial(run_round_trip, joblib.dump, joblib.load, peer),
    )


def prepare_external_risk(X, y):
    """Both sides fit scikit-learn's pipeline, so only the work around the fits differs."""
    peer = build_models(X, 0.8 * len(X))[1]
    return (
        lambda: fw.estimate_risk(peer, X, y, cv=FOLDS).estimate,
        lambda: -model_selection.cross_val_score(peer, X, y, **SCORING).mean(),
    )


CASES = {
    "risk_curve": prepare_risk_curve,
    "learning_curve": prepare_learning_curve,
    "calibration": prepare_calibration,
    "importance": prepare_importance,
    "bias_variance": prepare_bias_variance,
    "polynomial": prepare_polynomial,
    "save_and_load": prepare_save_and_load,
    "external_risk": prepare_external_risk,
}


def iter_comparisons(selection=()) -> Iterator[Comparison]:
    sizes = [row_count for row_count in SIZES if str(row_count) in selection] or SIZES[:2]
    shapes = [shape for shape in SHAPES if shape in selection] or SHAPES
    for row_count, shape in product(sizes, shapes):
        X = make_table(row_count, *SHAPES[shape])
        y = X.pop("y").to_numpy()
        for case in [case for case in CASES if case in selection] or CASES:
            results = {}
            with warnings.catch_warnings(action="ignore"):
                calls = (
                    partial(_record_result, results, *pair) for pair in enumerate(CASES[case](X, y))
                )
                seconds, peer_seconds = time_interleaved(*calls, time_budget=1)
            label, check = f"{case}, {row_count:,} rows, {shape}", "{:.3g} against {:.3g}"
            yield Comparison(
                label, seconds, {"scikit-learn": peer_seconds}, 1, check.format(*results.values())
            )


def measure_driver_cost(name: str) -> str:
    """Time importance, partial dependence and their figures inside one default fit."""
    file, target = DRIVER_TABLES[name]
    durations = []

    def time_calls(function):
        def call(*arguments):
            start = time.perf_counter()
            result = function(*arguments)
            durations.append(time.perf_counter() - start)
            return result

        return call

    def render_svg(spec, render=figures.render_svg):
        is_dependence = spec.chart.y.label.startswith(("mean prediction", "probability of"))
        return (time_calls(render) if is_dependence else render)(spec)

    with (
        tempfile.TemporaryDirectory() as directory,
        patch.object(workflow, "add_drivers", time_calls(workflow.add_drivers)),
        patch.object(figures, "render_svg", render_svg),
    ):
        start = time.perf_counter()
        study = fw.Study(SHARED_TABLES / file, target, out=directory).fit()
        rest, chosen = time.perf_counter() - start - sum(durations), study.result.ladder.chosen
    return (
        f"{name} ({chosen}): {durations[0]:.2f} s and {sum(durations[1:]):.2f} s of figures add "
        f"{sum(durations) / rest:.1%} to {rest:.1f} s; the target is under 20%"
    )


def _record_result(results, index, call):
    results[index] = call()


if __name__ == "__main__":
    results = iter_comparisons(sys.argv[1:])
    if "drivers" in sys.argv:
        results = map(
            measure_driver_cost, [n for n in DRIVER_TABLES if n in sys.argv] or DRIVER_TABLES
        )
    for result in results:
        print(result, flush=True)
