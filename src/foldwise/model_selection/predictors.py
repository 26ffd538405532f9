"""Compute the type of prediction that a metric requires, from any fitted estimator."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.data.column import Array
from foldwise.errors import FoldwiseError, FoldwiseWarning
from foldwise.metrics.definitions import PredictionType
from foldwise.metrics.interval import Floats
from foldwise.model_selection.protocols import get_selected_estimator
from foldwise.preprocessing.offsets import detach_offsets
from foldwise.preprocessing.preprocessor import Preprocessor

MIN_PROBABILITY = np.finfo(np.float64).eps  # as in scikit-learn, so that a log loss stays finite


def allow_unseen_levels(model: Any) -> Any:
    """Return a copy for held-out rows of the training table.

    In those rows a new level cannot be a renamed one, nor can a column have changed its unit.
    """
    model = get_selected_estimator(model)
    if hasattr(model, "steps"):  # a scikit-learn Pipeline
        model, (name, final_step) = copy(model), model.steps[-1]
        model.steps = [*model.steps[:-1], (name, allow_unseen_levels(final_step))]
    elif isinstance(getattr(model, "encoding_", None), Preprocessor):
        model = copy(model)
        categories = tuple(
            replace(encoder, unseen_category_rate=1.0)
            for encoder in model.encoding_.category_encoders
        )
        model.encoding_ = replace(model.encoding_, category_encoders=categories, checks_units=False)
    return model


def disable_drift_checks(model: Any) -> Any:
    """Return a copy for the partitions of a table whose drift is checked once, over all rows."""
    model = copy(model)
    model.encoding_ = model.encoding_.without_drift_checks
    return model


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Ignore FoldwiseWarning, as a warning about one fold does not apply to the user's table."""
    with warnings.catch_warnings(action="ignore", category=FoldwiseWarning):
        yield


def convert_scores(model: Any, scores: Floats, prediction_type: PredictionType) -> Array:
    """Convert the (outputs, rows) raw scores of a `SharedWorkEstimator`."""
    if prediction_type == "values":
        return model.compute_means(scores).T
    if prediction_type == "log_probabilities":
        return model.compute_log_probabilities(scores)
    return scores[0] if prediction_type == "ranks" else model.compute_class_indices(scores)


def compute_prediction(
    model: Any, X: Any, prediction_type: PredictionType, classes: Array | None
) -> Array:
    """`classes` is all classes of the target. `model` may have been fitted on only some."""
    if classes is None:
        X, offset_arguments = detach_offsets(X)
        values = np.asarray(model.predict(X, **offset_arguments), np.float64)
        return values.reshape(len(values), -1)
    class_indices = {label: index for index, label in enumerate(classes.tolist())}
    if prediction_type == "classes":
        return np.array([class_indices[label] for label in np.asarray(model.predict(X)).tolist()])
    fitted_indices = [class_indices[label] for label in model.classes_.tolist()]
    needs_ranks = prediction_type == "ranks"
    if needs_ranks and hasattr(model, "decision_function") and fitted_indices == [0, 1]:
        return np.asarray(model.decision_function(X), np.float64)
    if not hasattr(model, "predict_proba"):
        raise FoldwiseError(
            f'{type(model).__name__} predicts no probabilities. Use loss="error_rate" or "auc".'
        )
    probabilities = model.predict_proba(X)
    log_probabilities = np.full((len(probabilities), len(classes)), np.log(MIN_PROBABILITY))
    log_probabilities[:, fitted_indices] = np.log(np.maximum(probabilities, MIN_PROBABILITY))
    return log_probabilities[:, 1] - log_probabilities[:, 0] if needs_ranks else log_probabilities
