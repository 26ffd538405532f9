"""The proximal Newton step, by coordinate descent on the columns of a sparse matrix."""

import numpy as np

from foldwise.compute.loops import compile_loop
from foldwise.data.column import Array
from foldwise.linear.operators.sparse_matrix import get_compressed_arrays
from foldwise.linear.solvers.gram_coordinate_descent import soft_threshold
from foldwise.linear.solvers.hessians.base import MIN_CURVATURE, HessianApproximation
from foldwise.linear.solvers.objective import L1L2Objective

_MAX_CELLS_PER_STEP = 500_000_000  # which bounds the delay after Ctrl-C
# A step ends after this many sweeps, or at a sweep that adds less than this fraction to the
# decrease. Slow steps multiply the first, and divide the second, by a budget factor.
_MAX_SWEEPS, _MIN_RELATIVE_DECREASE = 100, 3e-3
_MAX_BUDGET_FACTOR = 300
_SCREENING_RATIO = 0.9  # of |gradient| to the L1 weight, from which a term is included


class SparseCoordinateDescent(HessianApproximation):
    """It stores no Hessian: each step uses the Hessian weights at its own θ."""

    name = "sparse_coordinate_descent"
    refresh_cost, final_tolerance = np.inf, 1e-6

    def __init__(self, objective: L1L2Objective, null_theta: Array) -> None:
        problem = objective.problem
        self.is_exact = not problem.family.is_shift_invariant
        self._columns = problem.design.to_sparse(problem.features).T.tocsr()

    def recompute(self, objective: L1L2Objective, theta: Array, active_mask: Array) -> None:
        """Nothing is stored."""

    def compute_step(
        self, objective: L1L2Objective, theta: Array, gradient: Array, active_mask: Array
    ) -> Array:
        standardization, penalty, alpha = (
            objective.standardization,
            objective.penalty,
            objective.alpha,
        )
        fits, updated = np.flatnonzero(active_mask), theta.copy()
        hessian_weights = objective.compute_hessian_weights(theta, fits)
        budget_factor = min(1 + self.slow_step_count**2 // 2, _MAX_BUDGET_FACTOR)

        def solve_subproblem(key: tuple[int, ...]) -> None:
            fit, output, root_weights = fits[key[0]], key[1], np.sqrt(hessian_weights[key])
            x, g = updated[fit, output], gradient[fit, output]
            l2, l1 = alpha * penalty.l2_weights[fit, 0], alpha * penalty.l1_weights[fit, 0]
            terms = np.flatnonzero(((x != 0) | (abs(g) > _SCREENING_RATIO * l1))[1:])
            columns, scale = (
                get_compressed_arrays(self._columns[terms]),
                standardization.scale[fit, terms],
            )
            # The terms are implicitly centered by the Hessian weights, which eliminates θ₀.
            has_intercept = standardization.is_estimable[fit, 0]
            total = root_weights @ root_weights + MIN_CURVATURE if has_intercept else np.inf
            sums, squares = _scale_columns(*columns, root_weights, scale)
            curvatures = (
                np.maximum(squares - sums**2 / total, MIN_CURVATURE * squares) + MIN_CURVATURE
            )
            shifts, indices = sums / total - standardization.center[fit, terms] / scale, 1 + terms
            step = _minimize_accelerated(
                *columns, len(root_weights), sums / np.sqrt(total), curvatures, x[indices],
                g[indices] - g[0] * shifts, l2[indices], l1[indices],
                penalty.dense_signs[indices], budget_factor,
            )  # fmt: skip
            x[indices] += step
            x[0] -= g[0] / total + step @ shifts

        keys = list(np.ndindex(hessian_weights.shape[:2]))
        objective.operator.backend.thread_pool.map(solve_subproblem, keys)
        return updated - theta


@compile_loop
def _scale_columns(
    data: Array, rows: Array, indptr: Array, root_weights: Array, scale: Array
) -> tuple[Array, Array]:
    """Replace each entry by z·√weight, and return each term's Σ weight·z and Σ weight·z²."""
    sums, squares = np.zeros(len(scale)), np.zeros(len(scale))
    for j in range(len(scale)):
        inverse_scale, total, square = 1 / scale[j], 0.0, 0.0
        for entry in range(indptr[j], indptr[j + 1]):
            data[entry] = value = data[entry] * root_weights[rows[entry]] * inverse_scale
            total, square = total + value * root_weights[rows[entry]], square + value**2
        sums[j], squares[j] = total, square
    return sums, squares


@compile_loop
def _minimize_accelerated(
    data: Array, rows: Array, indptr: Array, row_count: int, means: Array, curvatures: Array,
    theta: Array, gradient: Array, l2: Array, l1: Array, signs: Array, budget_factor: int,
) -> Array:  # fmt: skip
    """Return the d that minimizes gradient·d + ½‖columns·d‖² − ½(means·d)² + penalty(θ + d).

    Plain sweeps converge slowly when the support is nearly as large as the row count. So each sweep
    starts from Nesterov's extrapolation, which restarts after a sweep with no decrease.
    """
    step, scores = np.zeros(len(theta)), np.zeros(row_count)  # d, and columns·d
    best_step, best_scores, best_decrease, momentum_age = step.copy(), scores.copy(), 0.0, 0
    sweep_budget = 20 + _MAX_CELLS_PER_STEP // (len(data) + row_count)
    for sweep in range(min(_MAX_SWEEPS * budget_factor, sweep_budget)):
        shift = 0.0
        for j in range(len(theta)):
            shift += means[j] * step[j]
        for j in range(len(theta)):
            current = theta[j] + step[j]
            if current == 0 and sweep % 4:
                continue
            derivative = gradient[j] + l2[j] * step[j] - shift * means[j]
            curvature = curvatures[j] + l2[j]
            for entry in range(indptr[j], indptr[j + 1]):
                derivative += data[entry] * scores[rows[entry]]
            updated = soft_threshold(curvature * current - derivative, l1[j], signs[j]) / curvature
            if updated != current:
                for entry in range(indptr[j], indptr[j + 1]):
                    scores[rows[entry]] += (updated - current) * data[entry]
                step[j], shift = updated - theta[j], shift + (updated - current) * means[j]

        decrease = shift**2 / 2
        for row in range(row_count):
            decrease -= scores[row] ** 2 / 2
        for j in range(len(theta)):
            d, updated = step[j], theta[j] + step[j]
            l1_change = (
                np.sign(updated) * d if theta[j] * updated > 0 else abs(updated) - abs(theta[j])
            )
            decrease -= (gradient[j] + l2[j] * d / 2) * d + l1[j] * l1_change
        improvement = (decrease - best_decrease) * (1 + momentum_age) * budget_factor
        is_last = 0 <= improvement <= _MIN_RELATIVE_DECREASE * decrease
        is_last |= decrease < best_decrease and momentum_age < 2  # without momentum, it is rounding
        momentum_age = (momentum_age + 1) * (decrease > best_decrease)
        best_decrease = max(decrease, best_decrease)
        _apply_momentum(step, best_step, momentum_age)
        _apply_momentum(scores, best_scores, momentum_age)
        if is_last:
            break
    return best_step


@compile_loop
def _apply_momentum(current: Array, best: Array, momentum_age: int) -> None:
    """Store `current` as `best` and extrapolate it or, at `momentum_age` 0, reset it to `best`."""
    momentum = (momentum_age - 1) / (momentum_age + 2)
    for i in range(len(current)):
        value = current[i] if momentum_age else best[i]
        current[i], best[i] = value + momentum * (value - best[i]), value
