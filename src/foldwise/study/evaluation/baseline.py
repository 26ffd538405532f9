"""The baseline of a model that does not record one, as those of format 1 do not."""

from functools import partial
from typing import Any

import numpy as np

from foldwise.data.column import Array
from foldwise.data.folds import summarize_blocks
from foldwise.estimators.baseline import fit_intercept_only
from foldwise.losses.offsets import bind_offset
from foldwise.parallel.partitions import PartitionedCollection
from foldwise.preprocessing.offsets import compute_offset
from foldwise.study.evaluation.task import EvaluationTask
from foldwise.study.splitting.split import RowSubset
from foldwise.study.splitting.statistics import get_weights


def fit_baseline_scores(
    model: Any, task: EvaluationTask, subsets: PartitionedCollection[RowSubset]
) -> list[float]:
    """Return the raw scores of the best constant on `subsets`, in `model`'s class order."""
    family, totals = model.family_, subsets.map_reduce(partial(_sum_targets, model, task))
    if totals is None:  # no target is in the family's range
        return [0.0] * family.output_count
    if model.encoding_.offset_sources:
        family, _ = bind_offset(family, np.empty((1, 0)), np.empty(0))
    return fit_intercept_only(family, totals[:, 0]).tolist()


def _sum_targets(model: Any, task: EvaluationTask, rows: RowSubset) -> Array | None:
    family, column = model.family_, rows.take_column(task.roles.target)
    if not len(rows):
        return None
    values = task.encode_target(model, column)
    is_valid = values >= 0 if task.classes else family.target_range.contains(values)
    if not len(rows := rows.take(is_valid)):
        return None
    target = values[None, is_valid].astype(np.float64)
    offset = compute_offset(model.encoding_.offset_sources, {}, rows.table, len(rows))
    if offset is not None:
        family, target = bind_offset(family, target, offset)
    statistics, blocks = family.compute_target_statistics(target), np.zeros(len(rows), int)
    weights = get_weights(task.roles, rows)
    return summarize_blocks(statistics, weights, blocks, 1, family.class_count)
