"""The coefficients and penalties of all fits, and the iterations that improve them."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Self

import numpy as np

from foldwise.additive.design import BinnedDesign, Pair
from foldwise.additive.lbfgs import RidgeMinimizer
from foldwise.additive.marginals import BILINEAR, INTERACTION, LINEAR, Marginal
from foldwise.additive.monotone import MonotoneConstraint, compute_violation_penalty
from foldwise.additive.passes import BinnedRows, Curvature
from foldwise.additive.smoothness import update_variances
from foldwise.data.column import Array

# A fit has converged when the squared Newton decrement, in units of log likelihood, is below this
# fraction of its effective degrees of freedom. The squared sampling error is all of them.
_TOLERANCE = 0.002
_UPDATE_TOLERANCE = 0.01
_MAX_ITERATIONS, _MAX_UPDATE_ITERATIONS = 100, 6
_UPDATE_REPEAT_COUNT = 2
_MAX_MULTIPLIER_UPDATES = 4
_MIN_RELATIVE_DISPERSION = 1e-14  # for a target without noise


class FitState:
    """One additive model per fold, and last one on all rows. No fit reads its validation rows.

    Each minimizes Σ weight·loss + ½·Σ θ² / (variance of θ's group). The fits share a list of terms,
    of which each uses a subset. Arrays are replaced and never modified, so `copy` saves a state.
    """

    design: BinnedDesign
    curvature: Curvature
    dispersions: Array  # (fits, outputs)

    def __init__(
        self,
        rows: BinnedRows,
        marginals: Sequence[Marginal],
        intercepts: Array,
        row_counts: Array,
    ) -> None:
        """`intercepts` is (fits, outputs), and `row_counts` the (fits,) training sizes."""
        self.rows, self.marginals, self.row_counts = rows, marginals, row_counts
        self.pairs: list[Pair] = [(0, 0)]
        self.is_used = np.ones((len(intercepts), 1), bool)  # (fits, terms)
        self.coefficients = intercepts[:, :, None]
        self.constraints: list[MonotoneConstraint] = []
        self._multipliers = np.zeros_like(self.coefficients)
        self.variances = np.empty((len(intercepts), 0))  # (fits, groups); the intercept has none
        self._group_kinds = np.empty(0, np.intp)
        self._group_indices = np.empty(0, np.intp)  # of each coefficient after the intercept
        self.smoothing = 1.0  # a factor on all penalties
        self._min_dispersions: Array | float = np.finfo(float).tiny ** 0.5
        self._set_design()
        self._evaluate()
        self._min_dispersions = _MIN_RELATIVE_DISPERSION * self.dispersions.max(
            axis=1, keepdims=True
        )

    @property
    def penalties(self) -> Array:
        """The (fits, 1, coefficients) factors of ½·θ²."""
        penalties = self.smoothing / self.variances[:, self._group_indices]
        return np.pad(penalties, ((0, 0), (1, 0)))[:, None]

    @property
    def degrees_of_freedom(self) -> Array:
        """The (fits, outputs, coefficients) effective ones, if the Hessian were diagonal."""
        family, diagonal = self.rows.data.family, self.curvature.diagonal
        # The K scores of a softmax have K − 1 degrees of freedom.
        excess = family.output_count / (family.output_count - family.is_shift_invariant)
        return self._mask * diagonal / (excess * diagonal + self.penalties + np.finfo(float).tiny)

    def add_terms(self, pairs: Sequence[Pair], is_used: Array, variances: Array) -> None:
        """Let each fit use the `pairs` where (fits, pairs) `is_used`, at these variances."""
        known_pairs = set(self.pairs)
        new_pairs = [pair for pair in pairs if pair not in known_pairs]
        group_kinds, group_indices = [self._group_kinds], [self._group_indices]
        group_count = len(self._group_kinds)
        for first, second in new_pairs:
            kinds, indices = np.unique(self._get_kinds(first, second), return_inverse=True)
            group_kinds.append(kinds)
            group_indices.append(group_count + indices)
            group_count += len(kinds)
        self._group_kinds, self._group_indices = map(np.concatenate, (group_kinds, group_indices))
        self.pairs = [*self.pairs, *new_pairs]
        self._set_design()
        self.coefficients = _extend(self.coefficients, self.design.coefficient_count, 0)
        self._multipliers = _extend(self._multipliers, self.design.coefficient_count, 0)
        self.variances = _extend(self.variances, group_count, 1)
        self.is_used = _extend(self.is_used, len(self.pairs), False)
        term_indices = {pair: index for index, pair in enumerate(self.pairs)}
        for pair, fits, pair_variances in zip(pairs, is_used.T, variances.T, strict=True):
            span = self.design.spans[term_indices[pair]]
            groups = np.unique(self._group_indices[span.start - 1 : span.stop - 1])
            self.variances[np.ix_(fits, groups)] = pair_variances[fits, None]
            self.is_used[fits, term_indices[pair]] = True
        self._minimizer = RidgeMinimizer(self.coefficients, len(self.pairs) ** -0.5)
        self._evaluate()

    def optimize(self, update_count: int) -> None:
        """Alternate between the coefficients and the variances, and then solve for the former."""
        for _ in range(update_count):
            self._minimize(_UPDATE_TOLERANCE, _MAX_UPDATE_ITERATIONS)
            self._update_variances()
        for _ in range(_MAX_MULTIPLIER_UPDATES if self.constraints else 1):
            self._minimize(_TOLERANCE, _MAX_ITERATIONS)

    def with_smoothing(self, smoothing: float) -> Self:
        """Return the solution with all penalties multiplied by `smoothing`."""
        state = copy(self)
        state.smoothing, state._minimizer = smoothing, self._minimizer.copy()
        state.optimize(0)
        return state

    def _get_kinds(self, first: int, second: int) -> Array:
        """Return the kind of each coefficient."""
        first_kinds, second_kinds = self.marginals[first].kinds, self.marginals[second].kinds
        if not first:
            return second_kinds
        is_bilinear = np.outer(first_kinds == LINEAR, second_kinds == LINEAR).ravel()
        return np.where(is_bilinear, BILINEAR, INTERACTION)

    def _set_design(self) -> None:
        self.design = BinnedDesign.from_pairs([m.values for m in self.marginals], self.pairs)

    def _evaluate(self) -> None:
        """Compute the loss, its derivatives and the dispersions at the current coefficients."""
        sizes = [span.stop - span.start for span in self.design.spans]
        self._mask = np.repeat(self.is_used, sizes, axis=1)[:, None]
        self._loss, gradient, self.curvature = self.rows.compute_curvature(
            self.design, self.coefficients
        )
        self.gradient = self._mask * gradient
        total_weights = np.maximum(self.curvature.diagonal[:, :, 0], np.finfo(float).tiny)
        dispersions = self.curvature.gradient_variance / total_weights
        if not self.rows.data.family.is_classification:
            degrees = self.degrees_of_freedom.sum(axis=2) / self.row_counts[:, None]
            dispersions /= np.maximum(1 - degrees, 0.1)
        self.dispersions = np.maximum(dispersions, self._min_dispersions)

    def _minimize(self, tolerance: float, max_iterations: int) -> None:
        penalties = self.penalties
        curvature = np.maximum(self.curvature.diagonal + penalties, 1e-30)
        constrain = partial(
            compute_violation_penalty,
            self.constraints,
            multipliers=self._multipliers,
            curvature=curvature,
        )

        def add_constraints(
            coefficients: Array, loss: Array, gradient: Array
        ) -> tuple[Array, Array]:
            value, constraint_gradient = constrain(coefficients)
            return loss + value, self._mask * gradient + constraint_gradient

        degrees = self.degrees_of_freedom.sum(axis=(1, 2))
        self._minimizer.minimize(
            lambda point: add_constraints(point, *self.rows.compute_gradient(self.design, point)),
            add_constraints(self.coefficients, self._loss, self.gradient),
            penalties,
            1 / curvature,
            tolerance * self.dispersions.min(axis=1) * degrees,
            max_iterations,
        )
        self.coefficients = self._minimizer.coefficients
        self._multipliers = constrain(self.coefficients)[1]
        self._evaluate()

    def _update_variances(self) -> None:
        def sum_by_group(values: Array) -> Array:
            return np.array(
                [np.bincount(self._group_indices, row[1:]) for row in values.sum(axis=1)]
            )

        diagonal = self.curvature.diagonal
        # With the other terms fixed, θ·(diagonal + penalty) does not depend on the penalty.
        products = self.coefficients * (diagonal + self.penalties)
        for _ in range(_UPDATE_REPEAT_COUNT):
            coefficients = products / np.maximum(diagonal + self.penalties, 1e-30)
            squares = sum_by_group(coefficients**2 / self.dispersions[:, :, None])
            degrees = sum_by_group(self.degrees_of_freedom)
            self.variances = update_variances(self.variances, squares, degrees, self._group_kinds)


def _extend(array: Array, size: int, fill_value: float) -> Array:
    """Return a copy whose last axis has `size` entries."""
    extended = np.full((*array.shape[:-1], size), fill_value, array.dtype)
    extended[..., : array.shape[-1]] = array
    return extended
