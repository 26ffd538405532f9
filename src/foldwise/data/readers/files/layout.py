"""Detection of the header and the first data row in a text file or a sheet."""

import re
from collections import Counter
from dataclasses import dataclass

from foldwise.data.column import ColumnType
from foldwise.data.inference.markers import NUMERIC_MISSING_MARKERS, is_numeric_marker
from foldwise.data.inference.numbers import is_number
from foldwise.data.inference.options import ParseOptions
from foldwise.data.readers.files.header import (
    Row,
    find_header_index,
    find_known_header,
    has_recurring_label,
    is_data_row,
    join_header_rows,
)
from foldwise.data.readers.raw_table import check_column_count
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_count, quote_text

SAMPLE_ROWS = 120
_QUANTITY_START = re.compile(r"[-+<>]?(PT?)?\d")  # of a number, a bound or a duration


@dataclass(frozen=True)
class Layout:
    names: list[str]  # one for each cell of a data row
    unnamed_columns: frozenset[str]  # the generated names
    data_start: int  # the index of the first data row
    sample: list[Row]  # the first data rows
    numeric_indices: list[int]  # the columns that are mostly numbers in the sample
    notes: list[str]

    def keeps_empty_rows(self, options: ParseOptions) -> bool:
        """Predictions must align with the input rows, and in one column a blank is missing."""
        return options.expected is not None or len(self.names) == 1


def detect_layout(rows: list[Row], options: ParseOptions) -> Layout:
    """Detect the layout from the first `rows` of a file or a sheet."""
    width = find_modal_width(rows)
    check_column_count(width)
    full_rows = [row for row in rows if len(row) == width and any(row)]
    sample_columns = (
        list(zip(*full_rows[len(full_rows) // 2 :][:40], strict=True)) if full_rows[1:] else []
    )
    numeric_indices = [
        index for index, cells in enumerate(sample_columns) if _is_mostly_numeric(cells)
    ]
    nonempty_column_count = sum(map(any, sample_columns)) or width
    header_index, has_header = find_known_header(rows, options)
    if header_index is None:
        header_index = find_header_index(rows, width, nonempty_column_count, numeric_indices)
    header, start = rows[header_index], header_index + 1
    data_rows = [row for row in rows[start:] if len(row) == width and any(row)]
    notes = []
    if has_header is None:
        upper, lower = rows[header_index - 1] if header_index else [], rows[start:][:1]
        if names := join_header_rows(upper, header, data_rows, numeric_indices, options):
            header, header_index = names, header_index - 1
        elif lower and (
            names := join_header_rows(header, lower[0], data_rows[1:], numeric_indices, options)
        ):
            header, start, data_rows = names, start + 1, data_rows[1:]
        notes += ["Joined the two rows of the header."] * bool(names)
        has_header = bool(names) or not is_data_row(header, data_rows, numeric_indices)
        if not has_header:
            if len(upper) > 1 and all(upper):
                raise _make_width_error(upper, width)
            notes.append(
                "The file has no header, so the columns are named column1, column2 and so on. If "
                "it has one, set --header."
            )
    if titles := [row for row in rows[:header_index] if any(row)]:
        first = quote_text(next(filter(None, titles[0])))
        notes.insert(0, f"Skipped {format_count(len(titles), 'row')} above the header: {first}.")
    if not has_header:
        header, start = [""] * width, header_index
    elif (
        data_rows
        and rows[start] is data_rows[0]
        and _has_units_row(header, data_rows, numeric_indices, options)
    ):
        units = " ".join(filter(None, data_rows[0]))
        notes.append(f"Skipped a row of units below the header: {quote_text(units)}.")
        start += 1
    sample = [row for row in rows[start:] if len(row) == width and any(row)]
    names, unnamed_columns = _make_column_names(_align_header(header, width, sample), notes)
    return Layout(names, frozenset(unnamed_columns), start, sample, numeric_indices, notes)


def find_modal_width(rows: list[Row]) -> int:
    """Return the most frequent number of cells in the non-blank `rows`."""
    widths = Counter(len(row) for row in rows if any(row))
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _is_mostly_numeric(cells: tuple[str, ...]) -> bool:
    present = [cell for cell in cells[:12] if cell.casefold() not in NUMERIC_MISSING_MARKERS]
    return 2 * sum(map(is_number, present)) > len(present)


def _has_units_row(
    header: Row, data_rows: list[Row], numeric_indices: list[int], options: ParseOptions
) -> bool:
    """Return True if the row after the header has words or dashes in the numeric columns."""
    row, has_only_dashes = data_rows[0], not "".join(data_rows[0]).strip("-")
    if options.expected is not None:  # training's types are more reliable than a few new rows
        expected = map(options.get_expected, _align_header(header, len(row), data_rows))
        numeric_indices = [
            i for i, column in enumerate(expected) if column and column.kind is ColumnType.number
        ]
        has_only_dashes = has_only_dashes and any(
            cell not in NUMERIC_MISSING_MARKERS for cell in row
        )
    cells = [
        row[index]
        for index in numeric_indices
        if row[index].casefold() not in NUMERIC_MISSING_MARKERS
    ]
    has_words = not all(map(is_numeric_marker, cells)) and not any(
        _QUANTITY_START.match(cell) or is_number(cell) for cell in cells
    )
    rest_is_empty = not any(cell for index, cell in enumerate(row) if index not in numeric_indices)
    is_units_row = has_only_dashes or (has_words and (len(cells) > 1 or rest_is_empty))
    return is_units_row and not has_recurring_label(row, data_rows[1:])


def _align_header(header: Row, width: int, sample: list[Row]) -> Row:
    """Pad or trim `header` to `width` cells."""
    if len(header) == width + 1 and header[0] == "#":  # as NumPy's savetxt writes it
        return header[1:]
    if len(header) == width - 1:
        # Either each data line ends in a delimiter, or R wrote row names without a column name.
        return [*header, ""] if not any(row[-1] for row in sample) else ["", *header]
    if len(header) < width or any(header[width:]):
        raise _make_width_error(header, width)
    return header[:width]


def _make_width_error(header: Row, width: int) -> FoldwiseError:
    return FoldwiseError(
        f"The header has {format_count(len(header), 'name')}, but most rows have "
        f"{format_count(width, 'cell')}. Set --header or --delimiter, or give each column one "
        "name, and put quotes around a cell that holds the delimiter."
    )


def _make_column_names(header: Row, notes: list[str]) -> tuple[list[str], set[str]]:
    names: dict[str, None] = {}
    unnamed_columns = set()
    for position, cell in enumerate(header, 1):
        # pandas and R write their row index in an unnamed first column.
        default_name = "unnamed" if position == 1 and any(header) else f"column{position}"
        name = " ".join(cell.split()) or default_name
        while name in names:
            notes.append(
                f"Column {position} repeats the name {quote_text(name)}, so it has ({position}) "
                "added."
            )
            name = f"{name} ({position})"
        if not cell:
            unnamed_columns.add(name)
        names[name] = None
    return list(names), unnamed_columns
