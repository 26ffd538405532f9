"""The SVG renderer, and its agreement with Matplotlib on the same chart."""

from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

from foldwise.report.chart import BLUE, Axis, Band, Chart, Line, Points, Rectangle, Rule, Text
from foldwise.report.plot_style import draw_chart
from foldwise.report.scales import Scale
from foldwise.report.svg import WIDTH, render_chart

NUMBERS = st.floats(-1e150, 1e150) | st.sampled_from([np.nan, np.inf, -np.inf])


def find_elements(chart, tag):
    return ElementTree.fromstring(render_chart(chart)).findall(f".//{{*}}{tag}")


@pytest.mark.parametrize(
    ("scale", "limits", "expected"),
    [
        ("linear", (-0.25, 0.25), "−0.2|−0.1|0.0|0.1|0.2"),
        ("linear", (0, 1.6e6), "0|500k|1M|1.5M"),
        ("linear", (1e6, 1e6 + 2.5), "1000000.0|1000000.5|1000001.0|1000001.5|1000002.0|1000002.5"),
        ("linear", (0, 3.1e-9), "0|1e−09|2e−09|3e−09"),
        ("percent", (-0.3, 1.6), "0%|50%|100%"),
        ("log", (0.005, 20), "0.01|0.1|1|10"),
        ("log", (0.004, 0.35), "0.005|0.01|0.02|0.05|0.1|0.2"),
        ("log", (90, 420), "100|200|300|400"),
        ("date", (0, 9000), "1970|1975|1980|1985|1990"),
        ("date", (10, 130), "1970-02|1970-03|1970-04|1970-05"),
        (
            "date",
            (-1.5, 1.2),
            "12-30 12:00|12-31 00:00|12-31 12:00|01-01 00:00|01-01 12:00|01-02 00:00",
        ),
    ],
)
def test_ticks_are_round_and_within_the_limits(scale, limits, expected):
    scale = Scale.from_values(Axis(scale=scale, limits=limits), np.empty(0))
    ticks = next(scale.iter_tick_choices())
    assert "|".join(ticks.values()) == expected
    assert (abs(scale.compute_fractions(list(ticks)) - 0.5) <= 0.5).all()


@pytest.mark.parametrize("scale", ["linear", "log"])
def test_points_have_matplotlibs_relative_positions(scale):
    x, y = np.random.default_rng(0).lognormal(size=(2, 9))
    chart = Chart(Axis(scale=scale), Axis(limits=(9, 0)), [Points(x, y, BLUE)])
    draw_chart(ax := Figure().add_subplot(), chart)
    expected = ax.transData.transform(np.c_[x, y]) * [1, -1]  # y points down in SVG
    actual = np.array(
        [[float(e.get(k)) for k in ("cx", "cy")] for e in find_elements(chart, "circle")]
    )
    np.testing.assert_allclose(
        *((p - p.min(0)) / np.ptp(p, 0) for p in (actual, expected)), atol=3e-3
    )


@settings(max_examples=100)
@given(
    st.lists(st.tuples(NUMBERS, NUMBERS), min_size=1, max_size=3),
    st.sampled_from(["linear", "log"]),
)
def test_any_values_are_drawn_inside_the_image(rows, scale):
    x, y = np.transpose(rows)
    marks = [Line(x, y, BLUE), Points(x, y, BLUE), Band(x, y, -y, BLUE, 1), Rule("y", 0)]
    chart = Chart(Axis(scale=scale), Axis(), [*marks, Rectangle(1, 0, rows[0][0], 1, BLUE)])
    document = render_chart(chart)
    assert "nan" not in document
    assert "inf" not in document
    for circle in find_elements(chart, "circle"):
        assert 0 < float(circle.get("cx")) < WIDTH
        assert 0 < float(circle.get("cy")) < chart.height + 20


@given(st.text(st.characters(), min_size=1))
def test_any_text_stays_text(text):
    axis = Axis(text, ticks={0: text})
    texts = [
        element.text for element in find_elements(Chart(axis, axis, [Text(0, 0, text)]), "text")
    ]
    assert texts == [text if text.isprintable() else texts[0]] * 5
