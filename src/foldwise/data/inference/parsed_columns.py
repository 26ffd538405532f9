"""Number and date columns from text: resolves the decimal mark, the unit and the date order."""

import re
import time
from dataclasses import replace

import numpy as np

from foldwise.data.column import Array, Column, ColumnFormat, ColumnType
from foldwise.data.column_statistics import DAYS_PER_YEAR
from foldwise.data.inference.dates import (
    MONTH_YEAR_FORMAT,
    PIVOT_YEAR,
    is_birth_date_name,
    parse_dates,
    parse_month_years,
)
from foldwise.data.inference.identifiers import is_identifier_name
from foldwise.data.inference.markers import PUNCTUATION_RUN, format_marker_notes, is_numeric_marker
from foldwise.data.inference.numbers import (
    ParsedNumbers,
    is_bound,
    is_currency,
    split_integer_lists,
)
from foldwise.data.inference.options import ParseOptions
from foldwise.data.inference.raw_columns import DictionaryColumn
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_count, quote_text

_MAX_ORDINAL_LEVELS = 12  # so few numbers beside a word are levels, as in 0, 1, 2, "3+"
_MAX_UNIT_COUNT = 12
_MAX_CODE_COUNT = 50  # more distinct integers beside a few words are measurements
_MAX_INVALID_FRACTION = 0.2  # with more unparsable cells, the column holds labels
_ENDS_IN_FULL_YEAR = re.compile(r"\D*\d\d?\W+\d\d?\W+\d{4}")
_YEAR_SAMPLE_SIZE = 100
_MIN_MISREAD_SPAN_DAYS = 26 * 365  # the span of the days of a month, if misread as years
_ORDER_NOTES = {"dmy": "day before month", "mdy": "month before day", "ymd": "year first"}


def build_number_column(
    name: str,
    texts: DictionaryColumn,
    parsed: ParsedNumbers,
    table_decimals: set[str],
    options: ParseOptions,
) -> Column | None:
    """Return the number column, or None if too many cells are not numbers.

    `table_decimals` has the decimal marks that the table's columns show.
    """
    expected = options.get_expected(name)
    expected_format = expected.column_format if expected else ColumnFormat()
    table_decimal = None if expected_format.has_own_decimal else get_only_mark(table_decimals)
    decimal = parsed.decimal or options.decimal or table_decimal or expected_format.decimal
    if not (options.decimal or expected_format.decimal) and options.rules_version > 1:
        if parsed.decimal is None and decimal != ",":
            _check_decimal_point(name, texts, parsed, bool(table_decimal), options.delimiter)
        elif options.delimiter != ";" and not (expected or name in options.kinds):
            _check_integer_lists(name, texts, "." in table_decimals)
    if decimal is None and parsed.is_ambiguous.any():
        decimal = "."
    values = parsed.values[decimal or "."].copy()
    units = _pluralize_units(parsed.units, expected_format.unit)
    unit_counts = np.bincount(parsed.unit_codes, texts.count_rows() * ~np.isnan(values), len(units))
    unit = _select_unit(units, unit_counts)
    is_unitless, has_other_unit = (
        (units == "")[parsed.unit_codes],
        (units != unit)[parsed.unit_codes],
    )
    # A unitless amount is in the same currency, but beside "12%" or "3 kg" it is ambiguous.
    values[has_other_unit & ~(is_unitless & (is_currency(unit) | (values == 0)))] = np.nan
    notes = ["decimal comma"] if decimal == "," and parsed.is_ambiguous.any() else []
    if unit:
        notes.append("percentages read as fractions" if unit == "%" else f"in {quote_text(unit)}")
    has_own_decimal = expected_format.has_own_decimal or bool(table_decimals - {decimal})
    column_format = ColumnFormat(decimal, unit, has_own_decimal=has_own_decimal)
    column = Column(name, ColumnType.number, values, None, column_format, tuple(notes))
    return _expand_to_rows(column, texts, options)


def get_only_mark(decimals: set[str]) -> str | None:
    return next(iter(decimals)) if len(decimals) == 1 else None


def _check_decimal_point(
    name: str,
    texts: DictionaryColumn,
    parsed: ParsedNumbers,
    table_has_point: bool,
    delimiter: str | None,
) -> None:
    """Raise FoldwiseError unless the decimal point is a safe default for ambiguous numbers."""
    point, comma = abs(parsed.values["."]), abs(parsed.values[","])
    units = set(parsed.units) - {""}
    # Whatever writes 1.2 € as 1.200 € does not write 950 € without decimals.
    is_grouped = units and (comma[point < comma] % 10 == 0).any() and point[point == comma].any()
    if is_grouped:
        is_ambiguous = point < comma
    elif table_has_point or {"$", "£"} & units:
        return
    else:
        is_ambiguous = (point > comma) & (delimiter != ",")
        is_ambiguous |= (point < comma) & (delimiter == ";" or any(map(is_currency, units)))
    if is_ambiguous.any():
        raise FoldwiseError(
            f"Column {quote_text(name)} has {texts.format_example(is_ambiguous)}, which may "
            'contain a thousands separator or a decimal mark. Set --decimal "." or --decimal "," '
            "(decimal= in read_table)."
        )


def _check_integer_lists(name: str, texts: DictionaryColumn, table_has_point: bool) -> None:
    """Raise FoldwiseError if "1,2" is as likely a list of choices as a number."""
    lists = split_integer_lists(texts.dictionary)
    later_items = {item for items in lists for item in items[1:]}
    shared_count = len(later_items & {items[0] for items in lists})
    are_halves = later_items == {"5"}
    if lists and not are_halves and (table_has_point or 2 * shared_count > len(later_items)):
        example = texts.format_example(np.array(["," in text for text in texts.dictionary]))
        raise FoldwiseError(
            f"Column {quote_text(name)} has {example}, which may be a list or a number with a "
            f'decimal comma. Set --kind {quote_text(f"{name}=category", None)} or --decimal "," '
            "(kinds= or decimal= in read_table)."
        )


def _pluralize_units(units: list[str], expected_unit: str) -> Array:
    """Map "year" to "years" if both occur. One letter is never mapped: "m" is not "ms"."""
    known_units = {*units, expected_unit}
    plurals = {unit: f"{unit}s" for unit in known_units if unit[1:] and f"{unit}s" in known_units}
    return np.array([plurals.get(unit, unit) for unit in units], object)


def _select_unit(units: Array, counts: Array) -> str:
    """Return the most frequent unit if it is common or a currency, and otherwise no unit."""
    used_units = set(units[counts > 0]) - {""}
    if len(used_units) > _MAX_UNIT_COUNT:
        return ""
    mode = max(sorted(used_units), key=lambda unit: counts[units == unit].sum(), default="")
    is_common = counts[units == mode].sum() > _MAX_INVALID_FRACTION * counts.sum()
    return mode if is_common or is_currency(mode) else ""


def build_date_column(name: str, texts: DictionaryColumn, options: ParseOptions) -> Column | None:
    """Return the date column, or None if too many cells are not dates."""
    days = parse_dates(texts.dictionary)
    order = _resolve_date_order(name, texts, days, options)
    date_format = _resolve_date_format(name, texts, options)
    notes = (_ORDER_NOTES[order],) if order else ("month before year",) if date_format else ()
    values = _resolve_century(name, texts, days[order or "dmy"], order or "dmy", options)
    column_format = ColumnFormat(date_order=order, date_format=date_format)
    column = Column(name, ColumnType.date, values, None, column_format, notes)
    return _expand_to_rows(column, texts, options)


def _resolve_century(
    name: str, texts: DictionaryColumn, days: Array, order: str, options: ParseOptions
) -> Array:
    """Move births with a two-digit year out of the future. Raise if other dates span the pivot."""
    expected = options.get_expected(name)
    is_future = days > time.time() / 86_400
    if not is_future.any() or options.has_format_1_rules:
        return days
    earlier_days = parse_dates(texts.dictionary, PIVOT_YEAR - 100)[order]
    if is_birth_date_name(name):
        return np.where(is_future, earlier_days, days)
    years = np.where(earlier_days < days, 1970 + days // DAYS_PER_YEAR, np.nan)
    is_first, is_last = years < PIVOT_YEAR + 10, years >= PIVOT_YEAR + 90
    spans_pivot = min(len(np.unique(years[mask])) for mask in (is_first, is_last)) > 1
    if spans_pivot and not (expected or name in options.kinds):
        raise FoldwiseError(
            f"Column {quote_text(name)} has two-digit years that may be a century apart, such as "
            f"{texts.format_example(is_last)} and {texts.format_example(is_first)}. Write the "
            f"years in full, or read them as {PIVOT_YEAR} to {PIVOT_YEAR + 99} with --kind "
            f"{quote_text(f'{name}=date', None)} (kinds= in read_table)."
        )
    return days


def _resolve_date_format(name: str, texts: DictionaryColumn, options: ParseOptions) -> str | None:
    """Accept Jan-24 in new rows only if training had it, since a few rows are ambiguous."""
    if not len(parse_month_years(texts.dictionary)):
        return None
    expected = options.get_expected(name)
    if expected and expected.column_format.date_format != MONTH_YEAR_FORMAT:
        raise FoldwiseError(
            f'Column {quote_text(name)} has dates in the format "Jan-24", which may be a month or '
            "a day. Write the year in full, as in 2024-01 or 2024-01-24."
        )
    return MONTH_YEAR_FORMAT


def _resolve_date_order(
    name: str, texts: DictionaryColumn, days: dict[str, Array], options: ParseOptions
) -> str | None:
    """Return the user's order, else the cells', else training's; None if the orders agree."""
    expected = options.get_expected(name)
    order = options.date_order or (expected.column_format.date_order if expected else None)
    if order == "ymd" and any(map(_ENDS_IN_FULL_YEAR.match, texts.dictionary[:_YEAR_SAMPLE_SIZE])):
        order = None  # the option is for another column
    elif order == "ymd" or options.date_order:
        return order
    if order is None and _may_start_with_year(days):
        example = texts.format_example(~np.isnan(days["ymd"]))
        raise FoldwiseError(
            f"Column {quote_text(name)} has dates such as {example}, which may start or end with "
            "the year. Set --date-order ymd, dmy or mdy (date_order= in read_table), or write "
            "them as 2024-01-31."
        )
    failure_counts = {key: np.count_nonzero(np.isnan(days[key])) for key in ("dmy", "mdy")}
    if failure_counts["dmy"] != failure_counts["mdy"]:
        return min(failure_counts, key=failure_counts.__getitem__)
    is_ambiguous = (days["dmy"] != days["mdy"]) & ~np.isnan(days["dmy"])
    if order or not is_ambiguous.any():
        return order
    if "." in texts.dictionary[is_ambiguous.argmax()][:3]:
        return "dmy"  # no locale writes the month first with points
    raise FoldwiseError(
        f"Column {quote_text(name)} has dates such as {texts.format_example(is_ambiguous)}, which "
        "may start with the day or the month. Set --date-order dmy or --date-order mdy "
        "(date_order= in read_table), or write them as 2024-01-31."
    )


def _may_start_with_year(days: dict[str, Array]) -> bool:
    """Detect dates such as 24-01-31, which span three decades if the day is read as the year."""
    is_valid = ~np.isnan(days["dmy"])
    if not is_valid.any() or np.isnan(days["ymd"][is_valid]).any():
        return False
    day_first_span, year_first_span = np.ptp(days["dmy"][is_valid]), np.ptp(days["ymd"][is_valid])
    return bool(day_first_span > max(_MIN_MISREAD_SPAN_DAYS, 2 * year_first_span))


def _expand_to_rows(
    entries: Column, texts: DictionaryColumn, options: ParseOptions
) -> Column | None:
    """Expand one value per dictionary entry to one per row; None if the column holds labels."""
    name, expected = entries.name, options.get_expected(entries.name)
    coerce_errors = expected.column_format.coerce_errors if expected else name in options.kinds
    unparsed = np.flatnonzero(entries.is_missing)
    markers = {
        index: texts.dictionary[index]
        for index in unparsed
        if is_numeric_marker(texts.dictionary[index], options.rules_version)
    }
    runs = set(filter(PUNCTUATION_RUN.fullmatch, markers.values()))
    if (
        options.rules_version > 1
        and len(runs) > 1
        and len(entries) - len(unparsed) == 1
        and not (expected or coerce_errors)
    ):
        return None  # a rating such as 0, *, **
    notes = entries.notes + format_marker_notes(set(markers.values()))
    is_invalid = entries.is_missing
    is_invalid[list(markers)] = False
    if is_invalid.any():
        counts = texts.count_rows()
        invalid_count, valid_count = (
            int(counts[is_invalid].sum()),
            counts[~entries.is_missing].sum(),
        )
        is_ordinal = len(entries) - len(unparsed) <= _MAX_ORDINAL_LEVELS and invalid_count > 1
        has_many_invalid = invalid_count > _MAX_INVALID_FRACTION * (invalid_count + valid_count)
        is_inferred = not (expected or coerce_errors)
        cells, example = format_count(invalid_count, "cell"), texts.format_example(is_invalid)
        if coerce_errors and (valid_count or expected):
            notes += (f"{cells} read as missing, such as {example}",)
        elif is_inferred and (
            is_ordinal
            or is_identifier_name(name)
            or (
                has_many_invalid
                and (options.rules_version < 2 or not _are_measurements(entries, texts, is_invalid))
            )
        ):
            return None
        else:
            pronoun = "it" if invalid_count == 1 else "them"
            remedy = f"Correct or empty {pronoun}"
            if is_inferred:
                override = quote_text(f"{name}={entries.kind}")
                remedy += (
                    f", drop the column, or read {pronoun} as missing with --kind {override} or "
                    "--na-values"
                )
            elif not coerce_errors:
                remedy += f", or read {pronoun} as missing with --na-values"
            raise FoldwiseError(
                f"Column {quote_text(name)} {'should hold' if coerce_errors else 'holds'} "
                f"{entries.kind}s, but {cells} cannot be read as one, such as {example}. {remedy}."
            )
    column_format = replace(entries.column_format, coerce_errors=coerce_errors)
    return replace(
        entries, values=entries.values[texts.codes], notes=notes, column_format=column_format
    )


def _are_measurements(entries: Column, texts: DictionaryColumn, is_invalid: Array) -> bool:
    """Return True if the invalid cells are bounds or a few remarks among continuous values."""
    invalid_texts = {texts.dictionary[index] for index in np.flatnonzero(is_invalid).tolist()}
    values = np.unique(entries.values[~entries.is_missing])
    if len(values) <= _MAX_ORDINAL_LEVELS:
        return False
    is_continuous = len(values) > _MAX_CODE_COUNT or bool((values % 1).any())
    return (is_continuous and len(invalid_texts) <= _MAX_ORDINAL_LEVELS) or all(
        map(is_bound, invalid_texts)
    )
