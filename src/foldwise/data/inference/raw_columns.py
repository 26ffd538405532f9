"""Columns as a reader returns them, before type inference."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import compress, count, repeat
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from foldwise.data.column import (
    DEFAULT_FORMAT,
    Array,
    ColumnFormat,
    count_codes,
    format_number,
    recode,
)
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text

LONG_INTEGER_DIGITS = 17  # float64 cannot represent every integer of this length
HIGH_CARDINALITY_THRESHOLD = 50_000  # distinct texts
# The units of time, which are converted to a model's unit when new rows are read.
SECONDS_PER_UNIT = {
    "s": 1,
    "min": 60,
    "h": 3600,
    "[h]": 3600,
    "h:mm": 3600,
    "h:mm:ss": 3600,
    "days": 86_400,
}
# Exports write ="02134" or '02134 to stop a spreadsheet from converting the digits.
_ESCAPED_DIGITS = re.compile(r"""="([^"]+)"|'(-?\d[\d.,]*)""")
DURATION_FORMAT, HOURS_FORMAT = ColumnFormat(unit="s"), ColumnFormat(unit="h")
SHEET_DURATION_FORMAT = ColumnFormat(unit="[h]")  # a spreadsheet's code for elapsed hours
CLOCK_UNITS = (HOURS_FORMAT.unit, SHEET_DURATION_FORMAT.unit)  # whose text is hh:mm:ss
PADDING = " \t\r\n\0\xa0\u200b\u3000\ufeff"


class CellTypeError(FoldwiseError, TypeError):
    """A cell is not text, a real number or a date."""


@dataclass(frozen=True)
class NumericColumn:
    """Cells that the source has parsed: float64, NaN if missing, and dates as days since 1970.

    A timestamp is its wall-clock time. A duration or a time of day has a `column_format.unit` in
    `SECONDS_PER_UNIT`.
    """

    values: NDArray[np.float64]
    is_date: bool = False
    column_format: ColumnFormat = DEFAULT_FORMAT
    row_indices: Array | range | None = None  # in the whole table, if these rows are a subset

    def __len__(self) -> int:
        return len(self.values)

    @property
    def present_count(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.values)))

    def take(self, rows: Array | slice) -> Self:
        return replace(self, values=self.values[rows])


@dataclass(frozen=True)
class DictionaryColumn:
    """Dictionary-encoded text: row i holds `dictionary[codes[i]]`, so each text is parsed once.

    The dictionary may contain duplicates.
    """

    codes: NDArray[np.int32]
    dictionary: list[str]
    is_categorical: bool = False  # declared so by the source
    source_numbers: NDArray[np.float64] | None = None  # per text, the source's number or NaN
    row_indices: Array | range | None = None  # in the whole table, if these rows are a subset
    row_counts: Array | None = None  # per text, in place of the counts of `codes`
    declared_order: tuple[str, ...] = ()  # of an ordered category, including its unused labels

    @classmethod
    def from_objects(cls, cells: list[Any]) -> Self:
        cell_types = set(map(type, cells))
        if bool in cell_types and {int, float} & cell_types:  # True and 1 are one key of a dict
            cells = [str(cell) if type(cell) is bool else cell for cell in cells]
        distinct, codes = factorize(cells)
        texts = (cell if type(cell) is str else format_cell(cell) for cell in distinct)
        column = cls.from_stripped(codes, list(map(str.strip, texts, repeat(PADDING))))
        if not {int, float} & cell_types:
            return column
        # An integer that overflows a float is infinite as text.
        pairs = zip(distinct, column.dictionary, strict=True)
        numbers = [float(text or "nan") if type(c) in (int, float) else np.nan for c, text in pairs]
        return replace(column, source_numbers=np.array(numbers))

    @classmethod
    def from_stripped(cls, codes: Array, texts: list[str]) -> Self:
        """`texts` must have no PADDING at either end."""
        if any(map(_ESCAPED_DIGITS.fullmatch, texts[:3])):
            matches = map(_ESCAPED_DIGITS.fullmatch, texts)
            texts = [m[1] or m[2] if m else text for m, text in zip(matches, texts, strict=True)]
        return cls(codes, texts)

    @classmethod
    def from_booleans(cls, codes: Array) -> Self:
        """A null has the code −1."""
        return replace(cls.from_categories(codes, [False, True]), is_categorical=False)

    @classmethod
    def from_categories(cls, codes: Array, labels: list[Any], is_ordered: bool = False) -> Self:
        """Return a declared category without its unused `labels`. A null has the code −1."""
        codes = codes.astype(np.int32, copy=False)
        is_used = count_codes(codes, len(labels)) > 0
        entries = cls.from_objects(list(compress([*labels, None], is_used.tolist())))
        mapping = np.zeros(len(is_used), np.int32)
        mapping[is_used] = entries.codes
        order = tuple(cls.from_objects(labels).dictionary) if is_ordered else ()
        if is_used[-1] or (mapping[:-1] != np.arange(len(labels))).any():
            codes = recode(codes, mapping[:-1], mapping[-1])
        return replace(entries, codes=codes, is_categorical=True, declared_order=order)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def present_count(self) -> int:
        return int(self.count_rows()[list(map(bool, self.dictionary))].sum())

    def take(self, rows: Array | slice) -> Self:
        used_codes, codes = np.unique(self.codes[rows], return_inverse=True)
        return replace(
            self,
            codes=codes.astype(np.int32),
            dictionary=[self.dictionary[code] for code in used_codes],
            source_numbers=None if self.source_numbers is None else self.source_numbers[used_codes],
        )

    def count_rows(self) -> NDArray[np.intp]:
        """Return the row count of each dictionary entry."""
        if self.row_counts is not None:
            return self.row_counts
        return count_codes(self.codes, len(self.dictionary))[:-1]

    def format_example(self, mask: NDArray[np.bool_]) -> str:
        """Format the text and row of the first cell whose dictionary entry is in `mask`."""
        row = int(np.argmax(mask[self.codes]))
        return f"{quote_text(self.dictionary[self.codes[row]])} in {format_row(self, row)}"


RawColumn = NumericColumn | DictionaryColumn


def format_row(column: RawColumn, index: int) -> str:
    """Format a local row `index` as the 1-based row number in the whole table."""
    return f"row {(index if column.row_indices is None else column.row_indices[index]) + 1:,}"


def concatenate_raw_columns(columns: Sequence[RawColumn]) -> RawColumn:
    """Concatenate `columns`. The result is numeric only if all the non-empty ones are."""
    nonempty = [column for column in columns if column.present_count] or columns
    numeric = [column for column in nonempty if isinstance(column, NumericColumn)]
    if len(numeric) == len(nonempty) and len({column.is_date for column in numeric}) == 1:
        values = [
            column.values if isinstance(column, NumericColumn) else np.full(len(column), np.nan)
            for column in columns
        ]
        return replace(numeric[0], values=np.concatenate(values))
    encoded = list(map(to_dictionary_column, columns))
    dictionary, codes = factorize(text for texts in encoded for text in texts.dictionary)
    mappings = np.split(codes, np.cumsum([len(texts.dictionary) for texts in encoded])[:-1])
    numbers = np.full(len(dictionary), np.nan)
    for column, texts, mapping in zip(columns, encoded, mappings, strict=True):
        if isinstance(column, NumericColumn) and not (column.is_date or column.column_format.unit):
            numbers[mapping[texts.codes]] = column.values
        elif texts.source_numbers is not None:
            numbers[mapping] = texts.source_numbers
    recoded = [mapping[texts.codes] for texts, mapping in zip(encoded, mappings, strict=True)]
    is_categorical = all(texts.is_categorical for texts in encoded)
    order = tuple(dict.fromkeys(label for texts in encoded for label in texts.declared_order))
    return DictionaryColumn(
        np.concatenate(recoded), dictionary, is_categorical, numbers, declared_order=order
    )


def factorize(cells: Iterable[Any]) -> tuple[list[Any], NDArray[np.int32]]:
    """Return the distinct cells in order of appearance, and each cell's index among them."""
    indices: dict[Any, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(indices.__getitem__, cells), np.int32)
    return list(indices), codes


def convert_array(values: Array, name: str) -> RawColumn:
    """Convert a one-dimensional array of any dtype to a raw column."""
    if values.dtype.kind == "M":
        times = values.astype("M8[us]") if values.dtype == "M8[ns]" else values
        seconds = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        return NumericColumn(seconds / 86_400, is_date=True)
    if values.dtype.kind == "m":
        if np.datetime_data(values.dtype)[0] in ("Y", "M"):  # of the Gregorian mean length
            values = values.astype("m8[s]")
        return NumericColumn(values / np.timedelta64(1, "s"), column_format=DURATION_FORMAT)
    if values.dtype.kind in "bf" or (values.dtype.kind in "iu" and not has_long_integers(values)):
        return NumericColumn(values.astype(np.float64, copy=False))
    cells = values.tolist()
    cell_types = set(map(type, cells)) - {type(None)}
    if cell_types == {np.timedelta64}:  # which counts as an integer
        return convert_array(np.array(cells, "m8[us]"), name)
    if bool not in cell_types and all(issubclass(t, Real | Decimal) for t in cell_types):
        with suppress(OverflowError, ValueError):  # as for a signalling NaN
            numbers = values.astype(np.float64)
            if cell_types == {float} or not has_long_integers(numbers):
                return NumericColumn(numbers)
    elif all(issubclass(cell_type, timedelta) for cell_type in cell_types):
        durations = [np.nan if cell is None else cell.total_seconds() for cell in cells]
        return NumericColumn(np.array(durations), column_format=DURATION_FORMAT)
    elif cell_types == {time}:
        hours = [np.nan if cell is None else _convert_to_hours(cell) for cell in cells]
        return NumericColumn(np.array(hours), column_format=HOURS_FORMAT)
    for cell_type in cell_types:
        if issubclass(cell_type, list | tuple | dict | set | np.ndarray | complex):
            # scikit-learn's estimator checks match this wording.
            raise CellTypeError(
                f"Column {quote_text(name)} holds a {cell_type.__name__}, but each cell of the "
                "argument must be a string, a real number or a date. Convert the column or drop it."
            )
    return DictionaryColumn.from_objects(cells)


def _convert_to_hours(cell: time) -> float:
    return cell.hour + cell.minute / 60 + (cell.second + cell.microsecond / 1e6) / 3600


def has_long_integers(integers: Array) -> bool:
    """Return True if any value is so large that float64 may have lost its last digits."""
    extremes = (ufunc.reduce(integers, None, initial=0) for ufunc in (np.fmin, np.fmax))
    return any(abs(float(extreme)) >= 2**53 for extreme in extremes)


def to_dictionary_column(column: RawColumn) -> DictionaryColumn:
    if isinstance(column, DictionaryColumn):
        return column
    distinct, codes = np.unique(column.values, return_inverse=True)
    format_value = _format_hours if column.column_format.unit in CLOCK_UNITS else format_number
    texts = _format_dates(distinct) if column.is_date else map(format_value, distinct.tolist())
    dictionary = ["" if text in ("nan", "NaT") else text for text in texts]
    return DictionaryColumn(codes.astype(np.int32), dictionary)


def _format_hours(hours: float) -> str:
    if np.isnan(hours):
        return ""
    minutes, seconds = divmod(round(abs(hours) * 3600), 60)
    return f"{'-' * (hours < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"


def _format_dates(days: Array) -> list[str]:
    unit = "s" if (days % 1 > 0).any() else "D"
    return np.round(days * 86_400).astype("M8[s]").astype(f"M8[{unit}]").astype(str).tolist()


def format_cell(cell: object) -> str:
    if isinstance(cell, timedelta):
        seconds = cell.total_seconds()
        return f"{'-' * (seconds < 0)}PT{abs(seconds):f}".rstrip("0").removesuffix(".") + "S"
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, float):
        return format_number(float(cell))
    return "" if cell is None else cell.isoformat() if isinstance(cell, date) else str(cell)
