"""Every layer and loss, against finite differences and PyTorch."""

import numpy as np
import pytest
import torch

from foldwise import nn
from foldwise.losses import Bernoulli, Categorical, Gaussian
from foldwise.nn.built_in import BUILT_IN_CLASSES

LAYERS = [
    nn.Dense(3),
    nn.Scale(),
    nn.Dropout(0.0),
    nn.PeriodicEmbedding(2, waves=4),
    nn.PiecewiseLinearEmbedding(((-1.0, 0.2, 0.5, 2.0), (-0.5, 1.0))),
    nn.ReLU(),
    nn.LeakyReLU(0.2),
    nn.Sigmoid(steepness=2.5),
    nn.Tanh(1.7159, 2 / 3),
    nn.SELU(),
    nn.GELU(),
    nn.Mish(),
    nn.Identity(),
    nn.PerNeuron((nn.Sigmoid(), nn.Sigmoid(), nn.ReLU(), nn.Tanh(), nn.Identity())),
    nn.Embedding(((0.5, 0.3, 0.2), (0.9, 0.1)), size=2),
]
CASES = [(layer, Gaussian(2)) for layer in LAYERS]
CASES += [(nn.ReLU(), Bernoulli()), (nn.ReLU(), Categorical(4))]
SEEDS = np.arange(3, dtype=np.int32)


def make_problem(layer, family):
    """Put `layer` between two dense layers, so that its backward rule is tested too."""
    random = np.random.default_rng(0)
    layers, x = [nn.Dense(5), layer, nn.Dense(family.output_count)], random.normal(size=(3, 9))
    if isinstance(layer, nn.Embedding):
        layers[0], x[1:] = nn.Dropout(0.0), random.integers([[3], [2]], size=(2, 9))
    network = nn.Network(3, layers)
    weights = network.initial_weights(random) + 0.1 * random.normal(size=network.weight_count)
    target = random.integers(max(2, family.output_count), size=(1, 9)).astype(float)
    if isinstance(family, Gaussian):
        target = random.normal(size=(family.output_count, 9))
    return network, weights, x, target, random.random(9)


@pytest.mark.parametrize(("layer", "family"), CASES, ids=repr)
def test_gradient_matches_finite_differences(layer, family):
    network, weights, x, target, row_weights = make_problem(layer, family)

    def compute_loss(weights):
        return family.compute_loss(network.scores(weights, x), target)[0] @ row_weights

    expected = [
        (compute_loss(weights + h) - compute_loss(weights - h)) / 2e-6
        for h in 1e-6 * np.eye(len(weights))
    ]
    gradient = network.compute_gradient(weights, x, target, row_weights, family, SEEDS)
    np.testing.assert_allclose(gradient, expected, atol=1e-6)


@pytest.mark.parametrize(("layer", "family"), CASES, ids=repr)
def test_compiled_gradient_matches_pytorch(backend, compute_torch_losses, layer, family):
    network, weights, x, target, row_weights = make_problem(layer, family)
    leaf = torch.tensor(weights, requires_grad=True)
    (compute_torch_losses(network, leaf, x, target, family) @ torch.tensor(row_weights)).backward()

    def step(weights, x, target, row_weights, seeds):
        return (network.compute_gradient(weights, x, target, row_weights, family, seeds),)

    feeds = [
        backend.upload_array(array[None, None])
        for array in (weights, x, target, row_weights, SEEDS)
    ]
    gradient = backend.allocate_zeros((1, 1, network.weight_count), np.float64)
    backend.scan(step, feeds=feeds, outputs=[gradient])
    np.testing.assert_allclose(
        backend.download_array(gradient)[0, 0], leaf.grad, rtol=1e-10, atol=1e-12
    )


def test_dropout_preserves_the_mean_and_masks_the_gradient():
    x = np.ones((200, 500))
    layer = nn.Dropout(0.25).in_training(x.shape, SEEDS[:1])
    y = layer.forward(x)
    assert set(np.unique(y)) == {0, 4 / 3}
    assert y.mean() == pytest.approx(1, abs=0.01)
    np.testing.assert_array_equal(layer.backward(2 * x, x, y), 2 * y)


def test_an_unseen_level_gets_the_mean_embedding():
    layer, table = nn.Embedding(((0.75, 0.25),), size=1), np.array([[4.0, 8.0]])
    np.testing.assert_array_equal(layer.forward(np.array([[0.0, 1, -1]]), table), [[4, 8, 5]])


def test_an_embedding_equals_its_one_hot_formula_for_any_code(backend):
    layer, table = nn.Embedding(((0.5, 0.3, 0.2),), size=2), np.arange(6.0).reshape(2, 3)
    x, grad = np.array([[2, -1, 0, 2, 3, 1e30, np.nan]]), np.arange(14.0).reshape(2, 7)
    one_hot = np.where(x == -1, np.transpose(layer.shares), x == np.arange(3)[:, None])

    def step(x, grad, table):
        return layer.forward(x, table), *layer.parameter_gradients(grad, x, table)

    expected = table @ one_hot, grad @ one_hot.T
    outputs = [backend.allocate_zeros((1, 1, *array.shape), float) for array in expected]
    feeds = [backend.upload_array(array[None, None]) for array in (x, grad, table)]
    backend.scan(step, feeds=feeds, outputs=outputs)
    for output, eager, array in zip(outputs, step(x, grad, table), expected, strict=True):
        np.testing.assert_allclose([backend.download_array(output)[0, 0], eager], [array] * 2)


@pytest.mark.parametrize("layer", LAYERS, ids=repr)
def test_every_layer_passes_gradcheck(layer):
    assert nn.gradcheck(layer).error < 1e-7


def test_the_contract_covers_every_built_in_layer():
    assert {type(layer) for layer in LAYERS} == {
        cls for cls in BUILT_IN_CLASSES.values() if issubclass(cls, nn.Layer)
    }


@pytest.mark.parametrize(
    ("init", "variance"),
    [("he", 2 / 300), ("lecun", 1 / 300), ("glorot", 2 / 400), ("small", 1 / 1200)],
)
def test_initial_weights_have_the_expected_variance(init, variance):
    weight, bias = nn.Dense(100, init).parameters(300, np.random.default_rng(0))
    assert weight.initial.var() == pytest.approx(variance, rel=0.03)
    assert not bias.initial.any()
