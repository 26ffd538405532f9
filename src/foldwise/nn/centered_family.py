"""The loss of a network with the log link, whose output is relative to the intercept-only fit."""

from dataclasses import dataclass, field

import numpy as np

from foldwise.compute import Array
from foldwise.losses import Family, LogLink, LogLinkFamily, OffsetFamily

_MAX_LOG_RATIO = 15.0  # e^15 is 3 million, and Adam's square of it is far below float32's maximum
_MIN_TARGET = 1e-30  # replaces 0 in a logarithm


@dataclass(frozen=True)
class CenteredFamily(Family):
    """loss = base.loss(scores + center, y), with a gradient that is scaled and bounded.

    `target` stacks three (outputs, rows) blocks, as `TargetScaler.transform` does: y, each row's
    intercept-only score with its offset, and the factor on the gradient.
    """

    base: LogLinkFamily = field(kw_only=True)

    link = LogLink()

    def compute_loss(self, scores: Array, target: Array) -> Array:
        y, center, _ = self._split_target(target)
        return self.base.compute_loss(scores + center, y)

    def compute_gradient(self, scores: Array, target: Array) -> Array:
        """The bounds on the score enclose log y, so they never change the sign of the gradient."""
        y, center, factor = self._split_target(target)
        log_y = np.log(np.maximum(y, _MIN_TARGET))
        low, high = log_y - _MAX_LOG_RATIO, np.maximum(log_y, center) + _MAX_LOG_RATIO
        return factor * self.base.compute_gradient(np.clip(scores + center, low, high), y)

    def compute_hessian_weights(self, scores: Array, target: Array) -> Array:
        y, center, factor = self._split_target(target)
        return factor * self.base.compute_hessian_weights(scores + center, y)

    def _split_target(self, target: Array) -> list[Array]:
        count = self.output_count
        return [target[start : start + count] for start in range(0, 3 * count, count)]


def get_training_family(family: Family) -> Family:
    """Return the family that a network minimises on its scaled target."""
    base = family.base if isinstance(family, OffsetFamily) else family
    return CenteredFamily(base.output_count, base=base) if isinstance(base, LogLinkFamily) else base
