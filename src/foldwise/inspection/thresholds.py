"""What each probability threshold would flag, from out-of-fold predictions."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from foldwise.errors import FoldwiseError
from foldwise.metrics.interval import Floats, Indices

_ROUNDING = 1e-12  # of a cumulative sum of weights


@dataclass(frozen=True)
class OperatingPoint:
    """The results of predicting the positive class above one probability.

    Attributes
    ----------
    threshold : float
        The probability.
    flagged : float
        The fraction of all rows that are predicted positive.
    recall : float
        The fraction of positive rows that are predicted positive.
    precision : float or None
        The fraction of predicted positives that are positive. None if there are none.
    lift : float or None
        The precision over the fraction of positive rows.
    cost : float
        The mean cost per row, where a false positive costs 1.
    """

    threshold: float
    flagged: float
    recall: float
    precision: float | None
    lift: float | None
    cost: float


@dataclass(frozen=True)
class ThresholdCurve:
    """Entry k describes flagging the rows that have the k highest distinct scores."""

    scores: Floats  # (distinct,) descending log odds
    flagged: Floats  # (distinct + 1,) fractions of all rows
    true_positives: Floats  # likewise

    @classmethod
    def from_scores(cls, scores: Floats, target: Indices, weights: Floats) -> Self:
        negated, indices = np.unique(-scores, return_inverse=True)
        totals = (np.bincount(indices, w) / weights.sum() for w in (weights, weights * target))
        return cls(-negated, *(np.r_[0, np.cumsum(total)] for total in totals))

    def measure(self, threshold: float, cost: float) -> OperatingPoint:
        """`cost` is that of a false negative."""
        index = np.count_nonzero(self.scores > scipy.special.logit(threshold))
        flagged, hits = float(self.flagged[index]), float(self.true_positives[index])
        prevalence = float(self.true_positives[-1])
        precision = hits / flagged if flagged else None
        lift = None if precision is None else precision / prevalence
        mean_cost = flagged - hits + cost * (prevalence - hits)
        return OperatingPoint(threshold, flagged, hits / prevalence, precision, lift, mean_cost)

    def find_recall_threshold(self, recall: float) -> float:
        """Return the highest threshold with at least this recall."""
        needed = recall * self.true_positives[-1] - _ROUNDING
        return self._get_threshold(int(self.true_positives.searchsorted(needed)))

    def find_precision_threshold(self, precision: float) -> float:
        """Return the lowest threshold with at least this precision."""
        precisions = self.true_positives[1:] / np.maximum(self.flagged[1:], _ROUNDING)
        if not len(indices := np.flatnonzero(precisions >= precision - _ROUNDING)):
            raise FoldwiseError(
                f"No threshold has a precision of {precision:g}: the highest is "
                f"{precisions.max():.3g}. Ask for less, or improve the model."
            )
        return self._get_threshold(int(indices[-1]) + 1)

    def find_top_threshold(self, fraction: float) -> float:
        """Return the lowest threshold that flags at most this fraction of the rows."""
        return self._get_threshold(int(self.flagged.searchsorted(fraction + _ROUNDING)) - 1)

    def _get_threshold(self, index: int) -> float:
        """Return the probability halfway, in log odds, between the flagged rows and the others."""
        edges = np.r_[self.scores[0] + 1, self.scores, self.scores[-1] - 1]
        return float(scipy.special.expit(edges[index : index + 2].mean()))
