"""Store a streamed table's encoded training rows without a second copy of its numbers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from foldwise.data.column import Array
from foldwise.data.partitioned_dataset import DatasetPartition
from foldwise.data.partitioned_features import DeferredFeatures, FeatureSources, NumberSource
from foldwise.parallel.partitions import PartitionedCollection
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.study.splitting.split import RowSubset

type Encoder = Callable[[RowSubset], DatasetPartition]


def persist_encoded(
    subsets: PartitionedCollection[RowSubset], encode: Encoder, preprocessor: Preprocessor
) -> PartitionedCollection[DatasetPartition]:
    """Like `subsets.map(encode).persist()`, where `encode` applies `preprocessor`."""
    features = list(zip(preprocessor.number_names, preprocessor.fill_values.tolist(), strict=True))
    return subsets.map(partial(_encode_as_sources, encode, features)).persist().map(_defer_features)


def _encode_as_sources(
    encode: Encoder, features: list[tuple[str, float]], subset: RowSubset
) -> DatasetPartition:
    """The result's `features` are `FeatureSources`."""
    partition = encode(subset)
    numbers = partition.features.numbers
    sources = [
        _find_source(subset, *feature, values)
        for feature, values in zip(features, numbers.T, strict=True)
    ]
    others = replace(partition.features, numbers=np.empty((len(subset), 0)))
    stored: Any = FeatureSources(others, sources, subset.indices)
    return replace(partition, features=stored)


def _find_source(subset: RowSubset, name: str, fill_value: float, values: Array) -> NumberSource:
    """Return the table's column if it gives `values`, and otherwise a copy of them."""
    if name in subset.partition:
        cells = subset.table[name].values
        if cells.dtype == values.dtype and np.array_equal(cells, values):
            return NumberSource(subset.partition[name].values)
        if np.array_equal(np.where(np.isnan(cells), fill_value, cells), values):
            return NumberSource(subset.partition[name].values.astype(float, copy=False), fill_value)
    derived = np.zeros(subset.partition.row_count)
    derived[subset.indices] = values
    return NumberSource(derived)


def _defer_features(partition: Any) -> DatasetPartition:
    return replace(partition, features=DeferredFeatures.from_sources(partition.features))
