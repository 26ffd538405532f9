"""The interface of all solvers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.data.column import Array
from foldwise.data.folds import OutOfFoldScores
from foldwise.errors import FitError
from foldwise.linear.operators.base import DesignOperator
from foldwise.linear.options import SolverName
from foldwise.linear.penalties import Penalty

_SPARSE_DEFAULT_RATIO, _SPARSE_MIN_RATIO = 1e-3, 1e-9  # to the α at which the last term enters


def check_target_squares(sums: Array) -> None:
    """Raise FitError if any weighted sum of squares of y in `sums` is not finite."""
    if not np.isfinite(sums).all():
        raise FitError("The squares of the target overflow. Divide y by a constant.")


def create_convergence_error(alpha: float) -> FitError:
    return FitError(
        f"The fit at alpha={alpha:.3g} did not converge. The columns may be nearly collinear, or "
        "fit the target almost perfectly. Use a larger alpha."
    )


@dataclass(frozen=True)
class Solution:
    alpha: float
    coefficients: Array  # (fits, outputs, 1 + terms)
    fold_losses: Array  # the weighted mean validation loss of each fold with validation weight
    term_stds: Array  # (terms,) over all rows
    solver_name: SolverName


@dataclass(frozen=True)
class AlphaGrid:
    """The logarithmic grid of `alpha="cv"`."""

    start: float
    default_stop: float
    min_alpha: float  # to which it extends while the risk decreases
    early_stop_ratio: float  # of the risk to its minimum
    steps_per_decade: int

    @classmethod
    def for_smooth_penalty(
        cls, penalty: Penalty, default_stop: float, min_alpha: float, early_stop_ratio: float
    ) -> Self:
        """`default_stop` and `min_alpha` are for unit `l2_weights`, and are rescaled."""
        weights = penalty.l2_weights[-1, 0]
        # At α = 1 / weight, a term's penalty equals its variance.
        low, high = (1 / weights.max(), 1 / weights[weights > 0].min()) if weights.any() else (1, 1)
        return cls(high, default_stop * low, min_alpha * low, early_stop_ratio, 2)

    @classmethod
    def for_sparse_penalty(
        cls, penalty: Penalty, null_gradient: Array, early_stop_ratio: float
    ) -> Self:
        alpha_max = penalty.compute_alpha_max(null_gradient) or 1
        # With standardize=False, the most penalized term enters far below alpha_max.
        max_weight = (penalty.factors * penalty.scales)[-1].max(initial=1e-300)
        last_entry = min(alpha_max, (abs(null_gradient).max() or 1) / max_weight)
        # `list_alphas` rounds to the nearest step, which must not be below alpha_max.
        stops = _SPARSE_DEFAULT_RATIO * last_entry, _SPARSE_MIN_RATIO * last_entry
        return cls(alpha_max * 10**0.05, *stops, early_stop_ratio, 10)

    def list_alphas(self, first: float, last: float) -> list[float]:
        """Return the grid points from the one nearest `first` to the one nearest `last`."""
        start, stop = (round(self.steps_per_decade * math.log10(end)) for end in (first, last))
        sign = 1 if stop > start else -1
        return [10 ** (step / self.steps_per_decade) for step in range(start, stop + sign, sign)]


class Solver(ABC):
    """Solves all fits of one problem with one penalty, at any α. Decreasing α is fastest."""

    operator: DesignOperator

    def create_grid(self) -> AlphaGrid:
        raise NotImplementedError(f"{type(self).__name__} has no penalty, and so no grid of alpha.")

    def precompute(self, alphas: Sequence[float]) -> None:  # noqa: B027
        """Announce the next calls of `solve`, for a solver that is faster on many α at once."""

    @abstractmethod
    def solve(self, alpha: float, final: bool = False) -> Solution:
        """If `final`, solve the fit on all rows to full precision."""

    def compute_held_out(self, solutions: Sequence[Solution]) -> list[OutOfFoldScores]:
        """Return each solution's out-of-fold scores, reading each validation row once."""
        folds, (_, output_count, size) = (
            self.operator.problem.folds,
            solutions[0].coefficients.shape,
        )
        stacked = np.stack([solution.coefficients[:-1] for solution in solutions], axis=1)
        stacked, (rows, fold_indices) = stacked.reshape(len(folds), -1, size), folds.entries
        rows_by_fold = np.split(rows, np.searchsorted(fold_indices, range(1, len(folds))))
        scores = np.hstack(list(map(self.operator.compute_scores, rows_by_fold, stacked)))
        by_solution = np.ascontiguousarray(scores).reshape(len(solutions), output_count, -1)
        return [OutOfFoldScores(rows, fold_indices, scores) for scores in by_solution]
