"""The fitting procedures of the MLP estimators: a full fit, a search, and a single epoch."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from foldwise.data.column import Array, State
from foldwise.data.dataset import Dataset, scale_progress
from foldwise.data.features import Features
from foldwise.data.folds import Folds, OutOfFoldScores
from foldwise.errors import FitError, FoldwiseError
from foldwise.estimators.base import Floats, TableEstimator
from foldwise.estimators.family_settings import validate_batch
from foldwise.estimators.mlp_calibration import fit_score_shifts
from foldwise.estimators.mlp_jobs import JobFactory, Split, run_jobs
from foldwise.estimators.mlp_settings import build_preset
from foldwise.inspection.background import Background
from foldwise.nn import Curve, Layer, Network
from foldwise.nn.centered_family import CenteredFamily, get_training_family
from foldwise.nn.ensemble import Ensemble, Predictor
from foldwise.nn.inputs import InputScaling
from foldwise.nn.train_step import TrainStep
from foldwise.nn.trainer import TrainingState
from foldwise.nn.training import TrainingJob, TrainingResult
from foldwise.preprocessing.input_validation import MatrixLike, VectorLike, validate_sample_weight
from foldwise.preprocessing.offsets import attach_offsets

# X and y, and optionally a regressor's "exposure" and "offset" of these rows.
type ValidationRows = tuple[MatrixLike, ArrayLike] | tuple[MatrixLike, ArrayLike, Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class _ValidatedDataset(Dataset):
    """The training rows, and then validation rows that replace the folds."""

    training_row_count: int


class NetworkEstimator(TableEstimator):
    n_jobs: int | None
    ensemble_: Ensemble
    layers_: tuple[Layer, ...]
    epochs_: int
    curve_: Curve
    chosen_params_: dict[str, int]

    def _fit_rows(
        self,
        X: MatrixLike,
        y: VectorLike | None,
        sample_weight: VectorLike | None,
        groups: VectorLike | None,
        validation: ValidationRows | None,
    ) -> Self:
        data = self.prepare_dataset(X, y, sample_weight, groups, self.cv)
        if validation is not None:
            data = _concatenate_datasets(data, self._encode_dataset(*_unpack_rows(validation)))
        self.fit_dataset(data)
        return self

    def _fit_validated(self, data: _ValidatedDataset) -> OutOfFoldScores:
        network_count = build_preset(vars(self)).NETWORK_COUNT
        train_rows, valid_rows = np.split(np.arange(data.row_count), [data.training_row_count])
        split = Split([train_rows] * network_count, [valid_rows] * network_count)
        factory = JobFactory(self._apply_class_weights(data), data.training_row_count)
        job, scaling = factory.create_job(self, split)
        result = self._run_job(job, data)
        self._store_result(job, scaling, self._calibrate_result(data, split, job, scaling, result))
        scores = self._compute_scores(data.features.take(valid_rows))
        return OutOfFoldScores(valid_rows, 0 * valid_rows, scores)

    def _fit(self, data: Dataset) -> OutOfFoldScores | None:
        if isinstance(data, _ValidatedDataset):
            return self._fit_validated(data)
        preset, factory = build_preset(vars(self)), JobFactory(self._apply_class_weights(data))
        row_count, network_count = data.features.row_count, preset.NETWORK_COUNT
        config = preset.build_config(data.partitioned.row_count if data.partitioned else row_count)
        needs_refit, fraction, held_out = True, 0.0, None
        if config.uses_early_stopping or data.requires_held_out:
            folds = data.get_folds()
            # The fold networks form the ensemble, unless some rows are in no training fold.
            needs_refit = network_count == 1 or not folds.train.any(axis=0).all()
            fraction = len(folds) / (len(folds) + network_count) if needs_refit else 1
            split = _convert_folds(folds)
            job, scaling = factory.create_job(self, split)
            job = replace(job, callbacks=()) if needs_refit else job
            result = self._run_job(job, _allot_time(data, 0, fraction))
            result = self._calibrate_result(data, split, job, scaling, result)
            self._store_result(job, scaling, result)
            held_out = _build_held_out(data, job, scaling, result)
        if needs_refit:
            split = Split([np.arange(row_count)] * network_count)
            job, scaling = factory.create_job(self, split)
            if config.uses_early_stopping:
                job = replace(job, config=replace(job.config, stop_at=self.epochs_))
            result = self._run_job(job, _allot_time(data, fraction, 1))
            result = self._calibrate_result(data, split, job, scaling, result)
            if config.uses_early_stopping:
                result = replace(result, curve=self.curve_)
            self._store_result(job, scaling, result)
        return held_out

    def _score_candidates(
        self, data: Dataset, candidates: Sequence[dict[str, Any]]
    ) -> list[OutOfFoldScores | FitError]:
        """Train all candidates and folds together. A pruned candidate keeps its scores so far."""
        if any("class_weight" in candidate for candidate in candidates):
            return super()._score_candidates(data, candidates)
        factory, split = (
            JobFactory(self._apply_class_weights(data)),
            _convert_folds(data.get_folds()),
        )
        models = [copy(self).set_params(**candidate) for candidate in candidates]
        pairs = [factory.create_job(model, split) for model in models]
        jobs = [replace(job, callbacks=(), records_curve=False) for job, _ in pairs]
        results = run_jobs(self, jobs, data)
        return [
            result
            if isinstance(result, FitError)
            else _build_held_out(data, *pair, model._calibrate_result(data, split, *pair, result))
            for model, pair, result in zip(models, pairs, results, strict=True)
        ]

    def _calibrate_result(
        self,
        data: Dataset,
        split: Split,
        job: TrainingJob,
        scaling: InputScaling,
        result: TrainingResult,
    ) -> TrainingResult:
        """Shift each network's center and validation scores. Only its training rows are used."""
        family, scaler = job.train_step.family, result.state.target_scaler
        if not (isinstance(family, CenteredFamily) and build_preset(vars(self)).CALIBRATES_TOTAL):
            return result
        ensemble = _build_ensemble(scaling, job.train_step, result.state)
        shifts = fit_score_shifts(ensemble, family.base, data, split, self.n_jobs)
        scaler = replace(scaler, centers=scaler.centers + shifts)
        scores = list(map(np.add, result.validation_scores, shifts))
        return TrainingResult(replace(result.state, target_scaler=scaler), result.curve, scores)

    def _fit_epoch(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None) -> Self:
        if self.__sklearn_is_fitted__():
            if (network_count := len(self._training_state.weights)) > 1:
                raise FoldwiseError(
                    f"partial_fit requires a single network, but this estimator has "
                    f'{network_count}. Call fit, or use a new estimator with recipe="plain".'
                )
            data, scaling = self._encode_dataset(X, y, sample_weight), self.ensemble_.scaling
            factory = JobFactory(self._apply_class_weights(self._bind_offset(data)))
            job = factory.create_resumed_job(self, scaling, self._train_step, self._training_state)
            self.encoding_ = self.encoding_.extend_ranges(data.features.numbers)
        else:
            data = self.prepare_dataset(X, y, sample_weight, None, self.cv)
            self.background_ = Background.fit(data.features, self.encoding_)
            split = Split([np.arange(data.features.row_count)])
            factory = JobFactory(self._apply_class_weights(self._bind_offset(data)))
            job, scaling = factory.create_job(self, split)
        # Replace a zero scale with 1, as a target that is constant so far may vary later.
        scaler = job.start.target_scaler
        scaler = replace(scaler, scales=scaler.scales + (scaler.scales == 0))
        start = replace(job.start, target_scaler=scaler)
        job = replace(job, config=replace(job.config, stop_at=1), start=start)
        result = self._run_job(job, data)
        if start.epoch:
            pairs = zip(vars(self.curve_).values(), vars(result.curve).values(), strict=True)
            result = replace(result, curve=Curve(*map(np.concatenate, pairs)))
        self._store_result(job, scaling, result)
        self._fit_intervals(data, None)
        self._is_fitted = True
        return self

    def _encode_dataset(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Dataset:
        """Encode further rows with the fitted preprocessor and classes."""
        encoder = copy(self)  # without range checks, as training rows may extend the ranges
        encoder.encoding_ = replace(self.encoding_, ranges=None)
        features, target = encoder.encode_features(X), self.encode_target(y)
        target_count = len(target) if hasattr(self, "classes_") else self.family_.output_count
        if not features.row_count or target.shape != (target_count, features.row_count):
            raise FoldwiseError(
                f"X has {features.row_count:,} rows, and y has shape {target.shape[::-1]}. Pass at "
                f"least one row, with {target_count} target(s) per row."
            )
        weights = validate_sample_weight(sample_weight, features.row_count)
        return validate_batch(Dataset(features, target, weights, self.family_, _reject_folds))

    def _run_job(self, job: TrainingJob, data: Dataset) -> TrainingResult:
        (result,) = run_jobs(self, [job], data)
        if isinstance(result, FitError):
            raise result
        return result

    def _store_result(
        self, job: TrainingJob, scaling: InputScaling, result: TrainingResult
    ) -> None:
        self._set_model(scaling, job.train_step, result.state, result.curve)
        self.chosen_params_ = {"epochs": job.config.epochs, "stop_at": self.epochs_}

    def _set_model(
        self, scaling: InputScaling, train_step: TrainStep, state: TrainingState, curve: Curve
    ) -> None:
        # Only a single network can resume training, so an ensemble drops the optimiser state.
        is_single_network = len(state.weights) == 1
        self._training_state = state if is_single_network else replace(state, optimizer_state=())
        self._train_step, self.ensemble_ = train_step, _build_ensemble(scaling, train_step, state)
        self.layers_, self.epochs_, self.curve_ = train_step.network.layers, state.epoch, curve

    def _compute_scores(self, features: Features) -> Floats:
        return self.ensemble_.compute_scores(features, self.n_jobs, is_only_call=self.predicts_once)

    def compute_block_scores(self, numbers: Array, codes: Array) -> Floats:
        return self.ensemble_.compute_block_scores(numbers, codes)

    def _get_state(self) -> State:
        return {
            "input_scaling": self.ensemble_.scaling,
            "layers": list(self.layers_),
            "optimizer": self._train_step.optimizer,
            "has_weight_decay": self._train_step.has_weight_decay,
            "training_state": self._training_state,
            "curve": self.curve_,
            "chosen_params": self.chosen_params_,
        }

    def _set_state(self, state: State) -> None:
        scaling, training_state = state["input_scaling"], state["training_state"]
        network = Network(scaling.width, state["layers"])
        # Kernels do not check bounds.
        for array in (training_state.weights, *training_state.optimizer_state):
            if array.shape[1:] != (network.weight_count,):
                raise FoldwiseError(
                    f"The saved weights have shape {array.shape}, but the layers have "
                    f"{network.weight_count:,} weights. Load with the original layer classes."
                )
        family = get_training_family(self.family_)
        train_step = TrainStep(network, family, state["optimizer"], state["has_weight_decay"])
        self._set_model(scaling, train_step, training_state, state["curve"])
        self.chosen_params_ = state["chosen_params"]


def _convert_folds(folds: Folds) -> Split:
    train_rows = [folds.get_train_indices(fold) for fold in range(len(folds))]
    valid_rows = [folds.get_validation_indices(fold) for fold in range(len(folds))]
    return Split(train_rows, valid_rows, list(folds.train), list(folds.valid))


def _reject_folds() -> Folds:
    raise AssertionError("Rows that are encoded after the first fit have no folds.")


def _allot_time(data: Dataset, start: float, end: float) -> Dataset:
    """Return `data` for the phase of a fit from the fraction `start` of its work to `end`."""
    deadline = data.deadline
    if deadline is not None:
        deadline -= (1 - end) * (deadline - monotonic())
    return replace(data, progress=scale_progress(data.progress, start, end), deadline=deadline)


def _build_ensemble(scaling: InputScaling, train_step: TrainStep, state: TrainingState) -> Ensemble:
    return Ensemble(Predictor(scaling, train_step.network), state.weights, state.target_scaler)


def _build_held_out(
    data: Dataset, job: TrainingJob, scaling: InputScaling, result: TrainingResult
) -> OutOfFoldScores:
    held_out = OutOfFoldScores.from_scores(data.get_folds(), result.validation_scores)
    ensemble = _build_ensemble(scaling, job.train_step, result.state)
    networks = map(ensemble.select_network, range(len(result.validation_scores)))
    # n_jobs=1, as the executor already scores the partitions in parallel.
    scorers = [partial(n.compute_scores, n_jobs=1, is_only_call=True) for n in networks]
    return replace(held_out, scorers=scorers)


def _unpack_rows(validation: Any) -> tuple[MatrixLike, ArrayLike]:
    match validation:
        case [X, y]:
            return X, y
        case [X, y, {**arguments}] if arguments.keys() <= {"exposure", "offset"}:
            return attach_offsets(X, arguments.get("exposure"), arguments.get("offset")), y
    raise FoldwiseError(
        'validation must be a pair, (X, y), or (X, y, {"exposure": ..., "offset": ...}).'
    )


def _concatenate_datasets(training: Dataset, validation: Dataset) -> _ValidatedDataset:
    a, b = training.features, validation.features
    features = replace(
        a,
        numbers=np.vstack([a.numbers, b.numbers]),
        codes=np.vstack([a.codes, b.codes]),
        offset=None if a.offset is None else np.r_[a.offset, b.offset],
        texts=(),
    )
    parts, weights = (training, validation), None
    if any(part.weights is not None for part in parts):
        weights = np.hstack(
            [np.ones(p.row_count) if p.weights is None else p.weights for p in parts]
        )
    target = np.hstack([training.target, validation.target])
    return _ValidatedDataset(
        features, target, weights, training.family, _reject_folds, training_row_count=a.row_count
    )
