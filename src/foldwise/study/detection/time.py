"""Find a column of times in which neighbouring rows have similar targets."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from foldwise.data.column import Array, Column, ColumnType
from foldwise.data.column_statistics import DAYS_PER_YEAR, DERIVED_FEATURES
from foldwise.data.inference.identifiers import split_words
from foldwise.metrics.interval import Floats
from foldwise.study.detection.residuals import ScreeningModel, average_by_code, regress_out
from foldwise.study.splitting.periods import convert_periods

MIN_TIME_COUNT, MIN_BIN_COUNT = 6, 12
MAX_MISSING_FRACTION = 0.2
Z_THRESHOLD = 3.5  # one-sided p = 0.0002, as several scales and responses are tested
MIN_SELF_NORMALIZED_Z = 2.0
_SCALE_FACTOR, _TREND_DEGREE, _MAX_PANEL_KEYS, _MAX_CYCLE_LENGTH = 4, 3, 2, 60
_ORDERED_FRACTION = 0.95
_CYCLE_WORDS = {"quarter", "month", "week", "day", "hour", "minute", "second"}
_TIME_WORDS = _CYCLE_WORDS | {"t", "ts", "dt", "time", "timestamp", "date", "datetime", "year"}
_TIME_WORDS |= {"period", "step", "timestep", "epoch", "wave", "created"}
_QUALIFIERS = {"index", "idx", "number", "num", "no", "id", "stamp", "unix", "utc", "event", "at"}
_BIRTH_WORDS = {"birth", "birthdate", "birthday", "born", "dob"}


def find_time_column(
    model: ScreeningModel, columns: Sequence[Column], *, has_entity: bool
) -> str | None:
    """Return the name of the column with the strongest autocorrelation, if that is significant.

    An entity's rows may share a date, so with `has_entity` only different times are compared.
    """
    keys = [c for c in columns if c.levels and 1 < len(c.levels) <= len(c) / MIN_TIME_COUNT]
    keys = sorted(keys, key=lambda key: -len(key.levels or ()))[:_MAX_PANEL_KEYS]
    candidates = filter(None, map(_convert_to_time, columns))
    scores = {time.name: _score_time(model, time, keys, has_entity) for time in candidates}
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best is not None and scores[best] > Z_THRESHOLD else None


def _convert_to_time(column: Column) -> Column | None:
    """Return the column's times, or None if it cannot be the time of the rows."""
    words = {word.removesuffix("s") if len(word) > 3 else word for word in split_words(column.name)}
    time = convert_periods(column)
    is_date = column.kind is ColumnType.date or time is not column
    # "study_time" and "year_built" are measurements.
    is_named = time.levels is None and words & _TIME_WORDS and words <= _TIME_WORDS | _QUALIFIERS
    if not (is_date or is_named) or words & _BIRTH_WORDS:
        return None
    times, counts = np.unique(time.values[~time.is_missing], return_counts=True)
    if len(times) < MIN_TIME_COUNT or time.missing_count > MAX_MISSING_FRACTION * len(time):
        return None
    is_cycle = words & _CYCLE_WORDS and len(times) <= _MAX_CYCLE_LENGTH
    is_regular = np.ptp(np.diff(times)) == 0 and counts.max() <= 1.2 * counts.min() and not is_cycle
    is_unix_time = times[0] > 3e8
    return time if is_date or is_regular or is_unix_time or _is_ordered(time) else None


def _is_ordered(column: Column) -> bool:
    """Whether the file follows the column, in either direction. A panel restarts it at times."""
    steps = np.diff(column.values[~column.is_missing])
    increasing_fraction = (steps > 0).sum() / (steps != 0).sum()
    return bool(max(increasing_fraction, 1 - increasing_fraction) >= _ORDERED_FRACTION)


def _score_time(model: ScreeningModel, time: Column, keys: list[Column], has_entity: bool) -> float:
    """Return the largest z of a lag-1 autocorrelation, of the target or of its residuals."""
    # Equal times come in random order, since the file may be sorted by the target.
    order = np.random.RandomState(0).permutation(np.flatnonzero(~time.is_missing))
    order = order[np.argsort(time.values[order], kind="stable")]
    starts = np.flatnonzero(np.diff(time.values[order], prepend=-np.inf))
    terms = np.nan_to_num(_build_calendar_terms(time, len(starts)))
    terms[:, time.is_missing] = terms[:, order].mean(axis=1, keepdims=True)
    residuals = model.compute_residuals([time.name], terms)
    series = [*(regress_out(response, terms) for response in model.responses), *residuals]
    scales = list(_iter_bin_starts(starts))
    if not has_entity and len(starts) < len(order):
        scales.append(np.arange(len(order)))
    scores = [_test_bins(values[order], bins) for values in series for bins in scales]
    scores += [_test_panel(values, time, key, order) for values in residuals for key in keys]
    return max(scores, default=0.0)


def _build_calendar_terms(column: Column, time_count: int) -> Floats:
    """Return (terms, rows) effects of the time itself, which a shuffled split measures truly.

    A trend is one only if the file is not in time order. Otherwise new rows will come later,
    and a model must extrapolate it.
    """
    days, span = column.values, np.nanmax(column.values) - np.nanmin(column.values)
    degree = 0 if _is_ordered(column) else min(_TREND_DEGREE, 1 + time_count // 100)
    terms = [((days - np.nanmin(days)) / span - 0.5) ** (1 + power) for power in range(degree)]
    if column.kind is ColumnType.date:
        cycles = ["hour"] * int(span >= 7) + ["season"] * int(span > 1.9 * DAYS_PER_YEAR)
        terms += [
            DERIVED_FEATURES[f"{cycle} {f}"](days) for cycle in cycles for f in ("sin", "cos")
        ]
        terms += [np.floor(days) % 7 == day for day in range(6)] if span >= 70 else []
    return np.reshape(terms, (len(terms), len(column))).astype(np.float64)


def _iter_bin_starts(starts: Array) -> Iterator[Array]:
    """Ever wider bins of whole times. A slow drift under much noise shows only in wide ones."""
    while len(starts) >= MIN_BIN_COUNT:
        yield starts
        starts = starts[::_SCALE_FACTOR]


def _test_bins(values: Floats, starts: Array) -> float:
    sums = np.add.reduceat(values, starts) / np.sqrt(np.diff(starts, append=len(values)))
    sums -= sums.mean()
    return _test_correlation(sums[:-1], sums[1:])


def _test_panel(values: Floats, time: Column, key: Column, order: Array) -> float:
    """Each key may have a series of its own, which the sum over all keys would hide."""
    order = order[np.argsort(key.values[order], kind="stable")]
    codes, times = key.values[order] + 1, time.values[order]
    deviations = values[order] - average_by_code(codes, values[order])
    is_step = (codes[1:] == codes[:-1]) & (times[1:] > times[:-1])
    return _test_correlation(deviations[:-1][is_step], deviations[1:][is_step])


def _test_correlation(lagged_values: Floats, current_values: Floats) -> float:
    """Return Fisher's z of the correlation of two centered series, or 0 if it is not positive."""
    products = lagged_values * current_values
    # With a rare class, two or three adjacent rows would pass for a correlation.
    if products.sum() <= max(MIN_SELF_NORMALIZED_Z * float(np.linalg.norm(products)), 1e-9):
        return 0.0
    correlation = products.sum() / (np.linalg.norm(lagged_values) * np.linalg.norm(current_values))
    return math.atanh(min(correlation, 0.999999)) * math.sqrt(len(products) - 3)
