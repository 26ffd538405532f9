"""Traceable one-hot encoding, which linear models and networks share."""

from collections.abc import Sequence

import numpy as np

from foldwise.data.column import Array


class Indicators:
    """One indicator for each level of each categorical feature.

    Parameters
    ----------
    frequencies : sequence of ndarray of shape (levels,)
        The training frequencies of each feature's levels, which encode an unseen level (code −1).
    skipped : sequence of int
        The indices of the features that get no indicators.
    """

    def __init__(self, frequencies: Sequence[Array], skipped: Sequence[int] = ()) -> None:
        encoded = [index for index in range(len(frequencies)) if index not in skipped]
        level_counts = np.array([len(frequencies[index]) for index in encoded], np.intp)
        starts = np.repeat(np.cumsum(level_counts) - level_counts, level_counts)
        self._feature_indices = np.repeat(np.array(encoded, np.intp), level_counts)
        self._levels = (np.arange(len(starts)) - starts).astype(np.int32)[:, None]
        self._frequencies = np.concatenate([[], *(frequencies[i] for i in encoded)])[:, None]

    def __len__(self) -> int:
        return len(self._feature_indices)

    def expand(self, codes: Array) -> Array:
        """Return the (indicators, rows) float64 encoding of the (features, rows) `codes`."""
        repeated_codes = np.take(codes, self._feature_indices, axis=0)
        return np.where(repeated_codes < 0, self._frequencies, repeated_codes == self._levels)
