"""Every public name is in the API reference, with a numpydoc docstring whose examples run."""

import dataclasses
import doctest
import inspect
import pkgutil
import re
from pathlib import Path

import griffe
import pytest
import yaml

import foldwise as fw
from foldwise.report import network_plots, plots

PAGE = (Path(__file__).parents[2] / "docs" / "api.md").read_text("utf-8")


def list_reference_names():
    """Return the dotted name of each mkdocstrings directive, and of each member that it lists."""
    names = []
    for name, block in re.findall(r"^::: (\S+)\n((?: +.*\n)*)", PAGE, re.MULTILINE):
        members = (yaml.safe_load(block) or {}).get("options", {}).get("members", [])
        names += [name, *(f"{name}.{member}" for member in members)]
    return names


def resolve_name(name):
    """Return None for an instance attribute or a constant, which have no docstring at run time."""
    parent_name, _, member = name.rpartition(".")
    parent = pkgutil.resolve_name(parent_name)
    if any(member in inspect.get_annotations(base) for base in getattr(parent, "__mro__", ())):
        return None
    value = getattr(parent, member)
    return value if callable(value) or isinstance(value, property) else None


OBJECTS = {name: value for name in list_reference_names() if (value := resolve_name(name))}


def list_parameters(value):
    if isinstance(value, property) or (inspect.isclass(value) and issubclass(value, Exception)):
        return []
    return [name for name in inspect.signature(value).parameters if name != "self"]


def list_described_parameters(value):
    """The fields of a dataclass may be described as its attributes."""
    kinds = {"parameters", "attributes"} if dataclasses.is_dataclass(value) else {"parameters"}
    sections = griffe.Docstring(inspect.getdoc(value)).parse("numpy", warnings=False)
    entries = [entry for section in sections if section.kind in kinds for entry in section.value]
    return [entry.name.lstrip("*") for entry in entries if entry.description]


def test_every_public_name_is_in_the_reference():
    modules = {"foldwise": fw, "foldwise.nn": fw.nn, "foldwise.bounds": fw.bounds}
    expected = {
        f"{prefix}.{name}"
        for prefix, module in modules.items()
        for name in module.__all__
        if not inspect.ismodule(getattr(module, name))
    }
    for module in (plots, network_plots):
        expected |= {f"{module.__name__}.{name}" for name in dir(module) if name[:5] == "plot_"}
    assert expected - set(OBJECTS) == set()


@pytest.mark.parametrize("name", OBJECTS)
def test_the_docstring_describes_each_parameter(name):
    value = OBJECTS[name]
    # A class does not inherit a docstring here, and a dataclass generates one from its signature.
    docstring = value.__doc__ if inspect.isclass(value) else inspect.getdoc(value)
    assert docstring
    assert not docstring.startswith(f"{name.rpartition('.')[2]}(")
    assert set(list_parameters(value)) - set(list_described_parameters(value)) == set()


EXAMPLES = {
    docstring: name
    for name, value in OBJECTS.items()
    if ">>>" in (docstring := inspect.getdoc(value) or "")
}


@pytest.mark.parametrize("docstring", EXAMPLES, ids=EXAMPLES.values())
def test_the_examples_print_what_they_show(docstring):
    test = doctest.DocTestParser().get_doctest(docstring, {}, EXAMPLES[docstring], None, 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.DocTestRunner(optionflags=flags).run(test).failed == 0
