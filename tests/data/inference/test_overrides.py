"""Numeric dates, type overrides and column name matching."""

from datetime import date, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldwise.data.inference.dates import parse_dates
from foldwise.data.inference.numbers import parse_numbers
from foldwise.data.table import NameIndex
from foldwise.errors import FoldwiseError
from foldwise.preprocessing.preprocessor import Preprocessor
from tests.data.summaries import compute_fingerprint

DAY = (date(2024, 1, 31) - date(1970, 1, 1)).days
NUMERIC_DATES = [45322, 20240131, DAY * 86_400, DAY * 86_400_000]


@pytest.mark.parametrize("number", NUMERIC_DATES)
@pytest.mark.parametrize("name", ["date", "OrderDate", "date_of_birth", "created_at"])
def test_a_date_name_converts_numbers_to_dates(read_column, name, number):
    column = read_column([number, "", number], name)
    assert (column.kind, column.values[0], column.missing_count) == ("date", DAY, 1)


@pytest.mark.parametrize(
    ("name", "number"),
    [
        ("salary", 45322),
        ("sales to date", 45322),
        ("date", 2024),
        ("date", 20241331),
        ("time", 5000),
    ],
)
def test_other_names_and_values_remain_numbers(read_column, name, number):
    assert read_column([number] * 3, name).kind == "number"


def test_many_yyyymmdd_values_are_dates_under_any_name(read_column):
    days = [20240100 + 100 * (row % 12) + 1 + row % 28 for row in range(40)]
    assert (read_column(days).kind, read_column([*days, 20240145]).kind) == ("date", "number")


@pytest.mark.parametrize("cell", [*NUMERIC_DATES, "31 Jan 2024"])
def test_an_expected_date_accepts_any_format(read_content, read_column, cell):
    like = Preprocessor.fit(read_content("x\n2024-01-01\n2024-02-01\n"))
    assert read_column([cell], like=like).values[0] == DAY


@given(
    st.lists(st.datetimes(datetime(1940, 1, 1), datetime(2039, 12, 31)), min_size=1),
    st.sampled_from(["%d/%m/%Y %H:%M:%S", "%a, %d %b %y %I:%M:%S %p", "%B %d, %Y at %H:%M:%S"]),
)
def test_formatted_timestamps_round_trip(timestamps, template):
    seconds = np.array(timestamps, "M8[s]").astype(float)
    days = parse_dates([timestamp.strftime(template) for timestamp in timestamps])["dmy"]
    np.testing.assert_array_equal(days, seconds / 86_400)


@given(st.lists(st.floats(-1e12, 1e12)), st.sampled_from(["{:,.2f}", "{:.6f}", "{!r}", "{:.3e}"]))
def test_vectorized_parsing_rounds_as_float_does(numbers, template):
    texts = list(map(template.format, numbers))
    expected = [float(text.replace(",", "")) for text in texts]
    assert parse_numbers([f"${text}" for text in texts]).values["."].tolist() == expected


def test_a_leading_zero_determines_the_decimal_mark(read_column):
    assert read_column(["0,125", "1,250"], delimiter=";").values.tolist() == [0.125, 1.25]


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        ([10, 2, "", 10], "category", [1, 0, -1, 1]),
        ([45322, 45323], "date", [DAY, DAY + 1]),
        (["02134", "10001"], "number", [2134, 10001]),
        (["1", "3+", "few", "2"], "number", [1, np.nan, np.nan, 2]),
        (["soon", "later", "2024-01-31"], "date", [np.nan, np.nan, DAY]),
        ([1.5, 2.5], "identifier", [0, 1]),
    ],
)
def test_a_type_override_preserves_the_fingerprint(read_content, cells, kind, values):
    content = "Zip Code,y\n" + "".join(f"{cell},a\n" for cell in cells)
    table = read_content(content, kinds={"zip_code": kind})
    assert table.columns[0].kind == kind
    np.testing.assert_array_equal(table.columns[0].values, values)
    assert compute_fingerprint(table) == compute_fingerprint(
        read_content(content, unused=["zip code"])
    )


def test_new_rows_use_the_overridden_type(read_content):
    content = "store,rooms\n12,1\n7,3+\n12,2\n"
    like = Preprocessor.fit(read_content(content, kinds={"store": "category", "rooms": "number"}))
    features = like.transform(read_content(content, like=like))
    assert features.codes.ravel().tolist() == [1, 0, 1]
    assert features.numbers.ravel().tolist() == [1, 1.5, 2]


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        ({"town": "number"}, '"town" should hold numbers'),
        ({"size": "date"}, '"size" holds numbers that cannot be read as dates'),
        ({"twon": "text"}, 'Did you mean "town"'),
        ({"town": "word"}, "Unknown type"),
    ],
)
def test_an_invalid_override_raises(read_content, kinds, message):
    with pytest.raises(FoldwiseError, match=message):
        read_content("town,size\nAyr,1\nBath,2\n", kinds=kinds)


def test_name_lookup_ignores_word_separators():
    names = NameIndex(["customerID", "q11", "a_b", "a b", "x-"])
    queries = ["customer id", "Customer.Id", "q1_1", "Q 11", "A B", "ab", "x"]
    assert list(map(names.find, queries)) == [0, 0, None, 1, 3, None, None]
