"""The fitted encoding of a text column as TF-IDF vectors, and as their principal components."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import scipy

from foldwise.data.column import DEFAULT_FORMAT, Array, Column, ColumnFormat, ColumnType, recode
from foldwise.data.column_statistics import ColumnStatistics
from foldwise.data.features import Documents
from foldwise.data.sampling import sample_rows
from foldwise.formatting import format_count
from foldwise.parallel.threads import ThreadPool
from foldwise.preprocessing.encoders import check_missing_count
from foldwise.preprocessing.ngrams import (
    CHARACTER_FLAG,
    MAX_TEXT_LENGTH,
    NgramCounts,
    iter_ngram_counts,
)

MAX_TEXT_COLUMNS = 20
MIN_DOCUMENT_FREQUENCY = 3  # distinct texts; a model must not store what only one person wrote
MAX_NGRAMS = 100_000
MAX_COMPONENTS = 32
LENGTH_BIN_COUNT = 15

_MAX_SAMPLE_LENGTH = 10_000_000  # characters, from which the vocabulary is chosen
_BLOCK_NORMS = np.array([0.85, 0.5])  # of a vector's word n-grams, and of its character n-grams
_MIN_COMPONENTS, _TEXTS_PER_COMPONENT = 4, 50
_PROJECTED_NGRAM_RANGE, _MAX_DECOMPOSED_TEXTS = (128, 4096), 8192
_OVERSAMPLING, _POWER_ITERATIONS = 8, 3


@dataclass(frozen=True, eq=False)
class TextEncoder:
    """Encodes a text column as word and character n-grams with TF-IDF weights.

    An n-gram that a text has c times gets the weight (1 + log c)·idf. The words' weights and the
    characters' are then each scaled to a fixed Euclidean norm.

    Attributes
    ----------
    name : str
        The column's name.
    hashes : ndarray of shape (n-grams,)
        The vocabulary, as ascending uint32 hashes.
    idf : ndarray of shape (n-grams,)
        1 + log((1 + n) / (1 + d)), for an n-gram in d of the n distinct training texts.
    projected_indices : ndarray of shape (projected n-grams,)
        The most frequent n-grams, which the components are made of.
    projection : ndarray of shape (projected n-grams, components)
        Their principal axes.
    means : ndarray of shape (components,)
        The training mean of each component.
    length_counts : ndarray of shape (LENGTH_BIN_COUNT,)
        The sampled training rows in each bin of `bin_lengths`.
    missing_fraction : float
        The fraction of the training rows in which the column is missing.
    column_format : ColumnFormat
        The missing-value markers of the training column.
    """

    name: str
    hashes: Array = field(repr=False)
    idf: Array = field(repr=False)
    projected_indices: Array = field(repr=False)
    projection: Array = field(repr=False)
    means: Array = field(repr=False)
    length_counts: Array = field(repr=False)
    missing_fraction: float
    column_format: ColumnFormat = DEFAULT_FORMAT
    kind = ColumnType.text
    labels = ()

    @classmethod
    def fit(cls, column: Column, statistics: ColumnStatistics, *, reduces: bool) -> Self | None:
        """Fit to a sample of `column`. Return None if no n-gram is frequent enough."""
        sample = column.take(sample_rows(len(column))).drop_unused_levels()
        texts = sample.levels or ()
        step = 1 + sum(min(len(text), MAX_TEXT_LENGTH) for text in texts) // _MAX_SAMPLE_LENGTH
        chunks = list(iter_ngram_counts(texts[::step]))
        entries = np.concatenate([np.empty(0, np.uint32), *(chunk.hashes for chunk in chunks)])
        hashes, frequencies = np.unique(entries, return_counts=True)
        kept = np.flatnonzero(frequencies >= MIN_DOCUMENT_FREQUENCY)
        if not len(kept):
            return None
        kept = kept[_select_largest(frequencies[kept], MAX_NGRAMS)]
        hashes, frequencies = hashes[kept], frequencies[kept]
        if statistics.missing_count and hashes[0]:  # 0 is the hash of an empty text
            hashes, frequencies = np.insert(hashes, 0, 0), np.insert(frequencies, 0, 0)
        idf = 1 + np.log((1 + len(texts[::step])) / (1 + frequencies))
        encoder = cls(
            column.name,
            hashes,
            idf.astype(np.float32),
            np.empty(0, np.int64),
            np.empty((0, 0), np.float32),
            np.empty(0),
            np.bincount(bin_lengths(sample), minlength=LENGTH_BIN_COUNT),
            statistics.missing_count / statistics.row_count,
            column.column_format,
        )
        if not reduces:
            return encoder
        chunk_step = 1 + len(texts[::step]) // _MAX_DECOMPOSED_TEXTS
        # With more n-grams than texts, the axes fit the training texts, and new ones score lower.
        ngram_count = int(np.clip(len(texts) // 2, *_PROJECTED_NGRAM_RANGE))
        priorities = np.where(hashes < CHARACTER_FLAG, frequencies, frequencies / 8)  # words first
        indices = _select_largest(priorities, ngram_count)
        matrix = encoder._weight_ngrams(chunks[::chunk_step])[:, indices]
        count = np.clip(len(texts) // _TEXTS_PER_COMPONENT, _MIN_COMPONENTS, MAX_COMPONENTS)
        axes = _compute_principal_axes(matrix, int(count))
        means = (matrix @ axes).mean(axis=0, dtype=np.float64)
        return replace(encoder, projected_indices=indices, projection=axes, means=means)

    @property
    def names(self) -> list[str]:
        """The name of each component."""
        return [f"{self.name} (component {index + 1})" for index in range(len(self.means))]

    @property
    def notes(self) -> list[str]:
        """A description of the encoding, for the user."""
        return [f"used as {format_count(len(self.hashes), 'word and character n-gram')}"]

    def encode(self, column: Column) -> Documents:
        """Return the vectors of `column`.

        A missing cell is an empty text or, if training had none, the average text.
        """
        column = column.as_labels().drop_unused_levels()
        matrix = self._weight_ngrams(iter_ngram_counts(["", *(column.levels or ())]))
        missing_index = 0 if self.missing_fraction else -1
        return Documents(matrix, np.where(column.is_missing, missing_index, column.values + 1))

    def compute_components(self, documents: Documents) -> Array:
        """Return the (components, rows) principal components of encoded training or new rows."""
        components = documents.matrix[:, self.projected_indices] @ self.projection
        return np.vstack([components, self.means])[documents.indices].T

    def check_drift(self, statistics: ColumnStatistics) -> None:
        """Warn if the new rows with these `statistics` have too many missing values."""
        fraction = self.missing_fraction
        check_missing_count(self.name, statistics, fraction, bool(fraction))

    def _weight_ngrams(self, chunks: Iterable[NgramCounts]) -> scipy.sparse.csr_array:
        """Return the (texts, n-grams) TF-IDF matrix. N-grams outside the vocabulary are ignored."""
        matrices = []
        for text_count, hashes, rows, counts in chunks:
            columns = np.minimum(self.hashes.searchsorted(hashes), len(self.hashes) - 1)
            known = np.flatnonzero(self.hashes[columns] == hashes)
            rows, columns = rows[known], columns[known].astype(np.int32)
            weights = (1 + np.log(counts[known])) * self.idf[columns]
            is_character = hashes[known] // CHARACTER_FLAG
            blocks = 2 * rows + is_character
            weights *= _BLOCK_NORMS[is_character] / np.sqrt(np.bincount(blocks, weights**2))[blocks]
            shape = text_count, len(self.hashes)
            matrices.append(
                scipy.sparse.csr_array((weights.astype(np.float32), (rows, columns)), shape)
            )
        return scipy.sparse.vstack(matrices, "csr") if matrices[1:] else matrices[0]


def bin_lengths(column: Column) -> Array:
    """Return (rows,) bins: 0 for a missing text, and k for 2ᵏ⁻¹ to 2ᵏ − 1 characters."""
    column = column.as_labels()
    bins = [min(len(text).bit_length(), LENGTH_BIN_COUNT - 1) for text in column.levels or ()]
    return recode(column.values, bins, 0)


def _select_largest(values: Array, max_count: int) -> Array:
    """Return the ascending indices of the largest `values`."""
    return np.sort(np.argsort(-values, kind="stable")[:max_count])


def _compute_principal_axes(matrix: scipy.sparse.csr_array, count: int) -> Array:
    """Return up to `count` (columns, axes) right singular vectors of the centered `matrix`.

    This is randomized subspace iteration, in which the centering is implicit.
    """
    shape = matrix.shape[1], count + _OVERSAMPLING
    basis = np.random.RandomState(0).standard_normal(shape).astype(np.float32)
    with ThreadPool(1):  # which holds BLAS to one thread
        for _ in range(_POWER_ITERATIONS):
            scores = matrix @ basis
            basis, values, _ = np.linalg.svd(matrix.T @ (scores - scores.mean(axis=0)), False)
    return np.ascontiguousarray(basis[:, : min(count, np.sum(values > 1e-4 * values[0]))])
