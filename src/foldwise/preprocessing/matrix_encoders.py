"""Preprocessing of a numeric matrix, dense or sparse, with no Python work per column."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from foldwise.data.column import Array, ColumnType
from foldwise.errors import FoldwiseError
from foldwise.preprocessing.encoders import NumberEncoder


class MatrixEncoders(Sequence[NumberEncoder]):
    """The encoders of a matrix's columns, built lazily: 50,000 would take as long as the fit."""

    def __init__(
        self, names: Sequence[str], means: Array, missing_fractions: Array | None = None
    ) -> None:
        self.names, self.means, self.missing_fractions = names, means, missing_fractions

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, index: Any) -> Any:
        name, mean = self.names[index], self.means.item(index)
        fraction = 0.0 if self.missing_fractions is None else self.missing_fractions.item(index)
        return NumberEncoder(name, ColumnType.number, ("value",), (mean,), fraction)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)


def compute_sparse_means(matrix: scipy.sparse.csr_array) -> tuple[Array, Array | None]:
    """Return the (columns,) means that ignore NaN, and the fractions of NaN if there is any."""
    row_count, column_count = matrix.shape
    means = matrix.T @ np.full(row_count, 1 / row_count)
    if np.isfinite(means).all():
        return means, None
    _check_no_infinity(matrix)
    is_missing = np.isnan(matrix.data)
    counts = row_count - np.bincount(matrix.indices[is_missing], minlength=column_count)
    sums = np.bincount(matrix.indices[~is_missing], matrix.data[~is_missing], column_count)
    return sums / np.maximum(counts, 1), 1 - counts / row_count


def impute_sparse(matrix: scipy.sparse.csr_array, means: Array) -> scipy.sparse.csr_array:
    """Return `matrix` with each NaN replaced by its column's mean. It is copied only if needed."""
    if np.isfinite(matrix.data).all():
        return matrix
    _check_no_infinity(matrix)
    imputed = matrix.copy()
    is_missing = np.isnan(imputed.data)
    imputed.data[is_missing] = means[imputed.indices[is_missing]]
    return imputed


def _check_no_infinity(matrix: scipy.sparse.csr_array) -> None:
    if (is_infinite := np.isinf(matrix.data)).any():
        entry = is_infinite.argmax()
        row_number = np.searchsorted(matrix.indptr, entry, "right")
        raise FoldwiseError(
            f'Column "x{matrix.indices[entry]}" is infinite in row {row_number:,}. '
            "Use a finite number, or NaN for a missing value."
        )
