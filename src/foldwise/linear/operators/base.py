"""The reductions over rows that the solvers use.

Each reduction applies a function from `block_functions` to blocks of rows. A subclass defines
where the blocks are and how the function runs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from foldwise.compute import Array, Backend
from foldwise.linear.operators import block_functions
from foldwise.linear.operators.block_functions import Arrays, BlockFunction
from foldwise.linear.options import OperatorName
from foldwise.linear.problem import Problem

type Shapes = Sequence[tuple[int, ...]]


@dataclass(frozen=True)
class LossAndGradient:
    """Weighted mean losses, and the gradient of `train_loss` in the coefficients."""

    train_loss: Array  # (fits,)
    valid_loss: Array  # (fits,)
    gradient: Array  # (fits, outputs, 1 + terms)

    @classmethod
    def from_sums(
        cls, term_gradient: Array, intercept_gradient: Array, train_loss: Array, valid_loss: Array
    ) -> Self:
        term_gradient = term_gradient.reshape(*intercept_gradient.shape, -1)
        gradient = np.concatenate([intercept_gradient[..., None], term_gradient], axis=2)
        return cls(train_loss[:, 0], valid_loss[:, 0], gradient)


class DesignOperator(ABC):
    """The design matrix of a problem. `rows` arguments are arrays of ascending row indices."""

    name: OperatorName
    cell_count: int  # stored entries that one pass reads
    is_sparse = False
    max_sample_size = 1 << 62  # rows that a solver may list
    gradient_pass_count = 0  # calls of `compute_loss_and_gradient`

    def __init__(self, problem: Problem, backend: Backend) -> None:
        self.problem, self.backend, self._term_count = problem, backend, problem.term_count

    @abstractmethod
    def _sum_all_rows(self, function: BlockFunction, shapes: Shapes, constants: Arrays) -> Arrays:
        """Sum function(family, terms, *problem.row_arrays, *constants) over all rows."""

    @abstractmethod
    def _sum_rows(
        self,
        function: BlockFunction,
        shapes: Shapes,
        rows: Array,
        weights: Array,
        constants: Arrays,
    ) -> Arrays:
        """Sum function(family, terms, target, weights, *constants). A weight of 0 must add 0."""

    @abstractmethod
    def _map_rows(
        self, function: BlockFunction, width: int, rows: Array, per_row: Arrays, constants: Arrays
    ) -> Array:
        """Return function(family, terms, target, *per_row, *constants)[0], as (width, rows)."""

    def map_reduce[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Sum function(operator, *arguments) over the partitions, of which this class has one."""
        return function(self, *arguments)

    def get_weights(self, rows: Array) -> Array:
        return self.problem.weights[rows]

    def count_multiply_adds(self, coefficients: Array) -> int:
        """Return the cost of `compute_loss_and_gradient`."""
        return 2 * self.cell_count * coefficients[..., 0].size

    def evaluate_null_model(self, intercepts: Array) -> tuple[Array, Array, LossAndGradient]:
        """Return the terms' (fits, terms) means and mean squares, and the loss and gradient.

        `intercepts` has shape (fits, outputs, 1), and all other coefficients are 0.
        """
        problem, (fit_count, output_count, _) = self.problem, intercepts.shape
        moment_shapes = [(fit_count, self._term_count)] * 2
        *sums, means, mean_squares = self._sum_all_rows(
            block_functions.sum_null_model,
            [*self._list_gradient_shapes(fit_count, output_count), *moment_shapes],
            [intercepts, problem.train_multipliers, problem.valid_multipliers],
        )
        return means, mean_squares, LossAndGradient.from_sums(*sums)

    def compute_loss_and_gradient(self, coefficients: Array, fits: Array) -> LossAndGradient:
        """Evaluate at the (len(fits), outputs, 1 + terms) coefficients of the listed fits."""
        self.gradient_pass_count += 1
        problem, (fit_count, output_count, size) = self.problem, coefficients.shape
        multipliers = problem.train_multipliers[fits], problem.valid_multipliers[fits]
        sums = self._sum_all_rows(
            block_functions.sum_loss_and_gradient,
            self._list_gradient_shapes(fit_count, output_count),
            [coefficients.reshape(-1, size)[:, 1:].T, coefficients[..., :1], *multipliers],
        )
        return LossAndGradient.from_sums(*sums)

    def compute_moments(self, rows: Array, weights: Array, transform: Array | None = None) -> Array:
        """Return Σ weight·vvᵀ over `rows`, for v = (1, terms, centered target).

        With a (size, 1 + terms) `transform`, transform·(1, terms) replaces the terms.
        """
        if transform is None:
            width, function, constants = self._term_count, self._get_moments_function(weights), []
        else:
            width, function = len(transform), block_functions.sum_moments
            constants = [transform[:, 1:], transform[:, :1]]
        border_width = 1 + len(self.problem.target)
        shapes = [(width, width), (border_width, width), (border_width, border_width)]
        gram, cross, corner = self._sum_rows(function, shapes, rows, np.sqrt(weights), constants)
        size = width + border_width
        moments, inner = np.empty((size, size)), slice(1, 1 + width)
        border = np.array([0, *range(1 + width, size)])
        moments[inner, inner], moments[border[:, None], border] = gram, corner
        moments[border, inner], moments[inner, border] = cross, cross.T
        return moments

    def compute_fold_moments(self, multipliers: Array, transform: Array | None = None) -> Array:
        """Return `compute_moments` of all rows, once per row of (sums, blocks) `multipliers`."""
        return self.map_reduce(_compute_fold_moments, multipliers, transform)

    def sum_weighted_terms(self, rows: Array, weights: Array) -> Array:
        """Return Σ weight·(1, terms) over `rows`. The weights may be negative."""
        function, shapes = block_functions.sum_weighted_terms, [(1, self._term_count)]
        return np.append(weights.sum(), self._sum_rows(function, shapes, rows, weights, [])[0])

    def compute_scores(self, rows: Array, coefficients: Array) -> Array:
        """Return (outputs, rows) scores from (outputs, 1 + terms) coefficients."""
        function, constants = (
            block_functions.compute_scores,
            [coefficients[:, 1:], coefficients[:, :1]],
        )
        return self._map_rows(function, len(coefficients), rows, [], constants)

    def compute_hessian_weights(
        self, rows: Array, coefficients: Array, multipliers: Array
    ) -> Array:
        """Return (outputs, rows) Hessian weights, summed over the fits with `multipliers`."""
        _, output_count, size = coefficients.shape
        constants = [coefficients.reshape(-1, size)[:, 1:], coefficients[..., :1], multipliers]
        function, blocks = (
            block_functions.compute_hessian_weights,
            self.problem.folds.block_indices[rows],
        )
        return self._map_rows(function, output_count, rows, [blocks], constants)

    def compute_hessian_diagonals(self, coefficients: Array) -> tuple[Array, Array]:
        """Return the first row and the diagonal of each Hessian, shaped like `coefficients`."""
        stacked = coefficients.reshape(-1, coefficients.shape[2])
        *term_sums, corner = self._sum_all_rows(
            block_functions.sum_hessian_diagonals,
            [(len(stacked), self._term_count)] * 2 + [(len(stacked),)],
            [stacked[:, 1:].T, coefficients[..., :1], self.problem.train_multipliers],
        )
        first_row, diagonal = (
            np.c_[corner, sums].reshape(coefficients.shape) for sums in term_sums
        )
        return first_row, diagonal

    def _get_moments_function(self, weights: Array) -> BlockFunction:
        return block_functions.sum_sparse_moments if self.is_sparse else block_functions.sum_moments

    def _list_gradient_shapes(self, fit_count: int, output_count: int) -> Shapes:
        loss_shapes = [(fit_count, 1)] * 2
        return [
            (fit_count * output_count, self._term_count),
            (fit_count, output_count),
            *loss_shapes,
        ]


def _compute_fold_moments(
    operator: DesignOperator, multipliers: Array, transform: Array | None
) -> Array:
    problem = operator.problem
    size = 1 + (problem.term_count if transform is None else len(transform)) + len(problem.target)
    totals = np.zeros((len(multipliers), size, size))
    for rows, factors in problem.iter_row_groups(multipliers):
        if not len(rows):
            continue
        with np.errstate(invalid="ignore", over="ignore"):
            moments = operator.compute_moments(rows, problem.weights[rows], transform)
            for index in factors.nonzero()[0].tolist():
                totals[index] += factors[index] * moments
    return totals
