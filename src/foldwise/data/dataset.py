"""The encoded training data that an estimator fits, in memory or partitioned."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from foldwise.data.column import Array
from foldwise.data.features import Features
from foldwise.data.folds import Folds
from foldwise.data.partitioned_dataset import (
    DatasetPartition,
    PartitionedDataset,
    split_by_partition,
)

if TYPE_CHECKING:
    from foldwise.losses import Family

# Takes the completed fraction, from 0 to 1. It may raise TimeLimitError to cancel the fit.
Progress = Callable[[float], None]

# The fields with one entry per row. `DatasetPartition` has fields of the same names.
_ROW_FIELDS = ("features", "target", "weights", "groups")


def ignore_progress(fraction: float) -> None:
    """The default progress callback."""


def scale_progress(progress: Progress, start: float, end: float) -> Progress:
    """Return a callback that maps the range [0, 1] to [start, end] of `progress`."""
    return lambda fraction: progress(start + (end - start) * fraction)


@dataclass(frozen=True)
class Dataset:
    """Training rows with their folds. The arrays may be the caller's, so never write to them.

    If the dataset is partitioned, the row fields hold only its sample. Read all rows through
    `map_reduce`, and the sample through `sample`.
    """

    features: Features
    target: Array  # (outputs, rows); for classification, one row of class indices
    weights: Array | None  # (rows,)
    family: "Family"
    get_folds: Callable[[], Folds]  # lazy, as not every fit needs them
    groups: Array | None = None  # (rows,) labels
    requires_held_out: bool = False  # whether the fit must return out-of-fold scores
    progress: Progress = ignore_progress
    partitioned: PartitionedDataset | None = None  # all rows, if the dataset is partitioned
    # In `time.monotonic` seconds. A learner that has a model at every iteration ends by then.
    deadline: float | None = None

    @property
    def row_count(self) -> int:
        """The number of rows in all partitions."""
        return self.partitioned.row_count if self.partitioned else self.features.row_count

    @property
    def sample(self) -> Self:
        """The rows in memory, as a dataset. They are all rows unless it is partitioned."""
        return replace(self, partitioned=None)

    def map_reduce[Result](self, function: Callable[["Dataset"], Result]) -> Result:
        """Call `function` on each partition, as an in-memory dataset, and merge the results.

        Results are merged in partition order by `merge_results`. `function` may run on another
        thread or machine, so it must be picklable. An in-memory dataset is one partition.
        """
        if self.partitioned is None:
            return function(self)
        # Tasks get the fold tables without the sample's rows.
        folds = replace(self.get_folds(), block_indices=self.get_folds().block_indices[:0])
        return self.partitioned.partitions.map_reduce(
            partial(_call_on_partition, function, self.family, folds)
        )

    def scale_weights(self, compute_factors: Callable[[Array], Array]) -> Self:
        """Return a copy with the weights multiplied by the (rows,) `compute_factors(target)`."""
        return self.map_rows(partial(_scale_weights, compute_factors))

    def map_features(self, function: Callable[[Features], Features]) -> Self:
        """Apply a picklable `function`, which returns its argument if it has nothing to change."""
        if function(self.features) is self.features:
            return self
        return self.map_rows(partial(_map_features, function))

    def take_features(self, rows: Array) -> tuple[Features, Array | None]:
        """Return the dense features and the weights of the ascending `rows` of all partitions."""
        parts = (
            [_take_features(self, rows)]
            if self.partitioned is None
            else self.partitioned.partitions.iter_results(
                _take_features, *split_by_partition(self.partitioned.starts, rows)
            )
        )
        numbers, codes, weights = zip(*parts, strict=True)
        features = Features(np.vstack(numbers), np.vstack(codes), self.features.frequencies)
        return features, None if self.weights is None else np.concatenate(weights)

    def map_rows(self, function: Callable[[Any], Any], *, persist: bool = False) -> Self:
        """Apply `function`, which replaces row fields, to this dataset and to each partition.

        Without `persist`, it is applied again whenever a partition is read.
        """
        if self.partitioned is None:
            return function(self)
        partitions = self.partitioned.partitions.map(function)
        partitioned_dataset = PartitionedDataset.from_partitions(
            partitions.persist() if persist else partitions,
            self.get_folds().block_count,
            self.family.class_count,
        )
        return replace(function(self), partitioned=partitioned_dataset)


def _call_on_partition[Result](
    function: Callable[[Dataset], Result],
    family: "Family",
    folds: Folds,
    partition: DatasetPartition,
) -> Result:
    fields = {name: getattr(partition, name) for name in _ROW_FIELDS}
    partition_folds = replace(folds, block_indices=partition.block_indices)
    return function(Dataset(**fields, family=family, get_folds=lambda: partition_folds))


def _map_features(function: Callable[[Features], Features], rows: Any) -> Any:
    return replace(rows, features=function(rows.features))


def _take_features(rows: Any, indices: Array) -> tuple[Array, Array, Any]:
    """`rows` is a Dataset or a DatasetPartition."""
    features = rows.features.take(indices)
    return features.numbers, features.codes, None if rows.weights is None else rows.weights[indices]


def _scale_weights(compute_factors: Callable[[Array], Array], rows: Any) -> Any:
    return multiply_weights(rows, compute_factors(rows.target))


def multiply_weights(rows: Any, factors: Array) -> Any:
    """`rows` is a Dataset or a DatasetPartition, and `factors` has shape (rows,)."""
    return replace(rows, weights=factors if rows.weights is None else factors * rows.weights)
