"""Validation of a regressor's family, and of the rows that it is fitted to."""

import math
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from foldwise.data.column import Array
from foldwise.data.dataset import Dataset, multiply_weights
from foldwise.data.folds import OutOfFoldScores
from foldwise.errors import FitError, FoldwiseError
from foldwise.losses import Family, Gamma, LogLinkFamily, Tweedie, get_regression_family

_MAX_OFFSET = 100  # with the log link; sums of e^offset and their squares must stay finite


def create_family(name: str, output_count: int, power: Any, theta: Any) -> Family:
    """A parameter that is left to be estimated has its family's default."""
    shape = {}
    if not (isinstance(power, str) and power == "cv"):
        if not (isinstance(power, Real) and 1 < float(power) < 2):
            raise FoldwiseError(
                f'power must be "cv" or a number between 1 and 2, not {power!r}. For 1, use '
                'family="poisson", and for 2, family="gamma".'
            )
        shape["power"] = float(power)
    if theta is not None:
        if not (isinstance(theta, Real) and 0 < float(theta) < math.inf):
            raise FoldwiseError(f"theta must be None or a positive number, not {theta!r}.")
        shape["theta"] = float(theta)
    return get_regression_family(name, output_count, **shape)


def require_log_link(family: Family) -> None:
    if not isinstance(family, LogLinkFamily):
        raise FoldwiseError(
            f"An exposure multiplies the mean, which the {family.name} family cannot do. Use the "
            "family poisson, negative_binomial, gamma or tweedie."
        )


def check_target(
    family: Family, target: Array, is_exposed: Array | bool, row_indices: Array | None = None
) -> None:
    """Raise FoldwiseError at the first row whose (outputs, rows) `target` is impossible.

    `row_indices` gives the rows' indices in the user's table, if they are not 0, 1, 2, ...
    """
    is_valid = np.where(is_exposed, family.target_range.contains(target), target == 0)
    if is_valid.all():
        return
    row, output = np.argwhere(~is_valid.T)[0]
    number = 1 + (row if row_indices is None else row_indices[row])
    subject = f"The target is {target[output, row]:g} in row {number:,}"
    if not np.broadcast_to(is_exposed, target.shape[1])[row]:
        raise FoldwiseError(f"{subject}, whose exposure is 0. Correct one of them.")
    remedy = "use the family tweedie" if target[output, row] == 0 else "use another family"
    raise FoldwiseError(
        f"{subject}, but the {family.name} family requires a value in {family.target_range}. "
        f"Correct it, or {remedy}."
    )


def check_log_offset(offset: Array, row_indices: Array | None = None) -> None:
    """Raise FitError at the first row whose finite `offset` is too large for the log link."""
    if (is_extreme := np.isfinite(offset) & (abs(offset) > _MAX_OFFSET)).any():
        row = is_extreme.argmax()
        raise FitError(
            f"The offset is {offset[row]:g} in row "
            f"{1 + (row if row_indices is None else row_indices[row]):,}, but it is a logarithm "
            f"and must be within ±{_MAX_OFFSET}. For a factor on the mean, use exposure=."
        )


def validate_rows(data: Dataset) -> Dataset:
    """Return `validate_batch(data)`, if these rows alone give a finite estimate."""
    data = validate_batch(data)
    weights = 1.0 if data.weights is None else data.weights
    if isinstance(data.family, LogLinkFamily) and not (data.target * weights).any(axis=1).all():
        raise FoldwiseError(
            f"The target is 0 in every row of positive weight, so the {data.family.name} family "
            "has no finite estimate. Check that it is the right column."
        )
    return data


def validate_batch(data: Dataset) -> Dataset:
    """Check the target, and give the weight 0 to rows of exposure 0, which tell nothing."""
    if not isinstance(data.family, LogLinkFamily):
        return data
    offset = data.features.offset
    is_exposed = np.isfinite(offset) if offset is not None else np.ones(1, bool)
    check_target(data.family, data.target, is_exposed)
    if offset is not None:
        check_log_offset(offset)
    if offset is None or is_exposed.all():
        return data
    weights = (1.0 if data.weights is None else data.weights) * is_exposed
    # Any valid values do, as long as 0 times their loss is 0.
    features = replace(data.features, offset=np.where(is_exposed, offset, 0))
    target = np.where(is_exposed, data.target, 1)
    return replace(data, features=features, target=target, weights=np.asarray(weights))


def weight_by_exposure(data: Dataset) -> Dataset:
    """Weight a row of exposure t by t^(p−1), as the sum of t units has the variance φ·t·rate^p."""
    family = data.family
    if data.features.offset is None or not isinstance(family, Gamma | Tweedie):
        return data
    return data.map_rows(partial(_scale_weights_by_offset, family.variance_power - 1))


def _scale_weights_by_offset(exponent: float, rows: Any) -> Any:
    return multiply_weights(rows, np.exp(exponent * rows.features.offset))


def replace_scores_of_zero_folds(held_out: OutOfFoldScores, data: Dataset) -> OutOfFoldScores:
    """A fold that trains on zeros alone has the log mean −∞. Like a baseline, count half a row."""
    if not isinstance(data.family, LogLinkFamily) or data.partitioned:
        return held_out
    # One validation set, such as a network's `validation`, need not have folds.
    if not held_out.fold_indices.any() or (folds := data.get_folds()).is_leave_one_out:
        return held_out
    has_positive = np.bincount(folds.block_indices, data.target.sum(axis=0), folds.block_count) > 0
    if (has_optimum := folds.train[:, has_positive].any(axis=1)).all():
        return held_out
    constants, fold_indices = np.log(0.5 / folds.training_sizes), held_out.fold_indices
    scores = np.where(has_optimum[fold_indices], held_out.scores, constants[fold_indices])
    return replace(held_out, scores=scores)
