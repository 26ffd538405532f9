"""The weights and the dependence structure of the entries of a mean."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from foldwise.errors import FoldwiseError
from foldwise.metrics.interval import Floats, Indices

ROWS, GROUPS, TIME_BLOCKS = "rows", "groups", "blocks of time"
MIN_BLOCK_COUNT, MAX_BLOCK_COUNT, ROWS_PER_BLOCK = 5, 10, 10
MIN_ADJUSTED_CLUSTER_COUNT = 5  # below this, one outlier would widen an interval several times
RESAMPLE_COUNT = 2000
MAX_BUCKET_COUNT = 500


class PooledSize(NamedTuple):
    """The rows behind entries that are each a mean over many rows."""

    effective_row_count: float
    has_equal_weights: bool


@dataclass(frozen=True, eq=False)
class SamplingDesign:
    """Weighted entries in independent clusters. Entries of one cluster may be dependent.

    The weights are relative: they set an entry's influence on the mean, and are not frequencies.

    Attributes
    ----------
    normalized_weights : ndarray of shape (entries,)
        The normalized weights w, which sum to 1.
    clusters : ndarray of shape (entries,) or None
        Each entry's cluster, numbered from 0. None if each entry is its own cluster.
    cluster_type : {"rows", "groups", "blocks of time"}
        What a cluster is.
    pooled_size : PooledSize or None
        Set if each entry is a mean over many rows.
    """

    normalized_weights: Floats
    clusters: Indices | None = None
    cluster_type: str = ROWS
    pooled_size: PooledSize | None = None

    @classmethod
    def from_arrays(
        cls,
        entry_count: int,
        weights: Floats | None = None,
        groups: Indices | None = None,
        time: Floats | None = None,
    ) -> Self:
        """Build from (entries,) arrays. With `time`, clusters are periods, not `groups`."""
        weights = np.ones(entry_count) if weights is None else weights
        if not weights.any():
            raise FoldwiseError("Every held-out row has weight zero. Remove those rows.")
        normalized_weights = weights / weights.max()
        normalized_weights /= normalized_weights.sum()
        if time is not None:
            block_count = max(entry_count // ROWS_PER_BLOCK, MIN_BLOCK_COUNT)
            block_count = min(block_count, MAX_BLOCK_COUNT, entry_count)
            blocks, order = np.empty(entry_count, np.intp), np.argsort(time, kind="stable")
            blocks[order] = np.arange(entry_count) * block_count // entry_count
            return cls(normalized_weights, blocks, TIME_BLOCKS)
        if groups is not None:
            return cls(normalized_weights, np.unique(groups, return_inverse=True)[1], GROUPS)
        return cls(normalized_weights)

    def select_entries(self, mask: NDArray[np.bool_]) -> Self | None:
        """Return the design of the entries in the (entries,) `mask`. None if they weigh 0."""
        if not (weights := self.normalized_weights[mask]).any():
            return None
        clusters = None if self.clusters is None else self.clusters[mask]
        return replace(self, normalized_weights=weights / weights.sum(), clusters=clusters)

    @cached_property
    def is_simple_random(self) -> bool:
        """Whether the entries are independent rows of equal weight."""
        if self.clusters is not None:
            return False
        return bool(
            self.pooled_size.has_equal_weights
            if self.pooled_size
            else np.ptp(self.normalized_weights) == 0
        )

    @cached_property
    def effective_row_count(self) -> float:
        """Kish's effective sample size 1 / Σ w², which ignores the clusters."""
        return (
            self.pooled_size.effective_row_count
            if self.pooled_size
            else 1 / float(self.normalized_weights @ self.normalized_weights)
        )

    @cached_property
    def cluster_weights(self) -> Floats:
        """The (clusters,) sums W of the normalized weights."""
        return self.sum_by_cluster(np.ones(len(self.normalized_weights)))

    @cached_property
    def effective_cluster_count(self) -> float:
        """Kish's 1 / Σ W², which is the number of clusters if their weights are equal."""
        if self.pooled_size and self.clusters is None:
            return round(self.pooled_size.effective_row_count, 6)
        return round(1 / float((self.cluster_weights**2).sum()), 6)

    def compute_mean(self, values: Floats) -> float:
        """Return Σ w · value over the (entries,) `values`."""
        return float((self.normalized_weights * values).sum())

    def sum_by_cluster(self, values: Floats) -> Floats:
        """Return the (clusters,) sums of w · value."""
        products = self.normalized_weights * values
        if self.clusters is None:
            return products
        return np.bincount(self.clusters, products).astype(np.float64)

    def compute_standard_error(self, values: Floats) -> float:
        """Return the cluster-robust standard error of the mean, √(Σ r² / (1 − W)).

        r is a cluster's sum of w · (value − mean). For a simple random sample this is sd / √N.
        """
        if self.effective_cluster_count <= 1:
            return math.inf
        residuals = self.sum_by_cluster(values - self.compute_mean(values))
        return math.sqrt((residuals**2 / (1 - self.cluster_weights)).sum())

    def compute_t_quantile(self, delta: float, max_cluster_count: float = math.inf) -> float:
        """Return the 1 − δ/2 quantile of Student's t on clusters − 1 degrees of freedom."""
        cluster_count = min(
            self.effective_cluster_count, max_cluster_count, len(self.normalized_weights)
        )
        return float(scipy.special.stdtrit(max(cluster_count - 1, 1), 1 - delta / 2))

    def compute_kurtosis_adjusted_count(self, values: Floats) -> float:
        """Return 2 · clusters / (kurtosis − 1).

        A normal sample of that size would estimate its variance with the same precision.
        """
        squares = self.sum_by_cluster(values - self.compute_mean(values)) ** 2
        if not squares.any() or not (relative_variance := (squares / squares.mean()).var()):
            return math.inf
        return max(2 * len(squares) / float(relative_variance), MIN_ADJUSTED_CLUSTER_COUNT)

    def describe_method(self, name: str) -> str:
        """Return the `name` of an interval's method, followed by the kind of cluster if any."""
        return name if self.cluster_type == ROWS else f"{name}, by {self.cluster_type}"

    def sum_by_bucket(self, cluster_sums: Floats) -> Floats:
        """Return the (buckets,) sums of the (clusters,) `cluster_sums` over fixed random buckets.

        Resampling at most MAX_BUCKET_COUNT buckets has a cost that is independent of the rows.
        """
        cluster_indices, buckets = self._bucket_assignment
        return np.bincount(buckets, cluster_sums[cluster_indices]).astype(np.float64)

    @cached_property
    def _bucket_assignment(self) -> tuple[Indices, Indices]:
        """The indices of the clusters of nonzero weight, and the bucket of each."""
        indices = np.flatnonzero(self.cluster_weights)
        return indices, np.random.default_rng(0).permutation(len(indices)) % MAX_BUCKET_COUNT


def compute_rows_per_group(groups: Indices | None, sampled_fraction: float = 1.0) -> float:
    """Return Σ n² / Σ n over the group sizes n, from the (rows,) `groups` of a sample of rows."""
    if groups is None:
        return 1.0
    sizes = np.bincount(groups)
    return 1 + float(sizes @ sizes / len(groups) - 1) / sampled_fraction


@lru_cache(maxsize=2)
def draw_bootstrap_counts(item_count: int) -> Floats:
    """Return the (resamples, items) number of draws of each item, from a fixed seed."""
    draws = np.random.default_rng(0).integers(item_count, size=(RESAMPLE_COUNT, item_count))
    draws += item_count * np.arange(RESAMPLE_COUNT)[:, None]
    counts = np.bincount(draws.ravel(), minlength=draws.size)
    return counts.reshape(-1, item_count).astype(np.float64)
