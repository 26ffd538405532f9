"""Link functions: score = g(mean). Both arrays have shape (..., outputs, rows)."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

MAX_EXPONENT = 300.0  # e^300 and its square are finite, and far above any target


def finite_exp(z: Array) -> Array:
    """Return e^min(z, MAX_EXPONENT), so that an outlying row of weight 0 adds 0 and not NaN."""
    return np.exp(np.minimum(z, MAX_EXPONENT))


def sigmoid(z: Array) -> Array:
    """Return 1 / (1 + e^−z), without overflow."""
    exponential = np.exp(-abs(z))
    return np.maximum(exponential, z >= 0) / (1 + exponential)


def subtract_max(scores: Array) -> Array:
    """Shift each row's scores to a maximum of 0: softmax is unchanged, and exp cannot overflow."""
    return scores - scores.max(axis=-2, keepdims=True)


class Link(ABC):
    """An invertible map from the mean of the target to the raw score."""

    @abstractmethod
    def compute_scores(self, mean: Array) -> Array:
        """Return g(mean)."""

    @abstractmethod
    def compute_mean(self, scores: Array) -> Array:
        """Return g⁻¹(scores). It is traced for the compiled back ends and for exports."""


class IdentityLink(Link):
    """score = mean."""

    def compute_scores(self, mean: Array) -> Array:
        return mean

    def compute_mean(self, scores: Array) -> Array:
        return scores


class LogLink(Link):
    """score = log(mean)."""

    def compute_scores(self, mean: Array) -> Array:
        return np.log(mean)

    def compute_mean(self, scores: Array) -> Array:
        return finite_exp(scores)


class LogitLink(Link):
    """score = log(p / (1 − p))."""

    def compute_scores(self, mean: Array) -> Array:
        return np.log(mean) - np.log1p(-mean)

    def compute_mean(self, scores: Array) -> Array:
        return sigmoid(scores)


class SoftmaxLink(Link):
    """score = log(p), centered to sum to 0 over the classes."""

    def compute_scores(self, mean: Array) -> Array:
        log_probabilities = np.log(mean)
        return log_probabilities - log_probabilities.mean(axis=-2, keepdims=True)

    def compute_mean(self, scores: Array) -> Array:
        exponentials = np.exp(subtract_max(scores))
        return exponentials / exponentials.sum(axis=-2, keepdims=True)
