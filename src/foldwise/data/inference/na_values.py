"""Numbers and dates that mean "missing", matched by value so that the container has no effect."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from foldwise.data.column import Array, Column, ColumnType
from foldwise.data.inference.dates import parse_dates
from foldwise.data.inference.markers import format_marker_notes
from foldwise.data.inference.numbers import parse_numbers

_FLOAT32_TOLERANCE = 1e-7
_MAX_EXACT_INTEGER = 2**53
_FIRST_DAY, _LAST_DAY = np.array(["0001-12-31", "4712-01-01"], "M8[D]").astype(float)


@lru_cache
def parse_na_values(na_values: tuple[str, ...], kind: ColumnType) -> dict[str, float]:
    """Return the value of each text that is a plain number or, for dates, an unambiguous day."""
    if kind is ColumnType.date:
        days = parse_dates(na_values)
        values = np.floor(np.fmin(days["dmy"], days["mdy"]))
        values[abs(days["dmy"] - days["mdy"]) > 0] = np.nan
    else:
        parsed = parse_numbers(na_values)
        values = np.where(np.isnan(parsed.values["."]), parsed.values[","], parsed.values["."])
        values[parsed.unit_codes > 0] = np.nan
    pairs = zip(na_values, values.tolist(), strict=True)
    return {text: value for text, value in pairs if not np.isnan(value)}


def match_na_value(values: Array, na_value: float, kind: ColumnType) -> Array:
    """Return the mask of `values` on the day `na_value`, or equal to it. It is traceable."""
    if kind is ColumnType.date:
        return np.floor(values) == na_value
    if np.isinf(na_value) or (na_value.is_integer() and abs(na_value) < _MAX_EXACT_INTEGER):
        return values == na_value
    with np.errstate(over="ignore"):
        return abs(values - na_value) <= _FLOAT32_TOLERANCE * abs(na_value)


def mask_na_values(column: Column, na_values: tuple[str, ...]) -> Column:
    """Return the number or date `column` with NaN for each of `na_values`, and a note."""
    if not na_values:
        return column
    values, found = column.values, set()
    for text, na_value in parse_na_values(na_values, column.kind).items():
        if (is_match := match_na_value(values, na_value, column.kind)).any():
            values = np.where(is_match, np.nan, values)
            found.add(text)
    return replace(column, values=values, notes=column.notes + format_marker_notes(found))


def mask_null_dates(column: Column) -> Column:
    """Mask the limits of databases' date types, which as text are missing-value markers."""
    is_null = (column.values < _FIRST_DAY) | (column.values >= _LAST_DAY)
    if not is_null.any():
        return column
    notes = (*column.notes, "dates in the year 1 or from 4712 read as missing")
    return replace(column, values=np.where(is_null, np.nan, column.values), notes=notes)
