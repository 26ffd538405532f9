import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import PolynomialFeatures

from foldwise.data.features import Features
from foldwise.data.readers.read import read_table
from foldwise.preprocessing.design import Design, list_polynomial_degrees
from foldwise.preprocessing.preprocessor import Preprocessor

FREQUENCIES = (np.array([0.25, 0.75]), np.array([0.5, 0.3, 0.2]))


def draw_normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize("intercept", [True, False])
def test_input_units_are_those_of_the_raw_powers(intercept):
    x = draw_normal(5000, 3) + np.array([1, -2, 20])
    preprocessor, features = Preprocessor.fit_transform(x)
    design, reference = Design.fit(features, degree=3, intercept=intercept), PolynomialFeatures(3)
    coefficients = draw_normal(2, 1 + design.column_count)
    coefficients[:, 0] *= intercept
    converted = design.to_input_units(coefficients)
    expected = converted @ reference.fit_transform(x).T
    assert_allclose(design.compute_scores(features, coefficients), expected, atol=1e-8)
    assert intercept or not converted[:, 0].any()
    names = [name.replace(" ", "*") for name in reference.get_feature_names_out()]
    assert design.get_names(preprocessor) == names[1:]


def test_clipped_products_follow_the_formula():
    x = np.array([[0.0], [1], [2], [5], [1000]])
    preprocessor, features = Preprocessor.fit_transform(x)
    design = Design.fit(features, degree=2, clip=True)
    scaled = (x[:, 0] - 2) / (5 - 1)
    assert_allclose(design.expand(x.T, features.codes.T)[1], scaled**2 / (1 + scaled**2 / 9))
    assert design.get_names(preprocessor) == ["x0", "clip(x0)^2"]


def test_an_unseen_level_is_encoded_as_the_level_frequencies():
    codes = np.array([[0, 2], [-1, 0], [1, -1]], np.int32)
    features = Features(np.empty((3, 0)), codes, FREQUENCIES)
    matrix = Design.fit(features).expand(features.numbers.T, codes.T)
    assert_allclose(matrix.T, [[1, 0, 0, 0, 1], [0.25, 0.75, 1, 0, 0], [0, 1, 0.5, 0.3, 0.2]])


@pytest.mark.parametrize("indices", [[], [0], [2, 4], [0, 5, 6], [6]], ids=str)
def test_every_form_of_the_matrix_has_the_terms_in_order(indices):
    codes = np.array([[0, 2], [1, 0]], np.int32)
    features = Features(np.array([[2.0], [3]]), codes, FREQUENCIES)
    design = Design.fit(features, degree=2, intercept=False)
    expected = np.array([[2, 1, 0, 0, 0, 1, 4], [3, 0, 1, 1, 0, 0, 9]])
    assert (design.column_count, design.max_row_nonzeros, design.is_identity) == (7, 4, False)
    assert_array_equal(design.to_dense(features).T, expected)
    assert_array_equal(design.to_sparse(features).toarray(), expected)
    assert_array_equal(
        design.expand_columns(features, np.array(indices, int)).T, expected[:, indices]
    )
    coefficients = np.arange(1.0, 9)
    assert_array_equal(
        design.compute_scores(features, coefficients[None]), [1 + expected @ coefficients[1:]]
    )


def test_unshifted_numbers_are_not_copied():
    features = Features.from_numbers(draw_normal(100, 3))
    design = Design.fit(features)
    assert design.is_identity
    assert np.shares_memory(design.to_dense(features), features.numbers)


def test_only_a_dense_column_far_from_zero_is_shifted_in_a_sparse_matrix():
    x = np.c_[1e9 + np.arange(100) % 3, 1e9 * (np.arange(100) < 5)]
    features = Features.from_numbers(sparse.csr_array(x))
    matrix = Design.fit(features).to_sparse(features)
    assert_array_equal(matrix.toarray(), x - [1e9 + 1, 0])


@pytest.mark.parametrize(
    ("feature_count", "output_count", "expected"),
    [(0, 1, ()), (10, 1, (2, 3)), (16, 26, (2,)), (16, 100, ()), (57, 1, ()), (784, 10, ())],
)
def test_polynomial_degrees_respect_the_size_limits(feature_count, output_count, expected):
    features = Features.from_numbers(np.zeros((9, feature_count)))
    assert list_polynomial_degrees(features, output_count) == expected


def test_columns_with_the_same_sources_form_a_group():
    rng = np.random.default_rng(0)
    columns = {"a": rng.normal(size=40), "b:c": rng.normal(size=40), "city": ["x", "y"] * 20}
    preprocessor, features = Preprocessor.fit_transform(read_table(pd.DataFrame(columns)))
    names, indices = Design.fit(features, degree=2).get_groups(preprocessor)
    assert names == ["a", "`b:c`", "city", "a:`b:c`"]
    assert indices.tolist() == [0, 1, 2, 2, 0, 3, 1]
