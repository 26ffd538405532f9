"""`detect_drift`: its error rates, the causes that it names, and the shifts of the predictions."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import foldwise as fw
from benchmarks.drift import MIXED, Scenario, measure_rate


def make_rows(seed, size=600, start="2024-01-01"):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "area": random.normal(100, 10, size),
            "mass": [f"{value:.2f} kg" for value in random.uniform(50, 90, size)],
            "town": random.choice(["Ayr", "Bath"], size),
            "day": pd.Timestamp(start) + pd.to_timedelta(random.integers(300, size=size), "D"),
        }
    )


@pytest.fixture(scope="module")
def training():
    return make_rows(0, 2000)


@pytest.fixture(scope="module")
def model(training):
    target = 2 * training["area"] + 30 * (training["town"] == "Bath")
    return fw.LinearRegressor(alpha=0).fit(training, target)


def find_only_drift(model, rows):
    (column,) = fw.detect_drift(model, rows).list_drifted()
    return column


@pytest.mark.parametrize(
    "scenario",
    [
        pytest.param(Scenario(MIXED, 30, 5000, 9), marks=pytest.mark.slow),
        Scenario(MIXED, 1000, 200, 9),
        Scenario(("normal", "ties", "5 levels", "300 levels"), 1000, 400, 4, group_size=20),
    ],
    ids=str,
)
def test_fresh_samples_are_flagged_at_most_5_percent_of_the_time(scenario):
    assert measure_rate(scenario, 40) <= 0.05


def test_half_a_standard_deviation_in_one_of_20_columns_is_found_95_percent_of_the_time():
    assert measure_rate(Scenario(("normal",), 1000, 500), 40, is_shifted=True) >= 0.95


def test_a_shifted_number_has_the_ks_distance_and_moves_the_predictions_by_its_slope(
    model, training
):
    rows = make_rows(1).eval("area = area + 8")
    drift = find_only_drift(model, rows)
    distance = stats.ks_2samp(rows["area"], training["area"]).statistic
    assert (drift.column, drift.statistic) == ("area", pytest.approx(distance, abs=0.05))
    expected = 2 * (rows["area"].mean() - training["area"].mean())
    assert drift.prediction_shift == pytest.approx(expected, rel=0.01)


def test_a_frequent_level_moves_the_predictions_by_its_effect(model, training):
    drift = find_only_drift(model, make_rows(1).assign(town=["Bath"] * 540 + ["Ayr"] * 60))
    change = 0.9 - (training["town"] == "Bath").mean()
    assert (drift.column, drift.statistic) == ("town", pytest.approx(change))
    assert drift.prediction_shift == pytest.approx(30 * change, rel=0.01)


@pytest.mark.parametrize("name", ["area", "town", "day"])
def test_missing_cells_are_drift(model, name):
    rows = make_rows(1)
    drift = find_only_drift(model, rows.assign(**{name: rows[name].where(rows.index >= 120)}))
    assert drift.cause == f'Column "{name}" is missing in 20% of the rows, against 0% in training.'


def test_later_dates_are_expected_and_earlier_ones_are_drift(model):
    later = fw.detect_drift(model, make_rows(1, start="2030-01-01"))
    assert later.drifted_columns == [] and '"day" has moved on' in later.notes[0]
    assert '"day" is before 2024-' in find_only_drift(model, make_rows(1, start="2023-01-01")).cause


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("area", lambda rows: rows["area"] * 1000, "multiplied by 1,000"),
        ("mass", lambda rows: rows["mass"].str.replace("kg", "lb"), 'has the unit "lb"'),
        ("town", lambda rows: rows["town"].replace("Ayr", "Air"), 'never saw: "Air"'),
    ],
)
def test_what_stops_predict_is_drift_with_its_cause(model, name, change, cause):
    rows = make_rows(1).assign(**{name: change})
    with pytest.raises(fw.FoldwiseError, match=cause):
        model.predict(rows)
    drift = find_only_drift(model, rows)
    assert (drift.column, drift.stops_predict) == (name, True) and cause in drift.cause


def test_a_level_that_few_training_rows_lack_is_reported_but_is_no_drift():
    model = fw.LinearRegressor(alpha=1).fit({"town": ["Ayr", "Bath"] * 5}, np.arange(10))
    drift = fw.detect_drift(model, {"town": ["Ayr", "Bath"] * 80 + ["Cork"] * 40})
    assert drift.drifted_columns == [] and drift.columns[0].stops_predict
    assert 'never saw: "Cork"' in str(drift)


def test_a_formula_with_a_number_as_a_category():
    rows = pd.DataFrame({"rooms": np.arange(300) % 3}).eval("price = rooms ** 2")
    model = fw.LinearRegressor(formula="price ~ C(rooms)", alpha=0).fit(rows)
    drift = find_only_drift(model, rows.assign(rooms=2))
    assert drift.prediction_shift == pytest.approx(4 - 5 / 3)


def test_a_longer_exposure_is_drift_and_an_absent_one_is_not_compared():
    random = np.random.default_rng(0)
    X, exposure = random.normal(size=(500, 2)), random.uniform(1, 2, 500)
    y = random.poisson(3 * exposure)
    model = fw.LinearRegressor(alpha=0, family="poisson").fit(X, y, exposure=exposure)
    assert list(fw.detect_drift(model, X).statistics) == ["x0", "x1"]
    (drift,) = fw.detect_drift(model, X, exposure=2 * exposure).list_drifted()
    assert (drift.column, drift.prediction_shift) == ("exposure", pytest.approx(y.mean(), rel=0.02))


def test_rounding_to_float32_is_no_drift():
    X = np.random.default_rng(0).integers(1, 4, (500, 2)) / 10
    model = fw.LinearRegressor(alpha=0).fit(X.astype(np.float32), X[:, 0])
    assert fw.detect_drift(model, X).statistics == {"x0": 0, "x1": 0}


def test_a_model_without_statistics_is_refused():
    X = sparse.eye_array(30, format="csr")
    with pytest.raises(fw.FoldwiseError, match="no drift statistics"):
        fw.detect_drift(fw.LinearRegressor(alpha=1).fit(X, np.arange(30)), X)


def test_the_notebook_form_escapes_names():
    rows = pd.DataFrame({"<b>": np.random.default_rng(0).normal(size=200)})
    drift = fw.detect_drift(fw.LinearRegressor(alpha=0).fit(rows, rows["<b>"]), rows + 1)
    assert "<b>" in repr(drift) and "<b>" not in drift._repr_html_()
