"""A classifier's `class_weight`, as row weights."""

import math
from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from foldwise.data.column import Array
from foldwise.data.dataset import Dataset
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_list, quote_text


def apply_class_weights(data: Dataset, class_weight: Any, classes: Array) -> Dataset:
    """Multiply each row's weight by its class's. "balanced" equalises the classes' totals."""
    if class_weight is None:
        return data
    totals = data.map_reduce(_sum_weights_by_class)
    if isinstance(class_weight, str) and class_weight == "balanced":
        factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    else:
        factors = _validate_class_weight(class_weight, classes.tolist())
    if not (factors * totals).any():
        raise FoldwiseError(
            f"class_weight={class_weight!r} leaves every row with weight zero. At least one class "
            "in y needs a positive weight."
        )
    return data.scale_weights(partial(_get_row_factors, factors))


def _sum_weights_by_class(data: Dataset) -> Array:
    return np.bincount(data.target[0].astype(np.intp), data.weights, data.family.class_count)


def _get_row_factors(class_factors: Array, target: Array) -> Array:
    return class_factors[target[0].astype(np.intp)]


def _validate_class_weight(class_weight: Any, classes: list[Any]) -> Array:
    """Return the (classes,) weights of a mapping. An unlisted class has weight 1."""
    if not isinstance(class_weight, Mapping) or not all(
        isinstance(weight, Real) and 0 <= float(weight) < math.inf
        for weight in class_weight.values()
    ):
        raise FoldwiseError(
            'class_weight must be None, "balanced", or a dict from classes to non-negative '
            f"numbers, not {class_weight!r}."
        )
    unknown = [label for label in class_weight if label not in classes]
    # A fold may lack a listed class, so unknown labels are allowed if all its classes are listed.
    if unknown and not all(label in class_weight for label in classes):
        raise FoldwiseError(
            f"class_weight names {unknown[0]!r}, which is not a class. "
            f"The classes are {format_list([quote_text(label) for label in classes])}."
        )
    return np.array([class_weight.get(label, 1) for label in classes], np.float64)
