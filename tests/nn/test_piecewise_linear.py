import numpy as np
import pytest

from foldwise import FoldwiseError, nn
from foldwise.nn.piecewise_linear import compute_quantile_knots


def test_knots_are_quantiles():
    assert compute_quantile_knots(np.arange(1.0, 101), 4) == (1, 25, 50, 75, 100)


def test_a_column_of_mostly_zeros_has_knots_among_its_other_values():
    knots = compute_quantile_knots(np.r_[np.zeros(900), np.arange(1.0, 101)], 10)
    assert knots == (0, 20, 40, 60, 80, 100)


@pytest.mark.parametrize("values", [[0, 1e-40, 2e-40], [1e20], [-3, -3]])
def test_a_constant_column_has_one_bin_of_finite_slope(values):
    low, high = compute_quantile_knots(np.array(values, float), 4)
    assert high - low >= 1


def test_the_first_feature_starts_as_a_quantile_transform():
    layer = nn.PiecewiseLinearEmbedding([[0, 1, 10, 100], [0, 1]], size=1)
    (weight,) = layer.parameters(2, np.random.default_rng(0))
    x = np.array([[-5, 1, 10, 55, 1e9]] * 2)
    np.testing.assert_allclose(layer.forward(x, weight.initial)[0], [0, 1, 2, 2.5, 3])


@pytest.mark.parametrize("knots", [[0], [1, 1], [0, np.inf], [2, 1]])
def test_invalid_knots_are_refused(knots):
    with pytest.raises(FoldwiseError, match="strictly increasing"):
        nn.PiecewiseLinearEmbedding([knots])
