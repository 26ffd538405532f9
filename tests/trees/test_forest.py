"""The array form of the trees, against XGBoost's own predictions."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from foldwise.losses import Gaussian
from foldwise.trees.binning import find_edges
from foldwise.trees.grower import Grower
from foldwise.trees.objective import Objective
from foldwise.trees.settings import TreeSettings

RANDOM = np.random.default_rng(0)
INPUTS = np.vstack([RANDOM.normal(size=(2, 500)), RANDOM.poisson(1, (2, 500)), np.ones(500)])
TARGET = np.array([np.sin(3 * INPUTS[0]), INPUTS[1] * INPUTS[2], INPUTS[3]])


def grow_trees(output_count):
    objective = Objective.fit(Gaussian(output_count), TARGET[:output_count], np.ones(500))
    settings, signs = TreeSettings(learning_rate=0.3), np.zeros(0, int)
    sums, random = objective.create_zero_sums(), np.random.default_rng(0)
    grower = Grower(INPUTS, objective, sums, settings, signs, random)
    grower.add_rounds(12)
    return grower


@pytest.mark.parametrize("output_count", [1, 3])
def test_sums_equal_those_of_xgboost_at_thresholds_and_outside_the_range(output_count):
    grower = grow_trees(output_count)
    forest = grower.extract_forest(12)
    ties = np.array([RANDOM.choice(np.r_[edges, 1], 300) for edges in grower.edges])
    inputs = np.hstack([INPUTS, ties, np.nextafter(ties, -np.inf), 1e9 * ties, -1e9 * ties])
    sums = forest.sum_leaves(inputs)
    assert_allclose(sums, grower.sum_leaves(grower.create_matrix(inputs)), atol=1e-5)
    assert_allclose(sums[:, :500], grower.compute_training_sums(), atol=1e-5)
    assert_array_equal(forest.sum_leaves(inputs, is_compiled=True), sums)
    assert_array_equal(forest.sum_leaves(inputs[:, :1], is_compiled=True), sums[:, :1])


CORRUPTIONS = {
    "roots": lambda forest: forest.roots + np.uint32(len(forest.children)),
    "features": lambda forest: forest.features + np.uint32(len(INPUTS)),
    "children": lambda forest: np.full_like(forest.children, len(forest.children) - 1),
    "thresholds": lambda forest: forest.thresholds[:-1],
    "leaf_values": lambda forest: forest.leaf_values[:-1],
    "depth": lambda forest: 10**9,
}


@pytest.mark.parametrize("field", CORRUPTIONS)
def test_an_index_out_of_bounds_is_invalid(field):
    forest = grow_trees(1).extract_forest(3)
    assert forest.is_valid(len(INPUTS), 1)
    assert not replace(forest, **{field: CORRUPTIONS[field](forest)}).is_valid(len(INPUTS), 1)


def test_edges_lie_between_values_and_ignore_rounding_errors():
    values = np.array([0, 0.3, 0.1 + 0.2, 1, 1, 2])
    assert_allclose(find_edges(values, 8, 0.5), [0.15, 0.65, 1.5], atol=0.002)


def test_a_frequent_value_leaves_the_bins_to_the_other_rows():
    assert len(find_edges(np.r_[np.zeros(9000), np.arange(1, 1001.0)], 64, 0.5)) > 50
