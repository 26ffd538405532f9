"""Any family with any penalty, by accelerated proximal gradient descent (FISTA).

It uses only the `Penalty` interface. A penalty of the form `L1L2Penalty` has faster solvers.
"""

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.penalties import Penalty
from foldwise.linear.solvers.base import Solution
from foldwise.linear.solvers.iterative import FINAL_TOLERANCE, IterativeSolver
from foldwise.linear.solvers.objective import Objective, Point, compute_dots

_FOLD_TOLERANCE = 1e-6
_STEP_GROWTH, _STEP_SHRINKAGE = 1.05, 0.5


class ProximalGradientSolver(IterativeSolver[Penalty]):
    def solve(self, alpha: float, final: bool = False) -> Solution:
        tolerances = np.full(self.operator.problem.fit_count, _FOLD_TOLERANCE)
        tolerances[-1] = FINAL_TOLERANCE if final else _FOLD_TOLERANCE
        objective = self._create_objective(alpha)
        point, converged = _minimize_fista(objective, self._get_warm_start(alpha), tolerances)
        if converged:
            self._thetas[alpha] = point.theta
        return self._create_solution(alpha, point, converged, "proximal_gradient")


@np.errstate(over="ignore", invalid="ignore")  # a step that overflows is rejected
def _minimize_fista(
    objective: Objective[Penalty], theta: Array, tolerances: Array
) -> tuple[Point, bool]:
    """Return each fit's optimum, and whether every violation is within its tolerance."""
    point = extrapolated = objective.evaluate(theta)
    step_sizes, momentum_ages = np.ones(len(theta)), np.zeros(len(theta))
    for _ in range(objective.problem.options.max_iterations):
        violation = objective.compute_violation(point.theta, objective.compute_gradient(point))
        if not (active := ~(violation <= tolerances)).any():
            return point, True
        gradient, sizes = objective.compute_gradient(extrapolated), step_sizes[:, None, None]
        gradient_step_theta = extrapolated.theta - sizes * gradient
        trial = objective.evaluate(
            objective.penalty.apply_prox(gradient_step_theta, objective.alpha * sizes), active
        )
        # By convexity this implies the usual quadratic bound, without subtracting two losses.
        step = trial.theta - extrapolated.theta
        curvature = compute_dots(objective.compute_gradient(trial) - gradient, step)
        accepted = active & np.isfinite(curvature)
        accepted &= 2 * step_sizes * curvature <= compute_dots(step, step)
        step_sizes = step_sizes * np.where(accepted, _STEP_GROWTH, _STEP_SHRINKAGE)
        if not accepted.any():
            continue
        # The momentum restarts when the step opposes it (O'Donoghue and Candès).
        velocity = trial.theta - point.theta
        new_ages = (momentum_ages + 1) * (compute_dots(step, velocity) >= 0)
        momentum_ages = np.where(accepted, new_ages, momentum_ages)
        momentum = (momentum_ages / (momentum_ages + 3))[:, None, None]
        point = point.replace_fits(trial, accepted)
        momentum_point = objective.evaluate(point.theta + momentum * velocity, accepted)
        momentum_point = point.replace_fits(momentum_point, np.isfinite(momentum_point.train_loss))
        extrapolated = extrapolated.replace_fits(momentum_point, accepted)
    return point, False
