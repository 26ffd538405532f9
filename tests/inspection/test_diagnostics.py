import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, roc_auc_score, roc_curve

from foldwise.inspection.diagnostics import Calibration, Confusion, Residuals, Roc

RANDOM = np.random.default_rng(0)
PROBABILITIES = RANDOM.uniform(0, 0.8, 5000)
OUTCOMES = (RANDOM.uniform(size=5000) < PROBABILITIES).astype(int)


def test_confusion_matches_scikit_learn():
    predicted = (PROBABILITIES > 0.5).astype(int)
    confusion = Confusion.from_predictions(predicted, OUTCOMES, ["no", "yes"])
    assert confusion.counts == confusion_matrix(OUTCOMES, predicted).tolist()


def test_confusion_keeps_the_most_misclassified_classes():
    target = np.arange(100)
    confusion = Confusion.from_predictions(np.minimum(target, 69), target, [str(i) for i in target])
    assert confusion.classes == [str(i) for i in range(70, 100)]
    assert confusion.accuracy == 0.7


def test_calibration_matches_scikit_learn():
    calibration = Calibration.from_outcomes(PROBABILITIES, OUTCOMES)
    expected = calibration_curve(OUTCOMES, PROBABILITIES, n_bins=10, strategy="uniform")
    np.testing.assert_allclose([calibration.observed, calibration.stated], expected)


def test_the_downsampled_roc_keeps_its_area():
    roc = Roc.from_scores(PROBABILITIES, OUTCOMES)
    assert roc.area == pytest.approx(roc_auc_score(OUTCOMES, PROBABILITIES))
    assert np.trapezoid(roc.true_positive_rates, roc.false_positive_rates) == pytest.approx(
        roc.area, abs=1e-3
    )
    assert len(roc.true_positive_rates) <= 200


def test_the_roc_of_tied_and_weighted_scores_matches_scikit_learn():
    scores, weights = (
        PROBABILITIES.round(1),
        np.random.default_rng(1).exponential(size=len(PROBABILITIES)),
    )
    roc = Roc.from_scores(scores, OUTCOMES, weights)
    expected = roc_curve(OUTCOMES, scores, sample_weight=weights, drop_intermediate=False)
    np.testing.assert_allclose([roc.false_positive_rates, roc.true_positive_rates], expected[:2])
    assert roc.area == pytest.approx(roc_auc_score(OUTCOMES, scores, sample_weight=weights))


def test_residuals_are_summarised_over_all_rows_and_sampled_for_the_plot():
    predictions = np.arange(5001.0)
    residuals = Residuals.from_predictions(predictions, 2 * predictions)
    assert (residuals.median_absolute_residual, residuals.upper_decile_absolute_residual) == (
        2500,
        4500,
    )
    assert residuals.actual == [2 * value for value in residuals.predicted]
    assert len(residuals.actual) == 1000
