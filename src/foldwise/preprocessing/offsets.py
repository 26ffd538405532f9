"""Exposures and offsets: the known part of each row's raw score."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from foldwise.data.column import DEFAULT_FORMAT, Array, Column, ColumnFormat, ColumnType
from foldwise.data.table import Table
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text
from foldwise.preprocessing.encoders import NumberEncoder
from foldwise.preprocessing.ranges import TrainingRanges, take_sample

type OffsetLike = ArrayLike | Column | None  # a value for each row, a number or a column's name
type OffsetArguments = Mapping[str, Any]  # by role: "exposure" or "offset"

# scikit-learn's metadata requests. They are on by default, as a fit without them would be wrong.
OFFSET_REQUESTS = {"exposure": True, "offset": True}


@dataclass(frozen=True, eq=False)
class OffsetInputs:
    """X with the `exposure` and `offset` arguments, for code that passes only X along."""

    X: Any
    arguments: OffsetArguments


def attach_offsets(X: Any, exposure: Any = None, offset: Any = None) -> Any:
    """Return X itself if both arguments are None."""
    given = {"exposure": exposure, "offset": offset}
    arguments = {role: value for role, value in given.items() if value is not None}
    return OffsetInputs(X, arguments) if arguments else X


def detach_offsets(X: Any) -> tuple[Any, OffsetArguments]:
    """The inverse of `attach_offsets`."""
    return (X.X, X.arguments) if isinstance(X, OffsetInputs) else (X, {})


def list_offset_columns(arguments: OffsetArguments) -> list[str]:
    return [value for value in arguments.values() if isinstance(value, str)]


@dataclass(frozen=True)
class OffsetSource:
    """One addend of the offset: the logarithm of an exposure, or an offset as it is.

    Attributes
    ----------
    role : {"exposure", "offset"}
    encoder : NumberEncoder or None
        Its column's name and format, or None if training got the values as an argument.
    ranges : TrainingRanges or None
        The distribution of its training values, for the detection of drift.
    mean_offset : float
        The training mean of its finite addends, which explanations compare a row's with.
    """

    role: str
    encoder: NumberEncoder | None = None
    ranges: TrainingRanges | None = field(default=None, compare=False, repr=False)
    mean_offset: float = 0.0

    @classmethod
    def fit(cls, role: str, argument: Any, data: Table | Array) -> Self:
        source, row_count = cls(role), data.row_count if isinstance(data, Table) else data.shape[0]
        if isinstance(argument, str):
            column = _find_column(role, argument, data)
            source = source.bind_column(column.name, column.column_format)
        values = source.read_values(argument, data, row_count)[:, None]
        extremes = values.min(axis=0), values.max(axis=0)
        ranges = TrainingRanges.from_sample(row_count, *extremes, take_sample(values))
        offsets = source.convert_to_offset(values)
        mean_offset = offsets[np.isfinite(offsets)].mean() if values.any() else 0.0
        return replace(source, ranges=ranges, mean_offset=float(mean_offset))

    def bind_column(self, name: str, column_format: ColumnFormat = DEFAULT_FORMAT) -> Self:
        """Return a copy that reads its values from the column `name`."""
        encoder = NumberEncoder(name, ColumnType.number, ("value",), (1,), 0, column_format)
        return replace(self, encoder=encoder)

    @property
    def name(self) -> str:
        """The name of its input in an export."""
        return self.encoder.name if self.encoder else self.role

    def convert_to_offset(self, values: Array) -> Array:
        """An exposure of 0 gives −inf, and so a mean of 0."""
        with np.errstate(divide="ignore"):
            return np.log(values) if self.role == "exposure" else values

    def read_values(self, argument: Any, data: Table | Array, row_count: int) -> Array:
        """Return the (rows,) values of `argument` or, if that is None, of the training column."""
        if argument is None and self.encoder:
            argument = self.encoder.name
        if argument is None:
            rate_hint = ", or exposure=1 for a rate" if self.role == "exposure" else ""
            raise FoldwiseError(
                f"The model was fitted with an {self.role}, so it needs one for each new row. "
                f"Pass {self.role}={rate_hint}."
            )
        if isinstance(argument, str):
            argument = _find_column(self.role, argument, data)
        return validate_offset_values(self.role, argument, row_count)


def compute_offset(
    sources: tuple[OffsetSource, ...],
    arguments: OffsetArguments,
    data: Table | Array,
    row_count: int,
) -> Array | None:
    """Return the (rows,) sum of the `sources`, or None if there is none."""
    if unexpected := sorted(arguments.keys() - {source.role for source in sources}):
        raise FoldwiseError(
            f"The model was fitted without an {unexpected[0]}. Pass {unexpected[0]}= to fit too."
        )
    addends = [
        source.convert_to_offset(source.read_values(arguments.get(source.role), data, row_count))
        for source in sources
    ]
    return np.sum(addends, axis=0) if addends else None


def validate_offset_values(
    role: str, argument: Any, row_count: int, row_indices: Array | None = None
) -> Array:
    """Return (rows,) finite values, which for an exposure are non-negative.

    `row_indices` gives the rows' indices in the user's table, if they are not 0, 1, 2, ...
    """
    name = f"The {role} {quote_text(argument.name)}" if isinstance(argument, Column) else role
    if isinstance(argument, Column):
        if argument.levels is not None or argument.kind is ColumnType.date:
            raise FoldwiseError(f"{name} must hold numbers. `foldwise inspect` shows its type.")
        argument = argument.values
    try:
        if (values := np.asarray(argument)).dtype.kind in "mM":
            values = values / np.timedelta64(1, "s")  # as in a column; a date raises TypeError
        else:
            values = np.asarray(argument, np.float64)
    except (TypeError, ValueError):
        raise FoldwiseError(f"{name} must hold numbers.") from None
    if values.shape not in ((), (row_count,)):
        raise FoldwiseError(
            f"{name} has shape {values.shape}, but X has {row_count:,} rows. Pass one per row."
        )
    values = np.broadcast_to(values, row_count)
    if (is_invalid := ~np.isfinite(values) | ((values < 0) & (role == "exposure"))).any():
        value, row = values[is_invalid][0], is_invalid.argmax()
        raise FoldwiseError(
            f"{name} is {'missing' if np.isnan(value) else f'{value:g}'} in row "
            f"{1 + (row if row_indices is None else row_indices[row]):,}. Give each row a finite "
            f"{role}{' from 0 up' if role == 'exposure' else ''}."
        )
    return values


def _find_column(role: str, name: str, data: Table | Array) -> Column:
    if not (isinstance(data, Table) and name in data):
        raise FoldwiseError(
            f"The {role} is the column {quote_text(name)}, which these rows lack. Add it or, in "
            f"Python, pass its values as {role}=."
        )
    return data[name]
