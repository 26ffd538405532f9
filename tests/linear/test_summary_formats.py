"""A summary as CSV, Markdown and LaTeX, in which users' text stays text."""

import html
import io
import re

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from numpy.testing import assert_allclose

import foldwise as fw
from tests.linear.glm_peers import generate_rows

NAMES = [r"\input{x} 5% & $a_b$ #1 ~^", "[a](http://b) *c* _d_ `e` <i>|&amp;", "=1+1", "-x--y"]


def build_summary(names, model=None, transform=np.asarray):
    x, y, _ = generate_rows("poisson")
    frame = pd.DataFrame(dict(zip(names, [*x.T, np.resize(list("abc"), len(y))], strict=True)))
    return (model or fw.LinearRegressor(0, family="poisson")).fit(frame, transform(y)).summary()


@pytest.mark.parametrize(
    ("model", "transform"),
    [
        (None, np.asarray),
        (fw.LinearRegressor(0), lambda y: np.c_[y, y**2]),
        (fw.LinearClassifier(0), lambda y: np.minimum(y, 2)),
    ],
)
def test_csv_has_the_frame_and_the_term_tests(model, transform):
    summary = build_summary(["a", "b,c", 'd"', "site"], model, transform)
    table, frame = pd.read_csv(io.StringIO(summary.to_csv())), summary.to_frame()
    pd.testing.assert_frame_equal(table[frame.columns], frame, rtol=1e-14)
    rows, test = table[table["term"] == "site[b]"], summary.term_tests["site"]
    assert set(rows["whole_term"]) == {"site"}
    assert_allclose(rows["term_p_value"], test.p_value)
    assert f"{np.max(test.p_value):.4g}" in summary.to_text()


def test_a_spreadsheet_runs_no_formula():
    with pytest.warns(fw.FoldwiseWarning, match="apostrophe"):
        table = pd.read_csv(io.StringIO(build_summary(NAMES).to_csv()))
    assert table["term"].tolist()[1:5] == [*NAMES[:2], "'=1+1", "'-x--y[b]"]
    assert table["whole_term"].tolist()[3:5] == ["'=1+1", "'-x--y"]


def test_markdown_renders_the_names_as_they_are():
    summary = build_summary(NAMES)
    page = MarkdownIt("commonmark").enable("table").render(summary.to_markdown())
    first_cells = re.findall(r"<tr>\n<td>(.*)</td>", page)
    assert list(map(html.unescape, first_cells)) == [*summary.terms, NAMES[3]]
    assert not re.search("<(a|i|em|code)[ >]", page)


def test_latex_escapes_the_names():
    latex = build_summary(NAMES).to_latex()
    rows = [list(map(str.strip, line.split(" & "))) for line in latex.splitlines() if " & " in line]
    assert [row[0] for row in rows[2:6]] == [
        r"\textbackslash{}input\{x\} 5\% \& \$a\_b\$ \#1 \textasciitilde{}\textasciicircum{}",
        r"{}[a](http://b) *c* \_d\_ \`{}e\`{} \textless{}i\textgreater{}\textbar{}\&amp;",
        "=1+1",
        "-x-{}-y[b]",
    ]
    assert re.fullmatch(r"\$[\d.]+\\times10\^\{-\d+\}\$", rows[1][4])
    assert latex.isascii()
