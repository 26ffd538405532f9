"""The interface of a penalty, which is added to the weighted mean loss.

Every method is written for α = 1 unless it takes `alpha`. θ and gradients have shape
(fits, outputs, 1 + terms), and values have shape (fits,).
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.problem import Problem
from foldwise.linear.standardization import Standardization


def _create_unbound_array() -> Array:
    return np.empty((0, 1, 0))


@dataclass(frozen=True, eq=False)
class Penalty(ABC):
    """α·(½·Σ l2_weightsⱼ·θⱼ² + h(θ)), where the non-smooth part h is convex and h(0) = 0.

    A subclass defines the abstract methods in terms of `factors` and `scales`, which `bind` sets.

    Attributes
    ----------
    factors : ndarray of shape (fits, 1, 1 + terms)
        The user's `penalty_factor` for each term, and 0 for the intercept.
    scales : ndarray of shape (fits, 1, 1 + terms)
        scales·θ is the quantity to penalize: a coefficient times its term's standard deviation or,
        for a term that is not standardized, the coefficient itself.
    signs : ndarray of shape (1 + terms,) or None
        1 constrains θⱼ ≥ 0, −1 constrains θⱼ ≤ 0, and 0 leaves it free. They hold at any α.
    """

    factors: Array = field(default_factory=_create_unbound_array, kw_only=True, repr=False)
    scales: Array = field(default_factory=_create_unbound_array, kw_only=True, repr=False)
    signs: Array | None = field(default=None, kw_only=True, repr=False)

    @classmethod
    @abstractmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Self | None:
        """Return the penalty if the estimator's `parameters` select this class, or else None."""

    @abstractmethod
    def compute_nonsmooth_value(self, theta: Array) -> Array:
        """Return h(θ)."""

    @abstractmethod
    def apply_prox(self, theta: Array, step_sizes: Array) -> Array:
        """Return argminₓ ½‖x − θ‖² + step_size·h(x), for (fits, 1, 1) `step_sizes`."""

    @abstractmethod
    def compute_subdifferential_distance(
        self, theta: Array, gradient: Array, alpha: float
    ) -> Array:
        """Return the distance from −gradient to α·∂h(θ), with the shape of θ.

        `gradient` is that of the loss and the quadratic part. θ is optimal where the result is 0.
        """

    @abstractmethod
    def compute_alpha_max(self, gradient: Array) -> float:
        """Return the least α at which θ = 0 is optimal, given the loss's `gradient` there."""

    @cached_property
    def l2_weights(self) -> Array:
        """(fits, 1, 1 + terms) the diagonal of the quadratic part."""
        return np.zeros_like(self.factors)

    @property
    def is_smooth(self) -> bool:
        """Whether h = 0. It is known before `bind`."""
        return False

    @property
    def has_alpha_max(self) -> bool:
        """Whether a finite α sets all penalized terms to 0. It is known before `bind`."""
        return not self.is_smooth

    def bind(self, problem: Problem, standardization: Standardization) -> Self:
        """Return a copy with `factors` and `scales` for the θ of `standardization`."""
        scale, std = standardization.scale, standardization.std
        is_estimable = standardization.is_estimable[:, 1:]
        is_standardized = problem.design.is_standardized & problem.standardize
        numerators = np.where(is_standardized, np.where(std > 0, std, scale), 1)
        factors, scales = np.ones((2, len(scale), 1, 1 + scale.shape[1]))
        # A constant term has θ = 0. A unit penalty on it keeps the Hessian nonsingular.
        factors[:, 0, 0], factors[:, 0, 1:] = 0, np.where(is_estimable, problem.penalty_factors, 1)
        scales[:, 0, 1:] = np.where(is_estimable, numerators / scale, 1)
        return replace(self, factors=factors, scales=scales)

    def compute_value(self, theta: Array, alpha: float) -> Array:
        """Return the whole penalty at θ."""
        value = (self.l2_weights * theta**2).sum(axis=(1, 2)) / 2
        return alpha * (value if self.is_smooth else value + self.compute_nonsmooth_value(theta))

    def compute_smooth_gradient(self, theta: Array, alpha: float) -> Array:
        """Return the gradient of the quadratic part."""
        return alpha * self.l2_weights * theta
