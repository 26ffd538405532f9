"""How much the loss of a row depends on which fold's model scores it.

The folds share their training rows, so their losses are correlated, but only through the part of a
loss that depends on the training set. One more prediction for each of a sample of rows measures it.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from foldwise.data.folds import Folds
from foldwise.metrics.interval import Floats, Indices
from foldwise.metrics.sampling_design import SamplingDesign

MAX_SAMPLE_SIZE = 1000


class InstabilitySample(NamedTuple):
    """Out-of-fold entries that a second model scores: that of a fold which trained on them."""

    entries: Indices  # (size,) ascending indices into `Folds.entries`
    row_indices: Indices  # (size,)
    training_folds: Indices  # (size,)

    @classmethod
    def from_folds(cls, folds: Folds, weights: Floats) -> Self | None:
        """Sample the entries whose (entries,) `weights` are positive, with a fixed seed.

        Return None unless an adjacent fold trains on each of them, as in K-fold and leave-one-out.
        """
        entries = np.flatnonzero(weights)
        if len(entries) > MAX_SAMPLE_SIZE:
            entries = np.sort(np.random.default_rng(0).choice(entries, MAX_SAMPLE_SIZE, False))
        row_indices, fold_indices = (indices[entries] for indices in folds.entries)
        blocks, next_folds = folds.block_indices[row_indices], (fold_indices + 1) % len(folds)
        # An AUC ranks within folds, so one model must score all sampled entries of a fold.
        uses_previous = np.isin(fold_indices, fold_indices[~folds.train[next_folds, blocks]])
        training_folds = np.where(uses_previous, (fold_indices - 1) % len(folds), next_folds)
        if not folds.train[training_folds, blocks].all():
            return None
        return cls(entries, row_indices, training_folds)

    def get_rows(self, fold: int) -> Indices:
        """Return the indices of the rows that the model of `fold` must score."""
        return self.row_indices[self.training_folds == fold]

    def restore_order(self, predictions: list[Floats]) -> Floats:
        """Merge the folds' predictions for `get_rows`, in the order of `entries`."""
        return np.concatenate(predictions)[np.argsort(np.argsort(self.training_folds, stable=True))]


class Instability(NamedTuple):
    """Sums over each cluster of an `InstabilitySample`.

    A gap is an entry's out-of-fold loss minus its loss under a model that trained on it.
    `np.array(instability)` has shape (3, clusters), and `Instability(*array)` restores it.
    """

    weights: Floats  # (clusters,) Σ w, with a total of 1
    losses: Floats  # (clusters,) Σ w · out-of-fold loss
    gaps: Floats  # (clusters,) Σ w · gap

    @classmethod
    def from_losses(cls, losses: Floats, training_losses: Floats, sampling: SamplingDesign) -> Self:
        """Build from the two (size,) losses of a sample, whose design is `sampling`."""
        sums = map(sampling.sum_by_cluster, (losses, losses - training_losses))
        is_sampled = sampling.cluster_weights > 0
        return cls(*(values[is_sampled] for values in (sampling.cluster_weights, *sums)))

    def subtract(self, other: Self) -> Self:
        """Return the instability of the difference of two models' losses on one sample."""
        return self._replace(losses=self.losses - other.losses, gaps=self.gaps - other.gaps)

    def compute_variance_ratio(self) -> float:
        """Return var(gap) / var(loss). It is 1 for a model that interpolates its training rows."""
        gap_variance, loss_variance = (
            float(np.square(sums - self.weights * sums.sum()).sum())
            for sums in (self.gaps, self.losses)
        )
        return gap_variance / loss_variance if loss_variance else math.inf
