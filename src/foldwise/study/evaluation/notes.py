"""Notes on the limitations of a test's metrics."""

from collections.abc import Iterator, Mapping

import numpy as np

from foldwise.data.table import Table
from foldwise.formatting import format_count, format_list, quote_text
from foldwise.metrics.interval import Interval
from foldwise.study.evaluation.losses import TestLosses
from foldwise.study.evaluation.task import EvaluationTask

MIN_RELIABLE_ROWS = 30
MIN_RELIABLE_UNITS = 10  # groups, times, or rows of a class


def list_test_notes(
    task: EvaluationTask,
    family: str,
    losses: TestLosses,
    metrics: Mapping[str, Interval],
    degrees_of_freedom: float,
) -> Iterator[str]:
    """`degrees_of_freedom` is the effective number of independent rows in a test period."""
    if task.classes:
        yield from _describe_classes(task, losses, metrics)
    elif "out of range" in losses.means and losses.means["out of range"][0].any():
        yield (
            f"Some {task.row_type} rows have a target that the {family} family cannot give, so "
            "the deviance leaves them out. Correct them, or fit again with another --family."
        )
    if degrees_of_freedom < MIN_RELIABLE_UNITS:
        rows = format_count(round(degrees_of_freedom), "independent row")
        yield (
            f"The errors persist over time, so the {task.row_type} period is worth only about "
            f"{rows}. Every metric may differ widely in another period."
        )
    yield from _describe_size(losses.sample, task)


def _describe_size(table: Table, task: EvaluationTask) -> Iterator[str]:
    groups, times = task.roles.get_groups(table), task.roles.get_times(table)
    row_type = task.row_type
    if times is not None and (count := len(np.unique(times))) < MIN_RELIABLE_UNITS:
        yield (
            f"The {row_type} rows span only {format_count(count, 'different time')}, so the "
            "intervals say little of how much another period could differ."
        )
    elif groups is not None and (count := int(groups.max()) + 1) < MIN_RELIABLE_UNITS:
        yield f"With only {format_count(count, f'{row_type} group')}, the intervals are rough."
    elif table.row_count < MIN_RELIABLE_ROWS:
        rows = format_count(table.row_count, f"{row_type} row")
        yield f"With only {rows}, an interval that is not exact is rough."


def _describe_classes(
    task: EvaluationTask, losses: TestLosses, metrics: Mapping[str, Interval]
) -> Iterator[str]:
    counts, classes, row = losses.class_counts, task.classes, f"{task.row_type} row"
    if unseen := [name for name in counts if name not in classes]:
        rows = format_count(sum(counts[name] for name in unseen), row)
        yield (
            f"Training never saw {format_list(list(map(quote_text, unseen)))}, found in {rows}. "
            "Such rows count as errors, but are left out of the log loss, which they would make "
            "infinite."
        )
    if absent := [quote_text(name) for name in classes if name not in counts]:
        yield f"No {row} is {format_list(absent)}, so the metrics say nothing of such rows."
    elif len(classes) == 2:
        count, name = min((counts[name], name) for name in classes)
        if count < MIN_RELIABLE_UNITS:
            yield (
                f"With only {format_count(count, row)} of {quote_text(name)}, the intervals "
                "that are not exact are rough."
            )
    if len(classes) == 2 and "auc" not in metrics:
        units = losses.means["error_rate"][1].cluster_type
        yield f"There is no AUC, as it needs two {task.row_type} {units} of each class."
    if metrics["error_rate"].estimate == 0:
        yield (
            f"No {row} was misclassified, so the intervals of log loss and Brier score have not "
            "seen what a mistake costs. Rely on that of the error rate."
        )
    if "auc" in metrics and losses.sample.row_count < losses.row_count:
        yield f"The AUC is of {losses.sample.row_count:,} of the rows, drawn class by class."
