"""The encoding of an export's raw columns into numbers, level codes and an offset."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from foldwise.data.column import ColumnType
from foldwise.data.inference.markers import MISSING_MARKERS
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_list, quote_text
from foldwise.preprocessing.encoders import UNSEEN_CODE, CategoryEncoder, NumberEncoder
from foldwise.preprocessing.preprocessor import Preprocessor

_MISSING_LABELS = {
    convert(text) for text in MISSING_MARKERS for convert in (str.lower, str.upper)
} | {"NA", "NaN"}
_LOG_ZERO = -1000.0  # whose exponential is 0. SQL has no infinity


class ExportInputs(Protocol):
    """Each method declares a column, and returns its (rows,) tracer. NaN is missing."""

    def add_number(self, name: str, description: str) -> Any: ...

    def add_date(self, name: str) -> Any:
        """Return seconds since 1970."""

    def add_label(self, name: str, codes: Mapping[str, int]) -> Any:
        """Return the code of each text, or UNSEEN_CODE."""


def trace_features(inputs: ExportInputs, preprocessor: Preprocessor) -> tuple[Any, Any]:
    """Return the (features, rows) numbers and codes."""
    if not preprocessor.encoders:
        raise FoldwiseError("This model uses no column, so an export would have no input.")
    if preprocessor.text_encoders:
        names = format_list([quote_text(encoder.name) for encoder in preprocessor.text_encoders])
        raise FoldwiseError(
            f"ONNX and SQL cannot hold the n-grams of a text column, and this model uses {names}. "
            "Predict with foldwise, or fit again without the column (--drop)."
        )
    numbers = [
        feature
        for encoder in preprocessor.number_encoders
        for feature in _encode_numbers(inputs, encoder)
    ]
    codes = [
        (_encode_numeric_labels if encoder.kind is ColumnType.number else _encode_labels)(
            inputs, encoder
        )
        for encoder in preprocessor.category_encoders
    ]
    empty = (numbers or codes)[0][:0]
    matrix = np.concatenate(numbers or [empty], dtype=np.float64)
    codes += [encoder.compute_codes(matrix)[None] for encoder in preprocessor.code_encoders]
    return matrix, np.concatenate(codes or [empty], dtype=np.int32)


def trace_offset(inputs: ExportInputs, preprocessor: Preprocessor, scores: Any) -> Any:
    """Return the `scores` with any exposure and offset."""
    for source in preprocessor.offset_sources:
        # An argument of `fit` has no name, and its role may also be that of an input column.
        name = f"{source.name} (argument)" if source.name in preprocessor.names else source.name
        values = inputs.add_number(name, f"The {source.role}.")
        if source.role == "exposure":
            values = np.where(values == 0, _LOG_ZERO, np.log(values))
        scores = scores + values[None]
    return scores


def _encode_numbers(inputs: ExportInputs, encoder: NumberEncoder) -> list[Any]:
    if encoder.kind is ColumnType.date:
        return encoder.compute_features(inputs.add_date(encoder.name)[None] / 86_400)
    unit_note = "12% is 0.12. " if encoder.column_format.unit == "%" else ""
    return encoder.compute_features(
        inputs.add_number(encoder.name, f"{unit_note}NaN is missing.")[None]
    )


def _encode_numeric_labels(inputs: ExportInputs, encoder: CategoryEncoder) -> Any:
    """ONNX has no lookup table for float64 keys, so each level is compared."""
    values = inputs.add_number(encoder.name, "A level. NaN is missing.")[None]
    levels = np.array([float(label) for label in encoder.labels])[:, None]
    codes = np.where(values == levels, np.arange(len(levels))[:, None], UNSEEN_CODE)
    return np.where(np.isnan(values), encoder.missing_code, codes.max(axis=0, keepdims=True))


def _encode_labels(inputs: ExportInputs, encoder: CategoryEncoder) -> Any:
    """Folding case would depend on a locale, so the table lists each label's case variants."""
    conversions = (str, str.lower, str.upper, str.title, str.capitalize)
    variants = {convert(label) for label in encoder.labels for convert in conversions}
    variants.update(encoder.integer_aliases, encoder.column_format.na_values)
    codes = {text: encoder.get_code(text) for text in variants}
    codes |= {text: encoder.missing_code for text in _MISSING_LABELS if text not in encoder.labels}
    return inputs.add_label(encoder.name, dict(sorted(codes.items())))[None]
