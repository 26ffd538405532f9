"""An exported graph must give the same results in ONNX Runtime as the model gives in NumPy."""

import json
from dataclasses import dataclass

import numpy as np
import onnx
import pandas as pd
import pytest
from onnxruntime import InferenceSession

import foldwise as fw
from foldwise.compute.tracing.tracer import UnsupportedOperationError
from foldwise.estimators.baseline import BaselineClassifier, BaselineRegressor
from foldwise.store.onnx.graph import SYMBOLIC_ROW_COUNT, Graph
from foldwise.store.onnx.symbol import Symbol

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "size": np.where(np.arange(240) % 9, RANDOM.normal(size=240), np.nan),
        "low": RANDOM.normal(size=240),
        "_0": RANDOM.choice(["Red", "<script>", "Zoë", ""], 240),
        "shop": [f"s{row % 34 if row > 20 else 100 + row}" for row in range(240)],
        "at": pd.date_range("1969-06-01", periods=240, freq="53h"),
    }
)
Y = np.nan_to_num(FRAME["size"]) + FRAME.low**2 + (FRAME["_0"] == "Red") + FRAME["at"].dt.hour / 9
NEW = FRAME.assign(_0=FRAME["_0"].replace({"Red": "RED"}), shop=["new", "n/a", *FRAME.shop[2:]])


@pytest.fixture
def export_and_run(tmp_path):
    def export_and_run(model, X):
        path = tmp_path / "model.onnx"
        fw.export_onnx(model, path)
        onnx.checker.check_model(path, full_check=True)
        session = InferenceSession(path)
        feed = {"X": X}
        if isinstance(X, pd.DataFrame):
            feed = {item.name: X[item.name].to_numpy() for item in session.get_inputs()}
            if "at" in feed:
                feed["at"] = feed["at"].astype("M8[s]").astype(float)
        names = [item.name for item in session.get_outputs()]
        return dict(zip(names, session.run(None, feed), strict=True))

    return export_and_run


REGRESSORS = {
    "baseline": BaselineRegressor,
    "linear": fw.LinearRegressor,
    "additive": lambda: fw.AdditiveRegressor(interactions=8),
    "trees": lambda: fw.BoostedTreesRegressor(
        max_rounds=10, cv=2, pair_inputs=4, projection_inputs=2, linear_start=0.5
    ),
    "polynomial": lambda: fw.LinearRegressor(degree=2),
    "network": lambda: fw.MLPRegressor(hidden=(16,), epochs=1, cv=2),
}
CLASSIFIERS = {
    "baseline": BaselineClassifier,
    "linear": lambda: fw.LinearClassifier(alpha=0.01),
    "additive": lambda: fw.AdditiveClassifier(interactions=1, smoothing=1),
    "trees": lambda: fw.BoostedTreesClassifier(rounds=10),
    "network": lambda: fw.MLPClassifier(hidden=(16,), embedding="periodic", epochs=1, cv=2),
}
pytestmark = pytest.mark.filterwarnings("ignore::foldwise.FoldwiseWarning")


@pytest.mark.parametrize("name", REGRESSORS)
def test_predictions_and_intervals_from_raw_columns(export_and_run, name):
    model = REGRESSORS[name]().fit(FRAME, Y)
    actual = export_and_run(model, NEW)
    np.testing.assert_allclose(actual["prediction"], model.predict(NEW), atol=1e-6)
    assert model.has_intervals or name == "baseline"
    if model.has_intervals:
        limits = [actual["low_"], actual["high"]]
        np.testing.assert_allclose(limits, model.predict_interval(NEW), atol=1e-6)


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize("y", [np.where(Y > 2, "yes", "no"), np.digitize(Y, [1.5, 3]) + 7])
def test_classes_and_probabilities_from_raw_columns(export_and_run, tmp_path, name, y):
    model = CLASSIFIERS[name]().fit(FRAME, y)
    if len(model.classes_) == 2:
        model.set_cost(4)
    actual = export_and_run(model, NEW)
    np.testing.assert_allclose(actual["probabilities"], model.predict_proba(NEW), atol=1e-6)
    assert actual["prediction"].tolist() == model.predict(NEW).tolist()
    metadata = {item.key: item.value for item in onnx.load(tmp_path / "model.onnx").metadata_props}
    assert json.loads(metadata["classes"]) == model.classes_.tolist()


@pytest.mark.parametrize("name", REGRESSORS)
@pytest.mark.parametrize("X", [FRAME[["_0"]], FRAME[["low"]].to_numpy()], ids=["labels", "array"])
def test_one_row_of_one_column_type_and_two_targets(export_and_run, name, X):
    model = REGRESSORS[name]().fit(X, np.c_[Y, -Y])
    np.testing.assert_allclose(
        export_and_run(model, X[:1])["prediction"], model.predict(X[:1]), atol=1e-6
    )


@dataclass(frozen=True)
class Arctan(fw.nn.Activation):
    def forward(self, x):
        return np.arctan(x)

    def derivative(self, x, y):
        return 1 / (1 + x * x)


def test_an_untraceable_layer_is_named(tmp_path):
    model = fw.MLPRegressor(recipe="plain", layers=[Arctan()], epochs=1).fit(FRAME[["low"]], Y)
    with pytest.raises(fw.FoldwiseError, match=r"cannot be exported.*np\.arctan"):
        fw.export_onnx(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


class LayerNorm(fw.nn.Layer):
    def forward(self, x):
        return (x - x.mean(axis=0)) / np.sqrt(x.var(axis=0) + 1e-5)

    def backward(self, grad, x, y):
        centered = grad - grad.mean(axis=0) - y * np.einsum("ir,ir->r", grad, y) / len(x)
        return centered * (x.var(axis=0) + 1e-5) ** -0.5


def test_a_layer_normalization_compiles_and_exports(export_and_run):
    assert fw.nn.gradcheck(LayerNorm()).trace_error is None
    X, layers = FRAME[["size", "low"]], [fw.nn.Dense(4), LayerNorm()]
    model = fw.MLPRegressor(recipe="plain", layers=layers, epochs=1).fit(X, Y)
    np.testing.assert_allclose(export_and_run(model, X)["prediction"], model.predict(X), atol=1e-6)


def trace_to_session(formula):
    graph = Graph(["x"])
    graph.add_input("x", np.dtype(float), (SYMBOLIC_ROW_COUNT, 4), "")
    y = formula(Symbol(graph, "x", (SYMBOLIC_ROW_COUNT, 4), float).T)
    graph.add_output("y", y.name, y.dtype, y.shape, "")
    return InferenceSession(graph.build_model({}).SerializeToString())


FORMULAS = {
    **{name: item.forward for name, item in fw.nn.activations.ACTIVATIONS.items()},
    "embedding": lambda x: fw.nn.Embedding([[0.75, 0.25]], size=2).forward(
        np.clip(np.floor(2 * x), -1, 1), np.array([[4.0, 8], [1, 0]])
    ),
    "calendar": lambda x: np.cos(np.floor(9 * x) % 7) + 5 * x // 2,
    "logs": lambda x: np.log1p(abs(x)) + np.logaddexp(x, 1.0) * np.sign(x) + np.square(x) ** 3,
    "comparisons": lambda x: np.where((x > 0) & (x != 1) | ~(x <= -1), x, 2).astype(np.float32),
    "slices": lambda x: x[::-1][1:3] + x[-1] + x[None, 1] + x[..., None][2:, :, 0],
    "batched_matmul": lambda x: (np.ones((2, 3, 2)) @ x.reshape(2, 2, -1)).mT.mT.reshape(6, -1),
    "sums": lambda x: x.mean(axis=0) + x.max(axis=0, keepdims=True) + (x > 0).sum(axis=0),
    "spread": lambda x: x.var(axis=0) + np.std(x, 0, ddof=1, keepdims=True) - x.min(axis=0),
    "norms": lambda x: x / np.linalg.norm(x, axis=0) + np.linalg.norm(x, 1, 0, keepdims=True),
    "einsum": lambda x: np.einsum("abr,bc,acr->ra", x.reshape(2, 2, -1), np.tri(2), x[None, :2]),
    "lookup": lambda x: np.take(np.asarray(np.eye(3), like=x), (x[0] > 0).astype(np.int32), axis=1),
    "interpolation": lambda x: np.interp(x[0], np.array([-1.0, 0, 0.5]), np.array([3.0, 1, 2])),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_traced_formula_equals_numpy(name):
    x = np.random.default_rng(1).normal(size=(7, 4))
    (actual,) = trace_to_session(FORMULAS[name]).run(None, {"x": x})
    np.testing.assert_allclose(actual, FORMULAS[name](x.T), atol=1e-12, strict=True)


@pytest.mark.parametrize(
    "formula",
    [np.arctan, np.sort, np.asarray, lambda x: x[:, :5], lambda x: x - x.mean(axis=1)[:, None]],
)
def test_an_unsupported_operation_is_rejected(formula):
    with pytest.raises(UnsupportedOperationError):
        trace_to_session(formula)


def test_intervals_keep_their_scale_factors(export_and_run):
    frame = pd.concat([FRAME[["size", "_0"]]] * 5)
    scale = np.exp(np.nan_to_num(frame["size"])) * np.where(frame["_0"] == "Red", 5, 1)
    model = fw.LinearRegressor().fit(frame, scale * np.random.default_rng(1).normal(size=1200))
    assert {factor.name for factor in model._intervals[0].scale_factors} == {"size", "_0"}
    new_frame = frame.assign(_0=["new", *frame["_0"][1:]])
    np.testing.assert_allclose(
        export_and_run(model, new_frame)["high"], model.predict_interval(new_frame)[1]
    )
