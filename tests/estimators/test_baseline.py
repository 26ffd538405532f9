"""The baselines, and through them what all estimators share."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.utils.estimator_checks import check_estimator

import foldwise
from foldwise.data.readers.read import read_table
from foldwise.errors import FoldwiseError, FoldwiseWarning
from foldwise.estimators.baseline import BaselineClassifier, BaselineRegressor
from foldwise.model_selection.splitting import make_folds
from tests.out_of_fold import fit_with_folds

X = np.arange(10.0).reshape(5, 2)
BINARY_Y = np.array([1, 1, 0, 0, 1])


@pytest.mark.parametrize("model", [BaselineClassifier(), BaselineRegressor()], ids=repr)
def test_scikit_learn_estimator_checks(model):
    check_estimator(model, on_skip=None)


@pytest.mark.parametrize(
    "y",
    [
        BINARY_Y,
        BINARY_Y > 0,
        BINARY_Y * 2.0 - 1,
        BINARY_Y * 7 + 2,
        BINARY_Y.astype(object),
        ["yes", "yes", "no", "no", "yes"],
        pd.Series(["a", "a", "A", "A", "a"], dtype="category"),
        pl.Series(["yes", "yes", "no", "no", "yes"]),
    ],
)
def test_class_frequencies_do_not_depend_on_the_label_type(y):
    model = BaselineClassifier().fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X[:1]), [[0.4, 0.6]])
    np.testing.assert_allclose(model.predict_log_proba(X[:1]), np.log([[0.4, 0.6]]))
    np.testing.assert_allclose(model.decision_function(X[:1]), [np.log(1.5)])
    assert model.predict(X[:1])[0] == model.classes_[1] == y[0]
    assert model.encode_target(y).tolist() == [BINARY_Y.tolist()]


def test_extreme_scores_do_not_round_a_probability_to_zero():
    model = BaselineClassifier().fit(X, BINARY_Y)
    model.intercept_ = np.array([50.0])
    np.testing.assert_allclose(model.predict_proba(X)[0], [np.exp(-50), 1])
    model.intercept_ = np.array([1000.0])
    assert model.predict_log_proba(X)[0].tolist() == [-1000, 0]


def test_held_out_scores_match_refitting_each_fold():
    random = np.random.default_rng(0)
    X, y, weights = np.zeros((60, 1)), random.integers(3, size=60), random.random(60)
    folds, cv_options = (
        make_folds(KFold(4), 60),
        {"cv": KFold(4), "params": {"sample_weight": weights}},
    )
    model = BaselineClassifier()
    scores = fit_with_folds(model, X, y, folds, sample_weight=weights).scores
    expected = cross_val_predict(DummyClassifier(), X, y, method="predict_proba", **cv_options)
    np.testing.assert_allclose(model.family_.compute_mean(scores).T, expected)
    means = fit_with_folds(BaselineRegressor(), X, y, folds, sample_weight=weights).scores
    np.testing.assert_allclose(means[0], cross_val_predict(DummyRegressor(), X, y, **cv_options))


def test_a_class_that_a_fold_never_trains_on_has_a_finite_score():
    held_out = fit_with_folds(BaselineClassifier(), X, [0, 0, 1, 1, 2], make_folds(KFold(5), 5))
    assert np.isfinite(held_out.scores).all()


def test_intervals_of_normal_targets():
    y = np.random.default_rng(0).normal([5, 0], [1, 10], (8000, 2))
    X, model = np.zeros((8000, 1)), BaselineRegressor()
    fit_with_folds(model, X, y, make_folds(5, 8000))
    low, high = model.predict_interval(X[:3])
    assert low.shape == model.predict(X[:3]).shape == (3, 2)
    np.testing.assert_allclose((high - low)[0] / 2, [1.96, 19.6], rtol=0.08)
    with pytest.raises(FoldwiseError, match="did not cross-validate"):
        model.fit(X, y).predict_interval(X)


def test_a_column_as_the_target():
    columns = {"id": [5, 3, 9, 1, 7], "grade": [3.0, 3, 9, 9, 9], "ok": ["No", "no", "y", "y", "y"]}
    table = read_table(pd.DataFrame(columns))
    assert BaselineRegressor().fit(X, table["id"]).predict(X)[0] == 5
    assert repr(BaselineClassifier().fit(X, table["grade"]).classes_.tolist()) == "[3, 9]"
    model = BaselineClassifier().fit(table.drop(table.names), table["ok"])
    assert model.encode_target(table["ok"].take(slice(2, 4))).tolist() == [[1, 1]]
    with pytest.raises(FoldwiseError, match='class "maybe" in 1 row'):
        model.encode_target(["y", "maybe"])


def test_frame_columns_are_matched_by_name_and_array_columns_by_index():
    frame = pd.DataFrame(X, columns=["a", "b"])
    named, unnamed = BaselineRegressor().fit(frame, BINARY_Y), BaselineRegressor().fit(X, BINARY_Y)
    assert named.feature_names_in_.tolist() == ["a", "b"]
    assert not hasattr(unnamed, "feature_names_in_")
    assert named.predict(X).tolist() == unnamed.predict(frame).tolist() == [0.6] * 5
    assert pickle.loads(pickle.dumps(named)).predict(frame[["b", "a"]][:0]).shape == (0,)
    with pytest.raises(FoldwiseError, match='lack: "b"'):
        named.predict(frame[["a"]])


def test_fit_makes_no_copy_of_an_array():
    X = np.ones((20_000, 100), np.float32)
    tracemalloc.start()
    BaselineClassifier().fit(X, np.arange(20_000) % 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 8


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"X": sparse.csr_array(X + np.inf)}, 'Column "x0" is infinite in row 1'),
        ({"X": X[:, 0]}, "Reshape"),
        ({"X": [[1, 2], [3]]}, "differ in length"),
        ({"X": np.where(X == 3, np.inf, X)}, '"x1" has an infinity in row 2'),
        ({"X": X[:4]}, "4 rows, but y has 5"),
        ({"y": []}, "y has 0"),
        ({"y": pd.Series(["a"] * 5, name="kind")}, '"kind" has only one class, "a"'),
        ({"y": [0, 1, np.nan, 1, 0]}, "missing.* first in row 3"),
        ({"y": pd.Series(["a", None, "b", "a", "b"], dtype="string")}, "first in row 2"),
        ({"y": np.array([0, "a", 0, "a", 0], object)}, "all text or all numbers"),
        ({"y": BINARY_Y / 2}, "use a regressor"),
        ({"X": np.zeros((1001, 1)), "y": np.arange(1001)}, "limit is 1,000"),
        ({"sample_weight": [1, 1, -1, 1, 1]}, "weight of row 3"),
        ({"sample_weight": np.zeros(5)}, "Every weight is zero"),
        ({"groups": [1, 2]}, "one value per row"),
    ],
)
def test_invalid_input_raises_and_leaves_the_model_unfitted(overrides, message):
    model = BaselineClassifier().fit(X, BINARY_Y)
    with pytest.raises(FoldwiseError, match=message):
        model.fit(**{"X": X, "y": BINARY_Y, **overrides})
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_a_regressor_rejects_text_labels():
    with pytest.raises(FoldwiseError, match="regression needs numbers"):
        BaselineRegressor().fit(X, list("abcde"))


def test_a_dropped_column_is_named_in_a_warning():
    frame = pd.DataFrame({"id": range(20), "x": [1, 2] * 10})
    with pytest.warns(FoldwiseWarning, match=r'does not use "id" \(an identifier\)'):
        BaselineRegressor().fit(frame, frame.x)


@pytest.mark.parametrize("dtype", ["datetime64[D]", "timedelta64[D]"])
def test_a_datetime_target_is_rejected(dtype):
    with pytest.raises(FoldwiseError, match="dates or durations"):
        BaselineRegressor().fit(np.ones((3, 1)), np.array([1, 2, "NaT"], dtype))


def test_a_cost_moves_the_threshold_and_is_saved(tmp_path):
    X, y = np.zeros((10, 1)), ["no"] * 7 + ["yes"] * 3
    model = BaselineClassifier().fit(X, y)
    assert model.set_cost(2).predict(X)[0] == "no"  # 0.3 · 2 < 0.7
    assert model.set_cost(1 / 3, positive="no").predict(X)[0] == "yes"  # 0.7 / 3 < 0.3
    foldwise.save(model.set_cost(3), tmp_path / "model")
    loaded = foldwise.load(tmp_path / "model")
    assert (loaded.threshold_, loaded.predict(X)[0]) == (0.25, "yes")


def test_interval_widths_adapt_to_heteroscedastic_noise(tmp_path):
    random = np.random.default_rng(0)
    x, unused = random.uniform(-1, 1, (2, 12_000))
    shop = random.choice(["low_noise", "high_noise"], 12_000)
    y = random.normal(size=12_000) * (0.2 + abs(x)) * np.where(shop == "high_noise", 3, 1)
    X, model = pd.DataFrame({"unused": unused, "x": x, "shop": shop}), BaselineRegressor()
    fit_with_folds(model, X[:3000], y[:3000], make_folds(5, 3000))
    foldwise.save(model, tmp_path / "model")
    low, high = foldwise.load(tmp_path / "model").predict_interval(X, 0.9)
    is_covered = pd.Series((low <= y) & (y <= high))[3000:]
    subgroup_coverage = is_covered.groupby([shop[3000:], abs(x[3000:]) > 0.5]).mean()
    assert subgroup_coverage.tolist() == pytest.approx([0.9] * 4, abs=0.05)
    with pytest.warns(foldwise.FoldwiseWarning, match="outside the training range"):
        np.testing.assert_array_equal(
            model.predict_interval(X.assign(unused=9.0), 0.9), [low, high]
        )
