"""Resolve the `cv` parameter to folds."""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from foldwise.data.column import Array, Column, ColumnType
from foldwise.data.folds import Folds, RowIndices
from foldwise.data.inference.raw_columns import factorize
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_count, quote_text
from foldwise.metrics.crossval import CrossValidationDesign
from foldwise.preprocessing.input_validation import validate_length


class Splitter(Protocol):
    """A scikit-learn cross-validation splitter."""

    def split(self, X: Any, y: Any, groups: Any) -> Iterable[tuple[ArrayLike, ArrayLike]]: ...


type CVLike = (
    int | float | Literal["loo"] | Splitter | Iterable[tuple[ArrayLike, ArrayLike]] | Folds
)
type RandomStateLike = int | np.random.Generator | None

# With less, the first forward folds would train on far fewer rows than the final model.
MIN_TRAINING_FRACTION = 0.5
NO_NEW_GROUPS_MESSAGE = (
    "Every group in the later rows also occurs earlier, so no row is both later and of a new "
    "group. Pass only the time, to predict these groups' future, or only the group, to predict "
    "new groups."
)


def make_folds(
    cv: Any,
    row_count: int,
    *,
    classes: Array | None = None,
    target: Array | None = None,
    groups: Array | None = None,
    time: Array | None = None,
    random_state: Any = 0,
) -> Folds:
    """Return the folds of `cv`, which should be a `CVLike`.

    classes: (rows,) class indices, to stratify by.
    target: (rows, outputs) values, which a splitter gets as y if there are no classes.
    groups: (rows,) labels of rows that must be in the same fold.
    time: (rows,) numbers. With a numeric `cv`, folds then validate only later rows.
    """
    is_count = isinstance(cv, Integral) and int(cv) >= 2
    is_fraction = isinstance(cv, Real) and 0 < float(cv) < 1
    if time is not None and (is_count or is_fraction):
        group_start_times = time if groups is None else compute_group_start_times(time, groups)
        return make_forward_folds(compute_forward_cuts(cv, time), time, group_start_times)
    if is_count:
        return _make_k_folds(int(cv), row_count, classes, groups, random_state)
    if is_fraction:
        return _make_holdout_fold(float(cv), row_count, classes, groups, random_state)
    if (isinstance(cv, str) and cv == "loo") or type(cv).__name__ == "LeaveOneOut":
        if groups is not None:
            return _make_k_folds(
                max(int(encode_groups(groups).max()) + 1, 2), row_count, None, groups, random_state
            )
        _check_unit_count(2, row_count, row_count, is_grouped=False)
        return Folds.leave_one_out(row_count)
    if isinstance(cv, Folds):
        folds = cv
    elif isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise FoldwiseError(
            'cv must be a number of folds from 2 up, a validation fraction, "loo", a splitter or '
            f"a list of splits, not {cv!r}."
        )
    else:
        if classes is None and target is not None:
            classes = target[:, 0] if target.shape[1] == 1 else target
        try:
            X = np.empty((row_count, 1))
            splits = cv.split(X, classes, groups) if hasattr(cv, "split") else cv
            folds = Folds.from_splits(splits, row_count)
        except (IndexError, ValueError) as error:
            raise FoldwiseError(f"cv cannot split these {row_count:,} rows: {error}") from None
    _check_folds(folds, row_count)
    return folds


def encode_groups(groups: Array) -> RowIndices:
    """Return (rows,) group indices from 0, in order of first appearance."""
    if groups.dtype == object:
        return factorize(groups.tolist())[1].astype(np.intp)
    _, first_indices, codes = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_indices))[codes]


def validate_times(time: Any, row_count: int) -> Array | None:
    """Return (rows,) numbers that sort like the numbers or dates in `time`."""
    if time is None:
        return None
    if not isinstance(time, Column):
        time = _make_time_column(np.asarray(time))
    if time.levels is not None:
        raise FoldwiseError(
            f"The time {quote_text(time.name)} must hold dates or numbers, but it holds labels "
            f"such as {quote_text(time.levels[0])}. Write dates as 2026-03-31."
        )
    if time.missing_count:
        raise FoldwiseError(
            f"The time {quote_text(time.name)} is missing in "
            f"{format_count(time.missing_count, 'row')}, which cannot be ordered. Fill in the "
            "times, or remove those rows."
        )
    return validate_length(time.values, row_count, "time")


def _make_time_column(values: Array) -> Column:
    if values.dtype.kind in "OU":
        with suppress(TypeError, ValueError):  # as a date, "1700000000" is a year, and overflows
            values = values.astype(float)
    try:
        if values.dtype.kind in "OU":
            with warnings.catch_warnings(action="ignore"):  # of time zones, which it converts
                values = values.astype("datetime64[us]")
        numbers = (values if values.dtype.kind not in "mM" else values.view(np.int64)).astype(float)
    except (TypeError, ValueError):
        raise FoldwiseError("time must hold numbers, dates, or text such as 2026-03-31.") from None
    return Column("time", ColumnType.number, np.where(values == values, numbers, np.nan))


def make_validation_design(
    folds: Folds, weights: Array | None, groups: RowIndices | None, time: Array | None
) -> CrossValidationDesign:
    """With both groups and time, a time block holds the groups that start in it."""
    if groups is not None and time is not None:
        time = compute_group_start_times(time, groups)
    return CrossValidationDesign.from_folds(folds, weights, groups, time)


def compute_group_start_times(time: Array, groups: Array) -> Array:
    """Return the (rows,) earliest time of each row's group."""
    codes = encode_groups(groups)
    start_times = np.full(codes.max() + 1, np.inf)
    np.minimum.at(start_times, codes, time)
    return start_times[codes]


def find_cut_times(time: Array, fractions: Array) -> Array:
    """Return the distinct times whose fraction of earlier rows is nearest to `fractions`."""
    times, counts = np.unique(time, return_counts=True)
    if len(times) < 2:
        raise FoldwiseError("All rows have the same time, so none is later than another.")
    fractions_before = np.cumsum(counts)[:-1] / len(time)
    midpoints = (fractions_before[:-1] + fractions_before[1:]) / 2
    return np.unique(times[1:][np.searchsorted(midpoints, fractions)])


def compute_forward_cuts(cv: float, time: Array) -> Array:
    """Return each fold's first validation time. `cv` is a fold count or a validation fraction."""
    fractions = np.linspace(MIN_TRAINING_FRACTION, 1, int(cv) + 1)[:-1] if cv >= 2 else [1 - cv]
    return find_cut_times(time, np.asarray(fractions))


def make_forward_folds(cuts: Array, time: Array, group_start_times: Array) -> Folds:
    """A fold trains on all rows before its cut, and validates those up to the next cut.

    Rows with equal times are never separated. Only groups that start after the cut are validated.
    """
    splits = [
        (time < start, (group_start_times >= start) & (time < stop))
        for start, stop in zip(cuts, [*cuts[1:], np.inf], strict=True)
    ]
    if not (splits := [split for split in splits if split[1].any()]):
        raise FoldwiseError(NO_NEW_GROUPS_MESSAGE)
    return Folds.from_splits(splits, len(time))


def _make_holdout_fold(
    fraction: float, row_count: int, classes: Array | None, groups: Array | None, random_state: Any
) -> Folds:
    """Validate evenly spaced units of the shuffled order, which preserves class frequencies."""
    unit_indices = np.arange(row_count) if groups is None else encode_groups(groups)
    unit_count = int(unit_indices.max()) + 1
    _check_unit_count(2, unit_count, row_count, is_grouped=groups is not None)
    order = _shuffle_units(
        unit_count, classes, None if groups is None else unit_indices, random_state
    )
    validation_count = min(max(round(fraction * unit_count), 1), unit_count - 1)
    block = np.zeros(unit_count, np.int32)
    positions = (np.arange(validation_count) + 0.5) * unit_count / validation_count
    block[order[positions.astype(np.intp)]] = 1
    if classes is not None:
        is_class_trained = np.isin(classes, classes[block[unit_indices] == 0])
        block[unit_indices[~is_class_trained]] = 0
    if not block.any():
        raise FoldwiseError("Too few rows share a class to validate any. Merge the rare classes.")
    return Folds(block[unit_indices], np.array([[True, False]]), np.array([[False, True]]))


def _check_unit_count(
    fold_count: int, unit_count: int, row_count: int, *, is_grouped: bool
) -> None:
    if unit_count < fold_count:
        available = (
            format_count(unit_count, "group")
            if is_grouped
            else f"{format_count(row_count, 'row')} (n_samples={row_count})"
        )
        raise FoldwiseError(
            f"Cross-validation with {fold_count} folds needs at least {fold_count} "
            f"{'groups' if is_grouped else 'rows'}, and there are only {available}. "
            "Add some, or use fewer folds."
        )


def _shuffle_units(
    unit_count: int, classes: Array | None, unit_indices: Array | None, random_state: Any
) -> RowIndices:
    order = make_generator(random_state).permutation(unit_count)
    if classes is None:
        return order
    strata = assign_strata(classes.astype(np.intp, copy=False), unit_indices, unit_count)
    return order[np.argsort(strata[order], kind="stable")]


def _make_k_folds(
    fold_count: int, row_count: int, classes: Array | None, groups: Array | None, random_state: Any
) -> Folds:
    """Shuffle the units (rows or groups), sort them by class, and assign folds round-robin."""
    unit_indices = None if groups is None else encode_groups(groups)
    unit_count = row_count if unit_indices is None else int(unit_indices.max()) + 1
    _check_unit_count(fold_count, unit_count, row_count, is_grouped=unit_indices is not None)
    order = _shuffle_units(unit_count, classes, unit_indices, random_state)
    block = np.empty(unit_count, np.int32)
    block[order] = np.arange(unit_count, dtype=np.int32) % fold_count
    if classes is not None:
        _keep_every_class_in_training(
            block, fold_count, classes.astype(np.intp, copy=False), unit_indices
        )
    valid = np.eye(fold_count, max(fold_count, int(block.max()) + 1), dtype=bool)
    valid = valid[np.bincount(block, minlength=fold_count)[:fold_count] > 0]
    is_used = np.bincount(block, minlength=valid.shape[1]) > 0
    if len(valid) < 2:
        raise FoldwiseError(
            "Too few rows share a class for cross-validation. Each class needs at least two "
            f"{'rows' if unit_indices is None else 'groups'}: add some, or merge the rare classes."
        )
    if not is_used.all():
        block, valid = (np.cumsum(is_used, dtype=np.int32) - 1)[block], valid[:, is_used]
    return Folds(block if unit_indices is None else block[unit_indices], ~valid, valid)


def make_generator(random_state: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise FoldwiseError(
            f"random_state must be a non-negative integer or None, not {random_state!r}."
        ) from None


def assign_strata(classes: Array, unit_indices: Array | None, unit_count: int) -> NDArray[np.int16]:
    """A group counts as its rarest class. NumPy sorts 16-bit integers in linear time."""
    if unit_indices is None:
        return classes.astype(np.int16)
    frequency_ranks = np.argsort(np.argsort(np.bincount(classes), kind="stable")).astype(np.int16)
    strata = np.full(unit_count, frequency_ranks.max())
    np.minimum.at(strata, unit_indices, frequency_ranks[classes])
    return strata


def _keep_every_class_in_training(
    block: Array, fold_count: int, classes: Array, unit_indices: Array | None
) -> None:
    """A class that lies in one fold moves to an extra block, which all folds train on."""
    cells = classes * fold_count + (block if unit_indices is None else block[unit_indices])
    counts = np.bincount(cells, minlength=(classes.max() + 1) * fold_count).reshape(-1, fold_count)
    if (is_in_one_fold := np.count_nonzero(counts, axis=1) == 1).any():
        row_mask = is_in_one_fold[classes]
        block[row_mask if unit_indices is None else unit_indices[row_mask]] = fold_count


def _check_folds(folds: Folds, row_count: int) -> None:
    if len(folds.block_indices) != row_count:
        raise FoldwiseError(
            f"cv has folds for {len(folds.block_indices):,} rows, but X has {row_count:,}."
        )
    if not len(folds):
        raise FoldwiseError("cv gave no splits. A generator is exhausted by one fit: pass a list.")
    if folds.is_leave_one_out:
        return
    if not (folds.train.any(axis=1) & folds.valid.any(axis=1)).all():
        raise FoldwiseError("Each split in cv needs both training rows and validation rows.")
    if (folds.train & folds.valid).any():
        raise FoldwiseError(
            "A split in cv validates on rows that it trains on. They must be disjoint."
        )
