"""The report as one self-contained HTML page."""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from foldwise.report import drivers, explain, wording
from foldwise.report.figures import render_figures
from foldwise.report.headline import Headline
from foldwise.report.results import Figures, StudyResult, TestResult

TEMPLATES = Environment(
    loader=PackageLoader("foldwise.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals.update(wording=wording, explain=explain, drivers=drivers)


def render_page(
    results: Sequence[StudyResult],
    test_results: Sequence[TestResult] = (),
    figures: Figures | None = None,
) -> str:
    """Return the HTML of the last of a study's `results`. `figures` are drawn if not given."""
    tests_by_model = {test_result.model: test_result for test_result in test_results}
    test_result = tests_by_model.get(results[-1].model)
    return TEMPLATES.get_template("page.html").render(
        result=results[-1],
        figures=figures or render_figures(results[-1]),
        earlier_results=results[:-1],
        tests_by_model=tests_by_model,
        test_result=test_result,
        headline=Headline.from_results(results[-1], test_result),
        out_of_fold=Headline.from_results(results[-1], None),
    )
