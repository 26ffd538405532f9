"""The training and validation loss of a trainer's replicas, computed on the back end."""

from collections.abc import Sequence

import numpy as np

from foldwise.compute import Array, Backend
from foldwise.nn.train_step import TrainStep
from foldwise.nn.training_data import TargetScaler, TrainingData

_BATCH_SIZE = 256
_MIN_SAMPLE_ROWS = 512  # the training loss is estimated on max(this, row count / 32) rows


class LossEvaluator:
    """Replicas are ordered by config, and then by fold."""

    def __init__(
        self,
        backend: Backend,
        train_step: TrainStep,
        data: TrainingData,
        target_scaler: TargetScaler,
        arrays: Sequence[Array],
    ) -> None:
        """`arrays` are the weights, inputs and scaled target on the back end, read at each call."""
        self._backend, self._data, self._target_scaler = backend, data, target_scaler
        self._variances = (target_scaler.scales**2).mean(axis=(1, 2))
        self._replica_count, dtype = len(arrays[0]), data.inputs.dtype
        self._totals = backend.allocate_zeros((2, self._replica_count, _BATCH_SIZE), dtype)
        feeds = self._upload_batches([_sample_rows(rows, data.weights) for rows in data.train_rows])
        state = [self._totals[0, :, : feeds[0].shape[2]]]
        self._scans = [
            backend.prepare(train_step.accumulate_loss, state=state, feeds=feeds, fixed=arrays)
        ]
        if data.valid_rows:
            feeds = self._upload_batches(data.valid_rows)
            _, batch_count, batch_size = feeds[0].shape
            shape = self._replica_count, batch_count, train_step.network.widths[-1], batch_size
            self.validation_scores = backend.allocate_zeros(
                shape, dtype
            )  # written by `compute_losses`
            scan = backend.prepare(
                train_step.score_batch,
                state=[self._totals[1, :, :batch_size]],
                feeds=feeds,
                fixed=arrays,
                outputs=[self.validation_scores],
            )
            self._scans.append(scan)

    def compute_losses(self) -> Array:
        """Return (2, configs): the training loss, and the validation loss or NaN.

        Each is the weighted mean over the rows of all folds, without dropout, in the target's unit.
        """
        self._totals[...] = 0
        for run_scan in self._scans:
            run_scan()
        totals = self._backend.download_array(self._totals).sum(axis=2, dtype=np.float64)
        losses = totals.reshape(2, -1, len(self._variances)) @ self._variances
        losses[len(self._scans) :] = np.nan
        return losses

    def unpack_scores(self, scores: Array) -> list[Array]:
        """Convert one config's `validation_scores` to each fold's unscaled (outputs, rows)."""
        scaler, batches = self._target_scaler, self._backend.download_array(scores).swapaxes(1, 2)
        padded = scaler.centers + scaler.scales * batches.reshape(*batches.shape[:2], -1)
        pairs = zip(padded, self._data.valid_rows, strict=True)
        return [fold_scores[:, : len(rows)] for fold_scores, rows in pairs]

    def _upload_batches(self, fold_rows: Sequence[Array]) -> list[Array]:
        """Return row indices and normalised weights, each (replicas, batches, batch size)."""
        fold_count, max_length = len(fold_rows), max(map(len, fold_rows))
        batch_count = -(-max_length // _BATCH_SIZE)
        batch_size = 16 * -(-max_length // (16 * batch_count))  # whole vectors, with little padding
        rows, weights = self._data.pad_rows(fold_rows, batch_count * batch_size)
        weights = (weights / weights.sum()).astype(self._data.inputs.dtype)
        repeats = self._replica_count // fold_count, 1, 1
        return [
            self._backend.upload_array(np.tile(array.reshape(fold_count, -1, batch_size), repeats))
            for array in (rows, weights)
        ]


def _sample_rows(rows: Array, weights: Array) -> Array:
    rows = rows[weights[rows] > 0]
    count = max(_MIN_SAMPLE_ROWS, len(rows) // 32)
    return rows if len(rows) <= count else np.random.default_rng(0).choice(rows, count, False)
