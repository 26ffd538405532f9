"""Confidence intervals for one fixed model on a test set. The confidence level is 1 − `delta`."""

import math

import numpy as np
import scipy

from foldwise.metrics.bounds import clopper_pearson, hoeffding
from foldwise.metrics.definitions import compute_auc_losses
from foldwise.metrics.interval import DELTA, Floats, Indices, Interval
from foldwise.metrics.results import BETTER, INCONCLUSIVE, WORSE, Difference
from foldwise.metrics.sampling_design import SamplingDesign, draw_bootstrap_counts

# The expanded level for fewer clusters would reach resamples of only one or two of them.
MIN_EXPANSION_CLUSTER_COUNT = 20


def estimate_proportion(events: Floats, sampling: SamplingDesign, delta: float = DELTA) -> Interval:
    """Return the Clopper-Pearson interval of the mean of the (entries,) `events`, each 0 or 1.

    With weights or clusters it is Korn and Graubard's interval, whose sample size is
    p(1 − p) / se² · (z / t)².
    """
    mean, row_count = min(sampling.compute_mean(events), 1), sampling.effective_row_count
    if sampling.is_simple_random:
        return clopper_pearson(round(mean * row_count), round(row_count), delta)
    standard_error = sampling.compute_standard_error(events)
    if 0 < standard_error < math.inf and 0 < mean < 1 - 1e-12:
        row_count = min(row_count, mean * (1 - mean) / standard_error**2)
        row_count *= (scipy.special.ndtri(delta / 2) / sampling.compute_t_quantile(delta)) ** 2
    else:
        row_count = sampling.effective_cluster_count
    limits = clopper_pearson(mean * row_count, row_count, delta)
    return Interval(mean, limits.low, limits.high, sampling.describe_method("Korn-Graubard"))


def compute_hoeffding_interval(
    mean: float, sampling: SamplingDesign, model_count: int = 1
) -> Interval:
    """Return Hoeffding's 95% interval of a loss in [0, 1], on the effective number of clusters."""
    margin = hoeffding(sampling.effective_cluster_count, model_count)
    low, high = max(mean - margin, 0), min(mean + margin, 1)
    method = sampling.describe_method("Hoeffding")
    return Interval(mean, low, high, method, exact=sampling.is_simple_random)


def compute_bootstrap_interval(
    losses: Floats, sampling: SamplingDesign, delta: float = DELTA, max_loss: float = math.inf
) -> Interval:
    """Return the bootstrap-t interval of the mean m of (entries,) `losses` in [0, max_loss].

    The limits are m − se · t*, where t* is the δ/2 or 1 − δ/2 quantile of (m* − m) / se* over
    resamples of the clusters.
    """
    mean, standard_error = sampling.compute_mean(losses), sampling.compute_standard_error(losses)
    cluster_count = sampling.effective_cluster_count
    if standard_error <= 1e-12 * mean or standard_error == math.inf:
        return compute_zero_variance_interval(mean, cluster_count, delta, max_loss)
    residuals = sampling.sum_by_cluster(losses - mean) / standard_error
    t_statistics = _resample_t_statistics(residuals, sampling)
    # A small sample underrepresents its tails, so the level is expanded (Hesterberg), and neither
    # side may be shorter than that of Student's interval.
    t_quantile = sampling.compute_t_quantile(delta)
    tail = scipy.special.ndtr(
        scipy.special.stdtrit(max(cluster_count, MIN_EXPANSION_CLUSTER_COUNT) - 1, delta / 2)
    )
    upper, lower = np.quantile(t_statistics, [1 - tail, tail], method="inverted_cdf")
    limits = mean - standard_error * np.array([max(upper, t_quantile), min(lower, -t_quantile)])
    low, high = np.clip(limits, [0, mean], [mean, max_loss]).tolist()
    return Interval(mean, low, high, sampling.describe_method("studentised bootstrap"))


def compute_delong_interval(
    scores: Floats, target: Indices, sampling: SamplingDesign, delta: float = DELTA
) -> Interval:
    """Return the interval of AUC = P(a positive's score > a negative's), from (entries,) arrays.

    It is symmetric in logit(AUC), with DeLong's variance and Student's t on the clusters of the
    minority class. Each class needs at least two clusters.
    """
    minority_count = count_minority_clusters(target, sampling)
    if scores.min() == scores.max():  # as a baseline's are, which saves the sorting
        return compute_zero_variance_interval(0.5, minority_count, delta, max_value=1)
    losses = compute_auc_losses(scores, target, sampling.normalized_weights)
    auc = 1 - sampling.compute_mean(losses)
    correction = (1 - 1 / sampling.effective_cluster_count) / (1 - 1 / minority_count)
    standard_error = sampling.compute_standard_error(losses) * math.sqrt(correction)
    if standard_error < 1e-12:
        return compute_zero_variance_interval(round(auc, 12), minority_count, delta, max_value=1)
    margin = (
        scipy.special.stdtrit(minority_count - 1, 1 - delta / 2)
        * standard_error
        / (auc * (1 - auc))
    )
    low, high = scipy.special.expit(scipy.special.logit(auc) + np.array([-margin, margin])).tolist()
    return Interval(auc, low, high, sampling.describe_method("DeLong"))


def compare_independent_losses(losses: dict[str, Interval]) -> Difference:
    """Return the first of two losses minus the second, which was measured on other rows.

    Each margin is the root sum of squares of the margins that bear on its side (Zou and Donner's
    MOVER), so it keeps the skew of both intervals.
    """
    (first_name, a), (second_name, b) = losses.items()
    estimate = a.estimate - b.estimate
    low = estimate - math.hypot(a.estimate - a.low, b.high - b.estimate)
    high = estimate + math.hypot(a.high - a.estimate, b.estimate - b.low)
    verdict = WORSE if low > 0 else BETTER if high < 0 else INCONCLUSIVE
    return Difference(
        estimate, low, high, "MOVER", first=first_name, second=second_name, verdict=verdict
    )


def count_minority_clusters(target: Indices, sampling: SamplingDesign) -> float:
    """Return the smaller of the effective cluster counts of classes 0 and 1."""
    subsets = [sampling.select_entries(target == label) for label in (0, 1)]
    return min(subset.effective_cluster_count if subset else 0 for subset in subsets)


def compute_zero_variance_interval(
    value: float, cluster_count: float, delta: float, max_value: float
) -> Interval:
    """Return the interval of a mean in [0, max_value] when every cluster has the same `value`.

    Clopper-Pearson bounds the fraction of the population that has another value.
    """
    other_fraction = clopper_pearson(0, cluster_count, delta).high
    low, high = value * (1 - other_fraction), value + other_fraction * max(max_value - value, 0)
    return Interval(value, low, high, "bound for rows that all agree")


def _resample_t_statistics(residuals: Floats, sampling: SamplingDesign) -> Floats:
    """Return (resamples,) t statistics, from (clusters,) residual sums in standard errors."""
    r, w = sampling.sum_by_bucket(residuals), sampling.sum_by_bucket(sampling.cluster_weights)
    sums = draw_bootstrap_counts(len(r)) @ np.column_stack([r, w, r * r, r * w, w * w])
    sum_r, sum_w, sum_rr, sum_rw, sum_ww = sums.T
    shift = sum_r / sum_w
    squares = sum_rr - 2 * shift * sum_rw + shift**2 * sum_ww  # Σ(r − shift · w)²
    # A resample of equal losses has an infinite t, which rounding error must not make finite.
    errors = np.sqrt(np.where(squares > 1e-12, squares, 0) / (1 - 1 / len(r)))
    return np.divide(sum_r, errors, out=np.copysign(np.inf, sum_r), where=errors > 0)
