"""On NumPy arrays, each composite must equal the NumPy function that it decomposes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldwise.compute.tracing import composites

RANDOM = np.random.default_rng(0)
LABELS = st.lists(st.sampled_from("abcD"), unique=True).map("".join)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint8, bool])
@pytest.mark.parametrize(
    ("function", "options"),
    [
        (np.var, {}),
        (np.var, {"axis": (0, -1), "ddof": 1}),
        (np.std, {"axis": 1, "keepdims": True}),
        (np.min, {"axis": 0}),
        (np.linalg.norm, {}),
        (np.linalg.norm, {"ord": "fro", "axis": (0, 2)}),
        *((np.linalg.norm, {"ord": order, "axis": -1}) for order in (1, 2, np.inf)),
    ],
)
def test_reductions_keep_numpys_values_shapes_and_dtypes(function, options, dtype):
    x = np.random.default_rng(0).integers(4, size=(2, 3, 4)).astype(dtype)
    actual = composites.ARRAY_FUNCTIONS[function](x, **options)
    np.testing.assert_allclose(actual, function(x, **options), rtol=1e-6, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("exponent", [1, 3, 2.0, 0.5, 2.5, -0.5, -2.0])
def test_powers(exponent, dtype):
    x = np.arange(1, 5, dtype=dtype)
    np.testing.assert_allclose(composites.power(x, exponent), x**exponent, rtol=1e-6, strict=True)


@settings(max_examples=200)
@given(st.lists(LABELS, min_size=1, max_size=3), st.none() | LABELS, st.data())
def test_einsum_of_any_product_with_broadcast_axes(inputs, output, data):
    subscripts = ", ".join(inputs)
    if output is not None:
        subscripts += "->" + "".join(label for label in output if label in subscripts)
    operands = [
        RANDOM.normal(size=[data.draw(st.sampled_from([2 + "abcD".index(k), 1])) for k in labels])
        for labels in inputs
    ]
    expected = np.einsum(subscripts, *operands)
    np.testing.assert_allclose(composites.einsum(subscripts, *operands), expected, strict=True)


def test_einsum_rejects_mismatched_operands():
    with pytest.raises(ValueError, match="operand"):
        composites.einsum("ij,j", np.ones((2, 3)), np.ones(4))
