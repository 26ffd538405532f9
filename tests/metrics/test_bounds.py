import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from foldwise import FoldwiseError, bounds


@pytest.mark.parametrize(("events", "rows"), [(0, 20), (3, 20), (20, 20), (81, 263)])
def test_clopper_pearson_matches_scipy(events, rows):
    interval = bounds.clopper_pearson(events, rows)
    assert (interval.low, interval.high) == pytest.approx(
        tuple(stats.binomtest(events, rows).proportion_ci(method="exact"))
    )
    assert interval.exact


def test_hoeffding_follows_the_formula():
    assert bounds.hoeffding(1000) == pytest.approx(0.042947, abs=1e-6)  # √(ln 40 / 2000)
    assert bounds.hoeffding(1000, models=100) == pytest.approx(0.064397, abs=1e-6)
    assert bounds.rows_needed(0.05) == 738


@given(st.floats(0.001, 0.5), st.integers(1, 10**6), st.floats(1e-6, 0.5))
def test_rows_needed_is_the_smallest_sufficient_count(margin, models, delta):
    rows = bounds.rows_needed(margin, models, delta)
    assert (
        bounds.hoeffding(rows, models, delta) <= margin < bounds.hoeffding(rows - 1, models, delta)
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bounds.hoeffding(0), "^rows .* is 0"),
        (lambda: bounds.hoeffding(10, models=0), "^models .* is 0"),
        (lambda: bounds.hoeffding(10, delta=95), "^delta .* is 95"),
        (lambda: bounds.rows_needed(5), "^margin .* is 5"),
        (lambda: bounds.clopper_pearson(11, 10), "^events .* is 11"),
    ],
)
def test_a_parameter_out_of_range_is_named(call, message):
    with pytest.raises(FoldwiseError, match=message):
        call()
