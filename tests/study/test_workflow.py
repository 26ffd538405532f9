import gc
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics

import foldwise
from foldwise import FoldwiseError, Study

pytestmark = pytest.mark.usefixtures("skip_plots")


def fit_study(frame, out=None, **options):
    return Study(frame, **{"target": "leaves", "models": "linear", **options}, out=out).fit()


def test_the_test_scores_the_saved_model_on_the_test_rows(customers, tmp_path):
    test_rows = customers[fit_study(customers, tmp_path).sealed_rows]
    result = Study.open(tmp_path).test()
    probabilities = foldwise.load(tmp_path / "model.safetensors").predict_proba(test_rows)
    assert (result.rows, result.looks) == (60, 1)
    expected = metrics.log_loss(test_rows["leaves"], probabilities)
    assert result.metrics["log_loss"].estimate == pytest.approx(expected)


@pytest.mark.parametrize(
    ("target", "models"),
    [
        ("leaves", "linear"),
        ("spend", "linear,additive,ensemble"),
        pytest.param("spend", "ensemble", marks=pytest.mark.slow),
        pytest.param("leaves", "ensemble", marks=pytest.mark.slow),
    ],
)
def test_nothing_is_learned_from_test_rows(customers, target, models):
    first = fit_study(customers, target=target, models=models, split="random")
    is_test = pl.int_range(300).is_in(first.sealed_rows.tolist())
    replacements = {
        "age": 1e6 * pl.col("age"),
        "plan": pl.lit("new"),
        "spend": -7 * pl.col("spend"),
    }
    if target != "leaves":  # the draw is stratified by class
        replacements["leaves"] = pl.lit("maybe")
    changed = customers.with_columns(
        pl.when(is_test).then(value).otherwise(name).alias(name)
        for name, value in replacements.items()
    )
    second = fit_study(changed, target=target, models=models, split="random")
    assert second.result == first.result  # which includes the hash of the model file
    assert second.report() == first.report()


def test_a_test_keeps_the_saved_figures_or_redraws_them(customers, tmp_path, monkeypatch):
    for source in ("first", "second"):
        monkeypatch.setattr("foldwise.report.figures.render_svg", lambda *_, svg=source, **__: svg)
        study = fit_study(customers, tmp_path, alpha=len(source))
    monkeypatch.setattr("foldwise.report.figures.render_svg", lambda *_, **__: "third")
    study.test()
    page = (tmp_path / "report.html").read_text()
    assert page.count('src="second"') == page.count("<img") > 0
    (tmp_path / "pictures.safetensors").unlink()
    assert study.report() == page.replace('src="second"', 'src="third"')


def test_testing_the_same_model_again_changes_nothing(customers, tmp_path, read_files):
    first = fit_study(customers, tmp_path).test()
    before = read_files(tmp_path)
    assert Study.open(tmp_path).test() == first
    assert fit_study(customers, tmp_path).test() == first
    assert read_files(tmp_path) == before


def test_a_model_fitted_after_a_test_has_wider_intervals_and_the_first_is_kept(customers, tmp_path):
    first_study = fit_study(customers, tmp_path)
    first, first_rows = first_study.test(), first_study.sealed_rows
    second_study = fit_study(customers, tmp_path, drop="spend", folds=3)
    assert "Test error rate" not in second_study.report()
    second = second_study.test()
    assert second_study.sealed_rows.tolist() == first_rows.tolist()
    assert (first.metrics["error_rate"].exact, second.metrics["error_rate"].exact) == (True, False)
    assert second.looks == 2
    manifest = json.loads((tmp_path / "study.json").read_text())
    assert [result["model"] for result in manifest["looks"]] == [first.model, second.model]
    first_model = foldwise.load(tmp_path / f"model-{first.model[:12]}.safetensors")
    assert "spend" in first_model.feature_names_in_


def test_fits_that_were_never_tested_do_not_widen_intervals(customers, tmp_path):
    fit_study(customers, tmp_path)
    assert fit_study(customers, tmp_path, drop="spend").test().metrics["error_rate"].exact


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda frame: frame, {"seed": 1}, "--seed 0"),
        (lambda frame: frame, {"test_size": 0.3}, "--test-size 0.2"),
        (lambda frame: frame, {"target": "spend"}, 'the target "leaves"'),
        (lambda frame: frame.reverse(), {}, "other data"),
        (lambda frame: frame.head(299), {}, "other data"),
    ],
)
def test_another_split_is_refused(customers, tmp_path, read_files, change, options, message):
    fit_study(customers, tmp_path)
    before = read_files(tmp_path)
    with pytest.raises(FoldwiseError, match=message):
        fit_study(change(customers), tmp_path, **options)
    assert read_files(tmp_path) == before


def test_a_model_file_that_was_replaced_is_not_tested(customers, tmp_path):
    study = fit_study(customers, tmp_path)
    fitted_on_all = foldwise.LinearClassifier().fit(customers[["age"]], customers["leaves"])
    foldwise.save(fitted_on_all, tmp_path / "model.safetensors")
    with pytest.raises(FoldwiseError, match="not the model that this study fitted"):
        study.test()


def test_a_class_found_only_in_the_test_is_reported(customers):
    y = customers["leaves"].to_numpy().copy()
    y[-1] = "died"
    frame = customers.with_columns(leaves=pl.Series(y.tolist()), day=np.arange(300))
    result = fit_study(frame, time="day").test()
    assert '"died", found in 1 test row' in result.notes[0]
    assert np.isfinite(result.metrics["log_loss"].high)
    assert result.metrics["log_loss"].method.endswith("of known classes only")


@pytest.mark.parametrize(
    "target",
    [pd.Series([False, True]), pd.Series(range(12), dtype="category"), pd.Series(["01", "02"])],
)
def test_the_model_predicts_the_frames_own_values(target):
    y = pd.concat([target] * 30, ignore_index=True)
    frame = pd.DataFrame({"copy": "is " + y.astype(str), "y": y})
    frame["y"] = y.astype("category") if isinstance(y[0], str) else y
    model = fit_study(frame, target="y").model
    assert model.classes_.tolist() == target.tolist()
    assert model.score(frame, y) == 1


def test_columns_may_be_named_by_numbers():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)))
    summary = Study(frame, 2, drop=[0]).reading
    assert (summary.target, summary.dropped_columns) == ("2", {"0": "as asked"})


def test_an_unbounded_interval_survives_the_manifest(customers, tmp_path):
    y = np.arange(300.0)
    y[Study(customers, "spend").sealed_rows] = 5
    y[Study(customers, "spend").sealed_rows[0]] = 1000
    result = fit_study(customers.with_columns(y=y), tmp_path, target="y", models=()).test()
    assert result.metrics["rmse"].high == np.inf
    assert Study.open(tmp_path).test() == result


def test_dropped_columns_are_not_kept_in_the_study(customers, tmp_path):
    fit_study(customers.with_columns(secret=pl.lit("hunter2")), tmp_path, drop="secret")
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.iterdir())


def test_a_study_without_a_directory_leaves_nothing(customers, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    study = Study(customers, "leaves", models="linear")
    with pytest.raises(FoldwiseError, match="Call fit"):
        study.test()
    assert "Chose the linear model" in repr(study.fit())
    del study
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_options_may_be_numpy_scalars(customers):
    options = {"seed": 1, "folds": 3, "test_size": 0.25, "alpha": 0.5}
    study = fit_study(customers, sheet=0, **{k: np.array(v)[()] for k, v in options.items()})
    assert study.result == fit_study(customers, sheet="0", **options).result
    assert study.test().rows == 75
