"""`summary()` of the families with the log link, against statsmodels' GLM."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import foldwise as fw
from foldwise.linear.options import SolverOptions
from tests.linear.glm_peers import FAMILIES, create_model, create_peer, generate_rows

parametrize_families = pytest.mark.parametrize("family", FAMILIES)


def assert_agreement(summary, peer):
    assert_allclose(summary.estimates, peer.params, atol=1e-7)
    assert_allclose(summary.std_errors, peer.bse, rtol=1e-6)
    assert_allclose(summary.p_values, peer.pvalues, rtol=1e-4, atol=1e-12)
    assert_allclose(np.exp([summary.low, summary.high]).T, np.exp(peer.conf_int()), rtol=1e-6)
    assert_allclose(summary.rate_ratios, np.exp(peer.params), rtol=1e-6)
    assert_allclose(
        [summary.deviance, summary.null_deviance, summary.log_likelihood, summary.aic],
        [peer.deviance, peer.null_deviance, peer.llf, peer.aic],
        rtol=1e-7,
    )
    assert summary.dispersion == pytest.approx(peer.pearson_chi2 / peer.df_resid, rel=1e-6)


@parametrize_families
@pytest.mark.parametrize("weighting", [None, "relative", "frequency"])
@pytest.mark.parametrize("has_exposure", [False, True])
def test_classical_errors_agree_with_statsmodels(family, weighting, has_exposure):
    x, y, exposure = generate_rows(family, has_exposure=has_exposure)
    weights = weighting and 1.0 + np.arange(len(y)) % 4
    offsets = {"exposure": exposure, "offset": x[:, 0] ** 2 / 20} if has_exposure else {}
    summary = (
        create_model(family)
        .fit(x, y, weights, **offsets)
        .summary("classical", frequency_weights=weighting == "frequency")
    )
    if weighting:
        is_frequency = weighting == "frequency"
        offsets |= {"freq_weights": weights} if is_frequency else {"var_weights": weights / 2.5}
    assert_agreement(summary, create_peer(family, x, y, **offsets).fit(tol=1e-13))
    assert summary.weighting == weighting


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@parametrize_families
@pytest.mark.parametrize("dense_basis", [True, False])
def test_sandwich_errors_agree_with_statsmodels(family, dense_basis):
    x, y, exposure = generate_rows(family)
    groups, weights = np.arange(len(y)) % 30, 1.0 + np.arange(len(y)) % 7
    model = create_model(family)
    model._solver_options = SolverOptions(dense_basis=dense_basis, max_cluster_cells=50)
    model.fit(x, y, weights, groups, exposure=exposure)
    peer = create_peer(family, x, y, exposure=exposure, var_weights=weights)
    clustered = peer.fit(tol=1e-13, cov_type="cluster", cov_kwds={"groups": groups})
    assert model.summary().errors == "clustered"
    assert_allclose(model.summary().std_errors, clustered.bse, rtol=1e-6)
    expected = peer.fit(tol=1e-13, cov_type="HC0").bse * np.sqrt(len(y) / (len(y) - 4))
    assert_allclose(model.summary("robust").std_errors, expected, rtol=1e-6)


@parametrize_families
def test_unequal_weights_make_the_errors_of_counts_robust(family):
    x, y, weights = generate_rows(family)
    summary = create_model(family).fit(x, y, weights).summary()
    assert summary.errors == ("classical" if family in ("gamma", "tweedie") else "robust")
    rescaled = create_model(family).fit(x, y, 1e200 * weights).summary()
    assert str(rescaled) == str(summary)


def test_an_estimated_theta_agrees_with_statsmodels_and_counts_as_a_parameter():
    x, y, exposure = generate_rows("negative_binomial")
    model = fw.LinearRegressor(0, family="negative_binomial").fit(x, y, exposure=exposure)
    peer = sm.NegativeBinomial(y, sm.add_constant(x), exposure=exposure)
    peer, summary = peer.fit(method="newton", disp=False), model.summary()
    assert_allclose([*summary.estimates, 1 / summary.theta], peer.params, atol=1e-6)
    assert_allclose([summary.log_likelihood, summary.aic], [peer.llf, peer.aic], rtol=1e-9)
    family = sm.families.NegativeBinomial(alpha=1 / summary.theta)
    expected = sm.GLM(y, sm.add_constant(x), family, exposure=exposure).fit(tol=1e-13)
    assert_allclose(summary.std_errors, expected.bse, rtol=1e-6)
    assert f"θ {summary.theta:.6g}" in str(summary)


def test_the_published_rate_ratio_of_the_insurance_cells(shared_data):
    table = pd.read_csv(shared_data / "applications" / "insurance_cells.csv")
    inputs = table[["District", "Group", "Age"]].astype(str).astype("category")
    model = fw.LinearRegressor(0, family="poisson")
    summary = model.fit(inputs, table["Claims"], exposure=table["Holders"]).summary()
    row = summary.to_frame().set_index("term").loc["District[4]"]
    assert row[["rate_ratio", "rate_low", "rate_high"]].round(2).tolist() == [1.26, 1.12, 1.43]
    assert (round(summary.deviance, 2), round(summary.null_deviance, 2)) == (51.42, 236.26)


def test_overdispersed_counts_scale_the_errors_unless_the_user_decides():
    x, y, exposure = generate_rows("negative_binomial")
    model = create_model("poisson").fit(x, y, exposure=exposure)
    peer = create_peer("poisson", x, y, exposure=exposure)
    assert_allclose(model.summary().std_errors, peer.fit(tol=1e-13, scale="X2").bse, rtol=1e-6)
    assert "are overdispersed (p < 1e-10). The errors are scaled by Pearson's" in str(
        model.summary()
    )
    plain = model.summary(dispersion=1)
    assert_allclose(plain.std_errors, peer.fit(tol=1e-13, scale=1.0).bse, rtol=1e-6)
    assert "The errors are not scaled" in str(plain)
    assert_allclose(model.summary(dispersion=4).std_errors, 2 * plain.std_errors)


@pytest.mark.slow
@pytest.mark.parametrize("mean", [0.03, 0.5, 20])
def test_poisson_counts_are_seldom_taken_for_overdispersed(mean):
    random, model = np.random.default_rng(0), create_model("poisson")
    x = random.normal(size=(1000, 2))
    targets = random.poisson(mean * np.exp(x[:, :1] / 2), (1000, 300))
    scales = np.array([model.fit(x, y).summary().scale for y in targets.T])
    assert np.mean(scales > 1) <= 0.05


def test_a_dispersion_just_above_1_scales_the_errors_only_on_request():
    x, y, exposure = generate_rows("poisson", seed=1)
    model = create_model("poisson").fit(x, y, exposure=exposure)
    summary, forced = model.summary(), model.summary(dispersion="pearson")
    assert summary.scale == 1 < summary.dispersion == forced.scale
    assert "not clearly overdispersed" in str(summary)


@parametrize_families
def test_several_targets_have_the_summaries_of_separate_fits(family, tmp_path):
    x, y, exposure = generate_rows(family)
    targets, groups = np.c_[y, y[::-1]], np.arange(len(y)) // 5
    fw.save(create_model(family).fit(x, targets, None, groups, exposure=exposure), tmp_path / "m")
    for errors in ("classical", "clustered"):
        joint = fw.load(tmp_path / "m").summary(errors)
        for index, target in enumerate(targets.T):
            model = create_model(family).fit(x, target, None, groups, exposure=exposure)
            for name in ("std_errors", "deviance", "null_deviance", "log_likelihood"):
                expected = getattr(model.summary(errors), name)
                assert_allclose(getattr(joint, name)[index], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("family", "arguments", "message"),
    [
        ("poisson", {"dispersion": 0}, "positive number, such as 1, not 0"),
        ("poisson", {"dispersion": "deviance"}, "not 'deviance'"),
        ("poisson", {"dispersion": 1, "errors": "robust"}, "does not apply to robust errors"),
        ("gaussian", {"dispersion": 1}, "does not apply to the gaussian family"),
    ],
)
def test_an_invalid_dispersion_is_refused(family, arguments, message):
    x, y, _ = generate_rows("poisson")
    with pytest.raises(fw.FoldwiseError, match=message):
        create_model(family).fit(x, y).summary(**arguments)
