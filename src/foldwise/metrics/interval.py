"""An estimate with its confidence interval."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from foldwise.table_formats import TextTable, format_table

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

DELTA = 0.05  # one minus the confidence level


@dataclass(frozen=True)
class Interval:
    """A point estimate with its confidence interval, by default at the 95% level.

    Attributes
    ----------
    estimate : float
        The point estimate.
    low : float
        The lower confidence limit.
    high : float
        The upper confidence limit. It is infinite if the rows do not bound that side.
    method : str
        The name of the method that gave the limits.
    exact : bool
        Whether the coverage is proven for independent rows. Otherwise it is approximate.
    """

    estimate: float
    low: float
    high: float
    method: str
    exact: bool = False

    @property
    def brief(self) -> str:
        """The text "estimate (low to high)", to four significant digits."""
        return f"{self.estimate:.4g} ({self.low:.4g} to {self.high:.4g})"

    def scale_by(self, factor: float) -> Self:
        """Return the interval of the quantity multiplied by `factor`.

        Parameters
        ----------
        factor : float
            The multiplier. A negative one swaps the limits.

        Returns
        -------
        Interval
            A copy with `estimate`, `low` and `high` scaled.
        """
        low, high = sorted([factor * self.low, factor * self.high])
        return replace(self, estimate=factor * self.estimate, low=low, high=high)


def tabulate_intervals(label: str, intervals: Mapping[str, Interval]) -> TextTable:
    """Return one row for each interval, with the names under the header `label`."""
    limits = {
        name: [getattr(i, name) for i in intervals.values()] for name in ("estimate", "low", "high")
    }
    return format_table({label: list(intervals)} | limits, 1)
