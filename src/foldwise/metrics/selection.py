"""Select one of several candidates from their out-of-fold losses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foldwise.metrics.crossval import CrossValidationDesign
from foldwise.metrics.interval import Floats
from foldwise.metrics.sampling_design import SamplingDesign


class CandidateRanking(NamedTuple):
    """Indices of candidates."""

    best: int  # of the lowest mean loss
    simplest: int  # the first within one paired standard error of `best`


def rank_candidates(
    candidate_losses: Sequence[Floats], sampling: SamplingDesign
) -> CandidateRanking:
    """Candidates are in order of complexity, with the baseline first."""
    risks = np.array([sampling.compute_mean(losses) for losses in candidate_losses])
    # The losses of exact fits differ only by rounding error, which must not affect the selection.
    tolerance = 1e-12 * risks[0]
    best = int(np.argmax(risks <= risks.min() + tolerance))
    is_close = [
        not has_lead(candidate_losses[best] + tolerance, losses, sampling, 1)
        for losses in candidate_losses
    ]
    return CandidateRanking(best, is_close.index(True))


def has_lead(losses: Floats, other_losses: Floats, sampling: SamplingDesign, margin: float) -> bool:
    """Return whether `losses` are lower by more than `margin` paired standard errors."""
    differences = other_losses - losses
    limit = margin * sampling.compute_standard_error(differences)
    return sampling.compute_mean(differences) > limit + 1e-12 * sampling.compute_mean(other_losses)


def select_by_other_folds(
    variant_losses: Sequence[Floats], design: CrossValidationDesign
) -> Floats:
    """Return (entries,) losses: in each fold, those of the variant that is best on the others.

    The best variant's own losses are optimistic, which would favour it over an ensemble.
    """
    losses, folds = np.array(variant_losses), design.fold_indices
    sums = np.array(
        [np.bincount(folds, design.sampling.normalized_weights * row) for row in losses]
    )
    totals = sums.sum(axis=1, keepdims=True)
    selected = (totals - sums if folds.any() else totals).argmin(axis=0)
    return losses[selected[folds], np.arange(len(folds))]
