"""The sparse group lasso (Simon, Friedman, Hastie and Tibshirani, 2013)."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.penalties.elastic_net import L1L2Penalty
from foldwise.linear.problem import Problem
from foldwise.linear.standardization import Standardization

_MAX_PROX_ITERATIONS, _PROX_TOLERANCE = 100, 1e-14


@dataclass(frozen=True, eq=False)
class GroupLasso(L1L2Penalty):
    """α·Σ over groups of (l1_ratio·‖w‖₁ + (1 − l1_ratio)·√size·‖w‖₂), with w = factors·scales·θ.

    A group holds its terms' coefficients for all outputs.

    Attributes
    ----------
    groups : ndarray of shape (1 + terms,)
        The index of each term's group. `bind` moves each unpenalized term to a group of its own.
    sizes : ndarray of shape (fits, 1, 1 + terms)
        The number of estimable coefficients in each term's group. `bind` sets it.
    """

    groups: Array = field(repr=False)
    l1_ratio: float = 0.0
    sizes: Array | float = field(default=1.0, kw_only=True, repr=False)

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Self | None:
        if parameters.get("groups") is None or parameters["l1_ratio"] == 1:
            return None
        return cls(parameters["groups"], parameters["l1_ratio"], signs=parameters.get("signs"))

    def bind(self, problem: Problem, standardization: Standardization) -> Self:
        is_penalized = np.r_[False, problem.penalty_factors > 0]
        labels = np.where(is_penalized, self.groups, -1 - np.arange(len(is_penalized)))
        groups = np.unique(labels, return_inverse=True)[1]
        bound = replace(super().bind(problem, standardization), groups=groups)
        counts = bound._sum_by_group(standardization.is_estimable[:, None].astype(float))
        sizes = np.maximum(counts, 1) * problem.family.output_count
        return replace(bound, sizes=bound._expand_groups(sizes))

    @cached_property
    def l1_weights(self) -> Array:
        return self.l1_ratio * self.factors * self.scales

    @cached_property
    def group_weights(self) -> Array:
        """(fits, 1, 1 + terms) the d for which a group's penalty is ‖d·θ‖₂."""
        return (1 - self.l1_ratio) * np.sqrt(self.sizes) * self.factors * self.scales

    @cached_property
    def first_terms(self) -> Array:
        """(groups,) the index of each group's first term."""
        return np.unique(self.groups, return_index=True)[1]

    def compute_norms(self, theta: Array) -> Array:
        """Return the (fits, 1, groups) ‖d·θ‖₂."""
        return np.sqrt(self._sum_by_group((self.group_weights * theta) ** 2))

    def compute_dual_norms(self, gradient: Array, alpha: float) -> Array:
        """Return (fits, 1, groups) norms. A group is optimal at 0 if its norm is at most α."""
        excess = super().apply_prox(-gradient, np.array(alpha)) if self._has_l1 else gradient
        return np.sqrt(self._sum_by_group((excess * self._inverse_weights) ** 2))

    def compute_value(self, theta: Array, alpha: float) -> Array:
        return alpha * self.compute_nonsmooth_value(theta)

    def compute_nonsmooth_value(self, theta: Array) -> Array:
        value = self.compute_norms(theta).sum(axis=(1, 2))
        return value + super().compute_nonsmooth_value(theta) if self._has_l1 else value

    def apply_prox(self, theta: Array, step_sizes: Array) -> Array:
        """Soft-threshold to u, and return x = u·N / (N + step_size·d²), where N = ‖d·x‖₂.

        Newton's method finds N from below (Moré and Sorensen), in one step if d is uniform.
        """
        theta, weights = super().apply_prox(theta, step_sizes), self.group_weights
        shifts, norms = np.where(weights > 0, step_sizes * weights**2, 1), np.zeros_like(weights)
        for _ in range(_MAX_PROX_ITERATIONS):
            squares = (weights * theta / (norms + shifts)) ** 2
            total = self._sum_by_group(squares)  # 1 at the root
            if not (excess := np.maximum(np.sqrt(total) - 1, 0)).max() > _PROX_TOLERANCE:
                break
            slopes = self._sum_by_group(squares / (norms + shifts))
            norms += self._expand_groups(_divide(total * excess, slopes))
        return np.where(weights > 0, theta * norms / (norms + shifts), theta)

    def compute_subdifferential_distance(
        self, theta: Array, gradient: Array, alpha: float
    ) -> Array:
        """At a zero group the subdifferential is an ellipsoid, and the distance is radial."""
        norms, dual_norms = self.compute_norms(theta), self.compute_dual_norms(gradient, alpha)
        gradient = gradient + self._compute_curvatures(norms, alpha) * theta
        if self._has_l1:
            gradient = super().compute_subdifferential_distance(theta, gradient, alpha)
        absorbed = np.minimum(_divide(alpha, dual_norms), 1) * (norms == 0)
        return abs(gradient) * self._expand_groups(1 - absorbed)

    def compute_alpha_max(self, gradient: Array) -> float:
        upper_bound = float(self.compute_dual_norms(gradient, 0).max())
        if not (self.l1_ratio and upper_bound):
            return upper_bound
        from scipy.optimize import brentq

        def compute_excess(alpha: float) -> float:
            return float(self.compute_dual_norms(gradient, alpha).max()) - alpha

        return float(brentq(compute_excess, 0, upper_bound, xtol=1e-12 * upper_bound))

    def find_shared_support(self, theta: Array, other: Array) -> Array:
        is_aligned = self._sum_by_group(self._squared_weights * theta * other) > 0
        mask = self._expand_groups(is_aligned) | (self.factors == 0)
        return mask & super().find_shared_support(theta, other) if self._has_l1 else mask

    def compute_nonsmooth_gradient(self, theta: Array, alpha: float) -> Array:
        norm_gradient = self._compute_curvatures(self.compute_norms(theta), alpha) * theta
        return super().compute_nonsmooth_gradient(theta, alpha) + norm_gradient

    def compute_gradient_change(self, theta: Array, other: Array, alpha: float) -> Array:
        norms, other_norms = self.compute_norms(theta), self.compute_norms(other)
        multipliers = alpha * ((norms > 0) & (other_norms > 0))
        change = self._compute_curvatures(other_norms, multipliers) * other
        return change - self._compute_curvatures(norms, multipliers) * theta

    def compute_nonsmooth_change(self, theta: Array, step: Array, alpha: float) -> Array:
        square_changes = self._sum_by_group(self._squared_weights * step * (2 * theta + step))
        norm_sums = self.compute_norms(theta) + self.compute_norms(theta + step)
        change = _divide(square_changes, norm_sums).sum(axis=(1, 2))
        return super().compute_nonsmooth_change(theta, step, alpha) + alpha * change

    def _compute_majorizing_weights(self, theta: Array) -> Array:
        return self._compute_curvatures(self.compute_norms(theta), 1.0)

    def _compute_curvatures(self, norms: Array, alpha: Array | float) -> Array:
        """Return α·d² / ‖d·θ‖₂, or 0 for a zero group. Times θ, it is the gradient of α·‖d·θ‖₂."""
        return self._squared_weights * self._expand_groups(_divide(alpha, norms))

    def _sum_by_group(self, values: Array) -> Array:
        """Return (fits, 1, groups) sums of `values` over each group's terms and the outputs."""
        by_term = values if values.shape[1] == 1 else values.sum(axis=1)
        return np.bincount(self._flat_groups, by_term.ravel()).reshape(len(values), 1, -1)

    def _expand_groups(self, values: Array) -> Array:
        """Return each term's entry of (fits, 1, groups) `values`."""
        return values.take(self.groups, axis=2)

    @property
    def _has_l1(self) -> bool:
        """Whether single terms have kinks. Skipping that work matters with many terms."""
        return self.l1_ratio > 0 or self.signs is not None

    @cached_property
    def _flat_groups(self) -> Array:
        """(fits·(1 + terms),) group indices that differ between the fits."""
        offsets = np.arange(len(self.factors)) * len(self.first_terms)
        return (self.groups + offsets[:, None]).ravel()

    @cached_property
    def _squared_weights(self) -> Array:
        return self.group_weights**2

    @cached_property
    def _inverse_weights(self) -> Array:
        return _divide(1.0, self.group_weights)


def _divide(numerators: Array | float, denominators: Array) -> Array:
    """Return the quotients, and 0 where a denominator is 0."""
    return numerators / np.where(denominators > 0, denominators, np.inf)
