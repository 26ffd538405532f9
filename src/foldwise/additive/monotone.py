"""Monotone main effects, by the method of multipliers."""

from dataclasses import dataclass

import numpy as np

from foldwise.data.column import Array

_STIFFNESS = 8.0  # of the augmented Lagrangian, relative to the curvature of the objective


@dataclass(frozen=True, eq=False)
class MonotoneConstraint:
    """differences·θ[span] ≥ 0, where the product holds the increments of the spline."""

    span: slice
    differences: Array  # (splines − 1, functions)

    def project(self, coefficients: Array, curvature: Array) -> Array:
        """Return the nearest feasible (..., functions) point in the diagonal metric `curvature`."""
        from scipy.optimize import nnls  # slow to import, and few fits need it

        projected = coefficients.copy()
        for index in map(tuple, np.argwhere((coefficients @ self.differences.T < 0).any(axis=-1))):
            root = np.sqrt(curvature[index])
            normals = (self.differences / root).T
            normals /= np.maximum(np.linalg.norm(normals, axis=0), np.finfo(float).tiny)
            if np.isfinite(point := root * coefficients[index]).all():
                multipliers = nnls(normals, -point, maxiter=100 * len(root))[0]
                projected[index] += normals @ multipliers / root
        return projected


def compute_violation_penalty(
    constraints: list[MonotoneConstraint], coefficients: Array, multipliers: Array, curvature: Array
) -> tuple[Array, Array]:
    """Return the (fits,) values and the gradients of the constraints' augmented Lagrangian.

    The value is half the squared distance from θ + multipliers / metric to the feasible set. At a
    minimum, the gradients are the next `multipliers`.
    """
    values, gradients = np.zeros(len(coefficients)), np.zeros_like(coefficients)
    for constraint in constraints:
        span = np.s_[..., constraint.span]
        metric = _STIFFNESS * curvature[span]
        shifted = coefficients[span] + multipliers[span] / metric
        violation = shifted - constraint.project(shifted, metric)
        gradients[span] = metric * violation
        values += (gradients[span] * violation).sum(axis=(1, 2)) / 2
    return values, gradients
