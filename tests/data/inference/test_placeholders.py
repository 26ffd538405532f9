"""Placeholders and `na_values`: the same cells are missing in every container, and in new rows."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import foldwise as fw
from foldwise.data.execution import ExecutionConfig
from foldwise.data.partitioned_table import concatenate_tables
from foldwise.data.readers.opening import ReadOptions
from tests.data.summaries import compute_fingerprint

TEMPERATURES = np.random.default_rng(0).normal(20, 3, 300).round(2).tolist()
AGES = [18 + row % 70 for row in range(300)]
RATINGS = [1 + row % 5 for row in range(300)]
DAYS = [f"20{10 + row % 9}-03-{1 + row % 28:02}" for row in range(300)]


def read_cells(cells, name="x", **options):
    return fw.read_table(pd.DataFrame({name: cells}), **options)[name]


def make_frame(code_count=20):
    frame = pd.DataFrame({"x": TEMPERATURES, "y": 2 * np.array(TEMPERATURES)})
    frame.loc[: code_count - 1, "x"] = -999
    return frame


@pytest.mark.parametrize(
    ("cells", "codes"),
    [
        (TEMPERATURES, [-999]),
        (TEMPERATURES, [-200, -200]),
        (TEMPERATURES, [9999, -9999.9]),
        (TEMPERATURES, [-32768, 9.96921e36]),
        (AGES, [999, 998, 998]),
        (AGES, [-9, -9, -8, -8]),
        (RATINGS, [99, 99, 88, 88]),
        (DAYS, ["1900-01-01", "1970-01-01", "2999-12-31"]),
        (DAYS, ["0001-01-01", "9999-12-31", "4712-12-31"]),
    ],
)
def test_a_code_far_from_the_other_values_is_missing(read_column, cells, codes):
    typed = np.array([*cells, *codes], "M8[s]" if cells is DAYS else np.float32)
    for column in (read_column([*cells, *codes]), read_cells(typed)):
        assert np.flatnonzero(column.is_missing).tolist() == list(range(300, 300 + len(codes)))


@pytest.mark.parametrize(
    "cells",
    [
        [*AGES, 88, 98, 99, 99],
        [*RATINGS, 99],
        [*RATINGS, 1000, 1000],
        [*range(0, 41_000, 100), 99_999, 99_999],
        [*range(-500, 500, 100)] * 2,
        [-100, 0, 100] * 9,
        [*range(-9, 9)] * 2,
        [0, 999] * 9,
        [1, 2, 3, 999],
        [*RATINGS[:20], *[999] * 300],
        [f"{year}-01-01" for year in range(1970, 2020, 10)] * 3,
        ["1970-01-01", "1971-05-06", *DAYS],
    ],
)
def test_a_plausible_value_is_kept(cells):
    assert read_cells(cells).missing_count == 0


@pytest.mark.parametrize(
    ("cells", "code"), [(range(1, 1500, 5), -200), (range(25), 99), ([19, 49, 29] * 9, 999)]
)
def test_an_ambiguous_code_raises_and_either_option_settles_it(cells, code):
    cells = [*cells, code, code]
    with pytest.raises(fw.FoldwiseError, match=rf'"x" has {code} in 2 rows.*--na-values.*--kind'):
        read_cells(cells)
    assert read_cells(cells, na_values=code).missing_count == 2
    assert read_cells(cells, kinds={"x": "number"}).values.tolist() == cells
    assert read_cells(cells, unused=["x"]).missing_count == 0


def test_masking_keeps_the_fingerprint():
    tables = [fw.read_table(make_frame(), kinds=kinds) for kinds in (None, {"x": "number"})]
    assert [table["x"].missing_count for table in tables] == [20, 0]
    assert compute_fingerprint(tables[0]) == compute_fingerprint(tables[1])


@pytest.mark.parametrize(("extreme", "missing_count"), [(30, 2), (5000, 0)])
def test_all_rows_of_a_streamed_table_decide(tmp_path, extreme, missing_count):
    frame = pd.DataFrame({"x": [*AGES[:150], 9999, extreme, 9999, *AGES], "label": "?!"})
    config = ExecutionConfig(1000, None, tmp_path, None, sampler=lambda *_: np.arange(100))
    table = config.read(frame, ReadOptions(na_values="?!"), force_streaming=True)
    rows = concatenate_tables(list(table.partitions.iter_results(lambda partition: partition)))
    in_memory = fw.read_table(frame, na_values="?!")
    assert len(table.partitions) > 1
    assert (rows["x"].missing_count, rows["label"].missing_count) == (missing_count, len(frame))
    assert table.sample["x"].column_format == in_memory["x"].column_format
    assert table.fingerprint == compute_fingerprint(in_memory)


@pytest.mark.filterwarnings("ignore:Column .* is missing")
@pytest.mark.parametrize("code_count", [1, 20])
@pytest.mark.parametrize("convert", [pd.DataFrame, np.asarray])
def test_a_model_remembers_its_placeholders(tmp_path, code_count, convert):
    frame, new = make_frame(code_count), pd.DataFrame({"x": [-999, 25.0]})
    with pytest.warns(fw.FoldwiseWarning, match='-999 in "x'):
        model = fw.LinearRegressor(alpha=0).fit(convert(frame[["x"]]), frame["y"])
    fw.save(model, tmp_path / "model")
    expected = model.predict(convert(new.replace(-999, np.nan)))
    assert expected[1] == pytest.approx(50, abs=0.01)
    np.testing.assert_array_equal(fw.load(tmp_path / "model").predict(convert(new)), expected)


@pytest.mark.filterwarnings("ignore::foldwise.FoldwiseWarning")
def test_a_model_and_its_export_remember_na_values(tmp_path):
    frame = pd.DataFrame({"x": RATINGS, "town": ["Ayr", "Bath", "void"] * 100})
    table = fw.read_table(frame, na_values=["void", "x=5"])
    model = fw.LinearRegressor(alpha=0).fit(table, frame["x"] ** 2 + frame.index % 3)
    expected = model.predict(pd.DataFrame({"x": [None, 2], "town": ["Ayr", None]}))
    new = {"x": np.array([5.0, 2]), "town": np.array(["Ayr", "void"], object)}
    fw.save(model, tmp_path / "model")
    fw.export_onnx(model := fw.load(tmp_path / "model"), tmp_path / "model.onnx")
    exported = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, new)[0]
    texts = pd.DataFrame({"x": ["5.0", "void"], "town": ["Ayr", "void"]})
    assert model.predict(texts)[0] == expected[0]
    for rows in (pd.DataFrame(new), fw.read_table(pd.DataFrame(new))):
        np.testing.assert_array_equal(model.predict(rows), expected)
    np.testing.assert_allclose(exported.ravel(), expected)


def test_na_values_match_by_value_and_by_column(read_content):
    content = "a;b;day\n-1,0;-1;01.01.2000\n2,5;3;02.01.2000\n"
    table = read_content(content, na_values=["A=-1", "2000-01-01"])
    assert [column.missing_count for column in table.columns] == [1, 0, 1]


def test_a_study_drops_rows_whose_target_is_a_placeholder():
    study = fw.Study(make_frame().rename(columns={"x": "y", "y": "x"}), "y")
    assert study.reading.unlabelled_rows == 20
    assert '-999 in "y"' in str(study.reading)


def test_a_target_array_with_a_placeholder_or_a_mask_raises():
    frame = make_frame()
    with pytest.raises(fw.FoldwiseError, match='"x" has -999 far from'):
        fw.LinearRegressor().fit(frame[["y"]], frame["x"])
    for estimator in (fw.LinearRegressor(), fw.LinearClassifier()):
        with pytest.raises(fw.FoldwiseError, match=r"missing .* in 60 rows, first in row 2"):
            estimator.fit(frame[["y"]], np.ma.masked_equal(RATINGS, 2))
    real = fw.read_table(frame, kinds={"x": "number"})["x"]
    predictions = fw.LinearRegressor().fit(frame[["y"]], real).predict(frame[["y"]])
    assert predictions.mean() == pytest.approx(frame["x"].mean())
    assert fw.estimate_risk(fw.LinearRegressor(), frame[["y"]], real).estimate > 100


def test_a_masked_array_has_no_placeholders():
    x = np.append(np.arange(38.0) % 10, [77, 77])[:, None]
    y = 13 * x[:, 0] - 2  # which ends in 999
    with pytest.raises(fw.FoldwiseError, match=r"has 77 in 2 rows.*np\.ma\.array\(X\)"):
        fw.LinearRegressor().fit(x, np.ma.array(y))
    with pytest.raises(fw.FoldwiseError, match=r"has 999 far from.*np\.ma\.array\(y\)"):
        fw.LinearRegressor().fit(np.ma.array(x), y)
    model = fw.LinearRegressor(alpha=0).fit(np.ma.array(x), np.ma.array(y))
    assert model.predict(x) == pytest.approx(y)
    assert model.score(x, y) == pytest.approx(1)
    assert fw.estimate_risk(model, np.ma.array(x), np.ma.array(y)).estimate < 1e-6


def test_na_values_may_be_a_dict_by_column():
    table = fw.read_table({"a": [1, 2, 3], "b": [1, 2, 3]}, na_values={"a": [1, 2], "b": 3})
    assert [column.missing_count for column in table.columns] == [2, 1]
