"""Which rows depend on each other: copies, rows of one entity, or neighbours in time."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from foldwise.data.column import Column, ColumnType, recode
from foldwise.data.copies import count_repeats, has_copies
from foldwise.data.hashing import hash_rows
from foldwise.data.inference.identifiers import ROW_NUMBER_NOTE
from foldwise.study.detection.entities import Entity, find_entity
from foldwise.study.detection.residuals import ScreeningModel
from foldwise.study.detection.survey import LabelledSample
from foldwise.study.detection.time import find_time_column
from foldwise.study.splitting.roles import Roles

MIN_ROW_COUNT = 20
INPUT_KINDS = ColumnType.number, ColumnType.category, ColumnType.date


@dataclass(frozen=True)
class Dependence:
    copy_columns: tuple[str, ...] = ()  # those in which copies are equal; empty with no copies
    entity: Entity | None = None
    time: str | None = None


def find_dependence(
    labelled_sample: LabelledSample, roles: Roles, dropped: Collection[str], class_count: int
) -> Dependence:
    """A dropped column is no input, but may still show an entity or the time.

    What `roles` already names is not searched for.
    """
    sample = labelled_sample.sample
    if roles.exposure is not None:  # rows of exposure 0 all have the same target
        sample = sample.take(sample[roles.exposure].values > 0)
    if sample.row_count < MIN_ROW_COUNT or sample[roles.target].kind not in INPUT_KINDS:
        return Dependence()
    others = [column for column in sample.columns if column.name not in roles.non_inputs]
    inputs = [c.name for c in others if c.kind in INPUT_KINDS and c.name not in dropped]
    # A row number differs between copies.
    compared_columns = [
        roles.target,
        *roles.offset_columns.values(),
        *(name for name in inputs if ROW_NUMBER_NOTE not in sample[name].notes),
    ]
    values, fraction = (
        [sample[name].values for name in compared_columns],
        labelled_sample.sample.row_count / labelled_sample.row_count,
    )
    is_copied = has_copies(values, class_count, fraction)
    if count_repeats(hashes := hash_rows(values)):  # even a few copies would look like entities
        sample = sample.take(np.sort(np.unique(hashes, return_index=True)[1]))

    columns = {column.name: _normalize_codes(sample[column.name]) for column in others}
    model = ScreeningModel(
        _normalize_codes(sample[roles.target]), [columns[name] for name in inputs]
    )
    candidates = [column for name, column in columns.items() if name != roles.time]
    entity = None if roles.group else find_entity(model, candidates, fraction)
    has_entity = bool(entity or roles.group)
    time = None if roles.time else find_time_column(model, candidates, has_entity=has_entity)
    return Dependence(tuple(compared_columns) if is_copied else (), entity, time)


def _normalize_codes(column: Column) -> Column:
    """Number the labels by first appearance, as their codes depend on the partitioning."""
    if column.levels is None:
        return column
    codes, first = np.unique(column.values, return_index=True)
    used_codes = codes[np.argsort(first)]
    used_codes = used_codes[used_codes >= 0]
    new_codes = np.full(len(column.levels), -1)
    new_codes[used_codes] = np.arange(len(used_codes))
    levels = tuple(column.levels[code] for code in used_codes)
    return replace(column, values=recode(column.values, new_codes), levels=levels)
