"""The columns for which `predict` refuses new rows. For drift they are findings, not errors."""

from dataclasses import replace
from functools import partial

import numpy as np

from foldwise.data.partitioned_table import PartitionedTable
from foldwise.data.table import Table
from foldwise.errors import FoldwiseError
from foldwise.model_selection.predictors import suppress_warnings
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.preprocessing.range_checks import describe_unit_changes, find_extrapolation


def override_units(
    preprocessor: Preprocessor, table: PartitionedTable
) -> tuple[PartitionedTable, dict[str, str]]:
    """Read numbers whose written unit is refused as if they had the training unit.

    Also return the reason for each refusal, by column.
    """
    units, reasons = {}, {}
    for encoder in preprocessor.number_encoders:
        if encoder.name not in table.sample:
            continue
        column, unit = table.sample[encoder.name], encoder.column_format.unit
        if column.column_format.unit != unit:
            try:
                encoder.encode(column, np.empty((len(encoder.derived_features), len(column))))
            except FoldwiseError as error:
                units[column.name], reasons[encoder.name] = unit, str(error)
    return table.map_tables(partial(_set_units, units)) if units else table, reasons


def run_input_checks(
    preprocessor: Preprocessor, table: PartitionedTable
) -> tuple[dict[str, str], dict[str, str]]:
    """Return, by column, why it stops `predict`, and its values far outside the training range."""
    columns, numbers = table.partitions.map_reduce(preprocessor.compute_drift_statistics)
    ranges, names = preprocessor.ranges, preprocessor.number_names
    reasons, extremes = dict[str, str](), dict[str, str]()
    if numbers and ranges:
        changes = describe_unit_changes(numbers.sample, ranges, names, preprocessor.fill_values)
        sources = [preprocessor.names[index] for index in preprocessor.number_sources]
        reasons, extremes = (
            {sources[index]: text for index, text in texts.items()}
            for texts in (changes, find_extrapolation(numbers, ranges, names))
        )
    for encoder in preprocessor.category_encoders:
        try:
            with suppress_warnings():
                encoder.check_drift(columns[encoder.name])
        except FoldwiseError as error:
            reasons[encoder.name] = str(error)
    return reasons, extremes


def _set_units(units: dict[str, str], table: Table) -> Table:
    for name, unit in units.items():
        column_format = replace(table[name].column_format, unit=unit)
        table = table.replace_column(replace(table[name], column_format=column_format))
    return table
