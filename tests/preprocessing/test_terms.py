"""The contract of `Term`, over every registered implementation and a minimal new one."""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnxruntime import InferenceSession

import foldwise as fw
from foldwise.compute import open_backend
from foldwise.preprocessing.design import Design
from foldwise.preprocessing.formula.fitting import fit_design
from foldwise.preprocessing.preprocessor import Preprocessor
from foldwise.preprocessing.terms import DERIVED_TERMS, NumericTerm, Term, TermOptions
from foldwise.preprocessing.terms.formula import FormulaTerm
from foldwise.store.design_bindings import DESIGN_BINDINGS
from foldwise.store.onnx.graph import SYMBOLIC_ROW_COUNT, Graph
from foldwise.store.onnx.symbol import Symbol
from foldwise.store.schemas.design import DesignRecord
from foldwise.store.schemas.record import decode, encode


@dataclass(frozen=True)
class SineTerm(Term):
    """The sine of each numeric feature. It implements only the abstract members."""

    feature_count: int

    @classmethod
    def fit(cls, features, weights, options):
        return cls(features.numbers.shape[1])

    @property
    def column_count(self):
        return self.feature_count

    def expand(self, numbers, codes):
        return [np.sin(numbers)]

    def get_names(self, preprocessor):
        return [f"sin({name})" for name in preprocessor.number_names]

    def get_sources(self, preprocessor):
        return [(index,) for index in preprocessor.number_sources]


BUILT_IN_TYPES = [NumericTerm, *DERIVED_TERMS.values()]
# Between them, these must make every registered term apply.
OPTIONS = {
    "centered": TermOptions(degree=3),
    "clipped": TermOptions(degree=2, clip=True),
    "no-intercept": TermOptions(degree=2, intercept=False),
}
ROW_COUNT = 5000  # more than one chunk
RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "color": RANDOM.choice(["red", "green", "blue"], ROW_COUNT),
        "size": RANDOM.normal(size=ROW_COUNT),
        "shop": RANDOM.choice(["a", "b"], ROW_COUNT),
        "price": RANDOM.normal(100, 1, ROW_COUNT),  # far from zero, so that it is shifted
    }
)
PREPROCESSOR, FEATURES = Preprocessor.fit_transform(fw.read_table(FRAME))
UNSEEN_FEATURES = replace(FEATURES, codes=FEATURES.codes.copy())
UNSEEN_FEATURES.codes[::7] = -1


@pytest.fixture(params=OPTIONS.values(), ids=OPTIONS)
def options(request):
    return request.param


FORMULA = "color*bs(size, df=4) + price + log(price):shop + color:shop:size"


@pytest.fixture(params=[*BUILT_IN_TYPES, SineTerm, FormulaTerm])
def term(request, options):
    if request.param is FormulaTerm:
        return fit_design(FORMULA, PREPROCESSOR, FEATURES, None, options.intercept).formula_term
    return request.param.fit(FEATURES, None, options)


def expand_block(term, features=FEATURES):
    return np.concatenate(term.expand(features.numbers.T, features.codes.T))


def draw_coefficients(column_count):
    return np.random.default_rng(1).normal(size=(2, column_count))


def test_every_column_has_values_and_a_unique_name(term):
    block, names = expand_block(term), term.get_names(PREPROCESSOR)
    assert (block.shape, block.dtype) == ((term.column_count, ROW_COUNT), np.float64)
    assert len(set(names)) == len(names) == term.column_count > 0
    assert term.is_identity == np.array_equal(block, FEATURES.numbers.T)


def test_sources_are_the_columns_that_change_the_values(term):
    block, sources = expand_block(term), term.get_sources(PREPROCESSOR)
    for index, name in enumerate(FRAME):
        table = fw.read_table(FRAME.assign(**{name: np.roll(FRAME[name], 1)}))
        is_changed = (expand_block(term, PREPROCESSOR.transform(table)) != block).any(axis=1)
        assert is_changed.tolist() == [index in indices for indices in sources]


def test_a_penalty_factor_is_the_largest_of_its_sources(term):
    factors, names = {"color": 4, "size": 0, "shop": 2, "price": 3}, term.get_names(PREPROCESSOR)
    expected = [max(factors[column] for column in FRAME if column in name) for name in names]
    assert term.compute_penalty_factors(list(factors.values()), PREPROCESSOR) == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scores_equal_the_matrix_product(term, dtype):
    features = replace(UNSEEN_FEATURES, numbers=FEATURES.numbers.astype(dtype))
    block = expand_block(term, replace(features, numbers=features.numbers.astype(np.float64)))
    coefficients = draw_coefficients(term.column_count)
    assert_allclose(term.compute_scores(features, coefficients), coefficients @ block, atol=1e-9)


def test_the_sparse_block_equals_the_dense_block(term):
    matrix = term.expand_sparse(FEATURES)
    assert_array_equal(matrix.toarray(), expand_block(term).T)
    assert matrix.has_canonical_format
    assert matrix.count_nonzero(axis=1).max() == term.max_row_nonzeros


@pytest.mark.parametrize("rows", [None, np.array([4999, 0, 7, 7])], ids=["all", "some"])
@pytest.mark.parametrize("step", [1, 2])
def test_selected_columns_are_a_copy_of_those_of_the_block(term, step, rows):
    indices = np.arange(0, term.column_count, step)
    columns = term.expand_columns(UNSEEN_FEATURES, indices, rows)
    expected = expand_block(term, UNSEEN_FEATURES)[indices]
    assert_array_equal(columns, expected if rows is None else expected[:, rows])
    assert not np.shares_memory(columns, FEATURES.numbers)


def test_input_units_give_the_same_scores_from_the_named_columns(term):
    """The uncentered columns of a shifted term are those of a fit without an intercept."""
    coefficients = draw_coefficients(term.column_count)
    lower_order, converted = term.to_input_units(coefficients)
    uncentered = term
    if isinstance(term, FormulaTerm):
        uncentered = replace(term, origin=0 * term.origin)
    elif lower_order.size:
        degree = max(map(len, term.get_sources(PREPROCESSOR)))
        uncentered = term.fit(FEATURES, None, TermOptions(degree, intercept=False))
    leading_columns = np.r_[np.ones((1, ROW_COUNT)), FEATURES.numbers.T][: lower_order.shape[1]]
    scores = lower_order @ leading_columns + converted @ expand_block(uncentered)
    assert_allclose(scores, coefficients @ expand_block(term), atol=1e-7)


def test_a_traced_kernel_equals_numpy(term):
    features = UNSEEN_FEATURES.take(slice(64))
    with open_backend(device="cpu") as backend:
        inputs = [np.ascontiguousarray(array.T) for array in (features.numbers, features.codes)]
        output = backend.allocate_zeros((1, 1, term.column_count, features.row_count), np.float64)
        backend.scan(
            lambda numbers, codes: [np.concatenate(term.expand(numbers, codes))],
            feeds=[backend.upload_array(array[None, None]) for array in inputs],
            outputs=[output],
        )
        assert_allclose(
            backend.download_array(output)[0, 0], expand_block(term, features), atol=1e-12
        )


def test_an_onnx_graph_equals_numpy(term):
    inputs = {"numbers": UNSEEN_FEATURES.numbers, "codes": UNSEEN_FEATURES.codes}
    graph, symbols = Graph(inputs), []
    for name, array in inputs.items():
        graph.add_input(name, array.dtype, shape := (SYMBOLIC_ROW_COUNT, array.shape[1]), "")
        symbols.append(Symbol(graph, name, shape, array.dtype).T)
    block = np.concatenate(term.expand(*symbols))
    graph.add_output("block", block.name, block.dtype, block.shape, "")
    (actual,) = InferenceSession(graph.build_model({}).SerializeToString()).run(None, inputs)
    assert_allclose(actual, expand_block(term, UNSEEN_FEATURES), atol=1e-12)


def test_a_term_survives_pickling(term):
    assert_array_equal(expand_block(pickle.loads(pickle.dumps(term))), expand_block(term))


def test_every_built_in_term_is_stored(options):
    design = Design.fit(FEATURES, **vars(options))
    restored = decode(encode(design, DesignRecord, DESIGN_BINDINGS), DesignRecord, DESIGN_BINDINGS)
    assert [type(term) for term, _ in restored.blocks] == BUILT_IN_TYPES
    assert_array_equal(restored.to_dense(UNSEEN_FEATURES), design.to_dense(UNSEEN_FEATURES))


@pytest.mark.parametrize("row_count", [100, ROW_COUNT])
def test_a_new_term_needs_one_class_and_one_registry_line(monkeypatch, tmp_path, row_count):
    monkeypatch.setitem(DERIVED_TERMS, "sine", SineTerm)
    X = FRAME[["size"]][:row_count]
    y = 1 + 2 * X["size"] - 3 * np.sin(X["size"])
    model = fw.LinearRegressor(0).fit(X, y)
    assert model.terms_.tolist() == ["size", "sin(size)"]
    assert_allclose([model.intercept_, *model.coef_], [1, 2, -3])
    assert_allclose(model.predict(X), y)
    fw.export_onnx(model, tmp_path / "model.onnx")
    session = InferenceSession(tmp_path / "model.onnx")
    assert_allclose(session.run(["prediction"], {"size": X["size"].to_numpy()})[0], y)
    with pytest.raises(TypeError, match="SineTerm has no record"):
        fw.save(model, tmp_path / "model")
