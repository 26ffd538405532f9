"""Activation functions, each beside its derivative."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from foldwise.compute import Array
from foldwise.errors import FoldwiseError
from foldwise.losses import sigmoid, softplus
from foldwise.nn.layers import Layer


class Activation(Layer):
    """Base class of element-wise layers. A subclass defines `forward(x)` and `derivative(x, y)`.

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> class Sine(nn.Activation):
    ...     def forward(self, x):
    ...         return np.sin(x)
    ...
    ...     def derivative(self, x, y):
    ...         return np.cos(x)
    >>> nn.gradcheck(Sine()).error < 1e-6
    True
    """

    @abstractmethod
    def derivative(self, x: Array, y: Array) -> Array:
        """Compute dy/dx element-wise, from `x`, `y` or both.

        Parameters
        ----------
        x : ndarray of shape (n_inputs, n_rows)
            The input.
        y : ndarray of shape (n_inputs, n_rows)
            The output of `forward`.

        Returns
        -------
        ndarray of shape (n_inputs, n_rows)
        """

    def backward(self, grad: Array, x: Array, y: Array) -> Array:
        return grad * self.derivative(x, y)


@dataclass(frozen=True)
class Identity(Activation):
    """y = x.

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> nn.Identity().forward(np.array([-1.0, 0.0, 2.0]))
    array([-1.,  0.,  2.])
    """

    def forward(self, x: Array) -> Array:
        return x

    def derivative(self, x: Array, y: Array) -> Array:
        return 0 * x + 1


@dataclass(frozen=True)
class ReLU(Activation):
    """The rectified linear unit, y = max(x, 0).

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> nn.ReLU().forward(np.array([-1.0, 0.0, 2.0]))
    array([0., 0., 2.])
    """

    def forward(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def derivative(self, x: Array, y: Array) -> Array:
        return y > 0


@dataclass(frozen=True)
class LeakyReLU(Activation):
    """y = x if x > 0, else slope·x.

    Parameters
    ----------
    slope : float, default=0.01
        The derivative for x ≤ 0.

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> nn.LeakyReLU(0.1).forward(np.array([-1.0, 0.0, 2.0]))
    array([-0.1,  0. ,  2. ])
    """

    slope: float = 0.01

    def forward(self, x: Array) -> Array:
        return np.where(x > 0, x, self.slope * x)

    def derivative(self, x: Array, y: Array) -> Array:
        return np.where(x > 0, 1, x.dtype.type(self.slope))


@dataclass(frozen=True)
class Sigmoid(Activation):
    """The logistic function, y = 1 / (1 + exp(−λx)).

    Parameters
    ----------
    steepness : float, default=1.0
        The factor λ.

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> nn.Sigmoid().forward(np.array([-1.0, 0.0, 2.0])).round(2)
    array([0.27, 0.5 , 0.88])
    """

    steepness: float = 1.0

    def forward(self, x: Array) -> Array:
        return sigmoid(self.steepness * x)

    def derivative(self, x: Array, y: Array) -> Array:
        return self.steepness * y * (1 - y)


@dataclass(frozen=True)
class Tanh(Activation):
    """The scaled hyperbolic tangent, y = a·tanh(b·x).

    Parameters
    ----------
    a : float, default=1.0
        Factor on the output.
    b : float, default=1.0
        Factor on the input.

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> nn.Tanh().forward(np.array([-1.0, 0.0, 2.0])).round(2)
    array([-0.76,  0.  ,  0.96])
    """

    a: float = 1.0
    b: float = 1.0

    def forward(self, x: Array) -> Array:
        return self.a * np.tanh(self.b * x)

    def derivative(self, x: Array, y: Array) -> Array:
        return self.b / self.a * (self.a**2 - y**2)


@dataclass(frozen=True)
class SELU(Activation):
    """The scaled exponential linear unit: y = λx if x > 0, else λα(eˣ − 1).

    λ ≈ 1.0507 and α ≈ 1.6733 preserve mean 0 and variance 1.

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> nn.SELU().forward(np.array([-1.0, 0.0, 2.0])).round(2)
    array([-1.11,  0.  ,  2.1 ])
    """

    SCALE = 1.0507009873554805
    ALPHA = 1.6732632423543772

    def forward(self, x: Array) -> Array:
        return self.SCALE * np.where(x > 0, x, self.ALPHA * np.expm1(np.minimum(x, 0)))

    def derivative(self, x: Array, y: Array) -> Array:
        return np.where(y > 0, self.SCALE, y + self.SCALE * self.ALPHA)


@dataclass(frozen=True)
class GELU(Activation):
    """The Gaussian error linear unit, y = x·Φ(x).

    The normal CDF is approximated as Φ(x) = (1 + tanh(√(2/π)·(x + 0.044715x³))) / 2.

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> nn.GELU().forward(np.array([-1.0, 0.0, 2.0])).round(2)
    array([-0.16,  0.  ,  1.95])
    """

    LINEAR = math.sqrt(2 / math.pi)
    CUBIC = 0.044715 * LINEAR

    def forward(self, x: Array) -> Array:
        return x * self._compute_cdf(x)

    def derivative(self, x: Array, y: Array) -> Array:
        cdf = self._compute_cdf(x)
        return cdf + 2 * y * (1 - cdf) * (self.LINEAR + 3 * self.CUBIC * x**2)

    def _compute_cdf(self, x: Array) -> Array:
        """(1 + tanh u) / 2 = sigmoid(2u)."""
        return sigmoid(x * (2 * self.LINEAR + 2 * self.CUBIC * x**2))


@dataclass(frozen=True)
class Mish(Activation):
    """y = x·tanh(log(1 + eˣ)).

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> nn.Mish().forward(np.array([-1.0, 0.0, 2.0])).round(2)
    array([-0.3 ,  0.  ,  1.94])
    """

    def forward(self, x: Array) -> Array:
        return x * np.tanh(softplus(x))

    def derivative(self, x: Array, y: Array) -> Array:
        gate = np.tanh(softplus(x))
        return gate + x * (1 - gate**2) * sigmoid(x)


@dataclass(frozen=True)
class PerNeuron(Activation):
    """Applies a separate activation to each neuron of a layer.

    Parameters
    ----------
    activations : sequence of Activation, of length n_inputs
        The activation of each neuron, in order.

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> nn.PerNeuron([nn.ReLU(), nn.Identity()]).forward(np.array([[-1.0], [-1.0]])).T
    array([[ 0., -1.]])
    """

    activations: Sequence[Activation]

    def width(self, inputs: int) -> int:
        if inputs != len(self.activations):
            raise FoldwiseError(
                f"PerNeuron has {len(self.activations)} activations for {inputs} neurons. "
                "Pass one per neuron."
            )
        return inputs

    def forward(self, x: Array) -> Array:
        return np.concatenate([f.forward(x[group]) for f, group in self._iter_groups()])

    def derivative(self, x: Array, y: Array) -> Array:
        return np.concatenate(
            [f.derivative(x[group], y[group]) for f, group in self._iter_groups()]
        )

    def _iter_groups(self) -> Iterator[tuple[Activation, slice]]:
        """Yield each group of consecutive neurons that have equal activations."""
        end = 0
        for activation, group in groupby(self.activations):
            start, end = end, end + len(list(group))
            yield activation, slice(start, end)


ACTIVATIONS: dict[str, Activation] = {
    "identity": Identity(),
    "relu": ReLU(),
    "leaky_relu": LeakyReLU(),
    "sigmoid": Sigmoid(),
    "tanh": Tanh(),
    "selu": SELU(),
    "gelu": GELU(),
    "mish": Mish(),
}
