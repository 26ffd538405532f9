"""One metric on one set of folds: from out-of-fold predictions to risks and differences."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from foldwise.data.column import Array
from foldwise.errors import FitError, FoldwiseError
from foldwise.metrics.crossval import (
    CrossValidationDesign,
    estimate_mean_loss,
    estimate_paired_difference,
)
from foldwise.metrics.definitions import METRICS, Metric
from foldwise.metrics.holdout import count_minority_clusters
from foldwise.metrics.instability import Instability, InstabilitySample
from foldwise.metrics.interval import DELTA, Floats, Indices, Interval
from foldwise.metrics.results import Risk
from foldwise.metrics.selection_bias import SelectionBootstrap


def require_finite(losses: Floats | float) -> None:
    """Raise FitError if any of `losses` is NaN or infinite."""
    if not np.isfinite(losses).all():
        raise FitError("A validation loss is not finite. Check X and y for extreme values.")


@dataclass(frozen=True, eq=False)
class Scoring:
    """Evaluates out-of-fold predictions. Intervals are in the units of the metric.

    Attributes
    ----------
    metric : Metric
        The metric.
    target : ndarray of shape (entries, targets) or (entries,)
        The true values, or the true class indices.
    design : CrossValidationDesign
        The weights, clusters and folds of the entries.
    """

    metric: Metric
    target: Array
    design: CrossValidationDesign

    def compute_losses(self, prediction: Array) -> Floats:
        """Return the (entries,) losses of a `prediction` of the type `metric.prediction_type`."""
        with np.errstate(invalid="ignore", over="ignore"):
            if self.metric.prediction_type == "ranks":
                losses = self._compute_rank_losses(prediction)
            else:
                losses = self.metric.compute_losses(
                    prediction, self.target, self.design.sampling.normalized_weights
                )
        if self.metric.name == "deviance" and not np.isfinite(losses).all():
            raise FitError(
                f"A validation deviance is not finite. The least prediction is {prediction.min():g}"
                ': unless it is positive, use loss="rmse".'
            )
        require_finite(np.nan if np.isnan(prediction).any() else losses)
        return losses

    def compute_mean(self, losses: Floats) -> float:
        """Return the weighted mean of `losses`, before the metric's transform."""
        return self.design.sampling.compute_mean(losses)

    def compute_instability(
        self, sample: InstabilitySample, prediction: Array, training_predictions: list[Array]
    ) -> Instability | None:
        """Return None if the metric is undefined or not finite on `sample`.

        `prediction` is the out-of-fold prediction of `sample.entries`, and `training_predictions`
        has each fold's prediction of `sample.get_rows(fold)`.
        """
        mask = np.zeros(len(self.target), bool)
        mask[sample.entries] = True
        sampling = self.design.sampling.select_entries(mask)
        assert sampling is not None
        design = replace(
            self.design, sampling=sampling, fold_indices=self.design.fold_indices[mask]
        )
        scoring = Scoring(self.metric, self.target[mask], design)
        try:
            losses = scoring.compute_losses(prediction)
            training_losses = scoring.compute_losses(sample.restore_order(training_predictions))
        except FoldwiseError:
            return None
        return Instability.from_losses(losses, training_losses, sampling)

    def estimate_risk(
        self,
        losses: Floats,
        candidate_losses: Sequence[Floats] = (),
        instability: Instability | None = None,
        *,
        nested: bool = False,
    ) -> Risk:
        """Return the metric of `losses`, corrected for its selection from `candidate_losses`.

        Without `instability`, the interval is that of the least stable model. If `nested`, each
        fold of `losses` repeated the selection, so they have its variance but not its bias.
        """
        metric, design = self.metric, self._interval_design
        signed = metric not in METRICS.values() and bool(losses.min() < 0)
        estimate = partial(estimate_mean_loss, losses, design, metric.max_loss, signed=signed)
        interval = estimate(instability=instability)
        if selection := SelectionBootstrap.from_losses(candidate_losses, design.sampling):
            wide = estimate() if nested else selection.correct_bias(estimate())
            is_measured = instability is not None
            interval = selection.interpolate_limits(interval, wide, losses) if is_measured else wide
        interval = replace(interval, high=min(interval.high, metric.max_loss))
        return Risk(**vars(metric.transform_interval(interval)), loss=metric.name)

    def estimate_difference(
        self,
        a: Floats,
        b: Floats,
        delta: float = DELTA,
        instabilities: tuple[Instability | None, Instability | None] = (None, None),
    ) -> Interval:
        """Return the metric of the losses `a` minus that of the losses `b`.

        Unless both `instabilities` are given, the interval is that of the least stable models.
        """
        first, second = instabilities
        instability = None if first is None or second is None else first.subtract(second)
        slope = self.metric.compute_secant_slope(self.compute_mean(a), self.compute_mean(b))
        interval = estimate_paired_difference(a, b, self._interval_design, delta, instability)
        return interval.scale_by(slope)

    def estimate_degradation(self, a: Floats, b: Floats) -> Interval:
        """Return `difference`, with the sign that makes it positive if `a` is worse than `b`."""
        return self.estimate_difference(a, b).scale_by(
            -1 if self.metric.transform == "complement" else 1
        )

    @cached_property
    def _interval_design(self) -> CrossValidationDesign:
        """`design`, with the sample size of an AUC capped at that of the minority class."""
        if self.metric.prediction_type != "ranks":
            return replace(self.design, has_step_loss=self.metric.prediction_type == "classes")
        mask = np.isin(self.design.fold_indices, self._folds_with_both_classes)
        sampling = self.design.sampling.select_entries(mask)
        assert sampling is not None
        minority_count = count_minority_clusters(self.target[mask], sampling)
        return replace(self.design, max_cluster_count=max(minority_count, 1))

    def _compute_rank_losses(self, scores: Floats) -> Floats:
        """Rank within each fold, so a fold that lacks a class has no influence.

        Ranking across folds is biased: holding rows out lowers the fitted score of their class, so
        an intercept-only model would get an AUC of 0.
        """
        weights = self.design.sampling.normalized_weights
        bounds = np.cumsum([0, *np.bincount(self.design.fold_indices)])
        folds = [slice(bounds[fold], bounds[fold + 1]) for fold in self._folds_with_both_classes]
        losses_by_fold = [
            self.metric.compute_losses(scores[f], self.target[f], weights[f]) for f in folds
        ]
        ranked_weights = np.concatenate([weights[fold] for fold in folds])
        overall_mean = np.average(np.concatenate(losses_by_fold), weights=ranked_weights)
        losses = np.full(len(scores), overall_mean)
        is_minority = self.target == int(weights @ self.target < 0.5)
        for fold, fold_losses in zip(folds, losses_by_fold, strict=True):
            fold_mean = np.average(fold_losses, weights=weights[fold])
            minority_fraction = np.average(is_minority[fold], weights=weights[fold])
            # A fold's few minority rows hardly vary about its own AUC, so they are centered on the
            # overall AUC. The shifts have mean 0 in each fold.
            shifts = (fold_mean - overall_mean) * (is_minority[fold] / minority_fraction - 1)
            losses[fold] += (fold_losses + shifts - overall_mean) / ranked_weights.sum()
        return losses

    @cached_property
    def _folds_with_both_classes(self) -> Indices:
        fold_indices, weights = self.design.fold_indices, self.design.sampling.normalized_weights
        has_negative, has_positive = (
            np.bincount(fold_indices, weights * (self.target == label)) > 0 for label in (0, 1)
        )
        if not (has_negative & has_positive).any():
            raise FoldwiseError(
                'loss="auc" is computed within each fold, and no fold holds both classes. Use '
                "fewer folds, or another loss."
            )
        return np.flatnonzero(has_negative & has_positive)
