"""Serialization of layers and optimizers for model files."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from foldwise.errors import FoldwiseError
from foldwise.nn.built_in import BASE_CLASSES, BUILT_IN_CLASSES


def serialize_components(value: Any) -> Any:
    """Return `value` with each layer or optimizer replaced by its class name and settings."""
    if isinstance(value, dict):
        return {key: serialize_components(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [serialize_components(item) for item in value]
    if not _is_component(value):
        return value
    name = type(value).__name__
    is_custom = BUILT_IN_CLASSES.get(name) is not type(value)
    # A built-in class stores its constructor's arguments, whose names are public.
    settings = (
        dict(vars(value)) if is_custom else {f.name: getattr(value, f.name) for f in fields(value)}
    )
    for key, setting in settings.items():
        if not _is_serializable(setting):
            raise FoldwiseError(
                f"{name}.{key} is a {type(setting).__name__}, which a model file cannot hold. "
                "A layer's attributes must be numbers, strings or arrays. Put code in its methods."
            )
    return {"own_class" if is_custom else "class": name, "settings": serialize_components(settings)}


def _is_component(value: Any) -> bool:
    return isinstance(value, BASE_CLASSES)


def _is_serializable(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_serializable, value))
    return value is None or isinstance(
        value, (str, int, float, np.generic, np.ndarray, *BASE_CLASSES)
    )


def deserialize_components(value: Any, custom_classes: Sequence[type] = ()) -> Any:
    """Invert `serialize_components`. Only built-in classes and `custom_classes` are allowed."""
    if isinstance(value, list | tuple):
        return type(value)(deserialize_components(item, custom_classes) for item in value)
    if not isinstance(value, dict):
        return value
    if value.keys() not in ({"class", "settings"}, {"own_class", "settings"}):
        return {key: deserialize_components(item, custom_classes) for key, item in value.items()}
    settings = {
        k: _convert_lists_to_tuples(item)
        for k, item in deserialize_components(value["settings"], custom_classes).items()
    }
    if "class" in value:
        return BUILT_IN_CLASSES[value["class"]](**settings)
    component: Any = object.__new__(_find_custom_class(value["own_class"], custom_classes))
    vars(component).update(settings)
    return component


def _convert_lists_to_tuples(value: Any) -> Any:
    return tuple(map(_convert_lists_to_tuples, value)) if isinstance(value, list) else value


def _find_custom_class(name: str, custom_classes: Sequence[type]) -> type:
    for custom_class in custom_classes:
        if custom_class.__name__ == name and issubclass(custom_class, BASE_CLASSES):
            return custom_class
    raise FoldwiseError(
        f"This model uses the custom class {name!r}, and a model file holds no code. "
        f"Pass the class: foldwise.load(path, layers=[{name}])."
    )
