"""The standardized columns of the design matrix, for block coordinate descent."""

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.operators.base import DesignOperator
from foldwise.linear.solvers.groups.quadratic import BlockHessian, read_products, update_state
from foldwise.linear.solvers.hessians.base import MIN_CURVATURE
from foldwise.linear.standardization import Standardization


class ColumnStore:
    """All fits share it. It holds float32, which halves the memory that a sweep reads."""

    def __init__(self, operator: DesignOperator, standardization: Standardization) -> None:
        problem = operator.problem
        self._problem, self._standardization = problem, standardization
        center, scale = standardization.center[-1], standardization.scale[-1]
        self._is_loaded = np.full(problem.term_count, operator.is_sparse)
        if operator.is_sparse:
            matrix = problem.design.to_sparse(problem.features) / scale
            self._columns, center = matrix.T.tocsr().astype(np.float32), 0 * center
        else:  # a column takes no memory until it is loaded
            self._columns = np.empty((problem.term_count, problem.row_count), np.float32)
        self._hessian = BlockHessian.from_columns(self._columns)
        # A fit's standardized term is multiplier·column − center.
        self._multipliers = np.pad(scale / standardization.scale, [(0, 0), (1, 0)])
        self._centers = (standardization.center - center) / standardization.scale

    def load_terms(self, mask: Array) -> None:
        """Store the columns in the (terms,) `mask`."""
        if len(terms := np.flatnonzero(mask & ~self._is_loaded)):
            self._columns[terms] = self._standardization.compute_columns(
                self._problem, -1, 1 + terms
            )
            self._is_loaded[terms] = True

    def select_terms(self, fit: int, terms: Array) -> "Columns":
        """`terms` are indices into θ of loaded columns."""
        shape = self._problem.family.output_count, 1 + self._problem.term_count
        hessian = self._hessian._replace(multipliers=self._multipliers[fit], means=np.zeros(shape))
        return Columns(hessian, terms, self._centers[fit, terms - 1], self._problem.fit_intercept)


class Columns:
    """The matrix Z of one fit's intercept and `terms`."""

    def __init__(
        self, hessian: BlockHessian, terms: Array, centers: Array, has_intercept: bool
    ) -> None:
        self.terms, self._hessian, self._centers = terms, hessian, centers
        self._has_intercept = has_intercept

    def compute_scores(self, theta: Array) -> Array:
        """Return (outputs, rows) scores from (outputs, 1 + all terms) θ."""
        slopes = theta.take(self.terms, axis=1)
        states = np.zeros((len(theta), self._hessian.state_size))
        for output, state in enumerate(states):
            update_state(self._hessian, state, output, self.terms, slopes[output])
        return states[:, :-1] + (theta[:, 0] - slopes @ self._centers)[:, None]

    def multiply_transposed(self, values: Array) -> Array:
        """Return Σ values·z for each of `terms`, from (outputs, rows) `values`."""
        return self._sum_uncentered(values) - values.sum(axis=1, keepdims=True) * self._centers

    def create_hessian(self, weights: Array) -> tuple[BlockHessian, Array, Array]:
        """Eliminate the intercept from Zᵀ·diag(weights)·Z, by centering each term implicitly.

        Return the Hessian of the terms, their (outputs, terms) weighted means, and the
        intercept's (outputs, 1) curvature, which is infinite if there is none.
        """
        totals = weights.sum(axis=1, keepdims=True) + (
            MIN_CURVATURE if self._has_intercept else np.inf
        )
        sums, means = self._sum_uncentered(weights), np.zeros_like(self._hessian.means)
        means[:, self.terms] = sums / np.sqrt(totals)
        hessian = self._hessian._replace(weights=np.ascontiguousarray(weights), means=means)
        return hessian, sums / totals - self._centers, totals

    def _sum_uncentered(self, values: Array) -> Array:
        hessian = self._hessian._replace(weights=np.ascontiguousarray(values))
        sums, ones = np.empty((len(values), len(self.terms))), np.ones(hessian.state_size)
        for output, row in enumerate(sums):
            read_products(hessian, ones, output, self.terms, row)
        return sums
