"""Cross-validate any number of estimators on one table and one set of folds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise, product
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypedDict

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import TimeSeriesSplit
from sklearn.utils import get_tags, indexable
from sklearn.utils.parallel import Parallel, delayed

from foldwise.data.column import Array, Column
from foldwise.data.folds import Folds, RowIndices
from foldwise.data.table import Table
from foldwise.errors import FitError, FoldwiseError
from foldwise.losses import Family
from foldwise.metrics.instability import Instability, InstabilitySample
from foldwise.metrics.interval import Floats
from foldwise.metrics.scoring import Scoring
from foldwise.model_selection.copy_groups import find_input_copy_groups
from foldwise.model_selection.fitting import clone_with_parameters, fit_clone, select_rows
from foldwise.model_selection.instability import measure_instability
from foldwise.model_selection.loss_choice import LossLike, resolve_metric, select_deviance_model
from foldwise.model_selection.metadata import get_final_estimator
from foldwise.model_selection.predictors import (
    allow_unseen_levels,
    compute_prediction,
    convert_scores,
    suppress_warnings,
)
from foldwise.model_selection.protocols import Parameters, SharedWorkEstimator, can_share_work
from foldwise.model_selection.splitting import (
    CVLike,
    RandomStateLike,
    encode_groups,
    make_folds,
    make_validation_design,
    validate_times,
)
from foldwise.preprocessing.input_validation import (
    VectorLike,
    align_inputs,
    validate_groups,
    validate_inputs,
    validate_sample_weight,
)
from foldwise.preprocessing.offsets import OffsetLike, OffsetSource, attach_offsets
from foldwise.preprocessing.target_validation import (
    check_target_length,
    check_target_placeholders,
    validate_class_target,
    validate_numeric_target,
)

if TYPE_CHECKING:
    from foldwise.parallel.cluster import DaskExecutor


class SampleOptions(TypedDict, total=False):
    """Options of `estimate_risk` that describe the rows, and the seed."""

    sample_weight: VectorLike | None
    groups: VectorLike | None
    time: VectorLike | None
    exposure: OffsetLike
    offset: OffsetLike
    random_state: RandomStateLike


class SplitOptions(SampleOptions, total=False):
    cv: CVLike


class ValidationOptions(SplitOptions, total=False):
    loss: LossLike


class CandidateScores(NamedTuple):
    losses: list[Floats | Exception]  # each candidate's (entries,) out-of-fold losses, or its error
    refit: Callable[[int], Any]  # fits the candidate with this index on all rows
    measure_instability: Callable[[int], Instability | None]  # of a candidate that has losses


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """Validated data with its folds and metric. An entry is a validation row of one fold."""

    X: Any
    y: Any
    classes: Array | None
    target: Array  # (rows, targets) values, or (rows,) class indices
    weights: Floats | None
    groups: RowIndices | None
    time: Floats | None
    folds: Folds
    scoring: Scoring
    offsets: dict[str, Any]  # the "exposure" and "offset": (rows,) values, a column's name or None
    is_exposed: Array | None  # (rows,), or None if no exposure is 0
    family: Family | None  # of the metric, if that is a deviance
    executor: "DaskExecutor | None" = None  # runs the fits of `score_candidates`

    @classmethod
    def from_data(
        cls,
        estimator: object,
        X: Any,
        y: Any,
        *,
        loss: LossLike = None,
        cv: CVLike = 5,
        sample_weight: VectorLike | None = None,
        groups: VectorLike | None = None,
        time: VectorLike | None = None,
        exposure: OffsetLike = None,
        offset: OffsetLike = None,
        random_state: RandomStateLike = 0,
        models: Sequence[Any] = (),
    ) -> Self:
        """`estimator` determines whether y holds classes. It, or all `models`, set the deviance."""
        X, y, sample_weight, groups, time, exposure, offset = align_inputs(
            X,
            y=y,
            sample_weight=sample_weight,
            groups=groups,
            time=time,
            exposure=exposure,
            offset=offset,
        )
        if isinstance(X, Mapping) or hasattr(X, "read_next_batch"):  # which have no row index
            X = validate_inputs(X)
        classes, target = _validate_target(estimator, y)
        row_count = len(target)
        X, y = (data if isinstance(data, Table | Column) else indexable(data)[0] for data in (X, y))
        check_target_length(row_count, _count_rows(X))
        weights = validate_sample_weight(sample_weight, row_count)
        if classes is None:
            check_target_placeholders(y, target.T, weights)
        offsets = {"exposure": exposure, "offset": offset}
        values = {
            role: _read_offset(role, a, X, classes) for role, a in offsets.items() if a is not None
        }
        offsets |= {role: values[role] for role in values if not isinstance(offsets[role], str)}
        is_exposed = None if np.all(values.get("exposure", 1)) else values["exposure"] > 0
        labels = validate_groups(groups, row_count)
        group_codes = None if labels is None else encode_groups(labels)
        times = validate_times(time, row_count)
        if group_codes is None and times is None:
            group_codes = find_input_copy_groups(
                cv,
                np.vstack([target.T, *values.values()]) if values else np.atleast_2d(target.T),
                0 if classes is None else len(classes),
                lambda rows: X if rows is None else select_rows(X, rows),
            )
        strata = None if classes is None else target
        folds = make_folds(
            cv,
            row_count,
            classes=strata,
            target=target,
            groups=group_codes,
            time=times,
            random_state=random_state,
        )
        if hasattr(cv, "split") or np.iterable(cv):
            _check_leakage(folds, group_codes, times)
        if times is None and isinstance(cv, TimeSeriesSplit):
            times = np.arange(row_count, dtype=np.float64)
        family = None
        if model := select_deviance_model(loss, map(get_final_estimator, models or [estimator])):
            family = model.create_initial_family()
        design = make_validation_design(
            folds, _mask_weights(weights, is_exposed), group_codes, times
        )
        scoring = Scoring(resolve_metric(loss, classes, family), target[folds.entries[0]], design)
        rows = X, y, classes, target, weights, group_codes, times
        validation = cls(*rows, folds, scoring, offsets, is_exposed, family)
        if model and model.estimates_shape:
            owner = next(m for m in models or [estimator] if get_final_estimator(m) is model)
            return validation._with_fitted_family(owner)
        return validation

    @property
    def loss_weights(self) -> Floats | None:
        """The (rows,) weights of the metric, in which a row of exposure 0 does not count."""
        return _mask_weights(self.weights, self.is_exposed)

    def score_estimator(
        self, estimator: Any, *, nested: bool = False, n_jobs: int | None = None
    ) -> tuple[Floats, Instability | None]:
        """Return the (entries,) out-of-fold losses, and their instability."""
        score = self._score_separately if nested else self.score_candidates
        scores = score(estimator, [{}], n_jobs)
        if isinstance(losses := scores.losses[0], Exception):
            raise losses
        return losses, scores.measure_instability(0)

    def score_candidates(
        self, estimator: Any, candidates: Sequence[Parameters], n_jobs: int | None = None
    ) -> CandidateScores:
        if can_share_work(estimator, candidates):
            return self._score_jointly(estimator, candidates)
        return self._score_separately(estimator, candidates, n_jobs)

    def fit_rows(self, estimator: Any, rows: RowIndices) -> Any:
        """Return a clone fitted on `rows`, for `predict`. It has no prediction intervals."""
        X, y = self._select_columns(estimator, rows, rows), select_rows(self.y, rows)
        metadata = {name: select_rows(values, rows) for name, values in self._metadata.items()}
        return allow_unseen_levels(fit_clone(estimator, X, y, metadata, learns_intervals=False))

    def fit_fold(
        self, estimator: Any, fold: int, train_rows: RowIndices | None = None
    ) -> tuple[Any, Any]:
        """Return a clone fitted on `train_rows`, by default the fold's, and its validation X."""
        rows = self.folds.get_train_indices(fold) if train_rows is None else train_rows
        model = self.fit_rows(estimator, rows)
        return model, self.select_inputs(estimator, self.folds.get_validation_indices(fold), rows)

    def select_inputs(self, estimator: Any, rows: RowIndices, train_rows: RowIndices) -> Any:
        """Return the X of `predict`, with the exposure and offset unless they are its columns."""
        arrays = {role: a[rows] for role, a in self.offsets.items() if isinstance(a, np.ndarray)}
        return attach_offsets(self._select_columns(estimator, rows, train_rows), **arrays)

    def _select_columns(self, estimator: Any, rows: RowIndices, train_rows: RowIndices) -> Any:
        # A Search passes a Table on to its estimator, which scikit-learn's wrappers cannot.
        if isinstance(getattr(estimator, "searched_estimator", estimator), SharedWorkEstimator):
            return select_rows(self._typed_inputs, rows)
        X = select_rows(self.X, rows)
        # A precomputed kernel has a column for each training row.
        return np.asarray(X)[:, train_rows] if get_tags(estimator).input_tags.pairwise else X

    def predict(self, model: Any, X: Any) -> Array:
        """Return the type of prediction that the metric requires."""
        with suppress_warnings():
            return compute_prediction(model, X, self.scoring.metric.prediction_type, self.classes)

    @property
    def _metadata(self) -> dict[str, Any]:
        return {
            "sample_weight": self.weights,
            "groups": self.groups,
            "time": self.time,
        } | self.offsets

    @cached_property
    def _typed_inputs(self) -> Any:
        """Types are inferred once, so that a column has the same type in every fold."""
        return validate_inputs(self.X)

    def _with_fitted_family(self, estimator: Any) -> Self:
        """Score by the θ or power that `estimator` finds on all rows, the same in every fold."""
        family = get_final_estimator(self.fit_rows(estimator, np.arange(len(self.target)))).family_
        scoring = replace(self.scoring, metric=resolve_metric("deviance", None, family))
        return replace(self, scoring=scoring, family=family)

    def _score_jointly(self, estimator: Any, candidates: Sequence[Parameters]) -> CandidateScores:
        """One job for all folds and candidates."""
        model = clone(estimator)
        X = attach_offsets(self.X, **self.offsets)
        data = model.prepare_dataset(X, self.y, self.weights, None, None)
        folds = self.folds  # a closure over `self` would send X to a cluster too
        data = replace(data, get_folds=lambda: folds)
        if self.family and type(self.family) is type(data.family) and model.estimates_shape:
            data = replace(data, family=self.family)
        if self.executor is None:
            results = model.score_candidates(data, candidates)
        else:  # consecutive candidates, which share the most work, stay together
            count = min(len(self.executor.addresses), len(candidates))
            edges = [len(candidates) * index // count for index in range(count + 1)]
            groups = [candidates[start:stop] for start, stop in pairwise(edges)]
            by_group = self.executor.map_items(partial(model.score_candidates, data), groups)
            results = [result for group in by_group for result in group]

        def compute_losses(scores: Floats) -> Floats | Exception:
            if self.is_exposed is not None:  # the dataset replaces the offset of those rows
                scores = np.where(self.is_exposed[self.folds.entries[0]], scores, -np.inf)
            prediction_type = self.scoring.metric.prediction_type
            return self._try_compute_losses(convert_scores(model, scores, prediction_type))

        losses = [r if isinstance(r, FitError) else compute_losses(r.scores) for r in results]

        def refit(index: int) -> Any:
            model.set_params(**candidates[index]).fit_dataset(data, results[index])
            return model

        return CandidateScores(
            losses,
            refit,
            lambda index: measure_instability(model, results[index], data, self.scoring),
        )

    def _score_separately(
        self, estimator: Any, candidates: Sequence[Parameters], n_jobs: int | None
    ) -> CandidateScores:
        """One fit for each fold and candidate."""
        models = [clone_with_parameters(estimator, candidate) for candidate in candidates]
        folds = range(len(self.folds))
        sample = InstabilitySample.from_folds(
            self.folds, self.scoring.design.sampling.normalized_weights
        )
        pairs = list(product(models, folds))
        if self.executor is None:
            jobs = (delayed(self._try_fold)(*pair, sample) for pair in pairs)
            results = iter(Parallel(n_jobs, return_as="generator")(jobs))
        else:
            try_fold = replace(self, executor=None)._try_fold
            results = iter(self.executor.map_items(lambda p: try_fold(p[0], p[1], sample), pairs))
        losses: list[Floats | Exception] = []
        sample_predictions: dict[int, tuple[Array, list[Array]]] = {}
        for index in range(len(models)):
            fold_results = [next(results) for _ in folds]
            if errors := [result for result in fold_results if isinstance(result, Exception)]:
                losses.append(errors[0])
                continue
            validation_predictions, training_predictions = zip(*fold_results, strict=True)
            prediction = np.concatenate(validation_predictions)
            losses.append(self._try_compute_losses(prediction))
            if sample:
                sample_predictions[index] = prediction[sample.entries], list(training_predictions)
        return CandidateScores(
            losses,
            lambda index: fit_clone(models[index], self.X, self.y, self._metadata),
            lambda index: (
                sample and self.scoring.compute_instability(sample, *sample_predictions[index])
            ),
        )

    def _try_fold(
        self, estimator: Any, fold: int, sample: InstabilitySample | None
    ) -> tuple[Array, Array] | Exception:
        """Predict the fold's validation rows and its rows of `sample`, in one call."""
        train_rows = self.folds.get_train_indices(fold)
        valid_rows = self.folds.get_validation_indices(fold)
        rows = np.r_[valid_rows, sample.get_rows(fold)] if sample else valid_rows
        try:
            model = self.fit_rows(estimator, train_rows)
            prediction = self.predict(model, self.select_inputs(estimator, rows, train_rows))
            # A view would keep the whole array in memory for each candidate.
            return prediction[: len(valid_rows)], prediction[len(valid_rows) :].copy()
        except (ValueError, ArithmeticError) as error:
            return error

    def _try_compute_losses(self, predictions: Array) -> Floats | Exception:
        try:
            return self.scoring.compute_losses(predictions)
        except FitError as error:
            return error


def _validate_target(estimator: object, y: Any) -> tuple[Array | None, Array]:
    """Return the classes, or None for regression, and the value of `CrossValidation.target`."""
    if isinstance(estimator, type) or not hasattr(estimator, "__sklearn_tags__"):
        raise FoldwiseError(
            "estimator must be an instance of a scikit-learn estimator or pipeline, "
            f"not {estimator!r}."
        )
    if is_classifier(estimator):
        return validate_class_target(y)
    if not is_regressor(estimator):
        raise FoldwiseError(f"{type(estimator).__name__} is neither a classifier nor a regressor.")
    return None, validate_numeric_target(y).T


def _read_offset(role: str, argument: Any, X: Any, classes: Array | None) -> Floats:
    """Return the (rows,) values of an exposure or an offset, which may name a column of `X`."""
    if classes is not None:
        raise FoldwiseError(f"{role} requires a regressor. Pass {role}=None.")
    data = validate_inputs(X) if isinstance(argument, str) else X
    return np.array(OffsetSource(role).read_values(argument, data, _count_rows(X)))


def _mask_weights(weights: Floats | None, mask: Array | None) -> Floats | None:
    return weights if mask is None else mask * (1.0 if weights is None else weights)


def _count_rows(X: Any) -> int:
    if isinstance(X, Table):
        return X.row_count
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def _check_leakage(folds: Folds, groups: RowIndices | None, time: Floats | None) -> None:
    """A splitter can ignore groups and time, which would bias the risk downwards."""
    if groups is None and time is None:
        return
    for fold in range(len(folds)):
        train_rows, valid_rows = folds.get_train_indices(fold), folds.get_validation_indices(fold)
        if groups is not None and np.isin(groups[valid_rows], groups[train_rows]).any():
            raise FoldwiseError(
                "cv puts rows of one group on both sides of a split. Pass a number of folds, or "
                "a group splitter such as GroupKFold."
            )
        if time is not None and time[train_rows].max() > time[valid_rows].min():
            raise FoldwiseError(
                "cv trains on rows later than those that it validates. Pass a number of folds, "
                "or sort the rows by time for TimeSeriesSplit."
            )
