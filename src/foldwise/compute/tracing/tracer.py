"""The base class of symbolic arrays, which intercept NumPy operations to trace them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from math import prod
from typing import Any, ClassVar, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from foldwise.compute.tracing import composites
from foldwise.compute.tracing.composites import ARRAY_FUNCTIONS, COMPOSITES
from foldwise.compute.tracing.composites import (
    UnsupportedOperationError as UnsupportedOperationError,
)
from foldwise.compute.tracing.views import Array, Shape


class Tracer(NDArrayOperatorsMixin, ABC):
    """Implements NumPy's dispatch and type promotion. A subclass lowers each primitive."""

    PRIMITIVES: ClassVar[Collection[str]]  # the ufuncs that `_apply_primitive` takes
    DECOMPOSITIONS: ClassVar[Mapping[str, Callable[..., Any]]] = COMPOSITES  # their compositions

    def __init__(self, shape: Shape, dtype: DTypeLike) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.ndim, self.size = len(shape), prod(shape)

    @abstractmethod
    def _convert_value(self, value: Any, dtype: DTypeLike | None = None) -> Self:
        """Convert a scalar, an array or a tracer to a tracer of `dtype`."""

    @abstractmethod
    def _apply_primitive(self, function: str, inputs: Sequence[Self], dtype: np.dtype[Any]) -> Self:
        """Apply one of `PRIMITIVES`, or "where", to inputs that are already promoted."""

    @abstractmethod
    def _apply_reduction(self, function: str, axes: Shape) -> Self:
        """Reduce with "add" or "maximum". The reduced axes remain, with length 1."""

    @abstractmethod
    def _apply_take(self, table: Any, indices: Any, axis: int) -> Self: ...

    @abstractmethod
    def _apply_concatenate(self, arrays: Sequence[Any], axis: int = 0) -> Self: ...

    @abstractmethod
    def _apply_transpose(self, order: Shape) -> Self: ...

    @abstractmethod
    def _apply_reshape(self, shape: Shape) -> Self: ...

    def _get_function_handlers(self) -> dict[Any, Callable[..., Any]]:
        return {
            # np.take dispatches only on its table, which np.asarray(table, like=...) makes a
            # tracer.
            np.asarray: self._convert_value,
            np.where: self._where,
            np.take: self._apply_take,
            np.concatenate: self._apply_concatenate,
            np.sum: Tracer.sum,
            np.max: Tracer.max,
            np.amax: Tracer.max,
            **ARRAY_FUNCTIONS,
        }

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *values: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__":
            raise UnsupportedOperationError(f"it uses np.{name}.{method}")
        if options:
            raise UnsupportedOperationError(
                f"it uses np.{name} with {'=, '.join(options)}=, or in place"
            )
        if name in self.DECOMPOSITIONS:
            return self.DECOMPOSITIONS[name](*values)
        if name not in self.PRIMITIVES:
            raise UnsupportedOperationError(f"it uses np.{name}")
        # Python scalars adopt the array's dtype, as in NumPy.
        operand_types = tuple(getattr(value, "dtype", type(value)) for value in values)
        *input_dtypes, result_dtype = ufunc.resolve_dtypes((*operand_types, None))
        return self._apply_primitive(
            name, list(map(self._convert_value, values, input_dtypes)), result_dtype
        )

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if not (handler := self._get_function_handlers().get(function)):
            raise UnsupportedOperationError(f"it uses np.{function.__name__}")
        return handler(*args, **options)

    def __array__(self, *arguments: Any, **options: Any) -> Array:
        raise UnsupportedOperationError("it reads an array's values")

    def __bool__(self) -> bool:
        raise UnsupportedOperationError("it branches on an array's values; use np.where")

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def _shape_placeholder(self) -> Array:
        """A zero-stride array of this shape, for shape inference by NumPy."""
        return np.broadcast_to(False, self.shape)

    def reshape(self, *shape: Any) -> Self:
        resolved = self._shape_placeholder.reshape(*shape).shape
        return self if resolved == self.shape else self._apply_reshape(resolved)

    def transpose(self, *axes: int) -> Self:
        return self._apply_transpose(
            normalize_axis_tuple(axes or range(self.ndim)[::-1], self.ndim)
        )

    T = property(transpose)

    @property
    def mT(self) -> Self:
        return self.transpose(*range(self.ndim - 2), -1, -2)

    def sum(self, axis: int | Shape | None = None, keepdims: bool = False) -> Self:
        summands = self._convert_value(self, np.int64) if self.dtype == bool else self
        return summands._reduce_axes("add", axis, keepdims)

    def max(self, axis: int | Shape | None = None, keepdims: bool = False) -> Self:
        return self._reduce_axes("maximum", axis, keepdims)

    mean, var, std = composites.mean, composites.var, composites.std
    min, clip = composites.amin, composites.clip

    def _reduce_axes(self, function: str, axis: int | Shape | None, keepdims: bool) -> Self:
        axes = normalize_axis_tuple(range(self.ndim) if axis is None else axis, self.ndim)
        result = self._apply_reduction(function, axes)
        shape = tuple(size for index, size in enumerate(self.shape) if index not in axes)
        return result if keepdims else result.reshape(shape)

    def _where(self, condition: Any, x: Any, y: Any) -> Self:
        dtype = np.result_type(*(getattr(value, "dtype", value) for value in (x, y)))
        inputs = [
            self._convert_value(condition, bool),
            self._convert_value(x, dtype),
            self._convert_value(y, dtype),
        ]
        return self._apply_primitive("where", inputs, dtype)
