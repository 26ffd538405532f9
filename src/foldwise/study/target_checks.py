"""Check every row's exposure, offset and target, so that an error names its row in the table."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from foldwise.data.partitioned_table import PartitionedTable
from foldwise.data.table import Table
from foldwise.errors import FoldwiseError
from foldwise.estimators.family_settings import check_log_offset, check_target, require_log_link
from foldwise.formatting import quote_text
from foldwise.losses import Family, LogLinkFamily, Poisson
from foldwise.preprocessing.offsets import OffsetSource, validate_offset_values
from foldwise.preprocessing.target_validation import validate_numeric_target
from foldwise.study.splitting.roles import Roles


def check_regression_rows(table: PartitionedTable, roles: Roles, family: Family | None) -> None:
    """`family` is None if it is yet to be chosen."""
    if (family or roles.offset_columns) and (labels := table.sample[roles.target].levels):
        try:
            np.array(labels, np.float64)  # a category may have numbers as its labels
        except ValueError:
            raise FoldwiseError(
                "--family, --exposure and --offset require a numeric target, but "
                f"{quote_text(roles.target)} holds labels. Write an event as 1, or else 0."
            ) from None
    if roles.exposure is not None:
        require_log_link(family := family or Poisson())  # which has the widest range of them
    if roles.offset_columns or not (family is None or family.is_least_squares):
        table.partitions.map_reduce(
            partial(_check_partition, roles, family), table.partition_offsets
        )


def check_offset_rows(table: PartitionedTable, roles: Roles) -> None:
    """Check only the exposure and the offset."""
    if roles.offset_columns:
        table.partitions.map_reduce(partial(_check_partition, roles, None), table.partition_offsets)


def check_new_offsets(sources: Sequence[OffsetSource], table: PartitionedTable) -> None:
    """The same for rows to predict. `predict` would count them from the start of a partition."""
    if names := {s.role: s.name for s in sources if s.encoder and s.name in table.sample}:
        table.partitions.map_reduce(partial(_check_new_partition, names), table.partition_offsets)


def _check_new_partition(names: Mapping[str, str], partition: Table, first_index: int) -> None:
    indices = first_index + np.arange(partition.row_count)
    for role, name in names.items():
        validate_offset_values(role, partition[name], len(indices), indices)


def _check_partition(
    roles: Roles, family: Family | None, partition: Table, first_index: int
) -> None:
    columns = partition.drop(name for name in partition.names if name not in roles.by_role.values())
    rows = np.flatnonzero(~columns[roles.target].is_missing)
    if (weights := roles.get_weights(columns.take(rows))) is not None:
        rows = rows[weights > 0]
    columns, indices = columns.take(rows), first_index + rows
    values = {
        role: validate_offset_values(role, columns[name], len(rows), indices)
        for role, name in roles.offset_columns.items()
    }
    if family is not None:
        target = validate_numeric_target(columns[roles.target])
        check_target(family, target, values.get("exposure", np.ones(1)) > 0, indices)
    if "offset" in values and isinstance(family, LogLinkFamily):
        check_log_offset(values["offset"], indices)
