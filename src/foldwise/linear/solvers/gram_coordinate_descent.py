"""The exact minimum of a quadratic plus an L1 penalty with sign constraints, by active sets.

Coordinate descent finds the support of θ and its signs. With those fixed the problem is a linear
system, which a Cholesky factor solves however correlated the terms are. The factor is updated
between calls, as few terms enter or leave along a path.
"""

from typing import Self

import numpy as np

from foldwise.compute.loops import compile_loop
from foldwise.data.column import Array

PARALLEL_THRESHOLD = 300  # terms, from which separate subproblems run on threads

_MAX_SWEEPS = 10_000
_DAMPING = 1e-12  # relative to the diagonal, so that aliased terms still factorize
_ROUNDING = 1e-15  # of a gradient, per unit of Σ|θ|


class GramCoordinateDescent:
    """The Hessian is gram[:len(θ), :len(θ)] + diag(l2)."""

    def __init__(self, gram: Array) -> None:
        self.gram = gram
        self._factor = np.empty_like(gram)  # upper triangular, for active[:active_count]
        self._active, self._active_count = np.empty(len(gram), np.int64), 0
        self._factored_l2 = np.zeros(len(gram))

    def minimize(
        self, theta: Array, gradient: Array, l2: Array, l1: Array, signs: Array, tolerance: float
    ) -> bool:
        """Move θ, and the quadratic's `gradient` at θ, to the optimum in place.

        θ must satisfy signs·θ ≥ 0. Return whether the optimality conditions then hold to within
        `tolerance`.
        """
        self._active_count, converged = _minimize_objective(
            self.gram, l2, l1, signs, theta, gradient, tolerance,
            self._factor, self._active, self._active_count, self._factored_l2,
        )  # fmt: skip
        return converged

    def copy_with_capacity(self, capacity: int) -> Self:
        """Return a copy whose Gram matrix is zero-padded to `capacity` terms."""
        resized, size = type(self)(np.zeros((capacity, capacity))), len(self.gram)
        resized.gram[:size, :size], resized._factor[:size, :size] = self.gram, self._factor
        resized._active[:size], resized._factored_l2[:size] = self._active, self._factored_l2
        resized._active_count = self._active_count
        return resized


@compile_loop
def soft_threshold(value: float, threshold: float, sign: float) -> float:
    """Return the x with sign·x ≥ 0 that minimizes ½(x − value)² + threshold·|x|."""
    return 0.0 if sign * value < 0 else value - min(max(value, -threshold), threshold)


@compile_loop
def add_multiple(total: Array, multiplier: float, vector: Array) -> None:
    for i in range(len(total)):
        total[i] += multiplier * vector[i]


@compile_loop
def compute_dot(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@compile_loop
def _minimize_objective(
    gram: Array, l2: Array, l1: Array, signs: Array, theta: Array, gradient: Array,
    tolerance: float, factor: Array, active: Array, count: int, factored_l2: Array,
) -> tuple[int, bool]:  # fmt: skip
    size, sweep_cost = len(theta), 0.0
    for j in range(size):
        if factored_l2[j] != l2[j]:
            factored_l2[j] = l2[j]
            for i in range(count):
                if active[i] == j:
                    count = 0
    for _ in range(_MAX_SWEEPS):
        violation, l1_norm, support_size = 0.0, 0.0, 0
        for j in range(size):
            if theta[j] == 0:
                violation = max(violation, abs(soft_threshold(-gradient[j], l1[j], signs[j])))
            else:
                violation = max(violation, abs(gradient[j] + np.copysign(l1[j], theta[j])))
                l1_norm, support_size = l1_norm + abs(theta[j]), support_size + 1
        if violation <= max(tolerance, _ROUNDING * l1_norm):
            return count, True
        # Sweep until that has cost as much as updating the factor would.
        if sweep_cost > max(support_size**3 - count**3, 0) / 6:
            count = _update_factor(gram, l2, theta, factor, active, count)
            count = _solve_on_support(gram, l2, l1, signs, theta, gradient, factor, active, count)
            sweep_cost = 0.0
            continue
        for j in range(size):
            curvature = gram[j, j] + l2[j]
            if curvature > 0:
                unpenalized = curvature * theta[j] - gradient[j]
                updated = soft_threshold(unpenalized, l1[j], signs[j]) / curvature
                if updated != theta[j]:
                    add_multiple(gradient, updated - theta[j], gram[j])
                    gradient[j] += l2[j] * (updated - theta[j])
                    theta[j], sweep_cost = updated, sweep_cost + size
    return count, False


@compile_loop
def _solve_on_support(
    gram: Array, l2: Array, l1: Array, signs: Array, theta: Array, gradient: Array,
    factor: Array, active: Array, count: int,
) -> int:  # fmt: skip
    """Take Newton steps with fixed signs, dropping each θⱼ that reaches 0. Return the new count."""
    residual, step, gradient_change = np.empty(count), np.empty(count), np.empty(len(theta))
    while count:
        for i in range(count):
            j = active[i]
            step[i] = residual[i] = -gradient[j] - np.copysign(l1[j], theta[j])
        _substitute_forward(factor, step[:count])
        for i in range(count - 1, -1, -1):
            step[i] -= compute_dot(step[i + 1 : count], factor[i, i + 1 :])
            step[i] /= factor[i, i]
        gradient_change[:], curvature = 0.0, 0.0
        for i in range(count):
            add_multiple(gradient_change, step[i], gram[active[i]])
            gradient_change[active[i]] += l2[active[i]] * step[i]
        for i in range(count):
            curvature += step[i] * gradient_change[active[i]]
        decrease = compute_dot(residual[:count], step)
        if not decrease > 0:
            break
        step_size, blocking = decrease / max(curvature, 1e-3 * decrease), -1
        for i in range(count):
            j = active[i]
            if (l1[j] > 0 or signs[j]) and (theta[j] + step_size * step[i]) * theta[j] <= 0:
                step_size, blocking = -theta[j] / step[i] if theta[j] else 0.0, i
        for i in range(count):
            j = active[i]  # after a tie, rounding could violate a second constraint
            theta[j] = soft_threshold(theta[j] + step_size * step[i], 0.0, signs[j])
        add_multiple(gradient, step_size, gradient_change)
        if blocking < 0:
            break
        theta[active[blocking]] = 0
        count = _delete_column(factor, active, count, blocking)
    return count


@compile_loop
def _substitute_forward(factor: Array, vector: Array) -> None:
    """Solve factorᵀ·x = vector, in place."""
    for i in range(len(vector)):
        vector[i] /= factor[i, i]
        add_multiple(vector[i + 1 :], -vector[i], factor[i, i + 1 :])


@compile_loop
def _update_factor(
    gram: Array, l2: Array, theta: Array, factor: Array, active: Array, count: int
) -> int:
    """Make `factor` the Cholesky factor of the Hessian on the support of θ. Return its size."""
    for i in range(count - 1, -1, -1):
        if theta[active[i]] == 0:
            count = _delete_column(factor, active, count, i)
    is_factored, column = np.zeros(len(theta)), np.empty(len(theta))
    for i in range(count):
        is_factored[active[i]] = 1
    for j in range(len(theta)):
        if theta[j] != 0 and not is_factored[j]:
            for i in range(count):
                column[i] = gram[j, active[i]]
            _substitute_forward(factor, column[:count])
            for i in range(count):
                factor[i, count] = column[i]
            curvature = gram[j, j] + l2[j]
            pivot = max(curvature - compute_dot(column[:count], column), 0.0)
            factor[count, count], active[count] = np.sqrt(pivot + _DAMPING * curvature), j
            count += 1
    return count


@compile_loop
def _delete_column(factor: Array, active: Array, count: int, column: int) -> int:
    """Delete `column`, and restore the triangle by Givens rotations. Return the new size."""
    count -= 1
    for row in range(count + 1):
        entries = factor[row, max(row - 1, column) : count + 1]
        for i in range(len(entries) - 1):
            entries[i] = entries[i + 1]
    for row in range(column, count):
        active[row] = active[row + 1]
        upper, lower = factor[row, row:count], factor[row + 1, row:count]
        radius = np.sqrt(upper[0] ** 2 + lower[0] ** 2)
        cosine, sine = upper[0] / radius, lower[0] / radius
        for i in range(len(upper)):
            a, b = upper[i], lower[i]
            upper[i], lower[i] = cosine * a + sine * b, cosine * b - sine * a
    return count
