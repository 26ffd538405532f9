"""Group the copies of a row, so that folds keep them together."""

from collections.abc import Callable
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

import numpy as np
import scipy

from foldwise.data.column import Array, ColumnType
from foldwise.data.copies import count_repeats, has_copies
from foldwise.data.features import Features, is_sparse
from foldwise.data.folds import RowIndices
from foldwise.data.hashing import hash_rows, splitmix64
from foldwise.data.inference.raw_columns import factorize
from foldwise.data.sampling import sample_runs
from foldwise.data.table import Table
from foldwise.errors import FoldwiseError
from foldwise.model_selection.splitting import encode_groups
from foldwise.preprocessing.input_validation import validate_inputs

_SPARSE_BLOCK_COUNT = 16


def find_copy_groups(
    cv: Any, target: Array, class_count: int, get_columns: Callable[[], list[Array]]
) -> RowIndices | None:
    """Return (rows,) groups if rows are copied and `cv` leaves the folds to us, or else None.

    target: (outputs, rows). get_columns: gives the (rows,) inputs, and is called only if needed.
    """
    if not isinstance(cv, Real) or not (
        class_count or count_repeats(target[0, sample_runs(target.shape[1], 1)])
    ):
        return None
    columns = [*target, *get_columns()]
    if len(columns) == len(target) or not has_copies(columns, class_count):
        return None
    groups = encode_groups(hash_rows(columns))
    return None if isinstance(cv, Integral) and groups.max() + 1 < int(cv) else groups


def find_input_copy_groups(
    cv: Any, target: Array, class_count: int, take_rows: Callable[[RowIndices | None], Any]
) -> RowIndices | None:
    """The same for the X of any estimator. `take_rows(None)` gives all of it.

    Rows of `target` after the first may also be exposures or offsets.
    """
    sample = sample_runs(target.shape[1], 1)
    if isinstance(cv, Real) and len(sample) < target.shape[1]:
        # Typing a whole frame is slow, so a sample decides first.
        columns = [*target[:, sample], *_list_input_columns(take_rows(sample))]
        if not has_copies(columns, class_count, len(sample) / target.shape[1]):
            return None
    return find_copy_groups(cv, target, class_count, lambda: _list_input_columns(take_rows(None)))


def list_feature_columns(features: Features) -> list[Array]:
    offsets = [] if features.offset is None else [features.offset]
    features, texts = features.drop_auxiliary(), [indices for _, indices in features.texts]
    return [*_list_matrix_columns(features.numbers), *features.codes.T, *texts, *offsets]


def _list_input_columns(X: Any) -> list[Array]:
    """Of what any estimator takes. There are none if it is no table, such as a list of images."""
    with suppress(FoldwiseError, TypeError):
        if len(getattr(X, "shape", ())) == 1 or (isinstance(X, list) and isinstance(X[0], str)):
            return [factorize(list(X))[1]]
        data = validate_inputs(X)
        if isinstance(data, Table):
            return [
                column.values for column in data.columns if column.kind is not ColumnType.identifier
            ]
        if data.dtype.kind == "f":
            return _list_matrix_columns(data)
        return [factorize(column.tolist())[1] for column in data.T]
    return []


def _list_matrix_columns(matrix: Any) -> list[Array]:
    """Each block of a sparse matrix's columns stands as one, by a random projection."""
    if not is_sparse(matrix):
        return list(matrix.T)
    column_count = matrix.shape[1]
    weights = splitmix64(np.arange(1, column_count + 1, dtype=np.uint64)) / 2.0**64
    projection = scipy.sparse.csr_array(
        (weights, np.arange(column_count) % _SPARSE_BLOCK_COUNT, np.arange(column_count + 1))
    )
    return list((matrix @ projection).toarray().T)
