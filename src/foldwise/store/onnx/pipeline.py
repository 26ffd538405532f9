"""The graph of a whole model, from raw columns to predictions."""

import json
from typing import Any

import numpy as np

from foldwise.compute.tracing.tracer import UnsupportedOperationError
from foldwise.errors import FoldwiseError
from foldwise.estimators.base import TableEstimator
from foldwise.estimators.classifier import TableClassifier
from foldwise.estimators.regressor import TableRegressor
from foldwise.store.onnx.graph import Graph
from foldwise.store.onnx.inputs import GraphInputs
from foldwise.store.traced_inputs import trace_offset

Outputs = dict[str, tuple[Any, str]]  # by name, the traced value and its description


def serialize_model(model: TableEstimator) -> bytes:
    """Return the content of the ONNX file of the fitted `model`."""
    graph, metadata = (
        Graph([*model.encoding_.names, *model.encoding_.required_encoders]),
        {"model": type(model).__name__},
    )
    inputs = GraphInputs(graph)
    try:
        features = inputs.trace_features(model.encoding_)
        scores = trace_offset(inputs, model.encoding_, model.compute_block_scores(*features))
    except (UnsupportedOperationError, AttributeError) as error:
        raise FoldwiseError(
            f"A layer of this model cannot be exported: {error}. Write its forward method with the "
            "NumPy functions that docs/architecture.md lists."
        ) from error
    if isinstance(model, TableClassifier):
        outputs = _trace_classifier_outputs(model, scores)
        metadata["classes"] = json.dumps(model.list_json_classes())
    else:
        assert isinstance(model, TableRegressor)
        outputs = _trace_regressor_outputs(model, scores, features)
    for name, (value, description) in outputs.items():
        graph.add_output(name, value.name, value.dtype, value.shape, description)
    return graph.build_model(metadata).SerializeToString()


def _trace_classifier_outputs(model: TableClassifier, scores: Any) -> Outputs:
    classes = np.asarray(model.list_json_classes(), like=scores)  # as int64, float64, bool or text
    return {
        "prediction": (np.take(classes, model.compute_class_indices(scores), axis=0), "The class."),
        "probabilities": (
            model.compute_probabilities(scores),
            "In the order of the metadata's classes.",
        ),
    }


def _trace_regressor_outputs(model: TableRegressor, scores: Any, features: Any) -> Outputs:
    outputs = {"prediction": (model.compute_predictions(scores), "In the target's units.")}
    if model.has_intervals:
        limits = model.compute_interval(scores, *features)
        for name, limit in zip(("low", "high"), limits, strict=True):
            outputs[name] = (limit, f"The {name} end of a 95% prediction interval.")
    return outputs
