"""The scalar expressions of one row, simplified as they are built.

An expression is a constant, an `Operation` or a `Lookup`. Expressions are compared by identity, so
that a shared one is computed once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.data.column import Array

type Expression = Any


@dataclass(frozen=True, eq=False)
class Operation:
    function: str  # a NumPy name, or another key of `rendering.py`
    operands: tuple[Expression, ...] = ()
    attribute: Any = None  # what is no expression, such as a column's name


@dataclass(frozen=True, eq=False)
class Lookup:
    """table[keys], for integer keys from 0. Any function of one category is a single lookup."""

    operands: tuple[Operation, ...]  # the keys
    table: Array  # with one axis for each key

    def broadcast_to(self, keys: Sequence[Operation]) -> Array:
        """Return the table with an axis for each of `keys`, which include its own."""
        positions = [keys.index(key) for key in self.operands]
        table = self.table.transpose(np.argsort(positions))
        return table[tuple(slice(None) if key in self.operands else None for key in keys)]


def is_constant(expression: Expression) -> bool:
    return not isinstance(expression, Operation | Lookup)


def create_index(key: Operation, size: int, start: int = 0) -> Lookup:
    """Return the integer `key` + `start`, for a key that is below `size`."""
    return Lookup((key,), np.arange(start, start + size))


@np.errstate(all="ignore")
def apply_function(function: str, dtype: np.dtype[Any], *operands: Expression) -> Expression:
    """Apply an element-wise NumPy function, at once if its operands are constants or tables."""
    if not any(isinstance(operand, Operation) for operand in operands):
        lookups = [operand for operand in operands if isinstance(operand, Lookup)]
        keys = list(dict.fromkeys(key for lookup in lookups for key in lookup.operands))
        # Only an index into an interaction's coefficients is worth a table of two keys.
        if dtype.kind == "i" or all(len(lookup.operands) == len(keys) for lookup in lookups):
            tables = [o.broadcast_to(keys) if isinstance(o, Lookup) else o for o in operands]
            result = getattr(np, function)(*tables)
            return Lookup(tuple(keys), result) if keys else np.asarray(result)[()]
    if function == "where" and is_constant(operands[0]):
        return operands[1 if operands[0] else 2]
    if function == "add":
        return add_all(operands, dtype)
    if function == "multiply":
        for factor, other in (operands, operands[::-1]):
            if is_constant(factor) and factor in (0, 1):
                return other if factor else factor
    if function == "subtract" and is_constant(operands[1]) and operands[1] == 0:
        return operands[0]
    return Operation(function, operands)


def add_all(addends: Sequence[Expression], dtype: np.dtype[Any]) -> Expression:
    """Return the sum, with one addend for the constants and one for each key's lookups."""
    totals: dict[object, Expression] = {}
    for index, addend in enumerate(addends):
        group = index if isinstance(addend, Operation) else getattr(addend, "operands", ())
        is_first = group not in totals
        totals[group] = addend if is_first else apply_function("add", dtype, totals[group], addend)
    nonzero = [
        total
        for total in totals.values()
        if isinstance(total, Operation) or np.any(getattr(total, "table", total))
    ]
    if len(nonzero) > 1:
        return Operation("add", tuple(nonzero))
    return nonzero[0] if nonzero else dtype.type(0)


def convert_type(source: np.dtype[Any], dtype: np.dtype[Any], value: Expression) -> Expression:
    if isinstance(value, Lookup):
        return Lookup(value.operands, value.table.astype(dtype))
    if is_constant(value):
        return dtype.type(value)
    if source.kind == dtype.kind:
        return value
    if source.kind == "b":
        return Operation("where", (value, dtype.type(1), dtype.type(0)))
    if dtype.kind == "b":
        return Operation("not_equal", (value, 0))
    return Operation("to_float" if dtype.kind == "f" else "floor", (value,))


def take_element(elements: Array, dtype: np.dtype[Any], index: Expression) -> Expression:
    """Return elements[index]. Unless the index is a constant, the elements must be."""
    if is_constant(index):
        return elements[index]
    if isinstance(index, Operation):
        index = create_index(index, len(elements))
    return Lookup(index.operands, elements.astype(dtype)[index.table])
