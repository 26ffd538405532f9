"""A sum of decision trees, as plain arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from foldwise.data.column import Array

MAX_DEPTH = 32
_CHUNK_CELL_COUNT = 1 << 16  # keeps the intermediate arrays of a traversal in the CPU cache


@dataclass(frozen=True, eq=False)
class Forest:
    """The nodes of all trees. A row goes from node i to children[i] + (input ≥ thresholds[i]).

    A leaf is its own child and has the threshold NaN, so `depth` steps always end at a leaf.
    """

    roots: Array  # (trees,) uint32, ascending; a tree's nodes follow its root
    features: Array  # (nodes,) uint32, the index of the input that a node tests
    thresholds: Array  # (nodes,) float64
    children: Array  # (nodes,) uint32
    leaf_values: Array  # (leaves, outputs) float32, in the order of the nodes
    depth: int

    @cached_property
    def is_leaf(self) -> Array:
        return np.isnan(self.thresholds)

    @cached_property
    def leaf_indices(self) -> Array:
        """The (nodes,) row of `leaf_values` of each leaf, and a valid row for any other node."""
        return np.maximum(self.is_leaf.cumsum() - 1, 0).astype(np.uint32)

    def is_valid(self, input_count: int, output_count: int) -> bool:
        """Return whether a traversal stays within the arrays, which the kernel does not check."""
        node_count, indices = self.thresholds.size, (self.roots, self.features, self.children)
        return bool(
            all(array.dtype == np.uint32 and array.ndim == 1 for array in indices)
            and self.thresholds.dtype == np.float64
            and self.leaf_values.dtype == np.float32
            and self.thresholds.shape == self.features.shape == self.children.shape
            and self.leaf_values.shape == (self.is_leaf.sum(), output_count)
            and 0 <= self.depth <= MAX_DEPTH
            and (self.is_leaf.any() or not node_count)
            and (self.roots < node_count).all()
            and (self.features < input_count).all()
            and (self.children < node_count - ~self.is_leaf).all()
        )

    def sum_leaves(self, inputs: Any, *, is_compiled: bool = False) -> Array:
        """Map (inputs, rows) to (outputs, rows). Both methods add in the order of trees."""
        if not isinstance(inputs, np.ndarray):  # an export has an operator for it
            return inputs.__array_function__(Forest.sum_leaves, (), (self, inputs), {})
        sums = np.zeros((inputs.shape[1], self.leaf_values.shape[1]))
        if is_compiled:
            from foldwise.trees.kernels import add_leaf_values

            arrays = self.roots, self.features, self.thresholds, self.children, self.leaf_indices
            rows = np.ascontiguousarray(inputs.T)
            add_leaf_values(rows, *arrays, self.leaf_values, self.depth, sums)
        elif len(self.roots):
            chunk_size = 1 + _CHUNK_CELL_COUNT // len(self.roots)
            for start in range(0, len(sums), chunk_size):
                leaves = self._find_leaves(inputs[:, start : start + chunk_size])
                values = self.leaf_values.take(leaves, axis=0)
                sums[start : start + chunk_size] = values.cumsum(axis=0, dtype=np.float64)[-1]
        return sums.T

    def _find_leaves(self, inputs: Array) -> Array:
        """Return the (trees, rows) indices into `leaf_values`."""
        cells, starts = inputs.T.ravel(), len(inputs) * np.arange(inputs.shape[1])
        nodes = np.repeat(self.roots[:, None], len(starts), axis=1)
        for _ in range(self.depth):
            nodes = nodes.astype(np.intp)
            values = cells.take(starts + self.features.take(nodes))
            nodes = self.children.take(nodes) + (values >= self.thresholds.take(nodes))
        return self.leaf_indices.take(nodes)
