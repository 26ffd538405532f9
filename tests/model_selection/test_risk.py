import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import model_selection as selection
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import mean_squared_error
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import foldwise as fw

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 3))
Y = X @ [1, 0.5, 0] + RANDOM.normal(size=120)
LABELS = np.where(Y > 0, "yes", "no")
WEIGHTS = RANDOM.integers(1, 4, 120)
FOLDS = selection.KFold(4, shuffle=True, random_state=0)


@pytest.mark.parametrize(
    ("estimator", "nested"),
    [
        (LogisticRegression(alpha=0, tol=1e-9), False),
        (fw.LinearClassifier(0), False),
        (fw.LinearClassifier(0), True),
    ],
)
@pytest.mark.parametrize(
    ("loss", "scorer", "convert_score"),
    [
        (None, "neg_log_loss", lambda s: -s),
        ("error_rate", "accuracy", lambda s: 1 - s),
        ("brier", "neg_brier_score", lambda s: -s),
        ("auc", "roc_auc", lambda s: s),
    ],
)
def test_shared_and_per_fold_fits_match_scikit_learn(
    estimator, nested, loss, scorer, convert_score
):
    reference = LogisticRegression(alpha=0, tol=1e-9)
    expected = selection.cross_val_score(reference, X, Y > 0, cv=FOLDS, scoring=scorer).mean()
    risk = fw.estimate_risk(estimator, X, LABELS, loss=loss, cv=FOLDS, nested=nested)
    assert risk.estimate == pytest.approx(convert_score(expected), abs=1e-4)
    assert risk.low < risk.estimate < risk.high


def test_an_auc_never_ranks_the_scores_of_two_fits():
    """A model that ignores X scores a fold lower the more positives that fold holds out."""
    y, rows = np.r_[np.zeros(30), np.arange(90) % 3 > 0], np.arange(120)
    splits = list(selection.KFold(4).split(rows))
    constant_risk = fw.estimate_risk(DummyClassifier(), X, y, loss="auc", cv=splits)
    assert constant_risk.estimate == pytest.approx(0.5)
    model = LogisticRegression()
    all_folds, two_class_folds = (
        fw.estimate_risk(model, X + y[:, None], y, loss="auc", cv=cv) for cv in (splits, splits[1:])
    )
    scores = selection.cross_val_score(model, X + y[:, None], y, cv=splits[1:], scoring="roc_auc")
    assert all_folds.estimate == pytest.approx(scores.mean())
    assert all_folds.high - all_folds.low == pytest.approx(
        two_class_folds.high - two_class_folds.low, rel=0.1
    )


@pytest.mark.parametrize(
    "cv",
    [
        FOLDS,
        selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
        selection.ShuffleSplit(1, test_size=0.3, random_state=0),
        selection.TimeSeriesSplit(3),
        selection.LeaveOneOut(),
    ],
)
def test_any_splitter_gives_scikit_learns_mean(cv):
    scorer = "neg_mean_squared_error"
    expected = -selection.cross_val_score(LinearRegression(), X, Y, cv=cv, scoring=scorer).mean()
    risk = fw.estimate_risk(fw.LinearRegressor(0), X, Y, cv=cv)
    assert risk.estimate**2 == pytest.approx(expected)
    assert risk.low < 1 < risk.high
    assert ("blocks of time" in risk.method) == isinstance(cv, selection.TimeSeriesSplit)


def test_r2_mae_and_a_custom_loss():
    residuals = Y - selection.cross_val_predict(Ridge(), X, Y, cv=FOLDS)

    def compute_risk(loss):
        return fw.estimate_risk(Ridge(), sparse.coo_array(X), Y, loss=loss, cv=FOLDS)

    r2, bias = compute_risk("r2"), compute_risk(lambda y, predicted: y - predicted)
    assert r2.estimate == pytest.approx(1 - (residuals**2).mean() / Y.var(), abs=1e-3)
    assert r2.low < 1.25 / 2.25 < r2.high < 1
    assert bias.estimate == pytest.approx(residuals.mean(), abs=1e-3)
    assert bias.high - bias.estimate == pytest.approx(bias.estimate - bias.low)
    assert compute_risk("mae").estimate == pytest.approx(abs(residuals).mean(), abs=1e-3)


def test_a_custom_classification_loss_gets_labels_or_probabilities():
    def compute_risk(loss):
        return fw.estimate_risk(fw.LinearClassifier(0), X, LABELS, loss=loss).estimate

    assert compute_risk(lambda y, predicted: y != predicted) == compute_risk("error_rate")
    custom_loss = fw.ProbabilityLoss(
        lambda y, probabilities: (probabilities[:, 1] - (y == "yes")) ** 2
    )
    assert compute_risk(custom_loss) == pytest.approx(compute_risk("brier"))


@pytest.mark.parametrize(
    "estimator", [fw.LinearRegressor(0.1), make_pipeline(StandardScaler(), Ridge(20))]
)
def test_integer_weights_equal_repeated_rows(estimator):
    fold, rows = np.arange(120) % 3, np.repeat(np.arange(120), WEIGHTS)
    weighted = fw.estimate_risk(
        estimator, X, Y, sample_weight=WEIGHTS, cv=selection.PredefinedSplit(fold)
    )
    repeated = fw.estimate_risk(
        estimator, X[rows], Y[rows], cv=selection.PredefinedSplit(fold[rows])
    )
    assert weighted.estimate == pytest.approx(repeated.estimate)


def test_groups_and_time_prevent_leakage_between_similar_rows():
    rows, nearest = np.repeat(np.arange(40), 3), KNeighborsRegressor(1)
    days = pd.Series(pd.date_range("2026-01-01", periods=40, tz="UTC")[rows])
    similar = X[rows] + 1e-6 * X  # exact copies are kept together without being named
    assert fw.estimate_risk(nearest, similar, Y[rows]).estimate < 0.7
    assert fw.estimate_risk(nearest, similar, Y[rows], groups=rows.astype(str)).estimate > 1
    assert fw.estimate_risk(nearest, similar, Y[rows], time=days).estimate > 1


def test_nested_folds_accept_unseen_levels_without_a_warning():
    frame = pd.DataFrame({"x": X[:, 0], "shop": [f"s{row // 10}" for row in range(120)]})
    risk = fw.estimate_risk(fw.LinearRegressor(), frame, Y, groups=frame.shop, nested=True)
    assert risk.low < np.sqrt(1.25) < risk.high


def test_our_estimator_inside_scikit_learns_search_takes_a_frame():
    search = selection.GridSearchCV(fw.LinearRegressor(), {"alpha": [0.0]}, cv=2)
    result = fw.estimate_risk(search, pd.DataFrame(X).add_prefix("x"), Y, cv=FOLDS)
    assert result.estimate == pytest.approx(
        fw.estimate_risk(LinearRegression(), X, Y, cv=FOLDS).estimate
    )


def test_probability_columns_stay_aligned_when_a_fold_lacks_a_class():
    y = np.repeat(["b", "c", "a"], [5, 4, 1])
    x = np.repeat([-9.0, 9, 0], [5, 4, 1])[:, None]
    assert fw.estimate_risk(LogisticRegression(), x, y).estimate < 0.2
    # Without "a", the fit has two columns, and they must not be taken for the first two.
    split = [(np.r_[0:3, 5:8], np.r_[3, 4, 8])]
    assert fw.estimate_risk(LogisticRegression(), x, y, cv=split).estimate < 0.2


def test_compare_gives_a_verdict_only_for_significant_differences():
    models = {"mean": DummyRegressor(), "ours": fw.LinearRegressor(), "ridge": Ridge()}
    result = fw.compare(models, X, Y, cv=10)
    assert [difference.verdict for difference in result.differences] == [
        "worse",
        "worse",
        "too close to call",
    ]
    gain = result["ours", "mean"]
    assert (gain.verdict, gain.high < 0) == ("better", True)
    assert gain.estimate == pytest.approx(
        result.risks["ours"].estimate - result.risks["mean"].estimate
    )
    assert "mean against ours: worse" in str(result)


def test_a_higher_r2_is_better():
    gain = fw.compare({"a": Ridge(), "b": DummyRegressor()}, X, Y, loss="r2")["a", "b"]
    assert (gain.verdict, gain.low > 0) == ("better", True)


@pytest.mark.parametrize(
    ("estimator", "y", "options", "message"),
    [
        (Ridge, Y, {}, "an instance"),
        (Ridge(), Y[1:], {}, "120 rows, but y has 119"),
        (Ridge(), Y, {"loss": "auc"}, "rmse, mae, r2"),
        (Ridge(), Y, {"loss": mean_squared_error}, "one loss for each"),
        (Ridge(), Y, {"cv": FOLDS.split(X), "groups": np.arange(120) // 4}, "both sides"),
        (Ridge(), Y, {"cv": FOLDS, "time": np.arange(120)}, "rows later than"),
        (Ridge(), Y, {"time": ["May"] * 120}, "numbers, dates"),
        (KNeighborsRegressor(), Y, {"sample_weight": WEIGHTS}, "takes no sample_weight"),
        (SVC(), LABELS, {"loss": "auc", "cv": "loo"}, "no fold holds both classes"),
        (SVC(), LABELS, {}, "no probabilities"),
    ],
)
def test_invalid_arguments_raise_a_specific_error(estimator, y, options, message):
    with pytest.raises(fw.FoldwiseError, match=message):
        fw.estimate_risk(estimator, X, y, **options)
