"""Thresholds from out-of-fold predictions, against scikit-learn's precision-recall curve."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import precision_recall_curve, precision_score, recall_score
from typer.testing import CliRunner

import foldwise as fw
from foldwise.cli.commands import app
from foldwise.inspection.thresholds import ThresholdCurve

pytestmark = pytest.mark.usefixtures("skip_plots")


@given(seed=st.integers(0, 1000), goal=st.floats(0.05, 0.7))
def test_each_goal_is_met_by_the_best_threshold(seed, goal):
    random = np.random.default_rng(seed)
    scores, weights = (2 * random.normal(size=100)).round(1), random.uniform(0.5, 2, 100)
    target = (random.logistic(size=100) < scores).astype(int)
    curve = ThresholdCurve.from_scores(scores, target, weights)
    precisions, recalls, _ = precision_recall_curve(target, scores, sample_weight=weights)

    point = curve.measure(curve.find_recall_threshold(goal), 3)
    flags = expit(scores) > point.threshold
    assert point.recall == pytest.approx(recalls[recalls >= goal].min())
    assert point.recall == pytest.approx(recall_score(target, flags, sample_weight=weights))
    assert point.precision == pytest.approx(precision_score(target, flags, sample_weight=weights))
    assert point.lift == pytest.approx(point.precision / np.average(target, weights=weights))
    costs = np.where(target, 3 * ~flags, flags)
    assert point.cost == pytest.approx(np.average(costs, weights=weights))

    point = curve.measure(curve.find_precision_threshold(goal), 1)
    assert point.recall == pytest.approx(recalls[precisions >= goal].max())

    fractions = np.array([np.average(scores >= s, weights=weights) for s in [*scores, np.inf]])
    point = curve.measure(curve.find_top_threshold(goal), 1)
    assert point.flagged == pytest.approx(fractions[fractions <= goal].max())


@pytest.mark.parametrize("positive", ["yes", "no"])
def test_a_threshold_reaches_the_model_its_refit_and_the_test(customers, tmp_path, positive):
    study = fw.Study(customers, "leaves", models="linear", positive=positive, out=tmp_path).fit()
    coefficients, first_test = study.model.coef_, study.test()
    study.refit()
    result = CliRunner().invoke(app, ["threshold", str(tmp_path), "--recall", "0.95", "--json"])
    table = json.loads(result.stdout)
    assert 0.95 <= table["current"]["recall"] < 0.96
    saved = fw.Study.open(tmp_path)
    for model in (saved.model, saved.for_use):
        probabilities = model.predict_proba(customers)[:, int(positive == "yes")]
        assert (
            (model.predict(customers) == positive) == (probabilities > table["threshold"])
        ).all()
    assert (saved.model.coef_ == coefficients).all() and (saved.for_use.coef_ != coefficients).all()
    second_test = saved.test()
    assert (first_test.looks, second_test.looks) == (1, 2)
    assert {"recall", "precision", "cost"} - second_test.metrics.keys() == {"cost"}
    assert "to find 95% of them" in saved.report()
    majority_fraction = np.mean(
        customers["leaves"].to_numpy()[study.sealed_rows] == customers["leaves"].mode()[0]
    )
    assert f"Majority class: {majority_fraction:.1%}" in saved.report()
    counts = saved.result.diagnostics.confusion.counts
    assert counts[1][1] / sum(counts[1]) == pytest.approx(table["current"]["recall"], abs=0.01)


def test_listing_changes_nothing_and_a_cost_equals_that_of_fit(customers, tmp_path, read_files):
    study = fw.Study(customers, "leaves", models="linear", out=tmp_path).fit()
    files = read_files(tmp_path)
    assert "0.500" in next(line for line in str(study.threshold()).split("\n") if "current" in line)
    assert read_files(tmp_path) == files
    study.threshold(cost=4)
    expected = fw.Study(customers, "leaves", models="linear", cost=4).fit().result
    assert (study.result.model, study.result.diagnostics) == (expected.model, expected.diagnostics)


@pytest.mark.parametrize(
    ("target", "goals", "message"),
    [
        ("spend", {}, "two classes, but this study's target has none"),
        ("leaves", {"recall": 80}, "--recall is a fraction, such as 0.8"),
        ("leaves", {"recall": 0.8, "top": 0.1}, "only one of --recall and --top"),
        ("leaves", {"cost": 0}, "cost must be from"),
    ],
)
def test_invalid_goals_are_named(customers, target, goals, message):
    with pytest.raises(fw.FoldwiseError, match=message):
        fw.Study(customers, target, models="linear").fit().threshold(**goals)
