"""The chart of each result. The functions of `plots` document what each shows."""

from collections.abc import Sequence

import numpy as np

from foldwise.formatting import format_count
from foldwise.inspection.curves import BiasVariance, Importance, RiskCurve
from foldwise.inspection.diagnostics import Calibration, Confusion, Residuals, Roc
from foldwise.inspection.partial_dependence import PartialDependence
from foldwise.report.chart import (
    BLACK,
    BLUE,
    GRAY,
    ORANGE,
    WHITE,
    Axis,
    Band,
    Chart,
    Line,
    Mark,
    Points,
    Rectangle,
    Rule,
    Text,
    format_percentage,
    truncate_label,
)
from foldwise.report.results import Effect, ModelComparison
from foldwise.report.wording import METRIC_LABELS

_MAX_CLASS_LABEL_LENGTH = 12
_MAX_HORIZONTAL_LABEL_CHARACTERS = 36  # along one axis; longer labels are rotated
_HISTOGRAM_HEIGHT = 0.18  # of the range of the curve above it
_ROW_HEIGHT, _CURVE_HEIGHT = 27, 130  # points
_AXIS_LABELS = {"alpha": "penalty", "rows": "training rows"}
_LIGHTEST_CELL, _DARKEST_CELL = np.array([247, 251, 255]), np.array([8, 64, 140])  # RGB


def build_comparison_chart(comparison: ModelComparison) -> Chart:
    candidates, marks = list(comparison.candidates), list[Mark]()
    if comparison.separate_reference and comparison.separate_reference.name not in [
        c.name for c in candidates
    ]:
        candidates.append(comparison.separate_reference)
    for index, candidate in enumerate(candidates):
        color, risk = BLUE if candidate.name == comparison.chosen else GRAY, candidate.risk
        is_reference = index == len(comparison.candidates)
        marks.append(Line([risk.low, risk.high], [index, index], color, 2.5))
        marks.append(Points([risk.estimate], [index], color, 7, is_hollow=is_reference))
    names = {float(index): truncate_label(c.name, 20) for index, c in enumerate(candidates)}
    return Chart(
        Axis(f"cross-validated {_get_metric_label(comparison.loss)} (lower is better)"),
        Axis(limits=(len(candidates) - 0.5, -0.5), ticks=names),
        marks,
        _ROW_HEIGHT * len(candidates),
    )


def build_effects_chart(effects: Sequence[Effect], unit: str) -> Chart:
    labels = [truncate_label(effect.term, 46) for effect in effects]
    if len({effect.target_class for effect in effects}) > 1:
        labels = [
            f"{truncate_label(e.term, 28)} → {truncate_label(str(e.target_class), 16)}"
            for e in effects
        ]
    limits = [
        (np.nan, np.nan) if e.low is None or e.high is None else (e.low * e.scale, e.high * e.scale)
        for e in effects
    ]
    axis = Axis(f"change in {truncate_label(unit, 28)} per SD")
    return _build_bar_chart(axis, labels, [effect.size for effect in effects], limits)


def build_importance_chart(importance: Importance) -> Chart:
    return _build_bar_chart(
        Axis(f"degradation of {_get_metric_label(importance.loss)} when permuted"),
        [truncate_label(name, 46) for name in importance.columns],
        [interval.estimate for interval in importance.rises],
        [(interval.low, interval.high) for interval in importance.rises],
    )


def build_dependence_chart(dependence: PartialDependence) -> Chart:
    prediction_axis = Axis("mean prediction")
    if dependence.target_class is not None:
        name = truncate_label(dependence.target_class, _MAX_CLASS_LABEL_LENGTH)
        prediction_axis = Axis(f"probability of {name}", "percent")
    if not (grid := dependence.grid):
        pairs = zip(dependence.labels, dependence.rows, strict=True)
        labels = [f"{truncate_label(name, 30)} ({format_count(n, 'row')})" for name, n in pairs]
        limits = list(zip(dependence.low, dependence.high, strict=True))
        return _build_bar_chart(prediction_axis, labels, dependence.predictions, limits)
    values, low, high, row_counts = (
        np.array(series[: len(grid)], float)
        for series in (dependence.predictions, dependence.low, dependence.high, dependence.rows)
    )
    shown = np.r_[values, low, high]
    shown = shown[np.isfinite(shown)]
    span = np.ptp(shown) or abs(shown[0]) or 1
    bottom, top = shown.min() - (0.08 + _HISTOGRAM_HEIGHT) * span, shown.max() + 0.05 * span
    edges = np.r_[grid[0], np.convolve(grid, [0.5, 0.5])[1:-1], grid[-1]].repeat(2)[1:-1]
    heights = (_HISTOGRAM_HEIGHT * span * row_counts / max(row_counts.max(), 1)).repeat(2)
    marks: list[Mark] = [Band(edges, np.full_like(heights, bottom), bottom + heights, GRAY, 0.4)]
    if len(low):
        marks.append(Band(grid, low, high, BLUE, 0.18))
    feature_axis = Axis(
        truncate_label("hour" if dependence.component == "hour" else dependence.column, 36),
        "date" if dependence.component == "trend" else "linear",
        (grid[0], grid[-1]),
    )
    prediction_axis = prediction_axis._replace(limits=(bottom, top))
    marks.append(Line(grid, values, BLUE, 2))
    return Chart(feature_axis, prediction_axis, marks, _CURVE_HEIGHT)


def build_curve_chart(curve: RiskCurve) -> Chart:
    x, marks = curve.values, list[Mark]()
    has_points = len(x) <= 8
    if curve.low:
        marks.append(Band(x, curve.low, curve.high, BLUE, 0.15))
    if curve.chosen is not None:
        marks.append(Rule("x", curve.chosen, is_dashed=True))
    for label, losses, color in [
        ("validation", curve.validation, BLUE),
        ("training", curve.training, ORANGE),
    ]:
        if losses:
            marks.append(Line(x, losses, color, label=label))
            marks += [Points(x, losses, color)] * has_points
    ticks = None
    if has_points and (curve.setting != "alpha" or len(x) <= 4):  # α has long labels
        ticks = {value: f"{value:,.0f}" if value >= 100 else f"{value:.2g}" for value in x}
    is_logarithmic = curve.setting in ("alpha", "rows") and min(x) > 0
    label = _AXIS_LABELS.get(curve.setting, curve.setting)
    x_axis = Axis(label, "log" if is_logarithmic else "linear", ticks=ticks)
    return Chart(x_axis, Axis(_get_metric_label(curve.loss)), marks, _CURVE_HEIGHT)


def build_bias_variance_chart(parts: BiasVariance) -> Chart:
    components = {"variance": parts.variance, "bias² and noise": parts.bias}
    if parts.noise is not None:
        components = {"variance": parts.variance, "bias²": parts.bias, "noise": parts.noise}
    fractions = [value / (parts.error or 1) for value in components.values()]
    axis = Axis("fraction of the squared error", "percent", (0, 1))
    return _build_bar_chart(axis, list(components), fractions, [])


def build_predictions_chart(residuals: Residuals) -> Chart:
    ends = [min(residuals.predicted), max(residuals.predicted)]
    marks = _build_scatter(residuals.predicted, residuals.actual), Line(ends, ends, GRAY, 1)
    return Chart(Axis("predicted value"), Axis("actual value"), marks)


def build_residuals_chart(residuals: Residuals) -> Chart:
    values = np.subtract(residuals.actual, residuals.predicted).tolist()
    centers, means = residuals.quintile_centers, np.array(residuals.quintile_absolute_residuals)
    marks: list[Mark] = [_build_scatter(residuals.predicted, values), Rule("y", 0)]
    marks += [Line(centers, means, ORANGE), Line(centers, -means, ORANGE)]
    return Chart(Axis("predicted value"), Axis("residual (actual − predicted)"), marks)


def build_confusion_chart(confusion: Confusion) -> Chart:
    size = len(confusion.classes)
    marks: list[Mark] = [Rectangle(-0.5, -0.5, size, size, _compute_cell_color(0))]
    for row, column in np.argwhere(confusion.counts).tolist():
        count = confusion.counts[row][column]
        fraction = count / max(confusion.totals[row], 1)
        marks.append(Rectangle(column - 0.5, row - 0.5, 1, 1, _compute_cell_color(fraction)))
        if size <= 10:
            color = WHITE if fraction > 0.35 else BLACK
            marks.append(Text(column, row, f"{count:,}", color, 11 if size <= 5 else 8))
    labels = [truncate_label(name, _MAX_CLASS_LABEL_LENGTH) for name in confusion.classes]
    ticks = {float(index): label for index, label in enumerate(labels)}
    axis = Axis(ticks=ticks, font_size=10 if size <= 12 else 8, has_spine=False)
    is_rotated = size * max(map(len, labels)) > _MAX_HORIZONTAL_LABEL_CHARACTERS
    limits = -0.5, size - 0.5
    return Chart(
        axis._replace(label="predicted class", limits=limits, has_rotated_labels=is_rotated),
        axis._replace(label="actual class", limits=limits[::-1]),
        marks,
        192 if size <= 12 else 254,
    )


def build_roc_chart(roc: Roc) -> Chart:
    curve = Line(roc.false_positive_rates, roc.true_positive_rates, BLUE, 2)
    return _build_unit_square("false positive rate", "true positive rate", curve)


def build_calibration_chart(calibration: Calibration) -> Chart:
    diameters = np.sqrt(14 + 120 * np.array(calibration.rows) / max(calibration.rows))
    points = Points(calibration.stated, calibration.observed, BLUE, diameters)
    return _build_unit_square("predicted probability", "observed frequency", points)


def _build_bar_chart(
    axis: Axis, labels: list[str], values: list[float], limits: Sequence[tuple[float, float]]
) -> Chart:
    marks: list[Mark] = [Rule("x", 0, 0.5, 0.5)]
    for index, (label, value) in enumerate(zip(labels, values, strict=True)):
        marks += [
            Rectangle(0, index - 0.15, value, 0.3, BLUE if value > 0 else ORANGE),
            Text(None, index - 0.42, label),  # above its bar, it takes no width from a narrow page
            Rule("y", index + 0.3, 0.5, 0.4),
        ]
    marks += [Line(ends, [index, index], BLACK, 1) for index, ends in enumerate(limits)]
    rows = Axis(limits=(len(values) - 0.7, -0.7), ticks={}, has_spine=False)
    return Chart(axis, rows, marks, (_ROW_HEIGHT + 6) * len(values))


def _compute_cell_color(fraction: float) -> str:
    """The square root keeps an error rate of a few percent visible."""
    channels = _LIGHTEST_CELL + np.sqrt(fraction) * (_DARKEST_CELL - _LIGHTEST_CELL)
    return "#" + channels.round().astype(np.uint8).tobytes().hex()


def _get_metric_label(name: str) -> str:
    return METRIC_LABELS.get(name, name)


def _build_scatter(x: list[float], y: list[float]) -> Points:
    return Points(x, y, BLUE, 3.5, opacity=0.35)


def _build_unit_square(x_label: str, y_label: str, mark: Mark) -> Chart:
    ticks = {value: format_percentage(value) for value in (0, 0.25, 0.5, 0.75, 1)}
    x, y = (Axis(label, "percent", (0, 1), ticks) for label in (x_label, y_label))
    return Chart(x, y, [Line([0, 1], [0, 1], GRAY, 1, is_dashed=True), mark])
