"""The limits and the ticks of an axis of an SVG chart."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, product
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from foldwise.data.column import Array
from foldwise.report.chart import Axis, format_percentage, has_unit_prefixes

type Ticks = dict[float, str]

_MAX_TICK_COUNT = 6
_MARGIN = 0.05  # of the range of the data, at each end
_UNIT_PREFIXES = ("", "k", "M", "G", "T")
_SECONDS_PER_DAY = 86_400
# By NumPy's unit of time: the steps between ticks, and the characters of the ISO date to show.
_DATE_STEPS = {
    "s": ((1, 5, 15, 30), slice(11, None)),
    "m": ((1, 5, 15, 30, 60, 180, 360, 720), slice(5, None)),
    "D": ((1, 2, 4, 7, 14), slice(None)),
    "M": ((1, 2, 3, 6), slice(None)),
    "Y": ((1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000), slice(None)),
}


@dataclass(frozen=True)
class Scale:
    """An axis with its limits, which are logarithms on a log axis."""

    axis: Axis
    start: float
    end: float

    @classmethod
    def from_values(cls, axis: Axis, values: Array) -> Self:
        """Use the limits of `axis`, or else the range of the finite `values` with a margin."""
        shown = _transform_values(axis, axis.limits or values)
        shown = shown[np.isfinite(shown)] if np.isfinite(shown).any() else np.zeros(1)
        start, end = shown[[0, -1]] if axis.limits else (shown.min(), shown.max())
        margin = 0 if axis.limits else _MARGIN * (end - start)
        if math.isclose(start, end, rel_tol=1e-12, abs_tol=1e-300):
            margin = _MARGIN * (abs(start) if abs(start) > 1e-280 else 1)
        return cls(axis, float(start - margin), float(end + margin))

    def compute_fractions(self, values: ArrayLike) -> Array:
        """Map the start of the axis to 0, and its end to 1."""
        return (_transform_values(self.axis, values) - self.start) / (self.end - self.start)

    def iter_tick_choices(self) -> Iterator[Ticks]:
        """Yield round values with their labels, from the densest choice to the sparsest."""
        low, high = sorted((self.start, self.end))
        if self.axis.ticks is not None:
            yield dict(self.axis.ticks)
        elif self.axis.scale == "date":
            yield from _iter_date_ticks(low, high)
        elif self.axis.scale == "percent":
            for values, _ in _iter_round_values(low, high):
                yield {value: label for value in values if (label := format_percentage(value))}
        elif self.axis.scale == "log" and high - low >= 1:
            for values in _iter_logarithmic_values(low, high):
                yield {value: f"{value:g}" for value in values}
        else:
            low, high = (10**low, 10**high) if self.axis.scale == "log" else (low, high)
            for values, step in _iter_round_values(low, high):
                yield {value: _format_number(value, step, low, high) for value in values}


def _transform_values(axis: Axis, values: ArrayLike) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log10(values) if axis.scale == "log" else np.asarray(values, float)


def _iter_round_values(low: float, high: float) -> Iterator[tuple[list[float], float]]:
    """Yield the multiples of each step of 1, 2 or 5 times a power of ten, with that step."""
    for exponent in count(math.floor(math.log10(high - low)) - 1):
        for step in (factor * 10.0**exponent for factor in (1, 2, 5)):
            multiples = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
            if len(multiples) <= _MAX_TICK_COUNT:
                yield [multiple * step for multiple in multiples], step
            if len(multiples) <= 1:
                return


def _iter_logarithmic_values(low: float, high: float) -> Iterator[list[float]]:
    """Yield round values between 10^low and 10^high: a few in each decade, then powers of ten."""
    for factors in ((1, 2, 5), (1, 3)):
        pairs = product(range(math.floor(low), math.ceil(high)), factors)
        values = [factor * 10.0**k for k, factor in pairs if low <= k + math.log10(factor) <= high]
        if len(values) <= _MAX_TICK_COUNT:
            yield values
    for exponents, step in _iter_round_values(low, high):
        if step >= 1:
            yield [10.0**exponent for exponent in exponents]


def _format_number(value: float, step: float, low: float, high: float) -> str:
    magnitude, step_exponent = max(abs(low), abs(high)), math.floor(math.log10(step) + 1e-9)
    if value == 0 and (has_unit_prefixes(low, high) or not 1e-4 <= magnitude < 1e15):
        text = "0"
    elif not 1e-4 <= magnitude < 1e15:
        text = f"{value:.{max(1, math.floor(math.log10(magnitude)) - step_exponent + 1)}g}"
    elif has_unit_prefixes(low, high):
        thousands = min(max(int(math.log10(abs(value))) // 3, 0), len(_UNIT_PREFIXES) - 1)
        text = f"{value / 1000**thousands:.15g}{_UNIT_PREFIXES[thousands]}"
    else:
        text = f"{value:z.{max(0, -step_exponent)}f}"
    return text.replace("-", "−")


def _iter_date_ticks(low: float, high: float) -> Iterator[Ticks]:
    seconds = math.ceil(low * _SECONDS_PER_DAY) - 1, math.floor(high * _SECONDS_PER_DAY)
    bounds = np.array(seconds, "M8[s]")  # a tick is after the first, and not after the second
    for unit, (steps, characters) in _DATE_STEPS.items():
        # Years count from 1970, and their ticks must be round in the calendar.
        dtype, origin = f"M8[{unit}]", 1970 if unit == "Y" else 0
        first, last = (bounds.astype(dtype).astype(int) + origin).tolist()
        for step in steps:
            if len(indices := range((first // step + 1) * step, last + 1, step)) <= _MAX_TICK_COUNT:
                dates = (np.array(indices, int) - origin).astype(dtype)
                days = dates.astype("M8[s]").astype(int) / _SECONDS_PER_DAY
                labels = [str(date)[characters].replace("T", " ") for date in dates]
                yield dict(zip(days.tolist(), labels, strict=True))
