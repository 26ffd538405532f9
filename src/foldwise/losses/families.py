"""Distributions of the target, as losses in the raw score.

`scores` has shape (..., outputs, rows). `target` has shape (outputs, rows) for regression, and is
one row of class indices for classification.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from foldwise.losses.links import Array, IdentityLink, Link, LogitLink, SoftmaxLink, subtract_max


def softplus(z: Array) -> Array:
    """Return log(1 + e^z), without overflow."""
    return np.maximum(z, 0) + np.log1p(np.exp(-abs(z)))


def compute_log_probabilities(scores: Array) -> Array:
    """Convert (outputs, rows) log odds or softmax scores to (classes, rows). This is traceable."""
    if len(scores) == 1:
        return -softplus(np.concatenate([scores, -scores]))
    shifted = scores - scores.max(axis=0)
    return shifted - np.log(np.exp(shifted).sum(axis=0))


@dataclass(frozen=True)
class TargetRange:
    """The interval of valid target values."""

    low: float = -math.inf
    high: float = math.inf
    includes_low: bool = True

    def contains(self, values: Array) -> Array:
        """Return a boolean mask with the shape of `values`."""
        is_above_low = values >= self.low if self.includes_low else values > self.low
        return is_above_low & (values <= self.high)

    def __str__(self) -> str:
        left = "[" if self.includes_low and math.isfinite(self.low) else "("
        return f"{left}{self.low:g}, {self.high:g}{']' if math.isfinite(self.high) else ')'}"


class ScoreHessian(NamedTuple):
    """Each row's Hessian in its scores: diag(diagonal) − factor·factorᵀ.

    Both arrays have the shape of the scores. `factor` is None if the outputs are independent.
    """

    diagonal: Array
    factor: Array | None = None

    def multiply(self, vectors: Array) -> Array:
        """Return H·vectors for each row, with the shape of the scores."""
        product = self.diagonal * vectors
        if self.factor is not None:
            product -= self.factor * (self.factor * vectors).sum(axis=-2, keepdims=True)
        return product

    def compute_entry(self, first: int, second: int) -> Array:
        """Return H[first, second], of shape (..., rows)."""
        entry = self.diagonal[..., first, :]
        if self.factor is None:
            return entry if first == second else np.zeros_like(entry)
        coupling = self.factor[..., first, :] * self.factor[..., second, :]
        return entry - coupling if first == second else -coupling


@dataclass(frozen=True)
class Family(ABC):
    """A distribution of the target, with its link.

    A subclass sets `link` and `target_range`, and defines `compute_loss` and
    `compute_hessian_weights`. With a non-canonical link it also defines `compute_gradient`. These
    three are traced, so they may use only the NumPy functions that docs/architecture.md lists.

    Attributes
    ----------
    output_count : int
        The number of scores per row.
    name : str
        The value of a regressor's `family` that selects it.
    link : Link
    target_range : TargetRange
    default_metric : str
        The name of the metric that evaluates a model if the user gives none.
    is_least_squares : bool
        Whether the loss is ½‖scores − target‖². If so, second moments determine a linear fit, and
        shifting or scaling the target does the same to the optimal scores.
    is_shift_invariant : bool
        Whether adding a constant to all scores of a row leaves its loss unchanged.
    has_dispersion : bool
        Whether the variance has a free factor, σ² or φ, besides its dependence on the mean.
    """

    output_count: int = 1

    name: ClassVar[str]
    link: ClassVar[Link]
    default_metric: ClassVar[str] = "rmse"
    is_least_squares: ClassVar[bool] = False
    is_shift_invariant: ClassVar[bool] = False
    has_dispersion: ClassVar[bool] = False

    @property
    def target_range(self) -> TargetRange:
        return TargetRange()

    @property
    def shape(self) -> dict[str, float]:
        """The parameters of the distribution that the loss depends on, by name."""
        return {name: value for name, value in asdict(self).items() if name != "output_count"}

    @property
    def class_count(self) -> int:
        """The number of classes, or 0 for regression."""
        return 0

    @property
    def is_classification(self) -> bool:
        return self.class_count > 0

    @abstractmethod
    def compute_loss(self, scores: Array, target: Array) -> Array:
        """Return half the unit deviance, summed over the outputs: shape (..., 1, rows).

        This is the negative log likelihood minus its value at mean = target. The solvers'
        relative tolerances require that it is never negative.
        """

    def compute_gradient(self, scores: Array, target: Array) -> Array:
        """Return ∂loss/∂score. The default, mean − target, holds for a canonical link."""
        return self.compute_mean(scores) - target

    @abstractmethod
    def compute_hessian_weights(self, scores: Array, target: Array) -> Array:
        """Return ∂²loss/∂score², which is non-negative, with the shape of `scores`."""

    def compute_mean(self, scores: Array) -> Array:
        """Return the expected target or the class probabilities, with the shape of `scores`."""
        return self.link.compute_mean(scores)

    def compute_deviance(self, scores: Array, target: Array) -> Array:
        """Return each row's unit deviance, of shape (..., 1, rows)."""
        return 2 * self.compute_loss(scores, target)

    def compute_derivatives(self, scores: Array, target: Array) -> tuple[Array, ScoreHessian]:
        """Return the gradient and the full Hessian in the scores."""
        weights = self.compute_hessian_weights(scores, target)
        return self.compute_gradient(scores, target), ScoreHessian(weights)

    # In an exponential family both derivatives are affine in the target, so their expectations
    # are their values at its mean.

    def compute_expected_gradient(self, scores: Array, true_mean: Array) -> Array:
        """Return the expectation of `compute_gradient` for a target whose mean is `true_mean`."""
        return self.compute_gradient(scores, true_mean)

    def compute_fisher_weights(self, scores: Array) -> Array:
        """Return the expectation of `compute_hessian_weights` under the model."""
        return self.compute_hessian_weights(scores, self.compute_mean(scores))

    def compute_target_statistics(self, target: Array) -> Array:
        """Return the (statistics, rows) values whose means determine the intercept-only fit."""
        return target

    def compute_typical_offset(self, target_means: Array) -> float:
        """Return the constant offset that gives about the mean Fisher weight of the rows' own.

        `target_means` holds the (statistics,) means of `compute_target_statistics`.
        """
        return 0.0

    def fit_intercept_only(self, target_means: Array, margin: Array | float) -> Array:
        """Return the constant scores of least loss, of shape (..., outputs).

        `target_means` holds the weighted means of `compute_target_statistics`, (..., statistics),
        or the frequency of each class, (..., classes). Each is first raised to `target_range.low +
        margin`, so that a mean on the boundary has a finite score.
        """
        target_means = np.maximum(target_means, self.target_range.low + margin)
        return self.link.compute_scores(target_means[..., None])[..., 0]


class Gaussian(Family):
    """Least squares: loss = ½‖scores − target‖²."""

    name = "gaussian"
    link = IdentityLink()
    is_least_squares = has_dispersion = True

    def compute_loss(self, scores: Array, target: Array) -> Array:
        return (0.5 * (scores - target) ** 2).sum(axis=-2, keepdims=True)

    def compute_hessian_weights(self, scores: Array, target: Array) -> Array:
        return 0 * scores + 1  # np.ones_like cannot be traced


class _ClassFamily(Family):
    """The target is a class index, and the mean is a probability."""

    default_metric = "log_loss"

    @property
    def target_range(self) -> TargetRange:
        return TargetRange(0, self.class_count - 1)

    def compute_hessian_weights(self, scores: Array, target: Array) -> Array:
        return _compute_indicator_variance(self.compute_mean(scores))


class Bernoulli(_ClassFamily):
    """Two classes: the score is the log odds of class 1, and the loss is the cross-entropy."""

    name = "bernoulli"
    link = LogitLink()

    @property
    def class_count(self) -> int:
        return 2

    def compute_loss(self, scores: Array, target: Array) -> Array:
        return softplus(scores) - target * scores

    def compute_derivatives(self, scores: Array, target: Array) -> tuple[Array, ScoreHessian]:
        probabilities = self.compute_mean(scores)
        return probabilities - target, ScoreHessian(_compute_indicator_variance(probabilities))

    def fit_intercept_only(self, target_means: Array, margin: Array | float) -> Array:
        # Both frequencies are used, as 1 − p would round a rare first class to 0.
        return np.diff(np.log(np.maximum(target_means, margin)))


class Categorical(_ClassFamily):
    """One score per class: loss = −log softmax(scores)[class], with Hessian diag(p) − ppᵀ."""

    name = "categorical"
    link = SoftmaxLink()
    is_shift_invariant = True

    @property
    def class_count(self) -> int:
        return self.output_count

    def compute_loss(self, scores: Array, target: Array) -> Array:
        scores = subtract_max(scores)
        true_class_score = (self._encode_one_hot(target) * scores).sum(axis=-2, keepdims=True)
        return np.log(np.exp(scores).sum(axis=-2, keepdims=True)) - true_class_score

    def compute_gradient(self, scores: Array, target: Array) -> Array:
        return self.compute_expected_gradient(scores, self._encode_one_hot(target))

    def compute_expected_gradient(self, scores: Array, true_mean: Array) -> Array:
        return self.compute_mean(scores) - true_mean

    def compute_derivatives(self, scores: Array, target: Array) -> tuple[Array, ScoreHessian]:
        probabilities = self.compute_mean(scores)
        gradient = probabilities - self._encode_one_hot(target)
        return gradient, ScoreHessian(probabilities, probabilities)

    def _encode_one_hot(self, target: Array) -> Array:
        return target == np.arange(self.output_count, dtype=target.dtype)[:, None]


def _compute_indicator_variance(probabilities: Array) -> Array:
    return probabilities * (1 - probabilities)
