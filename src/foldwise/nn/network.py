"""A sequence of layers over one flat weight vector, and backpropagation through it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from foldwise.compute import Array
from foldwise.losses import Family
from foldwise.nn.built_in import is_built_in
from foldwise.nn.layer_validation import find_trace_error
from foldwise.nn.layers import Layer, Parameter


class Network:
    """A feed-forward architecture. It holds no weights, so one instance serves every fold.

    Parameters
    ----------
    inputs : int
        The number of inputs.
    layers : sequence of Layer
        The layers, from input to output.

    Attributes
    ----------
    inputs : int
        The number of inputs.
    layers : tuple of Layer
        The layers.
    widths : list of int, of length n_layers + 1
        The number of inputs, and then each layer's number of outputs.
    weight_count : int
        The length n_weights of the flat weight vector.

    Examples
    --------
    >>> import numpy as np
    >>> from foldwise import nn
    >>> network = nn.Network(3, [nn.Dense(4), nn.ReLU(), nn.Dense(1)])
    >>> weights = network.initial_weights(np.random.default_rng(0))
    >>> weights.shape, network.scores(weights, np.ones((3, 10))).shape
    ((21,), (1, 10))
    """

    def __init__(self, inputs: int, layers: Sequence[Layer]) -> None:
        self.inputs, self.layers = inputs, tuple(layers)
        self.widths = [inputs]
        for layer in self.layers:
            self.widths.append(layer.width(self.widths[-1]))
        self._templates = self._create_parameters(np.random.default_rng(0))
        self.weight_count = sum(p.initial.size for layer in self._templates for p in layer)

    @cached_property
    def trace_error(self) -> str | None:
        """Why the network cannot be traced, and so runs in NumPy. None if it is compiled."""
        errors = [
            find_trace_error(layer, width, [np.asarray(p.initial, float) for p in parameters])
            for layer, width, parameters in zip(
                self.layers, self.widths, self._templates, strict=False
            )
            if not is_built_in(layer)
        ]
        return next(filter(None, errors), None)

    def initial_weights(self, random: np.random.Generator) -> Array:
        """Draw initial values for all parameters.

        Parameters
        ----------
        random : numpy.random.Generator
            The source of random values.

        Returns
        -------
        ndarray of shape (n_weights,)
        """
        parameters = self._create_parameters(random)
        return np.concatenate([[], *(p.initial.ravel() for layer in parameters for p in layer)])

    def expand_attribute(self, name: str) -> Array:
        """Repeat an attribute of each `Parameter` for each of its elements.

        Parameters
        ----------
        name : {"rate", "decays"}
            The attribute.

        Returns
        -------
        ndarray of shape (n_weights,)
        """
        flat = [p for layer in self._templates for p in layer]
        return np.repeat([getattr(p, name) for p in flat], [p.initial.size for p in flat])

    def unpack(self, weights: Array) -> list[list[Array]]:
        """Split a flat weight vector into each layer's parameter arrays.

        Parameters
        ----------
        weights : ndarray of shape (n_weights,)
            The flat weight vector.

        Returns
        -------
        list of list of ndarray
            For each layer, views of `weights` in the order and shapes of `Layer.parameters`.
        """
        unpacked, end = [list[Array]() for _ in self.layers], 0
        for views, parameters in zip(unpacked, self._templates, strict=True):
            for parameter in parameters:
                start, end = end, end + parameter.initial.size
                views.append(weights[start:end].reshape(parameter.initial.shape))
        return unpacked

    def scores(self, weights: Array, x: Array) -> Array:
        """Compute the output of the last layer, without dropout.

        Parameters
        ----------
        weights : ndarray of shape (n_weights,)
            The flat weight vector.
        x : ndarray of shape (inputs, n_rows)
            The input.

        Returns
        -------
        ndarray of shape (n_outputs, n_rows)
        """
        return run_forward_pass(self.layers, self.unpack(weights), x)[-1]

    def compute_gradient(
        self,
        weights: Array,
        x: Array,
        target: Array,
        row_weights: Array,
        family: Family,
        seeds: Array,
    ) -> Array:
        """Compute the gradient of Σᵢ row_weights[i]·loss(scores[:, i], target[:, i]), with dropout.

        Parameters
        ----------
        weights : ndarray of shape (n_weights,)
            The flat weight vector.
        x : ndarray of shape (inputs, n_rows)
            The input.
        target : ndarray of shape (n_outputs, n_rows) or (1, n_rows)
            Numeric targets, or class indices.
        row_weights : ndarray of shape (n_rows,)
            The weight of each row's loss.
        family : Family
            The likelihood that defines the loss.
        seeds : ndarray of shape (n_layers,), dtype int32
            The seed of each layer's `in_training`.

        Returns
        -------
        ndarray of shape (n_weights,)
        """
        parameters = self.unpack(weights)
        layers = [
            layer.in_training((self.widths[i], x.shape[1]), seeds[i : i + 1])
            for i, layer in enumerate(self.layers)
        ]
        activations = run_forward_pass(layers, parameters, x)
        grad = family.compute_gradient(activations[-1], target) * row_weights
        gradients = run_backward_pass(layers, parameters, activations, grad)
        return np.concatenate([gradient.reshape(-1) for gradient in gradients])

    def _create_parameters(self, random: np.random.Generator) -> list[tuple[Parameter, ...]]:
        pairs = zip(self.layers, self.widths, strict=False)
        return [layer.parameters(width, random) for layer, width in pairs]


def run_forward_pass(
    layers: Sequence[Layer], parameters: list[list[Array]], x: Array
) -> list[Array]:
    """Return the activations: `x`, and then each layer's output."""
    activations = [x]
    for layer, layer_parameters in zip(layers, parameters, strict=True):
        activations.append(layer.forward(activations[-1], *layer_parameters))
    return activations


def run_backward_pass(
    layers: Sequence[Layer], parameters: list[list[Array]], activations: list[Array], grad: Array
) -> list[Array]:
    """Backpropagate `grad`, which is ∂L/∂(last output), and return each parameter's gradient."""
    gradients: list[Array] = []
    for i in reversed(range(len(layers))):
        gradients[:0] = layers[i].parameter_gradients(grad, activations[i], *parameters[i])
        if i > 0:
            grad = layers[i].backward(grad, activations[i], activations[i + 1], *parameters[i])
    return gradients
