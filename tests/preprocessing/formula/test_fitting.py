"""Fits with a formula, compared with statsmodels, patsy and formulaic."""

import re

import formulaic
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.interpolate import CubicSpline

import foldwise as fw


def fit_least_squares(formula, frame, **options):
    return fw.LinearRegressor(0, formula=formula).fit(frame, **options)


def assert_summary_equals(summary, expected):
    names = ["Intercept" if name == "intercept" else name for name in summary.terms]
    assert sorted(names) == sorted(expected.params.index)
    assert_allclose(summary.estimates, expected.params[names], rtol=1e-6, atol=1e-9)
    assert_allclose(summary.std_errors, expected.bse[names], rtol=1e-6)
    assert_allclose(summary.log_likelihood, expected.llf)


@pytest.mark.parametrize(
    "right_side",
    [
        "1",
        "a*b + a:x - 1",
        "a:b",
        "a + b:c + x:z:b",
        "a:b:c - 1",
        "a + a:b:c",
        "(a + x + z)**2",
        "a/x + flag",
        "C(dose)*z + dose:x",
        'C(a, Treatment("q"))*x + C(dose, Treatment(reference=20))',
        'np.log(x) + np.log1p(age) + np.sqrt(x) + np.exp(z) + np.log2(Q("net pay")):b',
        "np.log10(x) + I(x**2) + I((x - 1)/age) + I(-z**3*2) + I(x**(-1.5)) + I(2**z) + I(x**z)",
        "center(x)*scale(age) + I(center(z)**2) + standardize(dose)",
        "bs(age, df=5)*b",
        "bs(x, knots=[1, 2.5], degree=2, lower_bound=0, upper_bound=5):bs(z, df=3)",
        "bs(x, df=5, include_intercept=True) - 1",
        "cr(age, df=4) - 1",
    ],
)
def test_least_squares_equals_statsmodels(frame, right_side):
    model = fit_least_squares(f"y ~ {right_side}", frame)
    expected = smf.ols(f"y ~ {right_side}", frame).fit()
    assert_summary_equals(model.summary(), expected)
    assert_allclose(model.predict(frame), expected.fittedvalues, atol=1e-9)


def test_logistic_regression_equals_statsmodels(frame):
    formula = 'event ~ C(a, Treatment("r"))*z + bs(age, df=4) + np.log(x)'
    summary = fw.LinearClassifier(0, formula=formula).fit(frame).summary()
    assert_summary_equals(summary, smf.logit(formula, frame).fit(disp=0))
    assert summary.reference_levels == {'C(a, Treatment("r"))': "r"}


def test_poisson_regression_with_exposure_equals_statsmodels(frame):
    columns = frame[["visits", "a", "z", "x"]]
    expected = smf.poisson("visits ~ a*z", frame, exposure=frame.x).fit(disp=0)
    for formula in ["visits ~ .**2", "visits ~ (. - x)**2"]:
        model = fw.LinearRegressor(0, formula=formula, family="poisson").fit(columns, exposure="x")
        assert_allclose(model.coef_, expected.params[model.terms_], rtol=1e-6)
        assert_allclose(model.predict(columns), expected.predict(), rtol=1e-6)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
@pytest.mark.parametrize(
    "right_side",
    ["cr(age, df=5)", "cr(x, df=4):a", 'cr(x, df=3, constraints="center"):z - 1', "bs(dose, df=6)"],
)
def test_splines_span_those_of_patsy(frame, right_side):
    model = fit_least_squares(f"y ~ {right_side}", frame)
    expected = smf.ols(f"y ~ {right_side}", frame).fit()
    assert_allclose(model.predict(frame), expected.fittedvalues, atol=1e-9)
    assert_allclose(model.summary().log_likelihood, expected.llf)


def test_ns_coefficients_are_differences_between_knots(frame):
    knots, values = np.quantile(frame.age, [0, 1 / 3, 2 / 3, 1]), np.array([1.0, 4, 2, 3])
    model = fit_least_squares(
        "ns(age, df=3)", frame, y=CubicSpline(knots, values, bc_type="natural")(frame.age)
    )
    assert_allclose([model.intercept_, *model.coef_], [1, 3, 1, 2])


@pytest.mark.parametrize("term", ["poly(age, 4)", "poly(x, degree=2, raw=True)"])
def test_poly_equals_formulaic(frame, term):
    expected = np.linalg.lstsq(formulaic.model_matrix(term, frame), frame.y)[0]
    model = fit_least_squares(f"y ~ {term}", frame)
    assert_allclose([model.intercept_, *model.coef_], expected)


@pytest.mark.parametrize(
    ("term", "equivalent"),
    [
        ('C(a, ref="q")', 'C(a, Treatment("q"))'),
        ("C(a, contr.treatment(base='q'))", 'C(a, Treatment("q"))'),
        ('relevel(factor(dose), ref="10")', "C(dose, 10)"),
        ("C(flag, Treatment(True))", 'C(flag, "True")'),
        ("C(a, Treatment)", "a"),
        ("ns(x, knots=c(1, 2), Boundary.knots=c(0, 5))", "cr(x, 4, [1, 2], 0, 5)"),
        ("I(x^2 + 1)", "I(x*x + x**0)"),
    ],
)
def test_equivalent_spellings(frame, term, equivalent):
    actual, expected = (fit_least_squares(f"y ~ {text}", frame) for text in (term, equivalent))
    assert_allclose(actual.coef_, expected.coef_)


@given(
    st.lists(st.sets(st.sampled_from("abcx"), min_size=1), min_size=1, max_size=4), st.booleans()
)
def test_coding_has_full_rank_and_the_span_of_all_indicators(terms, has_intercept):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({name: random.choice(list("pqr"), 400) for name in "abc"})
    frame["x"], y = random.normal(size=(2, 400))
    formula = " + ".join([str(int(has_intercept)), *(":".join(sorted(term)) for term in terms)])
    model = fit_least_squares(formula, frame, y=y)
    indicators = formulaic.model_matrix(formula, frame, ensure_full_rank=False).to_numpy(float)
    assert len(model.terms_) + has_intercept == np.linalg.matrix_rank(indicators)
    assert_allclose(model.predict(frame), indicators @ np.linalg.lstsq(indicators, y)[0], atol=1e-8)


@pytest.mark.parametrize("term", ["bs(x, df=5)", "ns(x, df=3)", "cr(x, df=4)"])
def test_a_spline_continues_along_its_tangent(frame, term):
    model = fit_least_squares(f"y ~ {term}", frame)
    for end, direction in [(frame.x.min(), -1), (frame.x.max(), 1)]:
        steps = direction * np.array([-1e-6, 0, 0.3, 0.6])
        slopes = np.diff(model.predict(pd.DataFrame({"x": end + steps}))) / np.diff(steps)
        assert_allclose(slopes, slopes[0], rtol=1e-4)


def test_a_column_far_from_zero_keeps_its_digits(frame):
    expected = fit_least_squares("y ~ age + a", frame)
    model = fit_least_squares("y ~ I(age + 2e14) + a", frame)
    assert_allclose(model.coef_, expected.coef_)
    assert_allclose(model.predict(frame), expected.predict(frame))


def test_a_pandas_category_keeps_its_declared_order(frame):
    frame["a"] = pd.Categorical(frame.a, ["r", "p", "q"])
    summary = fit_least_squares("y ~ a*x", frame).summary()
    assert_summary_equals(summary, smf.ols("y ~ a*x", frame).fit())


def test_rare_levels_are_not_pooled(frame):
    frame["store"] = np.arange(len(frame)) // 4
    formula = "y ~ C(store) + x"
    assert_summary_equals(
        fit_least_squares(formula, frame).summary(), smf.ols(formula, frame).fit()
    )


def test_an_empty_cell_of_an_interaction_is_aliased(frame):
    rows = frame[(frame.a != "r") | (frame.b != "v")]
    assert fit_least_squares("y ~ a*b", rows).summary().aliased == ["a[T.r]:b[T.v]"]


def test_fit_intercept_false_changes_the_coding(frame):
    model = fw.LinearRegressor(0, formula="y ~ b", fit_intercept=False).fit(frame)
    assert model.terms_.tolist() == ["b[u]", "b[v]"]
    assert_allclose(model.coef_, frame.groupby("b").y.mean())


def test_the_target_is_never_an_input(frame):
    columns = frame[["x", "y", "b"]]
    for y in [None, frame.z]:
        model = fit_least_squares("y ~ .", columns, y=y)
        expected = fit_least_squares("x + b", columns, y=frame.y if y is None else y)
        assert model.terms_.tolist() == ["x", "b[T.v]"]
        assert_allclose(model.predict(columns[["b", "x"]]), expected.predict(columns))


def test_unused_columns_are_not_read(frame):
    model = fit_least_squares("y ~ x", frame.assign(z=np.inf))
    assert_allclose(model.predict(frame[["x"]]), smf.ols("y ~ x", frame).fit().fittedvalues)


def test_dot_skips_an_identifier_unless_the_formula_names_it(frame):
    columns = frame[["y", "x"]].assign(id=np.arange(len(frame)))
    with pytest.warns(fw.FoldwiseWarning, match='"id" .an identifier'):
        assert fit_least_squares("y ~ .", columns).terms_.tolist() == ["x"]
    assert fit_least_squares("y ~ . - id", columns).terms_.tolist() == ["x"]
    assert fit_least_squares("y ~ . + id", columns).terms_.tolist() == ["x", "id"]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_the_columns_of_a_matrix_have_default_names(frame, convert):
    matrix = convert(frame[["x", "z", "dose", "y"]].to_numpy())
    model = fit_least_squares("x3 ~ log(x0) + C(x2)", matrix)
    expected = smf.ols("y ~ np.log(x) + C(dose)", frame).fit()
    assert_allclose(model.predict(matrix), expected.fittedvalues)


def test_a_date_gives_its_features_or_its_decimal_year(frame):
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(7 * frame.index, "D")
    names = fit_least_squares("y ~ day", frame).terms_.tolist()
    assert names == ["day (year)", "day (season sin)", "day (season cos)"]
    model = fit_least_squares("center(day)", frame, y=7.0 * frame.index)
    assert_allclose(model.coef_, [365.2425])


def test_missing_cells_get_the_mean_and_an_indicator_or_a_level(frame):
    frame.loc[:29, "x"] = frame.loc[20:59, "b"] = None
    model = fit_least_squares("y ~ ns(x, df=3) + b", frame)
    knots = np.nanquantile(frame.x, [1 / 3, 2 / 3]).tolist()
    filled = frame.assign(is_missing=frame.x.isna()).fillna({"x": frame.x.mean(), "b": "w"})
    expected = fit_least_squares(f"y ~ ns(x, knots={knots}) + b + is_missing", filled)
    assert model.terms_[-2:].tolist() == ["b[T.(missing)]", "x (is missing)"]
    assert_allclose(model.coef_, expected.coef_)


@pytest.mark.parametrize(("column", "unseen"), [("a", "s"), ("dose", 15), ("age", 19)])
def test_an_unseen_level_gets_the_average_effect(frame, column, unseen):
    model = fit_least_squares(f"y ~ C({column})*z", frame)
    with pytest.warns(fw.FoldwiseWarning, match="never saw"):
        actual = model.predict(pd.DataFrame({column: [unseen], "z": [0.5]}))
    rows = pd.concat([frame[:200].assign(z=0.5), frame[200:].assign(z=0.5)])
    model.encoding_ = model.encoding_.without_drift_checks
    assert_allclose(actual, model.predict(rows).mean())


def test_numeric_levels_match_by_value_in_a_file(frame, tmp_path):
    model = fit_least_squares("y ~ C(dose)", frame.assign(dose=frame.dose / 4))
    (tmp_path / "new.csv").write_text("dose\n2.50\n5.0\n")
    actual = model.predict(fw.read_table(tmp_path / "new.csv", like=model.encoding_))
    assert_allclose(actual, frame.groupby("dose").y.mean()[[10, 20]])


@pytest.mark.parametrize(
    ("term", "value", "requirement"),
    [
        ("log(x)", 0, "a positive argument"),
        ("center(np.log10(x))", -1, "a positive argument"),
        ("bs(sqrt(x), df=4)", -1, "a non-negative argument"),
        ("I(1 / (1 + 1 / x))", 0, "a nonzero divisor"),
    ],
)
def test_a_value_outside_the_domain_names_its_column_and_row(frame, term, value, requirement):
    model, invalid = fit_least_squares(f"y ~ {term}", frame), frame.copy()
    invalid.loc[6, "x"] = value
    message = f'row 7, where column "x" is {value}. It requires {requirement}'
    for call in [model.predict, model.fit]:
        with pytest.raises(fw.FoldwiseError, match=message):
            call(invalid)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ agee", {}, 'no column "agee". Did you mean "age"?'),
        ("y ~ . - agee", {}, 'no column "agee"'),
        ("yy ~ x", {}, 'no column "yy"'),
        ("x", {}, "y is None, and the formula has no left side"),
        ("y ~ 0", {}, "gives no column"),
        ("y ~ log(a)", {}, 'column "a", which holds labels'),
        ("y ~ blank", {}, "which is empty"),
        ("y ~ C(day)", {}, "which holds dates"),
        ('y ~ C(a, "s")', {}, 'Use one of "p", "q", "r"'),
        ("y ~ poly(dose, 3)", {}, "requires 4 distinct values"),
        ("y ~ bs(x, knots=[9])", {}, "The knot 9 is outside the range"),
        ("y ~ C(x):C(z)", {}, "over 20,000 columns"),
        ("y ~ log(x)", {"offset": "x"}, '"x", which is dropped or has another role'),
    ],
)
def test_invalid_fit(frame, formula, options, message):
    frame = frame.assign(blank=np.nan, day=pd.Timestamp("2020-01-01"))
    with pytest.raises(fw.FoldwiseError, match=re.escape(message)):
        fit_least_squares(formula, frame, **options)


def test_a_continuous_column_is_refused_as_a_category():
    x = np.arange(20_001) / 3
    with pytest.raises(fw.FoldwiseError, match="over 20,000 levels"):
        fit_least_squares("C(x0)", x[:, None], y=x)


def test_parameters_that_conflict_with_a_formula(frame):
    with pytest.raises(fw.FoldwiseError, match="Leave degree at 1"):
        fw.LinearRegressor(formula="y ~ x", degree=2).fit(frame)
    with pytest.raises(fw.FoldwiseError, match="does not apply to a formula"):
        fit_least_squares("y ~ a", frame).summary(reference={"a": "q"})
