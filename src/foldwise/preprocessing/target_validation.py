"""Validate y, and encode it as numbers or class indices."""

import re
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldwise.data.column import Array, Column, ColumnType, format_number
from foldwise.data.inference.placeholders import list_outlying_codes
from foldwise.data.inference.raw_columns import factorize
from foldwise.data.table import NameIndex
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_count, quote_text

MAX_CLASSES = 1000
MAX_COST = 1e9


def validate_numeric_target(y: Any) -> NDArray[np.float64]:
    """Return y with shape (outputs, rows). A matrix has one output per column."""
    name = _describe_target(y)
    if isinstance(y, Column):
        _check_missing(y.is_missing, name)
        if y.kind is ColumnType.date:
            raise _make_datetime_error(y)
        y = y.values if y.levels is None else np.array(y.levels, object)[y.values]
    values = _convert_to_array(y)
    try:
        numbers = values.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        _check_missing(_find_missing(values.ravel()), name)
        raise FoldwiseError(
            f"{name} holds labels, but regression needs numbers. Treat it as classification."
        ) from None
    target = np.ascontiguousarray(np.atleast_2d(numbers.T))
    if not np.isfinite(target).all():
        _check_missing(~np.isfinite(target.sum(axis=0)), name)
    return target


def check_target_placeholders(y: Any, target: Array, weights: Array | None) -> None:
    """Raise for a placeholder in the (outputs, rows) `target`, in a row of positive weight.

    A `y` that is a Column or a masked array has already declared its missing values.
    """
    if isinstance(y, Column | np.ma.MaskedArray):
        return
    for values in target if weights is None else target[:, weights > 0]:
        if codes := list_outlying_codes(values):
            raise FoldwiseError(
                f"{_describe_target(y)} has {codes[0]} far from its other values, which may be a "
                "placeholder for a missing value. Remove those rows or, if it is real, pass "
                "np.ma.array(y), whose unmasked values are never placeholders."
            )


def encode_classes(y: Any) -> tuple[Array, NDArray[np.intp]]:
    """Return the sorted classes, and the (rows,) index of each row's class."""
    name = _describe_target(y)
    if isinstance(y, Column):
        _check_missing(y.is_missing, name)
        if y.levels is not None:
            y = y.drop_unused_levels()
            classes, indices = np.unique(_parse_labels(y.levels or ()), return_inverse=True)
            return classes, indices[y.values]
        are_integers = (y.values == np.round(y.values)).all() and (abs(y.values) < 2**53).all()
        classes, indices = _encode_values(y.values)
        return classes.astype(np.int64) if are_integers else classes, indices
    values = _convert_to_array(y)
    if values.ndim == 2 and values.shape[1] == 1:
        warn_of_column_vector()
        values = values[:, 0]
    if values.ndim != 1:
        raise FoldwiseError(f"y should be a 1d array of classes, but its shape is {values.shape}.")
    if values.dtype == object:
        return _encode_objects(values, name)
    if values.dtype.kind == "f":
        _check_missing(~np.isfinite(values), name)
        if (values != np.round(values)).any():
            raise FoldwiseError(
                f"Unknown label type: continuous. {name} has fractions, so use a regressor."
            )
    return _encode_values(values)


def validate_class_target(y: Any) -> tuple[Array, NDArray[np.intp]]:
    """Like `encode_classes`, for a training target. An empty y is left to the length check."""
    classes, indices = encode_classes(y)
    if len(indices):
        check_classes(classes, y)
    return classes, indices


def warn_of_column_vector() -> None:
    from sklearn.exceptions import DataConversionWarning

    message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
    warnings.warn(message, DataConversionWarning, stacklevel=3)


def check_target_length(target_length: int, row_count: int) -> None:
    if target_length != row_count:
        raise FoldwiseError(
            f"X has {row_count:,} rows, but y has {target_length:,}. Pass one target per row."
        )


def _parse_labels(levels: tuple[str, ...]) -> Array:
    """Restore booleans and integers that a table holds as text, so that predictions equal y."""
    if levels == ("False", "True"):
        return np.array([False, True])
    are_integers = all(re.fullmatch("0|-?[1-9][0-9]{0,15}", level) for level in levels)
    return np.array(levels, np.int64 if are_integers else object)


def check_classes(classes: Array, y: Any) -> None:
    if len(classes) < 2:
        raise FoldwiseError(
            f"{_describe_target(y)} has only one class, {quote_text(classes[0])}, and "
            "classification requires two. Add rows of another class, or check the target column."
        )
    if len(classes) > MAX_CLASSES:
        raise FoldwiseError(
            f"{_describe_target(y)} has {len(classes):,} classes, and the limit is "
            f"{MAX_CLASSES:,}. Merge the rare classes or, if they are numbers, use regression."
        )


def check_cost(cost: float, class_count: int) -> None:
    if class_count != 2:
        raise FoldwiseError(f"cost needs two classes, but the target has {class_count or 'none'}.")
    if not 1 / MAX_COST <= cost <= MAX_COST:
        raise FoldwiseError(
            f"cost must be from {1 / MAX_COST:g} to {MAX_COST:g}, not {cost}. It is the cost of a "
            "false negative divided by that of a false positive."
        )


def encode_known_classes(y: Any, known_classes: Array) -> NDArray[np.intp]:
    """Return the (rows,) index of each row's class in `known_classes`."""
    classes, indices = encode_classes(y)
    names = NameIndex([_format_label(value) for value in known_classes.tolist()])
    known_indices = [names.find(_format_label(value)) for value in classes.tolist()]
    if None in known_indices:
        unseen = known_indices.index(None)
        raise FoldwiseError(
            f"{_describe_target(y)} has the class {quote_text(classes[unseen])} in "
            f"{format_count(int((indices == unseen).sum()), 'row')}, and training never saw it. "
            "Remove those rows, or refit with some of them."
        )
    return np.array(known_indices, np.intp)[indices]


def _format_label(value: object) -> str:
    return format_number(value) if isinstance(value, float) else str(value)


def _encode_values(values: Array) -> tuple[Array, NDArray[np.intp]]:
    """Like np.unique, but without a sort for the usual classes 0, 1, 2, ..."""
    if values.dtype.kind in "biuf" and len(values) and 0 <= values.min() <= values.max() < 2**16:
        integers = values.astype(np.intp, copy=False)
        if values.dtype.kind != "f" or (integers == values).all():
            is_present = np.bincount(integers) > 0
            indices = integers if is_present.all() else (np.cumsum(is_present) - 1)[integers]
            return np.flatnonzero(is_present).astype(values.dtype), indices
    return np.unique(values, return_inverse=True)


def _encode_objects(values: Array, name: str) -> tuple[Array, NDArray[np.intp]]:
    distinct, codes = factorize(values.tolist())
    labels = np.fromiter(distinct, object)
    _check_missing(_find_missing(labels)[codes], name)
    if not all(isinstance(label, str) for label in distinct):
        if any(isinstance(label, str) for label in distinct) or np.array(distinct).dtype == object:
            raise FoldwiseError(f"Unknown label type: {name} must be all text or all numbers.")
        classes, indices = encode_classes(np.array(distinct))
    else:
        classes, indices = np.unique(labels, return_inverse=True)
    return classes, indices[codes]


def _convert_to_array(y: Any) -> Array:
    if y is None:
        raise FoldwiseError("fit requires y to be passed, but the target y is None.")
    values = np.asarray(y)
    if isinstance(y, np.ma.MaskedArray):
        is_masked = np.ma.getmaskarray(y)
        _check_missing(is_masked.any(axis=tuple(range(1, y.ndim))), _describe_target(y))
    if values.dtype.kind == "T":  # a StringDType cannot be named in a model file
        values = values.astype(object)
    if values.dtype.kind == "c":
        raise FoldwiseError("Complex data not supported. The target must be real.")
    if values.dtype.kind in "mM":
        raise _make_datetime_error(y)
    if values.ndim not in (1, 2):
        raise FoldwiseError(f"y must hold a value for each row, but its shape is {values.shape}.")
    return values


def _make_datetime_error(y: Any) -> FoldwiseError:
    name = _describe_target(y)
    return FoldwiseError(f"{name} holds dates or durations. Convert it to a number of days.")


def _find_missing(objects: Array) -> NDArray[np.bool_]:
    # pandas' NA cannot be compared, even with itself.
    missing_texts = ("None", "nan", "<NA>")
    return np.array([not isinstance(item, str) and str(item) in missing_texts for item in objects])


def _check_missing(is_missing: NDArray[np.bool_], name: str) -> None:
    if is_missing.any():
        raise FoldwiseError(
            f"{name} is missing (NaN) or infinite in {format_count(int(is_missing.sum()), 'row')}, "
            f"first in row {is_missing.argmax() + 1:,}. Remove those rows."
        )


def _describe_target(y: Any) -> str:
    name = getattr(y, "name", None)
    return f"The target {quote_text(name)}" if name else "The target y"
