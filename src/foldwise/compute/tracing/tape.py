"""The intermediate representation of a traced step, which is the only input of a back end."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from foldwise.compute.tracing.views import Shape, View, coalesce_axes

# The element-wise NumPy functions that kernels support: as operators, and as function calls.
OPERATORS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "bitwise_and": "{} & {}",
    "bitwise_or": "{} | {}",
    "bitwise_xor": "{} ^ {}",
    "right_shift": "{} >> {}",
    "cast": "{}",
}
FUNCTIONS = ("absolute", "maximum", "minimum", "where", "sqrt", "exp", "expm1", "log", "sin", "cos")


@dataclass(frozen=True)
class Op:
    """One SSA operation of a loop: `load`, `take`, `constant`, or a function of earlier ops."""

    function: str
    dtype: np.dtype[Any]
    inputs: tuple[int, ...] = ()  # op indices
    view: View | None = None
    value: float = 0  # the value of a `constant`, or the index stride of a `take`

    def format_expression(self, function_names: Mapping[str, str]) -> str:
        """Return Python source. `function_names` maps NumPy's names to the back end's."""
        inputs = [f"t{index}" for index in self.inputs]
        if self.function not in function_names:
            return OPERATORS[self.function].format(*inputs)
        return f"{function_names[self.function]}({', '.join(inputs)})"


@dataclass(frozen=True)
class Store:
    """Writes an op's result. With a `reduction`, the view has stride 0 on the reduced axes."""

    op_index: int
    view: View
    reduction: str | None = None  # "add" or "maximum"
    # A scatter writes to the element that this `take` op read, so its loop must run in order.
    take_index: int | None = None


@dataclass
class FusedLoop:
    """An element-wise loop over `shape` that evaluates all ops and then executes all stores."""

    shape: Shape
    ops: list[Op] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)

    @property
    def input_views(self) -> list[View]:
        return [op.view for op in self.ops if op.view]

    @property
    def output_views(self) -> list[View]:
        return [store.view for store in self.stores]

    @property
    def views(self) -> list[View]:
        """The distinct views, in order of first use."""
        return list(dict.fromkeys(self.input_views + self.output_views))

    @property
    def axis_order(self) -> Shape:
        """The axes by decreasing stride in the first view that is not broadcast."""
        axes = range(len(self.shape))
        for view in self.views:
            if all(view.strides[axis] or self.shape[axis] == 1 for axis in axes):
                return tuple(sorted(axes, key=lambda axis: -abs(view.strides[axis])))
        return tuple(axes)

    @property
    def cost(self) -> int:
        """The number of scalar operations."""
        return prod(self.shape) * len(self.ops)

    def resolve_aliases(self) -> "FusedLoop":
        return self.replace_views([view.resolve_alias() for view in self.views])

    def coalesce_axes(self) -> "FusedLoop":
        """Return the equivalent loop with the fewest axes, in memory order."""
        order = self.axis_order
        return self.replace_views(coalesce_axes([view.transpose(order) for view in self.views]))

    def slice_axis(self, axis: int, bounds: slice) -> "FusedLoop":
        return self.replace_views([view.slice_axis(axis, bounds) for view in self.views])

    def replace_views(self, views: list[View]) -> "FusedLoop":
        """Return the same ops on `views`, which correspond to `self.views`."""
        new_views = dict(zip(self.views, views, strict=True))
        ops = [replace(op, view=new_views[op.view]) if op.view else op for op in self.ops]
        stores = [replace(store, view=new_views[store.view]) for store in self.stores]
        return FusedLoop(views[0].shape, ops, stores)


@dataclass(frozen=True)
class Matmul:
    """out = left @ right, on views of shape (batch, rows, columns). `out` is row-major."""

    left: View
    right: View
    out: View

    @property
    def input_views(self) -> list[View]:
        return [self.left, self.right]

    @property
    def output_views(self) -> list[View]:
        return [self.out]

    @property
    def cost(self) -> int:
        """The number of multiply-adds."""
        return self.out.size * self.left.shape[-1]

    def resolve_aliases(self) -> "Matmul":
        return Matmul(*(view.resolve_alias() for view in (*self.input_views, self.out)))


@dataclass(frozen=True)
class TapeOptions:
    """What a back end accepts or prefers. The results are equal up to rounding."""

    has_scatter: bool = False  # otherwise a scatter-add is a product with a one-hot matrix
    # A product of this many columns or fewer keeps the layout of a column-major right operand.
    max_transposed_columns: int = 0
    team_size: int = 1  # threads that can run independent chains of instructions of one step


Instruction = FusedLoop | Matmul
Tape = list[Instruction]
