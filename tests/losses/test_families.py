"""The contract of `Family` and `Link`, over all implementations, and each one's formula."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from foldwise import FoldwiseError
from foldwise.compute import open_backend
from foldwise.estimators.family_settings import check_target
from foldwise.losses import (
    REGRESSION_FAMILIES,
    Bernoulli,
    Categorical,
    Gamma,
    Gaussian,
    NegativeBinomial,
    Poisson,
    Tweedie,
    get_class_family,
    get_regression_family,
)

FAMILIES = [cls(n) for cls in REGRESSION_FAMILIES.values() for n in (1, 3)]
FAMILIES += [
    NegativeBinomial(theta=7.5),
    Tweedie(power=1.2),
    get_class_family(2),
    get_class_family(4),
]
STEP = 1e-5

parametrize_families = pytest.mark.parametrize("family", FAMILIES, ids=repr)


def draw_rows(family, seed=0, row_count=6):
    """Return scores, and a valid target."""
    random = np.random.default_rng(seed)
    scores = random.uniform(-3, 3, size=(family.output_count, row_count))
    if family.is_classification:
        return scores, random.integers(family.class_count, size=(1, row_count)).astype(float)
    return scores, family.compute_mean(random.normal(size=scores.shape))


def compute_numerical_derivative(function, scores, output):
    offset = STEP * np.eye(len(scores))[output, :, None]
    return (function(scores + offset) - function(scores - offset)) / (2 * STEP)


@parametrize_families
@given(seed=st.integers(0, 1000))
def test_derivatives_match_finite_differences(family, seed):
    scores, y = draw_rows(family, seed)
    gradient, hessian = family.compute_derivatives(scores, y)
    assert_array_equal(gradient, family.compute_gradient(scores, y))
    for output, unit_vector in enumerate(np.eye(family.output_count)[:, :, None]):
        derivative = compute_numerical_derivative(
            lambda s: family.compute_loss(s, y), scores, output
        )
        assert_allclose(gradient[output], derivative[0], atol=1e-8)
        column = compute_numerical_derivative(
            lambda s: family.compute_gradient(s, y), scores, output
        )
        assert_allclose(
            family.compute_hessian_weights(scores, y)[output], column[output], atol=1e-8
        )
        assert_allclose(hessian.multiply(unit_vector), column, atol=1e-8)
        entries = [hessian.compute_entry(other, output) for other in range(family.output_count)]
        assert_allclose(entries, column, atol=1e-8)


@parametrize_families
def test_the_loss_is_nonnegative_convex_and_zero_at_the_target(family):
    scores, y = draw_rows(family, row_count=100)
    assert family.compute_loss(scores, y).shape == (1, 100)
    assert (family.compute_loss(scores, y) >= 0).all()
    assert (family.compute_hessian_weights(scores, y) >= 0).all()
    mean = y
    if family.is_classification:
        one_hot = np.eye(family.class_count)[y[0].astype(int)].T[-family.output_count :]
        mean = one_hot.clip(1e-14, 1 - 1e-14)
    assert_allclose(family.compute_loss(family.link.compute_scores(mean), y), 0, atol=1e-12)


@parametrize_families
def test_the_link_inverts_the_mean(family):
    scores, _ = draw_rows(family)
    scores -= scores.mean(axis=0) * family.is_shift_invariant
    assert_allclose(family.link.compute_scores(family.compute_mean(scores)), scores)


@parametrize_families
def test_fisher_weights_are_the_derivative_of_the_expected_gradient(family):
    scores, _ = draw_rows(family)
    mean = family.compute_mean(scores)
    assert_allclose(family.compute_expected_gradient(scores, mean), 0, atol=1e-14)
    for output, weights in enumerate(family.compute_fisher_weights(scores)):
        column = compute_numerical_derivative(
            lambda s: family.compute_expected_gradient(s, mean), scores, output
        )
        assert_allclose(weights, column[output], atol=1e-8)


@parametrize_families
def test_the_intercept_only_fit_has_zero_gradient(family):
    _, y = draw_rows(family, row_count=100)
    means = np.bincount(y[0].astype(int)) / 100 if family.is_classification else y.mean(axis=1)
    intercepts = family.fit_intercept_only(means, 0)
    assert intercepts.shape == (family.output_count,)
    assert_allclose(family.compute_gradient(intercepts[:, None], y).mean(axis=1), 0, atol=1e-14)
    means[0] = 0
    assert np.isfinite(family.fit_intercept_only(np.array([means, means]), 1e-12)).all()


@parametrize_families
def test_the_declared_properties_are_true(family):
    scores, y = draw_rows(family)
    losses = family.compute_loss(scores, y)
    assert family.is_shift_invariant == np.allclose(family.compute_loss(scores + 1, y), losses)
    assert family.is_least_squares == np.allclose(((scores - y) ** 2).sum(axis=0) / 2, losses)
    assert family.is_classification == (family.default_metric == "log_loss")
    assert {pickle.loads(pickle.dumps(family))} == {family}


@parametrize_families
def test_a_target_outside_the_range_is_reported_with_its_row(family):
    _, y = draw_rows(family)
    check_target(family, y, True)
    low, high = family.target_range.low, family.target_range.high
    invalid_values = [np.nan, *(value for value in (low - 1, high + 1) if np.isfinite(value))]
    for value in invalid_values + [low] * (not family.target_range.includes_low):
        y[-1, 4] = value
        with pytest.raises(FoldwiseError, match=f"is {value:g} in row 5,"):
            check_target(family, y, True)


@parametrize_families
def test_traced_formulas_equal_numpy(family):
    def compute_family_outputs(scores, y):
        derivatives = family.compute_gradient(scores, y), family.compute_hessian_weights(scores, y)
        return family.compute_loss(scores, y), family.compute_mean(scores), *derivatives

    arrays = draw_rows(family)
    expected = compute_family_outputs(*arrays)
    outputs = [np.zeros((1, 1, *array.shape)) for array in expected]
    with open_backend(1) as backend:
        backend.scan(
            compute_family_outputs, feeds=[array[None, None] for array in arrays], outputs=outputs
        )
    for output, array in zip(outputs, expected, strict=True):
        assert_allclose(output[0, 0], array, atol=1e-12)


def test_each_loss_is_the_negative_log_likelihood():
    scores, y = draw_rows(Gaussian(3))
    expected = -stats.norm.logpdf(y, scores).sum(axis=0) - 3 * np.log(2 * np.pi) / 2
    assert_allclose(Gaussian(3).compute_loss(scores, y)[0], expected)
    scores, y = draw_rows(Bernoulli())
    assert_allclose(
        Bernoulli().compute_loss(scores, y), -stats.bernoulli.logpmf(y, special.expit(scores))
    )
    scores, y = draw_rows(Categorical(4))
    expected = -np.take_along_axis(special.log_softmax(scores, axis=0), y.astype(int), axis=0)
    assert_allclose(Categorical(4).compute_loss(scores, y), expected)


@pytest.mark.parametrize(
    ("family", "peer"),
    [
        (Gaussian(), sm.families.Gaussian()),
        (Bernoulli(), sm.families.Binomial()),
        (Poisson(), sm.families.Poisson()),
        (NegativeBinomial(theta=4), sm.families.NegativeBinomial(alpha=1 / 4)),
        (Tweedie(power=1.3), sm.families.Tweedie(var_power=1.3)),
        (Gamma(), sm.families.Gamma(sm.families.links.Log())),
    ],
)
def test_the_deviance_agrees_with_statsmodels(family, peer):
    scores, y = draw_rows(family)
    expected = peer.deviance(y[0], peer.fitted(scores[0]))
    assert family.compute_deviance(scores, y).sum() == pytest.approx(expected)


@pytest.mark.parametrize("name", ["normal", None, ["gaussian"]])
def test_an_unregistered_family_is_rejected(name):
    with pytest.raises(FoldwiseError, match=r"family must be one of \['gaussian'"):
        get_regression_family(name)


def test_logits_of_a_thousand_stay_finite():
    scores, y = np.array([[1000.0, -1000.0]]), np.zeros((1, 2))
    assert_array_equal(Bernoulli().compute_loss(scores, y), [[1000, 0]])
    assert_array_equal(Bernoulli().compute_gradient(scores, y), [[1, 0]])
    signed_scores = np.concatenate([-scores, scores])
    assert_array_equal(Categorical(2).compute_loss(signed_scores, y), [[2000, 0]])
    assert_array_equal(Categorical(2).compute_gradient(signed_scores, y), [[-1, 0], [1, 0]])


@given(shift=st.floats(-1e3, 1e3))
def test_softmax_is_invariant_to_a_shift_of_all_scores(shift):
    scores, _ = draw_rows(Categorical(4))
    assert_allclose(
        Categorical(4).compute_mean(scores + shift), Categorical(4).compute_mean(scores)
    )
