"""Detection of placeholders: conventional codes such as -999, far outside a column's other values.

The decision needs only the count of each code and the range of the other values. Both are
mergeable, so a streamed table gets the same one as a table in memory.
"""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from foldwise.data.column import Array, Column, ColumnType, format_number
from foldwise.data.inference.identifiers import is_identifier_name
from foldwise.data.inference.markers import format_marker_notes
from foldwise.data.inference.na_values import mask_na_values
from foldwise.data.inference.options import ParseOptions
from foldwise.data.partitioned_table import PartitionedTable
from foldwise.data.table import Table
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_count, format_list, quote_text

_MIN_ROW_COUNT, _SAMPLE_SIZE = 10, 256
# Gaps between a code and the other values, in widths of their range.
_CERTAIN_GAP, _AMBIGUOUS_GAP = 8, 2
_MIN_DATE_GAP_DAYS = 5 * 365
_MAX_POSITIVE_FRACTION = 0.9  # a more frequent code is the usual value, such as "unlimited"

_NINES = [10.0**digits - 1 for digits in range(2, 13)]
_LIMITS = [2.0**15 - 1, 2.0**15, 2.0**16 - 1, 2.0**31 - 1, 2.0**31, 2.0**32 - 1, 2.0**63]
_LIMITS += [1e20, 1e30, 1e35, 1e36, 9.96921e36, 1e37, 1e38, 3.4e38, 3.4028235e38]
_LIMITS += [sys.float_info.max]
_FRACTIONS = [float(f"{nines:.0f}.{'9' * n}") for nines in _NINES[:4] for n in (1, 2, 3)]
# These are unlikely as a real value even once. The others must repeat.
_DISTINCTIVE = frozenset([*_NINES[1:], *_LIMITS, *(code for code in _FRACTIONS if code > 100)])
_SURVEY_CODES = [
    code for nines in _NINES for code in (nines - 1, nines - 2, nines / 9 * 8, nines / 9 * 7)
]
_MAGNITUDES = [*_NINES, *_LIMITS, *_FRACTIONS, *_SURVEY_CODES]
_ROUND_CODES = frozenset(-float(digit * 10**power) for digit in range(1, 10) for power in (2, 3, 4))
_CODES = [*_MAGNITUDES, *(-code for code in [7.0, 8.0, 9.0, *_MAGNITUDES]), *_ROUND_CODES]
# By the value in a column, which may have been rounded to float32.
_NUMBER_CODES = {code: code for code in _CODES} | {
    float(np.float32(code)): code for code in _CODES if code % 1 or 1e20 <= abs(code) < 1e39
}
# Epochs, and limits or conventional "no end" values of date types.
_DATE_TEXTS = """1582-10-14 1600-12-31 1601-01-01 1677-09-21 1753-01-01 1800-01-01 1858-11-17
    1899-12-30 1899-12-31 1900-01-01 1901-01-01 1904-01-01 1960-01-01 1969-12-31 1970-01-01
    2079-06-06 2099-01-01 2099-12-31 2100-01-01 2199-12-31 2262-04-11 2999-01-01 2999-12-31
    3000-01-01"""
_DATE_CODES = {day: day for day in np.array(_DATE_TEXTS.split(), "M8[D]").astype(float).tolist()}


def has_placeholder(numbers: Array, lows: Array, highs: Array) -> bool:
    """Return True if a column of `numbers`, with the given extremes, may have a placeholder."""
    return any(
        (low in _NUMBER_CODES or high in _NUMBER_CODES) and list_outlying_codes(numbers[:, index])
        for index, (low, high) in enumerate(zip(lows.tolist(), highs.tolist(), strict=True))
    )


@dataclass(frozen=True)
class _Summary:
    row_count: int
    code_counts: Counter[float]
    low: float  # of the other values, or NaN
    high: float

    @classmethod
    def from_column(cls, column: Column) -> Self:
        """Remove codes from both ends of the range. Those that lie inside it are real values."""
        values, counts, is_date = column.values, Counter[float](), column.kind is ColumnType.date
        values, codes = (np.floor(values), _DATE_CODES) if is_date else (values, _NUMBER_CODES)
        while found := codes.keys() & (extremes := _find_extremes(values)):
            if not counts:  # the tails are enough, which saves a full pass for each code
                sample = values[:: 1 + len(values) // _SAMPLE_SIZE].tolist()
                low, high = _find_extremes(np.array([x for x in sample if x not in codes]))
                values = np.append(values[~((values >= low) & (values <= high))], [low, high])
            others = values[values != (extreme := found.pop())]
            counts[codes[extreme]] += len(values) - len(others)
            values = others
        return cls(len(column), counts, *extremes)

    def __add__(self, other: Self) -> Self:
        extremes = _find_extremes(np.array([self.low, self.high, other.low, other.high]))
        counts = self.code_counts + other.code_counts
        return type(self)(self.row_count + other.row_count, counts, *extremes)

    def get_gap(self, code: float) -> float:
        """Return the distance from the range to `code`, which is negative inside the range."""
        return max(self.low - code, code - self.high)


def _find_extremes(values: Array) -> list[float]:
    return [float(ufunc.reduce(values, initial=np.nan)) for ufunc in (np.fmin, np.fmax)]


def _iter_outlying_codes(column: Column, summary: _Summary) -> Iterator[tuple[float, bool]]:
    """Yield each code that may be a placeholder, and whether it certainly is one."""
    assess_code = _assess_date_code if column.kind is ColumnType.date else _assess_number_code
    # Nearest first, since a code that is a real value widens the range.
    for code in sorted(summary.code_counts, key=lambda code: (summary.get_gap(code), code)):
        if summary.get_gap(code) > 0:
            if (is_certain := assess_code(code, summary, column.column_format.unit)) is None:
                summary = replace(summary, low=min(summary.low, code), high=max(summary.high, code))
            else:
                yield code, is_certain


def _assess_date_code(code: float, summary: _Summary, unit: str) -> bool | None:
    """Return True for a placeholder, and None for a real date."""
    is_yearly = all(_format_day(day).endswith("01-01") for day in (summary.low, summary.high))
    return True if summary.get_gap(code) >= _MIN_DATE_GAP_DAYS and not is_yearly else None


def _assess_number_code(code: float, summary: _Summary, unit: str) -> bool | None:
    """Return True for a placeholder, False for an ambiguous code, and None for a real value."""
    low, high, count = summary.low, summary.high, summary.code_counts[code]
    if low == high or (count == 1 and abs(code) not in _DISTINCTIVE):
        return None
    gap = summary.get_gap(code) / (high - low)
    if code > 0:
        min_gap = _AMBIGUOUS_GAP if count > 1 else _CERTAIN_GAP
        if gap < min_gap or count > _MAX_POSITIVE_FRACTION * summary.row_count:
            return None
        is_price = unit or all(format_number(bound).endswith("9") for bound in (low, high))
        return gap >= _CERTAIN_GAP and not is_price
    is_only_negative = low >= 0 and -code != high
    if code == -7:  # surveys that use it also use -8 or -9
        is_only_negative &= bool(summary.code_counts.keys() & {-8, -9})
    if code in _ROUND_CODES:
        is_only_negative &= sum(other < 0 for other in summary.code_counts) == 1
    if gap < _AMBIGUOUS_GAP and not is_only_negative:
        return None
    return gap >= _CERTAIN_GAP or code not in _ROUND_CODES


def _format_day(day: float) -> str:
    return str(np.datetime64(int(np.floor(day)), "D"))


def _format_code(column: Column, code: float) -> str:
    return _format_day(code) if column.kind is ColumnType.date else format_number(code)


def list_outlying_codes(numbers: Array) -> list[str]:
    """Return those of `numbers` that may be placeholders."""
    column = Column("", ColumnType.number, numbers.astype(np.float64, copy=False))
    if len(column) < _MIN_ROW_COUNT:
        return []
    codes = _iter_outlying_codes(column, _Summary.from_column(column))
    return [_format_code(column, code) for code, _ in codes]


def mask_placeholders(table: PartitionedTable, options: ParseOptions) -> PartitionedTable:
    """Read placeholders as missing, and add them to `na_values`. Raise for an ambiguous code.

    It skips the columns whose type is expected or was set, and those with an identifier's name.
    """
    columns = {
        column.name: column
        for column in table.sample.columns
        if column.kind in (ColumnType.number, ColumnType.date)
        and not (column.inferred or options.get_expected(column.name))
    }
    if not (columns and options.rules_version > 1 and table.row_count >= _MIN_ROW_COUNT):
        return table
    kinds, placeholders = {name: column.kind for name, column in columns.items()}, {}
    for name, summary in table.partitions.map_reduce(partial(_summarize_columns, kinds)).items():
        if not summary.code_counts or is_identifier_name(name):
            continue
        codes = dict(_iter_outlying_codes(columns[name], summary))
        ambiguous = [code for code, is_certain in codes.items() if not is_certain]
        if ambiguous and options.is_needed(name):
            raise _make_ambiguity_error(name, ambiguous[0], summary)
        if codes and not ambiguous:
            placeholders[name] = tuple(_format_code(columns[name], code) for code in codes)
    if not placeholders:
        return table
    needed = {name: texts for name, texts in placeholders.items() if options.is_needed(name)}
    notes = (format_placeholder_note(needed),) if needed else ()
    mask_columns = partial(_mask_columns, placeholders, notes)
    partitions = table.partitions.map(mask_columns).persist()
    if table.is_in_memory and len(partitions) == 1:
        return PartitionedTable.from_table(*partitions.iter_results(lambda partition: partition))
    return replace(table, partitions=partitions, sample=mask_columns(table.sample))


def _summarize_columns(kinds: dict[str, ColumnType], table: Table) -> dict[str, _Summary]:
    return {c.name: _Summary.from_column(c) for c in table.columns if kinds.get(c.name) is c.kind}


def _mask_columns(
    placeholders: dict[str, tuple[str, ...]], notes: tuple[str, ...], table: Table
) -> Table:
    def mask_column(column: Column) -> Column:
        if column.levels is not None or not (texts := placeholders.get(column.name)):
            return column
        na_values = column.column_format.na_values + texts
        return replace(
            column,
            values=mask_na_values(column, texts).values,
            column_format=replace(column.column_format, na_values=na_values),
            notes=column.notes + format_marker_notes(set(texts)),
            inferred=column,
        )

    columns = tuple(map(mask_column, table.columns))
    return replace(table, columns=columns, notes=table.notes + notes)


def format_placeholder_note(placeholders: Mapping[str, Sequence[str]]) -> str:
    """Describe the `placeholders` of each column, and how to keep them."""
    cells = [f"{' and '.join(texts)} in {quote_text(name)}" for name, texts in placeholders.items()]
    return (
        f"Read as missing, since each is a common placeholder far from the other values: "
        f"{format_list(cells)}. To keep a real value, set its column's type with --kind (kinds= "
        "in read_table)."
    )


def _make_ambiguity_error(name: str, code: float, summary: _Summary) -> FoldwiseError:
    text, rows = format_number(code), format_count(summary.code_counts[code], "row")
    return FoldwiseError(
        f"Column {quote_text(name)} has {text} in {rows}, which may be a placeholder, as its other "
        f"values lie from {summary.low:g} to {summary.high:g}. If it means missing, set "
        f"--na-values {quote_text(f'{name}={text}', None)}, or --na-values={text} for all columns. "
        f"If it is real, set --kind {quote_text(f'{name}=number', None)} (na_values= or kinds= in "
        "read_table)."
    )
