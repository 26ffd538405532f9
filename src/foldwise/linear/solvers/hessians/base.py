"""A Hessian approximation. As a preconditioner, it does not affect the optimum."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.linalg import blas, lapack

from foldwise.data.column import Array
from foldwise.linear.options import SolverName
from foldwise.linear.solvers.iterative import FINAL_TOLERANCE
from foldwise.linear.solvers.objective import L1L2Objective, Point

MIN_CURVATURE = 1e-14

_STALE_LOSS_RATIO, _MIN_SLOW_STEPS = 0.25, 6


class HessianApproximation(ABC):
    """Approximates Zᵀ·diag(hessian_weights)·Z for each output.

    The coupling between softmax's outputs is left to the secant pairs of L-BFGS.
    """

    name: SolverName
    refresh_cost: float  # in passes
    slow_step_count = 0  # since the last refresh
    is_truncated = False  # it omits off-diagonal entries, so the secant pairs survive a refresh
    is_exact = False  # secant pairs would only degrade its steps
    final_tolerance = FINAL_TOLERANCE
    _reference_losses: Array | None = None  # (fits,) at the last refresh

    @abstractmethod
    def recompute(self, objective: L1L2Objective, theta: Array, active_mask: Array) -> None:
        """Compute the approximation at θ, for the fits in the (fits,) `active_mask`."""

    @abstractmethod
    def compute_step(
        self, objective: L1L2Objective, theta: Array, gradient: Array, active_mask: Array
    ) -> Array:
        """Return the step from θ that minimizes the quadratic model plus the L1 penalty.

        For a smooth penalty that is −H⁻¹·gradient. It may be 0 for fits outside `active_mask`.
        """

    def is_stale(
        self, objective: L1L2Objective, point: Point, active_mask: Array, refresh_threshold: float
    ) -> bool:
        """Return whether to refresh: once slow_step_count ≥ refresh_threshold·refresh_cost.

        If the Hessian depends on θ, also after `_MIN_SLOW_STEPS` once an active fit's loss is below
        `_STALE_LOSS_RATIO` times its value at the last refresh.
        """
        if self._reference_losses is None:
            self._reference_losses = point.train_loss
        if self.slow_step_count >= refresh_threshold * self.refresh_cost:
            return True
        if self.slow_step_count < _MIN_SLOW_STEPS or objective.problem.family.is_least_squares:
            return False
        has_dropped = point.train_loss < _STALE_LOSS_RATIO * self._reference_losses
        return bool(has_dropped[active_mask].any())

    def prepare_for_alpha(self, objective: L1L2Objective, point: Point) -> None:
        """Called before each minimization, with its starting point."""
        if self.slow_step_count >= self.refresh_cost:
            self.refresh_at(objective, point, np.ones(len(point.theta), bool))

    def refresh_at(self, objective: L1L2Objective, point: Point, active_mask: Array) -> None:
        self.recompute(objective, point.theta, active_mask)
        self.slow_step_count, self._reference_losses = 0, point.train_loss

    def solve_directly(
        self, objective: L1L2Objective, tolerance: float | Array
    ) -> tuple[Point | None, bool]:
        """Return a point found without L-BFGS, if any, and whether it is within `tolerance`."""
        return None, False

    def compute_initial_point(self, objective: L1L2Objective, null_point: Point) -> Point:
        """Return the start for an α that has no warm start."""
        return null_point


def solve_cholesky(factor: Array, vectors: Array) -> Array:
    """Return (k, n) `vectors` times (factor·factorᵀ)⁻¹, for a lower triangular `factor`."""
    if len(vectors) > 1:
        return lapack.dpotrs(factor, vectors.T, lower=True)[0].T
    # For one vector, this takes half the time of dpotrs.
    return blas.dtrsv(factor, blas.dtrsv(factor, vectors[0], lower=True), lower=True, trans=1)
