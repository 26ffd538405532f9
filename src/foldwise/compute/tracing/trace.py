"""Trace a step function to a tape.

The primitives are the element-wise functions in `tape` and `composites`, `@`, `sum`,
`max`, `np.take`, `scatter_add`, `np.concatenate`, and views (slices, transposes and reshapes).
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, final

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from foldwise.compute.tracing.builder import Node, TapeBuilder
from foldwise.compute.tracing.tape import FUNCTIONS, OPERATORS, Tape, TapeOptions
from foldwise.compute.tracing.tracer import Tracer, UnsupportedOperationError
from foldwise.compute.tracing.views import Array, Buffer, Layout, Shape, View, create_scratch_view

Step = Callable[..., Sequence[Array]]


def trace_step(
    step: Step,
    layouts: Sequence[Layout],
    state_count: int,
    output_count: int,
    options: TapeOptions | None = None,
) -> Tape:
    """Return the tape of `step`. `layouts` starts with its state and ends with its outputs."""
    graph = _Graph(options or TapeOptions())
    views = [
        View(Buffer(layout.dtype, argument_index=index), 0, layout.shape, layout.strides)
        for index, layout in enumerate(layouts)
    ]
    input_count = len(views) - output_count
    state, outputs = views[:state_count], views[input_count:]
    results = step(*(TapeTracer(graph, Node.from_view(view)) for view in views[:input_count]))
    nodes = [
        graph.convert_to_node(result, view.dtype)
        for result, view in zip(results, state + outputs, strict=True)
    ]
    for node, output in zip(nodes[state_count:], outputs, strict=True):
        graph.assign_output(node, output)
    graph.update_state(nodes[:state_count], state)
    return [instruction.resolve_aliases() for instruction in graph.tape]


def get_team_size(array: Array) -> int:
    """Return the number of threads that share the step in which `array` is an argument."""
    return array.graph.options.team_size if isinstance(array, TapeTracer) else 1


class _Graph(TapeBuilder):
    """A tape builder with common subexpression elimination."""

    def __init__(self, options: TapeOptions) -> None:
        super().__init__(options)
        self._nodes: dict[Any, Node] = {}

    def convert_to_node(self, value: Any, dtype: np.dtype[Any] | None = None) -> Node:
        if isinstance(value, TapeTracer):
            node = value.node
        elif np.ndim(value) == 0:
            dtype = np.result_type(value) if dtype is None else dtype
            node = self.add_elementwise("constant", (), dtype, float(value))
        else:
            array = np.ascontiguousarray(value)
            key = ("array", array.shape, array.dtype, array.tobytes())
            view = View.from_buffer(Buffer(array.dtype, array.size, constant=array), array.shape)
            node = self._nodes.setdefault(key, Node.from_view(view))
        if dtype is None or dtype == node.dtype:
            return node
        return self.add_elementwise("cast", (node,), dtype)

    def add_load(self, view: View) -> Node:
        return self._nodes.setdefault(view, Node.from_view(view))

    def add_elementwise(
        self, function: str, inputs: tuple[Node, ...], dtype: np.dtype[Any], value: float = 0
    ) -> Node:
        for used in (dtype, *(node.dtype for node in inputs)):
            if used.kind not in "biu" and used.char not in "fd":
                raise UnsupportedOperationError(f"it uses dtype {used}")
        key = (function, inputs, dtype, value)
        if key not in self._nodes:
            shape = np.broadcast_shapes(*(node.shape for node in inputs))
            self._nodes[key] = Node(function, shape, dtype, inputs, value)
        return self._nodes[key]

    def add_matmul(self, left: Node, right: Node) -> Node:
        key = ("matmul", left, right)
        if key not in self._nodes:
            self._nodes[key] = Node.from_view(self.emit_matmul(left, right))
        return self._nodes[key]

    def add_reduction(self, node: Node, function: str, axes: Shape) -> Node:
        key = (function, node, axes)
        if all(node.shape[axis] == 1 for axis in axes):
            return node
        if key not in self._nodes:
            self._nodes[key] = Node.from_view(self.emit_reduction(node, function, axes))
        return self._nodes[key]


@final
class TapeTracer(Tracer):
    """A tracer that adds each operation to a tape's graph."""

    PRIMITIVES = frozenset({*OPERATORS, *FUNCTIONS, "matmul"})

    def __init__(self, graph: _Graph, node: Node) -> None:
        super().__init__(node.shape, node.dtype)
        self.graph, self.node = graph, node

    def __getitem__(self, key: Any) -> "TapeTracer":
        return self._wrap_view(self.graph.materialize(self.node)[key])

    def astype(self, dtype: DTypeLike) -> "TapeTracer":
        return self._convert_value(self, dtype)

    def copy(self) -> "TapeTracer":
        """Return the same values in row-major order."""
        return self._wrap_view(self.graph.materialize_contiguous(self.node))

    def scatter_add(self, initial: Any, indices: Any) -> Any:
        """Trace `foldwise.compute.scatter.scatter_add(initial, indices, self)`."""
        graph = self.graph
        if not graph.options.has_scatter:
            is_selected = indices[:, None] == np.arange(initial.shape[1], dtype=indices.dtype)
            return initial + self @ is_selected.astype(self.dtype)
        nodes = graph.convert_to_node(initial, self.dtype), graph.convert_to_node(indices)
        return self._wrap_view(graph.emit_scatter_add(*nodes, self.node))

    def _wrap_view(self, view: View) -> "TapeTracer":
        return TapeTracer(self.graph, self.graph.add_load(view))

    def _convert_value(self, value: Any, dtype: DTypeLike | None = None) -> "TapeTracer":
        node = self.graph.convert_to_node(value, None if dtype is None else np.dtype(dtype))
        return TapeTracer(self.graph, node)

    def _apply_primitive(
        self, function: str, inputs: Sequence["TapeTracer"], dtype: np.dtype[Any]
    ) -> "TapeTracer":
        if function == "matmul":
            return _trace_matmul(*inputs)
        nodes = tuple(tracer.node for tracer in inputs)
        return TapeTracer(self.graph, self.graph.add_elementwise(function, nodes, dtype))

    def _apply_reduction(self, function: str, axes: Shape) -> "TapeTracer":
        return TapeTracer(self.graph, self.graph.add_reduction(self.node, function, axes))

    def _apply_transpose(self, order: Shape) -> "TapeTracer":
        return self._wrap_view(self.graph.materialize(self.node).transpose(order))

    def _apply_reshape(self, shape: Shape) -> "TapeTracer":
        view = self.graph.materialize(self.node).reshape(shape)
        return self._wrap_view(view) if view else self.copy()._apply_reshape(shape)

    def _apply_take(self, table: Any, indices: Any, axis: int) -> "TapeTracer":
        """Indices are not checked: each must be in [0, table.shape[axis])."""
        graph = self.graph
        source, index = (graph.materialize(graph.convert_to_node(a)) for a in (table, indices))
        axis = normalize_axis_index(axis, len(source.shape))
        trailing_rank = len(source.shape) - axis - 1
        shape = (*source.shape[:axis], *index.shape, *source.shape[axis + 1 :])
        strides = (*source.strides[:axis], *[0] * len(index.shape), *source.strides[axis + 1 :])
        inputs = (
            Node.from_view(replace(source, shape=shape, strides=strides)),
            Node.from_view(index[(..., *[None] * trailing_rank)]),
        )
        return TapeTracer(graph, Node("take", shape, source.dtype, inputs, source.strides[axis]))

    def _apply_concatenate(self, arrays: Sequence[Any], axis: int = 0) -> "TapeTracer":
        dtype = np.result_type(*(array.dtype for array in arrays))
        axis = normalize_axis_index(axis, arrays[0].ndim)
        shape = list(arrays[0].shape)
        shape[axis] = sum(array.shape[axis] for array in arrays)
        out, start = create_scratch_view(tuple(shape), dtype), 0
        for array in arrays:
            destination = out.slice_axis(axis, slice(start, start + array.shape[axis]))
            if destination.shape != array.shape:
                raise ValueError(f"Cannot concatenate shapes {arrays[0].shape} and {array.shape}.")
            if destination.size:
                self.graph.assign_output(self.graph.convert_to_node(array, dtype), destination)
            start += array.shape[axis]
        return self._wrap_view(out)


def _trace_matmul(left: TapeTracer, right: TapeTracer) -> TapeTracer:
    """If any dimension is 1, lower the product to element-wise operations, which can fuse."""
    if not (left.ndim in (2, 3) and right.ndim in (2, 3) and left.shape[-1] == right.shape[-2]):
        raise ValueError(f"Cannot multiply matrices of shapes {left.shape} and {right.shape}.")
    if left.shape[-1] == 1:
        return left * right
    if left.shape[-2] == 1:
        return (right * left.mT).sum(axis=-2, keepdims=True)
    if right.shape[-1] == 1:
        return (left * right.mT).sum(axis=-1, keepdims=True)
    if left.dtype.char not in "fd":
        raise UnsupportedOperationError(f"it multiplies matrices of dtype {left.dtype}")
    return TapeTracer(left.graph, left.graph.add_matmul(left.node, right.node))
