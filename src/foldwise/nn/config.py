"""The hyperparameters of a training run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldwise.compute import Array
from foldwise.errors import FoldwiseError
from foldwise.nn.optimizers import Optimizer
from foldwise.nn.schedules import SCHEDULES, Schedule, constant


@dataclass(frozen=True)
class TrainingConfig:
    optimizer: Optimizer
    learning_rate: float | Callable[[int], float]  # a function takes the step number, from 1
    batch_size: int
    epochs: int
    schedule: Schedule = constant
    weight_decay: float = 0.0
    sums_gradient: bool = False  # whether a batch's gradient is the sum over its rows, or the mean
    shuffle: bool = True
    balances_batches: bool = False  # shuffle the padding into all batches, instead of the last
    stop_at: int | None = None  # the last epoch, which may precede the end of the schedule
    patience: int | None = None  # stop after this many epochs without improvement; restore the best

    def __post_init__(self) -> None:
        if self.stop_at and self.stop_at > self.epochs:
            raise FoldwiseError(f"stop_at={self.stop_at} must not exceed epochs={self.epochs}.")

    @property
    def uses_early_stopping(self) -> bool:
        return self.stop_at is None and self.patience is not None

    @property
    def has_static_rates(self) -> bool:
        """Whether no user function is involved, so that learning rates can be precomputed."""
        return not callable(self.learning_rate) and self.schedule in SCHEDULES.values()

    @property
    def batching_key(self) -> Self:
        """Equal for configs that one trainer can run together."""
        return replace(self, learning_rate=0.0, schedule=constant, weight_decay=0.0)

    def compute_learning_rates(self, steps: Array, steps_per_epoch: int) -> Array:
        """Return the learning rate at each step number in `steps`."""
        progress = np.minimum((steps - 0.5) / (self.epochs * steps_per_epoch), 1)
        base = self.learning_rate
        rates = self.schedule(progress) * (
            np.array([base(int(step)) for step in steps], float) if callable(base) else base
        )
        if not (is_valid := (rates >= 0) & (rates < np.inf)).all():
            raise FoldwiseError(
                f"The learning rate at step {steps[is_valid.argmin()]:,.0f} is "
                f"{rates[is_valid.argmin()]}. learning_rate and schedule must return finite, "
                "non-negative values."
            )
        return rates
