"""What all estimators share: validating and encoding X and y, fitting, and saving state."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cache, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from foldwise.data.column import Array, Column, State
from foldwise.data.dataset import Dataset, ignore_progress
from foldwise.data.features import Features, is_sparse
from foldwise.data.folds import Folds, OutOfFoldScores, Scorer
from foldwise.data.inference.placeholders import format_placeholder_note
from foldwise.data.table import Table
from foldwise.errors import FitError, FoldwiseError
from foldwise.estimators.metadata import ModelMetadata
from foldwise.estimators.sklearn_bases import SklearnEstimator
from foldwise.formatting import format_list, quote_text, warn
from foldwise.inspection.background import Background
from foldwise.losses import Family
from foldwise.losses.offsets import bind_offset
from foldwise.model_selection.copy_groups import find_copy_groups, list_feature_columns
from foldwise.model_selection.protocols import Parameters
from foldwise.model_selection.splitting import CVLike, make_folds
from foldwise.preprocessing.arrays import MASKED_ARRAY_REMEDY
from foldwise.preprocessing.input_validation import (
    MatrixLike,
    VectorLike,
    align_inputs,
    get_shape,
    validate_groups,
    validate_inputs,
    validate_sample_weight,
    validate_training_inputs,
)
from foldwise.preprocessing.matrix_encoders import MatrixEncoders
from foldwise.preprocessing.offsets import detach_offsets, list_offset_columns
from foldwise.preprocessing.preprocessor import NOT_IN_FORMULA, Preprocessor, Usage
from foldwise.preprocessing.score_components import ScoreComponent
from foldwise.preprocessing.target_validation import check_target_length, check_target_placeholders

Floats = NDArray[np.float64]


class TableEstimator(SklearnEstimator, ABC):
    """The base class of all estimators. It implements `SharedWorkEstimator`.

    A subclass is a dataclass of its parameters, and implements the abstract methods.
    """

    cv: Any
    random_state: Any
    encoding_: Preprocessor
    family_: Family
    metadata_: ModelMetadata
    background_: Background | None = None  # for explanations; a format-1 file has none
    learns_intervals = True  # model selection clears it for a model that only scores one fold
    predicts_once = False  # a command sets it, as loading kernels may take longer than predicting
    exports_to_sql = False  # whether `compute_block_scores` is short enough for a query
    fits_other_estimators = False  # if so, only nested folds give it an honest risk
    _has_exact_optimum = False  # whether a fit solves a convex problem to full precision
    _accepts_sparse = False  # if not, a sparse X reaches `_fit` and `_scores` as a dense array

    @abstractmethod
    def _fit(self, data: Dataset) -> OutOfFoldScores | None:
        """Fit on all rows. Out-of-fold scores must be returned if `data.requires_held_out`.

        Any offset is already bound to `data.family` and `data.target`, and is not in the scores.
        """

    @abstractmethod
    def _compute_scores(self, features: Features) -> Floats:
        """Return the (outputs, rows) raw scores without the offset. A fit also calls it."""

    @abstractmethod
    def _get_state(self) -> State:
        """Return the fitted attributes, by the field names of their record in `store/schemas`."""

    @abstractmethod
    def _set_state(self, state: State) -> None:
        """The inverse of `_get_state`. `encoding_` and `family_` are already set."""

    def compute_block_scores(self, numbers: Array, codes: Array) -> Floats:
        """Return the raw scores of (columns, rows) numbers and codes, in traceable NumPy."""
        raise FoldwiseError(f"A {type(self).__name__} cannot be exported to ONNX.")

    def split_scores(self) -> list[ScoreComponent] | None:
        """Return addends of `_compute_scores`, up to a constant, or None if it is not a sum."""
        return None

    @property
    def requires_background(self) -> bool:
        """Whether explanations depend on more than the training means and frequencies."""
        return True

    # TableClassifier and TableRegressor implement these five.

    @abstractmethod
    def get_target_values(self, data: Dataset) -> Array:
        """Return a small `y` from which `fit_encoded` learns the same classes or target shape."""

    @abstractmethod
    def _fit_target(self, y: VectorLike) -> Floats:
        """Set `family_`, and return `encode_target(y)`."""

    @abstractmethod
    def encode_target(self, y: VectorLike) -> Floats:
        """Return y in the form of `Dataset.target`."""

    @abstractmethod
    def _get_target_state(self) -> State: ...

    @abstractmethod
    def _set_target_state(self, state: State) -> None: ...

    def _read_training_data(
        self, X: Any, y: Any, offset_columns: list[str]
    ) -> tuple[Table | Array, tuple[str, ...] | None, Any]:
        """Return the inputs, any names that they lack, and y. A formula selects them here."""
        return (
            (validate_inputs(X), None, y) if offset_columns else (*validate_training_inputs(X), y)
        )

    def _fit_preprocessor(
        self, inputs: Table | Array, names: tuple[str, ...] | None
    ) -> tuple[Preprocessor, Features]:
        return Preprocessor.fit_transform(inputs, names, getattr(self, "n_jobs", 1), self._usage)

    @property
    def _usage(self) -> Usage:
        """The features that the learner reads."""
        return "any"

    def _fit_intervals(self, data: Dataset, held_out: OutOfFoldScores | None) -> None:
        """Regressors fit their prediction intervals here."""

    def _validate_rows(self, data: Dataset) -> Dataset:
        """Regressors check the range of the target here."""
        return data

    def _bind_offset(self, data: Dataset) -> Dataset:
        """Move the offset from the features to the family and the target, where learners use it."""
        if (offset := data.features.offset) is None:
            return data
        family, _ = bind_offset(data.family, data.target[:, :0], offset[:0])
        return replace(data.map_rows(partial(_bind_row_offsets, data.family)), family=family)

    def _fit_with_offset(self, data: Dataset) -> OutOfFoldScores | None:
        """Call `_fit`. Regressors also estimate their family's shape here."""
        held_out = self._fit(self._bind_offset(data))
        return held_out and held_out.add_offset(data.features.offset)

    def _apply_class_weights(self, data: Dataset) -> Dataset:
        """Classifiers apply their class weights here."""
        return data

    def _score_candidates(
        self, data: Dataset, candidates: Sequence[Parameters]
    ) -> list[OutOfFoldScores | FitError]:
        """Fit one candidate at a time. Override it if candidates can share work."""
        results: list[OutOfFoldScores | FitError] = []
        candidate_data = replace(data, requires_held_out=True, progress=ignore_progress)
        for candidate in candidates:
            try:
                held_out = copy(self).set_params(**candidate)._fit(candidate_data)
                assert held_out is not None
                results.append(held_out)
            except FitError as error:
                results.append(error)
            data.progress(len(results) / len(candidates))
        return results

    def fit(
        self,
        X: MatrixLike,
        y: VectorLike | None = None,
        sample_weight: VectorLike | None = None,
        groups: VectorLike | None = None,
    ) -> Self:
        """Fit the preprocessing and the model.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, columns)
            The training rows. A pandas, Polars or Arrow frame may hold numbers, categories, dates
            and missing values.
        y : array-like of shape (rows,) or (rows, targets)
            The classes or values. Only a regressor accepts several targets. It may be omitted
            only if the left side of a `formula` names it.
        sample_weight : array-like of shape (rows,), optional
            A finite, non-negative weight for each row.
        groups : array-like of shape (rows,), optional
            A label for each row. No group is split between folds. By default, the copies of a
            row form a group.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import foldwise as fw
        >>> model = fw.LinearRegressor(alpha=0).fit([[0], [1], [2]], [1, 3, 5])
        >>> model.predict([[3]]).round(6)
        array([7.])
        """
        self.fit_dataset(self.prepare_dataset(X, y, sample_weight, groups, self.cv))
        return self

    def prepare_dataset(
        self,
        X: MatrixLike,
        y: VectorLike | None,
        sample_weight: VectorLike | None,
        groups: VectorLike | None,
        cv: CVLike | None,
    ) -> Dataset:
        """Validate and encode the data. The result depends on `random_state` and any `formula`."""
        # If this fit fails, a mixture of two fits must not count as fitted.
        self._is_fitted = False
        X, offset_arguments = detach_offsets(X)
        X, y, sample_weight, groups, *offsets = align_inputs(
            X, y=y, sample_weight=sample_weight, groups=groups, **offset_arguments
        )
        offset_arguments = dict(zip(offset_arguments, offsets, strict=True))
        offset_columns = list_offset_columns(offset_arguments)
        inputs, names, y = self._read_training_data(X, y, offset_columns)
        row_count, column_count = get_shape(inputs)
        if row_count == 0:
            raise FoldwiseError("X has no rows, while a minimum of 1 is required.")
        if column_count == 0 and not isinstance(inputs, Table):
            raise FoldwiseError(
                f"X has 0 feature(s) (shape={inputs.shape}) while a minimum of 1 is required."
            )
        target = self._fit_target(y)
        check_target_length(target.shape[1], row_count)
        weights = validate_sample_weight(sample_weight, row_count)
        if not self.family_.class_count:
            check_target_placeholders(y, target, weights)
        group_labels = validate_groups(groups, row_count)
        self.metadata_ = ModelMetadata.from_fit_arguments(y, group_labels)
        columns = inputs.drop(offset_columns) if isinstance(inputs, Table) else inputs
        preprocessor, features = self._fit_preprocessor(columns, names)
        self.encoding_ = preprocessor.with_offsets(inputs, **offset_arguments)
        features = self.encoding_.add_offset(features, inputs, **offset_arguments)
        features = self.convert_features(features)
        if inputs is not X:  # a caller that passes a Table already knows its column types
            _warn_of_dropped_columns(self.encoding_)
        if not isinstance(X, Table):
            _warn_of_placeholders(self.encoding_)
        class_count, random_state = self.family_.class_count, self.random_state
        classes = target[0] if class_count else None

        @cache
        def get_folds() -> Folds:
            fold_groups = group_labels
            if fold_groups is None:
                list_columns = partial(list_feature_columns, features)
                fold_groups = find_copy_groups(cv, target, class_count, list_columns)
            return make_folds(
                cv,
                row_count,
                classes=classes,
                target=target.T,
                groups=fold_groups,
                random_state=random_state,
            )

        data = Dataset(features, target, weights, self.family_, get_folds, group_labels)
        return self._validate_rows(data)

    def score_candidates(
        self, data: Dataset, candidates: Sequence[Parameters]
    ) -> list[OutOfFoldScores | FitError]:
        """Return each candidate's out-of-fold scores on `data.get_folds()`, or its error.

        A candidate's parameters override this estimator's. `data` is from `prepare_dataset`.
        """
        offset = data.features.offset
        return [
            result if isinstance(result, FitError) else result.add_offset(offset)
            for result in self._score_candidates(self._bind_offset(data), candidates)
        ]

    def fit_dataset(
        self, data: Dataset, held_out: OutOfFoldScores | None = None
    ) -> OutOfFoldScores | None:
        """Fit on the result of `prepare_dataset`, and return any out-of-fold scores.

        `held_out` is the out-of-fold scores of these parameters, if a search already has them.
        """
        held_out = self._fit_with_offset(data) or held_out
        self._finish_fit(data, held_out)
        return held_out

    def _finish_fit(self, data: Dataset, held_out: OutOfFoldScores | None) -> None:
        self._fit_intervals(data, held_out if self.learns_intervals else None)
        self.background_ = (
            Background.fit(data.features, self.encoding_) if self.requires_background else None
        )
        self._is_fitted = True

    def add_intervals(self, data: Dataset, held_out: OutOfFoldScores) -> None:
        """Fit the prediction intervals that `fit_encoded` skipped without `learns_intervals`."""
        self.learns_intervals = True
        self._fit_intervals(self._adapt_dataset(data), held_out)

    def fit_encoded(
        self, preprocessor: Preprocessor, target_values: Column | Array, data: Dataset
    ) -> OutOfFoldScores | None:
        """Like `fit_dataset`, for rows that the caller has encoded with `preprocessor`.

        For classification, `target_values` must hold every class. The returned scorers accept
        features in the form of `data.features`.
        """
        self._set_encoding(preprocessor, target_values)
        held_out = self.fit_dataset(self._adapt_dataset(data))
        if held_out and is_sparse(data.features.numbers) and not self._accepts_sparse:
            return replace(held_out, scorers=[partial(_score_dense, s) for s in held_out.scorers])
        return held_out

    def _set_encoding(self, preprocessor: Preprocessor, target_values: Column | Array) -> None:
        self._is_fitted, self.encoding_ = False, preprocessor
        self.metadata_ = ModelMetadata.from_fit_arguments(target_values, None)
        self._fit_target(target_values)

    def _adapt_dataset(self, data: Dataset) -> Dataset:
        features = self.convert_features(data.features)
        return self._validate_rows(replace(data, features=features, family=self.family_))

    def encode_features(self, X: MatrixLike, *, is_finite: bool = False) -> Features:
        """Encode new rows like the training rows. `is_finite` skips the search for NaN."""
        X, offset_arguments = detach_offsets(X)
        inputs = validate_inputs(X, self.encoding_)
        if not isinstance(inputs, Table):
            self.check_column_count(inputs.shape[1])
        features = self.encoding_.transform(inputs, is_finite=is_finite, **offset_arguments)
        return self.convert_features(features)

    def convert_features(self, features: Features) -> Features:
        """Return `features`, as a dense array unless this estimator accepts a sparse matrix."""
        return features if self._accepts_sparse else features.to_dense()

    def check_column_count(self, column_count: int) -> None:
        if column_count != self.n_features_in_:
            raise FoldwiseError(
                f"X has {column_count} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Pass the training columns, in order."
            )

    def compute_scores(self, features: Features) -> Floats:
        """Return the (outputs, rows) raw scores of encoded rows, with their offset."""
        self.check_is_fitted()
        return features.add_offset(self._compute_scores(features))

    def predict_raw_scores(self, X: MatrixLike) -> Floats:
        """Return the (outputs, rows) predictions, log odds or softmax scores."""
        self.check_is_fitted()
        return self.compute_scores(self.encode_features(X))

    @property
    def n_features_in_(self) -> int:
        """The number of columns of the training `X`."""
        return len(self.encoding_.names)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The column names of the training `X`, of shape (columns,). Only set for a data frame."""
        if not self.encoding_.has_names:
            raise AttributeError("feature_names_in_ is only set by fitting on named columns.")
        return np.array(self.encoding_.names, object)

    def get_state(self) -> State:
        """Return all fitted values, for a model file."""
        self.check_is_fitted()
        return {
            "encoding": self.encoding_,
            "metadata": self.metadata_,
            "background": self.background_,
            "target": self._get_target_state(),
            "learner": self._get_state(),
        }

    def set_state(self, state: State) -> Self:
        """The inverse of `state`."""
        self.encoding_, self.metadata_ = state["encoding"], state["metadata"] or ModelMetadata()
        self.background_ = state["background"]
        self._set_target_state(state["target"])
        self._set_state(state["learner"])
        self._is_fitted = True
        return self

    def check_is_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def __sklearn_is_fitted__(self) -> bool:
        return getattr(self, "_is_fitted", False)


def _score_dense(score: Scorer, features: Features) -> Floats:
    return score(features.to_dense())


def _bind_row_offsets(family: Family, rows: Any) -> Any:
    """`rows` is a Dataset or a DatasetPartition."""
    _, target = bind_offset(family, rows.target, rows.features.offset)
    return replace(rows, features=replace(rows.features, offset=None), target=target)


def _warn_of_placeholders(preprocessor: Preprocessor) -> None:
    if not isinstance(encoders := preprocessor.number_encoders, MatrixEncoders) and (
        placeholders := {e.name: list(e.na_values) for e in encoders if e.na_values}
    ):
        remedy = "" if preprocessor.has_names else f" {MASKED_ARRAY_REMEDY}"
        warn(format_placeholder_note(placeholders) + remedy)


def _warn_of_dropped_columns(preprocessor: Preprocessor) -> None:
    descriptions = [
        f"{quote_text(name)} ({reason})"
        for name, reason in preprocessor.dropped_columns.items()
        if reason not in ("empty", NOT_IN_FORMULA)
    ]
    if descriptions:
        warn(
            f"The model does not use {format_list(descriptions)}. To use such a column, convert it "
            "to a categorical type."
        )
