"""A table read in memory is the oracle for the same table streamed in partitions."""

import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldwise import FoldwiseError, FoldwiseWarning
from foldwise.data.execution import ExecutionConfig
from foldwise.data.readers.files.lines import LineRange
from foldwise.data.readers.opening import ReadOptions
from foldwise.data.readers.read import read_table
from foldwise.preprocessing.preprocessor import Preprocessor
from tests.data.summaries import compute_fingerprint

ROW_COUNT = 300


def sample_one_in_five(row_count, column_count):
    """Draw one row from every five, so that a small table exceeds its sample."""
    starts = np.arange(0, row_count - 4, 5)
    return starts + np.random.RandomState(0).randint(5, size=len(starts))


@pytest.fixture(scope="module")
def frame():
    """Sorted, so that the first rows are not representative."""
    random, row = np.random.default_rng(0), np.arange(ROW_COUNT)
    return pd.DataFrame(
        {
            "index": row,
            "size": random.normal(size=ROW_COUNT).round(4),
            "late": np.where(row == 257, 1.5, np.nan),
            "when": [f"{1 + r // 11:02}/{1 + r % 12:02}/2026" for r in row],
            "town": np.where(row < 250, random.choice(["Ayr", "AYR", 'a\n"b"'], ROW_COUNT), "Ayr"),
            "cost": [f"${1000 + r}.50" for r in random.permutation(ROW_COUNT)],
        }
    )


def read_streamed(path, **options):
    config = ExecutionConfig(
        1000, None, path.parent, None, min_partition_rows=110, sampler=sample_one_in_five
    )
    table = config.read(path, ReadOptions(**options))
    assert (
        not table.is_in_memory
        and len(table.partitions) > 1
        and table.sample.row_count < table.row_count / 4
    )
    return table


def assert_streamed_equals_in_memory(path, **options):
    streamed, in_memory = read_streamed(path, **options), read_table(path, **options)
    assert streamed.fingerprint == compute_fingerprint(in_memory)
    assert streamed.sample.notes == in_memory.notes
    assert [(c.name, c.kind, {*c.notes}) for c in streamed.sample.columns] == [
        (c.name, c.kind, {*c.notes}) for c in in_memory.columns
    ]
    actual, expected = (
        Preprocessor.fit(streamed.sample, streamed.compute_statistics()),
        Preprocessor.fit(in_memory),
    )
    assert (actual.category_encoders, actual.number_names) == (
        expected.category_encoders,
        expected.number_names,
    )
    for actual_encoder, expected_encoder in zip(
        actual.number_encoders, expected.number_encoders, strict=True
    ):
        assert actual_encoder.means == pytest.approx(expected_encoder.means)
    return in_memory


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "european": lambda frame, path: path.write_bytes(
        gzip.compress(
            f"Title\n\n{frame.to_csv(sep=';', decimal=',', index=False)}".encode("utf-16")
        )
    ),
    "parquet": lambda frame, path: frame.to_parquet(path, row_group_size=200),
    "json lines": lambda frame, path: path.write_text(
        "\n".join(row.dropna().to_json() for _, row in frame.iterrows())
    ),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_each_format_streams_to_the_in_memory_table(frame, tmp_path, write):
    write(frame, tmp_path / "table")
    streamed, in_memory = read_streamed(tmp_path / "table"), read_table(tmp_path / "table")
    assert streamed.fingerprint == compute_fingerprint(in_memory)
    assert in_memory["late"].missing_count == ROW_COUNT - 1 and in_memory["town"].levels == (
        'a\n"b"',
        "Ayr",
    )


def test_types_notes_and_encoders_are_equal(frame, tmp_path):
    totals = pd.DataFrame({"size": [frame["size"].abs().sum()], "count": [2 * ROW_COUNT]})
    frame = frame.assign(size=frame["size"].abs(), count=2, zip=frame["index"] % 3 + 1000)
    frame.to_csv(tmp_path / "t.csv", index=False)
    in_memory = assert_streamed_equals_in_memory(tmp_path / "t.csv", kinds={"zip": "category"})
    assert (in_memory["index"].kind, in_memory["zip"].kind) == ("identifier", "category")
    pd.concat([frame.drop(columns="index"), totals]).to_csv(tmp_path / "t.csv", index=False)
    assert assert_streamed_equals_in_memory(tmp_path / "t.csv").row_count == ROW_COUNT


def test_new_rows_have_one_date_order_in_every_partition(tmp_path):
    like = Preprocessor.fit(read_table(pd.DataFrame({"day": ["13/01/2024", "14/02/2024"]})))
    (tmp_path / "t.csv").write_text("day\n" + "03/04/2024\n" * 250 + "03/13/2024\n" * 50)
    streamed, in_memory = (
        read_streamed(tmp_path / "t.csv", like=like),
        read_table(tmp_path / "t.csv", like=like),
    )
    assert streamed.fingerprint == compute_fingerprint(in_memory)


def test_empty_files_and_studies_in_a_directory_are_skipped(tmp_path):
    (tmp_path / "results").mkdir()
    files = {"a.csv": "x,y\n1,2\n", "b.csv": "x,y\n", "c.csv": "", "results/study.json": "{}"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.warns(FoldwiseWarning, match='2 files with no rows: "b.csv", "c.csv"'):
        assert read_table(tmp_path).row_count == 1


def test_a_malformed_line_is_reported_with_its_file(tmp_path):
    lines = "x,y\n1,2\n3,4\n"
    for name, text in {"a": lines + ",,,\n5,6\n", "b": lines, "c": lines + "5,6,7\n8,9\n"}.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(FoldwiseError, match=r'In "c": Line 4 .* holds ","\.$'):
        read_table(tmp_path)


def test_labels_keep_their_text_in_an_all_numeric_partition(tmp_path):
    early, late = "01,a\n1.10,b\n1.1,a\n" * 80, "01,a\nXX,b\n" * 30
    (tmp_path / "t.csv").write_text(f"code,y\n{early}{late}")
    in_memory = assert_streamed_equals_in_memory(tmp_path / "t.csv")
    assert in_memory["code"].levels == ("01", "1.1", "1.10", "XX")
    (directory := tmp_path / "directory").mkdir()
    for name, rows in {"a": early, "b": late}.items():
        (directory / name).write_text(f"code,y\n{rows}")
    assert compute_fingerprint(assert_streamed_equals_in_memory(directory)) == compute_fingerprint(
        in_memory
    )


def test_a_malformed_record_is_reported_with_its_line_number(tmp_path):
    (tmp_path / "t.json").write_text('{"x": 1}\n' * 250 + '{"x": \n' + '{"x": 1}\n' * 50)
    with pytest.raises(FoldwiseError, match="line 251"):
        read_streamed(tmp_path / "t.json")


def test_numeric_identifiers_are_detected_from_all_rows(frame, tmp_path):
    row = frame["index"]
    shuffled = np.random.default_rng(0).permutation(row)
    numbers = {"shop_id": row // 4, "guest_id": (row // 2).where(row > 80, -1), "key": 2 * row}
    identifiers = {"order_id": 7 * row, "user_id": row.where(row > 90, 0), "index": shuffled}
    frame[["size"]].assign(**numbers, **identifiers).to_csv(tmp_path / "t.csv", index=False)
    in_memory = assert_streamed_equals_in_memory(tmp_path / "t.csv")
    assert {c.name for c in in_memory.columns if c.kind == "identifier"} == set(identifiers)


def test_a_single_number_among_missing_markers_is_sampled(frame, tmp_path):
    frame = frame[["size"]].assign(late=frame["late"].shift().map("${}".format, "ignore"))
    frame.to_csv(tmp_path / "t.csv", index=False, na_rep="NA")
    assert read_streamed(tmp_path / "t.csv").sample["late"].kind == "number"


def test_a_directory_is_read_in_order_with_hive_columns(frame, tmp_path):
    frame = frame.assign(year=np.repeat([2024, 2025, 2025], ROW_COUNT // 3))
    for number, start in zip((1, 2, 10), range(0, ROW_COUNT, ROW_COUNT // 3), strict=True):
        subset = frame[start : start + ROW_COUNT // 3]
        (directory := tmp_path / "data" / f"year={subset.year.iloc[0]}").mkdir(
            parents=True, exist_ok=True
        )
        subset.drop(columns="year").iloc[:, :: -1 if start else 1].to_parquet(
            directory / f"{number}"
        )
    frame[:0].drop(columns="year").to_parquet(directory / "empty")
    (directory / "_SUCCESS").touch()
    assert compute_fingerprint(
        assert_streamed_equals_in_memory(tmp_path / "data")
    ) == compute_fingerprint(read_table(frame))
    (directory / "other.csv").write_text("a,b\n1,2\n")
    for read in (read_table, read_streamed):
        with pytest.raises(FoldwiseError, match=r'other\.csv" has "a", "b"'):
            read(tmp_path / "data")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("oops,1", '"oops" in row 251'),
        ("1_2,1", '"1_2" in row 251'),
        ("1,2,3", "Line 252 "),
        ("inf,1", "infinity in row 251"),
    ],
)
def test_an_error_in_a_later_partition_reports_its_position_in_the_file(tmp_path, line, message):
    lines = [f"{row / 7:.3f},{row % 2}" for row in range(ROW_COUNT)]
    (tmp_path / "t.csv").write_text("\n".join(["x,y", *lines[:250], line, *lines[250:]]))
    with pytest.raises(FoldwiseError, match=message):
        read_streamed(tmp_path / "t.csv")


@given(
    rows=st.lists(st.sampled_from([b"1,2\n", b'"a\nb",3\n', b'"""\n\n",4\n']), min_size=1),
    size=st.integers(1, 40),
)
def test_a_file_is_split_only_between_rows(tmp_path_factory, rows, size):
    (path := tmp_path_factory.getbasetemp() / "cut").write_bytes(content := b"".join(rows))
    ranges = list(LineRange(path, 0, len(content)).split(size, has_quotes=True))
    assert b"".join(content[lines.start : lines.end] for lines in ranges) == content
    assert {lines.end for lines in ranges} <= set(np.cumsum(list(map(len, rows))))
    assert [lines.count_preceding_lines() for lines in ranges] == [
        content[: lines.start].count(b"\n") for lines in ranges
    ]


@pytest.mark.parametrize(
    ("text", "size"), [("2GB", 2e9), ("1.5 gb", 1.5e9), ("512MiB", 2**29), ("4G", 4e9)]
)
def test_memory_sizes_are_parsed(text, size):
    assert ExecutionConfig.from_options(text, None, None).memory == size


@pytest.mark.parametrize("text", ["2", "lots", "0GB", -1])
def test_an_invalid_memory_size_raises(text):
    with pytest.raises(FoldwiseError, match="a size such as 2GB"):
        ExecutionConfig.from_options(text, None, None)


def test_ids_that_each_occur_twice_are_classified_as_in_memory(frame, tmp_path):
    ids = {f"{name}_id": 1000 * k + frame["index"] // 2 for k, name in enumerate("abcdefghijkl")}
    frame[["size"]].assign(**ids).to_csv(tmp_path / "t.csv", index=False)
    assert_streamed_equals_in_memory(tmp_path / "t.csv")


def test_an_in_memory_table_is_one_partition_typed_from_all_rows(frame, tmp_path):
    for name, rows in {"a.csv": frame[:100], "b.csv": frame[100:]}.items():
        rows.to_csv(tmp_path / name, index=False)
    config = ExecutionConfig(10**9, None, tmp_path, None, sampler=sample_one_in_five)
    table = config.read(tmp_path, ReadOptions())
    assert table.is_in_memory and len(table.partitions) == 1 and table.sample.row_count == ROW_COUNT
    assert table.fingerprint == compute_fingerprint(read_table(frame))


def test_a_dropped_totals_row_adds_no_level(tmp_path):
    lines = [f"{'ab'[row % 2]},{1 + row % 7}" for row in range(ROW_COUNT)]
    total = sum(1 + row % 7 for row in range(ROW_COUNT))
    (tmp_path / "t.csv").write_text("\n".join(["shop,sales", *lines, f"Total,{total}"]))
    assert assert_streamed_equals_in_memory(tmp_path / "t.csv").row_count == ROW_COUNT
    assert read_streamed(tmp_path / "t.csv").sample["shop"].levels == ("a", "b")
