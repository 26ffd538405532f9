"""Integer columns that may be codes, such as store numbers, and their encoding as categories."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from foldwise.data.column import Array, format_number
from foldwise.data.inference.identifiers import split_words
from foldwise.data.sampling import sample_rows
from foldwise.preprocessing.encoders import OTHER_LEVEL, UNSEEN_CODE, select_levels

MIN_CODE_COUNT = 13  # a spline or a network can give each of fewer values its own effect
MAX_CODE_LEVELS, MAX_CODE_COLUMNS = 5000, 8

_CODE_WORDS = re.compile(
    "id|code|key|no|nr|zip|zipcode|postal|postcode|store|shop|branch|site|plant|region|district"
    "|county|zone|dept|department|sku|category|type"
)
_MEASUREMENT_WORDS = re.compile(
    "(age|year|month|week|day|hour|minute|period|time|count|size|price|amount|score|rank)s?"
)
_MAX_AUTOCORRELATION = 0.5
_MIN_TESTED_ROWS = 500  # with fewer, sampling noise hides the shape of a measurement's distribution
_SCREENED_ROW_COUNT = 64


@dataclass(frozen=True, eq=False)
class IntegerCodeEncoder:
    """A second feature of a numeric column, in which each frequent value is a level.

    Attributes
    ----------
    name : str
        The column's name.
    feature : int
        The index of the column's value among the numeric features.
    values : ndarray of shape (frequent values,)
        The ascending values that have a level each.
    counts : ndarray of shape (levels,)
        The sampled rows with each value, and then those with any other, if there are some.
    """

    name: str
    feature: int
    values: Array = field(repr=False)
    counts: Array = field(repr=False)

    @classmethod
    def fit(cls, name: str, feature: int, sample: Array) -> Self | None:
        """Return None unless the (rows,) `sample` looks like codes. NaN is missing."""
        values, counts = np.unique(sample[~np.isnan(sample)], return_counts=True)
        is_frequent = select_levels(counts, MAX_CODE_LEVELS)
        if (
            is_frequent.sum() < MIN_CODE_COUNT
            or (values % 1).any()
            or 2 * counts[is_frequent].sum() < counts.sum()
            or not (_is_named(name, _CODE_WORDS) or _has_arbitrary_order(counts))
            or _is_named(name, _MEASUREMENT_WORDS)
        ):
            return None
        kept = counts[is_frequent]
        other_count = len(sample) - kept.sum()
        all_counts = np.append(kept, other_count) if other_count else kept
        return cls(name, feature, values[is_frequent].astype(np.float64), all_counts)

    @property
    def feature_name(self) -> str:
        """The name of the categorical feature."""
        return f"{self.name} (code)"

    @cached_property
    def levels(self) -> tuple[str, ...]:
        """The name of each level, in the order of the codes."""
        return (*map(format_number, self.values.tolist()), OTHER_LEVEL)[: len(self.counts)]

    @cached_property
    def frequencies(self) -> Array:
        """The (levels,) training frequencies, which sum to 1."""
        return self.counts / self.counts.sum()

    def compute_codes(self, numbers: Array) -> Array:
        """Return the (rows,) codes of (numeric features, rows) `numbers`. This is traceable."""
        values = numbers[self.feature]
        indices = np.searchsorted(self.values[:-1], values)
        nearest = np.take(np.asarray(self.values, like=indices), indices, axis=0)
        other_code = len(self.values) if len(self.counts) > len(self.values) else UNSEEN_CODE
        return np.where(nearest == values, indices, other_code)


def fit_integer_codes(
    columns: Mapping[int, tuple[str, Array]],
) -> tuple[IntegerCodeEncoder, ...]:
    """Return the encoders of those `columns` that look like codes. This reads no target.

    `columns` maps the index of a numeric feature to its column's name and (rows,) values.
    """
    encoders, rows = [], None
    for feature, (name, values) in columns.items():
        rows = sample_rows(len(values), len(columns)) if rows is None else rows
        if not (values[:_SCREENED_ROW_COUNT] % 1 > 0).any() and (
            encoder := IntegerCodeEncoder.fit(name, feature, values[rows])
        ):
            encoders.append(encoder)
    if len(encoders) > MAX_CODE_COLUMNS:  # so many are measurements, such as pixels
        encoders = [encoder for encoder in encoders if _is_named(encoder.name, _CODE_WORDS)]
    return tuple(encoders[:MAX_CODE_COLUMNS])


def _is_named(name: str, words: re.Pattern[str]) -> bool:
    """The last word decides: "store" and "store_id" are codes, and "store_size" is not."""
    return any(map(words.fullmatch, split_words(name)[-1:]))


def _has_arbitrary_order(counts: Array) -> bool:
    """Adjacent values of a measurement are about equally frequent. Adjacent codes are unrelated.

    So this tests the lag-1 autocorrelation of the logarithms of `counts`, in order of value.
    """
    if counts.sum() < _MIN_TESTED_ROWS:
        return False
    deviations = np.log(counts) - np.log(counts).mean()
    covariance, variance = deviations[1:] @ deviations[:-1], deviations @ deviations
    is_uniform = counts.min() == counts.max()
    is_dominated = 2 * counts.max() > counts.sum()  # as amounts that are mostly 0
    return bool(is_uniform or (covariance < _MAX_AUTOCORRELATION * variance and not is_dominated))
