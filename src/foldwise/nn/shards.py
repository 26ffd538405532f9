"""A partitioned dataset as one shard per worker, which is read in windows of rows.

A chunk is a run of consecutive rows. A window has one random chunk from each of 32 equal parts of
its shard, so that batches are mixed even if the table is sorted.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from foldwise.compute import Array
from foldwise.data.hashing import splitmix64
from foldwise.data.partitioned_dataset import DatasetPartition, PartitionedDataset
from foldwise.nn.inputs import InputScaling
from foldwise.parallel.partitions import PartitionedCollection, StoredPartition

_CHUNKS_PER_WINDOW = 32
_MIN_CHUNK_ROWS = 32
_MIN_SHARD_ROWS = 16_384  # below which a worker's few steps would lose accuracy and save no time
# Rows are exchanged above either: a shard's row count relative to the mean, and the distance of a
# shard's mean from the table's in standard deviations, for any input, target or fold block.
_MAX_SHARD_SIZE_RATIO, _MAX_SHARD_DEVIATION = 1.5, 0.1
_CHECKED_ROWS = 16_384  # per shard, so that the sampling error is far below that distance


class Window(NamedTuple):
    """Its arrays end in rows of weight 0, as each distinct length would be traced again."""

    inputs: Array  # (rows, inputs)
    target: Array  # (outputs, rows)
    weights: Array  # (rows,)
    blocks: Array  # (rows,) fold block indices

    def select_rows(self, block_mask: Array) -> Array:
        """Return the indices of the weighted rows in these blocks, padded to few lengths."""
        rows = np.flatnonzero(block_mask[self.blocks] & (self.weights > 0))
        last_row = len(self.blocks) - 1
        return np.pad(
            rows, (0, -len(rows) % (last_row // _CHUNKS_PER_WINDOW)), constant_values=last_row
        )


@dataclass(frozen=True, eq=False)
class Shard:
    """The rows of one worker. Every stage of its partitions must be row-wise."""

    partitions: Sequence[StoredPartition[DatasetPartition]]
    row_counts: Sequence[int]

    def list_windows(
        self, max_window_rows: int, random: np.random.Generator
    ) -> list[list[tuple[int, slice]]]:
        """Cover every row once. A window is a list of (partition index, rows) chunks."""
        chunk_rows, chunks = _get_chunk_rows(max_window_rows), []
        for index, row_count in enumerate(self.row_counts):
            chunk_count = -(-row_count // chunk_rows)
            edges = (np.arange(chunk_count + 1) * row_count // chunk_count).tolist()
            chunks += [(index, rows) for rows in map(slice, edges, edges[1:])]
        window_count = -(-len(chunks) // _CHUNKS_PER_WINDOW)
        strata = np.arange(len(chunks)) // window_count
        order = np.lexsort((random.random(len(chunks)), strata))
        return [[chunks[i] for i in order[start::window_count]] for start in range(window_count)]

    def read_window(
        self,
        chunks: Sequence[tuple[int, slice]],
        max_window_rows: int,
        scaling: InputScaling,
        dtype: DTypeLike,
    ) -> Window:
        parts = [_convert_rows(self.take_rows(*chunk), scaling, dtype) for chunk in chunks]
        length = _CHUNKS_PER_WINDOW * _get_chunk_rows(max_window_rows) + 1
        padding = length - sum(len(part[0]) for part in parts)
        inputs, target, weights, blocks = (
            np.concatenate([*arrays, np.zeros((padding, *arrays[0].shape[1:]), arrays[0].dtype)])
            for arrays in zip(*parts, strict=True)
        )
        return Window(inputs, np.ascontiguousarray(target.T), weights, blocks)

    def take_rows(self, index: int, rows: Array | slice) -> DatasetPartition:
        return self.partitions[index].read_selection(methodcaller("take", rows))


@dataclass(frozen=True, eq=False)
class ShardedDataset:
    shards: PartitionedCollection[Shard]
    scaling: InputScaling
    row_count: int
    max_partition_rows: int  # which the memory limit allows in one window
    thread_count: int  # per shard

    @classmethod
    def from_dataset(
        cls, dataset: PartitionedDataset, scaling: InputScaling, class_count: int
    ) -> Self:
        """Rows stay on their workers if each worker has a representative share of them.

        Otherwise, as in a sorted table, they are exchanged once: the average of networks that
        learned different distributions is a poor network.
        """
        partitions, row_counts = dataset.partitions, np.diff(dataset.starts)
        shard_count = max(1, min(partitions.worker_count, dataset.row_count // _MIN_SHARD_ROWS))
        group_count = min(shard_count, len(partitions))
        counts = [row_counts[group::group_count].tolist() for group in range(group_count)]
        shards = partitions.group_partitions(group_count).map(Shard, counts)
        is_balanced = (
            max(map(sum, counts)) * shard_count <= _MAX_SHARD_SIZE_RATIO * dataset.row_count
        )
        sizes = class_count, len(dataset.block_row_counts)
        if shard_count > 1 and not (is_balanced and _are_representative(shards, scaling, *sizes)):
            pieces = shards.exchange_pieces(partial(_extract_piece, shard_count), shard_count)
            shards = pieces.map(_merge_pieces)
        limits = int(row_counts.max()), partitions.worker_thread_count
        return cls(shards.persist(), scaling, dataset.row_count, *limits)


def _get_chunk_rows(max_window_rows: int) -> int:
    return max(_MIN_CHUNK_ROWS, max_window_rows // _CHUNKS_PER_WINDOW)


def _convert_rows(rows: DatasetPartition, scaling: InputScaling, dtype: DTypeLike) -> list[Array]:
    """Return the arrays of a `Window`, with the rows on axis 0."""
    weights = np.ones(len(rows.block_indices)) if rows.weights is None else rows.weights
    return [scaling.transform(rows.features, dtype), rows.target.T, weights, rows.block_indices]


def _are_representative(
    shards: PartitionedCollection[Shard], scaling: InputScaling, class_count: int, block_count: int
) -> bool:
    moments = np.array(
        shards.map_reduce(partial(_compute_moments, scaling, class_count, block_count))
    )
    mean, mean_square = moments.mean(axis=0)
    variance = np.maximum(mean_square - mean**2, 1e-12 * mean_square)
    return bool(((moments[:, 0] - mean) ** 2 <= _MAX_SHARD_DEVIATION**2 * variance).all())


def _compute_moments(
    scaling: InputScaling, class_count: int, block_count: int, shard: Shard
) -> list[Array]:
    """Return the (2, variables) means and mean squares of a sample of the shard."""
    fraction, sums, sample_size = _CHECKED_ROWS / sum(shard.row_counts), 0.0, 0
    for index, row_count in enumerate(shard.row_counts):
        rows = np.flatnonzero(np.random.default_rng(index).random(row_count) < fraction)
        inputs, target, _, blocks = _convert_rows(shard.take_rows(index, rows), scaling, np.float32)
        target = target == np.arange(class_count) if class_count else target
        values = np.hstack([inputs, target, blocks[:, None] == np.arange(block_count)], dtype=float)
        sums += np.array([values.sum(axis=0), np.einsum("ij,ij->j", values, values)])
        sample_size += len(rows)
    return [np.divide(sums, sample_size)]


def _extract_piece(shard_count: int, shard: Shard, destination: int) -> list[DatasetPartition]:
    """Return a pseudo-random share of each partition's rows."""
    piece = []
    for index, row_count in enumerate(shard.row_counts):
        hashes = splitmix64(np.arange(row_count, dtype=np.uint64) + np.uint64(index << 32))
        if len(rows := np.flatnonzero(hashes % shard_count == destination)):
            part = shard.take_rows(index, rows)
            # A copy of deferred features holds these rows only, and not the table's columns.
            piece.append(replace(part, features=replace(part.features)))
    return piece


def _merge_pieces(pieces: list[list[DatasetPartition]]) -> Shard:
    parts = [part for piece in pieces for part in piece]
    return Shard(list(map(StoredPartition, parts)), [len(part.block_indices) for part in parts])
