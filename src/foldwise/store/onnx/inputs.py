"""The inputs of an ONNX graph."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.preprocessing.encoders import UNSEEN_CODE
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.store.onnx.graph import SYMBOLIC_ROW_COUNT, Graph
from foldwise.store.onnx.symbol import Symbol
from foldwise.store.traced_inputs import trace_features


@dataclass(frozen=True)
class GraphInputs:
    graph: Graph

    def trace_features(self, preprocessor: Preprocessor) -> tuple[Any, Any]:
        """A model of a numeric array has the one input X."""
        is_matrix = preprocessor.number_names == preprocessor.names and not preprocessor.has_names
        if not is_matrix or preprocessor.category_encoders:
            return trace_features(self, preprocessor)
        matrix = self._add_input("X", np.float64, "NaN is missing.", len(preprocessor.names)).T
        numbers: Any = np.where(np.isnan(matrix), preprocessor.fill_values[:, None], matrix)
        return numbers, numbers[:0].astype(np.int32)

    def add_number(self, name: str, description: str) -> Any:
        return self._add_input(name, np.float64, description)

    def add_date(self, name: str) -> Any:
        return self.add_number(name, "Seconds since 1970. NaN is missing.")

    def add_label(self, name: str, codes: Mapping[str, int]) -> Any:
        labels = self._add_input(name, object, "A label. The empty string is missing.")
        return labels.apply_operator(
            "LabelEncoder",
            [labels],
            labels.shape,
            np.int64,
            domain="ai.onnx.ml",
            keys_strings=list(codes),
            values_int64s=list(codes.values()),
            default_int64=UNSEEN_CODE,
        )

    def _add_input(self, name: str, dtype: Any, description: str, *width: int) -> Any:
        self.graph.add_input(name, np.dtype(dtype), (SYMBOLIC_ROW_COUNT, *width), description)
        return Symbol(self.graph, name, (SYMBOLIC_ROW_COUNT, *width), dtype)
