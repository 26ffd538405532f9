"""Extremely randomised trees, as members of the ensemble. docs/trees.md describes them."""

import threading
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from foldwise.data.column import Array, State
from foldwise.data.dataset import Dataset
from foldwise.data.features import Features
from foldwise.data.folds import OutOfFoldScores
from foldwise.estimators.base import Floats, TableEstimator
from foldwise.estimators.classifier import TableClassifier
from foldwise.estimators.regressor import TableRegressor
from foldwise.estimators.tree_settings import check_dataset, check_saved_model
from foldwise.losses import Family
from foldwise.model_selection.splitting import encode_groups, make_generator
from foldwise.parallel.threads import ThreadPool
from foldwise.trees.model import TreeModel


@dataclass(eq=False, repr=False)
class _Parameters(TableEstimator):
    tree_count: int = 200  # of the final model, which the folds share
    cv: Any = 5
    random_state: Any = 0
    n_jobs: int | None = None


class _RandomizedTrees(_Parameters):
    model_: TreeModel  # of the mean

    @property
    def chosen_params_(self) -> dict[str, Any]:
        """Empty, as cross-validation selects nothing."""
        return {}

    def _fit(self, data: Dataset) -> OutOfFoldScores | None:
        from foldwise.trees.randomized import fit_randomized_forest  # loads scikit-learn

        check_dataset(data, data.requires_held_out)
        if data.groups is not None:
            data = replace(data, groups=encode_groups(data.groups))
        folds = data.get_folds() if data.requires_held_out else None
        train_rows = list(map(folds.get_train_indices, range(len(folds)))) if folds else []
        jobs = [(rows, -(-self.tree_count // len(train_rows))) for rows in train_rows]
        # The fold models form the average, unless some rows are in no training fold.
        if needs_refit := not (folds and folds.train.any(axis=0).all()):
            jobs.append((np.arange(data.row_count), self.tree_count))
        seeds = make_generator(self.random_state).integers(2**31, size=len(jobs)).tolist()
        caller = threading.current_thread()

        def fit_job(index: int) -> Any:
            def check_progress() -> None:
                if threading.current_thread() is caller:  # the callback need not be thread-safe
                    data.progress(index / len(jobs))

            return fit_randomized_forest(data, *jobs[index], seeds[index], check_progress)

        with ThreadPool(self.n_jobs) as pool:
            members = pool.map(fit_job, range(len(jobs)))
        self.model_ = TreeModel(tuple(members[-1:] if needs_refit else members), False)
        data.progress(1.0)
        if not folds:
            return None
        models = [TreeModel((member,), False) for member in members[: len(folds)]]
        scorers = [partial(_score_features, data.family, model) for model in models]
        return OutOfFoldScores.from_scorers(folds, data.features, scorers)

    def _compute_scores(self, features: Features) -> Floats:
        options: dict[str, Any] = {"n_jobs": self.n_jobs, "is_only_call": self.predicts_once}
        return _score_features(self.family_, self.model_, features, **options)

    def compute_block_scores(self, numbers: Array, codes: Array) -> Floats:
        return self.family_.link.compute_scores(self.model_.compute_block_scores(numbers, codes))

    def _get_state(self) -> State:
        return {"model": self.model_}

    def _set_state(self, state: State) -> None:
        self.model_ = state["model"]
        check_saved_model(self.model_, self.encoding_, self.family_.output_count)


@dataclass(eq=False, repr=False)
class RandomizedTreesRegressor(_RandomizedTrees, TableRegressor):
    """The mean of extremely randomised trees. With the log link, it takes no offset."""


@dataclass(eq=False, repr=False)
class RandomizedTreesClassifier(_RandomizedTrees, TableClassifier):
    """The mean class frequencies in the leaves of extremely randomised trees."""


def _score_features(family: Family, model: TreeModel, features: Features, **options: Any) -> Floats:
    return family.link.compute_scores(model.compute_scores(features, **options))
