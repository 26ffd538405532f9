"""The losses of the test rows, summed by bucket in one pass over their partitions.

A test set in memory is one partition, in which each row is a bucket of its own.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np

from foldwise.automl.cross_validation import MAX_CHUNK_SCORES
from foldwise.data.column import Array
from foldwise.data.column_statistics import ColumnStatistics
from foldwise.data.hashing import splitmix64
from foldwise.data.partitioned_dataset import BUCKET_COUNT
from foldwise.data.partitioned_table import concatenate_tables, drop_unused_labels
from foldwise.data.sampling import SAMPLE_ROWS, sample_rows
from foldwise.data.table import Table
from foldwise.inspection.diagnostics import Calibration, select_outcomes, sum_calibration_bins
from foldwise.metrics.evaluation import (
    Losses,
    SampledLosses,
    compute_classification_losses,
    compute_cost_losses,
    compute_regression_losses,
)
from foldwise.metrics.interval import Floats
from foldwise.metrics.sampling_design import PooledSize, SamplingDesign
from foldwise.model_selection.predictors import disable_drift_checks
from foldwise.parallel.partitions import InMemoryPartitions, PartitionedCollection
from foldwise.study.evaluation.task import EvaluationTask
from foldwise.study.splitting.fold_assignment import (
    assign_buckets,
    compute_bucket_edges,
)
from foldwise.study.splitting.roles import Roles
from foldwise.study.splitting.split import RowSubset, Split, sample_times
from foldwise.study.splitting.statistics import get_weights, select_weighted_rows

_BASELINE_PREFIX = "baseline "
_MAX_CHUNK_ROWS = 1 << 16  # so that the intermediate arrays stay in the cache


class _Buckets(NamedTuple):
    """Each array is (buckets,), or None if the rows have no such role."""

    size: int
    groups: Array | None
    times: Floats | None


@dataclass(frozen=True)
class TestSet:
    partitions: PartitionedCollection[tuple[RowSubset, Array]]  # with each row's bucket
    buckets: _Buckets
    max_sample_size: int  # of the rows that are kept for what is no mean, such as the AUC

    @classmethod
    def from_table(cls, table: Table, roles: Roles) -> "TestSet":
        indices = np.arange(table.row_count)
        buckets = _Buckets(
            table.row_count, roles.get_groups(table), roles.get_group_start_times(table)
        )
        partition = RowSubset(table, indices, indices), indices
        return cls(InMemoryPartitions([partition]), buckets, table.row_count)

    @classmethod
    def from_split(cls, split: Split, row_count: int) -> "TestSet":
        return cls._from_subsets(split, select_split_rows(split, "test"), row_count)

    @classmethod
    def from_new_rows(
        cls, split: Split, subsets: PartitionedCollection[RowSubset], row_count: int, has_auc: bool
    ) -> "TestSet":
        """Many rows are summed by bucket even in memory, where the AUC still uses them all."""
        if split.table.is_in_memory and row_count <= SAMPLE_ROWS:
            return cls.from_table(next(subsets.iter_results(attrgetter("table"))), split.roles)
        test_set = cls._from_subsets(split, subsets, row_count)
        keeps_all_rows = has_auc and split.table.is_in_memory
        return replace(test_set, max_sample_size=row_count) if keeps_all_rows else test_set

    @classmethod
    def _from_subsets(
        cls, split: Split, subsets: PartitionedCollection[RowSubset], row_count: int
    ) -> "TestSet":
        edges, indices = None, np.arange(BUCKET_COUNT)
        if split.roles.time is not None:
            starts = np.cumsum([0, *subsets.map_reduce(_count_rows)])
            edges = compute_bucket_edges(sample_times(subsets, starts))
        groups = indices if split.roles.group_keys else None
        buckets = _Buckets(BUCKET_COUNT, groups, None if edges is None else indices.astype(float))
        size = len(sample_rows(row_count, len(split.table.sample.columns)))
        return cls(subsets.map(partial(_pair_with_buckets, edges)), buckets, size)

    def select_rows(self, compute_mask: Callable[[RowSubset], Array]) -> "TestSet":
        return replace(self, partitions=self.partitions.map(partial(_mask_rows, compute_mask)))

    def count_rows(self) -> int:
        return self.partitions.map(itemgetter(0)).map_reduce(len)


@dataclass(frozen=True)
class TestLosses:
    row_count: int
    means: SampledLosses  # by loss, its mean in each bucket
    baseline_means: SampledLosses
    time_order: Array | None  # of the buckets that hold rows
    class_counts: dict[str, int]
    calibration: Calibration | None
    sample: Table  # with only the columns that have a role
    sample_scores: Floats  # (outputs, rows of `sample`) the model's raw scores


def select_split_rows(split: Split, name: str) -> PartitionedCollection[RowSubset]:
    """`name` is "training", "test" or "labelled"."""
    return split.subsets.map(partial(select_weighted_rows, split.roles, name))


def compute_test_losses(model: Any, task: EvaluationTask, test_set: TestSet) -> TestLosses:
    """A model that checks new rows for drift does so once, over all partitions."""
    buckets, size = test_set.buckets, test_set.max_sample_size
    sizes, target = test_set.partitions.map_reduce(partial(_count_classes, task))
    starts = np.cumsum([0, *sizes])
    # Each class gets an equal fraction of the sample, so all rows of a rare class are kept.
    class_size = size if size >= starts[-1] else size / max(1, len(target.label_counts))
    rates = {label: class_size / count for label, count in target.label_counts.items()}
    sum_losses = partial(_sum_losses, model, task, buckets.size, rates or size / starts[-1])
    statistics, sums, calibration_sums, samples, scores = test_set.partitions.map_reduce(
        sum_losses, starts[:-1].tolist()
    )
    if statistics:
        model.encoding_.check_drift(statistics)
    means = {
        name: _average_buckets(buckets, *totals) for name, totals in sums.items() if totals[0].any()
    }
    baseline_means = {
        name.removeprefix(_BASELINE_PREFIX): mean
        for name, mean in means.items()
        if name.startswith(_BASELINE_PREFIX)
    }
    times = None if buckets.times is None else buckets.times[sums["bias"][0] > 0]
    return TestLosses(
        int(starts[-1]),
        means,
        baseline_means,
        None if times is None else np.argsort(times, kind="stable"),
        target.label_counts,
        Calibration.from_sums(calibration_sums) if task.classes else None,
        concatenate_tables(samples),
        np.hstack(scores),
    )


def _mask_rows(
    compute_mask: Callable[[RowSubset], Array], partition: tuple[RowSubset, Array]
) -> tuple[RowSubset, Array]:
    mask = compute_mask(partition[0])
    return partition[0].take(mask), partition[1][mask]


def _count_rows(subset: RowSubset) -> list[int]:
    return [len(subset)]


def _pair_with_buckets(edges: Array | None, subset: RowSubset) -> tuple[RowSubset, Array]:
    return subset, assign_buckets(subset, edges)


def _count_classes(
    task: EvaluationTask, partition: tuple[RowSubset, Array]
) -> tuple[list[int], ColumnStatistics]:
    column = partition[0].take_column(task.roles.target)
    return [len(column)], ColumnStatistics.from_column(column, labels=bool(task.classes))


def _sum_losses(
    model: Any,
    task: EvaluationTask,
    bucket_count: int,
    sampling_rates: Mapping[str, float] | float,
    partition: tuple[RowSubset, Array],
    first_index: int,
) -> Any:
    """Return the inputs' statistics, each loss's and calibration bin's sums, and sampled rows."""
    subset, buckets = partition
    if not len(subset):
        return None
    table, weights, preprocessor = subset.table, get_weights(task.roles, subset), model.encoding_
    weights = np.ones(table.row_count) if weights is None else weights
    model = disable_drift_checks(model)
    step = min(MAX_CHUNK_SCORES // model.family_.output_count, _MAX_CHUNK_ROWS)
    chunks = (table.take(slice(start, start + step)) for start in range(0, table.row_count, step))
    scores, losses, outcomes = zip(*(_score_rows(model, task, c) for c in chunks), strict=True)
    sums = {}
    for name in losses[0]:
        values = np.concatenate([chunk[name] for chunk in losses])
        valid_weights = weights * ~np.isnan(values)
        terms = valid_weights, valid_weights * np.nan_to_num(values)
        totals = (np.bincount(buckets, term, bucket_count) for term in terms)
        sums[name] = (*totals, valid_weights @ valid_weights, np.count_nonzero(valid_weights))
    calibration = None
    if task.classes:
        stated, observed = np.hstack(outcomes)
        calibration = sum_calibration_bins(stated, observed, weights)

    rates: Any = sampling_rates
    if isinstance(sampling_rates, Mapping):
        labels = table[task.roles.target].as_labels()
        rates = np.array([sampling_rates.get(n, 0) for n in labels.levels or ()])[labels.values]
    positions = np.arange(first_index + 1, first_index + 1 + table.row_count, dtype=np.uint64)
    is_sampled = splitmix64(positions) / 2.0**64 <= rates
    role_names = {table[name].name for name in task.roles.names}
    sample = table.drop(name for name in table.names if name not in role_names).take(is_sampled)
    return (
        preprocessor.compute_drift_statistics(table) if preprocessor.checks_drift else None,
        sums,
        calibration,
        [drop_unused_labels(sample)],
        [np.hstack(scores)[:, is_sampled]],
    )


def _score_rows(model: Any, task: EvaluationTask, table: Table) -> tuple[Floats, Losses, Any]:
    """Return the (outputs, rows) raw scores, all row losses, and any `select_outcomes`."""
    target, outcomes = task.encode_target(model, table[task.roles.target]), None
    features = model.encode_features(task.select_inputs(table))
    scores, constants = model.compute_scores(features), task.repeat_baseline_scores(table.row_count)
    baseline_scores = features.add_offset(constants)
    losses = _compute_losses(model, task, scores, target)
    if task.classes:  # the signed error is that of the majority class's probability
        majority_class = int(model.compute_log_probabilities(baseline_scores[:, :1]).argmax())
        probabilities = model.compute_probabilities(scores)
        losses["bias"] = probabilities[:, majority_class] - (target == majority_class)
        outcomes = select_outcomes(probabilities, target, task.positive_index)
    else:
        losses["deviation"] = model.compute_means(constants)[0] - target  # for the variance in R²
        losses["squared deviation"] = losses["deviation"] ** 2
        if model.has_intervals:
            bounds = model.compute_interval(scores, features.numbers.T, features.codes.T)
            low, high = map(np.ravel, bounds)
            losses["coverage"] = ((low <= target) & (target <= high)).astype(np.float64)
    losses["squared error"] = losses["bias"] ** 2
    baseline = _compute_losses(model, task, baseline_scores, target)
    losses |= {_BASELINE_PREFIX + name: values for name, values in baseline.items()}
    return scores, losses, outcomes


def _compute_losses(model: Any, task: EvaluationTask, scores: Floats, target: Array) -> Losses:
    if not task.classes:
        (means,), family = model.compute_means(scores), model.family_
        losses = compute_regression_losses(means, target) | {"bias": means - target}
        if not family.is_least_squares:
            is_valid = family.target_range.contains(target)
            (deviances,) = family.compute_deviance(scores, np.where(is_valid, target, 1)[None])
            losses |= {
                "deviance": np.where(is_valid, deviances, np.nan),
                "out of range": 1.0 * ~is_valid,
            }
        return losses
    predicted = model.compute_class_indices(scores)
    losses = compute_classification_losses(
        model.compute_log_probabilities(scores), predicted, target
    )
    if task.has_threshold_metrics:
        losses |= compute_cost_losses(*task.mark_positives(predicted, target))
    return losses


def _average_buckets(
    buckets: _Buckets, weights: Array, sums: Array, squared_weights: float, row_count: int
) -> tuple[Array, SamplingDesign]:
    """Return the mean loss of each bucket that has any weight, and how those relate."""
    nonempty_indices = np.flatnonzero(weights)
    groups = None if buckets.groups is None else buckets.groups[nonempty_indices]
    times = None if buckets.times is None else buckets.times[nonempty_indices]
    design = SamplingDesign.from_arrays(
        len(nonempty_indices), weights[nonempty_indices], groups, times
    )
    effective_count = weights.sum() ** 2 / squared_weights  # Kish's
    size = PooledSize(effective_count, abs(effective_count - row_count) < 1e-9 * row_count)
    return sums[nonempty_indices] / weights[nonempty_indices], replace(design, pooled_size=size)
