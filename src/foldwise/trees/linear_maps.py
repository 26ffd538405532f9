"""Linear functions of the inputs, as trees need many splits to add up weak trends."""

from dataclasses import dataclass

import numpy as np

from foldwise.data.column import Array
from foldwise.trees.objective import Objective

_MAX_DEVIATIONS = 5.0
_ALPHAS = np.logspace(-5, 2, 12)  # per row
_STEP_SIZES = 0.5 ** np.arange(8)
_MAX_PROJECTION_TERMS, _ALIGNED_FRACTION = 4, 0.7


@dataclass(frozen=True, eq=False)
class LinearMap:
    """coefficients · clip(inputs[columns], lows, highs) + bias."""

    columns: Array  # (columns,)
    lows: Array  # (columns,)
    highs: Array  # (columns,)
    coefficients: Array  # (outputs, columns)
    bias: Array  # (outputs,)

    def transform(self, inputs: Array) -> Array:
        """Map (inputs, rows) to (outputs, rows). This is traceable."""
        x = np.take(inputs, self.columns, axis=0)
        x = np.minimum(np.maximum(x, self.lows[:, None]), self.highs[:, None])
        return self.coefficients @ x + self.bias[:, None]


class StandardizedInputs:
    """Varying `columns` of the training inputs, clipped, centered and scaled."""

    def __init__(self, inputs: Array, columns: Array, objective: Objective) -> None:
        self._columns, self._objective, x = columns, objective, inputs[columns]
        self._gradients, hessians = objective.compute_derivatives(objective.create_zero_sums())
        self._weights = np.maximum(hessians.mean(axis=0), 1e-12)
        means, self._stds = x.mean(axis=1), x.std(axis=1)
        self._lows = np.maximum(means - _MAX_DEVIATIONS * self._stds, x.min(axis=1))
        self._highs = np.minimum(means + _MAX_DEVIATIONS * self._stds, x.max(axis=1))
        x = x.clip(self._lows[:, None], self._highs[:, None])
        self._centers = x @ self._weights / self._weights.sum()
        self._x = (x - self._centers[:, None]) / self._stds[:, None]

    def fit_start(self, fraction: float) -> tuple[LinearMap, Array]:
        """Return `fraction` of a ridge Newton step, and its leave-one-out training sums."""
        coefficients, sums = _fit_ridge(self._x, -self._gradients / self._weights, self._weights)
        step = fraction * min(_STEP_SIZES, key=lambda s: self._objective.compute_loss(s * sums))
        return self._create_map(step * coefficients), step * sums

    def draw_projections(self, count: int, random: np.random.Generator) -> LinearMap:
        """Return random sums of a few inputs, mostly ones that covary with a gradient."""
        covariances = self._gradients @ self._x.T
        coefficients = np.zeros((count, len(self._x)))
        for row in coefficients:
            covariance = random.choice(covariances)
            odds = abs(covariance) + 0.2 * abs(covariance).mean() + 1e-12
            size = min(int(random.integers(2, _MAX_PROJECTION_TERMS + 1)), len(row))
            terms = random.choice(len(row), size, replace=False, p=odds / odds.sum())
            row[terms] = random.normal(size=size)
            if random.random() < _ALIGNED_FRACTION:  # so that the terms' effects add up
                row[:] = np.copysign(row, covariance)
        return self._create_map(coefficients)

    def _create_map(self, coefficients: Array) -> LinearMap:
        coefficients = coefficients / self._stds
        bias = -coefficients @ self._centers
        return LinearMap(self._columns, self._lows, self._highs, coefficients, bias)


def _fit_ridge(x: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """Return the coefficients and the leave-one-out predictions at the best α. x is centered."""
    roots = np.sqrt(weights)
    x, weighted_y = x * roots, y * roots
    eigenvalues, eigenvectors = np.linalg.eigh(x @ x.T)
    components = eigenvectors.T @ x
    projections, squares = weighted_y @ components.T, components**2

    def compute_residuals(inverse: Array) -> Array:
        """A row's leverage includes that of the intercept."""
        leverages = inverse @ squares + weights / weights.sum()
        return (weighted_y - projections * inverse @ components) / np.maximum(1 - leverages, 1e-9)

    inverses = 1 / (eigenvalues.clip(0) + len(weights) * _ALPHAS[:, None])
    inverse = min(inverses, key=lambda inverse: np.square(compute_residuals(inverse)).sum())
    return projections * inverse @ eigenvectors.T, y - compute_residuals(inverse) / roots
