"""Screening of pairwise interactions. Each fit ranks the pairs on its own training rows."""

from itertools import combinations
from math import isqrt

import numpy as np

from foldwise.additive.design import BinnedDesign, Pair
from foldwise.additive.state import FitState
from foldwise.data.column import Array

_MAX_SCREENED_PAIRS = 600  # times the outputs
_MIN_SCREENED_FEATURES = 8
_COEFFICIENT_BUDGET = 200_000  # of one fit's selected pairs, over all outputs
# The prior variances that are tried, as multiples of 1 / the Hessian of the intercept.
_RELATIVE_VARIANCES = 4.0 ** np.arange(0, 9)


def list_candidate_pairs(state: FitState, eligible: list[int]) -> tuple[list[Pair], Array]:
    """Return pairs of the main effects `eligible`, and the (fits, pairs) mask of who may use them.

    With too many pairs, a fit considers only those of its largest main effects.
    """
    output_count, main_count = state.coefficients.shape[1], len(state.marginals) // 2
    feature_count = max(isqrt(2 * _MAX_SCREENED_PAIRS // output_count), _MIN_SCREENED_FEATURES)
    squares = state.coefficients**2 * state.curvature.diagonal / state.dispersions[:, :, None]
    sizes = np.add.reduceat(squares.sum(axis=1), state.design.terms[:, 2], axis=1)[:, eligible]
    largest = np.array(eligible, int)[np.argsort(-sizes, kind="stable")[:, :feature_count]]
    by_fit = [set(combinations(sorted(row), 2)) for row in (largest + main_count).tolist()]
    pairs = sorted(set().union(*by_fit))
    return pairs, np.array([[pair in allowed for pair in pairs] for allowed in by_fit])


def score_pairs(state: FitState, pairs: list[Pair]) -> tuple[Array, Array]:
    """Return the (fits, pairs) log Bayes factors for adding a pair, and their prior variances.

    With the gradient g, the Hessian's diagonal h and the variance u of a pair's coefficients, the
    factor is ½·Σ [g²·u / (φ·(1 + h·u)) − log(1 + h·u)]. It is maximized over a grid of u.
    """
    columns = BinnedDesign.from_pairs([marginal.values for marginal in state.marginals], pairs)
    _, gradient, curvature = state.rows.compute_curvature(state.design, state.coefficients, columns)
    squares = gradient**2 / state.dispersions[:, :, None]
    total_weights = state.curvature.diagonal[:, :, 0].mean(axis=1)
    variances = _RELATIVE_VARIANCES[:, None] / np.maximum(total_weights, 1e-30)
    factors = []
    for variance in variances[:, :, None, None]:
        ratios = 1 + curvature.diagonal * variance
        addends = (squares * variance / ratios - np.log(ratios)).sum(axis=1) / 2
        factors.append(np.add.reduceat(addends, columns.terms[:, 2], axis=1))
    return np.max(factors, axis=0), np.take_along_axis(variances.T, np.argmax(factors, 0), axis=1)


def add_best_pairs(state: FitState, eligible: list[int], count: int, min_factor: float) -> bool:
    """Bring each fit to at most `count` interactions. Return whether any fit gained one.

    A new pair needs a log Bayes factor above `min_factor`.
    """
    pairs, is_allowed = list_candidate_pairs(state, eligible)
    largest_size = max(len(m.kinds) for m in state.marginals[1 + len(state.marginals) // 2 :]) ** 2
    count = min(count, _COEFFICIENT_BUDGET // (largest_size * state.coefficients.shape[1]))
    if not pairs or not count:
        return False
    factors, variances = score_pairs(state, pairs)
    is_used = dict(zip(state.pairs, state.is_used.T, strict=True))
    for index, pair in enumerate(pairs):
        if pair in is_used:
            is_allowed[:, index] &= ~is_used[pair]
    factors = np.where(is_allowed, factors, -np.inf)
    used_counts = state.is_used[:, [first > 0 for first, _ in state.pairs]].sum(axis=1)
    ranks = np.argsort(np.argsort(-factors, kind="stable"))
    is_selected = (ranks < count - used_counts[:, None]) & (factors > min_factor)
    if len(selected := np.flatnonzero(is_selected.any(axis=0))):
        new_pairs = [pairs[index] for index in selected]
        state.add_terms(new_pairs, is_selected[:, selected], variances[:, selected])
    return bool(len(selected))
