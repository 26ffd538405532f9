"""The results that describe the terms of a fitted additive model."""

from dataclasses import dataclass
from typing import Any

from foldwise.data.column import Array
from foldwise.formatting import escape_text
from foldwise.table_formats import Document, PrintableTable, format_table


@dataclass(frozen=True, eq=False)
class TermStatistics:
    """What a fit records of one term, beside its coefficients."""

    grids: tuple[Array, ...]  # for each axis: ascending values, or level codes
    frequencies: tuple[Array, ...]  # the fraction of training rows nearest to each grid point
    standard_errors: Array | None  # (outputs, points), of a main effect
    degrees_of_freedom: float
    standard_deviation: float
    p_value: float | None = None


@dataclass(frozen=True, eq=False)
class TermEffect:
    """One term's contribution to the raw score, on a grid of its features' values.

    Attributes
    ----------
    names : tuple of str
        The feature of a main effect, or the two features of an interaction.
    grids : tuple of ndarray
        For each feature, ascending numbers across its training range, or the labels of its levels.
    frequencies : tuple of ndarray
        For each feature, the fraction of the training rows that is nearest to each grid point.
    values : ndarray of shape (n_outputs, n_points) or (n_outputs, n_points, n_second_points)
        The effect, on the scale of the link. A main effect has mean 0 over the training rows.
    low : ndarray of shape (n_outputs, n_points), or None
        The lower limit of a main effect's pointwise band. An interaction has none.
    high : ndarray of shape (n_outputs, n_points), or None
        The upper limit.
    output_names : tuple of str
        The class that each output favors, or for regression its index if there are several.
    unit : str
        The scale of `values`, such as "log odds".
    standard_deviation : float
        That of the effect over the training rows, as a root mean square over the outputs.
    degrees_of_freedom : float
        The effective number of coefficients: near 0 for no effect, and near 1 for a straight line.
    p_value : float or None
        Of an approximate test that the effect is zero, where `AdditiveSummary.notes` allows one.
    """

    names: tuple[str, ...]
    grids: tuple[Array, ...]
    frequencies: tuple[Array, ...]
    values: Array
    low: Array | None
    high: Array | None
    output_names: tuple[str, ...]
    unit: str
    standard_deviation: float
    degrees_of_freedom: float
    p_value: float | None

    @property
    def name(self) -> str:
        """The names, joined by " × "."""
        return " × ".join(self.names)

    def __repr__(self) -> str:
        return (
            f"Effect of {escape_text(self.name)}: from {self.values.min():.3g} to "
            f"{self.values.max():.3g} ({self.unit}), {self.degrees_of_freedom:.1f} degrees of "
            "freedom"
        )


@dataclass(frozen=True, eq=False, repr=False)
class AdditiveSummary(PrintableTable):
    """The table of an additive model's terms, in descending order of standard deviation.

    Attributes
    ----------
    terms : tuple of str
        The name of each term.
    standard_deviations : ndarray of shape (n_terms,)
        That of each effect over the training rows, on the scale of the link.
    degrees_of_freedom : ndarray of shape (n_terms,)
        The effective number of coefficients of each term.
    p_values : ndarray of shape (n_terms,)
        Of approximate tests that an effect is zero, and NaN where no test is valid.
    notes : tuple of str
        What the tests and bands assume, or why there are no tests.
    """

    terms: tuple[str, ...]
    standard_deviations: Array
    degrees_of_freedom: Array
    p_values: Array
    notes: tuple[str, ...]

    def _build_csv_columns(self) -> dict[str, Any]:
        return {
            "term": self.terms,
            "sd_of_effect": self.standard_deviations,
            "effective_df": self.degrees_of_freedom,
            "p_value": self.p_values,
        }

    def _build_document(self) -> Document:
        columns = self._build_csv_columns() | {"effective_df": self.degrees_of_freedom.round(1)}
        return Document("Terms of an additive model", [format_table(columns, 1)], list(self.notes))
