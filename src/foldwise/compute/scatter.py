"""The adjoint of `np.take`, which NumPy has only as the in-place `np.add.at`."""

import numpy as np

from foldwise.compute.tracing.views import Array


def scatter_add(initial: Array, indices: Array, values: Array) -> Array:
    """Return `initial` with values[:, j] added to its column indices[j], for each j.

    It is traceable. Indices are not checked: each must be in [0, initial.shape[1]).
    """
    if hasattr(values, "scatter_add"):
        return values.scatter_add(initial, indices)
    result = np.array(initial)
    np.add.at(result.T, indices, values.T)
    return result
