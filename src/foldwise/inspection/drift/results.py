"""The result of `detect_drift`."""

from dataclasses import dataclass, fields
from typing import Any

from foldwise.formatting import escape_text, format_count, quote_text
from foldwise.table_formats import Document, PrintableTable, TextTable


@dataclass(frozen=True)
class ColumnDrift:
    """How one column of the new rows differs from the training rows.

    Attributes
    ----------
    column : str
        Its name.
    statistic : float
        From 0 to 1: the largest change in the fraction of rows that are missing, at a level, or on
        one side of a value. The last is the Kolmogorov-Smirnov distance at the stored quantiles.
    p_value : float
        Of the hypothesis that nothing changed, corrected for the number of columns.
    drifted : bool
        Whether `p_value` is under 0.025, or the column's unit has changed.
    cause : str or None
        What changed, if the column drifted or stops `predict`.
    stops_predict : bool
        Whether `predict` refuses these rows, for a changed unit or a renamed level.
    prediction_shift : float or None
        If the column drifted or its dates moved on: the mean prediction or probability, minus what
        it would be if this column alone had its training distribution.
    shifted_class : str or None
        The class of that probability: the positive one, or the one whose probability moves most.
    """

    column: str
    statistic: float
    p_value: float
    drifted: bool
    cause: str | None = None
    stops_predict: bool = False
    prediction_shift: float | None = None
    shifted_class: str | None = None

    def format_shift(self) -> str:
        if self.prediction_shift is None:
            return ""
        if self.shifted_class is not None:
            return f"{100 * self.prediction_shift:+.1f} points of {quote_text(self.shifted_class)}"
        return f"{self.prediction_shift:{'+,.0f' if abs(self.prediction_shift) >= 100 else '+.3g'}}"


@dataclass(frozen=True, repr=False)
class Drift(PrintableTable):
    """The comparison of new rows with a model's training rows, column by column.

    Attributes
    ----------
    rows : int
        The number of new rows.
    columns : list of ColumnDrift
        One for each input, exposure and offset, in the order of the training table.
    notes : list of str
        On dates that moved on, extreme values, and what could not be compared.
    """

    rows: int
    columns: list[ColumnDrift]
    notes: list[str]

    @property
    def drifted_columns(self) -> list[str]:
        """The names of the columns that drifted, by descending statistic."""
        return [column.column for column in self.list_drifted()]

    @property
    def statistics(self) -> dict[str, float]:
        """The `ColumnDrift.statistic` of every column, by name."""
        return {column.column: column.statistic for column in self.columns}

    def list_drifted(self) -> list[ColumnDrift]:
        drifted = (column for column in self.columns if column.drifted)
        return sorted(drifted, key=lambda column: -column.statistic)

    def describe_outcome(self) -> str:
        if not self.columns:
            return "Drift was not measured."
        count, total = len(self.drifted_columns), format_count(len(self.columns), "column")
        return f"{count or 'None'} of {total} drifted, in {format_count(self.rows, 'row')}."

    def _build_document(self) -> Document:
        drifted = self.list_drifted()
        cells = [[escape_text(c.column), f"{c.statistic:.3f}", c.format_shift()] for c in drifted]
        table = TextTable([["drifted column", "statistic", "shift of mean prediction"], *cells], 1)
        causes = [column.cause for column in drifted if column.cause]
        return Document(self.describe_outcome(), [table] if cells else [], causes + self.notes)

    def _build_csv_columns(self) -> dict[str, Any]:
        names = [field.name for field in fields(ColumnDrift)]
        columns = {name: [getattr(column, name) for column in self.columns] for name in names}
        return {name: ["" if v is None else v for v in values] for name, values in columns.items()}
