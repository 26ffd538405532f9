"""The element-wise functions of a tape on SIMD values, without branches or library calls.

exp, log, sin and cos apply range reduction, and evaluate a Taylor polynomial on the reduced
argument.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from foldwise.compute.cpu.values import Value, where

# Each constant is the sum of a float64 and its rounding error.
_LN2, _PI = (math.log(2), 2.3190468138462996e-17), (math.pi, 1.2246467991473532e-16)


def maximum(a: Value, b: Any) -> Value:
    """Propagates a NaN in `a`, so that divergence is detected."""
    return where(a < b, a.convert_operand(b), a)


def minimum(a: Value, b: Any) -> Value:
    return where(a > b, a.convert_operand(b), a)


def exp(x: Value) -> Value:
    power, remainder = _reduce_exp_argument(x)
    return power * (remainder + 1)


def expm1(x: Value) -> Value:
    power, remainder = _reduce_exp_argument(x)
    return where(power.equal(np.inf), power, power * remainder + (power - 1))


def log(x: Value) -> Value:
    """x = 2^n·m with m near 1, and log m = 2·atanh((m − 1)/(m + 1))."""
    bits, mantissa_bits = _view_as_integer(x), np.finfo(x.dtype).nmant
    exponent = (bits - _view_as_integer(x.convert_operand(math.sqrt(0.5)))) >> mantissa_bits
    m = (bits - (exponent << mantissa_bits)).view(x.dtype)
    s, n = (m - 1) / (m + 1), exponent.astype(np.int32).astype(x.dtype)
    series = [2 / k for k in range(9 if x.dtype == np.float32 else 21, 0, -2)]
    high, low = _split_constant(_LN2, x.dtype)
    value = n * high + (s * _evaluate_polynomial(series, s * s) + n * low)
    limit = where(x.equal(0), x.convert_operand(-np.inf), np.nan)
    return where(x > 0, where(x < np.inf, value, x), limit)


def sin(x: Value) -> Value:
    n, low_bits = _round_to_integer(x * (1 / math.pi))
    return _evaluate_reduced_sine(x, n, low_bits)


def cos(x: Value) -> Value:
    n, low_bits = _round_to_integer(x * (1 / math.pi) + 0.5)
    return _evaluate_reduced_sine(x, n - 0.5, low_bits)


def _reduce_exp_argument(x: Value) -> tuple[Value, Value]:
    """Return 2^n and e^r − 1, where e^x = 2^n·e^r with |r| ≤ ln(2)/2."""
    limits = np.finfo(x.dtype)
    bias = limits.maxexp - 1
    # At these bounds, the bit pattern of 2^n is that of 0 and of infinity.
    x = minimum(maximum(x, -bias * math.log(2)), (bias + 1) * math.log(2))
    n, low_bits = _round_to_integer(x * (1 / math.log(2)), bias)
    r = _subtract_multiple(x, n, _LN2)
    series = [1 / math.factorial(k) for k in range(7 if x.dtype == np.float32 else 13, 0, -1)]
    return (low_bits << limits.nmant).view(x.dtype), r * _evaluate_polynomial(series, r)


def _evaluate_reduced_sine(x: Value, multiple: Value, n: Value) -> Value:
    """Return (−1)^n·sin(x − multiple·π)."""
    r = _subtract_multiple(x, multiple, _PI)
    powers = range(11 if x.dtype == np.float32 else 21, 0, -2)
    series = [(-1) ** (k // 2) / math.factorial(k) for k in powers]
    value = r * _evaluate_polynomial(series, r * r)
    return (_view_as_integer(value) ^ (n << (8 * x.dtype.itemsize - 1))).view(x.dtype)


def _round_to_integer(x: Value, bias: int = 0) -> tuple[Value, Value]:
    """Return n = round(x), and an integer whose low bits are n + bias."""
    magic = 1.5 * 2.0 ** np.finfo(x.dtype).nmant + bias  # its unit in the last place is 1
    rounded = x + magic
    return rounded - magic, _view_as_integer(rounded)


def _subtract_multiple(x: Value, multiple: Value, constant: tuple[float, float]) -> Value:
    high, low = _split_constant(constant, x.dtype)
    return x - multiple * high - multiple * low


def _split_constant(constant: tuple[float, float], dtype: np.dtype[Any]) -> tuple[float, float]:
    """Cody-Waite split into (high, low), where small multiples of high are exact."""
    (head, tail), scale = constant, 2.0 ** (np.finfo(dtype).nmant // 2 - 2)
    high = round(head * scale) / scale
    return high, head - high + tail


def _evaluate_polynomial(coefficients: Sequence[float], x: Value) -> Value:
    """Horner's rule, highest power first."""
    total = x.convert_operand(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def _view_as_integer(x: Value) -> Value:
    return x.view(f"i{x.dtype.itemsize}")


# By NumPy's names.
IMPLEMENTATIONS: dict[str, Callable[..., Value]] = {
    **{f.__name__: f for f in (maximum, minimum, exp, expm1, log, sin, cos)},
    **{"add": operator.add, "subtract": operator.sub, "negative": operator.neg},
    **{"multiply": operator.mul, "divide": operator.truediv, "sqrt": Value.sqrt},
    **{"less": operator.lt, "less_equal": operator.le, "equal": Value.equal},
    **{"greater": operator.gt, "greater_equal": operator.ge, "not_equal": Value.not_equal},
    **{"bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor},
    **{"right_shift": operator.rshift, "absolute": abs, "where": where},
}
