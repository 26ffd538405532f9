"""The job of `foldwise fit` as scikit-learn estimators. docs/ensemble.md describes it."""

import time
from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any, ClassVar, Self

from foldwise.automl.candidates import plan_candidates
from foldwise.automl.checkpoints import CheckpointStore
from foldwise.automl.comparison import SelectionResult, select_model
from foldwise.automl.config import SelectionConfig, parse_models
from foldwise.automl.cross_validation import CrossValidationData
from foldwise.data.column import Array, State
from foldwise.data.dataset import Dataset
from foldwise.data.execution import Progress
from foldwise.data.features import Features
from foldwise.data.folds import OutOfFoldScores
from foldwise.estimators.base import Floats, TableEstimator
from foldwise.estimators.classifier import TableClassifier
from foldwise.estimators.family_settings import create_family
from foldwise.estimators.monotone import Monotone, parse_monotone
from foldwise.estimators.regressor import TableRegressor
from foldwise.losses import Family, Gaussian, Poisson, get_regression_family
from foldwise.losses.log_link_families import DEFAULT_POWER
from foldwise.model_selection.splitting import encode_groups
from foldwise.preprocessing.preprocessor import Usage
from foldwise.report.results import ModelComparison

# Of `time_limit`. The rest is for encoding, a late cancellation, the weights and the intervals.
_CANDIDATE_TIME_FRACTION = 0.9


@dataclass(eq=False, repr=False)
class _Parameters(TableEstimator):
    preset: str = "default"
    time_limit: float | None = None
    _: KW_ONLY
    models: str | Sequence[str] | None = None
    prefer: str = "accurate"
    trees: bool | None = None
    alpha: float | None = None
    monotone: Monotone = None
    cv: Any = 5
    random_state: Any = 0
    n_jobs: int | None = None
    device: str = "cpu"


class _Auto(_Parameters):
    fits_other_estimators = _accepts_sparse = True

    best_estimator_: TableEstimator
    comparison_: ModelComparison

    def create_config(self) -> SelectionConfig:
        """Return the validated parameters."""
        family = getattr(self, "family", "auto")
        config = SelectionConfig(
            models=parse_models(self.models, self.preset),
            preset=self.preset,
            prefer=self.prefer,
            time_limit=self.time_limit,
            cv=self.cv,
            seed=self.random_state,
            alpha=self.alpha,
            trees=self.trees,
            family=None if family == "auto" else get_regression_family(family).name,
            monotone=self.monotone or None,
            n_jobs=self.n_jobs,
            device=self.device,
        )
        plan_candidates(config)  # which checks the names
        return config

    def select_model(
        self,
        data: CrossValidationData,
        progress: Progress,
        deadline: float | None,
        checkpoints: CheckpointStore | None = None,
    ) -> SelectionResult:
        """Fit on encoded rows. `deadline`, in `time.monotonic` seconds, ends the candidates."""
        selection = select_model(data, self.create_config(), progress, checkpoints, deadline)
        best = self.best_estimator_ = selection.fits[selection.selected].model
        self.comparison_, self.encoding_ = selection.comparison, best.encoding_
        self.metadata_, self.background_ = best.metadata_, best.background_
        self._set_target_state(best._get_target_state())
        self._is_fitted = True
        return selection

    def fit_dataset(
        self, data: Dataset, held_out: OutOfFoldScores | None = None
    ) -> OutOfFoldScores | None:
        return self._fit(data)  # each candidate binds the offset, and the selected has intervals

    def _fit(self, data: Dataset) -> OutOfFoldScores | None:
        limit, metadata = self.create_config().time_limit, self.metadata_
        deadline = limit and time.monotonic() + _CANDIDATE_TIME_FRACTION * limit
        parse_monotone(self.monotone, self.encoding_, data.family.class_count)
        groups = None if data.groups is None else encode_groups(data.groups)
        encoded = CrossValidationData(
            replace(data, groups=groups),
            self.encoding_,
            self.get_target_values(data),
            float(data.target.min()),  # a family validates the rows of weight 0 too
        )
        selection = self.select_model(encoded, lambda name, fraction: None, deadline)
        self.metadata_ = self.best_estimator_.metadata_ = metadata
        return selection.fits[selection.selected].held_out

    @property
    def _usage(self) -> Usage:
        """All candidates share the features, and an unpenalized one cannot take more."""
        return "unpenalized" if isinstance(self.alpha, Real) and self.alpha == 0 else "any"

    def _compute_scores(self, features: Features) -> Floats:
        best = self.best_estimator_
        return best._compute_scores(best.convert_features(features))

    def _get_state(self) -> State:
        raise TypeError("A model file holds best_estimator_.")

    def _set_state(self, state: State) -> None:
        raise TypeError("A model file holds best_estimator_.")


@dataclass(eq=False, repr=False)
class AutoRegressor(_Auto, TableRegressor):
    """Cross-validate a portfolio of regressors and their ensemble, and keep the best.

    This is the model selection of `foldwise fit`, on all the rows that it is given. `save`,
    `export_onnx` and the other functions that take a model use `best_estimator_`.

    Parameters
    ----------
    preset : {"fast", "default", "best"}, default="default"
        How many variants of each model are fitted.
    time_limit : float, optional
        The seconds after which `fit` ends with the best model so far. The first model is always
        completed. With a limit, the result depends on the machine's speed.
    family : str, default="auto"
        "gaussian", "poisson", "negative_binomial", "gamma" or "tweedie". "auto" selects one by
        cross-validation.
    models : str or sequence of str, optional
        The candidates, among "linear", "polynomial", "additive", "trees", "mlp" and "ensemble". A
        string is separated by commas. By default they are those of `preset`.
    prefer : {"accurate", "simple"}, default="accurate"
        Select the lowest cross-validated loss, or the simplest model within one standard error.
    trees : bool, optional
        False leaves boosted trees out, and True fits them even if `models` does not name them.
    alpha : float, optional
        The penalty of the linear and polynomial models. By default it is cross-validated.
    monotone : dict of str to {"increasing", "decreasing"}, optional
        The direction of a column's effect. Candidates that cannot hold it are skipped.
    cv : int, float, splitter or sequence of (train, validation) indices, default=5
        The folds of all candidates.
    random_state : int or None, default=0
        The seed of the folds, the trees and the networks.
    n_jobs : int, optional
        The number of threads. By default all cores are used.
    device : {"cpu", "cuda"}, default="cpu"
        Where the linear models and networks are fitted.

    Attributes
    ----------
    best_estimator_ : estimator
        The selected model, fitted on all rows.
    comparison_ : ModelComparison
        Each candidate's cross-validated loss, and the ensemble's weights.

    Examples
    --------
    >>> import numpy as np, foldwise as fw
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 200))
    >>> model = fw.AutoRegressor(models="linear,polynomial").fit(x[:, None], x**2 + noise)
    >>> model.comparison_.chosen
    'polynomial'
    """

    _: KW_ONLY
    family: str = "auto"
    # The choice of family sets these in each candidate, so they are not parameters here.
    power: ClassVar[Any] = DEFAULT_POWER  # type: ignore[misc]
    theta: ClassVar[None] = None  # type: ignore[misc]
    exposure_weights: ClassVar[bool] = False  # type: ignore[misc]
    non_negative: ClassVar[bool] = False  # type: ignore[misc]

    def create_initial_family(self, output_count: int = 1) -> Family:
        name = Gaussian.name if self.family == "auto" else self.family
        return create_family(name, output_count, self.power, self.theta)

    def _validate_rows(self, data: Dataset) -> Dataset:
        if self.family == "auto" and any(
            s.role == "exposure" for s in self.encoding_.offset_sources
        ):
            data = replace(data, family=Poisson(data.family.output_count))  # any with the log link
        return super()._validate_rows(data)

    def _clip_to_support(self, values: Array) -> Array:
        assert isinstance(self.best_estimator_, TableRegressor)
        return self.best_estimator_._clip_to_support(values)


@dataclass(eq=False, repr=False)
class AutoClassifier(_Auto, TableClassifier):
    """Cross-validate a portfolio of classifiers and their ensemble, and keep the best.

    This is the model selection of `foldwise fit`, on all the rows that it is given. `save`,
    `export_onnx` and the other functions that take a model use `best_estimator_`.

    Parameters
    ----------
    preset : {"fast", "default", "best"}, default="default"
        How many variants of each model are fitted.
    time_limit : float, optional
        The seconds after which `fit` ends with the best model so far. The first model is always
        completed. With a limit, the result depends on the machine's speed.
    models : str or sequence of str, optional
        The candidates, among "linear", "polynomial", "additive", "trees", "mlp" and "ensemble". A
        string is separated by commas. By default they are those of `preset`.
    prefer : {"accurate", "simple"}, default="accurate"
        Select the lowest cross-validated loss, or the simplest model within one standard error.
    trees : bool, optional
        False leaves boosted trees out, and True fits them even if `models` does not name them.
    alpha : float, optional
        The penalty of the linear and polynomial models. By default it is cross-validated.
    monotone : dict of str to {"increasing", "decreasing"}, optional
        The direction of a column's effect on the probability of `classes_[1]`. Candidates that
        cannot hold it are skipped.
    cv : int, float, splitter or sequence of (train, validation) indices, default=5
        The folds of all candidates.
    random_state : int or None, default=0
        The seed of the folds, the trees and the networks.
    n_jobs : int, optional
        The number of threads. By default all cores are used.
    device : {"cpu", "cuda"}, default="cpu"
        Where the linear models and networks are fitted.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    best_estimator_ : estimator
        The selected model, fitted on all rows.
    comparison_ : ModelComparison
        Each candidate's cross-validated loss, and the ensemble's weights.

    Examples
    --------
    >>> import numpy as np, foldwise as fw
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> model = fw.AutoClassifier(models="linear,polynomial").fit(X, abs(X[:, 0]) > 1)
    >>> model.predict([[2, 0], [0, 2]])
    array([ True, False])
    """

    def set_cost(self, cost: float, positive: Hashable | None = None) -> Self:
        super().set_cost(cost, positive)
        assert isinstance(self.best_estimator_, TableClassifier)
        self.best_estimator_.set_cost(cost, positive)
        return self
