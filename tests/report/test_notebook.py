"""The HTML that a notebook shows."""

import numpy as np
import polars as pl
import pytest

import foldwise as fw

NAME = "<i>name</i>"


def test_results_show_their_names_escaped():
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    X, y = pl.DataFrame({NAME: x}), np.where(x + noise > 1, NAME, "no")
    study = fw.Study(X.with_columns(y=pl.Series(y)), "y", models="linear", positive=NAME)
    assert "Not fitted" in study._repr_html_()
    result, model = study.fit().result, fw.LinearClassifier(0.1)
    named = [study, result, result.reading, result.diagnostics, study.threshold(), study.summary()]
    named += [fw.compare({NAME: model, "other": fw.LinearClassifier(10)}, X, y)]
    named += [fw.permutation_importance(model, X, y), result.diagnostics.confusion]
    for item in named:
        assert "&lt;i&gt;name" in item._repr_html_()
        assert "<i>" not in item._repr_html_()
    for item in (
        result.ladder,
        study.test(),
        result.diagnostics.calibration,
        *result.diagnostics.curves,
    ):
        assert "<table>" in item._repr_html_()
    assert (risk := fw.estimate_risk(model, X, y)).brief in risk._repr_html_()


@pytest.mark.slow
def test_a_network_summarizes_its_layers():
    X = np.random.default_rng(0).normal(size=(30, 3))
    summary = fw.MLPRegressor("plain", hidden=(4,), epochs=1).fit(X, X[:, 0]).summary()
    assert (summary.widths, summary.parameter_counts) == ((3, 4, 4, 1), (16, 0, 5))
    assert "21 parameters" in str(summary)
    assert "<td>Dense(outputs=4" in summary._repr_html_()
