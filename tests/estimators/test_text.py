import numpy as np
import pytest

import foldwise as fw
from tests.text_tables import NOISE, make_reviews

X, y = make_reviews(600)
X_NEW, Y_NEW = make_reviews(300, seed=1)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(fw.LinearRegressor(), id="linear"),
        pytest.param(fw.LinearRegressor(degree=2), id="polynomial", marks=pytest.mark.slow),
        pytest.param(fw.LinearRegressor(l1_ratio=0.5), id="elastic", marks=pytest.mark.slow),
        pytest.param(fw.AdditiveRegressor(), id="additive", marks=pytest.mark.slow),
        pytest.param(fw.MLPRegressor(), id="network", marks=pytest.mark.slow),
        pytest.param(fw.BoostedTreesRegressor(), id="trees", marks=pytest.mark.slow),
    ],
)
def model(request):
    return request.param.fit(X, y)


def test_learns_the_words_beside_a_number(model):
    assert np.sqrt(np.mean((model.predict(X_NEW) - Y_NEW) ** 2)) < 1.4 * NOISE


def test_a_loaded_model_predicts_alike_and_holds_no_word(model, tmp_path):
    fw.save(model, path := tmp_path / "model.safetensors")
    np.testing.assert_array_equal(fw.load(path).predict(X_NEW), model.predict(X_NEW))
    assert b"tasty" not in path.read_bytes()


def test_one_row_equals_its_batch(model):
    expected = model.predict(X_NEW)[0]
    np.testing.assert_allclose(model.predict(X_NEW.iloc[0].to_dict()), expected, rtol=1e-4)


@pytest.mark.parametrize("cell", ["完全に新しい", "12", 12, "2024-01-31", "?!"])
def test_an_unseen_text_has_a_small_effect(model, cell):
    assert abs(model.predict({"review": cell, "x": 0.0, "shop": "a"})[0]) < 1.5


def test_a_text_is_one_column_of_an_explanation(model):
    explanation = fw.explain_predictions(model, X_NEW[:40])
    assert tuple(explanation.columns) == ("review", "x", "shop")
    signs = X_NEW.review[:40].str.contains("tasty") * 1 - X_NEW.review[:40].str.contains("stale")
    assert np.corrcoef(explanation.contributions[:, 0], signs)[0, 1] > 0.95
    totals = explanation.base_value + explanation.contributions.sum(axis=1)
    np.testing.assert_allclose(totals, model.predict(X_NEW[:40]), atol=1e-4)


def test_drift_compares_lengths(model):
    assert not fw.detect_drift(model, X_NEW).drifted_columns
    assert fw.detect_drift(model, X_NEW.assign(review=X_NEW.review * 3)).drifted_columns == [
        "review"
    ]


def test_export_names_the_text_column(model, tmp_path):
    with pytest.raises(fw.FoldwiseError, match=r'cannot hold.*"review"'):
        fw.export_onnx(model, tmp_path / "model.onnx")


def test_coefficients_are_those_of_the_other_columns():
    model = fw.LinearRegressor(monotone={"x": "increasing"}, alpha=1e-3).fit(X, y)
    assert list(model.terms_) == ["x", "shop[a]", "shop[b]"]
    assert model.coef_[0] == pytest.approx(1, abs=0.1)
    assert model.feature_importances_.argsort().tolist()[0] == 2


def test_matches_ridge_with_unscaled_ngrams():
    from sklearn.linear_model import Ridge

    model = fw.LinearRegressor(alpha=1e-3).fit(X[["review", "x"]], y)
    matrix, indices = model.encode_features(X).texts[0]
    design = np.c_[X.x / X.x.std(ddof=0), matrix[indices].toarray()]
    expected = Ridge(alpha=1e-3 * len(y)).fit(design, y).predict(design)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-3)


def test_a_missing_text_has_a_fitted_effect_or_else_the_average():
    row, is_missing = {"review": None, "x": 0.0, "shop": "a"}, np.arange(len(y)) % 5 == 0
    model = fw.LinearRegressor(alpha=1e-3)
    model.fit(X.assign(review=X.review.mask(is_missing)), np.where(is_missing, 5 + X.x, y))
    assert model.predict(row)[0] == pytest.approx(5, abs=0.2)
    expected = model.fit(X, y).predict(X.assign(x=0.0, shop="a")).mean()
    with pytest.warns(fw.FoldwiseWarning, match="average effect"):
        assert model.predict(row)[0] == pytest.approx(expected, abs=1e-5)


def test_an_unpenalized_model_omits_text():
    with pytest.warns(fw.FoldwiseWarning, match='"review" .free text'):
        model = fw.LinearRegressor(alpha=0).fit(X, y)
    assert list(model.summary().terms) == ["intercept", "x", "shop[b]"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty_factor": {"review": 0}}, "text column"),
        ({"monotone": {"review": 1}}, "free text"),
    ],
)
def test_refuses_settings_that_do_not_apply_to_text(options, message):
    with pytest.raises(fw.FoldwiseError, match=message):
        fw.LinearRegressor(**options).fit(X, y)


@pytest.mark.slow
def test_an_additive_summary_has_one_row_for_a_text():
    model = fw.AdditiveRegressor(interactions=0).fit(X, y)
    assert model.summary().terms == ("review", "x", "shop")
    assert list(model.compute_effects()) == ["x", "shop"]
