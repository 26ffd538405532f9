"""Rules that find the header among the first rows, or show that there is none."""

import re
from collections.abc import Iterable
from itertools import accumulate

import numpy as np

from foldwise.data.column import Array
from foldwise.data.inference.dates import is_date_text
from foldwise.data.inference.markers import NUMERIC_MISSING_MARKERS
from foldwise.data.inference.numbers import is_currency, is_number, parse_numbers
from foldwise.data.inference.options import ColumnSchema, ParseOptions
from foldwise.data.readers.raw_table import EmptyTableError
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text

_MAX_TITLE_ROWS = 50
_MIN_SCALE_LENGTH = 8  # so many numbers are rarely sorted by chance
_GENERATED_NAME = re.compile(r"column\d+")
_YEAR = re.compile(r"(19|20)\d\d")

Row = list[str]


def make_title_limit_error() -> FoldwiseError:
    return FoldwiseError(
        f"The table seems to start below over {_MAX_TITLE_ROWS - 1} other rows, which is the limit "
        "for detecting its header. Set --header (header= in Python) to the header's row number."
    )


def make_header_row_error(header_row: int) -> FoldwiseError:
    return FoldwiseError(
        f"Row {header_row:,} is empty or past the end, so it cannot be the header. Set --header "
        "(header= in Python) to the row with the column names, counted from 1."
    )


def find_known_header(rows: list[Row], options: ParseOptions) -> tuple[int | None, bool | None]:
    """Return the header's index and whether there is one, as far as the user or training says.

    The caller has dropped the rows above `options.header_row`.
    """
    if options.header_row:
        if not (rows and any(rows[0])):
            raise make_header_row_error(options.header_row)
        return 0, True
    if not any(map(any, rows)):
        raise EmptyTableError
    if options.header_row == 0:
        return next((index for index, row in enumerate(rows) if any(row)), 0), False
    # A schema that is no encoder, such as the target's in `evaluate`, is of an optional column.
    columns = (options.expected or {}).items()
    if not (expected_names := [name for name, c in columns if not isinstance(c, ColumnSchema)]):
        return None, None
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        if set(row).issuperset(expected_names):
            return index, True
    return None, False if all(map(_GENERATED_NAME.fullmatch, expected_names)) else None


def join_header_rows(
    upper: Row, lower: Row, data_rows: list[Row], numeric_indices: list[int], options: ParseOptions
) -> Row | None:
    """Return names such as "Sales 2024 Q1", if only both rows together name every column."""
    if not (data_rows and len(upper) == len(lower) == len(data_rows[0])):
        return None
    if sum(map(bool, upper)) < 2 or has_recurring_label(lower, data_rows):  # a title, or data
        return None
    cells = [(lower[index], data_rows[0][index]) for index in numeric_indices if lower[index]]
    are_names = (
        (_YEAR.fullmatch(cell) and not _YEAR.fullmatch(value))
        or not (is_number(cell) or cell.casefold() in NUMERIC_MISSING_MARKERS)
        for cell, value in cells
    )
    if not (all(are_names) if cells else upper[0] and not lower[0]):
        return None
    # An upper name spans the empty cells to its right, as a merged cell does.
    groups: Iterable[str] = accumulate(upper, lambda left, cell: cell or left)
    names = [" ".join(filter(None, pair)) for pair in zip(groups, lower, strict=True)]
    used = [index for index in range(len(names)) if any(row[index] for row in data_rows)]

    def names_every_column(row: Row) -> bool:
        cells = [row[index] for index in used if index or upper[0]]  # an index column has no name
        return all(cells) and len(set(cells)) == len(cells)

    if names_every_column(upper) or names_every_column(lower) or not names_every_column(names):
        return None
    return None if options.has_format_1_rules else names


def find_header_index(
    rows: list[Row], width: int, nonempty_column_count: int, numeric_indices: list[int]
) -> int:
    """Return the first row that fills most columns, unless a better header precedes the data."""
    head = rows[:_MAX_TITLE_ROWS]

    def is_wide(row: Row) -> bool:
        present_count = sum(map(bool, row))
        if present_count == 2 and row[0].endswith(":") and not row[1].endswith(":"):
            return False  # "Exported:", "today"
        # A frame's index column has no name.
        return (
            len(row) >= width - 1
            and present_count > 0
            and present_count + (not row[0]) > nonempty_column_count / 2
        )

    def count_names(index: int) -> int:
        return len(set(head[index]) - {""})

    first = next((index for index, row in enumerate(rows) if any(row)), 0)
    header_index = next((index for index, row in enumerate(rows) if is_wide(row)), first)
    if header_index >= len(head):
        raise make_title_limit_error()
    is_above_data = True
    for index, row in enumerate(head[header_index + 1 :], header_index + 1):
        if (
            len(head[header_index]) >= width > 2
            and len(row) == width
            and all(row)
            and any(map(is_number, row))
        ):
            break  # the first data row
        cells = [row[column] for column in numeric_indices] if len(row) >= width else []
        is_above_data = is_above_data and not (
            cells and all(map(is_number, filter(None, cells))) and any(cells)
        )
        if not cells or any(
            is_number(cell) or cell.casefold() in NUMERIC_MISSING_MARKERS - {""} for cell in cells
        ):
            continue
        extra_names = count_names(index) - count_names(header_index)
        has_index_column = not head[header_index][0]
        follows_blank_row = not any(head[index - 1]) and extra_names >= 0
        is_near = index == header_index + 1 or (is_above_data and all(row))
        follows_notes = is_near and extra_names > has_index_column
        follows_metadata = len(head[header_index]) < width <= count_names(index)
        is_better = follows_blank_row or follows_notes or follows_metadata
        if (
            is_better
            and all(cells[1:])
            and any(cells)
            and row != head[header_index]
            and not has_recurring_label(row, rows[index + 1 :])
        ):
            header_index = index
    return header_index


def has_recurring_label(row: Row, data_rows: list[Row]) -> bool:
    """Return True if a label in `row` recurs in its column, which suggests that it is data."""
    labels = [(index, cell) for index, cell in enumerate(row) if cell and not is_number(cell)]
    others = [other for other in data_rows if other != row and len(other) == len(row)]
    return any(other[index] == cell for index, cell in labels for other in others)


def is_data_row(row: Row, data_rows: list[Row], numeric_indices: list[int]) -> bool:
    """Return True if the first row is data. Raise FoldwiseError if it may be either."""
    if not data_rows or len(row) != len(data_rows[0]):
        return bool(data_rows) and all(is_number(c) and not _YEAR.fullmatch(c) for c in row)
    present = [i for i, cell in enumerate(row) if cell.casefold() not in NUMERIC_MISSING_MARKERS]
    if any(is_date_text(row[index]) and is_date_text(data_rows[0][index]) for index in present):
        return True
    if not (indices := [index for index in numeric_indices if index in present]):
        others = [other for other in data_rows if other != row]
        recurring_count = sum(any(other[i] == row[i] for other in others) for i in present)
        return len(row) > 1 and 2 * recurring_count > len(row)
    if not all(is_number(row[index]) for index in indices):
        return False
    parsed = parse_numbers([other[i] for other in [row, *data_rows] for i in indices])
    point, comma = parsed.values["."], parsed.values[","]
    values = np.where(np.isnan(point), comma, point).reshape(-1, len(indices))
    units = parsed.unit_codes.reshape(values.shape)
    # A ledger may have its currency sign in the first row only.
    has_unit = [code > 0 and not is_currency(parsed.units[code]) for code in units[0]]
    if (np.isinf(values[0]) | (~units[1:].any(axis=0) & has_unit)).all():
        return False  # names such as "1st" or "5 mg", above plain numbers
    return has_recurring_label(row, data_rows) or not _are_numeric_names(row, values)


def _are_numeric_names(row: Row, values: Array) -> bool:
    """Return True if the first of the (rows, columns) `values` are names, such as years."""
    first, others = values[0], values[1:]
    is_year = (values == np.round(values)) & (values >= 1900) & (values < 2100)
    steps = np.diff(values, axis=1)
    is_sorted = (steps > 0).all(axis=1) | (steps < 0).all(axis=1)
    is_named_by_year = is_year[0].all() and not is_year[1:].all(axis=0).any()
    if is_named_by_year or not is_sorted[0] or len(first) == 1:
        return bool(is_named_by_year)
    names = row if row[0] else row[1:]
    is_counter = len(names) > 2 and names == list(map(str, range(len(names))))  # as pandas writes
    is_scale = len(first) >= _MIN_SCALE_LENGTH and is_sorted[1:].mean() < 0.5
    low, high = np.fmin.reduce(others), np.fmax.reduce(others)
    margin = np.maximum(high - low, np.fmax(abs(low), abs(high))) * (1 + 10 / len(others))
    is_typical = not ((first < low - margin) | (first > high + margin)).any()
    is_even = len(first) > 2 and np.allclose(steps[0], steps[0, 0])
    has_name = any(cell and not (is_number(cell) or is_date_text(cell)) for cell in row)
    if is_counter or is_scale or (not is_typical and (is_even or has_name)):
        return True
    if is_typical and not (is_even or has_name):
        return False
    raise FoldwiseError(
        f"The first row ({quote_text(', '.join(row))}) may hold column names or data. Set --header "
        "to its row number, or --header none (header= in Python)."
    )
