"""The operator for large dense data: the back end traces each block function and compiles it."""

from functools import lru_cache, partial, reduce
from math import prod

import numpy as np

from foldwise.compute import Array, Backend
from foldwise.linear.operators.base import DesignOperator, Shapes
from foldwise.linear.operators.block_functions import (
    Arrays,
    BlockFunction,
    add_arrays,
    call_eagerly,
)
from foldwise.linear.problem import Problem
from foldwise.preprocessing.design import Design

# Up to these sizes NumPy is faster than a new trace.
_MAX_EAGER_REMAINDER_ROWS, _MAX_EAGER_CELLS = 512, 1 << 19
_MAX_EAGER_ROWS_PER_TERM, _MAX_EAGER_BLOCK_ROWS = 8, 2048
_MAX_CACHED_TERMS = 256  # a compiled program has scratch memory of order terms²

type _StepCache = dict[BlockFunction, BlockFunction]


@lru_cache(maxsize=4)
def _get_shared_step_cache(*key: object) -> _StepCache:
    """Return the scan steps of operators with this key, which keep their programs alive.

    Tracing takes milliseconds per step: a third of a refit on 20,000 rows, and it would recur for
    every partition in every pass over a partitioned dataset.
    """
    return {}


class CompiledOperator(DesignOperator):
    """It reads the caller's array in place, and expands the terms one block at a time.

    The back end caches a program by the identity of its step, so each block function is wrapped
    once. A step must not refer to the operator, or the cache would keep the data alive.
    """

    name = "compiled"

    def __init__(self, problem: Problem, backend: Backend) -> None:
        super().__init__(problem, backend)
        self.cell_count = problem.features.row_count * self._term_count
        numbers, codes = problem.features.numbers, np.asfortranarray(problem.features.codes)
        is_row_major = abs(numbers.strides[0]) > abs(numbers.strides[1])
        self._gather_rows = partial(_gather_rows, problem.design, is_row_major)
        self._host_arrays = (numbers, codes, *(array.T for array in problem.row_arrays))
        self._device_arrays = [backend.upload_array(array) for array in self._host_arrays]
        self._gather_steps: _StepCache = {}
        self._all_rows_steps = self._gather_steps
        if problem.dataset_id:  # a gather's program depends on the partition's row count
            self._all_rows_steps = _get_shared_step_cache(problem.dataset_id)
        elif problem.design.is_identity and self._term_count <= _MAX_CACHED_TERMS:
            key = problem.family, numbers.shape, is_row_major, problem.fit_count
            self._all_rows_steps = self._gather_steps = _get_shared_step_cache(*key)

    def _sum_all_rows(self, function: BlockFunction, shapes: Shapes, constants: Arrays) -> Arrays:
        family, expand, backend = self.problem.family, self.problem.design.expand, self.backend

        def accumulate(*arrays: Array) -> Arrays:
            sums, (numbers, codes, *others) = arrays[: len(shapes)], arrays[len(shapes) :]
            return add_arrays(sums, function(family, expand(numbers, codes), *others))

        step = self._all_rows_steps.setdefault(function, accumulate)
        totals, fixed = [np.zeros(shape) for shape in shapes], self._upload_constants(constants)
        start, row_count = 0, self.problem.features.row_count
        while start < row_count:
            if start and row_count - start <= _MAX_EAGER_REMAINDER_ROWS:
                remainder = [array[start:].T for array in self._host_arrays]
                return call_eagerly(accumulate, *totals, *remainder, *constants)
            width = self._term_count + shapes[0][0]
            layout = backend.partition_rows(row_count - start, width, totals[0].size)
            feeds = [
                array[start : start + prod(layout)].reshape(*layout, array.shape[1]).mT
                for array in self._device_arrays
            ]
            state = [backend.allocate_zeros((layout[0], *shape), np.float64) for shape in shapes]
            backend.scan(step, state=state, feeds=feeds, fixed=fixed)
            for total, shard_sums in zip(totals, state, strict=True):
                total += backend.download_array(shard_sums.sum(0))
            start += prod(layout)
        return totals

    def _sum_rows(
        self,
        function: BlockFunction,
        shapes: Shapes,
        rows: Array,
        weights: Array,
        constants: Arrays,
    ) -> Arrays:
        family, gather_rows, backend = self.problem.family, self._gather_rows, self.backend
        is_wide = self._term_count > max(_MAX_CACHED_TERMS, len(rows) / _MAX_EAGER_ROWS_PER_TERM)
        if is_wide and self.problem.is_on_cpu:
            return self._sum_rows_eagerly(function, shapes, rows, weights, constants)

        def accumulate(*arrays: Array) -> Arrays:
            rows, weights, numbers, codes, target, *constants = arrays[len(shapes) :]
            terms, target = gather_rows(rows, numbers, codes, target)
            increments = function(family, terms, target, weights, *constants)
            return add_arrays(arrays[: len(shapes)], increments)

        step = self._gather_steps.setdefault(function, accumulate)
        feeds = self._upload_padded_feeds([rows, weights], prod(shapes[0]))
        state = [backend.allocate_zeros((len(feeds[0]), *shape), np.float64) for shape in shapes]
        backend.scan(step, state=state, feeds=feeds, fixed=self._list_gather_inputs(constants))
        return [backend.download_array(shard_sums.sum(0)) for shard_sums in state]

    def _map_rows(
        self, function: BlockFunction, width: int, rows: Array, per_row: Arrays, constants: Arrays
    ) -> Array:
        problem, gather_rows, backend = self.problem, self._gather_rows, self.backend
        family, feed_count = problem.family, len(per_row)
        if problem.is_on_cpu and len(rows) * self._term_count <= _MAX_EAGER_CELLS:
            return self._call_on_rows(function, rows, *per_row, *constants)[0]

        def map_block(rows: Array, *arrays: Array) -> Arrays:
            numbers, codes, target, *constants = arrays[feed_count:]
            terms, target = gather_rows(rows, numbers, codes, target)
            return function(family, terms, target, *arrays[:feed_count], *constants)

        step = self._gather_steps.setdefault(function, map_block)
        feeds = self._upload_padded_feeds([rows, *per_row], 1)
        shard_count, step_count, block_rows = feeds[0].shape
        result = backend.allocate_zeros((shard_count, step_count, width, block_rows), np.float64)
        backend.scan(step, feeds=feeds, fixed=self._list_gather_inputs(constants), outputs=[result])
        return np.moveaxis(backend.download_array(result), 2, 0).reshape(width, -1)[:, : len(rows)]

    def _sum_rows_eagerly(
        self,
        function: BlockFunction,
        shapes: Shapes,
        rows: Array,
        weights: Array,
        constants: Arrays,
    ) -> Arrays:
        """For a large Gram matrix of few rows, long unpadded BLAS calls are 10 to 30% faster."""

        def sum_shard(shard: Array) -> Arrays:
            blocks = np.array_split(shard, 1 + len(shard) // _MAX_EAGER_BLOCK_ROWS)
            sums = (self._call_on_rows(function, rows[b], weights[b], *constants) for b in blocks)
            return reduce(add_arrays, sums)

        shard_count = self.backend.partition_rows(len(rows), self._term_count, prod(shapes[0]))[0]
        shards = np.array_split(np.arange(len(rows)), max(2, shard_count))
        return reduce(add_arrays, self.backend.thread_pool.map(sum_shard, shards))

    def _call_on_rows(self, function: BlockFunction, rows: Array, *arguments: Array) -> Arrays:
        problem = self.problem
        terms = problem.design.to_dense(problem.features.take(rows))
        target = problem.centered_target.take(rows, axis=1)
        return call_eagerly(function, problem.family, terms, target, *arguments)

    def _upload_padded_feeds(self, arrays: Arrays, sum_count: int) -> list[Array]:
        """Return (shards, steps, block rows) feeds, zero-padded so that one program serves all."""
        row_count, width = len(arrays[0]), self._term_count + self.problem.family.output_count
        # A Gram matrix gains more from blocks twice as long than it loses in cache misses.
        block_width = width // 2 if sum_count > width else width
        block_rows = self.backend.partition_rows(
            self.problem.features.row_count, block_width, sum_count
        )[2]
        shard_count = self.backend.partition_rows(row_count, width, sum_count)[0]
        step_count = max(1, -(-row_count // (shard_count * block_rows)))
        shape = shard_count, step_count, block_rows
        feeds = [np.zeros(prod(shape), array.dtype) for array in arrays]
        for feed, array in zip(feeds, arrays, strict=True):
            feed[:row_count] = array
        return [self.backend.upload_array(feed.reshape(shape)) for feed in feeds]

    def _upload_constants(self, arrays: Arrays) -> list[Array]:
        return [self.backend.upload_array(np.ascontiguousarray(array))[None] for array in arrays]

    def _list_gather_inputs(self, constants: Arrays) -> list[Array]:
        """Return the numbers, codes and target of all rows, followed by `constants`."""
        return [array[None] for array in self._device_arrays[:3]] + self._upload_constants(
            constants
        )


def _gather_rows(
    design: Design, is_row_major: bool, rows: Array, numbers: Array, codes: Array, target: Array
) -> tuple[Array, Array]:
    """Return the terms and the target of `rows`, reading `numbers` in memory order."""
    numbers = np.take(numbers, rows, axis=0).T if is_row_major else np.take(numbers.T, rows, axis=1)
    return design.expand(numbers, np.take(codes.T, rows, axis=1)), np.take(target.T, rows, axis=1)
