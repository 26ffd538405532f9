"""The contract of `Penalty` over all implementations."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from foldwise.linear.penalties import PENALTIES, ElasticNet, GroupLasso

GROUPS, SIGNS = np.array([0, 1, 2, 3, 2, 2]), np.array([0, 0, 1, -1, 0, 1.0])
EXAMPLES = [
    ElasticNet(0),
    ElasticNet(0.4),
    ElasticNet(1),
    GroupLasso(GROUPS),
    GroupLasso(GROUPS, 0.4),
]
EXAMPLES += [replace(penalty, signs=SIGNS) for penalty in EXAMPLES]
SHAPE = (2, 3, 6)  # fits, outputs, 1 + terms

parametrize_penalties = pytest.mark.parametrize("penalty", EXAMPLES, ids=repr)
draw_seeds = given(seed=st.integers(0, 1000))


def bind_randomly(penalty, seed):
    """Return the penalty with random factors and scales, and a random θ. Term 1 is unpenalized."""
    random = np.random.default_rng(seed)
    factors, scales = random.uniform(0.5, 2, size=(2, SHAPE[0], 1, SHAPE[2]))
    factors[..., :2] = 0
    return replace(penalty, factors=factors, scales=scales), random.normal(size=SHAPE)


def test_every_registered_penalty_has_an_example():
    assert set(PENALTIES) <= set(map(type, EXAMPLES))


@parametrize_penalties
@draw_seeds
def test_the_prox_minimizes_its_objective(penalty, seed):
    penalty, theta = bind_randomly(penalty, seed)
    step_sizes = np.array([0.1, 0.7])
    prox = penalty.apply_prox(theta, step_sizes[:, None, None])

    def compute_objective(x):
        return ((x - theta) ** 2).sum(
            axis=(1, 2)
        ) / 2 + step_sizes * penalty.compute_nonsmooth_value(x)

    assert_array_equal(prox[..., :2], theta[..., :2])
    for offset in 1e-4 * np.eye(theta[0].size).reshape(-1, *SHAPE[1:]):
        neighbors = np.minimum(compute_objective(prox + offset), compute_objective(prox - offset))
        assert (compute_objective(prox) < neighbors).all()


@parametrize_penalties
@draw_seeds
def test_the_distance_is_zero_only_at_a_fixed_point_of_the_prox(penalty, seed):
    penalty, theta = bind_randomly(penalty, seed)
    prox = penalty.apply_prox(theta, np.full((2, 1, 1), 0.5))
    assert_allclose(
        penalty.compute_subdifferential_distance(prox, prox - theta, 0.5), 0, atol=1e-14
    )
    distances = penalty.compute_subdifferential_distance(prox, prox - theta - 0.01, 0.5)
    assert_allclose(distances[prox != 0], 0.01)


@pytest.mark.parametrize("penalty", [p for p in EXAMPLES if p.has_alpha_max], ids=repr)
@draw_seeds
def test_alpha_max_is_the_least_alpha_at_which_zero_is_optimal(penalty, seed):
    penalty, gradient = bind_randomly(penalty, seed)
    gradient[..., :2] = 0
    alpha_max, zero = penalty.compute_alpha_max(gradient), np.zeros(SHAPE)
    assert not penalty.compute_subdifferential_distance(zero, gradient, 1.001 * alpha_max).any()
    assert penalty.compute_subdifferential_distance(zero, gradient, 0.999 * alpha_max).any()


@parametrize_penalties
@draw_seeds
def test_the_value_is_the_quadratic_part_plus_the_nonsmooth_part(penalty, seed):
    penalty, theta = bind_randomly(penalty, seed)
    theta = penalty.project_onto_constraints(theta)
    nonsmooth = penalty.compute_nonsmooth_value(theta)
    assert penalty.has_alpha_max == nonsmooth.any()
    assert not penalty.compute_value(np.zeros(SHAPE), 2).any()
    assert not penalty.l2_weights[..., :2].any()
    quadratic = (penalty.compute_smooth_gradient(theta, 2) * theta).sum(axis=(1, 2)) / 2
    assert_allclose(penalty.compute_value(theta, 2), quadratic + 2 * nonsmooth)


@parametrize_penalties
@draw_seeds
def test_the_gradient_and_the_change_agree_with_the_value(penalty, seed):
    penalty, theta = bind_randomly(penalty, seed)
    theta = penalty.apply_prox(theta, np.full((2, 1, 1), 0.5))
    direction = np.random.default_rng(seed + 1).normal(size=SHAPE)
    step = penalty.project_onto_constraints(theta + direction) - theta
    expected = penalty.compute_nonsmooth_value(theta + step) - penalty.compute_nonsmooth_value(
        theta
    )
    assert_allclose(penalty.compute_nonsmooth_change(theta, step, 2), 2 * expected)
    step = 1e-12 * direction * penalty.find_shared_support(theta, theta)
    expected = (penalty.compute_nonsmooth_gradient(theta, 2) * step).sum(axis=(1, 2))
    assert_allclose(penalty.compute_nonsmooth_change(theta, step, 2), expected, rtol=1e-7)
