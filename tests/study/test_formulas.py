import re
import shlex

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from onnxruntime import InferenceSession
from typer.testing import CliRunner

from foldwise import FoldwiseError, Study
from foldwise.cli.commands import app

pytestmark = pytest.mark.usefixtures("skip_plots")

FORMULA = "y ~ C(dose, Treatment(20))*z + bs(age, df=4) + np.log(x) + site"
OPTIONS = {"alpha": 0, "family": "gaussian", "split": "random"}


@pytest.fixture
def patients():
    random, row_count = np.random.default_rng(0), 1500
    frame = pd.DataFrame(
        {
            "id": [f"P{row:04}" for row in range(row_count)],
            "x": random.uniform(0.5, 4, row_count).round(3),
            "z": random.normal(size=row_count).round(3),
            "age": random.integers(20, 80, row_count),
            "dose": random.choice([5, 10, 20], row_count),
            "site": random.choice(["north", "south"], row_count, p=[0.3, 0.7]),
        }
    )
    score = np.log(frame.x) + frame.z * (frame.dose == 5) + 2 * np.sin(frame.age / 20)
    y = (score + random.normal(size=row_count)).round(3)
    return frame.assign(y=y, twice_y=2 * y)


def run_command(*arguments, code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def test_the_model_its_effects_and_its_refit_equal_statsmodels(patients):
    study = Study(patients, formula=FORMULA, **OPTIONS).fit()
    assert [c.name for c in study.result.ladder.candidates] == ["baseline", "linear"]
    assert study.reading.dropped_columns == dict.fromkeys(["id", "twice_y"], "not in the formula")
    training = patients.drop(study.sealed_rows)
    expected = smf.ols(FORMULA, training).fit(cov_type="HC1", use_t=True)
    assert_allclose(study.model.coef_, expected.params[study.model.terms_])

    effects = {effect.term: effect for effect in study.result.effects}
    assert effects["site[T.south]"].reference_level == "north"
    assert effects["C(dose, Treatment(20))[T.5]"].reference_level == "20"
    interaction = effects[name := "C(dose, Treatment(20))[T.5]:z"]
    assert_allclose([interaction.low, interaction.high], expected.conf_int().loc[name])
    low, high = np.quantile(training.age, [0.25, 0.75], method="inverted_cdf")
    (curve,) = [effect for name, effect in effects.items() if name.startswith("bs")]
    assert (curve.term, curve.reference_level) == (f"bs(age, df=4) at {high}", str(low))
    predictions = expected.predict(training.iloc[[0, 0]].assign(age=[low, high]))
    assert_allclose(curve.coefficient, np.diff(predictions))

    assert_allclose(study.refit().predict(patients), smf.ols(FORMULA, patients).fit().fittedvalues)


def test_commands_from_fit_to_export(patients, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    patients.assign(ill=np.where(patients.y > 2, "yes", "no")).to_csv("rows.csv", index=False)
    formula = "ill ~ C(dose, ref=20):z + ns(age, df=3) + log(x)"
    assert f"Formula: {formula}" in run_command("fit", "rows.csv", "--formula", formula)
    first = Study.open("rows.study").result
    run_command(*shlex.split(first.command)[1:], "--out", "repeated")
    assert Study.open("repeated").result.effects == first.effects
    for command in ["test", "refit"]:
        run_command(command, "rows.study")
    rows = patients[["dose", "z", "age", "x"]][:10].astype(float)
    rows.to_csv("new.csv", index=False)
    run_command("predict", "rows.study", "new.csv", "--out", "scores.csv")
    run_command("export", "rows.study", "--onnx", "model.onnx")
    _, probabilities = InferenceSession("model.onnx").run(None, {n: rows[n].values for n in rows})
    assert_allclose(probabilities[:, 1], pd.read_csv("scores.csv").p_yes)


@pytest.mark.slow
def test_a_streamed_table_gives_the_same_model(patients, tmp_path):
    patients.to_csv(path := tmp_path / "rows.csv", index=False)
    in_memory, streamed = (
        Study(path, formula=FORMULA, memory=memory, **OPTIONS).fit() for memory in (None, "100kB")
    )
    assert "partitions" in str(streamed.reading)
    assert_allclose(streamed.model.coef_, in_memory.model.coef_)
    assert_allclose(streamed.refit().coef_, in_memory.refit().coef_)
    assert streamed.test().rows == in_memory.test().rows


@pytest.mark.parametrize("memory", ["1GB", pytest.param("100kB", marks=pytest.mark.slow)])
def test_a_domain_error_names_the_row_of_the_file(patients, tmp_path, memory):
    Study(patients, formula="y ~ log(x)", out=tmp_path / "study", **OPTIONS).fit()
    patients.loc[1400, "x"] = 0
    patients.to_csv(path := tmp_path / "rows.csv", index=False)
    message = 'row 1,401, where column "x" is 0'
    with pytest.raises(FoldwiseError, match=message):
        Study(path, formula="y ~ center(log(x))", memory=memory)
    arguments = tmp_path / "study", path, "--out", tmp_path / "scores.csv", "--memory", memory
    assert message in " ".join(run_command("predict", *arguments, code=2).split())


def test_a_row_without_a_target_is_not_checked(patients):
    patients.loc[3, ["x", "y"]] = 0, np.nan
    assert Study(patients, formula="y ~ log(x)").reading.unlabelled_rows == 1


@pytest.mark.slow
def test_dot_with_roles_other_candidates_and_diagnostics(patients):
    formula, models = "y ~ . - id - twice_y - x - dose + C(dose)", "linear,polynomial,additive"
    study = Study(patients, formula=formula, weight="x", models=models).fit()
    assert set(study.diagnose().importance.columns) == {"z", "age", "dose", "site"}
    assert set(study.refit().encoding_.encoders) == {"z", "age", "dose", "site"}


@pytest.mark.slow
def test_a_checkpoint_serves_only_the_same_formula(patients, tmp_path):
    def interrupt(step, fraction):
        if step == "polynomial":
            raise KeyboardInterrupt

    options = {"models": "linear,polynomial", "out": tmp_path, **OPTIONS}
    for formula, expected in [
        ("y ~ log(x)", "linear_ridge: from the interrupted fit"),
        ("y ~ x", "linear"),
    ]:
        with pytest.raises(KeyboardInterrupt):
            Study(patients, formula="y ~ log(x)", **options).fit(interrupt)
        steps = {}
        Study(patients, formula=formula, **options).fit(steps.setdefault)
        assert expected in steps


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name the column to predict with --target"),
        ({"formula": "x + z"}, "Name the column to predict with --target"),
        ({"formula": "y ~ x", "target": "z"}, "Give only one of them"),
        ({"formula": "y + x", "target": "y"}, '"y", which is dropped or has another role'),
        ({"formula": "y ~ x", "drop": "x"}, '"x", which is dropped or has another role'),
        ({"formula": "y ~ site", "group": "site"}, '"site", which is dropped or has another role'),
        ({"formula": "y ~ . - twice"}, 'Did you mean "twice_y"?'),
    ],
)
def test_invalid_options(patients, options, message):
    with pytest.raises(FoldwiseError, match=re.escape(message)):
        Study(patients, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "y ~ 1"}, "uses no column"),
        ({"formula": "y ~ a", "monotone": {"b": "increasing"}}, "not in the formula. Add it"),
    ],
)
def test_a_formula_without_the_required_columns_is_named_as_the_cause(options, message):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=["a", "b", "y"])
    with pytest.raises(FoldwiseError, match=message):
        Study(frame, **options)
