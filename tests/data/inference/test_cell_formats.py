"""Less common forms of numbers, durations, dates and labels."""

from dataclasses import replace
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foldwise as fw
from foldwise import FoldwiseError, read_table
from foldwise.data.inference.durations import parse_durations
from foldwise.preprocessing.preprocessor import Preprocessor

DECIMALS = [f"{row * 37 % 101}.5" for row in range(100)]


def read_cells(cells, name="x", **options):
    return read_table(pd.DataFrame({name: cells}), **options)[name]


def fit_cells(cells, name="x", **options):
    return Preprocessor.fit(read_table(pd.DataFrame({name: cells}), **options))


def downgrade_to_format_1(preprocessor):
    def downgrade(encoders):
        return tuple(
            replace(e, column_format=replace(e.column_format, rules_version=1)) for e in encoders
        )

    return replace(
        preprocessor,
        number_encoders=downgrade(preprocessor.number_encoders),
        category_encoders=downgrade(preprocessor.category_encoders),
    )


def get_years(column):
    return (column.values.astype("M8[D]").astype("M8[Y]").astype(int) + 1970).tolist()


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["4,50,000", "95,000", "1,23,45,678"], [450_000, 95_000, 12_345_678]),
        (["₹4,50,000.50"], [450_000.5]),
        (["1,5", "2,5", "5"], [1.5, 2.5, 5]),
        (["-1:30", "+0:45", "1200:00"], [-1.5, 0.75, 1200]),
        (["2h 50m", "19h", "5m", "1h30"], [10_200, 68_400, 300, 5400]),
        (["1 hour, 2 mins", "-1m 30.5s", "1w 1d"], [3720, -90.5, 691_200]),
        (["PT2H", "PT1M", "-P1DT1S"], [7200, 60, -86_401]),
    ],
)
def test_numbers_and_durations_are_parsed(cells, numbers):
    assert read_cells(cells).values.tolist() == numbers


@given(st.integers(-(10**7), 10**7))
def test_durations_from_python_and_pandas_round_trip(seconds):
    texts = [str(timedelta(seconds=seconds)), str(pd.Timedelta(seconds=seconds))]
    assert parse_durations(texts).values["."].tolist() == [seconds, seconds]


@pytest.mark.parametrize(
    ("training", "new", "value"),
    [
        (["1:00", "2:00"], "1h 30m", 1.5),
        (["1h 0m", "2h 0m"], "1:30", 5400),
        (["1h 0m", "2h 0m"], "90m", 5400),
        (["60 min", "120 min"], "1.5 h", 90),
    ],
)
def test_a_duration_is_converted_to_the_training_unit(training, new, value):
    like = fit_cells(training)
    assert like.transform(read_table(pd.DataFrame({"x": [new]}), like=like)).numbers == value


@pytest.mark.parametrize("delimiter", [",", "\t", ";"])
@pytest.mark.parametrize("cells", [["1.200 €"], ["950 kg", "1.200 kg"], ["$950", "$1.200"]])
def test_a_point_that_may_group_thousands_raises(read_column, cells, delimiter):
    with pytest.raises(FoldwiseError, match="--decimal"):
        read_column(cells, delimiter=delimiter)
    assert read_column(cells, delimiter=delimiter, decimal=",").values[-1] == 1200


def test_new_rows_keep_a_decimal_mark_that_other_columns_lack(read_content):
    content = "rent,y\n1.200 €,1.5\n"
    like = Preprocessor.fit(read_content(content + "950 €,2\n", decimal=","))
    assert read_content(content, like=like)["rent"].values[0] == 1200


@pytest.mark.parametrize("cells", [["1", "1,2", "2,3", "3"], ["1,2", "3,4"]])
def test_integer_lists_raise_beside_decimal_points(read_content, cells):
    content = "picks,y\n" + "".join(f'"{cell}",0.5\n' for cell in cells)
    with pytest.raises(FoldwiseError, match=r'"1,2" in row.*"picks=category" or --decimal'):
        read_content(content)
    assert read_content(content, kinds={"picks": "category"})["picks"].levels == tuple(
        sorted(cells)
    )
    assert 1.2 in read_content(content, decimal=",")["picks"].values


@pytest.mark.parametrize("cell", ["<0.5", "≥ 200", "ND", "not measured"])
def test_frequent_bounds_among_measurements_raise(cell):
    cells = [*DECIMALS, *[cell] * 150]
    with pytest.raises(FoldwiseError, match=r"holds numbers, but 150 cells.*--na-values"):
        read_cells(cells)
    assert read_cells(cells, na_values=cell).missing_count == 150


@pytest.mark.parametrize("run", ["---", "???", "***", "#######", "_", "-.-", "…"])
def test_punctuation_among_numbers_is_missing(read_column, run):
    assert read_column([*DECIMALS, run]).missing_count == 1


@pytest.mark.parametrize(
    "text",
    [
        "2021-05-01-09:30:00",
        "2021-05-01-09.30.00.000000",
        "2021-05-01_09-30-00",
        "2021-05-01_093000",
        "2021_05_01 09:30",
        "2021:05:01 09:30:00",
        "2021-05-01T0930Z",
        "2021-05-01 09:30-04:00",
        "2021-05-01 09:30-0400",
        "2021-05-01 09h30",
        "20210501-093000",
        "20210501T093000+0200",
        "20210501 09:30:00",
        "May 1, 2021 - 9:30 AM",
        "9:30 AM, 1 May 2021",
    ],
)
def test_timestamp_separators_are_parsed(text):
    seconds = (datetime(2021, 5, 1, 9, 30) - datetime(1970, 1, 1)).total_seconds()
    assert read_cells([text]).values[0] == seconds / 86_400


@given(st.dates(date(1900, 1, 1), date(2100, 1, 1)))
def test_weeks_and_quarters_start_on_their_first_day(day):
    quarter = pd.Period(day, "Q")
    texts = [f"{day:%G-W%V-%u}", str(quarter), f"Q{quarter.quarter} {day.year}"]
    expected = [day, *[quarter.start_time.date()] * 2]
    assert read_cells(texts).values.astype("M8[D]").tolist() == expected


@pytest.mark.parametrize(
    ("day", "null"),
    [
        ("31/01/2024", "00/00/0000"),
        ("1/31/2024", "1/0/1900"),
        ("1/31/2024", "12/31/9999 11:59:59 PM"),
        ("2024-01-31", "0001-01-01T00:00:00"),
        ("20240131", "00000000"),
        ("20240131", "99991231"),
        ("45322", "0"),
    ],
)
def test_null_dates_are_missing(read_column, day, null):
    np.testing.assert_array_equal(read_column([null, day], "date").values, [np.nan, 19_753])


def test_births_with_two_digit_years_are_in_the_past():
    cells = ["13/03/39", "13/03/85", "13/03/05", "13/03/2039"]
    assert get_years(read_cells(cells, "BirthDate")) == [1939, 1985, 2005, 2039]
    like = fit_cells(cells, "dob")
    assert get_years(read_cells(cells[:1], "dob", like=like)) == [1939]
    assert get_years(read_cells(cells[:1], "dob", like=downgrade_to_format_1(like))) == [2039]


def test_other_two_digit_years_across_the_pivot_raise():
    cells = [f"13/03/{year}" for year in (38, 39, 40, 41)]
    with pytest.raises(FoldwiseError, match=r'a century apart.*--kind "x=date"'):
        read_cells(cells)
    assert get_years(read_cells(cells, kinds={"x": "date"})) == [2038, 2039, 1940, 1941]


@pytest.mark.parametrize(
    ("cells", "level_count"),
    [
        (["mW", *["MW"] * 50], 2),
        (["5 mPa", "5 MPa"], 2),
        (["Mb", "MB", "Gb", "GB"], 4),
        (["Co", "CO", "Fe"], 3),
        (["aB3xY", "aB3Xy"], 2),
        (["10²", "102", "x"], 3),
        (["007", "012", "100"], 3),
        (["--", "-", "0", "+", "++"], 5),
        (["0", "*", "**"], 3),
        (["m²", "m2", "CO₂", "co2"], 2),
        (["No", "NO", "Yes"], 2),
        (["PhD", "PHD", "phd", "kW", "KW"], 2),
        ([f"{row}{seat}" for row in range(1, 8) for seat in "DH"], 14),
        (["McLean", "MCLEAN", "mclean", "ny", "NY"], 2),
        (["red", "???", "---"], 1),
    ],
)
def test_labels_merge_only_if_they_mean_the_same(read_column, cells, level_count):
    assert len(read_column(cells).levels) == level_count


def test_a_new_label_with_another_meaning_is_unseen_except_in_format_1():
    like = fit_cells(["102", "MW", "x"])
    codes = [
        [preprocessor.encoders["x"].get_code(label) for label in ("10²", "mW", "mw")]
        for preprocessor in (like, downgrade_to_format_1(like))
    ]
    assert codes == [[-1, -1, 1], [0, 1, 1]]


def test_rows_with_only_clock_times_keep_the_unit_of_their_durations():
    """As a streamed partition is parsed, whose unit must be the sample's."""
    model = fw.LinearRegressor(alpha=0).fit({"wait": ["1 day, 2:00:00", "3:00:00"]}, [26, 3])
    column = fw.read_table({"wait": ["1:30:00"]}, like=model.encoding_)["wait"]
    assert (column.values.tolist(), column.column_format.unit) == ([5400], "s")
