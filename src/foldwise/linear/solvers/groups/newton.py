"""The group lasso for any family and many terms, by proximal Newton steps."""

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.penalties import GroupLasso
from foldwise.linear.solvers.extrapolation import extrapolate_thetas
from foldwise.linear.solvers.groups.hessians import GroupColumnHessian
from foldwise.linear.solvers.iterative import NullModel
from foldwise.linear.solvers.objective import L1L2Objective, Point, compute_dots, compute_max_norms
from foldwise.linear.solvers.quasi_newton import ProximalQuasiNewtonSolver

_MAX_ITERATIONS, _MAX_NEWTON_STEPS = 30, 10
_MIN_CONTRACTION = 1e-3  # of the error, by one subproblem
_ROUNDING = 1e-13
_DIAGONAL_MARGIN = 5  # the diagonal of H overstates an error that is shared by correlated terms


class GroupNewtonSolver(ProximalQuasiNewtonSolver):
    """Solves each fit on its working set, and checks the result with one pass.

    The steps are undamped. If they fail, L-BFGS takes over, which needs a pass for each step.
    """

    _hessian: GroupColumnHessian

    def __init__(self, null_model: NullModel, penalty: GroupLasso) -> None:
        super().__init__(null_model, penalty, GroupColumnHessian)

    @np.errstate(over="ignore", invalid="ignore")
    def _minimize_objective(
        self, objective: L1L2Objective, tolerance: float | Array
    ) -> tuple[Point, bool]:
        if not self._hessian.is_exact:
            return super()._minimize_objective(objective, tolerance)
        point = self._list_warm_points(objective)[0]
        start = extrapolate_thetas(self._thetas, objective.alpha, self._penalty)
        value, active = objective.compute_value(point), np.ones(len(point.theta), bool)
        for _ in range(min(_MAX_ITERATIONS, objective.problem.options.max_iterations)):
            gradient = objective.compute_gradient(point)
            # The limit of √(gᵀH⁻¹g), as in `minimize_lbfgs`.
            tolerances = limits = tolerance * np.sqrt(objective.compute_tolerance_scale(value))
            if start is None:
                violations, errors = self._measure_errors(objective, point.theta, gradient)
                active = ~((violations <= tolerance) & (errors <= _DIAGONAL_MARGIN * limits))
                if not active.any():
                    self._store_optimum(objective.alpha, point)
                    return point, True
                # The working sets may still be far from the optimum's support.
                start, tolerances = point.theta, np.maximum(limits / 4, _MIN_CONTRACTION * errors)
            theta = self._hessian.minimize_on_working_sets(
                objective, point.theta, gradient, start, active, tolerances, _MAX_NEWTON_STEPS
            )
            trial, start = objective.evaluate(theta, active), None
            new_value = np.where(active, objective.compute_value(trial), value)
            if not (new_value <= value + _ROUNDING * (objective.loss_scale + value)).all():
                break
            point, value = point.replace_fits(trial, active), new_value
        return super()._minimize_objective(objective, tolerance)

    def _measure_errors(
        self, objective: L1L2Objective, theta: Array, gradient: Array
    ) -> tuple[Array, Array]:
        """Return each fit's largest violation, and √(gᵀH⁻¹g) for a diagonal H."""
        distances = self._penalty.compute_subdifferential_distance(theta, gradient, objective.alpha)
        squares = compute_dots(distances, distances) / self._hessian.mean_curvatures
        return compute_max_norms(distances / objective.gradient_scales[:, None]), np.sqrt(squares)
