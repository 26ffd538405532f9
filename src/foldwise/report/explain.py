"""The explanatory text of the HTML page."""

import math

from foldwise.report.results import ColumnSummary, DatasetSummary, Effect, StudyResult
from foldwise.report.wording import METRIC_LABELS, describe_group, format_number

METRIC_DEFINITIONS = {
    "cost": "The mean cost per row, where a false positive costs 1.",
    "recall": "The fraction of positive rows that are predicted positive.",
    "precision": "The fraction of predicted positives that are positive.",
    "error_rate": "The fraction of rows that are misclassified.",
    "log_loss": "The mean negative log probability of the true class; 0 is perfect.",
    "brier": "The mean squared error of the predicted probabilities; 0 is perfect.",
    "auc": "The probability that a positive row outranks a negative; 0.5 is random, 1 is perfect.",
    "deviance": "The mean deviance: twice the log likelihood lost against exact predictions.",
    "rmse": "The root mean squared error, in the target's units.",
    "mae": "The mean absolute error, in the target's units.",
    "r2": "The fraction of the target's variance that is explained; 1 is perfect.",
    "bias": "The mean prediction minus the mean target; above 0, predictions are too high.",
    "coverage": "The fraction of rows whose target lies in its 95% prediction interval.",
}
_SMALL_GAP, _LARGE_GAP = 0.03, 0.1  # of 1 − training loss / validation loss
_MAX_VISIBLE_COLUMNS = 30


def describe_assumptions(dataset: DatasetSummary) -> str:
    """Return the conditions under which the estimates apply to new rows."""
    if dataset.time is not None:
        condition = "the future will follow from the past as it did here"
    elif dataset.split != "random":
        condition = f"new rows come from new groups that resemble these ({describe_group(dataset)})"
    else:
        condition = "rows are independent, that new rows have the same distribution"
    caveat = " Several rows for one customer, or drift over time, would make them optimistic."
    return (
        f"The estimates assume that {condition}, and that each column is known at the time of "
        "prediction." + caveat * (dataset.split == "random")
    )


def describe_cross_validation(result: StudyResult) -> str:
    """Return how the folds were made."""
    fold_count, dataset = result.ladder.folds, result.reading
    if dataset.time is not None:
        split = (
            f"Each of {fold_count} periods was predicted from the rows with an earlier "
            f'"{dataset.time}".'
        )
    else:
        groups = (
            "" if dataset.split == "random" else f", keeping {describe_group(dataset)} together"
        )
        split = (
            f"The training set was split into {fold_count} folds{groups}, and each fold was "
            "predicted from the others."
        )
    return f"{split} Every model had the same folds."


def describe_contrast(effect: Effect) -> str:
    """Return the change in the term for which `format_effect` gives the effect."""
    if effect.level is not None:
        return f"{effect.level} instead of {effect.reference_level}"
    if effect.reference_level is not None:
        is_indicator = effect.reference_level == "0" and not effect.term.endswith("]")
        return f"{'1 ' * is_indicator}instead of {effect.reference_level}"
    return f"for each {format_number(_choose_increment(effect), 1)} more"


def format_effect(effect: Effect, coefficient: float) -> str:
    """Return the difference, or the ratio of odds or means, that the contrast makes."""
    size = coefficient * _choose_increment(effect)
    if effect.target_class is None and not effect.is_mean_ratio:
        return f"{'−' if size < 0 else '+'}{format_number(abs(size), 3)}"
    if abs(size) > math.log(1e4):
        return "over ×10,000" if size > 0 else "under ×0.0001"
    return f"×{format_number(math.exp(size), 3)}"


def _choose_increment(effect: Effect) -> float:
    """Return a power of ten near the term's standard deviation, as one unit may be negligible."""
    return (
        1 if effect.reference_level is not None else 10 ** math.floor(math.log10(2 * effect.scale))
    )


def assess_sample_size(result: StudyResult) -> str:
    """Return whether more rows would help, from the gap between training and validation loss."""
    diagnostics, comparison = result.diagnostics, result.ladder
    metric, validation_risk = (
        METRIC_LABELS[comparison.loss],
        comparison[comparison.chosen].risk.estimate,
    )
    if diagnostics.learning:
        return diagnostics.learning.reading.replace(comparison.loss, metric)
    if comparison.chosen == "baseline" or diagnostics.training_risk is None or not validation_risk:
        return "These rows cannot tell. A weak signal may need more rows, or there may be none."
    gap = 1 - diagnostics.training_risk / validation_risk
    answer = "Hardly" if gap < _SMALL_GAP else "A little" if gap < _LARGE_GAP else "Probably"
    summary = (
        f"{answer}. The chosen model's {metric} is {format_number(diagnostics.training_risk, 3)} "
        f"on its training rows, and {format_number(validation_risk, 3)} in cross-validation."
    )
    if gap < _SMALL_GAP:
        return (
            f"{summary} More rows can only narrow that gap, so look for better features, or a "
            "more flexible model."
        )
    return f"{summary} More rows would narrow that gap of {gap:.0%}, though not close all of it."


def split_columns(columns: list[ColumnSummary]) -> tuple[list[ColumnSummary], list[ColumnSummary]]:
    """Return (visible, collapsed). Of many columns, inputs with nothing to note come last."""
    if len(columns) <= _MAX_VISIBLE_COLUMNS:
        return columns, []
    ranked = sorted(columns, key=lambda c: c.role == "input" and not (c.notes or c.missing))
    return ranked[: _MAX_VISIBLE_COLUMNS // 2], ranked[_MAX_VISIBLE_COLUMNS // 2 :]
