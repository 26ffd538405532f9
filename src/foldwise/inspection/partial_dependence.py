"""The mean prediction as one input column varies, computed on encoded features."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from foldwise.data.column import Array, ColumnType
from foldwise.data.column_statistics import DAYS_PER_YEAR, DERIVED_FEATURES
from foldwise.data.features import Features
from foldwise.data.sampling import sample_rows
from foldwise.formatting import escape_text
from foldwise.inspection.importance import FeatureIndices, locate_columns, score_substitutions
from foldwise.metrics.interval import Floats
from foldwise.preprocessing.encoders import (
    MIN_EFFECT_ROWS,
    MISSING_LEVEL,
    CategoryEncoder,
    NumberEncoder,
)
from foldwise.preprocessing.text import TextEncoder
from foldwise.table_formats import Document, HtmlResult, format_table

MAX_LEVELS = 12  # the most frequent ones
BACKGROUND_ROWS = 200
_GRID_POINTS, _MAX_DISCRETE_VALUES, _TAIL_FRACTION = 16, 6, 0.01
_MIN_COMPONENT_RATIO = 0.4  # of the spread of a date's strongest component
_MONTHS = "January February March April May June July August September October November December"
_WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
# By component of a date: its features, a day since 1970 for each point, and their labels.
_DATE_CYCLES = {
    "month": (("season sin", "season cos"), (np.arange(12) + 0.5) * DAYS_PER_YEAR / 12, _MONTHS),
    "weekday": (("weekday sin", "weekday cos", "weekend"), np.arange(4.0, 11), _WEEKDAYS),
    "hour": (("hour sin", "hour cos"), np.arange(24) / 24, ""),
}


@dataclass(frozen=True)
class PartialDependence(HtmlResult):
    """The mean prediction over a sample of training rows, with one column set to each value.

    Attributes
    ----------
    column : str
        The name of the input column.
    component : str or None
        For a date, what varies: "trend", "month", "weekday" or "hour".
    target_class : str or None
        The class whose probability is given: the positive one, or the one that varies most.
    grid : list of float
        The values on a curve, which for a trend are days since 1970. Empty for levels.
    labels : list of str
        The names of the points after those of `grid`: the levels, or "(missing)".
    predictions : list of float
        The mean prediction at each point. With an exposure, it is the rate per unit.
    rows : list of int
        The number of training rows at, or nearest to, each point.
    low : list of float
        For an additive model, `predictions` at the lower limit of the 95% band of the column's
        main effect. Otherwise it is empty.
    high : list of float
        The same at the upper limit.
    """

    column: str
    component: str | None
    target_class: str | None
    grid: list[float]
    labels: list[str]
    predictions: list[float]
    rows: list[int]
    low: list[float] = field(default_factory=list)
    high: list[float] = field(default_factory=list)

    @property
    def spread(self) -> float:
        """The standard deviation of `predictions` over the training rows."""
        return float(np.sqrt(np.cov(self.predictions, fweights=self.rows, bias=True)))

    def _build_document(self) -> Document:
        columns: dict[str, Any] = {
            "value": [*self.grid, *self.labels],
            "prediction": self.predictions,
        }
        columns |= {"low": self.low, "high": self.high} if self.low else {}
        table = format_table(columns | {"rows": self.rows}, 1)
        return Document(f"Partial dependence on {escape_text(self.column)}", [table], [])


class _Grid(NamedTuple):
    component: str | None
    indices: FeatureIndices
    values: Array  # (points, features) numbers or codes
    grid: list[float]
    labels: list[str]
    rows: Array  # (points,)


@dataclass(frozen=True)
class DependenceEstimator:
    """The partial dependence of a fitted `TableEstimator` on any of its input columns."""

    model: Any
    features: Features  # of all training rows, or a sample of them
    row_count: int  # of all training rows
    weights: Floats | None  # of `features`
    exposure: Floats | None  # likewise
    classes: list[str]  # in the model's order
    positive_index: int = 1

    def compute(self, name: str) -> list[PartialDependence]:
        """Return one result, or one for each strong component of a date, or none if constant.

        A text column has none either.
        """
        encoder = self.model.encoding_.encoders[name]
        indices = locate_columns(self.model.encoding_)[name]
        if isinstance(encoder, TextEncoder):
            return []
        if isinstance(encoder, CategoryEncoder):
            grids = [_build_level_grid(encoder, indices)]
        else:
            numbers = self.features.numbers[:, indices.numbers][
                sample_rows(self.features.row_count)
            ]
            grids = list(
                _iter_number_grids(encoder, indices, numbers, self.row_count / len(numbers))
            )
        results = [self._average_predictions(name, grid) for grid in grids if len(grid.rows) > 1]
        results = [result for result in results if np.isfinite(result.predictions).all()]
        min_spread = _MIN_COMPONENT_RATIO * max((result.spread for result in results), default=0)
        return [result for result in results if result.spread > min_spread]

    def _average_predictions(self, name: str, grid: _Grid) -> PartialDependence:
        count, values = self.features.row_count, grid.values
        rows = np.random.default_rng(0).choice(count, min(count, BACKGROUND_ROWS), replace=False)
        repeated, empty = (
            np.repeat(values, len(rows), axis=0),
            np.empty((len(values) * len(rows), 0)),
        )
        scores = score_substitutions(
            lambda batch: self.model.compute_scores(
                self.model.encoding_.write_integer_codes(batch)
            ),
            self.features,
            np.tile(rows, len(values)),
            grid.indices,
            *((empty, repeated) if grid.indices.codes else (repeated, empty)),
        ).reshape(-1, len(values), len(rows))
        is_valid = np.isfinite(scores).all(axis=(0, 1))
        scores, rows = scores[..., is_valid], rows[is_valid]
        weights = np.ones(len(rows)) if self.weights is None else self.weights[rows]
        total = weights.sum() if self.exposure is None else weights @ self.exposure[rows]

        def compute_means(scores: Floats) -> Floats:
            """Return the (classes or 1, points) means."""
            flat = scores.reshape(len(scores), -1)
            if self.classes:
                means = np.exp(self.model.compute_log_probabilities(flat)).T
            else:
                means = self.model.compute_means(flat)
            return means.reshape(len(means), *scores.shape[1:]) @ weights / (total or np.nan)

        means = compute_means(scores)
        output = self.positive_index if len(self.classes) == 2 else np.ptp(means, axis=1).argmax()
        limits = []
        if (margins := self._find_margins(grid)) is not None:
            if len(margins) > 1:
                margins = margins * (np.arange(len(margins)) == output)[:, None]
            bounds = [compute_means(scores + sign * margins[..., None])[output] for sign in (-1, 1)]
            limits = np.sort(bounds, axis=0).tolist()
        return PartialDependence(
            name,
            grid.component,
            self.classes[output] if self.classes else None,
            grid.grid,
            grid.labels,
            means[output].tolist(),
            np.rint(grid.rows).astype(int).tolist(),
            *limits,
        )

    def _find_margins(self, grid: _Grid) -> Floats | None:
        """Return the (outputs, points) half widths of a main effect's band, if there is one."""
        if not hasattr(self.model, "compute_effects") or grid.component in _DATE_CYCLES:
            return None
        encoding, (numbers, codes, _) = self.model.encoding_, grid.indices
        if any(encoder.feature in numbers for encoder in encoding.code_encoders):
            return None  # the column has two terms
        name = encoding.category_names[codes[0]] if codes else encoding.number_names[numbers[0]]
        effect = self.model.compute_effects().get(name)
        if effect is None or effect.high is None:
            return None
        points = np.arange(len(effect.grids[0])) if codes else effect.grids[0]
        return np.array(
            [np.interp(grid.values[:, 0], points, m) for m in effect.high - effect.values]
        )


def _build_level_grid(encoder: CategoryEncoder, indices: FeatureIndices) -> _Grid:
    counts = np.array(encoder.counts)
    codes = np.sort(np.argsort(-counts, kind="stable")[:MAX_LEVELS])
    codes = codes[counts[codes] >= MIN_EFFECT_ROWS]
    return _Grid(
        None, indices, codes[:, None], [], [encoder.levels[c] for c in codes], counts[codes]
    )


def _iter_number_grids(
    encoder: NumberEncoder, indices: FeatureIndices, numbers: Floats, scale: float
) -> Iterator[_Grid]:
    """`numbers` is a sample of the column's features, in which a row stands for `scale` rows."""
    names, missing_count = encoder.derived_features, 0
    if has_indicator := "is missing" in names:
        missing_count, numbers = round(numbers[:, -1].sum() * scale), numbers[numbers[:, -1] == 0]
    elif encoder.missing_fraction:
        numbers = numbers[numbers[:, 0] != encoder.means[0]]
    if not len(numbers):
        return
    is_date = encoder.kind is ColumnType.date
    points, counts = np.unique(numbers[:, 0], return_counts=True)
    if is_discrete := len(points) <= _MAX_DISCRETE_VALUES and not is_date:
        is_frequent = counts * scale >= MIN_EFFECT_ROWS
        points, counts = points[is_frequent], counts[is_frequent]
    else:
        points = _space_points(numbers[:, 0])
        counts = _count_nearest(numbers[:, :1], points[:, None])
        is_discrete = len(points) == 1  # which is only compared with a missing value
    grid = (points - 1970) * DAYS_PER_YEAR if is_date else points
    labels, rows = [f"{x:.10g}" for x in points] if is_discrete else [], counts * scale
    values, changed = points[:, None], indices.numbers[:1]
    if has_indicator:
        values, changed = np.c_[points, 0 * points], [*changed, indices.numbers[-1]]
    if missing_count >= MIN_EFFECT_ROWS:
        values = np.r_[values, [[encoder.means[0], 1]]]
        labels, rows = [*labels, MISSING_LEVEL], np.r_[rows, missing_count]
    component = "trend" if is_date else None
    grid_points = [] if is_discrete else grid.tolist()
    yield _Grid(component, FeatureIndices(changed, []), values, grid_points, labels, rows)

    for component, (cycle_names, days, text) in _DATE_CYCLES.items():
        if columns := [names.index(name) for name in cycle_names if name in names]:
            values = np.transpose([DERIVED_FEATURES[names[column]](days) for column in columns])
            rows = _count_nearest(numbers[:, columns], values) * scale
            kept = np.flatnonzero(rows >= MIN_EFFECT_ROWS)
            yield _Grid(
                component,
                FeatureIndices([indices.numbers[column] for column in columns], []),
                values[kept],
                [] if text else (1.0 * kept).tolist(),
                [text.split()[index] for index in kept] if text else [],
                rows[kept],
            )


def _space_points(values: Floats) -> Floats:
    """Return the values, or equally spaced points, without the tails of the distribution."""
    low, high = np.quantile(
        values, [_TAIL_FRACTION, 1 - _TAIL_FRACTION], method="closest_observation"
    )
    points = np.unique(values[(low <= values) & (values <= high)])
    if len(points) > _GRID_POINTS:
        points = np.linspace(low, high, _GRID_POINTS)
    return np.unique(points.round() if (values % 1 == 0).all() else points)


def _count_nearest(rows: Floats, points: Floats) -> Array:
    distances = np.square(rows[:, None] - points).sum(axis=2)
    return np.bincount(distances.argmin(axis=1), minlength=len(points))
