"""The penalties, by approximate marginal likelihood.

The coefficients of a group (one kind of function in one term) have the prior N(0, φ·u), where φ is
the dispersion, so their penalty is 1 / u. The Fellner-Schall update is u = Σθ² / (φ·edf), where
edf = Σ h / (h + 1 / u) for the Hessian's diagonal h.
"""

import numpy as np

from foldwise.data.column import Array

# Each variance is shrunk toward the common one of its kind, with the weight of this many degrees
# of freedom. Estimated alone, those of weak terms are too noisy.
_POOLING_DEGREES = 2.0
_MAX_UPDATE_FACTOR = 30.0


def compute_degrees_of_freedom(diagonal: Array, penalties: Array) -> Array:
    """Return each coefficient's effective degrees of freedom, from 0 to 1."""
    return diagonal / (diagonal + penalties)


def update_variances(variances: Array, squares: Array, degrees: Array, kinds: Array) -> Array:
    """Return new (fits, groups) variances.

    `squares` and `degrees` are each group's Σθ² / φ and edf. `kinds` is (groups,).
    """
    is_same_kind = kinds[:, None] == np.unique(kinds)
    weights = 1 / ((degrees + _POOLING_DEGREES) * variances)
    pooled_degrees = np.maximum((weights * degrees) @ is_same_kind, np.finfo(float).tiny)
    pooled = (((weights * squares) @ is_same_kind) / pooled_degrees) @ is_same_kind.T
    updated = (squares + _POOLING_DEGREES * pooled) / (degrees + _POOLING_DEGREES)
    return np.clip(updated, variances / _MAX_UPDATE_FACTOR, variances * _MAX_UPDATE_FACTOR)
