"""A model's metrics on the test set or on new rows, beside the baseline's."""

import math
from typing import Any

from foldwise.metrics.definitions import METRICS
from foldwise.metrics.evaluation import (
    SampledLosses,
    compute_classification_metrics,
    compute_cost_metrics,
    compute_regression_metrics,
    mark_repeated_test,
    measure_bias,
    measure_r2,
)
from foldwise.metrics.holdout import (
    compute_bootstrap_interval,
    compute_hoeffding_interval,
    estimate_proportion,
)
from foldwise.metrics.interval import DELTA, Floats, Interval
from foldwise.metrics.persistence import estimate_degrees_of_freedom, widen_interval
from foldwise.model_selection.predictors import allow_unseen_levels
from foldwise.report.results import StudyResult, TestResult
from foldwise.study.diagnostics.performance import measure_test_performance
from foldwise.study.evaluation.losses import TestLosses, TestSet, compute_test_losses
from foldwise.study.evaluation.notes import list_test_notes
from foldwise.study.evaluation.task import EvaluationTask

Metrics = dict[str, Interval]


def evaluate_test_set(
    model: Any, fit: StudyResult, test_set: TestSet, test_count: int
) -> TestResult:
    """`test_count` is the number of models tested on these rows, this one included."""
    task, hoeffding = EvaluationTask.from_fit(fit), None
    losses = compute_test_losses(allow_unseen_levels(model), task, test_set)
    metrics, baseline, notes = compute_metrics(model, task, losses, DELTA / test_count)
    if task.classes:
        error_rate, design = metrics["error_rate"].estimate, losses.means["error_rate"][1]
        bound = compute_hoeffding_interval(error_rate, design, test_count)
        hoeffding = mark_repeated_test(bound, test_count)
    if test_count > 1:
        notes.append(
            f"This is evaluation {test_count} on the same test rows. A model fitted after an "
            "evaluation may be adapted to them, so the intervals are widened and none is exact."
        )
    metrics, baseline = (
        {name: mark_repeated_test(interval, test_count) for name, interval in intervals.items()}
        for intervals in (metrics, baseline)
    )
    target = task.encode_target(model, losses.sample[task.roles.target])
    performance = measure_test_performance(
        model, fit, losses.sample, losses.sample_scores, target, losses.class_counts
    )
    selected, row_count, notes = fit.ladder.chosen, fit.reading.sealed_rows, fit.findings + notes
    return TestResult(
        fit.model, selected, row_count, test_count, metrics, notes, hoeffding, baseline, performance
    )


def compute_metrics(
    model: Any, task: EvaluationTask, losses: TestLosses, delta: float
) -> tuple[Metrics, Metrics, list[str]]:
    """Return the model's metrics and the baseline's, at the level 1 − `delta`, and notes."""
    if task.classes:
        constant = task.repeat_baseline_scores(losses.sample.row_count)
        metrics, baseline = (
            _measure_classification(model, task, losses, scores, means, delta)
            for scores, means in (
                (losses.sample_scores, losses.means),
                (constant, losses.baseline_means),
            )
        )
        if "auc" in baseline:
            baseline["auc"] = Interval(0.5, 0.5, 0.5, "a constant ranks no row", exact=True)
    else:
        metrics = _measure_regression(losses.means, losses.means, delta)
        baseline = _measure_regression(losses.baseline_means, losses.means, delta)
    degrees_of_freedom = (
        _estimate_degrees_of_freedom(losses) if task.allows_for_persistence else math.inf
    )
    metrics = {
        name: _widen_metric_interval(name, interval, degrees_of_freedom, delta)
        for name, interval in metrics.items()
    }
    notes = list_test_notes(task, model.family_.name, losses, metrics, degrees_of_freedom)
    return metrics, baseline, list(notes)


def _measure_classification(
    model: Any,
    task: EvaluationTask,
    losses: TestLosses,
    scores: Floats,
    means: SampledLosses,
    delta: float,
) -> Metrics:
    design = task.roles.make_sampling_design(losses.sample)
    predicted = model.compute_class_indices(scores)
    target = task.encode_target(model, losses.sample[task.roles.target])
    log_probabilities = model.compute_log_probabilities(scores)
    metrics = compute_classification_metrics(
        log_probabilities, predicted, target, design, delta, means
    )
    if task.has_threshold_metrics:
        positives = task.mark_positives(predicted, target)
        metrics |= compute_cost_metrics(*positives, task.cost or 1, design, delta, means)
        if task.cost is None:
            del metrics["cost"]
    return metrics


def _measure_regression(means: SampledLosses, model_means: SampledLosses, delta: float) -> Metrics:
    metrics = (
        {"deviance": compute_bootstrap_interval(*means["deviance"], delta)}
        if "deviance" in means
        else {}
    )
    metrics |= compute_regression_metrics({name: means[name] for name in ("rmse", "mae")}, delta)
    squared_errors, design = means["rmse"]
    squares, offsets = model_means["squared deviation"][0], model_means["deviation"][0]
    if r2 := measure_r2(squared_errors, squares, offsets, design, delta):
        metrics["r2"] = r2
    if math.isfinite((bias := measure_bias(*means["bias"], delta)).low):
        metrics["bias"] = bias
    if "coverage" in means:
        metrics["coverage"] = estimate_proportion(*means["coverage"], delta)
    return metrics


def _estimate_degrees_of_freedom(losses: TestLosses) -> float:
    """Return the degrees of freedom of the mean losses, given errors that are autocorrelated."""
    if (order := losses.time_order) is None:
        return math.inf
    (errors, design), (squares, _) = losses.means["bias"], losses.means["squared error"]
    return estimate_degrees_of_freedom(
        errors[order], design.normalized_weights[order], design.compute_mean(squares)
    )


def _widen_metric_interval(
    name: str, interval: Interval, degrees_of_freedom: float, delta: float
) -> Interval:
    if name == "r2" and degrees_of_freedom < math.inf:
        complement = METRICS["r2"].transform_interval  # its own inverse
        return complement(widen_interval(complement(interval), degrees_of_freedom, delta))
    if name in ("rmse", "mae"):
        return widen_interval(interval, degrees_of_freedom, delta, 0.5)
    if name == "deviance":
        return widen_interval(interval, degrees_of_freedom, delta, 1.0)
    if name in ("error_rate", "log_loss", "brier"):
        return widen_interval(interval, degrees_of_freedom, delta, 1.0, METRICS[name].max_loss)
    return interval
