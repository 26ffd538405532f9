"""Parsing of formatted numbers, such as 1.234,50 €, (1,234.50), 12%."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from foldwise.data.column import Array
from foldwise.data.inference.digit_patterns import DigitPattern, group_by_digit_pattern
from foldwise.data.inference.markers import is_numeric_marker
from foldwise.data.inference.raw_columns import LONG_INTEGER_DIGITS

_CURRENCY = r"(?:US|R|C|A)?[$€£¥₹₩₽₺₪฿]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY"
_NUMBER = re.compile(
    rf"""(?P<open>\()? (?P<sign>[-+])? \ ? (?P<prefix>{_CURRENCY})? \ ? (?P<inner>-|\()?
    (?P<digits>(?:\d(?:[\d.,'\ ]*\d)?\.?|[.,]\d+)(?:[eE][-+]?\d+)?|(?i:inf(?:inity)?))
    (?P<trailing>-(?!\w))?
    (?P<suffix>\ ?(?:%|{_CURRENCY}) | \ ?[^\W\d_]{{2,}}(?:/\w+)? | \ ?°[CF]? | \ [^\W\d_][\w/]*)?
    (?P<close>\))?""",
    re.VERBOSE,
)
_ZERO_AMOUNT = re.compile(
    rf"(?:{_CURRENCY}) *-|- *(?:{_CURRENCY})"
)  # zero, in the accounting format
_TIME = re.compile(
    r"([-+]?)(\d{1,6}):(\d\d)(?::(\d\d(?:\.\d+)?))?(?: ?([AP])\.?M\.?)?", re.IGNORECASE
)
# Groups of three, or the Indian groups of two before a last one of three.
_GROUPED_DIGITS = (
    r"[1-9]\d{{0,2}}(?P<mark>[{} '])(?:(?:\d{{3}}(?P=mark))*|(?:\d\d(?=,)(?P=mark))+)\d{{3}}"
)
_DIGITS = {
    mark: re.compile(
        rf"(?:\d*|{_GROUPED_DIGITS.format(other)})(?:[{mark}]\d*)?(?:e[-+]?\d+)?|inf\w*", re.I
    )
    for mark, other in (".,", ",.")
}
_PLAIN_NUMBER = {
    mark: re.compile(rf"[-+]?(?:\d+[{mark}]?\d*|[{mark}]\d+)(?:[eE][-+]?\d+)?", re.ASCII)
    for mark in ".,"
}
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_TO_FLOAT = {
    ".": str.maketrans("", "", ", '"),
    ",": str.maketrans(",", ".", ". '"),
}
_MAX_EXACT_DIGITS = 15
_NULL_COMPACT_DATE = "00000000"
_TO_ASCII_PUNCTUATION = str.maketrans("−–’", "--'")
_SCRIPT_DIGIT = re.compile(r"(?<![^\W\d_])[¹²³⁰⁴-⁹₀-₉]")
_DIGIT_CODE = re.compile(rf"0\d{{2,}}|-?\d{{{LONG_INTEGER_DIGITS},}}")
_INTEGER_LIST = re.compile(r"[1-9][0-9]?(?:,[1-9][0-9]?)*|0")
_BOUND = re.compile(r"(?:[<>]=?|[≤≥~≈＜＞]) ?(.+)|(.+)\+")


@dataclass(frozen=True)
class ParsedNumbers:
    """Each text's value under each decimal mark, or NaN, and its unit."""

    values: dict[str, NDArray[np.float64]]
    units: list[str]  # the first is "", for no unit
    unit_codes: NDArray[np.int32]

    @property
    def is_number(self) -> NDArray[np.bool_]:
        return ~(np.isnan(self.values["."]) & np.isnan(self.values[","]))

    @property
    def decimal(self) -> str | None:
        """The decimal mark under which more texts parse, or None on a tie."""
        failure_counts = {mark: np.count_nonzero(np.isnan(self.values[mark])) for mark in ".,"}
        if failure_counts["."] == failure_counts[","]:
            return None
        return min(failure_counts, key=failure_counts.__getitem__)

    @property
    def is_ambiguous(self) -> NDArray[np.bool_]:
        """The mask of texts whose value depends on the decimal mark."""
        return self.is_number & (self.values["."] != self.values[","])


def parse_numbers(texts: Sequence[str], source_numbers: Array | None = None) -> ParsedNumbers:
    """Parse `texts`. A non-NaN entry of `source_numbers` overrides its text under both marks."""
    values = {mark: np.full(len(texts), np.nan) for mark in ".,"}
    units, unit_codes = {"": 0}, np.zeros(len(texts), np.int32)
    for pattern in group_by_digit_pattern(texts):
        *pattern_values, unit = _parse_number(pattern.text)
        if np.isnan(pattern_values).all():
            continue
        if _is_scaled_integer(pattern.text, unit) and not np.isinf(pattern_values).any():
            unit_codes[pattern.indices] = units.setdefault(unit, len(units))
            for mark, scaled in zip(
                values, _parse_scaled_integers(pattern, pattern_values), strict=True
            ):
                values[mark][pattern.indices] = scaled
            continue
        for index in pattern.indices.tolist():
            values["."][index], values[","][index], unit = _parse_number(texts[index])
            unit_codes[index] = units.setdefault(unit, len(units))
    if source_numbers is not None:
        values = {
            mark: np.where(np.isnan(source_numbers), values[mark], source_numbers)
            for mark in values
        }
    return ParsedNumbers(values, list(units), unit_codes)


def _is_scaled_integer(pattern: str, unit: str) -> bool:
    """Return True if the value is an exactly representable integer over a power of ten."""
    has_other_digits = re.search(r"9\.?[eE][-+−]?9|[^\D9]|[:：]", pattern) or "9" in unit
    return 0 < pattern.count("9") <= _MAX_EXACT_DIGITS and not has_other_digits


def _parse_scaled_integers(pattern: DigitPattern, pattern_values: list[float]) -> Iterator[Array]:
    """Yield the values under each mark, scaled as `pattern_values`.

    A single division rounds correctly.
    """
    integers, digit_count = pattern.parse_integers(), pattern.text.count("9")
    *zero_padded_values, _ = _parse_number(pattern.text.replace("9", "0", 1))
    for value, zero_padded_value in zip(pattern_values, zero_padded_values, strict=True):
        exponent = np.round(np.log10((10**digit_count - 1) / abs(value)))
        scaled = integers / (np.sign(value) * 10**exponent)
        if np.isnan(zero_padded_value):  # the comma in 0,123 is not a thousands separator
            scaled[integers < 10 ** (digit_count - 1)] = np.nan
        yield scaled


def _parse_number(text: str) -> tuple[float, float, str]:
    """Return the value under a decimal point, the value under a decimal comma, and the unit."""
    if not text.isascii():
        if _SCRIPT_DIGIT.search(text):  # NFKC would turn a footnote or exponent into a digit
            return np.nan, np.nan, ""
        text = unicodedata.normalize("NFKC", text).translate(_TO_ASCII_PUNCTUATION)
    match = _NUMBER.fullmatch(text)
    if not match and _ZERO_AMOUNT.fullmatch(text):
        match = _NUMBER.fullmatch(text.replace(" ", "").replace("-", "0"))
    if not match:
        return _parse_time(text)
    opening, sign, prefix, inner, digits, trailing, suffix, closing = match.groups()
    if bool(opening or inner == "(") != bool(closing):
        return np.nan, np.nan, ""
    unit = (prefix or "") + (suffix or "").strip()
    scale = (-1 if closing or inner or trailing or sign == "-" else 1) * (100 if unit == "%" else 1)
    return _parse_digits(digits, ".") / scale, _parse_digits(digits, ",") / scale, unit


def _parse_time(text: str) -> tuple[float, float, str]:
    """Parse a time of day or a duration in the unit of its first field: 1:30 is 1.5."""
    if not (match := _TIME.fullmatch(text)):
        return np.nan, np.nan, ""
    sign, hours, minutes, seconds, meridiem = match.groups()
    whole_hours = int(hours) % 12 + 12 * (meridiem in "Pp") if meridiem else int(hours)
    value = whole_hours + int(minutes) / 60 + float(seconds or 0) / 3600
    value = -value if sign == "-" else value
    return value, value, "h:mm:ss" if seconds else "h:mm"


def _parse_digits(digits: str, mark: str) -> float:
    return float(digits.translate(_TO_FLOAT[mark])) if _DIGITS[mark].fullmatch(digits) else np.nan


def is_number(text: str) -> bool:
    point, comma, _ = _parse_number(text)
    return not (np.isnan(point) and np.isnan(comma))


def is_format_1_number(text: str) -> bool:
    """Format 1 has no signed time, and none of over 999 hours."""
    return is_number(text) and not re.match(r"([-+]\d+|\d{4,}):", text)


def is_bound(text: str) -> bool:
    """Return True for a censored or approximate number, such as <0.5 or 90+."""
    return bool((match := _BOUND.fullmatch(text)) and is_number(match[1] or match[2]))


def split_integer_lists(texts: Sequence[str]) -> list[list[str]]:
    """Return the items of each cell if all may be multiple-choice answers such as 1,3, else []."""
    lists = []
    for text in filterfalse(is_numeric_marker, texts):
        items = text.split(",")
        if not _INTEGER_LIST.fullmatch(text) or len(set(items)) < len(items):
            return []
        lists.append(items)
    return lists if any(items[1:] for items in lists) else []


def infer_plain_decimal(texts: Sequence[str]) -> Literal[".", ","] | None:
    """Return the decimal mark if `texts` determine it and have no unit or digit grouping."""
    if split_integer_lists(texts):
        return None
    for mark in (".", ","):
        if all(map(_PLAIN_NUMBER[mark].fullmatch, texts)):
            is_determined = any(
                mark in text and not _AMBIGUOUS_NUMBER.fullmatch(text) for text in texts
            )
            return mark if is_determined else None
    return None


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit))


def are_digit_codes(cells: Sequence[str], rules_version: int = 2) -> bool:
    """Return True for codes such as postcodes: zero-padded digits, or too many for a float."""
    if not all(text.replace("-", "").isdigit() or is_numeric_marker(text) for text in cells):
        return False
    codes = [text for text in filter(_DIGIT_CODE.fullmatch, cells) if text != _NULL_COMPACT_DATE]
    if rules_version < 2:  # 007 is a number in format 1
        codes = [text for text in codes if len(text) > 3]
    if not codes or any(text[0] == "0" for text in codes):
        return bool(codes)
    return len(codes) > 0.9 * sum(not is_numeric_marker(text) for text in cells)
