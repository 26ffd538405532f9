"""Counts and amounts through a whole study: the family, exposures, the test and the refit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from typer.testing import CliRunner

import foldwise as fw
from foldwise.cli.commands import app

pytestmark = pytest.mark.usefixtures("skip_plots")

TARGETS = {
    "poisson": lambda random, score: random.poisson(np.exp(0.7 + score)),
    "negative_binomial": lambda random, score: random.negative_binomial(
        1, 1 / (1 + 3 * np.exp(score))
    ),
    "gamma": lambda random, score: random.gamma(2, 70 * np.exp(score)),
    "tweedie": lambda random, score: random.gamma(
        random.poisson(np.exp(score / 2)), 50 * np.exp(score / 2)
    ),
    "gaussian": lambda random, score: random.normal(50 + 4 * score, 3),
}


def generate_table(family, row_count=600):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(row_count, 2)), columns=["a", "b"])
    return frame.assign(y=TARGETS[family](random, 0.5 * frame["a"] - 0.3 * frame["b"]))


def generate_policies(row_count=600):
    random = np.random.default_rng(0)
    age, years = random.normal(size=row_count), random.uniform(0.1, 3, row_count)
    years[::50] = 0
    return pd.DataFrame({"age": age, "years": years, "y": random.poisson(years * np.exp(age / 2))})


def fit_study(frame, **options):
    return fw.Study(frame, "y", **{"models": "linear", "task": "regression"} | options).fit()


@pytest.mark.parametrize("family", TARGETS)
def test_the_family_that_generated_the_target_is_chosen_and_stated(family):
    study = fit_study(generate_table(family))
    summary = study.result.reading
    assert summary.family == study.model.family == family
    assert study.result.ladder.loss == ("rmse" if family == "gaussian" else "deviance")
    assert "--family overrides it" in study.report()
    far_rows = pd.DataFrame({"a": [-40.0], "b": [40.0]})
    with pytest.warns(fw.FoldwiseWarning, match="outside"):
        assert study.model.predict(far_rows) >= 0
        assert study.model.predict_interval(far_rows)[0] >= 0


def test_a_target_with_negative_values_and_a_given_gaussian_are_not_clipped():
    frame = generate_table("poisson")
    assert not fit_study(frame, family="gaussian").model.non_negative
    model = fit_study(frame.assign(y=frame["y"] - 1)).model
    assert (model.family, model.non_negative) == ("gaussian", False)


def test_test_metrics_with_an_exposure_agree_with_scikit_learn(tmp_path):
    frame = generate_policies()
    study = fit_study(frame, exposure="years", out=tmp_path, trees=True)
    assert study.model.terms_.tolist() == ["age"]
    assert "Left out 12 rows of exposure zero." in study.reading.notes
    test, result = frame.iloc[study.sealed_rows], fw.Study.open(tmp_path).test()
    training, predictions = frame.drop(test.index), study.model.predict(test)
    constant = test["years"] * training["y"].sum() / training["years"].sum()
    for estimates, values in ((result.metrics, predictions), (result.baseline, constant)):
        assert estimates["deviance"].estimate == pytest.approx(
            metrics.mean_poisson_deviance(test["y"], values)
        )
        assert estimates["r2"].estimate == pytest.approx(metrics.r2_score(test["y"], values))
    comparison = study.result.ladder
    assert comparison.reference.risk.estimate < comparison["baseline"].risk.estimate
    assert "Rate ratio" in study.report()
    expected = fw.LinearRegressor(study.model.alpha_, family="poisson")
    expected.fit(frame[["age"]], frame["y"], exposure=frame["years"])
    assert_allclose(study.refit().predict(test), expected.predict(test[["age"]], test["years"]))


def test_a_gaussian_offset_is_in_the_predictions_and_the_baseline():
    frame = generate_table("gaussian").assign(known=np.arange(600.0) % 7 * 100)
    study = fit_study(frame.assign(y=frame["y"] + frame["known"]), offset="known", trees=True)
    assert study.result.reading.family == "gaussian"
    assert study.result.ladder.reference.risk.estimate < 4
    assert study.test().metrics["rmse"].estimate < study.test().baseline["rmse"].estimate < 5


def test_the_test_rows_do_not_affect_the_family_and_may_be_outside_its_range():
    frame = generate_table("gamma")
    study = fit_study(frame)
    frame.loc[study.sealed_rows[:3], "y"] = 0
    changed = fit_study(frame)
    assert_array_equal(changed.model.coef_, study.model.coef_)
    assert "deviance leaves them out" in changed.test().notes[-1]


def test_a_streamed_table_gives_the_same_model(tmp_path):
    generate_policies(3000).to_csv(path := tmp_path / "policies.csv", index=False)
    in_memory, streamed = (fit_study(path, exposure="years", memory=m) for m in (None, "300kB"))
    assert "partitions" in str(streamed.reading)
    assert_allclose(streamed.model.coef_, in_memory.model.coef_, rtol=1e-7)
    for name in ("baseline", "linear"):
        assert streamed.result.ladder[name].risk.estimate == pytest.approx(
            in_memory.result.ladder[name].risk.estimate, rel=1e-4
        )
    assert streamed.test().metrics["deviance"].estimate == pytest.approx(
        in_memory.test().metrics["deviance"].estimate
    )


@pytest.mark.parametrize("memory", [None, "300kB"])
@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        ({"y": -1}, {"family": "poisson"}, "-1 in row 2,502, but the poisson family"),
        ({"y": 2, "years": 0}, {"exposure": "years"}, "row 2,502, whose exposure is 0"),
        ({"years": None}, {"exposure": "years"}, '"years" is missing in row 2,502'),
        ({"age": 150}, {"offset": "age", "family": "poisson"}, "offset is 150 in row 2,502"),
        ({}, {"exposure": "years", "family": "gaussian"}, "gaussian family cannot"),
        ({}, {"exposure": "years", "task": "classification"}, "require --task regression"),
        ({}, {"family": "normal"}, "family must be one of"),
    ],
)
def test_invalid_rows_and_options_are_named_before_any_fit(
    tmp_path, memory, cells, options, message
):
    frame = generate_policies(3000)
    frame.loc[2501, list(cells)] = list(cells.values())
    frame.to_csv(path := tmp_path / "policies.csv", index=False)
    with pytest.raises(fw.FoldwiseError, match=message):
        fw.Study(path, "y", memory=memory, **options)


def test_monotone_holds_in_the_chosen_model_and_skips_the_others():
    frame = generate_table("gaussian")
    frame["y"] += 5 * np.sin(2 * frame["a"])
    study = fit_study(frame, models="linear,polynomial,additive", monotone={"A": "increasing"})
    assert study.result.ladder.chosen == "additive"
    assert study.result.ladder.not_fitted == {
        "polynomial": "was skipped: it cannot hold --monotone."
    }
    grid = pd.DataFrame({"a": np.linspace(-2, 2, 50), "b": np.linspace(0, 1e-12, 50)})
    for model in (study.model, study.refit()):
        assert np.diff(model.predict(grid)).min() > -1e-9


def test_amounts_with_an_exposure_have_the_actual_total():
    frame = generate_table("tweedie").assign(years=np.resize([0.01, 1.0], 600))
    study = fit_study(frame, exposure="years", models="baseline", test_size=0)
    assert study.model.family == "tweedie"
    assert study.model.predict(frame).sum() == pytest.approx(frame["y"].sum())


def test_an_offset_in_the_units_of_a_positive_target_selects_the_gaussian():
    frame = generate_table("gaussian").assign(budget=np.linspace(1000, 5000, 600))
    study = fit_study(frame.assign(y=frame["y"] + frame["budget"]), offset="budget")
    assert study.model.family == "gaussian"
    assert study.model.intercept_ == pytest.approx(50, abs=1)


def test_an_exposure_with_a_labelled_target_names_the_coding():
    frame = generate_policies()
    with pytest.raises(fw.FoldwiseError, match="Write an event as 1"):
        fw.Study(frame.assign(y=frame["y"] > 0), "y", exposure="years")


@pytest.mark.parametrize("labels", [("churned", "stayed"), ("yes", "no")])
def test_monotone_is_the_direction_of_the_positive_class(labels):
    frame = generate_table("poisson")
    frame["y"] = np.where(frame["y"] > 3, *labels)
    model = fw.Study(frame, "y", models="linear", monotone={"a": "increasing"}).fit().model
    probabilities = model.predict_proba(pd.DataFrame({"a": [-1.0, 1.0], "b": [0.0, 0.0]}))
    low, high = probabilities[:, model.classes_.tolist().index(labels[0])]
    assert high > low + 0.2


def test_a_streamed_prediction_names_the_row_of_a_missing_exposure(tmp_path):
    frame = generate_policies()
    model = fw.LinearRegressor(0.1, family="poisson")
    model.fit(frame[["age", "years"]], frame["y"], exposure="years")
    fw.save(model, model_path := tmp_path / "model.safetensors")
    frame.loc[501, "years"] = None
    frame.to_csv(path := tmp_path / "policies.csv", index=False)
    result = CliRunner().invoke(app, ["predict", str(model_path), str(path), "--memory", "10kB"])
    assert '"years" is missing in row 502' in result.output
    assert not result.stdout


def test_a_first_period_of_zeros_does_not_make_the_baseline_win():
    frame = generate_table("poisson").assign(day=np.arange(600.0))
    frame["y"] = np.random.default_rng(0).poisson(np.exp(1 + frame["a"])) * (frame["day"] >= 250)
    study = fit_study(frame, time="day", drop="day", family="poisson")
    assert study.result.ladder.chosen == "linear"
