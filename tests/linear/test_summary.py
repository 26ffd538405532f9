import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import approx_fprime
from scipy.special import softmax
from sklearn.datasets import load_iris

import foldwise as fw
from foldwise import FoldwiseError, LinearClassifier, LinearRegressor
from tests.linear.solver_options import fit_with_options

MODELS = [(LinearRegressor, None), (LinearClassifier, 2), (LinearClassifier, 3)]
NIST = ["norris", "pontius", "noint1", "noint2", "filip", "longley"]
NIST += [f"wampler{number}" for number in range(1, 6)]
TEXTBOOK_CASES = ["saheart", "saheart_stepwise", "default", "hsb2_multinomial", "endometrial_firth"]
TEXTBOOK_CASES += ["endometrial_separation", "auto_linear", "auto_quadratic", "prostate_ols"]


@pytest.mark.parametrize("name", NIST)
def test_nist_standard_errors(load_reference_fit, name):
    case, table = load_reference_fit(f"nist_{name}")
    model = LinearRegressor(0, degree=case["model"]["degree"])
    model.set_params(fit_intercept=case["model"]["intercept"])
    summary = model.fit(table[case["features"]].to_numpy(float), table["y"]).summary()
    assert_allclose(summary.estimates, case["coefficients"], rtol=1e-7)
    exact = 0 if case["residual_sd"] else 1e-8
    assert_allclose(summary.std_errors, case["standard_errors"], rtol=1e-7, atol=exact)
    assert_allclose(summary.residual_sd, case["residual_sd"], rtol=1e-7, atol=exact)
    assert_allclose(summary.r_squared, case["r_squared"], rtol=1e-9)


@pytest.mark.parametrize("name", TEXTBOOK_CASES)
def test_published_tables(load_reference_fit, name):
    case, table = load_reference_fit(name)
    kind, features = case["model"], case["features"]
    if name == "default":
        table["income"] /= 1000
    if name == "prostate_ols":
        table[features] = (table[features] - table[features].mean()) / table[features].std()
        table = table[table["train"] == "T"]
    if name == "endometrial_separation":
        table, features = table[table["NV"] == 0], features[1:]
    model = LinearClassifier(0, firth="penalty" in kind)
    if kind["type"] == "linear":
        model = LinearRegressor(0, degree=kind.get("degree", 1))
    model.fit(table[features], table[case["target"]])
    summary = model.summary(reference=kind.get("reference_levels"))
    terms = [term.removesuffix("/1000") for term in case["terms"]]
    assert summary.terms == (
        terms if name != "hsb2_multinomial" else [terms[i] for i in (0, 2, 1, 3)]
    )
    order = [summary.terms.index(term) for term in terms]
    for actual, key in (
        (summary.estimates, "coefficients"),
        (summary.std_errors, "standard_errors"),
    ):
        assert_allclose(actual[..., order], case[key], 0, case["abs_tolerance"])
        assert_allclose(actual[..., order], case["computed"][key], 1e-6, 1e-8)
    if "log_likelihood" in case["computed"]:
        assert summary.log_likelihood == pytest.approx(case["computed"]["log_likelihood"], 1e-12)


@pytest.mark.parametrize(("estimator", "class_count"), MODELS)
def test_sandwich_errors_match_their_formulas(generate_data, estimator, class_count):
    x, y = generate_data(300, 2, class_count)
    groups = np.minimum(np.random.default_rng(0).integers(30, size=300), 15)
    model = fit_with_options(
        estimator(0), x, y, None, groups, chunk_cells=1
    )  # clusters span chunks
    z = np.c_[np.ones(300), x]
    if class_count:
        p = model.predict_proba(x)[:, 1:]
        residuals = p - (y[:, None] == np.arange(1, class_count))
        hessians = [np.diag(row) - np.outer(row, row) for row in p]
    else:
        residuals, hessians = (model.predict(x) - y)[:, None], np.ones(300)
    bread = np.linalg.inv(sum(np.kron(b, np.outer(v, v)) for b, v in zip(hessians, z, strict=True)))
    by_row, residual_df = (residuals[:, :, None] * z[:, None]).reshape(300, -1), 300 - len(bread)
    by_group = pd.DataFrame(by_row).groupby(groups).sum().to_numpy()
    for errors, sums, factor in (("robust", by_row, 300), (None, by_group, 16 / 15 * 299)):
        expected = np.sqrt(np.diag(bread @ sums.T @ sums @ bread) * factor / residual_df)
        assert_allclose(model.summary(errors).std_errors.ravel(), expected, rtol=1e-9)
    assert model.summary().degrees_of_freedom == (np.inf if class_count else 15)


def test_simple_regression_agrees_with_scipy(generate_data):
    x, y = generate_data(25, 1)
    summary, peer = LinearRegressor(0).fit(x, y).summary(level=0.9), stats.linregress(x[:, 0], y)
    assert summary.p_values[1] == pytest.approx(peer.pvalue)
    bounds = stats.t.interval(0.9, 23, peer.slope, peer.stderr)
    assert_allclose([summary.low[1], summary.high[1]], bounds)
    residuals = y - peer.intercept - peer.slope * x[:, 0]
    assert summary.sigma2 == pytest.approx(np.mean(residuals**2))
    log_likelihood = stats.norm.logpdf(residuals, scale=residuals.std()).sum()
    assert_allclose([summary.log_likelihood, summary.aic], [log_likelihood, 4 - 2 * log_likelihood])
    two_output_summary = LinearRegressor(0).fit(x, np.c_[3 * y, y]).summary()
    assert_allclose(two_output_summary.std_errors, np.outer([3, 1], summary.std_errors))


def test_the_odds_ratio_of_a_two_by_two_table():
    """Woolf's standard error; Firth's fit adds a half to each cell."""
    frame, y = pd.DataFrame({"dose": ["high", "high", "low", "low"]}), ["ill", "well"] * 2
    counts = np.array([12, 5, 3, 9])
    model = LinearClassifier(0).fit(frame, y, counts)
    summary = model.summary(
        reference={"dose": "low"}, reference_class="well", frequency_weights=True
    )
    assert summary.terms == ["intercept", "dose[high]"]
    assert summary.odds_ratios[1] == pytest.approx(12 * 9 / (5 * 3))
    assert summary.std_errors[1] == pytest.approx(np.sqrt(sum(1 / counts)))
    assert summary.p_values[1] == pytest.approx(2 * stats.norm.sf(summary.statistics[1]))
    assert 'log odds of "ill" against "well"' in str(summary)
    firth = (
        LinearClassifier(firth=True).fit(frame, y, [12, 0, 3, 9]).summary(frequency_weights=True)
    )
    assert firth.odds_ratios[1] == pytest.approx(12.5 * 9.5 / (0.5 * 3.5))


def test_another_reference_class_equals_relabelling(generate_data):
    x, y = generate_data(200, 2, 3)
    transformed = LinearClassifier(0).fit(x, y).summary("robust", reference_class=2)
    relabelled = LinearClassifier(0).fit(x, (y + 1) % 3).summary("robust")
    assert transformed.equations == [0, 1]
    assert_allclose(transformed.estimates, relabelled.estimates, rtol=1e-6)
    assert_allclose(transformed.std_errors, relabelled.std_errors, rtol=1e-6)


@pytest.mark.parametrize(("estimator", "class_count"), MODELS)
def test_aliased_columns_are_named_and_change_nothing_else(generate_data, estimator, class_count):
    x, y = generate_data(200, 2, class_count)
    frame = pd.DataFrame({"a": x[:, 0], "town": ["u", "v", "w", "v"] * 50, "b": x[:, 1] + 100})
    extended_frame = frame.assign(total=frame["a"] + frame["b"], zero=0.0, tenth=0.1)
    summary, expected = (estimator(0).fit(data, y).summary() for data in (extended_frame, frame))
    assert summary.aliased == ["total", "zero", "tenth"]
    assert summary.terms == ["intercept", "a", "town[v]", "town[w]", "b", *summary.aliased]
    assert np.isnan(summary.std_errors[..., 5:]).all()
    assert_allclose(summary.estimates[..., :5], expected.estimates, rtol=1e-5)
    assert_allclose(summary.std_errors[..., :5], expected.std_errors, rtol=1e-5)
    assert summary.aic == pytest.approx(expected.aic)


def test_without_an_intercept_the_first_category_keeps_every_level():
    frame, y = pd.DataFrame({"town": ["u", "v"] * 4}), np.arange(8.0)
    summary = LinearRegressor(0, fit_intercept=False).fit(frame, y).summary()
    assert (summary.terms, summary.reference_levels) == (["town[u]", "town[v]"], {})
    assert_allclose(summary.estimates, [3, 4])


@pytest.mark.parametrize("model", [LinearRegressor(0), LinearClassifier(firth=True)])
def test_frequency_weights_count_rows(generate_data, model):
    x, y = generate_data(60, 2, 3)
    counts, groups = np.arange(60) % 4, np.arange(60) // 5
    repeated = model.fit(x.repeat(counts, 0), y.repeat(counts), groups=groups.repeat(counts))
    expected = {kind: repeated.summary(kind).to_frame() for kind in ("classical", "robust", None)}
    model.fit(x, y, counts, groups)
    for kind, frame in expected.items():
        pd.testing.assert_frame_equal(model.summary(kind, frequency_weights=True).to_frame(), frame)


def test_firth_softmax_maximizes_its_objective_on_separated_classes():
    x, y = load_iris(return_X_y=True)
    z = np.c_[np.ones(150), x[:, 2:]]

    def compute_objective(beta):
        p = softmax(np.c_[np.zeros(150), z @ beta.reshape(2, 3).T], axis=1)
        hessians = p[:, 1:, None] * (np.eye(2) - p[:, None, 1:])
        information = np.einsum("rab,ri,rj->aibj", hessians, z, z).reshape(6, 6)
        return np.log(p[np.arange(150), y]).sum() + np.linalg.slogdet(information)[1] / 2

    beta = LinearClassifier(firth=True).fit(x[:, 2:], y).summary().estimates.ravel()
    assert_allclose(approx_fprime(beta, compute_objective, 1e-7), 0, atol=1e-4)


def test_no_columns_is_a_model():
    summary = LinearClassifier(0).fit(pd.DataFrame(index=range(5)), [1, 1, 0, 0, 1]).summary()
    assert summary.terms == ["intercept"]
    assert_allclose([*summary.odds_ratios, *summary.std_errors], [1.5, np.sqrt(1 / 3 + 1 / 2)])


def test_term_names_are_escaped_after_loading(generate_data, tmp_path):
    x, y = generate_data(60, 2, 3)
    model = LinearClassifier(0).fit(pd.DataFrame(x, columns=["<script>", "a\x1b[2Jb"]), y)
    fw.save(model, tmp_path / "model")
    summary = fw.load(tmp_path / "model").summary("robust")
    assert_array_equal(summary.std_errors, model.summary("robust").std_errors)
    assert "<script>" not in summary._repr_html_()
    assert "\x1b" not in str(summary)
    assert summary.to_frame("polars")["class"].to_list() == [1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize(
    ("parameters", "options", "message"),
    [
        ({"alpha": 0.1}, {}, "no standard errors. Fit with alpha=0"),
        ({"alpha": 0.1, "firth": True}, {}, "Leave alpha unset"),
        ({"class_weight": "balanced"}, {}, "Class weights do not count rows"),
        ({}, {"errors": "clustered"}, "groups="),
        ({}, {"errors": "HC3"}, "errors must be"),
        ({}, {"level": 95}, "between 0 and 1"),
        ({}, {"reference": {"x": 1}}, "not a category column"),
        ({}, {"reference": {"town": "w"}}, 'has no level "w"'),
    ],
)
def test_an_invalid_summary_request_names_its_cause(generate_data, parameters, options, message):
    x, y = generate_data(60, 1, 2)
    frame = pd.DataFrame({"x": x[:, 0], "town": ["u", "v"] * 30})
    with pytest.raises(FoldwiseError, match=message):
        LinearClassifier(**{"alpha": 0, **parameters}).fit(frame, y).summary(**options)
