import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

import foldwise as fw

RANDOM = np.random.default_rng(0)
SOURCE_INDICES = RANDOM.permutation(np.repeat(np.arange(60), 3))
X, Y = RANDOM.normal(size=(60, 40))[SOURCE_INDICES], RANDOM.normal(size=60)[SOURCE_INDICES]
CONTAINERS = {
    "array": X,
    "float32": X.astype(np.float32),
    "sparse": csr_array(X * (X > 1)),
    "frame": pd.DataFrame(X).add_prefix("x").assign(level=np.where(X[:, 0] > 0, "a", "b")),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    ("estimator_class", "y"), [(fw.LinearRegressor, Y), (fw.LinearClassifier, Y > 0)]
)
def test_detected_copies_give_the_folds_of_the_true_groups(container, estimator_class, y):
    inputs = CONTAINERS[container]
    actual, expected = (
        estimator_class([0.01, 1]).fit(inputs, y, groups=groups)
        for groups in (None, SOURCE_INDICES)
    )
    np.testing.assert_array_equal(actual.path_.fold_risks, expected.path_.fold_risks)


def test_copies_share_a_fold_for_any_estimator():
    nearest, documents = (
        KNeighborsRegressor(1),
        [f"word{index} more{index % 7}" for index in SOURCE_INDICES],
    )
    for estimator, inputs in ((nearest, X), (make_pipeline(CountVectorizer(), nearest), documents)):
        expected = fw.estimate_risk(estimator, inputs, Y, groups=SOURCE_INDICES)
        assert fw.estimate_risk(estimator, inputs, Y) == expected
        assert expected.estimate > 0.9


def test_coincidentally_equal_rows_are_not_grouped():
    discrete_inputs = RANDOM.integers(3, size=(600, 4)).astype(float)
    y = discrete_inputs[:, 0] + RANDOM.normal(size=600) > 1
    assert "groups" not in fw.estimate_risk(fw.LinearClassifier(), discrete_inputs, y).method


def test_a_lookup_table_is_learned():
    products = np.tile(np.arange(40), 10)
    frame = pd.DataFrame({"product": pd.Categorical(products)})
    assert fw.LinearClassifier([0.001]).fit(frame, products).score(frame, products) == 1
