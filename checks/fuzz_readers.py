"""Mutate generated files, and report each that makes `read_table` raise anything but FoldwiseError.

Usage: python -m checks.fuzz_readers [--seconds 60] [--seed 0] [FORMAT ...]

Each file is read alone, as a model's new rows, or streamed. A failing input is saved in --out.
"""

import argparse
import faulthandler
import gzip
import io
import json
import random
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter

from foldwise import FoldwiseError, FoldwiseWarning, read_table
from foldwise.data.execution import ExecutionConfig
from foldwise.data.readers.opening import ReadOptions
from foldwise.preprocessing.preprocessor import Preprocessor

TIMEOUT_SECONDS = 30  # for one input
COLUMNS = {
    "count": lambda n: n % 90,
    "size": lambda n: n / 8,
    "paid": lambda n: n % 2 == 0,
    "town": lambda n: ["Ayr", "Köln", "São Paulo", "a, b"][n % 4],
    "zip": lambda n: f"0{n % 4}134",
    "price": lambda n: f"${n * 37:,}.50",
    "share": lambda n: f"{n % 100},5%",
    "day": lambda n: date(2024, 1, 1) + timedelta(n),
    "born": lambda n: f"{13 + n % 15}/03/{n % 100:02}",
    "seen": lambda n: str(datetime(2024, 1, 1, tzinfo=UTC) + timedelta(hours=n)),
    "lap": lambda n: f"{n % 24}:{n % 60:02}",
    "trip": lambda n: f"{n % 9}h {n % 60}m",
    "wait": lambda n: timedelta(minutes=n),
}
TOKENS = [
    *"\"'\\,;|\t \n\r\0#%$€:/.-+{}[]()<=?é²٣\ufeff\u2028",
    *('""', "\r\n", "\n\n", '\\"', "sep=;\n", "Total", "NA", "null", "true", "inf", "nan", "1e999"),
    *(
        "0",
        "-999",
        "9" * 20,
        "9" * 400,
        "1.234",
        "1,234",
        "2020",
        "0000-00-00",
        "+25:99",
        "Z",
        "PT",
    ),
    *("\\ud800", '{"a": 1}', "[1]", "@data", "@attribute a"),
]
OPTIONS = {
    "header": [1, 2, 500, "none"],
    "delimiter": [",", "tab", "space", "\\", "."],
    "encoding": ["utf-8", "utf-16", "cp1252"],
    "decimal": [","],
    "date_order": ["ymd", "mdy"],
    "na_values": [["0", "Ayr", "2024-01-02"]],
    "kinds": [{"town": "number"}, {"count": "date"}, {"wait": "category"}],
    "keep": [["count"], ["wait"]],
}


def draw_rows(rng: random.Random, has_tokens: bool = False) -> list[list]:
    """Return a header and rows."""
    names = rng.sample(list(COLUMNS), rng.randint(1, 6))
    rows = [
        [COLUMNS[name](rng.randrange(1000)) if rng.random() > 0.05 else None for name in names]
        for _ in range(rng.choice([1, 2, 8, 30, 130]))
    ]
    table = [names, *rows]
    for _ in range(rng.randrange(4) * has_tokens):
        rng.choice(table)[rng.randrange(len(names))] = rng.choice([*TOKENS, None, 1, 1e300, True])
    return table


def make_csv(rng: random.Random) -> bytes:
    delimiter, quote = rng.choice([",", ";", "\t", "|", "  "]), rng.choice(['"', ""])
    lines = [
        delimiter.join(
            f'"{cell}"' if quote or delimiter[0] in str(cell) else str(cell or "") for cell in row
        )
        for row in draw_rows(rng)[rng.random() < 0.1 :]
    ]
    return rng.choice(["\n", "\r\n"]).join(lines).encode(rng.choice(["utf-8"] * 8 + ["utf-16"]))


def make_json(rng: random.Random) -> bytes:
    names, *rows = draw_rows(rng, has_tokens=True)
    records = [dict(zip(names, row, strict=True)) for row in rows]
    if rng.random() < 0.3:
        records = [{"inner": record, "n": 1} for record in records]
    values = records if rng.random() < 0.7 else [records]
    return "\n".join(json.dumps(value, default=str) for value in values).encode()


def make_workbook(rng: random.Random) -> bytes:
    content, top = io.BytesIO(), rng.randrange(3)
    with xlsxwriter.Workbook(content, {"in_memory": True, "strings_to_formulas": False}) as book:
        sheet, patterns = book.add_worksheet(), {date: "d/m/yy", timedelta: "[h]:mm"}
        formats = {kind: book.add_format({"num_format": text}) for kind, text in patterns.items()}
        for row, cells in enumerate(draw_rows(rng, has_tokens=True), top):
            for column, cell in enumerate(cells):
                sheet.write(row, column, cell, formats.get(type(cell)))
    return content.getvalue()


def make_parquet(rng: random.Random) -> bytes:
    names, *rows = draw_rows(rng)
    table, content = pa.table(list(map(list, zip(*rows, strict=True))), names), io.BytesIO()
    pq.write_table(table, content, row_group_size=20, compression="none")
    return content.getvalue()


def make_arff(rng: random.Random) -> bytes:
    header = (
        "@relation r\n@attribute a numeric\n@attribute 'b c' {x,'y z'}\n@attribute d date\n@data\n"
    )
    rows = ["1.5,x,2024-01-31T12:00:00", "?,'y z',?", "{0 2, 1 x}", "% remark"]
    return (header + "\n".join(rng.choices(rows, k=rng.randint(1, 20)))).encode()


GENERATORS = {
    "csv": make_csv,
    "json": make_json,
    "xlsx": make_workbook,
    "parquet": make_parquet,
    "arff": make_arff,
    "gzip": lambda rng: gzip.compress(make_csv(rng), mtime=0),
}


def mutate(content: bytes, rng: random.Random, keeps_length: bool) -> bytes:
    for _ in range(rng.choice([0, 1, 1, 2, 4, 16])):
        start = rng.randrange(min(len(content), rng.choice([60, 10**9])) + 1)
        end = start + rng.choice([0, 0, 1, 1, 3, 20, 10**9][: 6 + (rng.random() < 0.1)])
        inserted = rng.choice(
            [*[rng.choice(TOKENS).encode()] * 6, rng.randbytes(1), b"", content[start:end] * 3]
        )
        if keeps_length:  # so that a binary file's offsets stay valid
            inserted, end = rng.randbytes(1), start + 1
        content = content[:start] + inserted + content[end:]
    return content


def read_mutant(seed: str, file_format: str, path: Path) -> None:
    rng = random.Random(seed)
    path.write_bytes(content := GENERATORS[file_format](rng))
    options = {name: rng.choice(values) for name, values in OPTIONS.items() if rng.random() < 0.05}
    like = Preprocessor.fit(read_table(path)) if rng.random() < 0.25 else None
    path.write_bytes(mutate(content, rng, file_format in ("xlsx", "parquet", "gzip")))
    if rng.random() < 0.15:
        config = ExecutionConfig(1, None, path.parent, None, min_partition_rows=10)
        config.read(path, ReadOptions(like, **options)).compute_statistics()
    elif (table := read_table(path, like=like, **options)) and like:
        like.transform(table)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=list(GENERATORS), help=", ".join(GENERATORS))
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path(tempfile.gettempdir(), "fuzz-readers"))
    arguments, outcomes = parser.parse_args(), Counter()
    arguments.out.mkdir(exist_ok=True)
    warnings.simplefilter("error", RuntimeWarning)
    warnings.simplefilter("ignore", FoldwiseWarning)
    path, deadline = arguments.out / "current", time.monotonic() + arguments.seconds
    while time.monotonic() < deadline:
        file_format = arguments.formats[outcomes.total() % len(arguments.formats)]
        seed = f"{file_format}-{arguments.seed}-{outcomes.total()}"
        faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
        try:
            read_mutant(seed, file_format, path)
            outcome = "read"
        except FoldwiseError:
            outcome = "refused"
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # a Rust library's panic is not an Exception
            frames = traceback.extract_tb(error.__traceback__)
            frame = [frame for frame in frames if "site-packages" not in frame.filename][-1]
            outcome = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
            if outcome not in outcomes:
                print(f"{path.replace(arguments.out / seed)}: {outcome}: {error!a:.200}")
        outcomes[outcome] += 1
    faulthandler.cancel_dump_traceback_later()
    print(dict(outcomes))
    return int(bool(outcomes.keys() - {"read", "refused"}))


if __name__ == "__main__":
    sys.exit(main())
