import numpy as np
import polars as pl
import pytest

from foldwise import FoldwiseError, Study


@pytest.mark.parametrize(
    ("values", "task"),
    [
        (["a", "b", "c"], "classification"),
        ([True, False], "classification"),
        ([-1, 1], "classification"),
        (list(range(10)), "classification"),
        ([1, 2, 3], "classification"),
        ([3, 4, 5, 6, 7, 8, 9], "regression"),
        ([0.5, 1.5, 2.5], "regression"),
        (list(range(100)), "regression"),
    ],
)
def test_the_task_is_inferred(customers, values, task):
    frame = customers.with_columns(y=pl.Series((values * 300)[:300]))
    assert Study(frame, "y").reading.task == task


def test_an_inferred_task_is_reported_and_can_be_overridden(customers):
    frame = customers.with_columns(y=np.arange(300) % 4)
    assert "--task overrides" in str(Study(frame, "y").reading)
    overridden = Study(frame, "y", task="regression").reading
    assert (overridden.task, overridden.task_reason, overridden.classes) == ("regression", None, [])


def test_rows_without_a_target_are_dropped_and_counted(customers):
    frame = customers.with_columns(spend=pl.Series([None] * 50 + customers["spend"][50:].to_list()))
    study = Study(frame, "spend")
    summary = study.reading
    assert (summary.unlabelled_rows, summary.training_rows, summary.sealed_rows) == (50, 200, 50)
    assert study.sealed_rows.min() >= 50
    assert "50 rows whose target is missing: empty, or a word such as NA" in str(summary)


def test_unknown_and_none_are_classes_and_a_marker_is_reported(customers):
    y = ["unknown", "None", "mild", "NA", "n/a"] * 60
    summary = Study(customers.with_columns(y=pl.Series(y)), "y").reading
    assert (summary.classes, summary.unlabelled_rows) == (["None", "mild", "unknown"], 120)
    assert '3 classes ("None", "mild", "unknown")' in str(summary)
    assert '"NA", "n/a" read as missing' in str(summary)
    declared = Study(customers.with_columns(y=pl.Series(y, dtype=pl.Categorical)), "y").reading
    assert (len(declared.classes), declared.unlabelled_rows) == (5, 0)


def test_a_target_in_per_cent_is_reported_as_fractions(customers):
    frame = customers.with_columns(pl.format("{}%", "spend").alias("spend"))
    assert "In the target: percentages read as fractions." in str(Study(frame, "spend").reading)


def test_dropped_columns_are_reported(customers):
    dropped_columns = Study(customers, "leaves", drop="spend").reading.dropped_columns
    assert dropped_columns == {"id": "an identifier", "spend": "as asked"}


def test_a_second_class_of_one_row_is_reported(customers):
    y = np.full(300, "well")
    y[0] = "ill"
    with pytest.raises(FoldwiseError, match='"ill" in just one training row'):
        Study(customers.with_columns(y=y), "y")


def test_a_class_only_in_the_test_set_is_reported(customers):
    y = np.full(300, "well")
    y[-1] = "ill"
    with pytest.raises(FoldwiseError, match='"ill" all fell among the test rows'):
        Study(customers.with_columns(y=y, day=np.arange(300)), "y", time="day")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "id"}, "too many to learn as classes"),
        ({"target": "spend", "task": "classification"}, "--task regression"),
        ({"task": "regression"}, "holds labels"),
        ({"task": "ranking"}, "regression or classification"),
        ({"drop": ["leaves"]}, "cannot be dropped"),
        ({"drop": ["agee"]}, 'Did you mean "age"'),
        ({"drop": ["age", "plan", "spend"]}, "No column is left"),
        ({"test_size": 20}, "between 0 and 1"),
        ({"test_size": 0.99}, "change --test-size"),
        ({"split": "time"}, "auto or random"),
        ({"allow_leak": "agee"}, 'Did you mean "age"'),
        ({"seed": -1}, "--seed"),
        ({"folds": 1}, "--folds"),
        ({"folds": 241}, "241 folds"),
        ({"models": "linear,forest"}, 'no model "forest"'),
        ({"alpha": -1}, "--alpha"),
        ({"alpha": 1, "models": "mlp"}, "--alpha needs"),
    ],
)
def test_invalid_options_raise_a_specific_error(customers, options, message):
    with pytest.raises(FoldwiseError, match=message):
        Study(customers, **{"target": "leaves", **options}).fit()
