"""The step functions that a back end traces: the weight update, and the evaluation of a batch."""

import pickle
from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import pairwise

import numpy as np

from foldwise.compute import Array
from foldwise.compute.tracing.trace import get_team_size
from foldwise.losses import Family
from foldwise.nn.activations import Activation
from foldwise.nn.built_in import is_built_in
from foldwise.nn.layers import Dense
from foldwise.nn.network import Network
from foldwise.nn.optimizers import Optimizer

# Costs are in multiply-adds of the forward pass.
_ACTIVATION_COST, _MIN_PART_COST = 4, 100_000
_MIN_PART_ROWS = 30  # with fewer, exchanging the gradient takes longer than computing it
_MAX_SHARED_ELEMENTS = 1 << 20  # weights and a batch's activations, which a program retains


@dataclass(frozen=True, eq=False)
class TrainStep:
    """Holds no data. The programs compiled from its methods are cached for its lifetime."""

    network: Network
    family: Family
    optimizer: Optimizer
    has_weight_decay: bool

    def update_weights(self, weights: Array, *arguments: Array) -> tuple[Array, ...]:
        """Return weights − learning_rate·direction for one batch, and the new optimiser state.

        `batch` indexes `train_rows` and `train_weights`. `scalars` is (learning rate, loss scale,
        weight decay, *the optimiser's corrections).
        """
        *state, batch, scalars, seeds, train_rows, train_weights, inputs, target = arguments
        learning_rate, loss_scale, weight_decay = scalars[0], scalars[1], scalars[2]
        network, optimizer = self.network, self.optimizer
        iterate = optimizer.compute_iterate(weights, state)

        def compute_gradient(part: Array) -> Array:
            x, y = _gather_batch(inputs, target, np.take(train_rows, part, axis=0))
            row_weights = loss_scale * np.take(train_weights, part, axis=0)
            return network.compute_gradient(iterate, x, y, row_weights, self.family, seeds)

        gradient = reduce(np.add, map(compute_gradient, self._split_batch(batch)))
        decay = weight_decay * iterate * network.expand_attribute("decays").astype(weights.dtype)
        if self.has_weight_decay and not optimizer.decoupled:
            gradient = gradient + decay
        direction, new_state = optimizer.update(gradient, state, scalars[3:])
        if self.has_weight_decay and optimizer.decoupled:
            direction = direction + decay
        if ((rate_factors := network.expand_attribute("rate")) != 1).any():
            direction = direction * rate_factors.astype(weights.dtype)
        step = learning_rate * direction
        new_weights, *extra_state = optimizer.apply_step(weights, step, state, scalars[3:])
        return new_weights, *new_state, *extra_state

    def score_batch(
        self,
        total: Array,
        rows: Array,
        row_weights: Array,
        weights: Array,
        inputs: Array,
        target: Array,
    ) -> tuple[Array, Array]:
        """Return total + row_weights·loss, of shape (batch,), and the (outputs, batch) scores."""
        x, y = _gather_batch(inputs, target, rows)
        scores = self.network.scores(weights, x)
        return total + row_weights * self.family.compute_loss(scores, y)[0], scores

    def accumulate_loss(self, *arguments: Array) -> tuple[Array]:
        """`score_batch` without the scores."""
        return self.score_batch(*arguments)[:1]

    def _split_batch(self, batch: Array) -> list[Array]:
        """Return a part for each thread, if that is faster than sharing each instruction.

        The threads then exchange only weights and gradients. A dropout mask or a custom layer may
        depend on the whole batch, so only built-in dense layers and activations are split.
        """
        network, row_count = self.network, len(batch)
        cost = row_count * (network.weight_count + _ACTIVATION_COST * sum(network.widths))
        count = min(get_team_size(batch), cost // _MIN_PART_COST)
        is_row_wise = all(
            isinstance(layer, Dense | Activation) and is_built_in(layer) for layer in network.layers
        )
        if count < 2 or row_count < count * _MIN_PART_ROWS or not is_row_wise:
            return [batch]
        starts = [8 * round(row_count * i / count / 8) for i in range(count)]  # whole SIMD vectors
        return [batch[start:stop] for start, stop in pairwise([*starts, row_count])]


def share_train_step(step: TrainStep, batch_size: int) -> TrainStep:
    """Return the equal step of a recent fit, if any, as tracing takes as long as a small fit.

    A custom layer or optimiser may read state that its equality ignores, so it is never shared.
    """
    network = step.network
    is_small = network.weight_count + batch_size * sum(network.widths) <= _MAX_SHARED_ELEMENTS
    if not (is_small and all(map(is_built_in, (*network.layers, step.optimizer)))):
        return step
    layers = pickle.dumps(network.layers)  # hashable, even if a layer holds lists or arrays
    key = network.inputs, layers, step.family, step.optimizer, step.has_weight_decay
    return _get_step_cache(*key).setdefault("step", step)


@lru_cache(maxsize=4)
def _get_step_cache(*key: Hashable) -> dict[str, TrainStep]:
    return {}


def _gather_batch(inputs: Array, target: Array, rows: Array) -> tuple[Array, Array]:
    return np.take(inputs, rows, axis=0).T, np.take(target, rows, axis=1)
