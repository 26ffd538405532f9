"""The weighted average of several models, and its weights from out-of-fold scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Self

import numpy as np

from foldwise.data.column import Array
from foldwise.data.dataset import Dataset
from foldwise.data.features import Features
from foldwise.data.folds import OutOfFoldScores, Scorer
from foldwise.losses import Family
from foldwise.losses.families import compute_log_probabilities
from foldwise.metrics.interval import Floats, Indices

GREEDY_STEP_COUNT = 20
MAX_ENTRY_COUNT = 100_000  # more out-of-fold rows would hardly change the weights
MAX_FOLD_COUNT = 20  # above it, consecutive folds share their weights
# Both priors are in units of the log likelihood, so they fade as the rows grow.
CONCENTRATION_PENALTY = 4.0  # on the sum of squared weights
SHARPNESS_PENALTY = 100.0  # on (sharpness − 1)² / 2
MIN_SHARPNESS, MAX_SHARPNESS = 0.5, 2.0
_NEWTON_STEP_COUNT = 3


@dataclass(frozen=True, eq=False)
class Blend:
    """mean = Σ weight · member's mean, where the mean of a class is its probability.

    The raw score of a classifier is then multiplied by `sharpness`, the inverse temperature.
    """

    family: Family
    member_families: Sequence[Family]  # least squares may average models with the log link
    weights: Floats  # (members,) non-negative, with the sum 1
    sharpness: float = 1.0

    @property
    def is_valid(self) -> bool:
        """Whether the weights are a distribution over members with the ensemble's outputs."""
        shapes = {(f.class_count, f.output_count) for f in (self.family, *self.member_families)}
        return (
            len(shapes) == 1
            and len(self.weights) == len(self.member_families)
            and bool((self.weights >= 0).all())
            and math.isclose(self.weights.sum(), 1, rel_tol=1e-6)
            and 0 < self.sharpness < math.inf
        )

    def drop_unused_members(self) -> Self:
        indices = np.flatnonzero(self.weights).tolist()
        families = [self.member_families[index] for index in indices]
        return replace(self, member_families=families, weights=self.weights[indices])

    def combine_scores(self, member_scores: Sequence[Array]) -> Array:
        """Return the raw scores, from each member's. All are (outputs, rows). This is traceable."""
        pairs = list(zip(self.weights.tolist(), member_scores, strict=True))
        if self.family.is_least_squares:
            means = (
                weight * family.compute_mean(scores)
                for (weight, scores), family in zip(pairs, self.member_families, strict=True)
            )
            return reduce(np.add, means)
        # Averaging in logarithms keeps a score finite where its probability underflows.
        log_means = reduce(
            np.logaddexp,
            (np.log(w) + _compute_log_means(self.family, scores) for w, scores in pairs if w),
        )
        is_binary = self.family.class_count == 2
        return self.sharpness * (log_means[1:] - log_means[:1] if is_binary else log_means)


def fit_blend(
    data: Dataset, member_families: Sequence[Family], held_out: Sequence[OutOfFoldScores]
) -> Blend:
    """Return the blend that is fitted to all out-of-fold entries."""
    entries = np.arange(len(held_out[0].row_indices))
    return _fit_entries(data, member_families, held_out, entries)


def fit_fold_blends(
    data: Dataset, member_families: Sequence[Family], held_out: Sequence[OutOfFoldScores]
) -> list[tuple[Indices, Blend]]:
    """Return each fold's entries, with the blend that is fitted to the other rows' entries."""
    rows, folds = held_out[0].row_indices, held_out[0].fold_indices
    if (fold_count := folds.max() + 1) == 1:  # one validation set, which is halved
        folds = np.arange(len(rows)) * 2 // len(rows)
    elif fold_count > MAX_FOLD_COUNT:
        folds = folds * MAX_FOLD_COUNT // fold_count
    blends = []
    for fold in np.unique(folds):
        entries = np.flatnonzero(folds == fold)
        other_entries = np.flatnonzero(~np.isin(rows, rows[entries]))
        blends.append((entries, _fit_entries(data, member_families, held_out, other_entries)))
    return blends


def combine_held_out(
    blends: Sequence[tuple[Indices, Blend]], held_out: Sequence[OutOfFoldScores]
) -> OutOfFoldScores:
    """Return the ensemble's out-of-fold scores, from the result of `fit_fold_blends`."""
    first = held_out[0]
    scores, blends_by_fold = np.empty_like(first.scores), dict[int, Blend]()
    for entries, blend in blends:
        scores[:, entries] = blend.combine_scores([h.scores[:, entries] for h in held_out])
        blends_by_fold |= dict.fromkeys(np.unique(first.fold_indices[entries]).tolist(), blend)
    used = np.flatnonzero(sum(blend.weights for _, blend in blends)).tolist()
    scorers: list[Scorer] = []
    for fold in range(min(len(held_out[index].scorers) for index in used)):
        blend = blends_by_fold.get(fold, blends[0][1])  # a sample may have no row of a fold
        members = [held_out[index].scorers[fold] for index in used if blend.weights[index]]
        scorers.append(partial(_score_members, blend.drop_unused_members(), members))
    return replace(first, scores=scores, scorers=scorers)


def select_weights(
    family: Family, means: Floats, target: Floats, row_weights: Floats, penalty: float
) -> Floats:
    """Return (members,) weights by greedy forward selection with replacement (Caruana, 2004).

    Each step adds the member that minimises mean loss + `penalty` · dispersion · Σ weight².
    `means` is (members, outputs, entries); for classes, the probability of the true class.
    """

    def compute_risks(means: Floats) -> Floats:
        if family.is_classification:
            return -np.log(means[:, 0]) @ row_weights
        return family.compute_loss(family.link.compute_scores(means), target)[:, 0] @ row_weights

    if not family.is_classification:  # the dispersion is the least mean deviance
        penalty *= 2 * compute_risks(means).min()
    counts, total, steps = np.zeros(len(means)), np.zeros(means.shape[1:]), []
    for size in range(1, GREEDY_STEP_COUNT + 1):
        concentrations = (counts @ counts + 2 * counts + 1) / size**2
        objectives = compute_risks((total + means) / size) + penalty * concentrations
        member = objectives.argmin()
        counts[member] += 1
        total += means[member]
        steps.append((objectives[member], counts / size))
    return min(steps, key=lambda step: step[0])[1]


def fit_sharpness(
    family: Family, scores: Floats, target: Floats, row_weights: Floats, penalty: float
) -> float:
    """Return the s that minimises mean loss(s · scores) + `penalty` · (s − 1)² / 2."""
    sharpness = 1.0
    for _ in range(_NEWTON_STEP_COUNT):
        gradients, hessian = family.compute_derivatives(sharpness * scores, target)
        gradient = (gradients * scores).sum(axis=0) @ row_weights + penalty * (sharpness - 1)
        curvature = (hessian.multiply(scores) * scores).sum(axis=0) @ row_weights + penalty
        sharpness = float(np.clip(sharpness - gradient / curvature, MIN_SHARPNESS, MAX_SHARPNESS))
    return sharpness


def _fit_entries(
    data: Dataset,
    member_families: Sequence[Family],
    held_out: Sequence[OutOfFoldScores],
    entries: Indices,
) -> Blend:
    family, rows = data.family, held_out[0].row_indices
    if data.weights is not None:
        entries = entries[data.weights[rows[entries]] > 0]
    if not len(entries):
        return Blend(family, member_families, np.full(len(held_out), 1 / len(held_out)))
    if len(entries) > MAX_ENTRY_COUNT:
        entries = np.sort(np.random.default_rng(0).choice(entries, MAX_ENTRY_COUNT, replace=False))
    target, scores = data.target[:, rows[entries]], [h.scores[:, entries] for h in held_out]
    row_weights = np.ones(len(entries)) if data.weights is None else data.weights[rows[entries]]
    row_weights = row_weights / row_weights.sum()
    inverse_row_count = float(row_weights @ row_weights)  # of Kish's effective sample size

    if family.is_classification:
        means = np.exp([-family.compute_loss(member, target) for member in scores])
    else:
        means = np.array([f.compute_mean(s) for f, s in zip(member_families, scores, strict=True)])
    if not family.is_least_squares:
        means = np.maximum(means, 1e-100)  # so that every loss is finite
    penalty = CONCENTRATION_PENALTY * inverse_row_count
    blend = Blend(
        family, member_families, select_weights(family, means, target, row_weights, penalty)
    )
    if not family.is_classification:
        return blend
    penalty = SHARPNESS_PENALTY * inverse_row_count
    combined = blend.combine_scores(scores)
    return replace(blend, sharpness=fit_sharpness(family, combined, target, row_weights, penalty))


def _compute_log_means(family: Family, scores: Array) -> Array:
    """Return the (classes, rows) log probabilities. With the log link, the scores are log means."""
    return compute_log_probabilities(scores) if family.is_classification else scores


def _score_members(blend: Blend, scorers: Sequence[Scorer], features: Features) -> Floats:
    return blend.combine_scores([score(features) for score in scorers])
