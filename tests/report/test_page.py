import base64
import re
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure

from foldwise import Study
from foldwise.inspection.diagnostics import Residuals
from foldwise.metrics.interval import Interval
from foldwise.report import explain, plots
from foldwise.report.page import render_page
from foldwise.report.results import Diagnostics, Effect, TestResult
from foldwise.store import read_state

SECTION_ORDER = (
    "achieves.*worry.*drives.*Coefficients.*errors.*more rows.*Data set.*comparison.*Repro"
)


def extract_figure_texts(page):
    sources = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    return [set(ElementTree.fromstring(base64.b64decode(svg)).itertext()) for svg in sources]


def test_sections_come_in_order_and_each_figure_has_a_caption(page, full_page):
    for html, figure_count in [(page, 5), (full_page, 8)]:
        headings = " | ".join(re.findall("<h2>(.*?)</h2>", html))
        assert re.search(SECTION_ORDER, headings)
        assert html.count("<img") == len(re.findall(r"<figcaption>\w", html)) == figure_count


def test_the_page_states_the_results(page, full_page):
    for text in ("50% below the baseline", "It diverged", "×1.00 to ×4.00", "collinear with $x^$"):
        assert text in page
    for text in (
        "12.3%",
        "0.200% to 24.4%",
        "It cut log loss.",
        "25% of the error",
        "Earlier fits",
    ):
        assert text in full_page


def test_the_page_opens_with_out_of_fold_figures_and_then_with_those_of_the_test(result, page):
    performance = result.diagnostics.performance
    for text in (
        "500 out-of-fold predictions",
        f"{performance.metrics['recall']:.1%}",
        "+25%",
        "77 rows",
    ):
        assert text in page
    tested = replace(performance, metrics=performance.metrics | {"recall": 0.987})
    metrics = {"error_rate": Interval(0.123, 0.1, 0.2, "m")}
    test_result = TestResult("abc", "mlp", 125, 1, metrics, [], performance=tested)
    opening = render_page([result], [test_result]).partition("<h2>What to worry")[0]
    for text in ("the test set of 125 rows", "98.7%", "87.7%", "80.0% to 90.0%"):
        assert text in opening
    assert "out-of-fold" not in opening


@pytest.mark.parametrize("name", ["in-memory", "streamed"])
def test_a_format_1_study_shows_all_its_stored_figures(name, tmp_path):
    copy = shutil.copytree(Path(__file__).parents[1] / "store/formats/1" / name, tmp_path / name)
    stored = read_state(copy / "pictures.safetensors", content="pictures")
    page = Study.open(copy).report()
    assert page.count("<img") == sum(map(len, stored.values())) > 0


def test_levels_and_columns_can_be_plotted(result):
    plots.plot_partial_dependence(
        ax := Figure().add_subplot(), result.diagnostics.partial_dependence[1]
    )
    assert [bar.get_width() for bar in ax.patches] == [0.1, 0.2, 0.3, 0.4]
    plots.plot_importance(ax := Figure().add_subplot(), result.diagnostics.importance)
    assert [bar.get_width() for bar in ax.patches] == [0.1] * 4


def test_user_text_is_escaped(page, full_page):
    assert "<script" not in page + full_page
    dependence, confusion, *_ = extract_figure_texts(full_page)
    assert {"$x^$", "probability of $x^$"} <= dependence
    assert {"<script>", "$x^$"} <= confusion


def test_test_metrics_appear_only_for_the_model_that_was_tested(result, page, full_page):
    test_result = TestResult(
        "abc", "mlp", 125, 1, {"error_rate": Interval(0.123, 0.1, 0.2, "m", True)}, []
    )
    assert "not been tested" in page
    assert "not been tested" not in full_page
    later = render_page([result, replace(result, model="def")], [test_result])
    assert "not been tested" in later
    assert "12.3%" not in later


@pytest.mark.parametrize(
    ("split", "expected", "unexpected"),
    [
        ({"sealed_rows": 0}, "There is no test set", "foldwise test"),
        ({"group": "clinic"}, "clinic&#34; together", "are independent"),
        ({"time": "day"}, "an earlier &#34;day", "split into"),
    ],
)
def test_the_page_describes_the_split_that_was_made(result, split, expected, unexpected):
    page = render_page([replace(result, reading=replace(result.reading, **split))])
    assert expected in page
    assert unexpected not in page


@pytest.mark.parametrize(
    ("training", "answer"), [(0.399, "Hardly"), (0.38, "A little"), (0.3, "Probably")]
)
def test_the_gap_to_the_training_loss_says_whether_more_rows_would_help(result, training, answer):
    diagnostics = Diagnostics(training_risk=training)
    assert explain.assess_sample_size(replace(result, diagnostics=diagnostics)).startswith(answer)


@pytest.mark.parametrize(
    ("effect", "contrast", "change"),
    [
        (Effect("income", None, np.log(2) / 1e4, 13_000, "yes"), "for each 10,000 more", "×2.00"),
        (Effect("share", None, -1234, 0.02, None), "for each 0.01 more", "−12.3"),
        (Effect("plan[gold]", "basic", 20, 0.02, None), "instead of basic", "+20.0"),
        (Effect("retired", "0", 900, 0.3, "yes"), "1 instead of 0", "over ×10,000"),
    ],
)
def test_an_effect_is_that_of_a_round_increment(effect, contrast, change):
    assert explain.describe_contrast(effect) == contrast
    assert explain.format_effect(effect, effect.coefficient) == change


def test_a_regression_of_many_rows_stays_small(result):
    predictions, noise = np.random.default_rng(0).normal(size=(2, 100_000))
    regression = replace(
        result,
        reading=replace(result.reading, task="regression", target="$x^$", classes=[]),
        ladder=replace(result.ladder, loss="rmse"),
        effects=[Effect("rooms", None, -1234.0, 2.0, None)],
        diagnostics=Diagnostics(Residuals.from_predictions(predictions, predictions + noise)),
    )
    page = render_page([regression])
    assert "−1,234" in page
    assert len(page) < 300_000


def test_a_plot_draws_on_the_callers_axes():
    ax = Figure().add_subplot()
    plots.plot_effects(ax, [Effect("a", None, 2, 3, None), Effect("b", None, -1, 4, None)], "y")
    assert [bar.get_width() for bar in ax.patches] == [6, -4]
