"""The options of model selection."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from foldwise.compute import find_backend
from foldwise.errors import FoldwiseError
from foldwise.estimators.monotone import Monotone

PRESETS = ("fast", "default", "best")
PREFERENCES = ("accurate", "simple")
DEFAULT_MODELS = ("linear", "polynomial", "additive", "trees", "mlp", "ensemble")
FAST_MODELS = ("linear", "additive", "trees", "mlp", "ensemble")


@dataclass(frozen=True)
class SelectionConfig:
    models: tuple[str, ...]  # the candidates beside the baseline
    preset: str = "default"
    prefer: str = "accurate"
    time_limit: float | None = None  # in seconds
    cv: Any = 5
    seed: Any = 0
    alpha: float | None = None  # None is cross-validated
    trees: bool | None = None
    family: str | None = None  # None is chosen from the data
    monotone: Monotone = None
    n_jobs: int | None = None
    device: str = "cpu"

    def __post_init__(self) -> None:
        for name, values in (("preset", PRESETS), ("prefer", PREFERENCES)):
            if (value := getattr(self, name)) not in values:
                raise FoldwiseError(f"{name} must be one of {', '.join(values)}, not {value!r}.")
        if self.trees is not None and not isinstance(self.trees, bool):
            raise FoldwiseError(f"trees must be True, False or None, not {self.trees!r}.")
        limit = self.time_limit
        if limit is not None and not (isinstance(limit, Real) and 0 < limit < math.inf):
            raise FoldwiseError(
                f"time_limit (--time-limit) must be a positive number of seconds, not {limit!r}."
            )
        if self.alpha is not None and not (
            isinstance(self.alpha, Real) and 0 <= self.alpha < math.inf
        ):
            raise FoldwiseError(f"--alpha is a penalty from 0 up, not {self.alpha}.")
        find_backend(self.device)

    @property
    def estimator_options(self) -> dict[str, Any]:
        return {"cv": self.cv, "random_state": self.seed, "n_jobs": self.n_jobs}


def parse_models(models: str | Sequence[str] | None, preset: str) -> tuple[str, ...]:
    """Return the names in a sequence or between commas, or else those of `preset`."""
    if models is None:
        return FAST_MODELS if preset == "fast" else DEFAULT_MODELS
    names = models.split(",") if isinstance(models, str) else models
    if not isinstance(names, Iterable):
        raise FoldwiseError(f'models must be names, as in "linear,trees", not {models!r}.')
    return tuple(str(name).strip().lower() for name in names)
