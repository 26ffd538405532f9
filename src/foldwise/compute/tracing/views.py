"""Symbolic buffers and strided views, which get their addresses after tracing."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


class Layout(NamedTuple):
    """The memory layout of an array. Strides are in elements."""

    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]

    @classmethod
    def from_array(cls, array: Array) -> "Layout":
        itemsize = array.itemsize
        return cls(array.shape, tuple([s // itemsize for s in array.strides]), array.dtype)


@dataclass(eq=False)
class Buffer:
    """An argument of the step, a constant array, or else scratch space."""

    dtype: np.dtype[Any]
    size: int = 0
    argument_index: int | None = None
    constant: Array | None = None
    # Copy elision: a scratch buffer can become an alias of its destination.
    alias: "View | None" = None

    @property
    def is_scratch(self) -> bool:
        return self.argument_index is None and self.constant is None


@dataclass(frozen=True)
class View:
    """A strided view of a buffer. The offset and the strides are in elements."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape

    @classmethod
    def from_buffer(cls, buffer: Buffer, shape: Shape, axis_order: Shape | None = None) -> Self:
        """Return a dense view. `axis_order` lists the axes by decreasing stride."""
        strides, stride = [0] * len(shape), 1
        for axis in reversed(axis_order or range(len(shape))):
            strides[axis] = stride
            stride *= shape[axis]
        return cls(buffer, 0, shape, tuple(strides))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        dense_strides = View.from_buffer(self.buffer, self.shape).strides
        axes = zip(self.shape, self.strides, dense_strides, strict=True)
        return all(length == 1 or stride == expected for length, stride, expected in axes)

    def resolve_alias(self) -> "View":
        """Return the same elements, in the buffer at the end of the alias chain."""
        alias = self.buffer.alias
        if alias is None:
            return self
        view = View(alias.buffer, alias.offset + self.offset, self.shape, self.strides)
        return view.resolve_alias()

    def transpose(self, axes: Shape) -> Self:
        return self._with_layout([self.shape[a] for a in axes], [self.strides[a] for a in axes])

    def transpose_matrix(self) -> Self:
        """Swap the last two axes."""
        rank = len(self.shape)
        return self.transpose((*range(rank - 2), rank - 1, rank - 2))

    def reshape(self, shape: Shape) -> Self | None:
        """Return None if the reshape requires a copy."""
        if self.is_contiguous:
            return self._with_layout(shape, View.from_buffer(self.buffer, shape).strides)
        if [n for n in shape if n != 1] != [n for n in self.shape if n != 1]:
            return None
        strides = (stride for n, stride in zip(self.shape, self.strides, strict=True) if n != 1)
        return self._with_layout(shape, [0 if n == 1 else next(strides) for n in shape])

    def broadcast_to(self, shape: Shape) -> Self:
        strides = [0 if n == 1 else s for n, s in zip(self.shape, self.strides, strict=True)]
        return self._with_layout(shape, [0] * (len(shape) - len(strides)) + strides)

    def slice_axis(self, axis: int, bounds: slice) -> Self:
        return self[(*[slice(None)] * axis, bounds)]

    def __getitem__(self, key: Any) -> Self:
        """NumPy's basic indexing."""
        indices = list(key) if isinstance(key, tuple) else [key]
        if not any(index is ... for index in indices):
            indices.append(...)
        indexed_count = sum(index is not None and index is not ... for index in indices)
        ellipsis = next(i for i, index in enumerate(indices) if index is ...)
        indices[ellipsis : ellipsis + 1] = [slice(None)] * (len(self.shape) - indexed_count)
        offset, axes, old_axes = self.offset, [], zip(self.shape, self.strides, strict=True)
        for index in indices:
            if index is None:
                axes.append((1, 0))
                continue
            length, stride = next(old_axes)
            selection = range(length)[index]
            if isinstance(selection, range):
                offset += selection.start * stride
                axes.append((len(selection), selection.step * stride))
            else:
                offset += selection * stride
        shape, strides = tuple(n for n, _ in axes), tuple(s for _, s in axes)
        return type(self)(self.buffer, offset, shape, strides)

    def _with_layout(self, shape: Sequence[int], strides: Sequence[int]) -> Self:
        return type(self)(self.buffer, self.offset, tuple(shape), tuple(strides))


def create_scratch_view(
    shape: Shape, dtype: np.dtype[Any], axis_order: Shape | None = None
) -> View:
    return View.from_buffer(Buffer(dtype, prod(shape)), shape, axis_order)


def coalesce_axes(views: list[View]) -> list[View]:
    """Merge adjacent axes that are contiguous in all `views`, which have one shape."""
    shape: list[int] = []
    strides: list[Shape] = []  # [axis][view]
    for axis, length in enumerate(views[0].shape):
        axis_strides = tuple(view.strides[axis] for view in views)
        if length == 1:
            continue
        if shape and strides[-1] == tuple(length * stride for stride in axis_strides):
            length *= shape.pop()
            strides.pop()
        shape.append(length)
        strides.append(axis_strides)
    return [
        View(view.buffer, view.offset, tuple(shape), tuple([axis[index] for axis in strides]))
        for index, view in enumerate(views)
    ]
