"""Saving and loading a typed table."""

import json
from typing import Any

import numpy as np

from foldwise.data.column import Array, Column, ColumnFormat, ColumnType
from foldwise.data.table import Table
from foldwise.store.schemas.record import Binding, Bindings, decode, encode
from foldwise.store.schemas.table import ColumnFormatRecord, ColumnRecord, TableRecord
from foldwise.store.states import FilePath, read_state, write_state


def save_table(table: Table, path: FilePath, *, content: str) -> None:
    write_state(encode(table, TableRecord, _BINDINGS), path, content=content)


def load_table(path: FilePath, *, content: str) -> Table:
    return decode(read_state(path, content=content), TableRecord, _BINDINGS)


def _build_column(kind: str, levels: Array, **fields: Any) -> Column:
    labels = json.loads(levels.tobytes())
    return Column(kind=ColumnType(kind), levels=None if labels is None else tuple(labels), **fields)


def _extract_column(column: Column) -> dict[str, Any]:
    column = column.drop_unused_levels()
    return {
        "name": column.name,
        "kind": column.kind.value,
        "values": column.values,
        "levels": np.frombuffer(json.dumps(column.levels).encode(), np.uint8),
        "column_format": column.column_format,
        "notes": column.notes,
        "declared_order": column.declared_order,
    }


_BINDINGS: Bindings = {
    TableRecord: Binding(Table),
    ColumnRecord: Binding(_build_column, _extract_column),
    ColumnFormatRecord: Binding(ColumnFormat),
}
