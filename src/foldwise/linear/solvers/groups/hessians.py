"""The proximal Newton step of the group lasso, for L-BFGS."""

from typing import Any

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.penalties import GroupLasso
from foldwise.linear.solvers.gram_coordinate_descent import PARALLEL_THRESHOLD
from foldwise.linear.solvers.groups.columns import ColumnStore
from foldwise.linear.solvers.groups.quadratic import BlockHessian
from foldwise.linear.solvers.groups.subproblem import minimize_subproblem
from foldwise.linear.solvers.hessians.base import MIN_CURVATURE, HessianApproximation
from foldwise.linear.solvers.hessians.subsampled import SubsampledHessian
from foldwise.linear.solvers.hessians.working_set import select_new_terms
from foldwise.linear.solvers.objective import L1L2Objective, compute_dots

_SUBPROBLEM_TOLERANCE = 0.1  # relative to the norm of the initial violations
_BOUND_MARGIN = 3  # the bound includes the error that is orthogonal to the columns
_DAMPING = 1e-11  # relative to the diagonal, as a sample's Gram matrix may be singular


class GroupGramHessian(SubsampledHessian):
    """For few terms: block coordinate descent on the Gram matrices that all fits share."""

    def compute_step(
        self, objective: L1L2Objective, theta: Array, gradient: Array, active_mask: Array
    ) -> Array:
        penalty, updated = _get_penalty(objective), theta.copy()
        tolerances = _compute_tolerances(objective, theta, gradient)

        def solve_subproblem(fit: int) -> None:
            terms = np.flatnonzero(objective.standardization.is_estimable[fit])
            state = updated[fit], gradient[fit], tolerances[fit]
            minimize_subproblem(self._hessian, penalty, objective.alpha, fit, terms, *state)

        is_parallel = theta[0].size >= PARALLEL_THRESHOLD
        map_function = objective.operator.backend.thread_pool.map if is_parallel else map
        list(map_function(solve_subproblem, np.flatnonzero(active_mask).tolist()))
        return updated - theta

    def _set_blocks(self, *arguments: Any, **options: Any) -> None:
        super()._set_blocks(*arguments, **options)
        grams = np.stack([block.matrix for block in self._blocks])
        diagonals = np.einsum("kii->ki", grams)
        diagonals += _DAMPING * diagonals + MIN_CURVATURE
        self._hessian = BlockHessian.from_grams(grams)


class GroupColumnHessian(HessianApproximation):
    """For many terms: block coordinate descent on the columns of a working set of groups.

    Every pass checks the optimality conditions of all groups in float64. So no group is missed, and
    the precision of the columns does not limit that of the optimum.
    """

    name = "block_coordinate_descent"
    refresh_cost = np.inf

    def __init__(self, objective: L1L2Objective, null_theta: Array) -> None:
        problem = objective.problem
        self.is_exact = not problem.family.is_shift_invariant
        self.mean_curvatures = np.ones(len(null_theta))  # of each fit's loss, at its last step
        self._store = ColumnStore(objective.operator, objective.standardization)

    def recompute(self, objective: L1L2Objective, theta: Array, active_mask: Array) -> None:
        """Nothing is stored: each step uses the Hessian weights at its own θ."""

    def compute_step(
        self, objective: L1L2Objective, theta: Array, gradient: Array, active_mask: Array
    ) -> Array:
        tolerances = _compute_tolerances(objective, theta, gradient)
        arguments = objective, theta, gradient, theta, active_mask, tolerances
        return self.minimize_on_working_sets(*arguments, max_steps=1) - theta

    def minimize_on_working_sets(
        self, objective: L1L2Objective, theta: Array, gradient: Array, start: Array,
        active_mask: Array, tolerances: Array, max_steps: int,
    ) -> Array:  # fmt: skip
        """Return the result of Newton steps from `start`, which is 0 wherever θ is.

        They need no pass, as they update the `gradient` at θ. They stop once √(gᵀH⁻¹g) is within
        the (fits,) `tolerances`.
        """
        problem, penalty, updated = objective.problem, _get_penalty(objective), start.copy()
        family, target = problem.family, problem.centered_target
        working_sets = _select_working_sets(objective, theta, gradient)
        self._store.load_terms(working_sets[active_mask, 1:].any(axis=0))

        @np.errstate(over="ignore", invalid="ignore")  # the caller rejects such a result
        def minimize_fit(fit: int) -> None:
            terms, x, previous_error = np.flatnonzero(working_sets[fit]), updated[fit], np.inf
            columns = self._store.select_terms(fit, terms)
            multipliers = problem.train_multipliers[fit, None] / objective.unit.value
            row_weights = problem.compute_row_weights(multipliers)[0]
            initial_scores, scores = columns.compute_scores(theta[fit]), columns.compute_scores(x)
            initial_derivatives = family.compute_gradient(initial_scores, target)
            derivatives = family.compute_gradient(scores, target)
            for _ in range(max_steps):
                curvatures = family.compute_hessian_weights(scores, target)
                weights, changes = row_weights * curvatures, derivatives - initial_derivatives
                self.mean_curvatures[fit] = weights.sum() / len(x) + MIN_CURVATURE
                hessian, means, totals = columns.create_hessian(weights)
                g, previous = gradient[fit].copy(), x[:, terms]
                g[:, 0] += np.vecdot(row_weights, changes)
                g[:, terms] += columns.multiply_transposed(row_weights * changes) - g[:, :1] * means
                state = x, g, tolerances[fit]
                minimize_subproblem(hessian, penalty, objective.alpha, fit, terms, *state)
                x[:, :1] -= g[:, :1] / totals + np.vecdot(x[:, terms] - previous, means)[:, None]
                if family.is_least_squares:
                    break
                # The quadratic model's error in the rows' derivatives bounds √(gᵀH⁻¹g).
                new_scores = columns.compute_scores(x)
                predicted = derivatives + curvatures * (new_scores - scores)
                scores, derivatives = new_scores, family.compute_gradient(new_scores, target)
                squares = (derivatives - predicted) ** 2 / (curvatures + MIN_CURVATURE)
                error = np.sqrt((row_weights * squares).sum())
                if not _BOUND_MARGIN * tolerances[fit] < error < previous_error:
                    break
                previous_error = error

        fits = np.flatnonzero(active_mask).tolist()
        objective.operator.backend.thread_pool.map(minimize_fit, fits)
        return np.where(active_mask[:, None, None], updated, theta)


def _get_penalty(objective: L1L2Objective) -> GroupLasso:
    assert isinstance(objective.penalty, GroupLasso)
    return objective.penalty


def _compute_tolerances(objective: L1L2Objective, theta: Array, gradient: Array) -> Array:
    distances = objective.penalty.compute_subdifferential_distance(theta, gradient, objective.alpha)
    return _SUBPROBLEM_TOLERANCE * np.sqrt(compute_dots(distances, distances))


def _select_working_sets(objective: L1L2Objective, theta: Array, gradient: Array) -> Array:
    """Return a (fits, 1 + terms) mask of the nonzero, unpenalized and most violating groups."""
    penalty, alpha = _get_penalty(objective), objective.alpha
    first_terms = penalty.first_terms
    norms = penalty.compute_norms(theta)[:, 0]
    dual_norms = penalty.compute_dual_norms(gradient, alpha)[:, 0]
    is_penalized = penalty.group_weights[:, 0, first_terms] > 0
    is_selected, is_candidate = ~is_penalized, np.ones(len(first_terms), bool)
    for fit, mask in enumerate(is_selected):
        thresholds = alpha * is_penalized[fit]
        mask[select_new_terms(norms[fit], dual_norms[fit], thresholds, is_candidate)] = True
    working_sets = is_selected.take(penalty.groups, axis=1) & objective.standardization.is_estimable
    working_sets[:, 0] = False
    return working_sets
