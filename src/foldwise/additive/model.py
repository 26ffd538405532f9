"""A fitted additive model, as plain arrays. Its evaluation is traceable."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from foldwise.additive.axes import Axis, SparseBasis, SplineAxis, combine
from foldwise.data.column import Array
from foldwise.data.features import Features

_CHUNK_CELL_COUNT = 1 << 14  # keeps the intermediate arrays in the CPU cache


@dataclass(frozen=True, eq=False)
class AdditiveTerm:
    """A function of one feature, or of two: Σ coefficients[i, j]·Bᵢ(first)·Bⱼ(second).

    Attributes
    ----------
    axis_indices : tuple of int
        One or two indices into `AdditiveModel.axes`.
    coefficients : ndarray of shape (outputs, size) or (outputs, first size, second size)
    slopes : ndarray of shape (outputs, 2) or None
        For a numeric main effect, the slopes below the first knot and above the last.
    """

    axis_indices: tuple[int, ...]
    coefficients: Array
    slopes: Array | None = None


@dataclass(frozen=True, eq=False)
class AdditiveModel:
    """score = intercept + Σ terms."""

    intercept: Array  # (outputs,)
    axes: tuple[Axis, ...]
    terms: tuple[AdditiveTerm, ...]

    def iter_term_scores(self, numbers: Array, codes: Array) -> Iterator[Array]:
        """Yield each term's (outputs, rows) scores of (features, rows) `numbers` and `codes`."""
        values = [axis.select(numbers, codes) for axis in self.axes]
        bases = [axis.evaluate(column) for axis, column in zip(self.axes, values, strict=True)]
        for term in self.terms:
            index = term.axis_indices[0]
            scores = _evaluate_term(term, [bases[index] for index in term.axis_indices])
            if term.slopes is not None and isinstance(axis := self.axes[index], SplineAxis):
                scores = scores + term.slopes[:, :1] * np.minimum(values[index] - axis.knots[0], 0)
                scores = scores + term.slopes[:, 1:] * np.maximum(values[index] - axis.knots[-1], 0)
            yield scores

    def compute_block_scores(self, numbers: Array, codes: Array) -> Array:
        """Return the (outputs, rows) scores. Without terms, they have one column."""
        return sum(self.iter_term_scores(numbers, codes), self.intercept[:, None])

    def compute_scores(self, features: Features) -> Array:
        """Return the (outputs, rows) scores."""
        scores = np.empty((len(self.intercept), features.row_count))
        chunk_size = max(_CHUNK_CELL_COUNT // len(scores), 2048)
        for start in range(0, features.row_count, chunk_size):
            chunk = features.take(rows := slice(start, start + chunk_size))
            scores[:, rows] = self.compute_block_scores(chunk.numbers.T, chunk.codes.T)
        return scores

    def evaluate_on_grid(self, term: AdditiveTerm, grids: Sequence[Array]) -> Array:
        """Return the (outputs, *points) scores of `term`, given points on each of its axes."""
        mesh = np.meshgrid(*grids, indexing="ij")
        axes = [self.axes[index] for index in term.axis_indices]
        bases = [axis.evaluate(points.ravel()) for axis, points in zip(axes, mesh, strict=True)]
        return _evaluate_term(term, bases).reshape(-1, *mesh[0].shape)


def _evaluate_term(term: AdditiveTerm, bases: list[SparseBasis]) -> Array:
    """Return the (outputs, rows) scores within the outer knots, given the basis of each axis."""
    if len(bases) == 1:
        return combine(term.coefficients, bases[0])
    output_count, _, second_size = term.coefficients.shape
    products = [
        (first_indices * second_size + second_indices, first_values * second_values)
        for first_indices, first_values in bases[0]
        for second_indices, second_values in bases[1]
    ]
    return combine(term.coefficients.reshape(output_count, -1), products)
