"""Detection of subtotal rows, and of a last row that sums the others."""

import re
from collections.abc import Mapping
from functools import partial

import numpy as np

from foldwise.data.column import Column, ColumnType
from foldwise.data.inference.options import ParseOptions
from foldwise.data.inference.raw_columns import HIGH_CARDINALITY_THRESHOLD, DictionaryColumn
from foldwise.data.partitioned_table import PartitionedTable
from foldwise.data.readers.raw_table import RawTable
from foldwise.data.table import Table
from foldwise.formatting import format_count

TOTALS_NOTE = "Left out a totals row: the last row sums the others."
TOTALS_LABEL = re.compile(
    r"(grand |overall )?(totals?|sum|summe|gesamt\w*|totaal|totale|итого|合計|合计|average|mean)"
    r"( ?[:(].*)?",
    re.IGNORECASE,
)
_SUBTOTAL_LABELS = frozenset({"Subtotal", "SUBTOTAL", "subtotal", "Sub-total", "Sub Total"})
_GROUP_TOTAL_SUFFIXES = (" Total", " total", " Subtotal", " subtotal", " Ergebnis")


def drop_subtotal_rows(table: RawTable, options: ParseOptions) -> RawTable:
    is_subtotal = np.zeros(table.row_count, bool)
    for name, raw in table.columns.items():
        if isinstance(raw, DictionaryColumn) and len(raw.dictionary) <= HIGH_CARDINALITY_THRESHOLD:
            labels = {
                label
                for label in _find_subtotal_labels(raw)
                if not options.has_expected_label([(name, label)])
            }
            if labels:
                is_subtotal |= np.array([text in labels for text in raw.dictionary])[raw.codes]
    if not is_subtotal.any():
        return table
    note = f"Left out {format_count(int(is_subtotal.sum()), 'subtotal row')}."
    return table.take(~is_subtotal).add_notes(note)


def _find_subtotal_labels(texts: DictionaryColumn) -> set[str]:
    """Find "Subtotal", and a label such as "North Total" that occurs once, below "North"."""
    labels = set(_SUBTOTAL_LABELS.intersection(texts.dictionary))
    for code, text in enumerate(texts.dictionary):
        if text.endswith(_GROUP_TOTAL_SUFFIXES):
            rows = np.flatnonzero(texts.codes == code)
            previous_text = texts.dictionary[texts.codes[rows[0] - 1]]
            if len(rows) == 1 and text.rpartition(" ")[0] == previous_text:
                labels.add(text)
    return labels


def has_totals_row(table: PartitionedTable, options: ParseOptions) -> bool:
    """Return True if the last row sums the others, and has no label except one such as "Total".

    `table.head` must end in that row.
    """
    columns = [column.inferred or column for column in table.sample.columns]
    columns = [column for column in columns if not column.is_empty]
    if not columns or table.row_count < 3:
        return False
    present = [column for column in columns if not column.take(slice(-1, None)).missing_count]
    labels = {column.name: column.levels[column.values[-1]] for column in present if column.levels}
    if (
        any(column.kind is ColumnType.date for column in present)
        or options.has_expected_label(labels.items())
        or not all(map(TOTALS_LABEL.fullmatch, labels.values()))
    ):
        return False
    numeric = [column for column in present if column.kind is ColumnType.number]
    # The sums cost a streamed table a pass, so its sample must first suggest a total.
    if not (table.is_in_memory or any(map(_ends_in_largest_value, numeric))):
        return False
    sums = table.partitions.map_reduce(partial(_sum_columns, [column.name for column in numeric]))
    total_count = sum(_ends_in_total(column, sums) for column in numeric)
    if labels:
        return total_count > 0
    # Without a label, one total in a few rows may be a coincidence, as in 1, 2, 3.
    return table.row_count > 5 and total_count >= max(1 + (present == columns), len(numeric) / 2)


def _ends_in_largest_value(column: Column) -> bool:
    return bool(abs(column.values[-1]) >= np.nanmax(abs(column.values)) > 0)


def _sum_columns(names: list[str], partition: Table) -> dict[str, float]:
    columns = (partition[name].inferred or partition[name] for name in names)
    return {column.name: float(np.nansum(column.values)) for column in columns}


def _ends_in_total(column: Column, sums: Mapping[str, float]) -> bool:
    last_value = column.values[-1]
    other_rows_sum = sums[column.name] - last_value
    if last_value == 0 or abs(last_value - other_rows_sum) > 1e-4 * abs(last_value):
        return False
    return bool(np.count_nonzero(np.nan_to_num(column.values[:-1])) > 1)
