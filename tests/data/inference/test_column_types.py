from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldwise import read_table
from foldwise.data.inference.numbers import parse_numbers
from foldwise.data.table import Table
from foldwise.errors import FoldwiseError
from foldwise.preprocessing.preprocessor import Preprocessor
from tests.data.summaries import compute_mean

DECIMALS = [f"{row * 37 % 101}.5" for row in range(300)]


@pytest.mark.parametrize(
    ("cells", "delimiter", "numbers"),
    [
        (["1.234,50", "7"], ";", [1234.5, 7]),
        (["1\xa0234,5", "-0,25"], ";", [1234.5, -0.25]),
        (["1,234.50", "7"], ",", [1234.5, 7]),
        (["1,234", "999"], ",", [1234, 999]),
        (["1.234", "5.678"], ",", [1.234, 5.678]),
        (["1.234.567", "1.234"], ";", [1234567, 1234]),
        (["12,34,567.5", "1'234.5"], ",", [1234567.5, 1234.5]),
        (["12%", "7.5 %", "0"], ",", [0.12, 0.075, 0]),
        (["$1,200", "-$5", "($3.50)", "$(2)", "4"], "\t", [1200, -5, -3.5, -2, 4]),
        ([" $ -   ", "$5.50"], ",", [0, 5.5]),
        (["- €", "5,50 €"], ";", [0, 5.5]),
        (["12,50 €", "1.000 €"], ";", [12.5, 1000]),
        (["−3", "4-", "(5)", "+6", "１２"], ",", [-3, -4, -5, 6, 12]),
        (["1e3", "2.5E-2", ".5", "5."], ",", [1000, 0.025, 0.5, 5]),
        (["36 months", "60 months"], ",", [36, 60]),
        (["1 year", "2 years", "10 years"], ",", [1, 2, 10]),
        (["1:30", "12:15 AM", "6:45pm"], ",", [1.5, 0.25, 18.75]),
        (["01", "12"], ",", [1, 12]),
        (["200000000000001", "200000000000002"], ",", [2e14 + 1, 2e14 + 2]),
    ],
)
def test_formatted_numbers_are_parsed(read_column, cells, delimiter, numbers):
    column = read_column(cells, delimiter=delimiter)
    assert (column.kind, column.values.tolist()) == ("number", numbers)


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'."]))
def test_amounts_round_trip_under_any_separators(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert parse_numbers([text]).values[marks[1]][0] == cents / 100


def test_other_columns_determine_the_decimal_mark(read_content):
    assert read_content("x;y\n1.234;0,5\n12;1\n")["x"].values.tolist() == [1234, 12]
    assert read_content("x;y\n1.234;0.5\n12;1\n")["x"].values.tolist() == [1.234, 12]
    late = read_content("x;y\n" + "12;0,5\n" * 200 + "1.000;1\n")
    assert late["x"].values[-1] == 1000


@pytest.mark.parametrize(("cell", "delimiter"), [("1,234", ";"), ("1.234", ";"), ("1,234", "\t")])
def test_an_ambiguous_decimal_mark_raises(read_column, cell, delimiter):
    with pytest.raises(FoldwiseError, match=rf'"x" has "{cell}" in row 2.*--decimal'):
        read_column(["12", cell], delimiter=delimiter)
    assert read_column(["12", cell], delimiter=delimiter, decimal=cell[1]).values[1] == 1.234


@pytest.mark.parametrize(
    "marker", ["", " ", "?", "n/a", "NA", "NaN", "NULL", "-", "#DIV/0!", "Unknown"]
)
def test_a_late_marker_among_numbers_is_missing(read_column, marker):
    column = read_column([*DECIMALS, marker])
    assert (column.kind, column.missing_count) == ("number", 1)
    assert compute_mean(column) == pytest.approx(np.mean(np.array(DECIMALS, float)))


def test_a_fraction_after_100_000_integers_is_preserved(read_content):
    assert read_content("x,y\n" + "3,a\n" * 100_000 + "2.6,a\n")["x"].values[-1] == 2.6


def test_columns_of_a_long_file_stay_aligned(read_content):
    rows = np.arange(150_000)
    table = read_content(
        "x,few,many\n" + "".join(f"{row},a{row % 7},b{row:06}\n" for row in rows.tolist())
    )
    np.testing.assert_array_equal(table["x"].values, rows)
    np.testing.assert_array_equal(table["few"].values, rows % 7)
    np.testing.assert_array_equal(table["many"].values, rows)


def test_values_after_many_empty_cells_determine_the_type(read_column):
    assert compute_mean(read_column([""] * 200 + ["1.5", "2.5"])) == 2
    assert read_column([""] * 200 + ["a", "b"]).levels == ("a", "b")


@pytest.mark.parametrize("cell", ["about 5", "5 kg", "12%", "1,5", "<0.1"])
def test_an_invalid_cell_among_numbers_is_reported(read_column, cell):
    with pytest.raises(FoldwiseError, match=f'"x" holds numbers.*"{cell}" in row 301'):
        read_column([*DECIMALS, cell])
    assert cell in read_column([*DECIMALS, cell], unused=["X"]).notes[0]


def test_two_currencies_are_not_mixed(read_column):
    with pytest.raises(FoldwiseError, match="€5"):
        read_column([f"${cell}" for cell in DECIMALS] + ["€5"])


def test_an_infinity_raises(read_column):
    with pytest.raises(FoldwiseError, match="infinity in row 2"):
        read_column(["1.5", "-inf", "2"])


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-31",
        "2024/1/31",
        "31/01/2024",
        "1/31/2024",
        "31.01.24",
        "31 Jan 2024",
        "31-JAN-24",
        "January 31, 2024",
        "Wed, Jan. 31st, 2024",
        "31JAN2024",
        "2024年1月31日",
    ],
)
def test_date_formats_are_parsed(read_column, text):
    column = read_column([text, "", "n/a", "0000-00-00"])
    assert (column.kind, column.missing_count) == ("date", 3)
    assert column.values[0] == (datetime(2024, 1, 31) - datetime(1970, 1, 1)).days


@pytest.mark.parametrize(
    "text",
    [
        "1970-01-14T18:00:00Z",
        "1970-01-14 18:00:00.000+02:00",
        "1/14/1970 6:00 PM",
        "14JAN1970:18:00:00",
        "Wed Jan 14 18:00:00 1970",
        "Wed Jan 14 18:00:00 +0000 1970",
    ],
)
def test_time_zones_are_ignored(read_column, text):
    assert read_column([text]).values[0] == 13.75


def test_month_year_texts_are_dates(read_column):
    short, full = ["Nov-23", "Dec-23", "Jan-24"], ["2023-11-01", "2023-12-01", "2024-01-01"]
    assert read_column(short).values.tolist() == read_column(full).values.tolist()


@pytest.mark.parametrize(
    "days",
    [
        ["Jan-05", "Jan-12"],
        ["Jan-05", "Jan-19", "Feb-02"],
        ["Jan-01", "Jan-15", "Feb-01", "Feb-15"],
        [f"{datetime.fromordinal(day):%b-%d}" for day in range(1, 366)],
    ],
)
def test_yearless_days_are_not_parsed_as_months(read_column, days):
    assert read_column(days * 5).kind == "category"


@pytest.mark.parametrize(
    ("time", "hours"),
    [
        ("6:00:00 PM EST", 18),
        ("6:00pm", 18),
        ("6:00 p.m.", 18),
        ("12:30 AM", 0.5),
        ("12:00 PM", 12),
    ],
)
def test_twelve_hour_times_are_parsed(read_column, time, hours):
    assert read_column([f"1970/01/01 {time}"]).values[0] == pytest.approx(hours / 24)


def test_two_digit_years_start_at_1940(read_column):
    days = read_column(["1/31/40", "1/31/55", "31-Jan-99", "1/31/00", "1/31/39"]).values
    years = days.astype("datetime64[D]").astype("datetime64[Y]").astype(str)
    assert years.tolist() == ["1940", "1955", "1999", "2000", "2039"]


def test_a_decimal_comma_is_noted(read_content):
    assert [c.notes for c in read_content("x;y\n1,5;2\n3;4\n").columns] == [("decimal comma",), ()]


def test_an_ambiguous_date_order_raises(read_column):
    cells = ["01/01/1970", "01/02/1970"]
    with pytest.raises(FoldwiseError, match=r'"01/02/1970" in row 2.*--date-order dmy'):
        read_column(cells)
    assert read_column(cells, date_order="dmy").values[1] == 31
    assert read_column(cells, date_order="mdy").values[1] == 1
    assert read_column([*cells, "13/01/1970"]).values[1] == 31


def test_a_leading_two_digit_year_is_not_parsed_as_a_day(read_column):
    cells = [f"70-01-{day:02}" for day in range(1, 32)]
    assert read_column(cells, date_order="ymd").values.tolist() == list(range(31))
    with pytest.raises(FoldwiseError, match=r'"24-01-01" in row 1.*--date-order ymd'):
        read_column([cell.replace("70", "24") for cell in cells])
    assert read_column([f"{day:02}-01-24" for day in range(1, 32)]).notes == ("day before month",)
    assert read_column(["13/01/1970"], date_order="ymd").values[0] == 12


@pytest.mark.parametrize("form", ["%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%S"])
def test_compact_dates_are_not_parsed_as_epoch_seconds(read_column, form):
    timestamps = [datetime(2024, 1, 31, 14), datetime(2024, 2, 29, 6)]
    days = read_column([timestamp.strftime(form) for timestamp in timestamps], "timestamp").values
    assert days.tolist() == pytest.approx([19_753 + 14 / 24, 19_782.25], abs=1e-9)


def test_new_rows_use_the_epoch_format_of_training(read_column):
    training_column = read_column(["2000000000", "2000099999"], "timestamp")
    new_column = read_column(
        ["2024013114"], "timestamp", like=Preprocessor.fit(Table((training_column,), 2))
    )
    assert new_column.values[0] == 2024013114 / 86_400


def test_a_superscript_is_not_a_digit(read_column):
    with pytest.raises(FoldwiseError, match='"13¹" in row 301'):
        read_column([*DECIMALS, "13¹"])
    assert read_column(["12 m²", "7 m²"]).values.tolist() == [12, 7]


def test_an_invalid_date_is_reported(read_column):
    with pytest.raises(FoldwiseError, match='"2023-02-30" in row 29'):
        read_column([f"2023-02-{day:02}" for day in [*range(1, 29), 30]])


@pytest.mark.parametrize(
    ("cells", "levels", "missing"),
    [
        (["EU", "NA", "ASIA"], ("ASIA", "EU", "NA"), 0),
        (["red", "NA", "?", "None"], ("None", "red"), 2),
        (["yes", "unknown", ""], ("unknown", "yes"), 1),
        (["1 m", "2 ms"] * 2, ("1 m", "2 ms"), 0),
        (["M", "F", "NA"], ("F", "M"), 1),
        (["Yes", "yes", "YES ", "Yes"], ("Yes",), 0),
        (["Y", "y", "Y", "n"], ("n", "Y"), 0),
        (["a", "A", "b", "B"], ("A", "a", "B", "b"), 0),
        (["AA", "Aa", "aa"], ("AA", "Aa", "aa"), 0),
        (["A"] * 20 + ["a", "B"], ("A", "B"), 0),
        (["Zoë", "Zoë", "Zoe\u0308", "Zoë."], ("Zoë",), 0),
        (["+", "-"], ("+", "-"), 0),
        (["0", "1", "2", "3+"] * 5, ("0", "1", "2", "3+"), 0),
        (["02134", "10001"], ("02134", "10001"), 0),
        (["75-AB", "12-AB"], ("12-AB", "75-AB"), 0),
        (["May 20", "Jun 21"], ("Jun 21", "May 20"), 0),
        (["1.2.10", "1.3.0"], ("1.2.10", "1.3.0"), 0),
        (["1-5", "6-10", "18-25"], ("1-5", "18-25", "6-10"), 0),
    ],
)
def test_levels_and_missing_cells_are_inferred(read_column, cells, levels, missing):
    column = read_column(cells)
    assert (column.kind, column.levels, column.missing_count) == ("category", levels, missing)


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("x", [10**18 + row for row in range(30)], "identifier"),
        ("x", [f"C-{row}" for row in range(30)], "identifier"),
        ("row", range(30), "identifier"),
        ("RowNumber", range(1, 31), "identifier"),
        ("index", [row * 7 % 30 for row in range(30)], "identifier"),
        ("customer_id", range(100, 400, 10), "identifier"),
        ("IDpol", range(100, 400, 10), "identifier"),
        ("InvoiceNo", [*range(500, 530), "C530"], "identifier"),
        ("x", [f"a remark on row {row}" for row in range(30)], "text"),
        ("x", [""] * 30, "empty"),
        ("x", range(30), "number"),
        ("year", range(1990, 2020), "number"),
        ("price", range(100, 400, 10), "number"),
        ("index", range(100, 400, 10), "number"),
        ("acid", range(100, 400, 10), "number"),
        ("store_id", [1, 2, 3] * 10, "number"),
    ],
)
def test_identifier_text_and_empty_columns_are_detected(read_column, name, cells, kind):
    assert read_column(cells, name).kind == kind


def test_long_identifiers_keep_every_digit(read_column):
    assert read_column([10**18 + 1, 10**18 + 2]).levels == (str(10**18 + 1), str(10**18 + 2))


def test_new_rows_use_the_formats_of_training(read_content):
    header = "amount;day;region;doors;share\n"
    rows = "1.234,5;13/02/1970;EU;2;5%\n7;01/01/1970;NA;many;7%\n"
    like = Preprocessor.fit(read_content(header + rows * 2))
    new_table = read_content(header + "1.234;01/02/1970;NA;2;9%\n", like=like)
    assert (new_table["amount"].values[0], new_table["day"].values[0]) == (1234, 31)
    assert (new_table["region"].levels, new_table["doors"].levels) == (("NA",), ("2",))
    with pytest.raises(FoldwiseError, match=r'"amount" holds numbers.*"lots" in row 1'):
        read_content(header + "lots;01/02/1970;NA;2;9%\n", like=like)


def test_new_rows_use_the_default_decimal_mark_of_training(read_content):
    like = Preprocessor.fit(read_content('sold,shop\n"1,234",a\n999,b\n'))
    assert compute_mean(read_content("sold\tshop\n2,345\ta\n", like=like)["sold"]) == 2345


def test_na_is_a_level_in_new_rows_only_if_it_was_in_training(read_column):
    for levels, missing in [(["EU", "NA"], 0), (["EU", "ASIA"], 1)]:
        like = Preprocessor.fit(Table((read_column(levels),), 2))
        assert read_column(["NA"], like=like).missing_count == missing


@pytest.mark.parametrize("late", [["02134"], ["02134", "10001-1234"]])
def test_a_late_leading_zero_makes_codes(read_column, late):
    column = read_column([*map(str, range(10_000, 10_500))] * 3 + late)
    assert (column.kind, column.levels[0]) == ("category", "02134")


def test_new_rows_accept_month_year_only_if_training_had_it():
    def read_dates(cells, like=None):
        return read_table(pd.DataFrame({"when": cells}), like=like)

    months, days = (
        Preprocessor.fit(read_dates(c)) for c in (["Jan-24", "Feb-24"], ["2024-01", "2024-02"])
    )
    assert read_dates(["Mar-24"], months)["when"].values == read_dates(["2024-03"])["when"].values
    with pytest.raises(FoldwiseError, match="a month or a day"):
        read_dates(["Mar-24"], days)
