"""From a table to a problem: its task, training rows and preprocessing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from foldwise.data.column import Array, Column, ColumnType
from foldwise.data.folds import RowIndices
from foldwise.data.partitioned_dataset import split_by_partition
from foldwise.data.partitioned_table import PartitionedTable, concatenate_tables, drop_unused_labels
from foldwise.data.sampling import sample_rows
from foldwise.data.table import NameIndex, Table
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_count, format_list, quote_text
from foldwise.metrics.interval import Floats
from foldwise.parallel.partitions import PartitionedCollection
from foldwise.preprocessing.preprocessor import Preprocessor, Usage
from foldwise.preprocessing.target_validation import (
    check_classes,
    check_cost,
    encode_classes,
    validate_numeric_target,
)
from foldwise.report.results import ColumnSummary, DatasetSummary
from foldwise.study.detection.task import choose_positive_class
from foldwise.study.formulas import fit_formula_preprocessor
from foldwise.study.splitting.roles import Roles
from foldwise.study.splitting.split import RowSubset, Split
from foldwise.study.splitting.statistics import SplitStatistics, select_weighted_rows

MIN_TRAINING_ROWS = 10
MIN_TEST_ROWS = 2


@dataclass(frozen=True)
class TargetEncoder:
    name: str
    classes: Array | None  # the column's distinct values, ascending; None for regression
    indices: Array | None  # the index of each in an estimator's `classes_`

    def encode(self, subset: RowSubset) -> Array:
        """(rows,) class indices or numbers."""
        column = subset.take_column(self.name)
        if self.classes is None or self.indices is None:
            return validate_numeric_target(column)[0]
        return self.indices[np.searchsorted(self.classes, column.values)]


@dataclass(frozen=True)
class Problem:
    roles: Roles
    partitions: PartitionedCollection[RowSubset]  # of all the training rows
    sample: RowSubset  # those of them in memory, which unless the table is streamed is all
    is_streamed: bool
    statistics: SplitStatistics
    inputs: Table  # of the sample, without the dropped columns, or those with a role but the time
    task: str
    unlabelled_rows: int
    formula: str | None = None  # of the linear candidate; no candidate has other inputs
    usage: Usage = "any"

    @classmethod
    def from_split(
        cls,
        split: Split,
        drop: Sequence[str],
        task: str,
        *,
        has_test_set: bool,
        formula: str | None = None,
        usage: Usage = "any",
    ) -> Self:
        table, roles, subsets = split.table, split.roles, split.subsets
        if roles.target in [table.sample[name].name for name in drop]:
            raise FoldwiseError(
                f"{quote_text(roles.target)} is the target, so it cannot be dropped."
            )
        statistics = SplitStatistics.from_subsets(subsets, roles)
        _require_rows(statistics, table.row_count, roles, has_test_set)
        template = table.sample[roles.target]
        if (
            template.levels is not None
            and template.kind is not ColumnType.category
            and not table.is_in_memory
        ):
            raise FoldwiseError(
                f"The target {quote_text(template.name)} has labels that seldom repeat, too many "
                "to learn as classes. Check that it is the right column."
            )
        _validate_training_target(template, statistics, task)

        partitions = subsets.map(partial(select_weighted_rows, roles, "training"))
        sample = (
            next(partitions.iter_results(_identity))
            if table.is_in_memory
            else _sample_training_rows(partitions, statistics, table)
        )
        inputs = sample.table.drop([*drop, *roles.non_inputs])
        unlabelled_count = table.row_count - statistics.labelled_count
        problem = cls(
            roles,
            partitions,
            sample,
            not table.is_in_memory,
            statistics,
            inputs,
            task,
            unlabelled_count,
            formula,
            usage,
        )
        if not problem.preprocessor.encoders and formula is not None:
            raise FoldwiseError(
                f"The formula {quote_text(formula)} uses no column. Add a term: the baseline of "
                "every study is the model with only an intercept."
            )
        if not problem.preprocessor.encoders:
            raise FoldwiseError(
                f"No column is left to predict {quote_text(template.name)} from. `foldwise "
                "inspect` shows how each is read; identifiers and empty columns are not used."
                + " With --alpha 0, neither is free text."
                * (usage == "unpenalized")
            )
        return problem

    @property
    def training(self) -> Table:
        """Every column of the sample."""
        return self.sample.table

    @cached_property
    def target(self) -> Column:
        return self.training[self.roles.target].drop_unused_levels()

    @cached_property
    def target_values(self) -> Column:
        """Each value of the target once, if it has few."""
        return self.statistics.training_targets.as_column(self.training[self.roles.target])

    @cached_property
    def preprocessor(self) -> Preprocessor:
        arguments = self.inputs, self.statistics.columns
        if self.formula is None:
            preprocessor = Preprocessor.fit(*arguments, self.usage)
        else:
            preprocessor = fit_formula_preprocessor(self.formula, *arguments, self.partitions)
        return preprocessor.with_offsets(self.training, **self.roles.offset_columns)

    @property
    def min_target(self) -> float:
        """Of all training rows of a regression."""
        extremes = self.statistics.columns[self.roles.target].extremes
        return float(extremes["value"][0] if extremes else self.encoded_target.min())

    @cached_property
    def classes(self) -> list[str]:
        """In the order of an estimator's `classes_`."""
        if self.task != "classification":
            return []
        labels = self.target_values.as_labels().levels or ()
        return [labels[index] for index in self._class_order]

    @property
    def class_counts(self) -> Array:
        """(classes,) the training rows of each of `classes`."""
        return self.statistics.training_targets.counts[self._class_order]

    @cached_property
    def _class_order(self) -> Array:
        return np.argsort(encode_classes(self.target_values)[1])

    @property
    def output_count(self) -> int:
        return len(self.classes) if len(self.classes) > 2 else 1

    @property
    def target_encoder(self) -> TargetEncoder:
        if not self.classes:
            return TargetEncoder(self.roles.target, None, None)
        return TargetEncoder(
            self.roles.target,
            self.statistics.training_targets.values,
            np.argsort(self._class_order),
        )

    @cached_property
    def encoded_target(self) -> Array:
        return self.target_encoder.encode(self.sample)

    @cached_property
    def groups(self) -> RowIndices | None:
        return self.roles.get_groups(self.training)

    @cached_property
    def time(self) -> Floats | None:
        return self.roles.get_times(self.training)

    @cached_property
    def weights(self) -> Floats | None:
        return self.roles.get_weights(self.training)

    def select_needed_columns(self, table: Table) -> Table:
        required_names = {*self.roles.names, *self.preprocessor.encoders}
        return table.drop(name for name in table.names if name not in required_names)

    def summarize(
        self, source: str, positive: str | None, cost: float | None, aliases: Sequence[str]
    ) -> DatasetSummary:
        """`aliases` are the columns that were left out as other names of the group."""
        positive_first = False
        if positive is not None:
            positive_first = self._find_class_index(positive) == 0
        elif len(self.classes) == 2:
            positive_first = choose_positive_class(self.classes, self.class_counts) == 0
        if cost is not None:
            check_cost(cost, len(self.classes))
        roles = {
            **self.preprocessor.dropped_columns,
            **dict.fromkeys(aliases, "another name of the group"),
            **{name: role for role, name in self.roles.by_role.items()},
            **dict.fromkeys(self.preprocessor.encoders, "input"),
        }
        encoder_notes = self.preprocessor.notes
        columns = [
            ColumnSummary(
                c.name,
                c.kind.value,
                self.statistics.columns[c.name].missing_count,
                roles.get(c.name, "as asked"),
                [*c.notes, *encoder_notes.get(c.name, ())],
            )
            for c in self.training.columns
        ]
        return DatasetSummary(
            source=source,
            target=self.target.name,
            task=self.task,
            task_reason=None,
            classes=self.classes[::-1] if positive_first else self.classes,
            training_rows=self.statistics.training_count,
            sealed_rows=self.statistics.test_count,
            unlabelled_rows=self.unlabelled_rows,
            columns=columns,
            notes=[*self.training.notes, *self._list_notes()],
            group=self.roles.group,
            time=self.roles.time,
            weight=self.roles.weight,
            exposure=self.roles.exposure,
            offset=self.roles.offset,
            formula=self.formula,
            cost=cost,
            positive_first=positive_first,
            group_columns=list(self.roles.group_columns),
            is_split_detected=self.roles.is_detected,
        )

    def _list_notes(self) -> Iterator[str]:
        statistics = self.statistics
        if late_count := statistics.labelled_count - statistics.assigned_count:
            yield f"Left out {format_count(late_count, 'late row')} of groups that began earlier."
        if (
            zero_weight_count := statistics.assigned_count
            - statistics.training_count
            - statistics.test_count
        ):
            factors = " or ".join(
                role for role in ("weight", "exposure") if role in self.roles.by_role
            )
            yield f"Left out {format_count(zero_weight_count, 'row')} of {factors} zero."
        if self.is_streamed:
            yield f"The table is read in {format_count(len(self.partitions), 'partition')}."
        if len(self.sample) < statistics.training_count:
            yield f"Models use every row. Plots and checks use a sample of {len(self.sample):,}."

    def _find_class_index(self, label: str) -> int:
        if len(self.classes) != 2:
            raise FoldwiseError(
                "--positive names one of two classes, and the target has more values."
            )
        names = NameIndex(self.classes)
        if (index := names.find(label)) is None and (
            index := names.find(label.removesuffix(".0"))
        ) is None:
            first, second = map(quote_text, self.classes)
            raise FoldwiseError(f"--positive is {first} or {second}, not {quote_text(label)}.")
        return index


def _identity(subset: RowSubset) -> RowSubset:
    return subset


def _sample_training_rows(
    partitions: PartitionedCollection[RowSubset],
    statistics: SplitStatistics,
    table: PartitionedTable,
) -> RowSubset:
    indices = sample_rows(statistics.training_count, len(table.sample.columns))
    samples = partitions.map_reduce(
        _take_sample, *split_by_partition(statistics.training_offsets, indices)
    )
    unit, time, group_start = (
        None if arrays[0] is None else np.concatenate(arrays)
        for arrays in zip(*((s.unit, s.time, s.group_start) for s in samples), strict=True)
    )
    assert unit is not None
    rows = concatenate_tables([sample.partition for sample in samples])
    return RowSubset(rows, np.arange(len(indices)), unit, time, group_start)


def _take_sample(subset: RowSubset, indices: RowIndices) -> list[RowSubset]:
    sample = subset.take(indices)
    return [replace(sample, partition=drop_unused_labels(sample.table))]


def _require_rows(
    statistics: SplitStatistics, row_count: int, roles: Roles, has_test_set: bool
) -> None:
    training_count, test_count = statistics.training_count, statistics.test_count
    if training_count >= MIN_TRAINING_ROWS and (test_count >= MIN_TEST_ROWS or not has_test_set):
        return
    usable_count = training_count + test_count
    size = format_count(usable_count, "row")
    if usable_count < row_count:
        size += f" with a value for {quote_text(roles.target)}"
        size += " and a weight" * bool(roles.weight)
    has_enough_rows = usable_count >= MIN_TRAINING_ROWS + MIN_TEST_ROWS
    raise FoldwiseError(
        f"Too few rows: the table has {size}, of which {test_count:,} would be in the test set. A "
        f"study needs at least {MIN_TRAINING_ROWS} training rows and {MIN_TEST_ROWS} test rows. "
        f"Add rows{', or change --test-size' if has_enough_rows else ''}."
    )


def _validate_training_target(template: Column, statistics: SplitStatistics, task: str) -> None:
    target, test = (
        statistics.training_targets.as_column(template),
        statistics.test_targets.as_column(template),
    )
    name = quote_text(target.name)
    if target.kind is ColumnType.date or task == "regression":
        validate_numeric_target(target)
        validate_numeric_target(test)
    values, counts = target.values, statistics.training_targets.counts
    if len(values) == 1:
        labels = target.as_labels().levels or ()
        if others := sorted({*(test.as_labels().drop_unused_levels().levels or ())} - {*labels}):
            raise FoldwiseError(
                f"The target {name} is {quote_text(labels[0])} in every training row: the few with "
                f"{format_list(list(map(quote_text, others)))} all fell among the test rows. Add "
                "more such rows."
            )
        if template.levels is None:
            raise FoldwiseError(
                f"The target {name} is {quote_text(labels[0])} in every row, so there is nothing "
                "to predict. Check that it is the right column."
            )
        check_classes(np.array(labels), target)
    if task == "classification":
        if len(values) > statistics.training_count / 2 or statistics.training_targets.is_truncated:
            raise FoldwiseError(
                f"The target {name} has {statistics.training_targets.format_size()} different "
                f"values in {statistics.training_count:,} training rows, too many to learn as "
                "classes. Check that it is the right column, merge the rare classes or, for "
                "numbers, use --task regression."
            )
        check_classes(values, target)
        if (counts > 1).sum() < 2:
            singleton_classes = np.array(target.as_labels().levels)[counts == 1]
            raise FoldwiseError(
                f"The target {name} is {format_list(list(map(quote_text, singleton_classes)))} in "
                "just one training row, and cross-validation needs two. Add more such rows."
            )
