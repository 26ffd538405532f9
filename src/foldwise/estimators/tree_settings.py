"""Validation of a tree estimator's parameters and of its dataset."""

from numbers import Integral, Real
from typing import Any

from foldwise.data.dataset import Dataset
from foldwise.errors import FoldwiseError
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.trees.forest import MAX_DEPTH
from foldwise.trees.model import TreeModel
from foldwise.trees.settings import TreeSettings

MAX_FOLDS = 100
MAX_ROUNDS = 100_000
# The type and the closed range of each parameter.
_RANGES: dict[str, tuple[type, float, float]] = {
    "learning_rate": (Real, 1e-4, 1),
    "max_depth": (Integral, 1, MAX_DEPTH),
    "min_leaf_weight": (Real, 0, 1e9),
    "l2_penalty": (Real, 0, 1e9),
    "row_fraction": (Real, 1e-3, 1),
    "column_fraction": (Real, 1e-3, 1),
    "max_bins": (Integral, 2, 65_536),
    "pair_inputs": (Integral, 0, 256),
    "pair_stages": (Integral, 1, 4),
    "projection_inputs": (Integral, 0, 1024),
    "linear_start": (Real, 0, 1),
    "max_rounds": (Integral, 1, MAX_ROUNDS),
}


def validate_settings(settings: TreeSettings) -> None:
    for name, (kind, low, high) in _RANGES.items():
        if not _is_in_range(value := getattr(settings, name), kind, low, high):
            noun = "an integer" if kind is Integral else "a number"
            raise FoldwiseError(f"{name} must be {noun} from {low:g} to {high:g}, not {value!r}.")


def parse_rounds(rounds: Any) -> int | None:
    """Return the number of rounds, or None for "cv"."""
    if isinstance(rounds, str) and rounds == "cv":
        return None
    if not _is_in_range(rounds, Integral, 0, MAX_ROUNDS):
        raise FoldwiseError(
            f'rounds must be "cv" or an integer from 0 to {MAX_ROUNDS}, not {rounds!r}.'
        )
    return int(rounds)


def check_dataset(data: Dataset, uses_folds: bool) -> None:
    if data.partitioned:
        raise FoldwiseError(
            f"Boosted trees need all {data.row_count:,} rows in memory, but the table is "
            "partitioned. Raise --memory, or use a linear or additive model or a network."
        )
    if uses_folds and (fold_count := len(data.get_folds())) > MAX_FOLDS:
        raise FoldwiseError(
            f"cv gives {fold_count:,} folds, and the limit for trees is {MAX_FOLDS}. Use cv=5."
        )


def _is_in_range(value: Any, kind: type, low: float, high: float) -> bool:
    return not isinstance(value, bool) and isinstance(value, kind) and low <= value <= high  # type: ignore[operator]


def check_saved_model(model: TreeModel, encoding: Preprocessor, output_count: int) -> None:
    sizes = len(encoding.number_names), list(map(len, encoding.levels))
    if not (model.members and all(m.is_valid(*sizes, output_count) for m in model.members)):
        raise FoldwiseError("The saved trees have inconsistent arrays. Fit the model again.")
