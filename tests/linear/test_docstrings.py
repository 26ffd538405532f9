"""The public docstrings list every parameter, and their examples run."""

import doctest
import inspect
import re
from dataclasses import fields

import pytest

from foldwise.estimators import baseline, linear, regressor
from foldwise.linear import path
from foldwise.linear.inference import summary


@pytest.mark.parametrize("module", [linear, regressor, path, summary])
def test_the_examples_run(module):
    results = doctest.testmod(module)
    assert results.attempted
    assert not results.failed


@pytest.mark.parametrize(
    "cls",
    [
        linear.LinearRegressor,
        linear.LinearClassifier,
        baseline.BaselineRegressor,
        baseline.BaselineClassifier,
        path.RegularizationPath,
        summary.Summary,
    ],
)
def test_every_field_is_documented(cls):
    documented = set(re.findall(r"^(\w+) : ", inspect.getdoc(cls), re.MULTILINE))
    assert {field.name for field in fields(cls)} <= documented
