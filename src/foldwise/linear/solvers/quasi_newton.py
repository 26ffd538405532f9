"""Any family with an L1 and L2 penalty, by preconditioned L-BFGS along a path of α."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.penalties import L1L2Penalty
from foldwise.linear.solvers.base import Solution
from foldwise.linear.solvers.hessians.base import HessianApproximation
from foldwise.linear.solvers.iterative import IterativeSolver, NullModel
from foldwise.linear.solvers.lbfgs import minimize_lbfgs
from foldwise.linear.solvers.objective import L1L2Objective, Point, compute_max_norms

_FOLD_TOLERANCE, _INTERMEDIATE_TOLERANCE = 3e-5, 1e-1
_HISTORY_LENGTH = 6  # optima that are kept, with their gradients, for `extrapolate_path`
_MAX_ALPHA_RATIO = 8  # between consecutive solves, for an L1 penalty with more terms than rows

type HessianFactory = Callable[[L1L2Objective, Array], HessianApproximation]


class ProximalQuasiNewtonSolver(IterativeSolver[L1L2Penalty]):
    """`create_hessian(objective, null θ)` gives the preconditioner that all α share."""

    def __init__(
        self, null_model: NullModel, penalty: L1L2Penalty, create_hessian: HessianFactory
    ) -> None:
        super().__init__(null_model, penalty)
        self._create_hessian = create_hessian
        self._history = {np.inf: self._null_point}  # the latest optima, by α

    @cached_property
    def _hessian(self) -> HessianApproximation:
        return self._create_hessian(self._create_objective(0), self._null_point.theta)

    def solve(self, alpha: float, final: bool = False) -> Solution:
        problem, penalty = self.operator.problem, self._penalty
        if not penalty.is_smooth and problem.term_count > problem.row_count:
            # From a distant start, the first steps would add many terms that must leave again.
            intermediate = self._find_warm_alpha(alpha)
            intermediate = intermediate or penalty.compute_alpha_max(self._null_point.gradient)
            while (intermediate := intermediate / _MAX_ALPHA_RATIO) > alpha:
                self._minimize_objective(
                    self._create_objective(intermediate), _INTERMEDIATE_TOLERANCE
                )
        tolerances = self._create_tolerances(self._hessian.final_tolerance if final else None)
        point, converged = self._minimize_objective(self._create_objective(alpha), tolerances)
        return self._create_solution(alpha, point, converged, self._hessian.name)

    def _create_tolerances(self, final_tolerance: float | None) -> Array:
        """Return (fits,) tolerances. `final_tolerance` applies to the fit on all rows."""
        tolerances = np.full(self.operator.problem.fit_count, _FOLD_TOLERANCE)
        tolerances[-1] = final_tolerance or _FOLD_TOLERANCE
        return tolerances

    # With an unbounded mean, a trial step may overflow. Its value is then not lower.
    @np.errstate(over="ignore", invalid="ignore")
    def _minimize_objective(
        self, objective: L1L2Objective, tolerance: float | Array
    ) -> tuple[Point, bool]:
        point, converged = self._hessian.solve_directly(objective, tolerance)
        if point is None or not converged:
            path = self._list_warm_points(objective)
            if point is not None:
                path = [objective.select_lower_point(path[0], point)]
            point, converged = minimize_lbfgs(objective, path, self._hessian, tolerance)
        if np.isnan(point.valid_loss).any():
            # An exact line search interpolates the loss and gradient, so a pass must confirm them.
            interpolated, point = point, objective.evaluate(point.theta)
            drift = (point.gradient - interpolated.gradient) / objective.gradient_scales[:, None]
            converged &= bool((compute_max_norms(drift) <= tolerance).all())
        if converged:
            self._store_optimum(objective.alpha, point)
        return point, converged

    def _store_optimum(self, alpha: float, point: Point) -> None:
        self._thetas[alpha] = point.theta
        self._history = dict([*self._history.items(), (alpha, point)][-_HISTORY_LENGTH:])

    def _list_warm_points(self, objective: L1L2Objective) -> list[Point]:
        """Return the stored optima from `objective.alpha` upward, nearest first."""
        if (warm_alpha := self._find_warm_alpha(objective.alpha)) is None:
            return [self._hessian.compute_initial_point(objective, self._null_point)]
        if warm_alpha not in self._history:
            return [objective.evaluate(self._thetas[warm_alpha])]
        return [self._history[alpha] for alpha in sorted(self._history) if alpha >= warm_alpha]
