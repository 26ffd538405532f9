"""The result of `evaluate_model` and of `foldwise evaluate`."""

from dataclasses import dataclass, field
from typing import Any

from foldwise.formatting import escape_text, format_count, quote_text
from foldwise.inspection.diagnostics import Calibration, Residuals
from foldwise.inspection.drift.results import Drift
from foldwise.metrics.interval import Interval
from foldwise.metrics.results import BETTER, WORSE, Difference
from foldwise.report.wording import METRIC_LABELS, format_interval, format_metric
from foldwise.table_formats import Document, PrintableTable, TextTable

Metrics = dict[str, Interval]

_SUBGROUP_METRICS = ("error_rate", "auc", "recall", "precision", "mae", "bias", "coverage")
_VERDICTS = {
    WORSE: "The model has got worse",
    BETTER: "The model does better on these rows",
}


@dataclass(frozen=True)
class Subgroup:
    """The metrics of the rows that have one value, or one range of values, of a column.

    Attributes
    ----------
    rows : int
        The number of rows behind the metrics.
    metrics : dict of str to Interval
        By name, each metric with its 95% interval.
    baseline : dict of str to Interval
        The baseline's metrics on the same rows.
    """

    rows: int
    metrics: Metrics
    baseline: Metrics


@dataclass(frozen=True, repr=False)
class Evaluation(PrintableTable):
    """A fitted model's results on new rows. Without their targets, it has only `drift`.

    Attributes
    ----------
    rows : int
        The number of rows behind the metrics or, if there are none, of all rows.
    total_rows : int
        The number of all rows.
    drift : Drift
        The comparison of all rows with the training rows.
    target : str or None
        The name of the target.
    unlabelled_rows : int
        The number of rows whose target is missing.
    loss : str or None
        The metric behind `change`: "log_loss", "rmse" or "deviance".
    metrics : dict of str to Interval
        By name, each metric with its 95% interval.
    baseline : dict of str to Interval
        The baseline's metrics on the same rows.
    reference : dict of str to Interval
        The study's test metrics, or else its cross-validated loss. Empty without a study.
    reference_source : {"test", "cross-validation"} or None
        Which of the two `reference` is.
    change : Difference or None
        The loss on these rows minus that of `reference`. Its verdict allows for the noise of both.
    subgroups : dict of str to dict of str to Subgroup
        By column, and then by value.
    positive : str or None
        Of two classes, the one that recall, precision and `calibration` are about.
    threshold : float or None
        The probability above which `positive` is predicted.
    calibration : Calibration or None
        The calibration of a classifier's probabilities.
    residuals : Residuals or None
        A summary of a regressor's residuals.
    notes : list of str
        What bears on the metrics.
    """

    rows: int
    total_rows: int
    drift: Drift
    target: str | None
    unlabelled_rows: int = 0
    loss: str | None = None
    metrics: Metrics = field(default_factory=dict)
    baseline: Metrics = field(default_factory=dict)
    reference: Metrics = field(default_factory=dict)
    reference_source: str | None = None
    change: Difference | None = None
    subgroups: dict[str, dict[str, Subgroup]] = field(default_factory=dict)
    positive: str | None = None
    threshold: float | None = None
    calibration: Calibration | None = None
    residuals: Residuals | None = None
    notes: list[str] = field(default_factory=list)

    def describe_change(self) -> str | None:
        if not (self.change and self.loss):
            return None
        new, old = (
            format_metric(m[self.loss].estimate, self.loss) for m in (self.metrics, self.reference)
        )
        return (
            f"{_VERDICTS.get(self.change.verdict, 'There is no clear change')}: "
            f"{METRIC_LABELS[self.loss]} is {new} on these rows, and was {old} in the study's "
            f"{self.reference_source} (95% interval of the difference: "
            f"{format_interval(self.change, self.loss)})."
        )

    def describe_threshold(self) -> str | None:
        if self.threshold is None:
            return None
        return (
            f"Recall and precision are of {quote_text(self.positive)}, which is predicted above a "
            f"probability of {100 * self.threshold:.3g}%."
        )

    def describe_calibration(self) -> str | None:
        if self.calibration is None:
            return None
        error = 100 * self.calibration.expected_calibration_error
        return f"The expected calibration error is {error:.1f} percentage points."

    def tabulate_metrics(self) -> TextTable:
        others = {"baseline": self.baseline}
        if self.reference_source:
            others[self.reference_source] = self.reference
        rows = [
            [
                METRIC_LABELS[name],
                _format_estimate(self.metrics, name),
                format_interval(interval, name),
                *(_format_estimate(metrics, name) for metrics in others.values()),
            ]
            for name, interval in self.metrics.items()
        ]
        return TextTable([["metric", "estimate", "95% interval", *others], *rows], 1)

    def tabulate_subgroups(self, column: str) -> TextTable:
        assert self.loss is not None
        loss, names = self.loss, [name for name in _SUBGROUP_METRICS if name in self.metrics]
        header = [escape_text(column), "rows", METRIC_LABELS[loss], "95% interval", "baseline"]
        rows = [
            [
                escape_text(value),
                f"{group.rows:,}",
                _format_estimate(group.metrics, loss),
                format_interval(group.metrics[loss], loss) if loss in group.metrics else "",
                _format_estimate(group.baseline, loss),
                *(_format_estimate(group.metrics, name) for name in names),
            ]
            for value, group in self.subgroups[column].items()
        ]
        return TextTable([[*header, *(METRIC_LABELS[name] for name in names)], *rows], 1)

    def to_html(self, source: str = "new rows") -> str:
        """Render the page that `foldwise evaluate --report` writes.

        Parameters
        ----------
        source : str, default="new rows"
            The name of the rows, for the heading.

        Returns
        -------
        str
            One self-contained HTML page.
        """
        from foldwise.report.evaluation_page import render_evaluation  # Matplotlib is slow

        return render_evaluation(self, source)

    def _build_document(self) -> Document:
        drift = self.drift._build_document()
        if not self.metrics:
            return drift._replace(notes=drift.notes + self.notes)
        tables = [self.tabulate_metrics(), *map(self.tabulate_subgroups, self.subgroups)]
        headings = [
            f"Evaluated the model on {format_count(self.rows, 'new row')}.",
            self.describe_change(),
            drift.heading,
        ]
        notes = [self.describe_threshold(), self.describe_calibration(), *self.notes]
        return Document(
            "\n".join(filter(None, headings)),
            tables + drift.tables,
            [*filter(None, notes), *drift.notes],
        )

    def _build_csv_columns(self) -> dict[str, Any]:
        groups = [("", "", Subgroup(self.rows, self.metrics, self.baseline))]
        groups += [(c, v, g) for c, values in self.subgroups.items() for v, g in values.items()]
        rows = [
            (column, value, group.rows, name, interval.estimate, interval.low, interval.high)
            for column, value, group in groups
            for name, interval in group.metrics.items()
        ]
        names = "column", "value", "rows", "metric", "estimate", "low", "high"
        return {name: [row[index] for row in rows] for index, name in enumerate(names)}


def _format_estimate(metrics: Metrics, name: str) -> str:
    return format_metric(metrics[name].estimate, name) if name in metrics else ""
