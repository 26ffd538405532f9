"""The evaluation of a fitted model on new rows: its metrics, their change, and drift."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from foldwise.data.partitioned_table import PartitionedTable
from foldwise.data.sampling import sample_rows
from foldwise.data.table import Table
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_count, quote_text
from foldwise.inspection.diagnostics import Residuals
from foldwise.inspection.drift.detection import NO_STATISTICS_MESSAGE, compute_drift
from foldwise.inspection.drift.refusals import override_units
from foldwise.inspection.drift.results import Drift
from foldwise.metrics.holdout import compare_independent_losses
from foldwise.metrics.interval import DELTA
from foldwise.model_selection.predictors import disable_drift_checks
from foldwise.report.evaluation import Evaluation, Subgroup
from foldwise.report.results import TestResult
from foldwise.study.evaluation.baseline import fit_baseline_scores
from foldwise.study.evaluation.evaluate import compute_metrics
from foldwise.study.evaluation.losses import TestSet, compute_test_losses, select_split_rows
from foldwise.study.evaluation.new_rows import find_roles, match_training_values
from foldwise.study.evaluation.subgroups import Grouping
from foldwise.study.evaluation.task import EvaluationTask
from foldwise.study.formulas import check_new_rows
from foldwise.study.splitting.split import Split
from foldwise.study.target_checks import check_offset_rows


def evaluate_table(
    model: Any,
    table: PartitionedTable,
    by: Sequence[str] = (),
    test_result: TestResult | None = None,
    matrix: Any = None,
) -> Evaluation:
    """`table` was read with `build_schema`. `matrix` is as in `EvaluationTask`."""
    if not table.row_count:
        raise FoldwiseError("The table has no rows. Give at least one.")
    model, by = disable_drift_checks(model), [table.sample[name].name for name in by]
    table, unit_refusals = override_units(model.encoding_, table)
    table = match_training_values(model, table, by)
    sample = table.sample.take(sample_rows(table.sample.row_count, len(table.sample.columns)))
    roles, notes = find_roles(model, table.sample)
    if matrix is None:
        drift_model = _drop_absent_offsets(model, sample)
        drift = compute_drift(drift_model, table, sample, roles.get_groups(sample), unit_refusals)
    else:
        drift = Drift(table.row_count, [], [NO_STATISTICS_MESSAGE])
    result = Evaluation(table.row_count, table.row_count, drift, model.metadata_.target)
    if result.target is None:
        return _omit_metrics(result, by, "The model does not name its target: give --target COL.")
    if result.target not in sample:
        return _omit_metrics(result, by, f"These rows have no column {quote_text(result.target)}.")
    if not hasattr(model, "classes_") and model.family_.output_count > 1:
        raise FoldwiseError("This model predicts several targets, and the metrics require one.")
    if absent := [
        (role, name) for role, name in roles.offset_columns.items() if name not in sample
    ]:
        raise FoldwiseError(
            f"The metrics require the {absent[0][0]} {quote_text(absent[0][1])}, which these rows "
            "lack. Add that column."
        )
    check_offset_rows(table, roles)
    if len(table.partitions) > 1:
        check_new_rows(model, table)
    labelled_count = table.partitions.map_reduce(partial(_count_present, roles.target))
    result = replace(result, unlabelled_rows=table.row_count - labelled_count)
    if not labelled_count:
        return _omit_metrics(result, by, f"{quote_text(result.target)} is missing in every row.")
    classes = model.list_class_labels() if hasattr(model, "classes_") else []
    metadata = model.metadata_
    task = EvaluationTask(
        roles,
        classes,
        metadata.positive_index,
        metadata.cost,
        len(classes) == 2,
        metadata.baseline_scores,
        row_type="new",
        matrix=matrix,
    )
    groupings = [Grouping.from_sample(sample[name]) for name in dict.fromkeys(by)]
    result = _add_metrics(replace(result, notes=notes), model, task, table, groupings)
    return _add_reference(result, model, test_result)


def _drop_absent_offsets(model: Any, table: Table) -> Any:
    """Drift can be measured without them."""
    sources = (s for s in model.encoding_.offset_sources if s.encoder and s.name in table)
    model = copy(model)
    model.encoding_ = replace(model.encoding_, offset_sources=tuple(sources))
    return model


def _omit_metrics(result: Evaluation, by: Sequence[str], reason: str) -> Evaluation:
    if by:
        raise FoldwiseError(f"--by (by= in Python) requires the target. {reason}")
    return replace(result, notes=[f"There are no metrics. {reason}"])


def _count_present(name: str, table: Table) -> int:
    return table.row_count - table[name].missing_count


def _add_metrics(
    result: Evaluation,
    model: Any,
    task: EvaluationTask,
    table: PartitionedTable,
    groupings: list[Grouping],
) -> Evaluation:
    split, notes = Split.draw(table, task.roles, 0, 0), list(result.notes)
    subsets = select_split_rows(split, "labelled")
    if not (row_count := subsets.map_reduce(len)):
        raise FoldwiseError("Every row with a target has a weight or an exposure of zero.")
    if result.unlabelled_rows:
        rows = format_count(result.unlabelled_rows, "row")
        notes.append(f"The metrics leave out {rows} whose target is missing.")
    if zero_count := table.row_count - result.unlabelled_rows - row_count:
        rows = format_count(zero_count, "row")
        notes.append(f"The metrics leave out {rows} of weight or exposure zero.")
    if task.baseline_scores is None:
        task = replace(task, baseline_scores=fit_baseline_scores(model, task, subsets))
        notes.append("The model stores no baseline, so it is the best constant for these rows.")
    test_set = TestSet.from_new_rows(split, subsets, row_count, len(task.classes) == 2)
    losses = compute_test_losses(model, task, test_set)
    metrics, baseline, metric_notes = compute_metrics(model, task, losses, DELTA)
    result = replace(
        result,
        rows=row_count,
        loss=model.family_.default_metric,
        metrics=metrics,
        baseline=baseline,
        subgroups={g.name: _evaluate_subgroups(model, task, test_set, g) for g in groupings},
        calibration=losses.calibration,
        notes=notes + metric_notes,
    )
    if len(task.classes) == 2:
        threshold = model.threshold_ if task.positive_index else 1 - model.threshold_
        return replace(result, positive=task.classes[task.positive_index], threshold=threshold)
    if task.classes or losses.sample.row_count < 5:  # which the residuals' quintiles require
        return result
    (means,), (target,) = (
        model.compute_means(losses.sample_scores),
        model.encode_target(losses.sample[task.roles.target]),
    )
    return replace(result, residuals=Residuals.from_predictions(means, target))


def _evaluate_subgroups(
    model: Any, task: EvaluationTask, test_set: TestSet, grouping: Grouping
) -> dict[str, Subgroup]:
    subgroups = {}
    for index, label in enumerate(grouping.labels):
        rows = test_set.select_rows(partial(grouping.select_rows, index))
        if row_count := rows.count_rows():
            losses = compute_test_losses(model, task, rows)
            subgroups[label] = Subgroup(row_count, *compute_metrics(model, task, losses, DELTA)[:2])
    return subgroups


def _add_reference(result: Evaluation, model: Any, test_result: TestResult | None) -> Evaluation:
    assert result.loss is not None
    if test_result and result.loss in test_result.metrics:
        source, reference = "test", test_result.metrics
    elif loss := model.metadata_.validation_loss:
        source, reference = "cross-validation", {result.loss: loss}
    else:
        return result
    result = replace(result, reference=reference, reference_source=source)
    if result.loss not in result.metrics or not np.isfinite(result.metrics[result.loss].estimate):
        return result
    losses = {"new rows": result.metrics[result.loss], source: reference[result.loss]}
    return replace(result, change=compare_independent_losses(losses))
