"""Target encodings, pairs and the linear start, against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV

from foldwise.data.features import Features
from foldwise.losses import Gaussian
from foldwise.trees.levels import LevelTables
from foldwise.trees.linear_maps import StandardizedInputs
from foldwise.trees.objective import Objective
from foldwise.trees.pairs import PairInputs

RANDOM = np.random.default_rng(0)


def test_a_training_rows_encoding_is_the_shrunken_mean_of_the_other_inner_folds():
    codes, y, folds = RANDOM.integers(20, size=300), RANDOM.normal(size=300), np.arange(300) % 10
    features = Features(np.empty((300, 0)), codes[:, None], (np.bincount(codes) / 300,))
    tables, (encoded,) = LevelTables.fit(features, -y[None], np.ones(300), folds)
    others = (codes == codes[:, None]) & (folds != folds[:, None])
    assert_allclose(encoded, others @ y / (others.sum(axis=1) + 10))
    expected = [0, y[codes == 3].sum() / ((codes == 3).sum() + 10)]
    assert_allclose(tables.transform(np.array([[-1, 3]])), [expected])


def test_an_unseen_level_has_the_frequencies_as_its_indicators():
    features = Features(np.empty((4, 0)), np.array([[0], [0], [1], [2]]), (np.r_[2, 1, 1] / 4,))
    tables, _ = LevelTables.fit(features, np.zeros((1, 4)), np.ones(4), np.arange(4))
    assert_allclose(tables.transform(np.array([[-1, 1]]))[:3].T, [[0.5, 0.25, 0.25], [0, 1, 0]])


@pytest.mark.parametrize("operation", [np.divide, np.multiply, np.add, np.subtract])
def test_the_pair_behind_the_gradients_is_selected(operation):
    inputs = RANDOM.exponential(size=(4, 4000)) * [[1], [1], [1], [3]]
    expected = operation(inputs[1], inputs[3])
    gradients = np.sign(expected - np.median(expected))[None]
    pairs = PairInputs.select(inputs, np.arange(4), gradients, np.ones(4000), 1)
    assert_allclose(pairs.transform(inputs)[0], expected, rtol=0.1)


def test_the_linear_start_is_ridge_with_leave_one_out_training_sums():
    x = RANDOM.normal(size=(5, 60))
    x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    y = x[0] - 2 * x[1] + RANDOM.normal(size=60)
    objective = Objective.fit(Gaussian(), y[None], np.ones(60))
    start, sums = StandardizedInputs(x, np.arange(5), objective).fit_start(1.0)
    peer = RidgeCV(60 * np.logspace(-5, 2, 12), store_cv_results=True).fit(x.T, y)
    assert_allclose(objective.compute_scores(start.transform(x))[0], peer.predict(x.T))
    errors = peer.cv_results_[:, peer.cv_results_.mean(axis=0).argmin()]
    assert_allclose((objective.compute_scores(sums)[0] - y) ** 2, errors)


def test_few_pairs_are_selected_for_pure_noise():
    inputs, gradients = RANDOM.normal(size=(8, 1000)), RANDOM.normal(size=(1, 1000))
    pairs = PairInputs.select(inputs, np.arange(8), gradients, np.ones(1000), 168)
    assert pairs.operands.shape[1] < 0.15 * 168  # P(χ²₁₆ > 27.3) is 0.04
