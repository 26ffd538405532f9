"""Boosting of all folds together, stopped on their pooled validation loss."""

import math
import threading
import time
from dataclasses import dataclass, replace
from operator import methodcaller

import numpy as np

from foldwise.data.column import Array
from foldwise.data.dataset import Dataset, scale_progress
from foldwise.data.folds import OutOfFoldScores
from foldwise.losses.links import LogLink
from foldwise.parallel.threads import ThreadPool
from foldwise.trees.booster import Booster
from foldwise.trees.model import BoostedForest, TreeModel
from foldwise.trees.settings import TreeSettings

_MAX_STEP_ROUNDS = 10  # between two evaluations of the loss, the progress and the deadline
_STEP_CELL_COUNT = 1_000_000  # rounds × rows × features; a larger table takes shorter steps
# Boosting stops when the last fifth of the rounds, and at least 1 / learning_rate of them, lowered
# the loss by less than this fraction.
_TOLERANCE, _WINDOW_FRACTION = 1e-3, 0.2
_CONVERSION_COST = 0.15  # of a tree to arrays, relative to growing it


@dataclass(frozen=True)
class TreeFit:
    model: TreeModel
    round_count: int
    held_out: OutOfFoldScores | None


def fit_trees(
    data: Dataset,
    settings: TreeSettings,
    round_count: int | None,
    signs: Array,
    random: np.random.Generator,
    pool: ThreadPool,
) -> TreeFit:
    """Fit `round_count` rounds, or cross-validate their number if it is None."""
    has_log_link = isinstance(data.family.link, LogLink)
    refit_seed, held_out, refit_start = int(random.integers(2**31)), None, 0.0
    if round_count is None or data.requires_held_out:
        folds = data.get_folds()
        # The fold models form the average, unless some rows are in no training fold.
        needs_refit = round_count is not None or not folds.train.any(axis=0).all()
        work = folds.training_sizes.sum()
        refit_start = work / (work + needs_refit * data.row_count)
        fold_data = _select_stage(data, 0, refit_start)
        seeds = random.integers(2**31, size=len(folds)).tolist()
        caller = threading.current_thread()

        def create_booster(fold: int) -> Booster:
            if threading.current_thread() is caller:  # the callback need not be thread-safe
                data.progress(0.0)
            rows = folds.get_train_indices(fold), folds.get_validation_indices(fold)
            return Booster(data, *rows, settings, signs, seeds[fold])

        boosters = pool.map(create_booster, range(len(folds)))
        members, fold_rounds, scores = _run_boosters(
            boosters, fold_data, settings, round_count, pool
        )
        scorers = [TreeModel((member,), has_log_link).compute_scores for member in members]
        held_out = OutOfFoldScores(*folds.entries, scores, scorers)
        if not needs_refit:
            return TreeFit(TreeModel(members, has_log_link), fold_rounds, held_out)
        round_count = fold_rounds if round_count is None else round_count
    rows = np.arange(data.row_count)
    booster = Booster(data, rows, rows[:0], settings, signs, refit_seed)
    members, round_count, _ = _run_boosters(
        [booster], _select_stage(data, refit_start, 1), settings, round_count, pool
    )
    return TreeFit(TreeModel(members, has_log_link), round_count, held_out)


def _select_stage(data: Dataset, start: float, end: float) -> Dataset:
    """Give a stage the range from `start` to `end` of the progress, and its share of the time."""
    deadline, now = data.deadline, time.monotonic()
    return replace(
        data,
        progress=scale_progress(data.progress, start, end),
        deadline=None if deadline is None else now + (deadline - now) * (end - start) / (1 - start),
    )


def _run_boosters(
    boosters: list[Booster],
    data: Dataset,
    settings: TreeSettings,
    round_count: int | None,
    pool: ThreadPool,
) -> tuple[tuple[BoostedForest, ...], int, Array]:
    """Return the models, their number of rounds, and their concatenated validation scores."""
    cell_count = (data.features.numbers.size + data.features.codes.size) * data.family.output_count
    min_window = math.ceil(1 / settings.learning_rate)
    step = min(1 + _STEP_CELL_COUNT // (1 + cell_count), _MAX_STEP_ROUNDS, min_window)
    limit = settings.max_rounds if round_count is None else round_count
    losses, best_loss, rounds = list[float](), math.inf, 0
    while True:
        start = time.monotonic()
        count = min(step, limit - rounds) if losses else 0

        def advance(booster: Booster, count: int = count) -> Array:
            booster.grower.add_rounds(count)
            return booster.compute_validation_scores()

        scores, rounds = np.hstack(pool.map(advance, boosters)), rounds + count
        loss = _compute_pooled_loss(data, scores) if round_count is None else -rounds
        if not losses or loss < best_loss:
            best_loss, best_rounds, best_scores = loss, rounds, scores
        losses.append(best_loss)
        data.progress(rounds / (rounds + 4 / settings.learning_rate))
        window = math.ceil(max(_WINDOW_FRACTION * rounds, min_window) / step)
        has_converged = (
            round_count is None
            and len(losses) > window
            and best_loss >= (1 - _TOLERANCE) * losses[-1 - window]
        )
        # The next step must fit before the deadline, and so must the conversion of the trees.
        reserve = (time.monotonic() - start) * (1 + _CONVERSION_COST * len(losses))
        is_late = data.deadline is not None and time.monotonic() + reserve > data.deadline
        if rounds == limit or has_converged or is_late:
            members = pool.map(methodcaller("extract_model", best_rounds), boosters)
            return tuple(members), best_rounds, best_scores


def _compute_pooled_loss(data: Dataset, scores: Array) -> float:
    rows = data.get_folds().entries[0]
    losses = data.family.compute_loss(scores, data.target[:, rows])[0]
    return float(losses.sum() if data.weights is None else losses @ data.weights[rows])
