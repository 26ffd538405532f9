"""--group, --time, --weight and --test-size 0."""

import numpy as np
import polars as pl
import pytest

from foldwise import FoldwiseError, FoldwiseWarning, Study

pytestmark = pytest.mark.usefixtures("skip_plots")


@pytest.fixture
def visits(customers):
    """Five rows for each of 60 shops, in shuffled order. Two shops share a street."""
    order = np.random.default_rng(1).permutation(300)
    return customers.with_columns(
        shop=order // 5,
        street=np.char.add("s", (order // 10).astype(str)),
        day=np.datetime64("2026-01-01") + order // 2,
        size=1 + order % 3,
    )


def fit_study(frame, out=None, **options):
    return Study(frame, **{"target": "spend", "models": "linear", **options}, out=out).fit()


def split_frame(frame, study):
    is_test = pl.int_range(len(frame)).is_in(study.sealed_rows.tolist())
    return frame.filter(~is_test), frame.filter(is_test)


def test_groups_are_held_out_whole_and_are_not_an_input(visits):
    study = fit_study(visits, group="shop", drop="street")
    training, test_rows = split_frame(visits, study)
    assert test_rows["shop"].n_unique() == 12
    assert set(training["shop"]).isdisjoint(test_rows["shop"])
    assert "shop" not in study.model.feature_names_in_
    assert study.result.ladder["linear"].risk.method.endswith("by groups")
    assert study.test().metrics["rmse"].method.endswith("by groups")


def test_the_latest_rows_are_held_out_and_their_new_levels_are_no_error(visits):
    study = fit_study(visits, time="day")
    training, test_rows = split_frame(visits, study)
    assert (len(test_rows), training["day"].max() < test_rows["day"].min()) == (60, True)
    with pytest.warns(FoldwiseWarning, match="never saw"):
        assert study.test().metrics["rmse"].method.endswith("by blocks of time")
    with pytest.warns(FoldwiseWarning, match="never saw"):
        study.model.predict(test_rows)


def test_with_both_the_test_rows_are_later_and_of_new_groups(visits):
    study = Study(visits, "spend", time="day", group="shop", test_size=0.21)
    assert study.reading.training_rows + study.reading.sealed_rows < 300
    assert visits[study.sealed_rows].group_by("shop").len()["len"].to_list() == [5] * 12
    assert "late rows of groups that began earlier" in str(study.reading)


def test_weights_apply_to_the_fit_and_the_test_metrics(visits):
    frame = visits.with_columns(pl.col("size") - 1).drop("street")
    study = fit_study(frame, weight="size", models=())
    training, test_rows = split_frame(frame, study)
    mean = np.average(training["spend"], weights=training["size"])
    assert study.model.intercept_[0] == pytest.approx(mean)
    mae = np.average((test_rows["spend"] - mean).abs(), weights=test_rows["size"])
    assert study.test().metrics["mae"].estimate == pytest.approx(mae)
    assert "100 rows of weight zero" in str(study.reading)


@pytest.mark.parametrize("role", [{"group": "shop"}, {"time": "day"}, {"weight": "size"}])
def test_nothing_is_learned_from_test_rows(visits, role):
    role = {**role, "split": "random"}
    first = fit_study(visits, **role)
    replacements = {
        "age": 1e6 * pl.col("age"),
        "plan": "new",
        "spend": -7.0,
        "leaves": "maybe",
        "street": "x",
        "size": 9,
    }
    replacements |= {"shop": pl.col("shop") + 1000, "day": pl.col("day").dt.offset_by("9y")}
    is_test = pl.int_range(300).is_in(first.sealed_rows.tolist())
    changed = visits.with_columns(
        pl.when(is_test)
        .then(value if isinstance(value, pl.Expr) else pl.lit(value))
        .otherwise(name)
        .alias(name)
        for name, value in replacements.items()
    )
    assert fit_study(changed, **role).result == first.result  # which has the hash of the model file


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"group": "shop"}),
        ({}, {"test_size": 0}),
        ({"group": "shop"}, {}),
        ({"group": "shop"}, {"group": "street"}),
        ({"time": "day"}, {"time": "age"}),
    ],
)
def test_other_options_cannot_change_a_saved_split(visits, tmp_path, first, second):
    fit_study(visits, tmp_path, **first, models=())
    with pytest.raises(FoldwiseError, match="could train on its test rows"):
        fit_study(visits, tmp_path, **second)


def test_other_column_types_cannot_change_a_saved_split(visits, tmp_path):
    frame = visits.with_columns(y=pl.Series(["1", "2", "none", "2", "1"] * 60))
    fit_study(frame, tmp_path, target="y", kinds={"y": "number"}, models=())
    with pytest.raises(FoldwiseError, match="different column types"):
        fit_study(frame, tmp_path, target="y", kinds={"y": "category"})


def test_with_no_test_rows_all_are_learned_from(customers):
    study = fit_study(customers, test_size=0)
    assert "300 rows for training, and none for the test" in str(study.reading)
    with pytest.raises(FoldwiseError, match="no test rows"):
        study.test()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "spend"}, "both the target and the group"),
        ({"group": "plan"}, "two groups or more"),
        ({"time": "plan"}, "dates or numbers"),
        ({"time": "gaps"}, "missing in 1 row"),
        ({"time": "day", "group": "size"}, "only the time"),
        ({"weight": "plan"}, "must hold numbers"),
        ({"weight": "gaps"}, "missing or negative"),
        ({"cost": 2}, "needs two classes"),
        ({"positive": 1}, "one of two classes"),
        ({"target": "leaves", "positive": "yep"}, '"no" or "yes"'),
        ({"target": "leaves", "cost": 0}, "cost of a false negative"),
    ],
)
def test_invalid_options_raise_a_specific_error(visits, options, message):
    with pytest.raises(FoldwiseError, match=message):
        fit_study(visits.with_columns(gaps=pl.col("age").shift(1)), **options)


def test_a_class_that_begins_late_is_reported_and_stops_no_diagnostic(visits):
    frame = visits.with_columns(y=(pl.col("shop") > 35) & (pl.col("age") > 45)).drop("street")
    study = fit_study(frame, target="y", time="day", models=())
    assert 'The earliest rows have no "True"' in study.findings[-1]
    with pytest.warns(FoldwiseWarning, match="diagnostic is left out"):
        assert study.diagnose().learning is None
