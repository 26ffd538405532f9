"""A table as the text and JSON that `inspect` prints."""

from typing import Any

import numpy as np

from foldwise.data.column import Column, ColumnType
from foldwise.data.column_statistics import ColumnStatistics
from foldwise.data.table import Table
from foldwise.formatting import format_count, format_list, quote_text
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.report.wording import align_columns, format_number

# Of all the rows, of which the table may hold only some.
StatisticsByColumn = dict[str, ColumnStatistics]


def build_table_json(table: Table, statistics: StatisticsByColumn) -> dict[str, Any]:
    notes = _list_column_notes(table, statistics)
    columns = [
        {
            "name": column.name,
            "kind": column.kind.value,
            "missing": statistics[column.name].missing_count,
        }
        | (
            {"mean": statistics[column.name].get_mean("value")}
            if column.kind is ColumnType.number
            else {}
        )
        | {"notes": notes[column.name]}
        for column in table.columns
    ]
    return {"rows": _count_rows(statistics), "columns": columns, "notes": table.notes}


def format_table(table: Table, statistics: StatisticsByColumn) -> str:
    rows = [["column", "missing", "kind", ""]]
    for column in table.columns:
        summary = _describe_values(column, statistics[column.name])
        missing_count = statistics[column.name].missing_count
        rows.append([column.name, f"{missing_count:,}", column.kind.value, summary])
    by_column = _list_column_notes(table, statistics).items()
    notes = [
        f"{quote_text(name)}: {'; '.join(column_notes)}"
        for name, column_notes in by_column
        if column_notes
    ]
    row_count, column_count = _count_rows(statistics), len(table.columns)
    size = f"{format_count(row_count, 'row')} and {format_count(column_count, 'column')}:"
    return "\n".join([size, *align_columns(rows), *table.notes, *notes])


def _count_rows(statistics: StatisticsByColumn) -> int:
    return next(iter(statistics.values())).row_count


def _list_column_notes(table: Table, statistics: StatisticsByColumn) -> dict[str, list[str]]:
    """How each column was read, and how a model fitted to all these rows would encode it."""
    notes = Preprocessor.fit(table, statistics).notes
    return {column.name: [*column.notes, *notes.get(column.name, ())] for column in table.columns}


def _describe_values(column: Column, statistics: ColumnStatistics) -> str:
    if column.kind is ColumnType.number:
        return f"mean {format_number(statistics.get_mean('value'))}"
    if column.kind is ColumnType.category:
        return format_list([quote_text(level, 20) for level in column.levels or ()])
    if column.kind is ColumnType.date:
        first, last = np.array(statistics.extremes["value"]).astype("datetime64[D]")
        return f"{first} to {last}"
    return "free text" if column.kind is ColumnType.text else "not used by models"
