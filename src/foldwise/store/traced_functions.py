"""NumPy functions in terms of simpler ones, for the exports' tracers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from foldwise.compute.tracing.composites import COMPOSITES
from foldwise.data.column import Array

# A tracer uses those that its target lacks.
EXPORT_DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    **COMPOSITES,
    "cos": lambda x: np.sin(x + np.pi / 2),
    "expm1": lambda x: np.exp(x) - 1,
    "not_equal": lambda a, b: ~(a == b),
    "floor_divide": lambda a, b: np.floor(a / b),
    "remainder": lambda a, b: a - b * (a // b),
}


def interpolate(x: Any, knots: Array, values: Array) -> Any:
    """Return np.interp as values[0] + Σ increment · clip((x − knot) / width, 0, 1)."""
    starts, widths, increments = knots[:-1, None], np.diff(knots)[:, None], np.diff(values)[:, None]
    if not len(starts):
        return values[0]
    return values[0] + (increments * np.clip((x - starts) / widths, 0, 1)).sum(axis=0)
