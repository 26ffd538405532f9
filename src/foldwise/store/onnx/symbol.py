"""A tracer that records NumPy operations as ONNX nodes."""

from collections.abc import Callable, Sequence
from typing import Any, final

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from foldwise.compute.tracing.tracer import Tracer, UnsupportedOperationError
from foldwise.compute.tracing.views import Array, Shape
from foldwise.store.onnx.forest import trace_forest
from foldwise.store.onnx.graph import SYMBOLIC_ROW_COUNT, Graph, get_tensor_type
from foldwise.store.traced_functions import EXPORT_DECOMPOSITIONS, interpolate
from foldwise.trees.forest import Forest

_OPERATORS = {
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow"},
    **{"negative": "Neg", "absolute": "Abs", "maximum": "Max", "minimum": "Min"},
    **{"sqrt": "Sqrt", "exp": "Exp", "log": "Log", "sin": "Sin", "tanh": "Tanh"},
    **{"floor": "Floor", "isnan": "IsNaN", "equal": "Equal", "less": "Less", "greater": "Greater"},
    **{"less_equal": "LessOrEqual", "greater_equal": "GreaterOrEqual", "matmul": "MatMul"},
    **{"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "invert": "Not"},
    "where": "Where",
}
_REDUCTIONS = {"add": "ReduceSum", "maximum": "ReduceMax"}
_FORMULAS = {name: f for name, f in EXPORT_DECOMPOSITIONS.items() if name not in _OPERATORS}
_SLICE_END = 2**62


@final
class Symbol(Tracer):
    """The value `name` of `graph`. Its row axis has the length SYMBOLIC_ROW_COUNT."""

    PRIMITIVES, DECOMPOSITIONS = _OPERATORS, _FORMULAS

    def __init__(self, graph: Graph, name: str, shape: Shape, dtype: DTypeLike) -> None:
        super().__init__(shape, dtype)
        self.graph, self.name = graph, name

    def apply_operator(
        self,
        operator: str,
        inputs: Sequence[Any],
        shape: Shape,
        dtype: DTypeLike,
        **attributes: Any,
    ) -> "Symbol":
        names = [self._convert_value(value).name for value in inputs]
        return Symbol(self.graph, self.graph.add_node(operator, names, **attributes), shape, dtype)

    def _convert_value(self, value: Any, dtype: DTypeLike | None = None) -> "Symbol":
        if not isinstance(value, Symbol):
            array = np.asarray(value, None if np.ndim(value) else dtype)
            if SYMBOLIC_ROW_COUNT in array.shape:
                raise UnsupportedOperationError(
                    "it makes an array whose size depends on the number of rows"
                )
            value = Symbol(self.graph, self.graph.add_constant(array), array.shape, array.dtype)
        return value if dtype is None else value.astype(dtype)

    def _apply_primitive(
        self, function: str, inputs: Sequence["Symbol"], dtype: np.dtype[Any]
    ) -> "Symbol":
        shapes = [symbol.shape for symbol in inputs]
        shape = _get_matmul_shape(*shapes) if function == "matmul" else np.broadcast_shapes(*shapes)
        return self.apply_operator(_OPERATORS[function], inputs, shape, dtype)

    def _get_function_handlers(self) -> dict[Any, Callable[..., Any]]:
        return super()._get_function_handlers() | {
            np.interp: interpolate,
            np.searchsorted: _search_sorted,
            Forest.sum_leaves: trace_forest,
        }

    def __getitem__(self, key: Any) -> "Symbol":
        """Basic indexing: integers, slices, None and an ellipsis."""
        items = key if isinstance(key, tuple) else (key,)
        if not all(isinstance(i, int | np.integer | slice | None) or i is ... for i in items):
            raise UnsupportedOperationError("it indexes with an array instead of np.take")
        by_axis = [item for item in items if item is not None]
        if ... in by_axis:
            index = by_axis.index(...)
            by_axis[index : index + 1] = [slice(None)] * (self.ndim - len(by_axis) + 1)
        result = self
        for axis, item in enumerate(by_axis):
            selection = item if isinstance(item, slice) else slice(item, item + 1 or None)
            result = result._slice_axis(axis, selection)
        return result.reshape(self._shape_placeholder[key].shape)

    def _slice_axis(self, axis: int, selection: slice) -> "Symbol":
        indices = range(self.shape[axis])[selection]
        if indices == range(self.shape[axis]):
            return self
        if self.shape[axis] % SYMBOLIC_ROW_COUNT == 0:
            raise UnsupportedOperationError("it slices the row axis")
        stop = indices.stop if indices.stop >= 0 else -_SLICE_END
        bounds = [[indices.start], [stop], [axis], [indices.step]]
        shape = (*self.shape[:axis], len(indices), *self.shape[axis + 1 :])
        return self.apply_operator("Slice", [self, *bounds], shape, self.dtype)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> "Symbol":
        if np.dtype(dtype) == self.dtype:
            return self
        return self.apply_operator(
            "Cast", [self], self.shape, dtype, to=get_tensor_type(np.dtype(dtype))
        )

    def _apply_transpose(self, order: Shape) -> "Symbol":
        shape = tuple(self.shape[axis] for axis in order)
        return self.apply_operator("Transpose", [self], shape, self.dtype, perm=order)

    def _apply_reshape(self, shape: Shape) -> "Symbol":
        sizes = np.array(
            [-1 if size % SYMBOLIC_ROW_COUNT == 0 else size for size in shape], np.int64
        )
        return self.apply_operator("Reshape", [self, sizes], shape, self.dtype)

    def copy(self) -> "Symbol":
        return self

    def argmax(self, axis: int) -> "Symbol":
        shape = tuple(np.delete(self.shape, axis).tolist())
        return self.apply_operator("ArgMax", [self], shape, np.int64, axis=axis, keepdims=0)

    def _apply_reduction(self, function: str, axes: Shape) -> "Symbol":
        if any(self.shape[axis] % SYMBOLIC_ROW_COUNT == 0 for axis in axes):
            raise UnsupportedOperationError("it reduces over the row axis")
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(self.shape))
        return self.apply_operator(_REDUCTIONS[function], [self, axes], shape, self.dtype)

    def _apply_take(self, table: Any, indices: Any, axis: int) -> "Symbol":
        table, indices = self._convert_value(table), self._convert_value(indices, np.int64)
        axis = normalize_axis_index(axis, table.ndim)
        shape = (*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :])
        return self.apply_operator("Gather", [table, indices], shape, table.dtype, axis=axis)

    def _apply_concatenate(
        self, operands: Sequence[Any], axis: int = 0, dtype: Any = None
    ) -> "Symbol":
        dtype = dtype or np.result_type(*(operand.dtype for operand in operands))
        inputs = [
            self._convert_value(operand, dtype)
            for operand in [p for p in operands if p.size] or operands[:1]
        ]
        shape = list(inputs[0].shape)
        shape[axis] = sum(operand.shape[axis] for operand in inputs)
        return self.apply_operator("Concat", inputs, tuple(shape), dtype, axis=axis)


def _get_matmul_shape(left: Shape, right: Shape) -> Shape:
    batch_shape = np.broadcast_shapes(left[:-2], right[:-2])
    return (*batch_shape, *left[-2:-1], *right[1:][-1:])


def _search_sorted(edges: Array, x: Any, side: str = "left") -> Any:
    """Return np.searchsorted as the number of `edges` before each of the (rows,) `x`."""
    edges = np.append(edges, np.nan)[:, None]  # NaN counts for nothing, and avoids an empty axis
    return (x >= edges if side == "right" else x > edges).astype(np.int64).sum(axis=0)
