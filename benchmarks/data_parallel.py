"""A network on a local Dask cluster: its test loss beside one machine's, and its bytes per epoch.

python -m benchmarks.data_parallel [loss] [bytes] [--workers 8]
"""

import argparse
from dataclasses import replace
from functools import partial

import numpy as np
import psutil

import foldwise as fw
from foldwise.compute.imports import import_task_modules
from foldwise.data.features import Features
from foldwise.data.folds import Folds
from foldwise.data.partitioned_dataset import DatasetPartition, PartitionedDataset
from foldwise.nn.streaming import TOTAL_ROUNDS
from foldwise.parallel.cluster import DaskExecutor

COLUMNS, FOLD_COUNT, PARTITION_COUNT = 8, 2, 16
LOSS_ROW_COUNT, TEST_ROW_COUNT = 1_000_000, 200_000  # each network trains on 500,000 rows
IS_VALIDATED = np.eye(FOLD_COUNT, dtype=bool)


def make_partition(row_count: int, seed: int) -> DatasetPartition:
    """A regression with interactions, in which the noise is a fifth of the variance or less."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(row_count, COLUMNS))
    hidden = np.tanh(x @ np.random.default_rng(0).normal(0, 0.6, (COLUMNS, 12)))
    y = np.vecdot(hidden[:, :6], hidden[:, 6:]) + np.sin(2 * x[:, 0]) * x[:, 1]
    y += random.normal(0, 0.5, row_count)
    blocks = np.arange(row_count, dtype=np.int32) % FOLD_COUNT
    return DatasetPartition(Features.from_numbers(x), y[None], None, blocks, blocks)


def fit_network(model: fw.MLPRegressor, row_count: int, executor: DaskExecutor | None) -> None:
    """Fit the same rows and folds on the cluster or, with no `executor`, in memory."""
    make, seeds = (
        partial(make_partition, row_count // PARTITION_COUNT),
        range(1, 1 + PARTITION_COUNT),
    )
    parts = [make(seed) for seed in (seeds[:1] if executor else seeds)]
    x, y = np.vstack([p.features.numbers for p in parts]), np.hstack([p.target[0] for p in parts])
    folds = Folds(np.hstack([p.block_indices for p in parts]), ~IS_VALIDATED, IS_VALIDATED)
    data = replace(model.prepare_dataset(x, y, None, None, None), get_folds=lambda: folds)
    if executor:
        partitions = executor.create_partitions(seeds).map(make).persist()
        partitioned = PartitionedDataset.from_partitions(partitions, FOLD_COUNT, 0)
        data = replace(data, partitioned=partitioned)
    model.fit_dataset(data)


def compare_losses(executor: DaskExecutor) -> None:
    test, losses = make_partition(TEST_ROW_COUNT, seed=99), []
    for trainer in (None, executor):
        fit_network(model := fw.MLPRegressor(hidden=(32, 32)), LOSS_ROW_COUNT, trainer)
        losses.append(np.mean((model.predict(test.features.numbers) - test.target[0]) ** 2))
    print(
        f"test loss: {losses[0]:.4f} on one machine, {losses[1]:.4f} on "
        f"{len(executor.addresses)} workers ({losses[1] / losses[0] - 1:+.2%})",
        flush=True,
    )


def measure_epoch_bytes(executor: DaskExecutor, row_count: int, width: int) -> None:
    """Measure the second of 10 epochs."""
    sent_bytes, epoch_count = [], 10

    def record_bytes(epoch: fw.nn.Epoch) -> bool:
        sent_bytes.append(psutil.net_io_counters(pernic=True)["lo"].bytes_sent)
        return epoch.number == 2

    model = fw.MLPRegressor(hidden=(width, width), epochs=epoch_count, callbacks=[record_bytes])
    fit_network(model, row_count, executor)
    weights, worker_count = model.ensemble_.weights, len(executor.addresses)
    state_count, round_count = 4, -(-TOTAL_ROUNDS // epoch_count)  # the weights and 3 vectors
    copy_count = state_count * round_count * (2 * worker_count + 2) + worker_count + 1
    print(
        f"{row_count:,} rows, {weights.shape[1]:,} weights: "
        f"{np.diff(sent_bytes).mean() / 1e6:.1f} MB per epoch; the formula gives "
        f"{copy_count * weights.nbytes / 1e6:.1f} MB",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["loss", "bytes"])
    parser.add_argument("--workers", type=int, default=8)
    arguments = parser.parse_args()
    executor = DaskExecutor("local", import_task_modules, local_worker_count=arguments.workers)
    with executor.client:
        if "loss" in arguments.parts:
            compare_losses(executor)
        if "bytes" in arguments.parts:
            for row_count, width in ((160_000, 64), (1_600_000, 64), (160_000, 256)):
                measure_epoch_bytes(executor, row_count, width)


if __name__ == "__main__":
    main()
