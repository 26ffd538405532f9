"""Weighted L1 and squared L2 norms, with sign constraints."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.penalties.base import Penalty


class L1L2Penalty(Penalty):
    """h(θ) = Σ l1_weightsⱼ·|θⱼ| where every signsⱼ·θⱼ ≥ 0, and infinity elsewhere.

    The direct, coordinate descent and L-BFGS solvers require this form, or its `GroupLasso`.
    """

    @property
    @abstractmethod
    def l1_weights(self) -> Array:
        """(fits, 1, 1 + terms), non-negative."""

    @cached_property
    def dense_signs(self) -> Array:
        """`signs`, with zeros in place of None."""
        return np.zeros(self.factors.shape[2]) if self.signs is None else self.signs

    def project_onto_constraints(self, theta: Array) -> Array:
        """Return θ with 0 wherever it has the wrong sign."""
        return theta if self.signs is None else np.where(self.signs * theta < 0, 0, theta)

    def compute_nonsmooth_value(self, theta: Array) -> Array:
        values = self.l1_weights * abs(theta)
        if self.signs is not None:
            values[self.signs * theta < 0] = np.inf
        return values.sum(axis=(1, 2))

    def apply_prox(self, theta: Array, step_sizes: Array) -> Array:
        thresholds = step_sizes * self.l1_weights
        return self.project_onto_constraints(theta - np.clip(theta, -thresholds, thresholds))

    def compute_subdifferential_distance(
        self, theta: Array, gradient: Array, alpha: float
    ) -> Array:
        if self.is_smooth:
            return abs(gradient)
        return compute_l1_distance(theta, gradient, alpha * self.l1_weights, self.signs)

    def compute_alpha_max(self, gradient: Array) -> float:
        weights, descent = self.l1_weights, self.project_onto_constraints(-gradient)
        return float((abs(descent) / np.where(weights > 0, weights, np.inf)).max())

    def find_shared_support(self, theta: Array, other: Array) -> Array:
        """Return a mask of the entries in which h has no kink between θ and `other`, inclusive."""
        return self._is_differentiable | (theta * np.sign(other) > 0)

    def compute_nonsmooth_gradient(self, theta: Array, alpha: float) -> Array:
        """Return α·∇h(θ) on the support of θ, and 0 elsewhere."""
        return alpha * self.l1_weights * np.sign(theta)

    def compute_gradient_change(self, theta: Array, other: Array, alpha: float) -> Array | float:
        """Return the change in α·∇h from θ to `other` that is due to curvature and not to kinks."""
        return 0.0

    def compute_nonsmooth_change(self, theta: Array, step: Array, alpha: float) -> Array | float:
        """Return α·(h(θ + step) − h(θ)), without the cancellation of subtracting two sums."""
        if self.is_smooth:
            return 0.0
        updated = theta + step
        change = np.where(theta * updated > 0, np.sign(theta) * step, abs(updated) - abs(theta))
        return alpha * (self.l1_weights * change).sum(axis=(1, 2))

    def compute_optimal_shift(self, theta: Array) -> Array:
        """Return the (fits, 1, 1 + terms) shift of all outputs that minimizes the penalty.

        It is the mean over the outputs for L2 and their median for L1. In between, it is the median
        of θ and of evenly spaced points around its mean (Li and Osher's formula).
        """
        shift, class_count = np.zeros_like(self.l1_weights), theta.shape[1]
        nonzero = np.flatnonzero(theta.any(axis=(0, 1)))
        l2 = self._compute_majorizing_weights(theta)
        theta, l1, l2 = (array[..., nonzero] for array in (theta, self.l1_weights, l2))
        offsets = (class_count - 2 * np.arange(class_count + 1))[:, None] / class_count
        points = theta.mean(axis=1, keepdims=True) + offsets * l1 / np.maximum(l2, 1e-200)
        # With L1 alone, any value between two medians is optimal: prefer a shift of 0.
        points[:, offsets[:, 0] == 0] *= (l1 == 0) | (l2 > 0)
        candidates = np.sort(np.concatenate([theta, points], axis=1), axis=1)
        shift[:, 0, nonzero] = candidates[:, class_count]
        return shift

    def _compute_majorizing_weights(self, theta: Array) -> Array:
        """Return the diagonal of a quadratic that bounds all but the L1 part, tightly at θ."""
        return self.l2_weights

    @cached_property
    def _is_differentiable(self) -> Array:
        return (self.l1_weights == 0) & (self.dense_signs == 0)


def compute_l1_distance(
    theta: Array, gradient: Array, weights: Array, signs: Array | None
) -> Array:
    """Return the distance from −gradient to weights·sign(θ), where sign(0) is [−1, 1].

    An active sign constraint absorbs any gradient that pushes against it.
    """
    if signs is not None:
        gradient = np.where((theta == 0) & (signs * gradient > 0), 0, gradient)
    return np.maximum(abs(gradient + weights * np.sign(theta)) - weights * (theta == 0), 0)


@dataclass(frozen=True, eq=False)
class ElasticNet(L1L2Penalty):
    """α·Σ factorⱼ·(l1_ratio·|wⱼ| + (1 − l1_ratio)/2·wⱼ²), with w = scales·θ."""

    l1_ratio: float = 0.0

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Self:
        return cls(parameters["l1_ratio"], signs=parameters.get("signs"))

    @property
    def is_smooth(self) -> bool:
        return self.l1_ratio == 0 and self.signs is None

    @property
    def has_alpha_max(self) -> bool:
        return self.l1_ratio > 0

    @cached_property
    def l1_weights(self) -> Array:
        return self.l1_ratio * (self.factors * self.scales)

    @cached_property
    def l2_weights(self) -> Array:
        return (1 - self.l1_ratio) * (self.factors * self.scales**2)
