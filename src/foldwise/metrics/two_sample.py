"""Tests that two samples have the same fractions of rows in some sets."""

import numpy as np
from scipy.special import ndtr, rel_entr

from foldwise.metrics.interval import Floats


def compute_increase_scores(
    first_counts: Floats, first_totals: Floats, second_counts: Floats, second_totals: Floats
) -> Floats:
    """Return the z score of each hypothesis that the second sample has the larger fraction.

    It is the root of G = 2 Σ O · ln(O / E) over the 2 × 2 table, after a continuity correction of
    half a row. Its normal tail is near Fisher's exact p-value, or above it for very few rows. The
    counts may be effective ones, which are not integers. Without an increase, the score is 0.
    """
    totals = first_totals + second_totals
    fractions = (first_counts + second_counts) / totals
    expected = np.array([fractions, 1 - fractions])[:, None] * [first_totals, second_totals]
    excess = np.maximum(second_counts - expected[0, 1] - 0.5, 0)
    observed = np.maximum(expected + np.multiply.outer([[-1, 1], [1, -1]], excess), 0)
    return np.sqrt(np.maximum(2 * rel_entr(observed, expected).sum(axis=(0, 1)), 0))


def combine_scores(scores: Floats, test_count: float) -> float:
    """Return Simes's p-value, min K · p₍ₖ₎ / k, from the z `scores` of some of K tests."""
    p_values = np.sort(np.where(scores > 0, ndtr(-scores), 1))
    return min(float((test_count * p_values / np.arange(1, len(scores) + 1)).min()), 1.0)
