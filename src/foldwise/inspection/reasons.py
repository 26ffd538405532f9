"""A row's largest contributions in words, with the row's values."""

import math
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from foldwise.data.column import Array, Column, ColumnType
from foldwise.data.features import as_dense
from foldwise.data.inference.numbers import is_currency
from foldwise.data.table import Table
from foldwise.formatting import escape_text, quote_text
from foldwise.preprocessing.arrays import convert_array_to_table
from foldwise.preprocessing.preprocessor import Preprocessor

_ROUNDING_ERROR = 1e-9  # relative to a row's largest contribution


class ScoreScale(NamedTuple):
    """The words for an explained score."""

    name: str  # "the log odds of class Yes"
    subjects: list[str]  # for each class or target, what a reason changes: "the odds of class Yes"
    is_logarithm: bool  # whether the score is the logarithm of its subject


def format_reasons(
    inputs: Table | Array,
    preprocessor: Preprocessor,
    offset_values: Mapping[str, Array],
    contributions: Array,
    scale: ScoreScale,
    output_indices: Array,
    count: int,
) -> list[list[str]]:
    """Describe each row's `count` largest (rows, columns) `contributions` that are not zero."""
    names = [*preprocessor.names, *offset_values]

    @cache
    def get_column(index: int) -> Column:
        if (name := names[index]) in offset_values:
            return Column(name, ColumnType.number, offset_values[name])
        if isinstance(inputs, Table):
            return inputs[name]
        cells = as_dense(inputs[:, index : index + 1])
        expected = {name: preprocessor.encoders[name]}
        return convert_array_to_table(cells, [name], expected).columns[0]

    magnitudes = abs(contributions)
    largest = magnitudes.max(axis=1, where=np.isfinite(magnitudes), initial=0, keepdims=True)
    magnitudes[magnitudes <= _ROUNDING_ERROR * largest] = 0
    order = np.argsort(-magnitudes, axis=1, kind="stable")[:, :count]
    return [
        [
            f"{escape_text(names[index])} is {format_cell(get_column(index), row)}: "
            + _format_effect(contributions.item(row, index), scale.subjects[output], scale)
            for index in indices
            if magnitudes.item(row, index)
        ]
        for row, (indices, output) in enumerate(zip(order.tolist(), output_indices, strict=True))
    ]


def format_cell(column: Column, row: int) -> str:
    """Return a label, a date, a number with its unit, or "missing"."""
    value, unit = column.values.item(row), column.column_format.unit
    if column.levels is not None:
        if value < 0:
            return "missing"
        return (quote_text if column.kind is ColumnType.text else escape_text)(column.levels[value])
    if math.isnan(value):
        return "missing"
    if column.kind is ColumnType.date:
        time = np.datetime64(round(value * 86_400), "s")
        return str(time).replace("T", " ").removesuffix(" 00:00:00")
    if unit == "%":
        return f"{100 * value:.10g}%"
    if len(unit) == 1 and is_currency(unit):
        return f"{'-' * (value < 0)}{unit}{abs(value):.10g}"
    return f"{value:.10g} {unit.partition(':')[0]}".rstrip()


def _format_effect(contribution: float, subject: str, scale: ScoreScale) -> str:
    direction, size = "raises" if contribution > 0 else "lowers", abs(contribution)
    if not scale.is_logarithm:
        return f"{direction} {subject} by {_format_size(size)}"
    if contribution == -math.inf:
        return f"lowers {subject} to 0"
    if size < math.log(2):
        return f"{direction} {subject} by {_format_size(100 * abs(math.expm1(contribution)), 2)}%"
    return f"{direction} {subject} by a factor of {_format_size(math.exp(min(size, 700)))}"


def _format_size(size: float, digit_count: int = 3) -> str:
    return f"{float(f'{size:.{digit_count}g}'):,.12g}"
