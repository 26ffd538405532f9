"""The rule that puts each training row in a block of the folds, however the table is partitioned.

Rows that the folds must treat alike share a cell: a unit and a class, or a period. The cells are
assigned to blocks as rows would be, and each row then looks up its own.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from foldwise.data.column import Array
from foldwise.data.folds import Folds
from foldwise.data.partitioned_dataset import BUCKET_COUNT
from foldwise.data.value_counts import ValueCounts
from foldwise.model_selection.splitting import compute_forward_cuts, make_folds, make_forward_folds
from foldwise.study.problem import Problem, TargetEncoder
from foldwise.study.splitting.split import ROW_UNIT_COUNT, RowSubset, sample_times


@dataclass(frozen=True)
class FoldAssigner:
    compute_cells: Callable[[RowSubset], Array]
    cells: Array  # ascending
    folds: Folds  # of the cells

    @classmethod
    def draw(cls, problem: Problem, fold_count: int, seed: int) -> Self:
        if problem.roles.time is not None:
            cuts = compute_forward_cuts(
                fold_count, sample_times(problem.partitions, problem.statistics.training_offsets)
            )
            compute_cells = partial(_compute_period_cells, cuts)
            cells = problem.partitions.map_reduce(partial(_count_cells, compute_cells)).values
            periods = np.arange(1, len(cuts) + 1)
            return cls(
                compute_cells, cells, make_forward_folds(periods, *np.divmod(cells, len(cuts) + 1))
            )
        compute_cells = partial(_compute_class_cells, problem.target_encoder)
        cells = problem.partitions.map_reduce(partial(_count_cells, compute_cells)).values
        units, classes = np.divmod(cells, max(1, len(problem.classes)))
        has_row_units = (
            not problem.roles.group_keys and problem.statistics.labelled_count <= ROW_UNIT_COUNT
        )
        folds = make_folds(
            fold_count,
            len(cells),
            classes=classes if problem.classes else None,
            groups=None if has_row_units else units,
            random_state=seed,
        )
        return cls(compute_cells, cells, folds)

    def assign_blocks(self, subset: RowSubset) -> Array:
        return self.folds.block_indices[np.searchsorted(self.cells, self.compute_cells(subset))]

    def make_row_folds(self, blocks: Array) -> Folds:
        return replace(self.folds, block_indices=blocks)


def compute_bucket_edges(times: Array) -> Array:
    """Return the times between buckets of about equal size."""
    return np.sort(times)[np.arange(1, BUCKET_COUNT) * len(times) // BUCKET_COUNT]


def assign_buckets(subset: RowSubset, edges: Array | None) -> Array:
    """Rows that may depend on each other share one: those of a group, or of a period."""
    if edges is None or subset.group_start is None:
        return (subset.unit % BUCKET_COUNT).astype(np.int16)
    # A time that many rows share, such as a month, fills several.
    first, last = (np.searchsorted(edges, subset.group_start, side) for side in ("left", "right"))
    return (first + subset.unit % (last - first + 1)).astype(np.int16)


def _count_cells(compute_cells: Callable[[RowSubset], Array], subset: RowSubset) -> ValueCounts:
    return ValueCounts.from_values(compute_cells(subset))


def _compute_class_cells(target: TargetEncoder, subset: RowSubset) -> Array:
    if target.classes is None:
        return subset.unit
    return subset.unit * len(target.classes) + target.encode(subset)


def _compute_period_cells(cuts: Array, subset: RowSubset) -> Array:
    assert subset.time is not None and subset.group_start is not None
    periods, group_periods = (
        np.searchsorted(cuts, t, "right") for t in (subset.time, subset.group_start)
    )
    return periods * (len(cuts) + 1) + group_periods
