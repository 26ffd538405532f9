"""Ratios, products, sums and differences of two inputs, which no single split can express."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.data.column import Array

_BIN_COUNT = 16
_DENOMINATOR_FLOOR = 1e-6  # standard deviations
_MIN_HESSIAN = 1.0
_MIN_Z_SCORE = 2.0
_CHUNK_CELL_COUNT = 1 << 15  # keeps the intermediate arrays in the CPU cache


@dataclass(frozen=True, eq=False)
class PairInputs:
    """Each is (c₀·a + c₁·b + c₂·a·b) / (c₃·|b| + c₄), for two earlier inputs a and b."""

    operands: Array  # (2, pairs) the indices of a and b
    coefficients: Array  # (5, pairs)

    @classmethod
    def select(
        cls, inputs: Array, columns: Array, gradients: Array, hessians: Array, count: int
    ) -> Self:
        """Return up to `count` candidates whose quantile bins explain most of the `gradients`.

        The `columns` of `inputs` must not be constant, and the rows must be in random order.
        """
        candidates, row_count = cls._list_candidates(inputs, columns), len(hessians)
        starts = np.unique(np.arange(_BIN_COUNT) * row_count // _BIN_COUNT)

        def compute_gains(indices: Array) -> Array:
            order = np.argsort(candidates._take(indices).transform(inputs), axis=1)
            hessian, *sums = (
                np.add.reduceat(values.take(order), starts, axis=1)
                for values in (hessians, *gradients)
            )
            return (np.square(sums) / (hessian + _MIN_HESSIAN)).sum(axis=(0, 2))

        indices = np.arange(candidates.operands.shape[1])
        chunks = np.array_split(indices, 1 + len(indices) * row_count // _CHUNK_CELL_COUNT)
        gains = np.concatenate(list(map(compute_gains, chunks)))
        # For pure noise, a gain is this variance times a χ² variable.
        variance, degrees = (
            np.square(gradients).mean() / hessians.mean(),
            len(starts) * len(gradients),
        )
        threshold = variance * (degrees + _MIN_Z_SCORE * (2 * degrees) ** 0.5)
        best = np.argsort(-gains, kind="stable")[:count]
        return candidates._take(best[gains[best] > threshold])

    def _take(self, indices: Array) -> Self:
        return type(self)(self.operands[:, indices], self.coefficients[:, indices])

    @classmethod
    def _list_candidates(cls, inputs: Array, columns: Array) -> Self:
        pairs = np.array(np.triu_indices(len(columns), 1))
        std_a, std_b = inputs[columns].std(axis=1)[pairs]
        operations = [
            (1, 0, 0, 1, _DENOMINATOR_FLOOR * std_b),
            (0, 0, 1, 0, 1),
            (1, 1, 0, 0, 1),
            (1, -1, 0, 0, 1),
            (1 / std_a, 1 / std_b, 0, 0, 1),
            (1 / std_a, -1 / std_b, 0, 0, 1),
        ]
        coefficients = np.hstack([np.broadcast_arrays(*row, std_a)[:-1] for row in operations])
        return cls(np.tile(columns[pairs], len(operations)), coefficients)

    def transform(self, inputs: Array) -> Array:
        """Map (inputs, rows) to (pairs, rows). This is traceable."""
        a, b = (np.take(inputs, indices, axis=0) for indices in self.operands)
        c = self.coefficients[:, :, None]
        return (c[0] * a + (c[1] + c[2] * a) * b) / (c[3] * abs(b) + c[4])
