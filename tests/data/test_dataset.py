"""The contract of Dataset, which is the same in memory and partitioned."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from foldwise.data.dataset import Dataset
from foldwise.data.features import Features
from foldwise.data.partitioned_dataset import DatasetPartition, PartitionedDataset
from foldwise.estimators.class_weights import apply_class_weights
from foldwise.losses import get_class_family
from foldwise.model_selection.splitting import make_folds
from foldwise.parallel.partitions import InMemoryPartitions

ROW_COUNT, CLASS_COUNT = 60, 3
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(ROW_COUNT, 2)), RANDOM.integers(CLASS_COUNT, size=ROW_COUNT)
WEIGHTS, GROUPS = RANDOM.uniform(1, 2, ROW_COUNT), np.arange(ROW_COUNT) // 2
FOLDS = make_folds(4, ROW_COUNT, groups=GROUPS)
ROWS = DatasetPartition(
    Features.from_numbers(X), Y[None] * 1.0, WEIGHTS, FOLDS.block_indices, 0 * Y, GROUPS
)
SAMPLE_INDICES = {"in-memory": np.arange(ROW_COUNT), "partitioned": np.arange(0, ROW_COUNT, 5)}


@pytest.fixture(params=SAMPLE_INDICES)
def storage(request):
    return request.param


def build_dataset(storage, rows=ROWS):
    partitioned, sample = None, rows.take(SAMPLE_INDICES[storage])
    if storage == "partitioned":  # the second partition is empty
        partitions = [rows.take(indices) for indices in np.split(np.arange(ROW_COUNT), [7, 7, 40])]
        partitioned = PartitionedDataset.from_partitions(
            InMemoryPartitions(partitions), FOLDS.block_count, CLASS_COUNT
        )
    folds, family = (
        replace(FOLDS, block_indices=sample.block_indices),
        get_class_family(CLASS_COUNT),
    )
    fields = sample.features, sample.target, sample.weights, family, lambda: folds, sample.groups
    return Dataset(*fields, partitioned=partitioned)


def collect_rows(data, get_values):
    return np.concatenate(data.map_reduce(lambda partition: [get_values(partition)]))


def test_row_count_includes_all_partitions(storage):
    data = build_dataset(storage)
    assert data.row_count == data.map_reduce(lambda partition: partition.row_count) == ROW_COUNT


def test_map_reduce_visits_every_field_of_every_row_in_order(storage):
    data = build_dataset(storage)
    assert_array_equal(collect_rows(data, lambda rows: rows.features.numbers), X)
    assert_array_equal(collect_rows(data, lambda rows: rows.target[0]), Y)
    assert_array_equal(collect_rows(data, lambda rows: rows.weights), WEIGHTS)
    assert_array_equal(collect_rows(data, lambda rows: rows.groups), GROUPS)


def test_each_partition_has_the_folds_of_its_rows(storage):
    def sum_training_weights(partition):
        return partition.weights[partition.get_folds().get_train_indices(1)].sum()

    expected = WEIGHTS[FOLDS.get_train_indices(1)].sum()
    assert build_dataset(storage).map_reduce(sum_training_weights) == pytest.approx(expected)


def test_the_sample_is_an_in_memory_dataset(storage):
    sample, indices = build_dataset(storage).sample, SAMPLE_INDICES[storage]
    assert sample.row_count == len(indices)
    assert_array_equal(collect_rows(sample, lambda rows: rows.features.numbers), X[indices])


@pytest.mark.parametrize("weights", [WEIGHTS, None], ids=["weighted", "unweighted"])
def test_scale_weights_applies_to_all_rows_and_to_the_sample(storage, weights):
    data = build_dataset(storage, replace(ROWS, weights=weights))
    scaled = data.scale_weights(lambda target: 1 + target[0])
    expected = (1 + Y) * (1 if weights is None else weights)
    assert_allclose(collect_rows(scaled, lambda rows: rows.weights), expected)
    assert_allclose(scaled.sample.weights, expected[SAMPLE_INDICES[storage]])


def test_balanced_class_weights_equalise_the_totals_of_all_rows(storage):
    data = apply_class_weights(build_dataset(storage), "balanced", np.arange(CLASS_COUNT))
    totals = np.bincount(Y, collect_rows(data, lambda rows: rows.weights))
    assert_allclose(totals, WEIGHTS.sum() / CLASS_COUNT)
