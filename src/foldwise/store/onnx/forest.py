"""A forest as one ONNX operator."""

from typing import Any

import numpy as np
from onnx import numpy_helper

from foldwise.trees.forest import Forest


def trace_forest(forest: Forest, inputs: Any) -> Any:
    """Return `forest.sum_leaves(inputs)`. The operator's sums are float32."""
    leaf_count, output_count = forest.leaf_values.shape
    if not leaf_count:
        return np.zeros((output_count, 1)) * inputs[:1]
    is_leaf, nodes = forest.is_leaf, np.arange(len(forest.is_leaf))
    trees = np.searchsorted(forest.roots, nodes, side="right") - 1
    node_ids, left_ids = nodes - forest.roots[trees], forest.children - forest.roots[trees]
    attributes = {
        "nodes_treeids": trees,
        "nodes_nodeids": node_ids,
        "nodes_featureids": forest.features,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LT"),
        "nodes_truenodeids": np.where(is_leaf, 0, left_ids),
        "nodes_falsenodeids": np.where(is_leaf, 0, left_ids + 1),
        "target_treeids": trees[is_leaf].repeat(output_count),
        "target_nodeids": node_ids[is_leaf].repeat(output_count),
        "target_ids": np.tile(np.arange(output_count), leaf_count),
        "target_weights": forest.leaf_values.ravel(),
    }
    sums = inputs.apply_operator(
        "TreeEnsembleRegressor",
        [inputs.T],
        (inputs.shape[1], output_count),
        np.float32,
        domain="ai.onnx.ml",
        nodes_values_as_tensor=numpy_helper.from_array(np.where(is_leaf, 0, forest.thresholds)),
        n_targets=output_count,
        **{name: array.tolist() for name, array in attributes.items()},
    )
    return sums.T.astype(np.float64)
