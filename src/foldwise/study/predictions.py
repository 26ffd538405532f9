"""A model's predictions for a table, as CSV."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.data.column import Array
from foldwise.data.partitioned_table import PartitionedTable
from foldwise.data.readers.files.directory import is_data_file
from foldwise.data.table import Table
from foldwise.errors import FoldwiseError
from foldwise.formatting import escape_formulas, warn
from foldwise.model_selection.predictors import disable_drift_checks
from foldwise.store import load
from foldwise.study.csv_output import format_csv
from foldwise.study.formulas import check_new_rows
from foldwise.study.storage.directory import STUDY_FILES
from foldwise.study.storage.manifest import is_study
from foldwise.study.storage.models import load_final_model
from foldwise.study.target_checks import check_new_offsets

# Returns the output columns of a model for a table, by name. It must be picklable.
type ResultFunction = Callable[[Any, Table], dict[str, Array]]


def open_model(source: Path) -> Any:
    """From a study directory or a model file."""
    return load_final_model(source) if source.is_dir() else load(source)


def check_output_path(out: Path, source: Path, table: Path | None = None) -> None:
    """Refuse an output path that would destroy the model, the table or part of a study."""
    if out.exists() and not out.is_file():
        raise FoldwiseError(f"{out} is not a plain file. Name another.")
    resolved = out.resolve()
    if table and table.is_dir() and is_data_file(resolved, table.resolve()):
        raise FoldwiseError(
            f"Every file in {table} is part of the table, which writing to {out} would change. "
            "Name a file outside it."
        )
    inputs = [source, *([table] if table else [])]
    in_study = is_study(resolved.parent) and any(map(resolved.match, STUDY_FILES))
    if in_study or (out.exists() and any(path.exists() and out.samefile(path) for path in inputs)):
        raise FoldwiseError(
            f"Writing to {out} would destroy {'part of a study' if in_study else 'an input'}. "
            "Name another file."
        )


def iter_prediction_csv(model: Any, table: PartitionedTable) -> Iterator[bytes]:
    """One row for each of the table's, a partition at a time.

    After the table's kept columns come `prediction`, and then `p_<class>` or `low` and `high`.
    """
    predict = _predict_classes if hasattr(model, "classes_") else _predict_values
    return iter_result_csv(model, table, predict)


def iter_result_csv(
    model: Any, table: PartitionedTable, compute_results: ResultFunction
) -> Iterator[bytes]:
    """Check all rows, and then format the kept columns and the results of each partition."""
    model.encoding_.check_drift(
        table.partitions.map_reduce(model.encoding_.compute_drift_statistics)
    )
    if len(table.partitions) > 1:
        check_new_rows(model, table)
        check_new_offsets(model.encoding_.offset_sources, table)
    model = disable_drift_checks(model)
    model.predicts_once = True
    return table.partitions.iter_results(
        partial(_format_partition, compute_results, model), table.partition_offsets
    )


def _format_partition(
    compute_results: ResultFunction, model: Any, table: Table, offset: int
) -> bytes:
    results = compute_results(model, table)
    kept = {
        column.name: _decode_labels(column.levels or (), column.values)
        for column in table.text_copies
    }
    names = [f"{name} (input)" if name in results else name for name in kept]
    header = io.StringIO()
    if not offset:
        csv.writer(header, lineterminator="\n").writerow(escape_formulas([*names, *results]))
    return header.getvalue().encode() + format_csv([*kept.values(), *results.values()])


def convert_to_predictions(model: Any, scores: Array) -> Array:
    """Convert (outputs, rows) raw scores to the column `prediction`."""
    if hasattr(model, "classes_"):
        classes = [str(label) for label in model.classes_.tolist()]
        return _decode_labels(classes, model.compute_class_indices(scores))
    if len(scores) > 1:
        raise FoldwiseError("This model predicts several targets. Use it from Python.")
    return model.compute_predictions(scores)


def _predict_classes(model: Any, table: Table) -> dict[str, Array]:
    classes = [str(label) for label in model.classes_.tolist()]
    scores = model.predict_raw_scores(table)
    probabilities = model.compute_probabilities(scores)
    by_class = {
        f"p_{label}": column for label, column in zip(classes, probabilities.T, strict=True)
    }
    return {"prediction": convert_to_predictions(model, scores), **by_class}


def _predict_values(model: Any, table: Table) -> dict[str, Array]:
    predictions = convert_to_predictions(model, model.predict_raw_scores(table))
    try:
        low, high = model.predict_interval(table)
    except FoldwiseError as error:
        warn(f"low and high are empty. {error}")
        low = high = np.full(table.row_count, np.nan)
    if np.isinf(high).any():
        warn("The model had too few training rows to limit a 95% interval.")
    return {"prediction": predictions, "low": low, "high": high}


def _decode_labels(labels: Sequence[str], codes: Array) -> Array:
    return np.array([label or None for label in escape_formulas(labels)], object)[codes]
