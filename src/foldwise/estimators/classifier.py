"""What all classifiers share: classes, probabilities and the decision threshold."""

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from foldwise.data.column import Array, State, format_number
from foldwise.data.dataset import Dataset
from foldwise.estimators.base import Floats, TableEstimator
from foldwise.estimators.class_weights import apply_class_weights
from foldwise.estimators.sklearn_bases import SklearnClassifier
from foldwise.losses import get_class_family
from foldwise.losses.families import compute_log_probabilities
from foldwise.preprocessing.input_validation import MatrixLike, VectorLike
from foldwise.preprocessing.target_validation import (
    check_cost,
    encode_known_classes,
    validate_class_target,
)

_CHUNK_CELL_COUNT = 1 << 14  # keeps the intermediate arrays of `probabilities` in the CPU cache


class TableClassifier(TableEstimator, SklearnClassifier):
    """Two classes use the logistic likelihood, with `classes_[1]` positive; more use softmax."""

    class_weight: Any = None  # a parameter of the subclasses that support it

    classes_: Array
    """The sorted class labels, of shape (classes,)."""
    threshold_: float
    """Of two classes, `classes_[1]` is predicted if its probability is above this."""

    def decision_function(self, X: MatrixLike) -> Floats:
        """Compute the raw scores.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, columns)
            The input rows. The columns of a data frame are matched by name.

        Returns
        -------
        ndarray of shape (rows,) or (rows, classes)
            For two classes, the log odds of `classes_[1]`. For more, the softmax scores.
        """
        scores = self.predict_raw_scores(X)
        return scores[0] if len(scores) == 1 else scores.T

    def predict_proba(self, X: MatrixLike) -> Floats:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, columns)
            The input rows. The columns of a data frame are matched by name.

        Returns
        -------
        ndarray of shape (rows, classes)
            The probabilities, in the order of `classes_`.

        Examples
        --------
        >>> import foldwise as fw
        >>> X, y = [[0], [0], [0], [0], [1], [1]], ["no", "no", "no", "yes", "no", "yes"]
        >>> fw.LinearClassifier(alpha=0).fit(X, y).predict_proba([[0]]).round(2)
        array([[0.75, 0.25]])
        """
        scores = self.predict_raw_scores(X)
        probabilities = np.empty((len(self.classes_), scores.shape[1])).T
        chunk_size = 1 + _CHUNK_CELL_COUNT // len(self.classes_)
        for start in range(0, len(probabilities), chunk_size):
            chunk = slice(start, start + chunk_size)
            probabilities[chunk] = self.compute_probabilities(scores[:, chunk])
        return probabilities

    def compute_probabilities(self, scores: Floats) -> Floats:
        """Convert (outputs, rows) raw scores to (rows, classes) probabilities."""
        # Each of two classes gets its own sigmoid, as 1 − p would round a small value to zero.
        return self.family_.compute_mean(
            np.concatenate([-scores, scores]) if len(scores) == 1 else scores
        ).T

    def predict_log_proba(self, X: MatrixLike) -> Floats:
        """Predict the natural logarithm of the probability of each class.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, columns)
            The input rows. The columns of a data frame are matched by name.

        Returns
        -------
        ndarray of shape (rows, classes)
            In the order of `classes_`. They are finite even where the probability underflows.
        """
        return self.compute_log_probabilities(self.predict_raw_scores(X))

    @staticmethod
    def compute_log_probabilities(scores: Floats) -> Floats:
        """Convert (outputs, rows) raw scores to (rows, classes) log probabilities."""
        return compute_log_probabilities(scores).T

    def predict(self, X: MatrixLike) -> Array:
        """Predict the most probable class, unless `set_cost` has moved the threshold.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, columns)
            The input rows. The columns of a data frame are matched by name.

        Returns
        -------
        ndarray of shape (rows,)
            Elements of `classes_`.
        """
        class_indices = self.compute_class_indices(self.predict_raw_scores(X))
        return self.classes_.take(class_indices)

    def compute_class_indices(self, scores: Floats) -> NDArray[np.intp]:
        """Convert (outputs, rows) raw scores to (rows,) predicted class indices."""
        if len(scores) > 1:
            return scores.argmax(axis=0)
        return (scores[0] > math.log(self.threshold_ / (1 - self.threshold_))).astype(np.intp)

    def set_cost(self, cost: float, positive: Hashable | None = None) -> Self:
        """Set `threshold_` of a fitted two-class model to minimise the expected cost.

        At probability p, predicting positive costs 1 − p and predicting negative costs p · cost,
        so positive is predicted if p > 1 / (1 + cost). The threshold is saved with the model, and
        a new fit resets it.

        Parameters
        ----------
        cost : float
            The cost of a false negative divided by that of a false positive, from 1e-9 to 1e9.
        positive : class label, optional
            The positive class. The default is `classes_[1]`.

        Returns
        -------
        self
            The estimator.

        Examples
        --------
        >>> import foldwise as fw
        >>> model = fw.LinearClassifier(alpha=0.1).fit([[0], [1], [2], [3]], [0, 1, 0, 1])
        >>> model.set_cost(4).threshold_
        0.2
        """
        self.check_is_fitted()
        check_cost(cost, len(self.classes_))
        positive_index = (
            1 if positive is None else encode_known_classes([positive], self.classes_)[0]
        )
        self.threshold_ = 1 / (1 + cost) if positive_index == 1 else cost / (1 + cost)
        self.metadata_ = replace(
            self.metadata_, positive_index=int(positive_index), cost=float(cost)
        )
        return self

    def encode_target(self, y: VectorLike) -> Floats:
        return encode_known_classes(y, self.classes_)[None].astype(np.float64)

    def get_target_values(self, data: Dataset) -> Array:
        return self.classes_

    def _apply_class_weights(self, data: Dataset) -> Dataset:
        return apply_class_weights(data, self.class_weight, self.classes_)

    def _fit_target(self, y: VectorLike) -> Floats:
        classes, class_indices = validate_class_target(y)
        self._set_classes(classes)
        return class_indices[None].astype(np.float64)

    def _set_classes(self, classes: Array) -> None:
        self.classes_, self.threshold_ = classes, 0.5
        self.family_ = get_class_family(len(classes))

    def list_json_classes(self) -> list[Any]:
        """Return `classes_` as JSON values. Bytes, as from ARFF or HDF5, are decoded as Latin-1."""
        return [
            label.decode("latin-1") if isinstance(label, bytes) else label
            for label in self.classes_.tolist()
        ]

    def list_class_labels(self) -> list[str]:
        """Return `classes_` as the texts of a table's cells."""
        labels = self.list_json_classes()
        return [format_number(x) if isinstance(x, float) else str(x) for x in labels]

    def _get_target_state(self) -> State:
        return {
            "classes": self.list_json_classes(),
            "dtype": self.classes_.dtype.str,
            "threshold": self.threshold_,
        }

    def _set_target_state(self, state: State) -> None:
        classes, dtype = state["classes"], np.dtype(state["dtype"])
        if dtype.kind == "S":
            classes = [label.encode("latin-1") for label in classes]
        self._set_classes(np.array(classes, dtype))
        self.threshold_ = state["threshold"]
