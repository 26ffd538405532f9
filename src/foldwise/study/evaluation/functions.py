"""`evaluate_model` and `detect_drift`, for rows in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.data.column import Column, ColumnType
from foldwise.data.features import as_dense, is_sparse
from foldwise.data.inference.options import ColumnSchema
from foldwise.data.partitioned_table import PartitionedTable
from foldwise.data.readers.frames import as_frame
from foldwise.data.readers.read import read_table
from foldwise.data.table import NameIndex, Table
from foldwise.errors import FoldwiseError
from foldwise.estimators.base import TableEstimator
from foldwise.inspection.drift.detection import NO_STATISTICS_MESSAGE
from foldwise.inspection.drift.distributions import has_distributions
from foldwise.inspection.drift.results import Drift
from foldwise.model_selection.protocols import get_selected_estimator
from foldwise.preprocessing.arrays import convert_array_to_table
from foldwise.preprocessing.input_validation import (
    MatrixLike,
    VectorLike,
    align_inputs,
    validate_inputs,
    validate_length,
    validate_sample_weight,
)
from foldwise.preprocessing.offsets import (
    OffsetLike,
    attach_offsets,
    compute_offset,
    detach_offsets,
)
from foldwise.report.evaluation import Evaluation
from foldwise.study.evaluation.monitoring import evaluate_table
from foldwise.study.evaluation.new_rows import (
    EvaluationSchema,
    build_schema,
    build_target_schema,
    replace_metadata,
)
from foldwise.study.evaluation.task import ROW_INDEX_COLUMN

# The columns that hold arguments. No input is likely to have such a name.
_TARGET, _WEIGHT, _GROUP, _BY_PREFIX = "(target)", "(weight)", "(group)", "(by) "


def evaluate_model(
    model: Any,
    X: MatrixLike,
    y: VectorLike | str | None = None,
    by: str | Sequence[str] | Mapping[str, VectorLike] | VectorLike | None = None,
    *,
    sample_weight: VectorLike | None = None,
    groups: VectorLike | None = None,
    exposure: OffsetLike = None,
    offset: OffsetLike = None,
) -> Evaluation:
    """Measure a fitted model on new rows, with 95% intervals. Nothing is refitted.

    Parameters
    ----------
    model : estimator or Search
        A fitted foldwise estimator with one target.
    X : array, sparse matrix or data frame of shape (n_samples, n_features)
        The new rows. A data frame may have more columns than the model uses.
    y : array-like of shape (n_samples,) or str, optional
        The targets, or the column of X that holds them. The default is the column with the name
        of the training target. Rows with a missing target are counted and left out.
    by : str, list of str, array-like of shape (n_samples,) or dict of them, optional
        What defines the subgroups: columns of X, a value for each row, or such values by name.
    sample_weight : array-like of shape (n_samples,), optional
        The weight of each row. The default is a study's weight column, if X has it.
    groups : array-like of shape (n_samples,), optional
        A label for each row. The intervals allow for dependence within a group. The default is a
        study's group column, if X has it.
    exposure, offset : array-like of shape (n_samples,), float or str, optional
        As in `predict`.

    Returns
    -------
    Evaluation
        The metrics beside the baseline's, those of each subgroup, and the drift of X.

    Examples
    --------
    >>> import foldwise as fw
    >>> model = fw.LinearRegressor(alpha=0).fit([[0], [1], [2]], [1, 3, 5])
    >>> result = fw.evaluate_model(model, [[0], [1], [1], [2]], [2, 2, 6, 2], by=[0, 0, 1, 1])
    >>> round(result.metrics["mae"].estimate, 6)
    2.0
    >>> round(result.subgroups["by"]["1"].metrics["mae"].estimate, 6)
    3.0
    """
    model = _get_estimator(model)
    target = y if isinstance(y, str) else model.metadata_.target
    if y is None and target is None:
        raise FoldwiseError("y is None, and the model does not name its target. Pass y.")
    by_names, by_vectors = _parse_by(by)
    vectors = {_TARGET: None if isinstance(y, str) else y, _WEIGHT: sample_weight, _GROUP: groups}
    model = replace_metadata(model, target=target)
    model, table, matrix = _read_rows(model, X, vectors | by_vectors, by_names, exposure, offset)
    table[model.metadata_.target]  # raises if it is absent
    rows = PartitionedTable.from_table(table)
    result = evaluate_table(model, rows, [*by_names, *by_vectors], matrix=matrix)
    if not result.metrics:
        raise FoldwiseError("y is missing in every row. Use detect_drift for rows without targets.")
    subgroups = {key.removeprefix(_BY_PREFIX): value for key, value in result.subgroups.items()}
    return replace(result, target=target, subgroups=subgroups)


def detect_drift(
    model: Any,
    X: MatrixLike,
    *,
    groups: VectorLike | None = None,
    exposure: OffsetLike = None,
    offset: OffsetLike = None,
) -> Drift:
    """Find the columns whose distribution differs from that of the model's training rows.

    A fresh sample of the training source has a drifted column at most 5% of the time.

    Parameters
    ----------
    model : estimator or Search
        A fitted foldwise estimator.
    X : array, sparse matrix or data frame of shape (n_samples, n_features)
        The new rows.
    groups : array-like of shape (n_samples,), optional
        As in `evaluate_model`.
    exposure, offset : array-like of shape (n_samples,), float or str, optional
        As in `predict`. If neither the argument nor its column is there, it is not compared.

    Returns
    -------
    Drift
        Each column's statistic and, if it drifted, the cause and the shift of the predictions.

    Raises
    ------
    FoldwiseError
        If the model has no drift statistics: it is of format 1, or was fitted on a sparse matrix.

    Examples
    --------
    >>> import numpy as np, foldwise as fw
    >>> X, new_rows = np.random.default_rng(0).normal(size=(2, 500, 3))
    >>> model = fw.LinearRegressor().fit(X, X.sum(axis=1))
    >>> fw.detect_drift(model, new_rows + [0, 0.5, 0]).drifted_columns
    ['x1']
    """
    model = replace_metadata(_get_estimator(model), target=None)
    if not has_distributions(model.encoding_):
        raise FoldwiseError(NO_STATISTICS_MESSAGE)
    model, table, _ = _read_rows(model, X, {_GROUP: groups}, [], exposure, offset)
    return evaluate_table(model, PartitionedTable.from_table(table)).drift


def _get_estimator(model: Any) -> Any:
    model = get_selected_estimator(model)
    if not isinstance(model, TableEstimator):
        raise FoldwiseError(
            f"model is a {type(model).__name__}. Pass a fitted foldwise estimator, such as "
            "study.model, or a fitted Search over one."
        )
    model.check_is_fitted()
    return model


def _parse_by(by: Any) -> tuple[list[str], dict[str, Any]]:
    """Return the names of columns, and vectors by their prefixed name."""
    if by is None or isinstance(by, str):
        return [] if by is None else [by], {}
    is_text = isinstance(by, list | tuple) and all(isinstance(name, str) for name in by)
    if is_text and len(set(by)) == len(by):  # a list of row labels has repeats
        return list(by), {}
    vectors = by if isinstance(by, Mapping) else {getattr(by, "name", None) or "by": by}
    return [], {f"{_BY_PREFIX}{name}": values for name, values in vectors.items()}


def _read_rows(
    model: Any, X: Any, vectors: dict[str, Any], by: list[str], exposure: Any, offset: Any
) -> tuple[Any, Table, Any]:
    """Return one table of X and the arguments, a model that reads it, and any sparse X."""
    vectors = {name: values for name, values in vectors.items() if values is not None}
    offsets = dict(detach_offsets(attach_offsets(X, exposure, offset))[1])
    X, *aligned = align_inputs(X, **vectors, **offsets)
    vectors = dict(zip(vectors, aligned, strict=False))
    offsets = dict(zip(offsets, aligned[len(vectors) :], strict=True))
    metadata = model.metadata_
    model = replace_metadata(
        model,
        target=_TARGET if _TARGET in vectors else metadata.target,
        weight=_WEIGHT if _WEIGHT in vectors else metadata.weight,
        group_keys=(_GROUP,) if _GROUP in vectors else metadata.group_keys,
    )
    kept = [*by, *(name for name in offsets.values() if isinstance(name, str))]
    table, matrix = _read_inputs(model, X, kept)
    columns = [_read_vector(model, *item, table.row_count) for item in vectors.items()]
    sources = []
    for source in model.encoding_.offset_sources:
        argument = offsets.pop(source.role, None)
        if argument is not None or (_TARGET in vectors and source.encoder is None):
            values = source.read_values(argument, table, table.row_count)
            columns.append(Column(source.name, ColumnType.number, np.array(values)))
            source = source.bind_column(source.name)
        sources.append(source)
    compute_offset((), offsets, table, table.row_count)  # raises for one that training lacked
    model.encoding_ = replace(model.encoding_, offset_sources=tuple(sources))
    table = table.drop(column.name for column in columns if column.name in table.names)
    return model, replace(table, columns=(*table.columns, *columns)), matrix


def _read_inputs(model: Any, X: Any, kept: list[str]) -> tuple[Table, Any]:
    preprocessor, metadata = model.encoding_, model.metadata_
    if isinstance(X, Table):
        return X, None
    if preprocessor.has_names and (frame := as_frame(X)) is not None:
        index, roles = NameIndex(list(frame.columns)), [metadata.time, *metadata.group_keys]
        kept = kept + [name for name in roles if name and index.find(name) is not None]
        return read_table(frame, like=build_schema(model), keep=kept), None
    array = validate_inputs(X, preprocessor)
    assert not isinstance(array, Table)
    model.check_column_count(array.shape[1])
    if is_sparse(array) and not has_distributions(preprocessor):
        indices = np.arange(array.shape[0], dtype=np.float64)
        return Table((Column(ROW_INDEX_COLUMN, ColumnType.number, indices),), len(indices)), array
    return convert_array_to_table(as_dense(array), preprocessor.names, preprocessor.encoders), None


def _read_vector(model: Any, name: str, values: Any, row_count: int) -> Column:
    if name == _WEIGHT:
        weights = validate_sample_weight(values, row_count)
        return Column(name, ColumnType.number, np.asarray(weights))
    label = {_TARGET: "y", _GROUP: "groups"}.get(name, "by")
    if isinstance(values, Column):
        validate_length(values.values, row_count, label)
        return replace(values, name=name)
    array = np.asarray(values)
    if array.shape[1:] == (1,):
        values = array = array[:, 0]
    validate_length(array, row_count, label)
    schema = build_target_schema(model) if name == _TARGET else ColumnSchema(ColumnType.category)
    like = EvaluationSchema({name: schema}) if name in (_TARGET, _GROUP) else None
    return read_table({name: values}, like=like).columns[0]
