"""Summaries of held-out errors, whose size does not grow with the number of rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from foldwise.metrics.interval import Floats, Indices
from foldwise.table_formats import Document, HtmlResult, TextTable, format_table

MAX_SAMPLE_ROWS = 1000
MAX_CURVE_POINTS = 200
MAX_CONFUSION_CLASSES = 30
CALIBRATION_BIN_COUNT = 10


@dataclass(frozen=True)
class Residuals:
    """A summary of the residuals, target − prediction, in the target's units.

    Attributes
    ----------
    predicted : list of float
        The predictions of a random sample of up to 1,000 rows.
    actual : list of float
        Their targets.
    median_absolute_residual : float
        The median absolute residual of all rows.
    upper_decile_absolute_residual : float
        The 90th percentile of the absolute residuals.
    quintile_centers : list of float
        The median of each quintile of the predictions.
    quintile_absolute_residuals : list of float
        The mean absolute residual in each of those quintiles.
    """

    predicted: list[float]
    actual: list[float]
    median_absolute_residual: float
    upper_decile_absolute_residual: float
    quintile_centers: list[float]
    quintile_absolute_residuals: list[float]

    @classmethod
    def from_predictions(cls, predictions: Floats, target: Floats) -> Self:
        sample = np.random.default_rng(0).permutation(len(target))[:MAX_SAMPLE_ROWS]
        absolute_residuals = abs(target - predictions)
        median, upper_decile = np.quantile(absolute_residuals, [0.5, 0.9]).tolist()
        quintiles = np.array_split(np.argsort(predictions), 5)
        return cls(
            predictions[sample].tolist(),
            target[sample].tolist(),
            median,
            upper_decile,
            [float(np.median(predictions[rows])) for rows in quintiles],
            [float(absolute_residuals[rows].mean()) for rows in quintiles],
        )


@dataclass(frozen=True)
class Confusion(HtmlResult):
    """The confusion matrix of up to 30 classes: those with the most misclassified rows.

    Attributes
    ----------
    classes : list of str
        The labels of those classes.
    counts : list of list of int
        `counts[i][j]` rows of class i were predicted as class j.
    totals : list of int
        The number of rows of each of `classes`.
    accuracy : float
        The fraction of correct predictions, over all classes.
    """

    classes: list[str]
    counts: list[list[int]]
    totals: list[int]
    accuracy: float

    @classmethod
    def from_predictions(cls, predicted: Indices, target: Indices, classes: list[str]) -> Self:
        class_count = len(classes)
        cells = target * class_count + predicted
        counts = np.bincount(cells, minlength=class_count**2).reshape(class_count, class_count)
        totals = counts.sum(axis=1)
        order = np.argsort(counts.diagonal() - totals, kind="stable")
        indices = np.sort(order[:MAX_CONFUSION_CLASSES])
        return cls(
            [classes[i] for i in indices],
            counts[np.ix_(indices, indices)].tolist(),
            totals[indices].tolist(),
            float((predicted == target).mean()),
        )

    def _build_document(self) -> Document:
        rows = [
            [name, *map(str, counts)]
            for name, counts in zip(self.classes, self.counts, strict=True)
        ]
        table = TextTable([["", *self.classes], *rows], 1)
        heading = "Confusion matrix, with a row for each actual class"
        return Document(heading, [table], [f"Accuracy: {self.accuracy:.1%}."])


@dataclass(frozen=True)
class Roc:
    """The receiver operating characteristic curve, at up to 200 thresholds.

    Attributes
    ----------
    false_positive_rates : list of float
        The false positive rates.
    true_positive_rates : list of float
        The true positive rates.
    area : float
        The area under the curve of all thresholds.
    """

    false_positive_rates: list[float]
    true_positive_rates: list[float]
    area: float

    @classmethod
    def from_scores(cls, scores: Floats, target: Indices, weights: Floats | None = None) -> Self:
        order = np.argsort(-scores)
        weights = np.ones(len(order)) if weights is None else weights[order]
        tie_ends = np.r_[np.flatnonzero(np.diff(scores[order])), len(order) - 1]
        totals = (np.cumsum(weights * (target[order] == label))[tie_ends] for label in (0, 1))
        false_positive_rates, true_positive_rates = (
            np.r_[0, total / total[-1]] for total in totals
        )
        heights = (true_positive_rates[1:] + true_positive_rates[:-1]) / 2
        area = float(np.diff(false_positive_rates) @ heights)
        points = np.unique(np.linspace(0, len(heights), MAX_CURVE_POINTS).round().astype(int))
        return cls(
            false_positive_rates[points].tolist(), true_positive_rates[points].tolist(), area
        )


@dataclass(frozen=True)
class Calibration(HtmlResult):
    """A calibration curve, in ten equal bins of [0, 1]. Empty bins are omitted.

    Attributes
    ----------
    stated : list of float
        The mean predicted probability in each bin.
    observed : list of float
        The observed frequency in each bin.
    rows : list of int
        The number of rows in each bin.
    """

    stated: list[float]
    observed: list[float]
    rows: list[int]

    @classmethod
    def from_outcomes(
        cls, probabilities: Floats, outcomes: Floats, weights: Floats | None = None
    ) -> Self:
        return cls.from_sums(sum_calibration_bins(probabilities, outcomes, weights))

    @classmethod
    def from_sums(cls, sums: Floats) -> Self:
        """`sums` is a result of `sum_calibration_bins`, or the sum of several."""
        counts, weights, stated, observed = sums[:, sums[1] > 0]
        return cls(
            (stated / weights).tolist(), (observed / weights).tolist(), counts.astype(int).tolist()
        )

    @classmethod
    def from_class_probabilities(
        cls, probabilities: Floats, target: Indices, weights: Floats | None = None
    ) -> Self:
        """Use the second of two columns of `probabilities`, or else each row's largest."""
        return cls.from_outcomes(*select_outcomes(probabilities, target), weights)

    @property
    def expected_calibration_error(self) -> float:
        """The expected calibration error: the mean over rows of |stated − observed|."""
        return float(np.average(abs(np.subtract(self.stated, self.observed)), weights=self.rows))

    def __repr__(self) -> str:
        bins = zip(self.stated, self.observed, self.rows, strict=True)
        lines = [f"{stated:8.1%}{observed:11.1%}{rows:11,}" for stated, observed, rows in bins]
        return "\n".join(["  stated   observed       rows", *lines, self._describe_error()])

    def _build_document(self) -> Document:
        columns: dict[str, Any] = {
            "probability": self.stated,
            "observed": self.observed,
            "rows": self.rows,
        }
        return Document("Calibration", [format_table(columns, 0)], [self._describe_error()])

    def _describe_error(self) -> str:
        error = 100 * self.expected_calibration_error
        return f"Expected calibration error: {error:.1f} percentage points."


def select_outcomes(
    probabilities: Floats, target: Indices, positive_index: int = 1
) -> tuple[Floats, Floats]:
    """Return the (rows,) probability of the positive or most probable class, and its outcome."""
    if probabilities.shape[1] == 2:
        return probabilities[:, positive_index], 1.0 * (target == positive_index)
    return probabilities.max(axis=1), 1.0 * (probabilities.argmax(axis=1) == target)


def sum_calibration_bins(probabilities: Floats, outcomes: Floats, weights: Floats | None) -> Floats:
    """Return (4, bins): the rows, the weight, and the weighted probabilities and outcomes."""
    bin_count = CALIBRATION_BIN_COUNT
    bins = np.minimum((probabilities * bin_count).astype(int), bin_count - 1)
    weights = np.ones(len(bins)) if weights is None else weights
    terms = None, weights, weights * probabilities, weights * outcomes
    return np.array([np.bincount(bins, term, bin_count) for term in terms])
