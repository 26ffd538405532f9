"""Fit a clone of any scikit-learn estimator."""

from dataclasses import replace
from functools import partial
from typing import Any

from sklearn.base import clone
from sklearn.utils import _safe_indexing

from foldwise.data.column import Column
from foldwise.data.folds import RowIndices
from foldwise.data.table import Table
from foldwise.model_selection.metadata import fit_with_metadata, get_final_estimator
from foldwise.model_selection.protocols import Parameters, SharedWorkEstimator
from foldwise.model_selection.splitting import make_folds
from foldwise.preprocessing.offsets import attach_offsets


def select_rows(data: Any, rows: RowIndices) -> Any:
    if data is None or isinstance(data, str):  # a string names a column of X
        return data
    return data.take(rows) if isinstance(data, Table | Column) else _safe_indexing(data, rows)


def clone_with_parameters(estimator: Any, parameters: Parameters) -> Any:
    """The parameters are cloned too, as they can be pipeline steps."""
    return clone(estimator).set_params(**clone(parameters, safe=False))


def fit_clone(
    estimator: Any,
    X: Any,
    y: Any,
    metadata: dict[str, Any],
    *,
    learns_intervals: bool = True,
) -> Any:
    """Return a fitted clone. `metadata` holds sample_weight, groups, time, exposure and offset."""
    model = clone(estimator)
    if not learns_intervals and isinstance(
        final := get_final_estimator(model), SharedWorkEstimator
    ):
        final.learns_intervals = False
    if not isinstance(model, SharedWorkEstimator) or metadata["time"] is None:
        return fit_with_metadata(model, X, y, metadata)
    X = attach_offsets(X, metadata["exposure"], metadata["offset"])
    data = model.prepare_dataset(X, y, metadata["sample_weight"], None, None)
    get_folds = partial(
        make_folds,
        model.cv,
        data.row_count,
        target=data.target.T,
        groups=metadata["groups"],
        time=metadata["time"],
    )
    model.fit_dataset(replace(data, get_folds=get_folds))
    return model
