"""Whether rows that are equal in every column are copies, or are equal by chance."""

from collections.abc import Sequence

import numpy as np

from foldwise.data.column import Array
from foldwise.data.hashing import hash_rows, splitmix64
from foldwise.data.sampling import sample_runs

MIN_COPY_FRACTION = 0.01  # fewer copies change a loss by less than this fraction
MIN_DISTINCT_ROWS, MIN_DISTINCT_ROWS_PER_CLASS = 15, 5
_SCREEN_COLUMN_COUNTS = 2, 8
_MAX_NEIGHBOR_COLUMNS = 32


def has_copies(
    columns: Sequence[Array], class_count: int = 0, sampled_fraction: float = 1.0
) -> bool:
    """Return True if rows repeat beyond chance in the (rows,) `columns`.

    `sampled_fraction` is the fraction of the table that they hold.

    Coarse columns repeat rows by chance. So either the numbers of repeats must be impossible for
    independent rows, or copies must be over twice as many as independent columns would give, with
    enough of them isolated: chance repeats lie where rows are dense, so some other row differs
    from them in just one coarse column.
    """
    indices = sample_runs(len(columns[0]), len(columns))
    row_count, sampled_fraction = len(indices), sampled_fraction * len(indices) / len(columns[0])
    rows = slice(None) if row_count == len(columns[0]) else indices

    def hash_sample(subset: Sequence[Array]) -> Array:
        return hash_rows([column[rows] for column in subset])

    # Unless a copy is adjacent, it is in the sample only with the probability `sampled_fraction`.
    min_count = max(2, MIN_COPY_FRACTION * sampled_fraction * row_count)
    for column_count in _SCREEN_COLUMN_COUNTS:  # most tables are cleared by a column or two
        subset = columns[:: -(-len(columns) // column_count)]
        if count_repeats(hash_sample(subset)) < min_count:
            return False

    multipliers = splitmix64(np.arange(1, len(columns) + 1, dtype=np.uint64)) | np.uint64(1)
    # A row's hash is the sum of its cells' hashes, so one cell can be taken out again.
    cells = np.array([hash_sample([column]) for column in columns]) * multipliers[:, None]
    hashes = cells.sum(axis=0)
    repeat_count = count_repeats(hashes)
    # With a row or two for each class, the table is a lookup, and no class could be held out.
    min_distinct = max(MIN_DISTINCT_ROWS, MIN_DISTINCT_ROWS_PER_CLASS * class_count)
    if repeat_count < min_count or row_count - repeat_count < min_distinct:
        return False
    if _has_impossible_multiplicity(np.unique(hashes, return_counts=True)[1]):
        return True
    # Rotations of one random order decorrelate the columns as well as separate shuffles would.
    order = np.random.default_rng(0).permutation(row_count)
    shuffled = sum(np.roll(column[order], shift) for shift, column in enumerate(cells))
    if repeat_count <= 2 * count_repeats(np.asarray(shuffled)) + 1:
        return False
    min_isolated = min(max(2, MIN_COPY_FRACTION * row_count), 0.9 * repeat_count)
    return _count_isolated_repeats(cells, hashes) >= min_isolated


def count_repeats(hashes: Array) -> int:
    """Return the number of entries less the number of distinct ones."""
    ordered = np.sort(hashes)
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def _has_impossible_multiplicity(counts: Array) -> bool:
    """Whether more rows occur exactly k times than any distribution allows, for some k ≥ 2.

    For independent rows, the number Nₖ that occur k times follows a mixture of Poisson
    distributions, so k·Nₖ² ≤ (k + 1)·Nₖ₋₁·Nₖ₊₁ by the Cauchy-Schwarz inequality.
    """
    frequencies = np.append(np.bincount(counts), 0)
    lower = np.maximum(frequencies - 3 * np.sqrt(frequencies), 0)
    upper = frequencies + 2 * np.sqrt(frequencies) + 2
    k = np.arange(2, len(frequencies) - 1)
    return bool((k * lower[k] ** 2 > (k + 1) * upper[k - 1] * upper[k + 1]).any())


def _count_isolated_repeats(cells: Array, hashes: Array) -> int:
    distinct, first, counts = np.unique(hashes, return_index=True, return_counts=True)
    is_isolated = counts > 1
    for column in cells[:: -(-len(cells) // _MAX_NEIGHBOR_COLUMNS)]:
        if count_repeats(column[first]) < len(first) / 2:  # too fine to be equal by chance
            continue
        remainders = distinct - column[first]
        ordered = np.sort(remainders)
        is_isolated[is_isolated] = ~np.isin(
            remainders[is_isolated], ordered[1:][ordered[1:] == ordered[:-1]]
        )
    return int((counts[is_isolated] - 1).sum())
