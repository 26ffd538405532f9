"""Firth's fit: the minimum of loss − ½·log det(information), which is always finite.

The second term, the penalty, is minus the logarithm of Jeffreys' prior. Its Hessian would cost far
more than the information does, so a secant update approximates it.
"""

from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import lapack

from foldwise.data.column import Array
from foldwise.errors import FitError
from foldwise.linear.basis import OrthonormalBasis, compute_inverse_cholesky
from foldwise.linear.likelihood import NegativeLogLikelihood
from foldwise.linear.solvers.base import Solution
from foldwise.linear.solvers.maximum_likelihood import (
    STEP_TOLERANCE,
    UnpenalizedSolver,
    compute_norm,
    minimize_on_basis,
)
from foldwise.losses import ScoreHessian

_MAX_EVALUATIONS = 5000
_ROUNDING = 1e-13
_SHORT_STEP_NORM, _MAX_STEP_NORM = 0.1, 5  # root mean square log odds
# The initial point is a ridge fit that shrinks about as much as the prior does.
_INITIAL_RIDGE_PER_TERM, _INITIAL_TOLERANCE = 0.05, 0.07


class FirthSolver(UnpenalizedSolver):
    def solve(self, alpha: float = 0, final: bool = False) -> Solution:
        return self._solution

    @cached_property
    def _solution(self) -> Solution:
        folds = range(self.operator.problem.fit_count - 1)
        by_fold = [_fit_firth(OrthonormalBasis.from_operator(self.operator, f)) for f in folds]
        return self._create_solution(np.array([*by_fold, _fit_firth(self.basis)]), "firth")


class _FirthPoint:
    """The objective at a flat β. If the information is singular, `whitening` is None."""

    def __init__(
        self, likelihood: NegativeLogLikelihood, basis: OrthonormalBasis, beta: Array
    ) -> None:
        self._likelihood, self.beta = likelihood, beta
        self._scores = likelihood.compute_scores(beta.reshape(likelihood.equation_count, -1))
        row_gradient, row_hessian = likelihood.compute_row_derivatives(self._scores)
        self.information = likelihood.sum_hessian(row_hessian)
        self.whitening = compute_inverse_cholesky(self.information)
        if self.whitening is not None:
            loss_gradient, self.penalty_gradient = _compute_gradients(
                basis, row_gradient, row_hessian, self.whitening
            )
            self.gradient = loss_gradient + self.penalty_gradient

    @cached_property
    def value(self) -> float:
        assert self.whitening is not None
        loss = self._likelihood.compute_loss(self._scores)
        return float(loss + np.log(self.whitening.diagonal()).sum())

    def is_improvement(self, previous: Self, step: Array, step_norm: float) -> bool:
        if self.whitening is None:
            return False
        # On a short step the directional derivatives show a decrease that rounding may hide.
        if (
            step_norm < _SHORT_STEP_NORM
            and abs(self.gradient @ step) <= -previous.gradient @ step / 2
        ):
            return True
        rounding = _ROUNDING * (abs(previous.value) + self._likelihood.total_weight)
        return self.value <= previous.value + rounding


def _fit_firth(basis: OrthonormalBasis) -> Array:
    """Return (outputs, 1 + terms) coefficients."""
    likelihood = NegativeLogLikelihood.from_basis(basis)
    beta = np.zeros((likelihood.equation_count, basis.size))
    if basis.size:
        beta = _minimize_firth(likelihood, basis).reshape(beta.shape)
    return likelihood.to_outputs(beta @ basis.transform)


def _minimize_firth(likelihood: NegativeLogLikelihood, basis: OrthonormalBasis) -> Array:
    """Return the flat optimal β, by quasi-Newton steps with step halving."""
    ridge = _INITIAL_RIDGE_PER_TERM * basis.size
    start = minimize_on_basis(likelihood, basis, ridge, _INITIAL_TOLERANCE)
    point = start and _FirthPoint(likelihood, basis, (start.beta + start.step).ravel())
    if not point or point.whitening is None:
        point = _FirthPoint(likelihood, basis, np.zeros(likelihood.equation_count * basis.size))
    penalty_hessian, step = np.zeros_like(point.information), None
    for _ in range(_MAX_EVALUATIONS):
        if step is None:
            step, beta_norm = _compute_step(point, penalty_hessian), compute_norm(point.beta)
            if (step_norm := compute_norm(step)) <= STEP_TOLERANCE * (1 + beta_norm):
                return point.beta + step
            if step_norm > (max_norm := max(_MAX_STEP_NORM, beta_norm / 2)):
                step, step_norm = step * (max_norm / step_norm), max_norm
        trial = _FirthPoint(likelihood, basis, point.beta + step)
        if trial.is_improvement(point, step, step_norm):
            penalty_change = trial.penalty_gradient - point.penalty_gradient
            _update_secant(penalty_hessian, step, penalty_change, trial.gradient - point.gradient)
            point, step = trial, None
        else:
            step, step_norm = step / 2, step_norm / 2
    raise FitError("The fit with firth=True did not converge. Use fewer columns, or alpha > 0.")


def _compute_step(point: _FirthPoint, penalty_hessian: Array) -> Array:
    """Return the Newton step. Reset `penalty_hessian` to 0 if it makes the Hessian indefinite."""
    hessian = point.information + penalty_hessian
    _, step, failed = lapack.dposv(hessian.T, -point.gradient, lower=True)
    if not failed:
        return step
    assert point.whitening is not None
    penalty_hessian[:] = 0
    return -(point.whitening @ point.gradient @ point.whitening)


def _update_secant(hessian: Array, step: Array, change: Array, total_change: Array) -> None:
    """Make hessian·step = change in place, by the least-change update of Dennis, Gay and Welsch."""
    if (curvature := total_change @ step) > 0:
        direction, residual = total_change / curvature, change - hessian @ step
        half_update = (residual - (residual @ step / 2) * direction)[:, None] * direction
        hessian += half_update
        hessian += half_update.T


def _compute_gradients(
    basis: OrthonormalBasis, row_gradient: Array, row_hessian: ScoreHessian, whitening: Array
) -> Array:
    """Return the gradients of the loss and of the penalty, of shape (2, equations·size).

    With u = whitening·z for each class, the covariance of two log odds of a row is u·u′.
    """
    count, size, weights = len(row_gradient), basis.size, basis.weights

    def sum_binary(rows: slice, u: Array) -> Array:
        """Return Σ u·(p − y) and Σ u·leverage·(p − ½)."""
        residuals = row_gradient[0, rows]
        leverages = np.einsum("jr,jr->r", u, u) * row_hessian.diagonal[0, rows]
        by_row = np.array([residuals, leverages * (residuals + (basis.target[0, rows] - 0.5))])
        return (by_row * weights[rows]) @ u.T

    def sum_multinomial(rows: slice, u: Array) -> Array:
        p, u = row_hessian.diagonal[:, rows], u.reshape(count, count * size, -1)
        # Each log odds' variance, minus twice its covariance with Σ p·u.
        mean = np.einsum("ajr,ar->jr", u, p)
        variances = np.einsum("ajr,ajr->ar", u, u) - 2 * np.einsum("ajr,jr->ar", u, mean)
        by_row = np.array(
            [row_gradient[:, rows], p * ((p * variances).sum(axis=0) - variances) / 2]
        )
        return ((by_row * weights[rows]).swapaxes(0, 1) @ u.mT).sum(axis=0)

    if count == 1:
        sums = basis.sum_over_chunks(sum_binary, whitening)
    else:
        by_class = whitening.reshape(count * size, count, size).swapaxes(0, 1)
        sums = basis.sum_over_chunks(sum_multinomial, by_class.reshape(-1, size))
    return lapack.dtrtrs(whitening, sums.T, lower=True)[0].T
