"""Neural networks: layers, activations, optimisers and schedules."""

from foldwise.compute.random import random_mask
from foldwise.nn import schedules
from foldwise.nn.activations import (
    GELU,
    SELU,
    Activation,
    Identity,
    LeakyReLU,
    Mish,
    PerNeuron,
    ReLU,
    Sigmoid,
    Tanh,
)
from foldwise.nn.gradient_check import gradcheck
from foldwise.nn.layers import Dense, Dropout, Embedding, Layer, Parameter, PeriodicEmbedding, Scale
from foldwise.nn.network import Network
from foldwise.nn.optimizers import SGD, Adam, AdamW, AveragedAdamW, Optimizer
from foldwise.nn.piecewise_linear import PiecewiseLinearEmbedding
from foldwise.nn.training import Curve, Epoch

__all__ = [
    "GELU",
    "SELU",
    "SGD",
    "Activation",
    "Adam",
    "AdamW",
    "AveragedAdamW",
    "Curve",
    "Dense",
    "Dropout",
    "Embedding",
    "Epoch",
    "Identity",
    "Layer",
    "LeakyReLU",
    "Mish",
    "Network",
    "Optimizer",
    "Parameter",
    "PerNeuron",
    "PeriodicEmbedding",
    "PiecewiseLinearEmbedding",
    "ReLU",
    "Scale",
    "Sigmoid",
    "Tanh",
    "gradcheck",
    "random_mask",
    "schedules",
]
