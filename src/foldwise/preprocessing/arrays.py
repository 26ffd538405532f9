"""Column statistics of NumPy arrays, and their conversion to tables."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from foldwise.data.column import Array
from foldwise.data.inference.column_types import infer_columns
from foldwise.data.inference.options import ExpectedColumn, ParseOptions
from foldwise.data.inference.placeholders import mask_placeholders
from foldwise.data.inference.raw_columns import convert_array
from foldwise.data.partitioned_table import PartitionedTable
from foldwise.data.table import Table
from foldwise.errors import FoldwiseError
from foldwise.parallel.threads import ThreadPool

_TARGET_ROW_LENGTH, _MAX_SMALL_CELLS = 512, 1 << 13
_SHARD_CELLS = 1 << 20  # of one task of a thread
_CHUNK_CELLS, _MIN_CHUNK_ROWS = 1 << 16, 128  # a chunk stays in the cache for all three reductions


@lru_cache(maxsize=8)
def make_default_names(width: int) -> tuple[str, ...]:
    """Return x0, x1, ..., the names of the columns of an array."""
    return tuple(f"x{index}" for index in range(width))


@np.errstate(invalid="ignore", over="ignore")
def summarize_columns(numbers: Array, n_jobs: int | None = 1) -> tuple[Array, Array, Array]:
    """Return each column's mean, minimum and maximum in float64, in one pass over memory.

    A column with a NaN or an infinity has no finite mean. The result does not depend on `n_jobs`.
    """
    if (shard_count := min(numbers.size // _SHARD_CELLS, len(numbers) // _MIN_CHUNK_ROWS)) < 2:
        sums, lows, highs = _reduce_shard(numbers)
    else:
        with ThreadPool(n_jobs) as pool:
            results = np.array(pool.map(_reduce_shard, np.array_split(numbers, shard_count)))
        sums, lows, highs = results[:, 0].sum(0), results[:, 1].min(0), results[:, 2].max(0)
    return sums / max(len(numbers), 1), lows.astype(np.float64), highs.astype(np.float64)


@np.errstate(invalid="ignore", over="ignore")
def _reduce_shard(numbers: Array) -> tuple[Array, Array, Array]:
    row_count, width = numbers.shape
    # NumPy calls its inner loop once per row, so groups of short rows are reshaped into long ones.
    is_reshaped = (
        numbers.size > _MAX_SMALL_CELLS
        and numbers.flags.c_contiguous
        and width < _TARGET_ROW_LENGTH
    )
    group_size = _TARGET_ROW_LENGTH // width if is_reshaped else 1
    end = row_count - row_count % group_size
    reshaped = numbers[:end].reshape(end // group_size, group_size * width)
    step = max(_MIN_CHUNK_ROWS, _CHUNK_CELLS // max(1, group_size * width))
    sums, lows, highs = _reduce_rows(reshaped[:step])
    for start in range(step, len(reshaped), step):
        chunk_sums, chunk_lows, chunk_highs = _reduce_rows(reshaped[start : start + step])
        sums += chunk_sums
        lows, highs = np.minimum(lows, chunk_lows), np.maximum(highs, chunk_highs)
    if is_reshaped:
        sums, lows, highs = (
            function.reduce(np.concatenate([values.reshape(group_size, width), numbers[end:]]))
            for function, values in ((np.add, sums), (np.minimum, lows), (np.maximum, highs))
        )
    return sums, lows, highs


def _reduce_rows(chunk: Array) -> tuple[Array, Array, Array]:
    sums = np.einsum("ij->j", chunk, dtype=np.float64)
    return sums, chunk.min(axis=0, initial=np.inf), chunk.max(axis=0, initial=-np.inf)


def find_cells_outside(numbers: Array, lows: Array, highs: Array) -> tuple[Array, Array]:
    """Return the row and column indices of the cells outside their column's (width,) bounds."""
    width = numbers.shape[1]
    if numbers.size <= _MAX_SMALL_CELLS or not numbers.flags.c_contiguous:
        is_outside = (numbers < lows) | (numbers > highs)
        return np.divmod(np.flatnonzero(is_outside.T), max(1, len(numbers)))[::-1]
    # Comparing flat chunks with tiled bounds is several times faster than broadcasting short rows.
    lows, highs = (np.tile(bounds, 1 + _MAX_SMALL_CELLS // width) for bounds in (lows, highs))
    cells, indices = numbers.ravel(), []
    for start in range(0, len(cells), len(lows)):
        chunk = cells[start : start + len(lows)]
        is_outside = (chunk < lows[: len(chunk)]) | (chunk > highs[: len(chunk)])
        indices.append(start + is_outside.nonzero()[0])
    return np.divmod(np.concatenate(indices), width)


MASKED_ARRAY_REMEDY = (
    "For an array, pass np.ma.array(X), in which only the masked cells and NaN are missing."
)


def convert_array_to_table(
    array: Array, names: Sequence[str], expected: Mapping[str, ExpectedColumn] | None = None
) -> Table:
    """Return the typed table of a (rows, columns) array. `expected` gives the training types.

    A masked array, which must have NaN in its masked cells, has no placeholders.
    """
    pairs = zip(names, np.asarray(array).T, strict=True)
    cells = {name: convert_array(values, name) for name, values in pairs}
    options = ParseOptions(expected=expected)
    table = Table(infer_columns(cells, options), len(array))
    if isinstance(array, np.ma.MaskedArray):
        return table
    try:
        return mask_placeholders(PartitionedTable.from_table(table), options).sample
    except FoldwiseError as error:
        raise FoldwiseError(f"{error} {MASKED_ARRAY_REMEDY}") from None
