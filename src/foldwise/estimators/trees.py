"""Gradient-boosted trees as estimators. docs/trees.md describes them."""

from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

from foldwise.data.column import Array, State
from foldwise.data.dataset import Dataset
from foldwise.data.features import Features
from foldwise.data.folds import OutOfFoldScores
from foldwise.estimators.base import Floats, TableEstimator
from foldwise.estimators.classifier import TableClassifier
from foldwise.estimators.monotone import Monotone, drop_integer_codes, parse_monotone
from foldwise.estimators.regressor import TableRegressor
from foldwise.estimators.tree_settings import (
    check_dataset,
    check_saved_model,
    parse_rounds,
    validate_settings,
)
from foldwise.model_selection.splitting import encode_groups, make_generator
from foldwise.parallel.threads import ThreadPool
from foldwise.trees.model import TreeModel
from foldwise.trees.settings import TreeSettings


@dataclass(eq=False, repr=False)
class _Parameters(TreeSettings, TableEstimator):
    _: KW_ONLY
    rounds: Literal["cv"] | int = "cv"
    monotone: Monotone = None
    cv: Any = 5
    random_state: Any = 0
    n_jobs: int | None = None


class _BoostedTrees(_Parameters):
    model_: TreeModel
    rounds_: int

    @property
    def chosen_params_(self) -> dict[str, Any]:
        """The `rounds` that refit the model without cross-validation."""
        return {"rounds": self.rounds_}

    def _fit(self, data: Dataset) -> OutOfFoldScores | None:
        from foldwise.trees.fitting import fit_trees  # loads XGBoost, which only a fit needs

        validate_settings(self)
        round_count = parse_rounds(self.rounds)
        check_dataset(data, round_count is None or data.requires_held_out)
        signs = parse_monotone(self.monotone, self.encoding_, data.family.class_count)
        data = drop_integer_codes(data, signs)
        if data.groups is not None:
            data = replace(data, groups=encode_groups(data.groups))
        weighted, random = self._apply_class_weights(data), make_generator(self.random_state)
        with ThreadPool(self.n_jobs) as pool:
            fit = fit_trees(weighted, self, round_count, signs, random, pool)
        self.model_, self.rounds_ = fit.model, fit.round_count
        data.progress(1.0)
        return fit.held_out

    def _compute_scores(self, features: Features) -> Floats:
        return self.model_.compute_scores(features, self.n_jobs, is_only_call=self.predicts_once)

    def compute_block_scores(self, numbers: Array, codes: Array) -> Floats:
        return self.model_.compute_block_scores(numbers, codes)

    def _get_state(self) -> State:
        return {"model": self.model_, "rounds": self.rounds_}

    def _set_state(self, state: State) -> None:
        self.model_, self.rounds_ = state["model"], state["rounds"]
        check_saved_model(self.model_, self.encoding_, self.family_.output_count)


@dataclass(eq=False, repr=False)
class BoostedTreesRegressor(_BoostedTrees, TableRegressor):
    """Gradient-boosted trees for a numeric target.

    Parameters
    ----------
    learning_rate : float, default=0.05
        The factor on each tree's Newton step.
    max_depth : int, default=6
        The most splits between a tree's root and a leaf, up to 32.
    min_leaf_weight : float, default=2.0
        The least sum of Hessians in a leaf. An average row has the Hessian 1 at the start.
    l2_penalty : float, default=2.0
        The penalty on the leaf values, in the same unit.
    row_fraction : float, default=0.8
        The fraction of the rows that each tree samples.
    column_fraction : float, default=0.3
        The fraction of the inputs that each split samples.
    max_bins : int, default=127
        The most intervals into which the candidate thresholds divide an input.
    pair_inputs : int, default=0
        The most ratios, products, sums and differences of two inputs that a stage adds.
    pair_stages : int, default=1
        The most stages. A stage can combine the pairs of the earlier ones.
    projection_inputs : int, default=0
        The number of random sums of two to four standardized inputs to add.
    linear_start : float, default=0.0
        The fraction of a ridge model's scores from which boosting starts, from 0 to 1.
    max_rounds : int, default=2000
        The limit on the rounds if `rounds` is "cv".
    rounds : "cv" or int, default="cv"
        The number of trees. With "cv", it minimizes the pooled validation loss, and the model is
        the average of the fold models. With a number, one model is fitted on all rows.
    monotone : dict of column to {"increasing", "decreasing"}, optional
        The numeric columns, by name or index, in which the raw score has one direction.
    cv : int, splitter or sequence of (train, validation) indices, default=5
        The folds.
    random_state : int or None, default=0
        The seed of the folds and of all sampling.
    n_jobs : int, optional
        The number of threads; by default, one per core. It does not affect the result.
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
    rounds_ : int
        The number of trees in each fold model, or in the model of all rows.
    chosen_params_ : dict
        The `rounds` that refit the model without cross-validation.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str of shape (n_features_in_,)
        Their names. It is defined only if X had column names.

    Examples
    --------
    >>> import numpy as np, foldwise as fw
    >>> X = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    >>> model = fw.BoostedTreesRegressor(rounds=100).fit(X, np.where(X[:, 0] > 0, 5.0, 2.0))
    >>> model.predict([[-0.5, 0.0], [0.5, 0.0]]).round().tolist()
    [2.0, 5.0]
    """


@dataclass(eq=False, repr=False)
class BoostedTreesClassifier(_BoostedTrees, TableClassifier):
    """Gradient-boosted trees for two or more classes. All classes share each tree.

    Parameters
    ----------
    learning_rate : float, default=0.05
        The factor on each tree's Newton step.
    max_depth : int, default=6
        The most splits between a tree's root and a leaf, up to 32.
    min_leaf_weight : float, default=2.0
        The least sum of Hessians in a leaf. An average row has the Hessian 1 at the start.
    l2_penalty : float, default=2.0
        The penalty on the leaf values, in the same unit.
    row_fraction : float, default=0.8
        The fraction of the rows that each tree samples.
    column_fraction : float, default=0.3
        The fraction of the inputs that each split samples.
    max_bins : int, default=127
        The most intervals into which the candidate thresholds divide an input.
    pair_inputs : int, default=0
        The most ratios, products, sums and differences of two inputs that a stage adds.
    pair_stages : int, default=1
        The most stages. A stage can combine the pairs of the earlier ones.
    projection_inputs : int, default=0
        The number of random sums of two to four standardized inputs to add.
    linear_start : float, default=0.0
        The fraction of a ridge model's scores from which boosting starts, from 0 to 1.
    max_rounds : int, default=2000
        The limit on the rounds if `rounds` is "cv".
    rounds : "cv" or int, default="cv"
        The number of trees. With "cv", it minimizes the pooled validation loss, and the model is
        the average of the fold models. With a number, one model is fitted on all rows.
    monotone : dict of column to {"increasing", "decreasing"}, optional
        The numeric columns, by name or index, in which the raw score has one direction.
    cv : int, splitter or sequence of (train, validation) indices, default=5
        The folds.
    random_state : int or None, default=0
        The seed of the folds and of all sampling.
    n_jobs : int, optional
        The number of threads; by default, one per core. It does not affect the result.
    class_weight : "balanced" or dict of class label to float, optional
        Factors on the row weights, in the fit and in its cross-validation.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    threshold_ : float
        With two classes, the probability above which `predict` gives `classes_[1]`.
    rounds_ : int
        The number of trees in each fold model, or in the model of all rows.
    chosen_params_ : dict
        The `rounds` that refit the model without cross-validation.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str of shape (n_features_in_,)
        Their names. It is defined only if X had column names.

    Examples
    --------
    >>> import numpy as np, foldwise as fw
    >>> X = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    >>> y = np.where(X[:, 0] > X[:, 1], "below", "above")
    >>> model = fw.BoostedTreesClassifier(rounds=50, pair_inputs=2).fit(X, y)
    >>> model.predict([[0.4, 0.6], [0.6, 0.4]]).tolist()
    ['above', 'below']
    """

    _: KW_ONLY
    class_weight: Literal["balanced"] | Mapping[Hashable, float] | None = None
