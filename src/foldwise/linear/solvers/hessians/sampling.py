"""Row samples for estimating a Hessian."""

import numpy as np

from foldwise.data.column import Array
from foldwise.linear.operators.base import DesignOperator

MIN_SAMPLE_SIZE = 8192


def sample_rows(operator: DesignOperator, size: int) -> tuple[Array, Array]:
    """Return at least `size` row indices, and weights whose expected sum is 1.

    One row is drawn from each run of consecutive rows, as a fixed stride could alias with a period.
    """
    problem = operator.problem
    stride = max(1, problem.row_count // min(size, operator.max_sample_size))
    rows = np.arange(problem.row_count // stride) * stride
    if stride > 1:
        rows += np.random.default_rng(0).integers(stride, size=len(rows))
    return rows, operator.get_weights(rows) * (stride * problem.train_multipliers[-1, 0])


def thin_weights(weights: Array, threshold: float) -> tuple[Array, Array]:
    """Return indices and new weights, keeping each row with probability min(1, weight / threshold).

    This is systematic sampling. It preserves the expected sum of the weights.
    """
    cumulative = np.cumsum(np.minimum(weights, threshold) / threshold)
    kept = np.flatnonzero(np.diff(np.floor(cumulative), prepend=0))
    return kept, np.maximum(weights[kept], threshold)
