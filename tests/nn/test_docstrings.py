"""The public docstrings of the networks: their examples run, and they list every parameter."""

import doctest
import inspect
import re

import pytest

import foldwise as fw
from foldwise import nn

EXPORTS = [getattr(nn, name) for name in nn.__all__ if name != "schedules"]
METHOD_NAMES = ["fit", "partial_fit", "weights", "inputs", "layer_outputs", "gradients"]
ESTIMATORS = [fw.MLPRegressor, fw.MLPClassifier]
METHODS = [getattr(estimator, name) for estimator in ESTIMATORS for name in METHOD_NAMES]
PUBLIC_OBJECTS = [*EXPORTS, *nn.schedules.SCHEDULES.values(), *ESTIMATORS, *METHODS]


@pytest.mark.parametrize("item", PUBLIC_OBJECTS, ids=lambda item: item.__qualname__)
def test_the_docstring_has_a_working_example_and_lists_every_parameter(item):
    docstring = inspect.getdoc(item)
    test = doctest.DocTestParser().get_doctest(docstring, {}, item.__qualname__, None, None)
    result = doctest.DocTestRunner().run(test)
    assert result.attempted > 0
    assert result.failed == 0
    documented = ", ".join(re.findall(r"^([\w, ]+) : ", docstring, re.MULTILINE)).split(", ")
    assert set(inspect.signature(item).parameters) - {"self", *documented} == set()
