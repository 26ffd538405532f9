"""Each input column's contribution to each prediction. docs/explanations.md describes it."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from foldwise.data.column import Array
from foldwise.data.features import MAX_DENSE_CELLS, Features
from foldwise.errors import FoldwiseError
from foldwise.formatting import escape_text, format_count, format_list, quote_text, warn
from foldwise.inspection.background import Background
from foldwise.inspection.reasons import ScoreScale, format_reasons
from foldwise.inspection.shapley import ShapleyGame
from foldwise.losses import LogLinkFamily
from foldwise.model_selection.protocols import get_selected_estimator
from foldwise.preprocessing.input_validation import MatrixLike, validate_inputs
from foldwise.preprocessing.offsets import OffsetLike, attach_offsets, detach_offsets
from foldwise.preprocessing.score_components import FunctionComponent
from foldwise.preprocessing.target_validation import encode_known_classes
from foldwise.table_formats import Document, PrintableTable, format_table

if TYPE_CHECKING:
    from foldwise.estimators.base import TableEstimator
    from foldwise.model_selection.search import Search

_MAX_PRINTED_COLUMNS = 20
_MAX_ENUMERATED_COLUMNS = 10  # of one term


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(PrintableTable):
    """The result of `explain_predictions`. It prints as a table, also in a notebook.

    Attributes
    ----------
    columns : tuple of str
        The training columns, in order, and then any exposure and offset.
    base_value : float or ndarray of shape (n_samples,)
        The mean score of the background. It is an array if each row explains its predicted class.
    contributions : ndarray of shape (n_samples, n_columns)
        The Shapley values. Each row sums to its score minus the base value.
    scores : ndarray of shape (n_samples,)
        The explained raw scores.
    score_name : str
        What they are, such as "the log odds of class Yes".
    reasons : list of list of str
        Each row's `top` largest contributions, in words. It is empty without `top`.
    """

    columns: tuple[str, ...]
    base_value: float | Array
    contributions: Array
    scores: Array
    score_name: str
    reasons: list[list[str]] = field(default_factory=list)

    def _build_document(self) -> Document:
        values = self.contributions
        magnitudes = abs(values).sum(axis=0) / max(len(values), 1)
        order = np.argsort(-magnitudes, kind="stable")[:_MAX_PRINTED_COLUMNS]
        table: dict[str, Any] = {"column": [self.columns[index] for index in order]}
        if len(values) == 1:
            table["contribution"] = values[0, order]
        elif len(values):
            table["mean_magnitude"] = magnitudes[order]
            table |= {"min": values.min(axis=0)[order], "max": values.max(axis=0)[order]}
        base_values = np.unique(self.base_value)
        base_value = f"{base_values[0]:.4g}" if len(base_values) == 1 else "that of its class"
        notes = [f"A row's contributions sum to its score minus the base value, {base_value}."]
        if omitted_count := len(self.columns) - len(order):
            notes.append(f"Not shown: {format_count(omitted_count, 'column')} with smaller ones.")
        heading = f"Contributions to {self.score_name}, in {format_count(len(values), 'row')}"
        return Document(heading, [format_table(table, 1)], notes)

    def _build_csv_columns(self) -> dict[str, Any]:
        names = (f"contribution_{name}" for name in self.columns)
        return {
            "base_value": np.broadcast_to(self.base_value, len(self.scores)),
            **dict(zip(names, self.contributions.T, strict=True)),
        }


def explain_predictions(
    model: "TableEstimator | Search",
    X: MatrixLike,
    *,
    output: Hashable | None = None,
    top: int = 0,
    evaluations: int = 2048,
    exposure: OffsetLike = None,
    offset: OffsetLike = None,
) -> Explanation:
    """Split each row's raw score into a base value and a Shapley value for each input column.

    The values are exact for linear, polynomial, formula and additive models, and for any model of
    few columns. They are deterministic, and a row's do not depend on the other rows of `X`.

    Parameters
    ----------
    model : estimator or Search
        A fitted foldwise estimator, or a fitted `Search` over one.
    X : array, sparse matrix, data frame, dict or list of dicts
        The rows to explain, as for `predict`.
    output : class label or int, optional
        The class to explain. Of two classes, the default is the positive one: a study's or that of
        `set_cost`, and otherwise `classes_[1]`. Of more, it is each row's predicted class. A
        regressor of several targets requires the index of one.
    top : int, default=0
        The number of each row's largest contributions to put into words, in `reasons`.
    evaluations : int, default=2048
        The number of times that a network is evaluated for each row, or 64 for each column if that
        is more. Four times as many halve the sampling error.
    exposure, offset : array-like of shape (n_samples,), float or str, optional
        As for a regressor's `predict`.

    Returns
    -------
    Explanation
        It has `columns`, `base_value`, `contributions`, `scores` and `reasons`.

    Examples
    --------
    >>> import foldwise as fw
    >>> homes = {"area": [50, 70, 50, 70], "town": ["Ayr", "Ayr", "Bath", "Bath"]}
    >>> model = fw.LinearRegressor(alpha=0).fit(homes, [100, 140, 130, 170])
    >>> explanation = fw.explain_predictions(model, {"area": 80, "town": "Ayr"}, top=1)
    >>> round(explanation.base_value), explanation.contributions.round(6).tolist()
    (135, [[40.0, -15.0]])
    >>> explanation.reasons
    [['area is 80: raises the prediction by 40']]
    """
    estimator = cast("TableEstimator", get_selected_estimator(model))
    if not hasattr(estimator, "compute_scores"):
        raise FoldwiseError(
            f"A {type(estimator).__name__} cannot be explained. model must be a fitted estimator "
            "of foldwise, or a Search over one."
        )
    estimator.check_is_fitted()
    _check_count("top", top, 0)
    _check_count("evaluations", evaluations, 1)
    preprocessor, output_index = estimator.encoding_, find_output_index(estimator, output)
    inputs = validate_inputs(X, preprocessor)
    X = attach_offsets(inputs, exposure, offset)
    features = estimator.encode_features(X)
    scores = estimator.compute_scores(features)
    if output_index is None:
        output_indices = scores.argmax(axis=0)
    else:
        output_indices = np.full(features.row_count, output_index)
    scale = describe_scores(estimator, output_index)
    output_weights = _create_output_weights(estimator)
    row_weights = output_weights[:, output_indices]
    base_scores, contributions = _compute_contributions(
        estimator, features, row_weights, evaluations
    )
    columns, offset_values, addends = preprocessor.names, {}, []
    for source in preprocessor.offset_sources:
        argument = detach_offsets(X)[1].get(source.role)
        name = f"{source.name} (argument)" if source.name in columns else source.name
        offset_values[name] = source.read_values(argument, inputs, features.row_count)
        addends.append(source.convert_to_offset(offset_values[name]) - source.mean_offset)
        columns, base_scores = (*columns, name), base_scores + source.mean_offset
    contributions = (np.vstack([contributions, *addends]) if addends else contributions).T
    base_values = base_scores @ output_weights
    reasons = []
    if top:
        reasons = format_reasons(
            inputs, preprocessor, offset_values, contributions, scale, output_indices, top
        )
    return Explanation(
        columns,
        base_values[output_indices] if output_index is None else float(base_values[output_index]),
        contributions,
        (scores * row_weights).sum(axis=0),
        scale.name,
        reasons,
    )


def find_output_index(model: Any, output: Any) -> int | None:
    """Return the index of the class or target `output`, or None for each row's predicted class."""
    if hasattr(model, "classes_"):
        if output is not None:
            return int(encode_known_classes([output], model.classes_)[0])
        return model.metadata_.positive_index if len(model.classes_) == 2 else None
    count = model.family_.output_count
    if output is None and count == 1:
        return 0
    if not (isinstance(output, Integral) and 0 <= int(output) < count):
        raise FoldwiseError(
            f"output is {output!r}, but the model predicts {format_count(count, 'target')}. Pass "
            f"the index of one, from 0 to {count - 1}."
        )
    return int(output)


def describe_scores(model: Any, output_index: int | None) -> ScoreScale:
    """Return the words for the score of the output that `find_output_index` selected."""
    if hasattr(model, "classes_"):
        labels = [f"class {escape_text(label)}" for label in model.list_json_classes()]
        label = "the predicted class" if output_index is None else labels[output_index]
        if len(labels) == 2:
            return ScoreScale(
                f"the log odds of {label}", [f"the odds of {c}" for c in labels], True
            )
        subjects = [f"the score of {label}" for label in labels]
        return ScoreScale(f"the centered score of {label}", subjects, False)
    count, is_logarithm = model.family_.output_count, isinstance(model.family_, LogLinkFamily)
    subjects = [f"the prediction{f' of target {i}' * (count > 1)}" for i in range(count)]
    name = "the logarithm of " * is_logarithm + subjects[output_index or 0]
    return ScoreScale(name, subjects, is_logarithm)


def _create_output_weights(model: Any) -> Array:
    """Return the (raw scores, classes or targets) matrix that gives the explained scores."""
    count = model.family_.output_count
    if not hasattr(model, "classes_"):
        return np.eye(count)
    # An addend common to all softmax scores changes no probability, so it must explain nothing.
    return np.array([[-1.0, 1.0]]) if count == 1 else np.eye(count) - 1 / count


@np.errstate(all="ignore")  # the result is checked
def _compute_contributions(
    model: "TableEstimator", features: Features, output_weights: Array, evaluation_count: int
) -> tuple[Array, Array]:
    """Return the (outputs,) mean background scores and the (columns, rows) Shapley values."""
    preprocessor, features = model.encoding_, replace(features, offset=None)
    shape = len(preprocessor.names), features.row_count
    if shape[0] * shape[1] > MAX_DENSE_CELLS:
        raise FoldwiseError(
            f"The contributions of {shape[1]:,} rows and {shape[0]:,} columns are over the limit "
            f"of {MAX_DENSE_CELLS:,} cells. Explain fewer rows at a time."
        )
    if model.background_ is None and model.requires_background:
        warn(
            "This model is from a format-1 file, which has no background, so rows are compared "
            "with the training means and frequencies alone. Fit it again to compare them with "
            "the training distribution."
        )
    feature_sources = preprocessor.number_sources + preprocessor.category_sources
    sources = tuple(sorted({*feature_sources, *preprocessor.text_sources}))
    components = model.split_scores() if sources else []
    background, weights = (model.background_ or Background.from_encoders(preprocessor)).expand(
        preprocessor, splits_strata=components is not None
    )
    if components is None:
        components = [FunctionComponent(sources, model.compute_scores)]
    else:  # only a term of more columns is sampled
        evaluation_count = max(evaluation_count, len(weights) << _MAX_ENUMERATED_COLUMNS)
    game = ShapleyGame(
        preprocessor, features, output_weights, background, weights, evaluation_count
    )
    contributions = np.zeros(shape)
    for component in components:
        game.add_values(component, contributions)
    if len(undefined := np.flatnonzero(~np.isfinite(contributions).all(axis=1))):
        names = format_list([quote_text(preprocessor.names[index]) for index in undefined])
        raise FoldwiseError(
            f"The contributions of {names} are undefined, as the score is not finite when a row's "
            "values are mixed with the background's. If a formula has a term such as log(a - b), "
            "make a - b a column of the table."
        )
    return model.compute_scores(background) @ weights, contributions


def _check_count(name: str, value: object, minimum: int) -> None:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise FoldwiseError(f"{name} must be an integer from {minimum} up, not {value!r}.")
