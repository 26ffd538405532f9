"""Categories of many levels, and integer codes. Each level has a random effect."""

import numpy as np
import pandas as pd
import pytest

import foldwise as fw
from foldwise.preprocessing.preprocessor import Preprocessor

slow = pytest.mark.slow


def make_stores(row_count, level_count, seed, *, as_text=False):
    """y is x + a standard normal effect of the store + standard normal noise."""
    effects, random = np.random.default_rng(9).normal(size=level_count), np.random.default_rng(seed)
    stores, x = random.integers(level_count, size=row_count), random.normal(size=row_count)
    X = pd.DataFrame({"outlet": [f"s{n}" for n in stores] if as_text else stores + 1, "x": x})
    return X, x + effects[stores] + random.normal(size=row_count)


def compute_rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.mark.filterwarnings("ignore:.*training never saw")
@pytest.mark.parametrize(
    ("model", "margin"),
    [
        (fw.LinearRegressor(), 1.02),
        pytest.param(fw.LinearRegressor(degree=2), 1.02, marks=slow),
        pytest.param(fw.AdditiveRegressor(), 1.02, marks=slow),
        pytest.param(fw.MLPRegressor(), 1.08, marks=slow),
    ],
)
def test_levels_are_shrunk_like_random_effects(model, margin):
    X, y = make_stores(5000, 700, 0, as_text=True)
    X_new, y_new = make_stores(5000, 700, 1, as_text=True)
    totals = (y - X.x).groupby(X.outlet).agg(["sum", "size"])
    posterior_means = X_new.outlet.map(totals["sum"] / (totals["size"] + 1)).fillna(0)
    expected = np.sqrt(np.mean((X_new.x + posterior_means - y_new) ** 2))
    assert compute_rmse(model.fit(X, y), X_new, y_new) < margin * expected


def test_many_levels_are_not_standardized():
    from sklearn.linear_model import Ridge

    X, y = make_stores(3000, 300, 0, as_text=True)
    model = fw.LinearRegressor(alpha=1e-3).fit(X[["outlet"]], y)
    design = np.eye(len(model.terms_))[model.encode_features(X).codes[:, 0]]
    np.testing.assert_allclose(model.coef_, Ridge(alpha=3).fit(design, y).coef_, atol=1e-4)


@slow
def test_an_additive_effect_of_many_levels_is_centered_and_has_bands():
    X, y = make_stores(3000, 300, 0, as_text=True)
    effect = fw.AdditiveRegressor().fit(X, y).compute_effects()["outlet"]
    assert effect.values[0] @ effect.frequencies[0] == pytest.approx(0, abs=1e-9)
    true = np.random.default_rng(9).normal(size=300)
    true = np.array([true[int(s[1:])] if s[0] == "s" else 0 for s in effect.grids[0]]) - true.mean()
    assert 0.9 < np.mean((effect.low[0] < true) & (true < effect.high[0])) < 1


RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("a", RANDOM.integers(40, size=2000), True),
        ("a", np.tile(np.arange(40), 50), True),
        ("a", RANDOM.choice(RANDOM.integers(10_000, 99_999, 300), 2000), True),
        ("store", RANDOM.geometric(0.1, 2000), True),
        ("a", RANDOM.geometric(0.1, 2000), False),
        ("a", RANDOM.poisson(30, 2000), False),
        ("a", RANDOM.integers(10**6, size=2000), False),
        ("store_age", RANDOM.integers(40, size=2000), False),
        ("store", RANDOM.integers(40, size=2000) / 2, False),
        ("store", RANDOM.integers(5, size=2000), False),
    ],
)
def test_codes_are_told_from_measurements(name, values, expected):
    preprocessor = Preprocessor.fit(fw.read_table(pd.DataFrame({name: values})))
    assert preprocessor.category_names == (f"{name} (code)",) * expected


@slow
@pytest.mark.parametrize("model", [fw.AdditiveRegressor(), fw.MLPRegressor()])
def test_integer_codes_predict_like_labels(model, tmp_path):
    fw.save(model.fit(*make_stores(4000, 100, 0)), tmp_path / "model")
    assert compute_rmse(fw.load(tmp_path / "model"), *make_stores(4000, 100, 1)) < 1.06


def test_a_linear_model_keeps_one_coefficient_for_codes():
    assert list(fw.LinearRegressor().fit(*make_stores(500, 20, 0)).terms_) == ["outlet", "x"]


@slow
@pytest.mark.parametrize("estimator", [fw.AdditiveRegressor, fw.BoostedTreesRegressor])
def test_codes_do_not_break_a_monotone_constraint(estimator):
    model = estimator(monotone={"outlet": 1}).fit(*make_stores(1000, 40, 0))
    assert (np.diff(model.predict(pd.DataFrame({"outlet": range(1, 41), "x": 0.0}))) > -1e-12).all()


@slow
@pytest.mark.parametrize("models", ["linear", "additive"])
def test_exports_derive_the_codes(models, tmp_path):
    import duckdb
    from onnxruntime import InferenceSession

    X, y = make_stores(1000, 40, 0)
    model = fw.Study(X.assign(y=y), "y", models=models, split="random").fit().model
    rows = pd.DataFrame({"outlet": [1, 17, 17.5, 40, 41], "x": 0.5})
    fw.export_onnx(model, tmp_path / "model.onnx")
    fw.export_sql(model, tmp_path / "model.sql", table="new")
    feed = {name: rows[name].to_numpy() for name in rows}
    onnx = InferenceSession(tmp_path / "model.onnx").run(None, feed)[0]
    sql = duckdb.connect().register("new", rows).sql((tmp_path / "model.sql").read_text()).df()
    np.testing.assert_allclose([onnx.ravel(), sql.prediction], [model.predict(rows)] * 2, atol=1e-9)
