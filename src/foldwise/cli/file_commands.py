"""The commands that read and write users' files. Each imports what it needs when it runs."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from foldwise.cli.options import (
    AsJson,
    Cluster,
    DateOrder,
    Decimal,
    Delimiter,
    Encoding,
    File,
    Header,
    Kinds,
    Memory,
    NaValues,
    Sheet,
    TableName,
    parse_kinds,
)
from foldwise.cli.terminal import (
    ProgressBars,
    handle_messages,
    print_json,
    print_text,
    suspend_garbage_collection,
)
from foldwise.errors import FoldwiseError
from foldwise.formatting import format_count

Model = Annotated[Path, Argument(metavar="DIR|MODEL", help="A study directory or a model file.")]
CsvOutput = Annotated[
    Path | None, Option(metavar="FILE", help="The CSV file to write.  [default: stdout]")
]
Keep = Annotated[
    list[str] | None,
    Option(metavar="COL", help="A column to copy out, such as an identifier. May be repeated."),
]


@handle_messages()
def predict(
    source: Model,
    file: File,
    out: CsvOutput = None,
    keep: Keep = None,
    memory: Memory = None,
    cluster: Cluster = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    header: Header = None,
    delimiter: Delimiter = None,
    na_values: NaValues = None,
    table: TableName = None,
) -> None:
    """Write a prediction for each row of a file, as CSV."""
    with suspend_garbage_collection():
        from foldwise.study.predictions import iter_prediction_csv, open_model

        model = open_model(source)  # which imports its learners
    formats = sheet, encoding, decimal, date_order, header, delimiter, na_values, table
    arguments = source, file, out, keep, memory, cluster, formats
    _write_results(model, iter_prediction_csv, "prediction", *arguments)


@handle_messages()
def explain(
    source: Model,
    file: File,
    top: Annotated[
        int | None,
        Option(metavar="N", min=1, max=100, help="Write the N largest contributions in words."),
    ] = None,
    label: Annotated[
        str | None,
        Option(
            "--class",
            metavar="LABEL",
            help="The class to explain.  [default: the positive one, or else the predicted one]",
        ),
    ] = None,
    out: CsvOutput = None,
    keep: Keep = None,
    memory: Memory = None,
    cluster: Cluster = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    header: Header = None,
    delimiter: Delimiter = None,
    na_values: NaValues = None,
    table: TableName = None,
) -> None:
    """Write what each column contributes to each row's prediction, as CSV."""
    from foldwise.study.explanations import open_explainer

    formats = sheet, encoding, decimal, date_order, header, delimiter, na_values, table
    arguments = source, file, out, keep, memory, cluster, formats
    model, note, iter_csv = open_explainer(source, label, top)
    print_text(note, to_stderr=True)
    _write_results(model, iter_csv, "explanation", *arguments)


def _write_results(
    model: Any,
    iter_csv: Callable[[Any, Any], Iterator[bytes]],
    noun: str,
    source: Path,
    file: Path,
    out: Path | None,
    keep: list[str] | None,
    memory: str | None,
    cluster: str | None,
    formats: tuple[Any, ...],
) -> None:
    """Read `file` as `model` expects it, and write `iter_csv(model, rows)`."""
    from foldwise.data.execution import ExecutionConfig
    from foldwise.data.readers.opening import ReadOptions
    from foldwise.store.atomic import write_atomically
    from foldwise.study.predictions import check_output_path

    if out:
        check_output_path(out, source, file)
    options = ReadOptions(model.encoding_, (), keep or (), None, *formats)
    with ProgressBars() as bars:
        rows = ExecutionConfig.from_options(memory, cluster, out, bars if out else None).read(
            file, options
        )
        for note in rows.sample.notes:
            print_text(note, to_stderr=True)
        results = iter_csv(model, rows)
        if out:
            write_atomically(out, results)
    if out:
        print_text(f"Wrote {format_count(rows.row_count, noun)} to {out}.", to_stderr=True)
    else:
        for lines in results:
            typer.echo(lines, nl=False)


@handle_messages()
def inspect(
    file: File,
    memory: Memory = None,
    kind: Kinds = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    header: Header = None,
    delimiter: Delimiter = None,
    na_values: NaValues = None,
    table: TableName = None,
    as_json: AsJson = False,
) -> None:
    """Show how a file is read."""
    from foldwise.cli.views import build_table_json, format_table
    from foldwise.data.execution import ExecutionConfig
    from foldwise.data.readers.opening import ReadOptions

    formats = sheet, encoding, decimal, date_order, header, delimiter, na_values, table
    options = ReadOptions(None, (), (), parse_kinds(kind), *formats)
    with ProgressBars() as bars:
        rows = ExecutionConfig.from_options(memory, None, None, bars).read(file, options)
        view_arguments = rows.sample, rows.compute_statistics()
    if as_json:
        print_json(build_table_json(*view_arguments))
    else:
        print_text(format_table(*view_arguments))


@handle_messages()
def export(
    source: Model,
    onnx: Annotated[Path | None, Option(metavar="FILE", help="The ONNX file to write.")] = None,
    sql: Annotated[Path | None, Option(metavar="FILE", help="The SQL query to write.")] = None,
    dialect: Annotated[
        str, Option(metavar="duckdb|postgres|sqlite", help="The database that runs the query.")
    ] = "duckdb",
    table: Annotated[str, Option(metavar="NAME", help="The table that the query reads.")] = "input",
    keep: Annotated[
        list[str] | None,
        Option(metavar="COL", help="A column that the query copies. May be repeated."),
    ] = None,
) -> None:
    """Write the model, with its preprocessing, as ONNX or as SQL."""
    from foldwise.store import export_onnx, export_sql
    from foldwise.study.predictions import check_output_path, open_model

    if (path := onnx or sql) is None or (onnx and sql):
        raise FoldwiseError("Give either --onnx FILE or --sql FILE.")
    check_output_path(path, source)
    if onnx:
        export_onnx(open_model(source), path)
    else:
        export_sql(open_model(source), path, dialect, table, keep or ())
    print_text(f"Wrote {path}.", to_stderr=True)
