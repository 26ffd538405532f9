"""The training arrays with each fold's row indices, and the per-fold scaling of the target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldwise.compute import Array
from foldwise.errors import FoldwiseError
from foldwise.losses import LogLinkFamily, OffsetFamily


@dataclass(frozen=True, eq=False)
class TrainingData:
    inputs: Array  # (rows, inputs); its dtype is that of the whole computation
    target: Array  # (outputs, rows), then any row of offsets; or (1, rows) class indices
    weights: Array  # (rows,)
    train_rows: Sequence[Array]  # row indices, per fold
    valid_rows: Sequence[Array] = ()  # likewise, or empty

    def __post_init__(self) -> None:
        if not all(self.weights[rows].any() for rows in self.train_rows):
            raise FoldwiseError(
                "A fold trains only on rows of weight zero. Remove the rows with sample_weight 0."
            )
        if self.valid_rows and not any(self.weights[rows].any() for rows in self.valid_rows):
            raise FoldwiseError(
                "Every validation row has weight zero. Remove the rows with sample_weight 0."
            )

    def pad_rows(self, fold_rows: Sequence[Array], length: int) -> tuple[Array, Array]:
        """Return (folds, length) row indices and weights. Padding repeats rows with weight 0."""
        indices = np.array([np.resize(rows, length) for rows in fold_rows], np.int32)
        is_valid = np.arange(length) < np.array([[len(rows)] for rows in fold_rows])
        return indices, self.weights[indices] * is_valid


@dataclass(frozen=True, eq=False)
class TargetScaler:
    """A fold's score is center + scale · (the output of its network)."""

    centers: Array  # (folds, outputs, 1)
    scales: Array  # (folds, outputs, 1)
    gradient_factors: Array | None = None  # (folds, outputs, 1), only with the log link

    @property
    def has_log_link(self) -> bool:
        return self.gradient_factors is not None

    @classmethod
    def create_identity(cls, fold_count: int, output_count: int) -> Self:
        return cls(np.zeros((fold_count, output_count, 1)), np.ones((fold_count, output_count, 1)))

    @classmethod
    def from_data(cls, data: TrainingData) -> Self:
        """Standardise by the weighted mean and standard deviation of each fold's training rows.

        Statistics of all rows would leak the mean of a fold's validation targets.
        """
        scaler = cls.create_identity(len(data.train_rows), len(data.target))
        for fold, rows in enumerate(data.train_rows):
            target, weights = data.target[:, rows], data.weights[rows, None]
            weights = weights / weights.sum()
            scaler.centers[fold] = target @ weights
            scaler.scales[fold] = np.sqrt((target - scaler.centers[fold]) ** 2 @ weights)
        return scaler

    @classmethod
    def from_log_link(cls, data: TrainingData, family: LogLinkFamily, *, is_identity: bool) -> Self:
        """Center on each fold's intercept-only fit, and make the mean curvature there 1.

        Like standardisation in least squares, this makes training independent of the target's unit.
        """
        scaler = cls.create_identity(len(data.train_rows), family.output_count)
        factors = scaler.scales.copy()
        y, offset = scaler._split_offset(data.target)
        offset_family = OffsetFamily(family.output_count, base=family)
        statistics = offset_family.compute_target_statistics(np.vstack([y, offset]))
        # For a fold whose training targets are all 0.
        margin = statistics.mean(axis=1) / len(offset) ** 2 + np.finfo(np.float32).tiny
        for fold, rows in enumerate(() if is_identity else data.train_rows):
            weights = data.weights[rows] / data.weights[rows].sum()
            center = offset_family.fit_intercept_only(statistics[:, rows] @ weights, margin)[
                :, None
            ]
            curvatures = family.compute_fisher_weights(center + offset[rows]) @ weights
            scaler.centers[fold], factors[fold] = center, 1 / curvatures[:, None]
        return replace(scaler, gradient_factors=factors)

    def transform(self, target: Array) -> Array:
        """Return each fold's target for `get_training_family`, or one for all if they are equal."""
        if self.gradient_factors is not None:
            y, offset = self._split_offset(target)
            return np.hstack(np.broadcast_arrays(y, self.centers + offset, self.gradient_factors))
        if not self.centers.any() and (self.scales == 1).all():
            return target[None]
        return (target - self.centers) / np.where(self.scales > 0, self.scales, np.inf)

    def select_fold(self, fold: int) -> Self:
        arrays = self.centers, self.scales, self.gradient_factors
        return type(self)(*(array[fold : fold + 1] for array in arrays if array is not None))

    def _split_offset(self, target: Array) -> tuple[Array, Array]:
        """Return y, and the (rows,) offset or zeros."""
        y, offset = np.split(target, [self.centers.shape[1]])
        return y, offset.sum(axis=0)
