"""Parsing of dates, such as 2024-01-31, 31/01/2024 14:05, Jan 31, 2024, or 45322."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from foldwise.data.column import Array
from foldwise.data.inference.digit_patterns import DigitPattern, group_by_digit_pattern
from foldwise.data.inference.identifiers import split_words

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_YEAR = r"(?:\d{4}|\d\d)"
# An hour needs minutes or AM or PM, since 2024-01-31-07 may be a serial number.
_TIME = r"""(?P<hour>\d\d?)
    (?: (?P<separator>:|[-.h_](?=\d\d[-._]\d\d)|(?<=[T\ ]\d\d)[-.h]?|(?<=[-_]\d\d)(?=\d{4}$))
        (?P<minute>\d\d) (?:(?P=separator)(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?
      | (?=\ ?[AP]\.?M) | (?<=T\d\d)(?=Z?$) )
    \s?(?:(?P<meridiem>[AP])\.?M)?"""
# Single-digit fields between points need a four-digit year, since 1.2.10 is a version.
_DATE = re.compile(
    rf"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]?\ )?
    (?P<date> \d{{4}}[-/.](?:\d\d?|{_MONTH})[-/.]\d\d? | \d{{4}}年\d\d?月\d\d?日
    | \d{{4}}[_:]\d\d[_:]\d\d | \d{{4}}[-\ ]{_MONTH}(?:\ \d\d?)?
    | \d{{4}}[-M]\d\d | \d\d/\d{{4}}
    | \d\d?[-/]\d\d?[-/]{_YEAR} | \d\d?\.\ ?\d\d?\.\ ?\d{{4}} | \d\d\.\d\d\.\d\d
    | {_DAY}[-/\ ]?{_MONTH},?[-/\ ]?{_YEAR} | {_MONTH}(?:[-\ ]{_DAY})?,?[-\ ]\d{{4}}
    | {_MONTH}-\d\d$
    | {_MONTH}\ +\d\d?(?=\ \d\d:\d\d.*\ (?P<trailing_year>\d{{4}})$))
    (?: Z | \+\d\d:\d\d | ,?(?:\ +|[-T:_@]|\ (?:at|-|@)\ ) {_TIME} .*)?""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_LEADING_TIME = re.compile(r"(\d\d?:\d\d(?::\d\d)?(?: ?[AP]M)?),? (.+)", re.IGNORECASE | re.ASCII)
_PERIOD = re.compile(
    r"(?P<year>\d{4})[- ]?(?:Q(?P<quarter>\d)|W(?P<week>\d\d)(?:-(?P<weekday>\d))?)"
    r"|Q(?P<leading_quarter>\d)[-/ ]?(?P<trailing_year>\d{4})",
    re.IGNORECASE | re.ASCII,
)
_MONTH_AND_NUMBER = re.compile(rf"({_MONTH})-(\d\d)", re.IGNORECASE | re.ASCII)
_ISO_BASIC = re.compile(
    r"\d{8}(?:T\d{4}(?:\d\d)?|[-_ ]\d{6}|[-_ T]\d\d:\d\d(?::\d\d)?)"
    r"(?P<rest>(?:\.\d+)?(?:Z|[-+][\d:]+)?)",
    re.ASCII,
)
_FIELD = re.compile(rf"\d+|{'|'.join(_MONTHS)}", re.IGNORECASE)
_MIN_YEAR, _MAX_YEAR = 1000, 2999
PIVOT_YEAR = 1940  # for two-digit years: birth dates are more common than far-future dates

_DATE_WORDS = frozenset(
    {"date", "datetime", "timestamp", "dob", "birthdate", "birthday", "datum", "fecha"}
)
_BIRTH_NAME = re.compile(
    r"\b(dob|born|bday)\b|birth|geburt|nacim|nascim|nascita|naissance|geboorte"
)
_NULL_DATE_NUMBERS = (0, 1_01_01, 9999_12_31, 9999_99_99, 9999_12_31_23_59_59)
_EVENT_WORDS = frozenset({"day", "time", "at", "on", "created", "updated", "modified"})
_MIN_DISTINCT_DAYS = 20  # 1 in 27 arbitrary numbers is a valid YYYYMMDD
_MONTH_SAMPLE_SIZE = 366
_MAX_YEAR_SPAN = 26  # the days of a month, misread as years, span more
_MAX_MONTH_GAP = 6
MONTH_YEAR_FORMAT = "Mon-YY"
_ORDERS = ("dmy", "mdy", "ymd")
_COMPACT_FORMATS = ("YYYYMMDD", "YYYYMMDDhh", "YYYYMMDDhhmm", "YYYYMMDDhhmmss")
# The minimum, the maximum, the value at 1970-01-01, and the units per day.
_EPOCH_FORMATS = {
    "spreadsheet serials": (3000, 73_051, 25_569, 1),  # 1908 to 2099
    "seconds since 1970": (1e8, 4.1e9, 0, 86_400),
    "milliseconds since 1970": (1e11, 4.1e12, 0, 86_400_000),
}


def is_date_text(text: str) -> bool:
    text = _move_time_to_end(text)
    return bool(_DATE.fullmatch(text) or _ISO_BASIC.fullmatch(text) or _PERIOD.fullmatch(text))


def is_format_1_date(text: str) -> bool:
    """Format 1 has no periods, and fewer separators."""
    if not (match := _DATE.fullmatch(text)):
        return bool(re.fullmatch(r"\d{8}T\d{6}Z?", text))
    is_later_form = re.fullmatch(r"(?i)\d{4}([_:].*|M\d\d|[- ][a-z.]+( \d+)?)", match["date"])
    time = re.fullmatch(r"(?i)(,?( +|T|:| at )\d\d?:\d\d.*)?", text[match.end("date") :])
    return bool(time and not is_later_form)


def _move_time_to_end(text: str) -> str:
    return f"{match[2]} {match[1]}" if (match := _LEADING_TIME.fullmatch(text)) else text


def parse_month_years(texts: Sequence[str]) -> Array:
    """Return the distinct Mon-YY among the first `texts` as 12·year + zero-based month."""
    matches = filter(None, map(_MONTH_AND_NUMBER.fullmatch, texts[:_MONTH_SAMPLE_SIZE]))
    return np.unique([12 * int(m[2]) + _MONTHS.index(m[1][:3].lower()) for m in matches])


def are_yearless_dates(texts: Sequence[str]) -> bool:
    """Return True if Jan-24 may be a day: as months, `texts` leave gaps or span decades."""
    months = parse_month_years(texts)
    if len(months) < 2 or not 1 <= months[0] // 12 <= months[-1] // 12 <= 31:
        return False
    return bool(np.diff(months).max() > _MAX_MONTH_GAP or np.ptp(months) > 12 * _MAX_YEAR_SPAN)


def parse_dates(
    texts: Sequence[str], first_year: int = PIVOT_YEAR
) -> dict[str, NDArray[np.float64]]:
    """Return days since 1970, or NaN, under each date order. Time zones are ignored.

    A two-digit year falls in the century from `first_year`.
    """
    days = {order: np.full(len(texts), np.nan) for order in _ORDERS}
    for pattern in group_by_digit_pattern(texts):
        if match := _DATE.fullmatch(pattern.text):
            seconds = _parse_time_fields(pattern, match)
            dates = _parse_date_fields(pattern, match, first_year)
            by_order = [(86_400 * date + seconds) / 86_400 for date in dates]
        elif match := _ISO_BASIC.fullmatch(pattern.text):
            scale = 10 ** (14 - pattern.text.count("9", 0, match.start("rest")))
            digits = scale * pattern.parse_integers(0, match.start("rest"))
            by_order = [_parse_compact_dates(digits)] * len(days)
        elif match := _PERIOD.fullmatch(pattern.text):
            by_order = [_parse_periods(pattern, match)] * len(days)
        elif _DATE.fullmatch(_move_time_to_end(pattern.text)):
            reordered = [_move_time_to_end(texts[index]) for index in pattern.indices.tolist()]
            by_order = list(parse_dates(reordered, first_year).values())
        else:
            continue
        for values, parsed in zip(days.values(), by_order, strict=True):
            values[pattern.indices] = parsed
    return days


def _parse_periods(pattern: DigitPattern, match: re.Match[str]) -> Array:
    """Return the first day of each quarter or ISO week."""
    fields = {
        name.rpartition("_")[2]: pattern.parse_integers(*match.span(name))
        for name, text in match.groupdict().items()
        if text
    }
    if "quarter" in fields:
        return _compute_days(fields["year"], 3 * fields["quarter"] - 2, np.asarray(1))
    week, weekday = fields["week"], fields.get("weekday", 1)
    january_4 = _compute_days(fields["year"], np.asarray(1), np.asarray(4))  # always in week 1
    days = january_4 - (january_4 + 3) % 7 + 7 * (week - 1) + weekday - 1
    return np.where((week >= 1) & (week <= 53) & (weekday >= 1) & (weekday <= 7), days, np.nan)


def _parse_date_fields(
    pattern: DigitPattern, match: re.Match[str], first_year: int
) -> tuple[Array, Array, Array | float]:
    """Return the days under each of `_ORDERS`. They differ only if `pattern` is ambiguous."""
    fields = list(_FIELD.finditer(pattern.text, *match.span("date")))
    if match["trailing_year"]:  # after the time, as C's ctime writes it
        fields += _FIELD.finditer(pattern.text, *match.span("trailing_year"))
    is_year_first = len(fields[0][0]) == 4
    year_field = fields.pop(0 if is_year_first else -1)
    year_value = pattern.parse_integers(*year_field.span())
    is_short_year = len(year_field[0]) == 2
    year = _expand_year(year_value, first_year) if is_short_year else year_value
    named_months = [_MONTHS.index(field[0].lower()) + 1 for field in fields if field[0].isalpha()]
    numbers = [pattern.parse_integers(*field.span()) for field in fields if field[0].isdigit()]
    month, day = [*named_months, *numbers, 1][:2]
    month_first = _compute_days(year, np.asarray(month), np.asarray(day))
    if is_year_first or len(numbers) < 2:
        return month_first, month_first, month_first
    may_be_year_first = is_short_year and len(fields[0][0]) == 2
    year_first = (
        _compute_days(_expand_year(numbers[0], first_year), numbers[1], year_value)
        if may_be_year_first
        else np.nan
    )
    return _compute_days(year, numbers[1], numbers[0]), month_first, year_first


def _expand_year(year: Array, first_year: int) -> Array:
    return first_year + (year - first_year) % 100


def _compute_days(year: Array, month: Array, day: Array) -> Array:
    """Return days since 1970, or NaN for an invalid date."""
    months = np.clip(12 * (year - _MIN_YEAR) + month - 1, 0, 12 * (_MAX_YEAR - _MIN_YEAR) + 11)
    calendar_months = np.arange(f"{_MIN_YEAR}-01", f"{_MAX_YEAR + 1}-02", dtype="M8[M]")
    starts = calendar_months[months.min() : months.max() + 2].astype("M8[D]").astype(np.int64)
    start, length = starts[months - months.min()], np.diff(starts)[months - months.min()]
    is_valid = (year >= _MIN_YEAR) & (year <= _MAX_YEAR) & (month >= 1) & (month <= 12)
    return np.where(is_valid & (day >= 1) & (day <= length), start + day - 1, np.nan)


def _parse_time_fields(pattern: DigitPattern, match: re.Match[str]) -> Array | int:
    """Return seconds since midnight, or NaN for an invalid time."""
    if not match["hour"]:
        return 0
    hour, minute, second, fraction = (
        pattern.parse_integers(*match.span(field)) if match[field] else 0
        for field in ("hour", "minute", "second", "fraction")
    )
    is_valid = (hour <= 24) & (minute < 60) & (second <= 60)
    if match["meridiem"]:
        hour = hour % 12 + 12 * (match["meridiem"] in "Pp")
    seconds = 3600 * hour + 60 * minute + second + fraction / 10 ** len(match["fraction"] or "")
    return np.where(is_valid, seconds, np.nan)


def parse_numeric_dates(
    numbers: Array, expected_format: str | None = None
) -> tuple[Array, str] | None:
    """Return the days since 1970 and the format, if all `numbers` are dates in one format.

    `expected_format` is tried first, since 2024013114 is both YYYYMMDDhh and epoch seconds.
    """
    numbers = _mask_null_dates(numbers)
    if np.isnan(numbers).all():
        return None
    low, high = np.nanmin(numbers), np.nanmax(numbers)
    for date_format in sorted(
        [*_COMPACT_FORMATS, *_EPOCH_FORMATS], key=lambda name: name != expected_format
    ):
        if date_format in _EPOCH_FORMATS:
            minimum, maximum, origin, units_per_day = _EPOCH_FORMATS[date_format]
            if minimum <= low and high < maximum:
                return (numbers - origin) / units_per_day, date_format
        elif (
            1900 <= low / 10 ** (len(date_format) - 4) <= high / 10 ** (len(date_format) - 4) < 2100
        ):
            integers = np.nan_to_num(numbers).astype(np.int64)
            days = _parse_compact_dates(integers * 10 ** (14 - len(date_format)))
            if ((integers == numbers) & ~np.isnan(days) | np.isnan(numbers)).all():
                return days, date_format
    return None


def _mask_null_dates(numbers: Array) -> Array:
    return np.where(np.isin(numbers, _NULL_DATE_NUMBERS), np.nan, numbers)


def is_birth_date_name(name: str) -> bool:
    return bool(_BIRTH_NAME.search(" ".join(split_words(name))))


def _parse_compact_dates(digits: Array) -> Array:
    """Convert YYYYMMDDhhmmss integers to days since 1970, or NaN."""
    month, day, hour, minute, second = (
        digits // 10**exponent % 100 for exponent in (8, 6, 4, 2, 0)
    )
    seconds = (
        86_400 * _compute_days(digits // 10**10, month, day) + 3600 * hour + 60 * minute + second
    )
    return np.where((hour < 24) & (minute < 60) & (second < 60), seconds / 86_400, np.nan)


def is_numeric_date_column(name: str, numbers: Array) -> bool:
    """Return True if `name` indicates dates, or many `numbers` are in the YYYYMMDD range."""
    sample = numbers[:0]
    if not ((numbers[:2] < 1900_01_01) & (numbers[:2] != 0)).any():
        sample = np.unique(_mask_null_dates(numbers[:1000]))
    if (
        len(sample) >= _MIN_DISTINCT_DAYS
        and 1900_01_01 <= sample[0] <= 2099_12_31
        and np.ptp(sample[:-1]) > 100
    ):
        return True
    words = split_words(name)
    if not words or words[-2:] == ["to", "date"]:
        return False
    if _DATE_WORDS & {words[0], words[-1]}:
        return True
    # A "time" of 45,000 may be a duration, so every date must also be in 2000 to 2039.
    dates = words[-1] in _EVENT_WORDS and "per" not in words and parse_numeric_dates(numbers)
    return bool(dates and np.nanmin(dates[0]) > 10_957 and np.nanmax(dates[0]) < 25_567)
