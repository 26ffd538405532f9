"""Counter-based random numbers: a stateless hash of (index, seed), equal on every back end."""

import numpy as np

from foldwise.compute.tracing.views import Array


def hash_integers(x: Array) -> Array:
    """Return a bijective hash of int32 values (the multipliers are Chris Wellons's "lowbias32")."""
    x = (x ^ ((x >> 16) & 0xFFFF)) * 0x7FEB352D
    x = (x ^ ((x >> 15) & 0x1FFFF)) * (0x846CA68B - 2**32)
    return x ^ ((x >> 16) & 0xFFFF)


def compute_index_keys(*shape: int) -> Array:
    """Return an int32 array of this shape whose elements are distinct."""
    return hash_integers(np.arange(np.prod(shape), dtype=np.int32)).reshape(shape)


def random_mask(shape: tuple[int, ...], seed: Array, probability: float) -> Array:
    """Draw independent Bernoulli variables, identically on every back end.

    Unlike NumPy's generators, this function can be traced, so a layer that calls it is compiled.

    Parameters
    ----------
    shape : tuple of int
        Shape of the result.
    seed : ndarray of shape (1,), dtype int32
        The seed that `Layer.in_training` receives.
    probability : float
        Probability that an element is True, from 0 to 1.

    Returns
    -------
    ndarray of shape `shape`, dtype bool

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> mask = nn.random_mask((100, 100), np.array([7], np.int32), 0.3)
    >>> print(mask.mean().round(1))
    0.3
    """
    uniform_24_bit = hash_integers(compute_index_keys(*shape) + seed) & 0xFFFFFF
    return uniform_24_bit < round(probability * 2**24)
