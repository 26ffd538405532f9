"""Export of a model to other runtimes."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from foldwise.errors import FoldwiseError
from foldwise.estimators.base import TableEstimator
from foldwise.store.atomic import write_atomically
from foldwise.store.models import get_fitted_estimator
from foldwise.store.states import FilePath

if TYPE_CHECKING:
    from foldwise.model_selection.search import Search

SQL_DIALECTS = ("duckdb", "postgres", "sqlite")


def export_onnx(model: "TableEstimator | Search", path: FilePath) -> None:
    """Write a fitted estimator, with its preprocessing, as an ONNX graph.

    The graph has one (rows,) input for each column that the model uses, or the single input `X` of
    shape (rows, columns) if the model was fitted on a numeric array. Its outputs are `prediction`,
    and either a classifier's `probabilities` of shape (rows, classes) or, if the model has 95%
    prediction intervals, `low` and `high`.

    Parameters
    ----------
    model : estimator or Search
        A fitted foldwise estimator, or a fitted `Search`, whose `best_estimator_` is exported.
    path : str or path-like
        The file to write. An existing file is replaced.

    Raises
    ------
    FoldwiseError
        If the `onnx` extra is not installed, `model` is not a foldwise estimator, it uses no
        column, a custom layer is not traceable, or `path` cannot be written.
    sklearn.exceptions.NotFittedError
        If `model` is not fitted.
    """
    if find_spec("onnx") is None:
        raise FoldwiseError(
            'Exporting needs the onnx extra. In the foldwise directory, run: pip install ".[onnx]"'
        )
    from foldwise.store.onnx.pipeline import serialize_model

    write_atomically(Path(path), serialize_model(get_fitted_estimator(model)))


def export_sql(
    model: "TableEstimator | Search",
    path: FilePath,
    dialect: str = "duckdb",
    table: str = "input",
    keep: str | Sequence[str] = (),
) -> None:
    """Write a linear, polynomial or additive model, with its preprocessing, as one SQL query.

    The query gives a row for each row of `table`, with the columns of `foldwise predict`.

    Parameters
    ----------
    model : estimator or Search
        A fitted foldwise estimator, or a fitted `Search`, whose `best_estimator_` is exported.
    path : str or path-like
        The file to write. An existing file is replaced.
    dialect : {"duckdb", "postgres", "sqlite"}, default="duckdb"
        The database that will run the query.
    table : str, default="input"
        The table or view with the model's columns. A dot separates a schema from the name.
    keep : str or sequence of str, default=()
        Columns to copy to the result, such as a key.

    Raises
    ------
    FoldwiseError
        If `model` is of another kind or predicts several targets, or `path` cannot be written.
    sklearn.exceptions.NotFittedError
        If `model` is not fitted.
    """
    from foldwise.store.sql.query import build_query

    estimator = get_fitted_estimator(model)
    if dialect not in SQL_DIALECTS:
        raise FoldwiseError(f"dialect must be one of {list(SQL_DIALECTS)}, not {dialect!r}.")
    if not estimator.exports_to_sql:
        raise FoldwiseError(
            "Only linear, polynomial and additive models export to SQL, and this model's class is "
            f"{type(estimator).__name__}. Export it to ONNX (--onnx, or export_onnx), or fit with "
            "--models linear,polynomial,additive."
        )
    query = build_query(estimator, dialect, table, [keep] if isinstance(keep, str) else keep)
    write_atomically(Path(path), query.encode())
