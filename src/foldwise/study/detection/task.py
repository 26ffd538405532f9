"""Infer the task from the target, and which of two classes is the positive one."""

import re
from collections.abc import Sequence

import numpy as np

from foldwise.data.column import Array, Column, ColumnType
from foldwise.metrics.interval import Floats
from foldwise.study.detection.residuals import rank_with_ties, standardize
from foldwise.study.detection.survey import LabelledSample

MAX_NUMBERED_CLASSES = 30
MIN_ROWS_PER_CLASS = 5
# High, as the null distributions are skewed and their spreads are estimated.
TREND_Z_THRESHOLD, UNORDERED_Z_THRESHOLD = 3.5, 5.0
_MAX_ROWS, _MAX_TERMS, _MAX_LEVELS, _PERMUTATION_COUNT = 4096, 256, 20, 40
_POSITIVE_LABEL = re.compile(r"true|yes|positive|pos")
_NEGATIVE_LABEL = re.compile(r"0|-1|false|no|negative|neg")


def infer_task(
    labelled_sample: LabelledSample, target: str, inputs: Sequence[Column]
) -> tuple[str, str | None]:
    """Return the task and, where it could be either, the reason for the choice."""
    column, counts = labelled_sample.sample[target], labelled_sample.target_counts
    if column.levels is not None:
        return "classification", None
    values = counts.values
    if len(values) <= 2:
        return "classification", "the target has two values"
    if (values % 1).any():
        return "regression", "the target has fractions"
    if len(values) > min(MAX_NUMBERED_CLASSES, labelled_sample.row_count / MIN_ROWS_PER_CLASS):
        return "regression", "the target is a number with many different values"
    if len(values) > 3:  # three classes are often in order, as species are by size
        is_ordered = _test_order(column, inputs)
        if is_ordered:
            return "regression", "the order of the target's values carries signal"
        if is_ordered is not None:
            return "classification", "the target's values differ in the inputs, but in no order"
        if _is_unimodal(counts.counts):
            return "regression", "the target's values are distributed like counts"
    if values[0] in (0, 1) and np.ptp(values) == len(values) - 1:
        return "classification", f"the target looks like classes numbered from {values[0]:.0f}"
    return "regression", "the target's values are not numbered from 0 or 1, as classes would be"


def _test_order(target: Column, inputs: Sequence[Column]) -> bool | None:
    """Whether the inputs' means, or else their magnitudes, move along the target's order.

    Return None if they do not move at all.
    """
    rows = np.random.RandomState(0).permutation(len(target))[:_MAX_ROWS]
    terms = standardize(_build_terms(inputs, rows))
    _, codes, counts = np.unique(target.values[rows], return_inverse=True, return_counts=True)
    if len(counts) < 3 or not terms.any():
        return None
    has_mean_trend = _test_trend(terms, codes, counts)
    # True from either test wins. Otherwise the means decide between False and None.
    return has_mean_trend or _test_trend(standardize(abs(terms)), codes, counts) or has_mean_trend


def _test_trend(terms: Floats, codes: Array, counts: Array) -> bool | None:
    """Split the sum of squares between the K codes into a trend and the rest.

    For arbitrary codes the trend has 1/(K − 1) of it on average, and for a count nearly all.
    """
    random = np.random.RandomState(0)
    trend = np.bincount(codes, rank_with_ties(codes) - 0.5) / np.sqrt(counts)

    def decompose_sum_of_squares(codes: Array) -> tuple[float, float]:
        sums = terms @ (codes[:, None] == np.arange(len(counts))) / np.sqrt(counts)
        trend_squares = ((sums @ trend) ** 2).sum() / (trend @ trend)
        return trend_squares, (sums**2).sum() - trend_squares

    null_statistics = np.array(
        [decompose_sum_of_squares(random.permutation(codes)) for _ in range(_PERMUTATION_COUNT)]
    )
    excess = decompose_sum_of_squares(codes) - null_statistics.mean(axis=0)
    thresholds = [TREND_Z_THRESHOLD, UNORDERED_Z_THRESHOLD] * null_statistics.std(axis=0)
    is_trend, is_unordered = excess > thresholds
    if is_unordered and excess[0] < excess.sum() * (0.5 + 1 / (len(counts) - 1)):
        return False
    return True if is_trend else None


def _build_terms(inputs: Sequence[Column], rows: Array) -> Floats:
    """(terms, rows): numbers, and an indicator for each level of a small category."""
    terms = []
    for column in inputs[:: 1 + len(inputs) // _MAX_TERMS]:
        if column.levels is None:
            terms.append(column.values[rows])
        elif column.kind is ColumnType.category:
            most_frequent = np.argsort(-column.count_levels(), kind="stable")[:_MAX_LEVELS]
            terms += list(column.values[rows] == most_frequent[:, None])
    return np.reshape(terms[:_MAX_TERMS], (-1, len(rows))).astype(np.float64)


def _is_unimodal(counts: Array) -> bool:
    """Whether the counts fall well below a peak, and rise again by no more than noise."""
    counts = counts[:-1] if len(counts) > 6 else counts  # the last value may be a cap
    roots = 2 * np.sqrt(counts)  # of variance 1
    tails = roots[roots.argmax() :], roots[roots.argmax() :: -1]
    max_increase = max((tail - np.minimum.accumulate(tail)).max() for tail in tails)
    return bool(max_increase < 3 and np.ptp(roots) > 6 and counts.max() > 4 * counts.min())


def choose_positive_class(labels: Sequence[str], counts: Array) -> int:
    """Return the index of the positive one of two classes: as the labels say, or the rarer."""
    words = [label.casefold() for label in labels]
    if sorted(words) in (["n", "y"], ["f", "t"]):
        return words.index(max(words))
    scores = [
        bool(_POSITIVE_LABEL.fullmatch(word)) - bool(_NEGATIVE_LABEL.fullmatch(word))
        for word in words
    ]
    return int((scores[1], -counts[1]) >= (scores[0], -counts[0]))
