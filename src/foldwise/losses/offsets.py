"""A family whose scores include a known offset, such as the logarithm of an exposure."""

import math
from dataclasses import dataclass, field

import numpy as np

from foldwise.losses.families import Family, TargetRange
from foldwise.losses.links import Array, LogLink
from foldwise.losses.log_link_families import LogLinkFamily


@dataclass(frozen=True)
class OffsetFamily(Family):
    """loss(scores, target) = base.loss(scores + offset, y).

    The offset is the last row of `target`, so every solver and back end carries it with no code of
    its own. A method that takes no target is that of `base` at an offset of 0.
    """

    base: LogLinkFamily = field(kw_only=True)

    link = LogLink()

    @property
    def target_range(self) -> TargetRange:
        return self.base.target_range

    def compute_loss(self, scores: Array, target: Array) -> Array:
        return self.base.compute_loss(*add_offset(scores, target))

    def compute_gradient(self, scores: Array, target: Array) -> Array:
        return self.base.compute_gradient(*add_offset(scores, target))

    def compute_hessian_weights(self, scores: Array, target: Array) -> Array:
        return self.base.compute_hessian_weights(*add_offset(scores, target))

    def compute_expected_gradient(self, scores: Array, true_mean: Array) -> Array:
        return self.base.compute_expected_gradient(scores, true_mean)

    def compute_fisher_weights(self, scores: Array) -> Array:
        return self.base.compute_fisher_weights(scores)

    def compute_target_statistics(self, target: Array) -> Array:
        """With exposures t = e^offset, the best constant rate is Σ y·t^(1−p) / Σ t^(2−p).

        For the negative binomial this is Poisson's rate, which is consistent but not optimal.
        """
        y, offset, power = target[:-1], target[-1:], self.base.variance_power
        return np.vstack([y * np.exp((1 - power) * offset), np.exp((2 - power) * offset)])

    def compute_typical_offset(self, target_means: Array) -> float:
        """A Fisher weight is proportional to t^(2−p), whose mean is the last statistic."""
        exponent = 2 - self.base.variance_power
        return math.log(target_means[-1]) / exponent if exponent else 0.0

    def fit_intercept_only(self, target_means: Array, margin: Array | float) -> Array:
        numerators = np.maximum(target_means, margin)[..., :-1]
        return np.log(numerators / target_means[..., -1:])


def add_offset(scores: Array, target: Array) -> tuple[Array, Array]:
    """Return scores + offset, and y, from the `target` of an `OffsetFamily`."""
    return scores + target[..., -1:, :], target[..., :-1, :]


def bind_offset(family: Family, target: Array, offset: Array) -> tuple[Family, Array]:
    """Return a family and a target that have the loss of `family` at scores + (rows,) `offset`."""
    if family.is_least_squares:
        return family, target - offset
    assert isinstance(family, LogLinkFamily)
    return OffsetFamily(family.output_count, base=family), np.vstack([target, offset])
