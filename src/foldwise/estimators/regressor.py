"""What all regressors share: the family, the shape of the target, and prediction intervals."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from foldwise.data.column import Array, Column, State
from foldwise.data.dataset import Dataset
from foldwise.data.folds import OutOfFoldScores
from foldwise.errors import FoldwiseError
from foldwise.estimators.base import Floats, TableEstimator
from foldwise.estimators.family_settings import (
    create_family,
    replace_scores_of_zero_folds,
    require_log_link,
    validate_rows,
    weight_by_exposure,
)
from foldwise.estimators.intervals import Intervals
from foldwise.estimators.sklearn_bases import SklearnRegressor
from foldwise.losses import Family, LogLinkFamily, get_regression_family
from foldwise.losses.log_link_families import DEFAULT_POWER
from foldwise.losses.shape import fit_shape
from foldwise.preprocessing.input_validation import (
    MatrixLike,
    VectorLike,
    align_inputs,
    validate_boolean,
    validate_sample_weight,
)
from foldwise.preprocessing.offsets import OffsetLike, attach_offsets
from foldwise.preprocessing.target_validation import validate_numeric_target, warn_of_column_vector

_MAX_SHAPE_ITERATIONS, _SHAPE_TOLERANCE = 100, 1e-8


@dataclass(eq=False, repr=False)
class TableRegressor(TableEstimator, SklearnRegressor):
    """A model of the mean of one numeric target, or of each column of a matrix.

    A subclass must be a dataclass too, so that `family` is among its parameters.
    """

    _: KW_ONLY
    family: str = "gaussian"
    power: float | Literal["cv"] = DEFAULT_POWER
    theta: float | None = None
    exposure_weights: bool = False
    non_negative: bool = False

    def fit(
        self,
        X: MatrixLike,
        y: VectorLike | None = None,
        sample_weight: VectorLike | None = None,
        groups: VectorLike | None = None,
        *,
        exposure: OffsetLike = None,
        offset: OffsetLike = None,
    ) -> Self:
        """Fit the preprocessing and the model.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The training rows. A data frame may hold numbers, categories, dates and missing values.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The values to predict, in the range of the family. It may be omitted only if the left
            side of a `formula` names it.
        sample_weight : array-like of shape (n_samples,), optional
            A finite, non-negative weight for each row.
        groups : array-like of shape (n_samples,), optional
            A label for each row. No group is split between folds. By default, the copies of a
            row form a group.
        exposure : array-like of shape (n_samples,) or str, optional
            A non-negative factor on each row's mean, such as the time at risk. It requires a family
            with the log link. A string names a column of X, which is then not an input.
        offset : array-like of shape (n_samples,) or str, optional
            An addend to each row's raw score, or the column of X that holds it.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import foldwise as fw
        >>> model = fw.LinearRegressor(alpha=0, family="poisson")
        >>> model = model.fit([[0], [0], [1]], [1, 5, 8], exposure=[1, 2, 2])
        >>> model.predict([[0], [1]], exposure=10).round(6).tolist()
        [20.0, 40.0]
        """
        return super().fit(attach_offsets(X, exposure, offset), y, sample_weight, groups)

    def predict(
        self, X: MatrixLike, exposure: OffsetLike = None, offset: OffsetLike = None
    ) -> Floats:
        """Predict the mean of the target.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to predict. A data frame's columns are matched by name.
        exposure, offset : array-like of shape (n_samples,), float or str, optional
            As in `fit`. Each is required if `fit` had it, unless it was a column that X has too.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions, in the units of `y`. It is a matrix if `y` was one.

        Examples
        --------
        >>> import foldwise as fw
        >>> model = fw.LinearRegressor(alpha=0).fit([[0], [1], [2]], [1, 3, 5])
        >>> model.predict([[1.5]]).round(6).tolist()
        [4.0]
        """
        return self.compute_predictions(
            self.predict_raw_scores(attach_offsets(X, exposure, offset))
        )

    def predict_interval(
        self,
        X: MatrixLike,
        level: float = 0.95,
        *,
        exposure: OffsetLike = None,
        offset: OffsetLike = None,
    ) -> tuple[Floats, Floats]:
        """Predict an interval for each row's target, from the out-of-fold residuals.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to predict.
        level : float, default=0.95
            The fraction of new targets that the intervals should contain.
        exposure, offset : array-like of shape (n_samples,), float or str, optional
            As in `fit`. Each is required if `fit` had it, unless it was a column that X has too.

        Returns
        -------
        low, high : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The bounds, in the units of `y`. With the log link they are asymmetric, never negative,
            and integers for counts.

        Raises
        ------
        FoldwiseError
            If the fit had no validation rows, so that `has_intervals` is False.

        Examples
        --------
        >>> import numpy as np, foldwise as fw
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 1000))
        >>> model = fw.LinearRegressor().fit(x[:, None], x + noise)
        >>> np.round(model.predict_interval([[0.0]])).tolist()
        [[-2.0], [2.0]]
        """
        self.check_is_fitted()
        features = self.encode_features(attach_offsets(X, exposure, offset))
        scores = self.compute_scores(features)
        return self.compute_interval(scores, features.numbers.T, features.codes.T, level)

    def score(
        self,
        X: MatrixLike,
        y: VectorLike,
        sample_weight: VectorLike | None = None,
        *,
        exposure: OffsetLike = None,
        offset: OffsetLike = None,
    ) -> float:
        """Compute the coefficient of determination, R², of `predict`.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The input rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The true values.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.
        exposure, offset : array-like of shape (n_samples,), float or str, optional
            As in `predict`. A row of exposure 0 has the weight 0.

        Returns
        -------
        float
            R², averaged over the targets.
        """
        from sklearn.metrics import r2_score

        X, y, sample_weight, exposure, offset = align_inputs(
            X, y=y, sample_weight=sample_weight, exposure=exposure, offset=offset
        )
        scores = self.predict_raw_scores(attach_offsets(X, exposure, offset))
        weights = validate_sample_weight(sample_weight, scores.shape[1])
        weights = (scores[0] > -np.inf) * (1.0 if weights is None else weights)
        return r2_score(y, self.compute_predictions(scores), sample_weight=weights)

    def create_initial_family(self, output_count: int = 1) -> Family:
        """Return the family of the parameters, with the default of any shape to be estimated."""
        return create_family(self.family, output_count, self.power, self.theta)

    @property
    def estimates_shape(self) -> bool:
        """Whether a fit estimates θ or selects the power."""
        shape = self.create_initial_family().shape
        return ("power" in shape and self.power == "cv") or (
            "theta" in shape and self.theta is None
        )

    @property
    def has_intervals(self) -> bool:
        """Whether the fit had validation rows, which `predict_interval` requires."""
        return bool(self._intervals)

    @property
    def theta_(self) -> float:
        """The negative binomial's θ. Other families do not have it."""
        return self.family_.theta  # type: ignore[attr-defined]

    @property
    def power_(self) -> float:
        """The Tweedie variance power. Other families do not have it."""
        return self.family_.power  # type: ignore[attr-defined]

    def compute_means(self, scores: Floats) -> Floats:
        """Convert raw scores to predictions. This is traceable.

        Parameters
        ----------
        scores : ndarray of shape (n_targets, n_samples)
            Raw scores, on the scale of the family's link.

        Returns
        -------
        ndarray of shape (n_targets, n_samples)
        """
        return self._clip_to_support(self.family_.compute_mean(scores))

    def compute_predictions(self, scores: Floats) -> Floats:
        """Convert raw scores to the result of `predict`.

        Parameters
        ----------
        scores : ndarray of shape (n_targets, n_samples)
            Raw scores, on the scale of the family's link.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
        """
        return self._reshape_like_y(self.compute_means(scores))

    def compute_interval(
        self, scores: Floats, numbers: Array, codes: Array, level: float = 0.95
    ) -> tuple[Floats, Floats]:
        """Convert raw scores and encoded inputs to the result of `predict_interval`.

        Parameters
        ----------
        scores : ndarray of shape (n_targets, n_samples)
            Raw scores, on the scale of the family's link.
        numbers : ndarray of shape (n_numeric_features, n_samples)
        codes : ndarray of shape (n_categorical_features, n_samples)
        level : float, default=0.95

        Returns
        -------
        low, high : ndarray of shape (n_samples,) or (n_samples, n_targets)
        """
        if not self._intervals:
            raise FoldwiseError(
                "Prediction intervals come from held-out residuals, and this fit did not "
                "cross-validate. Give a linear model's alpha as a list, such as alpha=[0]; give a "
                "plain network patience=, or its fit validation=."
            )
        centers, family = self._compute_interval_centers(scores), self._log_link_family
        bounds = [
            intervals.compute_bounds(centers[output], level, self.encoding_, numbers, codes, family)
            for output, intervals in enumerate(self._intervals)
        ]
        low, high = (
            self._clip_to_support(np.concatenate([row[None] for row in rows]))
            for rows in zip(*bounds, strict=True)
        )
        return self._reshape_like_y(low), self._reshape_like_y(high)

    def encode_target(self, y: Any) -> Floats:
        """Validate a target.

        Parameters
        ----------
        y : array-like of shape (n_samples,) or (n_samples, n_targets)

        Returns
        -------
        ndarray of shape (n_targets, n_samples)
        """
        return validate_numeric_target(y)

    def get_target_values(self, data: Dataset) -> Array:
        return self._reshape_like_y(data.target[:, :1])

    def copy_intervals_from(self, source: "TableRegressor") -> None:
        """Use the prediction intervals of `source`, after a fit that held no row out."""
        self._intervals: list[Intervals] = source._intervals

    def _fit_intervals(self, data: Dataset, held_out: OutOfFoldScores | None) -> None:
        self._intervals = []
        if held_out is not None:
            rows = held_out.row_indices
            self._intervals = Intervals.fit(
                self._compute_interval_centers(held_out.scores),
                data.target[:, rows],
                None if data.weights is None else data.weights[rows],
                rows,
                data.features,
                self.encoding_,
                lambda features: self._compute_interval_centers(self._compute_scores(features)),
                self._log_link_family,
            )

    @property
    def _log_link_family(self) -> LogLinkFamily | None:
        return self.family_ if isinstance(self.family_, LogLinkFamily) else None

    def _compute_interval_centers(self, scores: Floats) -> Floats:
        return scores if self._log_link_family else self.compute_means(scores)

    def _validate_rows(self, data: Dataset) -> Dataset:
        if any(source.role == "exposure" for source in self.encoding_.offset_sources):
            require_log_link(data.family)
        return validate_rows(data)

    def _bind_offset(self, data: Dataset) -> Dataset:
        return super()._bind_offset(weight_by_exposure(data) if self.exposure_weights else data)

    def _fit_with_offset(self, data: Dataset) -> OutOfFoldScores | None:
        held_out = self._fit_with_shape(data)
        return held_out and replace_scores_of_zero_folds(held_out, data)

    def _fit_with_shape(self, data: Dataset) -> OutOfFoldScores | None:
        """Alternate between the means and the family's shape, if that is left to be estimated."""
        self.family_ = data.family
        if not self.estimates_shape:
            return super()._fit_with_offset(data)
        selects_power = "power" in data.family.shape
        data = replace(data, requires_held_out=data.requires_held_out or selects_power)
        held_out = super()._fit_with_offset(data)
        # The means hardly depend on the shape, so only a maximum likelihood fit needs a third one.
        is_exact = self._has_exact_optimum and held_out is None
        for _ in range(_MAX_SHAPE_ITERATIONS if is_exact else 1):
            family = self._fit_shape(data, held_out)
            pairs = zip(family.shape.values(), self.family_.shape.values(), strict=True)
            if all(math.isclose(*pair, rel_tol=_SHAPE_TOLERANCE) for pair in pairs):
                break
            self.family_ = family
            held_out = super()._fit_with_offset(replace(data, family=family))
        return held_out

    def _fit_shape(self, data: Dataset, held_out: OutOfFoldScores | None) -> Family:
        """Use out-of-fold means if there are any, as fitted ones understate the dispersion."""
        if held_out is None:
            rows = np.arange(data.features.row_count)
            scores = data.features.add_offset(self._compute_scores(data.features))
        else:
            rows, scores = held_out.row_indices, held_out.scores
        weights = np.broadcast_to(1.0 if data.weights is None else data.weights[rows], scores.shape)
        arrays = self.compute_means(scores), data.target[:, rows], weights
        assert isinstance(self.family_, LogLinkFamily)
        return fit_shape(self.family_, *(array[weights > 0] for array in arrays))

    def _clip_to_support(self, values: Floats) -> Floats:
        is_non_negative = self.non_negative or self.family_.target_range.low == 0
        return np.maximum(values, 0) if is_non_negative else values

    def _reshape_like_y(self, values: Floats) -> Floats:
        return values.T if self._y_is_matrix else values[0]

    def _fit_target(self, y: Any) -> Floats:
        target = self.encode_target(y)
        self._y_is_matrix = not isinstance(y, Column) and np.asarray(y).ndim == 2
        for name in ("exposure_weights", "non_negative"):
            validate_boolean(name, getattr(self, name))
        self.family_ = self.create_initial_family(len(target))
        if self._y_is_matrix and len(target) == 1 and self._log_link_family:
            warn_of_column_vector()  # scikit-learn requires it without the multi_output tag
        return target

    def _get_target_state(self) -> State:
        return {
            "outputs": self.family_.output_count,
            "family": self.family_.name,
            "shape": self.family_.shape,
            "is_matrix": self._y_is_matrix,
            "intervals": self._intervals,
        }

    def _set_target_state(self, state: State) -> None:
        self.family_ = get_regression_family(state["family"], state["outputs"], **state["shape"])
        self._y_is_matrix = state["is_matrix"]
        self._intervals = state["intervals"]
