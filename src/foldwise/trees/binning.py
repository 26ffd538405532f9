"""The candidate thresholds of the splits.

XGBoost's own are training values, where a rounding error moves a row to the other side. These lie
halfway between two, and differ between folds, which smooths the average of the fold models.
"""

import numpy as np

from foldwise.data.column import Array

_MIN_RELATIVE_GAP = 1e-9  # of the interquartile range of the distinct values; less is rounding
_GAP_FRACTION = 0.501  # on a grid, the exact midpoint is a value too


def find_edges(values: Array, max_bins: int, phase: float) -> Array:
    """Return ascending edges near quantiles that are shifted by `phase` of a bin."""
    distinct, counts = np.unique(values, return_counts=True)
    spread = distinct[3 * len(distinct) // 4] - distinct[len(distinct) // 4]
    gaps = np.flatnonzero(np.diff(distinct) > _MIN_RELATIVE_GAP * spread)
    if len(gaps) >= max_bins:
        # A frequent value fills one bin, and leaves the other bins to the remaining rows.
        ranks = np.minimum(counts, len(values) / max_bins).cumsum()[gaps]
        quantiles = (np.arange(max_bins - 1) + phase) / (max_bins - 1)
        gaps = gaps[np.unique(np.searchsorted(ranks, quantiles * ranks[-1]))]
    return distinct[gaps] + _GAP_FRACTION * (distinct[gaps + 1] - distinct[gaps])


def assign_bins(inputs: Array, edges: list[Array]) -> Array:
    """Return the (rows, inputs) number of edges up to each of the (inputs, rows) `inputs`."""
    bins = np.empty(inputs.shape[::-1], np.float32)
    for index, values in enumerate(inputs):
        bins[:, index] = np.searchsorted(edges[index], values, side="right")
    return bins
