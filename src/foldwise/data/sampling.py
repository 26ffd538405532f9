"""Representative row samples that depend only on the row indices."""

import numpy as np

from foldwise.data.column import Array

SAMPLE_ROWS = 65_536
_SAMPLE_CELLS = 1 << 23
_MIN_SAMPLE_ROWS = 2048
RUN_LENGTH = 128
_MIN_RUN_ROWS, _MAX_RUN_ROWS, _RUN_CELLS = 4096, 32_768, 1 << 20


def sample_rows(row_count: int, width: int = 1) -> Array:
    """Return ascending indices: all rows, or one random row from each of many equal ranges."""
    size = min(SAMPLE_ROWS, max(_MIN_SAMPLE_ROWS, _SAMPLE_CELLS // width))
    if row_count <= size:
        return np.arange(row_count)
    edges = np.arange(size + 1) * row_count // size
    # Unlike Generator's, RandomState's stream is the same in every version of NumPy.
    return np.random.RandomState(0).randint(edges[:-1], edges[1:], dtype=np.int64)


def sample_runs(row_count: int, column_count: int) -> Array:
    """Return ascending indices: all rows, or runs of RUN_LENGTH rows from equal intervals.

    Related rows are often adjacent, and a sample of single rows would never hold two of them.
    """
    size = min(_MAX_RUN_ROWS, max(_MIN_RUN_ROWS, _RUN_CELLS // column_count))
    if row_count <= size:
        return np.arange(row_count)
    run_count = size // RUN_LENGTH
    edges = np.arange(run_count + 1) * row_count // run_count
    starts = np.random.RandomState(0).randint(edges[:-1], edges[1:] - RUN_LENGTH + 1)
    return (starts[:, None] + np.arange(RUN_LENGTH)).ravel()
