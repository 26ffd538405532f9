"""The results of `estimate_risk`, `compare` and `Search`."""

from dataclasses import dataclass, replace
from typing import Any

from foldwise.metrics.interval import Interval, tabulate_intervals
from foldwise.table_formats import Document, HtmlResult

BETTER, WORSE, INCONCLUSIVE = "better", "worse", "too close to call"


@dataclass(frozen=True, kw_only=True)
class Risk(Interval, HtmlResult):
    """The cross-validated estimate of a metric on new rows, with its 95% confidence interval.

    Attributes
    ----------
    estimate : float
        The estimate, in the units of the metric.
    low : float
        Its lower confidence limit.
    high : float
        Its upper confidence limit.
    method : str
        The name of the method that gave the limits.
    exact : bool
        Whether the coverage is proven for independent rows.
    loss : str
        The name of the metric, such as "rmse" or "log_loss".
    """

    loss: str

    def __repr__(self) -> str:
        return f"{self.loss} {self.brief}: 95% interval by {self.method}"


@dataclass(frozen=True, kw_only=True)
class Difference(Interval, HtmlResult):
    """The metric of one estimator minus that of another, paired by row.

    Attributes
    ----------
    estimate : float
        The difference `first` − `second`, in the units of the metric.
    low : float
        Its lower confidence limit.
    high : float
        Its upper confidence limit.
    method : str
        The name of the method that gave the limits.
    exact : bool
        Whether the coverage is proven for independent rows.
    first : str
        The name of the estimator from whose metric the other's is subtracted.
    second : str
        The name of the other estimator.
    verdict : {"better", "worse", "too close to call"}
        How `first` compares with `second`. It is the last if the interval contains 0.
    """

    first: str
    second: str
    verdict: str

    def __repr__(self) -> str:
        return f"{self.first} against {self.second}: {self.verdict}, difference {self.brief}"


@dataclass(frozen=True)
class Comparison(HtmlResult):
    """Several estimators, cross-validated on the same folds.

    Attributes
    ----------
    risks : dict of str to Risk
        The metric of each estimator, by name.
    differences : list of Difference
        One for each pair, in the order of the estimators. The intervals have a simultaneous
        confidence level of 95%.
    best : str
        The name of the estimator with the best estimate. Its lead need not be significant.
    """

    risks: dict[str, Risk]
    differences: list[Difference]
    best: str

    def __getitem__(self, pair: tuple[str, str]) -> Difference:
        """Return the difference of two estimators, as in `comparison["a", "b"]`.

        Parameters
        ----------
        pair : tuple of (str, str)
            Their names, in either order.

        Returns
        -------
        Difference
            The metric of the first minus that of the second.

        Raises
        ------
        KeyError
            If `pair` is not two of the compared estimators.
        """
        for difference in self.differences:
            if (difference.first, difference.second) == pair:
                return difference
            if (difference.second, difference.first) == pair:
                verdict = {BETTER: WORSE, WORSE: BETTER}.get(difference.verdict, INCONCLUSIVE)
                negated = difference.scale_by(-1)
                return replace(negated, first=pair[0], second=pair[1], verdict=verdict)
        raise KeyError(pair)

    def __repr__(self) -> str:
        width = max(map(len, self.risks))
        risks = [f"  {name:{width}}  {risk.brief}" for name, risk in self.risks.items()]
        heading = f"{self.risks[self.best].loss}, with 95% intervals:"
        return "\n".join([heading, *risks, *map(str, self.differences)])

    def _build_document(self) -> Document:
        heading = f"{self.risks[self.best].loss}, with 95% intervals"
        table = tabulate_intervals("estimator", self.risks)
        return Document(heading, [table], list(map(str, self.differences)))


@dataclass(frozen=True)
class GridPointResult:
    """The result of one point of a search's grid.

    Attributes
    ----------
    params : dict of str to object
        The parameter values, by name.
    estimate : float
        The cross-validated metric, with no correction for selection bias. NaN if the fit failed.
    failure : str or None
        The error message, if the fit failed.
    """

    params: dict[str, Any]
    estimate: float
    failure: str | None = None
