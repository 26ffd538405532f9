import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import ElasticNet, LogisticRegression, enet_path

from foldwise import FoldwiseError, LinearClassifier, LinearRegressor
from foldwise.errors import FitError


def test_the_elastic_net_of_three_points():
    """(2/3 − 0.15) / (2/3 + 0.35)."""
    model = LinearRegressor(0.5, l1_ratio=0.3, standardize=False).fit([[-1], [0], [1]], [-1, 0, 1])
    assert model.coef_[0] == pytest.approx(0.5082, abs=5e-5)


@pytest.mark.parametrize("l1_ratio", [0.3, 1])
@pytest.mark.parametrize("shape", [(200, 10), (40, 300)])
def test_the_path_agrees_with_scikit_learn(generate_data, shape, l1_ratio):
    x, y = generate_data(*shape)
    alphas, scaled = np.geomspace(1, 0.02, 8), (x - x.mean(axis=0)) / x.std(axis=0)
    path = LinearRegressor(alphas, l1_ratio=l1_ratio).fit(x, y).path_
    peer = enet_path(scaled, y, l1_ratio=l1_ratio, alphas=alphas, tol=1e-13, max_iter=10**6)[1].T
    assert_allclose(path.coefs[:, 0] * x.std(axis=0), peer, atol=1e-5)
    assert_array_equal(path.coefs[:, 0] == 0, peer == 0)
    assert_allclose(path.intercepts + path.coefs @ x.mean(axis=0), y.mean())


def test_each_target_has_its_own_lasso(generate_data):
    x, y = generate_data(100, 6)
    y = np.c_[y, x[:, 0] / x[:, 0].std()]
    model = LinearRegressor(0.1, l1_ratio=0.9, standardize=False).fit(x, y)
    assert_allclose(
        model.coef_, ElasticNet(0.1, l1_ratio=0.9, tol=1e-14).fit(x, y).coef_, atol=1e-9
    )


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_classes_agree_with_scikit_learn(generate_data, class_count, l1_ratio):
    x, y = generate_data(150, 6, class_count)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    model = LinearClassifier(0.02, l1_ratio=l1_ratio).fit(x, y)
    peer = LogisticRegression(
        alpha=0.02 * 150,
        l1_ratio=l1_ratio,
        solver="saga",
        tol=1e-10,
        max_iter=10**5,
        random_state=0,
    ).fit(x, y)
    assert_allclose(model.coef_, peer.coef_, atol=1e-6)
    assert_array_equal(model.coef_ == 0, peer.coef_ == 0)


def test_l1_ratio_is_cross_validated():
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(60, 40)), random.normal(size=60)
    model = LinearRegressor(l1_ratio=[0, 1])
    assert model.fit(x, 3 * x[:, 0] + noise).l1_ratio_ == 1
    assert not model.path_.coefs[0].any()
    assert model.fit(x, x.sum(axis=1) + 3 * noise).l1_ratio_ == 0


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_factor_of_zero_leaves_every_level_unpenalized(generate_data, l1_ratio):
    x, y = generate_data(90, 1)
    frame = pd.DataFrame({"town": ["a", "b", "c"] * 30, "x": x[:, 0]})
    model = LinearRegressor(1e9, l1_ratio=l1_ratio, penalty_factor={"town": 0}).fit(frame, y)
    assert_allclose(model.predict(frame[:3]), y.reshape(30, 3).mean(axis=0), atol=1e-7)


def test_an_unpenalized_column_that_separates_is_named(generate_data):
    x, _ = generate_data(50, 3)
    with pytest.raises(FitError, match=r'"x1" separates .* penalty_factor above 0'):
        LinearClassifier(0.1, penalty_factor=[1, 0, 1]).fit(x, x[:, 1] > np.median(x[:, 1]))


def test_class_weights_multiply_row_weights(generate_data):
    x, y = generate_data(120, 3, 3)
    labels, weights = np.array(["a", "b", "c"])[y], np.random.default_rng(0).exponential(size=120)
    balanced = weights / np.bincount(y, weights)[y]
    for class_weight, product in (
        ("balanced", balanced),
        ({"b": 4}, weights * np.where(y == 1, 4, 1)),
    ):
        model = LinearClassifier(class_weight=class_weight).fit(x, labels, weights)
        assert_allclose(model.coef_, LinearClassifier().fit(x, labels, product).coef_, atol=1e-7)
    for class_weight, message in (
        ({"B": 2}, "names 'B', which is not a class"),
        ("auto", "must be"),
    ):
        with pytest.raises(FoldwiseError, match=message):
            LinearClassifier(class_weight=class_weight).fit(x, labels)
