"""The products of a binned design must equal those of its explicit matrix."""

import numpy as np
import pytest
from scipy.sparse import eye_array

from foldwise.additive.design import BinnedDesign


@pytest.mark.parametrize("fit_count", [1, 8, 11])
def test_products_equal_those_of_the_explicit_matrix(fit_count):
    random = np.random.default_rng(0)
    shapes = (9, 4), (2, 7), (5, 3)  # (bins, functions)
    values = [np.ones((1, 1)), *(random.normal(size=shape) for shape in shapes), np.eye(6)]
    pairs = [(0, 0), (0, 1), (0, 4), (1, 2), (2, 3), (3, 1)]
    bins = np.array([random.integers(len(matrix), size=30) for matrix in values], np.uint16)
    blocks = [values[a][bins[a], :, None] * values[b][bins[b], None] for a, b in pairs]
    matrix = np.hstack([block.reshape(30, -1) for block in blocks])
    design = BinnedDesign.from_pairs([*values[:-1], eye_array(6)], pairs)
    coefficients, rows = (random.normal(size=(fit_count, size)) for size in matrix.shape[::-1])
    np.testing.assert_allclose(design.multiply(bins, coefficients), coefficients @ matrix.T)
    np.testing.assert_allclose(design.multiply_transposed(bins, rows), rows @ matrix)
    squared = design.multiply_transposed(bins, rows, squared=True)
    np.testing.assert_allclose(squared, rows @ matrix**2)
