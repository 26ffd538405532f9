import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldwise.errors import FoldwiseError
from foldwise.metrics.conformal import Conformal, interpolate


def draw_heteroscedastic_rows(row_count, seed):
    random = np.random.default_rng(seed)
    predictions = random.uniform(1, 10, row_count)
    return predictions, predictions + predictions * random.normal(size=row_count)


def test_few_rows_give_the_textbook_order_statistic():
    conformal = Conformal.fit(np.zeros(39), np.arange(1.0, 40))
    low, high = conformal.compute_limits(np.array([100.0]), 0.9)  # ⌈0.9 · 40⌉ = 36
    assert (low[0], high[0]) == pytest.approx((64, 136))


def test_too_few_rows_for_the_level_give_no_limits():
    low, high = Conformal.fit(np.zeros(18), np.arange(18.0)).compute_limits(np.zeros(1))
    assert (low[0], high[0]) == (-np.inf, np.inf)


@pytest.mark.parametrize("level", [0.8, 0.95])
def test_each_quintile_of_predictions_is_covered_under_heteroscedasticity(level):
    predictions, target = draw_heteroscedastic_rows(20_000, seed=1)
    low, high = Conformal.fit(*draw_heteroscedastic_rows(5000, seed=0)).compute_limits(
        predictions, level
    )
    is_covered = ((low <= target) & (target <= high))[np.argsort(predictions)]
    assert is_covered.mean() == pytest.approx(level, abs=0.015)
    assert is_covered.reshape(5, -1).mean(axis=1) == pytest.approx([level] * 5, abs=0.04)


def test_state_is_small():
    conformal = Conformal.fit(*draw_heteroscedastic_rows(100_000, seed=0))
    assert sum(array.nbytes for array in vars(conformal).values()) < 8000


def test_the_quantile_of_the_residuals_is_weighted():
    residuals = np.repeat([1.0, 50.0], 40)
    weights = np.repeat([1000.0, 1.0], 40)
    assert Conformal.fit(np.zeros(80), residuals, weights).compute_limits(np.zeros(1), 0.9)[1] == 1


def test_perfect_predictions_give_zero_width():
    values = np.arange(500.0)
    np.testing.assert_array_equal(
        Conformal.fit(values, values).compute_limits(values), [values] * 2
    )


def test_a_level_in_percent_is_rejected():
    with pytest.raises(FoldwiseError, match="between 0 and 1"):
        Conformal.fit(*draw_heteroscedastic_rows(50, seed=0)).compute_limits(np.zeros(1), 95)


@given(st.integers(2, 700), st.floats(0.01, 0.9), st.integers(0, 3))
def test_intervals_are_nested_around_the_prediction(row_count, level, decimals):
    predictions, target = draw_heteroscedastic_rows(row_count, seed=row_count)
    conformal = Conformal.fit(predictions.round(decimals), target)
    low, high = conformal.compute_limits(predictions, level)
    lower, higher = conformal.compute_limits(predictions, level + 0.05)
    assert ((lower <= low) & (low < predictions) & (predictions < high) & (high <= higher)).all()


@pytest.mark.parametrize("knot_count", [1, 2, 20])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_many_values_are_interpolated_as_numpy_does(knot_count, dtype):
    random = np.random.default_rng(knot_count)
    knots, values = np.sort(random.normal(size=knot_count)), random.lognormal(size=knot_count)
    x = np.r_[3 * random.normal(size=40_000), knots, np.inf, -np.inf, np.nan].astype(dtype)
    expected = np.interp(x, knots, values)
    np.testing.assert_allclose(interpolate(x, knots, values), expected, rtol=1e-14)
