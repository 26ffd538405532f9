"""What the iterative solvers share: the null model, warm starts and the grid of α."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldwise.data.column import Array
from foldwise.data.folds import sum_target_by_block
from foldwise.linear.operators.base import DesignOperator
from foldwise.linear.operators.chunks import list_chunks
from foldwise.linear.options import SolverName
from foldwise.linear.penalties import Penalty
from foldwise.linear.solvers.base import (
    AlphaGrid,
    Solution,
    Solver,
    check_target_squares,
    create_convergence_error,
)
from foldwise.linear.solvers.objective import LossUnit, Objective, Point
from foldwise.linear.standardization import Standardization
from foldwise.losses import LogLink

FINAL_TOLERANCE = 1e-8
MEAN_MARGIN = 1e-12  # for `Family.fit_intercept_only`, as for a class of weight 0

_EARLY_STOP_RATIO = 1.02
_TALL_START_FACTOR = 10
_MIN_UNIT_PER_NULL_LOSS = 1e-4


@dataclass(frozen=True)
class NullModel:
    """The intercept-only fits, where every path starts."""

    operator: DesignOperator
    standardization: Standardization
    point: Point
    unit: LossUnit

    @classmethod
    def from_operator(cls, operator: DesignOperator) -> Self:
        problem, family = operator.problem, operator.problem.family
        theta = np.zeros((problem.fit_count, family.output_count, 1 + problem.term_count))
        is_log_link = isinstance(family.link, LogLink)
        if problem.fit_intercept or is_log_link:
            target_means = problem.train_multipliers @ operator.map_reduce(_sum_target).T
            margin = MEAN_MARGIN * (target_means[-1] if is_log_link else 1)
            intercepts = family.fit_intercept_only(target_means, margin)
            theta[..., 0] = intercepts * problem.fit_intercept
        means, mean_squares, result = operator.evaluate_null_model(theta[..., :1])
        standardization = Standardization.from_moments(problem, means, mean_squares).share_scales()
        check_target_squares(result.train_loss)
        unit = LossUnit()
        if is_log_link:
            offset = family.compute_typical_offset(target_means[-1])
            curvatures = family.compute_fisher_weights(intercepts[-1, :, None] + offset)[:, 0]
            if not problem.fit_intercept:  # the loss, and its rounding error, may stay far larger
                curvatures = np.maximum(curvatures, _MIN_UNIT_PER_NULL_LOSS * result.train_loss[-1])
            unit = LossUnit(curvatures.max(), curvatures / curvatures.max(), offset)
        gradient = standardization.transform_gradient(result.gradient) / unit.value
        point = Point(theta, result.train_loss / unit.value, result.valid_loss, gradient)
        return cls(operator, standardization, point, unit)


class IterativeSolver[PenaltyType: Penalty](Solver):
    """Starts each α from the solution at the nearest larger one."""

    def __init__(self, null_model: NullModel, penalty: PenaltyType) -> None:
        self.operator, self._null_point = null_model.operator, null_model.point
        self._standardization, self._unit = null_model.standardization, null_model.unit
        penalty = penalty.bind(self.operator.problem, self._standardization)
        self._penalty = replace(penalty, factors=penalty.factors / self._unit.value)
        self._thetas: dict[float, Array] = {}  # by α

    def create_grid(self) -> AlphaGrid:
        if not self._penalty.has_alpha_max:
            grid = AlphaGrid.for_smooth_penalty(self._penalty, 1e-5, 1e-9, _EARLY_STOP_RATIO)
            problem = self.operator.problem
            if not (problem.partitioned and problem.partitioned.is_tall(problem.term_count)):
                return grid
            # The best α is of the order of terms / rows. The search can extend upward.
            factor = _TALL_START_FACTOR * problem.term_count / problem.row_count
            return replace(grid, start=max(factor * grid.start, 10 * grid.default_stop))
        gradient = self._null_point.gradient
        return AlphaGrid.for_sparse_penalty(self._penalty, gradient, _EARLY_STOP_RATIO)

    def _create_objective(self, alpha: float) -> Objective[PenaltyType]:
        return Objective(self.operator, self._standardization, self._penalty, alpha, self._unit)

    def _find_warm_alpha(self, alpha: float) -> float | None:
        """Return the least solved α that is at least `alpha`, if there is one."""
        return min((solved for solved in self._thetas if solved >= alpha), default=None)

    def _get_warm_start(self, alpha: float) -> Array:
        warm_alpha = self._find_warm_alpha(alpha)
        return self._null_point.theta if warm_alpha is None else self._thetas[warm_alpha]

    def _create_solution(
        self, alpha: float, point: Point, converged: bool, solver_name: SolverName
    ) -> Solution:
        """Raise FitError unless `converged`."""
        if not converged:
            raise create_convergence_error(alpha)
        problem, standardization = self.operator.problem, self._standardization
        coefficients = standardization.to_coefficients(point.theta)
        coefficients[..., 0] += problem.target_center
        losses = point.valid_loss[problem.has_validation]
        return Solution(alpha, coefficients, losses, standardization.std[-1], solver_name)


def _sum_target(operator: DesignOperator) -> Array:
    problem, folds = operator.problem, operator.problem.folds
    target, class_count = problem.centered_target, problem.family.class_count

    def sum_chunk(rows: slice) -> Array:
        statistics = problem.family.compute_target_statistics(target[:, rows])
        blocks = folds.block_indices[rows]
        return sum_target_by_block(
            statistics, problem.weights[rows], blocks, folds.block_count, class_count
        )

    chunks = list_chunks(problem, target.shape[1], len(target))
    return np.sum(operator.backend.thread_pool.map(sum_chunk, chunks), axis=0)
