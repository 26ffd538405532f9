"""How a table of new rows is read for a model, with the target and the other roles it may have."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from foldwise.data.column import DEFAULT_FORMAT, Column, ColumnType, recode
from foldwise.data.inference.options import ColumnSchema, ExpectedColumn
from foldwise.data.partitioned_table import PartitionedTable
from foldwise.data.table import NameIndex, Table
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_list, quote_text
from foldwise.preprocessing.encoders import CategoryEncoder, NumberEncoder
from foldwise.study.splitting.roles import Roles


@dataclass(frozen=True)
class EvaluationSchema:
    """It is a `like` for the readers."""

    required_encoders: Mapping[str, ExpectedColumn]


def replace_metadata(model: Any, **changes: Any) -> Any:
    model = copy(model)
    model.metadata_ = replace(model.metadata_, **changes)
    return model


def build_schema(model: Any) -> EvaluationSchema:
    """Add the target and the weight to the model's inputs. A table need not have those two."""
    metadata, columns = model.metadata_, dict(model.encoding_.required_encoders)
    if metadata.target is not None:
        if metadata.target in columns:
            raise FoldwiseError(
                f"{quote_text(metadata.target)} is an input of the model, so it cannot be the "
                "target. Name another column."
            )
        columns[metadata.target] = build_target_schema(model)
    if metadata.weight is not None:
        columns[metadata.weight] = ColumnSchema(ColumnType.number)
    return EvaluationSchema(columns)


def build_target_schema(model: Any) -> ColumnSchema:
    column_format = model.metadata_.target_format or DEFAULT_FORMAT
    if hasattr(model, "classes_") and model.classes_.dtype.kind not in "iuf":
        return ColumnSchema(ColumnType.category, column_format, model.list_class_labels())
    return ColumnSchema(ColumnType.number, column_format)


def find_roles(model: Any, table: Table) -> tuple[Roles, list[str]]:
    """Return the model's roles that `table` has, in its spelling, and notes on the others."""
    metadata, notes = model.metadata_, []

    def find_columns(names: list[str], role: str, consequence: str) -> list[str]:
        if absent := [quote_text(n) for n in names if n not in table or table[n].is_empty]:
            notes.append(f"These rows lack the {role} {format_list(absent)}, so {consequence}.")
        return [] if absent else [table[name].name for name in names]

    def find_column(name: str | None, role: str, consequence: str) -> str | None:
        return next(iter(find_columns([] if name is None else [name], role, consequence)), None)

    independence = "the intervals treat them as independent"
    offsets: dict[str, Any] = {s.role: s.name for s in model.encoding_.offset_sources}
    roles = Roles(
        metadata.target or "",
        time=find_column(metadata.time, "time", independence),
        weight=find_column(metadata.weight, "weight", "they count equally, unlike the study's"),
        group_columns=tuple(find_columns(list(metadata.group_keys), "group", independence)),
        is_detected=True,  # which accepts a missing time
        **offsets,
    )
    names = {role: table[name].name for role, name in roles.by_role.items() if name in table}
    return replace(roles, **names), notes  # type: ignore[arg-type]


def match_training_values(model: Any, table: PartitionedTable, by: list[str]) -> PartitionedTable:
    """Give the target its training unit or spelling, and the inputs in `by` their spelling."""
    metadata, inputs = model.metadata_, model.encoding_.category_encoders
    by_index = NameIndex(by)
    encoders = [encoder for encoder in inputs if by_index.find(encoder.name) is not None]
    if metadata.target is not None and metadata.target in table.sample:
        schema = build_target_schema(model)
        if labels := tuple(schema.labels):
            encoders.append(
                CategoryEncoder(metadata.target, labels, (), False, (1,) * len(labels), 0)
            )
        elif metadata.target_format is not None:
            encoders.append(
                NumberEncoder(
                    metadata.target, schema.kind, ("value",), (np.nan,), 0, schema.column_format
                )
            )
    return table.map_tables(partial(_match_columns, encoders))


def _match_columns(encoders: list[NumberEncoder | CategoryEncoder], table: Table) -> Table:
    for encoder in encoders:
        column = table[encoder.name]
        if isinstance(encoder, NumberEncoder):
            encoder.encode(column, values := np.empty((1, len(column))))
            table = table.replace_column(replace(column, values=values[0], levels=None))
        elif encoder.kind is ColumnType.category:
            table = table.replace_column(_respell_labels(column.as_labels(), encoder))
    return table


def _respell_labels(column: Column, encoder: CategoryEncoder) -> Column:
    known = dict(enumerate(encoder.frequent_labels))
    labels = [known.get(encoder.get_code(label), label) for label in column.levels or ()]
    codes = {label: code for code, label in enumerate(dict.fromkeys(labels))}
    values = recode(column.values, [codes[label] for label in labels])
    return replace(column, values=values, levels=tuple(codes))
