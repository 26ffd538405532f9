"""Fit one estimator on the shared folds, and compute its out-of-fold losses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from foldwise.data.column import Array
from foldwise.data.dataset import Dataset
from foldwise.data.folds import OutOfFoldScores, Scorer
from foldwise.data.partitioned_dataset import BUCKET_COUNT, DatasetPartition
from foldwise.metrics.definitions import Metric, get_default_metric
from foldwise.metrics.instability import Instability
from foldwise.metrics.interval import Floats
from foldwise.metrics.scoring import Scoring, require_finite
from foldwise.model_selection.instability import measure_instability
from foldwise.model_selection.predictors import convert_scores
from foldwise.model_selection.splitting import make_validation_design
from foldwise.preprocessing.preprocessor import Preprocessor

MAX_CHUNK_SCORES = 1 << 21


@dataclass(frozen=True)
class FittedCandidate:
    """An estimator fitted on all training rows, with its out-of-fold results."""

    model: Any
    held_out: OutOfFoldScores  # of the rows in memory
    scoring: Scoring  # likewise
    losses: Floats  # squared errors or log losses, of each entry of `OutOfFoldScorer.scoring`
    instability: Instability | None  # which sets the width of its intervals


@dataclass(frozen=True)
class CrossValidationData:
    """What every candidate is given: the same encoded rows on the same folds."""

    dataset: Dataset
    preprocessor: Preprocessor
    target_values: Any  # a `y` that holds every class
    min_target: float  # of all training rows of a regression
    times: Floats | None = None  # (rows,) if the folds validate later rows
    formula: str | None = None  # of the linear candidate
    family_options: Mapping[str, Any] = field(default_factory=dict)  # of every regressor

    @property
    def is_classification(self) -> bool:
        return self.dataset.family.is_classification

    @property
    def has_exposure(self) -> bool:
        return any(source.role == "exposure" for source in self.preprocessor.offset_sources)

    def fit(self, model: Any, **overrides: Any) -> OutOfFoldScores | None:
        """`overrides` replace fields of the dataset."""
        dataset = replace(self.dataset, **overrides)
        return model.fit_encoded(self.preprocessor, self.target_values, dataset)


@dataclass(frozen=True)
class OutOfFoldScorer:
    """The entries are validation rows or, if the table is streamed, buckets of them."""

    data: CrossValidationData
    row_scoring: Scoring  # of the rows in memory
    scoring: Scoring
    cells: Array  # of a streamed table: each entry's block and bucket,
    weights: Floats  # and its weight

    @classmethod
    def from_data(cls, data: CrossValidationData) -> Self:
        dataset = data.dataset
        folds, partitioned = dataset.get_folds(), dataset.partitioned
        target, metric = dataset.target[:, folds.entries[0]], get_default_metric(dataset.family)
        design = make_validation_design(folds, dataset.weights, dataset.groups, data.times)
        row_scoring = Scoring(metric, _convert_target(target, metric), design)
        if partitioned is None:
            return cls(data, row_scoring, row_scoring, np.empty(0, int), np.empty(0))
        weights = partitioned.partitions.map_reduce(partial(_sum_by_cell, folds.block_count))
        cells = np.flatnonzero(weights)
        blocks, buckets = np.divmod(cells, BUCKET_COUNT)
        cell_folds, has_time = replace(folds, block_indices=blocks), data.times is not None
        groups = cells if dataset.groups is not None and not has_time else None
        times = buckets if has_time else None
        design = make_validation_design(cell_folds, weights[cells], groups, times)
        cells = cells[cell_folds.entries[0]]
        return cls(data, row_scoring, Scoring(metric, np.empty(0), design), cells, weights[cells])

    def cross_validate(
        self, model: Any, progress: Callable[[float], None], deadline: float | None = None
    ) -> FittedCandidate:
        held_out = self.data.fit(
            model, requires_held_out=True, progress=progress, deadline=deadline
        )
        assert held_out is not None
        return self.compute_losses(model, held_out)

    def compute_losses(self, model: Any, held_out: OutOfFoldScores) -> FittedCandidate:
        metric, dataset = self.scoring.metric, self.data.dataset
        if dataset.partitioned is None:
            losses = self.row_scoring.compute_losses(
                convert_scores(model, held_out.scores, metric.prediction_type)
            )
        else:
            valid = dataset.get_folds().valid
            sum_losses = partial(_sum_losses_by_cell, model, held_out.scorers, metric, valid)
            losses = (
                dataset.partitioned.partitions.map_reduce(sum_losses)[self.cells] / self.weights
            )
            require_finite(losses)
        instability = measure_instability(model, held_out, dataset, self.row_scoring)
        return FittedCandidate(model, held_out, self.row_scoring, losses, instability)


def _convert_target(target: Array, metric: Metric) -> Array:
    """Convert a dataset's (outputs, rows) target to the form that `metric` takes."""
    return target.T if metric.prediction_type == "values" else target[0].astype(np.intp)


def _sum_by_cell(
    block_count: int, partition: DatasetPartition, values: Floats | float = 1.0
) -> Array:
    """Return (blocks × buckets,) weighted sums of `values`."""
    weights = (
        np.ones(len(partition.block_indices)) if partition.weights is None else partition.weights
    )
    cells = partition.block_indices * BUCKET_COUNT + partition.bucket_indices
    return np.bincount(cells, weights * values, block_count * BUCKET_COUNT)


def _sum_losses_by_cell(
    model: Any, scorers: Sequence[Scorer], metric: Metric, valid: Array, partition: DatasetPartition
) -> Floats:
    losses, chunk_size = (
        np.zeros(len(partition.block_indices)),
        MAX_CHUNK_SCORES // model.family_.output_count,
    )
    for score, is_validated in zip(scorers, valid, strict=True):
        validated = np.flatnonzero(is_validated[partition.block_indices])
        for start in range(0, len(validated), chunk_size):
            indices = validated[start : start + chunk_size]
            target = _convert_target(partition.target[:, indices], metric)
            predicted = convert_scores(
                model, score(partition.features.take(indices)), metric.prediction_type
            )
            with np.errstate(invalid="ignore", over="ignore"):
                losses[indices] = metric.compute_losses(predicted, target, np.empty(0))
    return _sum_by_cell(valid.shape[1], partition, losses)
