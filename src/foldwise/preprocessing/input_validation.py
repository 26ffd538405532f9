"""Validate X, sample_weight and groups, and convert each to one form."""

import sys
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from foldwise.data.column import Array, Column
from foldwise.data.readers.frames import (
    Records,
    are_plain_numbers,
    as_frame,
    check_pandas_indexes,
    extract_numeric_matrix,
)
from foldwise.data.readers.read import read_table
from foldwise.data.table import Table
from foldwise.errors import FoldwiseError
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.preprocessing.single_row import read_single_row

if TYPE_CHECKING:
    from narwhals.typing import IntoDataFrame

type MatrixLike = (
    ArrayLike | scipy.sparse.sparray | scipy.sparse.spmatrix | IntoDataFrame | Records | Table
)
type VectorLike = ArrayLike | Column

# Some messages contain scikit-learn's phrases, which its estimator checks match.


def align_inputs(X: Any, **vectors: Any) -> tuple[Any, ...]:
    """Return X and the values of `vectors`, after checking that their rows correspond.

    Dask collections are computed together, since a shuffle may differ between computations.
    """
    inputs = {"X": X, **vectors}
    if (dask := sys.modules.get("dask")) and any(map(dask.is_dask_collection, inputs.values())):
        inputs = dict(zip(inputs, dask.compute(*inputs.values(), traverse=False), strict=True))
    check_pandas_indexes(inputs)
    return tuple(inputs.values())


def validate_training_inputs(X: Any) -> tuple[Table | Array, tuple[str, ...] | None]:
    """Like `validate_inputs`, but return an all-numeric frame as an array with its column names."""
    if (
        type(X) is not np.ndarray
        and (extracted := extract_numeric_matrix(X))
        and are_plain_numbers(*extracted)
    ):
        return extracted[1], extracted[0]
    if isinstance(X, np.ma.MaskedArray):  # the type turns off the detection of placeholders
        return np.ma.array(validate_inputs(X)), None
    return validate_inputs(X), None


def validate_inputs(X: Any, like: Preprocessor | None = None) -> Table | Array:
    """Convert a frame with named columns to a Table, and any other X to an array or CSR matrix.

    A frame also becomes an array if it has exactly the columns of `like`, and `like` leaves them
    unchanged.
    """
    if type(X) is not np.ndarray:
        if isinstance(X, Table):
            return X
        if like and like.has_names and (row := read_single_row(X, like)):
            return row
        if (
            like
            and (like.is_identity or not like.has_names)
            and (extracted := extract_numeric_matrix(X))
            and (extracted[0] == like.names or not like.has_names)
        ):
            return extracted[1]
        if scipy.sparse.issparse(X):
            X = _convert_to_csr(X)
        elif (frame := as_frame(X)) is None:
            X = _convert_to_array(X)
        elif like is None or like.has_names:
            return read_table(frame, like=like)
        else:
            X = frame.to_numpy()
    if X.ndim != 2:
        raise FoldwiseError(
            f"X must be two-dimensional, but its shape is {X.shape}. Reshape your data with "
            "X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row. For a data frame, "
            "use frame[[column]] or frame.iloc[[row]]."
        )
    if X.dtype.kind == "c":
        raise FoldwiseError("Complex data not supported. X must be real.")
    if X.dtype.kind in "biuf" and X.dtype not in (np.float64, np.float32):
        return X.astype(np.float64)
    return X


def _convert_to_csr(X: Any) -> Any:
    """The result shares the memory of a canonical CSR matrix. X is never modified."""
    matrix = scipy.sparse.csr_array(X)
    try:
        matrix.check_format()  # the kernels do not check bounds
    except ValueError as error:
        raise FoldwiseError(f"X is not a valid sparse matrix: {error}.") from None
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _convert_to_array(X: Any) -> Array:
    if isinstance(X, np.ma.MaskedArray):
        return np.ma.filled(X.astype(float if X.dtype.kind in "biuf" else object), np.nan)
    try:
        return np.asarray(X)
    except ValueError:
        raise FoldwiseError(
            "The rows of X differ in length. Each needs one value per column."
        ) from None


def get_shape(data: Table | Array) -> tuple[int, int]:
    return (data.row_count, len(data.columns)) if isinstance(data, Table) else data.shape


def validate_boolean(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise FoldwiseError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def validate_sample_weight(sample_weight: Any, row_count: int) -> NDArray[np.float64] | None:
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Column) and sample_weight.levels is None:
        sample_weight = sample_weight.values
    try:
        weights = np.asarray(sample_weight, np.float64)
    except (TypeError, ValueError):
        raise FoldwiseError("sample_weight must hold numbers.") from None
    if weights.ndim == 0:
        weights = np.full(row_count, weights)
    validate_length(weights, row_count, "sample_weight")
    if (is_invalid := ~(np.isfinite(weights) & (weights >= 0))).any():
        index = is_invalid.argmax()
        raise FoldwiseError(
            f"The weight of row {index + 1:,} is {weights[index]}. "
            "sample_weight must be finite and non-negative."
        )
    if not weights.any():
        raise FoldwiseError("Every weight is zero. At least one row needs a positive weight.")
    return np.ascontiguousarray(weights)


def validate_groups(groups: Any, row_count: int) -> Array | None:
    if groups is None:
        return None
    values = groups.values if isinstance(groups, Column) else np.asarray(groups)
    return validate_length(values, row_count, "groups")


def validate_length(values: Array, row_count: int, name: str) -> Array:
    if values.shape != (row_count,):
        raise FoldwiseError(
            f"{name} has shape {values.shape}, but X has {row_count:,} rows. "
            "Pass one value per row."
        )
    return values
