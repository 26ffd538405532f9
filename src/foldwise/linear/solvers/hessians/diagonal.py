"""The diagonal of the Hessian, for too many terms to store a matrix."""

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.solvers.hessians.base import MIN_CURVATURE, HessianApproximation
from foldwise.linear.solvers.objective import L1L2Objective


class DiagonalHessian(HessianApproximation):
    """Exact in the intercept, and diagonal in the terms after centering by the Hessian weights."""

    name = "diagonal_hessian"
    is_truncated, final_tolerance = True, 1e-6

    def __init__(self, objective: L1L2Objective, null_theta: Array) -> None:
        """At the null model all rows have the same Fisher weight, so this needs no pass."""
        family = objective.problem.family
        self.refresh_cost = np.inf if family.is_least_squares else 2
        self._centers = np.zeros_like(null_theta)
        self._diagonal = objective.compute_null_weights(null_theta) + self._centers
        self._extra_alpha = _compute_extra_alpha(objective, self._diagonal)

    def recompute(self, objective: L1L2Objective, theta: Array, active_mask: Array) -> None:
        standardization = objective.standardization
        coefficients = standardization.to_coefficients(theta)
        sums = objective.operator.compute_hessian_diagonals(coefficients)
        first_row, diagonal = (array / objective.unit.value for array in sums)
        total_weights = np.maximum(first_row[..., :1], MIN_CURVATURE)
        means = first_row / total_weights * objective.problem.fit_intercept
        self._diagonal = diagonal - means * first_row
        self._diagonal[..., 1:] /= standardization.scale[:, None] ** 2
        self._centers = standardization.transform_gradient(means)
        self._centers[..., 0], self._diagonal[..., :1] = 0, total_weights
        self._extra_alpha = _compute_extra_alpha(objective, self._diagonal)

    def compute_step(
        self, objective: L1L2Objective, theta: Array, gradient: Array, active_mask: Array
    ) -> Array:
        l2 = (objective.alpha + self._extra_alpha) * objective.penalty.l2_weights
        curvatures = np.maximum(self._diagonal + l2, MIN_CURVATURE)
        step = (gradient[..., :1] * self._centers - gradient) / curvatures
        step[..., 0] -= np.vecdot(step, self._centers)
        return objective.project_onto_identifiable_subspace(step)


def _compute_extra_alpha(objective: L1L2Objective, diagonal: Array) -> Array | float:
    """Return the (fits, outputs, 1) α at which rows / 2 terms have more curvature than penalty.

    The rank of the Hessian is at most the row count. Scaling the other terms as the penalty does
    keeps the steps out of its null space, from which a small α would return them only slowly.
    """
    excess_count = diagonal.shape[2] - objective.problem.row_count // 2
    if excess_count <= 1:
        return 0.0
    l2_weights = np.maximum(objective.penalty.l2_weights, MIN_CURVATURE)
    ratios = diagonal * objective.standardization.is_estimable[:, None] / l2_weights
    return np.partition(ratios, excess_count - 1)[..., excess_count - 1, None]
