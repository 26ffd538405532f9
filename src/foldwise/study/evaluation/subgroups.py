"""The division of rows into subgroups by the values of one column."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from foldwise.data.column import Array, Column, ColumnType, format_number, recode
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text
from foldwise.preprocessing.encoders import MISSING_LEVEL, OTHER_LEVEL
from foldwise.study.splitting.split import RowSubset

MAX_LEVELS = 20
MAX_DISTINCT_NUMBERS = 12
BIN_COUNT = 5


@dataclass(frozen=True)
class Grouping:
    name: str
    labels: list[str]  # of the subgroups. Those of the other and the missing values are last.
    edges: Array | None = None  # (bins − 1,) the upper limits of bins of numbers or days

    @classmethod
    def from_sample(cls, column: Column) -> Self:
        """Take the most frequent labels or, for many different numbers or dates, quintiles."""
        if column.kind is ColumnType.text and column.levels is None:  # its cells were not kept
            raise FoldwiseError(
                f"Column {quote_text(column.name)} cannot define subgroups. "
                f"{' '.join(column.notes) or 'It holds free text.'}"
            )
        values = _get_values(column)[~column.is_missing]
        if column.levels is None and len(np.unique(values)) > MAX_DISTINCT_NUMBERS:
            edges = _compute_edges(values, is_rounded=column.kind is not ColumnType.date)
            names = [_format_value(edge, column) for edge in edges.tolist()]
            inner = [f"over {low}, up to {high}" for low, high in pairwise(names)]
            labels = [f"up to {names[0]}", *inner, f"over {names[-1]}"]
            return cls(column.name, [*labels, MISSING_LEVEL], edges)
        column = _convert_to_labels(column)
        counts = Counter(dict(zip(column.levels or (), column.count_levels(), strict=True)))
        frequent = dict((+counts).most_common(MAX_LEVELS))
        labels = [name for name in counts if name in frequent.keys() - {OTHER_LEVEL, MISSING_LEVEL}]
        return cls(column.name, [*labels, OTHER_LEVEL, MISSING_LEVEL])

    def select_rows(self, index: int, subset: RowSubset) -> Array:
        """Return the (rows,) mask of the subgroup `labels[index]`."""
        column, missing_index = subset.take_column(self.name), len(self.labels) - 1
        if self.edges is None:
            column, indices = _convert_to_labels(column), {n: i for i, n in enumerate(self.labels)}
            mapping = [indices.get(name, missing_index - 1) for name in column.levels or ()]
            return recode(column.values, mapping, missing_index) == index
        if column.levels is not None and not column.is_empty:
            raise FoldwiseError(
                f"Column {quote_text(self.name)} cannot define subgroups, as it holds numbers or "
                "dates in some rows and labels in others. Write all its values in one form."
            )
        bins = np.searchsorted(self.edges, _get_values(column))
        return np.where(column.is_missing, missing_index, bins) == index


def _get_values(column: Column) -> Array:
    return np.floor(column.values) if column.kind is ColumnType.date else column.values


def _compute_edges(values: Array, *, is_rounded: bool) -> Array:
    """Round the quintiles to as few digits as keep them apart, so that their labels are exact."""
    levels = np.arange(1, BIN_COUNT) / BIN_COUNT
    edges = np.unique(np.quantile(values, levels, method="inverted_cdf"))
    width = np.diff(edges).min() if len(edges) > 1 else 0
    if not (is_rounded and width):
        return edges
    return np.array([round(edge, 1 - int(np.floor(np.log10(width)))) for edge in edges.tolist()])


def _convert_to_labels(column: Column) -> Column:
    if column.kind is not ColumnType.date:
        return column.as_labels()
    days = replace(column, values=_get_values(column)).as_labels()
    return replace(days, levels=tuple(_format_value(float(d), column) for d in days.levels or ()))


def _format_value(value: float, column: Column) -> str:
    is_date = column.kind is ColumnType.date
    return str(np.datetime64(int(value), "D")) if is_date else format_number(value)
