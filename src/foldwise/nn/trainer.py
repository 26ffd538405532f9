"""Train many networks of one architecture as the replicas of one scan."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldwise.compute import Array, Backend
from foldwise.compute.random import compute_index_keys, hash_integers
from foldwise.nn.config import TrainingConfig
from foldwise.nn.evaluation import LossEvaluator
from foldwise.nn.train_step import TrainStep
from foldwise.nn.training_data import TargetScaler, TrainingData

# Short epochs are prepared in groups, which amortises the overhead of each NumPy call.
_MAX_PRECOMPUTED_STEPS, _MAX_PRECOMPUTED_ROWS = 1024, 1 << 15


@dataclass(frozen=True, eq=False)
class TrainingState:
    """With the data and the config, this determines all subsequent training."""

    weights: Array  # (folds, weights)
    optimizer_state: Sequence[Array]  # each (folds, weights); empty before the first step
    target_scaler: TargetScaler
    seed: int
    epoch: int = 0
    step: int = 0

    def select_fold(self, fold: int) -> Self:
        """Return the state of one fold's network, with a seed of its own."""
        return replace(
            self,
            weights=self.weights[fold : fold + 1],
            optimizer_state=[array[fold : fold + 1] for array in self.optimizer_state],
            target_scaler=self.target_scaler.select_fold(fold),
            seed=self.seed + fold,
        )


class Trainer(ABC):
    """Holds one replica per config and fold on a back end, ordered by config and then by fold."""

    _evaluator: LossEvaluator | None  # created on first use

    def __init__(
        self,
        backend: Backend,
        train_step: TrainStep,
        configs: Sequence[TrainingConfig],
        data: TrainingData,
        start: TrainingState,
        inputs: Array,
    ) -> None:
        """All `configs` have one `batching_key`. `inputs` is `data.inputs` on the back end."""
        self._backend, self._train_step, self._data = backend, train_step, data
        self._start, self._inputs, self._dtype = start, inputs[None], data.inputs.dtype
        self.epoch, self.step, self.fold_count = start.epoch, start.step, len(data.train_rows)
        # Called within a long epoch with its completed fraction. True skips the rest of the epoch.
        self.report_progress: Callable[[float], bool] = lambda fraction: False
        zeros = [0 * start.weights] * train_step.optimizer.memories
        state = start.weights, *(start.optimizer_state or zeros)
        self._load_replicas(configs, [np.tile(array, (len(configs), 1)) for array in state])

    @abstractmethod
    def train_epoch(self) -> None: ...

    @property
    def evaluator(self) -> LossEvaluator:
        self._evaluator = self._evaluator or LossEvaluator(
            self._backend,
            self._train_step,
            self._data,
            self._start.target_scaler,
            [self.weights, self._inputs, self._target],
        )
        return self._evaluator

    def get_replica_slice(self, config_index: int) -> slice:
        return slice(config_index * self.fold_count, (config_index + 1) * self.fold_count)

    def get_state(self, config_index: int) -> TrainingState:
        replicas, start = self.get_replica_slice(config_index), self._start
        weights, *optimizer_state = (
            self._backend.download_array(array[replicas]) for array in self._state
        )
        return TrainingState(
            weights, optimizer_state, start.target_scaler, start.seed, self.epoch, self.step
        )

    def retain_configs(self, config_indices: Sequence[int]) -> None:
        """Drop the replicas of all other configs."""
        replicas = np.r_[tuple(map(self.get_replica_slice, config_indices))]
        state = [self._backend.download_array(array)[replicas] for array in self._state]
        self._load_replicas([self.configs[index] for index in config_indices], state)

    def _load_replicas(self, configs: Sequence[TrainingConfig], state: Sequence[Array]) -> None:
        """Upload `state`: the weights and the optimiser state, each (replicas, weights)."""
        backend, self.configs = self._backend, configs
        self._state = [backend.allocate_zeros(array.shape, self._dtype) for array in state]
        for destination, array in zip(self._state, state, strict=True):
            destination[...] = backend.upload_array(array.astype(self._dtype, copy=False))
        self.weights = self._state[0]
        target = self._start.target_scaler.transform(self._data.target).astype(self._dtype)
        self._target = (
            backend.upload_array(target) if len(target) == 1 else self._upload_per_config(target)
        )
        self._evaluator = None

    def _upload_per_config(self, array: Array) -> Array:
        """Repeat a (folds, ...) array to (replicas, ...), on the back end."""
        return self._backend.upload_array(np.concatenate([array] * len(self.configs)))


class BatchedTrainer(Trainer):
    """Trains on in-memory rows. Configs share their initial weights, shuffles and dropout masks.

    All replicas take the same number of steps, so shorter folds are padded with rows of weight 0.
    """

    def _load_replicas(self, configs: Sequence[TrainingConfig], state: Sequence[Array]) -> None:
        super()._load_replicas(configs, state)
        backend, data, train_step = self._backend, self._data, self._train_step
        replica_count, max_length = len(self.weights), max(map(len, data.train_rows))
        self._batch_size = min(configs[0].batch_size, max_length)
        self._steps_per_epoch = step_count = -(-max_length // self._batch_size)
        padded_length = step_count * self._batch_size
        self._shuffled_length = padded_length if configs[0].balances_batches else max_length
        self._shuffle_keys = backend.upload_array(compute_index_keys(self._shuffled_length))

        rows, row_weights = data.pad_rows(data.train_rows, padded_length)
        if not configs[0].sums_gradient:
            row_weights *= self._shuffled_length / row_weights.sum(axis=1, keepdims=True)
        fixed = [self._upload_per_config(a) for a in (rows, row_weights.astype(self._dtype))]
        order = np.tile(np.arange(padded_length, dtype=np.int32), (replica_count, 1))
        self.order = backend.upload_array(order)  # the latest epoch's permutation of `rows`
        layer_count = len(train_step.network.layers)
        self._seeds = backend.allocate_zeros((replica_count, step_count, layer_count), np.int32)
        scalar_count = 3 + len(train_step.optimizer.corrections(np.ones(1)))
        shape = replica_count if configs[1:] else 1, step_count, scalar_count
        self._scalars = backend.allocate_zeros(shape, self._dtype)
        self._pending_scalars: list[Array] = []
        self._pending_draws: list[tuple[Array, Array | None]] = []
        feeds = self.order.reshape(replica_count, step_count, -1), self._scalars, self._seeds
        # Three products per row, and the optimiser, which costs as much as about ten rows.
        step_cost = 3 * (self._batch_size + 10) * replica_count * train_step.network.weight_count
        length = max(1, backend.MAX_SCAN_COST // step_cost)
        self._segments = [
            backend.prepare(
                train_step.update_weights,
                state=self._state,
                feeds=[feed[:, start : start + length] for feed in feeds],
                fixed=[*fixed, self._inputs, self._target],
            )
            for start in range(0, step_count, length)
        ]

    def train_epoch(self) -> None:
        self._pending_draws = self._pending_draws or self._precompute_draws()
        self._pending_scalars = self._pending_scalars or self._precompute_scalars()
        self._seeds[...], order = self._pending_draws.pop(0)
        if order is not None:
            self.order[:, : self._shuffled_length] = order
        self._scalars[...] = self._backend.upload_array(self._pending_scalars.pop(0))
        for count, run_segment in enumerate(self._segments, 1):
            run_segment()
            if count < len(self._segments) and self.report_progress(count / len(self._segments)):
                break
        self.epoch, self.step = self.epoch + 1, self.step + self._steps_per_epoch

    def _count_next_epochs(self, max_count: int) -> int:
        """Return the number of remaining epochs, clipped to [1, max_count]."""
        config = self.configs[0]
        last_epoch = self._start.epoch + (config.stop_at or config.epochs)
        return max(1, min(last_epoch - self.epoch, max_count))

    def _precompute_draws(self) -> list[tuple[Array, Array | None]]:
        """Return the layers' seeds and any permutation of the rows, for the next few epochs."""
        backend, replica_count, seeds, offsets = self._backend, len(self.weights), [], []
        epoch_count = self._count_next_epochs(
            _MAX_PRECOMPUTED_ROWS // (replica_count * self._shuffled_length)
        )
        shape = self.fold_count, *self._seeds.shape[1:]
        for epoch in range(self.epoch, self.epoch + epoch_count):
            random = np.random.default_rng([self._start.seed, epoch])
            seeds += [random.integers(-(2**31), 2**31, shape, np.int32)] * len(self.configs)
            offsets += [random.integers(0, 2**31, (shape[0], 1), np.int32)] * len(self.configs)
        all_seeds, orders = backend.upload_array(np.concatenate(seeds)), None
        if self.configs[0].shuffle and self._steps_per_epoch > 1:
            # Sorting distinct random keys gives the same permutation on every back end.
            keys = self._shuffle_keys + backend.upload_array(np.concatenate(offsets))
            orders = backend.argsort(hash_integers(keys))
        epochs = (slice(i, i + replica_count) for i in range(0, len(all_seeds), replica_count))
        return [(all_seeds[epoch], None if orders is None else orders[epoch]) for epoch in epochs]

    def _precompute_scalars(self) -> list[Array]:
        """Return the `scalars` of `TrainStep.update_weights` for each of the next few epochs."""
        step_count, batch_size = self._steps_per_epoch, self._batch_size
        # A user's function may depend on a callback, so it is not evaluated ahead of its epoch.
        is_static = all(config.has_static_rates for config in self.configs)
        epoch_count = self._count_next_epochs(_MAX_PRECOMPUTED_STEPS // step_count * is_static)
        steps = self.step + np.arange(1.0, epoch_count * step_count + 1)
        sizes = np.minimum(batch_size, self._shuffled_length - batch_size * np.arange(step_count))
        corrections = self._train_step.optimizer.corrections(steps)
        scalars = np.empty((len(self.configs), 3 + len(corrections), len(steps)), self._dtype)
        for values, config in zip(scalars, self.configs, strict=True):
            values[0] = config.compute_learning_rates(steps, step_count)
            values[1] = 1 if config.sums_gradient else np.tile(1 / sizes, epoch_count)
            values[2] = config.weight_decay
            values[3:] = np.reshape(corrections, values[3:].shape)
        replica_scalars = scalars.mT.repeat(len(self._scalars) // len(self.configs), axis=0)
        return np.split(replica_scalars, epoch_count, axis=1)
