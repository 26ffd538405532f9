"""SIMD values with NumPy's dtypes and Python's operators. Each operation emits LLVM IR."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import DTypeLike


def get_scalar_type(dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "f":
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    return ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)


def _define_operator(**instructions: str) -> Callable[["Value", Any], "Value"]:
    """`instructions` maps a dtype's kind to an IRBuilder method. Kind "i" is the default."""

    def apply_operator(a: "Value", b: Any) -> "Value":
        emit = getattr(a.builder, instructions.get(a.dtype.kind) or instructions["i"])
        return a.wrap_vector(emit(a.vector, a.convert_operand(b).vector))

    return apply_operator


def _define_comparison(operator: str) -> Callable[["Value", Any], "Value"]:
    def compare_values(a: "Value", b: Any) -> "Value":
        float_method = "fcmp_unordered" if operator == "!=" else "fcmp_ordered"
        method = {"f": float_method, "i": "icmp_signed"}.get(a.dtype.kind, "icmp_unsigned")
        result = getattr(a.builder, method)(operator, a.vector, a.convert_operand(b).vector)
        return a.wrap_vector(result, bool)

    return compare_values


@dataclass(frozen=True, eq=False)
class Value:
    """The second operand of an operator is a number, or a value of the same dtype."""

    builder: Any
    vector: Any
    dtype: np.dtype[Any]

    __add__ = _define_operator(f="fadd", i="add", b="or_")
    __sub__ = _define_operator(f="fsub", i="sub")
    __mul__ = _define_operator(f="fmul", i="mul")
    __truediv__ = _define_operator(f="fdiv")
    __and__ = _define_operator(i="and_")
    __or__ = _define_operator(i="or_")
    __xor__ = _define_operator(i="xor")
    __lshift__ = _define_operator(i="shl")
    __rshift__ = _define_operator(i="ashr", u="lshr")
    __lt__, __le__, __gt__, __ge__ = map(_define_comparison, ("<", "<=", ">", ">="))
    equal, not_equal = map(_define_comparison, ("==", "!="))

    def __neg__(self) -> "Value":
        negate = self.builder.fneg if self.dtype.kind == "f" else self.builder.neg
        return self.wrap_vector(negate(self.vector))

    def __abs__(self) -> "Value":
        if self.dtype.kind == "f":
            return self._call_intrinsic("fabs")
        return where(self < 0, -self, self)

    def sqrt(self) -> "Value":
        return self._call_intrinsic("sqrt")

    def wrap_vector(self, vector: Any, dtype: DTypeLike | None = None) -> "Value":
        return Value(self.builder, vector, self.dtype if dtype is None else np.dtype(dtype))

    def convert_operand(self, operand: Any) -> "Value":
        """Broadcast a number to this value's dtype and lane count."""
        if isinstance(operand, Value):
            return operand
        number = float(self.dtype.type(operand)) if self.dtype.kind == "f" else int(operand)
        return self.wrap_vector(self.vector.type(number))

    def view(self, dtype: DTypeLike) -> "Value":
        """Reinterpret the bits as `dtype`, which has the same size."""
        return self.wrap_vector(self.builder.bitcast(self.vector, self._get_type(dtype)), dtype)

    def astype(self, dtype: DTypeLike) -> "Value":
        old, new = self.dtype, np.dtype(dtype)
        if new == old:
            return self
        if new.kind == "b":
            return self.not_equal(0)
        if new.kind == old.kind == "f":
            method = "fpext" if new.itemsize > old.itemsize else "fptrunc"
        elif new.kind == "f":
            method = "sitofp" if old.kind == "i" else "uitofp"
        elif old.kind == "f":
            method = "fptosi" if new.kind == "i" else "fptoui"
        elif new.itemsize < old.itemsize:
            method = "trunc"
        else:
            method = "sext" if old.kind == "i" else "zext"
        return self.wrap_vector(
            getattr(self.builder, method)(self.vector, self._get_type(new)), new
        )

    def _get_type(self, dtype: DTypeLike) -> Any:
        return ir.VectorType(get_scalar_type(np.dtype(dtype)), self.vector.type.count)

    def _call_intrinsic(self, name: str) -> "Value":
        return self.wrap_vector(call_intrinsic(self.builder, name, self.vector.type, self.vector))


def where(condition: Value, x: Value, y: Any) -> Value:
    selected = x.builder.select(condition.vector, x.vector, x.convert_operand(y).vector)
    return x.wrap_vector(selected)


def call_intrinsic(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    """Call the overload of `llvm.<name>` for the vector that it returns or else takes first."""
    vector_type = return_type if isinstance(return_type, ir.VectorType) else arguments[0].type
    name = f"llvm.{name}.v{vector_type.count}{vector_type.element.intrinsic_name}"
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments)
