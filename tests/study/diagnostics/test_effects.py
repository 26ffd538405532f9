import numpy as np
import polars as pl
import pytest
from scipy import stats

from foldwise import Study

pytestmark = pytest.mark.usefixtures("skip_plots")


def fit_study_result(frame, target, **options):
    return Study(frame, target, models="linear", test_size=0, **options).fit().result


@pytest.mark.parametrize(("positive", "sign"), [("yes", 1), ("no", -1)])
def test_the_odds_ratio_of_a_two_by_two_table(positive, sign):
    """The interval is Woolf's."""
    cells = {("basic", "no"): 300, ("basic", "yes"): 100, ("gold", "no"): 80, ("gold", "yes"): 120}
    rows = [cell for cell, count in cells.items() for _ in range(count)]
    result = fit_study_result(
        pl.DataFrame(rows, ["plan", "y"], orient="row"), "y", positive=positive
    )
    (effect,) = result.effects
    log_odds = sign * np.log(300 * 120 / (100 * 80))
    margin = 1.96 * np.sqrt(sum(1 / count for count in cells.values()))
    assert (effect.term, effect.reference_level, effect.target_class) == (
        "plan[gold]",
        "basic",
        positive,
    )
    assert effect.coefficient == pytest.approx(log_odds, abs=1e-5)
    assert (effect.low, effect.high) == pytest.approx([log_odds - margin, log_odds + margin], 1e-4)


def test_a_level_of_one_class_gets_firths_estimate():
    """In a two-by-two table, that adds a half to each cell."""
    rows = [("basic", "no")] * 150 + [("basic", "yes")] * 50 + [("gold", "yes")] * 40
    (effect,) = fit_study_result(pl.DataFrame(rows, ["plan", "y"], orient="row"), "y").effects
    assert effect.coefficient == pytest.approx(np.log(150.5 * 40.5 / (50.5 * 0.5)), 1e-4)


def test_a_level_of_one_class_that_is_not_shown_leaves_the_others_their_estimates(monkeypatch):
    monkeypatch.setattr("foldwise.study.diagnostics.effects.MAX_EFFECTS", 1)
    rows = [("a", "no")] * 150 + [("a", "yes")] * 50 + [("b", "no")] * 20 + [("b", "yes")] * 80
    frame = pl.DataFrame([*rows, ("c", "no")], ["plan", "y"], orient="row")
    assert fit_study_result(frame, "y").effects[0].coefficient == pytest.approx(np.log(12), 1e-5)


def test_a_slope_has_the_robust_interval(customers):
    x, y = customers["age"].to_numpy(), customers["spend"].to_numpy()
    line, centered = stats.linregress(x, y), x - x.mean()
    residuals = y - line.intercept - line.slope * x
    error = np.sqrt(300 / 298 * (centered**2 @ residuals**2)) / (centered @ centered)
    (effect,) = fit_study_result(customers[["age", "spend"]], "spend").effects
    assert (effect.low, effect.high) == pytest.approx(
        stats.t.interval(0.95, 298, line.slope, error)
    )


@pytest.mark.parametrize(
    ("rows", "options", "reason"),
    [
        (19, {}, "too few rows"),
        (300, {"time": "age"}, "in time"),
        (300, {"weight": "age"}, "weight"),
    ],
)
def test_no_interval_is_given_where_it_would_mislead(customers, rows, options, reason):
    result = fit_study_result(customers.head(rows), "spend", drop="leaves", **options)
    assert reason in result.effects_note
    assert {effect.low for effect in result.effects} == {None}


def test_a_column_that_others_determine_is_flagged(customers):
    noise = np.random.default_rng(1).normal(size=(2, 300))
    frame = customers[["age", "plan", "spend"]].with_columns(
        tenure=pl.Series(14 * noise[0]), both=pl.col("age") + pl.Series(14 * noise[0] + noise[1])
    )
    flagged = {
        effect.term: effect.collinear_with for effect in fit_study_result(frame, "spend").effects
    }
    assert (flagged["age"], flagged["plan[gold]"]) == ("both", None)


def test_the_training_risk_is_the_chosen_models_own(customers):
    study = Study(customers, "spend", models="linear", test_size=0, drop=["id", "leaves"]).fit()
    residuals = study.model.predict(customers) - customers["spend"].to_numpy()
    assert study.result.diagnostics.training_risk == pytest.approx(np.sqrt(np.mean(residuals**2)))


def test_a_level_of_one_row_is_no_effect_and_the_others_have_row_counts(customers):
    frame = customers[["age", "plan", "spend"]].with_columns(flag=pl.Series(np.eye(300)[0]))
    frame[0, "plan"], frame[0, "spend"] = "unique", 500
    result = fit_study_result(frame, "spend")
    gold_count = (frame["plan"] == "gold").sum()
    assert {e.term: e.rows for e in result.effects} == {"age": 300, "plan[gold]": gold_count}
