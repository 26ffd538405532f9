"""The figures of the HTML page: their titles, captions and charts."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from foldwise.formatting import format_count
from foldwise.inspection.curves import RiskCurve
from foldwise.inspection.diagnostics import Calibration, Confusion, Residuals, Roc
from foldwise.inspection.partial_dependence import PartialDependence
from foldwise.report import chart_builders, drivers
from foldwise.report.chart import Chart
from foldwise.report.results import (
    DatasetSummary,
    Diagnostics,
    Figures,
    ModelComparison,
    StudyResult,
)
from foldwise.report.svg import render_chart
from foldwise.report.wording import format_number

# The title and caption of each validation curve, by hyperparameter.
_CURVE_TEXTS = {
    "alpha": ("Penalty of the linear model", "A larger penalty shrinks the coefficients more."),
    "degree": ("Degree of the polynomial", "A higher degree gives a more flexible model."),
    "epochs": (
        "Training of the network",
        "An epoch is one pass over the training set; too many cause overfitting.",
    ),
}


@dataclass(frozen=True)
class FigureSpec:
    title: str
    caption: str
    chart: Chart


def render_figures(result: StudyResult) -> Figures:
    """Return the figures by section. Studies store this dict, so its keys are a file format.

    The page also shows the "effects" and "importance" that a format-1 study has stored.
    """
    sections = {
        "ladder": [_build_comparison_figure(result.ladder)],
        "settings": list(map(_build_validation_curve_figure, result.diagnostics.curves)),
        "dependence": [
            _build_dependence_figure(d, result.reading)
            for d in result.diagnostics.partial_dependence
            if d.grid
        ],
        "errors": list(_build_error_figures(result)),
        "growth": list(_build_sample_size_figures(result.diagnostics)),
    }
    return {
        name: [
            {"title": spec.title, "reading": spec.caption, "source": render_svg(spec)}
            for spec in specs
        ]
        for name, specs in sections.items()
    }


def _build_comparison_figure(comparison: ModelComparison) -> FigureSpec:
    return FigureSpec(
        "Loss of each model",
        "Further left is better. Each bar is a 95% confidence interval of the loss on new rows, "
        "and blue marks the chosen model.",
        chart_builders.build_comparison_chart(comparison),
    )


def _build_validation_curve_figure(curve: RiskCurve) -> FigureSpec:
    title, caption = _CURVE_TEXTS[curve.setting]
    marker = "" if curve.chosen is None else " The dashed line marks the chosen value."
    return _build_curve_figure(title, caption + marker, curve)


def _build_curve_figure(title: str, caption: str, curve: RiskCurve) -> FigureSpec:
    return FigureSpec(title, caption, chart_builders.build_curve_chart(curve))


def _build_dependence_figure(dependence: PartialDependence, dataset: DatasetSummary) -> FigureSpec:
    return FigureSpec(
        drivers.format_title(dependence),
        f"{drivers.describe_curve(dependence, dataset)} The histogram shows the training rows.",
        chart_builders.build_dependence_chart(dependence),
    )


def _build_sample_size_figures(diagnostics: Diagnostics) -> Iterator[FigureSpec]:
    if diagnostics.learning:
        yield _build_curve_figure(
            "Learning curve",
            "If the validation loss (blue) is still falling at the right, more rows would lower it "
            "further, towards the training loss (orange).",
            diagnostics.learning,
        )
    if decomposition := diagnostics.bias_variance:
        yield FigureSpec(
            "Bias-variance decomposition",
            f"{decomposition.variance / (decomposition.error or 1):.0%} of the error is variance "
            "between training sets, which more rows reduce. The rest is bias, which needs better "
            "features or another model, or noise.",
            chart_builders.build_bias_variance_chart(decomposition),
        )


def _build_error_figures(result: StudyResult) -> Iterator[FigureSpec]:
    diagnostics, classes = result.diagnostics, result.reading.classes
    if diagnostics.residuals:
        yield from _build_residual_figures(diagnostics.residuals)
    if diagnostics.confusion:
        yield _build_confusion_figure(diagnostics.confusion, len(classes))
    if diagnostics.roc:
        yield _build_roc_figure(diagnostics.roc, classes)
    if diagnostics.calibration:
        yield _build_calibration_figure(diagnostics.calibration, classes)


def _build_residual_figures(residuals: Residuals) -> Iterator[FigureSpec]:
    yield FigureSpec(
        "Actual against predicted values",
        "Points on the line are predicted exactly. The median absolute residual is "
        f"{format_number(residuals.median_absolute_residual, 3)}, and the 90th percentile is "
        f"{format_number(residuals.upper_decile_absolute_residual, 3)}.",
        chart_builders.build_predictions_chart(residuals),
    )
    low, *_, high = (format_number(mean, 3) for mean in residuals.quintile_absolute_residuals)
    yield FigureSpec(
        "Residuals",
        f"Points above zero were predicted too low. The mean absolute residual (orange) is {low} "
        f"in the lowest quintile of predictions and {high} in the highest.",
        chart_builders.build_residuals_chart(residuals),
    )


def _build_confusion_figure(confusion: Confusion, class_count: int) -> FigureSpec:
    size = len(confusion.classes)
    caption = f"The diagonal holds the correct predictions: {confusion.accuracy:.1%} of all rows."
    errors = np.array(confusion.counts) * ~np.eye(size, dtype=bool)
    if errors.any():
        actual, predicted = (confusion.classes[i] for i in divmod(errors.argmax(), size))
        rows = format_count(int(errors.max()), "row")
        caption += (
            f' The most frequent error shown is "{actual}" predicted as "{predicted}" ({rows}).'
        )
    title = "Confusion matrix"
    if size < class_count:
        title += f" of the {size} most misclassified of {class_count:,} classes"
    return FigureSpec(title, caption, chart_builders.build_confusion_chart(confusion))


def _build_roc_figure(roc: Roc, classes: list[str]) -> FigureSpec:
    return FigureSpec(
        "ROC curve",
        f'Nearer the top left is better. The model ranks a "{classes[1]}" row above a '
        f'"{classes[0]}" row {roc.area:.0%} of the time (the AUC); a random ranking (dashed) '
        "gives 50%.",
        chart_builders.build_roc_chart(roc),
    )


def _build_calibration_figure(calibration: Calibration, classes: list[str]) -> FigureSpec:
    event = f'"{classes[1]}"' if len(classes) == 2 else "the predicted class"
    return FigureSpec(
        "Calibration",
        f"On the dashed line, the predicted probability of {event} equals its observed frequency. "
        f"The expected calibration error is {100 * calibration.expected_calibration_error:.1f} "
        "percentage points. Larger points have more rows.",
        chart_builders.build_calibration_chart(calibration),
    )


def render_svg(spec: FigureSpec) -> str:
    """Return a data URI."""
    return (
        "data:image/svg+xml;base64," + base64.b64encode(render_chart(spec.chart).encode()).decode()
    )
