"""A tracer that records NumPy operations on one row as scalar expressions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, final

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from foldwise.compute.tracing.tracer import Tracer
from foldwise.compute.tracing.views import Array, Shape
from foldwise.store.sql.expressions import (
    Expression,
    Operation,
    add_all,
    apply_function,
    convert_type,
    create_index,
    is_constant,
    take_element,
)
from foldwise.store.sql.rendering import PRIMITIVES
from foldwise.store.traced_functions import EXPORT_DECOMPOSITIONS, interpolate


def _map_elements(function: Callable[..., Expression], *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


@final
class RowTracer(Tracer):
    """An array of expressions. Its row axis has the length 1."""

    PRIMITIVES = PRIMITIVES
    DECOMPOSITIONS = {k: v for k, v in EXPORT_DECOMPOSITIONS.items() if k not in PRIMITIVES}  # noqa: RUF012

    def __init__(self, elements: Any, dtype: DTypeLike) -> None:
        self.elements = np.asarray(elements, object)
        super().__init__(self.elements.shape, dtype)

    def _convert_value(self, value: Any, dtype: DTypeLike | None = None) -> "RowTracer":
        if not isinstance(value, RowTracer):
            array = np.asarray(value, dtype)
            return RowTracer(array, array.dtype)
        return value if dtype is None else value.astype(dtype)

    def _apply_primitive(
        self, function: str, inputs: Sequence["RowTracer"], dtype: np.dtype[Any]
    ) -> "RowTracer":
        if function == "matmul":
            left, right = inputs
            if right.ndim == 1:
                return (left * right).sum(axis=-1)
            return (left[..., None] * (right[..., None, :, :] if left.ndim > 1 else right)).sum(-2)
        arrays = (tracer.elements for tracer in inputs)
        return RowTracer(_map_elements(partial(apply_function, function, dtype), *arrays), dtype)

    def _get_function_handlers(self) -> dict[Any, Callable[..., Any]]:
        return super()._get_function_handlers() | {
            np.interp: interpolate,
            np.searchsorted: _search_sorted,
        }

    def __getitem__(self, key: Any) -> "RowTracer":
        return RowTracer(self.elements[key], self.dtype)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> "RowTracer":
        convert = partial(convert_type, self.dtype, np.dtype(dtype))
        return (
            self if dtype == self.dtype else RowTracer(_map_elements(convert, self.elements), dtype)
        )

    def _apply_transpose(self, order: Shape) -> "RowTracer":
        return RowTracer(self.elements.transpose(order), self.dtype)

    def _apply_reshape(self, shape: Shape) -> "RowTracer":
        return RowTracer(self.elements.reshape(shape), self.dtype)

    def argmax(self, axis: int) -> "RowTracer":
        values = np.moveaxis(self.elements, axis, 0)
        maxima = self.max(axis).elements
        return RowTracer(
            _map_elements(lambda *v: Operation("index_of", v), maxima, *values), np.intp
        )

    def _apply_reduction(self, function: str, axes: Shape) -> "RowTracer":
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(self.shape))
        moved = np.moveaxis(self.elements, axes, range(-len(axes), 0))
        results = [
            add_all([*values], self.dtype)
            if function == "add"
            else Operation("greatest", (*values,))
            for values in moved.reshape(int(np.prod(shape)), -1)
        ]
        return RowTracer(results, self.dtype).reshape(shape)

    def _apply_take(self, table: Any, indices: Any, axis: int) -> "RowTracer":
        table, indices = self._convert_value(table), self._convert_value(indices)
        axis = normalize_axis_index(axis, table.ndim)

        def take_elements(vector: Array) -> Array:
            return _map_elements(partial(take_element, vector, table.dtype), indices.elements)

        return RowTracer(np.apply_along_axis(take_elements, axis, table.elements), table.dtype)

    def _apply_concatenate(
        self, operands: Sequence[Any], axis: int = 0, dtype: Any = None
    ) -> "RowTracer":
        dtype = dtype or np.result_type(*(operand.dtype for operand in operands))
        arrays = [self._convert_value(operand, dtype).elements for operand in operands]
        return RowTracer(np.concatenate(arrays, axis), dtype)


def _search_sorted(edges: Array, x: RowTracer, side: Any = "left") -> RowTracer:
    def find_interval(value: Expression) -> Expression:
        if is_constant(value) or not len(edges):
            return np.searchsorted(edges, value if len(edges) else 0, side)
        return create_index(Operation("interval", (value,), (edges, side)), len(edges) + 1)

    return RowTracer(_map_elements(find_interval, x.elements), np.intp)
