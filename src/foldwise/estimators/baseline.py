"""Intercept-only models: the mean of the target, and the class frequencies."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from foldwise.data.column import Array, State
from foldwise.data.dataset import Dataset
from foldwise.data.features import Features
from foldwise.data.folds import OutOfFoldScores, summarize_blocks
from foldwise.errors import FoldwiseError
from foldwise.estimators.base import Floats, TableEstimator
from foldwise.estimators.classifier import TableClassifier
from foldwise.estimators.regressor import TableRegressor
from foldwise.linear.problem import ZERO_WEIGHT_FOLD_MESSAGE, make_empty_folds
from foldwise.losses import Family
from foldwise.preprocessing.score_components import ScoreComponent


@dataclass(eq=False, repr=False)
class _Parameters(TableEstimator):
    cv: Any = 5
    random_state: Any = 0


class _Baseline(_Parameters):
    exports_to_sql = _accepts_sparse = _has_exact_optimum = True
    _usage = "linear"
    _has_poor_score = True

    intercept_: Floats  # (outputs,) the raw score of every row

    def _fit(self, data: Dataset) -> OutOfFoldScores | None:
        folds = data.get_folds() if data.requires_held_out or data.partitioned else None
        totals = data.map_reduce(partial(_summarize_target, folds is not None))
        self.intercept_, held_out = fit_intercept_only(data.family, totals.sum(axis=1)), None
        if data.requires_held_out and folds:
            constants = np.array(
                [fit_intercept_only(data.family, totals @ train) for train in folds.train]
            )
            held_out = OutOfFoldScores.from_scores(folds, [constants.T[:, folds.entries[1]]])
            held_out = replace(held_out, scorers=[partial(_repeat_scores, c) for c in constants])
        data.progress(1.0)
        return held_out

    def _compute_scores(self, features: Features) -> Floats:
        return _repeat_scores(self.intercept_, features)

    def compute_block_scores(self, numbers: Array, codes: Array) -> Floats:
        return self.intercept_[:, None] + 0 * (numbers if len(numbers) else codes)[:1]

    @property
    def requires_background(self) -> bool:
        return False

    def split_scores(self) -> list[ScoreComponent]:
        return []

    def _get_state(self) -> State:
        return {"intercept": self.intercept_}

    def _set_state(self, state: State) -> None:
        self.intercept_ = state["intercept"]


@dataclass(eq=False, repr=False)
class BaselineRegressor(_Baseline, TableRegressor):
    """Predicts the weighted mean of the target, whatever the row.

    Parameters
    ----------
    cv : int, "loo", splitter or sequence of (train, validation) indices, default=5
        The folds, if out-of-fold scores are requested.
    random_state : int or None, default=0
        The seed of the folds.
    family : {"gaussian", "poisson", "negative_binomial", "gamma", "tweedie"}, default="gaussian"
        The distribution of the target. "gaussian" is least squares; the others have the log link.
    power : float or "cv", default=1.5
        The Tweedie variance power, between 1 and 2. "cv" selects it by out-of-fold likelihood.
    theta : float, optional
        The negative binomial's θ, in variance = μ + μ²/θ. By default it is estimated.
    exposure_weights : bool, default=False
        Whether a gamma or Tweedie target is a sum over its exposure, as a policy's claims are.
    non_negative : bool, default=False
        Whether to raise negative predictions and bounds to 0. The log link gives none.

    Attributes
    ----------
    intercept_ : ndarray of shape (n_targets,)
        The raw score of every row.
    """


class BaselineClassifier(_Baseline, TableClassifier):
    """Predicts the weighted class frequencies, whatever the row.

    Parameters
    ----------
    cv : int, "loo", splitter or sequence of (train, validation) indices, default=5
        The folds, if out-of-fold scores are requested.
    random_state : int or None, default=0
        The seed of the folds.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The raw scores of every row.
    """


def _repeat_scores(constant: Floats, features: Features) -> Floats:
    return np.repeat(constant[:, None], features.row_count, axis=1)


def _summarize_target(has_folds: bool, data: Dataset) -> Floats:
    folds = data.get_folds() if has_folds else make_empty_folds(data.row_count)
    statistics, class_count = (
        data.family.compute_target_statistics(data.target),
        data.family.class_count,
    )
    return summarize_blocks(
        statistics, data.weights, folds.block_indices, folds.block_count, class_count
    )


def fit_intercept_only(family: Family, totals: Floats) -> Floats:
    """Return the (outputs,) intercept-only fit, from one column of `summarize_blocks`."""
    row_count, total_weight, target_sums = totals[0], totals[1], totals[2:]
    if not total_weight:
        raise FoldwiseError(ZERO_WEIGHT_FOLD_MESSAGE)
    # A class that these rows lack counts as half a row, which keeps its loss finite.
    margins = np.where(target_sums > 0, 0, 0.5 / row_count)
    return family.fit_intercept_only(target_sums / total_weight, margins)
