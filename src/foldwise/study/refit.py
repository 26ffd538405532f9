"""Fit the selected model, with its selected settings, on every row."""

from dataclasses import replace
from typing import Any

from foldwise.automl.candidates import get_candidate
from foldwise.data.partitioned_table import PartitionedTable
from foldwise.report.results import DatasetSummary, StudyResult
from foldwise.study.cross_validation import encode_problem
from foldwise.study.problem import Problem
from foldwise.study.splitting.roles import Roles
from foldwise.study.splitting.split import Split
from foldwise.study.target_checks import check_regression_rows
from foldwise.study.unseen_levels import increase_unseen_rates


def refit_model(model: Any, table: PartitionedTable, fit: StudyResult) -> Any:
    """Prediction intervals stay those of `model`, as this fit holds no row out."""
    summary, candidate = fit.reading, get_candidate(fit.ladder.chosen)
    roles = replace(Roles.from_summary(summary), time=None)
    required_names = {*model.encoding_.encoders, roles.target}
    unused = [name for name in table.sample.names if name not in required_names]
    check_regression_rows(table, roles, None if summary.classes else model.family_)
    split = Split.draw(table, roles, 0, 0)
    problem = Problem.from_split(
        split,
        unused,
        summary.task,
        has_test_set=False,
        formula=summary.formula,
        usage="unpenalized" if model._usage == "unpenalized" else "any",
    )
    data = encode_problem(problem, None)
    final_model = candidate.adapt_to_rows(candidate.clone_for_refit(model), data)
    data.fit(final_model)
    increase_unseen_rates(
        final_model, {c.name: c.unseen_category_rate for c in model.encoding_.category_encoders}
    )
    if not summary.classes:
        final_model.copy_intervals_from(model)
    final_model.metadata_ = model.metadata_
    apply_cost(final_model, summary)
    return final_model


def apply_cost(model: Any, summary: DatasetSummary) -> None:
    if summary.cost is not None:
        model.set_cost(summary.cost, summary.classes[1])
    if summary.threshold_goal:  # the user gave no cost
        model.metadata_ = replace(model.metadata_, cost=None)
