"""Draw a chart on Matplotlib axes, in the style that all Matplotlib plots share."""

from typing import Any

import numpy as np
from matplotlib import axis as matplotlib_axis
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator

from foldwise.report import chart
from foldwise.report.chart import Band, Chart, Line, Mark, Points, Rectangle, Rule, Text

# A user's name must not be parsed as math, even between dollar signs.
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def draw_chart(ax: Axes, description: Chart) -> None:
    is_unit_square = description.x.limits == description.y.limits == (0, 1)
    for mark in description.marks:
        _draw_mark(ax, mark, is_clipped=not is_unit_square)  # its marks may lie on its edges
    _format_axis(ax, "x", description.x)
    _format_axis(ax, "y", description.y)
    if sum(isinstance(mark, Line) and bool(mark.label) for mark in description.marks) > 1:
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 0.97), ncols=2, frameon=False)


def format_numeric_axis(axis: matplotlib_axis.Axis) -> None:
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if chart.has_unit_prefixes(*axis.get_data_interval()):
        axis.set_major_formatter(EngFormatter(sep=""))


def _draw_mark(ax: Axes, mark: Mark, *, is_clipped: bool) -> None:
    # Marks of equal zorder are drawn in the order of their creation.
    style: dict[str, Any] = {"zorder": 2, "clip_on": is_clipped}
    if isinstance(mark, Line | Rule):
        style |= {"linewidth": mark.width, "linestyle": "--" if mark.is_dashed else "-"}
    match mark:
        case Line():
            ax.plot(
                mark.x, mark.y, color=mark.color, label=mark.label, solid_capstyle="butt", **style
            )
        case Rule():
            draw_rule = ax.axvline if mark.axis == "x" else ax.axhline
            draw_rule(mark.position, color=chart.GRAY, alpha=mark.opacity, **style)
        case Points():
            fill, edge = (chart.WHITE, mark.color) if mark.is_hollow else (mark.color, "none")
            areas = np.square(mark.diameters)
            ax.scatter(mark.x, mark.y, areas, fill, edgecolors=edge, alpha=mark.opacity, **style)
        case Band():
            style |= {"color": mark.color, "alpha": mark.opacity, "linewidth": 0}
            ax.fill_between(mark.x, mark.low, mark.high, **style)
        case Rectangle():
            style |= {"color": mark.color, "align": "edge"}
            ax.barh(mark.y, mark.width, mark.height, mark.x, **style)
        case Text():
            style |= {"color": mark.color, "size": mark.size, "va": "center", **LITERAL_TEXT}
            if mark.x is None:
                ax.text(0, mark.y, mark.text, transform=ax.get_yaxis_transform(), **style)
            else:
                ax.text(mark.x, mark.y, mark.text, ha="center", **style)


def _format_axis(ax: Axes, name: str, description: chart.Axis) -> None:
    axis = ax.xaxis if name == "x" else ax.yaxis
    axis.set_label_text(description.label, **LITERAL_TEXT)
    if description.scale == "log":
        ax.set(**{f"{name}scale": "log"})
        axis.set_major_locator(LogLocator(numticks=5))
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter("{x:g}")
    elif description.scale == "date":
        axis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
        axis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        format_numeric_axis(axis)
    if description.scale == "percent":
        axis.set_major_formatter(lambda value, _: chart.format_percentage(value))
    if (ticks := description.ticks) is not None:
        size, angle = description.font_size, 90 * description.has_rotated_labels
        axis.set_ticks(list(ticks), list(ticks.values()), size=size, rotation=angle, **LITERAL_TEXT)
    if description.limits and description.limits[0] != description.limits[1]:
        ax.set(**{f"{name}lim": description.limits})
    if not description.has_spine:
        axis.set_tick_params(length=0)
        ax.spines["bottom" if name == "x" else "left"].set_visible(False)
