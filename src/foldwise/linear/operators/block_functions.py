"""The sums over one block of rows. The compiled operator traces these functions.

Rows are on the last axis: `terms` has shape (terms, rows), and `target` is as a family takes it.
`weights` and `blocks` have shape (1, rows). `train` and `valid` are the (fits, blocks) multipliers.
Every function takes the family first and returns a sequence of arrays.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from foldwise.compute import Array
from foldwise.losses import Family

type Arrays = Sequence[Array]
type BlockFunction = Callable[..., Arrays]


def compute_row_gradients(family: Family, *arrays: Array) -> Arrays:
    """Return each row's w·gradient, their sum, and Σ w·loss for training and for validation."""
    term_scores, target, weights, blocks, intercepts, train, valid = arrays
    train_weights = _compute_fit_weights(train, blocks, weights)
    valid_weights = _compute_fit_weights(valid, blocks, weights)
    scores = term_scores + intercepts
    gradients = train_weights * family.compute_gradient(scores, target)
    intercept_gradient, losses = gradients.sum(axis=-1), family.compute_loss(scores, target)
    loss_sums = (train_weights * losses).sum(axis=-1), (valid_weights * losses).sum(axis=-1)
    return gradients, intercept_gradient, *loss_sums


def sum_loss_and_gradient(
    family: Family, *arrays: Array, row_function: BlockFunction = compute_row_gradients
) -> Arrays:
    """Return Σ w·gradient·terms, followed by the sums of `compute_row_gradients`."""
    terms, target, weights, blocks, coefficients, intercepts, train, valid = arrays
    scores = (coefficients.T @ terms).reshape(*intercepts.shape[:2], -1)
    gradients, *sums = row_function(
        family, scores, target, weights, blocks, intercepts, train, valid
    )
    return gradients.reshape(coefficients.shape[1], -1) @ terms.T, *sums


def sum_null_model(
    family: Family, *arrays: Array, row_function: BlockFunction = compute_row_gradients
) -> Arrays:
    """Return the same sums for intercepts alone, then Σ w·terms and Σ w·terms²."""
    terms, _, weights, blocks, _, train, _ = arrays
    gradients, *sums = row_function(family, 0 * weights, *arrays[1:])
    term_gradient = gradients.reshape(sums[0].size, -1) @ terms.T
    train_weights = _compute_fit_weights(train, blocks, weights)[:, 0]
    return term_gradient, *sums, train_weights @ terms.T, (terms**2 @ train_weights.T).T


def sum_hessian_diagonals(family: Family, *arrays: Array) -> Arrays:
    """Return Σ w·hessian_weight·v for v = terms, terms² and 1."""
    terms, target, weights, blocks, coefficients, intercepts, train = arrays
    scores = _compute_fit_scores(coefficients.T, terms, intercepts)
    train_weights = _compute_fit_weights(train, blocks, weights)
    hessian_weights = train_weights * family.compute_hessian_weights(scores, target)
    hessian_weights = hessian_weights.reshape(coefficients.shape[1], -1)
    return hessian_weights @ terms.T, hessian_weights @ terms.T**2, hessian_weights.sum(axis=-1)


def sum_moments(
    family: Family, terms: Array, target: Array, root_weights: Array, *transform: Array
) -> Arrays:
    """Return the blocks of Σ w·vvᵀ for v = (1, terms, target): terms², cross and the rest.

    `transform` is an optional (matrix, offset) pair that is first applied to the terms.
    """
    terms = transform[0] @ terms + transform[1] if transform else terms
    return sum_unweighted_moments(family, terms * root_weights, target * root_weights, root_weights)


def sum_unweighted_moments(_: Family, terms: Array, target: Array, ones: Array) -> Arrays:
    border = np.concatenate([ones[None], target])
    return terms @ terms.T, border @ terms.T, border @ border.T


def sum_sparse_moments(_: Family, terms: Any, target: Array, root_weights: Array) -> Arrays:
    border = np.concatenate([root_weights[None], target * root_weights])
    return terms.compute_gram(root_weights**2), (border * root_weights) @ terms.T, border @ border.T


def sum_weighted_terms(_: Family, terms: Array, _target: Array, weights: Array) -> Arrays:
    """Return Σ w·terms, of shape (1, terms)."""
    return (weights[None] @ terms.T,)


def compute_scores(
    _: Family, terms: Array, _target: Array, coefficients: Array, intercepts: Array
) -> Arrays:
    """Return (outputs, rows) scores."""
    return (coefficients @ terms + intercepts,)


def compute_hessian_weights(family: Family, terms: Array, target: Array, *arrays: Array) -> Arrays:
    """Return (outputs, rows) Hessian weights, summed over the fits with the multipliers `train`."""
    blocks, coefficients, intercepts, train = arrays
    scores = _compute_fit_scores(coefficients, terms, intercepts)
    hessian_weights = family.compute_hessian_weights(scores, target)
    return ((hessian_weights * np.take(train, blocks, axis=1)[:, None]).sum(axis=0),)


def add_arrays(totals: Arrays, increments: Arrays) -> Arrays:
    return [total + increment for total, increment in zip(totals, increments, strict=True)]


@np.errstate(over="ignore", invalid="ignore")
def call_eagerly(function: BlockFunction, *arguments: Any) -> Arrays:
    """Call on NumPy arrays. As in compiled code, overflow gives inf, which the solvers report."""
    return function(*arguments)


def _compute_fit_scores(coefficients: Array, terms: Array, intercepts: Array) -> Array:
    """Return (fits, outputs, rows) scores from (fits·outputs, terms) coefficients."""
    return (coefficients @ terms).reshape(*intercepts.shape[:2], -1) + intercepts


def _compute_fit_weights(multipliers: Array, blocks: Array, weights: Array) -> Array:
    """Return (fits, 1, rows). The view ends the gather's loop, so the family's loop vectorizes."""
    return (np.take(multipliers, blocks[0], axis=1) * weights)[:, None]
