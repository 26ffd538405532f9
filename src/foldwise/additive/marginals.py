"""The bins of each feature, and the basis in which its penalty is a ridge. Neither depends on y.

A basis is centered and orthogonal over the training rows (Demmler and Reinsch), and scaled so that
independent coefficients of equal variance give the prior on functions. So the diagonal of a term's
Hessian is close to all of it.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy

from foldwise.additive.axes import Axis, LevelAxis, SplineAxis
from foldwise.data.column import Array
from foldwise.data.features import Features, is_sparse

# The kinds of basis function. Within a term, each kind has its own penalty.
CONSTANT, LINEAR, TAIL, SMOOTH, ROUGH, LEVEL, BILINEAR, INTERACTION = range(8)

# The order of the difference penalty. A fractional one raises its eigenvalues to that power.
_ORDER = 1.5
_SMOOTH_FUNCTION_COUNT = 3
_TAIL_START = 3.0  # mean absolute deviations from the median
_MIN_VARIANCE = 1e-12  # below it, a function is zero on the training rows


@dataclass(frozen=True, eq=False)
class Marginal:
    """The basis of one feature, in main effects or in interactions."""

    axis: Axis
    edges: Array  # (bins − 1,) between the bins
    values: Array  # (bins, functions) the mean of each function in each bin
    to_axis: Array  # (axis.size, functions) each function's coefficients on `axis`
    kinds: Array  # (functions,)

    @classmethod
    def from_constant(cls) -> Self:
        """The function 1, on one bin. Its product with another marginal is a main effect."""
        one = np.ones((1, 1))
        return cls(LevelAxis(-1, 1), np.empty(0), one, one, np.array([CONSTANT]))

    @classmethod
    def from_numbers(
        cls,
        feature: int,
        distinct: Array,
        counts: Array,
        knot_count: int,
        bin_count: int,
        *,
        has_tail: bool,
    ) -> Self:
        """`distinct` holds two or more ascending values, which occur in `counts` rows."""
        positions = _scale_to_unit(distinct)
        spacing = _compute_spacing(positions, counts)
        knot_indices = _select_evenly(spacing, knot_count)
        axis = SplineAxis(feature, distinct[knot_indices])
        starts = _select_evenly(spacing, bin_count)
        bin_counts = np.add.reduceat(counts, starts)
        splines = _sum_by_bin(axis, distinct, counts, starts) / bin_counts[:, None]
        frequencies = bin_counts / bin_counts.sum()
        gram = splines.T @ (frequencies[:, None] * splines)
        # The first function is x with compressed tails, so that outliers have little leverage.
        # With the second, a straight line still costs only two coefficients.
        to_axis, kinds = np.ones((axis.size, 1)), []
        lines = [(LINEAR, _compress_tails(positions, counts)), (TAIL, positions)]
        for kind, line in lines[: 1 + has_tail]:
            line = _project_out(
                _compute_greville_points(line[knot_indices])[:, None], to_axis, gram
            )
            if (variance := (line.T @ gram @ line).item()) > _MIN_VARIANCE or kind == LINEAR:
                to_axis = np.hstack([to_axis, line / np.sqrt(variance)])
                kinds.append(kind)
        # The prior of the others is a random walk over the coefficients: a difference penalty.
        curves = _project_out(np.tri(axis.size, axis.size - 1, -1), to_axis, gram)
        curves, variances = _orthogonalize(curves, gram)
        count = int(np.sum(variances > _MIN_VARIANCE))
        curves, variances = curves[:, :count], variances[:count]
        curves = curves * np.sqrt(variances ** (_ORDER - 1) / np.sum(variances**_ORDER))
        kinds += [SMOOTH if index < _SMOOTH_FUNCTION_COUNT else ROUGH for index in range(count)]
        to_axis = np.hstack([to_axis[:, 1:], curves])
        edges = distinct[starts[1:] - 1] / 2 + distinct[starts[1:]] / 2
        return cls(axis, edges, splines @ to_axis, to_axis, np.array(kinds))

    @classmethod
    def from_levels(cls, feature: int, frequencies: Array, max_level_count: int) -> Self:
        """The levels beyond the `max_level_count` most frequent get the average effect."""
        axis = LevelAxis(feature, len(frequencies) + 1)
        kept = 1 + np.argsort(-frequencies, kind="stable")[:max_level_count]
        frequencies = np.r_[0, frequencies]
        to_axis = 1.0 * (np.arange(axis.size)[:, None] == kept)
        to_axis[kept] -= frequencies[kept] / frequencies[kept].sum()
        to_axis = to_axis @ np.linalg.eigh(to_axis.T * frequencies @ to_axis)[1][:, :0:-1]
        return cls(axis, np.arange(axis.size - 1), to_axis, to_axis, np.full(len(kept) - 1, LEVEL))

    @classmethod
    def from_indicators(cls, feature: int, level_count: int) -> Self:
        """One function for each level, for too many levels to center and rotate them.

        Indicators are orthogonal already. Their matrices are sparse identities.
        """
        axis = LevelAxis(feature, level_count + 1)
        identity: Any = scipy.sparse.eye_array(axis.size, format="csr")
        return cls(axis, np.arange(level_count), identity, identity, np.full(axis.size, LEVEL))

    @property
    def is_identity(self) -> bool:
        """Whether it is from `from_indicators`."""
        return is_sparse(self.values)

    def assign_bins(self, features: Features) -> Array:
        """Return the (rows,) bin indices."""
        values = self.axis.select(features.numbers.T, features.codes.T)
        if isinstance(self.axis, LevelAxis):
            return values + 1
        return np.searchsorted(self.edges, values, side="right")


def _compress_tails(ascending: Array, counts: Array) -> Array:
    """Return the values in units of the tail's start, on a logarithmic scale beyond ±1."""
    deviations = ascending - ascending[np.searchsorted(np.cumsum(counts), counts.sum() / 2)]
    scaled = deviations / (_TAIL_START * np.average(abs(deviations), weights=counts))
    return np.clip(scaled, -1, 1) + np.sign(scaled) * np.log(np.maximum(abs(scaled), 1))


def _compute_spacing(positions: Array, counts: Array) -> Array:
    """Return the scale from 0 to 1 on which knots and bins are evenly spaced.

    It is the mean of a value's rank among the rows, its rank among the distinct values, and its
    position. Quantiles alone give few knots to the tails, and to a column that is mostly 0.
    """
    row_ranks = _scale_to_unit(np.cumsum(counts) - counts / 2)
    return (row_ranks + np.linspace(0, 1, len(counts)) + positions) / 3


def _scale_to_unit(ascending: Array) -> Array:
    halves = ascending / 2  # whose differences cannot overflow
    return (halves - halves[0]) / (halves[-1] - halves[0])


def _select_evenly(positions: Array, count: int) -> Array:
    """Return at most `count` indices, evenly spaced in `positions`, with the first and the last."""
    if len(positions) <= count:
        return np.arange(len(positions))
    indices = np.interp(np.linspace(0, 1, count), positions, np.arange(len(positions)))
    return np.unique(np.rint(indices).astype(np.intp))


def _sum_by_bin(axis: SplineAxis, distinct: Array, counts: Array, starts: Array) -> Array:
    """Return the (bins, axis.size) sums of the B-splines over the rows of each bin."""
    bins = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(distinct)))
    sums = [
        np.bincount(bins * axis.size + indices, counts * values, len(starts) * axis.size)
        for indices, values in axis.evaluate(distinct)
    ]
    return np.sum(sums, axis=0).reshape(len(starts), axis.size)


def _compute_greville_points(knots: Array) -> Array:
    """Return the coefficients with which the B-splines sum to the identity function."""
    return np.r_[knots[0], (knots[:-1] + knots[1:]) / 2, knots[-1]]


def _project_out(functions: Array, orthonormal: Array, gram: Array) -> Array:
    """Return the residuals of `functions` from the `orthonormal` ones, over the training rows."""
    return functions - orthonormal @ (orthonormal.T @ gram @ functions)


def _orthogonalize(functions: Array, gram: Array) -> tuple[Array, Array]:
    """Rotate the columns of `functions`, which keeps their prior. Return them by variance."""
    variances, rotation = np.linalg.eigh(functions.T @ gram @ functions)
    return functions @ rotation[:, ::-1], variances[::-1]
