"""The n-grams of the text columns as sparse columns of the design matrix."""

import operator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Self

import numpy as np
import scipy

from foldwise.data.column import Array
from foldwise.data.features import Features
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.preprocessing.score_components import FunctionComponent, ScoreComponent
from foldwise.preprocessing.terms.base import Term, TermOptions


@dataclass(frozen=True, eq=False)
class TextTerm(Term):
    """One column of TF-IDF weights for each n-gram of each text column. It is a design's last term.

    Attributes
    ----------
    means : tuple of ndarray of shape (n-grams,)
        Each text column's mean training vector, which explanations compare a text with.
    mean_row_nonzeros : int
        The mean number of n-grams in a training row.
    """

    means: tuple[Array, ...]
    mean_row_nonzeros: int

    @classmethod
    def fit(cls, features: Features, weights: Array | None, options: TermOptions) -> Self | None:
        if not features.texts:
            return None
        means, nonzero_count = [], 0
        for matrix, indices in features.texts:
            counts = np.bincount(indices, minlength=matrix.shape[0])
            means.append((counts @ matrix / features.row_count).astype(np.float32))
            nonzero_count += int(counts @ np.diff(matrix.indptr))
        return cls(tuple(means), nonzero_count // features.row_count)

    @property
    def column_count(self) -> int:
        return self._bounds[-1]

    @property
    def max_row_nonzeros(self) -> int:
        """The mean, as it only estimates costs: this term does not use `write_nonzeros`."""
        return self.mean_row_nonzeros

    @property
    def is_standardized(self) -> Array:
        """IDF has weighted the rare n-grams already. Unit variance would let them fit noise."""
        return np.zeros(self.column_count, bool)

    def expand(self, numbers: Array, codes: Array) -> list[Array]:
        raise NotImplementedError("N-grams are in Features.texts, which cannot be traced.")

    def get_names(self, preprocessor: Preprocessor) -> list[str]:
        return [preprocessor.names[index] for (index,) in self.get_sources(preprocessor)]

    def get_sources(self, preprocessor: Preprocessor) -> list[tuple[int, ...]]:
        pairs = zip(preprocessor.text_sources, self.means, strict=True)
        return [sources for index, means in pairs for sources in [(index,)] * len(means)]

    def expand_columns(self, features: Features, indices: Array, rows: Array | None) -> Array:
        matrix = self.expand_sparse(features if rows is None else features.take(rows))
        return matrix[:, indices].T.toarray().astype(np.float64)

    def expand_sparse(self, features: Features) -> scipy.sparse.csr_array:
        """No row may be the average text."""
        return scipy.sparse.hstack([matrix[indices] for matrix, indices in features.texts], "csr")

    def compute_scores(self, features: Features, coefficients: Array) -> Array:
        indices = range(len(self.means))
        return reduce(
            operator.iadd, (self._compute_effects(i, coefficients, features) for i in indices)
        )

    def split_scores(self, coefficients: Array, preprocessor: Preprocessor) -> list[ScoreComponent]:
        return [
            FunctionComponent((source,), partial(self._compute_effects, index, coefficients))
            for index, source in enumerate(preprocessor.text_sources)
        ]

    def _compute_effects(self, index: int, coefficients: Array, features: Features) -> Array:
        slopes = coefficients[:, self._bounds[index] : self._bounds[index + 1]]
        matrix, indices = features.texts[index]
        # Index −1 selects the last column of the table.
        table = np.vstack([matrix @ slopes.T, slopes @ self.means[index]]).T
        return table.take(indices, axis=1)

    @cached_property
    def _bounds(self) -> list[int]:
        """The index of each text column's first n-gram, followed by `column_count`."""
        return np.cumsum([0, *map(len, self.means)]).tolist()
