"""One row as a dict gives what the same row gives in a frame."""

import datetime
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import foldwise as fw

random = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "area": np.where(np.arange(400) < 6, np.nan, random.uniform(30, 150, 400)),
        "rooms": np.where(np.arange(400) % 9 == 0, -999, random.integers(1, 7, 400)),
        "rate": [f"{value:.1f}%" for value in random.uniform(1, 9, 400)],
        "town": random.choice(["Ayr", "Bath", None], 400, p=[0.5, 0.48, 0.02]),
        "sold": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 400, 400), "D"),
    }
)
ROW = {"area": 80.5, "rooms": 3, "rate": "4%", "town": "Ayr", "sold": "2024-03-04"}
CELLS = {
    "area": [80.5, 80, "80.5", " 1,080 ", None, "", float("nan"), float("inf"), True, 10**30, "x"],
    "rooms": [3, -999, "-999", None],
    "rate": ["4%", 0.04, 0, None],
    "town": ["Ayr", "ayr ", "Cork", "", None, 7],
    "sold": ["2024-03-04", "2024-03-04T10:00:00", datetime.date(2024, 3, 4), None, 45355],
    "extra": [1, "a", {"b": 1}],
}


@pytest.fixture(scope="module")
def model():
    with pytest.warns(fw.FoldwiseWarning, match="-999"):
        return fw.LinearRegressor(alpha=0.1).fit(FRAME, random.normal(size=400))


def observe_prediction(model, X):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            return model.predict(X).tolist(), [str(item.message) for item in caught]
        except fw.FoldwiseError as error:
            return str(error)


@settings(max_examples=100)
@given(row=st.fixed_dictionaries({name: st.sampled_from(cells) for name, cells in CELLS.items()}))
def test_a_dict_is_read_like_a_table_of_one_row(model, row):
    expected = observe_prediction(model, {name: [cell] for name, cell in row.items()})
    assert observe_prediction(model, row) == observe_prediction(model, [row]) == expected


def test_no_training_row_warns_alone(model):
    rows = FRAME.head(60).to_dict("records")
    assert [model.predict(row)[0] for row in rows] == approx(model.predict(FRAME)[:60])


def test_keys_match_as_column_names_do(model):
    renamed = {"Area": 80.5, "tags": ["a"]} | {k: v for k, v in ROW.items() if k != "area"}
    assert model.predict(renamed) == model.predict(ROW)


def test_an_absent_key_is_an_error_unless_another_row_has_it(model):
    row = {name: cell for name, cell in ROW.items() if name != "area"}
    with pytest.raises(fw.FoldwiseError, match='these rows lack: "area"'):
        model.predict(row)
    expected = model.predict(dict.fromkeys(model.feature_names_in_) | row)[0]
    assert model.predict([row, ROW])[0] == approx(expected)


def test_an_unseen_level_only_warns(model):
    with pytest.warns(fw.FoldwiseWarning, match='never saw: "Cork"'):
        assert np.isfinite(model.predict(ROW | {"town": "Cork"})).all()
