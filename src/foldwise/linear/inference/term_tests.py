"""Wald tests that all coefficients of a term are 0."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, fdtrc

from foldwise.data.column import Array

_ZERO_EIGENVALUE = 1e-12  # relative to the largest


@dataclass(frozen=True)
class TermTest:
    """A Wald test that all coefficients of a category, spline or other term are 0.

    Attributes
    ----------
    coefficients : tuple of str
        The entries of `Summary.terms` that it tests.
    statistic : float or ndarray of shape (n_targets,)
        F for least squares, and otherwise χ². It is NaN if an estimate is infinite, or if there are
        too few clusters for so many coefficients.
    degrees_of_freedom : int
        The number of coefficients, over all classes.
    denominator_degrees_of_freedom : float
        Those of F, or infinity for χ².
    """

    coefficients: tuple[str, ...]
    statistic: float | NDArray[np.float64]
    degrees_of_freedom: int
    denominator_degrees_of_freedom: float

    @property
    def p_value(self) -> float | NDArray[np.float64]:
        """The upper tail probability of `statistic`."""
        if self.denominator_degrees_of_freedom == np.inf:
            return chdtrc(self.degrees_of_freedom, self.statistic)
        return fdtrc(self.degrees_of_freedom, self.denominator_degrees_of_freedom, self.statistic)


def compute_wald_statistics(estimates: Array, jacobians: Array, covariances: Array) -> Array:
    """Return the (terms, systems) bᵀ·Cov(b)⁻¹·b, for terms with equally many coefficients.

    `estimates` holds each b, of shape (terms, systems, equations, count). `jacobians` holds their
    (terms, size, count) derivatives in the coordinates of `covariances`.
    """
    # Raw powers of a column are nearly collinear, so test an orthonormal basis of their span.
    spans, triangles = np.linalg.qr(jacobians)
    values, vectors = np.linalg.eigh(project_covariances(np.nan_to_num(covariances), spans))
    values[values <= _ZERO_EIGENVALUE * values[..., -1:]] = np.nan
    estimates = np.where(np.isfinite(estimates), estimates, np.nan)
    rotated = np.linalg.solve(triangles.mT[:, None], estimates.mT).mT.reshape(values.shape)
    return (np.vecmat(rotated, vectors) ** 2 / values).sum(axis=-1)


def project_covariances(covariances: Array, spans: Array) -> Array:
    """Return the (terms, systems) covariances of spanᵀ·β, for (terms, size, count) `spans`."""
    term_count, size, _ = spans.shape
    identity = np.eye(covariances.shape[-1] // size)  # over the equations
    blocks = identity[:, None, :, None] * spans[:, None, :, None]
    blocks = blocks.reshape(term_count, 1, covariances.shape[-1], -1)
    return blocks.mT @ covariances @ blocks
