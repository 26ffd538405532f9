"""Decompositions of NumPy functions into primitives, so that no back end implements them."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from foldwise.compute.tracing.views import Array


class UnsupportedOperationError(TypeError):
    """The code uses an operation that cannot be traced. The message is a clause: "it uses ..."."""


def tanh(x: Array) -> Array:
    e = np.expm1(-2 * abs(x))
    magnitude = -e / (2 + e)
    return np.where(x < 0, -magnitude, magnitude)


def log1p(x: Array) -> Array:
    """The second term corrects the rounding error of u = 1 + x."""
    u = 1 + x
    return np.log(u) + np.where((u > 0) & (u < np.inf), (x - (u - 1)) / u, 0)


def square(x: Array) -> Array:
    return x * x


def sign(x: Array) -> Array:
    return (x > 0).astype(x.dtype) - (x < 0)


def logaddexp(a: Array, b: Array) -> Array:
    return np.maximum(a, b) + np.log1p(np.exp(-abs(a - b)))


def expit(x: Array) -> Array:
    """SciPy's name for the sigmoid."""
    return np.exp(-logaddexp(-x, 0 * x))


def clip(x: Array, low: Any, high: Any) -> Array:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def power(x: Array, exponent: Any) -> Array:
    if not isinstance(exponent, int | float) or exponent % 0.5 or exponent == 0:
        raise UnsupportedOperationError(
            f"it uses the exponent {exponent}; use a nonzero multiple of 0.5, or np.exp"
        )
    if isinstance(exponent, float) or exponent < 0:
        x = x.astype(np.result_type(x.dtype, 1.0))
    if exponent < 0:
        return 1 / power(x, -exponent)
    if exponent <= 1:
        return x if exponent == 1 else np.sqrt(x)
    return x * power(x, exponent - 1)


def mean(x: Array, axis: Any = None, keepdims: Any = False) -> Array:
    total = x.sum(axis=axis, keepdims=keepdims)
    return total * (total.size / x.size)


def var(x: Array, axis: Any = None, *, ddof: float = 0, keepdims: Any = False) -> Array:
    """Two passes, as mean(x²) − mean(x)² cancels when the mean is large."""
    total = square(x - mean(x, axis, keepdims=True)).sum(axis=axis, keepdims=keepdims)
    return total / max(x.size // total.size - ddof, 0)


def std(x: Array, axis: Any = None, *, ddof: float = 0, keepdims: Any = False) -> Array:
    return np.sqrt(var(x, axis, ddof=ddof, keepdims=keepdims))


def amin(x: Array, axis: Any = None, keepdims: Any = False) -> Array:
    signed = x if x.dtype.kind in "fi" else x.astype(np.int64)
    return (-(-signed).max(axis=axis, keepdims=keepdims)).astype(x.dtype)


def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Array:
    """The 1-norm, 2-norm or maximum norm of vectors, or the Frobenius norm of matrices."""
    x = x.astype(np.result_type(x.dtype, 1.0))
    is_vector = (x.ndim if axis is None else np.size(axis)) == 1
    if ord is None or ord == (2 if is_vector else "fro"):
        return np.sqrt(square(x).sum(axis=axis, keepdims=keepdims))
    if is_vector and ord == 1:
        return abs(x).sum(axis=axis, keepdims=keepdims)
    if is_vector and ord == np.inf:
        return abs(x).max(axis=axis, keepdims=keepdims)
    kind = "vector" if is_vector else "matrix"
    raise UnsupportedOperationError(f"it uses np.linalg.norm of a {kind} with ord={ord!r}")


def einsum(subscripts: str, *operands: Array, optimize: Any = False) -> Array:
    """Multiply `operands` from left to right, with one matrix product for each pair."""
    input_labels, output_labels = _parse_subscripts(subscripts, operands)
    # An axis of length 1 broadcasts, so it is dropped here and restored in the result.
    factors = [
        (
            x.reshape([length for length in x.shape if length != 1]),
            [label for label, length in zip(labels, x.shape, strict=True) if length != 1],
        )
        for x, labels in zip(operands, input_labels, strict=True)
    ]
    lengths = {k: n for x, labels in factors for k, n in zip(labels, x.shape, strict=True)}

    def group_axes(x: Array, labels: list[str], *groups: list[str]) -> Array:
        """Return `x` with one axis for each group of labels, summed over its other labels."""
        kept = [label for group in groups for label in group]
        if summed := tuple(axis for axis, label in enumerate(labels) if label not in kept):
            x, labels = x.sum(axis=summed), [label for label in labels if label in kept]
        x = x if labels == kept else x.transpose(*map(labels.index, kept))
        return x.reshape([prod(lengths[label] for label in group) for group in groups])

    (left, left_labels), *pending = factors
    while pending:
        (right, right_labels), *pending = pending
        needed = set(output_labels).union(*(labels for _, labels in pending))
        batch = [k for k in left_labels if k in right_labels and k in needed]
        inner = [k for k in left_labels if k in right_labels and k not in needed]
        rows = [k for k in left_labels if k not in right_labels and k in needed]
        columns = [k for k in right_labels if k not in left_labels and k in needed]
        left = group_axes(left, left_labels, batch, rows, inner)
        right = group_axes(right, right_labels, batch, inner, columns)
        left_labels = batch + rows + columns
        left = (left @ right).reshape([lengths[label] for label in left_labels])
    return group_axes(left, left_labels, *([k] if k in lengths else [] for k in output_labels))


def _parse_subscripts(subscripts: Any, operands: tuple[Array, ...]) -> tuple[list[str], str]:
    """Return the labels of each operand's axes, and those of the result's."""
    if not isinstance(subscripts, str) or "." in subscripts:
        raise UnsupportedOperationError("it uses np.einsum without a letter for each axis")
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    input_labels = inputs.split(",")
    if any(len(set(labels)) < len(labels) for labels in input_labels):
        raise UnsupportedOperationError(f"it takes a diagonal with np.einsum({subscripts!r})")
    # This raises NumPy's errors for invalid labels and mismatched lengths, and reads no values.
    np.einsum_path(subscripts, *(np.broadcast_to(0, x.shape) for x in operands), optimize=False)
    if not arrow:
        output = "".join(sorted(k for k in inputs if k != "," and inputs.count(k) == 1))
    return input_labels, output


# By the name of the ufunc.
COMPOSITES: dict[str, Callable[..., Array]] = {
    function.__name__: function
    for function in (tanh, log1p, square, sign, logaddexp, expit, clip, power)
}
ARRAY_FUNCTIONS: dict[Any, Callable[..., Array]] = {
    np.clip: clip,
    np.mean: mean,
    np.var: var,
    np.std: std,
    np.min: amin,
    np.amin: amin,
    np.linalg.norm: norm,
    np.einsum: einsum,
}
