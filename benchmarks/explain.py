"""Shapley values of a network, against SHAP's permutation explainer at an equal error.

Both explain the default network against the same background rows. SHAP calls the compiled
predictor on encoded rows, and its time is interpolated to the budget that gives our error.
"""

import time
from collections.abc import Iterator

import numpy as np
import shap

import foldwise as fw
from benchmarks.timing import SHARED_TABLES, Comparison, time_best
from foldwise.data.features import Features

# In these tables each column has one feature, which SHAP's masker requires.
TABLES = {
    "diamonds.csv.gz": ("price", fw.MLPRegressor),
    "magic.csv.gz": ("class", fw.MLPClassifier),
    "wine_quality_white.csv": ("quality", fw.MLPRegressor),
    "adult.csv.gz": ("income", fw.MLPClassifier),
    "bank_marketing.csv": ("y", fw.MLPClassifier),
}
TRAINING_ROW_COUNT, EXPLAINED_ROW_COUNT = 4000, 10
REFERENCE_EVALUATIONS = 1 << 16  # exact up to 11 columns; beyond, under a fifth of our error


def explain_with_shap(model, rows, pair_count: int) -> tuple[np.ndarray, float]:
    """Return the (rows, columns) values, and the seconds that they took."""
    encoding, features = model.encoding_, model.encode_features(rows)
    background, _ = model.background_.expand(encoding, splits_strata=False)
    number_count = features.numbers.shape[1]

    def compute_scores(matrix: np.ndarray) -> np.ndarray:
        numbers, codes = matrix[:, :number_count].copy(), matrix[:, number_count:].astype(np.int32)
        return model.compute_scores(Features(numbers, codes, features.frequencies))[0]

    masker = shap.maskers.Independent(np.hstack([background.numbers, background.codes]))
    explainer = shap.PermutationExplainer(compute_scores, masker, seed=0)
    matrix = np.hstack([features.numbers, features.codes])
    budget, start = pair_count * (2 * matrix.shape[1] + 1), time.perf_counter()
    result = explainer(matrix, max_evals=budget, batch_size=budget, silent=True)
    seconds, values = time.perf_counter() - start, np.zeros((len(matrix), len(encoding.names)))
    values[:, encoding.number_sources + encoding.category_sources] = result.values
    return values, seconds


def prepare_problem(file: str) -> tuple:
    """Return the fitted network, the rows to explain, and their reference values."""
    target, estimator_class = TABLES[file]
    table = fw.read_table(SHARED_TABLES / file)
    order = np.random.default_rng(0).permutation(table.row_count)
    training = table.take(order[:TRAINING_ROW_COUNT])
    rows = table.take(order[-EXPLAINED_ROW_COUNT:])
    model = estimator_class().fit(training.drop([target]), training[target])
    explanation = fw.explain_predictions(model, rows, evaluations=REFERENCE_EVALUATIONS)
    return model, rows, explanation.contributions


def compare_with_shap(file: str, model, rows, exact: np.ndarray) -> Comparison:
    def measure_error(values: np.ndarray) -> float:
        return float(np.linalg.norm(values - exact) / np.linalg.norm(exact))

    error = measure_error(fw.explain_predictions(model, rows).contributions)
    seconds = time_best(lambda: fw.explain_predictions(model, rows), 0)
    explain_with_shap(model, rows, 1)  # compiles its kernels
    errors, times, pair_count = [], [], 1
    while not errors or (errors[-1] > error and pair_count <= 256):
        values, shap_seconds = explain_with_shap(model, rows, pair_count)
        errors, times = [*errors, measure_error(values)], [*times, shap_seconds]
        pair_count *= 2
    shap_seconds = np.exp(np.interp(-np.log(error), -np.log(errors[-2:]), np.log(times[-2:])))
    check = (
        f"{EXPLAINED_ROW_COUNT} rows; relative error {error:.2%}; SHAP's is {errors[-1]:.2%} with "
        f"{pair_count // 2} pairs of permutations"
    )
    label = f"explain a network, {file}, {exact.shape[1]} columns"
    return Comparison(label, seconds, {"SHAP": shap_seconds}, 10, check)


def iter_comparisons() -> Iterator[Comparison]:
    return (compare_with_shap(file, *prepare_problem(file)) for file in TABLES)
