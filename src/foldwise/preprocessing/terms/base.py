"""The interface of one block of columns of the design matrix."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import scipy

from foldwise.data.column import Array
from foldwise.data.features import Features, as_dense
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.preprocessing.score_components import FunctionComponent, ScoreComponent

# A chunk of this many float64 cells stays in the CPU cache.
_CHUNK_CELLS = 1 << 16
_MIN_CHUNK_ROWS, _MAX_CHUNK_ROWS = 64, 4096


@dataclass(frozen=True)
class TermOptions:
    """The estimator's parameters that determine which terms a design has.

    Attributes
    ----------
    degree : int
        The highest total degree of the polynomial columns.
    clip : bool
        Whether polynomial factors are scaled and soft-clipped.
    intercept : bool
        Whether the model has an intercept. Without one, no term may shift its input.
    """

    degree: int = 1
    clip: bool = False
    intercept: bool = True


class Term(ABC):
    """A fitted map from features to a block of adjacent columns of the design matrix.

    A subclass implements the five abstract members. The others follow from `expand`, and are
    overridden only where the term's structure allows a faster or more exact result. A term
    reads the first features only: new rows may also have auxiliary ones that it was not fitted on.
    """

    @classmethod
    @abstractmethod
    def fit(cls, features: Features, weights: Array | None, options: TermOptions) -> Self | None:
        """Return the term fitted to the training rows, or None if it does not apply to them.

        `weights` has shape (rows,). All folds share the result, so it cannot depend on the target.
        """

    @property
    @abstractmethod
    def column_count(self) -> int:
        """The number of columns of the block."""

    @abstractmethod
    def expand(self, numbers: Array, codes: Array) -> list[Array]:
        """Return float64 arrays that concatenate to the block, of shape (column_count, rows).

        `numbers` is (numeric features, rows) in float64, and `codes` is (categorical features,
        rows). Kernels and ONNX graphs are traced from this method, so it may use only traceable
        NumPy functions. Returning a list lets `Design` concatenate all terms with one copy.
        """

    @abstractmethod
    def get_names(self, preprocessor: Preprocessor) -> list[str]:
        """Return the name of each column."""

    @abstractmethod
    def get_sources(self, preprocessor: Preprocessor) -> list[tuple[int, ...]]:
        """Return, for each column, the indices in `preprocessor.names` of its source columns."""

    @property
    def max_row_nonzeros(self) -> int:
        """The maximum number of nonzero entries in a training row of the block."""
        return self.column_count

    @property
    def is_identity(self) -> bool:
        """Whether the block equals `features.numbers`."""
        return False

    @property
    def is_standardized(self) -> Array:
        """The (column_count,) mask of columns whose penalty `standardize=True` scales by sd."""
        return np.ones(self.column_count, bool)

    def get_level_frequencies(self) -> tuple[Array, ...]:
        """Return the (levels,) training frequencies of each categorical feature that it encodes."""
        return ()

    def get_group_names(self, preprocessor: Preprocessor) -> list[str]:
        """Return the name of each column's group. Equal names, in any term, form one group.

        By default, columns with the same source columns do: "age" for age and age², and "age:dose"
        for their products.
        """
        # Quoting distinguishes a column named "a:b" from the product of "a" and "b".
        names = [f"`{name}`" if ":" in name else name for name in preprocessor.names]
        return [
            ":".join(names[index] for index in sorted(set(sources)))
            for sources in self.get_sources(preprocessor)
        ]

    def compute_penalty_factors(
        self, source_factors: Sequence[float], preprocessor: Preprocessor
    ) -> list[float]:
        """Return each column's multiplier of alpha: the largest factor among its source columns.

        `source_factors` has one entry for each of `preprocessor.names`.
        """
        return [
            max(source_factors[index] for index in sources)
            for sources in self.get_sources(preprocessor)
        ]

    def expand_columns(self, features: Features, indices: Array, rows: Array | None) -> Array:
        """Return a new (indices, rows) array of the columns at the ascending `indices`.

        `rows` selects rows of `features`, and None selects all.
        """
        features = features if rows is None else features.take(rows)
        columns = np.empty((len(indices), features.row_count))
        for chunk in self._iter_chunks(features):
            columns[:, chunk] = self._expand_chunk(features, chunk)[indices]
        return columns

    def write_nonzeros(self, features: Features, values: Array, indices: Array, start: int) -> None:
        """Fill the (rows, max_row_nonzeros) `values` and their ascending column `indices`.

        `start` is the index of the block's first column. No code may be that of an unseen level.
        """
        values[:] = self._expand_chunk(features, slice(None)).T
        indices[:] = np.arange(start, start + self.column_count)

    def expand_sparse(self, features: Features) -> scipy.sparse.csr_array:
        """Return the (rows, column_count) block. A term with sparse input overrides this."""
        return build_csr([self], features)

    def compute_scores(self, features: Features, coefficients: Array) -> Array:
        """Return (outputs, column_count) `coefficients` @ block, as a new (outputs, rows) array."""
        scores = np.empty((len(coefficients), features.row_count))
        for chunk in self._iter_chunks(features):
            scores[:, chunk] = coefficients @ self._expand_chunk(features, chunk)
        return scores

    def to_input_units(self, coefficients: Array) -> tuple[Array, Array]:
        """Convert (outputs, column_count) `coefficients` to those of the uncentered columns.

        Returns
        -------
        lower_order : ndarray of shape (outputs, k)
            What the conversion adds to the first k coefficients of the design: the intercept, then
            those of the numeric features.
        converted : ndarray of shape (outputs, column_count)
            The coefficients of the columns that `get_names` describes.
        """
        return coefficients[:, :0], coefficients

    def split_scores(self, coefficients: Array, preprocessor: Preprocessor) -> list[ScoreComponent]:
        """Return addends whose sum is `compute_scores`, by the input columns that they read."""
        groups: dict[tuple[int, ...], list[int]] = {}
        for index, sources in enumerate(self.get_sources(preprocessor)):
            groups.setdefault(tuple(sorted(set(sources))), []).append(index)

        def compute_scores(indices: Array, features: Features) -> Array:
            return coefficients[:, indices] @ self.expand_columns(features, indices, None)

        return [
            FunctionComponent(sources, partial(compute_scores, np.array(indices)))
            for sources, indices in groups.items()
        ]

    def _iter_chunks(self, features: Features) -> Iterator[slice]:
        width = max(self.column_count, features.numbers.shape[1], 1)
        size = min(max(_CHUNK_CELLS // width, _MIN_CHUNK_ROWS), _MAX_CHUNK_ROWS)
        return (slice(start, start + size) for start in range(0, features.row_count, size))

    def _expand_chunk(self, features: Features, chunk: slice) -> Array:
        numbers = as_dense(features.numbers[chunk]).T.astype(np.float64, copy=False)
        return concatenate_blocks(self.expand(numbers, features.codes[chunk].T))


def concatenate_blocks(blocks: Sequence[Array]) -> Array:
    """Concatenate (columns, rows) arrays along axis 0. A single array is not copied."""
    return np.concatenate(blocks) if len(blocks) > 1 else blocks[0]


def take_leading(numbers: Array, count: int) -> Array:
    """Return the first `count` of (features, rows) `numbers`, itself if it has no more."""
    return numbers if len(numbers) == count else numbers[:count]


def build_csr(terms: Sequence[Term], features: Features) -> scipy.sparse.csr_array:
    """Return the (rows, columns) matrix of `terms`. They share one buffer, which avoids a copy."""
    row_length = sum(term.max_row_nonzeros for term in terms)
    values = np.empty((features.row_count, row_length))
    indices = np.empty(values.shape, np.int32)
    entry_count = column_count = 0
    for term in terms:
        entries = slice(entry_count, entry_count + term.max_row_nonzeros)
        term.write_nonzeros(features, values[:, entries], indices[:, entries], column_count)
        entry_count, column_count = entries.stop, column_count + term.column_count
    dtype = np.int32 if values.size < 2**31 else np.int64
    row_starts = np.arange(features.row_count + 1, dtype=dtype) * row_length
    shape = features.row_count, column_count
    return scipy.sparse.csr_array((values.ravel(), indices.ravel(), row_starts), shape)
