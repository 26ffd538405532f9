"""Custom layers: gradient checks, training, saving and loading."""

import numpy as np
import pytest
from scipy.special import erf

import foldwise as fw
from foldwise import nn

X = np.random.default_rng(0).normal(size=(64, 3))
Y = abs(X[:, 0]) + X[:, 1]


class PReLU(nn.Layer):
    def __init__(self, slope=0.25):
        self.slope = slope

    def parameters(self, inputs, random):
        return (nn.Parameter(np.full((inputs, 1), self.slope)),)

    def forward(self, x, slope):
        return np.where(x > 0, x, slope * x)

    def backward(self, grad, x, y, slope):
        return np.where(x > 0, grad, slope * grad)

    def parameter_gradients(self, grad, x, slope):
        return ((grad * np.minimum(x, 0)).sum(axis=1, keepdims=True),)


class UntraceablePReLU(PReLU):
    def forward(self, x, slope):
        y = np.array(x)
        y[x < 0] *= np.broadcast_to(slope, x.shape)[x < 0]
        return y


class Erf(nn.Activation):
    def forward(self, x):
        return erf(x)

    def derivative(self, x, y):
        return 2 / np.sqrt(np.pi) * np.exp(-(x**2))


def make_model(layer, **settings):
    settings = {"epochs": 3, "dtype": "float64", "learning_rate": 0.02, **settings}
    return fw.MLPRegressor("plain", layers=[nn.Dense(4), layer], **settings)


def test_a_layer_trains_identically_compiled_and_eager():
    assert nn.gradcheck(PReLU()).trace_error is None
    assert "cannot be traced" in str(nn.gradcheck(UntraceablePReLU()))
    compiled, eager = (make_model(layer).fit(X, Y) for layer in (PReLU(), UntraceablePReLU()))
    np.testing.assert_allclose(compiled.predict(X), eager.predict(X), rtol=1e-9)
    assert (compiled.weights()[1][0] != 0.25).all()


def test_a_layer_that_draws_random_numbers_is_not_traced():
    class Noise(nn.Identity):
        def forward(self, x):
            return x + np.random.default_rng().normal(size=x.shape)

    assert "random numbers" in nn.Network(3, [Noise()]).trace_error


@pytest.mark.parametrize(
    ("rule", "implementation", "message"),
    [
        ("backward", lambda self, grad, x, y, slope: grad, r"Wrong\.backward returns"),
        ("parameter_gradients", lambda s, grad, x, slope: (slope,), r"parameter_gradients\[0\]"),
        ("parameter_gradients", lambda s, grad, x, slope: (), "must return a tuple of arrays"),
        ("forward", lambda self, x, slope: x[:2], r"forward returns shape \(2, 11\)"),
    ],
)
def test_gradcheck_names_the_wrong_rule(rule, implementation, message):
    with pytest.raises(fw.FoldwiseError, match=message):
        nn.gradcheck(type("Wrong", (PReLU,), {rule: implementation})())


def test_an_exception_in_a_layer_reaches_the_caller():
    class RangeCheck(nn.Identity):
        def forward(self, x):
            if abs(x).max() > 5:
                raise OverflowError("input too large")
            return x

    with pytest.raises(OverflowError, match="input too large"):
        make_model(RangeCheck(), standardize=False).fit(100 * X, Y)


def test_loading_requires_the_class_and_saving_rejects_code(tmp_path):
    pytest.importorskip("msgspec")  # GPU hosts may lack it
    path, fitted = tmp_path / "model.safetensors", make_model(PReLU(0.1)).fit(X, Y)
    fw.save(fitted, path)
    with pytest.raises(fw.FoldwiseError, match=r"layers=\[PReLU\]"):
        fw.load(path)
    loaded = fw.load(path, layers=[PReLU])
    np.testing.assert_array_equal(loaded.predict(X), fitted.predict(X))
    np.testing.assert_array_equal(loaded.fit(X, Y).predict(X), fitted.predict(X))
    fitted.layers_[1].slope = abs
    with pytest.raises(fw.FoldwiseError, match=r"PReLU\.slope is a builtin"):
        fw.save(fitted, path)


def test_a_custom_activation_can_apply_to_one_layer():
    fitted = fw.MLPRegressor("plain", hidden=(4, 2), activation=[Erf(), "relu"], epochs=1).fit(X, Y)
    outputs = fitted.layer_outputs(X)
    np.testing.assert_array_equal(outputs[1], erf(outputs[0]))
    np.testing.assert_array_equal(outputs[3], np.maximum(outputs[2], 0))


def test_cuda_rejects_an_untraceable_layer():
    with pytest.raises(fw.FoldwiseError, match="Erf cannot be traced"):
        make_model(Erf(), device="cuda").fit(X, Y)
