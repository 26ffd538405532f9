"""The registry of built-in layers and optimisers, by class name."""

from dataclasses import is_dataclass

from foldwise.nn import activations, layers, optimizers, piecewise_linear

BASE_CLASSES = (layers.Layer, optimizers.Optimizer)  # the base classes
BUILT_IN_CLASSES = {
    name: cls
    for module in (layers, piecewise_linear, activations, optimizers)
    for name, cls in vars(module).items()
    if isinstance(cls, type)
    and issubclass(cls, BASE_CLASSES)
    and is_dataclass(cls)
    and name[0] != "_"
}


def is_built_in(component: object) -> bool:
    if isinstance(component, activations.PerNeuron):
        return all(map(is_built_in, component.activations))
    return BUILT_IN_CLASSES.get(type(component).__name__) is type(component)
