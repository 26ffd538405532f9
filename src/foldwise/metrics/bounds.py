"""Hoeffding's inequality and the Clopper-Pearson interval, which `foldwise.bounds` exports."""

import math

import scipy

from foldwise.errors import FoldwiseError
from foldwise.metrics.interval import DELTA, Interval


def hoeffding(rows: float, models: int = 1, delta: float = DELTA) -> float:
    """Return Hoeffding's margin ε = √(ln(2M/δ) / 2N) for a loss in [0, 1].

    With probability at least 1 − δ, |true risk − measured risk| ≤ ε for each of M models that were
    fixed before the rows were drawn.

    Parameters
    ----------
    rows : float
        The number N of independent rows. It may be an effective number that is not an integer.
    models : int, default=1
        The number M of models.
    delta : float, default=0.05
        The probability δ that the bound fails, in (0, 1).

    Returns
    -------
    float
        The margin ε, in the units of the loss.

    Raises
    ------
    FoldwiseError
        If a parameter is out of range.

    Examples
    --------
    >>> import foldwise as fw
    >>> round(fw.bounds.hoeffding(1000), 4)
    0.0429
    """
    _check_rows_and_delta(rows, delta)
    if not models >= 1:
        raise FoldwiseError(f"models must be at least 1, but is {models}.")
    return math.sqrt(math.log(2 * models / delta) / (2 * rows))


def rows_needed(margin: float, models: int = 1, delta: float = DELTA) -> int:
    """Return the smallest number of rows for which `hoeffding` is at most `margin`.

    Parameters
    ----------
    margin : float
        The margin ε, in (0, 1].
    models : int, default=1
        The number M of models.
    delta : float, default=0.05
        The probability δ that the bound fails, in (0, 1).

    Returns
    -------
    int
        ⌈ln(2M/δ) / 2ε²⌉.

    Raises
    ------
    FoldwiseError
        If a parameter is out of range.

    Examples
    --------
    >>> import foldwise as fw
    >>> fw.bounds.rows_needed(0.05)
    738
    """
    if not 0 < margin <= 1:
        raise FoldwiseError(f"margin must be in (0, 1], such as 0.02, but is {margin}.")
    return math.ceil((hoeffding(1, models, delta) / margin) ** 2)


def clopper_pearson(events: float, rows: float, delta: float = DELTA) -> Interval:
    """Return the exact confidence interval of a binomial proportion.

    It contains each proportion under which a count as extreme as `events` has a probability of at
    least δ/2.

    Parameters
    ----------
    events : float
        The number of rows with the event, from 0 to `rows`.
    rows : float
        The number of independent rows.
    delta : float, default=0.05
        One minus the confidence level, in (0, 1).

    Returns
    -------
    Interval
        The estimate `events / rows` and its limits, with `exact=True`.

    Raises
    ------
    FoldwiseError
        If a parameter is out of range.

    Examples
    --------
    >>> import foldwise as fw
    >>> fw.bounds.clopper_pearson(3, 20).brief
    '0.15 (0.03207 to 0.3789)'
    """
    _check_rows_and_delta(rows, delta)
    if not 0 <= events <= rows:
        raise FoldwiseError(f"events must be from 0 to rows={rows}, but is {events}.")
    low = scipy.special.betaincinv(events, rows - events + 1, delta / 2) if events > 0 else 0
    high = (
        scipy.special.betaincinv(events + 1, rows - events, 1 - delta / 2) if events < rows else 1
    )
    return Interval(events / rows, float(low), float(high), "Clopper-Pearson", exact=True)


def _check_rows_and_delta(rows: float, delta: float) -> None:
    if not 0 < rows < math.inf:
        raise FoldwiseError(f"rows must be positive and finite, but is {rows}.")
    if not 0 < delta < 1:
        raise FoldwiseError(f"delta must be a probability in (0, 1), such as 0.05, but is {delta}.")
