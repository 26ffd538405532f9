"""List a two-class study's thresholds, and set one, from its out-of-fold predictions."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from foldwise.automl.cross_validation import FittedCandidate
from foldwise.errors import FoldwiseError
from foldwise.inspection.diagnostics import Confusion
from foldwise.inspection.performance import Performance
from foldwise.inspection.thresholds import ThresholdCurve
from foldwise.metrics.interval import Floats, Indices
from foldwise.preprocessing.target_validation import MAX_COST, check_cost
from foldwise.report.results import DatasetSummary, StudyResult
from foldwise.report.thresholds import ThresholdTable

LISTED_FRACTIONS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75)  # of rows flagged
_GOALS = {
    "recall": (ThresholdCurve.find_recall_threshold, "to find {:.4g}% of them"),
    "precision": (ThresholdCurve.find_precision_threshold, "for a precision of {:.4g}%"),
    "top": (ThresholdCurve.find_top_threshold, "to flag {:.4g}% of the rows"),
}


@dataclass(frozen=True)
class BinaryPredictions:
    """A model's out-of-fold predictions. Each array has shape (entries,)."""

    scores: Floats  # the log odds of the positive class
    target: Indices  # 1 for the positive class
    weights: Floats

    @classmethod
    def from_fit(cls, fit: FittedCandidate, summary: DatasetSummary) -> Self:
        (scores,), target = fit.held_out.scores, fit.scoring.target
        weights = fit.scoring.design.sampling.normalized_weights
        if summary.positive_first:
            return cls(-scores, 1 - target, weights)
        return cls(scores, target, weights)

    @property
    def curve(self) -> ThresholdCurve:
        if not self.target.any():
            raise FoldwiseError("No validation row is positive, so no threshold can be measured.")
        return ThresholdCurve.from_scores(self.scores, self.target, self.weights)


def require_thresholds(fit: StudyResult) -> None:
    if len(fit.reading.classes) != 2:
        raise FoldwiseError(
            "A threshold separates two classes, but this study's target has "
            f"{len(fit.reading.classes) or 'none'}."
        )
    if fit.ladder.chosen == "baseline":
        raise FoldwiseError(
            "The chosen model is the baseline, which gives every row the same probability, so no "
            "threshold separates them."
        )


def apply_goal(
    fit: StudyResult, predictions: BinaryPredictions, goals: dict[str, float]
) -> StudyResult:
    """Return `fit` with the threshold that meets the goal: cost, recall, precision or top."""
    if len(goals) > 1:
        raise FoldwiseError(f"Give only one of {' and '.join(f'--{name}' for name in goals)}.")
    ((name, value),) = goals.items()
    if name == "cost":
        check_cost(value, 2)
        summary = replace(fit.reading, cost=value, threshold_goal=None)
    else:
        if not 0 < value <= 1:
            raise FoldwiseError(f"--{name} is a fraction, such as 0.8 for 80%, not {value:g}.")
        find_threshold, template = _GOALS[name]
        threshold = max(find_threshold(predictions.curve, value), 1 / MAX_COST)
        # Every threshold is the optimum of one cost, which is how a study records it.
        cost = max(1 / threshold - 1, 1 / MAX_COST)
        summary = replace(fit.reading, cost=cost, threshold_goal=template.format(100 * value))
    predicted = (predictions.scores > scipy.special.logit(summary.threshold)).astype(np.intp)
    confusion = Confusion.from_predictions(predicted, predictions.target, summary.classes)
    performance = Performance.from_classes(
        predicted, predictions.target, predictions.weights, predictions.scores
    )
    diagnostics = replace(fit.diagnostics, confusion=confusion, performance=performance)
    return replace(fit, reading=summary, diagnostics=diagnostics)


def tabulate_thresholds(summary: DatasetSummary, predictions: BinaryPredictions) -> ThresholdTable:
    curve, current = predictions.curve, summary.threshold or 0.5
    cost = 1.0 if summary.cost is None or summary.threshold_goal else summary.cost
    thresholds = {current, *map(curve.find_top_threshold, LISTED_FRACTIONS)}
    points = [curve.measure(threshold, cost) for threshold in sorted(thresholds, reverse=True)]
    points = [point for point in points if point.flagged or point.threshold == current]
    row_count = len(predictions.scores)
    return ThresholdTable(summary.classes[1], row_count, cost, curve.measure(current, cost), points)
