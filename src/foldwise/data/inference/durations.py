"""Parsing of durations, such as 2h 50m, 1 days 02:03:00 or PT2H50M."""

import re
from collections.abc import Sequence
from itertools import filterfalse

import numpy as np

from foldwise.data.column import Array
from foldwise.data.inference.digit_patterns import DigitPattern, group_by_digit_pattern
from foldwise.data.inference.numbers import ParsedNumbers

DURATION_UNIT = "s"
_SECONDS = {"weeks": 604_800, "days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
_AMOUNT = r"\d{1,9}(?:\.\d{1,9})?"
# ISO 8601 is the form with P and T. An M before its T is months, which have no fixed length.
_DURATION = re.compile(
    rf"""(?P<sign>[-+])? (?:P(?![^T]*M))?
    (?:(?P<weeks>{_AMOUNT})\ ?w(?:eeks?|ks?)?,?\ ?)?
    (?:(?P<days>{_AMOUNT})\ ?d(?:ays?)?,?\ ?)? T?
    (?: (?:(?P<hours>{_AMOUNT})\ ?h(?:ours?|rs?)?,?\ ?)?
        (?:(?P<minutes>{_AMOUNT})(?:\ ?m(?:inutes?|ins?)?,?\ ?|(?<=h\d\d)$))?
        (?:(?P<seconds>{_AMOUNT})\ ?s(?:econds?|ecs?)?)?
      | \+?(?P<clock_hours>\d{{1,6}}):(?P<clock_minutes>\d\d)
        (?::(?P<clock_seconds>{_AMOUNT}))? )""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_UPPER_CASE_CODE = re.compile(r"(?:\d+[A-Z])+")  # such as the seat 12H
_MAX_LEVELS = 12  # so few durations of one field each, such as "1 day" and "2 weeks", are labels


def _match_fields(text: str) -> dict[str, tuple[int, int]]:
    """Return the span of each field of a duration, or {} for any other text."""
    if not (match := _DURATION.fullmatch(text)):
        return {}
    fields = match.groupdict().items()
    return {name: match.span(name) for name, field in fields if field and name != "sign"}


def are_durations(texts: Sequence[str], is_expected: bool) -> bool:
    """Return True if most `texts` are durations, and the number parser cannot read them all.

    That parser reads "5 min" or 1:30 in its own unit, if the whole column has that unit.
    """
    candidates = filterfalse(_UPPER_CASE_CODE.fullmatch, texts)
    durations = {text: tuple(fields) for text in candidates if (fields := _match_fields(text))}
    if 2 * len(durations) <= len(texts):
        return False
    forms = {fields for fields in durations.values() if not fields[0].startswith("clock")}
    if any(fields[1:] for fields in forms) or any("PT" in text for text in durations):
        return True
    # Without hours beside it, 3m may be months.
    has_mixed_units = len(forms) > 1 and ("hours",) in forms and len(durations) > _MAX_LEVELS
    return has_mixed_units or is_expected


def parse_durations(texts: Sequence[str]) -> ParsedNumbers:
    """Return each text's seconds, or NaN."""
    values = np.full(len(texts), np.nan)
    for pattern in group_by_digit_pattern(texts):
        if fields := _match_fields(pattern.text):
            seconds = {
                name: _SECONDS[name.removeprefix("clock_")] * _parse_amounts(pattern, *span)
                for name, span in fields.items()
            }
            total = sum(seconds.values())
            if pattern.text[0] == "-":  # Python and pandas write −1 hour as -1 day, 23:00:00
                has_clock = {"days", "clock_hours"} <= fields.keys()
                total = total - 2 * seconds["days"] if has_clock else -total
            values[pattern.indices] = total
    return ParsedNumbers(
        dict.fromkeys(".,", values), ["", DURATION_UNIT], np.ones(len(texts), np.int32)
    )


def _parse_amounts(pattern: DigitPattern, start: int, end: int) -> Array:
    return pattern.parse_integers(start, end) / 10 ** len(pattern.text[start:end].partition(".")[2])
