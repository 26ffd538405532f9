"""Newton's method on the full Hessian, for any family: β ← β − H⁻¹g.

The steps are undamped. If they do not converge within a few iterations, the caller falls back to
L-BFGS, which has a line search.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from foldwise.data.column import Array
from foldwise.linear.basis_matrix import DenseBasisMatrix
from foldwise.linear.likelihood import NegativeLogLikelihood
from foldwise.linear.penalties import L1L2Penalty
from foldwise.linear.solvers.base import Solution
from foldwise.linear.solvers.hessians.subsampled import SubsampledHessian
from foldwise.linear.solvers.iterative import FINAL_TOLERANCE, NullModel
from foldwise.linear.solvers.objective import L1L2Objective, Point, compute_max_norms
from foldwise.linear.solvers.quasi_newton import ProximalQuasiNewtonSolver

_MAX_ITERATIONS = 20
# A factorization is reused while the decrement per unit of weight, and its ratio to the previous
# one, are below these values.
_REUSE_DECREMENT, _REUSE_RATIO = 1e-4, 1e-2


class NewtonIterate(NamedTuple):
    beta: Array  # (fits, equations, size)
    scores: Array  # (fits, outputs, rows)
    loss_gradient: Array  # without the penalty
    step: Array  # −H⁻¹g
    decrements: Array  # (fits,) gᵀH⁻¹g
    factors: list[Array]  # each fit's lower Cholesky factor of H
    factored_beta: Array  # the β at which H was computed


def iterate_newton(
    likelihood: NegativeLogLikelihood, beta: Array, penalty_matrix: Array, max_iterations: int
) -> Iterator[NewtonIterate]:
    """Yield the iterates for likelihood(β) + ½·βᵀ·penalty_matrix·β, until the caller stops.

    `beta` is (equations, size) and `penalty_matrix` is (equations·size, equations·size), both with
    a leading fit axis if the likelihood has one. It ends early at a singular Hessian.
    """
    dimension = penalty_matrix.shape[-1]
    is_reused, previous_decrement = False, math.inf
    for _ in range(min(max_iterations, _MAX_ITERATIONS)):
        scores = likelihood.compute_scores(beta)
        row_gradient, row_hessian = likelihood.compute_row_derivatives(scores)
        if not is_reused:
            hessians = likelihood.sum_hessian(row_hessian) + penalty_matrix
            results = [
                lapack.dpotrf(h.T, lower=True) for h in hessians.reshape(-1, dimension, dimension)
            ]
            if any(failed for _, failed in results):
                return
            factors, factored_beta = [factor for factor, _ in results], beta
        loss_gradient = likelihood.sum_gradient(row_gradient)
        gradients = loss_gradient.reshape(-1, dimension)
        gradients = gradients + np.matvec(penalty_matrix, beta.reshape(-1, dimension))
        systems = zip(factors, gradients, strict=True)
        solved = np.array([lapack.dpotrs(factor, g, lower=True)[0] for factor, g in systems])
        step, decrements = -solved.reshape(beta.shape), np.vecdot(gradients, solved)
        yield NewtonIterate(beta, scores, loss_gradient, step, decrements, factors, factored_beta)
        decrement = decrements.max() / likelihood.total_weight
        is_reused = decrement < min(_REUSE_DECREMENT, _REUSE_RATIO * previous_decrement)
        beta, previous_decrement = beta + step, decrement


class NewtonCholeskySolver(ProximalQuasiNewtonSolver):
    """For a smooth penalty on a small problem, where L-BFGS's overhead exceeds a Hessian's cost."""

    def __init__(self, null_model: NullModel, penalty: L1L2Penalty) -> None:
        super().__init__(null_model, penalty, SubsampledHessian)
        problem, standardization = self.operator.problem, self._standardization
        is_estimable = standardization.is_estimable[..., None]
        z = np.empty((*is_estimable.shape[:2], problem.row_count))
        terms = problem.design.to_dense(problem.features)
        np.subtract(terms, standardization.center[..., None], out=z[:, 1:])
        z[:, 1:] *= is_estimable[:, 1:] / standardization.scale[..., None]
        z[:, :1] = is_estimable[:, :1]
        train_multipliers = problem.train_multipliers / self._unit.value
        train_weights = problem.compute_row_weights(train_multipliers)[:, 0]
        self._valid_weights = problem.compute_row_weights(problem.valid_multipliers)[:, 0]
        self._likelihood = NegativeLogLikelihood(
            problem.family, DenseBasisMatrix(z), problem.centered_target, train_weights
        )
        # θ = output_map·β, with shape (outputs, equations).
        self._output_map = self._likelihood.to_outputs(np.eye(self._likelihood.equation_count))

    def solve(self, alpha: float, final: bool = False) -> Solution:
        tolerances = self._create_tolerances(FINAL_TOLERANCE if final else None)
        if (point := self._minimize_by_newton(self._create_objective(alpha), tolerances)) is None:
            return super().solve(alpha, final)
        self._store_optimum(alpha, point)
        return self._create_solution(alpha, point, True, "newton_cholesky")

    @np.errstate(all="ignore")
    def _minimize_by_newton(self, objective: L1L2Objective, tolerances: Array) -> Point | None:
        """Return the optimum, to the tolerances of `minimize_lbfgs`, or None."""
        likelihood, problem = self._likelihood, objective.problem
        start = likelihood.to_equations(self._get_warm_start(objective.alpha))
        penalty_matrix = self._build_penalty_matrix(objective.alpha)
        squared_tolerances = tolerances**2
        for iterate in iterate_newton(
            likelihood, start, penalty_matrix, problem.options.max_iterations
        ):
            # This necessary condition saves the evaluation of the loss.
            if not (iterate.decrements <= squared_tolerances * objective.loss_scale).all():
                continue
            point = self._create_point(iterate)
            gradient = objective.compute_gradient(point) / objective.gradient_scales[:, None]
            scale = objective.compute_tolerance_scale(objective.compute_value(point))
            is_stationary = compute_max_norms(gradient) <= tolerances
            if (is_stationary & (iterate.decrements <= squared_tolerances * scale)).all():
                return point
        return None

    def _build_penalty_matrix(self, alpha: float) -> Array:
        """Return output_mapᵀ·output_map ⊗ diag(α·l2_weights) for each fit."""
        # The gradient is 0 where θ is not estimable, so any positive curvature keeps it at 0.
        diagonal = alpha * self._penalty.l2_weights + ~self._standardization.is_estimable[:, None]
        fit_count, _, size = diagonal.shape
        coupling = self._output_map.T @ self._output_map
        blocks = coupling[:, None, :, None] * (diagonal * np.eye(size))[:, None, :, None]
        return blocks.reshape(fit_count, len(coupling) * size, -1)

    def _create_point(self, iterate: NewtonIterate) -> Point:
        likelihood, family = self._likelihood, self._likelihood.family
        losses = family.compute_loss(iterate.scores, likelihood.target)[:, 0]
        gradient = iterate.loss_gradient
        if family.is_shift_invariant:  # so the gradient sums to 0 over the outputs
            gradient = np.concatenate([-gradient.sum(axis=1, keepdims=True), gradient], axis=1)
        train_loss, valid_loss = (
            np.vecdot(losses, likelihood.weights),
            np.vecdot(losses, self._valid_weights),
        )
        return Point(self._output_map @ iterate.beta, train_loss, valid_loss, gradient)
