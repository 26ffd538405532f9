"""Every operator must give the same sums, and so the same fits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from foldwise import LinearClassifier, LinearRegressor
from foldwise.data.features import Features
from foldwise.linear.operators.categorical_matrix import CategoricalTerms
from foldwise.linear.operators.sparse import _get_row_gradient_step
from foldwise.linear.operators.sparse_matrix import SparseTerms
from foldwise.preprocessing.design import Design
from tests.linear.solver_options import fit_with_options

MODELS = [(LinearRegressor, None), (LinearClassifier, 2), (LinearClassifier, 4)]


@pytest.mark.parametrize(("estimator", "class_count"), MODELS)
@pytest.mark.parametrize(
    ("l1_ratio", "solver"),
    [(0, None), (1, None), (0, "diagonal_hessian"), (1, "sparse_coordinate_descent")],
)
def test_sparse_equals_dense(generate_data, estimator, class_count, l1_ratio, solver):
    x, y = generate_data(150, 12, class_count)
    x[:, 1:] *= np.random.default_rng(0).random((150, 11)) < 0.3
    x[:, 0] = 2e14 + np.round(32 * x[:, 0]) / 32
    model = fit_with_options(
        estimator([0.1, 0.01], l1_ratio=l1_ratio, cv=2), x, y, operator="dense"
    )
    expected, risks = model.predict_raw_scores(x), model.path_.fold_risks
    assert_allclose(model.predict_raw_scores(sparse.coo_matrix(x)), expected, atol=1e-12)
    fit_with_options(model, sparse.csc_array(x), y, operator="sparse", solver=solver)
    # With an even class count, the lasso's optimum is not unique in a shift of all scores.
    error = model.predict_raw_scores(x) - expected
    assert_allclose(error - error.mean(axis=0) * (class_count == 4), 0, atol=1e-4)
    assert_allclose(model.path_.fold_risks, risks, rtol=1e-4)


@pytest.mark.parametrize("operator", ["sparse", "compiled"])
def test_a_weighted_path_does_not_depend_on_the_operator(generate_data, operator):
    x, y = generate_data(700, 4, 2)
    model, weights = LinearClassifier([0.1, 0.01], cv=2), np.arange(700) % 3
    expected = fit_with_options(model, x, y, weights, operator="dense").path_
    path = fit_with_options(model, x, y, weights, operator=operator).path_
    assert_allclose(path.fold_risks, expected.fold_risks, rtol=1e-4)
    assert_allclose(path.coefs, expected.coefs, atol=1e-3)


def test_a_large_sparse_pass_compiles_its_row_gradients(generate_data):
    x, y = generate_data(700, 4, 2)
    model, weights = LinearClassifier([0.1, 0.01], cv=2), np.arange(700) % 3
    expected = model.fit(x, y, weights).path_
    _get_row_gradient_step.cache_clear()
    options = {"operator": "sparse", "sparse_compile_threshold": 0}
    path = fit_with_options(model, sparse.csr_array(x), y, weights, **options).path_
    assert _get_row_gradient_step.cache_info().currsize
    assert_allclose(path.fold_risks, expected.fold_risks, rtol=1e-4)
    assert_allclose(path.coefs, expected.coefs, atol=1e-3)


@pytest.mark.parametrize("row_count", [128, 2200], ids=["eager", "traced"])
def test_a_wide_compiled_gram_matrix_includes_every_row(generate_data, row_count):
    x, y = generate_data(row_count, 260)
    expected, actual = (
        fit_with_options(LinearRegressor(0.1), x, y, solver="ridge", operator=operator).coef_
        for operator in ("dense", "compiled")
    )
    assert_allclose(actual, expected, atol=1e-11)


@pytest.mark.parametrize("alpha", [0, 0.01])
@pytest.mark.parametrize(("estimator", "class_count"), MODELS[:2])
def test_many_levels_select_the_sparse_operator(generate_data, estimator, class_count, alpha):
    x, y = generate_data(18_000, 2, class_count)
    frame = pd.DataFrame({"x": x[:, 0], "town": [f"t{row % 30}" for row in range(len(x))]})
    model = estimator(alpha, degree=2)
    expected = fit_with_options(model, frame, y, operator="dense").coef_
    assert_allclose(model.fit(frame, y).coef_, expected, atol=1e-6)
    assert model._solver_report.operator == "sparse"


@pytest.mark.parametrize(("number_count", "degree"), [(0, 1), (2, 1), (2, 2)])
@pytest.mark.parametrize("vector_count", [1, 11])
def test_products_of_category_codes_agree_with_the_dense_matrix(number_count, degree, vector_count):
    random, rows = np.random.default_rng(0), np.array([4, 0, 7, 7, 19])
    codes = random.integers([3, 2, 5], size=(20, 3), dtype=np.int32)
    frequencies = tuple(np.full(count, 1 / count) for count in (3, 2, 5))
    features = Features(100 + random.normal(size=(20, number_count)), codes, frequencies)
    design = Design.fit(features, degree=degree)
    terms = CategoricalTerms.from_design(design, features).select_rows(rows)
    dense, weights = design.to_dense(features)[:, rows], random.random(5)
    by_term, by_row = (random.normal(size=(vector_count, size)) for size in dense.shape)
    assert_allclose(by_term @ terms, by_term @ dense)
    assert_allclose(by_row @ terms.T, by_row @ dense.T)
    assert_allclose(by_row @ terms.T**2, by_row @ dense.T**2)
    assert_allclose(terms.compute_gram(weights), dense * weights @ dense.T)


@pytest.mark.parametrize("vector_count", [1, 2, 8, 11])
def test_sparse_products_agree_with_scipy(vector_count):
    random, rows = np.random.default_rng(0), np.array([4, 0, 7, 7, 19])
    x = sparse.random_array((20, 9), density=0.3, format="csr", rng=random)
    terms = SparseTerms.from_csr(x).select_rows(rows)
    by_term, by_row = random.normal(size=(vector_count, 9)), random.normal(size=(vector_count, 5))
    assert_allclose(by_term @ terms, by_term @ x[rows].T)
    assert_allclose(by_row @ terms.T, by_row @ x[rows])
    assert_allclose(by_row @ terms.T**2, by_row @ x[rows] ** 2)


def test_missing_and_duplicate_sparse_entries():
    x = sparse.csr_array(([1.0, 2, np.nan, 6], [0, 0, 0, 0], [0, 2, 3, 3, 4]), (4, 1))
    model = LinearRegressor(0).fit(x, [3, 3, 0, 6])
    assert_allclose([*model.coef_, model.intercept_], [1, 0], atol=1e-12)
    assert x.nnz == 4
    assert np.isnan(x.data[2])
