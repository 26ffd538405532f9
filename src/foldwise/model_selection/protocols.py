"""What model selection requires of an estimator."""

from collections.abc import Sequence
from typing import Any, Protocol, Self, runtime_checkable

from foldwise.data.dataset import Dataset
from foldwise.data.folds import OutOfFoldScores
from foldwise.errors import FitError
from foldwise.model_selection.splitting import CVLike
from foldwise.preprocessing.input_validation import MatrixLike, VectorLike

type Parameters = dict[str, Any]  # keyword arguments of `set_params`


class Estimator(Protocol):
    """A scikit-learn classifier, regressor or pipeline. It is cloned and fitted once per fold."""

    def fit(self, X: Any, y: Any, /) -> Self: ...

    def predict(self, X: Any, /) -> Any: ...


@runtime_checkable
class SharedWorkEstimator(Protocol):
    """An estimator that fits all folds and candidates as one job.

    It accepts a `Table` as X, and keeps its fitted `Preprocessor` in `encoding_`. A classifier
    also has `compute_class_indices` and `log_probabilities`, which convert raw scores.
    """

    cv: CVLike
    fits_other_estimators: bool  # if so, its own out-of-fold scores are optimistic
    learns_intervals: bool  # whether a fit also fits prediction intervals

    def prepare_dataset(
        self,
        X: MatrixLike,
        y: VectorLike,
        sample_weight: VectorLike | None,
        groups: VectorLike | None,
        cv: CVLike | None,
    ) -> Dataset:
        """Validate and encode the data, once for all candidates."""

    def score_candidates(
        self, data: Dataset, candidates: Sequence[Parameters]
    ) -> list[OutOfFoldScores | FitError]:
        """Return each candidate's out-of-fold scores on `data.get_folds()`, or its error."""

    def fit_dataset(
        self, data: Dataset, held_out: OutOfFoldScores | None = None
    ) -> OutOfFoldScores | None:
        """Fit on all rows. `held_out` is the result of `score_candidates` for these parameters."""


def get_selected_estimator(model: Any) -> Any:
    """Return the innermost `best_estimator_`, as a Search may hold an AutoRegressor, or `model`."""
    while hasattr(model, "best_estimator_"):
        model = model.best_estimator_
    return model


def can_share_work(estimator: object, candidates: Sequence[Parameters]) -> bool:
    """A candidate that sets `cv` needs nested folds, and another family or formula its own data."""
    if not isinstance(estimator, SharedWorkEstimator) or estimator.fits_other_estimators:
        return False
    return not any(
        {"cv", "family", "power", "theta", "exposure_weights", "non_negative", "formula"}
        & candidate.keys()
        for candidate in candidates
    )
