"""--positive, --cost, the Hoeffding bound, refit and the diagnostics that take more fits."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import foldwise
from foldwise import Study

pytestmark = pytest.mark.usefixtures("skip_plots")


def fit_study(frame, out=None, **options):
    options = {"target": "leaves", "models": "linear", "drop": "spend", **options}
    return Study(frame, **options, out=out).fit()


@pytest.mark.parametrize("positive", ["yes", "no"])
def test_a_cost_sets_the_threshold_that_the_test_scores(customers, positive):
    study = fit_study(customers, positive=positive.upper(), cost=4)
    test_rows, model = customers[study.sealed_rows], study.model
    is_predicted = model.predict_proba(test_rows)[:, list(model.classes_).index(positive)] > 0.2
    assert (model.predict(test_rows) == positive).tolist() == is_predicted.tolist()
    is_positive, test_metrics = (test_rows["leaves"] == positive).to_numpy(), study.test().metrics
    assert test_metrics["recall"].estimate == pytest.approx(
        metrics.recall_score(is_positive, is_predicted)
    )
    assert test_metrics["cost"].estimate == pytest.approx(
        np.mean(4 * (is_positive > is_predicted) + (is_predicted > is_positive))
    )
    assert test_metrics["error_rate"].estimate == pytest.approx(
        np.mean(is_positive != is_predicted)
    )
    assert f'"{positive}" is predicted when its probability is above 20%' in str(study.reading)


def test_the_positive_class_flips_the_report_and_not_the_model(customers, tmp_path):
    study = fit_study(customers, out=tmp_path)
    default, first_test = study.result, study.test()
    study = fit_study(customers, out=tmp_path, positive="no")
    flipped, second_test = study.result, study.test()
    assert (second_test.looks, second_test.metrics) == (1, first_test.metrics)
    assert study.model.metadata_.positive_index == 0
    assert flipped.effects[0].target_class == "no"
    assert flipped.effects[0].coefficient == -default.effects[0].coefficient < 0
    assert (
        flipped.diagnostics.confusion.counts
        == np.flip(default.diagnostics.confusion.counts).tolist()
    )
    assert flipped.diagnostics.roc.area == pytest.approx(default.diagnostics.roc.area)


def test_hoeffding_bound_is_wider_and_counts_evaluations(customers, tmp_path):
    for evaluation_count, alpha in enumerate([0.1, 0.2], 1):
        result = fit_study(customers, tmp_path, alpha=alpha).test()
        rate, bound = result.metrics["error_rate"], result.hoeffding
        assert bound.high - rate.estimate == pytest.approx(
            np.sqrt(np.log(40 * evaluation_count) / 120)
        )
        assert (rate.high < bound.high, bound.exact) == (True, evaluation_count == 1)
        assert "Hoeffding" in str(result)


def test_refit_uses_every_row_and_never_changes_the_test(customers, tmp_path):
    study = fit_study(customers, tmp_path, cost=3, positive="no")
    expected = fit_study(customers, cost=3, positive="no").test()
    final_model = Study.open(tmp_path).refit()
    expected_model = foldwise.LinearClassifier(study.model.alpha_)
    expected_model.fit(customers[["age", "plan"]], customers["leaves"])
    np.testing.assert_allclose(Study.open(tmp_path).for_use.coef_, expected_model.coef_)
    assert final_model.threshold_ == study.model.threshold_ == 0.75
    assert study.test() == expected
    second_study = fit_study(customers, tmp_path, alpha=5)
    np.testing.assert_array_equal(Study.open(tmp_path).for_use.coef_, second_study.model.coef_)


def test_a_refitted_network_keeps_its_epochs_and_intervals(customers):
    study = fit_study(customers, target="spend", drop=(), models="mlp", trees=False)
    final_model = study.refit()
    assert final_model.epochs_ == study.model.epochs_
    low, high = final_model.predict_interval(customers)
    assert (
        np.mean((low <= customers["spend"].to_numpy()) & (customers["spend"].to_numpy() <= high))
        > 0.9
    )


def test_trees_are_shown_to_be_better_and_still_not_chosen(customers):
    frame = customers.with_columns(y=pl.col("spend") + 200 * (pl.col("age") // 10 % 2))
    comparison = fit_study(frame, target="y", trees=True, folds=3).result.ladder
    assert comparison.chosen == "linear"
    assert comparison.reference.risk.high < comparison["linear"].risk.low
    assert "Boosted trees do clearly better" in str(comparison)


def test_diagnose_adds_to_the_same_fit(customers, tmp_path):
    study = fit_study(
        customers, tmp_path, target="spend", drop=(), models="linear,polynomial", folds=3
    )
    (curve,) = study.result.diagnostics.curves
    # The curve is the best variant's, and the candidate's loss allows for selecting that.
    assert 1 - 1e-9 < study.result.ladder["linear"].risk.estimate / min(curve.validation) < 1.01
    diagnostics = study.diagnose()
    assert Study.open(tmp_path).result.diagnostics == diagnostics
    assert [curve.setting for curve in diagnostics.curves if curve.training] == ["alpha", "degree"]
    assert diagnostics.importance.columns == ["age", "plan", "leaves"]
    assert diagnostics.bias_variance.error == pytest.approx(25, rel=0.35)
    assert "Earlier fits" not in study.report()
