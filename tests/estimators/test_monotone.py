import numpy as np
import pandas as pd
import pytest

from foldwise.data.readers.read import read_table
from foldwise.errors import FoldwiseError
from foldwise.estimators.monotone import parse_monotone
from foldwise.preprocessing.preprocessor import Preprocessor


@pytest.fixture(scope="module")
def preprocessor():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "city": rng.choice(["a", "b"], 100),
            "age": np.r_[np.full(10, np.nan), rng.normal(size=90)],
            "dose": rng.normal(size=100),
            "day": pd.date_range("2020-01-01", periods=100, freq="10D"),
            "unused": np.nan,
        }
    )
    return Preprocessor.fit(read_table(frame))


@pytest.mark.parametrize(
    "monotone",
    [
        {"age": "increasing", "dose": "decreasing"},
        {"age": 1, "dose": -1, "city": 0, "unused": 1},
        {1: "increasing", np.int64(2): -1.0},
        [0, 1, -1, 0, 0],
        np.array([0, 1, -1, 0, 0]),
        pd.Series({"age": 1, "dose": -1}),
    ],
)
def test_signs_apply_to_values_and_not_to_missing_indicators(preprocessor, monotone):
    signs = zip(preprocessor.number_names, parse_monotone(monotone, preprocessor), strict=True)
    assert {name: sign for name, sign in signs if sign} == {"age": 1, "dose": -1}


@pytest.mark.parametrize(
    ("monotone", "class_count", "message"),
    [
        ("age", 0, "must be a dict"),
        ([1, -1], 0, "each of the 5 columns"),
        ({"height": 1}, 0, '"height", which is not a column'),
        ({5: 1}, 0, "index from 0 to 4"),
        ({"age": "up"}, 0, "not 'up'"),
        ({"age": True}, 0, "not True"),
        ({"age": [1]}, 0, r"not \[1\]"),
        ({"age": 1, 1: -1}, 0, "twice"),
        ({"city": 1}, 0, '"city" is categorical'),
        ({"day": 1}, 0, "periodic"),
        ({"age": 1}, 3, "two classes, but y has 3"),
    ],
)
def test_invalid_constraints_are_refused(preprocessor, monotone, class_count, message):
    with pytest.raises(FoldwiseError, match=message):
        parse_monotone(monotone, preprocessor, class_count)
