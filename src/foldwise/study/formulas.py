"""A study's formula: its target, its preprocessor, and the rows that its transforms reject."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from foldwise.data.column import Column, ColumnType
from foldwise.data.column_statistics import ColumnStatistics
from foldwise.data.partitioned_table import PartitionedTable
from foldwise.data.table import NameIndex, Table
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text
from foldwise.parallel.partitions import PartitionedCollection
from foldwise.preprocessing.formula.expressions import Expression
from foldwise.preprocessing.formula.inputs import count_labels, fit_preprocessor
from foldwise.preprocessing.formula.parser import parse_formula, parse_target
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.preprocessing.terms.formula import FormulaTerm
from foldwise.study.splitting.roles import Roles
from foldwise.study.splitting.split import RowSubset


def resolve_target(target: object, formula: str | None) -> str:
    """Return `target` or, if that is None, the left side of `formula`."""
    left_side = None if formula is None else parse_target(formula)
    if target is None:
        if left_side is None:
            raise FoldwiseError(
                "Name the column to predict with --target (target= in Study), or on the left side "
                "of --formula."
            )
        return left_side
    if left_side is not None and NameIndex([str(target)]).find(left_side) is None:
        raise FoldwiseError(
            f"--target is {quote_text(target)}, but the left side of --formula is "
            f"{quote_text(left_side)}. Give only one of them."
        )
    return str(target)


def fit_formula_preprocessor(
    formula: str,
    sample: Table,
    statistics: Mapping[str, ColumnStatistics],
    partitions: PartitionedCollection[RowSubset],
) -> Preprocessor:
    """`sample` has the inputs of some training rows. `statistics` and `partitions` cover all."""
    return fit_preprocessor(
        formula,
        sample,
        statistics=statistics,
        count_all_labels=lambda name: partitions.map_reduce(partial(_count_subset_labels, name)),
    )


def add_removed_columns(formula: str, inputs: Table) -> Table:
    """Add an empty column for each absent one in "y ~ . - id", as a fit rejects unknown names."""
    names = parse_formula(formula, inputs.names).written_columns
    values = np.full(inputs.row_count, np.nan)
    absent = (Column(name, ColumnType.empty, values) for name in names if name not in inputs)
    return replace(inputs, columns=(*inputs.columns, *absent))


def get_formula_term(model: Any) -> FormulaTerm | None:
    """Return the fitted terms of a linear model that has a formula."""
    return model._design.formula_term if getattr(model, "formula", None) else None


def check_study_rows(
    formula: str, table: PartitionedTable, preprocessor: Preprocessor, roles: Roles
) -> None:
    """Raise FoldwiseError if a training or test row is outside the domain of a transform."""
    factors = parse_formula(formula, preprocessor.names, preprocessor.dropped_columns).factors
    _check_domains([factor.expression for factor in factors], table, preprocessor, roles)


def check_new_rows(model: Any, table: PartitionedTable) -> None:
    """The same for rows to predict. `predict` would count them from the start of a partition."""
    if term := get_formula_term(model):
        _check_domains([item.expression for item in term.transforms], table, model.encoding_, None)


def _check_domains(
    expressions: Sequence[Expression],
    table: PartitionedTable,
    preprocessor: Preprocessor,
    roles: Roles | None,
) -> None:
    if expressions := [expression for expression in expressions if expression.operands]:
        numeric = replace(preprocessor, category_encoders=(), offset_sources=(), checks_drift=False)
        check = partial(_check_partition, expressions, numeric, roles)
        table.partitions.map_reduce(check, table.partition_offsets)


def _check_partition(
    expressions: Sequence[Expression],
    preprocessor: Preprocessor,
    roles: Roles | None,
    partition: Table,
    first_index: int,
) -> None:
    rows = np.arange(partition.row_count)
    if roles:
        rows = rows[~partition[roles.target].is_missing]
        for name in filter(None, (roles.weight, roles.exposure)):
            rows = rows[partition[name].values[rows] > 0]
    numbers = preprocessor.transform(partition).numbers[rows].T
    columns = [preprocessor.names[index] for index in preprocessor.number_sources]
    for expression in expressions:
        expression.check_domain(numbers, columns, first_index + rows)


def _count_subset_labels(name: str, subset: RowSubset) -> ColumnStatistics:
    return count_labels(subset.take_column(name))
