"""The plot of one term of an additive model. Its public path is `foldwise.report.plots`."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import CenteredNorm, LinearSegmentedColormap

from foldwise.additive.effects import TermEffect
from foldwise.data.column import Array
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_list, quote_text
from foldwise.report.chart import BLUE, GRAY, ORANGE, truncate_label
from foldwise.report.plot_style import LITERAL_TEXT, format_numeric_axis

MAX_LEVELS = 15  # the most frequent ones are drawn
_COLOR_MAP = LinearSegmentedColormap.from_list("effect", [ORANGE, "white", BLUE])
_HISTOGRAM_BIN_COUNT, _HISTOGRAM_HEIGHT = 40, 0.15


def plot_term_effect(ax: Axes, effect: TermEffect, output: str | None = None) -> None:
    """Plot one term of an additive model.

    A numeric column is a curve with its pointwise band, above a histogram of the training rows. A
    categorical column is a point with its interval for each of the 15 most frequent levels. An
    interaction is a heat map.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    effect : TermEffect
        A value of `model.compute_effects()`.
    output : str, optional
        One of `effect.output_names`. By default, the class or target with the largest effect.

    Examples
    --------
    >>> import numpy as np, foldwise as fw
    >>> from matplotlib.figure import Figure
    >>> from foldwise.report.plots import plot_term_effect
    >>> X = np.random.default_rng(0).normal(size=(200, 1))
    >>> effects = fw.AdditiveRegressor().fit(X, np.sin(X[:, 0])).compute_effects()
    >>> plot_term_effect(ax := Figure().subplots(), effects["x0"])
    >>> ax.get_xlabel()
    'x0'
    """
    index = _select_output(effect, output)
    label = f"effect on the {effect.unit}"
    if effect.output_names:
        label += f" of {truncate_label(effect.output_names[index], 16)}"
    if effect.low is None or effect.high is None:
        _draw_surface(ax, effect, effect.values[index], label)
        return
    series = effect.values[index], effect.low[index], effect.high[index]
    has_levels = effect.grids[0].dtype == object
    (_draw_levels if has_levels else _draw_curve)(ax, effect, *series)
    feature_axis, effect_axis = (ax.yaxis, ax.xaxis) if has_levels else (ax.xaxis, ax.yaxis)
    feature_axis.set_label_text(truncate_label(effect.names[0], 36), **LITERAL_TEXT)
    effect_axis.set_label_text(label, **LITERAL_TEXT)
    format_numeric_axis(effect_axis)


def _select_output(effect: TermEffect, output: str | None) -> int:
    if output is None:
        weights = effect.frequencies[0] if len(effect.names) == 1 else np.outer(*effect.frequencies)
        return int((weights * effect.values**2).reshape(len(effect.values), -1).sum(1).argmax())
    if str(output) not in effect.output_names:
        names = format_list(["None", *map(quote_text, effect.output_names)])
        raise FoldwiseError(f"output must be one of {names}, not {quote_text(output)}.")
    return effect.output_names.index(str(output))


def _draw_curve(ax: Axes, effect: TermEffect, values: Array, low: Array, high: Array) -> None:
    (grid,), (frequencies,) = effect.grids, effect.frequencies
    ax.fill_between(grid, low, high, color=BLUE, alpha=0.18, linewidth=0)
    ax.plot(grid, values, color=BLUE, linewidth=1.8, marker="o" if len(grid) == 2 else None)
    ax.axhline(0, color=GRAY, linewidth=0.5, zorder=0)
    # Interpolating the cumulative frequencies spreads each point's rows over its neighborhood.
    edges = np.linspace(grid[0], grid[-1], _HISTOGRAM_BIN_COUNT + 1)
    heights = np.diff(np.interp(edges, grid, np.cumsum(frequencies)))
    heights[0] += frequencies[0]
    if len(grid) > 2:
        heights *= _HISTOGRAM_HEIGHT / heights.max()
        style = {"color": GRAY, "alpha": 0.4, "transform": ax.get_xaxis_transform()}
        ax.fill_between(edges, np.r_[heights, 0], step="post", linewidth=0, **style)  # type: ignore[arg-type]
        padding = (high.max() - low.min()) or 1
        ax.set_ylim(low.min() - 1.3 * _HISTOGRAM_HEIGHT * padding, high.max() + 0.04 * padding)
    format_numeric_axis(ax.xaxis)


def _draw_levels(ax: Axes, effect: TermEffect, values: Array, low: Array, high: Array) -> None:
    shown = _select_levels(effect.frequencies[0])
    shown = shown[np.argsort(values[shown], kind="stable")]
    ax.hlines(range(len(shown)), low[shown], high[shown], color=BLUE, alpha=0.45, linewidth=3)
    ax.plot(values[shown], range(len(shown)), "o", color=BLUE, markersize=5)
    ax.axvline(0, color=GRAY, linewidth=0.5, zorder=0)
    ax.set_ylim(-0.6, len(shown) - 0.4)
    _label_levels(ax.yaxis, effect.grids[0][shown])


def _draw_surface(ax: Axes, effect: TermEffect, values: Array, label: str) -> None:
    # Levels go on the vertical axis, where their labels fit.
    order = (1, 0) if effect.grids[0].dtype == object else (0, 1)
    edges, selections = [], []
    for index, axis in zip(order, (ax.xaxis, ax.yaxis), strict=True):
        grid, frequencies = effect.grids[index], effect.frequencies[index]
        if grid.dtype == object:
            selections.append(shown := _select_levels(frequencies))
            edges.append(np.arange(len(shown) + 1) - 0.5)
            _label_levels(axis, grid[shown], rotation=90 * (axis is ax.xaxis))
        else:
            selections.append(np.arange(len(grid)))
            edges.append(np.r_[grid[0], grid[:-1] / 2 + grid[1:] / 2, grid[-1]])
        axis.set_label_text(truncate_label(effect.names[index], 36), **LITERAL_TEXT)
    table = values.transpose(order)[np.ix_(*selections)].T
    mesh = ax.pcolormesh(*edges, table, cmap=_COLOR_MAP, norm=CenteredNorm(), rasterized=True)
    for index, axis in zip(order, (ax.xaxis, ax.yaxis), strict=True):
        if effect.grids[index].dtype != object:
            format_numeric_axis(axis)
    color_bar = ax.figure.colorbar(mesh, ax=ax)
    color_bar.set_label(label, **LITERAL_TEXT)
    format_numeric_axis(color_bar.ax.yaxis)


def _select_levels(frequencies: Array) -> Array:
    return np.sort(np.argsort(-frequencies, kind="stable")[:MAX_LEVELS])


def _label_levels(axis: Axis, labels: Array, rotation: float = 0) -> None:
    texts = [truncate_label(label, 18) for label in labels]
    axis.set_ticks(range(len(texts)), texts, rotation=rotation, **LITERAL_TEXT)
