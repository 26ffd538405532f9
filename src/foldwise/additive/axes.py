"""The basis functions of one feature. Their evaluation is traceable."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldwise.data.column import Array

# For each basis function that can be nonzero in a row: its (rows,) index and value.
SparseBasis = list[tuple[Array, Array]]


@dataclass(frozen=True, eq=False)
class SplineAxis:
    """The quadratic B-splines of a numeric feature. They are constant beyond the outer knots.

    Their sum with coefficients c is monotone exactly if c is.
    """

    feature: int  # the index among the numeric features
    knots: Array  # (size − 1,) strictly increasing

    @property
    def size(self) -> int:
        """The number of basis functions."""
        return len(self.knots) + 1

    def select(self, numbers: Array, codes: Array) -> Array:
        """Return this feature's (rows,) values in (features, rows) `numbers`."""
        return numbers[self.feature].astype(np.float64, copy=False)

    def evaluate(self, values: Array) -> SparseBasis:
        values = np.minimum(np.maximum(values, self.knots[0]), self.knots[-1])
        interval = np.searchsorted(self.knots[1:-1], values, side="right")
        start, width, left, right = (take(table, interval) for table in self._intervals)
        position = (values - start) / width
        first, last = left * (1 - position) * (1 - position), right * position * position
        return [(interval, first), (interval + 1, 1 - first - last), (interval + 2, last)]

    @cached_property
    def _intervals(self) -> tuple[Array, ...]:
        """Each interval's start and width, and the factors of de Boor's recursion."""
        widths = np.diff(self.knots)
        padded = np.r_[0, widths, 0]
        left, right = widths / (padded[:-2] + widths), widths / (widths + padded[2:])
        return self.knots[:-1], widths, left, right


@dataclass(frozen=True, eq=False)
class LevelAxis:
    """The indicators of a categorical feature. The first is that of an unseen level."""

    feature: int  # the index among the categorical features
    size: int  # 1 + the number of levels

    def select(self, numbers: Array, codes: Array) -> Array:
        """Return this feature's (rows,) codes in (features, rows) `codes`."""
        return codes[self.feature]

    def evaluate(self, values: Array) -> SparseBasis:
        return [(values + 1, np.ones(1))]


Axis = SplineAxis | LevelAxis


def take(table: Array, indices: Array) -> Array:
    """Return table[..., indices], also if `indices` is a tracer."""
    return np.take(np.asarray(table, like=indices), indices, axis=table.ndim - 1)


def combine(coefficients: Array, basis: SparseBasis) -> Array:
    """Return the (..., rows) sum of `basis` with (..., size) `coefficients`."""
    first, *others = (take(coefficients, indices) * values for indices, values in basis)
    return sum(others, first)
