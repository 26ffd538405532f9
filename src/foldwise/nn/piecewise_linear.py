"""The piecewise-linear embedding of numeric inputs (Gorishniy, Rubachev and Babenko, 2022)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldwise.compute import Array
from foldwise.errors import FoldwiseError
from foldwise.nn.layers import Layer, Parameter

_KNOT_DECIMALS = 4  # so that a bin is much wider than the float32 rounding of a scaled input


@dataclass(frozen=True)
class PiecewiseLinearEmbedding(Layer):
    """Learned piecewise-linear functions, W·(r(x) − r(0)), of each of the first inputs.

    For the knots t, rⱼ(x) = clip((x − tⱼ) / (tⱼ₊₁ − tⱼ), 0, 1). The output is `size` features per
    embedded input, followed by all inputs unchanged. W has shape (len(knots), size, n_bins). Each
    input's first feature starts with equal increments, which is a quantile transform if the knots
    are quantiles. The others start as random walks.

    Parameters
    ----------
    knots : sequence of sequence of float
        For each embedded input, two or more strictly increasing values.
    size : int, default=2
        The number of features per input.

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> layer = nn.PiecewiseLinearEmbedding([[0, 1, 3]], size=1)
    >>> layer.forward(np.array([[0.5, 2.0, 9.0]]), np.array([[[10.0, 4.0]]]))[0]
    array([ 5., 12., 14.])
    """

    knots: Sequence[Sequence[float]]
    size: int = 2

    def __post_init__(self) -> None:
        for knots in self.knots:
            if len(knots) < 2 or not (np.isfinite(knots).all() and (np.diff(knots) > 0).all()):
                raise FoldwiseError(
                    "PiecewiseLinearEmbedding requires two or more finite, strictly increasing "
                    f"knots per input, not {knots!r}."
                )

    def width(self, inputs: int) -> int:
        if not 0 < len(self.knots) <= inputs:
            raise FoldwiseError(
                f"PiecewiseLinearEmbedding requires knots for 1 to {inputs} inputs, not for "
                f"{len(self.knots)}."
            )
        return len(self.knots) * self.size + inputs

    def parameters(self, inputs: int, random: np.random.Generator) -> tuple[Parameter, ...]:
        is_bin = self._ramps[1].mT > 0
        bin_counts = is_bin.sum(axis=2, keepdims=True)
        shape = len(self.knots), self.size, is_bin.shape[2]
        weight = random.normal(0, 0.5, shape) / np.sqrt(bin_counts)
        weight[:, :1] = 3 / bin_counts  # the range of a scaled input
        return (Parameter(weight * is_bin, decays=True),)

    def forward(self, x: Array, weight: Array) -> Array:
        embedded = weight @ self._encode_inputs(x)
        return np.concatenate([embedded.reshape(len(self.knots) * self.size, -1), x])

    def backward(self, grad: Array, x: Array, y: Array, weight: Array) -> Array:
        count, positions = len(self.knots), self._compute_positions(x)
        slopes = np.where((positions >= 0) & (positions < 1), self._ramps[1].astype(x.dtype), 0)
        input_grad = (slopes * (weight.mT @ self._select_embedding_grad(grad))).sum(axis=1)
        skip_grad = grad[count * self.size :]
        return np.concatenate([skip_grad[:count] + input_grad, skip_grad[count:]])

    def parameter_gradients(self, grad: Array, x: Array, weight: Array) -> tuple[Array, ...]:
        return (self._select_embedding_grad(grad) @ self._encode_inputs(x).mT,)

    @cached_property
    def _ramps(self) -> Array:
        """The starts, the slopes and r(0), each (inputs, bins, 1). Padding has slope 0."""
        starts, slopes = np.zeros((2, len(self.knots), max(map(len, self.knots)) - 1, 1))
        for index, knots in enumerate(self.knots):
            starts[index, : len(knots) - 1, 0] = knots[:-1]
            slopes[index, : len(knots) - 1, 0] = 1 / np.diff(knots)
        return np.array([starts, slopes, np.clip(-starts * slopes, 0, 1)])

    def _compute_positions(self, x: Array) -> Array:
        """Return (x − tⱼ) / (tⱼ₊₁ − tⱼ), of shape (inputs, bins, n_rows)."""
        starts, slopes, _ = self._ramps.astype(x.dtype)
        # The copy is row-major, as every bin reads it.
        return (x[: len(self.knots)].copy()[:, None] - starts) * slopes

    def _encode_inputs(self, x: Array) -> Array:
        return np.clip(self._compute_positions(x), 0, 1) - self._ramps[2].astype(x.dtype)

    def _select_embedding_grad(self, grad: Array) -> Array:
        return grad[: len(self.knots) * self.size].reshape(len(self.knots), self.size, -1)


def compute_quantile_knots(values: Array, bin_count: int) -> tuple[float, ...]:
    """Return the distinct quantiles of `values`, for at most `bin_count` bins.

    No value counts for more than one bin's share of the rows, so a column that is mostly 0 has its
    knots among the other values. A constant column gets one bin.
    """
    distinct, counts = np.unique(values.round(_KNOT_DECIMALS), return_counts=True)
    cumulative = np.cumsum(np.minimum(counts, len(values) / bin_count))
    indices = np.searchsorted(cumulative, np.linspace(0, cumulative[-1], bin_count + 1))
    knots = distinct[np.unique(indices)].tolist()
    return tuple(knots) if knots[1:] else (knots[0], knots[0] + max(1.0, abs(knots[0])))
