"""Choose the size of each feature's basis, and replace the features by their bins."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from foldwise.additive.marginals import Marginal
from foldwise.data.column import Array
from foldwise.data.dataset import Dataset
from foldwise.data.features import HIGH_CARDINALITY, Features

_MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS = 50_000, 10_000_000
_RESOLUTION = 1e-9  # of the range of a feature's central values
# A spline has this many knots times the square root of the row count, within a range.
_KNOT_RATE, _KNOT_RANGE = 0.8, (4, 48)
_PAIR_KNOT_RATE, _PAIR_KNOT_RANGE = 0.15, (7, 20)
# Wide tables share the first number of knots, down to 12 each. All outputs share the second.
_KNOT_BUDGET, _WIDE_KNOT_COUNT, _TOTAL_KNOT_BUDGET = 1000, 12, 20_000


@dataclass(frozen=True, eq=False)
class FeatureBases:
    """The marginals of a table. A constant feature has none.

    Attributes
    ----------
    marginals : tuple of Marginal
        The constant, one for the main effect of each feature, and then, if there may be
        interactions, a coarser one for each.
    feature_indices : list of int
        The feature of each main effect. The categorical features follow the numeric ones.
    sample : Features
        The rows that determined the knots.
    target_scales : ndarray of shape (outputs, 1) or (1, 1)
        The units of a least squares target in the binned rows, so that its outputs count alike.
    """

    marginals: tuple[Marginal, ...]
    feature_indices: list[int]
    sample: Features
    target_scales: Array

    @classmethod
    def from_dataset(cls, data: Dataset, *, has_interactions: bool) -> Self:
        sample, extremes = _draw_sample(data)
        row_count, number_count = sample.numbers.shape
        knot_count, pair_knot_count = _count_knots(
            row_count, number_count, data.family.output_count
        )
        mains, coarse = {}, []
        for feature in range(number_count):
            column = np.concatenate([sample.numbers[:, feature], extremes[:, feature]], dtype=float)
            distinct, counts = _count_distinct(column)
            if len(distinct) > 1:
                create = partial(Marginal.from_numbers, feature, distinct, counts)
                mains[feature] = create(knot_count, max(8 * knot_count, 128), has_tail=True)
                if has_interactions:
                    coarse.append(
                        create(pair_knot_count, max(5 * pair_knot_count // 2, 24), has_tail=False)
                    )
        for feature, frequencies in enumerate(sample.frequencies):
            if len(frequencies) > 1:
                mains[number_count + feature] = (
                    Marginal.from_indicators(feature, len(frequencies))
                    if len(frequencies) > HIGH_CARDINALITY
                    else Marginal.from_levels(feature, frequencies, HIGH_CARDINALITY)
                )
                if has_interactions:
                    coarse.append(Marginal.from_levels(feature, frequencies, 2 * pair_knot_count))
        scales = np.ones((1, 1))
        if data.family.is_least_squares:
            scales = np.ptp(data.target, axis=1, keepdims=True)
        marginals = Marginal.from_constant(), *mains.values(), *coarse
        return cls(marginals, list(mains), sample, np.where(scales > 0, scales, 1))

    def bin_dataset(self, data: Dataset) -> Dataset:
        """Return a dataset whose `codes` are the (rows, marginals) bins."""
        return data.map_rows(partial(_bin_rows, self.marginals, self.target_scales), persist=True)


def _count_distinct(column: Array) -> tuple[Array, Array]:
    """Merge values that differ only by rounding, as a spline must not step between them."""
    distinct, counts = np.unique(column, return_counts=True)
    halves, margin = distinct / 2, len(distinct) // 20
    tolerance = _RESOLUTION * (halves[-1 - margin] - halves[margin])
    starts = np.flatnonzero(np.diff(halves, prepend=-np.inf) > tolerance)
    return distinct[starts], np.add.reduceat(counts, starts)


def _count_knots(row_count: int, feature_count: int, output_count: int) -> tuple[int, int]:
    """Return the knots of a numeric feature in its main effect, and in an interaction."""
    feature_count = max(feature_count, 1)
    main_count = min(
        _KNOT_RATE * row_count**0.5,
        max(_KNOT_BUDGET / feature_count, _WIDE_KNOT_COUNT),
        _TOTAL_KNOT_BUDGET / (feature_count * output_count),
    )
    pair_count = _PAIR_KNOT_RATE * (row_count / output_count) ** 0.5
    return int(np.clip(main_count, *_KNOT_RANGE)), int(np.clip(pair_count, *_PAIR_KNOT_RANGE))


def _bin_rows(marginals: Sequence[Marginal], target_scales: Array, rows: Any) -> Any:
    """`rows` is a Dataset or a DatasetPartition."""
    features = rows.features
    bins: Any = np.zeros((len(marginals), features.row_count), np.uint16)
    for index, marginal in enumerate(marginals[1:], 1):
        bins[index] = marginal.assign_bins(features)
    target = rows.target / target_scales
    return replace(
        rows, features=Features(np.empty((features.row_count, 0)), bins.T, ()), target=target
    )


def _draw_sample(data: Dataset) -> tuple[Features, Array]:
    """Return rows of positive weight, and the (2, numeric features) range of all such rows.

    The sample is the same however the rows are partitioned.
    """
    column_count = data.features.numbers.shape[1] + len(data.features.frequencies)
    size = min(data.row_count, _MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS // max(column_count, 1) + 1000)
    rows = np.sort(np.random.default_rng(0).choice(data.row_count, size, replace=False))
    sample, weights = data.take_features(rows)
    if weights is not None and weights.any():
        sample = sample.take(np.flatnonzero(weights))
    lows, highs = data.map_reduce(_compute_extremes)
    return sample, np.array([np.min(lows, axis=0), np.max(highs, axis=0)])


def _compute_extremes(data: Dataset) -> tuple[list[Array], list[Array]]:
    numbers = data.features.numbers
    mask: Any = True if data.weights is None else data.weights[:, None] > 0
    return [numbers.min(0, initial=np.inf, where=mask)], [
        numbers.max(0, initial=-np.inf, where=mask)
    ]
