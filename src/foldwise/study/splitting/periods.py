"""Labels of quarters, weeks and months, such as 1980Q1, as times."""

import re
from dataclasses import replace

import numpy as np

from foldwise.data.column import Column, ColumnType

_PERIOD = re.compile(r"(\d{4})[ /-]?[QWMH](\d\d?)", re.IGNORECASE)


def convert_periods(column: Column) -> Column:
    """Return numbers in the periods' order if every label is a period, or else `column`."""
    if not column.levels or not _PERIOD.fullmatch(column.levels[0]):
        return column
    matches = [_PERIOD.fullmatch(label) for label in column.levels]
    times = [100 * int(match[1]) + int(match[2]) for match in matches if match]
    if len(times) < len(matches):
        return column
    values = np.append(times, np.nan)[column.values]
    return replace(column, kind=ColumnType.number, values=values, levels=None)
