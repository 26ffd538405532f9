"""Preconditioned L-BFGS with a proximal step, for all fits in lockstep.

One pass serves every fit. The fits share a Hessian approximation, which each corrects with its own
secant pairs, and each stops on its own optimality conditions. So sharing affects only the speed.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.solvers.extrapolation import extrapolate_path
from foldwise.linear.solvers.hessians.base import HessianApproximation
from foldwise.linear.solvers.objective import L1L2Objective, Point, compute_dots, compute_max_norms

_MEMORY_SIZE = 8
_STALL_ITERATIONS = 1000  # without a decrease beyond rounding, after which it stops
_MAX_STEP_RATIO = 10  # of a step's largest entry to 1 + that of θ
_PROBE_STEP_SIZE = 1e6
_SLOW_CONTRACTION = 0.15  # a step that leaves more than this fraction of the error is slow
_ARMIJO_FRACTION = 1e-4
_ROUNDING = 1e-13
_RELAXATION_ITERATIONS, _RELAXED_TOLERANCE = 100, 1e-6


class _SecantPair(NamedTuple):
    step: Array
    gradient_change: Array
    rho: Array  # (fits,) 1 / (step·gradient_change), or 0 to disable the pair

    @classmethod
    def from_step(cls, step: Array, gradient_change: Array) -> Self:
        curvature = compute_dots(step, gradient_change)
        return cls(step, gradient_change, 1 / np.where(curvature > 1e-300, curvature, np.inf))


def minimize_lbfgs(
    objective: L1L2Objective,
    path: Sequence[Point],
    hessian: HessianApproximation,
    tolerance: float | Array,
) -> tuple[Point, bool]:
    """Return each fit's optimum, and whether all converged.

    `path` holds the optima at larger α, nearest first.
    `tolerance` bounds both the largest violation of the optimality conditions and
    √(gᵀH⁻¹g / value). So the value ends within a fraction of about tolerance² / 2 of its minimum.
    """
    point, secants = _select_start(objective, path, hessian, tolerance)
    problem, penalty, fit_count = objective.problem, objective.penalty, len(point.theta)
    gradient, value = objective.compute_gradient(point), objective.compute_value(point)
    active, step_sizes = np.ones(fit_count, bool), np.ones(fit_count)
    previous_error = checkpoint_value = np.full(fit_count, np.inf)
    # The approximation omits the coupling of softmax's outputs, so even a new one gives slow steps.
    refresh_threshold = 4 if problem.family.is_shift_invariant else 1
    scales, loss_scale = problem.score_scales[:, None], objective.loss_scale
    gap_tolerance = tolerance**2 / loss_scale
    for iteration in range(problem.options.max_iterations):
        if iteration % _STALL_ITERATIONS == 0:
            if not (value < checkpoint_value * (1 - _STALL_ITERATIONS * _ROUNDING)).any():
                break
            checkpoint_value = value
        theta, tolerance_scale = point.theta, objective.compute_tolerance_scale(value)
        violation = objective.compute_violation(theta, gradient)
        # By convexity, violation·radius bounds the decrease that is possible within the radius.
        radius = 1 + (abs(theta) / scales).sum(axis=(1, 2))
        active &= ~(violation * radius <= gap_tolerance * tolerance_scale)
        if not active.any():
            return point, True
        direction = _compute_direction(objective, hessian, theta, gradient, secants, active)
        l1_change = penalty.compute_nonsmooth_change(theta, direction, objective.alpha)
        derivative = compute_dots(gradient, direction) + l1_change  # along the direction
        error = np.maximum(np.sqrt(abs(derivative) / tolerance_scale), violation)
        is_relaxed = iteration >= _RELAXATION_ITERATIONS
        active &= ~(error <= np.maximum(tolerance, _RELAXED_TOLERANCE * is_relaxed))
        if not active.any():
            return point, True
        if _disable_secants(secants, active & (derivative >= 0)):
            continue
        hessian.slow_step_count += bool((error > _SLOW_CONTRACTION * previous_error)[active].any())
        if hessian.is_stale(objective, point, active, refresh_threshold):
            hessian.refresh_at(objective, point, active)
            refresh_threshold *= 3
            if not hessian.is_truncated:
                secants.clear()
                step_sizes, previous_error = np.ones(fit_count), np.full(fit_count, np.inf)
                continue

        # Where the loss is flat, the Newton step is unbounded.
        max_norm = _MAX_STEP_RATIO * (1 + compute_max_norms(theta / scales))
        norm = np.maximum(compute_max_norms(direction / scales), max_norm)
        step_sizes = np.minimum(step_sizes, max_norm / norm)
        step = direction * (step_sizes * active)[:, None, None]
        if hessian.is_truncated and objective.is_quadratic:
            trial = _search_line_exactly(objective, point, step, active)
            step = trial.theta - theta
        else:
            trial = objective.evaluate(theta + step, active)
        new_gradient, new_value = objective.compute_gradient(trial), objective.compute_value(trial)
        decrease = value - new_value
        new_derivative = compute_dots(new_gradient, direction) + l1_change
        meets_armijo = decrease >= -_ARMIJO_FRACTION * step_sizes * derivative
        # Near the optimum the decrease is lost in rounding, and only the derivatives show it.
        is_not_higher = decrease >= -_ROUNDING * (loss_scale + value)
        accepted = active & (meets_armijo | (is_not_higher & (new_derivative <= -0.9 * derivative)))
        backtracked = step_sizes * _compute_backtracking_factor(derivative, new_derivative)
        step_sizes = np.where(accepted | ~active, 1, backtracked)

        if not accepted.all():
            new_gradient = np.where(accepted[:, None, None], new_gradient, gradient)
        if accepted.any() and not hessian.is_exact:
            change = penalty.compute_gradient_change(theta, theta + step, objective.alpha)
            change = (new_gradient - gradient + change) * accepted[:, None, None]
            secants.append(_SecantPair.from_step(step, change))
        point, gradient, previous_error = point.replace_fits(trial, accepted), new_gradient, error
        value = np.where(accepted, new_value, value)
    return point, False


def _select_start(
    objective: L1L2Objective,
    path: Sequence[Point],
    hessian: HessianApproximation,
    tolerance: float | Array,
) -> tuple[Point, deque[_SecantPair]]:
    """Return path[0] or, where it is lower, the extrapolated path; and the initial secant pairs."""
    nearest, secants = path[0], deque[_SecantPair](maxlen=_MEMORY_SIZE)
    hessian.prepare_for_alpha(objective, nearest)
    if len(path) == 1 or (hessian.is_exact and not hessian.slow_step_count):
        return nearest, secants
    gradient = objective.compute_gradient(nearest)
    if (objective.compute_violation(nearest.theta, gradient) <= tolerance).all():
        return nearest, secants
    extrapolated = objective.evaluate(extrapolate_path(objective, hessian, path))
    point = objective.select_lower_point(nearest, extrapolated)
    if not hessian.is_exact:
        change = objective.compute_gradient(point) - gradient
        change += objective.penalty.compute_gradient_change(
            nearest.theta, point.theta, objective.alpha
        )
        secants.append(_SecantPair.from_step(point.theta - nearest.theta, change))
    return point, secants


def _compute_direction(
    objective: L1L2Objective,
    hessian: HessianApproximation,
    theta: Array,
    gradient: Array,
    secants: Sequence[_SecantPair],
    active_mask: Array,
) -> Array:
    """Apply the two-loop recursion around `hessian.compute_step`, within the L1 support."""
    penalty, multipliers, residual = objective.penalty, [], gradient.copy()
    has_l1 = not penalty.is_smooth
    if has_l1 and secants:
        support = penalty.find_shared_support(theta, theta)
        l1_gradient = penalty.compute_nonsmooth_gradient(theta, objective.alpha)
    for step, change, rho in reversed(secants):
        subgradient = (residual + l1_gradient) * support if has_l1 else residual
        multipliers.append(rho * compute_dots(step, subgradient))
        residual -= multipliers[-1][:, None, None] * change
    direction = hessian.compute_step(objective, theta, residual, active_mask)
    if has_l1 and secants:
        proximal_theta = theta + direction
        support = penalty.find_shared_support(proximal_theta, proximal_theta)
    elif hessian.is_truncated and secants:
        # The usual initial scaling of L-BFGS: divide by yᵀH⁻¹y / sᵀy for the last pair (s, y).
        _, change, rho = secants[-1]
        ratio = (
            -compute_dots(change, hessian.compute_step(objective, theta, change, active_mask)) * rho
        )
        direction /= np.where(ratio > 0, ratio, 1)[:, None, None]
    for step, change, rho in secants:
        multiplier = multipliers.pop() + rho * compute_dots(change, direction)
        direction -= multiplier[:, None, None] * (step * support if has_l1 else step)
    if has_l1 and secants:
        is_kept = penalty.find_shared_support(theta + direction, proximal_theta)
        direction = np.where(is_kept, direction, -theta)
    if has_l1 and objective.problem.family.is_shift_invariant:
        shift = penalty.compute_optimal_shift(updated := theta + direction)
        direction = np.where(shift == 0, direction, updated - shift - theta)
    return direction


def _search_line_exactly(
    objective: L1L2Objective, point: Point, step: Array, active_mask: Array
) -> Point:
    """Minimize a quadratic along `step` with one pass, which makes L-BFGS conjugate gradients.

    The probe lies far beyond the minimum, as extrapolating would amplify rounding in the gradient.
    """
    probe = objective.evaluate(point.theta + _PROBE_STEP_SIZE * step, active_mask)
    gradient = objective.compute_gradient(point)
    curvature = compute_dots(objective.compute_gradient(probe) - gradient, step)
    fractions = -compute_dots(gradient, step) / np.where(curvature > 0, curvature, np.inf)
    return point.interpolate_quadratic(probe, fractions)


def _disable_secants(secants: Sequence[_SecantPair], mask: Array) -> bool:
    """Disable the pairs of the fits in `mask`, and return whether they had any.

    After a sign change under an L1 penalty, the pairs can give an ascent direction.
    """
    had_active_pairs = mask.any() and any(secant.rho[mask].any() for secant in secants)
    for secant in secants if had_active_pairs else ():
        secant.rho[mask] = 0
    return bool(had_active_pairs)


def _compute_backtracking_factor(derivative: Array, new_derivative: Array) -> Array:
    """Return the root of the linearly interpolated directional derivative, within [0.1, 0.5]."""
    with np.errstate(all="ignore"):
        return np.fmin(np.fmax(derivative / (derivative - new_derivative), 0.1), 0.5)
