"""Commands whose standard streams are closed or full. Each needs a process of its own."""

import errno
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import typer

from foldwise.cli.terminal import handle_messages

COMMAND = [sys.executable, "-m", "foldwise"]
FIT = [*COMMAND, "fit", "homes.csv", "--target", "price", "--models", "linear", "--no-trees"]


@pytest.mark.slow
@pytest.mark.parametrize("is_pipe", [True, False])
def test_fit_finishes_with_closed_streams(is_pipe):
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = FIT if is_pipe else ["sh", "-c", '"$@" >&- 2>&-', "sh", *FIT]
    exit_code = subprocess.call(command, stdout=write_end, stderr=write_end)
    os.close(write_end)
    assert (exit_code, Path("homes.study/study.json").exists()) == (0, True)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_standard_output_is_one_error():
    with Path("/dev/full").open("w") as output:
        command = [*COMMAND, "inspect", "homes.csv", "--json"]
        result = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
    message = "Error: Cannot write to standard output: No space left on device.\n"
    assert (result.returncode, result.stderr) == (2, message)


def test_a_full_disk_error_names_the_temporary_directory(capsys):
    with pytest.raises(typer.Exit), handle_messages():
        raise OSError(errno.ENOSPC, "No space left on device")
    assert f"Cannot write {tempfile.gettempdir()}" in capsys.readouterr().err
