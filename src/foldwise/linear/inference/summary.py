"""The coefficient table of an unpenalized fit."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from foldwise.formatting import quote_text
from foldwise.linear.inference.notes import list_notes
from foldwise.linear.inference.term_tests import TermTest
from foldwise.table_formats import Document, PrintableTable, format_table

type ErrorType = Literal["classical", "robust", "clustered"]
type Weighting = Literal["relative", "frequency", "exposure"]


@dataclass(frozen=True)
class Imputation:
    """The replacement of a term's missing values in training.

    Attributes
    ----------
    value : float
        The unweighted mean of the term's other values.
    fraction : float
        The fraction of the rows passed to `fit` in which it was missing.
    """

    value: float
    fraction: float


@dataclass(frozen=True, repr=False)
class Summary(PrintableTable):
    """Estimates, standard errors and goodness of fit, as returned by a linear model's `summary`.

    It prints as a table in a terminal and in a notebook. Coefficient arrays have shape (n_terms,)
    or, with a matrix `y` or more than two classes, (n_equations, n_terms). An aliased term has NaN
    in each of them. A reference level has no term.

    Attributes
    ----------
    model : str
        The type of fit, such as "Least squares".
    terms : list of str
        The term names, starting with "intercept" if there is one.
    equations : list
        The indices of the targets, or the classes that are compared with `reference_class`.
    estimates : ndarray of shape (n_terms,) or (n_equations, n_terms)
        The coefficients, in the units of X.
    std_errors : ndarray of shape (n_terms,) or (n_equations, n_terms)
        Their standard errors.
    errors : {"classical", "robust", "clustered"}
        The type of the standard errors.
    level : float
        The confidence level of `low` and `high`.
    degrees_of_freedom : float
        Those of Student's t distribution, or infinity for the normal distribution.
    aliased : list of str
        The terms that are constant, or linear combinations of earlier terms.
    reference_levels : dict of str to str
        The omitted level of each categorical column.
    reference_class : class label or None
        The denominator of the odds. None for regression.
    rows : float
        The number of rows of positive weight or, with frequency weights, the total weight.
    parameters : int
        The number of estimated coefficients; for regression, per target. An estimated θ counts.
    log_likelihood : float or ndarray of shape (n_targets,)
        The maximized log likelihood.
    sigma2 : float, ndarray of shape (n_targets,) or None
        The mean squared residual, which is the maximum likelihood estimate of the noise variance.
        None unless the fit is least squares.
    r_squared : float, ndarray of shape (n_targets,) or None
        The coefficient of determination. None unless the fit is least squares.
    weighting : {"relative", "frequency", "exposure"} or None
        How the weights were interpreted. None if all are 0 or 1.
    imputed : dict of str to Imputation
        The imputation of each term that had missing values.
    term_tests : dict of str to TermTest
        The Wald test of each whole term, such as a category, a spline or an interaction.
    deviance : float, ndarray of shape (n_targets,) or None
        The weighted sum of the unit deviances. It and the next three require the log link.
    null_deviance : float, ndarray of shape (n_targets,) or None
        That of the model with only an intercept and the offset.
    dispersion : float, ndarray of shape (n_targets,) or None
        Pearson's χ², divided by the residual degrees of freedom.
    scale : float, ndarray of shape (n_targets,) or None
        The dispersion that multiplies the classical covariance. None for other errors.
    overdispersion_p_value : float, ndarray of shape (n_targets,) or None
        For the Poisson family, that of the test that the variance is no larger than the mean.
    theta : float or None
        The negative binomial's θ.
    power : float or None
        The Tweedie variance power.
    infinite : list of str
        The terms with no finite estimate. Their `estimates` are ±∞, or NaN if not even the sign is
        determined.
    source : list of str
        In a study's summary, the notes on which model and which rows these are.

    Examples
    --------
    >>> import foldwise as fw
    >>> summary = fw.LinearRegressor(alpha=0).fit([[0], [1], [2], [3]], [1, 3, 4, 8]).summary()
    >>> summary.terms, summary.estimates.round(2).tolist(), summary.std_errors.round(2).tolist()
    (['intercept', 'x0'], [0.7, 2.2], [0.79, 0.42])
    """

    model: str
    terms: list[str]
    equations: list[Hashable]
    estimates: NDArray[np.float64]
    std_errors: NDArray[np.float64]
    errors: ErrorType
    level: float
    degrees_of_freedom: float
    aliased: list[str]
    reference_levels: dict[str, str]
    reference_class: Hashable | None
    rows: float
    parameters: int
    log_likelihood: float | NDArray[np.float64]
    sigma2: float | NDArray[np.float64] | None = None
    r_squared: float | NDArray[np.float64] | None = None
    weighting: Weighting | None = None
    imputed: dict[str, Imputation] = field(default_factory=dict)
    term_tests: dict[str, TermTest] = field(default_factory=dict)
    deviance: float | NDArray[np.float64] | None = None
    null_deviance: float | NDArray[np.float64] | None = None
    dispersion: float | NDArray[np.float64] | None = None
    scale: float | NDArray[np.float64] | None = None
    overdispersion_p_value: float | NDArray[np.float64] | None = None
    theta: float | None = None
    power: float | None = None
    infinite: list[str] = field(default_factory=list)
    source: list[str] = field(default_factory=list)

    @property
    def statistics(self) -> NDArray[np.float64]:
        """estimates / std_errors: t statistics for least squares, and otherwise z."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.estimates / self.std_errors

    @property
    def p_values(self) -> NDArray[np.float64]:
        """The two-sided p-values for a coefficient of zero, shaped like `estimates`."""
        df, lower_tail = self.degrees_of_freedom, -abs(self.statistics)
        return 2 * (ndtr(lower_tail) if df == np.inf else stdtr(df, lower_tail))

    @property
    def low(self) -> NDArray[np.float64]:
        """The lower bounds of the Wald intervals at `level`, shaped like `estimates`."""
        return self.estimates - self._margins

    @property
    def high(self) -> NDArray[np.float64]:
        """The upper bounds of the Wald intervals at `level`, shaped like `estimates`."""
        return self.estimates + self._margins

    @property
    def odds_ratios(self) -> NDArray[np.float64] | None:
        """exp(estimates), whose intervals are exp(low) to exp(high). None for regression."""
        return None if self.reference_class is None else _exponentiate(self.estimates)

    @property
    def rate_ratios(self) -> NDArray[np.float64] | None:
        """exp(estimates), each term's factor on the mean. None without the log link."""
        return None if self.deviance is None else _exponentiate(self.estimates)

    @property
    def residual_sd(self) -> float | NDArray[np.float64] | None:
        """√(sum of squared residuals / (rows − parameters)), for least squares."""
        if self.sigma2 is None:
            return None
        residual_df = self.rows - self.parameters
        return np.sqrt(self.sigma2 * (self.rows / residual_df if residual_df > 0 else np.nan))

    @property
    def aic(self) -> float | NDArray[np.float64]:
        """Akaike's information criterion, 2·parameters − 2·log_likelihood."""
        return 2 * self.parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float | NDArray[np.float64]:
        """The Bayesian information criterion, log(rows)·parameters − 2·log_likelihood."""
        return np.log(self.rows) * self.parameters - 2 * self.log_likelihood

    def to_frame(self, backend: Literal["pandas", "polars", "pyarrow"] = "pandas") -> Any:
        """Return the table as a data frame.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, default="pandas"
            The library of the result.

        Returns
        -------
        pandas.DataFrame, polars.DataFrame or pyarrow.Table
            One row per equation and term.
        """
        import narwhals  # slow to import, and a fit on a file does not need it

        return narwhals.from_dict(self._build_columns(), backend=backend).to_native()

    @property
    def notes(self) -> list[str]:
        """The lines under the printed table: the fit's statistics, and how to read it."""
        return list_notes(self)

    @property
    def _margins(self) -> NDArray[np.float64]:
        df, quantile = self.degrees_of_freedom, (1 + self.level) / 2
        return (ndtri(quantile) if df == np.inf else stdtrit(df, quantile)) * self.std_errors

    def _build_columns(self) -> dict[str, Any]:
        is_regression, columns = self.reference_class is None, dict[str, Any]()
        if self.estimates.ndim == 2:
            key = "target" if is_regression else "class"
            columns[key] = [equation for equation in self.equations for _ in self.terms]
        columns["term"] = self.terms * len(self.equations)
        numbers = {
            "estimate": self.estimates,
            "std_error": self.std_errors,
            "z" if self.sigma2 is None else "t": self.statistics,
            "p_value": self.p_values,
            "low": self.low,
            "high": self.high,
        }
        if self.sigma2 is None:
            prefix = "rate" if is_regression else "odds"
            logarithms = {"ratio": self.estimates, "low": self.low, "high": self.high}
            numbers |= {f"{prefix}_{k}": _exponentiate(values) for k, values in logarithms.items()}
        return columns | {name: values.ravel() for name, values in numbers.items()}

    def _build_csv_columns(self) -> dict[str, Any]:
        """Each row repeats its term's test, so that the file is one table."""
        columns = self._build_columns()
        tests = {
            coefficient: (name, test)
            for name, test in self.term_tests.items()
            for coefficient in test.coefficients
        }
        rows = [
            self._list_test_cells(*tests[term], index) if term in tests else [""] * 4
            for index in range(len(self.equations))
            for term in self.terms
        ]
        names = ["whole_term", *(f"term_{name}" for name in self._list_test_columns())]
        columns |= dict(zip(names, zip(*rows, strict=True), strict=False))
        model = ". ".join([self._format_heading(), *self.source[:1]])
        constants = {"errors": self.errors, "model": model}
        return columns | {name: [value] * len(rows) for name, value in constants.items()}

    def _list_test_columns(self) -> list[str]:
        return ["df", "chi2" if self.sigma2 is None else "F", "p_value"]

    def _list_test_cells(self, name: str, test: TermTest, equation: int) -> list[Any]:
        values = np.array([test.statistic, test.p_value])
        return [
            name,
            test.degrees_of_freedom,
            *(values[:, equation] if values.ndim > 1 else values),
        ]

    def _build_document(self) -> Document:
        columns = self._build_columns()
        if self.sigma2 is None:  # to fit a terminal, the interval is on one scale only
            del columns["low"], columns["high"]
        tables = [format_table(columns, self.estimates.ndim)]
        targets = ["target"] * ("target" in columns)
        rows = [
            [*[index] * len(targets), *self._list_test_cells(name, test, index)]
            for index in range(len(self.equations) if targets else 1)
            for name, test in self.term_tests.items()
            if test.degrees_of_freedom > 1
        ]
        if rows:
            names = [*targets, "whole_term", *self._list_test_columns()]
            columns = dict(zip(names, zip(*rows, strict=True), strict=True))
            tables.append(format_table(columns, 1 + len(targets)))
        return Document(self._format_heading(), tables, self.notes)

    def _format_heading(self) -> str:
        heading = f"{self.model} on {self.rows:,.10g} rows"
        if self.reference_class is not None:
            subject = quote_text(self.equations[0]) if self.estimates.ndim == 1 else "each class"
            heading += f": log odds of {subject} against {quote_text(self.reference_class)}"
        return heading


def _exponentiate(values: NDArray[np.float64]) -> NDArray[np.float64]:
    with np.errstate(over="ignore"):
        return np.exp(values)
