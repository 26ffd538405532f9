"""Grid search, with a risk estimate that is corrected for the selection."""

import math
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from foldwise.compute.imports import import_task_modules
from foldwise.data.column import Array
from foldwise.metrics.interval import Floats
from foldwise.metrics.results import GridPointResult, Risk
from foldwise.model_selection.grids import (
    GridLike,
    drop_failed_candidates,
    expand_grid,
    list_family_variants,
)
from foldwise.model_selection.loss_choice import LossLike
from foldwise.model_selection.protocols import Estimator, Parameters
from foldwise.model_selection.splitting import CVLike, RandomStateLike
from foldwise.model_selection.validation import CrossValidation
from foldwise.parallel.cluster import DaskExecutor
from foldwise.preprocessing.input_validation import MatrixLike, VectorLike
from foldwise.preprocessing.offsets import OFFSET_REQUESTS, OffsetLike


def _collect_offsets(**arguments: OffsetLike) -> dict[str, OffsetLike]:
    """Omit None, as other estimators do not have these parameters."""
    return {role: value for role, value in arguments.items() if value is not None}


def _make_method_check(name: str) -> Callable[["Search"], bool]:
    """Return a predicate for `available_if`: whether the searched estimator has this method."""
    return lambda search: hasattr(getattr(search, "best_estimator_", search.estimator), name)


class Search(MetaEstimatorMixin, BaseEstimator):
    """Cross-validate every candidate of a grid on the same folds, and refit the best.

    The candidates of a foldwise estimator share their work. Any other estimator is fitted once
    per fold and candidate. A candidate that diverges or predicts NaN is reported in a warning,
    and is never selected.

    Parameters
    ----------
    estimator : estimator
        Any scikit-learn classifier, regressor or pipeline.
    grid : dict, list of dicts or ParameterSampler
        Lists of values by parameter name.
    cv : int, float, "loo", splitter or list of splits, default=5
        The folds, as in `estimate_risk`.
    loss : str, callable or ProbabilityLoss, optional
        The metric that selects the best candidate, as in `estimate_risk`.
    nested : bool, default=False
        Estimate `risk_` by repeating the search inside each fold, instead of by the bootstrap.
        It costs `cv` times as much, and is less biased with few rows and many unrelated candidates.
    random_state : int or None, default=0
        The seed of the folds.
    n_jobs : int, optional
        The number of processes for per-fold fits. The default is one.
    cluster : str or distributed.Client, optional
        A Dask scheduler's address, "local", or a client. Its workers share the candidates, and
        each receives all rows once. The best candidate is refitted in this process.

    Attributes
    ----------
    best_params_ : dict
        The parameters of the selected candidate.
    best_estimator_ : estimator
        That candidate, refitted on all rows. `save` writes this estimator.
    risk_ : Risk
        Its metric on new rows with a 95% interval, corrected for the selection.
    candidates_ : list of Candidate
        Each candidate's `params`, uncorrected `estimate` and `failure`, in grid order.
    classes_ : ndarray of shape (classes,)
        The class labels of `best_estimator_`, if it is a classifier.
    n_features_in_ : int
        The number of columns of the training `X`.
    feature_names_in_ : ndarray of shape (columns,)
        Their names, if `X` was a data frame.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> fw.Search(fw.LinearRegressor(), {"alpha": [0.1, 100]}).fit(X, y).best_params_
    {'alpha': 0.1}
    """

    __metadata_request__fit = OFFSET_REQUESTS
    __metadata_request__predict = OFFSET_REQUESTS
    __metadata_request__score = OFFSET_REQUESTS

    best_params_: Parameters
    best_estimator_: Any
    risk_: Risk
    candidates_: list[GridPointResult]

    def __init__(
        self,
        estimator: Estimator,
        grid: GridLike,
        cv: CVLike = 5,
        *,
        loss: LossLike = None,
        nested: bool = False,
        random_state: RandomStateLike = 0,
        n_jobs: int | None = None,
        cluster: Any = None,
    ) -> None:
        self.estimator = estimator
        self.grid = grid
        self.cv = cv
        self.loss = loss
        self.nested = nested
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.cluster = cluster

    def fit(
        self,
        X: MatrixLike,
        y: VectorLike,
        sample_weight: VectorLike | None = None,
        groups: VectorLike | None = None,
        time: VectorLike | None = None,
        *,
        exposure: OffsetLike = None,
        offset: OffsetLike = None,
    ) -> Self:
        """Score all candidates, and refit the best on all rows.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, columns)
            The training rows, in any form that `estimator` accepts.
        y : array-like of shape (rows,) or (rows, targets)
            The classes or values.
        sample_weight : array-like of shape (rows,), optional
            Row weights, for both the fits and the loss.
        groups : array-like of shape (rows,), optional
            A label for each row. No group is split between folds.
        time : array-like of shape (rows,), optional
            A number or date for each row. Each fold validates only rows later than its training.
        exposure, offset : array-like of shape (rows,) or str, optional
            For foldwise regressors, as in their `fit`. A row of exposure 0 has the weight 0.

        Returns
        -------
        self
            The fitted search.
        """
        candidates = expand_grid(self.estimator, self.grid)
        validation = CrossValidation.from_data(
            self.estimator,
            X,
            y,
            loss=self.loss,
            cv=self.cv,
            sample_weight=sample_weight,
            groups=groups,
            time=time,
            exposure=exposure,
            offset=offset,
            random_state=self.random_state,
            models=list_family_variants(self.estimator, candidates),
        )
        if self.cluster is not None:
            executor = DaskExecutor(self.cluster, import_task_modules)
            validation = replace(validation, executor=executor)
        scoring = validation.scoring
        results, refit, measure_instability = validation.score_candidates(
            self.estimator, candidates, self.n_jobs
        )
        losses = drop_failed_candidates(candidates, results)
        best_index = min(losses, key=lambda index: scoring.compute_mean(losses[index]))
        best_estimator = refit(best_index)
        if self.nested:
            self.risk_ = self._estimate_nested_risk(validation, list(losses.values()))
        else:
            self.risk_ = scoring.estimate_risk(
                losses[best_index], list(losses.values()), measure_instability(best_index)
            )
        self.best_params_, self.best_estimator_ = candidates[best_index], best_estimator
        self.candidates_ = [
            GridPointResult(parameters, math.nan, str(result))
            if isinstance(result, Exception)
            else GridPointResult(
                parameters, scoring.metric.transform_loss(scoring.compute_mean(result))
            )
            for parameters, result in zip(candidates, results, strict=True)
        ]
        return self

    def _estimate_nested_risk(
        self, validation: CrossValidation, candidate_losses: list[Floats]
    ) -> Risk:
        # Explicit splits index the whole table, so they cannot split a subset of it.
        cv = 5 if isinstance(self.cv, Iterable) and not isinstance(self.cv, str) else self.cv
        inner_search = Search(
            self.estimator, self.grid, cv, loss=self.loss, random_state=self.random_state
        )
        losses, instability = validation.score_estimator(inner_search, n_jobs=self.n_jobs)
        risk = validation.scoring.estimate_risk(losses, candidate_losses, instability, nested=True)
        return replace(risk, method=f"nested cross-validation, {risk.method}")

    def _get_best_estimator(self) -> Any:
        check_is_fitted(self)
        return self.best_estimator_

    @available_if(_make_method_check("predict"))
    def predict(
        self,
        X: MatrixLike,
        exposure: OffsetLike = None,
        offset: OffsetLike = None,
        **options: object,
    ) -> Array:
        """Call `predict` of `best_estimator_`.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, columns)
            The input rows.
        exposure, offset : array-like of shape (rows,), float or str, optional
            Required if `fit` had them, unless they were columns that X has too.
        **options
            Passed to that method.

        Returns
        -------
        ndarray of shape (rows,) or (rows, targets)
            The predicted classes or values.
        """
        offsets = _collect_offsets(exposure=exposure, offset=offset)
        return self._get_best_estimator().predict(X, **offsets, **options)

    @available_if(_make_method_check("predict_proba"))
    def predict_proba(self, X: MatrixLike, **options: object) -> Floats:
        """Call `predict_proba` of `best_estimator_`.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, columns)
            The input rows.
        **options
            Passed to that method.

        Returns
        -------
        ndarray of shape (rows, classes)
            The probabilities, in the order of `classes_`.
        """
        return self._get_best_estimator().predict_proba(X, **options)

    @available_if(_make_method_check("predict_log_proba"))
    def predict_log_proba(self, X: MatrixLike, **options: object) -> Floats:
        """Call `predict_log_proba` of `best_estimator_`.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, columns)
            The input rows.
        **options
            Passed to that method.

        Returns
        -------
        ndarray of shape (rows, classes)
            The log probabilities, in the order of `classes_`.
        """
        return self._get_best_estimator().predict_log_proba(X, **options)

    @available_if(_make_method_check("decision_function"))
    def decision_function(self, X: MatrixLike, **options: object) -> Floats:
        """Call `decision_function` of `best_estimator_`.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, columns)
            The input rows.
        **options
            Passed to that method.

        Returns
        -------
        ndarray of shape (rows,) or (rows, classes)
            The raw scores.
        """
        return self._get_best_estimator().decision_function(X, **options)

    @available_if(_make_method_check("predict_interval"))
    def predict_interval(
        self,
        X: MatrixLike,
        level: float = 0.95,
        *,
        exposure: OffsetLike = None,
        offset: OffsetLike = None,
    ) -> tuple[Floats, Floats]:
        """Call `predict_interval` of `best_estimator_`.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, columns)
            The input rows.
        level : float, default=0.95
            The fraction of new targets that the intervals should contain.
        exposure, offset : array-like of shape (rows,), float or str, optional
            Required if `fit` had them, unless they were columns that X has too.

        Returns
        -------
        low, high : ndarray of shape (rows,) or (rows, targets)
            The bounds of each row's target.
        """
        offsets = _collect_offsets(exposure=exposure, offset=offset)
        return self._get_best_estimator().predict_interval(X, level, **offsets)

    def score(
        self,
        X: MatrixLike,
        y: VectorLike,
        sample_weight: ArrayLike | None = None,
        *,
        exposure: OffsetLike = None,
        offset: OffsetLike = None,
    ) -> float:
        """Call `score` of `best_estimator_`. It does not use `loss`.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, columns)
            The input rows.
        y : array-like of shape (rows,) or (rows, targets)
            The true classes or values.
        sample_weight : array-like of shape (rows,), optional
            The weight of each row.
        exposure, offset : array-like of shape (rows,), float or str, optional
            Required if `fit` had them, unless they were columns that X has too.

        Returns
        -------
        float
            The accuracy of a classifier, or the R² of a regressor.
        """
        offsets = _collect_offsets(exposure=exposure, offset=offset)
        return self._get_best_estimator().score(X, y, sample_weight=sample_weight, **offsets)

    @property
    def searched_estimator(self) -> Estimator:
        """`estimator`, under a name that scikit-learn's meta-estimators do not have."""
        return self.estimator

    @property
    def classes_(self) -> Array:
        return self.best_estimator_.classes_

    @property
    def n_features_in_(self) -> int:
        return self.best_estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        return self.best_estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        return deepcopy(get_tags(self.estimator))
