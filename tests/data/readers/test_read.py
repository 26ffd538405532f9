import json
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from foldwise.data.readers.frames import extract_numeric_matrix
from foldwise.data.readers.read import read_table
from foldwise.errors import FoldwiseError
from foldwise.preprocessing.arrays import convert_array_to_table
from foldwise.store.tables import load_table, save_table
from tests.data.summaries import compute_fingerprint

CELLS = {
    "count": [1, None, 3],
    "price": ["1.5", " ", "2"],
    "paid": [True, None, False],
    "colour": ["Red", None, "red"],
    "day": [date(2024, 1, 31), None, date(1960, 1, 1)],
    "card": [10**18 + 1, 10**18 + 2, 10**18 + 3],
}
CSV = f"""count,price,paid,colour,day,card
1,1.5,True,Red,2024-01-31,{10**18 + 1}
,,,,,{10**18 + 2}
3,2,False,red,1960-01-01,{10**18 + 3}
"""
FRAME_CONSTRUCTORS = {
    "pandas": pd.DataFrame,
    "pandas nullable": lambda cells: pd.DataFrame(cells).convert_dtypes(),
    "polars": pl.DataFrame,
    "polars lazy": pl.LazyFrame,
    "arrow": pa.table,
}


@pytest.mark.parametrize("index", range(10))
def test_the_public_tables_agree_with_pandas(shared_data, index):
    metadata = json.loads((shared_data / "tables/index.json").read_text())["tables"][index]
    path = shared_data / "tables" / metadata["file"]
    table = read_table(path)
    expected = pd.read_csv(path, sep=metadata["delimiter"], skipinitialspace=True)
    assert (table.row_count, table.names, table.notes) == (
        metadata["rows"],
        tuple(expected.columns),
        (),
    )
    marker = None if metadata["missing_marker"] == "unknown" else metadata["missing_marker"]
    missing = 0 if metadata["missing_marker"] == "unknown" else metadata["missing_cells"]
    assert sum(column.missing_count for column in table.columns) == missing
    for column in table.columns:
        if column.name == "customerID":
            assert column.kind == "identifier"
        elif pd.api.types.is_numeric_dtype(expected[column.name]):
            assert column.kind == "number"
            np.testing.assert_allclose(column.values, expected[column.name], rtol=1e-15)
        else:
            assert column.kind == "category"
            assert set(column.levels) == set(expected[column.name]) - {marker}


@pytest.mark.parametrize("library", FRAME_CONSTRUCTORS)
def test_a_frame_and_its_csv_give_equal_tables(read_content, library):
    assert compute_fingerprint(
        read_table(FRAME_CONSTRUCTORS[library](CELLS))
    ) == compute_fingerprint(read_content(CSV))


@pytest.mark.parametrize("library", FRAME_CONSTRUCTORS)
def test_frame_timestamps_and_durations_are_converted(library):
    evening = datetime(1970, 1, 2, 18, tzinfo=UTC)
    table = read_table(
        FRAME_CONSTRUCTORS[library]({"at": [evening, None], "for": [timedelta(minutes=1), None]})
    )
    np.testing.assert_array_equal(table["at"].values, [1.75, np.nan])
    np.testing.assert_array_equal(table["for"].values, [60, np.nan])


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_frame_labels_are_encoded(library, dtype):
    frame = pl.DataFrame({"x": pl.Series(["b", None, "a", ""] * 1300, dtype=dtype)})
    source = {"pandas": frame.to_pandas, "polars": frame.clone, "arrow": frame.to_arrow}[library]()
    column = read_table(source)["x"]
    assert (column.levels, column.values.tolist()) == (("a", "b"), [1, -1, 0, -1] * 1300)


def test_chunked_and_sliced_labels_are_encoded():
    chunks = [[f"{letter}{n}" for n in range(100)] + [None] for letter in "ab"]
    int8_chunks = [pa.array(chunk, pa.dictionary(pa.int8(), pa.string())) for chunk in chunks]
    table = pa.table({"x": pa.chunked_array(int8_chunks), "y": pa.chunked_array(chunks)})
    other = pl.Series(["not", "here"], dtype=pl.Categorical)  # takes the first global codes
    for frame in (table, table.to_pandas(), pl.from_arrow(pa.concat_tables([table] * 6))):
        for column in read_table(frame[99:]).columns:
            cells = np.array([*column.levels, None])[column.values]
            assert cells[:103].tolist() == [*chunks[0][99:], *chunks[1]]
            assert column.count_levels().all() and other[0] not in column.levels
        assert read_table(frame[:0]).row_count == 0


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_a_numeric_frame_converts_to_one_matrix(library):
    names, numbers = extract_numeric_matrix(
        FRAME_CONSTRUCTORS[library]({"a": [1, None], "b": [0.5, 2], "c": [3, 4]})
    )
    assert names == ("a", "b", "c")
    np.testing.assert_array_equal(numbers, [[1, 0.5, 3], [np.nan, 2, 4]])
    assert extract_numeric_matrix(FRAME_CONSTRUCTORS[library]({"card": CELLS["card"]})) is None


@pytest.mark.parametrize("dtype", ["S", object])
def test_bytes_are_read_as_text(dtype):
    cells = np.array([["Zoë".encode()], [b"?"], [b"Al"]], dtype)
    (column,) = convert_array_to_table(cells, ["name"]).columns
    assert (column.levels, column.values.tolist()) == (("Al", "Zoë"), [1, -1, 0])


def test_a_declared_category_is_not_an_identifier():
    column = read_table(pd.DataFrame({"zone": pd.Categorical(range(30))}))["zone"]
    assert (column.kind, len(column.levels)) == ("category", 30)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), {}, "share a name"),
        (pl.DataFrame({"x": [[1], [2]]}), {}, '"x" holds a list'),
        ({"x"}, {}, "from a set"),
        ("t.csv", {"decimal": ";"}, "decimal mark"),
        ("t.csv", {"date_order": "ydm"}, "date order"),
    ],
)
def test_an_invalid_source_or_option_raises(source, options, message):
    with pytest.raises(FoldwiseError, match=message):
        read_table(source, **options)


def test_reading_a_file_does_not_import_pandas(tmp_path):
    (tmp_path / "t.csv").write_text(CSV)
    code = """if True:
        import sys
        from foldwise.data.readers.read import read_table
        print(*[column.kind for column in read_table("t.csv").columns], "pandas" in sys.modules)"""
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert output == "number number category category date category False\n"


def test_name_lookup_ignores_case_and_suggests_the_closest_match(read_content):
    table = read_content(CSV)
    assert table[" PRICE"].name == "price"
    assert table.drop(["Card", "day"]).names == ("count", "price", "paid", "colour")
    with pytest.raises(FoldwiseError, match='Did you mean "colour"'):
        table["color"]


def test_the_fingerprint_depends_only_on_names_and_cells(read_content):
    table = read_content("x,y\n1,a\n2,b\n")
    assert compute_fingerprint(table) == compute_fingerprint(read_content("y;x\na;1,0\nb;2\n"))
    for other in ["x,y\n2,b\n1,a\n", "x,y\n1,a\n2,c\n", "x,y\n1,a\n2.1,b\n", "x,z\n1,a\n2,b\n"]:
        assert compute_fingerprint(table) != compute_fingerprint(read_content(other))


def test_a_saved_subset_omits_the_labels_of_other_rows(read_content, tmp_path):
    subset = read_content(CSV).take(np.array([2, 1]))
    save_table(subset, tmp_path / "rows", content="rows")
    restored = load_table(tmp_path / "rows", content="rows")
    assert compute_fingerprint(restored) == compute_fingerprint(subset)
    assert restored["paid"].levels == ("False",)
