"""Lower a graph of array operations to a tape, and fuse the element-wise ones.

An element-wise node is evaluated lazily, when an instruction needs it in memory, so a chain of
nodes becomes one loop. If a later loop needs an intermediate value of an earlier one, a store is
appended to the earlier loop.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from foldwise.compute.tracing.tape import FusedLoop, Matmul, Op, Store, Tape, TapeOptions
from foldwise.compute.tracing.views import Shape, View, create_scratch_view


@dataclass(eq=False)
class Node:
    """A value in the graph. It has a `view` once it is materialised."""

    function: str
    shape: Shape
    dtype: np.dtype[Any]
    inputs: tuple["Node", ...] = ()
    value: float = 0
    view: View | None = None
    contiguous_copy: View | None = None
    definition: tuple[FusedLoop, int] | None = None  # the loop and the op index that compute it

    @classmethod
    def from_view(cls, view: View) -> "Node":
        return cls("load", view.shape, view.dtype, view=view)


class TapeBuilder:
    def __init__(self, options: TapeOptions) -> None:
        self.options = options
        self.tape: Tape = []

    def materialize(self, node: Node) -> View:
        """Return a view that holds the value of `node` after the current tape has run."""
        if node.view is None:
            if node.definition is None:
                self._emit_loop(node.shape, [node])
            assert node.definition is not None
            loop, op_index = node.definition
            node.view = create_scratch_view(node.shape, node.dtype, loop.axis_order)
            loop.stores.append(Store(op_index, node.view.broadcast_to(loop.shape)))
        return node.view

    def materialize_contiguous(self, node: Node) -> View:
        if self.materialize(node).is_contiguous:
            return self.materialize(node)
        if node.contiguous_copy is None:
            node.contiguous_copy = create_scratch_view(node.shape, node.dtype)
            self.emit_stores([node], [node.contiguous_copy])
        return node.contiguous_copy

    def emit_reduction(self, node: Node, function: str, axes: Shape) -> View:
        """The reduced axes remain, with length 1."""
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(node.shape))
        out = create_scratch_view(shape, node.dtype)
        loop, (op_index,) = self._emit_loop(node.shape, [node])
        loop.stores.append(Store(op_index, out.broadcast_to(node.shape), function))
        return out

    def emit_matmul(self, left: Node, right: Node) -> View:
        a, b = self._materialize_matrix(left), self._materialize_matrix(right)
        # A small batch then stays column-major through all layers, and vectors span the features.
        is_narrow = b.shape[-1] <= self.options.max_transposed_columns
        if is_narrow and b.strides[-1] != 1 and len(a.shape) == len(b.shape) == 2:
            return self._append_matmul(
                b.transpose_matrix(), a.transpose_matrix()
            ).transpose_matrix()
        return self._append_matmul(a, b)

    def emit_scatter_add(self, initial: Node, indices: Node, values: Node) -> View:
        """Add values[:, j] to column indices[j] of a copy of `initial`."""
        out, shape = create_scratch_view(initial.shape, initial.dtype), values.shape
        self.emit_stores([initial], [out])
        first_column = out[:, :1].broadcast_to(shape)
        inputs = Node.from_view(first_column), Node.from_view(self.materialize(indices))
        old = Node("take", shape, out.dtype, inputs, out.strides[1])
        loop, (new_index, old_index) = self._emit_loop(
            shape, [Node("add", shape, out.dtype, (values, old)), old]
        )
        loop.stores.append(Store(new_index, first_column, take_index=old_index))
        return out

    def assign_output(self, node: Node, out: View) -> None:
        """Store `node` in `out`, which no instruction has accessed. Elide the copy if possible."""
        view = node.view
        if (
            view is not None
            and view.buffer.is_scratch
            and view.buffer.alias is None
            and (view.size, view.shape, view.dtype) == (view.buffer.size, out.shape, out.dtype)
            and view.is_contiguous
            and out.is_contiguous
        ):
            view.buffer.alias = out
        else:
            self.emit_stores([node], [out])

    def emit_stores(self, nodes: Sequence[Node], destinations: Sequence[View]) -> None:
        """Emit one loop that stores each node. All `destinations` have one shape."""
        shape = destinations[0].shape
        loop, op_indices = self._emit_loop(shape, nodes)
        for op_index, destination in zip(op_indices, destinations, strict=True):
            loop.stores.append(Store(op_index, destination.broadcast_to(shape)))

    def update_state(self, nodes: Sequence[Node], state: Sequence[View]) -> None:
        """Assign `nodes` to `state` simultaneously: all reads see the old state."""
        state_buffers = {view.buffer for view in state}
        groups: dict[Shape, list[tuple[Node, View]]] = {}
        for node, destination in zip(nodes, state, strict=True):
            same_loop = {view for view in state if view.shape == destination.shape}
            if any(v.buffer in state_buffers and v not in same_loop for v in _iter_reads(node)):
                temporary = create_scratch_view(destination.shape, destination.dtype)
                self.emit_stores([node], [temporary])
                node = Node.from_view(temporary)
            groups.setdefault(destination.shape, []).append((node, destination))
        for group in groups.values():
            self.emit_stores([node for node, _ in group], [view for _, view in group])

    def _append_matmul(self, a: View, b: View) -> View:
        batch_shape = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        out = create_scratch_view((*batch_shape, a.shape[-2], b.shape[-1]), a.dtype)
        views = (view.broadcast_to((prod(batch_shape), *view.shape[-2:])) for view in (a, b, out))
        self.tape.append(Matmul(*views))
        return out

    def _materialize_matrix(self, node: Node) -> View:
        """Return a view that BLAS accepts: row-major or column-major, with no overlap."""
        view = self.materialize(node)
        for matrix in (view, view.transpose_matrix()):
            row_count, column_count = matrix.shape[-2:]
            row_stride, column_stride = matrix.strides[-2:]
            has_dense_rows = column_stride == 1 or column_count == 1
            if has_dense_rows and (row_stride >= column_count or row_count == 1):
                return view
        return self.materialize_contiguous(node)

    def _emit_loop(self, shape: Shape, nodes: Sequence[Node]) -> tuple[FusedLoop, list[int]]:
        """Append a loop that computes `nodes`. Return it, and the op index of each node."""
        loop = FusedLoop(shape)
        op_indices: dict[Node, int] = {}

        def emit_op(node: Node) -> int:
            if node not in op_indices:
                op = lower_node(node)
                op_indices[node] = len(loop.ops)
                loop.ops.append(op)
            return op_indices[node]

        def lower_node(node: Node) -> Op:
            if node.function == "constant" and node.shape != shape:
                return Op("constant", node.dtype, value=node.value)
            # Inlining a broadcast value would recompute it for every element of the loop.
            if node.view or node.definition or node.shape != shape:
                return Op("load", node.dtype, view=self.materialize(node).broadcast_to(shape))
            if node.function == "take":
                source, index = node.inputs
                view = replace(self.materialize(source), shape=shape)
                op = Op("take", node.dtype, (emit_op(index),), view, node.value)
            else:
                inputs = tuple(map(emit_op, node.inputs))
                op = Op(node.function, node.dtype, inputs, value=node.value)
            if node.function != "constant":
                node.definition = (loop, len(loop.ops))
            return op

        result_indices = [emit_op(node) for node in nodes]
        self.tape.append(loop)
        return loop, result_indices


def _iter_reads(node: Node) -> Iterator[View]:
    """Yield the views that evaluating `node` at the end of the current tape would read."""
    visited, pending = set(), [node]
    while pending:
        node = pending.pop()
        if node.view:
            yield node.view
        elif node not in visited and not node.definition:
            pending.extend(node.inputs)
        visited.add(node)
