"""The list of commands. None loads a numerical library until it runs, so `--help` is quick."""

from typing import Annotated

import typer
from typer import Option

from foldwise import __version__
from foldwise.cli.evaluate_command import evaluate
from foldwise.cli.file_commands import explain, export, inspect, predict
from foldwise.cli.study_commands import demo, fit, refit, test, threshold
from foldwise.cli.summary_command import summary
from foldwise.cli.terminal import print_text

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

_COMMANDS = demo, fit, test, summary, threshold, predict, evaluate, explain, refit, inspect, export
for command in _COMMANDS:
    app.command()(command)


@app.callback(invoke_without_command=True)
def _handle_global_options(
    version: Annotated[bool, Option("--version", help="Show the version.")] = False,
) -> None:
    """Find the right model for a table, and say honestly how it will do on new rows."""
    if version:
        print_text(f"foldwise {__version__}")
        raise typer.Exit
