import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import datasets
from sklearn.metrics import get_scorer, roc_auc_score

import foldwise as fw
from foldwise import Study

pytestmark = pytest.mark.usefixtures("skip_plots")


def make_table(seed, make_target, row_count=400):
    random = np.random.default_rng(seed)
    X = random.normal(size=(row_count, 3))
    return pl.DataFrame(X, ["a", "b", "c"]).with_columns(y=make_target(random, *X.T))


ORDERED_TARGETS = {
    "counts": lambda random, a, b, c: random.poisson(np.exp(1 + 0.4 * a)).clip(0, 12),
    "counts of a square": lambda random, a, b, c: random.poisson(0.5 + 2 * a**2).clip(0, 12),
    "counts of noise": lambda random, a, b, c: random.poisson(3, len(a)),
    "counts with many zeros": lambda random, a, b, c: random.poisson(3, len(a)) * (a + b > 0),
    "rating of 10": lambda random, a, b, c: (
        (5.5 + 2 * a + random.normal(size=len(a))).round().clip(1, 10)
    ),
    "rating of 5": lambda random, a, b, c: (
        1 + np.digitize(b + random.normal(size=len(a)), [-1, 0, 0.5, 1])
    ),
}


@pytest.mark.parametrize("name", ORDERED_TARGETS)
def test_counts_and_ratings_are_regression(name):
    tables = (make_table(seed, ORDERED_TARGETS[name]) for seed in range(20))
    assert {Study(table, "y").reading.task for table in tables} == {"regression"}


@pytest.mark.parametrize("load", ["load_digits", "load_iris", "load_wine"])
def test_numbered_classes_stay_classes(load):
    table = getattr(datasets, load)(as_frame=True).frame
    assert Study(table, "target").reading.task == "classification"


def test_codes_with_gaps_are_classes():
    codes = np.array([30, 10, 60, 20, 50, 40])
    table = make_table(0, lambda _, a, b, c: codes[np.argmax([a, b, c, -a, -b, -c], axis=0)])
    assert len(Study(table, "y").reading.classes) == 6


@given(st.integers(0, 999), st.sampled_from([None, "shop"]))
def test_the_test_set_is_stratified_for_a_rare_class(seed, group):
    table = make_table(0, lambda _, a, b, c: a >= np.sort(a)[-10], 500)
    table = table.with_columns(shop=np.arange(500) // 2 if group else 0)
    study = Study(table, "y", seed=seed, group=group)
    assert (len(study.sealed_rows), table["y"][study.sealed_rows].sum()) == (100, 2)


@pytest.mark.parametrize(
    ("common", "rare", "expected"),
    [
        ("good", "bad", "bad"),
        ("benign", "malignant", "malignant"),
        (2, 1, "1"),
        (1, 0, "1"),
        (1, -1, "1"),
        ("Yes", "No", "Yes"),
        ("Y", "N", "Y"),
        (True, False, "True"),
        ("show", "no show", "no show"),
    ],
)
def test_the_rarer_class_is_positive_unless_the_labels_say_otherwise(common, rare, expected):
    table = make_table(0, lambda _, a, b, c: np.where(a + b > 2.3, rare, common))
    assert Study(table, "y").reading.classes[1] == expected


def test_a_cost_is_about_the_rarer_class():
    table = make_table(0, lambda _, a, b, c: np.where(a + b > 2.3, "bad", "good"), 1000)
    study = Study(table, "y", models="linear", cost=10).fit()
    for model in (study.model, study.refit()):
        is_flagged = model.predict_proba(table)[:, 0] > 1 / 11
        assert (model.predict(table) == "bad").tolist() == is_flagged.tolist()


@pytest.mark.parametrize("labels", [("Normal", "abnormal"), ("10", "9x"), ("-1", "-2")])
def test_classes_are_in_numpy_s_order(labels):
    table = make_table(0, lambda random, a, b, c: np.where(a + b > c / 4, *labels))
    table = table.with_columns(pl.col("y").cast(pl.Categorical))
    typed, study = fw.read_table(table), Study(table, "y", models="linear").fit()
    for model in (study.model, fw.LinearClassifier().fit(typed.drop(["y"]), typed["y"])):
        y = table["y"].to_numpy().astype(model.classes_.dtype)
        assert model.classes_.tolist() == np.unique(y).tolist()
        assert get_scorer("roc_auc")(model, table.drop("y"), y) > 0.99
    test = table[study.sealed_rows]
    expected = roc_auc_score(y[study.sealed_rows], study.model.decision_function(test))
    assert study.test().metrics["auc"].estimate == pytest.approx(expected)
