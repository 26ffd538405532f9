"""The operator for a sparse design matrix."""

from collections.abc import Callable
from functools import lru_cache, partial, reduce
from itertools import pairwise

import numpy as np

from foldwise.compute import Array, Backend
from foldwise.linear.operators import block_functions
from foldwise.linear.operators.base import DesignOperator, Shapes
from foldwise.linear.operators.block_functions import (
    Arrays,
    BlockFunction,
    add_arrays,
    call_eagerly,
)
from foldwise.linear.problem import Problem
from foldwise.losses import Family

_MIN_SHARD_CELLS, _MAX_SHARD_COUNT = 100_000, 8
_MIN_CELLS_PER_SUM = 32  # each shard has its own accumulators, which must be small relative to it
_MIN_BLOCK_ROWS, _BLOCK_SCORES = 1024, 1 << 17
_SCAN_STEP_ROWS = 256
_ROW_GRADIENT_FUNCTIONS = block_functions.sum_loss_and_gradient, block_functions.sum_null_model


class SparseOperator(DesignOperator):
    """Threads process shards of the rows of a CSR matrix, or of category codes."""

    name = "sparse"
    is_sparse = True

    def __init__(self, problem: Problem, backend: Backend) -> None:
        # Both import Numba.
        from foldwise.linear.operators.categorical_matrix import CategoricalTerms
        from foldwise.linear.operators.sparse_matrix import SparseTerms

        super().__init__(problem, backend)
        design, features = problem.design, problem.features
        self._terms: SparseTerms
        if terms := CategoricalTerms.from_design(design, features):
            self._terms, cell_count = terms, features.row_count * design.max_row_nonzeros
        else:
            matrix = design.to_sparse(features)
            self._terms, cell_count = SparseTerms.from_csr(matrix), matrix.nnz
        self.cell_count = max(1, cell_count)

    def _sum_all_rows(self, function: BlockFunction, shapes: Shapes, constants: Arrays) -> Arrays:
        problem = self.problem
        is_large = self._is_compiled(problem.features.row_count, shapes[0][0])
        if is_large and function in _ROW_GRADIENT_FUNCTIONS:
            function = partial(function, row_function=self._scan_row_gradients)

        def sum_block(block: slice) -> Arrays:
            row_arrays = [array[:, block] for array in problem.row_arrays]
            terms = self._terms.select_rows(block)
            return call_eagerly(function, problem.family, terms, *row_arrays, *constants)

        return self._sum_blocks(
            sum_block, problem.features.row_count, shapes[0][0], self._term_count
        )

    def _sum_rows(
        self,
        function: BlockFunction,
        shapes: Shapes,
        rows: Array,
        weights: Array,
        constants: Arrays,
    ) -> Arrays:
        def sum_block(block: slice) -> Arrays:
            return self._call_on_rows(function, rows[block], weights[block], *constants)

        if constants:  # a transform, whose dense scores replace the terms
            return self._sum_blocks(sum_block, len(rows), len(constants[0]), 0)
        return self._sum_blocks(sum_block, len(rows), 1, np.prod(shapes[0]).item() // 8)

    def _map_rows(
        self, function: BlockFunction, width: int, rows: Array, per_row: Arrays, constants: Arrays
    ) -> Array:
        def map_shard(shard: slice) -> Array:
            arrays = [array[shard] for array in per_row]
            return self._call_on_rows(function, rows[shard], *arrays, *constants)[0]

        shards = _split_range(len(rows), self._count_shards(len(rows), 0))
        results = self.backend.thread_pool.map(map_shard, shards)
        return np.hstack(results) if len(results) > 1 else results[0]

    def _is_compiled(self, row_count: int, width: int) -> bool:
        return row_count * width >= self.problem.options.sparse_compile_threshold

    def _scan_row_gradients(self, family: Family, scores: Array, *arrays: Array) -> Arrays:
        """Run `compute_row_gradients` compiled. In NumPy it takes most of a sparse pass."""
        (fit_count, output_count, _), row_count = arrays[3].shape, scores.shape[-1]
        if row_count % _SCAN_STEP_ROWS:
            return block_functions.compute_row_gradients(family, scores, *arrays)
        gradients = np.empty((fit_count, output_count, row_count))
        sums = [np.zeros((1, fit_count, width)) for width in (output_count, 1, 1)]
        row_arrays = (np.ascontiguousarray(array) for array in arrays[:3])
        *feeds, output = map(_split_into_steps, (scores, *row_arrays, gradients))
        fixed = [array.copy()[None] for array in arrays[3:]]
        step = _get_row_gradient_step(family, row_count)
        self.backend.scan(step, state=sums, feeds=feeds, fixed=fixed, outputs=[output])
        return gradients, *(total[0] for total in sums)

    def _call_on_rows(self, function: BlockFunction, rows: Array, *arguments: Array) -> Arrays:
        terms, target = self._terms.select_rows(rows), self.problem.centered_target.take(rows, 1)
        return call_eagerly(function, self.problem.family, terms, target, *arguments)

    def _sum_blocks(
        self, sum_block: Callable[[slice], Arrays], row_count: int, width: int, sum_count: int
    ) -> Arrays:
        """Add up `sum_block`, which allocates `width` numbers per row and `sum_count` sums."""
        amortized_rows = 4 * row_count * sum_count // self.cell_count
        max_rows = max(_MIN_BLOCK_ROWS, _BLOCK_SCORES // max(1, width), amortized_rows)
        shard_count = self._count_shards(row_count, sum_count)
        shard_rows = -(-row_count // shard_count)
        block_rows = max(1, -(-shard_rows // (1 + shard_rows // max_rows)))
        if self._is_compiled(row_count, width):  # blocks of one length share a program
            block_rows = max(_SCAN_STEP_ROWS, block_rows - block_rows % _SCAN_STEP_ROWS)
        starts = range(0, max(1, row_count), block_rows)
        blocks = [slice(start, start + block_rows) for start in starts]

        def sum_shard(shard: slice) -> Arrays:
            return reduce(add_arrays, map(sum_block, blocks[shard]))

        shards = _split_range(len(blocks), shard_count)
        return reduce(add_arrays, self.backend.thread_pool.map(sum_shard, shards))

    def _count_shards(self, row_count: int, sum_count: int) -> int:
        """It follows from the shape alone, so that the sums do not depend on the thread count."""
        cells = self.cell_count * row_count // self.problem.features.row_count
        min_cells = max(_MIN_SHARD_CELLS, _MIN_CELLS_PER_SUM * sum_count)
        count = min(_MAX_SHARD_COUNT, cells // min_cells) // 2 * 2
        count = count or 2 * (cells > max(2 * _MIN_SHARD_CELLS, 8 * sum_count))
        return max(1, min(row_count, count))


def _split_range(length: int, count: int) -> list[slice]:
    """Return at most `count` slices of nearly equal lengths, and at least one."""
    count = max(1, min(length, count))
    return [slice(*ends) for ends in pairwise(length * i // count for i in range(count + 1))]


def _split_into_steps(array: Array) -> Array:
    """Return a (1, steps, ..., step rows) view of a (..., rows) array."""
    steps = array.reshape(*array.shape[:-1], -1, _SCAN_STEP_ROWS)
    return steps.transpose(-2, *range(array.ndim - 1), -1)[None]


@lru_cache(maxsize=8)
def _get_row_gradient_step(family: Family, row_count: int) -> BlockFunction:
    """Return one scan step per block length, so that evicting it frees its programs."""

    def accumulate(*arrays: Array) -> Arrays:
        gradients, *sums = block_functions.compute_row_gradients(family, *arrays[3:])
        return *add_arrays(arrays[:3], sums), gradients

    return accumulate
