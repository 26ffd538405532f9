"""Statistics that detect target leakage and heavy-tailed losses."""

import numpy as np

from foldwise.metrics.interval import Floats

# With fewer expected changes of the target, some unrelated column would get a high score.
MIN_CHANGE_COUNT = 8
MAX_TAIL_ROW_COUNT = 10
MIN_ROWS_FOR_TAIL = 50  # in a smaller sample, one row often has a large fraction of the loss


def compute_scaled_xi(columns: list[Floats], target: Floats, *, classes: bool) -> Floats:
    """Return (columns,) scores: 1 if `target` is a function of the column, near 0 if independent.

    This is Chatterjee's ξ: the total variation of the target's rank (or, with `classes`, the number
    of class changes) along the column's order. It is scaled between the values for a random order
    and for the target's own order. The (rows,) arrays must be shuffled, which breaks ties.
    """
    row_count = len(target)
    _, inverse, counts = np.unique(target, return_inverse=True, return_counts=True)
    ranks = (counts.cumsum() - (counts - 1) / 2)[inverse]  # ties get their mean rank
    expected_changes = row_count - (counts**2).sum() / row_count
    if expected_changes - (len(counts) - 1 if classes else 0) < MIN_CHANGE_COUNT:
        return np.zeros(len(columns))

    def compute_variation(sort_keys: Floats) -> float:
        steps = abs(np.diff(ranks[np.argsort(sort_keys, kind="stable")]))
        return float(np.count_nonzero(steps) if classes else steps.sum())

    # Σ|rᵢ − rⱼ| / N over all pairs, from the sorted ranks.
    expected_variation = 2 * np.sort(ranks) @ (2 * np.arange(row_count) - row_count + 1) / row_count
    expected = expected_changes if classes else expected_variation
    variations = np.array([compute_variation(column) for column in columns])
    return (expected - variations) / (expected - compute_variation(target))


def compute_tail_fraction(losses: Floats) -> tuple[int, float]:
    """Return the count of the largest 1% of `losses` (1 to 10), and their fraction of the total."""
    tail_count = min(max(len(losses) // 100, 1), MAX_TAIL_ROW_COUNT)
    if len(losses) < MIN_ROWS_FOR_TAIL or losses.sum() == 0:
        return tail_count, 0.0
    return tail_count, float(np.partition(losses, -tail_count)[-tail_count:].sum() / losses.sum())
