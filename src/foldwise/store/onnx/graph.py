"""An ONNX graph under construction."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from foldwise import __version__
from foldwise.compute.tracing.views import Array, Shape

# A placeholder for the row count in a shape. It is prime, so it is detectable in a product.
SYMBOLIC_ROW_COUNT = 1_000_003
# Old enough for the runtimes in use: ONNX Runtime has read these since 1.14.
_OPSETS = {"": 18, "ai.onnx.ml": 3}


def get_tensor_type(dtype: np.dtype[Any]) -> int:
    return TensorProto.STRING if dtype.kind in "OU" else helper.np_dtype_to_tensor_dtype(dtype)


class Graph:
    """A builder of named values. Equal constants and equal nodes are added only once."""

    def __init__(self, reserved_names: Iterable[str]) -> None:
        underscore_count = max(
            (len(name) - len(name.lstrip("_")) for name in reserved_names), default=0
        )
        self._prefix = "_" * (underscore_count + 1)  # so no reserved name starts with it
        self._inputs: dict[str, ValueInfoProto] = {}
        self._outputs: list[ValueInfoProto] = []
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._names: dict[object, str] = {}

    def add_input(self, name: str, dtype: np.dtype[Any], shape: Shape, description: str) -> None:
        """A column that is both a number and a category remains one input."""
        self._inputs.setdefault(name, _make_value_info(name, dtype, shape, description))

    def add_output(
        self, name: str, value: str, dtype: np.dtype[Any], shape: Shape, description: str
    ) -> None:
        """Expose the named `value`. `name` gets a trailing "_" while an input has that name."""
        while name in self._inputs:
            name += "_"
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(_make_value_info(name, dtype, shape, description))

    def add_constant(self, array: Array) -> str:
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._names:
            tensor = array.astype(object) if array.dtype.kind == "U" else array
            self._constants.append(numpy_helper.from_array(tensor, self._assign_name(key)))
        return self._names[key]

    def add_node(self, operator: str, inputs: Sequence[str], **attributes: Any) -> str:
        key = (operator, *inputs, repr(attributes))
        if key not in self._names:
            self._nodes.append(
                helper.make_node(operator, inputs, [self._assign_name(key)], **attributes)
            )
        return self._names[key]

    def _assign_name(self, key: object) -> str:
        return self._names.setdefault(key, f"{self._prefix}{len(self._names)}")

    def build_model(self, metadata: Mapping[str, str]) -> ModelProto:
        """Return the model, without the nodes and constants that no output depends on."""
        live_names, nodes = {output.name for output in self._outputs}, []
        for node in reversed(self._nodes):
            if node.output[0] in live_names:
                live_names.update(node.input)
                nodes.append(node)
        constants = [constant for constant in self._constants if constant.name in live_names]
        inputs = list(self._inputs.values())
        graph = helper.make_graph(nodes[::-1], "foldwise", inputs, self._outputs, constants)
        model = helper.make_model_gen_version(
            graph,
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            producer_name="foldwise",
            producer_version=__version__,
        )
        helper.set_model_props(model, dict(metadata))
        return model


def _make_value_info(
    name: str, dtype: np.dtype[Any], shape: Shape, description: str
) -> ValueInfoProto:
    sizes: list[str | int] = ["rows" if size == SYMBOLIC_ROW_COUNT else size for size in shape]
    return helper.make_tensor_value_info(name, get_tensor_type(dtype), sizes, description)
