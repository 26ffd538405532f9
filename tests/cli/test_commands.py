import logging
from pathlib import Path

import pytest

from foldwise.cli.terminal import handle_messages


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("", "fit absent.csv --target y", "no file"),
        ("", "fit homes.csv --target prize", 'Did you mean "price"'),
        ("x,y\n" + "1,2.5\n2,2.5\n" * 20, "fit t.csv --target y", '"2.5" in every row, so'),
        ("x,y\n" + "1,a\n2,a\n" * 20, "fit t.csv --target y", 'only one class, "a"'),
        ("", "fit t.csv --target y", "empty"),
        ("x,y\n", "fit t.csv --target y", "no rows"),
        ("x,y\n1,a\n2,b\n4,a\n", "fit t.csv --target y", "Too few rows"),
        ("x,y\n" + "1,\n" * 30, "fit t.csv --target y", '0 rows with a value for "y"'),
        ("", "fit homes.csv --target price --out .", "not a study"),
        ("", "test absent.study", "no study"),
        ("", "test homes.csv", "no study"),
        ("", "predict . homes.csv", "no study"),
        ("", "predict homes.csv homes.csv", "not written by foldwise"),
    ],
)
def test_a_user_error_is_one_message_and_exit_2(run_command, text, arguments, message):
    Path("t.csv").write_text(text)
    result = run_command(*arguments.split(), code=2)
    (line,) = result.stderr.splitlines()
    assert message in line
    assert result.stdout == ""
    assert sorted(path.name for path in Path().iterdir()) == ["homes.csv", "t.csv"]


def test_the_compilation_notice_goes_to_stderr_once(capsys):
    with handle_messages(), handle_messages():
        logging.getLogger("foldwise.compute").info("Compiling once.")
    assert capsys.readouterr() == ("", "Compiling once.\n")
