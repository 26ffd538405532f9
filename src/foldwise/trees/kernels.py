"""The compiled traversal of a forest."""

import numpy as np

from foldwise.compute.loops import compile_loop
from foldwise.data.column import Array

_BLOCK_SIZE = 64  # pairs of a tree and a row that descend together, so that their loads overlap


@compile_loop
def add_leaf_values(
    inputs: Array,
    roots: Array,
    features: Array,
    thresholds: Array,
    children: Array,
    leaf_indices: Array,
    leaf_values: Array,
    depth: int,
    sums: Array,
) -> None:
    """Add each tree's leaf for the (rows, inputs) `inputs` to the (rows, outputs) `sums`."""
    nodes, rows = np.empty(_BLOCK_SIZE, np.uint32), np.empty(_BLOCK_SIZE, np.uint32)
    for start in range(0, len(inputs), _BLOCK_SIZE):
        stop = min(start + _BLOCK_SIZE, len(inputs))
        tree_count = _BLOCK_SIZE // (stop - start)
        for first_tree in range(0, len(roots), tree_count):
            count = 0
            for tree in range(first_tree, min(first_tree + tree_count, len(roots))):
                for row in range(start, stop):
                    nodes[count], rows[count] = roots[tree], row
                    count += 1
            for _ in range(depth):
                for i in range(count):
                    node = nodes[i]
                    is_right = inputs[rows[i], features[node]] >= thresholds[node]
                    nodes[i] = children[node] + is_right
            for output in range(sums.shape[1]):
                for i in range(count):
                    sums[rows[i], output] += leaf_values[leaf_indices[nodes[i]], output]
