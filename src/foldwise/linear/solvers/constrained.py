"""Unpenalized fits with sign constraints."""

from dataclasses import replace

import numpy as np
from scipy.linalg import null_space

from foldwise.data.column import Array
from foldwise.linear.basis import OrthonormalBasis
from foldwise.linear.solvers.base import Solution, Solver

_ROUNDING = 1e-8  # of an entry of a unit vector in the null space


class ConstrainedSolver(Solver):
    """Gives the result of `solver` the least norm in aliased terms, as unconstrained fits have."""

    def __init__(self, solver: Solver, basis: OrthonormalBasis, signs: Array) -> None:
        self.operator, self._solver = solver.operator, solver
        self._standardization = basis.standardization
        # The aliased directions that change no constrained term.
        constrained = basis.null_space[:, signs != 0]
        combinations = null_space(np.where(abs(constrained) > _ROUNDING, constrained, 0).T)
        self._directions = combinations.T @ basis.null_space * (signs == 0)

    def solve(self, alpha: float = 0, final: bool = False) -> Solution:
        solution, standardization = self._solver.solve(0, final), self._standardization
        coefficients = solution.coefficients.copy()
        theta = coefficients[-1:] * np.r_[0, standardization.scale[0]]
        aliased_part = theta @ self._directions.T @ self._directions
        coefficients[-1:] -= standardization.to_coefficients(aliased_part)
        return replace(solution, coefficients=coefficients)
