"""Time limits and interruptions. A clock that the test advances stands for the time of fits."""

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.automl import portfolio
from foldwise.automl.candidates import LinearCandidate

pytestmark = pytest.mark.usefixtures("skip_plots")
MODELS = "linear,polynomial,additive,ensemble"


@pytest.fixture
def curved(customers):
    age = pl.col("age")
    return customers.with_columns(
        spend=pl.col("spend") + (age - 45) ** 2 / 20 + 6 * (age / 3).sin()
    )


@pytest.mark.parametrize(
    ("late_candidate", "fitted"),
    [
        ("baseline", ["linear"]),
        ("additive", ["linear"]),
        ("polynomial", ["linear", "additive", "ensemble"]),
    ],
)
def test_a_time_limit_ends_with_the_models_so_far(curved, monkeypatch, late_candidate, fitted):
    now = [0.0]
    monkeypatch.setattr(portfolio, "monotonic", lambda: now[0])

    def advance_clock(name, fraction):
        now[0] += 1e12 * (name == late_candidate)

    study = fw.Study(curved, "spend", models=MODELS, time_limit=1e9).fit(advance_clock)
    comparison = study.result.ladder
    assert [candidate.name for candidate in comparison.candidates] == ["baseline", *fitted]
    skipped = set(MODELS.split(",")) - set(fitted)
    assert comparison.not_fitted == dict.fromkeys(skipped, portfolio.TIME_LIMIT_REASON)
    assert study.test().metrics["r2"].low > 0.8 and study.model.has_intervals


@pytest.mark.parametrize("memory", [None, pytest.param("1MB", marks=pytest.mark.slow)])
def test_a_resumed_ensemble_has_the_same_bits(curved, tmp_path, memory):
    if memory:
        noise = np.random.default_rng(0).normal(size=30_000)
        curved = pl.concat([curved.drop("id")] * 100).with_columns(pl.col("age") + noise)
        product = pl.col("age") * noise * np.roll(noise, 1)  # which only the polynomial can fit
        curved = curved.with_columns(
            u=noise, v=np.roll(noise, 1), spend=pl.col("spend") + product / 20
        )
    curved.write_parquet(path := tmp_path / "table.parquet")
    options = {"models": MODELS, "memory": memory, "family": "gaussian"}

    def interrupt(name, fraction):
        if name == "ensemble":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fw.Study(path, "spend", out=tmp_path / "a", **options).fit(interrupt)
    steps = []
    resumed = fw.Study(path, "spend", out=tmp_path / "a", **options)
    resumed.fit(lambda name, _: steps.append(name))
    direct = fw.Study(path, "spend", out=tmp_path / "b", **options).fit()
    assert "additive: from the interrupted fit" in steps and "additive" not in steps
    assert len(direct.result.ladder.ensemble_weights) > 1
    assert resumed.result == direct.result


def test_the_importance_is_left_out_when_the_time_has_passed(curved):
    study = fw.Study(curved, "spend", models="linear", time_limit=1e-6).fit()
    assert study.result.ladder.chosen == "linear" and not study.result.diagnostics.importance
    assert "importance was not measured" in study.report()


def test_a_member_with_the_log_link_is_refitted_on_a_negative_test_row(curved, monkeypatch):
    variants = {"linear_ridge": {}, "linear_log": {"family": "gamma"}}
    monkeypatch.setattr(LinearCandidate, "list_variants", lambda *_: variants)
    spend = np.exp(curved["age"].to_numpy() / 20) + np.random.default_rng(0).random(300)
    options = {"models": "linear,ensemble", "family": "gaussian", "allow_leak": "age"}
    spend[fw.Study(curved, "spend", **options).sealed_rows[0]] = -1
    study = fw.Study(curved.with_columns(spend=spend), "spend", **options).fit()
    comparison = study.result.ladder
    assert comparison.chosen == "ensemble" and comparison.ensemble_weights["linear_log"] > 0.5
    assert comparison["linear"].risk.estimate > 2 * comparison["ensemble"].risk.estimate
    assert study.refit().members_["linear_log"].family == "gaussian"
