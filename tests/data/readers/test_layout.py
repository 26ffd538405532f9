"""Variations in dialect and layout give the same table as the clean file."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest

import foldwise as fw
from foldwise.data.readers.read import read_table
from foldwise.errors import FoldwiseError
from foldwise.preprocessing.preprocessor import Preprocessor
from tests.data.summaries import compute_fingerprint, compute_mean

HEADER = "city,day,amount,count\n"
BODY = "".join(
    f"{city},2024-03-{10 + row},{row * 7 % 11}.25,{row * row % 13}\n"
    for row, city in enumerate(["Málaga", "Besançon", "São Paulo", "Köln"] * 3)
)
CLEAN = HEADER + BODY
AMOUNT = sum(row * 7 % 11 + 0.25 for row in range(12))
COUNT = sum(row * row % 13 for row in range(12))


def insert_line(line):
    lines = CLEAN.splitlines(keepends=True)
    return "".join([*lines[:4], line, *lines[4:]])


EQUIVALENT_FILES = {
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mac line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 3),
    "no last line end": CLEAN.rstrip(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": '"' + CLEAN.rstrip().replace(",", '","').replace("\n", '"\n"') + '"\n',
    "each line in quotes": '"' + CLEAN.rstrip().replace("\n", '"\n"') + '"\n',
    "aligned with spaces": " " + CLEAN.replace("São Paulo", '"São Paulo"').replace(",", "   "),
    "guarded digits": re.sub(r"(?m),(\d+)$", r',="\1"', CLEAN),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": HEADER + BODY.replace("\n", ",\n"),
    "leading empty column": "," + CLEAN.rstrip().replace("\n", "\n,"),
    "empty line": insert_line("\n"),
    "line of spaces": insert_line("   \n"),
    "line of separators": insert_line(",,,\n"),
    "blank lines around": "\n\n" + CLEAN + "\n,,,\n\n",
}
FILES_WITH_NOTES = {
    "cp1252": (CLEAN.encode("cp1252"), "--encoding"),
    "subtotals": (insert_line("Subtotal,,10.75,5\n"), "1 subtotal row"),
    "group totals": (insert_line("São Paulo Total,,10.75,5\n"), "1 subtotal row"),
    "title": ("Sales, by city\n\n" + CLEAN, "above the header"),
    "padded title": ("Sales,,,\n,,,\n" + CLEAN, "above the header"),
    "comments": ("# exported, today\n# by me\n" + CLEAN, "2 rows above"),
    "export details": ("From:,a,To:,b\nRows:,12\n\n" + CLEAN, "2 rows above"),
    "group names": ("where,when,sales,sales\n" + CLEAN, "above the header"),
    "units": (HEADER + ",,EUR,pieces\n" + BODY, "units"),
    "no units": (HEADER + ",,-,-\n" + BODY, "units"),
    "totals": (CLEAN + f"Total,,{AMOUNT},{COUNT}\n", "totals row"),
    "totals among the dates": (CLEAN + "all,Grand total,1.5,2\n", "totals row"),
    "totals without a label": (CLEAN + f",,{AMOUNT},{COUNT}\n", "totals row"),
    "footnote": (CLEAN + "\nSource: the ledger\n", "below the table"),
    "code fence": ("```csv\n" + CLEAN + "```\n", "below the table"),
}


def test_the_clean_file_is_typed_without_notes(read_content):
    table = read_content(CLEAN)
    assert (table.row_count, table.notes) == (12, ())
    assert [column.kind for column in table.columns] == ["category", "date", "number", "number"]
    assert table["city"].levels == ("Besançon", "Köln", "Málaga", "São Paulo")
    assert compute_mean(table["amount"]) == pytest.approx(AMOUNT / 12)


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_each_dialect_gives_the_same_table(read_content, name):
    table = read_content(EQUIVALENT_FILES[name])
    assert compute_fingerprint(table) == compute_fingerprint(read_content(CLEAN))
    assert table.notes == ()


@pytest.mark.parametrize("name", FILES_WITH_NOTES)
def test_skipped_rows_and_assumptions_are_noted(read_content, name):
    content, note = FILES_WITH_NOTES[name]
    table = read_content(content)
    assert compute_fingerprint(table) == compute_fingerprint(read_content(CLEAN))
    assert note in " ".join(table.notes)


def test_a_totals_row_without_empty_cells_is_dropped(read_content):
    table = read_content("shop,sales\na,1\nb,2\na,4\nTotal,7\n")
    assert (table.row_count, table["shop"].levels) == (3, ("a", "b"))


@pytest.mark.parametrize(
    "content",
    [
        "firm,sales\nShell,1\nBP,2\nTotal,9\n",
        "rating,x,y\nAverage,1,2\nGood,2,5\nAverage,,4\n",
        "x,y,rating\n1,2,Good\n2,5,Poor\n4,,Average\n",
        "x,y\n1,2\n2,4\n3,6\n",
        "tag,x\n#1,1\n#DIV/0!,2\n# three,5\n",
        "x,y\n1,2\nNA,NA\n3,4\n",
        "name,x,y\na,1,2\nb,3,4\nc,,\n",
        "doors,kind\n5more,van\n2,car\n4,car\n",
    ],
)
def test_data_rows_that_resemble_footers_are_kept(read_content, content):
    table = read_content(content, unused=["doors"])
    assert (table.row_count, table.notes) == (3, ())


@pytest.mark.parametrize(
    ("content", "rows", "note"),
    [
        ("rating,rooms,x\nGood,1,2\nPoor,2,5\nAverage,,4\n", 3, ""),
        ("rating,x\nGood,1\nPoor,2\nAverage,3\n", 3, ""),
        ("rating,x\nGood,1\nSubtotal,2\n", 2, ""),
        ("rooms,x\nstudio,\n2,5\n3,1\n", 3, ""),
        ("rooms,x\n-,-\n2,5\n", 2, ""),
        ("rooms,x\n1,2\n,\n\n3,4\n", 3, ""),
        ('x\n1\n""\n', 2, ""),
        ("x,y\n0,\n1,\n0,\n1,\n0,\n2,\n", 6, ""),
        ("rooms,x\n1,2\n,\n", 1, "1 empty row at the end"),
        ("rooms,x\n,kg\n1,2\n3,4\n", 2, "units"),
        ("rating,x\nGood,1\nPoor,2\nTotal,3\n", 2, "totals"),
    ],
)
def test_new_rows_are_kept_or_noted(read_content, content, rows, note):
    training_labels = {
        "rating": ["Good", "Poor", "Average", "Subtotal"],
        "rooms": ["studio", "-", "1", "2"],
    }
    like = Preprocessor.fit(read_table(pd.DataFrame({**training_labels, "x": [1, 5, 2, 7]})))
    table = read_content(content, like=like)
    assert table.row_count == rows
    assert [note in text for text in table.notes] == [True] * bool(note)


def test_one_column_keeps_its_empty_lines(read_content):
    np.testing.assert_array_equal(read_content("x\n1,5\n\n2,5\n")["x"].values, [1.5, np.nan, 2.5])


@pytest.mark.parametrize("cell", ["5 kg", "1 234", "31 Jan 2024", "Ann Lee", '"Lee, Ann"'])
def test_one_column_may_hold_spaces(read_content, cell):
    assert read_content(f"two words\n{cell}\n{cell}\n").names == ("two words",)


def test_metadata_rows_as_wide_as_the_table_are_skipped(read_content):
    assert read_content("Exported:,today\nRows:,3\nx,y\n1,2\n3,4\n5,7\n").names == ("x", "y")


def test_a_single_row_is_typed(read_content):
    assert [compute_mean(column) for column in read_content("a,b,c\n1,x,2.5\n").columns] == [
        1,
        None,
        2.5,
    ]


def test_quoted_cells_hold_separators_quotes_and_line_ends(read_content):
    table = read_content('"two\nlines",x\n"a, b",1\n"say ""hi""",2\n5\'10",3\n"up\ndown",4\n')
    assert table["two lines"].levels == ("5'10\"", "a, b", 'say "hi"', "up\ndown")


def test_a_row_like_the_header_is_data_if_its_labels_are_in_use(read_content):
    assert read_content("a,b\nc,d\na,b\nc,e\n").row_count == 2
    assert read_content("a,b\nc,d\na,b\na,e\n").row_count == 3


def test_a_dashed_line_below_the_header_is_skipped(read_content):
    like = Preprocessor.fit(read_content("x,y\n1,2\n3,5\n"))
    assert read_content("x,y\n----,----\n1,2\n", like=like).row_count == 1
    assert read_content("x,y\n-,-\n1,2\n", like=like).row_count == 2


def test_a_headerless_file_gets_default_names(read_content):
    table = read_content("5.1,3.5,4.0,a\n4.9,3.0,1.4,b\n4.7,3.2,1.3,a\n")
    assert (table.row_count, table.names[0]) == (3, "column1")
    assert "no header" in table.notes[0]


@pytest.mark.parametrize("header", ["land,2021,2022", "land,2022,2021", "0,1,2", "land,2021,x"])
def test_numbers_can_be_names(read_content, header):
    assert read_content(f"{header}\na,7,5\nb,3,9\nc,4,1\n").names == tuple(header.split(","))


@pytest.mark.parametrize("header", [",x,y", "x,y"])
@pytest.mark.parametrize("rows", [range(1, 9), [7, 2, 40, 3, 19, 11]], ids=["all", "a sample"])
def test_an_unnamed_index_column_is_an_identifier(read_content, header, rows):
    table = read_content(header + "\n" + "".join(f"{row},{row % 3},{row % 2}\n" for row in rows))
    assert table.names == ("unnamed", "x", "y")
    assert table.columns[0].kind == "identifier"


def test_a_repeated_name_keeps_both_columns(read_content):
    table = read_content("x,x,y\n1,2,3\n4,5,6\n")
    assert (compute_mean(table["x"]), compute_mean(table["x (2)"])) == (2.5, 3.5)


def test_names_and_cells_stay_text(read_content):
    table = read_content('"a""; drop",<script>\n=1+1,1\n\'); drop table cells; --,2\n')
    assert table.names == ('a"; drop', "<script>")
    assert table.columns[0].levels == ("'); drop table cells; --", "=1+1")


def test_a_non_ascii_last_row_is_decoded(read_content):
    assert read_content("a,b\n" + "plain,1\n" * 40_000 + "café,2\n")["a"].levels == (
        "café",
        "plain",
    )


@pytest.mark.parametrize("sign", "€£")
def test_cp1252_currency_signs_are_decoded(read_content, sign):
    content = HEADER[:-1] + ",price\n" + f"Bonn,2024-01-01,1.5,2,{sign}12\n" * 30
    assert compute_mean(read_content(content.encode("cp1252"))["price"]) == 12


def test_the_encoding_option_overrides_detection(read_content):
    assert read_content("a,b\nМир,1\n".encode("koi8-r"), encoding="koi8-r")["a"].levels == ("Мир",)
    with pytest.raises(FoldwiseError, match=r"Line 2 .* is not utf-8"):
        read_content(CLEAN.encode("cp1252"), encoding="utf-8")
    with pytest.raises(FoldwiseError, match="no encoding"):
        read_content(CLEAN, encoding="klingon")


@pytest.mark.parametrize("name", ["[ab].csv", "*.csv", "it's.csv", "x=1/t.csv", "plain.csv.gz"])
def test_a_path_is_never_a_pattern(tmp_path, name):
    (tmp_path / "a.csv").write_text("x,y\n7,7\n")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("x,y\n2,3\n")
    assert read_table(tmp_path / name)["x"].values.tolist() == [2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (" \n\n", "is empty"),
        (",,\n,,\n", "is empty"),
        (HEADER, "no rows"),
        (HEADER + ",,,\n", "no rows"),
        (insert_line("Bonn,2024-01-01,1\n"), r"Line 5 .*Bonn.* too few cells"),
        ("Title\n" + insert_line("Bonn,DE,2024-01-01,1,2\n"), r"Line 6 .*Bonn.* too many cells"),
        (CLEAN + "Bonn,2024-0", r"Line 14 .* too few cells"),
        (insert_line('"Bonn,2024-01-01,1,2\n'), "quote"),
        (CLEAN + "Köln", r"Line 14 .* too few cells"),
        ("a,b\n" + "1,5,3,25\n" * 3, "2 names, but most rows have 4 cells"),
        (gzip.compress(CLEAN.encode())[:-20], "truncated"),
        (b"PK\x03\x04\x14\x00", "truncated"),
        (b"PAR1\x15\x04", "corrupt"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "cannot be read as a workbook"),
        ('{"x": 1}\n{"x": 2\n{"x": 3}\n', "corrupt.*line"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not recognised as text"),
        (",".join(["x"] * 10_001), "10,001 columns"),
    ],
    ids=lambda value: ascii(value)[-20:],
)
def test_a_malformed_file_raises_with_its_cause(read_content, content, message):
    with pytest.raises(FoldwiseError, match=message):
        read_content(content)


def test_a_missing_file_or_an_empty_directory_raises(tmp_path):
    with pytest.raises(FoldwiseError, match=r"no file .*absent\.csv"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(FoldwiseError, match="has no files"):
        read_table(tmp_path)


@pytest.mark.parametrize("names", [("team", "1st", "2nd"), ("drug", "5 mg", "10 mg")])
def test_numbers_with_units_above_plain_numbers_are_a_header(read_content, names):
    assert read_content(",".join(names) + "\na,1,3\nb,2,4\n").names == names


@pytest.mark.parametrize("first", ["PT2H", "###"])
def test_a_first_new_row_of_durations_or_markers_is_not_a_row_of_units(read_content, first):
    model = fw.LinearRegressor(alpha=0).fit({"wait": ["PT1H", "PT2H", "PT4H"]}, [1, 2, 4])
    assert read_content(f"wait\n{first}\nPT3H\n", like=model.encoding_).row_count == 2


def test_a_currency_sign_in_the_first_row_only_is_data(read_content):
    assert read_content("a,$5\nb,7\nc,9\n")["column2"].values.tolist() == [5, 7, 9]
