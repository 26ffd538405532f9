"""The text and the bar tables of the page's section on what drives the chosen model."""

from datetime import date, timedelta
from typing import NamedTuple

import numpy as np

from foldwise.formatting import format_count, quote_text
from foldwise.inspection.partial_dependence import PartialDependence
from foldwise.report.results import DatasetSummary, StudyResult
from foldwise.report.wording import format_number, format_percentage

MAX_IMPORTANCE_BARS = 10


class Bar(NamedTuple):
    label: str
    note: str
    value: str
    interval: str
    length: float  # from 0 to 1
    is_muted: bool = False


def list_importance_bars(result: StudyResult) -> list[Bar]:
    """Each rise of the loss is a fraction of the chosen model's cross-validated loss."""
    importance, risk = result.diagnostics.importance, result.ladder[result.ladder.chosen].risk
    assert importance is not None
    largest, bars = importance.rises[0].estimate, []
    for name, rise in zip(importance.columns[:MAX_IMPORTANCE_BARS], importance.rises, strict=False):
        value, low, high = (
            _format_rise(x, risk.estimate) for x in (rise.estimate, rise.low, rise.high)
        )
        length = max(rise.estimate, 0) / largest if largest > 0 else 0
        bars.append(Bar(name, "", value, f"{low} to {high}", length, rise.low <= 0))
    return bars


def describe_importance(result: StudyResult) -> str:
    bars = [quote_text(bar.label) for bar in list_importance_bars(result) if not bar.is_muted]
    if not bars:
        return "No single column has an importance that is clearly above zero."
    others = f", then on {' and '.join(bars[1:3])}" if bars[1:] else ""
    return f"The model relies most on {bars[0]}{others}."


def choose_origin(values: list[float]) -> float:
    """Return where bars start: at 0, unless they would look equal or a value is negative."""
    low, high = min(values), max(values)
    return 0 if low >= 0 and high - low > 0.1 * high else low - ((high - low) / 4 or 1)


def list_level_bars(dependence: PartialDependence, dataset: DatasetSummary) -> list[Bar]:
    """Levels come in descending order of prediction. Numbers, months and weekdays keep theirs."""
    values = np.array(dependence.predictions)
    origin = choose_origin(dependence.predictions)
    lengths = (values - origin) / (values.max() - origin)
    kind = next(column.kind for column in dataset.columns if column.name == dependence.column)
    order = np.argsort(-values, kind="stable") if kind == "category" else np.arange(len(values))
    limits = [
        " to ".join(format_prediction(x, dependence) for x in pair)
        for pair in zip(dependence.low, dependence.high, strict=True)
    ]
    return [
        Bar(
            dependence.labels[index],
            format_count(dependence.rows[index], "row"),
            format_prediction(values[index], dependence),
            limits[index] if limits else "",
            lengths[index],
        )
        for index in order
    ]


def format_title(dependence: PartialDependence) -> str:
    suffix = {None: "", "trend": ", over time"}.get(
        dependence.component, f", by {dependence.component}"
    )
    return dependence.column + suffix


def describe_quantity(dependence: PartialDependence, dataset: DatasetSummary) -> str:
    if dependence.target_class is not None:
        return f"probability of {quote_text(dependence.target_class)}"
    rate = f" per unit of {quote_text(dataset.exposure)}" if dataset.exposure else ""
    return f"predicted {quote_text(dataset.target)}{rate}"


def describe_curve(dependence: PartialDependence, dataset: DatasetSummary) -> str:
    """Name the lowest and the highest point, in the order of the axis."""
    values = dependence.predictions[: len(dependence.grid)]
    first, last = (
        f"{format_prediction(values[index], dependence)} at {_format_point(dependence, index)}"
        for index in sorted([int(np.argmin(values)), int(np.argmax(values))])
    )
    text = f"The {describe_quantity(dependence, dataset)} ranges from {first} to {last}."
    if dependence.labels:
        text += (
            f" Where the column is missing ({format_count(dependence.rows[-1], 'row')}), it is "
            f"{format_prediction(dependence.predictions[-1], dependence)}."
        )
    return text


def format_prediction(value: float, dependence: PartialDependence) -> str:
    return format_mean(value, dependence.predictions, dependence.target_class is not None)


def format_mean(value: float, values: list[float], is_probability: bool) -> str:
    """Give `value` enough digits to differ from the other `values`."""
    if is_probability:
        return format_percentage(value)
    ratio = np.abs(values).max() / (np.ptp(values) or np.inf)
    return format_number(value, int(np.clip(np.log10(max(ratio, 1)) + 2.8, 3, 8)))


def _format_point(dependence: PartialDependence, index: int) -> str:
    value = dependence.grid[index]
    if dependence.component == "trend":
        return str(date(1970, 1, 1) + timedelta(round(value)))
    if dependence.component == "hour":
        return f"{value:02.0f}:00"
    return f"{value:.0f}" if value % 1 == 0 and abs(value) < 10_000 else format_number(value, 3)


def _format_rise(rise: float, risk: float) -> str:
    if rise > 9 * risk:  # also for a perfect model
        return f"×{format_number(1 + rise / risk, 2)}" if risk else "×∞"
    return f"{rise / (risk or 1):+z.{int(abs(rise) < risk / 10)}%}".replace("-", "−")
