"""The metrics of a test set, with their confidence intervals at the level 1 − `delta`.

If the rows given to a function are only a sample of the test set, its `pooled_means` has the
losses of the whole set.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from foldwise.metrics.definitions import (
    METRICS,
    LossFunction,
    compute_brier_losses,
    compute_log_losses,
    compute_zero_one_losses,
)
from foldwise.metrics.holdout import (
    compute_bootstrap_interval,
    compute_delong_interval,
    compute_zero_variance_interval,
    count_minority_clusters,
    estimate_proportion,
)
from foldwise.metrics.interval import DELTA, Floats, Indices, Interval
from foldwise.metrics.sampling_design import SamplingDesign

Losses = dict[str, Floats]  # by name, (rows,) losses with NaN for an excluded row
SampledLosses = Mapping[
    str, tuple[Floats, SamplingDesign]
]  # by name, included losses and their design
Mask = NDArray[np.bool_]

_UNUSED_WEIGHTS = np.empty(0)  # only the losses of AUC and R² depend on the weights


def compute_regression_losses(predictions: Floats, target: Floats) -> Losses:
    """Return the losses of RMSE and MAE, from (rows,) arrays."""
    columns = predictions[:, None], target[:, None]
    return {
        name: METRICS[name].compute_losses(*columns, _UNUSED_WEIGHTS) for name in ("rmse", "mae")
    }


def compute_classification_losses(
    log_probabilities: Floats, predicted_classes: Indices, target: Indices
) -> Losses:
    """Return the losses of the error rate, the log loss and the Brier score."""
    log_losses = compute_log_losses(log_probabilities, target, _UNUSED_WEIGHTS)
    return {
        "error_rate": compute_zero_one_losses(predicted_classes, target, _UNUSED_WEIGHTS),
        "log_loss": np.where(target >= 0, log_losses, np.nan),
        "brier": compute_brier_losses(log_probabilities, target, _UNUSED_WEIGHTS),
    }


def compute_cost_losses(is_predicted_positive: Mask, is_positive: Mask) -> Losses:
    """Return the row indicators behind the cost, the recall and the precision."""
    return {
        "false_negatives": 1.0 * (is_positive & ~is_predicted_positive),
        "false_positives": 1.0 * (is_predicted_positive & ~is_positive),
        "recall": np.where(is_positive, is_predicted_positive, np.nan),
        "precision": np.where(is_predicted_positive, is_positive, np.nan),
    }


def pair_with_sampling_design(losses: Losses, sampling: SamplingDesign) -> SampledLosses:
    """Return each loss on its included rows, with their design. One of weight 0 is omitted."""
    means = {}
    for name, values in losses.items():
        is_included = ~np.isnan(values)
        if subset := sampling if is_included.all() else sampling.select_entries(is_included):
            means[name] = values[is_included], subset
    return means


def compute_regression_metrics(means: SampledLosses, delta: float = DELTA) -> dict[str, Interval]:
    """Return RMSE and MAE, from `pair_with_sampling_design` of `compute_regression_losses`."""
    return {
        name: METRICS[name].transform_interval(compute_bootstrap_interval(losses, sampling, delta))
        for name, (losses, sampling) in means.items()
    }


def measure_bias(errors: Floats, sampling: SamplingDesign, delta: float = DELTA) -> Interval:
    """Return the mean of the (entries,) `errors`, prediction − target, with the limits ± t · se."""
    mean = sampling.compute_mean(errors)
    margin = sampling.compute_t_quantile(delta) * sampling.compute_standard_error(errors)
    return Interval(mean, mean - margin, mean + margin, sampling.describe_method("Student's t"))


def measure_r2(
    squared_errors: Floats,
    squared_offsets: Floats,
    offsets: Floats,
    sampling: SamplingDesign,
    delta: float = DELTA,
) -> Interval | None:
    """Return R² = 1 − r, where r = MSE / var(target), or None if the target is constant.

    `offsets` is the target minus any constant. Each (entries,) array may hold means over rows. The
    interval is the delta method's, on the scale of log r.
    """
    center = sampling.compute_mean(offsets)
    deviations = squared_offsets - 2 * center * offsets + center**2
    if (variance := sampling.compute_mean(deviations)) <= 1e-12 * sampling.compute_mean(
        squared_offsets
    ):
        return None
    ratio = sampling.compute_mean(squared_errors) / variance
    standard_error = sampling.compute_standard_error(squared_errors - ratio * deviations)
    margin = sampling.compute_t_quantile(delta) * standard_error / variance
    factor = math.exp(min(margin / ratio, 100)) if ratio else 1.0
    method = sampling.describe_method("delta method")
    return Interval(1 - ratio, 1 - ratio * factor, 1 - ratio / factor, method)


def compute_classification_metrics(
    log_probabilities: Floats,
    predicted_classes: Indices,
    target: Indices,
    sampling: SamplingDesign,
    delta: float = DELTA,
    pooled_means: SampledLosses | None = None,
) -> dict[str, Interval]:
    """Return the error rate, the log loss, the Brier score and, for two classes, the AUC.

    `log_probabilities` is (rows, classes), and the other arrays are (rows,) class indices. A target
    of −1 is a class unseen in training: it is an error, and is excluded from the log loss, which
    it would make infinite. The AUC requires two clusters of each class.
    """
    is_binary, is_known = log_probabilities.shape[1] == 2, target >= 0
    means = pooled_means or pair_with_sampling_design(
        compute_classification_losses(log_probabilities, predicted_classes, target), sampling
    )

    def estimate_loss(name: str, max_loss: float) -> Interval:
        interval = compute_bootstrap_interval(*means[name], delta, max_loss)
        return _widen_for_absent_class(
            interval, METRICS[name].compute_losses, log_probabilities, target, sampling, delta
        )

    metrics = {"error_rate": estimate_proportion(*means["error_rate"], delta)}
    if known_sampling := sampling.select_entries(is_known):
        max_loss = max(-log_probabilities.min(), means["log_loss"][0].max())
        log_loss = estimate_loss("log_loss", max_loss)
        scope = "" if is_known.all() else ", of known classes only"
        metrics["log_loss"] = replace(log_loss, method=log_loss.method + scope)
    metrics["brier"] = estimate_loss("brier", 1 if is_binary else 2)
    if known_sampling and is_binary and count_minority_clusters(target, sampling) >= 2:
        log_odds = log_probabilities[is_known, 1] - log_probabilities[is_known, 0]
        metrics["auc"] = compute_delong_interval(log_odds, target[is_known], known_sampling, delta)
    return metrics


def _widen_for_absent_class(
    interval: Interval,
    compute_losses: LossFunction,
    log_probabilities: Floats,
    target: Indices,
    sampling: SamplingDesign,
    delta: float,
) -> Interval:
    """Raise the upper limit for the loss of a class that is in no row, and so in no resample."""
    absent = np.setdiff1d(np.arange(log_probabilities.shape[1]), target)
    if not len(absent):
        return interval
    least_probable = absent[log_probabilities[:, absent].mean(axis=0).argmin()]
    absent_target = np.full(len(target), least_probable)
    absent_loss = sampling.compute_mean(
        compute_losses(log_probabilities, absent_target, sampling.normalized_weights)
    )
    bound = compute_zero_variance_interval(
        interval.estimate, sampling.effective_cluster_count, delta, absent_loss
    )
    return replace(interval, high=max(interval.high, bound.high))


def compute_cost_metrics(
    is_predicted_positive: Mask,
    is_positive: Mask,
    cost: float,
    sampling: SamplingDesign,
    delta: float = DELTA,
    pooled_means: SampledLosses | None = None,
) -> dict[str, Interval]:
    """Return the mean cost per row, the recall and the precision, from (rows,) masks.

    A false positive costs 1, and a false negative `cost`. A resample would often have no false
    negative, so the cost's interval is the sum of those of the two error types, each at δ/2.
    """
    means = pooled_means or pair_with_sampling_design(
        compute_cost_losses(is_predicted_positive, is_positive), sampling
    )
    negatives = estimate_proportion(*means["false_negatives"], delta / 2).scale_by(cost)
    positives = estimate_proportion(*means["false_positives"], delta / 2)
    total = Interval(
        negatives.estimate + positives.estimate,
        negatives.low + positives.low,
        negatives.high + positives.high,
        f"sum of two {positives.method}",
        positives.exact,
    )
    names = [name for name in ("recall", "precision") if name in means]
    return {"cost": total} | {name: estimate_proportion(*means[name], delta) for name in names}


def mark_repeated_test(interval: Interval, evaluation_count: int) -> Interval:
    """Mark an interval at δ / `evaluation_count` as widened and, if it is above 1, as not exact.

    The Bonferroni correction covers models fixed in advance, not one fitted after an evaluation.
    """
    if evaluation_count == 1:
        return interval
    method = f"{interval.method}, widened for {evaluation_count} evaluations"
    return replace(interval, method=method, exact=False)
