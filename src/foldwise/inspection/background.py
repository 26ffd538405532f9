"""The summary of the training rows that explanations compare a new row with."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from foldwise.data.column import Array
from foldwise.data.features import Documents, Features, as_dense
from foldwise.data.sampling import sample_rows
from foldwise.preprocessing.encoders import UNSEEN_CODE
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.preprocessing.ranges import select_sample_indices

_MAX_STRATUM_COUNT = 32
_MIN_STRATUM_SIZE, _MAX_STRATUM_SIZE = 5, 64  # in sampled rows; a mean of fewer would reveal them


@dataclass(frozen=True, eq=False)
class Background:
    """Synthetic rows. Each feature is cut into equal strata by rank, and a row has one of each.

    The strata are arranged like the ranks of a few training rows, which keeps the dependence
    between the columns without any of those rows' values.
    """

    numbers: Array  # (rows, numeric features) the mean of each stratum
    level_strata: Array  # (rows, categorical features) the index of each stratum, in code order

    @classmethod
    def fit(cls, features: Features, preprocessor: Preprocessor) -> Self:
        """`features` has all training rows, or the sample of a partitioned table."""
        rows = sample_rows(features.row_count)
        stratum_count = min(_MAX_STRATUM_COUNT, len(rows) // _MIN_STRATUM_SIZE)
        if stratum_count < 2:
            return cls.from_encoders(preprocessor)
        stratum_size = min(_MAX_STRATUM_SIZE, len(rows) // stratum_count)
        sample = features.take(rows[select_sample_indices(len(rows), stratum_count * stratum_size)])
        numbers = np.array(as_dense(sample.numbers).T, order="C")
        anchors = select_sample_indices(sample.row_count, stratum_count)
        number_strata = _rank_rows(numbers.T[anchors])
        numbers.sort()
        strata = numbers.reshape(len(numbers), stratum_count, stratum_size)
        means = _match_means(strata.mean(axis=2, dtype=np.float64).T, preprocessor.fill_values)
        return cls(
            np.take_along_axis(means, number_strata, axis=0),
            _rank_rows(sample.codes[anchors]).astype(np.uint8),
        )

    @classmethod
    def from_encoders(cls, preprocessor: Preprocessor) -> Self:
        """Return one row of the training means, whose only stratum has all levels."""
        category_count = len(preprocessor.frequencies)
        return cls(preprocessor.fill_values[None], np.zeros((1, category_count), np.uint8))

    def expand(self, preprocessor: Preprocessor, *, splits_strata: bool) -> tuple[Features, Array]:
        """Return the rows, and their (rows,) weights, which sum to 1.

        A stratum may span several levels. `splits_strata` divides its row among them, which gives
        each level exactly its training frequency. Otherwise the row takes the middle one.
        """
        count = len(self.numbers)
        frequencies = preprocessor.frequencies
        # In units of strata, where each level of each feature ends and the next begins.
        boundaries = [count * np.cumsum(levels)[:-1] for levels in frequencies]
        pairs = list(zip(boundaries, self.level_strata.T, strict=True))
        # Row i is the interval from i to i + 1, and each boundary cuts the row of its stratum.
        cuts = [np.argsort(strata)[ends.astype(np.intp)] + ends % 1 for ends, strata in pairs]
        edges = np.unique(np.concatenate([np.arange(count + 1.0), *cuts * splits_strata]))
        rows, widths = edges[:-1].astype(np.intp), np.diff(edges)
        codes = np.full((len(rows), len(pairs)), UNSEEN_CODE, np.int32)
        if splits_strata or count > 1:  # a single row takes the average effect
            for index, (ends, strata) in enumerate(pairs):
                codes[:, index] = ends.searchsorted(strata[rows] + edges[:-1] % 1 + widths / 2)
        texts = tuple(
            Documents(scipy.sparse.csr_array((0, len(encoder.hashes))), np.full(len(rows), -1))
            for encoder in preprocessor.text_encoders
        )
        arrays = self.numbers[rows], codes, frequencies
        return Features(*arrays, None, texts, preprocessor.auxiliary_counts), widths / count


def _rank_rows(values: Array) -> Array:
    """Return the (rows, columns) ranks. Ties broken in row order would correlate the columns."""
    tie_breakers = np.random.RandomState(0).random_sample(values.shape)
    return np.lexsort((tie_breakers, values), axis=0).argsort(axis=0)


def _match_means(strata: Array, means: Array) -> Array:
    """Remove the sampling error from the means of the ascending (strata, features) `strata`.

    They are stretched from their nearer end, as a shift could make a positive feature negative.
    """
    lows, highs = strata[0], strata[-1]
    distances = strata - np.where(means - lows <= highs - means, lows, highs)
    distances[-1, lows == highs] = 1  # one stratum stands for the rare values that the sample lacks
    return strata + (means - strata.mean(axis=0)) * (distances / distances.mean(axis=0))
