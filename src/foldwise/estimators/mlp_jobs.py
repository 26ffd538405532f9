"""Build training jobs from MLP estimators and their data, sharing every object that they can."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from foldwise.compute import open_backend
from foldwise.data.column import Array
from foldwise.data.dataset import Dataset
from foldwise.errors import FitError, FoldwiseError
from foldwise.estimators.mlp_settings import build_preset, validate_callbacks, validate_dtype
from foldwise.losses import Family
from foldwise.model_selection.splitting import make_generator
from foldwise.nn import Activation, Dense, Layer, Network
from foldwise.nn.centered_family import CenteredFamily, get_training_family
from foldwise.nn.inputs import InputScaling
from foldwise.nn.presets import PlainPreset
from foldwise.nn.shards import ShardedDataset
from foldwise.nn.streaming import StreamedData
from foldwise.nn.train_step import TrainStep, share_train_step
from foldwise.nn.trainer import TrainingState
from foldwise.nn.training import TrainingJob, TrainingResult, train_jobs
from foldwise.nn.training_data import TargetScaler, TrainingData

MAX_WEIGHTS = 500_000_000  # over all folds of one candidate; training holds six copies
Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Split:
    """The row indices of each network."""

    train_rows: Sequence[Array]
    valid_rows: Sequence[Array] = ()
    train_blocks: Sequence[Array] = ()  # masks over the fold blocks; empty selects all rows
    valid_blocks: Sequence[Array] = ()


class JobFactory:
    """Memoises the components of jobs, as only jobs that share them are trained as one batch."""

    def __init__(self, data: Dataset, scaling_row_count: int | None = None) -> None:
        """The input scaling is fitted on the first `scaling_row_count` rows, by default all."""
        features = data.features.take(slice(scaling_row_count))
        self._row_count = data.partitioned.row_count if data.partitioned else features.row_count
        if (
            data.partitioned
        ):  # otherwise a column that is constant only in the sample would be dropped
            features = data.partitioned.with_extremes(features)
        self._data, self._scaling_features = data, features
        self._family = get_training_family(data.family)
        self._nonzero_fraction = compute_nonzero_fraction(data)
        self._weights = np.ones(data.features.row_count) if data.weights is None else data.weights
        self._cache: list[tuple[tuple[Any, ...], Any]] = []  # a list, as keys may be unhashable

    def create_job(self, estimator: Any, split: Split) -> tuple[TrainingJob, InputScaling]:
        preset, family = build_preset(vars(estimator)), self._family
        scaling = self._get_or_create(
            ("scaling", type(preset), preset.standardize, preset.layers is None),
            lambda: preset.fit_scaling(self._scaling_features),
        )
        layers = preset.build_layers(
            scaling, self._row_count, family.output_count, self._scaling_features
        )
        # A final activation bounds the output, so the target must keep the user's unit.
        scales_target = preset.standardize and not isinstance(layers[-1], Activation)
        if scales_target and isinstance(family, CenteredFamily) and type(layers[-1]) is Dense:
            # Start at the intercept-only fit, as e^score would amplify a random initial output.
            layers[-1] = replace(layers[-1], gain=0.0)
        # Custom layers are compared by identity, since those that hold arrays have no equality.
        layers_key = layers if preset.layers is None else list(map(id, preset.layers))
        network = self._get_or_create(
            ("network", scaling, layers_key, preset.init, type(preset)),
            lambda: _build_network(scaling.width, layers, family.output_count),
        )
        data = self._get_training_data(scaling, validate_dtype(estimator.dtype), split)
        initial_arrays = None if isinstance(estimator.init, str) else estimator.init
        seed = estimator.random_state
        start = self._get_or_create(
            ("start", network, data, scales_target, id(initial_arrays), seed),
            lambda: self._create_state(preset, network, data, scales_target, initial_arrays, seed),
        )
        return self._assemble_job(estimator, network, data, start), scaling

    def create_resumed_job(
        self, estimator: Any, scaling: InputScaling, train_step: TrainStep, start: TrainingState
    ) -> TrainingJob:
        """Continue from `start` on all rows. A changed optimiser starts from a zero state."""
        split = Split([np.arange(self._data.features.row_count)])
        data = self._get_training_data(scaling, start.weights.dtype, split)
        job = self._assemble_job(estimator, train_step.network, data, start)
        if job.train_step.optimizer != train_step.optimizer:
            return replace(job, start=replace(start, optimizer_state=(), step=0))
        reuses_programs = job.train_step.has_weight_decay == train_step.has_weight_decay
        return replace(job, train_step=train_step) if reuses_programs else job

    def _get_or_create(self, key: tuple[Any, ...], create_value: Callable[[], Value]) -> Value:
        for cached_key, value in self._cache:
            if cached_key == key:
                return value
        self._cache.append((key, value := create_value()))
        return value

    def _assemble_job(
        self, estimator: Any, network: Network, data: TrainingData, start: TrainingState
    ) -> TrainingJob:
        config = build_preset(vars(estimator)).build_config(self._row_count, self._nonzero_fraction)
        fields = network, self._family, config.optimizer, config.weight_decay > 0
        train_step = self._get_or_create(
            ("train_step", *fields), lambda: share_train_step(TrainStep(*fields), config.batch_size)
        )
        return TrainingJob(train_step, config, data, start, validate_callbacks(estimator.callbacks))

    def _get_training_data(
        self, scaling: InputScaling, dtype: np.dtype[Any], split: Split
    ) -> TrainingData:
        data = self._data
        inputs = self._get_or_create(
            ("inputs", scaling, dtype), lambda: scaling.transform(data.features, dtype)
        )
        fields = inputs, data.target, self._weights, split.train_rows, split.valid_rows
        if not (dataset := data.partitioned):
            return self._get_or_create(
                ("data", scaling, dtype, split), lambda: TrainingData(*fields)
            )
        stream = self._get_or_create(
            ("stream", scaling),
            lambda: ShardedDataset.from_dataset(dataset, scaling, data.family.class_count),
        )
        blocks = split.train_blocks or [dataset.block_row_counts > 0] * len(split.train_rows)
        return self._get_or_create(
            ("data", stream, dtype, split),
            lambda: StreamedData(
                *fields, stream=stream, train_blocks=blocks, valid_blocks=split.valid_blocks
            ),
        )

    def _create_state(
        self,
        preset: PlainPreset,
        network: Network,
        data: TrainingData,
        scales_target: bool,
        initial_arrays: Iterable[ArrayLike] | None,
        random_state: int | None,
    ) -> TrainingState:
        fold_count, family = len(data.train_rows), self._family
        if fold_count * network.weight_count > MAX_WEIGHTS:
            raise FoldwiseError(
                f"{fold_count:,} networks of {network.weight_count:,} weights exceed the limit of "
                f"{MAX_WEIGHTS:,} weights in total. Reduce cv or the widths in hidden."
            )
        random = make_generator(random_state)
        weights = [
            network.initial_weights(random)
            if initial_arrays is None
            else _flatten_weights(network, initial_arrays)
            for _ in range(fold_count)
        ]
        has_default_bias = initial_arrays is None and type(network.layers[-1]) is Dense
        if preset.STARTS_AT_PRIOR and has_default_bias and family.is_classification:
            for fold_weights, rows in zip(weights, data.train_rows, strict=True):
                fold_weights[-family.output_count :] = _fit_prior_scores(family, data, rows)
        scaler = TargetScaler.create_identity(fold_count, family.output_count)
        if scales_target and family.is_least_squares:
            scaler = TargetScaler.from_data(data)
        elif isinstance(family, CenteredFamily):
            scaler = TargetScaler.from_log_link(data, family.base, is_identity=not scales_target)
        seed = int(random.integers(2**31))
        return TrainingState(np.array(weights, data.inputs.dtype), (), scaler, seed)


def compute_nonzero_fraction(data: Dataset) -> float:
    """Return the fraction of nonzero counts or amounts, or 1 without the log link."""
    if not isinstance(get_training_family(data.family), CenteredFamily):
        return 1.0
    return float((data.target[: data.family.output_count] > 0).mean())


def run_jobs(
    estimator: Any, jobs: Sequence[TrainingJob], data: Dataset
) -> list[TrainingResult | FitError]:
    """Train `jobs` with the estimator's `device` and `n_jobs`, by the deadline of `data`."""
    trace_error = next(filter(None, [job.train_step.network.trace_error for job in jobs]), None)
    if trace_error and estimator.device == "cuda":
        raise FoldwiseError(f'device="cuda" requires layers that can be traced. {trace_error}')
    with open_backend(estimator.n_jobs, estimator.device, eager=bool(trace_error)) as backend:
        return train_jobs(backend, jobs, data.progress, data.deadline)


def _build_network(input_count: int, layers: Sequence[Layer], output_count: int) -> Network:
    # A copy, so that mutating a custom layer later does not change the fitted model.
    network = Network(input_count, deepcopy(layers))
    if network.widths[-1] != output_count:
        raise FoldwiseError(
            f"layers ends in {network.widths[-1]} outputs, but the target requires {output_count}."
        )
    return network


def _fit_prior_scores(family: Family, data: TrainingData, rows: Array) -> Array:
    """Return the (outputs,) constant scores that predict the class frequencies of `rows`."""
    totals = np.bincount(data.target[0, rows].astype(int), data.weights[rows], family.class_count)
    return family.fit_intercept_only(totals / totals.sum(), 0.5 / len(rows))


def _flatten_weights(network: Network, initial_arrays: Iterable[ArrayLike]) -> Array:
    parameters = network.unpack(np.empty(network.weight_count))
    expected = [array.shape for layer in parameters for array in layer]
    arrays = [np.asarray(array, np.float64) for array in initial_arrays]
    shapes = [array.shape + (1,) * (array.ndim == 1) for array in arrays]  # a bias may be 1-D
    if shapes != expected:
        raise FoldwiseError(f"init must contain arrays of shapes {expected}, not {shapes}.")
    return np.concatenate([array.ravel() for array in arrays])
