"""A formula with the operators, penalties, model selection, model files and ONNX."""

import subprocess
import sys

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnxruntime import InferenceSession
from sklearn.linear_model import ElasticNet

import foldwise as fw
from tests.linear.solver_options import fit_with_options

TERMS = 'C(a, ref="q")*bs(age, df=4) + log(x):b + C(dose) + dose:z + I(x**0.5) + poly(z, 2) + b:c'
FORMULA = f"y ~ {TERMS}"


@pytest.mark.slow
@pytest.mark.parametrize("operator", ["sparse", "compiled"])
@pytest.mark.parametrize("target", ["y", "event"])
def test_operators_agree(frame, operator, target):
    estimator = fw.LinearRegressor if target == "y" else fw.LinearClassifier
    actual, expected = (
        fit_with_options(estimator([0.1], formula=f"{target} ~ {TERMS}"), frame, operator=name)
        for name in (operator, "dense")
    )
    assert_allclose(actual.coef_, expected.coef_, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("l1_ratio", [0.01, 1])
def test_penalized_fit_equals_scikit_learn(frame, l1_ratio):
    model = fw.LinearRegressor(0.05, l1_ratio=l1_ratio, formula="y ~ b*log(x)", standardize=False)
    indicator, logarithm = frame.b == "v", np.log(frame.x)
    columns = np.c_[indicator, logarithm, indicator * logarithm]
    expected = ElasticNet(0.05, l1_ratio=l1_ratio, tol=1e-12).fit(columns, frame.y)
    assert_allclose(model.fit(frame).coef_, expected.coef_, atol=1e-6)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gamma", "tweedie"])
def test_a_saturated_model_predicts_the_cell_means(frame, family):
    frame["cost"] = frame.visits**2 + 1
    model = fw.LinearRegressor(0, formula="cost ~ a*C(dose)", family=family).fit(frame)
    expected = frame.groupby(["a", "dose"]).cost.transform("mean")
    assert_allclose(model.predict(frame), expected, rtol=1e-6)


def test_each_formula_term_is_one_group(frame):
    model = fw.LinearRegressor(0, formula="y ~ a:b + ns(x, df=3) + log(x)").fit(frame)
    names, indices = model._design.get_groups(model.encoding_)
    assert names == ["ns(x, df=3)", "log(x)", "a:b"]
    assert np.bincount(indices).tolist() == [3, 1, 5]


@pytest.mark.slow
def test_the_group_lasso_selects_whole_terms(frame):
    formula = "y ~ ns(age, df=3) + b*c"
    model = fw.LinearRegressor(0.1, l1_ratio=1, formula=formula, group_lasso=True).fit(frame)
    assert (model.coef_ != 0).tolist() == [name.startswith("ns") for name in model.terms_]


@pytest.mark.slow
def test_monotone_constrains_only_a_linear_term(frame):
    options = {"alpha": 0, "monotone": {"x": "decreasing"}}
    model = fw.LinearRegressor(formula="y ~ a + x", **options).fit(frame)
    assert_allclose(model.predict(frame), frame.groupby("a").y.transform("mean"), atol=1e-6)
    with pytest.raises(fw.FoldwiseError, match="monotone"):
        fw.LinearRegressor(formula="y ~ a*x", **options).fit(frame)


def test_search_over_formulas(frame):
    formulas = ["y ~ 1", "y ~ log(x) + a*z + ns(age, df=4)", "y ~ x + z"]
    search = fw.Search(fw.LinearRegressor(0), {"formula": formulas}).fit(frame, frame.y)
    assert search.best_params_ == {"formula": formulas[1]}
    expected = fw.LinearRegressor(0, formula=formulas[1]).fit(frame)
    assert_allclose(search.predict(frame), expected.predict(frame))


def test_search_over_alpha_equals_the_path(frame):
    alphas = [1, 0.1, 0.01]
    search = fw.Search(fw.LinearRegressor(formula=FORMULA), {"alpha": alphas}).fit(frame, frame.y)
    model = fw.LinearRegressor(alphas, formula=FORMULA).fit(frame)
    assert_allclose([c.estimate for c in search.candidates_], np.sqrt(2 * model.path_.risks))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, fw.read_table])
def test_other_tables_give_the_same_classifier(frame, convert):
    model, expected = (
        fw.LinearClassifier(0.1, formula="a ~ C(dose)*z + b").fit(X)
        for X in (convert(frame), frame)
    )
    assert model.classes_.tolist() == ["p", "q", "r"]
    assert_allclose(model.coef_, expected.coef_)


def test_intervals_are_finite_if_a_probe_leaves_the_domain(frame):
    frame["total"] = frame.x + frame["net pay"]
    model = fw.LinearRegressor([0], formula="y ~ log(total - x)").fit(frame)
    assert np.isfinite(model.predict_interval(frame[:3].assign(total=5.9, x=4.1))).all()


def test_a_model_file_is_used_without_parsing(frame, tmp_path):
    model = fw.LinearRegressor([0], formula=FORMULA).fit(frame)
    model.formula = "y ~ exit(1)"
    fw.save(model, tmp_path / "model")
    loaded = fw.load(tmp_path / "model")
    assert_array_equal(loaded.predict_interval(frame), model.predict_interval(frame))
    assert str(loaded.summary()) == str(model.summary())


@pytest.mark.slow
def test_prediction_imports_no_parser(frame, tmp_path):
    fw.save(fw.LinearRegressor(formula=FORMULA).fit(frame), tmp_path / "model")
    frame.to_csv(tmp_path / "rows.csv", index=False)
    code = (
        "import sys, foldwise as fw; fw.load('model').predict(fw.read_table('rows.csv'));"
        "assert not {'formulaic', 'scipy.interpolate'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.filterwarnings("ignore::foldwise.FoldwiseWarning")
def test_onnx_equals_numpy(frame, tmp_path):
    model = fw.LinearRegressor(formula=FORMULA).fit(frame)
    fw.export_onnx(model, tmp_path / "model.onnx")
    rows = frame[:5].assign(
        age=[10, 95, 50, np.nan, 20], dose=[5, 15, np.nan, 20, 10], a=["p", "s", "q", "r", "p"]
    )
    session = InferenceSession(tmp_path / "model.onnx")
    names = [item.name for item in session.get_inputs()]
    assert sorted(names) == ["a", "age", "b", "c", "dose", "x", "z"]
    actual = session.run(None, {name: rows[name].to_numpy() for name in names})
    assert_allclose(actual, [model.predict(rows), *model.predict_interval(rows)])
