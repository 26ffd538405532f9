"""A study's summary equals that of the unpenalized model, fitted directly on the same rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import foldwise as fw

pytestmark = pytest.mark.usefixtures("skip_plots")

INPUTS = ["age", "plan"]


@pytest.fixture(scope="module")
def policies():
    random, row_count = np.random.default_rng(0), 3000
    age, years = random.normal(size=row_count), random.uniform(0.5, 2, row_count)
    plan, office = random.choice(list("abc"), row_count), random.integers(100, size=row_count)
    mean = years * np.exp(0.5 * age + 0.3 * (plan == "b") + random.normal(0, 0.3, 100)[office])
    table = {"age": age, "plan": plan, "years": years, "claims": random.poisson(mean)}
    weights = random.choice([0, 1, 3], row_count)
    return pd.DataFrame(table | {"office": [f"o{index}" for index in office], "weight": weights})


def assert_same_table(actual, expected):
    assert (actual.terms, actual.errors) == (expected.terms, expected.errors)
    assert actual.rows == pytest.approx(expected.rows)
    assert_allclose(actual.estimates, expected.estimates, atol=1e-6)
    for name in ("std_errors", "log_likelihood", "null_deviance", "dispersion", "r_squared"):
        if (value := getattr(expected, name)) is not None:
            assert_allclose(getattr(actual, name), value, rtol=1e-6)


def test_it_uses_the_training_rows_until_the_study_is_refitted(policies, tmp_path, read_files):
    formula, directory = "claims ~ plan + bs(age, df=4)", tmp_path / "study"
    roles = {"exposure": "years", "group": "office", "weight": "weight"}
    study = fw.Study(
        policies, formula=formula, family="poisson", models="linear", out=directory, **roles
    ).fit()

    def fit_directly(rows):
        rows = rows[rows["weight"] > 0]
        model = fw.LinearRegressor(0, family="poisson", formula=formula)
        return model.fit(rows, None, rows["weight"], rows["office"], exposure="years").summary()

    files, summary = read_files(directory), study.summary()
    assert read_files(directory) == files
    assert_same_table(summary, fit_directly(policies.drop(index=study.sealed_rows)))
    assert "on the training rows" in summary.to_csv()
    assert 'Clusters: rows with the same "office"' in str(summary)
    study.refit()
    assert_same_table(summary := fw.Study.open(directory).summary(), fit_directly(policies))
    assert "on all rows" in str(summary)
    assert study.test().looks == 1


@pytest.mark.slow
@pytest.mark.parametrize("family", ["poisson", "tweedie", "gaussian", None])
@pytest.mark.filterwarnings("ignore:There is no finite estimate")
def test_a_streamed_study_uses_every_row(policies, family, tmp_path, monkeypatch):
    monkeypatch.setattr("foldwise.data.sampling.SAMPLE_ROWS", 1000)
    target = "claims" if family else "tier"
    claims = policies["claims"].where((policies["plan"] != "c") | (family is None), 0)
    table = policies[[*INPUTS, "office", "weight"]].assign(
        **{target: claims if family else claims.clip(upper=2).map("t{}".format)}
    )
    table.to_csv(path := tmp_path / "table.csv", index=False)
    options = {"group": "office", "weight": "weight", "test_size": 0, "memory": "600kB"}
    study = fw.Study(path, target=target, family=family, models="linear", **options).fit()
    assert any("partitions" in note for note in study.reading.notes)
    model = fw.LinearRegressor(0, family=family) if family else fw.LinearClassifier(0)
    if family == "tweedie":
        model.power = study.result.reading.family_shape["power"]
    model.fit(table[INPUTS], table[target], table["weight"], table["office"])
    assert_same_table(study.summary(), model.summary())
    options = {"errors": "classical", "frequency_weights": True}
    assert_same_table(study.summary(**options), model.summary(**options))


def test_the_odds_are_of_the_positive_class_whichever_model_is_selected(customers):
    table = customers.select(*INPUTS, "leaves")
    study = fw.Study(table, target="leaves", positive="no", models="polynomial", test_size=0).fit()
    expected = fw.LinearClassifier(0).fit(table[INPUTS], table["leaves"])
    assert_same_table(study.summary(), expected.summary(reference_class="yes"))


def test_separated_classes_get_the_estimates_of_firth(customers):
    table = customers.to_pandas()[[*INPUTS, "leaves"]]
    table.loc[table["leaves"].eq("yes") & (table.index < 60), "plan"] = "trial"
    summary = fw.Study(table, target="leaves", models="linear", test_size=0).fit().summary()
    expected = fw.LinearClassifier(firth=True).fit(table[INPUTS], table["leaves"]).summary()
    assert_same_table(summary, expected)
    assert '"plan[trial]" separates the classes' in str(summary)


def test_the_models_of_a_grouped_study_do_not_treat_rows_as_independent(policies):
    rows = policies[:600].drop(columns="weight")
    options = {"group": "office", "exposure": "years", "family": "poisson"}
    study = fw.Study(rows, "claims", models="linear", alpha=0, **options).fit()
    assert study.model.summary().errors == "clustered"
    assert_same_table(study.model.summary(), study.summary())
    assert_same_table(study.refit().summary(), study.summary())
    study = fw.Study(rows, "claims", models="additive", **options).fit()
    for model in (study.model, study.refit()):
        assert "not independent" in str(model.summary())
