"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text

File = Annotated[
    Path,
    Argument(
        metavar="FILE",
        help="CSV, TSV, Excel, Parquet or JSON Lines, or a directory of them; - is standard input.",
    ),
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook to read.")]
Kinds = Annotated[
    list[str] | None,
    Option(
        "--kind",
        metavar="COL=KIND",
        help="Read a column as number, category, date, identifier or text. May be repeated.",
    ),
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="The file's text encoding, if detected wrongly.")
]
Decimal = Annotated[
    str | None, Option(metavar=".|,", help="The decimal mark, if 1,234 could be read either way.")
]
DateOrder = Annotated[
    str | None, Option(metavar="dmy|mdy|ymd", help="The order of the fields in 03/04/26.")
]
Header = Annotated[
    str | None,
    Option(metavar="ROW|none", help="The row that holds the column names, counted from 1."),
]
Delimiter = Annotated[
    str | None, Option(metavar="CHAR", help="The character between cells, or tab or space.")
]
NaValues = Annotated[
    list[str] | None,
    Option(metavar="TEXT", help="A cell to read as missing, such as -999. May be repeated."),
]
TableName = Annotated[str | None, Option(metavar="NAME", help="The table of a database to read.")]
Memory = Annotated[
    str | None,
    Option(metavar="SIZE", help="Stream a table that needs more.  [default: half of what is free]"),
]
Cluster = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="The Dask scheduler to work on, or local to start one here."),
]
AsJson = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def parse_kinds(pairs: list[str] | None) -> dict[str, str]:
    return parse_assignments(pairs, "--kind takes COL=KIND, such as zip=category")


def parse_assignments(pairs: list[str] | None, usage: str) -> dict[str, str]:
    for pair in pairs or ():
        if "=" not in pair:
            raise FoldwiseError(f"{usage}, not {quote_text(pair)}.")
    return dict(pair.rsplit("=", 1) for pair in pairs or ())


def get_default_directory(file: Path) -> Path:
    name = (
        "stdin"
        if str(file) == "-"
        else file.absolute().name.removesuffix(".gz").removesuffix(".zip")
    )
    return Path(f"{Path(name).stem}.study")
