import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import RFE, SelectFromModel

import foldwise as fw

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 4))
Y = 3 * X[:, 2] + 0.1 * RANDOM.normal(size=200)
X[:20, 0] = np.nan


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (fw.LinearRegressor(alpha=0.01), Y),
        (fw.LinearRegressor(alpha=0.01, degree=2), Y**2),
        (fw.LinearClassifier(alpha=0.01), np.digitize(Y, [-1, 1])),
    ],
)
def test_selectors_find_the_column_beside_an_indicator_term(estimator, y):
    for selector in (SelectFromModel(estimator), RFE(estimator, n_features_to_select=1)):
        assert selector.fit(X, y).get_support().tolist() == [False, False, True, False]


def test_a_category_has_one_importance_and_coef_has_one_entry_per_term():
    frame = pd.DataFrame({"town": np.tile(list("abcd"), 50), "x": X[:, 1]})
    selector = SelectFromModel(fw.LinearRegressor(alpha=0.01)).fit(frame, frame["town"] == "b")
    assert selector.get_feature_names_out().tolist() == ["town"]
    model = pickle.loads(pickle.dumps(selector.estimator_))
    assert (len(model.coef_), len(model.terms_), len(model.feature_importances_)) == (5, 5, 2)


def test_importances_of_plain_columns_are_standardized_coefficients():
    model = fw.LinearRegressor(alpha=0).fit(10 * X[:, 1:], Y)
    np.testing.assert_allclose(model.feature_importances_, abs(model.coef_) * 10 * X[:, 1:].std(0))
