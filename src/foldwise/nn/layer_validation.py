"""Validate a custom layer on a small input, since compiled kernels do not check shapes."""

from collections.abc import Sequence

import numpy as np

from foldwise.compute import Array
from foldwise.compute.tracing.trace import trace_step
from foldwise.compute.tracing.views import Layout
from foldwise.errors import FoldwiseError
from foldwise.nn.layers import Layer

_ROW_COUNT = 11


def find_trace_error(layer: Layer, input_count: int, parameters: Sequence[Array]) -> str | None:
    """Return why `layer` cannot be traced, or None. Raise if a rule returns a wrong shape."""
    import joblib  # slow to import, and only custom layers need it

    name = type(layer).__name__
    x = np.random.default_rng(0).normal(size=(input_count, _ROW_COUNT))

    def apply_rules(x: Array, seed: Array, *parameters: Array) -> list[Array]:
        training_layer = layer.in_training(x.shape, seed)
        y = training_layer.forward(x, *parameters)
        gradients = training_layer.parameter_gradients(y, x, *parameters)
        output = layer.forward(x, *parameters)
        return [output, training_layer.backward(y, x, y, *parameters), *gradients]

    arguments: list[Array] = [x, np.ones(1, np.int32), *parameters]
    initial_attributes = repr(vars(layer))
    with np.errstate(all="ignore"):
        output_shape = layer.width(input_count), _ROW_COUNT
        _check_shape(name, "forward", layer.forward(x, *parameters), output_shape)
        results, repeated = (apply_rules(*(a.copy() for a in arguments)) for _ in range(2))
    _check_shape(name, "backward", results[1], x.shape)
    if [np.size(gradient) for gradient in results[2:]] != [p.size for p in parameters]:
        raise FoldwiseError(
            f"{name}.parameter_gradients must return a tuple of arrays of shapes "
            f"{[p.shape for p in parameters]}, not {list(map(np.shape, results[2:]))}."
        )
    if joblib.hash(results) != joblib.hash(repeated) or repr(vars(layer)) != initial_attributes:
        return f"{name} is stateful or draws random numbers."
    layouts = [Layout.from_array(np.ascontiguousarray(a)) for a in (*arguments, *results)]
    try:
        trace_step(apply_rules, layouts, 0, len(results))
    except Exception as error:  # any type, as the same rules just succeeded on NumPy arrays
        return f"{name} cannot be traced: {error}."
    return None


def _check_shape(name: str, rule: str, result: Array, expected: tuple[int, ...]) -> None:
    if np.shape(result) != expected:
        raise FoldwiseError(
            f"{name}.{rule} returns shape {np.shape(result)} for {_ROW_COUNT} rows, but must "
            f"return {expected}. Rows are on the last axis, and `width` sets the number of outputs."
        )
