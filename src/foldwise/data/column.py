"""A typed column."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
State = dict[str, Any]

MAX_LABELS = 500_000  # per category column, since a model stores every label
_CHUNK_SIZE = 1 << 15  # NumPy widens indices to 64 bits, and a chunk of them fits in the cache


class ColumnType(StrEnum):
    """The type of a column, which the public interface calls its kind."""

    number = "number"
    category = "category"
    date = "date"
    identifier = "identifier"
    text = "text"
    empty = "empty"


@dataclass(frozen=True)
class ColumnFormat:
    """The text format of a column. A model stores it, since a few new rows may be ambiguous."""

    decimal: str | None = None  # "." or ","
    unit: str = ""
    date_order: str | None = None  # "dmy", "mdy" or "ymd"
    date_format: str | None = None  # only if ambiguous, such as "YYYYMMDD" or "Mon-YY"
    coerce_errors: bool = False  # the user set the type, so an unparsable cell is missing
    na_values: tuple[str, ...] = ()  # the user's missing-value markers, then detected placeholders
    has_own_decimal: bool = False  # another column of the table had the other decimal mark
    time_zone: str | None = None  # of dates, as inference/time_zones.py describes
    rules_version: int = 2  # 1 for a format-1 model, whose new rows keep that format's rules


DEFAULT_FORMAT = ColumnFormat()


@dataclass(frozen=True, eq=False)
class Column:
    """A column of numbers, dates or labels.

    Attributes
    ----------
    name : str
        The name in the source.
    kind : ColumnType
        The inferred type, or the one that the user set.
    values : ndarray of shape (row_count,)
        Without `levels`, float64 with NaN for a missing cell; dates are days since 1970-01-01.
        With `levels`, int32 indices into them, with −1 for a missing cell.
    levels : tuple of str or None
        The distinct labels.
    column_format : ColumnFormat
        The format that the cells were parsed with.
    notes : tuple of str
        The assumptions that type inference made.
    inferred : Column or None
        The column as it was inferred, if the user set its type or its placeholders were masked.
        Fingerprints use it.
    declared_order : tuple of str
        The labels of an ordered category. `levels` stay sorted, so that splits do not depend on
        the source's data type.
    """

    name: str
    kind: ColumnType
    values: Array = field(repr=False)
    levels: tuple[str, ...] | None = field(default=None, repr=False)
    column_format: ColumnFormat = field(default=DEFAULT_FORMAT, repr=False)
    notes: tuple[str, ...] = ()
    inferred: "Column | None" = field(default=None, repr=False)
    declared_order: tuple[str, ...] = field(default=(), repr=False)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_missing(self) -> NDArray[np.bool_]:
        """The (row_count,) mask of missing cells."""
        return np.isnan(self.values) if self.levels is None else self.values < 0

    @property
    def missing_count(self) -> int:
        """The number of missing cells."""
        return int(np.count_nonzero(self.is_missing))

    missing = missing_count  # as the JSON of `foldwise inspect` names it

    @property
    def is_empty(self) -> bool:
        """Whether every cell is missing."""
        first = self.values[:1]  # usually present, which avoids a full pass
        is_present = (~np.isnan(first) if self.levels is None else first >= 0).any()
        return not is_present and self.missing_count == len(self)

    def count_levels(self) -> NDArray[np.intp]:
        """Return the row count of each level. After `take`, some may be zero."""
        assert self.levels is not None
        return count_codes(self.values, len(self.levels))[:-1]

    def as_labels(self) -> Self:
        """Return the column as a category, with one level per distinct number."""
        if self.levels is not None:
            return self
        numbers = np.unique(self.values[~self.is_missing])
        codes = np.where(self.is_missing, -1, np.searchsorted(numbers, self.values))
        levels = tuple(map(format_number, numbers.tolist()))
        return replace(self, kind=ColumnType.category, values=codes.astype(np.int32), levels=levels)

    def take(self, rows: Array | slice) -> Self:
        """Return the rows selected by indices, a mask or a slice."""
        return replace(self, values=self.values[rows], inferred=None)

    def drop_unused_levels(self) -> Self:
        """Return the column without its unused levels."""
        if self.levels is None:
            return self
        is_used = self.count_levels() > 0
        levels = tuple(self.levels[code] for code in np.flatnonzero(is_used))
        return replace(self, values=recode(self.values, np.cumsum(is_used) - 1), levels=levels)


def recode(
    codes: Array, mapping: Array | Sequence[int], missing_code: int = -1
) -> NDArray[np.int32]:
    """Return `mapping[code]` for each code, and `missing_code` for −1."""
    lookup, result = np.empty(len(mapping) + 1, np.int32), np.empty(len(codes), np.int32)
    lookup[:-1], lookup[-1] = mapping, missing_code
    for start in range(0, len(codes), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        lookup.take(codes[chunk], out=result[chunk], mode="wrap")
    return result


def count_codes(codes: Array, level_count: int) -> NDArray[np.intp]:
    """Return the (level_count + 1,) count of each code, with that of −1 last."""
    counts, chunk_size = np.zeros(level_count + 2, np.intp), max(_CHUNK_SIZE, level_count)
    for start in range(0, len(codes), chunk_size):
        counts[:-1] += np.bincount(codes[start : start + chunk_size] + 1, minlength=level_count + 1)
    counts[-1] = counts[0]
    return counts[1:]


def format_number(number: float) -> str:
    """Return the shortest text that round-trips, without ".0"."""
    return repr(number).removesuffix(".0")


def normalize_label(text: str) -> str:
    """Normalise case, whitespace and Unicode form, and remove a full stop after a last letter."""
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return key[:-1] if key.endswith(".") and key[-2:-1].isalpha() else key


def normalize_column_name(name: str) -> str:
    """Normalise as a label and remove word separators, so "customer id" equals "customerID".

    A separator between digits stays, since q1_1 is not q11.
    """
    return re.sub(
        r"(?<=[^\W\d_])[ ._-]+(?=[^\W_])|(?<=\d)[ ._-]+(?=[^\W\d_])", "", normalize_label(name)
    )
