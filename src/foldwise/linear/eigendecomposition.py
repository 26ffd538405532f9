"""The eigendecomposition of one fit's Gram matrix, refined to the precision of the data."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.operators.base import DesignOperator
from foldwise.linear.problem import Problem
from foldwise.linear.standardization import Standardization
from foldwise.preprocessing.scaling import MAX_UNSHIFTED_DEVIATIONS

MAX_CONDITION = 1e9  # up to which a solution from the moments has about seven digits

_EPSILON = np.finfo(np.float64).eps
# Bounds on the singular value below which a direction counts as aliased.
_MIN_RELATIVE_CUTOFF, _MAX_CUTOFF = 1e-13, 1e-5


@dataclass(frozen=True)
class Eigendecomposition:
    """Gram matrix in θ = eigenvectorsᵀ·diag(eigenvalues)·eigenvectors, excluding θ₀."""

    eigenvalues: Array  # (estimable terms,); once refined, exactly 0 along aliased directions
    eigenvectors: Array  # (estimable terms, 1 + terms) orthonormal rows
    is_refined: bool = False

    @classmethod
    def from_gram(cls, gram: Array, is_estimable: Array) -> Self:
        indices = 1 + np.flatnonzero(is_estimable[1:])
        eigenvalues, vectors = np.linalg.eigh(gram[np.ix_(indices, indices)])
        eigenvectors = np.zeros((len(indices), len(is_estimable)))
        eigenvectors[:, indices] = vectors.T
        return cls(np.maximum(eigenvalues, 0), eigenvectors)

    def exceeds_condition(self, limit: float, shift: float = 0) -> bool:
        """Return whether the condition number of gram + shift·I is above `limit`."""
        eigenvalues = self.eigenvalues + shift
        return bool(eigenvalues.max(initial=0) > limit * eigenvalues.min(initial=np.inf))

    def is_ill_conditioned(self, shift: float = 0) -> bool:
        """Return whether solving with gram + shift·I requires `refine_with_pass`."""
        return not self.is_refined and self.exceeds_condition(MAX_CONDITION, shift)

    def refine_with_pass(
        self, operator: DesignOperator, standardization: Standardization, fit: int
    ) -> Self:
        """Return a decomposition as accurate as a QR factorization of the rows of `fit`.

        The Gram matrix squares the condition number, which loses the small eigenvalues. The terms
        whitened by this decomposition have a well-conditioned Gram matrix, which corrects it.
        """
        problem = operator.problem
        roots = np.sqrt(np.maximum(self.eigenvalues, _EPSILON * self.eigenvalues.max()))[:, None]
        whitening = standardization.to_coefficients((self.eigenvectors / roots)[None])[0]
        moments = operator.compute_fold_moments(problem.train_multipliers[[fit]], whitening)[0]
        inner = slice(1, 1 + len(whitening))
        means = moments[0, inner] * problem.fit_intercept
        values, vectors = np.linalg.eigh(moments[inner, inner] - np.outer(means, means))
        gram_root = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * roots.T
        _, singular_values, rotation = np.linalg.svd(gram_root)
        eigenvectors = rotation @ self.eigenvectors
        rounding = _estimate_input_rounding(problem, standardization.scale[0])
        noise = np.linalg.norm(eigenvectors[:, 1:] * rounding, axis=1)
        cutoffs = np.clip(noise, _MIN_RELATIVE_CUTOFF * singular_values[0], _MAX_CUTOFF)
        eigenvalues = np.where(singular_values > cutoffs, singular_values**2, 0)
        return type(self)(eigenvalues, eigenvectors, is_refined=True)


def _estimate_input_rounding(problem: Problem, scale: Array) -> Array:
    """Return the (terms,) rounding error from the input's dtype, in units of `scale`."""
    origin = problem.design.origin
    epsilon = float(np.finfo(problem.features.numbers.dtype).eps)
    rounding = np.zeros(len(scale))
    rounding[: len(origin)] = epsilon * (
        MAX_UNSHIFTED_DEVIATIONS + abs(origin) / scale[: len(origin)]
    )
    return rounding
