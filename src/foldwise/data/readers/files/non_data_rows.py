"""Detection of footer rows and repeated headers in a text file or a sheet."""

from collections.abc import Callable, Iterable

import numpy as np

from foldwise.data.inference.dates import is_date_text
from foldwise.data.inference.numbers import is_number
from foldwise.data.inference.options import ParseOptions
from foldwise.data.inference.raw_columns import DictionaryColumn
from foldwise.data.readers.files.header import Row
from foldwise.data.readers.files.layout import Layout
from foldwise.data.readers.files.totals import TOTALS_LABEL
from foldwise.data.readers.raw_table import RawTable
from foldwise.formatting import format_count, quote_text

_MAX_FOOTER_NOTES = 10


def count_footer_rows(
    reversed_rows: Iterable[Row],
    is_absent_above: Callable[[str, int], bool],
    layout: Layout,
    options: ParseOptions,
) -> tuple[int, list[str]]:
    """Return the number of trailing rows that are not data, and a note for each non-blank one.

    `is_absent_above(text, n)` returns True if `text` does not occur above the last n rows. A text
    that does, such as the rating "Average", is data.
    """
    footer_count, notes, empty_row_count = 0, list[str](), 0
    for row in reversed_rows:
        cells = zip(layout.names, row, strict=False)
        if len(notes) == _MAX_FOOTER_NOTES or options.has_expected_label(cells):
            break
        label = _find_totals_label(row, layout)
        if label and is_absent_above(label, footer_count + 1):
            notes.insert(0, f"Left out a totals row: {quote_text(label)}.")
        elif _is_footnote(row, len(layout.names)) and is_absent_above(row[0], footer_count + 1):
            notes.insert(0, f"Skipped a line below the table: {quote_text(row[0])}.")
        elif any(row):
            break
        else:
            empty_row_count += len(row) > 1
        footer_count += 1
    if empty_row_count and options.expected is not None:
        empty_rows = format_count(empty_row_count, "empty row")
        notes.append(f"Skipped {empty_rows} at the end of the file.")
    return footer_count, notes


def _find_totals_label(row: Row, layout: Layout) -> str | None:
    """Return a label such as "Total", if `row` also differs in structure from the data rows."""
    index = next((i for i, cell in enumerate(row) if TOTALS_LABEL.fullmatch(cell)), None)
    if index is None or index >= len(layout.names) or len(layout.sample) < 2:
        return None
    has_wrong_type = index in layout.numeric_indices or is_date_text(layout.sample[0][index])
    is_sparser = sum(map(bool, row)) < min(sum(map(bool, other)) for other in layout.sample[:-1])
    return row[index] if has_wrong_type or (is_sparser and not any(row[:index])) else None


def _is_footnote(row: Row, column_count: int) -> bool:
    if column_count == 1 or not any(row[:1]) or any(row[1:]) or is_number(row[0]):
        return False
    # A short text followed by delimiters may be a row whose other cells are missing.
    return len(row) == 1 or (column_count > 2 and len(row[0].split()) > 3)


def drop_repeated_headers(table: RawTable, layout: Layout) -> RawTable:
    """Drop the extra headers of concatenated files and paginated reports."""
    masks = []
    for name, raw in table.columns.items():
        if name in layout.unnamed_columns:
            continue
        if not (isinstance(raw, DictionaryColumn) and name in raw.dictionary):
            return table
        masks.append(np.array([text == name for text in raw.dictionary])[raw.codes])
    # A name that also occurs in other rows is a label.
    if len(masks) < 2 or any((mask != masks[0]).any() for mask in masks):
        return table
    return table.take(~masks[0]).add_notes("Skipped the rows that repeat the header.")
