"""The B-splines are SciPy's, and the fitting basis is what its penalty assumes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

from foldwise.additive.axes import SplineAxis, combine
from foldwise.additive.marginals import Marginal
from foldwise.data.features import Features

RANDOM = np.random.default_rng(0)
COLUMNS = {
    "normal": RANDOM.normal(size=3000),
    "heavy tail": RANDOM.standard_cauchy(3000),
    "mostly zero": RANDOM.exponential(size=3000) * (RANDOM.random(3000) < 0.05),
    "three values": RANDOM.integers(3, size=3000) * 1.0,
    "binary": RANDOM.integers(2, size=3000) * 1.0,
}


@pytest.mark.parametrize("knot_count", [2, 3, 12])
def test_splines_equal_scipy_within_the_knots_and_are_constant_beyond(knot_count):
    random = np.random.default_rng(knot_count)
    knots, coefficients = (
        np.sort(random.normal(size=knot_count)),
        random.normal(size=knot_count + 1),
    )
    x = np.r_[knots, random.normal(size=200) * 2]
    expected = BSpline(np.pad(knots, 2, "edge"), coefficients, 2)(np.clip(x, *knots[[0, -1]]))
    assert_allclose(combine(coefficients, SplineAxis(0, knots).evaluate(x)), expected, atol=1e-12)


@pytest.mark.parametrize("name", COLUMNS)
def test_a_numeric_basis_is_centered_and_orthogonal_and_holds_its_bin_means(name):
    x = COLUMNS[name]
    marginal = Marginal.from_numbers(0, *np.unique(x, return_counts=True), 15, 100, has_tail=True)
    bins = marginal.assign_bins(Features.from_numbers(x[:, None]))
    columns = marginal.values[bins]
    assert_allclose(columns.mean(axis=0), 0, atol=1e-9)
    assert_allclose(np.triu(columns.T @ columns / len(x), 1), 0, atol=1e-8)
    exact = combine(marginal.to_axis.T, marginal.axis.evaluate(x))
    means = [np.bincount(bins, row) / np.bincount(bins) for row in exact]
    assert_allclose(marginal.values.T, means, atol=1e-8)


def test_the_level_basis_gives_independent_effects_centered_on_the_training_rows():
    frequencies = np.array([0.5, 0.3, 0.15, 0.05])
    unseen, *values = Marginal.from_levels(0, frequencies, 10).values
    centering = np.eye(4) - frequencies
    covariance = np.array(values) @ np.array(values).T
    assert_allclose(covariance, centering @ centering.T, atol=1e-12)
    assert not unseen.any()
