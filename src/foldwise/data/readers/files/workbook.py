"""Reading Excel and OpenDocument workbooks. Number and date cells keep their stored values."""

from datetime import timedelta
from typing import Any

import numpy as np

from foldwise.data.column import Array
from foldwise.data.inference.options import ParseOptions
from foldwise.data.inference.raw_columns import (
    DURATION_FORMAT,
    SHEET_DURATION_FORMAT,
    NumericColumn,
    RawColumn,
    convert_array,
    format_cell,
)
from foldwise.data.readers.files.header import Row, make_header_row_error
from foldwise.data.readers.files.layout import SAMPLE_ROWS, detect_layout
from foldwise.data.readers.files.non_data_rows import count_footer_rows, drop_repeated_headers
from foldwise.data.readers.files.source import ZIP_SIGNATURE, SourceFile
from foldwise.data.readers.raw_table import EmptyTableError, RawTable, check_column_count
from foldwise.data.table import NameIndex
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_list, quote_text


def is_workbook(source: SourceFile) -> bool:
    return source.has_signature(ZIP_SIGNATURE, b"\xd0\xcf\x11\xe0")


def read_workbook(source: SourceFile, sheet_name: str | None, options: ParseOptions) -> RawTable:
    grid, first_row, notes = _read_grid(source, sheet_name)
    if options.header_row:  # the grid starts at the sheet's first used row
        grid = grid[
            options.header_row - 1 - first_row if options.header_row > first_row else len(grid) :
        ]
        if not (len(grid) and any(cell is not None for cell in grid[0])):
            raise make_header_row_error(options.header_row)
    is_present = np.not_equal(grid, np.array(None))
    grid = grid[: np.flatnonzero(is_present.any(axis=1))[-1] + 1, is_present.any(axis=0)]
    layout = detect_layout(_format_rows(grid[:SAMPLE_ROWS]), options)
    body = grid[layout.data_start :]
    reversed_rows = _format_rows(body[-SAMPLE_ROWS:])[::-1]
    footer_count, footer_notes = count_footer_rows(
        [
            row if any(row[1:]) else row[:1] if _follows_empty_row(index, reversed_rows) else row
            for index, row in enumerate(reversed_rows)
        ],
        lambda text, row_count: not (body[: len(body) - row_count] == text).any(),
        layout,
        options,
    )
    body = body[: len(body) - footer_count]
    if not layout.keeps_empty_rows(options):
        body = body[np.not_equal(body, np.array(None)).any(axis=1)]
    if not len(body):
        raise EmptyTableError
    columns = {
        name: _convert_cells(column, name, options)
        for name, column in zip(layout.names, body.T, strict=True)
    }
    table = RawTable(columns, [*notes, *layout.notes], unnamed_columns=layout.unnamed_columns)
    return drop_repeated_headers(table.drop_margin_columns().add_notes(*footer_notes), layout)


def _convert_cells(cells: Array, name: str, options: ParseOptions) -> RawColumn:
    """A duration is in hours, like the 1:30 that the sheet shows and saves as CSV."""
    if options.has_format_1_rules:  # which has plain seconds
        seconds = (c.total_seconds() if isinstance(c, timedelta) else c for c in cells)
        cells = np.fromiter(seconds, object, len(cells))
    raw = convert_array(cells, name)
    if isinstance(raw, NumericColumn) and raw.column_format == DURATION_FORMAT:
        return NumericColumn(raw.values / 3600, column_format=SHEET_DURATION_FORMAT)
    return raw


def _follows_empty_row(index: int, reversed_rows: list[Row]) -> bool:
    """Return True if only single-cell rows lie between this row and an empty row above it."""
    boundary = next((row for row in reversed_rows[index:] if any(row[1:]) or not any(row)), None)
    return boundary is not None and not any(boundary)


def _format_rows(grid: Array) -> list[Row]:
    return [[format_cell(cell).strip() for cell in row] for row in grid.tolist()]


def _read_grid(source: SourceFile, sheet_name: str | None) -> tuple[Array, int, list[str]]:
    """Return the cells, the index of their first row in the sheet, and notes."""
    import python_calamine as calamine

    try:
        with source.path.open("rb") as file, calamine.load_workbook(file) as workbook:
            sheet, notes = _select_sheet(workbook, source, sheet_name)
    except calamine.PasswordError:
        raise FoldwiseError(
            f"{source.name} is password-protected. Save a copy without a password."
        ) from None
    except calamine.CalamineError as error:
        raise FoldwiseError(
            f"{source.name} cannot be read as a workbook ({quote_text(error, 100)}). Copy it "
            "again, or save the table as CSV."
        ) from None
    check_column_count(sheet.width)
    grid = np.array(sheet.to_python(empty_as_none=True), object)
    grid[grid == ""] = None
    if not np.not_equal(grid, np.array(None)).any():
        raise FoldwiseError(
            f"Sheet {quote_text(sheet.name)} of {source.name} is empty. "
            "Select another with --sheet."
        )
    # A vertically merged cell applies to each of its rows.
    for (top, left), (bottom, right) in (
        [] if _is_open_document(source) else sheet.merged_cell_ranges
    ):
        row, column = top - sheet.start[0], left - sheet.start[1]
        if left == right and 0 <= row < len(grid) and 0 <= column < sheet.width:
            grid[row : row + bottom - top + 1, column] = grid[row, column]
    return grid, sheet.start[0], notes


def _select_sheet(
    workbook: Any, source: SourceFile, sheet_name: str | None
) -> tuple[Any, list[str]]:
    """Load `sheet_name` or, by default, the first visible sheet that is too large for a cover."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    def load_sheet(name: str) -> Any:
        has_merges = not _is_open_document(source)
        return workbook.get_sheet_by_name(name, load_merged_cells=has_merges)

    worksheets = [info for info in workbook.sheets_metadata if info.typ == SheetTypeEnum.WorkSheet]
    names = [info.name for info in worksheets]
    if sheet_name is not None:
        index = NameIndex(names).find(sheet_name)
        if index is None:
            available = format_list([quote_text(name) for name in names])
            raise FoldwiseError(
                f"{source.name} has no sheet {quote_text(sheet_name)}. It has {available}."
            )
        return load_sheet(names[index]), []
    sheets = [
        load_sheet(info.name) for info in worksheets if info.visible == SheetVisibleEnum.Visible
    ]
    sheets = [sheet for sheet in sheets if sheet.height]
    if not sheets:
        raise FoldwiseError(f"{source.name} is empty. It needs a header and rows.")
    max_cell_count = max(sheet.height * sheet.width for sheet in sheets)
    selected = next(sheet for sheet in sheets if 10 * sheet.height * sheet.width > max_cell_count)
    others = format_list([quote_text(sheet.name) for sheet in sheets if sheet is not selected])
    note = f"Read the sheet {quote_text(selected.name)}, not {others}. Select one with --sheet."
    return selected, [note] * bool(others)


def _is_open_document(source: SourceFile) -> bool:
    """Return True for a zip archive whose first entry is named mimetype."""
    with source.path.open("rb") as file:
        return file.read(38).endswith(b"mimetype")
