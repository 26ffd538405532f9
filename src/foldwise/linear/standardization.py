"""The centering and scaling of each fit's terms, computed from its training rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldwise.data.column import Array
from foldwise.errors import FitError
from foldwise.formatting import format_list, quote_text
from foldwise.linear.problem import Problem

_VARIANCE_ROUNDING = 1e-13  # relative to the mean square
_MAX_SCALE_RATIO = 3


@dataclass(frozen=True)
class Standardization:
    """score = θ₀ + Σ θⱼ·(termⱼ − centerⱼ) / scaleⱼ."""

    center: Array  # (fits, terms)
    scale: Array  # (fits, terms)
    std: Array  # (fits, terms) population standard deviations
    is_estimable: Array  # (fits, 1 + terms) False for constant terms and an absent intercept

    @classmethod
    def from_moments(cls, problem: Problem, means: Array, mean_squares: Array) -> Self:
        """Both arrays have shape (fits, terms)."""
        if not np.isfinite(mean_squares).all():
            overflowed = np.flatnonzero(~np.isfinite(mean_squares).all(axis=0)).tolist()
            names = format_list([quote_text(problem.term_names[term]) for term in overflowed])
            raise FitError(
                f"The squares of {names} overflow. Rescale the values, or remove extreme ones."
            )
        variances = mean_squares - means**2
        variances[variances <= _VARIANCE_ROUNDING * mean_squares] = 0
        std = np.sqrt(variances)
        scale = std if problem.fit_intercept else np.sqrt(mean_squares)
        is_estimable, is_constant = np.empty((len(scale), 1 + scale.shape[1]), bool), scale == 0
        is_estimable[:, 0], is_estimable[:, 1:] = problem.fit_intercept, ~is_constant
        return cls(means * problem.fit_intercept, scale + is_constant, std, is_estimable)

    def share_scales(self) -> Self:
        """Use the last fit's scale wherever a fit's is close to it, so one Hessian suits all."""
        if len(self.scale) == 1:
            return self
        is_close = abs(np.log(self.scale / self.scale[-1])) < np.log(_MAX_SCALE_RATIO)
        return replace(self, scale=np.where(is_close, self.scale[-1], self.scale))

    def __getitem__(self, fit: int) -> Self:
        """Return one fit's standardization, with a fit axis of length 1."""
        if len(self.scale) == 1:
            return self
        return type(self)(*(field[fit, None] for field in vars(self).values()))

    def to_coefficients(self, theta: Array) -> Array:
        """Convert (fits, outputs, 1 + terms) θ to coefficients of the design's terms."""
        coefficients = theta * self.is_estimable[:, None]
        coefficients[..., 1:] /= self.scale[:, None]
        coefficients[..., 0] -= np.vecdot(coefficients[..., 1:], self.center[:, None])
        return coefficients

    def compute_columns(
        self, problem: Problem, fit: int, indices: Array, rows: Array | None = None
    ) -> Array:
        """Return the (indices, rows) standardized columns for ascending `indices` into θ."""
        terms = indices[indices > 0] - 1
        columns = problem.design.expand_columns(problem.features, terms, rows)
        columns -= self.center[fit, terms, None]
        columns *= (self.is_estimable[fit, 1 + terms] / self.scale[fit, terms])[:, None]
        if len(terms) < len(indices):
            return np.vstack([np.full(columns.shape[1], self.is_estimable[fit, 0]), columns])
        return columns

    def transform_gradient(self, gradient: Array) -> Array:
        """Convert a (fits, outputs, 1 + terms) gradient in the coefficients to one in θ."""
        gradient = gradient.copy()
        gradient[..., 1:] -= gradient[..., :1] * self.center[:, None]
        gradient[..., 1:] /= self.scale[:, None]
        return gradient * self.is_estimable[:, None]

    def transform_gram(self, moments: Array) -> Array:
        """Convert (1 + terms, 1 + terms) moments to the Gram matrix in θ. Requires one fit."""
        center = np.concatenate([[0], self.center[0]])
        inverse_scale = self.is_estimable[0] / np.concatenate([[1], self.scale[0]])
        # Centering is the rank-two update M − c·vᵀ − v·cᵀ, with v = M₀ − M₀₀·c/2.
        update = moments[0] - moments[0, 0] / 2 * center
        gram = np.array([center, update]).T @ np.array([update, center])
        np.subtract(moments, gram, out=gram)
        gram *= inverse_scale
        gram *= inverse_scale[:, None]
        return gram
