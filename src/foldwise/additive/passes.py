"""The sums over the rows, for each fold's fit and the fit on all rows at once.

Coefficients have shape (fits, outputs, coefficients).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial, reduce
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from foldwise.additive.design import BinnedDesign
from foldwise.compute.cpu.backend import CpuBackend
from foldwise.data.column import Array
from foldwise.data.dataset import Dataset
from foldwise.losses import Family
from foldwise.parallel.partitions import merge_results
from foldwise.parallel.threads import ThreadPool

# Each shard computes the tables of all terms again, so shards are as large as the cache allows.
_MIN_SHARD_ROWS, _MAX_SHARD_ROWS, _MAX_SHARD_CELLS = 2048, 24_000, 1 << 21
_TYPICAL_PASS_COUNT = 50


class Shard(NamedTuple):
    """Consecutive binned rows."""

    family: Family
    bins: Array  # (marginals, rows)
    target: Array
    weights: Array  # (fits, 1, rows), zero where a fit does not train
    validation_weights: Callable[[], Array]  # likewise, zero where it is not validated

    def compute_derivatives(self, design: BinnedDesign, coefficients: Array) -> list[Array]:
        """Return each row's loss, and its weighted first and second derivatives in the scores."""
        scores = design.multiply(self.bins, coefficients)
        results = [np.empty_like(array) for array in (self.weights, scores, scores)]
        with ThreadPool(1) as pool:
            CpuBackend(pool).scan(
                _create_step(self.family),
                feeds=[scores[:, None], self.target[None, None], self.weights[:, None]],
                outputs=[result[:, None] for result in results],
            )
        return results


class Curvature(NamedTuple):
    """What a pass adds to the loss and the gradient when the penalties are to be updated."""

    diagonal: Array  # (fits, outputs, coefficients) of the Hessian of the loss
    gradient_variance: Array  # (fits, outputs) of the sum of the rows' gradients
    validation_loss: Array  # (fits,)


@dataclass(frozen=True, eq=False)
class BinnedRows:
    """A dataset whose `codes` are the bins of each marginal. Its last fit trains on all rows."""

    data: Dataset
    weight_scale: float  # divides the weights
    train: Array  # (fits, blocks)
    valid: Array  # (fits, blocks)
    n_jobs: int | None
    pass_indices: Iterator[int] = field(default_factory=count)

    def sum_shards(self, function: Callable[[Shard], Any]) -> Any:
        """Return the sum of `function` over shards, whose sizes do not depend on `n_jobs`."""
        index = next(self.pass_indices)  # their total is not known in advance
        self.data.progress(index / (index + _TYPICAL_PASS_COUNT))
        settings = self.weight_scale, self.train, self.valid, self.n_jobs
        return self.data.map_reduce(partial(_sum_partition, function, *settings))

    def compute_gradient(self, design: BinnedDesign, coefficients: Array) -> tuple[Array, Array]:
        """Return the (fits,) training losses, and their gradients."""
        return self.sum_shards(partial(_compute_gradient, design, coefficients))

    def compute_curvature(
        self, design: BinnedDesign, coefficients: Array, columns: BinnedDesign | None = None
    ) -> tuple[Array, Array, Curvature]:
        """Also return the curvature. The derivatives are in `columns`, by default `design`."""
        function = partial(_compute_curvature, design, coefficients, columns or design)
        loss, gradient, *curvature = self.sum_shards(function)
        return loss, gradient, Curvature(*curvature)


def _sum_partition(
    function: Callable[[Shard], Any],
    weight_scale: float,
    train: Array,
    valid: Array,
    n_jobs: int | None,
    data: Dataset,
) -> Any:
    row_count, blocks = data.row_count, data.get_folds().block_indices
    max_rows = min(1 + _MAX_SHARD_CELLS // (len(train) * data.family.output_count), _MAX_SHARD_ROWS)
    shard_count = (
        1 if row_count < min(2 * _MIN_SHARD_ROWS, max_rows) else 2 * -(-row_count // (2 * max_rows))
    )

    def process_shard(index: int) -> Any:
        rows = slice(row_count * index // shard_count, row_count * (index + 1) // shard_count)
        scale = 1.0 if data.weights is None else data.weights[rows] / weight_scale

        def compute_weights(mask: Array) -> Array:
            weights = mask.astype(np.float64).take(blocks[rows], axis=1)[:, None]
            return weights if data.weights is None else weights * scale

        bins = np.ascontiguousarray(data.features.codes[rows].T)
        weights = compute_weights(train), partial(compute_weights, valid)
        target = np.ascontiguousarray(data.target[:, rows], np.float64)
        with np.errstate(all="ignore"):  # the line search rejects a step that overflows
            return function(Shard(data.family, bins, target, *weights))

    with ThreadPool(n_jobs) as pool:
        return reduce(merge_results, pool.map(process_shard, range(shard_count)))


def _compute_gradient(
    design: BinnedDesign, coefficients: Array, shard: Shard
) -> tuple[Array, Array]:
    losses, gradients, _ = shard.compute_derivatives(design, coefficients)
    return np.vecdot(losses, shard.weights)[:, 0], design.multiply_transposed(shard.bins, gradients)


def _compute_curvature(
    design: BinnedDesign, coefficients: Array, columns: BinnedDesign, shard: Shard
) -> tuple[Array, ...]:
    losses, gradients, hessians = shard.compute_derivatives(design, coefficients)
    # A class has a known variance. Any other target can be overdispersed.
    is_classification = shard.family.is_classification
    return (
        np.vecdot(losses, shard.weights)[:, 0],
        columns.multiply_transposed(shard.bins, gradients),
        columns.multiply_transposed(shard.bins, hessians, squared=True),
        np.vecdot(hessians, shard.weights)
        if is_classification
        else np.vecdot(gradients, gradients),
        np.vecdot(losses, shard.validation_weights())[:, 0],
    )


@lru_cache(maxsize=16)  # a compiled program lives as long as its step
def _create_step(family: Family) -> Callable[[Array, Array, Array], tuple[Array, ...]]:
    def compute_row_derivatives(scores: Array, target: Array, weights: Array) -> tuple[Array, ...]:
        return (
            family.compute_loss(scores, target),
            family.compute_gradient(scores, target) * weights,
            family.compute_hessian_weights(scores, target) * weights,
        )

    return compute_row_derivatives
