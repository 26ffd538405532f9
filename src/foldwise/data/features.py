"""The encoded features that a learner receives."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from foldwise.data.column import Array
from foldwise.errors import FoldwiseError

MAX_DENSE_CELLS = 500_000_000
HIGH_CARDINALITY = 256  # with more levels, a category must not be expanded to dense indicators


def is_sparse(numbers: Array) -> bool:
    return not isinstance(numbers, np.ndarray)


def as_dense(numbers: Any) -> Array:
    """Convert a sparse matrix to an array, or raise FoldwiseError if it is too large."""
    if not is_sparse(numbers):
        return numbers
    row_count, column_count = numbers.shape
    if row_count * column_count > MAX_DENSE_CELLS:
        raise FoldwiseError(
            f"This model needs X as a dense array, and {row_count:,} x {column_count:,} is over "
            f"the limit of {MAX_DENSE_CELLS:,} cells. Use fewer columns, or a linear model with "
            "degree=1."
        )
    return numbers.toarray()


def take_rows(matrix: Array, rows: Array | slice) -> Array:
    """Return `matrix[rows]`, through the faster `take` if `matrix` is contiguous."""
    if isinstance(rows, slice) or is_sparse(matrix) or rows.dtype == bool or not matrix.flags.forc:
        return matrix[rows]
    return matrix.take(rows, axis=0) if matrix.flags.c_contiguous else matrix.T.take(rows, axis=1).T


class Documents(NamedTuple):
    """The TF-IDF vectors of one text column."""

    matrix: Any  # (distinct texts, n-grams) scipy.sparse.csr_array
    indices: Array  # (row_count,) each row's text; −1 is the average training text

    def take(self, rows: Array | slice) -> "Documents":
        """A few rows keep only their own texts, so that they are as cheap to score and to send."""
        indices = self.indices[rows]
        if len(indices) >= self.matrix.shape[0]:
            return Documents(self.matrix, indices)
        used = np.unique(indices[indices >= 0])
        return Documents(self.matrix[used], np.where(indices < 0, -1, used.searchsorted(indices)))


@dataclass(frozen=True, eq=False)
class Features:
    """Numeric features and category codes. The arrays may be the caller's, so never modify them."""

    # (row_count, numeric_count) finite float32 or float64. An array in any memory order or, if
    # there are no codes, a scipy.sparse.csr_array without duplicate entries.
    numbers: Array
    codes: NDArray[np.int32]  # (row_count, category_count); −1 gets the average effect
    frequencies: tuple[NDArray[np.float64], ...]  # per category, each level's training frequency
    offset: Array | None = None  # (row_count,) added to every raw score
    texts: tuple[Documents, ...] = ()  # only linear models read them
    # The last so many numbers and codes are second encodings, which linear models omit: the
    # principal components of `texts`, and integer columns as categories.
    auxiliary_counts: tuple[int, int] = (0, 0)

    @classmethod
    def from_numbers(cls, numbers: Array) -> Self:
        return cls(numbers, np.empty((numbers.shape[0], 0), np.int32), ())

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return len(self.codes)

    def drop_auxiliary(self, *, keeps_numbers: bool = False) -> Self:
        """Return a view without the auxiliary features. The others keep their indices."""
        number_count, code_count = self.auxiliary_counts
        if not (number_count or code_count):
            return self
        kept_count = number_count * keeps_numbers
        code_stop = len(self.frequencies) - code_count
        return replace(
            self,
            numbers=self.numbers[:, : self.numbers.shape[1] - number_count + kept_count],
            codes=self.codes[:, :code_stop],
            frequencies=self.frequencies[:code_stop],
            auxiliary_counts=(kept_count, 0),
        )

    def to_dense(self) -> Self:
        return replace(self, numbers=as_dense(self.numbers)) if is_sparse(self.numbers) else self

    def take(self, rows: Array | slice) -> Self:
        return replace(
            self,
            numbers=take_rows(self.numbers, rows),
            codes=take_rows(self.codes, rows),
            offset=None if self.offset is None else self.offset[rows],
            texts=tuple(documents.take(rows) for documents in self.texts),
        )

    def add_offset(self, scores: Array) -> Array:
        """Return the (outputs, rows) `scores` of these rows plus their offset."""
        return scores if self.offset is None else scores + self.offset
