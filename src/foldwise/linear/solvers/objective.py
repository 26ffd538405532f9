"""Each fit's penalized loss, as a function of θ of shape (fits, outputs, 1 + terms)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.operators.base import DesignOperator
from foldwise.linear.penalties import L1L2Penalty, Penalty
from foldwise.linear.problem import Problem
from foldwise.linear.standardization import Standardization

_FIT_SKIPPING_THRESHOLD = 20_000_000  # multiply-adds per pass; each count of fits is a new trace
_MIN_TOLERANCE_SCALE = 1e-7  # below this, the gradient's rounding error exceeds the tolerance


@dataclass(frozen=True)
class Point:
    """θ with the result of a pass there. It excludes the penalty, so it is valid at any α."""

    theta: Array
    train_loss: Array  # (fits,)
    valid_loss: Array  # (fits,)
    gradient: Array  # of `train_loss`, in θ

    def interpolate_quadratic(self, other: Self, fractions: Array) -> Self:
        """Return the point at (fits,) `fractions` of the way to `other`, with NaN `valid_loss`."""
        step = (other.theta - self.theta) * fractions[:, None, None]
        change = (other.gradient - self.gradient) * fractions[:, None, None]
        loss = self.train_loss + ((self.gradient + change / 2) * step).sum(axis=(1, 2))
        return type(self)(self.theta + step, loss, np.nan * loss, self.gradient + change)

    def replace_fits(self, other: Self, mask: Array) -> Self:
        """Return a point with the values of `other` where the (fits,) `mask` is True."""
        if mask.all():
            return other
        pairs = zip(vars(other).values(), vars(self).values(), strict=True)
        return type(self)(
            *(np.where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b) for a, b in pairs)
        )


@dataclass(frozen=True)
class LossUnit:
    """The divisor of the objective that gives it a curvature of order 1, which the solvers assume.

    With the log link, the curvature follows the scale of the target and of the exposure.
    """

    value: float = 1.0
    output_ratios: Array | float = 1.0  # (outputs,) each output's own curvature, divided by `value`
    typical_offset: float = 0.0


@dataclass(frozen=True)
class Objective[PenaltyType: Penalty]:
    """Its training loss, its `penalty` and their derivatives are all divided by `unit.value`."""

    operator: DesignOperator
    standardization: Standardization
    penalty: PenaltyType
    alpha: float
    unit: LossUnit
    null_space: Array | None = None  # (directions, 1 + terms) along which the objective is constant

    @property
    def problem(self) -> Problem:
        return self.operator.problem

    @property
    def is_quadratic(self) -> bool:
        return self.problem.family.is_least_squares and self.penalty.is_smooth

    @cached_property
    def loss_scale(self) -> float:
        """The order of magnitude of the null model's loss."""
        if self.problem.family.is_classification:
            return 1.0
        return float(self.problem.score_scales @ self.gradient_scales)

    @cached_property
    def gradient_scales(self) -> Array:
        """(outputs,) the order of magnitude of a gradient at a distance of one score scale."""
        return self.problem.score_scales * self.unit.output_ratios

    def evaluate(self, theta: Array, active_mask: Array | None = None) -> Point:
        """Make one pass. The results of fits outside the (fits,) `active_mask` may be zeros."""
        operator, standardization = self.operator, self.standardization
        coefficients = standardization.to_coefficients(theta)
        if (
            active_mask is None
            or active_mask.all()
            or operator.count_multiply_adds(theta) < _FIT_SKIPPING_THRESHOLD
        ):
            result = operator.compute_loss_and_gradient(coefficients, np.arange(len(theta)))
            train_loss, valid_loss, gradient = result.train_loss, result.valid_loss, result.gradient
        else:
            fits = np.flatnonzero(active_mask)
            result = operator.compute_loss_and_gradient(coefficients[fits], fits)
            (train_loss, valid_loss), gradient = np.zeros((2, len(theta))), np.zeros_like(theta)
            train_loss[fits], valid_loss[fits] = result.train_loss, result.valid_loss
            gradient[fits] = result.gradient
        gradient, unit = standardization.transform_gradient(gradient), self.unit.value
        return Point(theta, train_loss / unit, valid_loss, gradient / unit)

    def compute_value(self, point: Point) -> Array:
        """Return the (fits,) loss plus penalty."""
        return point.train_loss + self.penalty.compute_value(point.theta, self.alpha)

    def select_lower_point(self, point: Point, other: Point) -> Point:
        """Return `other` for the fits where its value is lower, and `point` for the rest."""
        return point.replace_fits(other, self.compute_value(other) < self.compute_value(point))

    def compute_tolerance_scale(self, value: Array) -> Array:
        """Return the (fits,) `value`, clipped to the range in which relative tolerances work."""
        return np.maximum(
            np.minimum(value, self.loss_scale), _MIN_TOLERANCE_SCALE * self.loss_scale
        )

    def compute_gradient(self, point: Point) -> Array:
        """Return the gradient of the loss and of the penalty's quadratic part."""
        penalty_gradient = self.penalty.compute_smooth_gradient(point.theta, self.alpha)
        return self.project_onto_identifiable_subspace(point.gradient + penalty_gradient)

    def compute_violation(self, theta: Array, gradient: Array) -> Array:
        """Return each fit's largest violation of the optimality conditions, in gradient scales."""
        distances = self.penalty.compute_subdifferential_distance(theta, gradient, self.alpha)
        return compute_max_norms(distances / self.gradient_scales[:, None])

    def project_onto_identifiable_subspace(self, vector: Array) -> Array:
        """Remove the components that cannot change the loss and that are 0 at the optimum."""
        if self.problem.family.is_shift_invariant and self.penalty.is_smooth:
            vector = vector - vector.mean(axis=1, keepdims=True)
        if self.null_space is not None:
            vector = vector - vector @ self.null_space.T @ self.null_space
        return vector * self.standardization.is_estimable[:, None]

    def compute_null_weights(self, null_theta: Array) -> Array:
        """Return the (fits, outputs, 1) mean Fisher weights of the null model."""
        scores = null_theta[..., :1] + self.unit.typical_offset
        return self.problem.family.compute_fisher_weights(scores) / self.unit.value

    def compute_hessian_weights(self, theta: Array, fits: Array) -> Array:
        """Return (len(fits), outputs, rows) Hessian weights, times the rows' training weights."""
        problem, (_, output_count, size) = self.problem, theta.shape
        row_weights = problem.compute_row_weights(problem.train_multipliers[fits] / self.unit.value)
        if problem.family.is_least_squares:
            return row_weights.repeat(output_count, axis=1)
        coefficients = self.standardization.to_coefficients(theta)[fits].reshape(-1, size)
        scores = self.operator.compute_scores(np.arange(problem.features.row_count), coefficients)
        scores = scores.reshape(len(fits), output_count, -1)
        return problem.family.compute_hessian_weights(scores, problem.target) * row_weights


type L1L2Objective = Objective[L1L2Penalty]


def compute_dots(a: Array, b: Array) -> Array:
    """Return the (fits,) inner products of two arrays with a leading fit axis."""
    return np.vecdot(a.reshape(len(a), -1), b.reshape(len(b), -1))


def compute_max_norms(vectors: Array) -> Array:
    """Return the (fits,) largest absolute values of a (fits, outputs, n) array."""
    return abs(vectors).max(axis=(1, 2))
