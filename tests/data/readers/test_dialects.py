"""Headers, quoting, delimiters, encodings and directories that are easy to misread."""

import errno
import gzip
import shutil
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import xlsxwriter

from foldwise import FoldwiseError, LinearRegressor, read_table


def join_lines(*lines):
    return "\n".join(lines) + "\n"


def decode_cells(column):
    return [column.levels[code] if code >= 0 else None for code in column.values]


NUMBER_ROWS = [f"{i % 7}.5,{i * 3 % 5}.25,{i % 3}" for i in range(30)]


@pytest.mark.parametrize(
    "lines",
    [
        ["6.5,2.25,0", *NUMBER_ROWS],
        ["108,392.5", *(f"{i * 37 % 120},{i * 53 % 400}.5" for i in range(30))],
        ["p,x,s", *(f"{'pe'[i % 2]},{'xb'[i % 3 > 0]},{'sy'[i % 5 > 0]}" for i in range(30))],
        [f"2024-01-{1 + i:02},{'ab'[i % 2]}{i}" for i in range(31)],
        [f"{1990 + i},{i}" for i in range(31)],
    ],
)
def test_a_first_row_of_data_is_kept(read_content, lines):
    table = read_content(join_lines(*lines))
    assert (table.row_count, table.names[0]) == (31, "column1")


@pytest.mark.parametrize("header", ["400,410,420", "2019,2020,2024", "0,1,2"])
def test_a_scale_or_years_are_names(read_content, header):
    assert read_content(join_lines(header, *NUMBER_ROWS)).names == tuple(header.split(","))


@pytest.mark.parametrize("first_row", ["1,2,3", "100,250,900"])
def test_an_ambiguous_first_row_needs_the_header_option(read_content, first_row):
    content = join_lines(first_row, *NUMBER_ROWS)
    with pytest.raises(FoldwiseError, match=r"may hold column names or data\. Set --header"):
        read_content(content)
    assert read_content(content, header=1).names == tuple(first_row.split(","))
    assert read_content(content, header="none").row_count == 31


def test_a_model_remembers_whether_its_file_had_a_header(read_content):
    content = join_lines("1,2,3", *NUMBER_ROWS)
    for header, row_count in [(1, 30), ("none", 31)]:
        model = LinearRegressor(1).fit(read_content(content, header=header), np.arange(row_count))
        assert read_content(content, like=model.encoding_).row_count == row_count


@pytest.mark.parametrize(
    ("upper", "lower", "names"),
    [
        ("id,Rank,", ",Bus,Tram", ("id", "Rank Bus", "Rank Tram")),
        ("a,a,b", "x,y,x", ("a x", "a y", "b x")),
        ("2023,,2024", "x,y,x", ("2023 x", "2023 y", "2024 x")),
        ("a,,b", "2023,2024,2023", ("a 2023", "a 2024", "b 2023")),
        ("a,a,b", "x,y,z", ("x", "y", "z")),
        ("a,b,c", "kg,kg,m", ("a", "b", "c")),
    ],
)
def test_two_header_rows_are_joined_if_neither_names_every_column(
    read_content, upper, lower, names
):
    table = read_content(join_lines(upper, lower, *NUMBER_ROWS))
    assert (table.names, table.row_count) == (names, 30)


def test_a_first_row_of_missing_cells_is_not_part_of_the_header(read_content):
    table = read_content(join_lines("a,a (3),a", "NA,,NA", *NUMBER_ROWS))
    assert (len(set(table.names)), table.row_count) == (3, 31)


def test_notes_that_fill_several_cells_are_not_the_header(read_content):
    notes = ["Plant,North,Line,", "checked,twice,,", "Shift,B,,"]
    table = read_content(join_lines(*notes, "a,b,c,d", *(f"p{r[0]},{r}" for r in NUMBER_ROWS)))
    assert (table.names, table.row_count) == (("a", "b", "c", "d"), 30)


@pytest.mark.parametrize("note_count", [50, 200])
def test_a_header_below_many_notes_needs_the_header_option(read_content, note_count):
    content = join_lines(*["Some note"] * note_count, "a,b,c", *NUMBER_ROWS * 3, "1,2")
    with pytest.raises(FoldwiseError, match="--header"):
        read_content(content)
    with pytest.raises(FoldwiseError, match=f"Line {note_count + 92} .* too few cells"):
        read_content(content, header=note_count + 1)


def test_the_header_option_counts_the_rows_of_a_sheet(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t") as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([["x", "y"], [1, 2], [5, 3], [4, 9]]):
            sheet.write_row(2 + index, 1, row)
    assert read_table(tmp_path / "t", header=4).names == ("1", "2")
    for header in (2, 9):
        with pytest.raises(FoldwiseError, match=f"Row {header} is empty or past the end"):
            read_table(tmp_path / "t", header=header)


@pytest.mark.parametrize("options", [{"header": 0}, {"delimiter": "::"}, {"delimiter": '"'}])
def test_an_invalid_layout_option_raises(read_content, options):
    with pytest.raises(FoldwiseError, match=f"--{next(iter(options))}"):
        read_content("a,b\n1,2\n", **options)


@pytest.mark.parametrize(("option", "delimiter"), [(":", ":"), ("tab", "\t"), ("space", " \t ")])
def test_the_delimiter_option_overrides_detection(read_content, option, delimiter):
    content = join_lines("a,b;c", "x,y;z", "x,y;w").replace(";", delimiter)
    assert read_content(content, delimiter=option).names == ("a,b", "c")


@pytest.mark.parametrize("row", [3, 200])
@pytest.mark.parametrize("cell", ['"', '"Weird Al" Y', '"open'])
def test_stray_quotes_in_tab_separated_text_are_text(read_content, cell, row):
    cells = [cell if index in (row, row + 9) else "crate" for index in range(300)]
    table = read_content(join_lines("item\tn", *(f"{c}\t{i % 5}" for i, c in enumerate(cells))))
    assert decode_cells(table["item"]) == cells


@pytest.mark.parametrize("gap", [1, 9])
@pytest.mark.parametrize("template", ["{cell},{n}", "{n},{cell}"])
def test_stray_quotes_never_join_the_rows_of_a_csv_file(read_content, template, gap):
    cells = ['"' if index in (3, 3 + gap) else "crate" for index in range(30)]
    lines = [template.format(cell=cell, n=index) for index, cell in enumerate(cells)]
    with pytest.raises(FoldwiseError, match=f"Line 5 .* joins {gap + 1} lines"):
        read_content(join_lines(template.format(cell="item", n="n"), *lines))


@pytest.mark.parametrize("ending", ['3,"c', '3,"say "c" now"', '3,"c\n4,d\n'])
def test_a_misquoted_last_row_raises(read_content, ending):
    with pytest.raises(FoldwiseError, match=r"Line 4 .* unclosed quote"):
        read_content(f'n,text\n1,"a"\n2,"b"\n{ending}')


@pytest.mark.parametrize(
    ("written", "cell"),
    [
        (r'"pipe 2\" wide"', 'pipe 2" wide'),
        (r'"pipe 2\""', 'pipe 2"'),
        (r'"a \"b\", c\\"', 'a "b", c\\'),
        (r"a\,b", "a,b"),
        (r'"C:\dir\"', "C:\\dir\\"),
        (r'"a\""b"', r"a\"b"),
        (' "a, b"', "a, b"),
        ('"12 High St, Flat 3\r\nLondon"', "12 High St, Flat 3\nLondon"),
    ],
)
def test_each_way_of_quoting_is_read(read_content, written, cell):
    table = read_content(join_lines("n,item,y", "1,a,2", f"2,{written},5", r"3,\N,4", "4,a,1"))
    assert decode_cells(table["item"]) == ["a", cell, None, "a"]


@pytest.mark.parametrize(
    "lines",
    [
        ["a  b\tname", '1.5   4\t"x y"', '2.5   6\t"z"'],
        ["# a b name", '1.5 4 "x y"', "2.5 6 z"],
        ["Results", "", "a b name", '1.5 4 "x y"', "2.5 6 z"],
        ["a\tb\tname", "1.5\t\t4\tx y", "2.5\t6\tz"],
        ["a\t\tb\t\tname", "1.5\t\t4\tx y", "2.5\t6\t\t\tz"],
    ],
)
def test_runs_of_white_space_separate_cells(read_content, lines):
    table = read_content(join_lines(*lines))
    assert (table["b"].values.tolist(), table["name"].levels) == ([4, 6], ("x y", "z"))


def test_a_late_quote_after_a_space_is_removed(read_content):
    assert read_content("n,a\n" + "1,x\n" * 200 + '2, "y" \n')["a"].levels == ("x", "y")


def test_spaces_in_tab_separated_cells_below_titles_stay(read_content):
    rows = [f"2024-01-31 0{n}:00:00\t{n}\t{n % 3}" for n in range(9)]
    assert read_content(join_lines("# one", "# two", "at\ta\tb", *rows)).names == ("at", "a", "b")


def test_quoted_labels_may_be_separated_by_spaces(read_content):
    assert read_content('"a" "b"\n"x y" "u"\n"z" "v"\n')["a"].levels == ("x y", "z")


def test_empty_cells_between_tabs_keep_their_columns(read_content):
    table = read_content(join_lines("a\tb\tc", "1\t\t2", "\t3\t4", "5\t6\t"))
    np.testing.assert_array_equal(table["b"].values, [np.nan, 3, 6])


def test_late_cells_of_another_form_make_only_their_columns_text(read_content):
    lines = [f"{10_000 + i},{i}.5,{i % 9},{i}.25" for i in range(200)]
    table = read_content(join_lines("zip,a,b,c", *lines, "02134, n.a. ,+3,1.5"))
    assert decode_cells(table["zip"])[-1] == "02134"
    np.testing.assert_array_equal([table[name].values[-1] for name in "abc"], [np.nan, 3, 1.5])


@pytest.mark.parametrize("row", [0, 200])
def test_a_long_cell_is_read_in_any_row(read_content, row):
    lines = ["x" * 1_900_000 + ",1" if index == row else "b,2" for index in range(201)]
    assert read_content(join_lines("a,y", *lines)).row_count == 201


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        *(("cp1252", [text]) for text in ("£ each", "per m²", "in °C", "µg", "¥")),
        ("cp1252", ["Ørsted", "Århus"]),
        ("cp1250", ["Łódź", "Kraków", "Gdańsk"]),
        ("cp1251", ["Москва", "Казань", "Омск"]),
        ("cp850", ["Málaga", "Köln", "Besançon"]),
        ("cp932", ["東京", "大阪", "名古屋"]),
        ("utf-8", ["£"]),
    ],
)
def test_a_few_words_among_much_ascii_show_the_encoding(read_content, encoding, labels):
    lines = [
        f"ACME LTD,NORTH CARE,SEA VIEW,{label},{37 * n}" for n, label in enumerate(labels * 20)
    ]
    table = read_content(join_lines("a,b,c,label,n", *lines).encode(encoding))
    assert set(table["label"].levels) == set(labels)


@pytest.fixture
def directory(tmp_path):
    for name in ("data/_src=web/a.csv", "data/_temporary/a.csv", "elsewhere/a.csv"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("x,y\n1,2\n")
    (tmp_path / "data/_src=shop").symlink_to(tmp_path / "elsewhere")
    return tmp_path / "data"


def test_linked_and_underscored_partitions_are_read_once(directory):
    (directory / "_src=web/loop").symlink_to(directory)
    assert decode_cells(read_table(directory)["_src"]) == ["shop", "web"]


@pytest.mark.parametrize(("target", "message"), [("absent", "broken link"), ("_src=web", "twice")])
def test_a_link_that_loses_or_doubles_rows_raises(directory, target, message):
    (directory / "latest").symlink_to(directory / target)
    with pytest.raises(FoldwiseError, match=message):
        read_table(directory)


COPIED_FILES = {
    "gzip": gzip.compress(b"x,y\n1,2\n"),
    "utf-16": '{"x": 1}\n{"x": 2}\n'.encode("utf-16"),
    "aligned": b"x  y\n1  2\n",
}


@pytest.mark.parametrize("content", COPIED_FILES.values(), ids=COPIED_FILES)
def test_a_full_temporary_directory_is_named(read_content, monkeypatch, content):
    def open_path(path, mode="r", *arguments, **options):
        if "w" in mode and path.parent.name.startswith("foldwise-"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return open(path, mode, *arguments, **options)  # noqa: PTH123

    monkeypatch.setattr(Path, "open", open_path)
    with pytest.raises(FoldwiseError, match=r"copy of the table in .*foldwise-.*TMPDIR"):
        read_content(content)


@pytest.mark.skipif(sys.platform != "linux", reason="lists the process's memory maps")
@pytest.mark.parametrize("content", COPIED_FILES.values(), ids=COPIED_FILES)
def test_no_copy_is_open_or_mapped_when_it_is_deleted(read_content, monkeypatch, content):
    """Windows could not delete it."""
    in_use, remove_tree = [], shutil.rmtree

    def record_files(path, **options):
        files = [*psutil.Process().open_files(), *psutil.Process().memory_maps()]
        in_use.append([file.path for file in files if file.path.startswith(str(path))])
        remove_tree(path, **options)

    monkeypatch.setattr(shutil, "rmtree", record_files)
    read_content(content)
    assert in_use == [[]]


@pytest.mark.parametrize("other", ["1", "1.5"])
def test_a_late_zero_padded_code_among_mixed_widths_is_a_label(read_content, other):
    cells = ["7", "123", "45678"] * 100 + ["0042"]
    table = read_content("code,x\n" + "".join(f"{cell},{other}\n" for cell in cells))
    assert table["code"].levels == ("7", "123", "0042", "45678")


def test_a_late_hexadecimal_cell_is_not_converted(read_content):
    with pytest.raises(ValueError, match='"0x1F" in row 301'):
        read_content("a,b\n" + "".join(f"{row},1\n" for row in range(300)) + "0x1F,1\n")
