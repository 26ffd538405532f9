"""Standard errors, effective degrees of freedom and tests, for the fit on all rows.

With the Hessian H and the diagonal penalty P, the Bayesian covariance φ·(H + P)⁻¹ gives bands that
are too narrow, as P is estimated. So they use the posterior under a tenth of the penalty: its
covariance, plus the square of its mean's distance from the fit. They take the interactions and the
other outputs as known.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from foldwise.additive.axes import Axis, LevelAxis, combine
from foldwise.additive.design import BinnedDesign
from foldwise.additive.effects import TermStatistics
from foldwise.additive.fitting import AdditiveFit
from foldwise.additive.marginals import ROUGH
from foldwise.additive.model import AdditiveModel
from foldwise.additive.passes import Shard
from foldwise.additive.state import FitState
from foldwise.data.column import Array

# Above these sizes, times the outputs, each main effect takes the others as known too.
_MAX_JOINT_BLOCKS, _MAX_JOINT_OPERATIONS = 2500, 1400**3
_UNDERSMOOTHING = 10
_POINTS_PER_INTERVAL = 4
_MAX_SAMPLE_ROWS = 5000
_RANK_TOLERANCE = 1e-6


class _MainEffect(NamedTuple):
    # The (functions, functions) covariance is `inverse` + step·stepᵀ.
    inverse: Array  # only its diagonal, if the rest is 0
    step: Array
    degrees_of_freedom: float
    p_value: float | None

    def compute_variances(self, basis: Any) -> Array:
        """Return the (points,) variances, from the (functions, points) values of the basis."""
        if self.inverse.ndim == 1:
            return self.inverse @ basis**2 + (self.step @ basis) ** 2
        return np.sum(basis * (self.inverse @ basis), axis=0) + (self.step @ basis) ** 2


def has_joint_covariance(fit: AdditiveFit) -> bool:
    """Whether the covariance allows for the correlation between the main effects."""
    main_count, output_count = len(fit.bases.feature_indices), fit.state.coefficients.shape[1]
    size = fit.state.design.spans[main_count].stop
    return (
        output_count * main_count**2 <= 2 * _MAX_JOINT_BLOCKS
        and output_count * size**3 <= _MAX_JOINT_OPERATIONS
        and not any(marginal.is_identity for marginal in fit.state.marginals)
    )


def describe_terms(fit: AdditiveFit, model: AdditiveModel) -> list[TermStatistics]:
    """Return the statistics of each term of `model`, which is `fit.extract_model(-1)`."""
    state, sample = fit.state, fit.bases.sample
    sample = sample.take(slice(None, None, 1 + sample.row_count // _MAX_SAMPLE_ROWS))
    columns = sample.numbers.T, sample.codes.T
    grids = [_make_grid(axis) for axis in model.axes]
    frequencies = [
        sample.frequencies[axis.feature]
        if isinstance(axis, LevelAxis)
        else _compute_frequencies(grid, axis.select(*columns))
        for axis, grid in zip(model.axes, grids, strict=True)
    ]
    main_effects = list(_iter_main_effects(fit))
    degrees = np.add.reduceat(state.degrees_of_freedom[-1].sum(axis=0), state.design.terms[:, 2])
    statistics, indices = [], np.flatnonzero(state.is_used[-1])[1:]
    for index, term, scores in zip(
        indices, model.terms, model.iter_term_scores(*columns), strict=True
    ):
        result = TermStatistics(
            tuple(grids[axis] for axis in term.axis_indices),
            tuple(frequencies[axis] for axis in term.axis_indices),
            None,
            float(degrees[index]),
            float(np.sqrt(scores.var(axis=1).mean())),
        )
        if len(term.axis_indices) == 1:
            marginal, outputs = state.marginals[index], [row[index - 1] for row in main_effects]
            basis = (
                marginal.to_axis[:, 1:]
                if marginal.is_identity
                else combine(marginal.to_axis.T, marginal.axis.evaluate(result.grids[0]))
            )
            variances = np.array([output.compute_variances(basis) for output in outputs])
            result = replace(
                result, standard_errors=fit.bases.target_scales * np.sqrt(np.maximum(variances, 0))
            )
            if not state.rows.data.family.is_shift_invariant:
                result = replace(
                    result, degrees_of_freedom=sum(o.degrees_of_freedom for o in outputs)
                )
            if len(outputs) == 1:
                result = replace(result, p_value=outputs[0].p_value)
        statistics.append(result)
    return statistics


def _make_grid(axis: Axis) -> Array:
    if isinstance(axis, LevelAxis):
        return np.arange(axis.size - 1)
    if (interval_count := len(axis.knots) - 1) == 1:
        return axis.knots
    positions = np.linspace(0, interval_count, _POINTS_PER_INTERVAL * interval_count + 1)
    return np.interp(positions, np.arange(len(axis.knots)), axis.knots)


def _compute_frequencies(grid: Array, values: Array) -> Array:
    nearest = np.searchsorted(grid[:-1] / 2 + grid[1:] / 2, values)
    return np.bincount(nearest, minlength=len(grid)) / len(values)


def _iter_main_effects(fit: AdditiveFit) -> Iterator[list[_MainEffect]]:
    """Yield each output's main effects. Term j is the main effect of marginal j."""
    state, indices = fit.state, range(1 + len(fit.bases.feature_indices))
    if not has_joint_covariance(fit):
        for output in range(state.coefficients.shape[1]):
            yield [_describe_alone(state, output, state.design.spans[j]) for j in indices[1:]]
        return
    rows = replace(state.rows, train=state.rows.train[-1:], valid=state.rows.valid[-1:])
    values = [state.marginals[index].values for index in indices]
    hessians = rows.sum_shards(
        partial(_compute_hessians, state.design, state.coefficients[-1:], values)
    )
    for output, hessian in enumerate(hessians):
        yield list(_describe_main_effects(state, output, hessian, indices[1:]))


def _describe_alone(state: FitState, output: int, span: slice) -> _MainEffect:
    """Like `_describe_main_effects`, for a diagonal Hessian."""
    diagonal, penalties = state.curvature.diagonal[-1, output, span], state.penalties[-1, 0, span]
    inverse = 1 / (diagonal + penalties / _UNDERSMOOTHING)
    step = state.coefficients[-1, output, span] * ((diagonal + penalties) * inverse - 1)
    degrees = float(np.sum(diagonal / (diagonal + penalties)))
    return _MainEffect(state.dispersions[-1, output] * inverse, step, degrees, None)


def _describe_main_effects(
    state: FitState, output: int, hessian: Array, indices: Sequence[int]
) -> Iterator[_MainEffect]:
    size, dispersion = len(hessian), state.dispersions[-1, output]
    penalties, coefficients = state.penalties[-1, 0, :size], state.coefficients[-1, output, :size]
    degrees = np.vecdot(_invert(hessian, penalties), hessian)
    penalties = penalties / _UNDERSMOOTHING
    inverse = _invert(hessian, penalties)
    # The Newton step to the solution with the weaker penalties.
    step = -inverse @ (state.gradient[-1, output, :size] + penalties * coefficients)
    for index in indices:
        span, is_tested = state.design.spans[index], state.marginals[index].kinds != ROUGH
        # Without its own penalty, the term has this score and information, given the other terms.
        precision = np.linalg.inv(inverse[span, span])
        score = precision @ (coefficients + step)[span]
        information = precision - np.diag(penalties[span])
        units = np.sqrt(np.maximum(np.diag(hessian)[span], 1e-30))
        score, information = score / (units * dispersion**0.5), information / np.outer(units, units)
        p_value = _test_score(score[is_tested], information[np.ix_(is_tested, is_tested)])
        covariance = dispersion * inverse[span, span]
        yield _MainEffect(covariance, step[span], float(degrees[span].sum()), p_value)


def _invert(hessian: Array, penalties: Array) -> Array:
    """Return (hessian + diag(penalties))⁻¹."""
    scales = 1 / np.sqrt(np.maximum(np.diag(hessian) + penalties, 1e-30))
    scaled = scales[:, None] * hessian * scales
    np.fill_diagonal(scaled, 1 + 1e-10)  # duplicate columns can have a negligible penalty
    return scales[:, None] * np.linalg.inv(scaled) * scales


def _test_score(score: Array, covariance: Array) -> float | None:
    """Return the p-value of scoreᵀ·covariance⁺·score as χ². The variances are at most 1."""
    variances, directions = np.linalg.eigh(covariance)
    if not (is_estimable := variances > _RANK_TOLERANCE).any():
        return None
    statistic = np.sum((score @ directions)[is_estimable] ** 2 / variances[is_estimable])
    return float(chdtrc(is_estimable.sum(), statistic))


def _compute_hessians(
    design: BinnedDesign, coefficients: Array, values: list[Array], shard: Shard
) -> Array:
    """Return each output's Hessian in the first terms, from weighted cross-tabulations of bins."""
    weights = shard.compute_derivatives(design, coefficients)[2][0]
    size = design.spans[len(values) - 1].stop
    hessians = np.empty((len(weights), size, size))
    for first, second in combinations_with_replacement(range(len(values)), 2):
        shape = len(values[first]), len(values[second])
        cells = shard.bins[first].astype(np.intp) * shape[1] + shard.bins[second]
        tables = np.array([np.bincount(cells, row, shape[0] * shape[1]) for row in weights])
        block = values[first].T @ tables.reshape(-1, *shape) @ values[second]
        hessians[:, design.spans[first], design.spans[second]] = block
        hessians[:, design.spans[second], design.spans[first]] = block.mT
    return hessians
