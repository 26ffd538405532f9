import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import foldwise as fw
from foldwise.store.tables import load_table

FORMAT_1 = Path(__file__).parents[1] / "store" / "formats" / "1"


@pytest.fixture
def fit_study(run_command):
    def fit_study(target, *options):
        other = "price" if target == "sold" else "sold"
        arguments = "--target", target, "--drop", other, "--models", "linear", "--no-trees"
        run_command("fit", "homes.csv", *arguments, *options)

    return fit_study


@pytest.fixture
def evaluate(run_command):
    return lambda *arguments: json.loads(run_command("evaluate", *arguments, "--json").stdout)


def test_a_study_is_compared_with_its_test_and_does_not_change(
    fit_study, run_command, evaluate, homes
):
    fit_study("price")
    assert evaluate("homes.study", "homes.csv")["reference_source"] == "cross-validation"
    test = json.loads(run_command("test", "homes.study", "--json").stdout)
    files = {path: path.read_bytes() for path in Path("homes.study").iterdir()}
    homes.assign(price=homes["price"] + 50).to_csv("new.csv", index=False)
    same, worse = evaluate("homes.study", "homes.csv"), evaluate("homes.study", "new.csv")
    assert same["reference"] == test["metrics"] and same["metrics"].keys() == test["metrics"].keys()
    assert (same["change"]["verdict"], worse["change"]["verdict"]) == ("too close to call", "worse")
    assert [(c["column"], c["drifted"]) for c in same["drift"]] == [
        ("area", False),
        ("town", False),
    ]
    assert files == {path: path.read_bytes() for path in Path("homes.study").iterdir()}


def test_the_model_file_alone_knows_its_target_and_positive_class(fit_study, evaluate, homes):
    fit_study("sold", "--positive", "no")
    shutil.move("homes.study/model.safetensors", "model")
    result = evaluate("model", "homes.csv", "--by", "town")
    for town, rows in homes.groupby("town"):
        recall = metrics.recall_score(rows["sold"], fw.load("model").predict(rows), pos_label="no")
        group = result["subgroups"]["town"][town]
        assert group["rows"] == len(rows)
        assert group["metrics"]["recall"]["estimate"] == pytest.approx(recall)


def test_without_the_target_there_is_only_drift(fit_study, run_command, evaluate, homes):
    fit_study("price")
    homes[["area", "town"]].replace("Ayr", "<b>Air").to_csv("new.csv", index=False)
    result = evaluate("homes.study", "new.csv", "--report", "page.html")
    assert "metrics" not in result and result["rows"] == 200
    assert [column["column"] for column in result["drift"] if column["stops_predict"]] == ["town"]
    assert "&lt;b&gt;Air" in Path("page.html").read_text(encoding="utf-8")
    error = run_command("evaluate", "homes.study", "new.csv", "--by", "town", code=2).stderr
    assert 'no column "price"' in error
    run_command("evaluate", "homes.study", "new.csv", "--report", "new.csv", code=2)


def test_the_page_escapes_subgroups_and_shows_the_metrics(fit_study, evaluate, homes):
    fit_study("sold")
    homes.assign(**{"<i>": ["<b>", "c"] * 100}).to_csv("new.csv", index=False)
    result = evaluate("homes.study", "new.csv", "--by", "<i>", "--report", "page.html")
    page = Path("page.html").read_text(encoding="utf-8")
    assert f"{result['metrics']['auc']['estimate']:.4f}" in page and "Calibration" in page
    assert "By &lt;i&gt;" in page and "<td>&lt;b&gt;</td>" in page and "<i>" not in page


def test_an_unnamed_target_needs_the_option(run_command, evaluate, homes):
    model = fw.LinearRegressor(alpha=0).fit(homes[["area"]], homes["price"].to_numpy())
    fw.save(model, "model")
    assert "--target" in run_command("evaluate", "model", "homes.csv").stdout
    r2 = evaluate("model", "homes.csv", "--target", "price")["metrics"]["r2"]["estimate"]
    assert r2 == pytest.approx(homes["area"].corr(homes["price"]) ** 2)
    run_command("evaluate", "model", "homes.csv", "--target", "cost", code=2)


@pytest.mark.parametrize("target", ["price", pytest.param("sold", marks=pytest.mark.slow)])
def test_a_streamed_file_gives_the_same_estimates(fit_study, evaluate, homes, target):
    fit_study(target)
    rows = homes.assign(area=homes["area"] + 30).sort_values("town")
    rows.assign(**{target: rows[target].where(np.arange(200) >= 70)}).to_csv("new.csv", index=False)
    arguments = "homes.study", "new.csv", "--by", "town", "--by", "area"
    in_memory, streamed = evaluate(*arguments), evaluate(*arguments, "--memory", "20KB")

    def list_estimates(result):
        groups = [result, *(g for values in result["subgroups"].values() for g in values.values())]
        return [interval["estimate"] for group in groups for interval in group["metrics"].values()]

    assert list_estimates(streamed) == pytest.approx(list_estimates(in_memory))
    assert streamed["drift"] == in_memory["drift"] and streamed["rows"] == 130


def test_a_study_of_format_1_has_metrics_and_no_drift(evaluate):
    shutil.copytree(FORMAT_1 / "in-memory", "old.study")
    study = fw.Study.open("old.study")
    rows = load_table(Path("old.study/sealed.safetensors"), content="sealed rows")
    pd.DataFrame({c.name: decode_column(c) for c in rows.columns}).to_csv("new.csv", index=False)
    result = evaluate("old.study", "new.csv")
    loss = result["loss"]
    assert result["metrics"][loss]["estimate"] == pytest.approx(study.test().metrics[loss].estimate)
    assert result["drift"] == [] and "no drift statistics" in result["notes"][-1]


def decode_column(column):
    if column.levels is not None:
        return np.array([*column.levels, None], object)[column.values]
    return pd.to_datetime(column.values, unit="D") if column.kind == "date" else column.values
