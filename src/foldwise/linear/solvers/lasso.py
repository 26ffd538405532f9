"""Non-smooth penalties for least squares, from the moments alone."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.penalties import L1L2Penalty
from foldwise.linear.solvers.base import AlphaGrid, Solution, Solver, create_convergence_error
from foldwise.linear.solvers.gram_coordinate_descent import (
    PARALLEL_THRESHOLD,
    GramCoordinateDescent,
)
from foldwise.linear.solvers.moments import Moments

_FOLD_TOLERANCE, _FINAL_TOLERANCE = 1e-9, 1e-13  # relative to the target's scale
_MAX_TOLERANCE_PER_ALPHA = 1e-4  # or a tiny α would have no effect


class GramSolver[PenaltyType: L1L2Penalty](Solver):
    """Coordinate descent on each fit's Gram matrix, warm-started from the nearest larger α."""

    def __init__(self, moments: Moments, penalty: PenaltyType) -> None:
        self.operator, self._moments = moments.operator, moments
        self._penalty = penalty.bind(self.operator.problem, moments.standardization)
        self._thetas = {np.inf: np.zeros_like(moments.cross)}  # by α

    @abstractmethod
    def _minimize(self, alpha: float, theta: Array, gradient: Array, tolerances: Array) -> bool:
        """Move θ to the optimum in place. Return whether it meets (fits, outputs) `tolerances`."""

    def create_grid(self) -> AlphaGrid:
        if not self._penalty.has_alpha_max:
            return AlphaGrid.for_smooth_penalty(self._penalty, 1e-7, 1e-12, np.inf)
        return AlphaGrid.for_sparse_penalty(self._penalty, -self._moments.cross, np.inf)

    def solve(self, alpha: float, final: bool = False) -> Solution:
        moments = self._moments
        nearest_alpha = min(solved for solved in self._thetas if solved >= alpha)
        theta = self._thetas[nearest_alpha].copy()
        tolerances = moments.target_scales * (_FINAL_TOLERANCE if final else _FOLD_TOLERANCE)
        tolerances = np.minimum(tolerances, _MAX_TOLERANCE_PER_ALPHA * alpha or np.inf)
        gradient = theta @ moments.grams - moments.cross
        gradient += self._penalty.compute_smooth_gradient(theta, alpha)
        if not self._minimize(alpha, theta, gradient, tolerances):
            raise create_convergence_error(alpha)
        self._thetas[alpha] = theta
        return moments.create_solution(theta, alpha, "gram_coordinate_descent")

    def _solve_all[Key](self, solve_subproblem: Callable[[Key], bool], keys: Sequence[Key]) -> bool:
        is_parallel = self._moments.cross.shape[2] >= PARALLEL_THRESHOLD
        map_function = self.operator.backend.thread_pool.map if is_parallel else map
        return all(map_function(solve_subproblem, keys))


class LassoSolver(GramSolver[L1L2Penalty]):
    """The elastic net, with any sign constraints. Each fit and output is one subproblem."""

    @cached_property
    def _subproblems(self) -> dict[tuple[int, ...], GramCoordinateDescent]:
        keys = np.ndindex(self._moments.cross.shape[:2])
        return {key: GramCoordinateDescent(self._moments.grams[key[0]]) for key in keys}

    def _minimize(self, alpha: float, theta: Array, gradient: Array, tolerances: Array) -> bool:
        penalty = self._penalty
        l2, l1 = alpha * penalty.l2_weights[:, 0], alpha * penalty.l1_weights[:, 0]

        def solve_subproblem(key: tuple[int, ...]) -> bool:
            arguments = theta[key], gradient[key], l2[key[0]], l1[key[0]], penalty.dense_signs
            return self._subproblems[key].minimize(*arguments, tolerances[key])

        return self._solve_all(solve_subproblem, list(self._subproblems))
