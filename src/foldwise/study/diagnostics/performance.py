"""The figures that open the report, from out-of-fold or from test predictions."""

from typing import Any

import numpy as np

from foldwise.data.column import Array
from foldwise.data.table import Table
from foldwise.inspection.performance import Performance
from foldwise.metrics.interval import Floats
from foldwise.preprocessing.offsets import compute_offset
from foldwise.report.results import DatasetSummary, StudyResult


def measure_performance(
    model: Any,
    summary: DatasetSummary,
    scores: Floats,
    baseline_scores: Floats,
    target: Array,
    weights: Floats,
    exposure: Floats | None,
) -> Performance:
    """The scores are (outputs, rows), with any offset. `target` holds the model's class indices."""
    if not summary.classes:
        predictions, baseline = (model.compute_means(s)[0] for s in (scores, baseline_scores))
        family, ratio = model.family_, None
        if not family.is_least_squares:
            is_valid = family.target_range.contains(target)
            deviance, null_deviance = (
                weights[is_valid]
                @ family.compute_deviance(s[:, is_valid], target[None, is_valid])[0]
                for s in (scores, baseline_scores)
            )
            ratio = float(deviance / null_deviance) if null_deviance > 0 else None
        return Performance.from_values(predictions, baseline, target, weights, exposure, ratio)
    predicted, classes = model.compute_class_indices(scores), target.astype(np.intp)
    majority_class = int(baseline_scores.mean(axis=1).argmax())
    if len(summary.classes) > 2:
        return Performance.from_classes(predicted, classes, weights, None, majority_class)
    log_odds, majority_class = scores[0], int(baseline_scores.mean() > 0)
    if summary.positive_first:
        log_odds, predicted, majority_class = -log_odds, 1 - predicted, 1 - majority_class
        classes = np.where(classes < 0, classes, 1 - classes)
    return Performance.from_classes(predicted, classes, weights, log_odds, majority_class)


def measure_test_performance(
    model: Any,
    fit: StudyResult,
    sample: Table,
    scores: Floats,
    target: Array,
    class_counts: dict[str, int],
) -> Performance:
    """`sample` may hold each class at its own rate. `class_counts` are those of all test rows."""
    summary, row_count = fit.reading, sample.row_count
    weights = np.ones(row_count) if summary.weight is None else sample[summary.weight].values
    if summary.classes:
        labels = sample[summary.target].as_labels()
        totals = np.array([class_counts.get(label, 0) for label in labels.levels or ()])
        weights = weights * totals[labels.values] / np.bincount(labels.values)[labels.values]
    offset = compute_offset(model.encoding_.offset_sources, {}, sample, row_count)
    baseline_scores = np.array(fit.baseline_scores)[:, None] + (
        np.zeros(row_count) if offset is None else offset
    )
    exposure = None if summary.exposure is None else sample[summary.exposure].values
    return measure_performance(model, summary, scores, baseline_scores, target, weights, exposure)
