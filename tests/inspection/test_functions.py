import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_predict, validation_curve

import foldwise as fw

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(400, 40))
NOISELESS_Y = 2 * X[:, 0] + X[:, 1]
Y = NOISELESS_Y + RANDOM.normal(size=400)
FOLDS = KFold(4, shuffle=True, random_state=0)


def test_a_risk_curve_matches_scikit_learn():
    alphas = [1, 30, 1000]
    curve = fw.risk_curve(Ridge(), X, Y, "alpha", alphas, cv=FOLDS)
    scoring = "neg_mean_squared_error"
    _, reference_scores = validation_curve(
        Ridge(), X, Y, param_name="alpha", param_range=alphas, cv=FOLDS, scoring=scoring
    )
    assert np.square(curve.validation) == pytest.approx(-reference_scores.mean(axis=1))
    assert curve.training[0] == pytest.approx((Y - Ridge(1).fit(X, Y).predict(X)).std())
    assert curve.chosen == alphas[reference_scores.mean(axis=1).argmax()]


def test_a_curve_needs_numbers():
    with pytest.raises(fw.FoldwiseError, match="must be numbers, not 'svd'"):
        fw.risk_curve(Ridge(), X, Y, "solver", ["svd", "lsqr"])


def test_results_print_as_tables_with_escaped_names():
    frame = pd.DataFrame({"a\x1b[2J": X[:, 0]})
    assert '"a\\u001b[2J"' in repr(fw.permutation_importance(Ridge(), frame, Y))
    result = fw.calibration(LogisticRegression(), frame, Y > 0)
    assert repr(result).splitlines()[1].split()[0] == f"{result.stated[0]:.1%}"


def test_a_higher_degree_improves_only_the_training_risk():
    curve = fw.risk_curve(fw.LinearRegressor(0), X[:80, :3], Y[:80], "degree", [1, 2, 4])
    assert curve.training == sorted(curve.training, reverse=True)
    assert curve.chosen == 1


@pytest.mark.parametrize(
    ("column_count", "conclusion"), [(40, "would probably help"), (2, "no clear gain")]
)
def test_the_learning_curve_reports_a_gain_only_for_a_high_variance_model(column_count, conclusion):
    curve = fw.learning_curve(LinearRegression(), X[:, :column_count], Y, (0.25, 1), cv=FOLDS)
    assert curve.values == [75, 300]
    assert conclusion in curve.reading
    assert curve.training[0] < curve.training[1] < curve.validation[1]


def test_bias_and_variance_follow_least_squares_theory():
    full = fw.bias_variance(LinearRegression(), X[:, :10], Y, truth=NOISELESS_Y, resamples=40)
    assert full.variance == pytest.approx(11 / 280, rel=0.35)  # σ²·p/N
    underfitted = fw.bias_variance(LinearRegression(), X[:, :1], Y, truth=NOISELESS_Y)
    assert underfitted.bias == pytest.approx(1, abs=0.3)  # the variance of the column that it lacks
    assert underfitted.error == pytest.approx(
        underfitted.bias + underfitted.variance + underfitted.noise
    )


def test_calibration_matches_scikit_learn():
    probabilities = cross_val_predict(
        LogisticRegression(), X, Y > 0, cv=FOLDS, method="predict_proba"
    )
    observed, stated = calibration_curve(Y > 0, probabilities[:, 1], n_bins=10, strategy="uniform")
    result = fw.calibration(LogisticRegression(), X, Y > 0, cv=FOLDS)
    np.testing.assert_allclose([result.stated, result.observed], [stated, observed])


@pytest.mark.parametrize(
    ("estimator", "frame"),
    [
        (Ridge(), np.array),
        (Ridge(), pd.DataFrame),
        (Ridge(), pl.DataFrame),
        (fw.LinearRegressor(0), pl.DataFrame),
    ],
)
def test_permuting_a_column_adds_twice_its_squared_effect(estimator, frame):
    result = fw.permutation_importance(
        estimator, frame(X[:, 2::-1]), Y, loss=lambda y, p: (y - p) ** 2
    )
    assert [name[-1] for name in result.columns] == ["2", "1", "0"]
    expected = 2 * LinearRegression().fit(X[:, :3], Y).coef_ ** 2 * X[:, :3].var(axis=0)
    assert [importance.estimate for importance in result.rises] == pytest.approx(
        expected, rel=0.15, abs=0.05
    )
