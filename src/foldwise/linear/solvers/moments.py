"""The sufficient statistics of least squares. One pass serves every fold and every penalty."""

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.eigendecomposition import Eigendecomposition
from foldwise.linear.operators.base import DesignOperator
from foldwise.linear.options import SolverName
from foldwise.linear.solvers.base import Solution, check_target_squares
from foldwise.linear.standardization import Standardization

_ROUNDING = 1e-13  # relative to the target's mean square


class Moments:
    """A fit's loss is ½·θᵀ·gram·θ − crossᵀ·θ + constant."""

    grams: Array  # (fits, 1 + terms, 1 + terms)
    cross: Array  # (fits, outputs, 1 + terms)
    target_scales: Array  # (fits, outputs) root mean squares

    def __init__(self, operator: DesignOperator) -> None:
        self.operator, problem = operator, operator.problem
        size, fit_count = 1 + problem.term_count, problem.fit_count
        multipliers = [problem.train_multipliers, problem.valid_multipliers[problem.has_validation]]
        moments = operator.compute_fold_moments(np.concatenate(multipliers))
        train, self._valid_moments = moments[:fit_count], moments[fit_count:].copy()
        squares = train.diagonal(axis1=1, axis2=2)
        self.standardization = Standardization.from_moments(
            problem, train[:, 0, 1:size], squares[:, 1:size]
        )
        check_target_squares(squares)
        self.target_scales = np.sqrt(squares[:, size:])
        # Smaller errors are raised to this floor, so that rounding does not select α.
        self._min_squared_error = _ROUNDING * squares[-1, size:].sum()
        self.cross = self.standardization.transform_gradient(train[:, size:, :size])
        self.grams = np.empty((fit_count, size, size))
        for fit, gram in enumerate(self.grams):
            gram[:] = self.standardization[fit].transform_gram(train[fit, :size, :size])
        self._decompositions: dict[int, Eigendecomposition] = {}

    def decompose_gram(self, fit: int, shift: float = 0) -> Eigendecomposition:
        """Return a cached decomposition that is accurate enough to solve with gram + shift·I."""
        fit %= len(self.grams)
        decomposition = self._decompositions.get(fit) or Eigendecomposition.from_gram(
            self.grams[fit], self.standardization.is_estimable[fit]
        )
        if decomposition.is_ill_conditioned(shift):
            standardization = self.standardization[fit]
            decomposition = decomposition.refine_with_pass(self.operator, standardization, fit)
        self._decompositions[fit] = decomposition
        return decomposition

    def create_solution(self, theta: Array, alpha: float, solver_name: SolverName) -> Solution:
        problem, coefficients = self.operator.problem, self.standardization.to_coefficients(theta)
        losses = np.empty(0)
        if len(self._valid_moments):
            losses = self._compute_valid_losses(coefficients[problem.has_validation])
        coefficients[..., 0] += problem.target_center
        return Solution(alpha, coefficients, losses, self.standardization.std[-1], solver_name)

    def _compute_valid_losses(self, coefficients: Array) -> Array:
        """The residual is rᵀ·(1, terms, target), so its mean square is rᵀ·moments·r."""
        fold_count, output_count, size = coefficients.shape
        r = np.empty((fold_count, output_count, size + output_count))
        r[..., :size], r[..., size:] = coefficients, -np.eye(output_count)
        squared_errors = (r @ self._valid_moments * r).sum(axis=(1, 2))
        return np.maximum(squared_errors, self._min_squared_error) / 2
