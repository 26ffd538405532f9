"""Inference with trained networks of one architecture, whose scores are averaged."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import as_strided

from foldwise.compute import Array, Backend, open_backend
from foldwise.data.features import Features
from foldwise.nn.inputs import InputScaling
from foldwise.nn.network import Network, run_forward_pass
from foldwise.nn.training_data import TargetScaler
from foldwise.parallel.threads import get_core_count

_COLD_START_THRESHOLD = 8192  # rows that amortise the half second of loading kernels in one call
# Rows × weights that amortise the start of a scan with loaded kernels, and of threads.
_SCAN_THRESHOLD, _THREADING_THRESHOLD = 1 << 20, 1 << 23

_BATCH_SIZE = 64
_EAGER_CHUNK_ELEMENTS = 1 << 15
_MAX_SHARDS_PER_CORE = 4
_MIN_SHARD_BATCHES = 32  # above which the overlap between shards is negligible


@dataclass(frozen=True, eq=False)
class Predictor:
    """Maps features to scores. The programs compiled from it are cached for its lifetime."""

    scaling: InputScaling
    network: Network

    def score_batch(
        self, numbers: Array, codes: Array, weights: Array, scale: Array
    ) -> tuple[Array]:
        # The copy makes each column contiguous, so that the inner loops run over the rows.
        x = self.scaling.transform_block(numbers.copy(), codes).astype(weights.dtype)
        return (scale * self.network.scores(weights, x),)


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The score is the mean over networks k of center[k] + scale[k]·network(weights[k], x).

    With the log link it is the logarithm of the mean of e^score: a geometric mean of predictions
    would understate their total.
    """

    predictor: Predictor
    weights: Array  # (networks, weights); `network.unpack` splits a row by layer
    target_scaler: TargetScaler

    @property
    def scaling(self) -> InputScaling:
        return self.predictor.scaling

    @property
    def network(self) -> Network:
        return self.predictor.network

    def select_network(self, index: int) -> Self:
        scaler = self.target_scaler.select_fold(index)
        return replace(self, weights=self.weights[index : index + 1], target_scaler=scaler)

    def compute_block_scores(self, numbers: Array, codes: Array) -> Array:
        """Map (columns, rows) numbers and codes to (outputs, rows) scores.

        This uses float64, as in float32 a row's rounding would depend on its index in the batch.
        """
        x = self.scaling.transform_block(numbers, codes)
        return self._average_outputs(
            factor * run_forward_pass(self.network.layers, parameters, x)[-1]
            for parameters, factor in zip(self._parameters, self._output_factors, strict=True)
        )

    def compute_scores(
        self, features: Features, n_jobs: int | None, *, is_only_call: bool = False
    ) -> Array:
        """Return (outputs, rows) by the faster method. Later calls would amortise a compilation."""
        row_count = features.row_count
        cost = row_count * self.weights.size
        prefers_compiled = row_count >= _COLD_START_THRESHOLD or (
            not is_only_call and row_count >= _BATCH_SIZE and cost >= _SCAN_THRESHOLD
        )
        if not prefers_compiled or self.network.trace_error:
            return self.compute_eager_scores(features)
        return self.compute_compiled_scores(features, n_jobs if cost >= _THREADING_THRESHOLD else 1)

    def compute_eager_scores(self, features: Features) -> Array:
        """Return (outputs, rows), computed in NumPy in chunks of rows."""
        scores = np.empty((self.network.widths[-1], features.row_count))
        chunk_rows = max(4 * _BATCH_SIZE, _EAGER_CHUNK_ELEMENTS // max(self.network.widths))
        for start in range(0, features.row_count, chunk_rows):
            rows = slice(start, start + chunk_rows)
            numbers, codes = features.numbers[rows].T, features.codes[rows].T
            scores[:, rows] = self.compute_block_scores(numbers, codes)
        return scores

    def compute_compiled_scores(
        self,
        features: Features,
        n_jobs: int | None,
        *,
        core_count: int | None = None,
        chunk_elements: int = 1 << 21,
    ) -> Array:
        """Return (outputs, rows) for at least one batch of rows, computed by the CPU back end.

        Each chunk of about `chunk_elements` inputs and outputs is sharded for `core_count` cores.
        """
        row_count, core_count = features.row_count, core_count or get_core_count()
        scores, start = np.empty((self.network.widths[-1], row_count)), 0
        row_width = self.scaling.width + len(scores)
        chunk_rows = max(_MIN_SHARD_BATCHES * _BATCH_SIZE, chunk_elements // row_width)
        with open_backend(n_jobs) as backend:
            while start < row_count:
                bounds = min(start, row_count - _BATCH_SIZE), min(start + chunk_rows, row_count)
                shards = _Shards.from_range(*bounds, core_count)
                self._score_shards(backend, features, shards, scores)
                start = shards.starts[-1] + shards.row_count
        return scores

    def _score_shards(
        self, backend: Backend, features: Features, shards: "_Shards", out: Array
    ) -> None:
        has_same_dtype = features.numbers.dtype == self.weights.dtype
        weights = self.weights if has_same_dtype else self._float64_weights
        feeds = [
            backend.upload_array(shards.split_batches(a))
            for a in (features.numbers, features.codes)
        ]
        scores = np.empty((*feeds[0].shape[:2], len(out), _BATCH_SIZE))

        def run_network(network_weights: Array, factor: Array) -> Array:
            fixed = [network_weights[None], factor[None]]
            backend.scan(self.predictor.score_batch, feeds=feeds, fixed=fixed, outputs=[scores])
            return scores

        total = self._average_outputs(map(run_network, weights, self._output_factors))
        for start, shard in zip(shards.starts, total, strict=True):
            out[:, start : start + shards.row_count] = shard.swapaxes(0, 1).reshape(len(out), -1)

    def _average_outputs(self, outputs: Iterable[Array]) -> Array:
        """Combine the networks' outputs, which are already multiplied by `_output_factors`."""
        centers = self.target_scaler.centers
        if self.target_scaler.has_log_link:
            return reduce(np.logaddexp, map(np.add, outputs, centers - np.log(len(centers))))
        return sum(outputs, self._mean_center)

    @cached_property
    def _mean_center(self) -> Array:
        return self.target_scaler.centers.mean(axis=0)

    @cached_property
    def _output_factors(self) -> Array:
        scaler = self.target_scaler
        return scaler.scales if scaler.has_log_link else scaler.scales / len(self.weights)

    @cached_property
    def _float64_weights(self) -> Array:
        return self.weights.astype(np.float64, copy=False)

    @cached_property
    def _parameters(self) -> list[list[list[Array]]]:
        return [self.network.unpack(weights) for weights in self._float64_weights]


@dataclass(frozen=True)
class _Shards:
    """Equal row ranges of whole batches. They overlap slightly, as padding would need a copy."""

    starts: list[int]
    row_count: int  # per shard

    @classmethod
    def from_range(cls, start: int, stop: int, core_count: int) -> Self:
        """Cover at least one batch of rows. Fewer than `len(starts)` final rows may be omitted."""
        batch_count = (stop - start) // _BATCH_SIZE
        # Several shards per core balance the load if a thread starts late.
        shards_per_core = 1 + batch_count // (_MIN_SHARD_BATCHES * core_count)
        count = max(2, min(core_count * min(_MAX_SHARDS_PER_CORE, shards_per_core), batch_count))
        row_count = -((start - stop) // (count * _BATCH_SIZE)) * _BATCH_SIZE
        spacing = (stop - start - row_count) // (count - 1)
        return cls([start + index * spacing for index in range(count)], row_count)

    def split_batches(self, array: Array) -> Array:
        """Convert (rows, columns) to (shards, batches, columns, batch size).

        A batch's strides do not depend on the row count, so one program serves every call.
        """
        is_contiguous, spacing = array.flags.c_contiguous, self.starts[1] - self.starts[0]
        # Not `array.strides`, which is arbitrary on an axis of length 1.
        dense_strides = array.shape[1] * array.itemsize, array.itemsize
        row_stride, column_stride = dense_strides if is_contiguous else array.strides
        shape = len(self.starts), self.row_count // _BATCH_SIZE, array.shape[1], _BATCH_SIZE
        strides = spacing * row_stride, _BATCH_SIZE * row_stride, column_stride, row_stride
        batches = as_strided(array[self.starts[0] :], shape, strides)
        return batches if is_contiguous else batches.copy()
