"""Conversion of Python dicts, as JSON and callers supply them, to raw columns."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from foldwise.data.column import Array
from foldwise.data.readers.raw_table import check_column_count


def transpose_records(records: Sequence[Mapping[Any, Any]]) -> Iterator[tuple[str, Array]]:
    """Yield each column's name and cells. A nested record gives columns such as address.city."""
    keys = dict.fromkeys(chain.from_iterable(records))
    check_column_count(len(keys))
    for key in keys:
        cells = [record.get(key) for record in records]
        if set(map(type, cells)) - {type(None)} == {dict}:
            members = transpose_records([cell or {} for cell in cells])
            yield from ((f"{key}.{name}", values) for name, values in members)
        else:
            yield str(key), np.fromiter(cells, object, len(cells))
