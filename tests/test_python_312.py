"""GPU hosts have only Python 3.12, and import the source, the tests and the benchmarks there."""

import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]
# Python 3.12 evaluates an annotation where it stands. Ruff always reports newer syntax.
ANNOTATION_RULES = "F821,TC004,TC010"


def check_compatibility(*paths):
    """Return ruff's findings for Python 3.12, one a line."""
    options = ["--isolated", "--no-cache", "--quiet", "--ignore-noqa", "--output-format=concise"]
    rules = ["--target-version=py312", f"--select={ANNOTATION_RULES}"]
    command = [sys.executable, "-m", "ruff", "check", *options, *rules, *paths]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stderr == ""
    return result.stdout


def test_the_code_needs_nothing_newer():
    assert check_compatibility(*(PROJECT / name for name in ("src", "tests", "benchmarks"))) == ""


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("class Box[T = int]: ...", "invalid-syntax"),
        ("try: ...\nexcept OSError, ValueError: ...", "invalid-syntax"),
        ("text = t'{1}'", "invalid-syntax"),
        ("class Node:\n    def copy(self) -> Node: ...", "F821"),
        ("class Tree:\n    root: Node\nclass Node: ...", "F821"),
        ("import typing\nif typing.TYPE_CHECKING:\n    import os\npath: os.PathLike", "TC004"),
        ("def get_root() -> 'Node' | None: ...\nclass Node: ...", "TC010"),
    ],
)
def test_newer_code_is_reported(source, expected, tmp_path):
    (path := tmp_path / "newer.py").write_text(source)
    assert expected in check_compatibility(path)
