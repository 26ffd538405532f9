"""The minimum of a quadratic plus a group lasso penalty.

Block coordinate descent finds the support. If it is slow, as with correlated groups, Newton steps
on that support finish the work, as the penalty is smooth there.
"""

import numpy as np
from scipy.linalg import block_diag, lapack

from foldwise.data.column import Array
from foldwise.linear.penalties import GroupLasso
from foldwise.linear.solvers.groups.block_descent import (
    GroupPenalty,
    compute_penalty_change,
    descend_blocks,
)
from foldwise.linear.solvers.groups.quadratic import BlockHessian, fill_blocks

_MAX_ROUNDS = 200
_MIN_SWEEPS, _MAX_SWEEPS = 5, 500  # per round
_MAX_NEWTON_SIZE = 4000  # coefficients
_NEWTON_OVERHEAD, _GROUP_OVERHEAD = 500_000, 1000  # in multiply-adds
_LAPACK_SPEEDUP = 4  # over the sweeps, per multiply-add
_DAMPING = 1e-12  # relative to the diagonal, so that aliased terms still factorize
_STEP_SIZES = 0.5 ** np.arange(8)


def minimize_subproblem(
    hessian: BlockHessian, penalty: GroupLasso, alpha: float, fit: int, terms: Array,
    theta: Array, gradient: Array, tolerance: float,
) -> bool:  # fmt: skip
    """Move the `terms` of one fit's (outputs, 1 + terms) θ to the optimum in place.

    `gradient` is the quadratic's at θ. Return whether the optimum is reached within `tolerance`.
    """
    terms = terms[np.argsort(penalty.groups[terms], kind="stable")]
    groups = np.concatenate([[-1], penalty.groups[terms], [-1]])
    bounds = np.flatnonzero(groups[1:] != groups[:-1])
    if not len(terms):
        return True
    l1, d = (alpha * array[fit, 0, terms] for array in (penalty.l1_weights, penalty.group_weights))
    local_penalty = GroupPenalty(bounds, l1, d, penalty.dense_signs[terms])
    x, gradient = theta.take(terms, axis=1), gradient.take(terms, axis=1)
    blocks, step = _compute_blocks(hessian, terms, bounds, len(x)), np.zeros_like(x)
    for _ in range(_MAX_ROUNDS):
        sweep_count = _count_sweeps_per_newton_step(hessian, len(bounds), x)
        arguments = x, gradient, step, float(tolerance), sweep_count
        if converged := descend_blocks(hessian, terms, blocks, local_penalty, *arguments):
            break
        step = _compute_newton_step(hessian, terms, local_penalty, x, gradient)
    theta[:, terms] = x
    return converged


def _compute_blocks(hessian: BlockHessian, terms: Array, bounds: Array, output_count: int) -> Array:
    blocks = np.empty((output_count, np.square(np.diff(bounds)).sum()))
    fill_blocks(hessian, terms, bounds, blocks)
    return blocks


def _count_sweeps_per_newton_step(hessian: BlockHessian, group_count: int, theta: Array) -> int:
    """Return the number of sweeps that cost as much as a Newton step."""
    size = int(np.count_nonzero(theta)) or theta.size
    sweep_cost, hessian_cost = size * hessian.state_size, 0.0
    if not len(hessian.grams):
        sweep_cost = 2 * size * len(hessian.values) // len(hessian.starts)
        hessian_cost = sweep_cost * size / len(theta) / 4
    sweep_cost += _GROUP_OVERHEAD * group_count
    newton_cost = _NEWTON_OVERHEAD + hessian_cost + size**3 / 6 / _LAPACK_SPEEDUP + 20 * size**2
    return int(min(_MIN_SWEEPS + newton_cost / sweep_cost, _MAX_SWEEPS))


def _compute_newton_step(
    hessian: BlockHessian, terms: Array, penalty: GroupPenalty, theta: Array, gradient: Array
) -> Array:
    """Return the best multiple of Newton's step on the support, stopping each entry at its kink."""
    best_step, best_value = np.zeros_like(theta), 0.0
    is_used = theta.any(axis=0) | (penalty.d == 0) & (penalty.signs == 0)
    if not 0 < len(theta) * is_used.sum() <= _MAX_NEWTON_SIZE:
        return best_step
    used = np.flatnonzero(is_used)
    grams = _compute_blocks(hessian, terms[used], np.array([0, len(used)]), len(theta))
    matrix = block_diag(*grams.reshape(len(theta), len(used), len(used)))
    groups = np.searchsorted(penalty.bounds, used, "right")
    groups, l1, d, signs = (
        np.tile(a, len(theta)) for a in (groups, *(a[used] for a in penalty[1:]))
    )
    x, g, has_kink = theta[:, used].ravel(), gradient[:, used].ravel(), (l1 > 0) | (signs != 0)

    # ‖d·x‖ = N has the gradient u = d²·x / N, and the Hessian (diag(d²) − u·uᵀ) / N.
    norms = np.where(d > 0, np.sqrt(np.bincount(groups, (d * x) ** 2))[groups], 1)
    u = d**2 * x / norms
    system = matrix - (groups[:, None] == groups) * np.outer(u / norms, u)
    diagonal = system.diagonal() + d**2 / norms
    np.fill_diagonal(system, diagonal + _DAMPING * (diagonal + d**2 / norms))
    free = np.flatnonzero((x != 0) | ~has_kink)
    residual, direction = -(g + u + l1 * np.sign(x)), np.zeros(len(x))
    _, direction[free], failed = lapack.dposv(system[np.ix_(free, free)], residual[free])
    if failed:
        return best_step

    # The step sizes at which an entry or a group's radial component reaches 0.
    radial_rates = np.bincount(groups, u * direction)[groups] / norms
    rates = np.minimum(radial_rates, has_kink * direction / np.where(x != 0, x, 1))
    limits = 1 / np.maximum(-rates, 1e-300)
    for step_size in np.r_[_STEP_SIZES, min(limits.min(), 1)]:
        change = np.where(step_size < limits, step_size * direction, -x)
        step = np.zeros_like(theta)
        step[:, used] = change.reshape(len(theta), -1)
        value = (g + matrix @ change / 2) @ change + compute_penalty_change(penalty, theta, step)
        if value < best_value:
            best_step, best_value = step, value
    return best_step
