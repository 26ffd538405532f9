"""Polynomial and spline bases of one variable, all evaluated as piecewise polynomials."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from foldwise.data.column import Array
from foldwise.errors import FoldwiseError

_ROUNDING_ERROR = 1e-13  # of the value of a spline's basis function, which is of order 1


@dataclass(frozen=True, eq=False)
class PiecewisePolynomial:
    """fⱼ(x) = Σₚ coefficients[p, j, i]·(x − origins[i])ᵖ, where x is in piece i.

    Attributes
    ----------
    breaks : ndarray of shape (pieces − 1,)
        The ascending start of each piece but the first.
    origins : ndarray of shape (pieces,)
    coefficients : ndarray of shape (degree + 1, functions, pieces)
    """

    breaks: Array
    origins: Array
    coefficients: Array

    @classmethod
    def from_spline(cls, spline: Any) -> Self:
        """Convert a vector-valued SciPy `BSpline`, and continue it linearly beyond its knots."""
        breaks = np.unique(spline.t)
        origins = np.r_[breaks[0], breaks]
        taylor = np.array([spline(origins, p).T / math.factorial(p) for p in range(spline.k + 1)])
        taylor[2:, :, [0, -1]] = 0
        # Standardization would amplify a column of rounding errors.
        taylor[0, abs(taylor[0]) < _ROUNDING_ERROR] = 0
        return cls(breaks, origins, taylor)

    @property
    def function_count(self) -> int:
        """The number of basis functions."""
        return self.coefficients.shape[1]

    def evaluate(self, x: Array) -> Array:
        """Return the (functions, rows) values at the (1, rows) `x`. This method is traceable."""
        starts, stops = np.r_[-np.inf, self.breaks][:, None], np.r_[self.breaks, np.inf][:, None]
        powers = ((x >= starts) & (x < stops)).astype(np.float64)
        values, distances = self.coefficients[0] @ powers, x - self.origins[:, None]
        for coefficients in self.coefficients[1:]:
            powers = powers * distances
            values = values + coefficients @ powers
        return values

    def drop_first_function(self) -> Self:
        """Return a copy without the first basis function."""
        return replace(self, coefficients=self.coefficients[:, 1:].copy())


@dataclass(frozen=True)
class Polynomial:
    """`poly`: the powers from 1 to `degree`, orthonormal over the training rows unless `is_raw`."""

    degree: int
    is_raw: bool
    first_label = 1
    spans_intercept = False

    def fit(self, x: Array) -> PiecewisePolynomial:
        """Return the basis for the (rows,) training values."""
        origin, coefficients = 0.0, np.eye(self.degree + 1)
        if not self.is_raw:
            _require_distinct_values(x, self.degree + 1)
            origin, scale = x.mean(), x.std()
            # With V = QR, the columns of V·R⁻¹ are orthonormal.
            vandermonde = np.vander((x - origin) / scale, self.degree + 1, increasing=True)
            triangle = np.linalg.qr(vandermonde, "r")
            coefficients = np.linalg.inv(triangle) * np.sign(triangle.diagonal())
            coefficients /= scale ** np.arange(self.degree + 1)[:, None]
        basis = PiecewisePolynomial(np.empty(0), np.array([origin]), coefficients[..., None])
        return basis.drop_first_function()


@dataclass(frozen=True)
class Spline:
    """`bs`, `cr` and `ns`. Their knots are those of patsy and R.

    Attributes
    ----------
    kind : {"bs", "cr", "ns"}
        B-splines, or natural cubic splines in the cardinal basis: each is 1 at one knot and 0 at
        the others.
    degree : int
    knots : int or tuple of float
        The inner knots, or the number to place at quantiles.
    bounds : tuple of (float or None)
        The boundary knots. None is the training minimum or maximum.
    spans_intercept : bool
        If False, the first basis function is dropped.
    is_centered : bool
        Whether each function has a training mean of 0.
    """

    kind: str
    degree: int
    knots: int | tuple[float, ...]
    bounds: tuple[float | None, float | None]
    spans_intercept: bool
    is_centered: bool

    @property
    def first_label(self) -> int:
        """The index in the name of the first column. Like R, `ns` counts from 1."""
        return int(self.kind == "ns")

    def fit(self, x: Array) -> PiecewisePolynomial:
        """Return the basis for the (rows,) training values."""
        from scipy.interpolate import BSpline, make_interp_spline

        knots = self._place_knots(x)
        if self.kind == "bs":
            distinct, counts = np.unique(knots, return_counts=True)
            counts = np.minimum(counts, self.degree)  # more would make the spline discontinuous
            counts[[0, -1]] = self.degree + 1
            knots = distinct.repeat(counts)
            spline = BSpline(knots, np.eye(len(knots) - self.degree - 1), self.degree)
        else:
            knots = np.unique(knots)
            spline = make_interp_spline(knots, np.eye(len(knots)), bc_type="natural")
        basis = PiecewisePolynomial.from_spline(spline)
        if self.is_centered:
            chunks = np.array_split(x[None], 1 + len(x) // 4096, axis=1)
            sums = sum(basis.evaluate(chunk).sum(axis=1, keepdims=True) for chunk in chunks)
            basis.coefficients[0] -= sums / len(x)
        return basis if self.spans_intercept else basis.drop_first_function()

    def _place_knots(self, x: Array) -> Array:
        """Return the boundary and inner knots, in any order."""
        low = x.min() if self.bounds[0] is None else self.bounds[0]
        high = x.max() if self.bounds[1] is None else self.bounds[1]
        _require_distinct_values(x := x[(low <= x) & (x <= high)], 2)
        if isinstance(self.knots, int):
            levels = np.linspace(0, 1, self.knots + 2)[1:-1]
            return np.r_[low, np.quantile(np.unique(x) if self.kind == "cr" else x, levels), high]
        if outside := [knot for knot in self.knots if not low <= knot <= high]:
            raise FoldwiseError(
                f"The knot {outside[0]:g} is outside the range from {low:g} to {high:g}. Move it, "
                "or set lower_bound and upper_bound."
            )
        return np.r_[low, self.knots, high]


def _require_distinct_values(x: Array, minimum: int) -> None:
    if (count := len(np.unique(x))) < minimum:
        raise FoldwiseError(
            f"It requires {minimum} distinct values, and the training rows have {count}. Use a "
            "simpler term."
        )
