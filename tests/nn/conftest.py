import pytest
import torch
from torch.nn import functional

from foldwise import nn
from foldwise.losses import Bernoulli, Gaussian


def _apply_periodic_embedding(layer, x, frequency, phase, weight):
    cosines = torch.cos(frequency * x[: layer.count, None] + phase)
    return torch.cat([torch.einsum("fsw,fwr->fsr", weight, cosines).flatten(0, 1), x])


def _apply_piecewise_linear_embedding(layer, x, weight):
    """The interpolant through the cumulative sums of the weights, less its value at 0."""
    embedded = []
    for values, knots, increments in zip(x, layer.knots, weight, strict=False):
        knots, points = x.new_tensor(knots), functional.pad(values, (0, 1))
        ordinates = functional.pad(increments.cumsum(1), (1, 0))
        bins = torch.bucketize(points, knots[1:-1])
        fractions = ((points - knots[bins]) / knots.diff()[bins]).clamp(0, 1)
        curve = torch.lerp(ordinates[:, bins], ordinates[:, bins + 1], fractions)
        embedded.append(curve[:, :-1] - curve[:, -1:])
    return torch.cat([*embedded, x])


def _apply_embedding(layer, x, *tables):
    """Does not support unseen levels."""
    codes = x[-len(tables) :].detach().long()
    embedded = [functional.embedding(c, table.T).T for c, table in zip(codes, tables, strict=True)]
    return torch.cat([x[: -len(tables)], *embedded])


def _apply_per_neuron(layer, x):
    pairs = zip(layer.activations, x, strict=True)
    return torch.stack([_FORWARD_RULES[type(f)](f, row) for f, row in pairs])


_FORWARD_RULES = {
    nn.Embedding: _apply_embedding,
    nn.PerNeuron: _apply_per_neuron,
    nn.Identity: lambda layer, x: x,
    nn.Mish: lambda layer, x: functional.mish(x),
    nn.Dense: lambda layer, x, w, b: functional.linear(x.T, w, b[:, 0]).T,
    nn.Scale: lambda layer, x, scale: scale * x,
    nn.Dropout: lambda layer, x: x,
    nn.PeriodicEmbedding: _apply_periodic_embedding,
    nn.PiecewiseLinearEmbedding: _apply_piecewise_linear_embedding,
    nn.ReLU: lambda layer, x: functional.relu(x),
    nn.LeakyReLU: lambda layer, x: functional.leaky_relu(x, layer.slope),
    nn.Sigmoid: lambda layer, x: torch.sigmoid(layer.steepness * x),
    nn.Tanh: lambda layer, x: layer.a * torch.tanh(layer.b * x),
    nn.SELU: lambda layer, x: functional.selu(x),
    nn.GELU: lambda layer, x: functional.gelu(x, approximate="tanh"),
}


@pytest.fixture
def compute_torch_losses():
    """A function that computes each row's loss in PyTorch."""

    def compute_losses(network, weights, x, target, family):
        x, target = torch.tensor(x), torch.tensor(target)
        for layer, parameters in zip(network.layers, network.unpack(weights), strict=True):
            x = _FORWARD_RULES[type(layer)](layer, x, *parameters)
        if isinstance(family, Gaussian):
            return functional.mse_loss(x, target, reduction="none").sum(0) / 2
        if isinstance(family, Bernoulli):
            return functional.binary_cross_entropy_with_logits(x[0], target[0], reduction="none")
        return functional.cross_entropy(x.T, target[0].long(), reduction="none")

    return compute_losses
