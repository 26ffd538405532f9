"""Least squares and ridge regression: (gram + α·diag(l2_weights))·θ = cross."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, lapack

from foldwise.data.column import Array
from foldwise.linear.eigendecomposition import MAX_CONDITION
from foldwise.linear.penalties import Penalty
from foldwise.linear.solvers.base import AlphaGrid, Solution, Solver
from foldwise.linear.solvers.moments import Moments

_REFINEMENT_THRESHOLD = 1e4  # a condition number
_MAX_REFINEMENTS = 6
_EIGENDECOMPOSITION_COST = 20  # in Cholesky factorizations
_MIN_L2_WEIGHT = 1e-10  # regularizes aliased unpenalized terms; refinement removes its bias


class _InverseHessian(NamedTuple):
    multiply: Callable[[Array], Array]  # takes (outputs, 1 + terms)
    needs_refinement: bool


class RidgeSolver(Solver):
    """Solves directly from the moments. The penalty must be smooth."""

    def __init__(self, moments: Moments, penalty: Penalty) -> None:
        self.operator, self._moments = moments.operator, moments
        self._standardization = moments.standardization
        self.penalty = penalty.bind(self.operator.problem, self._standardization)
        self._gram_roots: dict[tuple[int, bool], Array] = {}  # by fit and `is_refined`
        self._solve_count = 0

    def create_grid(self) -> AlphaGrid:
        # A solve needs no pass, so the grid is long and has no early stop.
        return AlphaGrid.for_smooth_penalty(self.penalty, 1e-7, 1e-16, np.inf)

    def solve(self, alpha: float, final: bool = False) -> Solution:
        self._solve_count += 1
        inverses = [
            self._invert_by_cholesky(fit, alpha) or self._invert_by_eigendecomposition(fit, alpha)
            for fit in range(self.operator.problem.fit_count)
        ]
        theta = _apply_inverses(inverses, self._moments.cross)
        if final and inverses[-1].needs_refinement:
            theta = self._refine_iteratively(theta, alpha, inverses)
        return self._moments.create_solution(theta, alpha, "ridge")

    def _refine_iteratively(
        self, theta: Array, alpha: float, inverses: list[_InverseHessian]
    ) -> Array:
        """Recover the digits that the moments lost, by Newton steps on the rows' residuals."""
        previous_size, fits = np.inf, np.arange(len(theta))
        for _ in range(_MAX_REFINEMENTS):
            coefficients = self._standardization.to_coefficients(theta)
            gradient = self.operator.compute_loss_and_gradient(coefficients, fits).gradient
            gradient = self._standardization.transform_gradient(gradient)
            gradient += self.penalty.compute_smooth_gradient(theta, alpha)
            step = _apply_inverses(inverses, gradient)
            theta, step_size = theta - step, float(abs(step).max())
            if step_size <= 1e-12 * abs(theta).max() or step_size > previous_size / 2:
                break
            previous_size = step_size
        return theta

    def _invert_by_cholesky(self, fit: int, alpha: float) -> _InverseHessian | None:
        """Return None if it is ill conditioned, or a long path makes eigenvectors cheaper."""
        gram, l2_weights = self._moments.grams[fit], self.penalty.l2_weights[fit, 0]
        if self._solve_count > _EIGENDECOMPOSITION_COST and (l2_weights[1:] == 1).all():
            return None
        # Scaling to a unit diagonal keeps one term's large penalty out of the condition number.
        is_fixed = ~self._standardization.is_estimable[fit]
        scales = 1 / np.sqrt(gram.diagonal() + alpha * l2_weights + is_fixed)
        hessian = gram * scales
        hessian *= scales[:, None]
        hessian.flat[:: len(hessian) + 1] = 1
        norm = abs(hessian).sum(axis=0).max()
        factor, failed = lapack.dpotrf(hessian.T, lower=True, clean=False, overwrite_a=True)
        if failed or (inverse_condition := lapack.dpocon(factor, norm, "L")[0]) * MAX_CONDITION < 1:
            return None
        return _InverseHessian(
            lambda g: lapack.dpotrs(factor, (g * scales).T, lower=True)[0].T * scales,
            inverse_condition * _REFINEMENT_THRESHOLD < 1,
        )

    def _invert_by_eigendecomposition(self, fit: int, alpha: float) -> _InverseHessian:
        l2_weights = self.penalty.l2_weights[fit, 0]
        size, shift = len(l2_weights), alpha * l2_weights[1:].min()
        decomposition = self._moments.decompose_gram(fit, shift)
        values, vectors = decomposition.eigenvalues, decomposition.eigenvectors
        needs_refinement = decomposition.exceeds_condition(_REFINEMENT_THRESHOLD, shift)
        intercept = np.eye(1, size)  # with centered terms, θ₀ is independent and has Hessian 1
        if alpha == 0 or (l2_weights[1:] == 1).all():
            # Aliased directions get 0, which at α = 0 gives the minimum-norm solution.
            is_included = (values > 0) | (not decomposition.is_refined)
            inverse_values = 1 / np.where(is_included, values + alpha, np.inf)
            return _InverseHessian(
                lambda g: (g @ vectors.T * inverse_values) @ vectors + g * intercept,
                needs_refinement,
            )
        # A non-uniform penalty has other eigenvectors, so QR combines the two square roots.
        if (key := (fit, decomposition.is_refined)) not in self._gram_roots:
            root = np.vstack([intercept, np.sqrt(values)[:, None] * vectors])
            root = np.pad(root, [(0, size - len(root)), (0, 0)])
            self._gram_roots[key] = np.asfortranarray(np.linalg.qr(root, mode="r"))
        floor = _MIN_L2_WEIGHT * (1 - intercept[0]) * (not values.all())
        penalty_root = np.diag(np.sqrt(np.where(l2_weights > 0, alpha * l2_weights, floor)))
        factor = lapack.dtpqrt(size, min(size, 16), self._gram_roots[key], penalty_root)[0]
        return _InverseHessian(
            lambda g: cho_solve((factor, False), g.T, check_finite=False).T, needs_refinement
        )


def _apply_inverses(inverses: list[_InverseHessian], gradients: Array) -> Array:
    return np.array([inverse.multiply(g) for inverse, g in zip(inverses, gradients, strict=True)])
