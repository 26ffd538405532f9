"""Confidence intervals from cross-validation.

`losses` has shape (entries,): the out-of-fold loss of each validation row, in the order of
`Folds.entries`.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy

from foldwise.data.folds import Folds
from foldwise.metrics.holdout import compute_zero_variance_interval
from foldwise.metrics.instability import Instability
from foldwise.metrics.interval import DELTA, Floats, Indices, Interval
from foldwise.metrics.sampling_design import SamplingDesign

ROW_LEVEL_METHOD = "inflated row-level standard error"
# The inflation of a perfectly stable model. A difference has the higher minimum coverage.
MIN_RISK_INFLATION, MIN_DIFFERENCE_INFLATION = 0.1, 0.2


@dataclass(frozen=True, eq=False)
class CrossValidationDesign:
    """The sampling design and the fold structure of out-of-fold losses.

    Attributes
    ----------
    sampling : SamplingDesign
        The weights and clusters of the entries.
    fold_indices : ndarray of shape (entries,)
        The fold of each entry.
    validation_row_count : int
        The number of distinct validation rows.
    mean_training_size : float
        The number of training rows, averaged over the folds.
    max_cluster_count : float
        A cap on the sample size of Student's t, for a metric that depends on few of the clusters.
    has_step_loss : bool
        Whether the loss is a function of the predicted class.
    """

    sampling: SamplingDesign
    fold_indices: Indices
    validation_row_count: int
    mean_training_size: float
    max_cluster_count: float = math.inf
    has_step_loss: bool = False

    @classmethod
    def from_folds(
        cls,
        folds: Folds,
        weights: Floats | None = None,
        groups: Indices | None = None,
        time: Floats | None = None,
    ) -> Self:
        """Build from (rows,) arrays. Folds have equal weight, unless each is one row or group."""
        row_indices, fold_indices = folds.entries
        is_validated = np.bincount(row_indices) > 0
        validation_rows = np.flatnonzero(is_validated)
        arrays: list[Any] = [
            x if x is None else x[validation_rows] for x in (weights, groups, time)
        ]
        by_row = SamplingDesign.from_arrays(len(validation_rows), *arrays)
        # With repeated folds, all entries of one row form one cluster.
        distinct_indices = np.cumsum(is_validated)[row_indices] - 1
        clusters = distinct_indices if len(validation_rows) < len(row_indices) else None
        if by_row.clusters is not None:
            clusters = by_row.clusters[distinct_indices]
        entry_weights = by_row.normalized_weights[distinct_indices]
        if time is not None or len(folds) < len(by_row.cluster_weights):
            fold_weights = np.bincount(fold_indices, entry_weights)
            entry_weights /= np.where(fold_weights > 0, fold_weights, 1)[fold_indices]
        sampling = SamplingDesign(
            entry_weights / entry_weights.sum(), clusters, by_row.cluster_type
        )
        return cls(sampling, fold_indices, len(validation_rows), float(folds.training_sizes.mean()))

    def compute_fold_means(self, values: Floats) -> Floats:
        """Return the weighted mean of the (entries,) `values` in each fold of nonzero weight."""
        weights = np.bincount(self.fold_indices, self.sampling.normalized_weights)
        sums = np.bincount(self.fold_indices, self.sampling.normalized_weights * values)
        return sums[weights > 0] / weights[weights > 0]

    @property
    def size_ratio(self) -> float:
        """Validation rows over training rows in one fold: 1/(K − 1) for K folds."""
        return len(self.fold_indices) / (int(self.fold_indices[-1]) + 1) / self.mean_training_size

    def compute_row_level_margin(
        self, values: Floats, delta: float, inflation: float, max_cluster_count: float = math.inf
    ) -> float:
        """Return h = t · se · √(1 + u · validation rows / training rows), u = min(`inflation`, 1).

        The last factor, √(1 + u · K/(K − 1)) for K folds, accounts for the overlapping training
        sets.
        """
        overlap = self.validation_row_count / self.mean_training_size
        t = self.sampling.compute_t_quantile(delta, min(max_cluster_count, self.max_cluster_count))
        factor = math.sqrt(1 + min(1, inflation) * overlap)
        return t * self.sampling.compute_standard_error(values) * factor

    def compute_variance_inflation(self, instability: Instability) -> float:
        """Return the fraction of the losses' variance that is due to the training set.

        Two folds' training sets differ in the fraction `size_ratio` of their rows, so a gap has
        2 · `size_ratio` times that variance. The fraction of predicted classes that change grows
        only as the square root of the scores' variance, so a step loss has its ratio squared.
        """
        ratio = instability.compute_variance_ratio()
        return (ratio * ratio / 2 if self.has_step_loss else ratio) / (2 * self.size_ratio)

    def compute_bias_inflation(self, values: Floats, instability: Instability) -> float:
        """Return (b / se)², where b = mean gap / 2K is the bias from training on fewer rows.

        Half of the gap is excess risk, and a fit on all rows has 1/K less of it than a fold's.
        """
        bias = float(instability.gaps.sum()) / 2 / (1 + 1 / self.size_ratio)
        standard_error = self.sampling.compute_standard_error(values)
        return (bias / standard_error) ** 2 if abs(bias) < standard_error else 1.0

    def compute_tail_inflation(self, values: Floats, is_proportion: bool) -> float:
        """Return (kurtosis² + 100) / 4N, as a sample usually lacks a heavy tail's largest losses.

        The constant allows for a small sample, whose kurtosis is low whatever the tail. It is the
        only term for a proportion, which is bounded.
        """
        squares = self.sampling.sum_by_cluster(values - self.sampling.compute_mean(values)) ** 2
        count, kurtosis = self.sampling.effective_cluster_count, 0.0
        if not is_proportion and 0 < squares.sum() < math.inf:
            kurtosis = count * float(np.square(squares / squares.sum()).sum())
        return (kurtosis**2 + 100) / (4 * count)

    def compute_corrected_t_margin(self, values: Floats) -> float:
        """Return Nadeau and Bengio's t · √((1/J + validation / training) · var(J fold means))."""
        means = self.compute_fold_means(values)
        if (fold_count := len(means)) < 2:
            return 0.0
        t = float(scipy.special.stdtrit(fold_count - 1, 1 - DELTA / 2))
        return t * math.sqrt((1 / fold_count + self.size_ratio) * means.var(ddof=1))


def estimate_mean_loss(
    losses: Floats,
    design: CrossValidationDesign,
    max_loss: float = math.inf,
    *,
    signed: bool = False,
    instability: Instability | None = None,
) -> Interval:
    """Return the mean loss m with the limits m · exp(±h/m), as losses are skewed to the right.

    h is the row-level margin. For a proportion (`max_loss=1`) the same rule applies to the odds,
    and a `signed` loss has the limits m ± h. Without `instability`, h has its largest inflation.
    """
    inflations = [1.0, 1.0]
    if instability is not None:
        shared = MIN_RISK_INFLATION + design.compute_variance_inflation(instability)
        bias = design.compute_bias_inflation(losses, instability)
        tail = design.compute_tail_inflation(losses, is_proportion=max_loss == 1)
        # The bias makes m too high, and a heavy tail too low. A signed loss has no such direction.
        inflations = [shared + bias + tail] * 2 if signed else [shared + bias, shared + tail]
    mean = design.sampling.compute_mean(losses)
    lower, upper = (design.compute_row_level_margin(losses, DELTA, u) for u in inflations)
    method = design.sampling.describe_method(ROW_LEVEL_METHOD)
    if signed:
        return Interval(mean, mean - lower, mean + upper, method)
    if mean < 1e-12 * (max_loss < math.inf) or mean == 0 or mean > max_loss - 1e-12:
        cluster_count = min(design.sampling.effective_cluster_count, design.max_cluster_count)
        return compute_zero_variance_interval(round(mean, 11) + 0.0, cluster_count, DELTA, max_loss)
    if max_loss == 1:
        low, high = scipy.special.expit(
            scipy.special.logit(mean) + np.array([-lower, upper]) / (mean * (1 - mean))
        ).tolist()
        return Interval(mean, low, high, method)
    low, high = (math.exp(h / mean) if h < 700 * mean else math.inf for h in (lower, upper))
    return Interval(mean, mean / low, min(mean * high, max_loss), method)


def estimate_paired_difference(
    a: Floats,
    b: Floats,
    design: CrossValidationDesign,
    delta: float = DELTA,
    instability: Instability | None = None,
) -> Interval:
    """Return the mean of the losses `a` − `b`, with the larger of the two margins of `design`.

    `instability` is that of `a` − `b`. The corrected t margin detects what all rows of a fold
    share, such as a network's initial weights, so it is multiplied by the inflation u.

    `delta` applies only to the row-level margin. On K − 1 degrees of freedom, a smaller δ would
    make the corrected t margin too wide for any comparison.
    """
    differences, inflation = a - b, 1.0
    if instability is not None:
        variance = design.compute_variance_inflation(instability)
        bias = design.compute_bias_inflation(differences, instability)
        inflation = min(1, MIN_DIFFERENCE_INFLATION + variance + bias)  # 1 if that is NaN
    adjusted_count = design.sampling.compute_kurtosis_adjusted_count(differences)
    margin, method = max(
        (
            design.compute_row_level_margin(differences, delta, inflation, adjusted_count),
            design.sampling.describe_method(ROW_LEVEL_METHOD),
        ),
        (inflation * design.compute_corrected_t_margin(differences), "Nadeau-Bengio corrected t"),
    )
    if design.has_step_loss:  # two models can differ on new rows without differing on these
        largest_loss, count = max(a.max(), b.max()), design.sampling.effective_cluster_count
        margin = max(margin, float(largest_loss) * -math.expm1(math.log(delta) / count))
    mean = design.sampling.compute_mean(differences)
    return Interval(mean, mean - margin, mean + margin, method)
