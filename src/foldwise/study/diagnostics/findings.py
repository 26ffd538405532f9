"""What the user should know before trusting a result."""

from collections.abc import Iterator, Sequence

import numpy as np

from foldwise.data.column import Column, ColumnType
from foldwise.data.inference.identifiers import ROW_NUMBER_NOTE, is_identifier_name
from foldwise.formatting import format_count, format_list, quote_text
from foldwise.metrics.dependence import compute_tail_fraction
from foldwise.metrics.interval import Floats
from foldwise.model_selection.splitting import MIN_TRAINING_FRACTION, find_cut_times
from foldwise.study.detection.entities import is_subject_name
from foldwise.study.problem import Problem

MIN_CLASS_ROWS = 10
MIN_POSITIVE_ROWS = 30  # when they are also under a fifth of the rows
MIN_RELIABLE_ROWS = 50
MIN_RELIABLE_GROUPS = 20
MIN_RELIABLE_TIMES = 10
REPEAT_FRACTION_THRESHOLD = 0.05
MIN_SUBJECT_COUNT = 10
HEAVY_TAIL_THRESHOLD = 1 / 3


def list_findings(
    problem: Problem, leaks: Sequence[str], ignored_dependence: list[str]
) -> list[str]:
    """The most serious first."""
    findings = [
        f"Likely leak: {quote_text(name)} nearly determines the target "
        f"{quote_text(problem.target.name)}. Unless it is known at the time of prediction, the "
        "results are too optimistic: exclude it with --drop."
        for name in leaks
    ]
    findings += ignored_dependence or _find_repeated_identifiers(problem)
    counters = (column.name for column in problem.inputs.columns if ROW_NUMBER_NOTE in column.notes)
    findings += [
        f"Column {quote_text(name)} {ROW_NUMBER_NOTE}."
        for name in counters
        if name != problem.roles.time and name in problem.preprocessor.encoders
    ]
    return [
        *findings,
        *_find_rare_classes(problem),
        *_find_late_classes(problem),
        *_find_small_sample(problem),
    ]


def find_heavy_tails(losses: Floats) -> list[str]:
    """From the chosen model's weighted out-of-fold losses."""
    row_count, fraction = compute_tail_fraction(losses)
    if fraction < HEAVY_TAIL_THRESHOLD:
        return []
    return [
        f"Heavy tails: {fraction:.0%} of the cross-validated loss comes from just "
        f"{format_count(row_count, 'row')}. New rows may hold worse, so the intervals of losses "
        "may be too narrow. Check the extreme rows for mistakes."
    ]


def _find_repeated_identifiers(problem: Problem) -> Iterator[str]:
    if problem.roles.group_keys:
        return
    for column in problem.training.columns:
        if column.name not in problem.roles.names and _is_subject_column(column):
            counts = column.as_labels().count_levels()
            subject_count, repeat_count = np.count_nonzero(counts), counts[counts > 1].sum()
            if subject_count >= MIN_SUBJECT_COUNT and repeat_count >= max(
                REPEAT_FRACTION_THRESHOLD * len(column), 4
            ):
                yield (
                    f"{quote_text(column.name)} looks like an identifier, but repeats: "
                    f"{subject_count:,} values in {len(column):,} rows. If the model will meet new "
                    "ones, the results are too optimistic: keep each one's rows together with "
                    f"--group {quote_text(column.name)}."
                )


def _is_subject_column(column: Column) -> bool:
    is_named = is_identifier_name(column.name) or is_subject_name(column.name)
    return column.kind is ColumnType.identifier or (is_named and column.kind is not ColumnType.date)


def _find_rare_classes(problem: Problem) -> Iterator[str]:
    if not problem.classes:
        return
    counts = sorted(zip(problem.class_counts.tolist(), problem.classes, strict=True))
    rare_classes = [
        f"{quote_text(name)} ({format_count(n, 'row')})" for n, name in counts if n < MIN_CLASS_ROWS
    ]
    min_count, name = counts[0]
    if rare_classes:
        yield (
            "Too few training rows to fit or assess "
            f"{'these classes' if rare_classes[1:] else 'a class'}: {format_list(rare_classes)}. "
            "Add rows, or merge rare classes."
        )
    elif len(counts) == 2 and min_count < min(
        MIN_POSITIVE_ROWS, problem.statistics.training_count / 5
    ):
        yield (
            f"Only {min_count} training rows are {quote_text(name)}. Every metric depends on those "
            "few, so the intervals are rough, and a low error rate means little."
        )


def _find_late_classes(problem: Problem) -> Iterator[str]:
    if problem.time is None or not problem.classes:
        return
    (cut,) = find_cut_times(problem.time, np.array([MIN_TRAINING_FRACTION]))
    early_classes = set(problem.encoded_target[problem.time < cut].tolist())
    if (
        len(problem.sample) < problem.statistics.training_count
    ):  # a rare class may be early all the same
        counts = np.bincount(problem.encoded_target, minlength=len(problem.classes))
        early_classes |= set(np.flatnonzero(counts < MIN_CLASS_ROWS).tolist())
    if late_classes := [
        quote_text(name) for index, name in enumerate(problem.classes) if index not in early_classes
    ]:
        yield (
            f"The earliest rows have no {format_list(late_classes)}, so the first folds must "
            "predict a class that they never saw, and the losses are too high. Leave out the rows "
            "before it began."
        )


def _find_small_sample(problem: Problem) -> Iterator[str]:
    caveat = "for training, the choice of model is uncertain and the intervals are rough."
    if problem.training.row_count < MIN_RELIABLE_ROWS:
        yield f"With only {problem.training.row_count} rows {caveat}"
    elif (
        problem.groups is not None
        and (group_count := problem.groups.max() + 1) < MIN_RELIABLE_GROUPS
    ):
        yield f"With only {group_count} groups {caveat}"
    elif (
        problem.time is not None
        and (time_count := len(np.unique(problem.time))) < MIN_RELIABLE_TIMES
    ):
        yield f"With only {format_count(time_count, 'different time')} {caveat}"
