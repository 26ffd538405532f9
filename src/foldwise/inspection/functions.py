"""Cross-validated diagnostics of any scikit-learn estimator."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Unpack

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import is_classifier

from foldwise.data.column import Array
from foldwise.data.folds import RowIndices
from foldwise.data.table import Table
from foldwise.errors import FoldwiseError
from foldwise.inspection.curves import BiasVariance, Importance, RiskCurve
from foldwise.inspection.diagnostics import Calibration
from foldwise.metrics.interval import Floats
from foldwise.metrics.results import Risk
from foldwise.model_selection.fitting import clone_with_parameters
from foldwise.model_selection.grids import drop_failed_candidates, expand_grid, list_family_variants
from foldwise.model_selection.protocols import Estimator
from foldwise.model_selection.splitting import CVLike, make_generator
from foldwise.model_selection.validation import (
    CrossValidation,
    SampleOptions,
    SplitOptions,
    ValidationOptions,
)
from foldwise.preprocessing.input_validation import MatrixLike, VectorLike
from foldwise.preprocessing.offsets import attach_offsets, detach_offsets, list_offset_columns
from foldwise.preprocessing.target_validation import validate_numeric_target


def risk_curve(
    estimator: Estimator,
    X: MatrixLike,
    y: VectorLike,
    setting: str,
    values: Sequence[float],
    **options: Unpack[ValidationOptions],
) -> RiskCurve:
    """Compute the training and validation risk at each value of a numeric parameter.

    Parameters
    ----------
    estimator : estimator
        Any scikit-learn classifier, regressor or pipeline.
    X : array, sparse matrix or data frame of shape (rows, columns)
        The input rows.
    y : array-like of shape (rows,) or (rows, targets)
        The classes or values.
    setting : str
        The name of the parameter, such as "alpha", "degree" or "epochs".
    values : sequence of float
        Its values.
    **options
        `loss`, `cv`, `sample_weight`, `groups`, `time`, `exposure`, `offset` and `random_state`, as
        in `estimate_risk`.

    Returns
    -------
    RiskCurve
        The risks at each value whose fit succeeded, and the `chosen` value.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> fw.risk_curve(fw.LinearRegressor(), X, y, "alpha", [0.1, 10, 1000]).chosen
    0.1
    """
    values = list(values)
    if invalid := [value for value in values if not isinstance(value, Real)]:
        raise FoldwiseError(
            f"values must be numbers, not {invalid[0]!r}. To compare other values, use Search."
        )
    candidates = expand_grid(estimator, {setting: values})
    models = list_family_variants(estimator, candidates)
    validation = CrossValidation.from_data(estimator, X, y, models=models, **options)
    scoring = validation.scoring
    results, _, measure_instability = validation.score_candidates(estimator, candidates)
    losses = drop_failed_candidates(candidates, results)
    all_rows, training_risks = np.arange(len(validation.target)), []
    for index in losses:
        model = validation.fit_rows(clone_with_parameters(estimator, candidates[index]), all_rows)
        training_risks.append(_compute_training_risk(validation, model, all_rows))
    best_value = float(values[min(losses, key=lambda index: scoring.compute_mean(losses[index]))])
    return _build_curve(
        setting,
        [float(values[index]) for index in losses],
        training_risks,
        [scoring.estimate_risk(losses[i], instability=measure_instability(i)) for i in losses],
        f"Validation is best at {setting} {best_value:.4g}.",
        best_value,
    )


def learning_curve(
    estimator: Estimator,
    X: MatrixLike,
    y: VectorLike,
    shares: Sequence[float] = (0.125, 0.25, 0.5, 1),
    **options: Unpack[ValidationOptions],
) -> RiskCurve:
    """Compute the training and validation risk when each fold trains on a fraction of its rows.

    Parameters
    ----------
    estimator : estimator
        Any scikit-learn classifier, regressor or pipeline.
    X : array, sparse matrix or data frame of shape (rows, columns)
        The input rows.
    y : array-like of shape (rows,) or (rows, targets)
        The classes or values.
    shares : sequence of float, default=(0.125, 0.25, 0.5, 1)
        Two or more fractions in (0, 1]. One that leaves too few rows for a fit is skipped,
        unless it is one of the two largest.
    **options
        `loss`, `cv`, `sample_weight`, `groups`, `time`, `exposure`, `offset` and `random_state`, as
        in `estimate_risk`.

    Returns
    -------
    RiskCurve
        `values` is the mean number of training rows. `reading` says whether more rows would
        help, from the paired difference between the two largest fractions.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> fw.learning_curve(fw.LinearRegressor(0.1), X, y, shares=(0.5, 1)).values
    [177.0, 354.0]
    """
    fractions = sorted(set(shares))
    if len(fractions) < 2 or not 0 < fractions[0] < fractions[-1] <= 1:
        raise FoldwiseError(f"shares must be two or more numbers in (0, 1], not {fractions}.")
    validation = CrossValidation.from_data(estimator, X, y, **options)
    scoring, folds = validation.scoring, validation.folds
    sort_keys = _draw_sort_keys(validation, make_generator(options.get("random_state", 0)))
    sizes, training_risks, losses = [], [], []
    for fraction in fractions:
        fold_sizes, fold_risks, predictions = [], [], []
        try:
            for fold in range(len(folds)):
                rows = folds.get_train_indices(fold)
                max_key = np.quantile(sort_keys[rows], fraction, method="inverted_cdf")
                rows = rows[sort_keys[rows] <= max_key]
                model, inputs = validation.fit_fold(estimator, fold, rows)
                fold_sizes.append(len(rows))
                fold_risks.append(_compute_training_risk(validation, model, rows))
                predictions.append(validation.predict(model, inputs))
        except ValueError:
            if fraction < fractions[-2]:
                continue  # too few rows for this estimator
            raise
        sizes.append(float(round(np.mean(fold_sizes))))
        training_risks.append(float(np.mean(fold_risks)))
        losses.append(scoring.compute_losses(np.concatenate(predictions)))
    gain = scoring.estimate_degradation(losses[-2], losses[-1])
    conclusion = "would probably help" if gain.low > 0 else "show no clear gain"
    interpretation = (
        f"More rows {conclusion}: going from {sizes[-2]:,.0f} to {sizes[-1]:,.0f} improved "
        f"{scoring.metric.name} by {gain.brief}."
    )
    risks = list(map(scoring.estimate_risk, losses))
    return _build_curve("rows", sizes, training_risks, risks, interpretation)


def bias_variance(
    estimator: Estimator,
    X: MatrixLike,
    y: VectorLike,
    *,
    resamples: int = 20,
    truth: ArrayLike | None = None,
    cv: CVLike = 0.3,
    **options: Unpack[SampleOptions],
) -> BiasVariance:
    """Decompose the held-out squared error or Brier score, by fitting on bootstrap resamples.

    Over fits f, E(f − y)² = Var f + (E f − y)². Given `truth`, the last term is decomposed further
    into the squared bias, (E f − truth)², and the remaining noise.

    Parameters
    ----------
    estimator : estimator
        Any scikit-learn classifier, regressor or pipeline.
    X : array, sparse matrix or data frame of shape (rows, columns)
        The input rows.
    y : array-like of shape (rows,) or (rows, targets)
        The classes or values.
    resamples : int, default=20
        The number of fits per fold, at least 2.
    truth : array-like with the shape of y, optional
        The noiseless value of a numeric `y`, as a simulation provides.
    cv : int, float, "loo", splitter or list of splits, default=0.3
        The folds, as in `estimate_risk`.
    **options
        `sample_weight`, `groups`, `time`, `exposure`, `offset` and `random_state`, as in
        `estimate_risk`.

    Returns
    -------
    BiasVariance
        The error and its components.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> result = fw.bias_variance(fw.LinearRegressor(0.1), X, y)
    >>> result.variance < 0.1 * result.error
    True
    """
    if resamples < 2:
        raise FoldwiseError(f"resamples must be at least 2, not {resamples}.")
    loss = "brier" if is_classifier(estimator) else "rmse"
    validation = CrossValidation.from_data(estimator, X, y, cv=cv, loss=loss, **options)
    folds, scoring, classes = validation.folds, validation.scoring, validation.classes
    if truth is not None and (classes is not None or np.size(truth) != validation.target.size):
        raise FoldwiseError(
            f"truth requires a numeric y of the same shape, but its shape is {np.shape(truth)}."
        )
    random = make_generator(options.get("random_state", 0))
    # A resampled row's copies must stay together in the estimator's internal cross-validation.
    groups = np.arange(len(validation.target)) if validation.groups is None else validation.groups
    validation = replace(validation, groups=groups)
    fold_means, fold_variances = [], []
    for fold in range(len(folds)):
        train_rows, predictions = folds.get_train_indices(fold), []
        train_groups, group_indices = np.unique(groups[train_rows], return_inverse=True)
        group_count = len(train_groups)
        for _ in range(resamples):
            counts = random.multinomial(group_count, np.full(group_count, 1 / group_count))
            rows = np.repeat(train_rows, counts[group_indices])
            predictions.append(validation.predict(*validation.fit_fold(estimator, fold, rows)))
        predicted = np.array(predictions) if classes is None else np.exp(predictions)
        fold_means.append(predicted.mean(axis=0))
        fold_variances.append(predicted.var(axis=0))
    means, variances = np.concatenate(fold_means), np.concatenate(fold_variances)

    def average_squares(squares: Floats) -> float:
        is_multiclass = classes is not None and len(classes) > 2
        return scoring.compute_mean(squares.sum(axis=1) if is_multiclass else squares.mean(axis=1))

    target = scoring.target if classes is None else np.eye(len(classes))[scoring.target]
    variance, bias_and_noise = average_squares(variances), average_squares((means - target) ** 2)
    bias, noise = bias_and_noise, None
    if truth is not None:
        bias = average_squares((means - validate_numeric_target(truth).T[folds.entries[0]]) ** 2)
        noise = bias_and_noise - bias
    name = "mse" if classes is None else loss
    return BiasVariance(name, variance + bias_and_noise, bias, variance, noise, resamples)


def calibration(
    estimator: Estimator, X: MatrixLike, y: VectorLike, **options: Unpack[SplitOptions]
) -> Calibration:
    """Compare out-of-fold probabilities with observed frequencies.

    For two classes, the probability is that of the second. For more, it is that of each row's
    most probable class.

    Parameters
    ----------
    estimator : estimator
        Any scikit-learn classifier or pipeline with `predict_proba`.
    X : array, sparse matrix or data frame of shape (rows, columns)
        The input rows.
    y : array-like of shape (rows,)
        The classes.
    **options
        `cv`, `sample_weight`, `groups`, `time` and `random_state`, as in `estimate_risk`.

    Returns
    -------
    Calibration
        The calibration curve, in up to ten bins.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> sum(fw.calibration(fw.LinearClassifier(0.1), X, y > 150).rows)
    442
    """
    if not is_classifier(estimator):
        raise FoldwiseError(f"estimator must be a classifier, not {type(estimator).__name__}.")
    validation = CrossValidation.from_data(estimator, X, y, loss="log_loss", **options)
    predictions = [
        validation.predict(*validation.fit_fold(estimator, fold))
        for fold in range(len(validation.folds))
    ]
    scoring, probabilities = validation.scoring, np.exp(np.concatenate(predictions))
    return Calibration.from_class_probabilities(
        probabilities, scoring.target, scoring.design.sampling.normalized_weights
    )


def permutation_importance(
    estimator: Estimator,
    X: MatrixLike,
    y: VectorLike,
    *,
    repeats: int = 3,
    **options: Unpack[ValidationOptions],
) -> Importance:
    """Measure how much the metric worsens when a column is permuted among held-out rows.

    Correlated columns each appear less important than they are together.

    Parameters
    ----------
    estimator : estimator
        Any scikit-learn classifier, regressor or pipeline.
    X : array or data frame of shape (rows, columns)
        The input rows. A sparse matrix is not accepted.
    y : array-like of shape (rows,) or (rows, targets)
        The classes or values.
    repeats : int, default=3
        The number of permutations of each column.
    **options
        `loss`, `cv`, `sample_weight`, `groups`, `time`, `exposure`, `offset` and `random_state`, as
        in `estimate_risk`.

    Returns
    -------
    Importance
        Each column's importance with a 95% interval, in decreasing order.

    Examples
    --------
    >>> import foldwise as fw
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> fw.permutation_importance(fw.LinearRegressor(0), X, X @ [1, 3]).columns
    ['x1', 'x0']
    """
    if repeats < 1:
        raise FoldwiseError(f"repeats must be at least 1, not {repeats}.")
    if issparse(X):
        raise FoldwiseError("permutation_importance requires a dense X. Pass X.toarray().")
    validation = CrossValidation.from_data(estimator, X, y, **options)
    scoring, random = validation.scoring, make_generator(options.get("random_state", 0))
    fits = [validation.fit_fold(estimator, fold) for fold in range(len(validation.folds))]

    def compute_losses(column: int | None) -> Floats:
        predictions = [
            validation.predict(
                model, inputs if column is None else _permute_column(inputs, column, random)
            )
            for model, inputs in fits
        ]
        return scoring.compute_losses(np.concatenate(predictions))

    unpermuted_losses, importances = compute_losses(None), {}
    for column, name in enumerate(_list_column_names(detach_offsets(fits[0][1])[0])):
        if name in list_offset_columns(validation.offsets):
            continue
        permuted_losses = np.mean([compute_losses(column) for _ in range(repeats)], axis=0)
        importances[name] = scoring.estimate_degradation(permuted_losses, unpermuted_losses)
    columns = sorted(importances, key=lambda name: -importances[name].estimate)
    return Importance(scoring.metric.name, columns, [importances[name] for name in columns])


def _build_curve(
    setting: str,
    values: list[float],
    training_risks: list[float],
    risks: list[Risk],
    interpretation: str,
    chosen: float | None = None,
) -> RiskCurve:
    return RiskCurve(
        setting=setting,
        loss=risks[0].loss,
        values=values,
        training=training_risks,
        validation=[risk.estimate for risk in risks],
        low=[risk.low for risk in risks],
        high=[risk.high for risk in risks],
        chosen=chosen,
        reading=interpretation,
    )


def _compute_training_risk(validation: CrossValidation, model: Any, rows: RowIndices) -> float:
    metric = validation.scoring.metric
    weights = (
        np.ones(len(rows))
        if (all_weights := validation.loss_weights) is None
        else all_weights[rows]
    )
    weights = weights / weights.sum()
    predictions = validation.predict(model, validation.select_inputs(model, rows, rows))
    losses = metric.compute_losses(predictions, validation.target[rows], weights)
    return metric.transform_loss(float(weights @ losses))


def _draw_sort_keys(validation: CrossValidation, random: np.random.Generator) -> Array:
    """Return (rows,) keys for nested training subsets: latest first, by group, or stratified."""
    if validation.time is not None:
        return -validation.time
    if validation.groups is not None:
        return random.permutation(validation.groups.max() + 1)[validation.groups]
    keys = random.random(len(validation.target))
    for class_index in range(0 if validation.classes is None else len(validation.classes)):
        rows = np.flatnonzero(validation.target == class_index)
        keys[rows] = (random.permutation(len(rows)) + keys[rows]) / len(rows)
    return keys


def _list_column_names(X: Any) -> list[str]:
    if isinstance(X, Table):
        return list(X.names)
    if nw.dependencies.is_into_dataframe(X):
        return list(map(str, nw.from_native(X).columns))
    return [f"x{column}" for column in range(np.shape(X)[1])]


def _permute_column(X: Any, column: int, random: np.random.Generator) -> Any:
    X, offset_arguments = detach_offsets(X)
    if offset_arguments:
        return attach_offsets(_permute_column(X, column, random), **offset_arguments)
    if isinstance(X, Table):
        columns = list(X.columns)
        columns[column] = columns[column].take(random.permutation(X.row_count))
        return replace(X, columns=tuple(columns))
    order = random.permutation(len(X))
    if nw.dependencies.is_into_dataframe(X):
        frame = nw.maybe_reset_index(nw.from_native(X, eager_only=True))
        permuted = nw.maybe_reset_index(frame.get_column(frame.columns[column])[order])
        return frame.with_columns(permuted).to_native()
    X = np.array(X)
    X[:, column] = X[order, column]
    return X
