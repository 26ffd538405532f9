"""Each format gives the same table as the equivalent CSV file."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from foldwise.data.readers.files.json_records import BLOCK_BYTES
from foldwise.data.readers.read import read_table
from foldwise.errors import FoldwiseError
from foldwise.preprocessing.preprocessor import Preprocessor
from tests.data.summaries import compute_fingerprint, compute_mean

HEADER = ["city", "day", "amount", "count", "paid"]
ROWS = [
    [city, date(2024, 3, 10 + row), row * 7 % 11 + 0.125, row * row % 13 or None, row % 3 == 0]
    for row, city in enumerate(["Málaga"] * 3 + ["Köln", "São Paulo", "Köln"] * 3)
]
FRAME = pl.DataFrame(ROWS, HEADER, orient="row")
CSV = FRAME.to_pandas().to_csv(index=False)
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
LINES = "".join(json.dumps(record, default=str) + "\n" for record in RECORDS)


def make_workbook(*sheets, origin=(0, 0), edit=lambda workbook: None):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"default_date_format": "dd/mm/yyyy hh:mm"}) as workbook:
        for rows in sheets:
            sheet = workbook.add_worksheet()
            for index, row in enumerate(rows):
                sheet.write_row(origin[0] + index, origin[1], row)
        edit(workbook)
    return content.getvalue()


def make_parquet(frame):
    content = io.BytesIO()
    frame.write_parquet(content)
    return content.getvalue()


def make_archive(**files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as zipped:
        for name, text in files.items():
            zipped.writestr(name, text)
    return content.getvalue()


TABLE = [HEADER, *ROWS]
TOTAL = ["Total", None, FRAME["amount"].sum(), FRAME["count"].sum()]
EQUIVALENT_FILES = {
    "parquet": (make_parquet(FRAME), ""),
    "zipped csv": (make_archive(table=CSV), ""),
    "bzip2": (bz2.compress(CSV.encode()), ""),
    "xz": (lzma.compress(CSV.encode()), ""),
    "csv files joined": (CSV.replace("\nKöln", f"\n{','.join(HEADER)}\nKöln"), "repeat the header"),
    "workbook in pages": (make_workbook([*TABLE[:5], HEADER, *TABLE[5:]]), "repeat the header"),
    "json lines": (LINES, ""),
    "gzipped json lines": (gzip.compress(LINES.encode()), ""),
    "json lines in utf-16": (LINES.encode("utf-16"), ""),
    "json array": (json.dumps(RECORDS, default=str, indent=1), ""),
    "json with a marker": (LINES.replace("null", '"n/a"'), ""),
    "json without empty keys": (LINES.replace('"count": null, ', ""), ""),
    "json with NaN": (LINES.replace("null", "NaN"), ""),
    "json with trailing commas": (LINES.replace("}\n", ",},\n"), ""),
    "json in a code fence": (f"```json\n{LINES}```", "comment"),
    "json with a list": (LINES.replace("{", '{"tags": [1], '), 'lists: "tags"'),
    "workbook": (make_workbook(TABLE), ""),
    "workbook with margins": (make_workbook(TABLE, origin=(3, 2)), ""),
    "workbook with a gap": (make_workbook([*TABLE[:5], [], *TABLE[5:]]), ""),
    "workbook with a title": (make_workbook([["Sales"], [], *TABLE]), "above the header"),
    "workbook with totals": (make_workbook([*TABLE, TOTAL]), "totals"),
    "workbook with a footnote": (make_workbook([*TABLE, [], ["Provisional"]]), "below the table"),
    "workbook with a side note": (
        make_workbook([HEADER, [*ROWS[0], None, "ask Ann"], *ROWS[1:]]),
        "beside the table",
    ),
    "workbook with a cover": (make_workbook([["Read me"]], TABLE), '"Sheet2", not "Sheet1"'),
    "workbook with a hidden sheet": (
        make_workbook(
            TABLE[::-1],
            TABLE,
            edit=lambda workbook: (
                workbook.worksheets()[1].activate(),
                workbook.worksheets()[0].hide(),
            ),
        ),
        "",
    ),
    "workbook with merged cells": (
        make_workbook(
            TABLE, origin=(1, 1), edit=lambda b: b.worksheets()[0].merge_range(2, 1, 4, 1, "Málaga")
        ),
        "",
    ),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_each_format_gives_the_same_table(read_content, name):
    content, note = EQUIVALENT_FILES[name]
    table = read_content(content)
    assert compute_fingerprint(table) == compute_fingerprint(read_content(CSV))
    assert [note in text for text in table.notes] == [True] * bool(note)


def test_standard_input_is_read(read_content, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CSV.encode()))))
    assert compute_fingerprint(read_table("-")) == compute_fingerprint(read_content(CSV))


def test_the_sheet_option_selects_a_sheet(read_content):
    content = make_workbook(TABLE, [["x"], [1], [2]])
    assert compute_mean(read_content(content, sheet="sheet 2")["x"]) == 1.5
    with pytest.raises(FoldwiseError, match=r'no sheet "Sales"\. It has "Sheet1", "Sheet2"'):
        read_content(content, sheet="Sales")
    with pytest.raises(FoldwiseError, match="not a workbook"):
        read_content(CSV, sheet="Sales")


@pytest.mark.parametrize("is_json", [False, True])
def test_a_stored_number_ignores_the_decimal_mark_of_text_cells(read_content, is_json):
    rows = [[1.234, "0,5"], ["2,5", "1,25"], [1 / 3, "7"], ["n/a", "1.000"]]
    lines = "\n".join(json.dumps(dict(zip("xy", row, strict=True))) for row in rows)
    table = read_content(lines if is_json else make_workbook([["x", "y"], *rows]))
    np.testing.assert_allclose(table["x"].values, [1.234, 2.5, 1 / 3, np.nan], rtol=1e-15)
    assert table["y"].values.tolist() == [0.5, 1.25, 7, 1000]


def test_workbook_times_are_converted(read_content):
    rows = [[datetime(1970, 1, 2, 18), time(6, 30)], [date(1970, 1, 5), time(18)]]
    table = read_content(make_workbook([["at", "opens"], *rows]))
    assert (table["at"].values.tolist(), table["opens"].values.tolist()) == ([1.75, 4], [6.5, 18])


def test_json_text_is_typed_as_in_any_file(read_content):
    line = '{"zip": "02134", "at": "1970-01-02T18:00:00+02:00", "home": {"rooms": 2}, "card": %d}\n'
    table = read_content(line % (10**18 + 1) + line % (10**18 + 2))
    assert (table["zip"].levels, table["at"].values[0]) == (("02134",), 1.75)
    assert (compute_mean(table["home.rooms"]), len(table["card"].levels)) == (2, 2)
    with pytest.raises(FoldwiseError, match="--date-order"):
        read_content('{"day": "03-04-2026"}\n')


LATE_VALUES = {
    "a fraction among integers": ("1", "2.6"),
    "a code among numbers": ("1.5", '"02134"'),
    "true among numbers": ("1.5", "true"),
    "a long integer": ("1", f"{10**18 + 1}"),
    "a number among texts": ('"2,5"', "1.234"),
    "a number among booleans": ("true", "2"),
    "a record among nulls": ("null", '{"a": 1}'),
    "a list among nulls": ("null", "[1]"),
    "a list among numbers": ("1", "[1]"),
    "a date among texts": ('"a"', '"2024-01-31 12:00:00"'),
    "a key": ("1", '1, "new": "a"'),
    "a key with no value": ("1", '1, "new": null'),
    "an inner key": ('{"a": 1}', '{"b": 2.5}'),
}


@pytest.mark.parametrize(("initial", "late"), LATE_VALUES.values(), ids=LATE_VALUES)
def test_record_order_does_not_affect_inference(read_content, initial, late):
    padding = " " * (BLOCK_BYTES // 20)

    def read_values(values):
        try:
            table = read_content(
                "".join(f'{{"n": 0, "x": {value}{padding}}}\n' for value in values)
            )
        except FoldwiseError as error:
            return str(error).partition(" in row")[0]
        cells = {(c.name, c.kind, c.levels, np.sort(c.values).tobytes()) for c in table.columns}
        return cells, table.notes

    values = [initial] * 50 + [late]
    assert read_values(values) == read_values(values[::-1]) != read_values([initial] * len(values))


def test_parquet_types_are_converted(read_content):
    frame = pl.DataFrame(
        {
            'a"; drop': pl.Series([1.25, None]).cast(pl.Decimal(5, 2)),
            "at": [datetime(1970, 1, 2, 18), None],
            "for": [timedelta(minutes=1), None],
            "none": pl.Series([None, None], dtype=pl.String),
        }
    )
    table = read_content(make_parquet(frame))
    assert [column.values[0] for column in table.columns[:2]] == [1.25, 1.75]
    assert [column.kind for column in table.columns] == ["number", "date", "number", "empty"]


def test_late_labels_in_a_large_file_are_preserved(read_content):
    labels = np.array(["a", "b"] * 5000 + ["late", "", "b"])
    wide = pd.DataFrame({"label": labels, "padding": "x" * 200})
    column = read_content(wide.to_csv(index=False))["label"]
    assert np.array([*column.levels, ""])[column.values].tolist() == labels.tolist()


def test_an_empty_row_of_a_sheet_is_predicted(read_content):
    like = Preprocessor.fit(read_content(CSV))
    assert (
        read_content(make_workbook([*TABLE[:5], [], *TABLE[5:]]), like=like).row_count
        == len(ROWS) + 1
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (make_workbook([]), "is empty"),
        (make_workbook([HEADER]), "no rows"),
        (make_workbook(TABLE)[:-100], "truncated"),
        (make_workbook([["x"]], edit=lambda b: b.worksheets()[0].write(10**6, 16_000, 1)), "limit"),
        (make_parquet(FRAME)[:-10], "corrupt"),
        (make_parquet(FRAME.clear()), "no rows"),
        (make_archive(train=CSV, test=CSV), '2 files ."train", "test".'),
        (json.dumps({"rows": RECORDS}, default=str), "one record for each row"),
        (json.dumps({"n": 12, "rows": RECORDS}, default=str), "one record for each row"),
        (json.dumps({"x": {"0": 1, "1": 2}, "y": {"0": 3, "1": 5}}), "one record for each row"),
        (pd.DataFrame({"x": range(10_001)}).to_json(), "one record for each row"),
        (pd.DataFrame({"x": range(3)}).to_json(orient="index"), "one record for each row"),
        ("[[1, 2], [3, 4]]", "one record for each row"),
        (lzma.compress(CSV.encode())[:-9], "truncated"),
        ('{"age": 1}\n{"Age": 2}\n', "spelled the same way"),
        ("<html><table><tr><td>1</td></tr></table></html>", "HTML or XML"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_an_unreadable_file_raises_with_its_cause(read_content, content, message):
    with pytest.raises(FoldwiseError, match=message):
        read_content(content)
