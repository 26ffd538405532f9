"""Resolve the `loss` parameter to a metric."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from foldwise.data.column import Array
from foldwise.errors import FoldwiseError
from foldwise.losses import Family, LogLinkFamily
from foldwise.metrics.definitions import METRICS, Metric, PredictionType, create_deviance_metric
from foldwise.metrics.interval import Floats

type LossFunction = Callable[[Array, Array], ArrayLike]
type LossLike = str | LossFunction | ProbabilityLoss | None


@dataclass(frozen=True)
class ProbabilityLoss:
    """Mark a loss function as taking the output of `predict_proba`, not that of `predict`.

    Parameters
    ----------
    function : callable
        `function(y, probabilities)` takes the (rows,) true classes and the (rows, classes)
        probabilities, in sorted class order. It returns (rows,) losses, of which lower is better.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> loss = fw.ProbabilityLoss(lambda y, probabilities: abs(y - probabilities[:, 1]))
    >>> round(fw.estimate_risk(fw.LinearClassifier(0.01), X, y, loss=loss).estimate, 1)
    0.1
    """

    function: LossFunction


def select_deviance_model(loss: LossLike, models: Iterable[Any]) -> Any:
    """Return the foldwise regressor whose deviance scores all `models`, or None for another loss.

    It has the family of least variance, whose deviance is defined for the most targets. A Gaussian
    model can predict below 0, so with one the default is the RMSE.
    """
    families = {}
    for model in models if loss is None or loss == "deviance" else ():
        if hasattr(model, "create_initial_family"):
            with suppress(FoldwiseError):  # its fit reports an invalid parameter
                families[model] = model.create_initial_family()
    keys = {
        model: (family.variance_power, model.estimates_shape, -family.shape.get("theta", math.inf))
        for model, family in families.items()
        if isinstance(family, LogLinkFamily)
    }
    if loss is None and len(keys) < len(families):
        return None
    return min(keys, key=keys.__getitem__) if keys else next(iter(families), None)


def resolve_metric(loss: LossLike, classes: Array | None, family: Family | None = None) -> Metric:
    """`classes` is None for regression. `family` is that of `select_deviance_model`, if any."""
    if family:
        return create_deviance_metric(family)
    if callable(loss) or isinstance(loss, ProbabilityLoss):
        return _make_custom_metric(loss, classes)
    if loss == "deviance" and classes is None:
        raise FoldwiseError(
            'loss="deviance" requires a foldwise regressor, whose family defines it. For another '
            "estimator, pass a function that returns each row's deviance."
        )
    valid_names = [
        name
        for name, metric in METRICS.items()
        if (metric.prediction_type == "values") == (classes is None)
        and (metric.prediction_type != "ranks" or (classes is not None and len(classes) == 2))
    ]
    if loss is not None and loss not in valid_names:
        task = "regression" if classes is None else f"{len(classes):,} classes"
        raise FoldwiseError(
            f"For {task}, loss must be one of "
            f"{', '.join(valid_names + ['deviance'] * (classes is None))}, or a function that "
            f"returns each row's loss; not {loss!r}."
        )
    return METRICS[loss or valid_names[0]]


def _make_custom_metric(loss: LossFunction | ProbabilityLoss, classes: Array | None) -> Metric:
    prediction_type: PredictionType
    if not isinstance(loss, ProbabilityLoss):
        function, prediction_type = loss, "values" if classes is None else "classes"
    elif classes is None:
        raise FoldwiseError(
            "ProbabilityLoss requires a classifier. For a regressor, pass the function as loss."
        )
    else:
        function, prediction_type = loss.function, "log_probabilities"

    def compute_losses(prediction: Array, target: Array, weights: Floats) -> Floats:
        if classes is not None:
            predicted = classes[prediction] if prediction_type == "classes" else np.exp(prediction)
            losses = function(classes[target], predicted)
        elif target.shape[1] == 1:
            losses = function(target[:, 0], prediction[:, 0])
        else:
            losses = function(target, prediction)
        if np.shape(losses) != (len(target),):
            raise FoldwiseError(
                f"loss(y, prediction) must return one loss for each of the {len(target):,} rows, "
                f"but its shape is {np.shape(losses)}. The interval requires unaveraged losses."
            )
        return np.asarray(losses, np.float64)

    name = getattr(function, "__name__", "loss").strip("<>")
    return Metric(name, prediction_type, compute_losses)
