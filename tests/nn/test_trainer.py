import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from foldwise import nn
from foldwise.compute import open_backend
from foldwise.compute.cpu.backend import program_cache
from foldwise.data.features import Features
from foldwise.losses import Categorical
from foldwise.nn.config import TrainingConfig
from foldwise.nn.inputs import InputScaling
from foldwise.nn.optimizers import OPTIMIZERS
from foldwise.nn.presets import TunedPreset
from foldwise.nn.train_step import TrainStep, share_train_step
from foldwise.nn.trainer import BatchedTrainer, TrainingState
from foldwise.nn.training_data import TargetScaler, TrainingData

NETWORK, FAMILY = nn.Network(4, [nn.Dense(6), nn.Tanh(), nn.Dense(3)]), Categorical(3)
TRAIN, VALID = [np.arange(30), np.arange(15, 40)], [np.arange(30, 40), np.arange(15)]
TORCH_OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "momentum": lambda groups, rate: torch.optim.SGD(groups, rate, momentum=0.9),
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "averaged_adamw": torch.optim.AdamW,
}


def make_data(row_count, train_rows, valid_rows=(), dtype=np.float64):
    random = np.random.default_rng(1)
    target = random.integers(3, size=(1, row_count)).astype(float)
    inputs = random.normal(size=(row_count, 4)).astype(dtype)
    inputs[:, 3] = random.integers(-1, 2, size=row_count)
    return TrainingData(inputs, target, np.ones(row_count), train_rows, valid_rows)


def make_trainer(backend, network, configs, data):
    fold_count, random = len(data.train_rows), np.random.default_rng(0)
    weights = np.array([network.initial_weights(random) for _ in range(fold_count)])
    start = TrainingState(weights, (), TargetScaler.create_identity(fold_count, 3), seed=0)
    train_step = TrainStep(network, FAMILY, configs[0].optimizer, configs[0].weight_decay > 0)
    return BatchedTrainer(
        backend, train_step, configs, data, start, backend.upload_array(data.inputs)
    )


def check_against_pytorch(backend, compute_torch_losses, name, batch_size, **settings):
    config = replace(TrainingConfig(OPTIMIZERS[name], 0.05, batch_size, epochs=2), **settings)
    data = make_data(7, [np.arange(7)])
    trainer = make_trainer(backend, NETWORK, [config], data)
    layers = NETWORK.unpack(backend.download_array(trainer.weights)[0])
    tensors = [torch.tensor(array, requires_grad=True) for layer in layers for array in layer]
    decays = [(tensors[::2], config.weight_decay), (tensors[1::2], 0)]
    optimizer = TORCH_OPTIMIZERS[name]([{"params": p, "weight_decay": d} for p, d in decays], 0.05)
    rate = config.learning_rate if callable(config.learning_rate) else lambda step: 0.05
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step_index: rate(step_index + 1) / 0.05
    )
    iterates = []
    for _ in range(config.epochs):
        trainer.train_epoch()
        order = backend.download_array(trainer.order)[0, :7]
        assert (sorted(order) if config.shuffle else list(order)) == list(range(7))
        for rows in np.split(order, range(batch_size, 7, batch_size)):
            optimizer.zero_grad()
            weights = torch.cat([tensor.flatten() for tensor in tensors])
            losses = compute_torch_losses(
                NETWORK, weights, data.inputs[rows].T, data.target[:, rows], FAMILY
            )
            (losses.sum() if config.sums_gradient else losses.mean()).backward()
            optimizer.step()
            schedule.step()
            iterates.append(torch.cat([tensor.flatten() for tensor in tensors]).detach())
    expected = iterates[-1]
    if name == "averaged_adamw":  # at power 4, iterate t has the weight t(t + 1)(t + 2)(t + 3)
        shares = [math.perm(t + 3, 4) for t in range(1, len(iterates) + 1)]
        expected = np.average(iterates, axis=0, weights=shares)
    np.testing.assert_allclose(backend.download_array(trainer.weights)[0], expected, rtol=1e-9)


@pytest.mark.parametrize(("name", "batch_size"), [("sgd", 1), ("momentum", 100), ("adam", 3)])
def test_trajectory_matches_pytorch(backend, compute_torch_losses, name, batch_size):
    """Online, full-batch and minibatch descent, the last with a short final batch."""
    check_against_pytorch(backend, compute_torch_losses, name, batch_size)


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize(
    "settings",
    [
        {"weight_decay": 0.3},
        {"sums_gradient": True, "shuffle": False, "learning_rate": lambda t: 0.1 / t},
    ],
)
def test_every_optimizer_and_setting_matches_pytorch(compute_torch_losses, name, settings):
    with open_backend() as backend:
        check_against_pytorch(backend, compute_torch_losses, name, 3, **settings)


def train_one_epoch(backend, data, rates=(1e-3,)):
    preset = TunedPreset(hidden=(16,), epochs=2, batch_size=16)
    scaling = InputScaling(
        np.arange(3), np.zeros(3), np.ones(3), False, [np.array([0.4, 0.6])], 3, [0]
    )
    numbers = np.linspace(-2, 2, 120).reshape(40, 3)
    features = Features(numbers, np.zeros((40, 1), np.int32), scaling.frequencies)
    network = nn.Network(4, preset.build_layers(scaling, 40, 3, features))
    configs = [replace(preset.build_config(40), learning_rate=rate) for rate in rates]
    trainer = make_trainer(backend, network, configs, data)
    trainer.train_epoch()
    return network, backend.download_array(trainer.weights), trainer.evaluator.compute_losses()


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-3)])
@pytest.mark.parametrize(
    "backend",
    ["cpu", *(pytest.param(b, marks=pytest.mark.slow) for b in ("cuda-persistent", "cuda-graph"))],
    indirect=True,
)
def test_the_tuned_preset_takes_the_same_steps_on_every_back_end(backend, dtype, tolerance):
    """Shuffles and dropout masks do not depend on batching, and losses pool the folds."""
    data = make_data(40, TRAIN, VALID, dtype)
    network, weights, losses = train_one_epoch(backend, data, rates=(1e-3, 2e-3))
    with open_backend(n_jobs=1) as cpu:
        expected = train_one_epoch(cpu, data, rates=(2e-3,))[1]
    assert np.linalg.norm(weights[2:] - expected) <= tolerance * np.linalg.norm(expected)
    for loss, fold_rows in zip(losses[:, 1], (TRAIN, VALID), strict=True):
        row_losses = [
            FAMILY.compute_loss(
                network.scores(fold_weights, data.inputs[rows].T), data.target[:, rows]
            )
            for fold_weights, rows in zip(weights[2:], fold_rows, strict=True)
        ]
        assert loss == pytest.approx(np.hstack(row_losses).mean(), rel=tolerance)


def test_a_replica_is_independent_of_rows_outside_its_training_fold():
    data, changed = make_data(40, TRAIN, VALID), make_data(40, TRAIN, VALID)
    changed.inputs[:15], changed.target[..., :15] = 1, 0
    with open_backend() as backend:
        before, after = (train_one_epoch(backend, d)[1] for d in (data, changed))
    np.testing.assert_array_equal(before[1], after[1])
    assert (before[0] != after[0]).any()


@pytest.mark.parametrize("batch_size", [203, 5])
def test_a_team_of_threads_matches_numpy_for_any_n_jobs(batch_size):
    """The threads split a large batch, and each instruction of a small one."""
    network = nn.Network(4, [nn.Dense(70), nn.Tanh(), nn.Dense(30), nn.Tanh(), nn.Dense(3)])
    config = TrainingConfig(OPTIMIZERS["momentum"], 0.05, batch_size, epochs=1)

    def train_weights(n_jobs, **options):
        with open_backend(n_jobs, **options) as backend:
            trainer = make_trainer(backend, network, [config], make_data(700, [np.arange(700)]))
            trainer.train_epoch()
        return trainer.weights, program_cache.get(trainer._train_step)

    (serial, _), (threaded, programs) = (train_weights(n_jobs, team_size=3) for n_jobs in (1, 3))
    np.testing.assert_array_equal(threaded, serial)
    np.testing.assert_allclose(threaded, train_weights(1, eager=True)[0], atol=1e-12)
    (program,) = programs.values()
    assert (len(program.kernel_kinds) == 2) == (batch_size == 203)  # gradients, then the update


def test_only_equal_small_steps_of_built_in_layers_are_shared():
    class CustomTanh(nn.Tanh):
        pass

    def share_step(layer, batch_size=32):
        network = nn.Network(4, [nn.Dense(6), layer, nn.Dense(3)])
        return share_train_step(TrainStep(network, FAMILY, nn.Adam(), False), batch_size)

    assert share_step(nn.Tanh()) is share_step(nn.Tanh())
    assert share_step(nn.Tanh()) is not share_step(nn.Tanh(a=2))
    assert share_step(nn.Tanh()) is not share_step(nn.Tanh(), batch_size=10**6)
    first, second = (nn.Embedding(np.full((1, 2), 0.5)) for _ in range(2))
    assert share_step(first) is share_step(second)
    assert share_step(CustomTanh()) is not share_step(CustomTanh())


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_large_table_is_standardised_in_compiled_blocks(order):
    numbers = np.random.default_rng(0).normal(1e4, 3, (9001, 101)).astype(np.float32, order)
    features, exact = Features.from_numbers(numbers), numbers.astype(float)
    inputs = InputScaling.fit_standard(features).transform(features, np.float32)
    np.testing.assert_allclose(inputs, (exact - exact.mean(axis=0)) / exact.std(axis=0), atol=1e-6)
