"""Validate the parameters of an MLP estimator, and convert them to a preset."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from foldwise.errors import FoldwiseError
from foldwise.nn import Activation, Layer, Optimizer
from foldwise.nn.activations import ACTIVATIONS
from foldwise.nn.initializers import INITIALIZERS
from foldwise.nn.optimizers import OPTIMIZERS
from foldwise.nn.presets import EMBEDDINGS, PRESETS, PlainPreset
from foldwise.nn.schedules import SCHEDULES
from foldwise.nn.training import Callback
from foldwise.preprocessing.input_validation import validate_boolean

MAX_WIDTH = 16_384
_FULL_BATCH_SIZE = 2**62


def build_preset(parameters: Mapping[str, Any]) -> PlainPreset:
    """A parameter that is None takes the preset's default."""
    overrides = {name: parameters[name] for name in _VALIDATORS if parameters[name] is not None}
    if _is_sequence(overrides.get("init")):
        del overrides["init"]  # explicit initial weights, which `JobFactory` applies
    if "layers" in overrides and (
        conflicts := {"hidden", "activation", "dropout", "embedding"} & {*overrides}
    ):
        names = " and ".join(sorted(conflicts))
        raise FoldwiseError(f"layers replaces {names}. Set one or the other to None.")
    preset_type = _resolve_option(PRESETS, "recipe", parameters["recipe"])
    if preset_type is PlainPreset and overrides.pop("embedding", "none") != "none":
        raise FoldwiseError(
            f'embedding={parameters["embedding"]!r} requires recipe="tuned". In a plain network, '
            "put an embedding layer in layers."
        )
    return preset_type(**{name: _VALIDATORS[name](name, v) for name, v in overrides.items()})


def validate_dtype(value: Any) -> np.dtype[Any]:
    for dtype in map(np.dtype, (np.float32, np.float64)):
        if value is not None and value in (dtype.name, dtype.type, dtype):
            return dtype
    raise FoldwiseError(f'dtype must be "float32" or "float64", not {value!r}.')


def validate_callbacks(value: Any) -> list[Callback]:
    callbacks = list(value) if _is_sequence(value) else [] if value is None else [value]
    return [_validate_callable("Each item of callbacks", c, "a function") for c in callbacks]


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _resolve_option(options: Mapping[str, Any], name: str, value: Any) -> Any:
    if not isinstance(value, str) or value not in options:
        raise FoldwiseError(f"{name} must be one of {', '.join(options)}, not {value!r}.")
    return options[value]


def _make_choice_validator(choices: Iterable[str]) -> Callable[[str, Any], str]:
    return partial(_resolve_option, {choice: choice for choice in choices})


def _validate_callable(name: str, value: Any, expected: str) -> Any:
    if not callable(value):
        is_placeholder = "<" in str(value)  # as a model file stores for a function
        hint = " Model files do not store functions: set it again with set_params." * is_placeholder
        raise FoldwiseError(f"{name} must be {expected}, not {value!r}.{hint}")
    return value


def _validate_positive_integer(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or int(value) < 1:
        raise FoldwiseError(f"{name} must be a positive integer, not {value!r}.")
    return int(value)


def _validate_non_negative(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise FoldwiseError(f"{name} must be a finite, non-negative number, not {value!r}.")
    return float(value)


def _validate_learning_rate(name: str, value: Any) -> Any:
    if isinstance(value, Real) and 0 < float(value) < math.inf:
        return float(value)
    return _validate_callable(name, value, "a positive number or a function of the step")


def _validate_schedule(name: str, value: Any) -> Any:
    if isinstance(value, str) and value in SCHEDULES:
        return SCHEDULES[value]
    function = _validate_callable(name, value, f"one of {', '.join(SCHEDULES)}, or a function")
    return np.vectorize(function, [float])


def _validate_batch_size(name: str, value: Any) -> int:
    is_full = isinstance(value, str) and value == "full"
    return _FULL_BATCH_SIZE if is_full else _validate_positive_integer(name, value)


def _validate_widths(name: str, value: Any) -> tuple[int, ...]:
    items = value if isinstance(value, Iterable) else [value]
    widths = tuple(_validate_positive_integer(f"Each width in {name}", item) for item in items)
    if max(widths, default=0) > MAX_WIDTH:
        raise FoldwiseError(f"Each width in {name} must be at most {MAX_WIDTH:,}, not {value!r}.")
    return widths


def _validate_activations(name: str, value: Any) -> Activation | tuple[Activation, ...]:
    if _is_sequence(value):
        return tuple(_validate_activation(name, item) for item in value)
    return _validate_activation(name, value)


def _validate_activation(name: str, value: Any) -> Activation:
    return value if isinstance(value, Activation) else _resolve_option(ACTIVATIONS, name, value)


def _validate_optimizer(name: str, value: Any) -> Optimizer:
    return value if isinstance(value, Optimizer) else _resolve_option(OPTIMIZERS, name, value)


def _validate_layers(name: str, value: Any) -> tuple[Layer, ...]:
    if not _is_sequence(value) or not all(isinstance(layer, Layer) for layer in value):
        raise FoldwiseError(
            f"{name} must be a list of layers, such as [nn.Dense(8), nn.ReLU()], not {value!r}."
        )
    return tuple(value)


_VALIDATORS: dict[str, Callable[[str, Any], Any]] = {
    "hidden": _validate_widths,
    "activation": _validate_activations,
    "layers": _validate_layers,
    "dropout": _validate_non_negative,
    "embedding": _make_choice_validator(EMBEDDINGS),
    "init": _make_choice_validator(INITIALIZERS),
    "standardize": validate_boolean,
    "optimizer": _validate_optimizer,
    "learning_rate": _validate_learning_rate,
    "schedule": _validate_schedule,
    "weight_decay": _validate_non_negative,
    "gradient": _make_choice_validator(("mean", "sum")),
    "shuffle": validate_boolean,
    "batch_size": _validate_batch_size,
    "epochs": _validate_positive_integer,
    "patience": _validate_positive_integer,
    "stop_at": _validate_positive_integer,
}
