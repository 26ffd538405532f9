"""An encoded training set in row partitions, for data that exceeds memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from foldwise.data.column import Array
from foldwise.data.features import Features
from foldwise.data.folds import summarize_blocks
from foldwise.parallel.partitions import PartitionedCollection

BUCKET_COUNT = 2048  # the losses of partitioned rows are summed by bucket
_MIN_TALL_ROWS, _MIN_TALL_ROWS_PER_COEFFICIENT = 500_000, 500


@dataclass(frozen=True, eq=False)
class DatasetPartition:
    features: Features
    target: Array  # (output_count, row_count); for classification, one row of class indices
    weights: Array | None  # (row_count,)
    block_indices: Array  # (row_count,) as in `Folds.block`
    bucket_indices: Array  # (row_count,) the bucket whose sum receives the row's loss
    groups: Array | None = None  # (row_count,) labels

    def take(self, rows: Array | slice) -> Self:
        weights = None if self.weights is None else self.weights[rows]
        arrays = self.target[:, rows], weights, self.block_indices[rows], self.bucket_indices[rows]
        groups = None if self.groups is None else self.groups[rows]
        return type(self)(self.features.take(rows), *arrays, groups)


@dataclass(frozen=True, eq=False)
class PartitionedDataset:
    partitions: PartitionedCollection[DatasetPartition]
    starts: Array  # (partition_count + 1,) each partition's first row, and then the row count
    max_weight: float
    block_summary: Array  # the result of `summarize_blocks` over all partitions

    @classmethod
    def from_partitions(
        cls, partitions: PartitionedCollection[DatasetPartition], block_count: int, class_count: int
    ) -> Self:
        """Summarise `partitions` in one pass, and drop the empty ones."""
        summarize = partial(_summarize_partition, block_count, class_count)
        row_counts, max_weights, totals = partitions.map_reduce(summarize)
        nonempty = np.flatnonzero(row_counts).tolist()
        starts = np.cumsum([0, *(row_counts[index] for index in nonempty)])
        return cls(partitions.select_partitions(nonempty), starts, max(max_weights), totals)

    def with_extremes(self, sample: Features) -> Features:
        """Append two rows to `sample`: each numeric feature's minimum, and its maximum."""
        extremes = np.vstack(self.partitions.map_reduce(_compute_extremes))
        numbers = np.vstack([sample.numbers, extremes.min(axis=0), extremes.max(axis=0)])
        return replace(sample, numbers=numbers, codes=np.vstack([sample.codes, sample.codes[:2]]))

    def is_tall(self, coefficient_count: int) -> bool:
        """Return whether the rows are so many that a penalty hardly matters, but each pass does."""
        min_rows = _MIN_TALL_ROWS_PER_COEFFICIENT * coefficient_count
        return self.row_count >= max(_MIN_TALL_ROWS, min_rows)

    @property
    def block_row_counts(self) -> Array:
        """The (block_count,) number of rows in each block."""
        return self.block_summary[0]

    @property
    def block_weights(self) -> Array:
        """The (block_count,) total weight of each block."""
        return self.block_summary[1]

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return int(self.starts[-1])


def split_by_partition(starts: Array, indices: Array, *arrays: Array) -> list[Sequence[Array]]:
    """Convert ascending row `indices` to each partition's local ones, and split `arrays` alike."""
    boundaries = np.searchsorted(indices, starts[1:-1])
    chunks = np.split(indices, boundaries)
    local_indices = [chunk - start for chunk, start in zip(chunks, starts, strict=False)]
    return [local_indices, *(np.split(array, boundaries) for array in arrays)]


def _compute_extremes(partition: DatasetPartition) -> list[Array]:
    return [partition.features.numbers.min(axis=0), partition.features.numbers.max(axis=0)]


def _summarize_partition(
    block_count: int, class_count: int, partition: DatasetPartition
) -> tuple[list[int], list[float], Array]:
    weights = partition.weights
    return (
        [partition.features.row_count],
        [1.0 if weights is None else float(weights.max(initial=0))],
        summarize_blocks(
            partition.target, weights, partition.block_indices, block_count, class_count
        ),
    )
