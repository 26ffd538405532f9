import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from onnxruntime import InferenceSession

import foldwise

FIT = ["fit", "homes.csv", "--models", "linear", "--target"]


def test_inspect_shows_types_missing_cells_and_means(run_command):
    Path("small.csv").write_text("size;colour\n1,5;red\n?;blue\n2,5;red\n")
    actual = json.loads(run_command("inspect", "small.csv", "--json").stdout)
    size, colour = actual["columns"]
    assert (actual["rows"], size["kind"], size["missing"], size["mean"]) == (3, "number", 1, 2)
    assert (colour["kind"], "mean" in colour) == ("category", False)
    assert '"blue", "red"' in run_command("inspect", "small.csv").stdout


def test_predict_matches_the_model_row_by_row(run_command, homes):
    run_command(*FIT, "price")
    new_rows = homes[["sold", "town", "area"]][::-1]
    new_rows.to_csv("new.csv", index=False)
    run_command("predict", "homes.study", "new.csv", "--out", "out.csv")
    predictions, model = pd.read_csv("out.csv"), foldwise.load("homes.study/model.safetensors")
    assert list(predictions) == ["prediction", "low", "high"]
    np.testing.assert_allclose(
        predictions.T, [model.predict(new_rows), *model.predict_interval(new_rows)]
    )
    stdout = run_command("predict", "homes.study/model.safetensors", "new.csv").stdout
    assert stdout == Path("out.csv").read_text()


@pytest.mark.slow
def test_only_the_tree_reference_and_the_diagnostics_need_scikit_learn():
    script = f"""if True:
        import sys
        sys.modules["sklearn"] = None
        from foldwise.cli.commands import app
        for words in ({" ".join(FIT)!r} + " sold", "test homes.study", "refit homes.study",
                      "predict homes.study homes.csv --out out.csv"):
            assert not app(words.split(), standalone_mode=False)"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert len(pd.read_csv("out.csv")) == 200


def test_a_model_without_intervals_still_predicts(run_command, homes):
    model = foldwise.LinearRegressor(alpha=0).fit(homes[["area"]], homes.price)
    foldwise.save(model, "plain.safetensors")
    result = run_command("predict", "plain.safetensors", "homes.csv")
    assert "low and high are empty" in result.stderr
    rows = list(csv.reader(io.StringIO(result.stdout)))[1:]
    assert [float(row[0]) for row in rows] == pytest.approx(model.predict(homes))
    assert {cell for row in rows for cell in row[1:]} == {""}


def test_an_unseen_level_is_one_plain_line(run_command):
    run_command(*FIT, "sold")
    Path("new.csv").write_text("area,town,price\n40,Cork,80\n")
    result = run_command("predict", "homes.study", "new.csv")
    assert result.stdout.startswith("prediction,p_no,p_yes\nyes,")
    (line,) = result.stderr.splitlines()
    assert line.startswith('Warning: Column "town"')


@pytest.mark.parametrize(
    "out", ["homes.csv", "link.csv", "homes.study/model.safetensors", "homes.study/study.json"]
)
def test_predict_never_overwrites_what_it_reads(run_command, out):
    run_command(*FIT, "price")
    Path("link.csv").symlink_to("homes.csv")
    before = Path(out).read_bytes()
    assert (
        "would destroy"
        in run_command("predict", "homes.study", "homes.csv", "--out", out, code=2).stderr
    )
    assert Path(out).read_bytes() == before


def test_predict_rejects_an_output_path_in_the_input_directory(run_command, homes):
    run_command(*FIT, "price")
    Path("parts").mkdir()
    homes.to_csv("parts/a.csv", index=False)
    for out in ("parts/a.csv", "parts/new.csv"):
        error = run_command("predict", "homes.study", "parts", "--out", out, code=2).stderr
        assert "part of the table" in error
    assert [path.read_text()[:4] for path in Path("parts").iterdir()] == ["area"]


def test_users_text_stays_text(run_command, homes):
    labels = {"yes": "=1+1", "no": 'a"; drop, [red]'}
    renamed = homes.assign(sold=homes.sold.map(labels)).rename(columns={"town": "\x1b[2Jtown"})
    renamed.to_csv("homes.csv", index=False)
    assert "[red]" in run_command(*FIT, "sold", "--positive", labels["no"]).stdout
    assert "\x1b" not in run_command("inspect", "homes.csv").stdout
    header, *rows = csv.reader(
        io.StringIO(run_command("predict", "homes.study", "homes.csv").stdout)
    )
    assert header == ["prediction", "p_=1+1", 'p_a"; drop, [red]']
    assert {row[0] for row in rows} == {"'=1+1", labels["no"]}


def test_signed_numbers_are_written_as_they_are(run_command, homes):
    homes.assign(sold=homes.sold.map({"yes": 1, "no": -1})).to_csv("homes.csv", index=False)
    run_command(*FIT, "sold")
    predictions = pd.read_csv(
        io.StringIO(run_command("predict", "homes.study", "homes.csv").stdout)
    )
    assert predictions.prediction.tolist() == np.where(predictions["p_1"] > 0.5, 1, -1).tolist()


def test_kept_columns_are_copied_verbatim(run_command):
    run_command(*FIT, "price", "--drop", "sold")
    Path("new.csv").write_text("Home ID,area,town,low\n007,40.50,Ayr,=A1\n8,60,Bath,\n")
    keep = ["--keep", "home_id", "--keep", "area", "--keep", "low"]
    rows = list(
        csv.reader(io.StringIO(run_command("predict", "homes.study", "new.csv", *keep).stdout))
    )
    assert rows[0] == ["Home ID", "area", "low (input)", "prediction", "low", "high"]
    assert [row[:3] for row in rows[1:]] == [["007", "40.50", "'=A1"], ["8", "60", ""]]
    assert (
        "no column"
        in run_command("predict", "homes.study", "new.csv", "--keep", "z", code=2).stderr
    )


def test_a_column_type_can_be_changed_in_the_same_study(run_command, homes):
    homes.assign(store=np.arange(200) % 40).to_csv("homes.csv", index=False)
    output = run_command("inspect", "homes.csv", "--kind", "store=category", "--json").stdout
    assert json.loads(output)["columns"][-1]["kind"] == "category"
    run_command(*FIT, "price")
    run_command(*FIT, "price", "--kind", "store=category")
    assert "--kind store=category" in foldwise.Study.open("homes.study").result.command
    assert "COL=KIND" in run_command("inspect", "homes.csv", "--kind", "store", code=2).stderr


def test_inspect_shows_how_each_column_is_encoded(run_command):
    days = np.datetime64("2024-01-01") + np.arange(400)
    shops = [f"s{row % 40 if row > 10 else 100 + row}" for row in range(400)]
    pd.DataFrame({"day": days, "shop": shops}).to_csv("sales.csv", index=False)
    output = run_command("inspect", "sales.csv").stdout
    assert '"day": used as year, season, weekday, weekend' in output
    assert '"shop": 11 rare levels pooled as (other)' in output


def test_export_writes_onnx_but_never_over_the_study(run_command, homes):
    run_command(*FIT, "price", "--drop", "sold")
    run_command("export", "homes.study", "--onnx", "homes.onnx")
    feed = {name: homes[name].to_numpy() for name in ("area", "town")}
    (actual,) = InferenceSession("homes.onnx").run(["prediction"], feed)
    np.testing.assert_allclose(actual, foldwise.Study.open("homes.study").model.predict(homes))
    run_command("export", "homes.study", "--onnx", "homes.study/model.safetensors", code=2)
