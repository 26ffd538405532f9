from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logit

from foldwise.inspection.curves import BiasVariance, Importance, RiskCurve
from foldwise.inspection.diagnostics import Calibration, Confusion, Roc
from foldwise.inspection.partial_dependence import PartialDependence
from foldwise.inspection.performance import Performance
from foldwise.metrics.interval import Interval
from foldwise.report.page import render_page
from foldwise.report.results import (
    CandidateResult,
    ColumnSummary,
    DatasetSummary,
    Diagnostics,
    Effect,
    ModelComparison,
    StudyResult,
    TestResult,
)

UNUSUAL_NAMES = ["<script>", "$x^$", "日本\x01", "a_long_name_" * 12]
RANDOM = np.random.default_rng(0)
PROBABILITIES = RANDOM.uniform(size=500)
TARGET = (RANDOM.uniform(size=500) < PROBABILITIES).astype(int)


def make_candidate(name, loss):
    return CandidateResult(
        name, "", Interval(loss, loss - 0.1, loss + 0.1, "m"), Interval(0, 0, 0, "m")
    )


COMPARISON = ModelComparison(
    "log_loss",
    5,
    [make_candidate("baseline", 0.8), make_candidate("linear", 0.6), make_candidate("mlp", 0.4)],
    {"polynomial": "failed: It diverged."},
    chosen="mlp",
    best="mlp",
    reference=make_candidate("trees", 0.5),
)
COLUMNS = [ColumnSummary(name, "number", 0, "input", [name]) for name in UNUSUAL_NAMES]
COLUMNS += [ColumnSummary(f"x{index}", "number", 0, "input", []) for index in range(40)]
COLUMNS.append(ColumnSummary(UNUSUAL_NAMES[0], "category", 0, "target", UNUSUAL_NAMES))
RESULT = StudyResult(
    model="abc",
    reading=DatasetSummary(
        UNUSUAL_NAMES[0],
        UNUSUAL_NAMES[0],
        "classification",
        None,
        UNUSUAL_NAMES[:2],
        500,
        125,
        0,
        COLUMNS,
        UNUSUAL_NAMES,
    ),
    ladder=COMPARISON,
    findings=UNUSUAL_NAMES,
    effects=[
        Effect(name, None, np.log(2), 3.0, UNUSUAL_NAMES[1], 0.0, np.log(4), name)
        for name in UNUSUAL_NAMES
    ],
    diagnostics=Diagnostics(
        confusion=Confusion.from_predictions(
            (PROBABILITIES > 0.5).astype(int), TARGET, UNUSUAL_NAMES[:2]
        ),
        roc=Roc.from_scores(PROBABILITIES, TARGET),
        calibration=Calibration.from_outcomes(PROBABILITIES, TARGET),
        training_risk=0.3,
        performance=Performance.from_classes(
            (PROBABILITIES > 0.5).astype(int), TARGET, np.ones(500), logit(PROBABILITIES)
        ),
        importance=Importance("log_loss", UNUSUAL_NAMES, [Interval(0.1, 0.05, 0.2, "m")] * 4),
        partial_dependence=[
            PartialDependence(
                "$x^$", None, "$x^$", [1, 2], [], [0.2, 0.4], [9, 8], [0, 0.3], [0.3, 1]
            ),
            PartialDependence(
                "<script>", None, "$x^$", [], UNUSUAL_NAMES, [0.1, 0.2, 0.3, 0.4], [77] * 4
            ),
        ],
    ),
    command=UNUSUAL_NAMES[3],
    seed=7,
    versions={"foldwise": "9.9"},
)


@pytest.fixture(scope="session")
def result():
    return RESULT


@pytest.fixture(scope="session")
def page():
    return render_page([RESULT])


@pytest.fixture(scope="session")
def full_page():
    """The page of a diagnosed and tested model, after an earlier fit."""
    losses, interval = ([0.2, 0.3], [0.6, 0.5], [0.5, 0.4], [0.7, 0.6]), Interval(0.1, 0, 0.2, "m")
    diagnostics = replace(
        RESULT.diagnostics,
        curves=[RiskCurve("alpha", "log_loss", [0.1, 1], *losses, chosen=1)],
        learning=RiskCurve("rows", "log_loss", [50, 400], *losses, reading="It cut log_loss."),
        bias_variance=BiasVariance("brier", 0.2, 0.15, 0.05, None, 10),
    )
    metrics = {"error_rate": Interval(0.123, 0.1, 0.2, "m", True), "log_loss": interval}
    test_result = TestResult(
        "def", "mlp", 125, 1, metrics, UNUSUAL_NAMES, Interval(0.123, 0.002, 0.244, "h")
    )
    return render_page(
        [RESULT, replace(RESULT, model="def", diagnostics=diagnostics)], [test_result]
    )
