"""Optimisers, which map a gradient to a direction. A step is weights −= rate·direction."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from foldwise.compute import Array
from foldwise.errors import FoldwiseError


class Optimizer(ABC):
    """Base class of optimisers. A subclass defines `memories` and `update`.

    A training step is weights −= learning_rate·direction.

    Attributes
    ----------
    memories : int
        The number of state vectors. Each has shape (n_weights,) and starts at 0.
    decoupled : bool
        Whether weight decay is added to the direction (True) or to the gradient (the default).

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> class SignSGD(nn.Optimizer):
    ...     memories = 0
    ...
    ...     def update(self, gradient, memory, corrections):
    ...         return np.sign(gradient), ()
    >>> SignSGD().update(np.array([0.3, -2.0]), (), np.empty(0))
    (array([ 1., -1.]), ())
    """

    memories: ClassVar[int]
    decoupled: ClassVar[bool] = False

    def corrections(self, step: Array) -> tuple[Array, ...]:
        """Precompute the scalars that depend only on the step number, such as bias corrections.

        Parameters
        ----------
        step : ndarray of shape (n_steps,)
            Step numbers, counted from 1.

        Returns
        -------
        tuple of ndarray of shape (n_steps,)
            One array per scalar. By default, empty.
        """
        return ()

    @abstractmethod
    def update(
        self, gradient: Array, memory: Sequence[Array], corrections: Array
    ) -> tuple[Array, tuple[Array, ...]]:
        """Compute the direction of one step, and the new state.

        Parameters
        ----------
        gradient : ndarray of shape (n_weights,)
            The gradient of the loss on one batch.
        memory : sequence of ndarray of shape (n_weights,)
            The `memories` state vectors.
        corrections : ndarray of shape (n_corrections,)
            The values of the method `corrections` at this step.

        Returns
        -------
        direction : ndarray of shape (n_weights,)
        memory : tuple of ndarray of shape (n_weights,)
        """

    def compute_iterate(self, weights: Array, memory: Sequence[Array]) -> Array:
        """Return the point at which the gradient is taken."""
        return weights

    def apply_step(
        self, weights: Array, step: Array, memory: Sequence[Array], corrections: Array
    ) -> tuple[Array, ...]:
        """Return the new weights, and any state vectors after those that `update` returns."""
        return (weights - step,)


@dataclass(frozen=True)
class SGD(Optimizer):
    """Stochastic gradient descent. For the gradient g, the direction is v ← μ·v + g.

    Parameters
    ----------
    momentum : float, default=0.0
        The factor μ.

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> direction, _ = nn.SGD(0.9).update(np.array([1.0]), [np.array([2.0])], np.empty(0))
    >>> direction
    array([2.8])
    """

    momentum: float = 0.0
    memories = 1

    def update(
        self, gradient: Array, memory: Sequence[Array], corrections: Array
    ) -> tuple[Array, tuple[Array, ...]]:
        velocity = self.momentum * memory[0] + gradient
        return velocity, (velocity,)


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam. For the gradient g, m ← β₁m + (1 − β₁)g and v ← β₂v + (1 − β₂)g².

    At step t, the direction is m / (1 − β₁ᵗ) / (√(v / (1 − β₂ᵗ)) + ε).

    Parameters
    ----------
    beta1 : float, default=0.9
        Decay rate β₁ of the first moment m, in [0, 1).
    beta2 : float, default=0.999
        Decay rate β₂ of the second moment v, in [0, 1).
    epsilon : float, default=1e-8
        The positive constant ε in the denominator.

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> adam, zero = nn.Adam(), np.zeros(2)
    >>> corrections = np.concatenate(adam.corrections(np.array([1.0])))
    >>> adam.update(np.array([0.3, -2.0]), [zero, zero], corrections)[0].round(3)
    array([ 1., -1.])
    """

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    memories = 2

    def __post_init__(self) -> None:
        if not (0 <= self.beta1 < 1 and 0 <= self.beta2 < 1 and self.epsilon > 0):
            raise FoldwiseError(f"{self} requires beta1 and beta2 in [0, 1), and epsilon > 0.")

    def corrections(self, step: Array) -> tuple[Array, ...]:
        """Return the bias corrections 1 / (1 − β₁ᵗ) and 1 / (1 − β₂ᵗ) at each `step` t."""
        return 1 / (1 - _compute_power(self.beta1, step)), 1 / (
            1 - _compute_power(self.beta2, step)
        )

    def update(
        self, gradient: Array, memory: Sequence[Array], corrections: Array
    ) -> tuple[Array, tuple[Array, ...]]:
        mean = self.beta1 * memory[0] + (1 - self.beta1) * gradient
        square = self.beta2 * memory[1] + (1 - self.beta2) * gradient**2
        direction = mean * corrections[0] / (np.sqrt(square * corrections[1]) + self.epsilon)
        return direction, (mean, square)


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam with decoupled weight decay: λ·w is added to the direction, not to the gradient.

    λ is the estimator's `weight_decay`.

    Parameters
    ----------
    beta1 : float, default=0.9
        Decay rate β₁ of the first moment m, in [0, 1).
    beta2 : float, default=0.999
        Decay rate β₂ of the second moment v, in [0, 1).
    epsilon : float, default=1e-8
        The positive constant ε in the denominator.

    Examples
    --------
    >>> from foldwise import nn
    >>> nn.AdamW(beta2=0.95)
    AdamW(beta1=0.9, beta2=0.95, epsilon=1e-08)
    """

    decoupled = True


@dataclass(frozen=True)
class AveragedAdamW(AdamW):
    """AdamW whose weights w are a running average of its iterates z.

    Gradients are taken at z. After step t, w ← w + (η + 1) / (t + η)·(z − w), which weights
    iterate t by about t^η. The average cancels the noise of the steps, so every epoch ends in a
    usable network, whatever the learning rate is at that point.

    Parameters
    ----------
    beta1, beta2, epsilon : float, default=0.9, 0.999 and 1e-8
        As in `Adam`.
    power : float, default=4.0
        The non-negative exponent η. 0 gives the mean of all iterates.

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> nn.AveragedAdamW(power=0).corrections(np.array([1.0, 2.0, 4.0]))[2]
    array([1.  , 0.5 , 0.25])
    """

    power: float = 4.0
    memories = 3  # Adam's two moments, and z − w

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.power < np.inf:
            raise FoldwiseError(f"{self} requires a finite power >= 0.")

    def corrections(self, step: Array) -> tuple[Array, ...]:
        """Return Adam's corrections, and the share of each `step`'s iterate in the average."""
        return *super().corrections(step), (self.power + 1) / (step + self.power)

    def compute_iterate(self, weights: Array, memory: Sequence[Array]) -> Array:
        return weights + memory[2]

    def apply_step(
        self, weights: Array, step: Array, memory: Sequence[Array], corrections: Array
    ) -> tuple[Array, ...]:
        distance = memory[2] - step
        return weights + corrections[2] * distance, (1 - corrections[2]) * distance


def _compute_power(base: float, exponent: Array) -> Array:
    """Return max(base^exponent, e^−50), as underflow is slow."""
    return np.exp(np.maximum(exponent * np.log(max(base, 1e-300)), -50))


OPTIMIZERS: dict[str, Optimizer] = {
    "sgd": SGD(),
    "momentum": SGD(0.9),
    "adam": Adam(),
    "adamw": AdamW(),
    "averaged_adamw": AveragedAdamW(),
}
