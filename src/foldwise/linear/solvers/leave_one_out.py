"""Leave-one-out for ridge regression: held-out residual = residual / (1 − leverage).

The penalty uses the standardization of all rows, unlike that of other folds.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from foldwise.data.column import Array
from foldwise.data.folds import Folds, OutOfFoldScores
from foldwise.linear.penalties import Penalty
from foldwise.linear.solvers.base import AlphaGrid, Solution, Solver
from foldwise.linear.solvers.eigenbasis import Eigenbasis, GramEigenbasis, KernelEigenbasis
from foldwise.linear.solvers.moments import Moments
from foldwise.linear.solvers.ridge import RidgeSolver
from foldwise.linear.standardization import Standardization

_MIN_LEVERAGE_GAP = 1e-12  # 1 − leverage, below which the held-out residual is undefined
_MAX_KERNEL_WEIGHT_RATIO = 1e4  # of two terms' penalties, up to which a kernel is accurate
_PREFETCH_RATIO = 100  # the range of α that is precomputed when the grid extends


class LeaveOneOutSolver(Solver):
    """One pass over the rows serves all α that are given to `precompute`."""

    def __init__(
        self,
        full_solver: Solver,
        penalty: Penalty,
        folds: Folds,
        basis: Eigenbasis,
        min_alpha: float,
    ) -> None:
        """`full_solver` fits all rows, and `penalty` is bound."""
        self.operator, self._full_solver, self._basis = full_solver.operator, full_solver, basis
        self._penalty, self._folds, self._min_alpha = penalty, folds, min_alpha
        problem = self.operator.problem
        self._weights = problem.weights / problem.weights.sum()
        self._has_equal_weights = problem.weights.min() == problem.weights.max()
        self._target_mean = problem.centered_target @ self._weights * problem.fit_intercept
        self._solutions: dict[float, Solution] = {}

    @classmethod
    def for_tall_design(cls, moments: Moments, penalty: Penalty, folds: Folds) -> Self:
        ridge = RidgeSolver(moments, penalty)
        basis = GramEigenbasis.from_moments(moments, ridge.penalty.l2_weights[0, 0])
        return cls(ridge, ridge.penalty, folds, basis, 1e-16)

    @classmethod
    def for_wide_design(
        cls, full_solver: Solver, standardization: Standardization, penalty: Penalty, folds: Folds
    ) -> Self:
        penalty = penalty.bind(full_solver.operator.problem, standardization)
        l2_weights = penalty.l2_weights[0, 0]
        uses_kernel = l2_weights.max() < _MAX_KERNEL_WEIGHT_RATIO * l2_weights[1:].min()
        create_basis = KernelEigenbasis if uses_kernel else GramEigenbasis.from_rows
        basis = create_basis(full_solver.operator, standardization, l2_weights)
        return cls(full_solver, penalty, folds, basis, 1e-7)

    def create_grid(self) -> AlphaGrid:
        return AlphaGrid.for_smooth_penalty(self._penalty, 1e-7, self._min_alpha, np.inf)

    def precompute(self, alphas: Sequence[float]) -> None:
        if not (alphas := sorted(set(alphas) - self._solutions.keys())):
            return
        basis, losses = self._basis, np.empty((len(alphas), len(self._weights)))

        def store_losses(rows: slice, residuals: Array) -> None:
            losses[:, rows] = np.einsum("aor,aor->ar", residuals, residuals) / 2

        self._visit_residuals(alphas, store_losses)
        beta = basis.cross * self._invert_hessian(np.array(alphas))[:, None]
        coefficients = basis.to_coefficients(np.concatenate(beta)).reshape(*beta.shape[:2], -1)
        coefficients[..., 0] += self._target_mean + self.operator.problem.target_center
        fold_losses = losses if self._has_equal_weights else losses[:, self._weights > 0]
        for index, alpha in enumerate(alphas):
            self._solutions[alpha] = Solution(
                alpha,
                coefficients[index, None],
                fold_losses[index],
                basis.term_stds,
                "leave_one_out",
            )

    def solve(self, alpha: float, final: bool = False) -> Solution:
        if alpha not in self._solutions:
            ends = alpha * _PREFETCH_RATIO, alpha / _PREFETCH_RATIO
            self.precompute([alpha, *(self.create_grid().list_alphas(*ends) if alpha else [])])
        solution = self._solutions[alpha]
        if final and not (alpha and self._basis.is_precise):
            return replace(self._full_solver.solve(alpha, final), fold_losses=solution.fold_losses)
        return solution

    def compute_held_out(self, solutions: Sequence[Solution]) -> list[OutOfFoldScores]:
        target = self.operator.problem.target
        all_scores = np.empty((len(solutions), *target.shape))

        def store_scores(rows: slice, residuals: Array) -> None:
            all_scores[..., rows] = target[:, rows] - residuals

        self._visit_residuals([solution.alpha for solution in solutions], store_scores)
        return [OutOfFoldScores(*self._folds.entries, scores) for scores in all_scores]

    def _invert_hessian(self, alphas: Array) -> Array:
        """Return the (alphas, size) diagonal of the inverse Hessian in the eigenbasis."""
        return 1 / (self._basis.eigenvalues + alphas[:, None] * self._basis.is_penalized)

    def _visit_residuals(
        self, alphas: Sequence[float], visitor: Callable[[slice, Array], None]
    ) -> None:
        """Call visitor(rows, (alphas, outputs, rows) held-out residuals) for each chunk of rows.

        Without a row the weights sum to 1 − its weight, so α is multiplied by that.
        """
        problem, cross = self.operator.problem, self._basis.cross
        inverse_hessians = self._invert_hessian(np.multiply(alphas, 1 - self._weights[0]))
        beta = np.concatenate(cross * inverse_hessians[:, None])

        def visit_chunk(rows: slice, z: Array) -> None:
            weights = self._weights[rows]
            if self._has_equal_weights:
                fitted = (beta @ z).reshape(len(alphas), len(cross), -1)
                quadratic_forms, weights = inverse_hessians @ z**2, weights[0]
            else:
                fitted = np.empty((len(alphas), len(cross), len(weights)))
                quadratic_forms = np.empty((len(alphas), len(weights)))
                for index, alpha in enumerate(alphas):
                    solved = z * self._invert_hessian(alpha * (1 - weights)).T
                    fitted[index] = cross @ solved
                    quadratic_forms[index] = np.einsum("kr,kr->r", solved, z)
            gaps = 1 - weights * (problem.fit_intercept + quadratic_forms)  # 1 − leverage
            if gaps.min() <= _MIN_LEVERAGE_GAP:
                gaps[gaps <= _MIN_LEVERAGE_GAP] = np.nan
            target = problem.centered_target[:, rows] - self._target_mean[:, None]
            residuals = np.subtract(target, fitted, out=fitted)
            visitor(rows, np.divide(residuals, gaps[:, None], out=residuals))

        self._basis.visit_chunks(visit_chunk)
