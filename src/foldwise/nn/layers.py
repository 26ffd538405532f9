"""Layers. Each defines its forward rule, its backward rule and its parameter gradients, in NumPy.

Arrays are feature-major: the input `x` is (n_inputs, n_rows), and the output `y` is
(n_outputs, n_rows). `grad` is ∂L/∂y, for the loss L.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldwise.compute import Array
from foldwise.compute.random import random_mask
from foldwise.compute.scatter import scatter_add
from foldwise.errors import FoldwiseError
from foldwise.nn.initializers import INITIALIZERS


@dataclass(frozen=True)
class Parameter:
    """A trainable array of a layer, as `Layer.parameters` declares it.

    Parameters
    ----------
    initial : ndarray
        The initial value, of any shape.
    rate : float, default=1.0
        Factor on the learning rate of this array.
    decays : bool, default=False
        Whether weight decay applies to this array.

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> nn.Parameter(np.zeros((4, 1)), rate=0.1).initial.shape
    (4, 1)
    """

    initial: Array
    rate: float = 1.0
    decays: bool = False


class Layer(ABC):
    """Base class of layers. A subclass defines `forward` and `backward`.

    Arrays are feature-major, with rows on the last axis. Each rule takes the layer's parameter
    arrays as its last arguments, in the order of `parameters`. Rules that use only traceable NumPy
    functions are compiled; `gradcheck` reports whether they are.

    Examples
    --------
    >>> from foldwise import nn
    >>> class Square(nn.Layer):
    ...     def forward(self, x):
    ...         return x**2
    ...
    ...     def backward(self, grad, x, y):
    ...         return 2 * x * grad
    >>> nn.gradcheck(Square()).error < 1e-6
    True
    """

    def width(self, inputs: int) -> int:
        """Return the number of outputs.

        Parameters
        ----------
        inputs : int
            The number of inputs.

        Returns
        -------
        int
            By default, `inputs`.
        """
        return inputs

    def parameters(self, inputs: int, random: np.random.Generator) -> tuple[Parameter, ...]:
        """Create the layer's trainable arrays.

        Parameters
        ----------
        inputs : int
            The number of inputs.
        random : numpy.random.Generator
            The source of random initial values.

        Returns
        -------
        tuple of Parameter
            By default, empty.
        """
        return ()

    def in_training(self, shape: tuple[int, ...], seed: Array) -> "Layer":
        """Return the layer to use in one training step, such as one with a dropout mask.

        Parameters
        ----------
        shape : tuple of int
            The shape of the input, (n_inputs, n_rows).
        seed : ndarray of shape (1,), dtype int32
            A new seed for each layer and step, to pass to `random_mask`.

        Returns
        -------
        Layer
            By default, this layer.
        """
        return self

    @abstractmethod
    def forward(self, x: Array, *parameters: Array) -> Array:
        """Compute the output.

        Parameters
        ----------
        x : ndarray of shape (n_inputs, n_rows)
            The input.
        *parameters : ndarray
            The current parameter values.

        Returns
        -------
        y : ndarray of shape (n_outputs, n_rows)
        """

    @abstractmethod
    def backward(self, grad: Array, x: Array, y: Array, *parameters: Array) -> Array:
        """Compute the gradient of the loss L with respect to the input.

        Parameters
        ----------
        grad : ndarray of shape (n_outputs, n_rows)
            ∂L/∂y.
        x : ndarray of shape (n_inputs, n_rows)
            The input.
        y : ndarray of shape (n_outputs, n_rows)
            The output of `forward`.
        *parameters : ndarray
            The current parameter values.

        Returns
        -------
        ndarray of shape (n_inputs, n_rows)
            ∂L/∂x.
        """

    def parameter_gradients(self, grad: Array, x: Array, *parameters: Array) -> tuple[Array, ...]:
        """Compute the gradient of the loss L with respect to each parameter, summed over rows.

        Parameters
        ----------
        grad : ndarray of shape (n_outputs, n_rows)
            ∂L/∂y.
        x : ndarray of shape (n_inputs, n_rows)
            The input.
        *parameters : ndarray
            The current parameter values.

        Returns
        -------
        tuple of ndarray
            One array per parameter, of that parameter's shape.
        """
        return ()


def _sum_over_rows(values: Array) -> Array:
    return values.sum(axis=-1, keepdims=True)


@dataclass(frozen=True)
class Dense(Layer):
    """A fully connected layer, y = Wx + b.

    W has shape (outputs, n_inputs). b has shape (outputs, 1), starts at 0 and has no weight decay.

    Parameters
    ----------
    outputs : int, default=0
        The number of outputs. 0 marks an estimator's output layer, whose width the target sets.
    init : {"he", "glorot", "lecun", "small"}, default="he"
        The uniform distribution of the initial W: variance 2 / n_inputs, 2 / (n_inputs + outputs)
        or 1 / n_inputs, or the range ±0.05.
    gain : float, default=1.0
        Factor on the initial W.

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> weight, bias = nn.Dense(4).parameters(3, np.random.default_rng(0))
    >>> nn.Dense(4).forward(np.ones((3, 10)), weight.initial, bias.initial).shape
    (4, 10)
    """

    outputs: int = 0
    init: str = "he"
    gain: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.outputs, int | np.integer) or self.outputs < 0:
            raise FoldwiseError(
                f"Dense outputs must be a non-negative integer, not {self.outputs!r}."
            )
        if self.init not in INITIALIZERS:
            raise FoldwiseError(
                f"init must be one of {', '.join(INITIALIZERS)}, not {self.init!r}."
            )

    def width(self, inputs: int) -> int:
        return self.outputs

    def parameters(self, inputs: int, random: np.random.Generator) -> tuple[Parameter, ...]:
        limit = self.gain * INITIALIZERS[self.init](inputs, self.outputs)
        weight = random.uniform(-limit, limit, (self.outputs, inputs))
        return Parameter(weight, decays=True), Parameter(np.zeros((self.outputs, 1)))

    def forward(self, x: Array, weight: Array, bias: Array) -> Array:
        return weight @ x + bias

    def backward(self, grad: Array, x: Array, y: Array, weight: Array, bias: Array) -> Array:
        return weight.T @ grad

    def parameter_gradients(
        self, grad: Array, x: Array, weight: Array, bias: Array
    ) -> tuple[Array, ...]:
        return grad @ x.T, _sum_over_rows(grad)


@dataclass(frozen=True)
class Scale(Layer):
    """A learned scale per input, y = s·x, which acts as soft feature selection.

    s has shape (n_inputs, 1) and starts at 1.

    Parameters
    ----------
    rate : float, default=1.0
        Factor on the learning rate of s.

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> nn.Scale().forward(np.array([[1.0, 2.0]]), np.array([[0.5]]))
    array([[0.5, 1. ]])
    """

    rate: float = 1.0

    def parameters(self, inputs: int, random: np.random.Generator) -> tuple[Parameter, ...]:
        return (Parameter(np.ones((inputs, 1)), self.rate, decays=True),)

    def forward(self, x: Array, scale: Array) -> Array:
        # The copy gives a gathered batch the row-major layout of `grad`, so grad·x vectorises.
        return scale * x.copy()

    def backward(self, grad: Array, x: Array, y: Array, scale: Array) -> Array:
        return scale * grad

    def parameter_gradients(self, grad: Array, x: Array, scale: Array) -> tuple[Array, ...]:
        return (_sum_over_rows(grad * x.copy()),)


@dataclass(frozen=True)
class Dropout(Layer):
    """Inverted dropout: y = m·x / (1 − p) with m ~ Bernoulli(1 − p) in training, else y = x.

    Parameters
    ----------
    probability : float
        The probability p of zeroing an input, in [0, 1).

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> x = np.ones((10, 10))
    >>> np.unique(nn.Dropout(0.5).in_training(x.shape, np.array([1], np.int32)).forward(x))
    array([0., 2.])
    """

    probability: float

    def __post_init__(self) -> None:
        if not 0 <= self.probability < 1:
            raise FoldwiseError(f"Dropout probability must be in [0, 1), not {self.probability!r}.")

    def in_training(self, shape: tuple[int, ...], seed: Array) -> Layer:
        keep_probability = 1 - self.probability
        return _DropoutMask(random_mask(shape, seed, keep_probability), 1 / keep_probability)

    def forward(self, x: Array) -> Array:
        return x

    def backward(self, grad: Array, x: Array, y: Array) -> Array:
        return grad


@dataclass(frozen=True)
class _DropoutMask(Layer):
    mask: Array
    factor: float

    def forward(self, x: Array) -> Array:
        return np.where(self.mask, self.factor * x, 0)

    def backward(self, grad: Array, x: Array, y: Array) -> Array:
        return self.forward(grad)


@dataclass(frozen=True)
class Embedding(Layer):
    """Replaces each of the last `len(shares)` inputs, a category code, with a learned vector.

    Each categorical input has a table of shape (size, n_levels). Code k selects column k. Code −1,
    an unseen level, selects the mean of the columns, weighted by frequency.

    Parameters
    ----------
    shares : sequence of sequence of float
        For each categorical input, the relative frequency of each level.
    size : int, default=8
        The length of each vector.
    rate : float, default=1.0
        Factor on the learning rate of the tables.

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> layer, table = nn.Embedding([[0.75, 0.25]], size=1), np.array([[4.0, 8.0]])
    >>> layer.forward(np.array([[0.0, 1.0, -1.0]]), table)
    array([[4., 8., 5.]])
    """

    shares: Sequence[Sequence[float]]
    size: int = 8
    rate: float = 1.0

    @cached_property
    def _frequencies(self) -> list[Array]:
        return [np.array(levels) for levels in self.shares]

    def width(self, inputs: int) -> int:
        return inputs + len(self.shares) * (self.size - 1)

    def parameters(self, inputs: int, random: np.random.Generator) -> tuple[Parameter, ...]:
        tables = (random.normal(0, 0.3, (self.size, len(levels))) for levels in self._frequencies)
        return tuple(Parameter(table, self.rate, decays=True) for table in tables)

    def forward(self, x: Array, *tables: Array) -> Array:
        blocks, (levels, is_known, is_unseen) = [x[: -len(tables)]], self._decode_levels(x)
        for i, table in enumerate(tables):
            vectors = np.take(np.asarray(table, like=levels), levels[i], axis=1)
            mean = table @ self._frequencies[i].astype(table.dtype)[:, None]
            blocks.append(is_known[i] * vectors + is_unseen[i] * mean)
        return np.concatenate(blocks)

    def backward(self, grad: Array, x: Array, y: Array, *tables: Array) -> Array:
        return np.concatenate([grad[: len(x) - len(tables)], 0 * x[-len(tables) :]])

    def parameter_gradients(self, grad: Array, x: Array, *tables: Array) -> tuple[Array, ...]:
        gradients, (levels, is_known, is_unseen) = [], self._decode_levels(x)
        for i, start in enumerate(range(len(x) - len(tables), len(grad), self.size)):
            block = grad[start : start + self.size]
            from_mean = _sum_over_rows(block * is_unseen[i]) * self._frequencies[i].astype(x.dtype)
            gradients.append(scatter_add(from_mean, levels[i], block * is_known[i]))
        return tuple(gradients)

    def _decode_levels(self, x: Array) -> tuple[Array, Array, Array]:
        """Return the index of each code in its table, and 0/1 indicators of known and unseen codes.

        Each is (n_tables, n_rows). Any other input gets index 0, as kernels do not check bounds.
        """
        rounded = x[len(x) - len(self.shares) :].copy() + 0.5
        level_counts = np.array([[len(levels)] for levels in self.shares], x.dtype)
        is_known = (rounded >= 0) & (rounded < level_counts)
        levels = np.where(is_known, rounded, 0).astype(np.int32)
        return levels, is_known.astype(x.dtype), (rounded < 0).astype(x.dtype)


@dataclass(frozen=True)
class PeriodicEmbedding(Layer):
    """Learned Fourier features, W·cos(ω·x + φ), for each of the first `count` inputs.

    The output is the `count * size` features, followed by all inputs unchanged. The features fit
    high-frequency effects of one input, which dense layers learn slowly. The frequencies ω and the
    phases φ have shape (count, waves, 1), and W has shape (count, size, waves).

    Parameters
    ----------
    count : int
        The number of leading inputs to embed.
    waves : int, default=16
        The number of frequencies per input.
    size : int, default=3
        The number of features per input.
    lowest, highest : float, default=0.5 and 60.0
        The range of the initial frequencies, which are spaced geometrically and then jittered.
    rate : float, default=1.0
        Factor on the learning rate of the frequencies.

    Examples
    --------
    >>> from foldwise import nn
    >>> nn.PeriodicEmbedding(2, size=3).width(5)
    11
    """

    count: int
    waves: int = 16
    size: int = 3
    lowest: float = 0.5
    highest: float = 60.0
    rate: float = 1.0

    def width(self, inputs: int) -> int:
        if not 0 < self.count <= inputs:
            raise FoldwiseError(
                f"PeriodicEmbedding count must be from 1 to {inputs}, the number of inputs, not "
                f"{self.count}."
            )
        return self.count * self.size + inputs

    def parameters(self, inputs: int, random: np.random.Generator) -> tuple[Parameter, ...]:
        shape = (self.count, self.waves, 1)
        weight = random.uniform(-1, 1, (self.count, self.size, self.waves)) / np.sqrt(self.waves)
        frequency = np.geomspace(self.lowest, self.highest, self.waves)[:, None]
        frequency = frequency * random.lognormal(0, 0.2, shape)
        return (
            Parameter(frequency, self.rate),
            Parameter(random.uniform(-np.pi, np.pi, shape)),
            Parameter(weight * np.sqrt(self.lowest / frequency.mT)),  # amplitude ∝ 1 / √ω
        )

    def forward(self, x: Array, frequency: Array, phase: Array, weight: Array) -> Array:
        embedded = weight @ np.cos(self._compute_angle(x, frequency, phase))
        return np.concatenate([embedded.reshape(self.count * self.size, -1), x])

    def backward(
        self, grad: Array, x: Array, y: Array, frequency: Array, phase: Array, weight: Array
    ) -> Array:
        angle_grad = self._compute_angle_grad(grad, x, frequency, phase, weight)
        input_grad = (frequency * angle_grad).sum(axis=1)
        skip_grad = grad[self.count * self.size :]
        return np.concatenate([skip_grad[: self.count] + input_grad, skip_grad[self.count :]])

    def parameter_gradients(
        self, grad: Array, x: Array, frequency: Array, phase: Array, weight: Array
    ) -> tuple[Array, ...]:
        angle_grad = self._compute_angle_grad(grad, x, frequency, phase, weight)
        cosines = np.cos(self._compute_angle(x, frequency, phase))
        return (
            _sum_over_rows(angle_grad * self._select_inputs(x)),
            _sum_over_rows(angle_grad),
            self._select_embedding_grad(grad) @ cosines.mT,
        )

    def _select_inputs(self, x: Array) -> Array:
        """Return (count, 1, n_rows), copied to row-major order as every frequency reads it."""
        return x[: self.count].copy()[:, None]

    def _select_embedding_grad(self, grad: Array) -> Array:
        return grad[: self.count * self.size].reshape(self.count, self.size, -1)

    def _compute_angle(self, x: Array, frequency: Array, phase: Array) -> Array:
        return frequency * self._select_inputs(x) + phase

    def _compute_angle_grad(
        self, grad: Array, x: Array, frequency: Array, phase: Array, weight: Array
    ) -> Array:
        """Return ∂L/∂(ω·x + φ), of shape (count, waves, n_rows)."""
        sines = np.sin(self._compute_angle(x, frequency, phase))
        return -sines * (weight.mT @ self._select_embedding_grad(grad))
