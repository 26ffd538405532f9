"""The results of the diagnostics that refit an estimator."""

from dataclasses import dataclass, field

from foldwise.formatting import escape_text
from foldwise.metrics.interval import Interval, tabulate_intervals
from foldwise.table_formats import Document, HtmlResult, format_table


@dataclass(frozen=True)
class RiskCurve(HtmlResult):
    """A metric at each value of a parameter. A list that was not measured is empty.

    Attributes
    ----------
    setting : str
        The parameter's name, or "rows" for a learning curve.
    loss : str
        The metric's name.
    values : list of float
        The parameter's values. The other lists have one element for each.
    training : list of float
        The metric on the training rows.
    validation : list of float
        The cross-validated metric.
    low : list of float
        The lower bounds of the 95% intervals of `validation`.
    high : list of float
        Their upper bounds.
    chosen : float or None
        The selected value. It is None for a learning curve.
    reading : str
        A one-sentence interpretation.
    """

    setting: str
    loss: str
    values: list[float]
    training: list[float]
    validation: list[float]
    low: list[float] = field(default_factory=list)
    high: list[float] = field(default_factory=list)
    chosen: float | None = None
    reading: str = ""

    def _list_columns(self) -> dict[str, list[float]]:
        columns = {self.setting: self.values, "training": self.training}
        columns |= {"validation": self.validation, "low": self.low, "high": self.high}
        return {name: values for name, values in columns.items() if values}

    def _build_document(self) -> Document:
        table = format_table(self._list_columns(), 0)
        return Document(f"{self.loss} over {self.setting}", [table], [self.reading])

    def __repr__(self) -> str:
        columns = self._list_columns()
        rows = ["".join(f"{x:>12.5g}" for x in row) for row in zip(*columns.values(), strict=True)]
        header = "".join(f" {name:>11}" for name in columns)
        return "\n".join([f"{self.loss} over {self.setting}:", header, *rows, self.reading])


@dataclass(frozen=True)
class BiasVariance(HtmlResult):
    """The decomposition error = bias + variance + noise.

    Attributes
    ----------
    loss : str
        "mse" for regression, or "brier" for classification.
    error : float
        The held-out loss, averaged over the fits.
    bias : float
        The squared bias. It includes the noise if `noise` is None.
    variance : float
        The variance of the predictions over the fits.
    noise : float or None
        The irreducible error. It is None unless the noiseless target was passed as `truth`.
    resamples : int
        The number of fits per fold.
    """

    loss: str
    error: float
    bias: float
    variance: float
    noise: float | None
    resamples: int

    def __repr__(self) -> str:
        bias = f"bias² and noise {self.bias:.4g}"
        if self.noise is not None:
            bias = f"bias² {self.bias:.4g} + noise {self.noise:.4g}"
        return f"{self.loss} {self.error:.4g} = variance {self.variance:.4g} + {bias}"


@dataclass(frozen=True)
class Importance(HtmlResult):
    """The permutation importance of each column.

    Attributes
    ----------
    loss : str
        The metric's name.
    columns : list of str
        The column names, in decreasing order of importance.
    rises : list of Interval
        For each column, how much the held-out metric worsens when it is permuted.
    """

    loss: str
    columns: list[str]
    rises: list[Interval]

    def __repr__(self) -> str:
        names = list(map(escape_text, self.columns))
        width, pairs = max(map(len, names)), zip(names, self.rises, strict=True)
        lines = [f"  {name:{width}}  {importance.brief}" for name, importance in pairs]
        return "\n".join([f"Permutation importance, in {self.loss}:", *lines])

    def _build_document(self) -> Document:
        table = tabulate_intervals("column", dict(zip(self.columns, self.rises, strict=True)))
        return Document(f"Permutation importance, in {self.loss}", [table], [])
