"""Training on a partitioned dataset, out of core and data-parallel.

An epoch is a sequence of rounds. In a round, every shard trains a copy of each network on some of
its windows, and the copies are then averaged (local SGD). Only weights and optimiser states are
transferred, and the round count depends on the epochs but not on the rows.
"""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from foldwise.compute import Array, open_backend
from foldwise.nn.config import TrainingConfig
from foldwise.nn.evaluation import LossEvaluator
from foldwise.nn.inputs import InputScaling
from foldwise.nn.shards import Shard, ShardedDataset, Window
from foldwise.nn.train_step import TrainStep
from foldwise.nn.trainer import BatchedTrainer, Trainer, TrainingState
from foldwise.nn.training_data import TrainingData
from foldwise.parallel.threads import ThreadPool

TOTAL_ROUNDS = 120  # over all epochs, rounded up to a whole number per epoch
_OUTER_MOMENTUM = 0.85
# In rounds of fewer steps it is reduced, as it would resonate with the optimiser's own momentum.
_FULL_MOMENTUM_STEPS = 20
_MAX_OVERSUBSCRIPTION = 3  # one thread per network balances 5 networks over 2 cores


@dataclass(frozen=True, eq=False, kw_only=True)
class StreamedData(TrainingData):
    """Training and validation read `stream`. The inherited arrays are a sample."""

    stream: ShardedDataset
    train_blocks: Sequence[Array]  # per fold, a mask of its training blocks
    valid_blocks: Sequence[Array] = ()  # likewise, or empty


class _Replica(NamedTuple):
    config: TrainingConfig
    blocks: Array  # a mask of those that it reads
    state: TrainingState  # of one network


class StreamingTrainer(Trainer):
    """Trains where the shards are stored. The back end only evaluates the sample."""

    _data: StreamedData

    def train_epoch(self) -> None:
        shards, plan = self._data.stream.shards, self._plan
        for round_index in range(plan.round_count):
            replicas = self._list_replicas(self._data.train_blocks)
            train_round = partial(plan.train_round, replicas, round_index)
            self._apply_average(*shards.map_reduce(train_round, range(len(shards))))
            fraction = (round_index + 1) / plan.round_count
            if fraction < 1 and self.report_progress(fraction):
                break
        self.epoch += 1

    @property
    def evaluator(self) -> LossEvaluator:
        arrays = [self.weights, self._inputs, self._target]
        self._evaluator = self._evaluator or _StreamedEvaluator(
            self._compute_validation_losses,
            *(self._backend, self._train_step, self._data, self._start.target_scaler, arrays),
        )
        return self._evaluator

    def _load_replicas(self, configs: Sequence[TrainingConfig], state: Sequence[Array]) -> None:
        super()._load_replicas(configs, state)
        self._velocity = np.zeros_like(self.weights)

    @cached_property
    def _plan(self) -> "_ShardPlan":
        stream, round_count = self._data.stream, -(-TOTAL_ROUNDS // self.configs[0].epochs)
        window_rows = stream.max_partition_rows
        if (shard_count := len(stream.shards)) > 1:
            window_rows = min(window_rows, stream.row_count // (shard_count * round_count))
        else:
            round_count = min(round_count, -(-stream.row_count // window_rows))
        settings = stream.scaling, self._dtype, round_count, window_rows, stream.thread_count
        return _ShardPlan(self._train_step, uuid.uuid4().hex, self._start.seed, *settings)

    def _list_replicas(self, fold_blocks: Sequence[Array]) -> list[_Replica]:
        states = map(self.get_state, range(len(self.configs)))
        return [
            _Replica(config, blocks, state.select_fold(fold))
            for config, state in zip(self.configs, states, strict=True)
            for fold, blocks in enumerate(fold_blocks)
        ]

    @np.errstate(over="ignore", invalid="ignore")  # divergence is reported after the epoch
    def _apply_average(self, row_counts: Array, changes: Array) -> None:
        """Add the shards' mean change, and Nesterov momentum, which offsets their fewer steps."""
        changes /= np.maximum(row_counts, 1)[:, None]
        for array, change in zip(self._state, changes, strict=True):
            array += change
        optimizer, shard_count = self._train_step.optimizer, len(self._data.stream.shards)
        step_counts = row_counts[:, None] / (shard_count * self.configs[0].batch_size)
        ramp = np.minimum(1, step_counts / _FULL_MOMENTUM_STEPS).astype(self._dtype)
        momentum = _OUTER_MOMENTUM * (1 - 1 / shard_count) * ramp
        iterate_change = optimizer.compute_iterate(changes[0], list(changes[1:]))
        self._velocity = momentum * self._velocity + iterate_change
        # After infinitely many steps, one more moves the iterate and not a running average of it.
        corrections = np.ravel(optimizer.corrections(np.array([np.inf])))
        self.weights[...], *memory = optimizer.apply_step(
            self.weights, -momentum * self._velocity, self._state[1:], corrections
        )
        for array, values in zip(self._state[::-1], memory[::-1], strict=False):
            array[...] = values

    def _compute_validation_losses(self) -> Array:
        """Return each config's mean loss over all validation rows."""
        replicas = [
            replica._replace(state=replace(replica.state, optimizer_state=()))
            for replica in self._list_replicas(self._data.valid_blocks)
        ]
        sums = self._data.stream.shards.map_reduce(partial(self._plan.sum_losses, replicas))
        losses, weights = sums.reshape(len(self.configs), -1, 2).sum(axis=1).T
        return losses / weights


class _StreamedEvaluator(LossEvaluator):
    """The training loss and the validation scores are those of the sample."""

    def __init__(self, compute_validation_losses: Callable[[], Array], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._compute_validation_losses = compute_validation_losses

    def compute_losses(self) -> Array:
        losses = super().compute_losses()
        if self._data.valid_rows:
            losses[1] = self._compute_validation_losses()
        return losses


@lru_cache(maxsize=4)
def _get_step_cache(plan_id: str) -> dict[str, TrainStep]:
    """Programs are cached by the identity of their step, and each task unpickles a new one."""
    return {}


@dataclass(frozen=True, eq=False)
class _ShardPlan:
    """The tasks on one shard. They are pure, so a lost one is repeated with the same result."""

    train_step: TrainStep
    plan_id: str
    seed: int
    scaling: InputScaling
    dtype: np.dtype[Any]
    round_count: int  # per epoch
    window_rows: int
    thread_count: int

    def train_round(
        self, replicas: list[_Replica], round_index: int, shard: Shard, shard_index: int
    ) -> tuple[Array, Array]:
        """Return the (replicas,) rows trained on, and the state's change multiplied by them.

        The change has shape (1 + optimiser arrays, replicas, weights).
        """
        epoch = replicas[0].state.epoch
        windows = shard.list_windows(
            self.window_rows, np.random.default_rng([self.seed, epoch, shard_index])
        )
        indices = np.array_split(range(len(windows)), self.round_count)[round_index].tolist()
        states, row_counts = [replica.state for replica in replicas], np.zeros(len(replicas))

        def train_replica(window: Window, window_index: int, index: int) -> None:
            """The schedule and the shuffle treat a window as one epoch."""
            config, blocks, start = replicas[index]
            if not len(rows := window.select_rows(blocks)):
                return
            config = replace(config, epochs=config.epochs * len(windows))
            position = epoch * len(windows) + window_index
            step = position * -(-len(rows) // config.batch_size)
            seed = start.seed + (shard_index << 32)
            start = replace(states[index], seed=seed, epoch=position, step=step)
            data = TrainingData(window.inputs, window.target, window.weights, [rows])
            with self._open_trainer(config, data, start, len(replicas)) as trainer:
                trainer.train_epoch()
                states[index] = trainer.get_state(0)
            row_counts[index] += len(rows)

        with self._create_pool(len(replicas)) as pool:
            for index in indices:
                window = self._read_window(shard, windows[index])
                pool.map(partial(train_replica, window, index), range(len(replicas)))
        with np.errstate(over="ignore", invalid="ignore"):
            changes = _stack_states(states) - _stack_states([replica.state for replica in replicas])
            changes *= row_counts[:, None]
        return row_counts, changes

    def sum_losses(self, replicas: list[_Replica], shard: Shard) -> Array:
        """Return (replicas, 2): the weighted sum of the validation losses, and their weight."""

        def sum_window(window: Window, replica: _Replica) -> tuple[float, float]:
            if not len(rows := window.select_rows(replica.blocks)):
                return 0, 0
            data = TrainingData(window.inputs, window.target, window.weights, [rows[:1]], [rows])
            with self._open_trainer(replica.config, data, replica.state, len(replicas)) as trainer:
                weight = window.weights[rows].sum()
                return trainer.evaluator.compute_losses()[1, 0] * weight, weight

        sums = np.zeros((len(replicas), 2))
        with self._create_pool(len(replicas)) as pool:
            for chunks in shard.list_windows(self.window_rows, np.random.default_rng(0)):
                sums += pool.map(partial(sum_window, self._read_window(shard, chunks)), replicas)
        return sums

    def _read_window(self, shard: Shard, chunks: Sequence[tuple[int, slice]]) -> Window:
        return shard.read_window(chunks, self.window_rows, self.scaling, self.dtype)

    def _create_pool(self, replica_count: int) -> ThreadPool:
        max_count = _MAX_OVERSUBSCRIPTION * self.thread_count if self.thread_count > 1 else 1
        return ThreadPool(min(replica_count, max_count))

    @contextmanager
    def _open_trainer(
        self, config: TrainingConfig, data: TrainingData, start: TrainingState, replica_count: int
    ) -> Iterator[BatchedTrainer]:
        train_step = _get_step_cache(self.plan_id).setdefault("step", self.train_step)
        n_jobs = max(1, self.thread_count // replica_count)
        with open_backend(n_jobs, eager=bool(train_step.network.trace_error)) as backend:
            inputs = backend.upload_array(data.inputs)
            yield BatchedTrainer(backend, train_step, [config], data, start, inputs)


def _stack_states(states: Sequence[TrainingState]) -> Array:
    return np.concatenate([[state.weights, *state.optimizer_state] for state in states], axis=1)
