import numpy as np
import pandas as pd
import pytest

from foldwise.data.column import Column, ColumnType
from foldwise.data.readers.read import read_table
from foldwise.data.table import Table
from foldwise.errors import FoldwiseError, FoldwiseWarning
from foldwise.preprocessing.preprocessor import Preprocessor

TRAINING = pd.DataFrame({"size": [1.0, 2, 3, 6] * 25, "colour": ["red", "red", "red", "blue"] * 25})


def fit_preprocessor(frame):
    return Preprocessor.fit(read_table(pd.DataFrame(frame)))


def transform_frame(preprocessor, frame):
    return preprocessor.transform(read_table(pd.DataFrame(frame), like=preprocessor))


def test_features_have_numbers_codes_and_level_frequencies():
    preprocessor = fit_preprocessor(TRAINING.assign(id=range(100), blank=np.nan))
    features = transform_frame(preprocessor, TRAINING[:4])
    assert preprocessor.dropped_columns == {"id": "an identifier", "blank": "empty"}
    assert (preprocessor.number_names, preprocessor.levels) == (("size",), (("blue", "red"),))
    assert features.numbers.tolist() == [[1], [2], [3], [6]]
    assert features.codes.tolist() == [[1], [1], [1], [0]]
    assert features.frequencies[0].tolist() == [0.25, 0.75]


def test_columns_and_levels_are_matched_by_name_whatever_their_case():
    features = transform_frame(
        fit_preprocessor(TRAINING), {"extra": [[]], "COLOUR": ["Blue "], "size": ["4"]}
    )
    assert (features.numbers.tolist(), features.codes.tolist()) == ([[4]], [[0]])


def test_case_still_matters_where_it_did_in_training():
    preprocessor = fit_preprocessor({"letter": ["a", "A"] * 5})
    assert transform_frame(preprocessor, {"letter": ["A"] * 20 + ["a"]}).codes[-2:, 0].tolist() == [
        0,
        1,
    ]


def test_an_absent_column_is_named():
    with pytest.raises(FoldwiseError, match='lack: "size"'):
        transform_frame(fit_preprocessor(TRAINING), TRAINING[["colour"]])
    with pytest.raises(FoldwiseError, match='lack: "X"'):
        transform_frame(fit_preprocessor({"x": [1, 2], "X": [3, 4]}), {"x": [1]})


def test_a_column_of_another_type_is_rejected():
    with pytest.raises(FoldwiseError, match='"size" had the type number in training'):
        transform_frame(
            fit_preprocessor(TRAINING), {"size": pd.to_datetime(["2024-01-31"]), "colour": ["red"]}
        )


@pytest.mark.parametrize(
    ("training_value", "new", "value"),
    [("5%", "7%", 0.07), ("5%", "0", 0), ("$5", 7, 7), (5, "$7", 7), ("5 years", "1 year", 1)],
)
def test_a_compatible_unit_is_accepted(training_value, new, value):
    assert transform_frame(
        fit_preprocessor({"x": [training_value]}), {"x": [new]}
    ).numbers.tolist() == [[value]]


@pytest.mark.parametrize(
    ("training_value", "new"), [("5%", 7.0), ("5%", "7"), (5, "7%"), ("$5", "€7"), (5, "7 million")]
)
def test_an_incompatible_unit_is_rejected(training_value, new):
    with pytest.raises(FoldwiseError, match=r'"x" has .*unit.* in training'):
        transform_frame(fit_preprocessor({"x": [training_value]}), {"x": [new]})


def test_an_array_is_rejected_for_a_percentage_column():
    rows = np.array([[7.0]])
    assert fit_preprocessor({"x": ["$5", "$6"]}).transform(rows).numbers.tolist() == [[7]]
    with pytest.raises(FoldwiseError, match='"x" has no unit, but had the unit "%" in training'):
        fit_preprocessor({"x": ["5%", "6%"]}).transform(rows)


@pytest.mark.parametrize("zips", [[2134, 10001], ["2134.0", "10001.0"], ["02134", "10001"]])
def test_labels_that_were_parsed_as_numbers_keep_their_levels(zips):
    preprocessor = fit_preprocessor({"zip": ["00501", "02134", "10001"]})
    assert transform_frame(preprocessor, {"zip": zips}).codes[:, 0].tolist() == [1, 2]


def test_a_number_that_matches_two_labels_is_unseen():
    with pytest.warns(FoldwiseWarning, match='never saw: "389"'):
        transform_frame(fit_preprocessor({"code": ["0389", "00389"]}), {"code": [389]})


def test_a_few_unseen_levels_are_named_and_counted():
    new_frame = TRAINING.assign(colour=["green"] * 2 + ["red"] * 98)
    with pytest.warns(FoldwiseWarning, match=r'"colour".*"green" \(2 rows\).*average effect'):
        assert transform_frame(fit_preprocessor(TRAINING), new_frame).codes[:3, 0].tolist() == [
            -1,
            -1,
            1,
        ]


def test_a_renamed_level_is_an_error():
    with pytest.raises(FoldwiseError, match=r'"colour".*"navy" \(25 rows\).*"blue"'):
        transform_frame(fit_preprocessor(TRAINING), TRAINING.replace("blue", "navy"))


def test_many_unseen_levels_are_expected_where_training_had_many_rare_ones():
    preprocessor = fit_preprocessor({"town": ["big"] * 80 + [f"old{row}" for row in range(20)]})
    with pytest.warns(FoldwiseWarning, match="and 15 more"):
        transform_frame(preprocessor, {"town": ["big"] * 80 + [f"new{row}" for row in range(20)]})


def test_a_missing_cell_gets_the_average_and_is_named():
    with pytest.warns(FoldwiseWarning) as caught:
        features = transform_frame(fit_preprocessor(TRAINING), {"size": [None], "colour": [None]})
    assert (features.numbers.tolist(), features.codes.tolist()) == ([[3]], [[-1]])
    assert '"size" is missing in 1 row' in str(caught[0].message)
    assert '"colour" is missing in 1 row' in str(caught[1].message)


def test_missing_cells_in_training_get_an_indicator_or_a_level():
    preprocessor = fit_preprocessor({"x": [2, 4, None] * 5, "c": ["a", "b", None] * 5})
    features = transform_frame(preprocessor, {"x": [None, 2], "c": [None, "a"]})
    assert preprocessor.number_names == ("x", "x (is missing)")
    assert features.numbers.tolist() == [[3, 1], [2, 0]]
    assert preprocessor.levels[0][features.codes[0, 0]] == "(missing)"


@pytest.mark.parametrize("cells", [[2.0, 4.0], ["a", "b"]])
def test_missing_cells_are_named_where_training_had_far_fewer(cells):
    preprocessor = fit_preprocessor({"x": cells * 495 + [None] * 10})
    transform_frame(
        preprocessor, {"x": cells * 49 + [None] * 4}
    )  # 1.02 + 3·√1.02 = 4.05 may be expected
    transform_frame(preprocessor, {"x": [*cells, None]})  # one cell is no evidence
    with pytest.warns(FoldwiseWarning, match='"x" is missing in 2 rows, more often than in train'):
        transform_frame(preprocessor, {"x": [*cells, None, None]})


def test_boolean_labels_match_zero_and_one():
    preprocessor = fit_preprocessor({"paid": ["TRUE", "FALSE"]})
    assert transform_frame(preprocessor, {"paid": [1.0, 0.0]}).codes[:, 0].tolist() == [1, 0]


def test_rare_levels_are_pooled_once_there_are_many():
    common = [f"town{index:03}" for index in range(300)]
    table = read_table(pd.DataFrame({"town": common * 6 + common[:256] + ["rare"]}))
    assert Preprocessor.fit(table).levels == ((*common, "(other)"),)
    preprocessor = Preprocessor.fit(table, usage="unpenalized")
    assert preprocessor.levels == ((*common[:256], "(other)"),)
    features = transform_frame(preprocessor, {"town": ["rare", "town299", "town001"]})
    assert features.codes[:, 0].tolist() == [256, 256, 1]
    assert features.frequencies[0][256] == (44 * 6 + 1) / (1800 + 256 + 1)


def test_nothing_is_learned_from_other_rows():
    other_rows = pd.DataFrame({"size": [1e9, None], "colour": ["amber", None]})
    table = read_table(pd.concat([TRAINING, other_rows]))
    assert Preprocessor.fit(table.take(slice(100))) == fit_preprocessor(TRAINING)


def test_dates_give_a_trend_and_the_cycles_that_they_cover():
    days = pd.date_range("2022-01-01", periods=800)
    preprocessor = fit_preprocessor({"day": days})
    features = dict(
        zip(
            preprocessor.number_names,
            transform_frame(preprocessor, {"day": days}).numbers.T,
            strict=True,
        )
    )
    assert len(features) == 6
    np.testing.assert_array_equal(features["day (weekend)"], days.day_of_week >= 5)
    np.testing.assert_allclose(features["day (year)"], 2022 + np.arange(800) / 365.25, atol=0.01)
    assert features["day (season cos)"][days.month == 7].max() < -0.8
    hours = fit_preprocessor({"at": pd.date_range("2022-01-01", periods=48, freq="h")})
    assert hours.number_names == ("at (year)", "at (hour sin)", "at (hour cos)")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_a_finite_array_is_not_copied(dtype, order):
    X = np.arange(80_000, dtype=dtype).reshape(-1, 2).copy(order)
    preprocessor, features = Preprocessor.fit_transform(X)
    assert features.numbers is X
    assert preprocessor.transform(X).numbers is X
    X[0, 1] = np.nan
    with pytest.warns(FoldwiseWarning, match='"x1" is missing in 1 row'):
        assert preprocessor.transform(X).numbers[0].tolist() == [0, 40_000]


def test_an_array_never_loses_a_column_as_an_identifier():
    X = np.column_stack([np.arange(30.0), 1e18 + 1024 * np.arange(30), [np.nan] + [1] * 29])
    assert Preprocessor.fit_transform(X)[0].number_names == ("x0", "x1", "x2")


def test_an_array_of_objects_is_typed_by_column():
    preprocessor, features = Preprocessor.fit_transform(np.array([[1, "a"], [None, "b"]], object))
    assert (preprocessor.category_names, features.numbers.tolist()) == (("x1",), [[1], [1]])


@pytest.mark.parametrize(
    ("columns", "labels", "message"),
    [(1, 500_001, "500,001 different labels"), (1600, 32, "51,200 levels")],
)
def test_too_many_labels_or_levels_are_rejected(columns, labels, message):
    codes, levels = np.arange(labels, dtype=np.int32), tuple(map(str, range(labels)))
    wide = tuple(
        Column(f"x{index}", ColumnType.category, codes, levels) for index in range(columns)
    )
    with pytest.raises(FoldwiseError, match=message):
        Preprocessor.fit(Table(wide, labels))
