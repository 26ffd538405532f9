"""One new row as a dict, as a service receives it. Most of its cells need no parsing."""

from typing import Any

import numpy as np

from foldwise.data.column import Column, ColumnType
from foldwise.data.readers.read import read_table
from foldwise.data.table import Table
from foldwise.preprocessing.preprocessor import Encoder, Preprocessor

_MAX_EXACT_INTEGER = 2**53


def read_single_row(X: Any, like: Preprocessor) -> Table | None:
    """Return the table of a dict of cells, or of a list of one, or else None.

    Only the cells that are not plain numbers or training labels go through `read_table`.
    """
    record = X[0] if type(X) is list and len(X) == 1 else X
    if type(record) is not dict:
        return None
    columns = {
        name: column
        for name, encoder in like.required_encoders.items()
        if (column := _wrap_typed_cell(record.get(name), encoder)) is not None
    }
    if not columns:  # it may be a dict of columns
        return None
    if len(columns) == len(like.required_encoders):
        return Table(tuple(columns.values()), 1)
    others = read_table([{k: v for k, v in record.items() if k not in columns}], like=like)
    return Table((*columns.values(), *others.columns), 1)


def _wrap_typed_cell(cell: object, encoder: Encoder) -> Column | None:
    if encoder.kind is ColumnType.category:
        if type(cell) is str and cell in encoder.labels:
            return Column(encoder.name, encoder.kind, np.zeros(1, np.int32), (cell,))
    elif (
        encoder.kind is ColumnType.number
        and (type(cell) is float or type(cell) is int)
        and abs(cell) < _MAX_EXACT_INTEGER
        and not encoder.column_format.na_values
    ):
        return Column(encoder.name, encoder.kind, np.array([cell], np.float64))
    return None
