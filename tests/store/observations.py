"""What a user can observe of a saved model or study, as JSON values, through public names only.

write_fixtures.py records these with the code that wrote a file. test_formats.py compares them
with what the current code observes of the same file.
"""

import copy
from dataclasses import dataclass

import numpy as np

import foldwise as fw
from foldwise import nn


@dataclass(frozen=True)
class Shift(nn.Layer):
    """A user's layer, which a model file stores by name."""

    amount: float = 0.5

    def forward(self, x):
        return x + self.amount

    def backward(self, grad, x, y):
        return grad


def load_model(path):
    return fw.load(path, layers=[Shift])


def observe_model(model, frame, targets=None):
    """`targets` maps "classes" and "values" to a target of `frame`, for `partial_fit`."""
    has_names = hasattr(model, "feature_names_in_")
    X = frame if has_names else frame.select("size", "weight").to_numpy()
    observed = {"predict": model.predict(X)}
    if hasattr(model, "classes_"):
        # By label, so that the order of `classes_` is free to change.
        labels = map(str, model.classes_.tolist())
        observed["probabilities"] = dict(zip(labels, model.predict_proba(X).T, strict=True))
    elif model.has_intervals:
        observed["predict_interval"] = model.predict_interval(X)
    if hasattr(model, "alpha_"):
        observed |= _observe_linear(model)
    if hasattr(model, "layers_"):
        observed["layers"] = [repr(layer) for layer in model.layers_]
        observed["curve"] = [model.curve_.epochs, model.curve_.training]
        observed["chosen_params"] = model.chosen_params_
    if targets and hasattr(model, "partial_fit"):  # which needs the optimiser's state
        y = targets["classes" if hasattr(model, "classes_") else "values"]
        observed["partial_fit"] = copy.deepcopy(model).partial_fit(X, y).weights()
    return to_json_values(observed)


def _observe_linear(model):
    observed = {"alpha": model.alpha_, "degree": model.degree_, "terms": model.terms_}
    if model.path_:
        observed["path"] = [model.path_.alphas, model.path_.risks]
    if model.alpha_ == 0:
        for errors in (None, "classical", "robust"):
            summary = model.summary(errors)
            fields = ("errors", "terms", "estimates", "std_errors", "p_values", "aic", "aliased")
            observed[f"summary {errors}"] = {name: getattr(summary, name) for name in fields}
    return observed


def observe_study(study, frame):
    """This tests and refits the study, so pass a copy of the fixture."""
    observed = {"model": observe_model(study.model, frame)}
    observed["for_use"] = observe_model(study.for_use, frame)
    if study.result.reading.sealed_rows:
        result = study.test()
        observed["test"] = {"rows": result.rows, "looks": result.looks}
        observed["metrics"] = {
            name: [interval.estimate, interval.low, interval.high]
            for name, interval in result.metrics.items()
        }
    refit = study.refit()
    # Only a convex fit has one right result, whatever the release and the processor.
    observed["refit"] = type(refit).__name__ if hasattr(refit, "layers_") else refit.predict(frame)
    return to_json_values(observed)


def to_json_values(value):
    """A number that is not finite becomes text."""
    if isinstance(value, dict):
        return {key: to_json_values(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [to_json_values(item) for item in value]
    return repr(value) if isinstance(value, float) and not np.isfinite(value) else value
