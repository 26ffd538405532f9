"""The command that prints a coefficient table. It imports what it needs when it runs."""

from enum import StrEnum
from typing import Annotated, Any

from typer import Option

from foldwise.cli.file_commands import Model
from foldwise.cli.options import Cluster, Memory
from foldwise.cli.study_commands import Data
from foldwise.cli.terminal import ProgressBars, handle_messages, print_text


class TableFormat(StrEnum):
    text = "text"
    csv = "csv"
    markdown = "markdown"
    latex = "latex"


class Errors(StrEnum):
    classical = "classical"
    robust = "robust"
    clustered = "clustered"


class Dispersion(StrEnum):
    pearson = "pearson"
    one = "1"


@handle_messages()
def summary(
    source: Model,
    table_format: Annotated[
        TableFormat, Option("--format", help="How to write the table.")
    ] = TableFormat.text,
    errors: Annotated[
        Errors | None, Option(help="The standard errors.  [default: by the groups and weights]")
    ] = None,
    dispersion: Annotated[
        Dispersion | None,
        Option(
            help="Scales the errors of counts and amounts.  [default: by the family and a test]"
        ),
    ] = None,
    frequency_weights: Annotated[
        bool, Option("--frequency-weights", help="Count a row of weight w as w observations.")
    ] = False,
    data: Data = None,
    memory: Memory = None,
    cluster: Cluster = None,
) -> None:
    """Print coefficients, intervals and odds or rate ratios."""
    from foldwise.store import load
    from foldwise.study.coefficient_table import summarize_model
    from foldwise.study.storage.saved import SavedStudy

    given = {
        "errors": errors and errors.value,
        "dispersion": 1 if dispersion is Dispersion.one else dispersion and dispersion.value,
        "frequency_weights": frequency_weights,
    }
    options: dict[str, Any] = {name: value for name, value in given.items() if value}
    with ProgressBars() as bars:
        table: Any = (
            SavedStudy.open(
                source, data=data, memory=memory, cluster=cluster, progress=bars
            ).summary(**options)
            if source.is_dir()
            else summarize_model(load(source), options)
        )
    print_text(getattr(table, f"to_{table_format}")().removesuffix("\n"))
    if table_format is TableFormat.csv:  # which has no place for the notes
        print_text("\n".join(table.notes), to_stderr=True)
