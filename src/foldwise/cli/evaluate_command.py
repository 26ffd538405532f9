"""The command that evaluates a model on new rows. It imports what it needs when it runs."""

from pathlib import Path
from typing import Annotated

from typer import Option

from foldwise.cli.file_commands import Model
from foldwise.cli.options import (
    AsJson,
    Cluster,
    DateOrder,
    Decimal,
    Delimiter,
    Encoding,
    File,
    Header,
    Memory,
    NaValues,
    Sheet,
    TableName,
)
from foldwise.cli.terminal import ProgressBars, handle_messages, print_json, print_text


@handle_messages()
def evaluate(
    source: Model,
    file: File,
    by: Annotated[
        list[str] | None,
        Option(metavar="COL", help="A column whose values define subgroups. May be repeated."),
    ] = None,
    target: Annotated[
        str | None, Option(metavar="COL", help="The target.  [default: the model's]")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="The HTML page to write.")] = None,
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
    as_json: AsJson = False,
) -> None:
    """Score a model on new rows, and find the columns that drifted."""
    from foldwise.data.execution import ExecutionConfig
    from foldwise.data.readers.opening import ReadOptions
    from foldwise.store.atomic import write_atomically
    from foldwise.study.evaluation.files import encode_evaluation, open_model_and_test
    from foldwise.study.evaluation.monitoring import evaluate_table
    from foldwise.study.evaluation.new_rows import build_schema, replace_metadata
    from foldwise.study.predictions import check_output_path

    if report:
        check_output_path(report, source, file)
    model, test_result = open_model_and_test(source)
    if target is not None:
        model = replace_metadata(model, target=target)
    formats = sheet, encoding, decimal, date_order, header, delimiter, na_values, table
    required = [*(by or ()), *([] if target is None else [target])]
    options = ReadOptions(build_schema(model), (), (), None, *formats, required)
    with ProgressBars() as bars:
        rows = ExecutionConfig.from_options(memory, cluster, report, bars).read(file, options)
        for note in rows.sample.notes:
            print_text(note, to_stderr=True)
        result = evaluate_table(model, rows, by or (), test_result)
    if report:
        write_atomically(report, result.to_html(file.name).encode())
        print_text(f"Wrote {report}.", to_stderr=True)
    if as_json:
        print_json(encode_evaluation(result))
    else:
        print_text(str(result).rstrip())
