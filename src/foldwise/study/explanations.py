"""A model's explanations for a table, as CSV."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.data.column import Array
from foldwise.data.partitioned_table import PartitionedTable
from foldwise.data.table import Table
from foldwise.errors import FoldwiseError
from foldwise.formatting import escape_formulas, format_list, quote_text
from foldwise.inspection.explanations import describe_scores, explain_predictions, find_output_index
from foldwise.study.predictions import convert_to_predictions, iter_result_csv, open_model
from foldwise.study.storage.saved import SavedStudy


def open_explainer(
    source: Path, label: str | None, top: int | None
) -> tuple[Any, str, Callable[[Any, PartitionedTable], Iterator[bytes]]]:
    """Return the model, a sentence that names the explained score, and a function for the CSV."""
    model = open_model(source)
    if not hasattr(model, "classes_") and model.family_.output_count > 1:
        raise FoldwiseError("This model predicts several targets. Use it from Python.")
    output = _find_class(model, label, source)
    scale = describe_scores(model, find_output_index(model, output))
    iter_csv = partial(iter_result_csv, compute_results=partial(_explain_rows, output, top or 0))
    return model, f"Contributions are to {scale.name}.", iter_csv


def _find_class(model: Any, label: str | None, source: Path) -> Any:
    """Return the class that `label` names, or else a study's positive class, or else None."""
    classes = model.classes_.tolist() if hasattr(model, "classes_") else []
    if label is None:
        # In format 1, only the study records its positive class.
        is_binary_study = len(classes) == 2 and source.is_dir()
        is_first = is_binary_study and SavedStudy(source).result.reading.positive_first
        return classes[0] if is_first else None
    if not classes:
        raise FoldwiseError("--class names a class, but this model predicts a number. Omit it.")
    if label not in (texts := list(map(str, model.list_json_classes()))):
        known_labels = format_list(list(map(quote_text, texts)))
        raise FoldwiseError(f"--class is one of {known_labels}, not {quote_text(label)}.")
    return classes[texts.index(label)]


def _explain_rows(output: Any, top: int, model: Any, table: Table) -> dict[str, Array]:
    explanation = explain_predictions(model, table, output=output, top=top)
    results = explanation._build_csv_columns()
    if top:
        results = {"base_value": results["base_value"]}
        for index in range(top):
            reasons = [row[index] if index < len(row) else "" for row in explanation.reasons]
            results[f"reason_{index + 1}"] = np.array(escape_formulas(reasons), object)
    return {"prediction": convert_to_predictions(model, model.predict_raw_scores(table)), **results}
