"""`evaluate_model`, against scikit-learn's metrics and a study's own test."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import metrics

import foldwise as fw


def make_rows(seed, size=400):
    random = np.random.default_rng(seed)
    x, years = random.normal(size=size), random.uniform(0.5, 2, size)
    return pd.DataFrame(
        {
            "x": x,
            "town": random.choice(["Ayr", "Bath"], size),
            "years": years,
            "price": 3 * x + random.normal(size=size),
            "sold": np.where(x + random.logistic(size=size) > 0, "yes", "no"),
            "claims": random.poisson(years * np.exp(x / 2)),
        }
    )


TRAINING, ROWS, INPUTS = make_rows(0), make_rows(1), ["x", "town"]


@pytest.fixture(scope="module")
def classifier():
    return fw.LinearClassifier(alpha=0.01).fit(TRAINING[INPUTS], TRAINING["sold"])


@pytest.fixture(scope="module")
def regressor():
    return fw.LinearRegressor().fit(TRAINING[INPUTS], TRAINING["price"])


def get_estimates(intervals, *names):
    return pytest.approx([intervals[name].estimate for name in names])


@pytest.mark.parametrize("size", [400, 70_000])
def test_the_weighted_metrics_of_a_classifier(classifier, size):
    rows = make_rows(1, size)
    y, weights = rows["sold"] == "yes", rows["years"]
    result = fw.evaluate_model(classifier, rows, sample_weight=weights)
    probabilities = classifier.predict_proba(rows)[:, 1]
    assert get_estimates(result.metrics, "log_loss", "auc", "recall", "precision") == [
        metrics.log_loss(y, probabilities, sample_weight=weights),
        metrics.roc_auc_score(y, probabilities, sample_weight=weights),
        metrics.recall_score(y, probabilities > 0.5, sample_weight=weights),
        metrics.precision_score(y, probabilities > 0.5, sample_weight=weights),
    ]
    constant = np.full(size, np.average(y, weights=weights))
    expected = metrics.log_loss(y, constant, sample_weight=weights)
    assert result.baseline["log_loss"].estimate == pytest.approx(expected)
    is_last = probabilities >= 0.9
    observed = np.average(y[is_last], weights=weights[is_last])
    assert result.calibration.observed[-1] == pytest.approx(observed)


def test_a_cost_sets_the_positive_class_and_the_threshold():
    model = fw.LinearClassifier(alpha=0.01).fit(TRAINING[INPUTS], TRAINING["sold"])
    result = fw.evaluate_model(model.set_cost(4, "no"), ROWS)
    assert (result.positive, result.threshold) == ("no", pytest.approx(0.2))
    actual, predicted = ROWS["sold"] == "no", model.predict(ROWS) == "no"
    cost = np.mean(4 * (actual > predicted) + (predicted > actual))
    assert get_estimates(result.metrics, "cost", "recall") == [cost, predicted[actual].mean()]


def test_missing_targets_are_left_out_and_unseen_classes_are_errors(classifier):
    y = [None] * 10 + ["maybe"] * 5 + ROWS["sold"][15:].str.upper().tolist()
    result = fw.evaluate_model(classifier, ROWS, y)
    assert (result.rows, result.unlabelled_rows, result.total_rows) == (390, 10, 400)
    errors = (classifier.predict(ROWS) != ROWS["sold"])[15:].sum()
    assert result.metrics["error_rate"].estimate == pytest.approx((errors + 5) / 390)
    assert 'Training never saw "maybe", found in 5 new rows' in str(result)


@pytest.mark.parametrize("labels", [(False, True), (-1, 1), (0.0, 1.0), ("NA", "b", "c")])
def test_classes_of_any_type(labels):
    X = TRAINING[["x"]].to_numpy()
    y = np.array(labels)[TRAINING["claims"] % len(labels)]
    model = fw.LinearClassifier(alpha=0.01).fit(X, y)
    expected = metrics.log_loss(y, model.predict_proba(X))
    assert fw.evaluate_model(model, X, y).metrics["log_loss"].estimate == pytest.approx(expected)


@pytest.mark.parametrize("is_column", [True, False])
def test_counts_with_an_exposure(is_column):
    X = TRAINING[["x", "years"] if is_column else ["x"]]
    model = fw.LinearRegressor(alpha=0, family="poisson")
    model.fit(X, TRAINING["claims"], exposure="years" if is_column else TRAINING["years"])
    y, years = ROWS["claims"].where(ROWS.index > 0, -1), ROWS["years"].where(ROWS.index != 1, 0)
    rows = ROWS.assign(years=years)
    result = fw.evaluate_model(model, rows, y, exposure=None if is_column else years)
    y, years, means = y[2:], years[2:], model.predict(rows, exposure=years)[2:]
    for intervals, predicted in (
        (result.metrics, means),
        (result.baseline, years * y.sum() / years.sum()),
    ):
        expected = metrics.mean_poisson_deviance(y, predicted)
        assert intervals["deviance"].estimate == pytest.approx(expected)
    assert result.rows == 399 and "poisson family cannot give" in str(result)


def test_subgroups_by_labels_bins_and_vectors(regressor):
    errors = abs(regressor.predict(ROWS) - ROWS["price"])
    subgroups = fw.evaluate_model(regressor, pl.from_pandas(ROWS), by=["sold", "years"]).subgroups
    for value, group in subgroups["sold"].items():
        assert group.metrics["mae"].estimate == pytest.approx(errors[ROWS["sold"] == value].mean())
    (label, first), *others = subgroups["years"].items()
    assert first.rows == (ROWS["years"] <= float(label.removeprefix("up to "))).sum()
    assert [group.rows for _, group in others] == pytest.approx([80] * 4, abs=5)
    stores = pd.Series([None, *(f"s{index % 30}" for index in range(399))], name="store")
    groups = fw.evaluate_model(regressor, ROWS, by=stores).subgroups["store"]
    assert list(groups)[20:] == ["(other)", "(missing)"] and groups["(missing)"].rows == 1
    assert sum(group.rows for group in groups.values()) == 400


def test_a_list_of_row_labels_or_a_vector_of_any_name_defines_subgroups(regressor):
    by_list = fw.evaluate_model(regressor, ROWS, by=list(ROWS["sold"])).subgroups["by"]
    by_name = fw.evaluate_model(regressor, ROWS, by={"weight": ROWS["sold"]}).subgroups["weight"]
    assert by_list == by_name
    assert {value: group.rows for value, group in by_list.items()} == dict(
        ROWS["sold"].value_counts()
    )


def test_copies_in_a_group_do_not_narrow_the_intervals(regressor):
    copies = ROWS.loc[ROWS.index.repeat(5)]
    single, grouped = (
        fw.evaluate_model(regressor, rows, groups=rows.index).metrics["bias"]
        for rows in (ROWS, copies)
    )
    assert (grouped.low, grouped.high) == pytest.approx((single.low, single.high))


def test_a_sparse_matrix():
    X = sparse.random_array((60, 8), density=0.3, format="csr", rng=0)
    y = X @ np.arange(8) + np.sin(np.arange(60))
    model = fw.LinearRegressor(alpha=0.1).fit(X, y)
    result = fw.evaluate_model(model, X, y)
    assert result.metrics["r2"].estimate == pytest.approx(metrics.r2_score(y, model.predict(X)))
    assert "no drift statistics" in str(result)


@pytest.mark.usefixtures("skip_plots")
@pytest.mark.parametrize(
    "options",
    [{"target": "sold", "cost": 3, "weight": "years"}, {"target": "price", "time": "years"}],
)
def test_the_test_rows_give_the_metrics_of_the_test(options, tmp_path):
    table = TRAINING[[*INPUTS, "years", options["target"]]]
    study = fw.Study(table, models="linear", trees=False, **options).fit()
    fw.save(study.model, tmp_path / "model")
    result = fw.evaluate_model(fw.load(tmp_path / "model"), table.iloc[study.sealed_rows])
    assert (result.metrics, result.baseline) == (study.test().metrics, study.test().baseline)
    assert result.reference[result.loss].high == study.result.ladder["linear"].risk.high


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [1, 2]}, "y has shape"),
        ({"y": "cost"}, 'no column "cost"'),
        ({"y": "x"}, "is an input"),
        ({"y": [np.nan] * 400}, "missing in every row"),
        ({"by": "region"}, 'no column "region"'),
        ({"exposure": 1}, "fitted without an exposure"),
        ({"sample_weight": -1}, "non-negative"),
    ],
)
def test_bad_arguments_are_named(regressor, arguments, message):
    with pytest.raises(fw.FoldwiseError, match=message):
        fw.evaluate_model(regressor, ROWS, **arguments)
