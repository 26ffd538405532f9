"""The description of a plot, which `svg` renders for the page and `plots` draws with Matplotlib.

Importing Matplotlib and drawing a page's figures with it takes longer than a small fit.
Coordinates are data values. Widths, diameters and font sizes are in points.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from foldwise.data.column import Array
from foldwise.report.wording import escape_control_characters

BLUE, ORANGE, GRAY, BLACK, WHITE = "#1f5fa8", "#c8621b", "#8a929c", "#1c232b", "#ffffff"
FONT_SIZE = 10.0

type Values = Sequence[float] | Array


class Line(NamedTuple):
    x: Values
    y: Values
    color: str
    width: float = 1.5
    is_dashed: bool = False
    label: str = ""  # in the legend


class Rule(NamedTuple):
    """A gray line across the plot, at `position` on `axis`."""

    axis: Literal["x", "y"]
    position: float
    width: float = 1
    opacity: float = 1
    is_dashed: bool = False


class Points(NamedTuple):
    x: Values
    y: Values
    color: str
    diameters: float | Values = 6
    opacity: float = 1
    is_hollow: bool = False


class Band(NamedTuple):
    x: Values
    low: Values
    high: Values
    color: str
    opacity: float


class Rectangle(NamedTuple):
    x: float
    y: float
    width: float  # in data units, like the height
    height: float
    color: str


class Text(NamedTuple):
    """Centered on (x, y). If `x` is None, it starts at the left edge of the plot."""

    x: float | None
    y: float
    text: str
    color: str = BLACK
    size: float = FONT_SIZE


type Mark = Line | Rule | Points | Band | Rectangle | Text


class Axis(NamedTuple):
    """The renderer chooses any limits and ticks that are None. A date is days since 1970."""

    label: str = ""
    scale: Literal["linear", "log", "percent", "date"] = "linear"
    limits: tuple[float, float] | None = None  # descending limits reverse the axis
    ticks: Mapping[float, str] | None = None
    font_size: float = FONT_SIZE  # of the ticks' labels
    has_rotated_labels: bool = False
    has_spine: bool = True


class Chart(NamedTuple):
    x: Axis
    y: Axis
    marks: Sequence[Mark]  # from back to front
    height: float = 192  # of the plot area on the page


def has_unit_prefixes(low: float, high: float) -> bool:
    """Whether an axis with these limits has labels such as 20k and 1.5M."""
    return max(abs(low), abs(high)) >= 10_000 and abs(high - low) >= 1000


def format_percentage(fraction: float) -> str:
    return f"{100 * fraction:z.4g}%" if -1e-9 <= fraction <= 1 + 1e-9 else ""


def truncate_label(name: str, max_length: int) -> str:
    """Remove the middle of a long name, since similar names tend to differ at one end."""
    name = escape_control_characters(" ".join(name.split()))
    if len(name) <= max_length:
        return name
    return f"{name[: max_length // 2]}…{name[1 - max_length // 2 :]}"
