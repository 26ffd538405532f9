"""Check a custom layer: its shapes, its gradients, and whether it can be traced."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from foldwise.errors import FoldwiseError
from foldwise.nn.layers import Layer
from foldwise.nn.network import Network, run_backward_pass

_STEP_SIZE = 1e-6  # of the central differences


@dataclass(frozen=True)
class GradientCheck:
    """The result of `gradcheck`.

    Attributes
    ----------
    error : float
        The maximum of |analytic − numerical| / (1 + |numerical|) over all gradient elements.
    trace_error : str or None
        Why the layer cannot be traced, and so runs in NumPy. None if it is compiled.
    """

    error: float
    trace_error: str | None

    def __str__(self) -> str:
        mode = f"It runs in NumPy: {self.trace_error}" if self.trace_error else "It is compiled."
        return f"The layer's gradients match finite differences to {self.error:.0e}. {mode}"


def gradcheck(
    layer: Layer, x: ArrayLike | None = None, *, inputs: int = 5, tolerance: float = 1e-5
) -> GradientCheck:
    """Compare `backward` and `parameter_gradients` with central differences of `forward`.

    Parameters
    ----------
    layer : Layer
        The layer to check.
    x : array-like of shape (n_inputs, n_rows), optional
        The input. The default is standard normal, of shape (inputs, 7).
    inputs : int, default=5
        The number of inputs, if `x` is None.
    tolerance : float, default=1e-5
        The maximum of |analytic − numerical| / (1 + |numerical|).

    Returns
    -------
    GradientCheck
        The maximum `error`, and the `trace_error` of a layer that cannot be compiled.

    Raises
    ------
    FoldwiseError
        If a rule returns a wrong shape, or an error exceeds `tolerance`.

    Examples
    --------
    >>> from foldwise import nn
    >>> result = nn.gradcheck(nn.Dense(3))
    >>> result.error < 1e-6, result.trace_error
    (True, None)
    """
    random = np.random.default_rng(0)
    x = random.normal(size=(inputs, 7)) if x is None else np.array(x, np.float64)
    network = Network(len(x), [layer])
    # Parameters that start at 0 or 1 would hide a missing term or factor.
    weights = network.initial_weights(random) + 0.1 * random.normal(size=network.weight_count)
    (parameters,), trace_error = network.unpack(weights), network.trace_error
    training_layer = layer.in_training(x.shape, np.ones(1, np.int32))
    y = training_layer.forward(x, *parameters)
    grad = random.normal(size=y.shape)
    gradients = [training_layer.backward(grad, x, y, *parameters)]
    gradients += run_backward_pass([training_layer], [parameters], [x, y], grad)
    rules = ["backward", *(f"parameter_gradients[{index}]" for index in range(len(parameters)))]

    max_error = 0.0
    for rule, value, gradient in zip(rules, [x, *parameters], gradients, strict=True):
        analytic, numerical = np.reshape(gradient, value.shape), np.empty_like(value)
        for index in np.ndindex(value.shape):
            original, losses = value[index], []
            for value[index] in (original + _STEP_SIZE, original - _STEP_SIZE):
                losses.append((grad * training_layer.forward(x, *parameters)).sum())
            value[index], numerical[index] = original, (losses[0] - losses[1]) / (2 * _STEP_SIZE)
        errors = np.nan_to_num(abs(analytic - numerical) / (1 + abs(numerical)), nan=np.inf)
        if errors.max() > tolerance:
            index = tuple(map(int, np.unravel_index(errors.argmax(), value.shape)))
            raise FoldwiseError(
                f"{type(layer).__name__}.{rule} returns {analytic[index]:.6g} at index {index}, "
                f"but the finite difference of forward is {numerical[index]:.6g}."
            )
        max_error = max(max_error, float(errors.max()))
    return GradientCheck(max_error, trace_error)
