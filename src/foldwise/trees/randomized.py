"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006), which scikit-learn grows.

Their leaves hold means or class frequencies, and they are grown until they are pure.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.tree import ExtraTreeRegressor

from foldwise.data.column import Array
from foldwise.data.dataset import Dataset
from foldwise.trees.forest import MAX_DEPTH, Forest
from foldwise.trees.inputs import InputMap, encode_training_rows
from foldwise.trees.model import BoostedForest
from foldwise.trees.objective import Objective

_PRIOR_TREE_COUNT = 0.1  # the weight of the overall mean, which keeps a log or logit score finite


def fit_randomized_forest(
    data: Dataset, rows: Array, tree_count: int, seed: int, check_progress: Callable[[], None]
) -> BoostedForest:
    """Return a model of the mean, not of the raw score. `check_progress` may cancel the fit."""
    family, random = data.family, np.random.default_rng(seed)
    rows, objective = Objective.fit_rows(data, rows)
    levels, inputs = encode_training_rows(data, rows, objective, random)
    target = objective.target
    if family.is_classification:  # on indicators, the squared error is the Gini impurity
        target = 1.0 * (target == np.arange(family.class_count)[-family.output_count :, None])
    mean = family.compute_mean(objective.intercept[:, None])
    scale = abs(target - mean).max() or 1.0
    # scikit-learn compares float32 inputs, and takes a range under 1e-7 for a constant.
    origins = np.median(inputs, axis=1)
    units = np.maximum(np.ptp(inputs, axis=1) * 1e-6, 1e-300)
    X = np.asfortranarray((inputs.T - origins) / units, np.float32)
    y = np.ascontiguousarray((target - mean).T / scale)
    max_features = max(1, round(min(len(inputs) / 2, 2 * len(inputs) ** 0.5)))
    trees = []
    for tree_seed in random.integers(2**31, size=tree_count).tolist():
        check_progress()
        tree = ExtraTreeRegressor(
            max_depth=MAX_DEPTH, max_features=max_features, random_state=tree_seed
        )
        trees.append(tree.fit(X, y, objective.weights, check_input=False).tree_)
    scale /= tree_count + (0 if family.is_least_squares else _PRIOR_TREE_COUNT)
    forest = _convert_trees(trees, origins, units)
    return BoostedForest(mean[:, 0], np.full(len(mean), scale), InputMap(levels, ()), None, forest)


def _convert_trees(trees: list[Any], origins: Array, units: Array) -> Forest:
    """Renumber scikit-learn's nodes, so that each right child follows the left one."""
    roots = np.cumsum([0, *(tree.node_count for tree in trees)])[:-1]
    features, thresholds, children, values = [], [], [], []
    for root, tree in zip(roots, trees, strict=True):
        is_split = tree.children_left >= 0
        pairs = np.c_[tree.children_left[is_split], tree.children_right[is_split]]
        order = np.r_[0, pairs.ravel()]  # the old index of each new one
        left_indices, is_split = (2 * is_split.cumsum() - 1)[order], is_split[order]
        feature = np.where(is_split, tree.feature[order], 0)
        threshold = origins[feature] + units[feature] * tree.threshold[order]
        features.append(feature)
        # scikit-learn sends an input that equals the threshold to the left.
        thresholds.append(np.where(is_split, np.nextafter(threshold, np.inf), np.nan))
        children.append(root + np.where(is_split, left_indices, np.arange(len(order))))
        values.append(tree.value[order[~is_split], :, 0])
    return Forest(
        roots.astype(np.uint32),
        np.concatenate(features).astype(np.uint32),
        np.concatenate(thresholds),
        np.concatenate(children).astype(np.uint32),
        np.concatenate(values).astype(np.float32),
        max(int(tree.max_depth) for tree in trees),
    )
