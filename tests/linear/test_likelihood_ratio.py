"""Likelihood-ratio tests of nested models, and Wald tests of whole terms."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import foldwise as fw
from tests.linear.glm_peers import FAMILIES, create_model, create_peer, generate_rows

X, COUNTS, EXPOSURE = generate_rows("poisson")
FRAME = pd.DataFrame({"age": 50 + X[:, 0], "dose": X[:, 1], "site": np.resize(list("abcd"), 300)})
GROUPS = np.arange(300) // 6


@pytest.mark.parametrize("family", FAMILIES)
def test_the_statistic_is_the_scaled_decrease_in_deviance(family, tmp_path):
    x, y, exposure = generate_rows(family)
    paths = [tmp_path / "reduced", tmp_path / "full"]
    for path, columns in zip(paths, (x[:, :1], x), strict=True):
        fw.save(create_model(family).fit(columns, y, exposure=exposure), path)
    test = fw.likelihood_ratio_test(*map(fw.load, paths))
    reduced, full = (
        create_peer(family, columns, y, exposure=exposure).fit(tol=1e-13)
        for columns in (x[:, :1], x)
    )
    expected = (reduced.deviance - full.deviance) / full.scale
    assert test.degrees_of_freedom == 2
    assert_allclose([test.statistic, test.p_value], [expected, stats.chi2.sf(expected, 2)], 1e-5)


def test_least_squares_and_classes_agree_with_statsmodels():
    small, large = sm.add_constant(X[:, :2]), sm.add_constant(X)
    test = fw.likelihood_ratio_test(*(fw.LinearRegressor(0).fit(x, COUNTS) for x in (X[:, :2], X)))
    expected = sm.OLS(COUNTS, large).fit().compare_lr_test(sm.OLS(COUNTS, small).fit())
    assert_allclose([test.statistic, test.p_value, test.degrees_of_freedom], expected, rtol=1e-8)
    for y in (COUNTS > 2, np.digitize(COUNTS, [2, 4])):
        models = [fw.LinearClassifier(0).fit(x, y) for x in (pd.DataFrame(index=range(300)), X)]
        test, peer = fw.likelihood_ratio_test(*models), sm.MNLogit(y, large).fit(disp=False)
        assert_allclose([test.statistic, test.degrees_of_freedom], [peer.llr, peer.df_model], 1e-6)


def test_each_negative_binomial_model_has_its_own_theta():
    x, y, _ = generate_rows("negative_binomial")
    inputs = x[:, :1], x
    models = [fw.LinearRegressor(0, family="negative_binomial").fit(x, y) for x in inputs]
    reduced, full = (
        sm.NegativeBinomial(y, sm.add_constant(x)).fit(method="newton", disp=False) for x in inputs
    )
    test = fw.likelihood_ratio_test(*models)
    assert_allclose([test.statistic, test.degrees_of_freedom], [2 * (full.llf - reduced.llf), 2])


def test_overdispersion_divides_the_statistic():
    x, y, _ = generate_rows("negative_binomial")
    reduced, full = (create_model("poisson").fit(columns, y) for columns in (x[:, :2], x))
    plain = fw.likelihood_ratio_test(reduced, full, dispersion=1).statistic
    scaled = fw.likelihood_ratio_test(reduced, full).statistic
    assert scaled == pytest.approx(plain / full.summary().dispersion)


def test_copies_of_rows_in_one_cluster_do_not_inflate_the_statistic():
    def run_test(rows):
        frames = FRAME[["age"]].iloc[rows], FRAME.iloc[rows]
        models = [fw.LinearClassifier(0).fit(x, COUNTS[rows] > 2, None, rows) for x in frames]
        return fw.likelihood_ratio_test(*models)

    single, tripled = run_test(np.arange(300)), run_test(np.arange(900) // 3)
    assert single.scale == pytest.approx(1, abs=0.15)
    assert tripled.statistic == pytest.approx(single.statistic, rel=0.02)


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"alpha": 0.1}, {}, r"reduced is penalized \(alpha=0.1\)"),
        ({"family": "tweedie"}, {}, "tweedie family with power=1.4, and full has the poisson"),
        ({}, {"y": COUNTS[::-1]}, "different rows"),
        ({}, {"X": X[1:, :1], "y": COUNTS[1:]}, "different rows"),
        ({}, {"sample_weight": EXPOSURE}, "different rows"),
        ({}, {"exposure": EXPOSURE}, "different rows"),
        ({}, {"X": X}, "Pass the smaller model first"),
        ({}, {"X": np.log1p(COUNTS)[:, None]}, "full fits worse"),
        ({}, {"y": np.c_[COUNTS, COUNTS]}, "several targets"),
    ],
)
def test_models_that_cannot_be_compared_are_refused(parameters, arguments, message):
    reduced = create_model("poisson").set_params(**parameters)
    reduced.fit(**{"X": X[:, :1], "y": COUNTS} | arguments)
    with pytest.raises(fw.FoldwiseError, match=message):
        fw.likelihood_ratio_test(reduced, create_model("poisson").fit(X, COUNTS))


def test_firth_and_unidentified_clustered_terms_are_refused():
    reduced, full = (fw.LinearClassifier(0).fit(x, COUNTS > 2, None, GROUPS) for x in (X[:, 1:], X))
    with pytest.raises(fw.FoldwiseError, match="on data frames"):
        fw.likelihood_ratio_test(reduced, full)
    assert fw.likelihood_ratio_test(reduced, full, "classical").scale == 1
    with pytest.raises(fw.FoldwiseError, match="firth=True"):
        fw.likelihood_ratio_test(reduced, fw.LinearClassifier(firth=True).fit(X, COUNTS > 2))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("groups", [None, GROUPS])
def test_term_tests_agree_with_statsmodels(family, groups):
    options = {} if groups is None else {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    formula, table = "y ~ age + dose + site", FRAME.assign(y=COUNTS)
    if family == "gaussian":
        peer = smf.ols(formula, table).fit(use_t=True, **options)
    else:
        peer = smf.glm(formula, table, family=FAMILIES[family]).fit(tol=1e-13, **options)
    expected = peer.wald_test_terms(scalar=True).table.drop("Intercept")
    model = create_model(family).fit(FRAME, COUNTS, None, groups)
    is_scaled = family == "poisson" and groups is None
    tests = model.summary(reference={"site": "c"}, dispersion=1 if is_scaled else None).term_tests
    actual = [
        (t.statistic, t.p_value, t.degrees_of_freedom) for t in map(tests.get, expected.index)
    ]
    assert_allclose(actual, expected.iloc[:, :3].astype(float), rtol=1e-5)


def test_the_terms_of_a_formula_are_those_of_statsmodels():
    formula, table = "y ~ site*dose + bs(age, df=4)", FRAME.assign(y=COUNTS)
    summary = (
        fw.LinearRegressor(0, family="poisson", formula=formula).fit(table).summary(dispersion=1)
    )
    peer = smf.glm(formula, table, family=FAMILIES["poisson"]).fit(tol=1e-13)
    assert_allclose(summary.estimates[1:], peer.params[summary.terms[1:]], atol=1e-6)
    expected = peer.wald_test_terms(scalar=True).table["statistic"].drop("Intercept").to_dict()
    actual = {name: test.statistic for name, test in summary.term_tests.items()}
    assert actual == pytest.approx(expected, rel=1e-5)
    assert summary.reference_levels == {"site": "a"}


def test_a_polynomial_is_tested_whole_however_collinear_its_powers():
    age = 1000 + X[:, :1]
    test = fw.LinearRegressor(0, degree=3).fit(age, COUNTS).summary().term_tests["x0"]
    peer = sm.OLS(COUNTS, np.vander(X[:, 0], 4)).fit()
    assert_allclose([test.statistic, test.p_value], [peer.fvalue, peer.f_pvalue], rtol=1e-4)


def test_a_softmax_term_is_tested_over_all_classes():
    y = np.digitize(COUNTS, [2, 4])
    test = fw.LinearClassifier(0).fit(X, y).summary(reference_class=2).term_tests["x1"]
    peer = sm.MNLogit(y, sm.add_constant(X)).fit(disp=False)
    estimates, covariance = peer.params[2], peer.cov_params()[np.ix_([2, 6], [2, 6])]
    assert test.degrees_of_freedom == 2
    assert test.statistic == pytest.approx(estimates @ np.linalg.solve(covariance, estimates))


def test_too_few_clusters_give_no_term_test():
    summary = fw.LinearRegressor(0).fit(FRAME, COUNTS, None, np.arange(300) // 100).summary()
    assert np.isnan(summary.term_tests["site"].p_value)
    assert 0 < summary.term_tests["dose"].p_value < 1
