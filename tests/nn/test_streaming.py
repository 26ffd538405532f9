"""Data-parallel training, with shards in this process. Training in memory is the oracle."""

import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldwise import MLPRegressor
from foldwise.data.partitioned_dataset import DatasetPartition, PartitionedDataset
from foldwise.nn.inputs import InputScaling
from foldwise.nn.shards import Shard, ShardedDataset
from foldwise.parallel.partitions import InMemoryPartitions

ROW_COUNT, WORKER_COUNT = 70_000, 4


def make_rows(row_count, seed, is_sorted=False):
    random = np.random.default_rng(seed)
    X = random.normal(size=(row_count, 3))
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + random.normal(size=row_count)
    order = np.argsort(y) if is_sorted else slice(None)
    return X[order], y[order]


def partition_dataset(model, X, y, partition_count, weights=None):
    data = model.prepare_dataset(X, y, weights, None, 2)
    folds = data.get_folds()
    rows = DatasetPartition(data.features, data.target, data.weights, *[folds.block_indices] * 2)
    partitions = InMemoryPartitions(
        list(map(rows.take, np.array_split(np.arange(len(y)), partition_count)))
    )
    partitions.worker_count, sample = WORKER_COUNT, rows.take(slice(None, None, 10))
    return replace(
        data,
        features=sample.features,
        target=sample.target,
        weights=sample.weights,
        get_folds=lambda: replace(folds, block_indices=sample.block_indices),
        partitioned=PartitionedDataset.from_partitions(partitions, folds.block_count, 0),
    )


@given(st.lists(st.integers(1, 5000), min_size=1, max_size=6), st.integers(1, 5000))
def test_the_windows_of_an_epoch_cover_every_row_once(row_counts, window_rows):
    visits = [np.zeros(row_count, int) for row_count in row_counts]
    for chunks in Shard([], row_counts).list_windows(window_rows, np.random.default_rng(0)):
        assert 0 < sum(rows.stop - rows.start for _, rows in chunks) <= max(window_rows, 1024)
        for index, rows in chunks:
            visits[index][rows] += 1
    assert (np.concatenate(visits) == 1).all()


@pytest.mark.parametrize(
    ("is_sorted", "partition_count", "is_exchanged"),
    [(False, 8, False), (True, 8, True), (False, 2, True)],
)
def test_rows_are_exchanged_only_if_the_shards_differ(is_sorted, partition_count, is_exchanged):
    X, y = make_rows(ROW_COUNT, 0, is_sorted)
    data = partition_dataset(MLPRegressor(), X, y, partition_count)
    scaling = InputScaling.fit_standard(data.features)
    shards = ShardedDataset.from_dataset(data.partitioned, scaling, 0).shards
    targets = [
        np.hstack([partition.read_selection().target[0] for partition in stored])
        for stored in shards.iter_results(lambda shard: shard.partitions)
    ]
    assert len(targets) == WORKER_COUNT
    np.testing.assert_array_equal(np.sort(np.hstack(targets)), np.sort(y))
    np.testing.assert_allclose([target.mean() for target in targets], y.mean(), atol=0.06)
    assert np.array_equal(targets[0][:1000], y[:1000]) != is_exchanged


@pytest.mark.slow
@pytest.mark.parametrize("is_sorted", [False, True])
def test_workers_train_as_good_a_network_as_one_machine(is_sorted):
    (X, y), (X_test, y_test) = make_rows(ROW_COUNT, 0, is_sorted), make_rows(50_000, 1)
    expected, actual = (MLPRegressor(hidden=(16, 16), epochs=15, cv=2) for _ in range(2))
    expected.fit(X, y)
    actual.fit_dataset(partition_dataset(actual, X, y, 8))
    losses = [np.mean((model.predict(X_test) - y_test) ** 2) for model in (actual, expected)]
    assert losses[0] < 1.01 * losses[1]


@pytest.mark.slow
def test_the_validation_loss_is_the_weighted_mean_over_all_rows():
    X, y = make_rows(ROW_COUNT, 0)
    weights, model = np.arange(ROW_COUNT) % 3.0, MLPRegressor(hidden=(16, 16), epochs=2, cv=2)
    all_rows = model.prepare_dataset(X, y, weights, None, 2)
    held_out = model.fit_dataset(partition_dataset(model, X, y, 8, weights))
    scores = np.empty(ROW_COUNT)
    for fold, score in enumerate(held_out.scorers):
        rows = all_rows.get_folds().get_validation_indices(fold)
        scores[rows] = score(all_rows.features.take(rows))[0]
    expected = np.average((scores - y) ** 2 / 2, weights=weights)
    assert model.curve_.validation.min() == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_a_deadline_ends_an_epoch_after_its_current_round():
    model = MLPRegressor(hidden=(16, 16), epochs=1, cv=2)
    data, losses = partition_dataset(model, *make_rows(ROW_COUNT, 0), 8), []
    for deadline in (None, time.monotonic()):
        model.fit_dataset(replace(data, deadline=deadline))
        losses.append(model.curve_.validation[0])
    assert 1.1 * losses[0] < losses[1] < np.inf
