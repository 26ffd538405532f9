import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldwise.metrics.interval import Interval
from foldwise.report.results import CandidateResult, ModelComparison
from foldwise.report.wording import (
    describe_selection,
    escape_control_characters,
    format_number,
    list_caveats,
)


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "0"), (0.41462, "0.4146"), (115545.2, "115,545"), (3e-9, "3.000e-09"), (math.inf, "∞")],
)
def test_numbers_have_an_exponent_only_at_extremes(value, text):
    assert format_number(value) == text


@given(st.floats(-1e30, 1e30, allow_subnormal=False))
def test_numbers_keep_four_digits(value):
    assert float(format_number(value).replace(",", "")) == pytest.approx(value, rel=5e-4, abs=0)


def test_control_characters_are_escaped():
    assert escape_control_characters("é\x1b[2J\r") == "é\\x1b[2J\\r"


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ("baseline", "no model did clearly better"),
        (
            "linear",
            "40% below the baseline's, and less than one standard error above that of the neural",
        ),
        ("mlp", "is the lowest, 50% below"),
    ],
)
def test_the_verdict_gives_the_reason(chosen, expected):
    losses = {"baseline": 10, "linear": 6, "mlp": 5}
    candidates = [
        CandidateResult(name, "", *[Interval(m, m, m, "")] * 2) for name, m in losses.items()
    ]
    assert expected in describe_selection(
        ModelComparison("rmse", 5, candidates, {}, chosen, best="mlp")
    )


@pytest.mark.parametrize(("lower_limit", "is_flagged"), [(-0.1, True), (0.1, False)])
def test_an_insignificant_improvement_over_the_baseline_is_flagged(lower_limit, is_flagged):
    excess, zero = Interval(1, lower_limit, 2, ""), Interval(0, 0, 0, "")
    candidates = [
        CandidateResult("baseline", "", Interval(9, 8, 10, ""), excess),
        CandidateResult("linear", "", excess, zero),
    ]
    assert (
        bool(list_caveats(ModelComparison("rmse", 5, candidates, {}, "linear", "linear")))
        == is_flagged
    )
