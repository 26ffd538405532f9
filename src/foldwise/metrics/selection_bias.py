"""The interval of the best of several cross-validated candidates.

This is bootstrap bias-corrected cross-validation (Tsamardinos, Greasidou and Borboudakis): each
resample selects a candidate, which is then scored on the out-of-bag clusters.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldwise.metrics.interval import DELTA, Floats, Interval
from foldwise.metrics.sampling_design import SamplingDesign, draw_bootstrap_counts

SELECTION_RESAMPLE_COUNT = 500


@dataclass(frozen=True, eq=False)
class SelectionBootstrap:
    """The out-of-bag results of repeating a selection on resamples of the clusters."""

    sampling: SamplingDesign
    means: Floats  # (resamples,) the mean loss of each resample's winner
    # (resamples,) `means` minus the overall winner's, which cancels the resampling noise.
    excesses: Floats

    @classmethod
    def from_losses(
        cls, candidate_losses: Sequence[Floats], sampling: SamplingDesign
    ) -> Self | None:
        """Return None for fewer than two candidates or clusters."""
        if len(candidate_losses) < 2:
            return None
        if len(weights := sampling.sum_by_bucket(sampling.cluster_weights)) < 2:
            return None
        sums = np.column_stack(
            [sampling.sum_by_bucket(sampling.sum_by_cluster(losses)) for losses in candidate_losses]
        )
        counts = draw_bootstrap_counts(len(weights))[:SELECTION_RESAMPLE_COUNT]
        out_of_bag = (counts == 0) @ np.column_stack([weights, sums])
        is_valid = out_of_bag[:, 0] > 0
        means = out_of_bag[is_valid, 1:] / out_of_bag[is_valid, :1]
        selected_means = means[np.arange(len(means)), (counts @ sums)[is_valid].argmin(axis=1)]
        return cls(sampling, selected_means, selected_means - means[:, sums.sum(axis=0).argmin()])

    def correct_bias(self, risk: Interval) -> Interval:
        """Return `risk`, the interval of the overall winner, corrected for its selection."""
        bias = max(float(self.excesses.mean()), 0.0)
        lower, upper = np.quantile(self.means, [DELTA / 2, 1 - DELTA / 2]).tolist()
        low, high = max(min(risk.low + bias, lower), risk.low), max(risk.high + bias, upper)
        method = self.sampling.describe_method("bootstrap bias-corrected cross-validation")
        return Interval(risk.estimate + bias, low, high, method)

    def interpolate_limits(self, narrow: Interval, wide: Interval, losses: Floats) -> Interval:
        """Return `wide`, with its limits moved toward those of `narrow` if the selection is stable.

        `narrow` allows only for the instability of the winner's fits, whose losses are `losses`.
        The weight of `wide` is the root mean square of `excesses` over their standard error.
        """
        deviation = math.sqrt(np.square(self.excesses).mean())
        standard_error = self.sampling.compute_standard_error(losses)
        if deviation >= standard_error or not math.isfinite(wide.high):
            return wide
        weight, bias = deviation / standard_error, wide.estimate - narrow.estimate
        low = weight * wide.low + (1 - weight) * (narrow.low + bias)
        high = weight * wide.high + (1 - weight) * (narrow.high + bias)
        return replace(wide, low=low, high=high)
