import numpy as np
import polars as pl
import pytest

from foldwise import Study
from foldwise.automl.cross_validation import CrossValidationData
from foldwise.errors import FitError
from foldwise.estimators.linear import LinearRegressor

pytestmark = pytest.mark.usefixtures("skip_plots")


def test_the_default_compares_the_whole_portfolio(customers):
    progress_calls = []
    study = Study(customers, "spend").fit(
        lambda candidate, fraction: progress_calls.append((candidate, fraction))
    )
    comparison = study.result.ladder
    names = ["baseline", "linear", "polynomial", "additive", "trees", "mlp", "ensemble"]
    assert [candidate.name for candidate in comparison.candidates] == names
    assert {name for name, fraction in progress_calls if fraction == 1} == set(names)
    assert comparison.chosen == comparison.best
    assert comparison.reference.risk.estimate == comparison["trees"].risk.estimate
    assert comparison["linear"].risk.low < 5 < comparison["linear"].risk.high
    standard_deviation = np.delete(customers["spend"].to_numpy(), study.sealed_rows).std()
    assert comparison["baseline"].risk.estimate == pytest.approx(standard_deviation, rel=0.02)
    gap = comparison["baseline"].risk.estimate - comparison[comparison.best].risk.estimate
    assert comparison["baseline"].excess.estimate == pytest.approx(gap)


def test_the_lowest_loss_is_selected_and_the_simplest_is_named():
    x, noise = np.random.default_rng(3).normal(size=(2, 300))
    frame = pl.DataFrame({"x": x, "y": x + 0.13 * x**2 + noise})
    comparison = Study(frame, "y", models="linear,polynomial").fit().result.ladder
    assert comparison["polynomial"].risk.estimate < comparison["linear"].risk.estimate
    assert (comparison.chosen, comparison.simplest) == ("polynomial", "linear")
    assert "within one standard error is the linear model" in str(comparison)
    study = Study(frame, "y", models="linear,polynomial", prefer="simple").fit()
    assert (study.result.ladder.chosen, study.model.degree_) == ("linear", 1)


@pytest.mark.parametrize("scale", [1, 1e5])
def test_a_sparse_truth_selects_the_elastic_net_in_any_unit(scale):
    x = np.random.default_rng(0).normal(size=(150, 101))
    frame = pl.from_numpy(x[:, 1:]).with_columns(y=scale * (x[:, 1] + x[:, 2] + x[:, 0]))
    study = Study(frame, "y", models="linear").fit()
    assert np.count_nonzero(study.model.coef_) < 50
    assert study.result.ladder["linear"].risk.estimate < 1.2 * scale


def test_trees_that_are_not_among_the_models_are_only_a_reference(customers):
    frame = customers.with_columns(spend=pl.col("spend") + 200 * (pl.col("age") // 10 % 2))
    comparison = Study(frame, "spend", models="linear", trees=True).fit().result.ladder
    assert comparison.chosen == "linear" and comparison.reference.excess.high < 0
    assert "for reference, never chosen" in str(comparison)
    assert "add trees to --models" in str(comparison)


def test_a_quadratic_target_selects_the_polynomial_candidate(customers):
    frame = customers.with_columns(spend=pl.col("spend") + (pl.col("age") - 45) ** 2 / 5)
    assert Study(frame, "spend", models="linear,polynomial").fit().result.ladder.chosen == (
        "polynomial"
    )


def test_noise_mostly_selects_the_baseline(customers):
    chosen = []
    for seed in range(10):
        frame = customers.with_columns(y=np.random.default_rng(seed).normal(size=300))
        chosen.append(Study(frame, "y", models="linear").fit().result.ladder.chosen)
    assert chosen.count("baseline") >= 8


@pytest.mark.parametrize("fault", ["raises", "gives NaN"])
def test_a_failed_candidate_is_reported_and_never_selected(customers, monkeypatch, fault):
    original_fit = CrossValidationData.fit

    def fit_with_fault(self, model, **overrides):
        held_out = original_fit(self, model, **overrides)
        if isinstance(model, LinearRegressor):
            if fault == "raises":
                raise FitError("It diverged.")
            held_out.scores[0, 0] = np.nan
        return held_out

    monkeypatch.setattr(CrossValidationData, "fit", fit_with_fault)
    result = Study(customers, "spend", models="linear,mlp").fit().result
    assert result.ladder.chosen == "mlp"
    assert "linear failed: " in str(result)
    assert result.effects == []


def test_the_baseline_is_not_selected_when_every_model_fails(customers, tmp_path):
    frame = customers.with_columns(old=pl.col("age") > 45)[["age", "old"]]
    with pytest.raises(FitError, match='linear model failed: Column "age" separates'):
        Study(frame, "old", models="linear", alpha=0, out=tmp_path).fit()
    assert not list(tmp_path.iterdir())


def test_the_polynomial_candidate_is_skipped_without_numbers(customers):
    study = Study(customers, "spend", models="linear,polynomial", drop="age").fit()
    assert "polynomial was skipped" in str(study.result.ladder)


def test_a_given_alpha_reaches_the_model(customers):
    assert Study(customers, "spend", models="linear", alpha=0.25).fit().model.alpha_ == 0.25


def test_effects_are_in_the_users_units(customers):
    study = Study(customers, "spend", models="linear", drop="leaves").fit()
    age, plan = study.result.effects
    assert (age.term, age.coefficient) == ("age", pytest.approx(3, abs=0.1))
    assert (plan.term, plan.reference_level) == ("plan[gold]", "basic")
    assert plan.coefficient == pytest.approx(20, abs=2)


def test_a_missing_cell_is_compared_with_the_average_value(customers):
    is_missing = np.arange(300) % 4 == 0
    age = np.where(is_missing, np.nan, customers["age"])
    frame = pl.DataFrame({"age": age, "y": np.where(is_missing, 45 + 50, age)})
    effect = Study(frame, "y", models="linear").fit().result.effects[0]
    assert (effect.term, effect.reference_level) == ("age (is missing)", "the average value")
    assert effect.coefficient == pytest.approx(50, abs=3)


def test_classes_of_five_four_and_one_keep_their_columns(customers):
    y = np.full(300, "a")
    training = np.delete(np.arange(300), Study(customers, "leaves").sealed_rows)
    y[training[:10]] = list("bbbbbccccd")
    study = Study(customers.with_columns(y=y), "y", preset="fast").fit()
    assert list(study.model.classes_) == study.result.reading.classes == ["a", "b", "c", "d"]
    assert '"d" (1 row)' in study.result.findings[0]
    assert study.test().metrics["error_rate"].estimate < 0.1


def test_a_table_of_only_text_gets_the_linear_model():
    random = np.random.default_rng(0)
    words = random.choice(["good", "bad", "fresh", "stale", "tea", "was", "very", "the"], (200, 8))
    frame = pl.DataFrame({"review": list(map(" ".join, words)), "y": (words == "good").any(axis=1)})
    comparison = Study(frame, "y", kinds={"review": "text"}).fit().result.ladder
    assert comparison.chosen == "linear"
    assert "every input is text" in comparison.not_fitted["mlp"]
