"""Estimate the loss of any estimator on new rows, and compare estimators."""

from collections.abc import Mapping
from itertools import combinations

from sklearn.base import is_classifier

from foldwise.errors import FoldwiseError
from foldwise.metrics.interval import DELTA
from foldwise.metrics.results import BETTER, INCONCLUSIVE, WORSE, Comparison, Difference, Risk
from foldwise.model_selection.loss_choice import LossLike
from foldwise.model_selection.protocols import Estimator
from foldwise.model_selection.splitting import CVLike, RandomStateLike
from foldwise.model_selection.validation import CrossValidation
from foldwise.preprocessing.input_validation import MatrixLike, VectorLike
from foldwise.preprocessing.offsets import OffsetLike


def estimate_risk(
    estimator: Estimator,
    X: MatrixLike,
    y: VectorLike,
    *,
    loss: LossLike = None,
    cv: CVLike = 5,
    sample_weight: VectorLike | None = None,
    groups: VectorLike | None = None,
    time: VectorLike | None = None,
    exposure: OffsetLike = None,
    offset: OffsetLike = None,
    nested: bool = False,
    random_state: RandomStateLike = 0,
    n_jobs: int | None = None,
) -> Risk:
    """Estimate the risk, the expected loss on new rows, of `estimator` fitted on `X` and `y`.

    Parameters
    ----------
    estimator : estimator
        Any scikit-learn classifier, regressor or pipeline. It is cloned, not modified.
    X : array, sparse matrix or data frame of shape (rows, columns)
        The input rows, in any form that `estimator` accepts.
    y : array-like of shape (rows,) or (rows, targets)
        The classes or values.
    loss : str, callable or ProbabilityLoss, optional
        For classification, "log_loss" (the default), "error_rate", "brier" or, for two classes,
        "auc". For regression, "rmse" (the default), "mae", "r2" or "deviance", which is the default
        for a family with the log link. A function
        `loss(y, prediction)` must return one loss for each row.
    cv : int, float, "loo", splitter or list of splits, default=5
        A number of folds, the fraction of rows in a single validation set, leave-one-out, a
        scikit-learn splitter, or (training rows, validation rows) pairs.
    sample_weight : array-like of shape (rows,), optional
        Row weights, for both the fits and the loss.
    groups : array-like of shape (rows,), optional
        A label for each row. No group is split between folds, and groups are the sampling unit
        of the interval.
    time : array-like of shape (rows,), optional
        A number or date for each row. Each fold validates only rows later than its training.
    exposure, offset : array-like of shape (rows,) or str, optional
        For foldwise regressors, as in their `fit`. A row of exposure 0 has the weight 0.
    nested : bool, default=False
        Whether a foldwise estimator selects its `alpha` or epochs inside each fold, instead of
        once on the folds that score it. Other estimators, and `Search`, are always nested.
    random_state : int or None, default=0
        The seed of the folds.
    n_jobs : int, optional
        The number of processes for per-fold fits. The default is one.

    Returns
    -------
    Risk
        The metric's `estimate`, with its 95% interval from `low` to `high`.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> risk = fw.estimate_risk(fw.LinearRegressor(), X, y)
    >>> risk.loss, round(risk.estimate)
    ('rmse', 54)
    """
    validation = CrossValidation.from_data(
        estimator,
        X,
        y,
        loss=loss,
        cv=cv,
        sample_weight=sample_weight,
        groups=groups,
        time=time,
        exposure=exposure,
        offset=offset,
        random_state=random_state,
    )
    losses, instability = validation.score_estimator(estimator, nested=nested, n_jobs=n_jobs)
    return validation.scoring.estimate_risk(losses, instability=instability)


def compare(
    estimators: Mapping[str, Estimator],
    X: MatrixLike,
    y: VectorLike,
    *,
    loss: LossLike = None,
    cv: CVLike = 5,
    sample_weight: VectorLike | None = None,
    groups: VectorLike | None = None,
    time: VectorLike | None = None,
    exposure: OffsetLike = None,
    offset: OffsetLike = None,
    nested: bool = False,
    random_state: RandomStateLike = 0,
    n_jobs: int | None = None,
) -> Comparison:
    """Cross-validate estimators on the same folds, and test the difference of each pair.

    Each of P pairs has an interval at level 1 − 0.05/P, so that they hold jointly at 95%.

    Parameters
    ----------
    estimators : dict of str to estimator
        Two or more classifiers, or two or more regressors, by name.
    X : array, sparse matrix or data frame of shape (rows, columns)
        The input rows, in a form that all the estimators accept.
    y : array-like of shape (rows,) or (rows, targets)
        The classes or values.
    loss : str, callable or ProbabilityLoss, optional
        The metric, as in `estimate_risk`. One deviance scores all the estimators.
    cv : int, float, "loo", splitter or list of splits, default=5
        The folds, as in `estimate_risk`.
    sample_weight : array-like of shape (rows,), optional
        Row weights, for both the fits and the loss.
    groups : array-like of shape (rows,), optional
        A label for each row. No group is split between folds.
    time : array-like of shape (rows,), optional
        A number or date for each row. Each fold validates only rows later than its training.
    exposure, offset : array-like of shape (rows,) or str, optional
        For foldwise regressors, as in their `fit`. A row of exposure 0 has the weight 0.
    nested : bool, default=False
        Whether a foldwise estimator selects its `alpha` or epochs inside each fold.
    random_state : int or None, default=0
        The seed of the folds.
    n_jobs : int, optional
        The number of processes for per-fold fits. The default is one.

    Returns
    -------
    Comparison
        `risks` by name, the `differences` of all pairs, and the name with the `best` estimate.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.dummy import DummyRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> result = fw.compare({"linear": fw.LinearRegressor(), "mean": DummyRegressor()}, X, y)
    >>> result["linear", "mean"].verdict
    'better'
    """
    if not isinstance(estimators, Mapping) or len(estimators) < 2:
        raise FoldwiseError('estimators must be a dict of two or more, such as {"a": a, "b": b}.')
    validation = CrossValidation.from_data(
        next(iter(estimators.values())),
        X,
        y,
        loss=loss,
        cv=cv,
        sample_weight=sample_weight,
        groups=groups,
        time=time,
        exposure=exposure,
        offset=offset,
        random_state=random_state,
        models=list(estimators.values()),
    )
    if len({is_classifier(estimator) for estimator in estimators.values()}) > 1:
        raise FoldwiseError("estimators must be all classifiers or all regressors.")
    scoring = validation.scoring
    losses, instabilities = {}, {}
    for name, estimator in estimators.items():
        losses[str(name)], instabilities[str(name)] = validation.score_estimator(
            estimator, nested=nested, n_jobs=n_jobs
        )
    mean_losses = {name: scoring.compute_mean(values) for name, values in losses.items()}
    pairs, differences = list(combinations(losses, 2)), []
    for first, second in pairs:
        interval = scoring.estimate_difference(
            losses[first],
            losses[second],
            DELTA / len(pairs),
            (instabilities[first], instabilities[second]),
        )
        verdict = BETTER if mean_losses[first] < mean_losses[second] else WORSE
        verdict = INCONCLUSIVE if interval.low <= 0 <= interval.high else verdict
        differences.append(
            Difference(**vars(interval), first=first, second=second, verdict=verdict)
        )
    risks = {
        name: scoring.estimate_risk(values, instability=instabilities[name])
        for name, values in losses.items()
    }
    return Comparison(risks, differences, min(mean_losses, key=mean_losses.__getitem__))
