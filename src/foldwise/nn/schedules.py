"""Learning-rate schedules: functions from the completed fraction of training to a factor."""

from collections.abc import Callable

import numpy as np

from foldwise.compute import Array

Schedule = Callable[[Array], Array]


def constant(progress: Array) -> Array:
    """The constant schedule, f(t) = 1.

    Parameters
    ----------
    progress : ndarray of shape (n_steps,)
        The completed fraction t of training, from 0 to 1.

    Returns
    -------
    ndarray of shape (n_steps,)
        Factors on the learning rate.

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> nn.schedules.constant(np.array([0, 0.5, 1]))
    array([1., 1., 1.])
    """
    return np.ones_like(progress)


def linear(progress: Array) -> Array:
    """Linear decay, f(t) = 1 − t.

    Parameters
    ----------
    progress : ndarray of shape (n_steps,)
        The completed fraction t of training, from 0 to 1.

    Returns
    -------
    ndarray of shape (n_steps,)
        Factors on the learning rate.

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> nn.schedules.linear(np.array([0, 0.5, 1]))
    array([1. , 0.5, 0. ])
    """
    return 1 - progress


def cosine(progress: Array) -> Array:
    """Cosine annealing, f(t) = (1 + cos πt) / 2.

    Parameters
    ----------
    progress : ndarray of shape (n_steps,)
        The completed fraction t of training, from 0 to 1.

    Returns
    -------
    ndarray of shape (n_steps,)
        Factors on the learning rate.

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> nn.schedules.cosine(np.array([0, 0.5, 1]))
    array([1. , 0.5, 0. ])
    """
    return (1 + np.cos(np.pi * progress)) / 2


def cyclic(progress: Array) -> Array:
    """Four cosine cycles of doubling length, f(t) = (1 − cos(2π·log₂(1 + 15t))) / 2.

    The factor is 0 at t = 1/15, 3/15, 7/15 and 1, so training can stop early at an annealed state.

    Parameters
    ----------
    progress : ndarray of shape (n_steps,)
        The completed fraction t of training, from 0 to 1.

    Returns
    -------
    ndarray of shape (n_steps,)
        Factors on the learning rate.

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> nn.schedules.cyclic(np.array([1, 2, 3]) / 15).round(2)
    array([0.  , 0.93, 0.  ])
    """
    return (1 - np.cos(2 * np.pi * np.log2(1 + 15 * progress))) / 2


SCHEDULES: dict[str, Schedule] = {f.__name__: f for f in (constant, linear, cosine, cyclic)}
