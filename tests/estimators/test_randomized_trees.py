from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.model_selection import TimeSeriesSplit

import foldwise as fw
from foldwise.estimators.randomized_trees import RandomizedTreesClassifier, RandomizedTreesRegressor

RANDOM = np.random.default_rng(0)
X, NEW_X = RANDOM.normal(size=(2, 300, 4))
Y, NEW_Y = (x[:, 0] * x[:, 1] + RANDOM.normal(0, 0.3, 300) for x in (X, NEW_X))


def cross_validate(model, y, cv=5):
    data = model.prepare_dataset(X, y, None, None, cv)
    return model.fit_dataset(replace(data, requires_held_out=True))


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-12, 0), (1, 1e9)])
def test_pure_leaves_reproduce_the_training_targets(scale, shift):
    model = RandomizedTreesRegressor(3).fit(scale * X + shift, Y)
    np.testing.assert_allclose(model.predict(scale * X + shift), Y, atol=1e-5)


def test_new_rows_are_predicted_as_well_as_by_scikit_learn():
    models = RandomizedTreesRegressor(60), ExtraTreesRegressor(60, max_features=2, random_state=0)
    ours, expected = (np.std(model.fit(X, Y).predict(NEW_X) - NEW_Y) for model in models)
    assert ours == pytest.approx(expected, rel=0.1)


def test_a_rows_target_does_not_affect_its_out_of_fold_score():
    before = cross_validate(RandomizedTreesRegressor(10), Y)
    after = cross_validate(
        RandomizedTreesRegressor(10), Y + (np.arange(300) == before.row_indices[0])
    )
    assert before.scores[0, 0] == after.scores[0, 0] and (before.scores != after.scores).any()


def test_time_ordered_folds_give_a_final_model_of_all_rows():
    cross_validate(model := RandomizedTreesRegressor(4), Y, TimeSeriesSplit(3))
    np.testing.assert_allclose(model.predict(X[-5:]), Y[-5:], atol=1e-5)


@pytest.mark.parametrize("class_count", [2, 3])
def test_probabilities_are_smoothed_frequencies_that_save_and_export(tmp_path, class_count):
    y = np.digitize(Y, [0, 1][: class_count - 1])
    model = RandomizedTreesClassifier(5).fit(X, y)
    expected = (5 * np.eye(class_count)[y] + 0.1 * np.bincount(y) / 300) / 5.1
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-6)
    fw.save(model, tmp_path / "model")
    expected = model.predict_proba(NEW_X)
    np.testing.assert_array_equal(fw.load(tmp_path / "model").predict_proba(NEW_X), expected)
    fw.export_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (exported,) = session.run(["probabilities"], {session.get_inputs()[0].name: NEW_X})
    np.testing.assert_allclose(exported, expected, atol=1e-5)
