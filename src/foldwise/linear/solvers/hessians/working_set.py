"""Each fit's exact Hessian under an L1 penalty, on the terms that are nonzero or nearly active.

Every pass checks the optimality conditions of all terms, so no term is missed.
"""

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.options import SolverName
from foldwise.linear.penalties import compute_l1_distance
from foldwise.linear.problem import MAX_CELLS
from foldwise.linear.solvers.gram_coordinate_descent import GramCoordinateDescent
from foldwise.linear.solvers.hessians.base import HessianApproximation
from foldwise.linear.solvers.hessians.sparse_coordinate_descent import SparseCoordinateDescent
from foldwise.linear.solvers.objective import L1L2Objective

_SCREENING_RATIO = 0.85  # of |gradient| to the L1 weight, from which a term is a candidate
_MIN_ADDED_TERMS = 32
_SUBPROBLEM_TOLERANCE = 1e-6  # relative to the initial violation


class _WorkingSet:
    """The terms of one fit and one output, with their Gram matrix."""

    def __init__(self, hessian_weights: Array, theta_size: int) -> None:
        self.indices = np.empty(0, np.intp)  # into θ
        self.is_excluded = np.ones(theta_size, bool)
        self.subproblem = GramCoordinateDescent(np.empty((0, 0)))
        self._rows = np.flatnonzero(hessian_weights)
        self._root_weights = np.sqrt(hessian_weights[self._rows])
        self._columns = np.empty((0, len(self._rows)))  # standardized, times `_root_weights`

    def add_terms(self, indices: Array, columns: Array) -> None:
        start, stop = len(self.indices), len(self.indices) + len(indices)
        if stop > len(self._columns):
            capacity = min(len(self.is_excluded), stop + stop // 2 + _MIN_ADDED_TERMS)
            self.subproblem = self.subproblem.copy_with_capacity(capacity)
            padding = np.empty((capacity - start, len(self._rows)))
            self._columns = np.concatenate([self._columns[:start], padding])
        self._columns[start:stop] = columns[:, self._rows] * self._root_weights
        products, gram = self._columns[start:stop] @ self._columns[:stop].T, self.subproblem.gram
        gram[:stop, start:stop], gram[start:stop, :stop] = products.T, products
        self.indices, self.is_excluded[indices] = np.concatenate([self.indices, indices]), False


class WorkingSetHessian(HessianApproximation):
    """Delegates to `SparseCoordinateDescent` once a set would exceed its size limit."""

    name: SolverName = "working_set"

    def __init__(self, objective: L1L2Objective, null_theta: Array) -> None:
        problem, limit = objective.problem, objective.problem.options.max_working_set_size
        capacity = MAX_CELLS // null_theta[..., 0].size // (problem.features.row_count + limit)
        self._max_size = min(capacity, limit)
        self.is_exact = problem.family.is_least_squares
        self.refresh_cost = np.inf if self.is_exact else 4
        self._sets: dict[tuple[int, int], _WorkingSet] = {}  # by fit and output
        self._fallback: SparseCoordinateDescent | None = None
        self.recompute(objective, null_theta, np.ones(len(null_theta), bool))

    def recompute(self, objective: L1L2Objective, theta: Array, active_mask: Array) -> None:
        if self._fallback:
            return
        fits = np.flatnonzero(active_mask)
        all_weights = objective.compute_hessian_weights(theta, fits)
        for fit, by_output in zip(fits.tolist(), all_weights, strict=True):
            for output, weights in enumerate(by_output):
                self._sets[fit, output] = _WorkingSet(weights, theta.shape[2])

    def compute_step(
        self, objective: L1L2Objective, theta: Array, gradient: Array, active_mask: Array
    ) -> Array:
        if self._fallback:
            self._fallback.slow_step_count = self.slow_step_count
            return self._fallback.compute_step(objective, theta, gradient, active_mask)
        l2 = objective.alpha * objective.penalty.l2_weights[:, 0]
        l1 = objective.alpha * objective.penalty.l1_weights[:, 0]
        step, descent = np.zeros_like(theta), objective.penalty.project_onto_constraints(-gradient)

        def solve_subproblem(key: tuple[int, int]) -> bool:
            """Return False if the working set would exceed its limit."""
            fit, working_set = key[0], self._sets[key]
            added = select_new_terms(theta[key], descent[key], l1[fit], working_set.is_excluded)
            if len(added):
                if len(working_set.indices) + len(added) > self._max_size:
                    return False
                columns = objective.standardization.compute_columns(objective.problem, fit, added)
                working_set.add_terms(added, columns)
            indices = working_set.indices
            start, set_gradient, set_l1 = (
                theta[key][indices],
                gradient[key][indices],
                l1[fit, indices],
            )
            signs = objective.penalty.dense_signs[indices]
            violation = compute_l1_distance(start, set_gradient, set_l1, signs).max(initial=0)
            updated, tolerance = start.copy(), _SUBPROBLEM_TOLERANCE * violation
            working_set.subproblem.minimize(
                updated, set_gradient, l2[fit, indices], set_l1, signs, tolerance
            )
            step[key][indices] = updated - start
            return True

        keys = [key for key in self._sets if active_mask[key[0]]]
        if all(objective.operator.backend.thread_pool.map(solve_subproblem, keys)):
            return step
        self._fallback = fallback = SparseCoordinateDescent(objective, theta)
        self._sets, self.name, self.refresh_cost = {}, fallback.name, fallback.refresh_cost
        self.is_exact, self.final_tolerance = fallback.is_exact, fallback.final_tolerance
        return self.compute_step(objective, theta, gradient, active_mask)


def select_new_terms(theta: Array, gradient: Array, l1: Array, is_excluded: Array) -> Array:
    """Return the excluded terms that are nonzero or unpenalized, and the most violating others."""
    candidates = np.flatnonzero(
        ((abs(gradient) > _SCREENING_RATIO * l1) | (theta != 0)) & is_excluded
    )
    is_required = (theta[candidates] != 0) | (l1[candidates] == 0)
    ratios = abs(gradient[candidates]) / np.where(is_required, 1, l1[candidates])
    priorities = np.where(is_required, np.inf, ratios)
    if not (priorities > 1).any():
        return candidates[:0]
    count = int(is_required.sum()) + max(_MIN_ADDED_TERMS, int(np.count_nonzero(theta)) // 2)
    return np.sort(candidates[np.argsort(-priorities, kind="stable")[:count]])
