"""The fast path for all-numeric frames must agree with per-column type inference."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from foldwise import FoldwiseError, FoldwiseWarning, LinearClassifier, LinearRegressor, load, save
from foldwise.data.readers.read import read_table
from foldwise.preprocessing.input_validation import validate_training_inputs

INDICES = np.arange(60)
X, Y = np.random.default_rng(0).normal(size=(2, 60))
COLUMNS = {
    "count": INDICES % 7,
    "revenue": 1e8 * (3 + X**2),
    "float32": Y.astype(np.float32) ** 2,
    "some_missing": np.where(INDICES % 5, Y**2, np.nan),
    "all_missing": np.nan * Y,
    "customer_id": 7 * INDICES,
    "index": INDICES,
    "order_date": 45_000.5 + 11 * INDICES,
    "opened": 2020_01_01 + INDICES % 28 + 100 * (INDICES % 12),
    "card": np.where(INDICES, 10**17 + INDICES % 3, 1),
    "flag": INDICES % 2 == 0,
}


@pytest.mark.filterwarnings("ignore::foldwise.FoldwiseWarning")
@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("name", COLUMNS)
def test_a_frame_and_its_table_give_the_same_model(library, name):
    frame = library.DataFrame({"x": X, name: COLUMNS[name]})
    actual, expected = (
        LinearRegressor(0.1).fit(inputs, Y) for inputs in (frame, read_table(frame))
    )
    assert actual.terms_.tolist() == expected.terms_.tolist()
    assert actual.feature_names_in_.tolist() == ["x", name]
    restored = LinearRegressor().set_state(actual.get_state())
    for model, rows in (
        (actual, frame),
        (actual, frame[[name, "x"]]),
        (restored, frame[[name, "x"]]),
    ):
        assert_allclose(model.predict(rows), expected.predict(read_table(frame)), atol=1e-12)


def test_unused_categories_are_dropped():
    sizes = pd.Categorical(["small", None, "large"], ["small", "unused", "large"])
    column = read_table(pd.DataFrame({"size": sizes}))["size"]
    assert (column.levels, column.values.tolist()) == (("large", "small"), [1, -1, 0])


def test_a_frame_of_floats_is_not_copied():
    values = np.c_[X, Y]
    assert np.shares_memory(validate_training_inputs(pd.DataFrame(values, copy=False))[0], values)


@pytest.mark.parametrize("convert", [np.array, pd.DataFrame])
def test_a_non_finite_value_is_detected_in_a_column_with_coefficient_zero(convert):
    model = LinearRegressor(0.5, l1_ratio=1).fit(convert(np.c_[X, Y]), X)
    assert model.coef_[1] == 0
    with pytest.warns(FoldwiseWarning, match='1" is missing in 1 row'):
        assert np.isfinite(model.predict(convert([[1, np.nan], [1, 2]]))).all()
    with pytest.raises(FoldwiseError, match="infinity in row 2"):
        model.predict(convert([[1, 2], [1, np.inf]]))


def test_the_error_for_a_series_suggests_a_data_frame():
    with pytest.raises(FoldwiseError, match="a data frame"):
        LinearRegressor(0).fit(pd.DataFrame({"x": X}), Y).predict(pd.Series({"x": 1}))


def test_a_model_of_a_string_dtype_target_loads(tmp_path):
    X, y = np.arange(20.0)[:, None], np.array(["a", "b"], np.dtypes.StringDType()).repeat(10)
    save(LinearClassifier(alpha=0.01).fit(X, y), tmp_path / "model")
    assert load(tmp_path / "model").predict(X).tolist() == y.tolist()
    y = np.array([*y[:-1], None], np.dtypes.StringDType(na_object=None))
    with pytest.raises(FoldwiseError, match="missing"):
        LinearClassifier().fit(X, y)
