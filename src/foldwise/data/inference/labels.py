"""Category columns: missing-value markers, and the merging of spellings into levels."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, filterfalse

import numpy as np

from foldwise.data.column import Array, Column, ColumnType, normalize_label, recode
from foldwise.data.inference.markers import MISSING_MARKERS, format_marker_notes
from foldwise.data.inference.options import ExpectedColumn
from foldwise.data.inference.raw_columns import HIGH_CARDINALITY_THRESHOLD, DictionaryColumn
from foldwise.formatting import format_list, quote_text

MERGE_NOTE_PREFIX = "spellings merged: "
_ABBREVIATIONS = frozenset("yntfm")  # yes, no, true, false or female, male
_TWO_LETTER_WORDS = frozenset({"no", "ok", "si", "ja", "mr", "ms", "dr", "up", "on", "in"})
_MAX_MARKER_LENGTH = 10
_MAX_SPELLINGS = 16  # that are compared in pairs
# A single dash, stars and plus signs are often ratings.
_BLANK_RUN = re.compile(r"[-–—_.…?]{2,}")
# Mega and milli before one unit, or bytes and bits after one prefix.
_UNIT_PAIR = re.compile(r"M([A-ZΩ]\w{0,2}) m\1|([kKMGT]i?)B(ps|) \2b\3")
_SCRIPT_AFTER_DIGIT = re.compile(r"(?<=\d)[¹²³⁰-ₜ]+")


def build_label_column(
    name: str, texts: DictionaryColumn, expected: ExpectedColumn | None, rules_version: int = 2
) -> Column:
    """Return a category column with sorted levels.

    With `expected`, spellings are not merged, since the model maps each to one of its levels.
    """
    markers = _find_missing_markers(texts, expected, rules_version)
    labels, notes = texts.dictionary, format_marker_notes(markers)
    if len(labels) > HIGH_CARDINALITY_THRESHOLD:
        unsorted = _build_unsorted_column(name, texts, markers)
        if len(unsorted.levels or ()) > HIGH_CARDINALITY_THRESHOLD:
            return unsorted
    if not expected:
        canonical, merge_notes = _find_canonical_spellings(texts, markers, rules_version)
        labels, notes = [canonical.get(text, text) for text in labels], notes + merge_notes
    levels = sorted(sorted(dict.fromkeys(filterfalse(markers.__contains__, labels))), key=str.lower)
    if all(map(str.isdecimal, levels)):
        levels.sort(key=len)  # 2 before 10
    column = _encode_labels(name, texts.codes, labels, levels, markers, notes)
    return replace(column, declared_order=texts.declared_order) if texts.declared_order else column


def _build_unsorted_column(name: str, texts: DictionaryColumn, markers: set[str]) -> Column:
    """Keep the order and spelling of the labels, which at this cardinality are identifiers."""
    labels, notes = texts.dictionary, format_marker_notes(markers)
    hashes = np.sort(np.fromiter(map(hash, labels), np.int64, len(labels)))
    if not markers and np.diff(hashes).all():
        return Column(name, ColumnType.category, texts.codes, tuple(labels))
    levels = list(dict.fromkeys(filterfalse(markers.__contains__, labels)))
    return _encode_labels(name, texts.codes, labels, levels, markers, notes)


def _encode_labels(
    name: str,
    codes: Array,
    labels: list[str],
    levels: list[str],
    markers: set[str],
    notes: tuple[str, ...],
) -> Column:
    level_codes = dict(zip(levels, range(len(levels)), strict=True)) | dict.fromkeys(markers, -1)
    values = recode(codes, list(map(level_codes.__getitem__, labels)))
    return Column(name, ColumnType.category, values, tuple(levels), notes=notes)


def _find_missing_markers(
    texts: DictionaryColumn, expected: ExpectedColumn | None, rules_version: int
) -> set[str]:
    dictionary, short_texts = texts.dictionary, []
    if min(map(len, dictionary), default=0) <= _MAX_MARKER_LENGTH:  # faster than the filter
        short_texts = [text for text in dictionary if len(text) <= _MAX_MARKER_LENGTH]
    markers = {text for text in short_texts if text == "NA" or text.casefold() in MISSING_MARKERS}
    runs = set(filter(_BLANK_RUN.fullmatch, short_texts if rules_version > 1 else ()))
    if expected:
        markers |= runs if expected.column_format.rules_version > 1 else set()
        return {text for text in markers if text not in expected.labels}
    if all(
        any(map(str.isalnum, text)) for text in set(short_texts if runs else ()) - runs - markers
    ):
        markers |= runs  # beside "-" and "++", "--" is a level
    if texts.is_categorical:
        return markers & {""}
    return markers - {"NA"} if "NA" in markers and _is_na_a_level(dictionary) else markers


def _find_canonical_spellings(
    texts: DictionaryColumn, markers: set[str], rules_version: int
) -> tuple[dict[str, str], tuple[str, ...]]:
    """Map each variant spelling of a label to the most frequent one. Also return the notes."""
    keys = {text: normalize_label(text) for text in texts.dictionary if text not in markers}
    if len(set(keys.values())) == len(keys):
        return {}, ()
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for text, count in sorted(zip(texts.dictionary, texts.count_rows().tolist(), strict=True)):
        if text in keys:
            groups[keys[text]][text] += count
    variants = {key: group for key, group in groups.items() if len(group) > 1}
    if any(_is_case_significant(key, group) for key, group in variants.items()) or all(
        rules_version > 1 and _are_element_symbols(key, group) for key, group in variants.items()
    ):
        return {}, ("upper and lower case kept apart",)
    for group in variants.values():
        for pair in combinations(list(group)[:_MAX_SPELLINGS], 2):
            if rules_version > 1 and have_distinct_meanings(*pair):
                return {}, (f"{' and '.join(map(quote_text, pair))} kept apart",)
    canonical = {text: group.most_common(1)[0][0] for group in variants.values() for text in group}
    merges = [" = ".join(map(quote_text, group)) for group in variants.values()]
    return canonical, (MERGE_NOTE_PREFIX + format_list(merges),)


def _is_na_a_level(texts: Sequence[str]) -> bool:
    """Among other upper-case codes, NA is North America or Namibia."""
    others = set(texts) - {"NA", "NO", "YES", "TRUE", "FALSE"}
    return any(len(text) in (2, 3, 4) and text.isalpha() and text.isupper() for text in others)


def _is_case_significant(key: str, spellings: Counter[str]) -> bool:
    """Return True for letters (a, A) or genotypes (Aa, AA) that are too frequent to be typos."""
    return len(set(key)) == 1 and key not in _ABBREVIATIONS and _are_both_frequent(spellings)


def _are_element_symbols(key: str, spellings: Counter[str]) -> bool:
    """Return True for two frequent two-letter symbols, such as Co and CO, or Mb and MB."""
    is_symbol = len(key) == 2 and key not in _TWO_LETTER_WORDS and len(spellings) == 2
    is_cased = sorted(map(str.istitle, spellings)) == [False, True]
    return is_symbol and is_cased and _are_both_frequent(spellings)


def _are_both_frequent(spellings: Counter[str]) -> bool:
    (_, first_count), (_, second_count) = spellings.most_common(2)
    return 10 * second_count > first_count


def have_distinct_meanings(first: str, second: str) -> bool:
    """Return True if two labels with the same `normalize_label` are not variant spellings.

    They differ in an exponent (10², 102) or a unit's case (mW, MW), or are mixed-case codes.
    """
    if _SCRIPT_AFTER_DIGIT.findall(first) != _SCRIPT_AFTER_DIGIT.findall(second):
        return True
    for words in zip(*(re.findall(r"[^\W_]+", text) for text in (first, second)), strict=False):
        symbols = ["".join(filter(str.isalpha, word)) for word in words]
        if list(map(str.isupper, symbols[0])) != list(map(str.isupper, symbols[1])) and (
            all(not (text.isupper() or text[1:] == text[1:].lower()) for text in symbols)
            or _UNIT_PAIR.fullmatch(" ".join(sorted(symbols)))
        ):
            return True
    return False
