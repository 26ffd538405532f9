"""Validation of an additive estimator's parameters and of the size of its fit."""

import math
from numbers import Integral, Real
from typing import Any

from foldwise.data.column import Array
from foldwise.data.features import Features
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text
from foldwise.preprocessing.preprocessor import Preprocessor

MAX_LEVEL_PAIRS = 1_000_000
MAX_INTERACTIONS = 200
MAX_LISTED_SURFACES = 1000  # listed pairs times outputs
MAX_FOLDS = 100
MAX_TOTAL_COEFFICIENTS = 5_000_000  # of all folds and outputs; the solver keeps about 50 copies
_MIN_SPLINE_COEFFICIENTS = 4


def parse_smoothing(smoothing: Any) -> float | None:
    """Return the factor on the penalties, or None for "cv"."""
    if isinstance(smoothing, str) and smoothing == "cv":
        return None
    if not (isinstance(smoothing, Real) and 1e-6 <= float(smoothing) <= 1e6):
        raise FoldwiseError(
            f'smoothing must be "cv" or a number from 1e-6 to 1e6, not {smoothing!r}.'
        )
    return float(smoothing)


def parse_interactions(
    interactions: Any, preprocessor: Preprocessor, signs: Array
) -> int | list[tuple[int, int]] | None:
    """Return a maximum count, ascending pairs of feature indices, or None for "cv".

    The categorical features follow the numeric ones. `signs` is the result of `parse_monotone`.
    """
    if isinstance(interactions, str) and interactions == "cv":
        return None
    is_count = isinstance(interactions, Integral) and not isinstance(interactions, bool)
    if is_count and 0 <= interactions <= MAX_INTERACTIONS:
        return int(interactions)
    if not (
        isinstance(interactions, list | tuple)
        and len(interactions) <= MAX_INTERACTIONS
        and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in interactions)
    ):
        raise FoldwiseError(
            f'interactions must be "cv", a count from 0 to {MAX_INTERACTIONS}, or a list of at '
            f'most that many pairs, such as [("age", "region")], not {quote_text(interactions)}.'
        )
    pairs = set()
    for pair in interactions:
        first, second = (_find_feature(column, preprocessor, signs) for column in pair)
        if first is not None and first == second:
            raise FoldwiseError(
                f"interactions pairs {quote_text(pair[0])} with itself. Remove that pair: the "
                "column's main effect is nonlinear already."
            )
        if first is not None and second is not None:
            indices = [index - len(signs) for index in (first, second) if index >= len(signs)]
            if math.prod(len(preprocessor.frequencies[i]) for i in indices) > MAX_LEVEL_PAIRS:
                raise FoldwiseError(
                    f"interactions pairs {quote_text(pair[0])} with {quote_text(pair[1])}, which "
                    f"have over {MAX_LEVEL_PAIRS:,} pairs of levels. Group their levels."
                )
            pairs.add((min(first, second), max(first, second)))
    return sorted(pairs)


def _find_feature(column: Any, preprocessor: Preprocessor, signs: Array) -> int | None:
    """Return the index of a feature, or of a column's first feature. An empty column has none."""
    names, features = preprocessor.names, preprocessor.number_names + preprocessor.category_names
    is_index = isinstance(column, Integral) and 0 <= int(column) < len(names)
    name = names[column] if is_index else column
    if isinstance(name, str) and preprocessor.dropped_columns.get(name) == "empty":
        return None
    if name in features:
        index = features.index(name)
    elif name in names and names.index(name) in (sources := preprocessor.number_sources):
        index = sources.index(names.index(name))
    else:
        raise FoldwiseError(
            f"interactions names {quote_text(column)}, which is not a numeric, date or categorical "
            f"column of X. Use a column name, or an index from 0 to {len(names) - 1}."
        )
    if index < len(signs) and signs[index]:
        raise FoldwiseError(
            f"interactions and monotone both name {quote_text(name)}, but an interaction could "
            "reverse the column's direction. Remove it from one of them."
        )
    return index


def check_pair_count(interactions: int | list[tuple[int, int]] | None, output_count: int) -> None:
    """Refuse too many listed pairs. The fit itself bounds the number of selected ones."""
    if isinstance(interactions, list) and len(interactions) * output_count > MAX_LISTED_SURFACES:
        raise FoldwiseError(
            f"interactions lists {len(interactions)} pairs, and with {output_count:,} outputs the "
            f"limit is {MAX_LISTED_SURFACES // output_count}. List fewer pairs."
        )


def explain_oversize(features: Features, output_count: int, fold_count: int) -> str | None:
    """Return why an additive model cannot be fitted with this many folds, or None if it can."""
    if fold_count > MAX_FOLDS:
        return f"cv gives {fold_count:,} folds, and the limit is {MAX_FOLDS}. Use cv=5."
    level_count = sum(map(len, features.frequencies))
    size = _MIN_SPLINE_COEFFICIENTS * features.numbers.shape[1] + level_count
    if (total := size * output_count * (fold_count + 1)) > MAX_TOTAL_COEFFICIENTS:
        return (
            f"it needs {total:,} coefficients for {output_count:,} outputs and {fold_count} folds, "
            f"and the limit is {MAX_TOTAL_COEFFICIENTS:,}. Use fewer columns, or a linear model."
        )
    return None
