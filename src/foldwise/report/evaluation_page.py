"""An evaluation on new rows as one self-contained HTML page."""

from typing import TYPE_CHECKING

from foldwise.formatting import quote_text
from foldwise.report import chart_builders, figures
from foldwise.report.page import TEMPLATES
from foldwise.report.wording import format_number

if TYPE_CHECKING:
    from foldwise.report.evaluation import Evaluation


def render_evaluation(result: "Evaluation", source: str) -> str:
    rendered = [
        {"title": spec.title, "reading": spec.caption, "source": figures.render_svg(spec)}
        for spec in _list_figures(result)
    ]
    template = TEMPLATES.get_template("evaluation.html")
    return template.render(result=result, source=source, figures=rendered)


def _list_figures(result: "Evaluation") -> list[figures.FigureSpec]:
    if calibration := result.calibration:
        event = "the likeliest class" if result.positive is None else quote_text(result.positive)
        caption = (
            f"On the dashed line, the predicted probability of {event} equals its observed "
            f"frequency. {result.describe_calibration()} Larger points have more rows."
        )
        chart = chart_builders.build_calibration_chart(calibration)
        return [figures.FigureSpec("Calibration", caption, chart)]
    if not (residuals := result.residuals):
        return []
    median = format_number(residuals.median_absolute_residual, 3)
    return [
        figures.FigureSpec(
            "True against predicted values",
            f"Points on the line are predicted exactly. The median absolute residual is {median}.",
            chart_builders.build_predictions_chart(residuals),
        ),
        figures.FigureSpec(
            "Residuals",
            "Points above zero were predicted too low. Orange is the mean absolute residual.",
            chart_builders.build_residuals_chart(residuals),
        ),
    ]
