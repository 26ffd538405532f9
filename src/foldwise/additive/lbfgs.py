"""L-BFGS with a diagonal preconditioner, for many fits at once and a ridge that can change."""

from collections import deque
from collections.abc import Callable
from copy import copy
from typing import Self

import numpy as np

from foldwise.data.column import Array

_MEMORY_LENGTH = 12
_ARMIJO_FACTOR = 1e-4

# Maps (fits, outputs, coefficients) to the (fits,) values and the gradients.
Objective = Callable[[Array], tuple[Array, Array]]


class RidgeMinimizer:
    """Minimizes objective(θ) + ½·Σ penalty·θ² for each fit.

    The memory excludes the ridge, so it stays exact when the penalties change. Each iteration is
    one evaluation: a fit whose step fails keeps its coefficients, and shortens its next step.
    """

    def __init__(self, coefficients: Array, first_step: float) -> None:
        self.coefficients = coefficients
        self._memory = deque[tuple[Array, Array]](maxlen=_MEMORY_LENGTH)
        self._step_sizes = np.ones(len(coefficients))
        self._scales = np.full(len(coefficients), first_step)

    def copy(self) -> Self:
        minimizer = copy(self)
        minimizer._memory = self._memory.copy()
        return minimizer

    def minimize(
        self,
        objective: Objective,
        start: tuple[Array, Array],
        penalties: Array,
        preconditioner: Array,
        tolerances: Array,
        max_iterations: int,
    ) -> None:
        """Iterate until a step predicts a decrease of less than (fits,) `tolerances`.

        `start` is the objective's value and gradient at `self.coefficients`.
        """
        value, gradient = start
        pairs = deque(
            (_make_pair(step, change + penalties * step) for step, change in self._memory),
            _MEMORY_LENGTH,
        )
        for _ in range(max_iterations):
            total_gradient = gradient + penalties * self.coefficients
            direction = -self._multiply_inverse_hessian(total_gradient, pairs, preconditioner)
            slope = _dot(total_gradient, direction)
            if not (is_active := -slope > tolerances).any():
                break
            step = _scale(self._step_sizes * is_active, direction)
            new_value, new_gradient = objective(self.coefficients + step)
            linear_change = self._step_sizes * slope
            change = new_value - value + _dot(penalties * step, self.coefficients + step / 2)
            is_accepted = is_active & (change <= _ARMIJO_FACTOR * linear_change)
            minimum = np.nan_to_num(linear_change / (2 * (linear_change - change)))
            self._step_sizes = np.where(
                is_accepted | ~is_active, 1, self._step_sizes * np.clip(minimum, 0.02, 0.5)
            )
            if not is_accepted.any():
                continue
            step[~is_accepted], new_gradient[~is_accepted] = 0, gradient[~is_accepted]
            self._memory.append((step, new_gradient - gradient))
            pairs.append(pair := _make_pair(step, new_gradient - gradient + penalties * step))
            curvatures = pair[2] * _dot(pair[1], preconditioner * pair[1])
            self._scales = np.divide(1, curvatures, self._scales.copy(), where=curvatures > 1e-300)
            self.coefficients = self.coefficients + step
            value, gradient = np.where(is_accepted, new_value, value), new_gradient

    def _multiply_inverse_hessian(
        self, gradient: Array, pairs: deque[tuple[Array, Array, Array]], preconditioner: Array
    ) -> Array:
        """The two-loop recursion."""
        vector, factors = gradient.copy(), []
        for step, change, inverse_product in reversed(pairs):
            factors.append(inverse_product * _dot(step, vector))
            vector -= _scale(factors[-1], change)
        vector *= _scale(self._scales, preconditioner)
        for step, change, inverse_product in pairs:
            vector += _scale(factors.pop() - inverse_product * _dot(change, vector), step)
        return vector


def _make_pair(step: Array, change: Array) -> tuple[Array, Array, Array]:
    """Add 1 / (step·change), or 0 for a fit that has not moved."""
    product = _dot(step, change)
    return step, change, 1 / np.where(product > 1e-300, product, np.inf)


def _dot(first: Array, second: Array) -> Array:
    return np.vecdot(first.reshape(len(first), -1), second.reshape(len(first), -1))


def _scale(factors: Array, array: Array) -> Array:
    return factors[:, None, None] * array
