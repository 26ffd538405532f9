import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

from foldwise.metrics.evaluation import (
    compute_classification_metrics,
    compute_cost_metrics,
    compute_regression_losses,
    compute_regression_metrics,
    pair_with_sampling_design,
)
from foldwise.metrics.sampling_design import SamplingDesign

WEIGHTS = [None, np.random.default_rng(1).exponential(size=200)]


def draw_probabilities(class_count):
    random = np.random.default_rng(0)
    probabilities = random.dirichlet(np.ones(class_count), 200)
    return probabilities, random.multinomial(1, probabilities).argmax(axis=1)


def estimate_classification_metrics(probabilities, target, weights=None):
    sampling = SamplingDesign.from_arrays(len(target), weights)
    return get_estimates(
        compute_classification_metrics(
            np.log(probabilities), np.argmax(probabilities, 1), target, sampling
        )
    )


def get_estimates(metrics):
    return {name: interval.estimate for name, interval in metrics.items()}


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("class_count", [2, 4])
def test_classification_matches_scikit_learn(class_count, weights):
    probabilities, target = draw_probabilities(class_count)
    expected = {
        "error_rate": sklearn_metrics.zero_one_loss(
            target, probabilities.argmax(axis=1), sample_weight=weights
        ),
        "log_loss": sklearn_metrics.log_loss(target, probabilities, sample_weight=weights),
        "brier": sklearn_metrics.brier_score_loss(target, probabilities, sample_weight=weights),
    }
    if class_count == 2:
        expected["auc"] = sklearn_metrics.roc_auc_score(
            target, probabilities[:, 1], sample_weight=weights
        )
    assert estimate_classification_metrics(probabilities, target, weights) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("weights", WEIGHTS)
def test_regression_matches_scikit_learn(weights):
    predictions, target = np.random.default_rng(0).normal(size=(2, 200))
    actual = compute_regression_metrics(
        pair_with_sampling_design(
            compute_regression_losses(predictions, target), SamplingDesign.from_arrays(200, weights)
        )
    )
    assert get_estimates(actual) == pytest.approx(
        {
            "rmse": sklearn_metrics.root_mean_squared_error(
                target, predictions, sample_weight=weights
            ),
            "mae": sklearn_metrics.mean_absolute_error(target, predictions, sample_weight=weights),
        }
    )


def test_the_cost_weights_the_false_negatives():
    outcomes = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [6, 4, 2, 88], axis=1)
    is_predicted_positive, is_positive = outcomes > 0
    actual = compute_cost_metrics(
        is_predicted_positive, is_positive, 5, SamplingDesign.from_arrays(100)
    )
    assert get_estimates(actual) == pytest.approx({"cost": 0.14, "recall": 0.75, "precision": 0.6})


def test_one_class_in_the_test_rows_has_no_auc():
    assert "auc" not in estimate_classification_metrics(
        draw_probabilities(2)[0], np.zeros(200, int)
    )


def test_an_unknown_class_is_an_error_outside_the_log_loss():
    actual = estimate_classification_metrics([[0.8, 0.2]] * 2, np.array([0, -1]))
    brier = (0.04 + (0.64 + 0.04 + 1) / 2) / 2
    assert actual == pytest.approx({"error_rate": 0.5, "log_loss": -np.log(0.8), "brier": brier})
