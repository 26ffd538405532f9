"""Measure the instability of a foldwise estimator from its folds' models."""

from typing import Any

from foldwise.data.dataset import Dataset
from foldwise.data.folds import OutOfFoldScores
from foldwise.metrics.instability import Instability, InstabilitySample
from foldwise.metrics.scoring import Scoring
from foldwise.model_selection.predictors import convert_scores


def measure_instability(
    model: Any, held_out: OutOfFoldScores, data: Dataset, scoring: Scoring
) -> Instability | None:
    """Score at most 1,000 rows of `data` in total, each by a scorer that trained on it.

    `held_out` and `scoring` are of the rows in memory, and `model` converts the raw scores.
    Return None if `held_out` has no scorers, or the folds have no `InstabilitySample`.
    """
    weights = scoring.design.sampling.normalized_weights
    if not (
        held_out.scorers and (sample := InstabilitySample.from_folds(data.get_folds(), weights))
    ):
        return None
    prediction_type = scoring.metric.prediction_type
    training_predictions = [
        convert_scores(model, score(data.features.take(rows)), prediction_type)
        for fold, score in enumerate(held_out.scorers)
        if len(rows := sample.get_rows(fold))
    ]
    prediction = convert_scores(model, held_out.scores[:, sample.entries], prediction_type)
    return scoring.compute_instability(sample, prediction, training_predictions)
