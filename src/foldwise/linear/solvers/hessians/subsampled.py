"""One terms × terms Hessian block per output, from a sample of rows, shared by all fits."""

from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.linalg import lapack

from foldwise.data.column import Array
from foldwise.linear.operators.base import DesignOperator
from foldwise.linear.options import SolverName
from foldwise.linear.solvers.hessians.base import (
    MIN_CURVATURE,
    HessianApproximation,
    solve_cholesky,
)
from foldwise.linear.solvers.hessians.sampling import MIN_SAMPLE_SIZE, sample_rows, thin_weights
from foldwise.linear.solvers.objective import L1L2Objective, Point
from foldwise.losses import LogLink

if TYPE_CHECKING:
    from foldwise.linear.solvers.gram_coordinate_descent import GramCoordinateDescent

_SAMPLE_ROWS_PER_TERM = 128
_LINE_SEARCH_ITERATIONS = 4
_REFRESH_STEP_SIZE, _MAX_EARLY_REFRESH_COST = 1.2, 3  # of the first step; in passes
_STEP_OVERHEAD = 1_000_000  # multiply-adds
_SPARSE_SLOWDOWN = 8  # the time of a sparse multiply-add, relative to one in a factorization
_MIN_THINNING_ROWS, _THINNING_RATIO = 1000, 2  # the latter to an output's mean Hessian weight
_DAMPING = 1e-11  # relative to the diagonal, so that aliased terms still factorize
_SUBPROBLEM_TOLERANCE = 1e-4  # of an L1 step, relative to its initial violation

_MAX_TALL_SAMPLE_SIZE = 1 << 17

_BLOCK_DIAGONAL_SAMPLE_SIZE = 4096
_TERMS_PER_PASS = 50  # a full block costs one pass per this many terms


class _Block(NamedTuple):
    output: int
    span: slice  # of θ
    matrix: Array


class SubsampledHessian(HessianApproximation):
    """Zᵀ·diag(hessian_weights)·Z for each output, averaged over the fits.

    One block for all of softmax's classes would cost less, but takes 3 to 10 times the steps.
    """

    name: SolverName = "subsampled_hessian"
    _blocks: list[_Block]
    _factored_alpha: float | None
    _loss_ratio: float  # the Hessian is taken to be the blocks times this

    def __init__(self, objective: L1L2Objective, null_theta: Array) -> None:
        """At the null model all rows have the same Fisher weight, so one Gram matrix suffices."""
        problem, (fit_count, _, size) = objective.problem, null_theta.shape
        self._sample_size = max(MIN_SAMPLE_SIZE, _SAMPLE_ROWS_PER_TERM * size)
        if problem.partitioned:  # where a pass is costly, and a larger sample saves several
            affordable_count = _count_affordable_rows(objective.operator, null_theta) // 16
            self._sample_size = max(self._sample_size, min(affordable_count, _MAX_TALL_SAMPLE_SIZE))
        self._fit = fit_count - 1  # whose standardization the blocks use
        weights = objective.compute_null_weights(null_theta)[-1, :, 0]
        # Outputs of similar weight share a block, and so its factorization.
        weights = weights.mean() * 2 ** np.round(np.log2(weights / weights.mean()))
        grams = self._compute_initial_grams(objective)
        scaled = {w: [(span, w * gram) for span, gram in grams] for w in set(weights)}
        blocks = [_Block(output, *pair) for output, w in enumerate(weights) for pair in scaled[w]]
        row_count = len(weights) * min(self._sample_size, problem.row_count)
        self._set_blocks(objective, null_theta, blocks, row_count)

    def compute_initial_point(self, objective: L1L2Objective, null_point: Point) -> Point:
        """Lengthen the first Newton step, which is too short, by a line search on a sample."""
        if not objective.penalty.is_smooth or objective.is_quadratic:
            return null_point
        theta, operator, family = null_point.theta, objective.operator, objective.problem.family
        all_fits, gradient = np.ones(len(theta), bool), objective.compute_gradient(null_point)
        self._reference_losses = null_point.train_loss
        step = self.compute_step(objective, theta, gradient, all_fits)
        rows, weights = sample_rows(operator, MIN_SAMPLE_SIZE)
        change = operator.compute_scores(rows, objective.standardization.to_coefficients(step)[-1])
        null_scores = theta[-1, :, :1] + objective.unit.typical_offset
        weighted_change = change * (weights / objective.unit.value)
        penalty_gradient = objective.penalty.compute_smooth_gradient(step, objective.alpha)
        penalty_curvature = np.vdot(penalty_gradient[-1], step[-1])
        step_size, descent_rate = 1.0, -np.vdot(gradient[-1], step[-1])
        null_mean = family.compute_mean(null_scores)
        for _ in range(_LINE_SEARCH_ITERATIONS):
            # The secant method: at the minimum, the derivative has increased by `descent_rate`.
            gradients = family.compute_expected_gradient(
                null_scores + step_size * change, null_mean
            )
            increase = np.vdot(gradients, weighted_change) + step_size * penalty_curvature
            if not increase > 0:
                return null_point
            step_size *= min(descent_rate / increase, 2)
        point = objective.select_lower_point(
            null_point, objective.evaluate(theta + step_size * step)
        )
        if step_size > _REFRESH_STEP_SIZE and self.refresh_cost < _MAX_EARLY_REFRESH_COST:
            self._sample_size *= 2  # this close to the optimum, one refresh should suffice
            self.refresh_at(objective, point, all_fits)
        return point

    def prepare_for_alpha(self, objective: L1L2Objective, point: Point) -> None:
        """Between refreshes, a classifier's Hessian weights fall roughly as its loss does."""
        super().prepare_for_alpha(objective, point)
        is_rescaled = objective.penalty.is_smooth and objective.problem.family.is_classification
        if is_rescaled and self._reference_losses is not None:
            current, reference = point.train_loss[self._fit], self._reference_losses[self._fit]
            self._loss_ratio = (current + MIN_CURVATURE) / (reference + MIN_CURVATURE)

    def recompute(self, objective: L1L2Objective, theta: Array, active_mask: Array) -> None:
        """The sample doubles at each call, so it eventually holds all rows.

        With the log link, a few rows can hold most of the Hessian weight. A uniform sample would
        miss them, so it is drawn from all rows in proportion to that weight.
        """
        operator, problem, penalty = objective.operator, objective.problem, objective.penalty
        self._fit, self._sample_size = int(np.flatnonzero(active_mask)[-1]), 2 * self._sample_size
        is_log_link = isinstance(problem.family.link, LogLink)
        rows, row_weights = sample_rows(
            operator, problem.row_count if is_log_link else self._sample_size
        )
        fit_weights = active_mask / active_mask.sum() / problem.train_multipliers[-1, 0]
        coefficients = objective.standardization.to_coefficients(theta)
        multipliers = problem.train_multipliers * fit_weights[:, None] / objective.unit.value
        all_weights = (
            operator.compute_hessian_weights(rows, coefficients, multipliers) * row_weights
        )
        negligible_weight = 0.0  # below which a row's curvature is small relative to the penalty's
        if len(all_weights) > 1 and len(rows) >= _MIN_THINNING_ROWS:
            strengths = (penalty.l2_weights + penalty.l1_weights)[self._fit, 0, 1:]
            negligible_weight = objective.alpha * float(np.median(strengths)) / len(strengths)
        blocks, row_count = [], 0
        for output, weights in enumerate(all_weights):
            if is_log_link:
                size = max(self._sample_size, _count_affordable_rows(operator, theta))
                threshold = weights.sum() / size if 2 * size <= len(rows) else 0
            else:
                threshold = min(_THINNING_RATIO * weights.mean(), negligible_weight)
            kept, weights = thin_weights(weights, threshold) if threshold else (..., weights)
            sample_size = len(weights) if is_log_link else len(rows)
            gram = self._compute_gram(objective, rows[kept], weights, sample_size)
            blocks.append(_Block(output, slice(None), gram))
            row_count += len(weights)
        self._set_blocks(objective, theta, blocks, row_count)

    def compute_step(
        self, objective: L1L2Objective, theta: Array, gradient: Array, active_mask: Array
    ) -> Array:
        if not objective.penalty.is_smooth:
            return self._compute_proximal_step(objective, theta, gradient, active_mask)
        if self._factored_alpha != (alpha := objective.alpha / self._loss_ratio):
            l2 = alpha * objective.penalty.l2_weights[self._fit, 0]
            distinct = {id(block.matrix): block for block in self._blocks}
            self._factors = {
                k: _factorize_damped(b.matrix, l2[b.span]) for k, b in distinct.items()
            }
            self._factored_alpha = alpha
        step = np.empty_like(gradient)
        for output, span, matrix in self._blocks:
            step[:, output, span] = solve_cholesky(
                self._factors[id(matrix)], -gradient[:, output, span]
            )
        return objective.project_onto_identifiable_subspace(step / self._loss_ratio)

    def _compute_proximal_step(
        self, objective: L1L2Objective, theta: Array, gradient: Array, active_mask: Array
    ) -> Array:
        from foldwise.linear.solvers.gram_coordinate_descent import (  # imports Numba
            PARALLEL_THRESHOLD,
            GramCoordinateDescent,
        )

        penalty, alpha = objective.penalty, objective.alpha
        l1 = np.where(
            objective.standardization.is_estimable, alpha * penalty.l1_weights[:, 0], 1e100
        )
        distances = penalty.compute_subdifferential_distance(theta, gradient, alpha)
        tolerances = _SUBPROBLEM_TOLERANCE * distances.max(axis=(1, 2))
        updated, gradient = theta.copy(), gradient.copy()

        def solve_subproblem(key: tuple[int, int]) -> None:
            fit, (output, span, matrix) = key[0], self._blocks[key[1]]
            if key not in self._subproblems:
                self._subproblems[key] = GramCoordinateDescent(matrix)
            l2 = (
                alpha * penalty.l2_weights[fit, 0, span]
                + _DAMPING * matrix.diagonal()
                + MIN_CURVATURE
            )
            state = updated[fit, output, span], gradient[fit, output, span]
            signs = penalty.dense_signs[span]
            self._subproblems[key].minimize(*state, l2, l1[fit, span], signs, tolerances[fit])

        keys = list(product(np.flatnonzero(active_mask).tolist(), range(len(self._blocks))))
        is_parallel = theta.shape[2] >= PARALLEL_THRESHOLD
        list(
            (objective.operator.backend.thread_pool.map if is_parallel else map)(
                solve_subproblem, keys
            )
        )
        return updated - theta

    def _compute_initial_grams(self, objective: L1L2Objective) -> list[tuple[slice, Array]]:
        rows, weights = sample_rows(objective.operator, self._sample_size)
        return [(slice(None), self._compute_gram(objective, rows, weights, len(rows)))]

    def _compute_gram(
        self, objective: L1L2Objective, rows: Array, weights: Array, sample_size: int
    ) -> Array:
        standardization = objective.standardization[self._fit]
        is_estimable = standardization.is_estimable[0]
        size, is_subsample = len(is_estimable), sample_size < objective.problem.row_count
        moments = objective.operator.compute_moments(rows, weights)[:size, :size]
        gram = standardization.transform_gram(moments)
        if len(
            singular := np.flatnonzero(
                ~is_estimable | (is_subsample and _find_constant_terms(gram))
            )
        ):
            gram[singular, singular] += gram.diagonal().mean()
        return gram

    def _set_blocks(
        self, objective: L1L2Objective, theta: Array, blocks: list[_Block], row_count: int
    ) -> None:
        """`row_count` is the number of rows that the blocks sum, over all outputs."""
        operator, (_, output_count, size) = objective.operator, theta.shape
        self._blocks, self.is_truncated = blocks, len(blocks) > output_count
        if self.is_truncated:
            self.refresh_cost = size / _TERMS_PER_PASS
        else:
            cells_per_row = operator.cell_count / objective.problem.row_count
            factorization = output_count * size**3 / (_SPARSE_SLOWDOWN if operator.is_sparse else 1)
            cost = (row_count * cells_per_row**2 + factorization) / 2
            self.refresh_cost = 1 + cost / (operator.count_multiply_adds(theta) + _STEP_OVERHEAD)
        self._subproblems: dict[tuple[int, int], GramCoordinateDescent] = {}
        self._factored_alpha, self._loss_ratio = None, 1.0


class BlockDiagonalHessian(SubsampledHessian):
    """Starts from the diagonal blocks of consecutive terms. A refresh computes the full block.

    For one fit of thousands of terms, the full Gram matrix costs several times the whole descent.
    """

    name = "block_diagonal_hessian"

    def _compute_initial_grams(self, objective: L1L2Objective) -> list[tuple[slice, Array]]:
        problem, standardization = objective.problem, objective.standardization
        rows, weights = sample_rows(objective.operator, _BLOCK_DIAGONAL_SAMPLE_SIZE)
        indices, root_weights = np.arange(1 + problem.term_count), np.sqrt(weights)

        def compute_block(span: slice) -> tuple[slice, Array]:
            columns = standardization.compute_columns(problem, self._fit, indices[span], rows)
            columns = columns * root_weights
            gram = columns @ columns.T
            # A rare term may be almost constant in the sample, but its true mean square is 1.
            np.fill_diagonal(gram, np.maximum(gram.diagonal(), 1))
            return span, gram

        size = problem.options.hessian_block_size
        spans = [slice(start, start + size) for start in range(0, len(indices), size)]
        return objective.operator.backend.thread_pool.map(compute_block, spans)


def _count_affordable_rows(operator: DesignOperator, theta: Array) -> int:
    """Return the number of rows whose Gram matrix costs as much as two passes."""
    cells_per_row = operator.cell_count / operator.problem.row_count
    return int(4 * operator.count_multiply_adds(theta) / cells_per_row**2)


def _find_constant_terms(gram: Array) -> Array:
    """Return a (1 + terms,) mask of the terms with zero variance in the sample."""
    return np.r_[False, gram.diagonal()[1:] * gram[0, 0] <= gram[0, 1:] ** 2 * (1 + 1e-9)]


def _factorize_damped(matrix: Array, l2: Array) -> Array:
    """Return the lower Cholesky factor of matrix + diag(l2), with as much damping as it needs."""
    diagonal = np.maximum(matrix.diagonal() + l2, MIN_CURVATURE)
    for attempt in range(6):
        hessian = matrix.copy()
        np.fill_diagonal(hessian, diagonal * (1 + _DAMPING * 160**attempt))
        factor, failed = lapack.dpotrf(hessian.T, lower=True, clean=False, overwrite_a=True)
        if not failed:
            return factor
    return np.diag(np.sqrt(diagonal)).T
