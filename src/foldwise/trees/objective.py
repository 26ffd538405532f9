"""A family's loss on one set of training rows, as the derivatives that boosting needs."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldwise.data.column import Array
from foldwise.data.dataset import Dataset
from foldwise.data.folds import summarize_blocks
from foldwise.errors import FoldwiseError
from foldwise.losses import Family

_MAX_DIRECTIONS = 4


@dataclass(frozen=True, eq=False)
class Objective:
    """The loss as a function of (outputs, rows) sums, where score = intercept + scale · sum.

    It is normalised so that an average row has the Hessian 1 at the sum 0. So a penalty, or the
    least weight of a leaf, is a number of rows for every family and every unit of the target.
    """

    family: Family
    target: Array
    weights: Array  # (rows,)
    intercept: Array  # (outputs,)
    scale: Array  # (outputs,)

    @classmethod
    def fit(cls, family: Family, target: Array, weights: Array) -> Self:
        row_count, weights = len(weights), weights / weights.mean()
        statistics, blocks = family.compute_target_statistics(target), np.zeros(row_count, int)
        sums = summarize_blocks(statistics, weights, blocks, 1, family.class_count)[2:, 0]
        # A class or a count that these rows lack counts as half a row.
        margins = np.where(sums > 0, 0, 0.5 / row_count)
        intercept = family.fit_intercept_only(sums / row_count, margins)
        scores, scale = np.repeat(intercept[:, None], row_count, axis=1), np.ones(len(intercept))
        if family.is_least_squares:  # XGBoost has float32 sums and a fixed least gain
            scale = abs(target - scores) @ weights / row_count
            scale[scale == 0] = 1
        curvature = (family.compute_hessian_weights(scores, target) * weights).mean()
        return cls(family, target, weights / (curvature or 1), intercept, scale)

    @classmethod
    def fit_rows(cls, data: Dataset, rows: Array) -> tuple[Array, Self]:
        """Return those of `rows` whose weight is positive, and their objective."""
        weights = np.ones(data.row_count) if data.weights is None else data.weights
        if not len(rows := rows[weights[rows] > 0]):
            raise FoldwiseError("A fold trains only on rows of weight zero. Remove those rows.")
        return rows, cls.fit(data.family, data.target[:, rows], weights[rows])

    def take(self, rows: Array) -> Self:
        return replace(self, target=self.target[:, rows], weights=self.weights[rows])

    def create_zero_sums(self) -> Array:
        return np.zeros((len(self.intercept), len(self.weights)))

    def compute_scores(self, sums: Array) -> Array:
        return self.intercept[:, None] + self.scale[:, None] * sums

    def compute_loss(self, sums: Array) -> float:
        return self.family.compute_loss(self.compute_scores(sums), self.target)[0] @ self.weights

    def compute_derivatives(self, sums: Array) -> tuple[Array, Array]:
        """Return the gradients and the Hessians' diagonals, with the shape of `sums`."""
        gradients, hessian = self.family.compute_derivatives(self.compute_scores(sums), self.target)
        diagonal = hessian.diagonal - (0 if hessian.factor is None else hessian.factor**2)
        return gradients * self.weights / self.scale[:, None], diagonal * self.weights

    def sketch_derivatives(self, sums: Array, random: np.random.Generator) -> tuple[Array, Array]:
        """Return the gradients along a few directions, and the (rows,) mean Hessian.

        Many outputs are projected at random, which preserves squared norms on average.
        """
        gradients, hessians = self.compute_derivatives(sums)
        if len(gradients) > _MAX_DIRECTIONS:
            gradients = random.normal(size=(_MAX_DIRECTIONS, len(gradients))) @ gradients
        return gradients, hessians.mean(axis=0)
