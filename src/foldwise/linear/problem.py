"""The data, family and folds of a linear model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldwise.data.column import Array
from foldwise.data.features import Features
from foldwise.data.folds import Folds, sum_by_block
from foldwise.data.partitioned_dataset import PartitionedDataset
from foldwise.errors import FoldwiseError
from foldwise.linear.options import SolverOptions
from foldwise.losses import Family
from foldwise.preprocessing.design import Design
from foldwise.preprocessing.scaling import compute_sample_medians

MAX_CELLS = 250_000_000  # 2 GB of float64; a solver allocates about twice this
ZERO_WEIGHT_FOLD_MESSAGE = "A fold trains only on rows of weight zero. Remove those rows."

_THETA_COPY_COUNT = 10


def make_empty_folds(row_count: int) -> Folds:
    """Return zero folds, which leaves only the fit on all rows."""
    return Folds(np.zeros(row_count, np.int32), np.zeros((0, 1), bool), np.zeros((0, 1), bool))


@dataclass(frozen=True, eq=False)
class Problem:
    """One fit per fold, followed by one fit on all rows."""

    design: Design
    term_names: Sequence[str]
    features: Features
    target: Array  # (outputs, rows); for classification, one row of class indices
    weights: Array  # (rows,), at most 1
    weight_scale: float  # sample_weight = weight_scale · weights
    family: Family
    folds: Folds
    fit_intercept: bool
    standardize: bool
    penalty_factors: Array  # (terms,)
    firth: bool
    is_on_cpu: bool
    options: SolverOptions
    partitioned: PartitionedDataset | None = None  # all rows, if the arrays above are a sample
    dataset_id: str | None = None  # equal for all partitions of one dataset
    groups: Array | None = None  # (rows,) cluster labels, which are integers if partitioned

    @property
    def row_count(self) -> int:
        return self.partitioned.row_count if self.partitioned else self.features.row_count

    @property
    def term_count(self) -> int:
        return self.design.column_count

    @property
    def fit_count(self) -> int:
        return len(self.folds) + 1

    @cached_property
    def target_center(self) -> Array:
        """(outputs,) subtracted from a least-squares target, to avoid cancellation in its sums."""
        if self.family.is_least_squares and self.fit_intercept:
            return compute_sample_medians(self.target.T, self.weights)
        return np.zeros(self.family.output_count)

    @cached_property
    def centered_target(self) -> Array:
        return subtract_center(self.target, self.target_center)

    @property
    def row_arrays(self) -> tuple[Array, Array, Array]:
        """The centered target, weights and fold blocks, each of shape (*, rows)."""
        return self.centered_target, self.weights[None], self.folds.block_indices[None]

    @cached_property
    def score_scales(self) -> Array:
        """(outputs,) the target's root mean square for least squares, and otherwise 1."""
        if not self.family.is_least_squares:
            return np.ones(self.family.output_count)
        scales = np.sqrt(self.centered_target**2 @ self.weights / self.weights.sum())
        return np.where(scales > 0, scales, 1)

    @cached_property
    def has_validation(self) -> Array:
        """(fits,) True where a fit has validation rows of positive weight."""
        return self.valid_multipliers.sum(axis=1) > 0

    @cached_property
    def train_multipliers(self) -> Array:
        """(fits, blocks) factors on `weights` that make each fit's training weights sum to 1."""
        is_training = np.ones((self.fit_count, self.folds.block_count))
        is_training[:-1] = self.folds.train
        totals = is_training @ self._block_weights
        if not totals.all():
            raise FoldwiseError(ZERO_WEIGHT_FOLD_MESSAGE)
        return is_training / totals[:, None]

    @cached_property
    def valid_multipliers(self) -> Array:
        """(fits, blocks) the same for validation weights; all 0 for a fit that has none."""
        multipliers = np.zeros((self.fit_count, self.folds.block_count))
        if len(self.folds):
            totals = self.folds.valid @ self._block_weights
            multipliers[:-1] = self.folds.valid / np.where(totals > 0, totals, np.inf)[:, None]
        return multipliers

    def compute_row_weights(self, multipliers: Array) -> Array:
        """Return (fits, 1, rows) normalized weights from (fits, blocks) `multipliers`."""
        return (multipliers.take(self.folds.block_indices, axis=1) * self.weights)[:, None]

    def find_training_rows(self, fit: int) -> Array:
        """Return the ascending indices of the rows with positive training weight in `fit`."""
        return np.flatnonzero(self.train_multipliers[fit][self.folds.block_indices] * self.weights)

    def iter_row_groups(self, multipliers: Array) -> Iterator[tuple[Array, Array]]:
        """Yield (row indices, (sums,) multipliers) that combine to (sums, blocks) `multipliers`.

        The groups are the blocks or, if there are more blocks than sums, the rows of each sum.
        """
        block = self.folds.block_indices
        if multipliers.shape[1] <= len(multipliers):
            for index, column in enumerate(multipliers.T):
                yield (block == index).nonzero()[0], column
        else:
            for by_block, one_hot in zip(multipliers, np.eye(len(multipliers)), strict=True):
                yield np.flatnonzero(by_block[block]), one_hot * by_block.max()

    def check_memory(self) -> None:
        """Raise FoldwiseError if the coefficients of all fits would exceed `MAX_CELLS`."""
        coefficient_count = self.family.output_count * (1 + self.term_count)
        cells_per_fit = _THETA_COPY_COUNT * coefficient_count + self.folds.block_count
        if self.fit_count * cells_per_fit > MAX_CELLS:
            raise FoldwiseError(
                f"{self.fit_count:,} fits of {coefficient_count:,} coefficients each would take "
                "over 4 GB. Use fewer folds, columns or classes."
            )

    @cached_property
    def _block_weights(self) -> Array:
        if self.partitioned:
            return self.partitioned.block_weights / self.weight_scale
        return sum_by_block(self.weights, self.folds.block_indices, self.folds.block_count)


def subtract_center(target: Array, center: Array) -> Array:
    """Return (outputs, rows) `target` minus (outputs,) `center`, without a copy if that is 0."""
    return target - center[:, None] if center.any() else target
