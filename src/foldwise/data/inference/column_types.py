"""Inference of each column's type from all the cells given."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from foldwise.data.column import Column, ColumnType
from foldwise.data.inference.dates import (
    are_yearless_dates,
    is_date_text,
    is_format_1_date,
    is_numeric_date_column,
    parse_numeric_dates,
)
from foldwise.data.inference.durations import DURATION_UNIT, are_durations, parse_durations
from foldwise.data.inference.identifiers import (
    ROW_NUMBER_NOTE,
    classify_labels,
    classify_numbers,
    is_row_counter,
)
from foldwise.data.inference.labels import build_label_column
from foldwise.data.inference.markers import blank_na_values, format_marker_notes, is_numeric_marker
from foldwise.data.inference.na_values import mask_na_values, mask_null_dates
from foldwise.data.inference.numbers import (
    ParsedNumbers,
    are_digit_codes,
    is_bound,
    is_format_1_number,
    is_number,
    parse_numbers,
)
from foldwise.data.inference.options import ParseOptions
from foldwise.data.inference.parsed_columns import (
    build_date_column,
    build_number_column,
    get_only_mark,
)
from foldwise.data.inference.raw_columns import (
    DictionaryColumn,
    NumericColumn,
    RawColumn,
    format_row,
    to_dictionary_column,
)
from foldwise.data.inference.time_zones import apply_utc_offsets, convert_time_zone
from foldwise.data.table import NameIndex
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text

_SCREEN_SAMPLE_SIZE = 200


def infer_columns(
    raw_columns: Mapping[str, RawColumn], options: ParseOptions
) -> tuple[Column, ...]:
    """Infer the type of each raw column, and parse its cells."""
    names = list(raw_columns)
    overrides = {names[NameIndex(names).index(name)]: kind for name, kind in options.kinds.items()}
    options = replace(options, kinds={}, unused=[*options.unused, *overrides])
    raw_columns, marker_notes = dict(raw_columns), {}
    for name, raw in raw_columns.items():
        if isinstance(raw, DictionaryColumn):
            raw_columns[name], found = blank_na_values(raw, options.get_na_values(name))
            marker_notes[name] = format_marker_notes(found)
    parsed = {
        name: _parse_quantities(name, raw, options)
        for name, raw in raw_columns.items()
        if isinstance(raw, DictionaryColumn) and _may_be_numbers(name, raw, options)
    }
    # The other columns disambiguate a number such as 1.234.
    marks = [numbers.decimal for numbers in parsed.values()] + [
        raw.column_format.decimal for raw in raw_columns.values() if isinstance(raw, NumericColumn)
    ]
    decimals = set(filter(None, marks))

    columns = []
    for name, raw in raw_columns.items():
        try:
            column = _parse_column(name, raw, parsed.get(name), decimals, options)
        except FoldwiseError as error:
            if options.is_needed(name):
                raise
            column = Column(name, ColumnType.text, np.full(len(raw), np.nan), notes=(str(error),))
        else:
            column = column if options.get_expected(name) else _refine_type(column, raw)
        if name in overrides:
            cast = _cast_column(name, raw, decimals, replace(options, kinds=overrides))
            column = replace(cast, notes=(*cast.notes, "type set by --kind"), inferred=column)
        if na_values := options.get_na_values(name):
            column_format = replace(column.column_format, na_values=na_values)
            notes = column.notes + marker_notes.get(name, ())
            column = replace(column, column_format=column_format, notes=notes)
        columns.append(column)
    return tuple(columns)


def _parse_quantities(name: str, texts: DictionaryColumn, options: ParseOptions) -> ParsedNumbers:
    """Parse `texts` as durations or as numbers."""
    expected = options.get_expected(name)
    is_duration_expected = bool(expected and expected.column_format.unit == DURATION_UNIT)
    if options.rules_version > 1 and are_durations(
        _sample_present_texts(texts), is_duration_expected
    ):
        return parse_durations(texts.dictionary)
    return parse_numbers(texts.dictionary, texts.source_numbers)


def _may_be_numbers(name: str, texts: DictionaryColumn, options: ParseOptions) -> bool:
    """Screen a sample, so that a column of labels is never parsed in full."""
    if expected := options.get_expected(name):
        return expected.kind is ColumnType.number or (
            expected.kind is ColumnType.date and _matches_majority(is_number, texts)
        )
    if texts.is_categorical:
        return False
    if options.rules_version < 2:
        is_numeric = _matches_majority(is_format_1_number, texts)
        return is_numeric and not are_digit_codes(texts.dictionary, options.rules_version)
    if _matches_majority(lambda text: is_number(text) or is_bound(text), texts):
        return _matches_any_number(texts) and not are_digit_codes(texts.dictionary)
    return are_durations(_sample_present_texts(texts), False)


def _matches_any_number(texts: DictionaryColumn) -> bool:
    return any(map(is_number, _sample_present_texts(texts)))


def _may_be_dates(name: str, texts: DictionaryColumn, options: ParseOptions) -> bool:
    if expected := options.get_expected(name):
        return expected.kind is ColumnType.date
    return (
        not texts.is_categorical
        and _matches_majority(
            is_date_text if options.rules_version > 1 else is_format_1_date, texts
        )
        and not are_yearless_dates(texts.dictionary)
    )


def _matches_majority(predicate: Callable[[str], bool], texts: DictionaryColumn) -> bool:
    present = _sample_present_texts(texts)
    return 2 * sum(map(predicate, present)) > len(present)


def _sample_present_texts(texts: DictionaryColumn) -> list[str]:
    sample = texts.dictionary[:: 1 + len(texts.dictionary) // _SCREEN_SAMPLE_SIZE]
    return [text for text in sample if not is_numeric_marker(text)]


def _parse_column(
    name: str,
    raw: RawColumn,
    parsed: ParsedNumbers | None,
    decimals: set[str],
    options: ParseOptions,
) -> Column:
    """Return a number, date or category column."""
    column: Column | None = None
    if isinstance(raw, NumericColumn):
        kind = ColumnType.date if raw.is_date else ColumnType.number
        decimal = raw.column_format.decimal
        column_format = replace(raw.column_format, decimal=decimal or get_only_mark(decimals))
        has_comma = decimal == "," and bool((raw.values % 1 > 0).any())
        column = Column(name, kind, raw.values, None, column_format, ("decimal comma",) * has_comma)
        if raw.is_date and not options.has_format_1_rules:
            column = mask_null_dates(column)
    elif parsed:
        column = build_number_column(name, raw, parsed, decimals, options)
    elif _may_be_dates(name, raw, options) or options.kinds.get(name) is ColumnType.date:
        column = build_date_column(name, raw, options)
    if column is None:
        assert isinstance(raw, DictionaryColumn)
        column = build_label_column(name, raw, options.get_expected(name), options.rules_version)
        notes = ("has numbers, but too many other cells to be read as numbers",) if parsed else ()
        return replace(column, notes=column.notes + notes)
    column = mask_na_values(column, options.get_na_values(name))
    if column.kind is ColumnType.date:
        expected = options.get_expected(name)
        column = convert_time_zone(apply_utc_offsets(column, raw, expected), expected)
    if (is_infinite := np.isinf(column.values)).any():
        raise FoldwiseError(
            f"Column {quote_text(name)} has an infinity in "
            f"{format_row(raw, int(is_infinite.argmax()))}. "
            "Replace it with a finite number, or leave the cell empty."
        )
    dates = _convert_numeric_dates(column, options)
    return column if dates is column else mask_na_values(dates, options.get_na_values(name))


def _convert_numeric_dates(column: Column, options: ParseOptions) -> Column:
    """Convert numbers such as 45322 or 20240131 if dates are expected, requested or detected."""
    if column.kind is not ColumnType.number or column.column_format.unit:
        return column
    expected = options.get_expected(column.name)
    if required_type := expected.kind if expected else options.kinds.get(column.name):
        is_date = required_type is ColumnType.date
    else:
        is_date = is_numeric_date_column(column.name, column.values)
    expected_format = expected.column_format.date_format if expected else None
    if not (is_date and (dates := parse_numeric_dates(column.values, expected_format))):
        return column
    days, date_format = dates
    return replace(
        column,
        kind=ColumnType.date,
        values=days,
        column_format=replace(column.column_format, date_format=date_format),
        notes=(*column.notes, f"dates written as {date_format}"),
    )


def _cast_column(name: str, raw: RawColumn, decimals: set[str], options: ParseOptions) -> Column:
    """Parse `raw` as the type in `options.kinds`."""
    kind = options.kinds[name]
    if kind not in (ColumnType.number, ColumnType.date):
        texts, _ = blank_na_values(to_dictionary_column(raw), options.get_na_values(name))
        return replace(build_label_column(name, texts, None, options.rules_version), kind=kind)
    parsed = None
    if isinstance(raw, DictionaryColumn) and (
        kind is ColumnType.number or _matches_majority(is_number, raw)
    ):
        parsed = _parse_quantities(name, raw, options)
    column = _parse_column(name, raw, parsed, decimals, options)
    if column.kind is not kind:
        raise FoldwiseError(
            f"Column {quote_text(name)} holds {column.kind}s that cannot be read as {kind}s. "
            "Set another kind with --kind (kinds= in Python)."
        )
    return column


def _refine_type(column: Column, raw: RawColumn) -> Column:
    """Detect empty, identifier and text columns."""
    if column.is_empty:
        return replace(column, kind=ColumnType.empty)
    is_declared = isinstance(raw, DictionaryColumn) and raw.is_categorical
    if column.kind is ColumnType.category and not is_declared:
        present_count = len(column) - column.missing_count
        return replace(column, kind=classify_labels(column.levels or (), present_count))
    if column.kind is ColumnType.number:
        column = replace(column, kind=classify_numbers(column))
    if column.kind is ColumnType.number and is_row_counter(column.values):
        return replace(column, notes=(*column.notes, ROW_NUMBER_NOTE))
    return column
