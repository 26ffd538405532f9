"""The metadata that a study gives its model."""

from dataclasses import replace

from foldwise.estimators.metadata import ModelMetadata
from foldwise.metrics.sampling_design import compute_rows_per_group
from foldwise.report.results import StudyResult
from foldwise.study.problem import Problem
from foldwise.study.splitting.roles import Roles


def build_study_metadata(problem: Problem, fit: StudyResult) -> ModelMetadata:
    sampled_fraction = len(problem.sample) / problem.statistics.training_count
    metadata = ModelMetadata(
        target_format=problem.target.column_format,
        rows_per_group=compute_rows_per_group(problem.groups, sampled_fraction),
    )
    return add_study_result(metadata, fit)


def add_study_result(metadata: ModelMetadata, fit: StudyResult) -> ModelMetadata:
    """Add what study.json holds too, and so is also known for a model of format 1."""
    summary = fit.reading
    return replace(
        metadata,
        target=summary.target,
        positive_index=0 if summary.positive_first else 1,
        cost=None if summary.threshold_goal else summary.cost,
        weight=summary.weight,
        group_keys=Roles.from_summary(summary).group_keys,
        time=summary.time,
        baseline_scores=fit.baseline_scores,
        validation_loss=fit.ladder[fit.ladder.chosen].risk,
    )
