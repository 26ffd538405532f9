"""The opening of the HTML page: the chosen model against the baseline, in everyday units."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from foldwise.formatting import format_count, quote_text
from foldwise.inspection.performance import Performance
from foldwise.metrics.definitions import METRICS
from foldwise.metrics.interval import Interval
from foldwise.report.results import DatasetSummary, StudyResult, TestResult
from foldwise.report.wording import format_number, format_percentage

# By metric: its title, what its baseline is, and its definition.
_CARD_TEXTS = {
    "r2": ("R²", "Baseline", "The share of the variance of {target} that is explained."),
    "mae": ("Typical error", "Baseline", "The mean absolute error, in the units of {target}."),
    "percentage_error": (
        "Percentage error",
        "Baseline",
        "Half of the predictions are closer than this to the actual value.",
    ),
    "deviance_explained": (
        "Deviance explained",
        "",
        "The share of the baseline's deviance that the model removes.",
    ),
    "actual_to_predicted": (
        "Actual / predicted",
        "",
        "The ratio of the totals. Above 100%, predictions are too low.",
    ),
    "accuracy": (
        "Accuracy",
        "Majority class",
        "The share of rows whose class is predicted correctly.",
    ),
    "balanced_accuracy": (
        "Balanced accuracy",
        "Majority class",
        "The mean of each class's recall, so rare classes count equally.",
    ),
    "precision": (
        "Precision",
        "At random",
        "The share of rows predicted {positive} that are {positive}.",
    ),
    "recall": (
        "Recall",
        "At random",
        "The share of {positive} rows that are predicted {positive}.",
    ),
    "lift": (
        "Lift",
        "At random",
        "How much more frequent {positive} is in the highest-ranked {top} of rows.",
    ),
}
_COUNT_FAMILIES = ("poisson", "negative_binomial", "tweedie")


class Card(NamedTuple):
    title: str
    value: str
    interval: str  # this and `baseline` may be empty
    baseline: str
    definition: str


@dataclass(frozen=True)
class Headline:
    dataset: DatasetSummary
    performance: Performance
    intervals: dict[str, Interval]
    is_test: bool
    is_baseline: bool

    @classmethod
    def from_results(cls, result: StudyResult, test: TestResult | None) -> Self | None:
        """Return None for the results of format 1, which have no `performance`."""
        if not (performance := test.performance if test else result.diagnostics.performance):
            return None
        intervals = {}
        if test:  # whose metrics are of all test rows, even if `performance` is of a sample
            intervals = _convert_metrics(test.metrics)
            metrics = performance.metrics | {name: i.estimate for name, i in intervals.items()}
            if "deviance" in test.metrics and (null := test.baseline["deviance"].estimate):
                metrics["deviance_explained"] = 1 - test.metrics["deviance"].estimate / null
            # Under a cost, the test's baseline follows the threshold and not the majority class.
            skipped = ["precision", "recall", *["accuracy"] * (result.reading.cost is not None)]
            baselines = performance.baseline | {
                name: i.estimate
                for name, i in _convert_metrics(test.baseline).items()
                if name not in skipped
            }
            performance = replace(performance, metrics=metrics, baseline=baselines)
        return cls(
            result.reading, performance, intervals, bool(test), result.ladder.chosen == "baseline"
        )

    @property
    def has_bins(self) -> bool:
        """The baseline's predictions differ only between folds, which ranks nothing."""
        return len(self.performance.bins) > 1 and not self.is_baseline

    def describe_source(self) -> str:
        if self.is_test:
            return f"the test set of {format_count(self.dataset.sealed_rows, 'row')}"
        return format_count(self.performance.rows, "out-of-fold prediction")

    def describe_result(self) -> str:
        """Return one or two sentences for a reader who reads nothing else."""
        dataset, bins = self.dataset, self.performance.bins
        if self.is_baseline:
            return "No model did clearly better than the baseline, which ignores every column."
        model, baseline = (
            {name: _format_value(name, value) for name, value in values.items()}
            for values in (self.performance.metrics, self.performance.baseline)
        )
        if "recall" in model and self.has_bins:
            positive = quote_text(dataset.classes[1])
            ranking = (
                f"Of the {bins[-1].fraction:.0%} of rows that the model ranks highest, "
                f"{format_percentage(bins[-1].actual)} are {positive}, against "
                f"{baseline['precision']} of all rows."
            )
            if "precision" not in model:
                return f"{ranking} No row's probability is above the threshold."
            return (
                f"{ranking} At its threshold it finds {model['recall']} of the {positive} rows, "
                f"and {model['precision']} of the rows that it flags are {positive}."
            )
        if dataset.classes:
            return (
                f"The model predicts the correct class for {model['accuracy']} of the rows. Always "
                f"predicting the majority class is correct for {baseline['accuracy']}."
            )
        target = quote_text(dataset.target)
        errors = (
            f"Its predictions are off by {model['mae']} on average, against {baseline['mae']} for "
            "a baseline that ignores every column."
        )
        if not (self._is_count and "deviance_explained" in model):
            explained = self.performance.metrics.get("r2", 0)
            share = (
                f"{explained:.0%}"
                if 0 < explained < 0.99
                else "none"
                if explained <= 0
                else "over 99%"
            )
            return f"The model explains {share} of the variance of {target}. {errors}"
        explained_deviance = (
            f"The model explains {model['deviance_explained']} of the deviance of {target}."
        )
        if not self.has_bins:
            return f"{explained_deviance} {errors}"
        mean = f"rate per unit of {quote_text(dataset.exposure)}" if dataset.exposure else "mean"
        return (
            f"{explained_deviance} The actual {mean} is {format_number(bins[-1].actual, 3)} in the "
            f"{bins[-1].fraction:.0%} that it ranks highest, and "
            f"{format_number(bins[0].actual, 3)} in the {bins[0].fraction:.0%} that it ranks "
            "lowest."
        )

    def list_caveats(self) -> list[str]:
        """Return what a reader could miss in the cards."""
        metrics, baseline = self.performance.metrics, self.performance.baseline
        if self.is_baseline or "r2" not in metrics or metrics["r2"] >= baseline.get("r2", 0):
            return []
        cause = ", although its typical error is smaller: a few predictions are far off"
        return [
            f"On {self.describe_source()}, the model's R² is below the baseline's"
            f"{cause * (metrics['mae'] < baseline['mae'])}."
        ]

    def list_cards(self) -> list[Card]:
        dataset, metrics, bins = self.dataset, self.performance.metrics, self.performance.bins
        names = ["r2", "mae", "percentage_error", "deviance_explained"]
        if self._is_count:
            names = ["deviance_explained", "actual_to_predicted", "mae", "r2"]
        elif len(dataset.classes) == 2 and "recall" in metrics and not self.is_baseline:
            names = ["precision", "recall", "lift", "accuracy"]
        elif dataset.classes:
            names = ["accuracy", "balanced_accuracy"]
        words = {
            "target": quote_text(dataset.target),
            "positive": quote_text(dataset.classes[-1]) if dataset.classes else "",
            "top": f"{bins[-1].fraction:.0%}" if bins else "",
        }
        cards = []
        for name in filter(metrics.__contains__, names):
            title, baseline_title, definition = _CARD_TEXTS[name]
            interval, baseline = self.intervals.get(name), self.performance.baseline.get(name)
            limits = [interval.low, interval.high] if interval else []
            cards.append(
                Card(
                    title,
                    _format_value(name, metrics[name]),
                    " to ".join(_format_value(name, limit) for limit in limits),
                    f"{baseline_title}: {_format_value(name, baseline)}"
                    if baseline_title and baseline is not None
                    else "",
                    definition.format(**words),
                )
            )
        return cards

    @property
    def _is_count(self) -> bool:
        return self.dataset.family in _COUNT_FAMILIES


def _convert_metrics(metrics: dict[str, Interval]) -> dict[str, Interval]:
    """Return the test metrics under the names of `Performance`."""
    converted: dict[str, Interval] = {
        name: metrics[name] for name in ("r2", "mae", "precision", "recall") if name in metrics
    }
    if "error_rate" in metrics:
        converted["accuracy"] = METRICS["r2"].transform_interval(metrics["error_rate"])  # 1 − x
    return converted


def _format_value(name: str, value: float) -> str:
    if name == "mae":
        return format_number(value, 3)
    if name == "r2":
        return f"{value:z.{3 if 0.95 < value < 1 else 2}f}".replace("-", "−")
    return f"{value:.1f}×" if name == "lift" else format_percentage(value)
