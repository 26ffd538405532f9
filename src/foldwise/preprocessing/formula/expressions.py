"""Arithmetic on columns, as a tree of operations from a fixed list."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from foldwise.data.column import Array
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_list, quote_text

_MAX_UNROLLED_EXPONENT = 64


def _compute_power(base: Any, exponent: Any) -> Any:
    """A tracer has only positive integer powers, so the others use exp and log."""
    if isinstance(exponent, float) and exponent < 0:
        return np.divide(1.0, _compute_power(base, -exponent))
    if isinstance(exponent, float) and exponent == 0:
        return 0 * base + 1
    if isinstance(exponent, float) and exponent % 1 == 0 and exponent <= _MAX_UNROLLED_EXPONENT:
        return base ** int(exponent)
    is_zero = (base == 0) & np.greater(exponent, 0)
    return np.where(is_zero, 0.0, np.exp(exponent * np.log(np.where(is_zero, 1.0, base))))


# All are traceable. The keys are part of the model format.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "log": np.log,
    "log1p": np.log1p,
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "sqrt": np.sqrt,
    "exp": np.exp,
}
OPERATIONS: dict[str, Callable[..., Any]] = FUNCTIONS | {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": np.divide,
    "power": _compute_power,
    "negative": operator.neg,
}
# A fit replaces these by arithmetic with the training mean and standard deviation.
FITTED_OPERATIONS = ("center", "scale")
_REQUIREMENTS = {
    **dict.fromkeys(["log", "log2", "log10"], "a positive argument"),
    "log1p": "an argument above -1",
    "sqrt": "a non-negative argument",
    "divide": "a nonzero divisor",
    "power": "a positive base",
}


@dataclass(frozen=True)
class Expression:
    """A node of the tree. Nodes that differ only in their `text` are equal.

    Attributes
    ----------
    operation : str
        "column", "constant", a key of `OPERATIONS`, or one of `FITTED_OPERATIONS`.
    operands : tuple of Expression
    column : str
        The name of a "column".
    constant : float
        The value of a "constant", or the delta degrees of freedom of "scale".
    text : str
        The node as the formula writes it, for error messages.
    """

    operation: str
    operands: tuple["Expression", ...] = ()
    column: str = ""
    constant: float = 0.0
    text: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        if self.operation not in (*OPERATIONS, *FITTED_OPERATIONS, "column", "constant"):
            raise ValueError(f"unknown operation {self.operation}")

    def iter_nodes(self) -> Iterator["Expression"]:
        """Yield every node, each after its operands."""
        for operand in self.operands:
            yield from operand.iter_nodes()
        yield self

    @property
    def columns(self) -> list[str]:
        """The distinct names of the columns that it reads."""
        names = (node.column for node in self.iter_nodes() if node.operation == "column")
        return list(dict.fromkeys(names))

    def evaluate(self, numbers: Array, columns: Sequence[str]) -> Any:
        """Return the (1, rows) values, or a float for a constant. This method is traceable.

        `numbers` is (numeric features, rows), and `columns` is each feature's source column. A
        column's first feature is its value or, for a date, its decimal year.
        """
        if self.operation == "constant":
            return self.constant
        if self.operation == "column":
            index = columns.index(self.column)
            return numbers[index : index + 1]
        operands = (operand.evaluate(numbers, columns) for operand in self.operands)
        return OPERATIONS[self.operation](*operands)

    @np.errstate(all="ignore")
    def check_domain(
        self, numbers: Array, columns: Sequence[str], row_indices: Array | None = None
    ) -> Any:
        """Raise FoldwiseError if an operation is not finite in a row.

        `row_indices` gives each row's index in the table, if `numbers` has only some. Return the
        result of `evaluate`, or None if that needs one of `FITTED_OPERATIONS`.
        """
        if not self.operands:
            return self.evaluate(numbers, columns)
        operands = [
            operand.check_domain(numbers, columns, row_indices) for operand in self.operands
        ]
        if self.operation in FITTED_OPERATIONS or any(operand is None for operand in operands):
            return None
        values = OPERATIONS[self.operation](*operands)
        if (is_finite := np.isfinite(values)).all():
            return values
        row = int(is_finite.argmin())
        row_number = 1 + (row if row_indices is None else row_indices[row])
        cells = [
            f"column {quote_text(name)} is {numbers[columns.index(name), row]:g}"
            for name in self.columns
        ]
        raise FoldwiseError(
            f"The formula's {quote_text(self.text)} is not finite in row {row_number:,}, "
            f"where {format_list(cells)}. It requires "
            f"{_REQUIREMENTS.get(self.operation, 'a result below 1e308')}. Correct or remove such "
            "rows, or change the transform."
        )
