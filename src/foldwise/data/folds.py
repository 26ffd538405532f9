"""Cross-validation folds as sets of row blocks, and out-of-fold scores."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from foldwise.data.features import Features

RowIndices = NDArray[np.intp]
Scorer = Callable[[Features], NDArray[np.float64]]  # (output_count, row_count) raw scores


@dataclass(frozen=True)
class Folds:
    """A fold is a set of training blocks and a set of validation blocks.

    Rows with the same role in every fold form one block, so a sum over a block is computed once
    for all folds. K-fold has K blocks.
    """

    block_indices: NDArray[np.int32]  # (row_count,) the block of each row
    train: NDArray[np.bool_]  # (fold_count, block_count)
    valid: NDArray[np.bool_]  # (fold_count, block_count)
    is_leave_one_out: bool = False  # fold i validates row i

    @classmethod
    def from_splits(
        cls, splits: Iterable[tuple[NDArray[Any], NDArray[Any]]], row_count: int
    ) -> Self:
        """Build folds from (training indices, validation indices) pairs, as in scikit-learn."""
        block, roles = np.zeros(row_count, np.intp), []
        for train, valid in splits:
            role = np.zeros(row_count, np.uint8)  # bit 0 is training, bit 1 validation
            role[train] |= 1
            role[valid] |= 2
            refined = 4 * block + role
            block = (np.cumsum(np.bincount(refined) > 0) - 1)[refined]
            roles.append(role)
        block_rows = np.empty(block.max() + 1, np.intp)
        block_rows[block] = np.arange(row_count)
        role_matrix = np.array([role[block_rows] for role in roles], np.uint8).reshape(
            -1, len(block_rows)
        )
        return cls(block.astype(np.int32), (role_matrix & 1) > 0, (role_matrix & 2) > 0)

    @classmethod
    def leave_one_out(cls, row_count: int) -> Self:
        """Build one fold per row. The square masks are strided views, so memory is linear."""
        is_center = np.arange(2 * row_count - 1) == row_count - 1
        train, valid = (
            sliding_window_view(mask, row_count)[::-1] for mask in (~is_center, is_center)
        )
        return cls(np.arange(row_count, dtype=np.int32), train, valid, is_leave_one_out=True)

    def __len__(self) -> int:
        return len(self.train)

    @property
    def block_count(self) -> int:
        """The number of blocks."""
        return self.train.shape[1]

    def get_train_indices(self, fold: int) -> RowIndices:
        return np.flatnonzero(self.train[fold][self.block_indices])

    def get_validation_indices(self, fold: int) -> RowIndices:
        return np.flatnonzero(self.valid[fold][self.block_indices])

    @cached_property
    def entries(self) -> tuple[RowIndices, RowIndices]:
        """The row index and the fold index of every validation row, ordered by fold."""
        if self.is_leave_one_out:
            return np.arange(len(self)), np.arange(len(self))
        rows = [self.get_validation_indices(fold) for fold in range(len(self))]
        return np.concatenate(rows), np.repeat(np.arange(len(self)), list(map(len, rows)))

    @property
    def training_sizes(self) -> RowIndices:
        """The (fold_count,) number of training rows."""
        if self.is_leave_one_out:
            return np.full(len(self), len(self) - 1)
        return self.train @ np.bincount(self.block_indices, minlength=self.train.shape[1])


def sum_by_block(values: NDArray[Any], block: NDArray[Any], block_count: int) -> NDArray[Any]:
    """Return the (block_count,) sums of `values`."""
    if block_count == 1:  # bincount into one bin is ten times as slow
        return values.sum(keepdims=True)
    return np.bincount(block, values, block_count)


def sum_target_by_block(
    target: NDArray[Any],
    weights: NDArray[Any] | None,
    block: NDArray[Any],
    block_count: int,
    class_count: int,
) -> NDArray[np.float64]:
    """Return the (class_count, block_count) total weight of each class.

    If `class_count` is 0, return the (output_count, block_count) weighted sums of `target`.
    """
    if not class_count:
        weighted = target if weights is None else weights * target
        return np.array([sum_by_block(y, block, block_count) for y in weighted], float)
    bins = target[0].astype(np.intp) * block_count + block
    sums = np.bincount(bins, weights, class_count * block_count)
    return sums.reshape(class_count, block_count).astype(float)


def summarize_blocks(
    target: NDArray[Any],
    weights: NDArray[Any] | None,
    block: NDArray[Any],
    block_count: int,
    class_count: int,
) -> NDArray[np.float64]:
    """Return one column per block: its row count, its weight, and then `sum_target_by_block`."""
    sums = sum_target_by_block(target, weights, block, block_count, class_count)
    return np.vstack([*(np.bincount(block, w, block_count) for w in (None, weights)), sums])


@dataclass(frozen=True)
class OutOfFoldScores:
    """Raw scores of validation rows, each from the fit that did not train on it.

    Entries are in the order of `Folds.entries`, so the scores of two learners on the same folds
    are paired.
    """

    row_indices: RowIndices  # (entry_count,)
    fold_indices: RowIndices  # (entry_count,)
    scores: NDArray[np.float64]  # (output_count, entry_count)
    # Each fold's model, to score rows outside a sample and rows with a permuted column.
    scorers: Sequence[Scorer] = ()

    @classmethod
    def from_scores(cls, folds: Folds, scores: Iterable[NDArray[np.floating]]) -> Self:
        """Concatenate each fold's (output_count, validation_row_count) scores."""
        return cls(*folds.entries, np.hstack(list(scores), dtype=np.float64))

    @classmethod
    def from_scorers(cls, folds: Folds, features: Features, scorers: Sequence[Scorer]) -> Self:
        scores = [
            score(features.take(folds.get_validation_indices(k))) for k, score in enumerate(scorers)
        ]
        return replace(cls.from_scores(folds, scores), scorers=scorers)

    def add_offset(self, offset: NDArray[np.float64] | None) -> Self:
        """Add the (row_count,) `offset`. The scorers then add that of their features."""
        if offset is None:
            return self
        scorers = [partial(_score_with_offset, score) for score in self.scorers]
        return replace(self, scores=self.scores + offset[self.row_indices], scorers=scorers)


def _score_with_offset(score: Scorer, features: Features) -> NDArray[np.float64]:
    return features.add_offset(score(features))
