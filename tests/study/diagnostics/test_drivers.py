import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import mean_poisson_deviance, precision_score, recall_score

from foldwise import Study

pytestmark = pytest.mark.usefixtures("skip_plots")


def fit_diagnostics(frame, target, **options):
    return (
        Study(frame, target, **{"models": "linear", "test_size": 0} | options)
        .fit()
        .result.diagnostics
    )


@pytest.mark.parametrize("options", [{}, pytest.param({"memory": "20KB"}, marks=pytest.mark.slow)])
def test_a_linear_models_importance_follows_the_formula(options):
    """Permuting x adds 2·β²·var(x) to the squared error."""
    a, b, noise = np.random.default_rng(0).normal(size=(3, 2000))
    frame = pl.DataFrame({"b": b, "a": a, "y": 2 * a + b + noise})
    importance = fit_diagnostics(frame, "y", **options).importance
    assert importance.columns == ["a", "b"]
    assert_allclose([rise.estimate for rise in importance.rises], np.sqrt([9, 3]) - 1, rtol=0.1)


def test_overfitting_does_not_inflate_the_importance_of_noise():
    """On its training rows, permuting the noise column would raise the RMSE by about 0.2."""
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 1000))
    frame = pl.DataFrame(
        {"x": x, "noise": [f"v{i % 200}" for i in range(1000)], "y": 3 * x + noise}
    )
    options = {"alpha": 1e-6, "kinds": {"noise": "category"}, "split": "random"}
    diagnostics = fit_diagnostics(frame, "y", **options)
    assert diagnostics.importance.columns == ["x", "noise"]
    assert abs(diagnostics.importance.rises[1].estimate) < 0.06


def test_screening_finds_the_signal_among_many_columns():
    x = np.random.default_rng(0).normal(size=(600, 301))
    frame = pl.DataFrame(x[:, :300]).with_columns(
        y=pl.Series(3 * x[:, 299] + 2 * x[:, 7] + x[:, 300])
    )
    columns = fit_diagnostics(frame, "y").importance.columns
    assert (columns[:2], len(columns)) == (["column_299", "column_7"], 24)


def test_partial_dependence_is_the_mean_prediction_with_the_column_replaced(customers):
    frame = customers[["age", "plan", "leaves"]].head(200)
    study = Study(frame, "leaves", models="linear", positive="no", test_size=0).fit()
    curve = study.result.diagnostics.partial_dependence[0]
    expected = [
        study.model.predict_proba(frame.with_columns(age=age))[:, 0].mean() for age in curve.grid
    ]
    assert (curve.column, curve.target_class, sum(curve.rows)) == ("age", "no", 200)
    assert_allclose(curve.predictions, expected)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["polynomial", "additive", "mlp"])
def test_a_nonlinear_model_has_its_own_drivers(model):
    x, other, noise = np.random.default_rng(0).uniform(-1, 1, (3, 1000))
    frame = pl.DataFrame({"other": other, "x": x, "y": 4 * x**2 + noise})
    study = Study(frame, "y", models=model, trees=False).fit()
    curve = study.result.diagnostics.partial_dependence[0]
    assert curve.column == "x"
    assert_allclose(curve.predictions, 4 * np.square(curve.grid), atol=0.4)
    assert bool(curve.low) == (model == "additive")
    if curve.low:
        effect = study.model.compute_effects()["x"]
        widths = np.interp(curve.grid, effect.grids[0], (effect.high - effect.low)[0])
        assert_allclose(np.subtract(curve.high, curve.low), widths)


def test_a_date_is_one_driver():
    random = np.random.default_rng(0)
    days = random.integers(18_000, 19_100, 1000)
    y = (
        8 * ((days + 3) % 7 > 4)
        + 5 * np.sin(2 * np.pi * days / 365.2425)
        + random.normal(size=1000)
    )
    frame = pl.DataFrame({"day": days.astype("datetime64[D]"), "y": y})
    study = Study(frame, "y", models="linear", split="random").fit()
    (effect,), diagnostics = study.result.effects, study.result.diagnostics
    assert diagnostics.importance.columns == [effect.term] == ["day"]
    dates = np.array([effect.reference_level, effect.level], "datetime64[D]")
    assert_allclose(np.diff(study.model.predict(pl.DataFrame({"day": dates}))), effect.coefficient)
    months, weekdays = diagnostics.partial_dependence
    assert months.labels[np.argmax(months.predictions)] in ("March", "April")
    assert_allclose(np.diff(weekdays.predictions), [0, 0, 0, 0, 8, 0], atol=0.4)
    assert "season cos" not in study.report()


def test_an_exposure_gives_rates_and_the_deviance_explained():
    random = np.random.default_rng(0)
    years, is_urban = random.uniform(0.5, 4, 1500), random.random(1500) < 0.5
    claims = random.poisson(years * np.where(is_urban, 3, 1))
    frame = pl.DataFrame(
        {"area": np.where(is_urban, "urban", "rural"), "years": years, "claims": claims}
    )
    study = Study(frame, "claims", models="linear", family="poisson", exposure="years").fit()
    (levels,) = study.result.diagnostics.partial_dependence
    assert dict(zip(levels.labels, levels.predictions, strict=True)) == pytest.approx(
        {"rural": 1, "urban": 3}, 0.1
    )
    test = frame[study.sealed_rows]
    rate = np.delete(claims, study.sealed_rows).sum() / np.delete(years, study.sealed_rows).sum()
    model, null = (
        mean_poisson_deviance(test["claims"], p)
        for p in (study.model.predict(test), rate * test["years"])
    )
    assert study.test().performance.metrics["deviance_explained"] == pytest.approx(1 - model / null)


@pytest.mark.parametrize("positive", ["yes", "no"])
def test_the_test_figures_are_of_the_positive_class(customers, positive):
    study = Study(customers, "leaves", models="linear", positive=positive).fit()
    test, metrics = customers[study.sealed_rows], study.test().performance.metrics
    labels = test["leaves"].to_list(), list(study.model.predict(test))
    assert metrics["precision"] == pytest.approx(precision_score(*labels, pos_label=positive))
    assert metrics["recall"] == pytest.approx(recall_score(*labels, pos_label=positive))
