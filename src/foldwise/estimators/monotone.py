"""Validation of `monotone`, which constrains the direction of a column's effect."""

from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from foldwise.data.column import Array
from foldwise.data.dataset import Dataset
from foldwise.data.features import Features
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text
from foldwise.preprocessing.preprocessor import NOT_IN_FORMULA, Preprocessor

type Monotone = Mapping[str, str | int] | Mapping[int, str | int] | Sequence[str | int] | None

_SIGNS: dict[object, int] = {"increasing": 1, "decreasing": -1, 1: 1, -1: -1, 0: 0}
_MONOTONE_FEATURES = ("value", "year")


def parse_monotone(monotone: Any, preprocessor: Preprocessor, class_count: int = 0) -> Array:
    """Return (numeric features,) signs: 1 for increasing, −1 for decreasing, and otherwise 0.

    `monotone` maps column names or indices to directions, or lists one direction per column. A
    missing-value indicator is never constrained. `class_count` is 0 for regression.
    """
    signs = np.zeros(len(preprocessor.number_names), np.int8)
    if not (column_signs := _parse_column_signs(monotone, preprocessor.names)):
        return signs
    if class_count > 2:
        raise FoldwiseError(
            f"monotone requires two classes, but y has {class_count}: a class's probability also "
            "depends on the scores of the others. Remove monotone, or fit one class against the "
            "rest."
        )
    start = 0
    for encoder in preprocessor.number_encoders:
        if sign := column_signs.pop(encoder.name, 0):
            features = [name for name in encoder.derived_features if name != "is missing"]
            if not set(features).issubset(_MONOTONE_FEATURES):
                raise FoldwiseError(
                    f"monotone names the date column {quote_text(encoder.name)}, whose features "
                    "are periodic. Convert it to a number, such as days since the first date."
                )
            signs[start : start + len(features)] = sign
        start += len(encoder.derived_features)
    for name in column_signs:
        # A column may be empty in one fold only, and no effect satisfies either direction.
        is_text = any(encoder.name == name for encoder in preprocessor.text_encoders)
        kind = preprocessor.dropped_columns.get(name, "free text" if is_text else "categorical")
        if kind == NOT_IN_FORMULA:
            raise FoldwiseError(
                f"monotone names {quote_text(name)}, which is not in the formula. Add it there, or "
                "remove it from monotone."
            )
        if kind != "empty":
            raise FoldwiseError(
                f"monotone requires a numeric column, but {quote_text(name)} is {kind}. Convert "
                "it to numbers, or remove it from monotone."
            )
    return signs


def drop_integer_codes(data: Dataset, signs: Array) -> Dataset:
    """Remove them if any of `signs` is set, as their effects could reverse a column's direction."""
    drop = partial(Features.drop_auxiliary, keeps_numbers=True)
    return data.map_features(drop) if signs.any() else data


def reverse_directions(monotone: Mapping[str, str]) -> dict[str, str]:
    """Return the same constraints for the other of two classes. `monotone` must be valid."""
    opposites = {1: "decreasing", -1: "increasing"}
    return {name: opposites[_SIGNS[value]] for name, value in monotone.items() if _SIGNS[value]}


def _parse_column_signs(monotone: Any, names: Sequence[str]) -> dict[str, int]:
    """Return the sign of each constrained column, by name."""
    if monotone is None:
        return {}
    values = list(monotone) if np.iterable(monotone) and not isinstance(monotone, str) else []
    if hasattr(monotone, "items"):
        directions = list(monotone.items())
    elif values and len(values) == len(names):
        directions = list(enumerate(values))
    else:
        raise FoldwiseError(
            'monotone must be a dict such as {"age": "increasing"}, or a sequence with 1, -1 or 0 '
            f"for each of the {len(names):,} columns of X, not {quote_text(monotone)}."
        )
    signs, known_names = dict[str, int](), set(names)
    for column, direction in directions:
        is_index = isinstance(column, Integral) and 0 <= int(column) < len(names)
        if (name := names[column] if is_index else column) not in known_names:
            raise FoldwiseError(
                f"monotone names {quote_text(column)}, which is not a column of X, or is no input. "
                f"Use an input's name, or an index from 0 to {len(names) - 1}."
            )
        is_scalar = isinstance(direction, str | Real) and not isinstance(direction, bool)
        if not is_scalar or direction not in _SIGNS:
            raise FoldwiseError(
                f'monotone for {quote_text(name)} must be "increasing" (1), "decreasing" (-1) or '
                f"0, not {direction!r}."
            )
        if name in signs:
            raise FoldwiseError(f"monotone names {quote_text(name)} twice. Remove one entry.")
        signs[name] = _SIGNS[direction]
    return {name: sign for name, sign in signs.items() if sign}
