"""In `summary()` a row is one observation, unless frequency weights are requested."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import WLS

import foldwise as fw

ROW_COUNT = 120
GROUPS = np.arange(ROW_COUNT) // 4


def generate_rows(seed, class_count=None):
    random = np.random.default_rng(seed)
    x = random.normal(size=(ROW_COUNT, 2))
    y = 0.3 * x[:, 0] + random.normal(size=ROW_COUNT)
    if class_count:
        y = np.digitize(y, np.quantile(y, np.arange(1, class_count) / class_count))
    return x, y, random.uniform(100, 900, ROW_COUNT)


@given(seed=st.integers(0, 1000), errors=st.sampled_from(["classical", "robust", "clustered"]))
def test_least_squares_matches_statsmodels_on_the_rows_of_positive_weight(seed, errors):
    x, y, weights = generate_rows(seed)
    weights[:10] = 0
    summary = fw.LinearRegressor(0).fit(x, y, weights, GROUPS).summary(errors)
    options = {
        "classical": {},
        "robust": {"cov_type": "HC1"},
        "clustered": {"cov_type": "cluster", "cov_kwds": {"groups": GROUPS[10:]}},
    }[errors]
    design = np.c_[np.ones(ROW_COUNT), x][10:]
    expected = WLS(y[10:], design, weights[10:] / weights[10:].mean()).fit(use_t=True, **options)
    assert summary.rows == expected.nobs
    assert_allclose(summary.std_errors, expected.bse)
    assert_allclose(summary.p_values, expected.pvalues)
    assert_allclose(
        [summary.log_likelihood, summary.aic, summary.bic, summary.r_squared, summary.residual_sd],
        [expected.llf, expected.aic, expected.bic, expected.rsquared, expected.scale**0.5],
    )


def test_logistic_errors_default_to_the_sandwich_with_squared_weights():
    x, y, weights = generate_rows(0, 2)
    model = fw.LinearClassifier(0).fit(x, y, weights)
    peer = GLM(y, np.c_[np.ones(ROW_COUNT), x], Binomial(), var_weights=weights / weights.mean())
    assert model.summary().errors == "robust"
    expected = peer.fit(cov_type="HC0").bse * np.sqrt(ROW_COUNT / (ROW_COUNT - 3))
    assert_allclose(model.summary().std_errors, expected, rtol=1e-6)
    assert_allclose(model.summary("classical").std_errors, peer.fit().bse, rtol=1e-6)
    assert model.summary(frequency_weights=True).errors == "classical"


@pytest.mark.parametrize(
    ("model", "class_count"),
    [
        (fw.LinearRegressor(0), None),
        (fw.LinearClassifier(0), 2),
        (fw.LinearClassifier(0), 3),
        (fw.LinearClassifier(firth=True), 2),
        (fw.LinearClassifier(firth=True), 3),
    ],
)
@given(exponent=st.integers(-4, 6), is_constant=st.booleans())
def test_the_scale_of_the_weights_changes_nothing(model, class_count, exponent, is_constant):
    x, y, weights = generate_rows(1, class_count)
    weights = np.ones(ROW_COUNT) if is_constant else weights / weights.mean()
    for errors in ("classical", "robust", "clustered"):
        expected = model.fit(x, y, weights, GROUPS).summary(errors)
        actual = model.fit(x, y, weights * 10.0**exponent, GROUPS).summary(errors)
        assert_allclose(actual.estimates, expected.estimates, rtol=1e-5)
        assert_allclose(actual.std_errors, expected.std_errors, rtol=1e-5)
        assert actual.aic == pytest.approx(expected.aic)


@pytest.mark.parametrize(
    ("frequency_weights", "weighting"), [(False, "relative"), (True, "frequency")]
)
def test_both_weightings_are_named_and_saved(tmp_path, frequency_weights, weighting):
    model = fw.LinearClassifier(firth=True).fit(*generate_rows(2, 2))
    fw.save(model, tmp_path / "model")
    summary = fw.load(tmp_path / "model").summary(frequency_weights=frequency_weights)
    assert summary.weighting == weighting
    assert str(summary) == str(model.summary(frequency_weights=frequency_weights))
    assert ("a row is one observation" in str(summary)) != frequency_weights
