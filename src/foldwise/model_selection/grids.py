"""Expand a parameter grid, and report its failed candidates."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from foldwise.errors import FoldwiseError
from foldwise.formatting import format_count, warn
from foldwise.metrics.interval import Floats
from foldwise.model_selection.fitting import clone_with_parameters
from foldwise.model_selection.protocols import Parameters

type GridLike = Mapping[str, Iterable[object]] | Iterable[Mapping[str, object]]


def expand_grid(estimator: Any, grid: Any) -> list[Parameters]:
    """Return the candidates of `grid`, after checking that `estimator` has their parameters."""
    try:
        candidates = list(ParameterGrid(grid) if isinstance(grid, Mapping | list | tuple) else grid)
        # A step's parameters depend on which step is selected, so they cannot be checked here.
        top_level_parameters = {
            name: value
            for candidate in candidates
            for name, value in candidate.items()
            if "__" not in name
        }
        clone(estimator).set_params(**top_level_parameters)
    except (TypeError, ValueError, AttributeError) as error:
        raise FoldwiseError(f"grid must map parameter names to lists of values. {error}") from None
    if not candidates:
        raise FoldwiseError(f"grid={grid!r} has no candidates.")
    return candidates


def list_family_variants(estimator: Any, candidates: Sequence[Parameters]) -> list[Any]:
    """Return the candidates as estimators, or none if they cannot differ in their family."""
    can_differ = any(
        name.rpartition("__")[2] in ("family", "power", "theta") or hasattr(value, "fit")
        for candidate in candidates
        for name, value in candidate.items()
    )
    return [clone_with_parameters(estimator, c) for c in candidates] if can_differ else []


def drop_failed_candidates(
    candidates: Sequence[Parameters], results: Sequence[Floats | Exception]
) -> dict[int, Floats]:
    """Return the losses by candidate index. Warn of failures, or raise the first if all failed."""
    losses, errors = dict[int, Floats](), dict[int, Exception]()
    for index, result in enumerate(results):
        if isinstance(result, Exception):
            errors[index] = result
        else:
            losses[index] = result
    if errors:
        index, error = next(iter(errors.items()))
        if not losses:
            raise error
        warn(f"{format_count(len(errors), 'candidate')} failed, first {candidates[index]}: {error}")
    return losses
