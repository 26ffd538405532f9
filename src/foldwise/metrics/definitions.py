"""The metrics. Each is a function of a mean of row losses, so all share the interval methods.

A loss function takes (prediction, target, weights) and returns (rows,) losses. The weights have
shape (rows,) and sum to 1.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from foldwise.data.column import Array
from foldwise.errors import FoldwiseError
from foldwise.losses import Family
from foldwise.metrics.interval import Floats, Indices, Interval

PredictionType = Literal["values", "classes", "log_probabilities", "ranks"]
LossFunction = Callable[[Array, Array, Floats], Floats]


@dataclass(frozen=True)
class Metric:
    """A monotone transform of a weighted mean loss.

    Attributes
    ----------
    name : str
        The value of `loss=` that selects it.
    prediction_type : {"values", "classes", "log_probabilities", "ranks"}
        The input of `compute_losses`: (rows, targets) values, (rows,) class indices,
        (rows, classes) natural logarithms, or (rows,) scores of the positive class.
    compute_losses : callable
        The loss function.
    transform : {"identity", "sqrt", "complement"}
        The metric as a function of the mean loss m: m, √m or 1 − m.
    max_loss : float
        The upper bound of the mean loss.
    """

    name: str
    prediction_type: PredictionType
    compute_losses: LossFunction
    transform: Literal["identity", "sqrt", "complement"] = "identity"
    max_loss: float = math.inf

    def transform_loss(self, mean_loss: float) -> float:
        """Return the metric at `mean_loss`."""
        if self.transform == "sqrt":
            return math.sqrt(mean_loss)
        return 1 - mean_loss if self.transform == "complement" else mean_loss

    def transform_interval(self, loss: Interval) -> Interval:
        """Return the metric's interval from that of the mean loss. The coverage is the same."""
        low, high = sorted([self.transform_loss(loss.low), self.transform_loss(loss.high)])
        return replace(loss, estimate=self.transform_loss(loss.estimate), low=low, high=high)

    def compute_secant_slope(self, a: float, b: float) -> float:
        """Return (f(a) − f(b)) / (a − b) for the transform f and the mean losses `a` and `b`."""
        if self.transform == "sqrt":
            return 1 / (math.sqrt(a) + math.sqrt(b) or 1)
        return -1 if self.transform == "complement" else 1


def compute_squared_errors(values: Floats, target: Floats, weights: Floats) -> Floats:
    """Return (value − y)², averaged over the targets."""
    return ((values - target) ** 2).mean(axis=1)


def compute_absolute_errors(values: Floats, target: Floats, weights: Floats) -> Floats:
    """Return |value − y|, averaged over the targets."""
    return abs(values - target).mean(axis=1)


def compute_r2_losses(values: Floats, target: Floats, weights: Floats) -> Floats:
    """Return pseudo-values whose mean is 1 − R² and whose standard error is the delta method's.

    With squared errors a and squared deviations b, 1 − R² = r = ā / b̄, and the pseudo-value of
    row i is r + (aᵢ − r·bᵢ) / b̄.
    """
    if np.ptp(target[weights > 0], axis=0).max() == 0:
        raise FoldwiseError('R² is undefined for a constant target. Use loss="rmse".')
    errors = compute_squared_errors(values, target, weights)
    deviations = compute_squared_errors(weights @ target, target, weights)
    variance = weights @ deviations
    ratio = (weights @ errors) / variance
    return ratio + (errors - ratio * deviations) / variance


@dataclass(frozen=True)
class DevianceLoss:
    """The unit deviance of a regression family, averaged over the targets.

    A mean that equals its target has loss 0, also at 0, which the log link cannot reach. Any other
    mean outside the family's range has an infinite loss.
    """

    family: Family

    def __call__(self, values: Floats, target: Floats, weights: Floats) -> Floats:
        with np.errstate(all="ignore"):
            scores = self.family.link.compute_scores(values.reshape(1, -1))
            deviances = self.family.compute_deviance(scores, target.reshape(1, -1))
        deviances = np.where(np.isfinite(scores), deviances, np.inf)  # families cap an exponent
        deviances = np.maximum(deviances, 0).reshape(target.shape)  # rounding can make one negative
        return np.where(values == target, 0, deviances).mean(axis=1)


def compute_zero_one_losses(classes: Indices, target: Indices, weights: Floats) -> Floats:
    """Return 1 for a misclassified row, and 0 otherwise."""
    return (classes != target).astype(np.float64)


def compute_log_losses(log_probabilities: Floats, target: Indices, weights: Floats) -> Floats:
    """Return −ln p of the true class."""
    return abs(log_probabilities[np.arange(len(target)), target])


def compute_brier_losses(log_probabilities: Floats, target: Indices, weights: Floats) -> Floats:
    """Return (p − y)² for two classes, and otherwise its sum over classes. Class −1 has p = 0."""
    class_count = log_probabilities.shape[1]
    residuals = np.exp(log_probabilities) - (target[:, None] == np.arange(class_count))
    return ((residuals**2).sum(axis=1) + (target < 0)) * (0.5 if class_count == 2 else 1)


def compute_auc_losses(scores: Floats, target: Indices, weights: Floats) -> Floats:
    """Return pseudo-values whose mean is 1 − AUC and whose standard error is DeLong's.

    1 − AUC is the fraction of discordant (positive, negative) pairs, with a tie counted as half.
    A pseudo-value is mean + (the row's discordant fraction − mean) / the frequency of its class.
    """
    is_positive = target == 1
    discordant, class_frequencies = np.empty(len(target)), np.empty(len(target))
    for mask, sign in ((is_positive, -1), (~is_positive, 1)):
        discordant[mask] = _evaluate_ecdf(sign * scores[mask], sign * scores[~mask], weights[~mask])
        class_frequencies[mask] = weights[mask].sum() / weights.sum()
    mean = np.average(discordant[is_positive], weights=weights[is_positive])
    return mean + (discordant - mean) / class_frequencies


def _evaluate_ecdf(points: Floats, sample: Floats, weights: Floats) -> Floats:
    """Return the weighted fraction of `sample` below each point, with a tie counted as half."""
    order = np.argsort(sample)
    cumulative = np.concatenate([[0], np.cumsum(weights[order])])
    ascending, sums = np.argsort(points), np.empty(len(points))  # sorted keys stay in the cache
    sample, points = sample[order], points[ascending]
    sums[ascending] = sum(cumulative[sample.searchsorted(points, s)] for s in ("left", "right"))
    return sums / (2 * cumulative[-1])


# The first metric that applies to a task is its default.
METRICS = {
    metric.name: metric
    for metric in (
        Metric("rmse", "values", compute_squared_errors, "sqrt"),
        Metric("mae", "values", compute_absolute_errors),
        Metric("r2", "values", compute_r2_losses, "complement"),
        Metric("log_loss", "log_probabilities", compute_log_losses),
        Metric("error_rate", "classes", compute_zero_one_losses, max_loss=1),
        Metric("brier", "log_probabilities", compute_brier_losses, max_loss=2),
        Metric("auc", "ranks", compute_auc_losses, "complement", max_loss=1),
    )
}


def create_deviance_metric(family: Family) -> Metric:
    """Return the mean unit deviance of a regression `family`, at its θ or its power."""
    return Metric("deviance", "values", DevianceLoss(family))


def get_default_metric(family: Family) -> Metric:
    """Return the RMSE, the deviance or the log loss."""
    name = family.default_metric
    return create_deviance_metric(family) if name == "deviance" else METRICS[name]
