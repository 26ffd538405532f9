import numpy as np
import polars as pl
import pytest
from sklearn import datasets

from foldwise import Study

HAS_LEFT = pl.col("leaves") == "yes"


@pytest.mark.parametrize(
    ("target", "copy"),
    [
        ("leaves", pl.when(HAS_LEFT).then(pl.lit("closed")).otherwise(pl.lit("open"))),
        ("leaves", pl.when(HAS_LEFT).then(pl.col("age"))),  # present only for those who left
        ("leaves", HAS_LEFT * 100 + pl.col("age")),
        ("spend", (pl.col("spend") * 1.2).round()),
        ("spend", -pl.col("spend").log()),
    ],
)
def test_a_column_that_restates_the_target_is_reported(customers, target, copy):
    frame = customers.with_columns(copy=copy)
    (finding,) = Study(frame, target).findings
    assert finding.startswith('Likely leak: "copy"')
    assert Study(frame, target, drop="copy").findings == []


@pytest.mark.parametrize("load", ["load_iris", "load_wine", "load_breast_cancer", "load_diabetes"])
def test_strong_predictors_are_not_reported_as_leaks(load):
    assert Study(getattr(datasets, load)(as_frame=True).frame, "target").findings == []


def test_rare_classes_and_few_rows_are_reported(customers):
    frame = customers.with_columns(y=np.array(["odd"] * 5 + ["a", "b"] * 150)[:300]).head(50)
    rare_class_finding, small_sample_finding = Study(frame, "y").findings
    assert '"odd"' in rare_class_finding
    assert '"a"' not in rare_class_finding
    assert "only 40 rows" in small_sample_finding


def test_a_row_number_column_is_dropped_or_reported(customers):
    study = Study(customers.with_columns(Respondent=np.arange(300), t=np.arange(300)), "leaves")
    assert study.reading.dropped_columns["Respondent"] == "an identifier"
    assert study.findings == ['Column "t" counts the rows: drop it if it is only a row number.']


def test_duplicate_rows_are_reported_unless_grouped_or_coincidental(customers):
    duplicated = (
        pl.concat([customers, customers.head(60)])
        .drop("id")
        .with_columns(key=pl.col("age").rank("dense") + 0.5)
    )
    assert Study(duplicated, "leaves").findings == []
    (finding,) = Study(duplicated, "leaves", split="random").findings
    assert finding.startswith("Duplicate rows lie on both sides")
    assert Study(duplicated, "leaves", group="key").findings == []
    assert Study(customers[["plan", "leaves"]], "leaves").findings == []


@pytest.mark.parametrize(
    ("name", "finding_count"), [("patient_id", 1), ("Subject", 1), ("households", 0)]
)
def test_a_repeated_identifier_suggests_the_group_option(customers, name, finding_count):
    frame = customers.with_columns(pl.Series(name, np.arange(300) // 4))
    assert [f'--group "{name}"' in finding for finding in Study(frame, "leaves").findings] == [
        True
    ] * finding_count
    assert Study(frame, "leaves", group=name).findings == []


def test_few_positives_are_reported(customers):
    (finding,) = Study(customers.with_columns(y=np.arange(300) % 15 == 0), "y").findings
    assert 'training rows are "True"' in finding


@pytest.mark.usefixtures("skip_plots")
def test_heavy_tails_are_reported(customers):
    heavy_tailed = customers.with_columns(
        pl.col("spend") + 5 * np.random.default_rng(0).standard_cauchy(300)
    )
    findings = [
        Study(frame, "spend", models="linear").fit().result.findings
        for frame in (customers, heavy_tailed)
    ]
    assert [[finding[:11] for finding in study_findings] for study_findings in findings] == [
        [],
        ["Heavy tails"],
    ]
