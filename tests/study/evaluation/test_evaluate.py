"""What `test` reports beside the losses."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from foldwise import Study

pytestmark = pytest.mark.usefixtures("skip_plots")


def fit_and_split(table, target):
    study = Study(table, target, models="linear").fit()
    is_test = np.isin(np.arange(len(table)), study.sealed_rows)
    return study, table.filter(~is_test), table.filter(is_test)


def test_regression_reports_r2_bias_coverage_and_the_baseline(customers):
    study, training, test = fit_and_split(customers, "spend")
    result, y = study.test(), test["spend"].to_numpy()
    constant = np.full(len(y), training["spend"].mean())
    for figures, predicted in (
        (result.metrics, study.model.predict(test)),
        (result.baseline, constant),
    ):
        assert figures["rmse"].estimate == pytest.approx(
            metrics.root_mean_squared_error(y, predicted)
        )
        assert figures["mae"].estimate == pytest.approx(metrics.mean_absolute_error(y, predicted))
        assert figures["r2"].estimate == pytest.approx(metrics.r2_score(y, predicted))
        bias = stats.ttest_1samp(predicted - y, 0).confidence_interval()
        assert (figures["bias"].low, figures["bias"].high) == pytest.approx(bias)
    low, high = study.model.predict_interval(test)
    covered = stats.binomtest(int(((low <= y) & (y <= high)).sum()), len(y))
    coverage = result.metrics["coverage"]
    assert (coverage.low, coverage.high) == pytest.approx(covered.proportion_ci())
    assert "baseline" in str(result) and "Baseline: " in study.report()


def test_classification_reports_the_baseline(customers):
    study, training, test = fit_and_split(customers, "leaves")
    baseline, y = study.test().baseline, (test["leaves"] == "yes").to_numpy()
    p = np.full(len(y), (training["leaves"] == "yes").mean())
    assert baseline["log_loss"].estimate == pytest.approx(metrics.log_loss(y, p))
    assert baseline["brier"].estimate == pytest.approx(metrics.brier_score_loss(y, p))
    assert baseline["error_rate"].estimate == pytest.approx(np.mean(y != (p > 0.5)))
    assert baseline["auc"].estimate == 0.5
