"""Results go to stdout. Progress, warnings and errors go to stderr."""

import errno
import gc
import io
import json
import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import typer

from foldwise.errors import FoldwiseError, FoldwiseWarning
from foldwise.report.wording import escape_control_characters


class _RedirectedStream(io.FileIO):
    """Discards output after a failed write, which is an error only for results on a full disk."""

    _has_failed = False

    def write(self, content: Any) -> int:
        try:
            return len(content) if self._has_failed else super().write(content)
        except OSError as error:
            self._has_failed = True
            is_closed = error.errno in (errno.EPIPE, errno.EINVAL)  # the latter on Windows
            if self.fileno() == 1 and not is_closed:
                raise FoldwiseError(f"Cannot write to standard output: {error.strerror}.") from None
            return len(content)


def guard_standard_streams() -> None:
    """Let a command finish its work if stdout or stderr is closed, as by `| head`."""
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
        elif stream is getattr(sys, f"__{name}__") and not stream.isatty():
            buffer = io.BufferedWriter(_RedirectedStream(stream.fileno(), "w", closefd=False))
            text = io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True)
            setattr(sys, name, text)


def print_text(text: object, *, to_stderr: bool = False) -> None:
    stream = sys.stderr if to_stderr else sys.stdout
    encoding = stream.encoding or "utf-8"
    line = (
        escape_control_characters(str(text)).encode(encoding, "backslashreplace").decode(encoding)
    )
    print(line, file=stream, flush=True)


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Skip the search for garbage among the objects that imports create, now and later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def handle_messages() -> Iterator[None]:
    """Print warnings and log records as plain lines, and a user error as one, with exit code 2."""
    logger = logging.getLogger("foldwise.compute")
    logger.setLevel(logging.INFO)
    logger.addHandler(_HANDLER)
    printed_messages: set[str] = set()

    def show_warning_once(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in printed_messages:
            printed_messages.add(str(message))
            print_text(f"Warning: {message}", to_stderr=True)

    try:
        with warnings.catch_warnings(action="always", category=FoldwiseWarning):
            warnings.showwarning = show_warning_once
            yield
    except (FoldwiseError, OSError) as error:
        print_text(f"Error: {_describe_error(error)}", to_stderr=True)
        raise typer.Exit(2) from None
    finally:
        logger.removeHandler(_HANDLER)


def _describe_error(error: Exception) -> str:
    """Name the temporary directory, the only place whose writes have no message of their own."""
    if getattr(error, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
        return str(error)
    path = getattr(error, "filename", None) or tempfile.gettempdir()
    return f"Cannot write {path}: the disk is full. Free space, or set TMPDIR to another disk."


class ProgressBars:
    """Call it with a step and its completed fraction. Text after a colon in `step` is detail.

    The bars that appear inside a `with` block end with it.
    """

    def __enter__(self) -> Self:
        self._bars: Any = None
        self._tasks: dict[str, Any] = {}
        return self

    def __exit__(self, *error: object) -> None:
        if self._bars:
            self._bars.stop()

    def __call__(self, step: str, fraction: float) -> None:
        name, label = step.partition(":")[0], step.replace(":", "", 1)
        self._bars = self._bars or _start_progress()
        if name not in self._tasks:
            self._tasks[name] = self._bars.add_task(label, total=1)
        task = self._bars.tasks[self._tasks[name]]
        if fraction < task.completed:  # the next pass
            self._bars.reset(task.id)
        self._bars.update(task.id, completed=fraction, description=label)


def _start_progress() -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    time = TimeRemainingColumn(elapsed_when_finished=True)
    bars = Progress(
        *("{task.description}", BarColumn(20), TaskProgressColumn(), time),
        console=Console(stderr=True, soft_wrap=True),
        refresh_per_second=4,
        speed_estimate_period=3600,
        redirect_stdout=False,
    )
    bars.start()
    return bars


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_text(record.getMessage(), to_stderr=True)


_HANDLER = _StderrHandler()  # a logger holds it once, also while `demo` runs the other commands
