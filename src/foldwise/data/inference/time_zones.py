"""Time zones. A date is its wall-clock time, so new rows are converted to training's zone.

`ColumnFormat.time_zone` is a name such as "UTC" or "Asia/Tokyo", the one UTC offset of all cells,
MIXED_OFFSETS, or None. An offset does not tell the zone, which may have daylight saving time. So
only UTC is converted to an offset, and times with other offsets are taken to be local already.
"""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

import numpy as np

from foldwise.data.column import Array, Column
from foldwise.data.inference.digit_patterns import group_by_digit_pattern
from foldwise.data.inference.options import ExpectedColumn
from foldwise.data.inference.raw_columns import DictionaryColumn, NumericColumn, RawColumn
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text

MIXED_OFFSETS = "mixed"
_OFFSET = re.compile(
    r"\d(?::\d\d(?:[.,]\d+)?|T\d{6}|\d{5}) ?(?:[AP]M ?)?(?=[-+A-Z])(?:Z|UTC|GMT)? ?"
    r"(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?$"
)
_UTC_NAMES = frozenset({"UTC", "Etc/UTC", "GMT", "+00:00", "Z"})
_SAMPLE_SIZE = 20
_EPOCH = datetime(1970, 1, 1)
_QUARTER_HOURS_PER_DAY = 96  # a zone's offset changes only on a quarter hour


def select_time_zone(time_zone: str, expected: ExpectedColumn | None) -> str:
    """Return the zone in which to read times that the source has in `time_zone`."""
    time_zone = "UTC" if time_zone in _UTC_NAMES else time_zone
    target = expected.column_format.time_zone if expected else None
    if target is None or target == MIXED_OFFSETS or (target[0] in "+-" and time_zone != "UTC"):
        return time_zone
    return target


def apply_utc_offsets(column: Column, raw: RawColumn, expected: ExpectedColumn | None) -> Column:
    """Record the UTC offsets in the texts of a date `column`, or convert it to training's zone."""
    if not isinstance(raw, DictionaryColumn):
        return column
    if not any(map(_OFFSET.search, raw.dictionary[:: 1 + len(raw.dictionary) // _SAMPLE_SIZE])):
        return column
    minutes = _parse_offset_minutes(raw.dictionary)
    distinct = np.unique(minutes[~np.isnan(minutes)]).astype(int).tolist()
    time_zone = _format_offset(distinct[0]) if len(distinct) == 1 else MIXED_OFFSETS
    if (target := select_time_zone(time_zone, expected)) != time_zone:
        shifts = minutes[raw.codes] * 60
        converted = _convert_days(_shift_days(column.values, -shifts), "UTC", target)
        column = replace(column, values=np.where(np.isnan(shifts), column.values, converted))
    is_partly_utc = target == MIXED_OFFSETS and 0 in distinct  # as in London
    time_zone_format = replace(column.column_format, time_zone=None if is_partly_utc else target)
    return replace(column, column_format=time_zone_format)


def convert_time_zone(column: Column, expected: ExpectedColumn | None) -> Column:
    """Return a date `column` in the time zone of training."""
    if expected is None or (time_zone := column.column_format.time_zone) is None:
        return column
    if time_zone == "UTC" and expected.column_format.time_zone == MIXED_OFFSETS:
        raise FoldwiseError(
            f"Column {quote_text(column.name)} has times in UTC, but had local times with several "
            "UTC offsets in training. Convert it to local time."
        )
    if time_zone == MIXED_OFFSETS or (target := select_time_zone(time_zone, expected)) == time_zone:
        return column
    column_format = replace(column.column_format, time_zone=target)
    values = _convert_days(column.values, time_zone, target)
    return replace(column, values=values, column_format=column_format)


def unify_time_zones(columns: list[RawColumn]) -> list[RawColumn]:
    """Convert the timestamps among `columns` to the first one's time zone."""
    zones = [r.column_format.time_zone if isinstance(r, NumericColumn) else None for r in columns]
    target = next(filter(None, zones), None)
    return [
        replace(raw, values=_convert_days(raw.values, zone, target))
        if isinstance(raw, NumericColumn) and zone and target and zone != target
        else raw
        for raw, zone in zip(columns, zones, strict=True)
    ]


def _convert_days(days: Array, source: str, target: str) -> Array:
    """Convert wall-clock times, as days since 1970, from the zone `source` to `target`."""
    source_zone, target_zone = _load_zone(source), _load_zone(target)

    def compute_shift(quarter_hour: float) -> float:
        if not abs(quarter_hour) < 3e7:  # NaN, or near the limits of `datetime`
            return 0
        time = _EPOCH + timedelta(minutes=15 * quarter_hour)
        converted = time.replace(tzinfo=source_zone).astimezone(target_zone)
        return (converted.replace(tzinfo=None) - time).total_seconds()

    distinct, codes = np.unique(np.floor(days * _QUARTER_HOURS_PER_DAY + 1e-8), return_inverse=True)
    return _shift_days(days, np.array(list(map(compute_shift, distinct.tolist())))[codes])


def _shift_days(days: Array, seconds: Array) -> Array:
    return (np.round(days * 86_400, 6) + seconds) / 86_400


def _load_zone(name: str) -> tzinfo | None:
    try:
        if name[0] in "+-":
            return datetime.strptime(name, "%z").tzinfo
        return UTC if name == "UTC" else ZoneInfo(name)
    except (LookupError, ValueError):
        raise FoldwiseError(
            f"The time zone {quote_text(name)} is unknown. Install or upgrade the package tzdata."
        ) from None


def _parse_offset_minutes(texts: list[str]) -> Array:
    """Return each text's UTC offset, or NaN if it has none."""
    offsets = np.full(len(texts), np.nan)
    for pattern in group_by_digit_pattern(texts):
        if match := _OFFSET.search(pattern.text):
            hours, minutes = (
                pattern.parse_integers(*match.span(field)) if match[field] else 0
                for field in ("hours", "minutes")
            )
            offsets[pattern.indices] = (60 * hours + minutes) * (-1 if match["sign"] == "-" else 1)
    return offsets


def _format_offset(minutes: int) -> str:
    sign, (hours, rest) = "-" if minutes < 0 else "+", divmod(abs(minutes), 60)
    return f"{sign}{hours:02}:{rest:02}" if minutes else "UTC"
