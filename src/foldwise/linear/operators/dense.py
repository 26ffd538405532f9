"""The operator for a small dense design matrix."""

import numpy as np

from foldwise.compute import Array, Backend
from foldwise.data.features import take_rows
from foldwise.linear.operators import block_functions
from foldwise.linear.operators.base import DesignOperator, Shapes
from foldwise.linear.operators.block_functions import (
    Arrays,
    BlockFunction,
    add_arrays,
    call_eagerly,
)
from foldwise.linear.problem import Problem

_MIN_SHARDED_CELLS = 1 << 20  # from which two threads share a pass


class DenseOperator(DesignOperator):
    """It uses NumPy directly, as tracing would take longer than the fit."""

    name = "dense"

    def __init__(self, problem: Problem, backend: Backend) -> None:
        super().__init__(problem, backend)
        self._terms = problem.design.to_dense(problem.features)
        self.cell_count = self._terms.size

    def _sum_all_rows(self, function: BlockFunction, shapes: Shapes, constants: Arrays) -> Arrays:
        family, arrays = self.problem.family, (self._terms, *self.problem.row_arrays)
        if self.cell_count < _MIN_SHARDED_CELLS:
            return call_eagerly(function, family, *arrays, *constants)

        def sum_shard(shard: tuple[Array, ...]) -> Arrays:
            return call_eagerly(function, family, *shard, *constants)

        shards = zip(*(np.array_split(array, 2, axis=1) for array in arrays), strict=True)
        return add_arrays(*self.backend.thread_pool.map(sum_shard, list(shards)))

    def _sum_rows(
        self,
        function: BlockFunction,
        shapes: Shapes,
        rows: Array,
        weights: Array,
        constants: Arrays,
    ) -> Arrays:
        return self._call_on_rows(function, rows, weights, *constants)

    def _map_rows(
        self, function: BlockFunction, width: int, rows: Array, per_row: Arrays, constants: Arrays
    ) -> Array:
        return self._call_on_rows(function, rows, *per_row, *constants)[0]

    def _get_moments_function(self, weights: Array) -> BlockFunction:
        if (weights == 1).all():  # which saves a weighted copy of the terms
            return block_functions.sum_unweighted_moments
        return block_functions.sum_moments

    def _call_on_rows(self, function: BlockFunction, rows: Array, *arguments: Array) -> Arrays:
        terms, target = self._terms, self.problem.centered_target
        if len(rows) != terms.shape[1] or not (rows[1:] > rows[:-1]).all():
            terms, target = take_rows(terms.T, rows).T, target.take(rows, axis=1)
        return call_eagerly(function, self.problem.family, terms, target, *arguments)
