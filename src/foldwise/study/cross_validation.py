"""A problem's training rows, encoded and assigned to folds."""

from functools import partial

import numpy as np

from foldwise.automl.cross_validation import CrossValidationData
from foldwise.data.column import Array
from foldwise.data.dataset import Dataset
from foldwise.data.partitioned_dataset import DatasetPartition, PartitionedDataset
from foldwise.linear.problem import make_empty_folds
from foldwise.losses import Gaussian, get_class_family
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.study.problem import Problem, TargetEncoder
from foldwise.study.splitting.encoded_partitions import persist_encoded
from foldwise.study.splitting.fold_assignment import (
    FoldAssigner,
    assign_buckets,
    compute_bucket_edges,
)
from foldwise.study.splitting.roles import Roles
from foldwise.study.splitting.split import RowSubset
from foldwise.study.splitting.statistics import get_weights


def encode_problem(problem: Problem, assigner: FoldAssigner | None) -> CrossValidationData:
    """With no `assigner` there are no folds. A regression's family starts as Gaussian."""
    sample, partitioned, edges = problem.sample, None, None
    if problem.is_streamed and sample.group_start is not None:
        edges = compute_bucket_edges(sample.group_start)
    encoders = problem.preprocessor.without_drift_checks, problem.target_encoder
    encode = partial(_encode_partition, *encoders, problem.roles, assigner, edges)
    encoded = encode(sample)
    folds = (
        assigner.make_row_folds(encoded.block_indices)
        if assigner
        else make_empty_folds(len(sample))
    )
    if problem.is_streamed:
        partitions = persist_encoded(problem.partitions, encode, problem.preprocessor)
        partitioned = PartitionedDataset.from_partitions(
            partitions, folds.block_count, len(problem.classes)
        )
    arrays = encoded.features, encoded.target, encoded.weights
    family = get_class_family(len(problem.classes)) if problem.classes else Gaussian()
    dataset = Dataset(*arrays, family, lambda: folds, problem.groups, partitioned=partitioned)
    return CrossValidationData(
        dataset,
        problem.preprocessor,
        problem.target_values,
        0.0 if problem.classes else problem.min_target,
        problem.time,
        problem.formula,
    )


def _encode_partition(
    preprocessor: Preprocessor,
    target_encoder: TargetEncoder,
    roles: Roles,
    assigner: FoldAssigner | None,
    bucket_edges: Array | None,
    subset: RowSubset,
) -> DatasetPartition:
    return DatasetPartition(
        preprocessor.transform(subset.table),
        target_encoder.encode(subset)[None].astype(np.float64),
        get_weights(roles, subset),
        assigner.assign_blocks(subset) if assigner else np.zeros(len(subset), np.int32),
        assign_buckets(subset, bucket_edges),
        subset.unit if roles.group_keys else None,
    )
