"""One pass of a traceable function over the rows of arrays, in blocks that stay in the cache."""

from collections.abc import Sequence

import numpy as np

from foldwise.compute.devices import open_backend
from foldwise.compute.tracing.trace import Step
from foldwise.compute.tracing.views import Array

_BLOCK_ELEMENTS = 1 << 16
_MIN_COMPILED_BLOCKS = 5  # which amortise tracing


def scan_row_blocks(
    step: Step,
    *,
    state: Sequence[Array] = (),
    feeds: Sequence[Array],
    outputs: Sequence[Array] = (),
    allows_compiling: bool = True,
) -> None:
    """Run `*state, *outputs[:, rows] = step(*state, *feeds[:, rows])` for each block of rows.

    Feeds and outputs are (columns, rows). Many blocks are compiled, and the rest run in NumPy.
    """
    row_count, width = feeds[0].shape[1], max(map(len, (*feeds, *outputs)))
    block_rows, compiled_rows = max(1, _BLOCK_ELEMENTS // max(1, width)), 0
    if allows_compiling and (block_count := row_count // block_rows) >= _MIN_COMPILED_BLOCKS:
        compiled_rows = block_count * block_rows

        def split_blocks(array: Array) -> Array:
            return array.T[:compiled_rows].reshape(1, block_count, block_rows, len(array)).mT

        with open_backend(n_jobs=1) as backend:
            backend.scan(
                step,
                state=[array[None] for array in state],
                feeds=[backend.upload_array(split_blocks(array)) for array in feeds],
                outputs=list(map(split_blocks, outputs)),
            )
    for start in range(compiled_rows, row_count, block_rows):
        rows = np.s_[:, start : start + block_rows]
        results = step(*state, *(array[rows] for array in feeds))
        for destination, result in zip([*state, *(a[rows] for a in outputs)], results, strict=True):
            destination[...] = result
