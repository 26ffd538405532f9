"""A warm start for the next α, from the optima at earlier ones."""

from collections.abc import Mapping, Sequence

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.penalties import L1L2Penalty
from foldwise.linear.solvers.hessians.base import HessianApproximation
from foldwise.linear.solvers.objective import L1L2Objective, Point

_KNOT_COUNT = 3
_NONSMOOTH_PATH_LENGTH = 3  # earlier optima have other supports, and give worse starts
_DAMPING = 1e-10  # relative to the diagonal, as the path's chords are almost parallel


def extrapolate_path(
    objective: L1L2Objective, hessian: HessianApproximation, path: Sequence[Point]
) -> Array:
    """Return the best θ in the affine span of `path`, plus one Newton step. It needs no pass.

    The loss's gradient at each point is independent of α, and is interpolated linearly. At the best
    θ the objective's gradient is orthogonal to every chord (the Galerkin condition).
    """
    if not (objective.penalty.is_smooth or hessian.is_exact):
        path = path[:_NONSMOOTH_PATH_LENGTH]
    nearest, fit_count = path[0].theta, len(path[0].theta)
    penalty, alpha = objective.penalty, objective.alpha
    gradient = objective.compute_gradient(path[0])
    chords = np.stack([(p.theta - nearest).reshape(fit_count, -1) for p in path[1:]], axis=1)
    changes = [(objective.compute_gradient(p) - gradient).reshape(fit_count, -1) for p in path[1:]]
    gradient_changes = np.stack(changes, axis=1)
    subgradient = gradient + penalty.compute_nonsmooth_gradient(nearest, alpha)
    total_changes = [
        change.reshape(nearest.shape) + penalty.compute_gradient_change(nearest, p.theta, alpha)
        for change, p in zip(changes, path[1:], strict=True)
    ]
    reduced_hessian = chords @ np.stack(total_changes, axis=1).reshape(chords.shape).mT
    reduced_hessian += np.eye(len(path) - 1) * (
        _DAMPING * abs(reduced_hessian) + (reduced_hessian == 0)
    )
    reduced_gradient = chords @ subgradient.reshape(fit_count, -1, 1)
    step_sizes = -np.linalg.solve(reduced_hessian, reduced_gradient).mT
    theta = nearest + (step_sizes @ chords).reshape(nearest.shape)
    if hessian.is_exact:  # its steps are expensive, and more so from the wrong sign
        return np.where(penalty.find_shared_support(theta, nearest), theta, 0)
    theta = penalty.project_onto_constraints(theta)
    gradient += (step_sizes @ gradient_changes).reshape(nearest.shape)
    return theta + hessian.compute_step(objective, theta, gradient, np.ones(fit_count, bool))


def extrapolate_thetas(
    thetas: Mapping[float, Array], alpha: float, penalty: L1L2Penalty
) -> Array | None:
    """Extrapolate a polynomial in α through the nearest optima above it, within their support.

    Return None unless there are two, of which the nearest is about as far as they are apart.
    """
    knots = sorted(solved for solved in thetas if alpha <= solved < np.inf)[:_KNOT_COUNT]
    if len(knots) < 2 or not 0 < knots[0] - alpha <= 2 * (knots[1] - knots[0]):
        return None
    theta = np.zeros_like(thetas[knots[0]])
    for knot in knots:  # Lagrange's formula
        theta += thetas[knot] * np.prod([(alpha - k) / (knot - k) for k in knots if k != knot])
    return np.where(penalty.find_shared_support(theta, thetas[knots[0]]), theta, 0)
