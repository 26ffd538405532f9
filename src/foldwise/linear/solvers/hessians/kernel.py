"""A smooth penalty with more terms than rows, through the rows × rows kernel K = Z R⁻¹ Zᵀ.

R is diag(l2_weights) and W the Hessian weights. With S = W^½ (αI + W^½ K W^½)⁻¹ W^½, Woodbury's
identity gives the inverse Hessian (ZᵀWZ + αR)⁻¹ = (R⁻¹ − R⁻¹ZᵀSZR⁻¹) / α.

If every term is penalized, the optimum is θ = R⁻¹Zᵀu for dual coefficients u, one per row. The
scores are then b + Ku and the penalty is α/2·uᵀKu, so solving for u reads no term. For least
squares, u = S·y.
"""

from itertools import pairwise

import numpy as np
from scipy.linalg import lapack

from foldwise.data.column import Array
from foldwise.linear.solvers.hessians.base import (
    MIN_CURVATURE,
    HessianApproximation,
    solve_cholesky,
)
from foldwise.linear.solvers.objective import L1L2Objective, Point, compute_dots
from foldwise.losses import ScoreHessian
from foldwise.parallel.threads import ThreadPool

_MIN_L2_RATIO = 1e-6  # the weight of an unpenalized term, relative to the least positive one
_DAMPING = 1e-13  # relative to the trace
_MIN_CHUNK_TERMS = 1024
_CUBES_PER_MULTIPLY_ADD = 16  # rows³ of a factorization that take as long as one in a pass
_MAX_NEWTON_STEPS = 30  # per α
_MAX_FORCING_TERM = 0.2  # the fraction of the gradient that an inexact Newton step may leave
_MAX_LINE_SEARCH_STEPS, _WOLFE_FRACTION = 8, 0.1


def compute_kernel(terms: Array, center: Array, variances: Array, workers: ThreadPool) -> Array:
    """Return (rows, rows) Σ variance·(term − center)·(term − center)ᵀ over the terms."""
    term_count, row_count = terms.shape
    count = 2 * (1 + term_count // (2 * max(_MIN_CHUNK_TERMS, row_count)))
    chunks = [slice(*ends) for ends in pairwise(term_count * i // count for i in range(count + 1))]

    def sum_chunks(chunks: list[slice]) -> Array:
        kernel = np.zeros((row_count, row_count))
        for chunk in chunks:
            scaled = terms[chunk] - center[chunk, None]
            scaled *= np.sqrt(variances[chunk, None])
            kernel += scaled.T @ scaled
        return kernel

    first, second = workers.map(sum_chunks, [chunks[::2], chunks[1::2]])
    return first + second


class KernelHessian(HessianApproximation):
    """Solves for u, and checks the result with one pass, as K squares the condition number.

    If that check fails, or a term is unpenalized, L-BFGS continues with the inverse Hessian.
    """

    name = "kernel"

    def __init__(self, objective: L1L2Objective, null_theta: Array) -> None:
        problem, standardization = objective.problem, objective.standardization
        self._workers, l2_weights = (
            objective.operator.backend.thread_pool,
            objective.penalty.l2_weights[:, 0, 1:],
        )
        self._terms = problem.design.to_dense(problem.features)
        self._rows = [problem.find_training_rows(fit) for fit in range(problem.fit_count)]
        min_weight = _MIN_L2_RATIO * l2_weights.min(where=l2_weights > 0, initial=1)
        # R⁻¹ for the unstandardized terms.
        self._prior_variances = standardization.is_estimable[:, 1:] / np.maximum(
            l2_weights, min_weight
        )
        self._prior_variances /= standardization.scale**2
        self._kernels = self._compute_kernels(objective)
        self._hessian_weights = np.zeros((*null_theta.shape[:2], problem.row_count))
        cost = null_theta[..., 0].size * problem.row_count**3 / _CUBES_PER_MULTIPLY_ADD
        cost /= objective.operator.count_multiply_adds(null_theta)
        self.refresh_cost = np.inf if problem.family.is_least_squares else max(cost, 1)

        fractions = problem.compute_row_weights(problem.train_multipliers)
        self._row_weights = fractions / objective.unit.value
        # The weights that center the kernels. Adding them to u changes nothing.
        self._kernel_weights = fractions[-len(self._kernels) :] * problem.fit_intercept
        self._mean_diagonal = float(self._kernels[-1].diagonal() @ fractions[-1, 0])
        self._dual = np.zeros_like(self._hessian_weights)  # u
        self._scores = null_theta[..., :1] + self._dual
        self._is_dual_enabled = bool(l2_weights.all())

    def recompute(self, objective: L1L2Objective, theta: Array, active_mask: Array) -> None:
        """Centering the terms by the Hessian weights eliminates the intercept."""
        weights = self._hessian_weights
        active_mask = active_mask | ~weights.any(axis=(1, 2))
        weights[active_mask] = objective.compute_hessian_weights(theta, np.flatnonzero(active_mask))
        self._total_weights = np.maximum(weights.sum(axis=2, keepdims=True), MIN_CURVATURE)
        self._centering_weights = weights / self._total_weights * objective.problem.fit_intercept
        self._center_shifts: Array | None = None
        self._factors: dict[tuple[int, int], Array] = {}
        self._factored_alpha = objective.alpha

    def compute_step(
        self, objective: L1L2Objective, theta: Array, gradient: Array, active_mask: Array
    ) -> Array:
        if not self._hessian_weights.any():
            self.recompute(objective, theta, active_mask)
        standardization, variances = objective.standardization, self._prior_variances[:, None]
        if self._center_shifts is None:
            means = _multiply_stacked(self._centering_weights, self._terms.T)
            self._center_shifts = means - standardization.center[:, None]
        scale, shifts = standardization.scale[:, None], self._center_shifts
        term_gradient = gradient[..., 1:] * scale - gradient[..., :1] * shifts
        scores = _multiply_stacked(term_gradient * variances, self._terms)
        dual = self._solve_kernel_system(objective, scores, active_mask)
        change = (_multiply_stacked(dual, self._terms.T) - term_gradient) * (
            variances / objective.alpha
        )
        intercept = -gradient[..., :1] / self._total_weights - np.vecdot(change, shifts)[..., None]
        step = np.concatenate([intercept, change * scale], axis=2)
        step[~active_mask] = 0
        return objective.project_onto_identifiable_subspace(step)

    @np.errstate(all="ignore")
    def solve_directly(
        self, objective: L1L2Objective, tolerance: float | Array
    ) -> tuple[Point | None, bool]:
        if not self._is_dual_enabled:
            return None, False
        if objective.is_quadratic:
            self._solve_least_squares(objective)
        else:
            # An α that exceeds the iteration limit disables this for the smaller ones too.
            self._is_dual_enabled = self._minimize_newton_cg(objective, tolerance)
        point = objective.evaluate(self._convert_dual_to_theta(objective))
        gradient, l2_weights = objective.compute_gradient(point), objective.penalty.l2_weights
        squared_norms = compute_dots(gradient[..., 1:], gradient[..., 1:] / l2_weights[..., 1:])
        squared_norms += compute_dots(
            self._compute_intercept_variances(objective), gradient[..., 0] ** 2
        )
        if not np.isfinite(squared_norms).all():
            self._is_dual_enabled = False
            return None, False
        limits = _compute_squared_norm_limits(objective, objective.compute_value(point), tolerance)
        return point, bool((squared_norms <= limits).all())

    def _compute_kernels(self, objective: L1L2Objective) -> Array:
        """Return (fits, rows, rows) kernels or, if all fits can share one, (1, rows, rows)."""
        center, variances = objective.standardization.center, self._prior_variances
        kernel = compute_kernel(self._terms, center[-1], variances[-1], self._workers)
        has_close_center = abs(center[:-1] - center[-1]) <= objective.standardization.scale[:-1]
        if (
            has_close_center & (abs(variances[:-1] - variances[-1]) <= 1e-12 * variances[-1])
        ).all():
            return kernel[None]
        kernels = np.zeros((len(center), *kernel.shape))
        kernels[-1] = kernel
        for fit, rows in enumerate(self._rows[:-1]):
            terms = self._terms[:, rows]
            kernels[fit][np.ix_(rows, rows)] = compute_kernel(
                terms, center[fit], variances[fit], self._workers
            )
        return kernels

    def _solve_kernel_system(
        self, objective: L1L2Objective, vectors: Array, active_mask: Array
    ) -> Array:
        """Return (fits, outputs, rows) S·vectors, with K centered by the Hessian weights."""
        if self._factored_alpha != objective.alpha:
            self._factored_alpha, self._factors = objective.alpha, {}
        output_count = vectors.shape[1]
        # For least squares, all outputs of a fit have the same weights and so one factorization.
        group_size = output_count if objective.problem.family.is_least_squares else 1
        fits, outputs = np.flatnonzero(active_mask).tolist(), range(0, output_count, group_size)
        keys = [(fit, output) for fit in fits for output in outputs]
        missing = [key for key in keys if key not in self._factors]
        self._factors.update(
            zip(missing, self._workers.map(self._factorize_kernel, missing), strict=True)
        )
        root_weights = np.sqrt(self._hessian_weights)
        result = (vectors - np.vecdot(vectors, self._centering_weights)[..., None]) * root_weights
        for fit, output in keys:
            group, rows = result[fit, output : output + group_size], self._rows[fit]
            group[:, rows] = solve_cholesky(self._factors[fit, output], group[:, rows])
        result *= root_weights
        return result - self._centering_weights * result.sum(axis=2, keepdims=True)

    def _factorize_kernel(self, key: tuple[int, int]) -> Array:
        """Return the Cholesky factor of αI + W^½ K W^½ on the training rows of a (fit, output)."""
        kernel, rows = self._kernels[key[0] % len(self._kernels)], self._rows[key[0]]
        weights, roots = (
            self._centering_weights[key][rows],
            np.sqrt(self._hessian_weights[key][rows]),
        )
        matrix = kernel.copy() if len(rows) == len(kernel) else kernel.take(rows, 0).take(rows, 1)
        means = matrix @ weights
        matrix -= means
        matrix -= (means - means @ weights)[:, None]
        matrix *= roots
        matrix *= roots[:, None]
        matrix.flat[:: len(rows) + 1] += max(self._factored_alpha, _DAMPING * matrix.trace())
        return lapack.dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)[0]

    def _solve_least_squares(self, objective: L1L2Objective) -> None:
        target, all_fits = objective.problem.centered_target, np.ones(len(self._dual), bool)
        if not self._hessian_weights.any():  # which do not depend on θ
            self.recompute(objective, self._dual, all_fits)
        self._dual = self._solve_kernel_system(objective, target[None], all_fits)
        self._scores = self._multiply_kernel(self._dual)
        self._scores += np.vecdot(target - self._scores, self._centering_weights)[..., None]

    def _minimize_newton_cg(self, objective: L1L2Objective, tolerance: float | Array) -> bool:
        """Update u from the last optimum, and return whether it converged within the limits.

        In the inner product of K, the gradient is weight·∂loss/∂score + α·u.
        """
        problem, alpha, weights = objective.problem, objective.alpha, self._row_weights
        family, target, remaining = (
            problem.family,
            problem.target,
            problem.options.max_cg_iterations,
        )

        def compute_derivatives() -> tuple[Array, ScoreHessian]:
            row_gradient, hessian = family.compute_derivatives(self._scores, target)
            return weights * row_gradient + alpha * self._dual, hessian

        gradient, hessian = compute_derivatives()
        for _ in range(_MAX_NEWTON_STEPS):
            dual, scores = self._dual, self._scores
            value = compute_dots(
                weights, family.compute_loss(scores, target)
            ) + alpha / 2 * compute_dots(dual, scores)
            limits = _compute_squared_norm_limits(objective, value, tolerance) / 2
            step, score_step, iteration_count = self._solve_by_cg(
                objective, hessian, gradient, limits
            )
            if not iteration_count:
                return True
            if (remaining := remaining - iteration_count) < 0:
                break
            derivative, step_sizes = compute_dots(gradient, score_step), np.ones((len(dual), 1, 1))
            for _ in range(_MAX_LINE_SEARCH_STEPS):
                self._dual, self._scores = (
                    dual + step_sizes * step,
                    scores + step_sizes * score_step,
                )
                gradient, hessian = compute_derivatives()
                new_derivative = compute_dots(gradient, score_step)
                if not (is_rejected := abs(new_derivative) > -_WOLFE_FRACTION * derivative).any():
                    break
                curvature = compute_dots(
                    score_step, weights * hessian.multiply(score_step) + alpha * step
                )
                updated = (
                    step_sizes - np.where(is_rejected, new_derivative / curvature, 0)[:, None, None]
                )
                step_sizes = np.minimum(np.maximum(updated, step_sizes / 3), 2 * step_sizes)
        return False

    def _solve_by_cg(
        self, objective: L1L2Objective, hessian: ScoreHessian, gradient: Array, limits: Array
    ) -> tuple[Array, Array, int]:
        """Return the Newton step in u, its change in the scores, and the iteration count."""
        alpha, intercept_variances = objective.alpha, self._compute_intercept_variances(objective)
        residual, previous_norms, count = -gradient, np.full(len(gradient), np.inf), 0
        step, score_step, direction, score_direction = np.zeros((4, *gradient.shape))
        while count < objective.problem.options.max_cg_iterations:
            total = residual.sum(axis=2, keepdims=True)
            image = self._multiply_kernel(residual) + intercept_variances * total
            squared_norms = compute_dots(residual, image)
            if (
                not count
            ):  # the forcing term decreases near the optimum, for superlinear convergence
                forcing = np.minimum(_MAX_FORCING_TERM**2, np.sqrt(squared_norms / alpha))
                limits = np.maximum(forcing * squared_norms, limits)
            if not (active := squared_norms > limits).any():
                break
            ratios = (squared_norms / previous_norms)[:, None, None]
            previous_norms = np.where(active, squared_norms, np.inf)
            direction = ratios * direction + (residual - total * self._kernel_weights)
            score_direction = ratios * score_direction + image
            product = self._row_weights * hessian.multiply(score_direction) + alpha * direction
            sizes = np.where(active, squared_norms / compute_dots(score_direction, product), 0)[
                :, None, None
            ]
            step, score_step = step + sizes * direction, score_step + sizes * score_direction
            residual, count = residual - sizes * product, count + 1
        return step, score_step, count

    def _compute_intercept_variances(self, objective: L1L2Objective) -> Array:
        """Return the (fits, outputs, 1) proxy for R⁻¹ at the intercept, which is unpenalized."""
        problem = objective.problem
        weights = problem.family.compute_hessian_weights(self._scores, problem.centered_target)
        curvatures = np.maximum(np.vecdot(weights, self._row_weights)[..., None], MIN_CURVATURE)
        return (self._mean_diagonal + objective.alpha / curvatures) * problem.fit_intercept

    def _multiply_kernel(self, vectors: Array) -> Array:
        stacked = vectors.reshape(len(self._kernels), -1, vectors.shape[2])
        return (stacked @ self._kernels).reshape(vectors.shape)

    def _convert_dual_to_theta(self, objective: L1L2Objective) -> Array:
        standardization, dual = objective.standardization, self._dual
        kernel_centers = standardization.center[-len(self._kernels) :, None]
        sums = (
            _multiply_stacked(dual, self._terms.T)
            - dual.sum(axis=2, keepdims=True) * kernel_centers
        )
        coefficients = sums * self._prior_variances[:, None]
        intercept = np.vecdot(self._scores, self._kernel_weights)
        intercept += np.vecdot(coefficients, standardization.center[:, None] - kernel_centers)
        theta = np.concatenate(
            [intercept[..., None], coefficients * standardization.scale[:, None]], axis=2
        )
        return objective.project_onto_identifiable_subspace(theta)


def _compute_squared_norm_limits(
    objective: L1L2Objective, value: Array, tolerance: float | Array
) -> Array:
    """Return the (fits,) gᵀR⁻¹g that meets both tolerances of `minimize_lbfgs`, as H ≥ αR."""
    decrement_limits = objective.alpha * objective.compute_tolerance_scale(value)
    max_weights = objective.penalty.l2_weights.max(axis=(1, 2))
    gradient_limits = objective.gradient_scales.min() ** 2 / max_weights
    return tolerance**2 * np.minimum(decrement_limits, gradient_limits)


def _multiply_stacked(vectors: Array, matrix: Array) -> Array:
    """Return (fits, outputs, n) `vectors` times `matrix`, as one matrix product."""
    return (vectors.reshape(-1, len(matrix)) @ matrix).reshape(*vectors.shape[:2], -1)
