import io

import pandas as pd
import pytest

import foldwise as fw


def test_a_study_prints_its_table_in_each_format(run_command):
    run_command("fit", "homes.csv", "--target", "sold", "--drop", "price", "--models", "linear")
    summary = fw.Study.open("homes.study").summary()
    assert run_command("summary", "homes.study").stdout == f"{summary}\n"
    for name, text in {"markdown": summary.to_markdown(), "latex": summary.to_latex()}.items():
        assert run_command("summary", "homes.study", "--format", name).stdout == f"{text}\n"
    result = run_command("summary", "homes.study", "--format", "csv", "--errors", "robust")
    table = pd.read_csv(io.StringIO(result.stdout))
    assert table["odds_ratio"].tolist() == pytest.approx(summary.odds_ratios)
    assert set(table["errors"]) == {"robust"}
    assert "Reference levels: town = Ayr" in result.stderr


def test_a_model_file_gives_its_own_table(run_command, homes):
    model = fw.LinearRegressor(0, family="poisson").fit(homes[["area"]], homes["price"].round())
    fw.save(model, "model")
    assert run_command("summary", "model").stdout == f"{model.summary()}\n"
    unscaled = run_command("summary", "model", "--dispersion", "1").stdout
    assert unscaled == f"{model.summary(dispersion=1)}\n" != f"{model.summary()}\n"


@pytest.mark.slow
def test_an_additive_model_lists_its_terms(run_command, homes):
    model = fw.AdditiveRegressor(interactions=0).fit(homes[["area", "town"]], homes["price"])
    fw.save(model, "model")
    table = pd.read_csv(io.StringIO(run_command("summary", "model", "--format", "csv").stdout))
    assert table["term"].tolist() == ["area", "town"]
    assert table["effective_df"].tolist() == pytest.approx(model.summary().degrees_of_freedom)


def test_a_penalized_model_is_refused(run_command, homes):
    fw.save(fw.LinearRegressor(0.5).fit(homes[["area"]], homes["price"]), "model")
    assert "penalized (alpha=0.5)" in run_command("summary", "model", code=2).stderr
