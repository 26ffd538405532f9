"""The group lasso for least squares, from the moments alone."""

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.penalties import GroupLasso
from foldwise.linear.solvers.groups.quadratic import BlockHessian
from foldwise.linear.solvers.groups.subproblem import minimize_subproblem
from foldwise.linear.solvers.lasso import GramSolver


class GroupLassoSolver(GramSolver[GroupLasso]):
    """Each fit is one subproblem, as a group spans the outputs."""

    def _minimize(self, alpha: float, theta: Array, gradient: Array, tolerances: Array) -> bool:
        def solve_subproblem(fit: int) -> bool:
            hessian = BlockHessian.from_grams(self._moments.grams[fit, None])
            terms = np.flatnonzero(self._moments.standardization.is_estimable[fit])
            state = theta[fit], gradient[fit], tolerances[fit].max()
            return minimize_subproblem(hessian, self._penalty, alpha, fit, terms, *state)

        return self._solve_all(solve_subproblem, range(len(theta)))
