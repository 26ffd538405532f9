"""The fit of an additive model: main effects, then rounds of interactions, then the smoothing."""

from copy import copy
from dataclasses import dataclass

import numpy as np

from foldwise.additive.axes import SplineAxis, combine
from foldwise.additive.binning import FeatureBases
from foldwise.additive.design import Pair
from foldwise.additive.interactions import add_best_pairs, score_pairs
from foldwise.additive.model import AdditiveModel, AdditiveTerm
from foldwise.additive.monotone import MonotoneConstraint
from foldwise.additive.passes import BinnedRows
from foldwise.additive.state import FitState
from foldwise.data.column import Array
from foldwise.data.dataset import Dataset
from foldwise.data.folds import summarize_blocks
from foldwise.errors import FoldwiseError

# Each round's total of interactions, and the log Bayes factor that a pair needs. The second round
# screens what the first leaves, and pays where many weak pairs add up.
_ROUNDS = ((8, 2.0), (40, 0.0))
_MAIN_UPDATE_COUNT, _PAIR_UPDATE_COUNT, _TALL_UPDATE_COUNT = 6, 3, 2
_SMOOTHING_STEP, _MAX_SMOOTHING_STEPS = 3.0, 4
_MIN_GAIN = 1.0  # in the total validation loss, as a multiple of one row's
_SECANT_FRACTION = 0.2  # of the training range, over which the outer slopes are measured


@dataclass(frozen=True)
class Settings:
    """What to fit. None is selected by cross-validation."""

    interactions: int | list[Pair] | None  # a maximum count, or pairs of feature indices
    smoothing: float | None
    signs: Array  # (numeric features,) 1 for increasing, −1 for decreasing, and otherwise 0
    n_jobs: int | None


@dataclass(frozen=True, eq=False)
class AdditiveFit:
    """The solutions of the folds, and last that of all rows."""

    state: FitState
    bases: FeatureBases
    signs: Array
    interaction_count: int  # the value of `interactions` that repeats the fit

    def extract_model(self, fit: int) -> AdditiveModel:
        state, axis_indices, terms = self.state, dict[int, int](), []
        curvature = state.curvature.diagonal[fit] + state.penalties[fit]
        coefficients = state.coefficients[fit].copy()
        for constraint in state.constraints:
            span = np.s_[:, constraint.span]
            coefficients[span] = constraint.project(coefficients[span], curvature[span])
        coefficients *= self.bases.target_scales
        for index in np.flatnonzero(state.is_used[fit])[1:]:
            pair = state.pairs[index]
            first, second = (state.marginals[marginal] for marginal in pair)
            shape = len(coefficients), len(first.kinds), len(second.kinds)
            table = first.to_axis @ coefficients[:, state.design.spans[index]].reshape(shape)
            if second.is_identity:  # its mean moves to the intercept, and an unseen level gets 0
                means = table[..., 1:] @ self.bases.sample.frequencies[second.axis.feature]
                table[..., 1:] -= means[..., None]
                coefficients[:, :1] += means
            else:
                table = table @ second.to_axis.T
            axes = tuple(axis_indices.setdefault(m, len(axis_indices)) for m in pair if m)
            table, slopes = table if pair[0] else table[:, 0], None
            if not pair[0] and isinstance(axis := second.axis, SplineAxis):
                if sign := self.signs[axis.feature]:  # the projection is exact up to rounding
                    table = sign * np.maximum.accumulate(sign * table, axis=1)
                slopes = _compute_outer_slopes(axis, table)
                slopes = sign * np.maximum(sign * slopes, 0) if sign else slopes
            terms.append(AdditiveTerm(axes, table, slopes))
        model_axes = tuple(state.marginals[marginal].axis for marginal in axis_indices)
        return AdditiveModel(coefficients[:, 0].copy(), model_axes, tuple(terms))


def fit_additive(data: Dataset, settings: Settings) -> AdditiveFit:
    """Fit on each of `data.get_folds()`, and on all rows."""
    bases = FeatureBases.from_dataset(data, has_interactions=settings.interactions not in (0, []))
    state = _fit_intercepts(bases.bin_dataset(data), bases, settings)
    if not bases.feature_indices:
        return AdditiveFit(state, bases, settings.signs, 0)
    signs = dict(enumerate(settings.signs.tolist()))
    main_signs = {m: signs.get(feature, 0) for m, feature in enumerate(bases.feature_indices, 1)}
    _fit_main_effects(state, main_signs)
    if isinstance(settings.interactions, list):
        _fit_listed_pairs(state, bases, settings.interactions)
        interaction_count = len(settings.interactions)
    else:
        eligible = [
            m for m, sign in main_signs.items() if not (sign or bases.marginals[m].is_identity)
        ]
        state, interaction_count = _select_interactions(state, eligible, settings.interactions)
    state = _select_smoothing(state, settings.smoothing)
    return AdditiveFit(state, bases, settings.signs, interaction_count)


def _fit_intercepts(data: Dataset, bases: FeatureBases, settings: Settings) -> FitState:
    folds = data.get_folds()
    train = np.vstack([folds.train, np.ones(folds.block_count, bool)])
    valid = np.vstack([folds.valid, np.zeros(folds.block_count, bool)])
    row_counts, weights, *sums = data.map_reduce(_summarize_target) @ train.T
    if not weights.all():
        raise FoldwiseError("A fold trains only on rows of weight zero. Remove those rows.")
    # A class that a fold lacks counts as half a row, which keeps its loss finite.
    margins = np.where(np.array(sums) > 0, 0, 0.5 / row_counts).T
    intercepts = data.family.fit_intercept_only((sums / weights).T, margins)
    n_jobs = 1 if data.partitioned else settings.n_jobs  # partitions run in parallel already
    rows = BinnedRows(data, weights[-1] / row_counts[-1], train, valid, n_jobs)
    return FitState(rows, bases.marginals, intercepts, row_counts)


def _summarize_target(data: Dataset) -> Array:
    folds, family = data.get_folds(), data.family
    blocks = folds.block_indices, folds.block_count
    statistics = family.compute_target_statistics(data.target)
    totals = summarize_blocks(statistics, data.weights, *blocks, family.class_count)
    if data.weights is not None:
        totals[0] = np.bincount(folds.block_indices, data.weights > 0, folds.block_count)
    return totals


def _fit_main_effects(state: FitState, signs: dict[int, int]) -> None:
    # At first, the terms together have about the variance of one row's working response.
    row_weights = state.curvature.diagonal[:, :, 0].mean(axis=1) / state.row_counts
    variances = np.outer(1 / np.maximum(row_weights, 1e-30), np.full(len(signs), 1 / len(signs)))
    state.add_terms([(0, marginal) for marginal in signs], variances > 0, variances)
    state.constraints = [
        MonotoneConstraint(
            state.design.spans[m], sign * np.diff(state.marginals[m].to_axis, axis=0)
        )
        for m, sign in signs.items()
        if sign
    ]
    state.optimize(_TALL_UPDATE_COUNT if _is_tall(state) else _MAIN_UPDATE_COUNT)


def _fit_listed_pairs(state: FitState, bases: FeatureBases, feature_pairs: list[Pair]) -> None:
    """A pair with a constant feature is omitted."""
    start = 1 + len(bases.feature_indices)
    marginals = {feature: index for index, feature in enumerate(bases.feature_indices, start)}
    if pairs := [
        (marginals[a], marginals[b]) for a, b in feature_pairs if {a, b} <= marginals.keys()
    ]:
        variances = score_pairs(state, pairs)[1]
        state.add_terms(pairs, variances > 0, variances)
        state.optimize(_MAIN_UPDATE_COUNT)


def _select_interactions(
    state: FitState, eligible: list[int], max_count: int | None
) -> tuple[FitState, int]:
    """Add rounds of pairs, up to `max_count` or else while the validation loss falls."""
    selected_count = 0
    for round_index, (count, min_factor) in enumerate(_ROUNDS, 1):
        if max_count is not None:
            count = max_count if round_index == len(_ROUNDS) else min(count, max_count)
        extended = copy(state)
        if count > selected_count and add_best_pairs(extended, eligible, count, min_factor):
            extended.optimize(_PAIR_UPDATE_COUNT)
        if max_count is None and not _is_better(extended, state):
            break
        state, selected_count = extended, count
    return state, selected_count


def _select_smoothing(state: FitState, smoothing: float | None) -> FitState:
    """Move the factor on all penalties from 1, while the validation loss falls."""
    if smoothing is not None:
        return state if smoothing == 1 else state.with_smoothing(smoothing)
    if _is_tall(state):
        return state
    for factor in (1 / _SMOOTHING_STEP, _SMOOTHING_STEP):
        for _ in range(_MAX_SMOOTHING_STEPS):
            if not _is_better(trial := state.with_smoothing(factor * state.smoothing), state):
                break
            state = trial
        if state.smoothing != 1:
            break
    return state


def _is_tall(state: FitState) -> bool:
    partitioned = state.rows.data.partitioned
    return partitioned is not None and partitioned.is_tall(state.coefficients[0].size)


def _is_better(trial: FitState, current: FitState) -> bool:
    """Half the folds must agree, as one outlier can dominate the total validation loss."""
    losses = current.curvature.validation_loss[:-1]
    gains = losses - trial.curvature.validation_loss[:-1]
    threshold = _MIN_GAIN * losses.sum() / current.row_counts[-1]
    return bool(gains.sum() > threshold and 2 * np.sum(gains > 0) >= len(gains))


def _compute_outer_slopes(axis: SplineAxis, coefficients: Array) -> Array:
    """Return the (outputs, 2) slopes of secants. The tangents would depend on very few rows."""
    low, high = axis.knots[[0, -1]]
    width = _SECANT_FRACTION * high - _SECANT_FRACTION * low
    values = combine(coefficients, axis.evaluate(np.array([low, low + width, high - width, high])))
    return np.diff(values)[:, ::2] / width
