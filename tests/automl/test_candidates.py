"""The contract of `Candidate`, over the built-in ones and one that is defined here."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.automl.candidates import CANDIDATES, Candidate, get_candidate

pytestmark = pytest.mark.usefixtures("skip_plots")


class LassoCandidate(Candidate):
    name = "lasso"

    def create_estimator(self, data, config):
        estimator = fw.LinearClassifier if data.is_classification else fw.LinearRegressor
        return estimator(l1_ratio=1.0, **config.estimator_options)

    def describe(self, model):
        return f"{np.count_nonzero(model.coef_)} terms"

    def clone_for_refit(self, model):
        return replace(model, alpha=model.alpha_)


LASSO = LassoCandidate()


@pytest.fixture(autouse=True)
def register_lasso():
    CANDIDATES.append(LASSO)
    yield
    CANDIDATES.remove(LASSO)


@pytest.mark.parametrize("target", ["spend", "leaves"])
@pytest.mark.parametrize("name", [candidate.name for candidate in [*CANDIDATES, LASSO]])
def test_a_candidate_runs_through_a_whole_study(customers, tmp_path, name, target):
    study = fw.Study(customers, target, models=name, folds=3, preset="fast", out=tmp_path).fit()
    candidate, comparison, model = get_candidate(name), study.result.ladder, study.model
    assert (comparison.chosen, comparison.not_fitted) == (name, {})
    assert comparison[name].settings == candidate.describe(model) != ""
    assert comparison[name].settings in study.report()

    clone = candidate.clone_for_refit(model)
    assert type(clone) is type(model) and not hasattr(clone, "family_")
    assert type(study.refit()) is type(model)
    reopened = fw.Study.open(tmp_path)
    np.testing.assert_array_equal(reopened.model.predict(customers), model.predict(customers))
    assert comparison.loss in reopened.test().metrics


def test_names_are_unique():
    assert len({candidate.name for candidate in CANDIDATES}) == len(CANDIDATES)


def test_a_new_candidate_is_selected_where_it_is_best():
    x = np.random.default_rng(0).normal(size=(150, 101))
    frame = pl.from_numpy(x[:, 1:]).with_columns(y=x[:, 1] + x[:, 2] + x[:, 0])
    study = fw.Study(frame, "y", models="polynomial,lasso").fit()
    assert study.result.ladder.chosen == "lasso"
    assert np.count_nonzero(study.model.coef_) < 50


def test_an_inapplicable_candidate_is_skipped_with_its_reason(customers, monkeypatch):
    monkeypatch.setattr(LassoCandidate, "explain_inapplicable", lambda *_: "it needs more rows.")
    comparison = fw.Study(customers, "spend", models="linear,lasso").fit().result.ladder
    assert comparison.not_fitted == {"lasso": "was skipped: it needs more rows."}
