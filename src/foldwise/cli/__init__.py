"""The command line: arguments, progress and output."""

import atexit
import gc
import logging

from foldwise.cli.commands import app
from foldwise.cli.terminal import guard_standard_streams


def main() -> None:
    # Searching all the libraries' objects for garbage, as they load and again at exit, would take
    # a quarter of a short command. Young objects are collected as usual.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    logging.getLogger("distributed.client").disabled = True  # its tracebacks repeat our errors
    guard_standard_streams()
    app(prog_name="foldwise")
