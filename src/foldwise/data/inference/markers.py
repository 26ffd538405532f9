"""Texts that mean "missing": the conventional ones, and the user's `na_values`."""

import re
from dataclasses import replace

import numpy as np

from foldwise.data.inference.raw_columns import DictionaryColumn
from foldwise.formatting import format_list, quote_text

MISSING_MARKERS = frozenset({"", "?", "n/a", "#n/a", "<na>", "nan", "null", r"\n"})
# Number and date columns have more missing-value markers than label columns.
NUMERIC_MISSING_MARKERS = MISSING_MARKERS | {
    *("na", "n.a.", "nat", "none", "nil", "missing", "unknown"),
    *(".", "..", "-", "--", "–", "—", "0000-00-00", "0000-00-00 00:00:00", "9999-12-31"),
    *("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
}
PUNCTUATION_RUN = re.compile(r"[-–—−_.…?*#/\\:, ]+")
_NULL_YEAR = "(?:0000|0001|4712|9999)"
# The limits of databases' date types, and a spreadsheet's day 0, with any time of day.
_NULL_DATE = re.compile(
    rf"""(?: {_NULL_YEAR}[-/.]\d\d?[-/.]\d\d? | \d\d?[-/.](?:\d\d?|jan|dec)[-/.]{_NULL_YEAR}
    | 00?[-/.]00?[-/.]00 | 1900-01-00 | 0?1/00?/1900 | 00?[/.]0?1[/.]1900 ) (?:[-t\ ]\d.*)?""",
    re.VERBOSE,
)


def is_numeric_marker(text: str, rules_version: int = 2) -> bool:
    """Return True if `text` means "missing" among numbers or dates."""
    text = text.casefold()
    return text in NUMERIC_MISSING_MARKERS or bool(
        rules_version > 1 and (PUNCTUATION_RUN.fullmatch(text) or _NULL_DATE.fullmatch(text))
    )


def format_marker_notes(markers: set[str]) -> tuple[str, ...]:
    """Return a note that lists the non-empty missing-value `markers`, if there are any."""
    quoted = [quote_text(text) for text in sorted(markers) if text]
    return (f"{format_list(quoted)} read as missing",) if quoted else ()


def blank_na_values(
    texts: DictionaryColumn, na_values: tuple[str, ...]
) -> tuple[DictionaryColumn, set[str]]:
    """Return `texts` with an empty cell for each of `na_values`, and those that occurred."""
    if not (found := set(na_values).intersection(texts.dictionary if na_values else ())):
        return texts, found
    dictionary = ["" if text in found else text for text in texts.dictionary]
    numbers = texts.source_numbers
    if numbers is not None:
        numbers = np.where(list(map(bool, dictionary)), numbers, np.nan)
    return replace(texts, dictionary=dictionary, source_numbers=numbers), found
