"""Find inputs that restate the target."""

import numpy as np

from foldwise.data.column import Array, Column
from foldwise.metrics.dependence import compute_scaled_xi
from foldwise.metrics.interval import Floats
from foldwise.study.detection.residuals import rank_with_ties
from foldwise.study.problem import Problem
from foldwise.study.splitting.periods import convert_periods

XI_THRESHOLD, SCREENING_XI = 0.95, 0.1
CORRELATION_THRESHOLD = 0.99
MAX_RECODING_ERROR = 0.03
MIN_ROW_COUNT, MIN_CLASS_ROWS = 20, 5
_SAMPLE_CELLS, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 250_000, 1000, 8192


def find_leaks(problem: Problem, time: str | None) -> list[str]:
    """Return their names, from the training rows. `time` is a column that the rows follow."""
    names = list(problem.preprocessor.encoders)
    if len(names) < 2:  # a sole input is the relation that the user wants to fit
        return []
    rows = _sample_rows(problem, max(_MIN_SAMPLE_ROWS, _SAMPLE_CELLS // len(names)))
    columns = [problem.inputs[name].take(rows) for name in names if name != time]
    target, is_classification = problem.encoded_target[rows], bool(problem.classes)
    scores = compute_scaled_xi(
        [column.values for column in columns], target, classes=is_classification
    )
    restates_target = _recodes_classes if is_classification else _is_proxy
    leaks = [
        column.name
        for column, score in zip(columns, scores, strict=True)
        if score >= XI_THRESHOLD or (score >= SCREENING_XI and restates_target(column, target))
    ]
    return leaks if time is None else [n for n in leaks if not _is_lagged(problem, n, time)]


def _is_lagged(problem: Problem, name: str, time: str) -> bool:
    """Whether column `name` predicts the previous row's target as well as the current row's.

    So do yesterday's value, and any column that only follows the time.
    """
    order = np.argsort(convert_periods(problem.training[time]).values, kind="stable")
    column, target = problem.inputs[name].take(order[1:]), problem.encoded_target[order]
    codes = np.unique(column.values, return_inverse=True)[1].astype(np.float64)
    if column.levels is None and not problem.classes:
        current, previous = (
            _compute_abs_correlation(codes, rank_with_ties(y)) for y in (target[1:], target[:-1])
        )
    else:
        random_order = np.random.default_rng(0).permutation(len(codes))
        current, previous = (
            compute_scaled_xi(
                [codes[random_order]], y[random_order], classes=bool(problem.classes)
            )[0]
            for y in (target[1:], target[:-1])
        )
    return bool(1 - current > 0.95 * (1 - previous))


def _sample_rows(problem: Problem, size: int) -> Array:
    """Shuffled indices, with one row of a group: its constant columns would predict the others."""
    rows = np.random.default_rng(0).permutation(problem.training.row_count)
    if problem.groups is not None and problem.groups.max() + 1 >= MIN_ROW_COUNT:
        rows = rows[np.sort(np.unique(problem.groups[rows], return_index=True)[1])]
    if problem.classes:  # each class equally often at first, so that a rare one is kept
        classes = problem.encoded_target[rows]
        by_class = np.argsort(classes, kind="stable")
        position = np.arange(len(rows)) - np.searchsorted(classes[by_class], classes[by_class])
        return rows[np.sort(by_class[np.argsort(position, kind="stable")][:size])]
    return rows[: min(size, _MAX_SAMPLE_ROWS)]


def _is_proxy(column: Column, target: Floats) -> bool:
    """Whether Pearson's or Spearman's correlation reaches the threshold."""
    is_present = ~column.is_missing
    if column.levels is not None or is_present.sum() < max(MIN_ROW_COUNT, len(column) / 2):
        return False
    values, target = column.values[is_present], target[is_present]
    # A few extreme rows alone can give a Pearson correlation near 1.
    low, high = np.quantile(target, [0.02, 0.98])
    is_central = (low <= target) & (target <= high)
    pearson = min(
        _compute_abs_correlation(values, target),
        _compute_abs_correlation(values[is_central], target[is_central]) + 0.02,
    )
    spearman = _compute_abs_correlation(rank_with_ties(values), rank_with_ties(target))
    return max(pearson, spearman) >= CORRELATION_THRESHOLD


def _compute_abs_correlation(a: Floats, b: Floats) -> float:
    """Return |r|, or 0 if either is constant."""
    if not (np.ptp(a) and np.ptp(b)):
        return 0.0
    return float(abs(np.corrcoef(a / abs(a).max(), b / abs(b).max())[0, 1]))


def _recodes_classes(column: Column, classes: Array) -> bool:
    """Whether a column of few values gives the class, with few errors overall or in each class."""
    _, codes = np.unique(column.values, return_inverse=True)
    value_count, class_count = int(codes.max()) + 1, int(classes.max()) + 1
    if value_count > 2 * class_count + 1:
        return False
    cells = np.bincount(codes * class_count + classes, minlength=value_count * class_count)
    table: Array = cells.reshape(value_count, class_count)
    table = table[:, table.sum(axis=0) >= MIN_CLASS_ROWS]
    if table.shape[1] < 2 or table.sum() < max(MIN_ROW_COUNT, MIN_CLASS_ROWS * value_count):
        return False
    sizes = table.sum(axis=0)
    error, baseline_error = 1 - np.array([table.max(axis=1).sum(), sizes.max()]) / sizes.sum()
    balanced_error = 1 - (table / sizes).max(axis=1).sum() / len(sizes)
    return bool(
        error <= min(MAX_RECODING_ERROR, baseline_error / 4) or balanced_error <= MAX_RECODING_ERROR
    )
