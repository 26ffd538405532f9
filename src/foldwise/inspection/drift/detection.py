"""Test each column for drift, and measure how much a drift moves the predictions."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from foldwise.data.column import Array
from foldwise.data.partitioned_table import PartitionedTable
from foldwise.data.table import Table
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text
from foldwise.inspection.drift.distributions import (
    Distribution,
    Event,
    NumberDistribution,
    has_distributions,
    iter_distributions,
)
from foldwise.inspection.drift.refusals import run_input_checks
from foldwise.inspection.drift.results import ColumnDrift, Drift
from foldwise.metrics.sampling_design import compute_rows_per_group
from foldwise.metrics.two_sample import combine_scores, compute_increase_scores
from foldwise.preprocessing.range_checks import describe_extrapolation
from foldwise.preprocessing.ranges import (
    MAX_SAMPLED_WIDTH,
    MIN_SAMPLE_COUNT,
    select_sample_indices,
)

SIGNIFICANCE_LEVEL = 0.025  # half the promised rate of false alarms, as p-values are approximate
MAX_SHIFT_COLUMNS = 50
SHIFT_ROW_COUNT = 4096
NO_STATISTICS_MESSAGE = (
    "The model has no drift statistics, as it is of format 1 or was fitted on a sparse matrix. "
    "Fit it again, on a table or a dense array, to get them."
)


def compute_drift(
    model: Any,
    table: PartitionedTable,
    sample: Table,
    groups: Array | None,
    unit_refusals: Mapping[str, str],
) -> Drift:
    """`sample` has some rows of `table`, and `groups` their (rows,) group indices, if known.

    `model` must not check for drift itself. `unit_refusals` is from `override_units`.
    """
    preprocessor, notes = model.encoding_, []
    refusals, extremes = run_input_checks(preprocessor, table)
    refusals |= unit_refusals
    if not has_distributions(preprocessor):
        columns = [ColumnDrift(name, 1.0, 0.0, True, why, True) for name, why in refusals.items()]
        return Drift(table.row_count, columns, [NO_STATISTICS_MESSAGE])
    if preprocessor.ranges and preprocessor.ranges.zero_counts is None:
        notes.append(
            "Numbers are compared only with their training range, as the model has fewer than "
            f"{MIN_SAMPLE_COUNT} training rows or over {MAX_SAMPLED_WIDTH:,} numeric features."
        )
    training_size = new_size = model.metadata_.rows_per_group
    distributions = {
        distribution.encoder.name: distribution
        for distribution in iter_distributions(preprocessor, model.metadata_.time, training_size)
    }
    counts = table.partitions.map_reduce(partial(_count_partition, distributions))
    if groups is not None:
        new_size = compute_rows_per_group(groups, sample.row_count / table.row_count)
    results = {}
    for name, distribution in distributions.items():
        correlation = 1.0
        if groups is not None:
            correlation = _bound_correlation(distribution.read_values(sample[name]), groups)
        excesses = correlation * (training_size - 1), correlation * (new_size - 1)
        result = _test_column(distribution, counts[name], len(distributions), *excesses)
        if name in refusals:
            # A few training rows or groups can lack a frequent level by chance.
            is_drift = result.drifted or isinstance(distribution, NumberDistribution)
            result = replace(result, drifted=is_drift, cause=refusals[name], stops_predict=True)
            notes += (
                [] if is_drift else [f"This may be chance, but it stops predict. {result.cause}"]
            )
        results[name] = result
    if texts := [text for name, text in extremes.items() if not distributions[name].moves_on]:
        notes.append(describe_extrapolation(texts))
    drifted = Drift(table.row_count, list(results.values()), notes).drifted_columns
    later = [name for name, item in distributions.items() if item.has_moved_on(sample[name])]
    sample = sample.take(select_sample_indices(sample.row_count, SHIFT_ROW_COUNT))
    for name in list(dict.fromkeys([*later, *drifted]))[:MAX_SHIFT_COLUMNS]:
        with suppress(FoldwiseError):  # a row can be outside the domain of a formula's transform
            results[name] = _add_shift(results[name], model, sample, distributions[name])
    notes += [_describe_later_dates(results[name]) for name in later]
    return Drift(table.row_count, list(results.values()), notes)


def _count_partition(distributions: Mapping[str, Distribution], table: Table) -> dict[str, Any]:
    return {name: item.count_rows(table[name]) for name, item in distributions.items()}


def _bound_correlation(values: Array, groups: Array) -> float:
    """Return η² of the ranks, which is at least their correlation within groups."""
    ranks = np.searchsorted(np.sort(values), values).astype(np.float64)
    ranks -= ranks.mean()
    between = (np.bincount(groups, ranks) ** 2 / np.bincount(groups)).sum()
    return float(between / (ranks @ ranks)) if ranks.any() else 1.0


def _test_column(
    distribution: Distribution,
    counts: Any,
    column_count: int,
    training_excess: float,
    new_excess: float,
) -> ColumnDrift:
    """An excess is Kish's design effect of all rows minus 1: ρ · (rows per group − 1)."""
    name, (events, test_count) = distribution.encoder.name, distribution.list_events(counts)
    if not (events := [event for event in events if event.new_total]):
        return ColumnDrift(name, 0.0, 1.0, False)
    training, new = np.array([event[1:5] for event in events], float).T.reshape(2, 2, -1)
    statistic = max(float((new[0] / new[1] - training[0] / training[1]).max()), 0.0)
    training /= 1 + training_excess * training[1] / distribution.row_count
    new /= 1 + new_excess
    scores = compute_increase_scores(*training, *new)
    p_value = combine_scores(scores, test_count * column_count)
    if p_value >= SIGNIFICANCE_LEVEL:
        return ColumnDrift(name, statistic, p_value, False)
    return ColumnDrift(
        name, statistic, p_value, True, _describe_event(name, events[scores.argmax()])
    )


def _describe_event(name: str, event: Event) -> str:
    fractions: Sequence[float] = (
        event.get_complement() if event.is_complement else event
    ).fractions
    new, training = (f"{100 * fraction:.3g}%" for fraction in fractions)
    return (
        f"Column {quote_text(name)} {event.description} in {new} of the rows, against {training} "
        "in training."
    )


def _describe_later_dates(result: ColumnDrift) -> str:
    shift = result.format_shift()
    return f"Column {quote_text(result.column)} has moved on past training, as expected." + (
        shift and f" That shifts the mean prediction by {shift}."
    )


def _add_shift(
    result: ColumnDrift, model: Any, sample: Table, distribution: Distribution
) -> ColumnDrift:
    if (restored := distribution.restore_column(sample[result.column])) is None:
        return result
    is_classifier = hasattr(model, "classes_")
    predict = model.predict_proba if is_classifier else model.predict
    with np.errstate(all="ignore"):
        changes = predict(sample) - predict(sample.replace_column(restored))
        shifts = np.atleast_1d(changes.mean(axis=0))
    if not np.isfinite(shifts).all():
        return result
    is_binary = is_classifier and len(shifts) == 2
    index = model.metadata_.positive_index if is_binary else abs(shifts).argmax()
    label = model.list_class_labels()[index] if is_classifier else None
    return replace(result, prediction_shift=float(shifts[index]), shifted_class=label)
