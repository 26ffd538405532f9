"""Block coordinate descent on a quadratic plus a group norm, with Anderson acceleration."""

from typing import NamedTuple

import numpy as np

from foldwise.compute.loops import compile_loop
from foldwise.data.column import Array
from foldwise.linear.solvers.gram_coordinate_descent import (
    add_multiple,
    compute_dot,
    soft_threshold,
)
from foldwise.linear.solvers.groups.quadratic import (
    BlockHessian,
    compute_curvature,
    read_products,
    update_state,
)

_MEMORY_SIZE = 12
_FULL_SWEEP_PERIOD = 4  # the other sweeps skip the groups that are 0
_MIN_INDEPENDENCE = 1e-12  # the squared sine between a new residual change and the stored ones
_MAX_BLOCK_ITERATIONS, _BLOCK_TOLERANCE = 10, 1e-2  # relative to the first iteration's change
_MIN_CURVATURE = 1e-14
_ROUNDING = 1e-15  # of a gradient, per unit of Σ|θ|


class GroupPenalty(NamedTuple):
    """Σ l1·|θ| + Σ over groups of ‖d·θ‖₂, where signs·θ ≥ 0. It includes α."""

    bounds: Array  # (groups + 1,) the first term of each group, whose terms are adjacent
    l1: Array  # (terms,), like the next two
    d: Array
    signs: Array


@compile_loop
def descend_blocks(
    hessian: BlockHessian, terms: Array, blocks: Array, penalty: GroupPenalty, theta: Array,
    gradient: Array, step: Array, tolerance: float, max_sweeps: int,
) -> bool:  # fmt: skip
    """Minimize gradient·s + ½·sᵀHs + penalty(θ + s) from s = `step`, and add s to θ in place.

    The three arrays have shape (outputs, terms). Return whether the last sweep's changes had a
    norm in diag(H) within `tolerance`. If not, `gradient` is updated to that at the new θ.
    """
    output_count, size = len(theta), theta.size
    # An iterate is a step followed by its state, so that linear combinations keep them consistent.
    iterate = np.zeros(size + output_count * hessian.state_size)
    steps, states = iterate[:size].reshape(theta.shape), iterate[size:].reshape(output_count, -1)
    for k in range(output_count):
        add_multiple(steps[k], 1.0, step[k])
        update_state(hessian, states[k], k, terms, step[k])
    iterates, residuals = np.zeros((_MEMORY_SIZE, len(iterate))), np.zeros((_MEMORY_SIZE, size))
    residual, swept, stored_count, converged = np.zeros(size), iterate.copy(), -1, False
    is_small_change = False
    for sweep in range(max_sweeps):
        _scale_into(residual, -1.0, iterate)
        is_full = is_small_change or sweep % _FULL_SWEEP_PERIOD == 0
        change, scale = _sweep_groups(
            hessian, terms, blocks, penalty, theta, gradient, steps, states, is_full
        )
        is_small_change = change <= 2 * max(tolerance, _ROUNDING * scale)
        converged = is_full and change <= max(tolerance, _ROUNDING * scale)
        if converged:
            break
        add_multiple(residual, 1.0, iterate)
        _scale_into(swept, 1.0, iterate)
        value = _compute_value(hessian, terms, penalty, theta, gradient, steps, states)
        stored_count = _extrapolate_iterate(iterate, residual, iterates, residuals, stored_count)
        if not _compute_value(hessian, terms, penalty, theta, gradient, steps, states) <= value:
            _scale_into(iterate, 1.0, swept)
            stored_count = -1
    for k in range(output_count):
        add_multiple(theta[k], 1.0, steps[k])
        if not converged:
            read_products(hessian, states[k], k, terms, residual)
            add_multiple(gradient[k], 1.0, residual)
    return converged


@compile_loop
def compute_penalty_change(penalty: GroupPenalty, theta: Array, step: Array) -> float:
    """Return penalty(θ + step) − penalty(θ), without the cancellation of subtracting two sums."""
    total = 0.0
    for group in range(len(penalty.bounds) - 1):
        old_square, new_square, square_change = 0.0, 0.0, 0.0
        for k in range(len(theta)):
            for i in range(penalty.bounds[group], penalty.bounds[group + 1]):
                old, new, weight = theta[k, i], theta[k, i] + step[k, i], penalty.d[i] ** 2
                if penalty.signs[i] * new < 0:
                    return np.inf
                l1_change = np.sign(old) * step[k, i] if old * new > 0 else abs(new) - abs(old)
                total += penalty.l1[i] * l1_change
                old_square, new_square = old_square + weight * old**2, new_square + weight * new**2
                square_change += weight * step[k, i] * (old + new)
        if square_change:
            total += square_change / (np.sqrt(old_square) + np.sqrt(new_square))
    return total


@compile_loop
def _compute_value(
    hessian: BlockHessian, terms: Array, penalty: GroupPenalty, theta: Array, gradient: Array,
    steps: Array, states: Array,
) -> float:  # fmt: skip
    value = compute_penalty_change(penalty, theta, steps)
    for k in range(len(theta)):
        value += compute_dot(gradient[k], steps[k])
        value += compute_curvature(hessian, states[k], k, terms, steps[k]) / 2
    return value


@compile_loop
def _scale_into(destination: Array, multiplier: float, source: Array) -> None:
    for i in range(len(destination)):
        destination[i] = multiplier * source[i]


@compile_loop
def _extrapolate_iterate(
    iterate: Array, residual: Array, iterates: Array, residuals: Array, count: int
) -> int:
    """Replace `iterate` by the affine combination of the latest ones that has the least residual.

    The first `count` rows of `residuals` are orthonormalized differences, and `iterates` has the
    same combinations of iterates. The last rows hold the previous sweep's, unless `count` is −1.
    Return the new count.
    """
    if count >= 0:
        count %= len(iterates) - 1
        new_iterate, new_residual = iterates[count], residuals[count]
        _scale_into(new_iterate, 1.0, iterate)
        add_multiple(new_iterate, -1.0, iterates[-1])
        _scale_into(new_residual, 1.0, residual)
        add_multiple(new_residual, -1.0, residuals[-1])
        min_square = _MIN_INDEPENDENCE * compute_dot(new_residual, new_residual)
        for i in range(count):
            projection = compute_dot(new_residual, residuals[i])
            add_multiple(new_residual, -projection, residuals[i])
            add_multiple(new_iterate, -projection, iterates[i])
        square = compute_dot(new_residual, new_residual)
        if square > min_square:
            _scale_into(new_residual, 1 / np.sqrt(square), new_residual)
            _scale_into(new_iterate, 1 / np.sqrt(square), new_iterate)
        else:
            count = -1
    _scale_into(iterates[-1], 1.0, iterate)
    _scale_into(residuals[-1], 1.0, residual)
    for i in range(count + 1):
        add_multiple(iterate, -compute_dot(residual, residuals[i]), iterates[i])
    return count + 1


@compile_loop
def _sweep_groups(
    hessian: BlockHessian, terms: Array, blocks: Array, penalty: GroupPenalty, theta: Array,
    gradient: Array, steps: Array, states: Array, is_full: bool,
) -> tuple[float, float]:  # fmt: skip
    """Minimize over each nonzero group in turn, or over every group if `is_full`.

    Return √(Σ Hⱼⱼ·changeⱼ²) and Σ √Hⱼⱼ·|θⱼ|.
    """
    x, product, linear = np.empty_like(theta), np.empty_like(theta), np.empty_like(theta)
    changes, next_offset, square, scale = np.zeros(len(terms)), 0, 0.0, 0.0
    for group in range(len(penalty.bounds) - 1):
        start, size = penalty.bounds[group], penalty.bounds[group + 1] - penalty.bounds[group]
        offset, next_offset, is_visited = next_offset, next_offset + size**2, is_full
        for k in range(len(theta)):
            for i in range(size):
                x[k, i] = theta[k, start + i] + steps[k, start + i]
                is_visited |= x[k, i] != 0
        if not is_visited:
            continue
        group_terms = terms[start : start + size]
        _multiply_block(blocks, offset, size, x, product)
        for k in range(len(theta)):
            read_products(hessian, states[k], k, group_terms, linear[k])
            for i in range(size):
                linear[k, i] = product[k, i] - linear[k, i] - gradient[k, start + i]
        _minimize_block(blocks, offset, start, size, penalty, linear, x, product)
        for k in range(len(theta)):
            for i in range(size):
                j, curvature = start + i, abs(blocks[k, offset + i * (size + 1)])
                scale += np.sqrt(curvature) * abs(x[k, i])
                changes[i] = x[k, i] - theta[k, j] - steps[k, j]
                steps[k, j], square = x[k, i] - theta[k, j], square + curvature * changes[i] ** 2
            update_state(hessian, states[k], k, group_terms, changes)
    return np.sqrt(square), scale


@compile_loop
def _multiply_block(blocks: Array, offset: int, size: int, x: Array, product: Array) -> None:
    for k in range(len(x)):
        for i in range(size):
            product[k, i] = 0
        for i in range(size):
            if x[k, i]:
                for j in range(size):
                    product[k, j] += x[k, i] * blocks[k, np.uint64(offset + i * size + j)]


@compile_loop
def _minimize_block(
    blocks: Array, offset: int, start: int, size: int, penalty: GroupPenalty, linear: Array,
    x: Array, product: Array,
) -> None:  # fmt: skip
    """Move x towards the minimum of ½·xᵀHx − linear·x + penalty(x), keeping product = H·x.

    Unless that is 0, it alternates the exact minimum along the ray through x with coordinate
    descent on the bound ‖d·x‖ ≤ (‖d·x‖² / N + N) / 2, where N is the current norm.
    """
    l1, d, signs = penalty.l1[start:], penalty.d[start:], penalty.signs[start:]
    if d[0]:
        dual_square = 0.0
        for k in range(len(x)):
            for i in range(size):
                dual_square += (soft_threshold(linear[k, i], l1[i], signs[i]) / d[i]) ** 2
        if dual_square <= 1:
            for k in range(len(x)):
                for i in range(size):
                    x[k, i] = 0
            return
    first_square = 0.0
    for _ in range(_MAX_BLOCK_ITERATIONS):
        norm = _minimize_along_ray(size, l1, d, linear, x, product) if d[0] else 1.0
        if norm == 0:  # restart from the direction of steepest descent
            for k in range(len(x)):
                for i in range(size):
                    x[k, i] = soft_threshold(linear[k, i], l1[i], signs[i]) / d[i] ** 2
            _multiply_block(blocks, offset, size, x, product)
            norm = _minimize_along_ray(size, l1, d, linear, x, product)
            if norm == 0:
                return
        square = 0.0
        for k in range(len(x)):
            for i in range(size):
                curvature = max(blocks[k, offset + i * (size + 1)], _MIN_CURVATURE)
                unpenalized = linear[k, i] - product[k, i] + curvature * x[k, i]
                updated = soft_threshold(unpenalized, l1[i], signs[i])
                updated /= curvature + d[i] ** 2 / norm
                change, x[k, i] = updated - x[k, i], updated
                for j in range(size):  # slices of so few entries cost more than the arithmetic
                    product[k, j] += change * blocks[k, np.uint64(offset + i * size + j)]
                square += curvature * change**2
        first_square = first_square or square
        if square <= _BLOCK_TOLERANCE * first_square:
            return


@compile_loop
def _minimize_along_ray(
    size: int, l1: Array, d: Array, linear: Array, x: Array, product: Array
) -> float:
    """Multiply x and `product` by the best factor that is at least 0. Return the new ‖d·x‖."""
    decrease, curvature, square, magnitude, min_curvature = 0.0, 0.0, 0.0, 0.0, 0.0
    for k in range(len(x)):
        for i in range(size):
            decrease += linear[k, i] * x[k, i] - l1[i] * abs(x[k, i])
            curvature += x[k, i] * product[k, i]
            magnitude += abs(linear[k, i] * x[k, i])
            min_curvature += _MIN_CURVATURE * x[k, i] ** 2
            square += (d[i] * x[k, i]) ** 2
    norm = float(np.sqrt(square))
    # Along a flat ray, dividing by the curvature would amplify rounding errors.
    if abs(decrease - norm - curvature) <= _ROUNDING * magnitude:
        return norm
    factor = max(decrease - norm, 0) / max(curvature, min_curvature)
    for k in range(len(x)):
        for i in range(size):
            x[k, i], product[k, i] = factor * x[k, i], factor * product[k, i]
    return factor * norm
