"""Mergeable statistics of a column, and the features derived from numbers and dates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.data.column import Array, Column, ColumnType
from foldwise.parallel.partitions import merge_results

DAYS_PER_YEAR = 365.2425
# Dates are days since 1970-01-01, a Thursday. The keys are part of the model format.
DERIVED_FEATURES: dict[str, Callable[[Array], Array]] = {
    "value": lambda x: x,
    "is missing": np.isnan,
    "year": lambda days: 1970 + days / DAYS_PER_YEAR,
    "season sin": lambda days: np.sin(2 * np.pi * days / DAYS_PER_YEAR),
    "season cos": lambda days: np.cos(2 * np.pi * days / DAYS_PER_YEAR),
    "weekday sin": lambda days: np.sin(2 * np.pi / 7 * (np.floor(days) % 7)),
    "weekday cos": lambda days: np.cos(2 * np.pi / 7 * (np.floor(days) % 7)),
    "weekend": lambda days: (np.floor(days) + 3) % 7 // 5,
    "hour sin": lambda days: np.sin(2 * np.pi * (days % 1)),
    "hour cos": lambda days: np.cos(2 * np.pi * (days % 1)),
}
# The ranges of these show whether dates vary within each cycle.
_CYCLE_FEATURES = {
    **{name: DERIVED_FEATURES[name] for name in ("value", "season sin", "weekend")},
    "weekday": lambda days: np.floor(days) % 7,
    "hour": lambda days: days % 1,
}


@dataclass(frozen=True)
class ColumnStatistics:
    """The statistics that fit an encoder. Those of partitions add up to the table's."""

    row_count: int
    missing_count: int
    label_counts: dict[str, int]  # the row count of each label
    sums: dict[str, float]  # of each derived feature
    extremes: dict[str, tuple[float, float]]  # of "value" or, for dates, of `_CYCLE_FEATURES`

    @classmethod
    def from_column(cls, column: Column, *, labels: bool = False) -> Self:
        """Summarise `column`. With `labels`, count its values as labels whatever its type."""
        missing_count, sums, extremes, label_counts = column.missing_count, {}, {}, {}
        if labels or column.kind is ColumnType.category:
            column = column.as_labels()
            pairs = zip(column.levels or (), column.count_levels().tolist(), strict=True)
            label_counts = {label: count for label, count in pairs if count}
        elif column.levels is None and missing_count < len(column):
            present = column.values[~column.is_missing] if missing_count else column.values
            sums = {"value": float(present.sum())}
            extremes = {"value": (float(present.min()), float(present.max()))}
            if column.kind is ColumnType.date:
                days, counts = np.unique(present, return_counts=True)
                sums = {
                    name: float((derive(days) * counts).sum())
                    for name, derive in DERIVED_FEATURES.items()
                }
                features = {name: derive(days) for name, derive in _CYCLE_FEATURES.items()}
                extremes = {name: (values.min(), values.max()) for name, values in features.items()}
        return cls(len(column), missing_count, label_counts, sums, extremes)

    def __add__(self, other: Self) -> Self:
        extremes = other.extremes | self.extremes
        for name, (low, high) in other.extremes.items():
            extremes[name] = min(low, extremes[name][0]), max(high, extremes[name][1])
        return type(self)(
            self.row_count + other.row_count,
            self.missing_count + other.missing_count,
            merge_results(self.label_counts, other.label_counts),
            merge_results(self.sums, other.sums),
            extremes,
        )

    def get_mean(self, feature: str) -> float:
        """Return the mean of a derived feature over the non-missing cells."""
        return self.sums[feature] / (self.row_count - self.missing_count)

    def get_range(self, feature: str) -> float:
        """Return the maximum of a feature minus its minimum."""
        return self.extremes[feature][1] - self.extremes[feature][0]
