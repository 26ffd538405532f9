"""The manual builds, its code runs, and its references match the product."""

import inspect
import os
import re
import shlex
from pathlib import Path

import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config
from typer.main import get_command
from typer.testing import CliRunner

import foldwise as fw
from foldwise.cli.commands import app

PROJECT = Path(__file__).parents[2]
DOCS = PROJECT / "docs"
PAGES = [PROJECT / "README.md", *sorted(DOCS.glob("*.md"))]
COMMANDS = get_command(app).commands


def blocks(page):
    """(language, text) of each fenced block."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def commands(script):
    return [words for line in script.splitlines() if (words := shlex.split(line, comments=True))]


def without_numbers(text):
    return " ".join(re.sub(r"\d[\d.,]*", "0", text).split())


def test_the_site_builds_with_no_broken_link(tmp_path):
    build(load_config(str(PROJECT / "mkdocs.yml"), site_dir=str(tmp_path)))
    assert "tosses" in (tmp_path / "examples.html").read_text("utf-8")


def test_the_readme_links_to_every_page_and_to_nothing_absent():
    links = set(re.findall(r"\]\(([^)#]+)", PAGES[0].read_text("utf-8")))
    assert [link for link in links if not (PROJECT / link).exists()] == []
    assert {f"docs/{page.name}" for page in PAGES[1:]} - links == {"docs/index.md"}


def test_the_guide_runs_and_prints_what_it_shows():
    names, printed = {}, ""
    for language, text in blocks(DOCS / "guide.md"):
        if language == "python":
            exec(text, names)
        elif language == "text":
            for part in filter(None, text.split("...\n")):
                assert without_numbers(part) in without_numbers(printed)
        else:
            for program, *words in commands(text):
                if program == "cd":
                    os.chdir(*words)
                else:
                    result = CliRunner().invoke(app, words, catch_exceptions=False)
                    assert result.exit_code == 0, result.output
                    printed = result.stdout
    assert Path("predictions.csv").read_text().startswith("prediction,p_benign,p_malignant")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.stem != "guide"], ids=lambda page: page.stem
)
def test_python_runs_and_commands_parse(page):
    names = {"__name__": __name__}
    for language, text in blocks(page):
        if language == "python":
            exec(text, names)
        for program, *words in commands(text) if language == "sh" else ():
            if program == "foldwise":
                COMMANDS[words[0]].make_context(words[0], words[1:])


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_option_is_described(name):
    shared, *sections = (DOCS / "commands.md").read_text("utf-8").split("\n## ")
    (own,) = [section for section in sections if section.startswith(f"{name}\n")]
    options = {flag for each in COMMANDS[name].params for flag in each.opts if flag[0] == "-"}
    assert options - set(re.findall(r"--[\w-]+", shared + own)) == set()


def parameters(thing):
    """As a call would spell them."""
    bare = [
        each.replace(annotation=each.empty) for each in inspect.signature(thing).parameters.values()
    ]
    return str(inspect.Signature(bare)).replace("'", '"')


@pytest.mark.parametrize("prefix", ["fw", "nn", "fw.bounds"])
def test_every_public_name_is_in_the_reference_with_its_signature(prefix):
    module = {"fw": fw, "nn": fw.nn, "fw.bounds": fw.bounds}[prefix]
    page = " ".join((DOCS / "api.md").read_text("utf-8").split())
    for name in module.__all__:
        thing, entry = getattr(module, name), f"{prefix}.{name}"
        if name.endswith("Classifier"):
            shared = parameters(getattr(fw, name.replace("Classifier", "Regressor")))
            shared = shared.replace('family="gaussian", ', "")
            entry += parameters(thing).replace(shared[1:-1], "...")
        elif callable(thing) and not name.endswith(("Error", "Warning")):
            entry += parameters(thing)
        assert entry in page or f"from foldwise import {name}" in page
