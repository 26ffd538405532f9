"""What held-out predictions achieve against the baseline, in the units of their reader."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import scipy

from foldwise.inspection.diagnostics import Roc
from foldwise.metrics.interval import Floats, Indices
from foldwise.table_formats import Document, HtmlResult, format_table

_BIN_COUNTS = {10: 100, 5: 25}  # the least row count of deciles and of quintiles


@dataclass(frozen=True)
class PredictionBin:
    """One decile of the predictions. With an exposure, its means are rates per unit of exposure.

    Attributes
    ----------
    fraction : float
        Its fraction of the rows, or of their weight and exposure. Ties are never split.
    predicted : float
        The mean prediction, or the mean probability of the positive class.
    actual : float
        The mean target, or the frequency of the positive class.
    """

    fraction: float
    predicted: float
    actual: float


@dataclass(frozen=True)
class Performance(HtmlResult):
    """Point estimates from out-of-fold or test predictions. An undefined metric is omitted.

    Attributes
    ----------
    rows : int
        The number of predictions.
    metrics : dict of str to float
        For regression, "r2", "mae", "percentage_error" (the median of |error| / target),
        "deviance_explained" and "actual_to_predicted" (the ratio of the totals). For classes,
        "accuracy" and "balanced_accuracy"; for two, also "auc", "precision", "recall" and "lift"
        (the frequency of the positive class in the highest bin, over that in all rows).
    baseline : dict of str to float
        Those of the baseline. Its accuracy is that of the majority class, and its precision that
        of a random selection.
    bins : list of PredictionBin
        In ascending order: deciles, quintiles under 100 rows, and none under 25 rows or for over
        two classes.
    """

    rows: int
    metrics: dict[str, float]
    baseline: dict[str, float]
    bins: list[PredictionBin] = field(default_factory=list)

    @classmethod
    def from_values(
        cls,
        predictions: Floats,
        baseline_predictions: Floats,
        target: Floats,
        weights: Floats,
        exposure: Floats | None = None,
        deviance_ratio: float | None = None,
    ) -> Self:
        """Each array is (rows,). `deviance_ratio` is the model's deviance over the baseline's."""
        metrics, baseline = (
            _measure_values(values, target, weights / weights.sum())
            for values in (predictions, baseline_predictions)
        )
        if deviance_ratio is not None and np.isfinite(deviance_ratio):
            metrics["deviance_explained"] = 1 - deviance_ratio
        if exposure is not None:
            predictions, target = predictions / exposure, target / exposure
            weights = weights * exposure
        return cls(len(target), metrics, baseline, _bin_predictions(predictions, target, weights))

    @classmethod
    def from_classes(
        cls,
        predicted: Indices,
        target: Indices,
        weights: Floats,
        log_odds: Floats | None = None,
        majority_class: int | None = None,
    ) -> Self:
        """Each array is (rows,). With two classes, `log_odds` is that of class 1.

        A `target` of −1 is an unseen class. `majority_class` is by default that of `target`.
        """
        weights = weights / weights.sum()
        totals, hits = (
            np.bincount(target + 1, w) for w in (weights, weights * (predicted == target))
        )
        if majority_class is None:
            majority_class = int(totals.argmax()) - 1
        recalls = hits[totals > 0] / totals[totals > 0]
        metrics = {"accuracy": float(hits.sum()), "balanced_accuracy": float(recalls.mean())}
        majority_fraction = float(weights @ (target == majority_class))
        baseline = {
            "accuracy": majority_fraction,
            "balanced_accuracy": (majority_fraction > 0) / len(recalls),
        }
        is_positive = target == 1
        if log_odds is None or is_positive.all() or not is_positive.any():
            return cls(len(target), metrics, baseline)
        prevalence, flagged = float(totals[2]), float(weights @ (predicted == 1))
        metrics["auc"] = Roc.from_scores(log_odds, is_positive.astype(np.intp), weights).area
        metrics["recall"] = float(hits[2]) / prevalence
        if flagged:
            metrics["precision"] = float(hits[2]) / flagged
        if bins := _bin_predictions(scipy.special.expit(log_odds), 1.0 * is_positive, weights):
            metrics["lift"] = bins[-1].actual / prevalence
        baseline |= {"auc": 0.5, "recall": flagged, "precision": prevalence, "lift": 1.0}
        return cls(len(target), metrics, baseline, bins)

    def _build_document(self) -> Document:
        columns = {"metric": list(self.metrics), "model": list(self.metrics.values())}
        columns["baseline"] = [self.baseline.get(name, np.nan) for name in self.metrics]
        return Document(f"Metrics of {self.rows:,} predictions", [format_table(columns, 1)], [])


def _measure_values(predictions: Floats, target: Floats, weights: Floats) -> dict[str, float]:
    errors = abs(predictions - target)
    metrics: dict[str, Any] = {"mae": weights @ errors}
    if np.ptp(target):
        metrics["r2"] = 1 - (weights @ errors**2) / (weights @ (target - weights @ target) ** 2)
    if target.min() > 0:
        ratios = errors / target
        metrics["percentage_error"] = np.quantile(
            ratios, 0.5, weights=weights, method="inverted_cdf"
        )
    if target.min() >= 0 and weights @ predictions > 0:
        metrics["actual_to_predicted"] = (weights @ target) / (weights @ predictions)
    return {name: float(value) for name, value in metrics.items() if np.isfinite(value)}


def _bin_predictions(predictions: Floats, target: Floats, weights: Floats) -> list[PredictionBin]:
    """Equal predictions join the bin that holds the midpoint of their cumulative weight."""
    bin_count = next((n for n, min_rows in _BIN_COUNTS.items() if len(target) >= min_rows), 0)
    if not bin_count or not np.isfinite(predictions).all():
        return []
    weights = weights / weights.sum()
    _, ranks = np.unique(predictions, return_inverse=True)
    totals = np.bincount(ranks, weights)
    midpoints = np.cumsum(totals) - totals / 2
    bins = np.minimum(midpoints * bin_count, bin_count - 1).astype(np.intp)[ranks]
    sums = np.transpose([np.bincount(bins, weights * x) for x in (1, predictions, target)])
    return [PredictionBin(w, total / w, actual / w) for w, total, actual in sums.tolist() if w]
