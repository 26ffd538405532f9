"""Generalized additive models as estimators. docs/additive.md describes them."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from statistics import NormalDist
from typing import Any, Literal

import numpy as np

from foldwise.additive.axes import Axis, LevelAxis
from foldwise.additive.effects import AdditiveSummary, TermEffect, TermStatistics
from foldwise.additive.model import AdditiveModel, AdditiveTerm
from foldwise.compute.devices import find_backend
from foldwise.data.column import Array, State
from foldwise.data.dataset import Dataset
from foldwise.data.features import Features
from foldwise.data.folds import OutOfFoldScores
from foldwise.errors import FoldwiseError
from foldwise.estimators.additive_settings import (
    check_pair_count,
    explain_oversize,
    parse_interactions,
    parse_smoothing,
)
from foldwise.estimators.base import Floats, TableEstimator
from foldwise.estimators.classifier import TableClassifier
from foldwise.estimators.monotone import Monotone, drop_integer_codes, parse_monotone
from foldwise.estimators.regressor import TableRegressor
from foldwise.linear.problem import make_empty_folds
from foldwise.parallel.threads import ThreadPool
from foldwise.preprocessing.score_components import FunctionComponent, ScoreComponent

type Interactions = Literal["cv"] | int | Sequence[tuple[str | int, str | int]]

_TEST_NOTE = (
    "A p-value is that of an approximate χ² test that the term's effect is zero, given the other "
    "terms. It assumes independent rows."
)
# The conditions under which no test is valid, by the key that a model file stores.
_NO_TEST_NOTES = {
    "wide": "with this many terms, each band takes the other terms as known, and can be too narrow",
    "outputs": "the model has several outputs",
    "groups": "the rows of a group are not independent, so the bands can be too narrow too",
    "class_weight": "class weights change the likelihood",
    "monotone": "a monotone constraint changes their distribution",
    "interactions": "a column also acts through its interactions. For tests, use interactions=0",
}


@dataclass(eq=False, repr=False)
class _Parameters(TableEstimator):
    _: KW_ONLY
    interactions: Interactions = "cv"
    monotone: Monotone = None
    smoothing: Literal["cv"] | float = "cv"
    cv: Any = 5
    random_state: Any = 0
    n_jobs: int | None = None
    device: str = "cpu"


class _Additive(_Parameters):
    exports_to_sql = True

    model_: AdditiveModel
    smoothing_: float
    _interaction_limit: int
    _statistics: list[TermStatistics]
    _test_obstacle: str | None  # a key of _NO_TEST_NOTES

    @property
    def interactions_(self) -> list[tuple[str, ...]]:
        """The pairs of features that interact in the fitted model."""
        pairs = [term.axis_indices for term in self.model_.terms if len(term.axis_indices) == 2]
        return [tuple(self._get_name(self.model_.axes[axis]) for axis in pair) for pair in pairs]

    @property
    def chosen_params_(self) -> dict[str, Any]:
        """The `interactions` and `smoothing` that repeat the fit without cross-validation."""
        is_selected = isinstance(self.interactions, str)
        interactions = self._interaction_limit if is_selected else self.interactions
        return {"interactions": interactions, "smoothing": self.smoothing_}

    def compute_effects(self, level: float = 0.95) -> dict[str, TermEffect]:
        """Evaluate each term across the training range of its features.

        Parameters
        ----------
        level : float, default=0.95
            The confidence level of the pointwise bands.

        Returns
        -------
        dict of str to TermEffect
            The effects by name, in descending order of standard deviation. The name of an
            interaction is like "age × region". The terms of a text column's components are omitted.

        Examples
        --------
        >>> import numpy as np, foldwise as fw
        >>> x, noise = np.random.default_rng(0).uniform(-1, 1, (2, 1000))
        >>> model = fw.AdditiveRegressor().fit(x[:, None], 3 * x**2 + noise / 10)
        >>> (effect,) = model.compute_effects().values()
        >>> round(float(effect.values.min()), 1), bool((effect.low < effect.high).all())
        (-1.0, True)
        """
        self.check_is_fitted()
        if not (isinstance(level, Real) and 0 < level < 1):
            raise FoldwiseError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
        quantile, effects = NormalDist().inv_cdf(0.5 + level / 2), []
        for term, statistics in self._group_terms_by_text().get(None, []):
            axes = [self.model_.axes[index] for index in term.axis_indices]
            values = self.model_.evaluate_on_grid(term, statistics.grids)
            errors = statistics.standard_errors
            effects.append(
                TermEffect(
                    tuple(map(self._get_name, axes)),
                    tuple(map(self._get_grid_labels, axes, statistics.grids)),
                    statistics.frequencies,
                    values,
                    None if errors is None else values - quantile * errors,
                    None if errors is None else values + quantile * errors,
                    *self._describe_outputs(),
                    statistics.standard_deviation,
                    statistics.degrees_of_freedom,
                    None if self._test_obstacle else statistics.p_value,
                )
            )
        effects.sort(key=lambda effect: -effect.standard_deviation)
        return {effect.name: effect for effect in effects}

    def summary(self) -> AdditiveSummary:
        """Return each term's size and effective degrees of freedom, and a test where one is valid.

        Returns
        -------
        AdditiveSummary
            The table. Its `notes` give the reason if it has no p-values.

        Examples
        --------
        >>> import numpy as np, foldwise as fw
        >>> X = np.random.default_rng(0).normal(size=(500, 3))
        >>> model = fw.AdditiveRegressor(interactions=0).fit(X[:, :2], np.sin(X[:, 1]) + X[:, 2])
        >>> (model.summary().p_values < 0.001).tolist()
        [True, False]
        """
        rows = {
            name: (effect.standard_deviation, effect.degrees_of_freedom, effect.p_value)
            for name, effect in self.compute_effects().items()
        }
        for name, terms in self._group_terms_by_text().items():
            if name is not None:  # principal components are uncorrelated, so their variances add
                deviation = math.hypot(*(s.standard_deviation for _, s in terms))
                rows[name] = deviation, sum(s.degrees_of_freedom for _, s in terms), None
        names = sorted(rows, key=lambda name: -rows[name][0])
        note = _TEST_NOTE
        if self._test_obstacle:
            note = f"There are no p-values: {_NO_TEST_NOTES[self._test_obstacle]}."
        deviations, degrees, p_values = np.array([rows[n] for n in names], float).reshape(-1, 3).T
        return AdditiveSummary(tuple(names), deviations, degrees, p_values, (note,))

    def _group_terms_by_text(self) -> dict[str | None, list[tuple[AdditiveTerm, TermStatistics]]]:
        """Group the terms by the text column whose components they read, or None."""
        groups: dict[str | None, list[tuple[AdditiveTerm, TermStatistics]]] = {}
        text_sources = self.encoding_.text_sources
        for term, statistics in zip(self.model_.terms, self._statistics, strict=True):
            axes = (self.model_.axes[index] for index in term.axis_indices if text_sources)
            texts = (
                self.encoding_.names[s] for s in map(self._get_source, axes) if s in text_sources
            )
            groups.setdefault(next(texts, None), []).append((term, statistics))
        return groups

    def _fit(self, data: Dataset) -> OutOfFoldScores | None:
        # These load Numba, which prediction does not need.
        from foldwise.additive.fitting import Settings, fit_additive
        from foldwise.additive.inference import describe_terms, has_joint_covariance

        find_backend(self.device)
        signs = parse_monotone(self.monotone, self.encoding_, data.family.class_count)
        interactions = parse_interactions(self.interactions, self.encoding_, signs)
        settings = Settings(interactions, parse_smoothing(self.smoothing), signs, self.n_jobs)
        check_pair_count(interactions, data.family.output_count)
        data = drop_integer_codes(data, signs)
        weighted = self._apply_class_weights(data)
        if not (data.requires_held_out or None in (interactions, settings.smoothing)):
            weighted = _remove_folds(weighted)
        folds, output_count = weighted.get_folds(), data.family.output_count
        if reason := explain_oversize(data.features, output_count, len(folds)):
            raise FoldwiseError(f"An additive model cannot be fitted: {reason}")
        with ThreadPool(self.n_jobs):
            fit = fit_additive(weighted, settings)
            self.model_ = fit.extract_model(-1)
            self._statistics = describe_terms(fit, self.model_)
        self.smoothing_, self._interaction_limit = fit.state.smoothing, fit.interaction_count
        obstacles = {
            "wide": not has_joint_covariance(fit),
            "outputs": output_count > 1,
            "groups": data.groups is not None,
            "class_weight": getattr(self, "class_weight", None) is not None,
            "monotone": signs.any(),
            "interactions": bool(self.interactions_),
        }
        self._test_obstacle = next((key for key, applies in obstacles.items() if applies), None)
        held_out = None
        if len(folds) and (data.requires_held_out or isinstance(self, TableRegressor)):
            scorers = [fit.extract_model(fold).compute_scores for fold in range(len(folds))]
            held_out = OutOfFoldScores.from_scorers(folds, data.features, scorers)
        data.progress(1.0)
        return held_out

    def _compute_scores(self, features: Features) -> Floats:
        return self.model_.compute_scores(features)

    def compute_block_scores(self, numbers: Array, codes: Array) -> Floats:
        scores = self.model_.compute_block_scores(numbers, codes)
        return (
            scores if self.model_.terms else scores + 0 * (numbers if len(numbers) else codes)[:1]
        )

    def split_scores(self) -> list[ScoreComponent]:
        components = list[ScoreComponent]()
        for term in self.model_.terms:
            axes = tuple(self.model_.axes[index] for index in term.axis_indices)
            terms = (replace(term, axis_indices=tuple(range(len(axes)))),)
            model = AdditiveModel(0 * self.model_.intercept, axes, terms)
            sources = tuple(sorted(set(map(self._get_source, axes))))
            components.append(FunctionComponent(sources, model.compute_scores))
        return components

    def _get_source(self, axis: Axis) -> int:
        encoding, is_categorical = self.encoding_, isinstance(axis, LevelAxis)
        return (encoding.category_sources if is_categorical else encoding.number_sources)[
            axis.feature
        ]

    def _get_name(self, axis: Axis) -> str:
        is_categorical = isinstance(axis, LevelAxis)
        encoding = self.encoding_
        return (encoding.category_names if is_categorical else encoding.number_names)[axis.feature]

    def _get_grid_labels(self, axis: Axis, grid: Array) -> Array:
        if isinstance(axis, LevelAxis):
            return np.array(self.encoding_.levels[axis.feature], object)
        return grid

    def _describe_outputs(self) -> tuple[tuple[str, ...], str]:
        """Return the name of each output, and the unit of the raw scores."""
        output_count = self.family_.output_count
        if isinstance(self, TableClassifier):
            names = tuple(map(str, self.classes_[-output_count:]))
            return names, "log odds" if output_count == 1 else "softmax score"
        names = tuple(map(str, range(output_count))) if output_count > 1 else ()
        return names, "mean" if self.family_.is_least_squares else "log mean"

    def _get_state(self) -> State:
        return {
            "model": self.model_,
            "statistics": self._statistics,
            "smoothing": self.smoothing_,
            "interaction_limit": self._interaction_limit,
            "test_obstacle": self._test_obstacle,
        }

    def _set_state(self, state: State) -> None:
        self.model_, self._statistics = state["model"], state["statistics"]
        self.smoothing_, self._interaction_limit = state["smoothing"], state["interaction_limit"]
        self._test_obstacle = state["test_obstacle"]


@dataclass(eq=False, repr=False)
class AdditiveRegressor(_Additive, TableRegressor):
    """A generalized additive model with selected pairwise interactions.

    The raw score is an intercept, a penalized spline of each numeric column, a shrunken effect of
    each level, and a penalized surface for each selected pair of columns.

    Parameters
    ----------
    interactions : "cv", int or list of pairs, default="cv"
        A number is the most pairs to select, and "cv" cross-validates it. A list gives the pairs,
        by column name or index.
    monotone : dict of column to {"increasing", "decreasing"}, optional
        The numeric columns, by name or index, in which the raw score has one direction. They take
        part in no interaction.
    smoothing : "cv" or float, default="cv"
        A factor on the penalties, which are estimated for each term. "cv" cross-validates it.
    cv : int, splitter or sequence of (train, validation) indices, default=5
        The folds.
    random_state : int or None, default=0
        The seed of the folds.
    n_jobs : int, optional
        The number of threads; by default, one per core. It does not affect the result.
    device : {"cpu", "cuda"}, default="cpu"
        It is only validated, as the fit always runs on the CPU.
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
    interactions_ : list of tuple of str
        The pairs of features that interact.
    smoothing_ : float
        The selected `smoothing`.
    chosen_params_ : dict
        The `interactions` and `smoothing` that repeat the fit without cross-validation.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str of shape (n_features_in_,)
        Their names. It is defined only if X had column names.

    Examples
    --------
    >>> import numpy as np, foldwise as fw
    >>> X = np.random.default_rng(0).uniform(-2, 2, (1000, 3))
    >>> model = fw.AdditiveRegressor().fit(X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2])
    >>> model.predict([[1.0, 1.0, -1.0]]).round(1).tolist(), model.interactions_[0]
    ([-0.2], ('x1', 'x2'))
    """


@dataclass(eq=False, repr=False)
class AdditiveClassifier(_Additive, TableClassifier):
    """A logistic or softmax additive model with selected pairwise interactions.

    The log odds, or each class's softmax score, is a sum of terms as in `AdditiveRegressor`.

    Parameters
    ----------
    interactions : "cv", int or list of pairs, default="cv"
        A number is the most pairs to select, and "cv" cross-validates it. A list gives the pairs,
        by column name or index.
    monotone : dict of column to {"increasing", "decreasing"}, optional
        The numeric columns, by name or index, in which the raw score has one direction. They take
        part in no interaction.
    smoothing : "cv" or float, default="cv"
        A factor on the penalties, which are estimated for each term. "cv" cross-validates it.
    cv : int, splitter or sequence of (train, validation) indices, default=5
        The folds.
    random_state : int or None, default=0
        The seed of the folds.
    n_jobs : int, optional
        The number of threads; by default, one per core. It does not affect the result.
    device : {"cpu", "cuda"}, default="cpu"
        It is only validated, as the fit always runs on the CPU.
    class_weight : "balanced" or dict of class label to float, optional
        Factors on the row weights, in the fit and in its cross-validation.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    threshold_ : float
        With two classes, the probability above which `predict` gives `classes_[1]`.
    interactions_ : list of tuple of str
        The pairs of features that interact.
    smoothing_ : float
        The selected `smoothing`.
    chosen_params_ : dict
        The `interactions` and `smoothing` that repeat the fit without cross-validation.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str of shape (n_features_in_,)
        Their names. It is defined only if X had column names.

    Examples
    --------
    >>> import numpy as np, foldwise as fw
    >>> x = np.random.default_rng(0).normal(size=(500, 1))
    >>> model = fw.AdditiveClassifier().fit(x, np.where(abs(x[:, 0]) > 1, "far", "near"))
    >>> model.predict([[-2.0], [0.0], [2.0]]).tolist()
    ['far', 'near', 'far']
    """

    _: KW_ONLY
    class_weight: Literal["balanced"] | Mapping[Hashable, float] | None = None


def _remove_folds(data: Dataset) -> Dataset:
    """Leave only the fit on all rows. The rows of a partition keep their blocks."""
    folds = data.get_folds() if data.partitioned else make_empty_folds(data.row_count)
    folds = replace(folds, train=folds.train[:0], valid=folds.valid[:0])
    return replace(data, get_folds=lambda: folds)
