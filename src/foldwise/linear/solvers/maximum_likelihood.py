"""Unpenalized fits of any family but least squares. The optimum may be non-unique or infinite."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from foldwise.data.column import Array
from foldwise.linear.basis import OrthonormalBasis
from foldwise.linear.likelihood import NegativeLogLikelihood, count_equations
from foldwise.linear.operators.base import DesignOperator
from foldwise.linear.options import SolverName
from foldwise.linear.penalties import ElasticNet
from foldwise.linear.solvers.base import Solution, Solver
from foldwise.linear.solvers.hessians.subsampled import SubsampledHessian
from foldwise.linear.solvers.iterative import FINAL_TOLERANCE, MEAN_MARGIN, NullModel
from foldwise.linear.solvers.newton_cholesky import NewtonIterate, iterate_newton
from foldwise.linear.solvers.quasi_newton import ProximalQuasiNewtonSolver
from foldwise.linear.solvers.separation import check_separation

STEP_TOLERANCE = 1e-9  # of the last step's norm, relative to 1 + ‖β‖

_MAX_SCORE_CHANGE = 0.1  # in the last step; the proof of a finite optimum needs less than ½
_MAX_TOTAL_VARIANCE = 1e8  # trace(H⁻¹) times the total weight
_MAX_INITIAL_STEP_RATIO = 2.5  # to the Newton step


class UnpenalizedSolver(Solver):
    """A solver that ignores α. `basis` is that of the fit on all rows."""

    def __init__(self, operator: DesignOperator) -> None:
        self.operator, self.basis = operator, OrthonormalBasis.from_operator(operator, -1)

    def _create_solution(self, coefficients: Array, solver_name: SolverName) -> Solution:
        """`coefficients` has shape (fits, outputs, 1 + terms)."""
        problem, losses = self.operator.problem, np.empty(0)
        if problem.fit_count > 1:
            fits = np.arange(problem.fit_count)
            losses = self.operator.compute_loss_and_gradient(coefficients, fits).valid_loss
            losses = losses[problem.has_validation]
        return Solution(0, coefficients, losses, self.basis.standardization.std[0], solver_name)


class MaximumLikelihoodSolver(UnpenalizedSolver):
    """Newton-Cholesky for one small fit; otherwise, or if that fails, L-BFGS."""

    def solve(self, alpha: float = 0, final: bool = False) -> Solution:
        return self._solution

    @cached_property
    def _solution(self) -> Solution:
        problem, basis = self.operator.problem, self.basis
        tries_newton = problem.options.solver == "newton_cholesky" or (
            problem.options.solver is None and basis.is_small(count_equations(problem.family))
        )
        if tries_newton and problem.fit_count == 1:
            likelihood = NegativeLogLikelihood.from_basis(basis)
            iterate = minimize_on_basis(likelihood, basis, 0, STEP_TOLERANCE)
            if iterate is not None and _proves_finite_optimum(likelihood, iterate):
                coefficients = likelihood.to_outputs(
                    (iterate.beta + iterate.step) @ basis.transform
                )
                return self._create_solution(coefficients[None], "newton_cholesky")
        return UnpenalizedLbfgs(NullModel.from_operator(self.operator), basis.null_space).solve()


class UnpenalizedLbfgs(ProximalQuasiNewtonSolver):
    def __init__(
        self, null_model: NullModel, null_space: Array, signs: Array | None = None
    ) -> None:
        super().__init__(null_model, ElasticNet(signs=signs), SubsampledHessian)
        self._null_space = null_space if len(null_space) else None

    def solve(self, alpha: float = 0, final: bool = False) -> Solution:
        objective = replace(self._create_objective(0), null_space=self._null_space)
        point, converged = self._minimize_objective(objective, FINAL_TOLERANCE)
        if objective.problem.family.is_classification:
            # A term that a sign constraint holds at 0 cannot separate the classes.
            is_free = self._penalty.find_shared_support(point.theta, point.theta).any(axis=1)
            is_estimable = self._standardization.is_estimable & is_free
            standardization = replace(self._standardization, is_estimable=is_estimable)
            for fit in reversed(range(len(point.theta))):
                check_separation(self.operator, standardization, point.theta, fit)
        return self._create_solution(0, point, converged, self._hessian.name)


@np.errstate(all="ignore")
def minimize_on_basis(
    likelihood: NegativeLogLikelihood, basis: OrthonormalBasis, ridge: float, tolerance: float
) -> NewtonIterate | None:
    """Minimize likelihood(β) + ridge/2·‖β‖², or return None if Newton's method does not converge.

    The optimum is `beta + step` of the result, where ‖step‖ ≤ tolerance·(1 + ‖beta + step‖).
    """
    if not basis.size:
        return None
    start = _compute_initial_point(likelihood, basis, ridge)
    max_iterations = basis.operator.problem.options.max_iterations
    for iterate in iterate_newton(likelihood, start, ridge * np.eye(start.size), max_iterations):
        if compute_norm(iterate.step) <= tolerance * (
            1 + compute_norm(iterate.beta + iterate.step)
        ):
            return iterate
    return None


def compute_norm(vector: Array) -> float:
    """Return the Euclidean norm. For β on an orthonormal basis it is the root mean square score."""
    return math.sqrt(np.vdot(vector, vector))


def _compute_initial_point(
    likelihood: NegativeLogLikelihood, basis: OrthonormalBasis, ridge: float
) -> Array:
    family, fit_intercept = likelihood.family, basis.operator.problem.fit_intercept
    if not family.is_classification:  # the intercept-only fit
        weights = likelihood.weights / likelihood.total_weight
        statistics = family.compute_target_statistics(likelihood.target)
        intercepts = family.fit_intercept_only(statistics @ weights, MEAN_MARGIN)
        return fit_intercept * intercepts[:, None] * basis.matrix.multiply_transposed(weights[None])
    # At β = 0 all rows have the same Hessian, so the Newton step needs no Gram matrix.
    row_gradient, row_hessian = likelihood.compute_row_derivatives(
        np.zeros((family.output_count, 1))
    )
    identity = np.eye(likelihood.equation_count)
    hessian = likelihood.total_weight * row_hessian.multiply(identity) + ridge * identity
    beta = -np.linalg.solve(hessian, likelihood.sum_gradient(row_gradient))
    if likelihood.equation_count > 1:
        return beta
    # That step is too short. Fisher's linear discriminant is longer by 1 / (1 − R²), where β/2 is
    # the least-squares fit of a target of ±1.
    variance = 1 - (beta[0, 0] / 2) ** 2 if fit_intercept else 1
    unexplained = 1 - (compute_norm(beta) / 2) ** 2
    is_bounded = variance < _MAX_INITIAL_STEP_RATIO * unexplained
    return beta * (variance / unexplained if is_bounded else _MAX_INITIAL_STEP_RATIO)


def _proves_finite_optimum(likelihood: NegativeLogLikelihood, iterate: NewtonIterate) -> bool:
    """Return whether the last Newton step shows that the classes are not separated.

    To first order, that step gives probabilities at which the gradient is 0. If it changes no score
    much, they are all in (0, 1). Separated classes have no such probabilities, as every row's
    gradient would have the same sign along the separating direction.
    """
    # Since the Hessian was computed, its row weights may have fallen by a factor of e^(2·drift).
    drift_beta = iterate.beta + iterate.step - iterate.factored_beta
    scores = likelihood.matrix.compute_scores(np.concatenate([iterate.step, drift_beta]))
    change, drift = abs(scores).reshape(2, -1).max(axis=1).tolist()
    is_small_step = change < _MAX_SCORE_CHANGE * math.exp(-2 * drift)
    # With a larger variance, only probabilities that rounded to 0 or 1 may bound some direction.
    inverse_factor = lapack.dtrtri(iterate.factors[0], lower=True)[0]
    max_norm = math.sqrt(_MAX_TOTAL_VARIANCE / likelihood.total_weight)
    return is_small_step and compute_norm(inverse_factor.T) < max_norm
