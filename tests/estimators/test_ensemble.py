from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from scipy import sparse
from sklearn.base import clone

import foldwise as fw
from foldwise.store import read_state, write_state

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 3))
SCORES = X[:, 0] + 0.5 * X[:, 1] ** 2 + np.sin(3 * X[:, 2])
Y = SCORES + RANDOM.normal(size=300)
EXPOSURE = RANDOM.uniform(0.5, 2, 300)
COUNTS = RANDOM.poisson(EXPOSURE * np.exp(SCORES / 2))


def list_members(suffix, **options):
    linear, additive = (getattr(fw, name + suffix) for name in ("Linear", "Additive"))
    return [("polynomial", linear(degree=2, **options)), ("additive", additive(**options))]


def test_predictions_are_the_weighted_mean_of_separately_fitted_members():
    members = list_members("Regressor", family="poisson")
    model = fw.EnsembleRegressor(members, weights=[1, 3], family="poisson")
    model.fit(X, COUNTS, exposure=EXPOSURE)
    first, second = (
        clone(member).fit(X, COUNTS, exposure=EXPOSURE).predict(X, EXPOSURE)
        for _, member in members
    )
    np.testing.assert_allclose(model.predict(X, EXPOSURE), (first + 3 * second) / 4, rtol=1e-6)
    assert not any(hasattr(member, "family_") for _, member in members)


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_an_ensemble_is_saved_and_exported_whole(tmp_path, class_count):
    suffix, y = (
        ("Classifier", np.digitize(Y, [0, 1][: class_count - 1]))
        if class_count
        else ("Regressor", Y)
    )
    model = getattr(fw, f"Ensemble{suffix}")(list_members(suffix)).fit(X, y)
    assert len(model.members_) == 2
    method = "predict_proba" if class_count else "predict"
    fw.save(model, tmp_path / "model")
    loaded, expected = fw.load(tmp_path / "model"), getattr(model, method)(X)
    np.testing.assert_array_equal(getattr(loaded, method)(X), expected)
    assert clone(loaded).fit(X, y).weights_ == model.weights_
    fw.save(loaded, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == (tmp_path / "model").read_bytes()

    fw.export_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (exported,) = session.run(
        ["probabilities" if class_count else "prediction"], {session.get_inputs()[0].name: X}
    )
    np.testing.assert_allclose(exported, expected, rtol=1e-9)


def test_the_weights_and_temperature_repeat_a_fit():
    model = fw.EnsembleClassifier(list_members("Classifier")).fit(X, Y > 0)
    assert model.temperature_ != 1
    fixed = replace(model, weights=[*model.weights_.values()], temperature=model.temperature_)
    np.testing.assert_allclose(fixed.fit(X, Y > 0).predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    "changes",
    [
        {"weights": [1.0]},
        {"weights": [0.5, 0.7]},
        {"weights": [1.5, -0.5]},
        {"sharpness": np.nan},
        {"names": ["a", "a"]},
        {"names": [], "members": [], "weights": []},
    ],
)
def test_an_inconsistent_file_is_refused(tmp_path, changes):
    members = [(name, fw.LinearClassifier(alpha=1)) for name in "ab"]
    fw.save(fw.EnsembleClassifier(members, weights=[1, 1]).fit(X, Y > 0), path := tmp_path / "m")
    state = read_state(path, content="model")
    state["learner"] |= changes
    write_state(state, path, content="model")
    with pytest.raises(fw.FoldwiseError, match="inconsistent members or weights"):
        fw.load(path)


def test_a_member_of_a_custom_class_is_saved_only_at_weight_zero(tmp_path):
    class CustomRegressor(fw.LinearRegressor):
        pass

    members = [("custom", CustomRegressor()), ("linear", fw.LinearRegressor())]
    model = fw.EnsembleRegressor(members, weights=[0, 1]).fit(X, Y)
    fw.save(model, tmp_path / "model")
    np.testing.assert_array_equal(fw.load(tmp_path / "model").predict(X), model.predict(X))
    with pytest.raises(fw.FoldwiseError, match="CustomRegressor cannot be saved"):
        fw.save(replace(model, weights=[1, 1]).fit(X, Y), tmp_path / "model")


def test_given_weights_keep_the_members_intervals():
    member = fw.LinearRegressor()
    model = fw.EnsembleRegressor([("a", member), ("b", member)], weights=[1, 1]).fit(X, Y)
    np.testing.assert_allclose(model.predict_interval(X), member.fit(X, Y).predict_interval(X))


def test_prediction_intervals_cover_new_rows():
    random = np.random.default_rng(1)
    x = random.normal(size=(5000, 2))
    y = x[:, 0] * x[:, 1] + np.sin(3 * x[:, 0]) + random.normal(size=5000)
    model = fw.EnsembleRegressor(list_members("Regressor")).fit(x[:1000], y[:1000])
    low, high = model.predict_interval(x[1000:], 0.9)
    assert np.mean((low <= y[1000:]) & (y[1000:] <= high)) == pytest.approx(0.9, abs=0.03)


def test_each_member_gets_a_sparse_matrix_in_its_own_form():
    dense, from_sparse = (
        fw.EnsembleRegressor(list_members("Regressor"), weights=[1, 1]).fit(x, Y).predict(x)
        for x in (X, sparse.csr_array(X))
    )
    np.testing.assert_allclose(from_sparse, dense, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"members": []}, "members must be a list"),
        ({"members": [fw.LinearRegressor()]}, "members must be a list"),
        ({"members": [("a", fw.LinearClassifier())]}, "single foldwise regressor"),
        ({"members": [("a", fw.LinearRegressor())] * 2}, "same name"),
        ({"members": [(x, fw.LinearRegressor(formula=x)) for x in ("x0", "x1")]}, "one formula"),
        ({"weights": [1]}, "each of the 2 members"),
        ({"weights": [0, 0]}, "not all 0"),
        ({"family": "poisson"}, "whose link differs"),
        ({"family": "negative_binomial"}, "does not estimate theta"),
    ],
)
def test_invalid_parameters_are_refused(options, message):
    members = [("a", fw.LinearRegressor()), ("b", fw.LinearRegressor(degree=2))]
    with pytest.raises(fw.FoldwiseError, match=message):
        fw.EnsembleRegressor(**{"members": members} | options).fit(X, COUNTS)
