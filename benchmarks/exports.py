"""Prediction by ONNX Runtime and by foldwise itself, on every benchmark table."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession

import foldwise as fw
from benchmarks.timing import SHARED_TABLES, Comparison, time_best
from foldwise.data.readers.read import read_table

MAX_POLYNOMIAL_COLUMNS = 21


def build_models(is_regression: bool, column_count: int) -> dict:
    linear = fw.LinearRegressor if is_regression else fw.LinearClassifier
    network = fw.MLPRegressor if is_regression else fw.MLPClassifier
    models = {"linear": linear(alpha=0.001), "network": network(epochs=4)}
    if column_count <= MAX_POLYNOMIAL_COLUMNS:
        models["polynomial"] = linear(alpha=0.001, degree=2, clip=True)
    return models


def to_onnx_input(column) -> np.ndarray:
    if column.levels is None:
        return column.values
    return np.array([*column.levels, ""], object)[column.values]


def compare_runtimes(label: str, model, rows, directory: str) -> Comparison:
    fw.export_onnx(model, Path(directory, "model.onnx"))
    session = InferenceSession(Path(directory, "model.onnx"))
    feed = {
        graph_input.name: to_onnx_input(rows[graph_input.name])
        for graph_input in session.get_inputs()
    }
    predict, output = model.predict, "prediction"
    if hasattr(model, "classes_"):
        predict, output = model.predict_proba, "probabilities"
    expected = predict(rows)
    max_difference = abs(session.run([output], feed)[0] - expected).max()
    max_value = abs(expected).max()
    check = f"they differ by at most {max_difference:.0e}, in values up to {max_value:.3g}"
    peers = {"ONNX Runtime": time_best(lambda: session.run([output], feed), 0)}
    return Comparison(label, time_best(lambda: predict(rows), 0), peers, None, check)


def iter_comparisons() -> Iterator[Comparison]:
    for metadata in json.loads((SHARED_TABLES / "index.json").read_text())["tables"]:
        table = read_table(SHARED_TABLES / metadata["file"])
        X, y = table.drop([metadata["target"]]), table[metadata["target"]]
        is_new = np.arange(table.row_count) % 4 == 3
        for name, model in build_models(metadata["task"] == "regression", len(X.columns)).items():
            model.fit(X.take(~is_new), y.take(~is_new))
            with tempfile.TemporaryDirectory() as directory:
                label = f"predict, {metadata['file']}, {name}"
                yield compare_runtimes(label, model, X.take(is_new), directory)
