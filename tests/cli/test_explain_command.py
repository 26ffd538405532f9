import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import logit

import foldwise as fw

FIT = ["fit", "homes.csv", "--models", "linear", "--target"]


def read_output(result):
    return pd.read_csv(io.StringIO(result.stdout), keep_default_na=False)


def sum_contributions(frame):
    return (frame.base_value + frame.filter(like="contribution_").sum(axis=1)).to_numpy()


def test_contributions_add_up_to_the_prediction(run_command):
    run_command(*FIT, "price")
    result = run_command("explain", "homes.study", "homes.csv", "--keep", "town", "--out", "o.csv")
    assert "Wrote 200 explanations" in result.stderr
    frame = pd.read_csv("o.csv")
    contributions = ["contribution_area", "contribution_town", "contribution_sold"]
    assert list(frame) == ["town", "prediction", "base_value", *contributions]
    predictions = read_output(run_command("predict", "homes.study", "homes.csv")).prediction
    assert sum_contributions(frame) == approx(frame.prediction) == predictions
    for options, message in [
        (["--class", "a"], "predicts a number"),
        (["--top", "0"], "--top"),
        (["--out", "homes.csv"], "would destroy"),
    ]:
        assert (
            message in run_command("explain", "homes.study", "homes.csv", *options, code=2).stderr
        )


@pytest.mark.parametrize(("positive", "negative"), [("no", "yes"), ("yes", "no")])
def test_the_positive_class_is_explained(run_command, positive, negative):
    run_command(*FIT, "sold", "--positive", positive)
    run_command("refit", "homes.study")
    for source in ("homes.study", "homes.study/model.safetensors"):
        scores = logit(read_output(run_command("predict", source, "homes.csv"))[f"p_{positive}"])
        result = run_command("explain", source, "homes.csv")
        assert f"log odds of class {positive}" in result.stderr
        assert sum_contributions(read_output(result)) == approx(scores)
    other = run_command("explain", source, "homes.csv", "--class", negative)
    assert sum_contributions(read_output(other)) == approx(-scores)
    error = run_command("explain", source, "homes.csv", "--class", "maybe", code=2).stderr
    assert '--class is one of "no", "yes", not "maybe"' in error


def test_reasons_replace_contributions_and_stay_text(run_command, homes):
    X = homes[["area", "town"]].rename(columns={"area": "=area"})
    fw.save(fw.LinearClassifier(alpha=0).fit(X, homes.sold), "model")
    Path("new.csv").write_text("=area,town\n31.5,Ayr\n149,Bath\n")
    frame = read_output(run_command("explain", "model", "new.csv", "--top", "3"))
    assert list(frame) == ["prediction", "base_value", "reason_1", "reason_2", "reason_3"]
    assert frame.reason_1[0].startswith("'=area is 31.5: raises the odds of class yes by a factor")
    assert frame.reason_1[1].startswith("'=area is 149: lowers the odds of class yes")
    assert frame.reason_2[1].startswith("town is Bath: ")
    assert frame.reason_3.tolist() == ["", ""]


@pytest.mark.slow
def test_streaming_changes_neither_the_background_nor_the_contributions(run_command, homes):
    random = np.random.default_rng(0)
    large = homes.sample(80_000, replace=True, random_state=0)
    large[["area", "price"]] += random.normal(size=(80_000, 2))
    large.to_csv("large.csv", index=False)
    frames = []
    for name, options in [("a", []), ("b", ["--memory", "8MB"])]:
        formula = ["--formula", "price ~ log(area) * town + sold", "--models", "linear"]
        run_command("fit", "large.csv", *formula, "--out", name, *options)
        frames.append(read_output(run_command("explain", name, "large.csv", *options)))
    assert not Path("b/rows.safetensors").exists()
    assert fw.Study.open("a").model.background_.numbers == approx(
        fw.Study.open("b").model.background_.numbers
    )
    np.testing.assert_allclose(*frames, atol=1e-6)


def test_a_format_1_study_is_explained(run_command):
    directory = Path(__file__).parents[1] / "store" / "formats" / "1"
    shutil.copytree(directory / "binary-cost", "old.study")
    pd.DataFrame(json.loads((directory / "expected.json").read_text())["table"]).to_csv("new.csv")
    positive = fw.Study.open("old.study").result.reading.classes[1]
    probabilities = read_output(run_command("predict", "old.study", "new.csv"))[f"p_{positive}"]
    frame = read_output(run_command("explain", "old.study", "new.csv"))
    assert sum_contributions(frame) == approx(logit(probabilities))
