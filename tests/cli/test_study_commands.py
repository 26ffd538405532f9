import io
import json
import sys
from pathlib import Path

import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

import foldwise

FIT = ["fit", "homes.csv", "--models", "linear", "--target"]


def test_fit_prints_results_on_stdout_and_progress_on_stderr(run_command):
    result = run_command(*FIT, "price")
    assert "regression" in result.stdout
    assert "Chose the linear model" in result.stdout
    assert "100%" in result.stderr
    assert "100%" not in result.stdout
    assert {"model.safetensors", "report.html"} <= {p.name for p in Path("homes.study").iterdir()}


def test_json_has_the_fixed_shapes_and_test_needs_no_data_file(run_command):
    fit = json.loads(run_command(*FIT, "sold", "--json", "--test-size", 0.25).stdout)
    assert fit["chosen"] == "linear"
    assert [model["name"] for model in fit["models"]] == ["baseline", "linear"]
    assert all(model["low"] < model["estimate"] < model["high"] for model in fit["models"])
    Path("homes.csv").unlink()
    test = json.loads(run_command("test", "homes.study", "--json").stdout)
    assert (test["rows"], test["looks"]) == (50, 1)
    assert list(test["metrics"]) == ["error_rate", "log_loss", "brier", "auc"]
    assert list(test["metrics"]["auc"]) == ["estimate", "low", "high", "method", "exact"]
    assert "Test error rate" in Path("homes.study/report.html").read_text()


def test_a_leak_stops_the_fit_until_it_is_dropped_or_allowed(run_command, homes):
    homes.assign(tax=homes.price / 10).to_csv("homes.csv", index=False)
    error_result = run_command(*FIT, "price", code=2)
    assert '--drop "tax"' in error_result.stderr and '--allow-leak "tax"' in error_result.stderr
    assert not Path("homes.study").exists()
    assert "leak" not in run_command(*FIT, "price", "--drop", "tax").stdout
    assert run_command(*FIT, "price", "--allow-leak", "Tax").stdout.startswith('Likely leak: "tax"')
    assert 'Likely leak: "tax"' in run_command("test", "homes.study").stdout
    assert Path("homes.study/report.html").read_text().count("Likely leak") == 1


@pytest.mark.parametrize("command", ["test", "refit"])
def test_data_must_be_the_study_s_own_table(run_command, homes, command):
    run_command(*FIT, "price")
    homes.to_csv("moved.csv", sep=";", index=False)
    homes[::-1].to_csv("other.csv", index=False)
    assert (
        run_command(command, "homes.study", "--data", "moved.csv").stdout
        == run_command(command, "homes.study").stdout
    )
    assert (
        "is not the table"
        in run_command(command, "homes.study", "--data", "other.csv", code=2).stderr
    )
    assert (
        "absent.csv" in run_command(command, "homes.study", "--data", "absent.csv", code=2).stderr
    )


@pytest.mark.parametrize("missing", ["the extra", "a GPU"])
@pytest.mark.slow
def test_cuda_never_falls_back_to_the_cpu(run_command, monkeypatch, missing):
    if missing == "a GPU":
        monkeypatch.setattr(pytest.importorskip("torch").cuda, "is_available", lambda: False)
    else:
        monkeypatch.delitem(sys.modules, "foldwise.compute.cuda.backend", raising=False)
        monkeypatch.setitem(sys.modules, "torch", None)
    result = run_command(*FIT, "price", "--device", "cuda", code=2)
    (line,) = result.stderr.splitlines()
    assert "[cuda]" in line
    assert result.stdout == ""
    assert [path.name for path in Path().iterdir()] == ["homes.csv"]


@pytest.mark.slow
def test_the_demo_is_deterministic(run_command):
    first = run_command("demo").stdout
    assert "p_malignant" in first
    assert run_command("demo").stdout == first


@pytest.mark.slow
def test_telco_churn_is_as_good_as_a_tuned_scikit_learn_model(run_command, shared_data):
    path = shared_data / "tables" / "telco_churn.csv"
    run_command("fit", path, "--target", "Churn", "--models", "linear")
    loss = json.loads(run_command("test", "telco_churn.study", "--json").stdout)["metrics"][
        "log_loss"
    ]

    frame = pd.read_csv(path, na_values=" ").drop(columns="customerID")
    y, is_test = frame.pop("Churn"), frame.index.isin(foldwise.Study(path, "Churn").sealed_rows)
    text = list(frame.select_dtypes(exclude="number"))
    peer = make_pipeline(
        make_column_transformer((OneHotEncoder(), text), remainder=SimpleImputer()),
        StandardScaler(),
        LogisticRegressionCV(scoring="neg_log_loss", solver="newton-cholesky"),
    )
    with threadpool_limits(1):  # NumPy's and SciPy's BLAS threads would wait on each other
        peer.fit(frame[~is_test], y[~is_test])
    peer_loss = log_loss(y[is_test], peer.predict_proba(frame[is_test]))
    assert loss["estimate"] == pytest.approx(peer_loss, abs=0.02)


def test_predict_follows_the_cost_and_then_the_refit(run_command):
    fit = json.loads(run_command(*FIT, "sold", "--cost", 9, "--positive", "no", "--json").stdout)
    assert (fit["positive"], fit["threshold"]) == ("no", 0.1)
    test_stdout = run_command("test", "homes.study").stdout
    before = pd.read_csv(io.StringIO(run_command("predict", "homes.study", "homes.csv").stdout))
    assert "every row" in run_command("refit", "homes.study").stdout
    after = pd.read_csv(io.StringIO(run_command("predict", "homes.study", "homes.csv").stdout))
    for predictions in (before, after):
        assert (predictions.prediction == "no").equals(predictions.p_no > 0.1)
    assert not before.p_no.equals(after.p_no)
    assert run_command("test", "homes.study").stdout == test_stdout
