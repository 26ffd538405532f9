"""A level whose counts are all 0 has no finite estimate, but the other coefficients do."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

import foldwise as fw
from tests.linear.glm_peers import create_model, generate_rows


def generate_frame(family, zero_levels, row_count=300):
    x, y, exposure = generate_rows(family, row_count)
    frame = pd.DataFrame({"x": x[:, 0], "site": np.resize(list("abcde"), row_count)})
    return frame, y * ~frame["site"].isin(zero_levels).to_numpy(), exposure


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "tweedie"])
@pytest.mark.parametrize("errors", ["classical", "robust", "clustered"])
def test_the_other_estimates_are_those_without_the_rows(family, errors, tmp_path):
    frame, y, exposure = generate_frame(family, ["c", "e"])
    groups, is_kept = np.arange(len(y)) % 25, ~frame["site"].isin(["c", "e"]).to_numpy()
    with pytest.warns(fw.FoldwiseWarning, match=r'no finite estimate for "site\[c\]", "site\[e\]"'):
        fw.save(create_model(family).fit(frame, y, None, groups, exposure=exposure), tmp_path / "m")
    summary = fw.load(tmp_path / "m").summary(errors)
    expected = (
        create_model(family)
        .fit(frame[is_kept], y[is_kept], None, groups[is_kept], exposure=exposure[is_kept])
        .summary(errors)
    )
    is_finite = np.isin(summary.terms, expected.terms)
    assert summary.infinite == ["site[c]", "site[e]"]
    assert_array_equal(summary.rate_ratios[~is_finite], 0)
    assert np.isnan([*summary.p_values[~is_finite], summary.term_tests["site"].p_value]).all()
    assert_allclose(summary.estimates[is_finite], expected.estimates, atol=1e-6)
    assert_allclose(summary.std_errors[is_finite], expected.std_errors, rtol=1e-6)
    assert summary.log_likelihood == pytest.approx(expected.log_likelihood, rel=1e-6)
    assert "site[c]        -inf" in str(summary)


def test_a_reference_level_of_zeros_makes_its_contrasts_infinite():
    frame, y, _ = generate_frame("poisson", ["a", "c"])
    with pytest.warns(fw.FoldwiseWarning, match='"intercept"'):
        model = create_model("poisson").fit(frame, y)
    assert_array_equal(
        np.delete(model.summary().estimates, 1), [-np.inf, np.inf, np.nan, np.inf, np.inf]
    )
    assert "reference level, choose another" in str(model.summary())
    assert model.summary(reference={"site": "b"}).infinite == ["site[a]", "site[c]"]


@pytest.mark.filterwarnings("ignore::foldwise.FoldwiseWarning")
@given(st.integers(0, 10**6))
def test_a_coefficient_is_infinite_if_and_only_if_a_linear_program_moves_it(seed):
    random = np.random.default_rng(seed)
    x, y = random.integers(-1, 3, size=(14, 3)).astype(float), np.r_[1, 3, 2, np.zeros(11)]
    x[:3, :2] = 0
    x[:, 0] = abs(x[:, 0]) if seed % 2 else x[:, 0]
    summary, design = create_model("poisson").fit(x, y).summary(), np.c_[np.ones(14), x]
    constraints = design[3:], np.zeros(11), design[:3], np.zeros(3)
    for unit_vector, estimate in zip(np.eye(4), summary.estimates, strict=True):
        can_fall, can_rise = (
            linprog(sign * unit_vector, *constraints, bounds=(-1, 1)).fun < -1e-9
            for sign in (1, -1)
        )
        if can_fall or can_rise:
            assert_array_equal(
                estimate, np.nan if can_fall == can_rise else np.inf if can_rise else -np.inf
            )
        else:
            assert abs(estimate) < 10
