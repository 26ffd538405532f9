"""Render a chart as SVG. All lengths are in points, and the browser typesets the text."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from itertools import pairwise
from unicodedata import east_asian_width

import numpy as np
from numpy.typing import ArrayLike

from foldwise.data.column import Array
from foldwise.report.chart import (
    BLACK,
    FONT_SIZE,
    GRAY,
    WHITE,
    Band,
    Chart,
    Line,
    Mark,
    Points,
    Rectangle,
    Rule,
    Text,
)
from foldwise.report.scales import Scale, Ticks
from foldwise.report.wording import escape_control_characters

WIDTH = 310  # about that of a phone, so that labels keep their size there
_TICK_LENGTH, _GAP, _LINE_HEIGHT, _MIN_MARGIN = 3.5, 4, 16, 14
_TICK_COLOR = "#4a525c"
_FONTS = "DejaVu Sans, Helvetica, Arial, sans-serif"


@dataclass(frozen=True)
class _Frame:
    """The plot area, with the scales that map data values into it."""

    x: Scale
    y: Scale
    left: float
    right: float
    top: float
    bottom: float

    def locate_x(self, values: ArrayLike) -> Array:
        return self.left + self.x.compute_fractions(values) * (self.right - self.left)

    def locate_y(self, values: ArrayLike) -> Array:
        return self.bottom - self.y.compute_fractions(values) * (self.bottom - self.top)


def render_chart(chart: Chart) -> str:
    """Return an SVG document whose margins fit the labels."""
    x_values, y_values = zip(*map(_list_coordinates, chart.marks), strict=True)
    x = Scale.from_values(chart.x, np.concatenate(x_values))
    y = Scale.from_values(chart.y, np.concatenate(y_values))
    legend = [mark for mark in chart.marks if isinstance(mark, Line) and mark.label]
    legend = legend if len(legend) > 1 else []
    y_ticks = next(y.iter_tick_choices())
    left = _LINE_HEIGHT * bool(chart.y.label) + _estimate_max_width(y_ticks, chart.y.font_size)
    top = _MIN_MARGIN + _LINE_HEIGHT * bool(legend)
    frame = _Frame(x, y, left + _MIN_MARGIN, WIDTH - 18, top, top + chart.height)
    x_ticks = _select_x_ticks(frame)
    label_height = _LINE_HEIGHT
    if chart.x.has_rotated_labels:
        label_height = round(_estimate_max_width(x_ticks, chart.x.font_size)) + 2 * _GAP
    height = frame.bottom + _GAP + label_height + _LINE_HEIGHT + _GAP
    x_label_center = min(
        (frame.left + frame.right) / 2, WIDTH - _estimate_width(chart.x.label, FONT_SIZE) / 2
    )
    elements = [
        _format_element("rect", width=WIDTH, height=height, fill=WHITE),
        *_render_axes(frame, x_ticks, y_ticks),
        *(_render_mark(frame, mark) for mark in chart.marks),
        *_render_legend(frame, legend),
        _format_text(chart.x.label, x_label_center, height - _GAP - _LINE_HEIGHT / 2),
        _format_text(chart.y.label, _LINE_HEIGHT / 2, top + chart.height / 2, is_rotated=True),
    ]
    return _format_element(
        "svg",
        "".join(elements),
        xmlns="http://www.w3.org/2000/svg",
        width=f"{WIDTH}pt",
        height=f"{height}pt",
        viewBox=f"0 0 {WIDTH} {height}",
        font_family=_FONTS,
    )


def _list_coordinates(mark: Mark) -> tuple[ArrayLike, ArrayLike]:
    """Return the x and y values that the automatic limits must include."""
    match mark:
        case Line() | Points():
            return mark.x, mark.y
        case Band():
            return mark.x, [*mark.low, *mark.high]
        case Rectangle():
            return [mark.x, mark.x + mark.width], [mark.y, mark.y + mark.height]
        case Rule():
            return ([mark.position], []) if mark.axis == "x" else ([], [mark.position])
    return [], []


def _estimate_width(text: str, size: float) -> float:
    """The width in DejaVu Sans, the widest of the fonts, erring on the large side."""
    return size * sum(
        1 if east_asian_width(c) in "WF" or c in "%mwMW…" else 0.75 if c.isupper() else 0.62
        for c in text
    )


def _estimate_max_width(ticks: Ticks, size: float) -> float:
    return max((_estimate_width(label, size) for label in ticks.values()), default=0)


def _select_x_ticks(frame: _Frame) -> Ticks:
    """Return the densest choice whose labels do not overlap, or else the last."""
    ticks: Ticks = {}
    for ticks in frame.x.iter_tick_choices():
        width = _estimate_max_width(ticks, frame.x.axis.font_size) + _GAP
        if all(abs(a - b) >= width for a, b in pairwise(frame.locate_x(list(ticks)))):
            break
    return ticks


def _render_axes(frame: _Frame, x_ticks: Ticks, y_ticks: Ticks) -> Iterator[str]:
    x_axis, y_axis, path = frame.x.axis, frame.y.axis, ""
    xs, ys = frame.locate_x(list(x_ticks)), frame.locate_y(list(y_ticks))
    if x_axis.has_spine:
        path += f"M{frame.left:.1f} {frame.bottom}H{frame.right}"
        path += "".join(f"M{x:.1f} {frame.bottom}v{_TICK_LENGTH}" for x in xs)
    if y_axis.has_spine:
        path += f"M{frame.left:.1f} {frame.top}V{frame.bottom}"
        path += "".join(f"M{frame.left:.1f} {y:.1f}h{-_TICK_LENGTH}" for y in ys)
    yield _format_element("path", d=path, stroke=GRAY, stroke_width=0.8, fill="none")
    for x, label in zip(xs, x_ticks.values(), strict=True):
        size, y = x_axis.font_size, frame.bottom + _GAP
        if x_axis.has_rotated_labels:
            yield _format_text(label, x, y, _TICK_COLOR, size, "end", is_rotated=True)
        else:
            x = min(x, WIDTH - _estimate_width(label, size) / 2)
            yield _format_text(label, x, y + _LINE_HEIGHT / 2, _TICK_COLOR, size)
    for y, label in zip(ys, y_ticks.values(), strict=True):
        x = frame.left - _TICK_LENGTH - _GAP
        yield _format_text(label, x, y, _TICK_COLOR, y_axis.font_size, "end")


def _render_legend(frame: _Frame, lines: list[Line]) -> Iterator[str]:
    x, y = frame.left + 2 * _GAP, frame.top - _LINE_HEIGHT / 2 - _GAP
    for line in lines:
        yield _format_line([x, x + 20], [y, y], line)
        yield _format_text(line.label, x + 26, y, anchor="start")
        x += 44 + _estimate_width(line.label, FONT_SIZE)


def _render_mark(frame: _Frame, mark: Mark) -> str:
    match mark:
        case Line():
            return _format_line(frame.locate_x(mark.x), frame.locate_y(mark.y), mark)
        case Rule():
            xs: ArrayLike = [frame.left, frame.right]
            ys: ArrayLike = [frame.top, frame.bottom]
            if mark.axis == "x":
                xs = frame.locate_x([mark.position] * 2)
            else:
                ys = frame.locate_y([mark.position] * 2)
            style = Line([], [], GRAY, mark.width, mark.is_dashed)
            return _format_line(xs, ys, style, mark.opacity)
        case Points():
            radii = np.broadcast_to(mark.diameters, len(mark.x)) / 2
            rows = _stack_finite(frame.locate_x(mark.x), frame.locate_y(mark.y), radii)
            circles = "".join(_format_element("circle", cx=x, cy=y, r=r) for x, y, r in rows)
            fill, stroke = (WHITE, mark.color) if mark.is_hollow else (mark.color, "none")
            return _format_element(
                "g", circles, fill=fill, stroke=stroke, fill_opacity=mark.opacity
            )
        case Band():
            rows = _stack_finite(
                frame.locate_x(mark.x), *map(frame.locate_y, (mark.low, mark.high))
            )
            points = _format_points(np.r_[rows[:, :2], rows[::-1, ::2]])
            return _format_element("polygon", points=points, fill=mark.color, opacity=mark.opacity)
        case Rectangle():
            xs, ys = _list_coordinates(mark)
            rows = _stack_finite(frame.locate_x(xs).repeat(2), frame.locate_y(ys)[[0, 1, 1, 0]])
            return _format_element("polygon", points=_format_points(rows), fill=mark.color)
        case Text():
            x, y = frame.left if mark.x is None else frame.locate_x(mark.x), frame.locate_y(mark.y)
            anchor = "start" if mark.x is None else "middle"
            return _format_text(mark.text, float(x), float(y), mark.color, mark.size, anchor)


def _stack_finite(*columns: ArrayLike) -> Array:
    """Return the rows in which all `columns` are finite."""
    rows = np.column_stack(columns)
    return rows[np.isfinite(rows).all(axis=1)]


def _format_points(rows: Array) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in rows.tolist())


def _format_line(x: ArrayLike, y: ArrayLike, style: Line, opacity: float = 1) -> str:
    return _format_element(
        "polyline",
        points=_format_points(_stack_finite(x, y)),
        fill="none",
        stroke=style.color,
        stroke_width=style.width,
        stroke_linejoin="round",
        stroke_dasharray="4 2" if style.is_dashed else "none",
        opacity=opacity,
    )


def _format_text(
    text: str,
    x: float,
    y: float,
    color: str = BLACK,
    size: float = FONT_SIZE,
    anchor: str = "middle",
    *,
    is_rotated: bool = False,
) -> str:
    """The middle of the text's height is at (x, y)."""
    return _format_element(
        "text",
        escape(escape_control_characters(text)),
        transform=f"translate({x:.1f} {y:.1f})" + " rotate(-90)" * is_rotated,
        dy="0.35em",
        fill=color,
        font_size=size,
        text_anchor=anchor,
    )


def _format_element(tag: str, content: str = "", **attributes: str | float) -> str:
    """`content` must be escaped already. No attribute holds a user's text."""
    pairs = "".join(
        f' {name.replace("_", "-")}="{value if isinstance(value, str) else f"{value:.4g}"}"'
        for name, value in attributes.items()
    )
    return f"<{tag}{pairs}>{content}</{tag}>" if content else f"<{tag}{pairs}/>"
