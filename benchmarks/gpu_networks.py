"""Time per Adam step of batched networks on one GPU, compared with JAX and PyTorch, in TF32."""

import os
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import torch

from benchmarks.networks import format_case, init_jax_state, make_data, run_jax_epoch
from benchmarks.timing import Comparison, time_best
from foldwise import nn
from foldwise.compute import open_backend
from foldwise.losses import Bernoulli, Categorical
from foldwise.nn.presets import PlainPreset
from foldwise.nn.train_step import TrainStep
from foldwise.nn.trainer import BatchedTrainer, TrainingState
from foldwise.nn.training_data import TargetScaler, TrainingData

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the three libraries share the GPU
torch.backends.cuda.matmul.allow_tf32 = True

# Layer sizes, batch size, network count, target speedup.
CASES = [
    ((20, 32, 16, 2), 32, 5, 2),
    ((20, 32, 16, 2), 32, 130, 2),
    ((54, 100, 7), 200, 5, 2),
    ((54, 100, 7), 200, 130, 2),
    ((54, 256, 256, 256, 7), 256, 130, 1.3),
]
STEP_COUNT, EPOCH_COUNT = 400, 3


def measure_step_time(run_epoch, synchronize):
    """`run_epoch` shuffles the rows and runs all steps. `synchronize` waits for the GPU."""

    def run_epochs():
        for _ in range(EPOCH_COUNT):
            run_epoch()
        synchronize()

    return time_best(run_epochs, time_budget=5) / (EPOCH_COUNT * STEP_COUNT)


def make_trainer(backend, network, family, config, network_count, x, y):
    """Each network has independent initial weights and shuffles."""
    random, rows = np.random.default_rng(0), np.arange(len(y))
    weights = np.array([network.initial_weights(random) for _ in range(network_count)])
    start = TrainingState(
        weights, (), TargetScaler.create_identity(network_count, family.output_count), seed=0
    )
    train_step = TrainStep(network, family, config.optimizer, config.weight_decay > 0)
    data = TrainingData(x, y[None], np.ones(len(y)), [rows] * network_count)
    return BatchedTrainer(backend, train_step, [config], data, start, backend.upload_array(x))


def time_foldwise(sizes, batch_size, network_count, x, y):
    family = Bernoulli() if sizes[-1] == 2 else Categorical(sizes[-1])
    preset = PlainPreset(hidden=sizes[1:-1], batch_size=batch_size)
    network = nn.Network(sizes[0], preset.build_layers(None, len(y), family.output_count))
    with open_backend(device="cuda") as backend:
        trainer = make_trainer(
            backend, network, family, preset.build_config(len(y)), network_count, x, y
        )
        return measure_step_time(trainer.train_epoch, torch.cuda.synchronize)


def time_jax(sizes, batch_size, network_count, x, y, unroll):
    def run_shuffled_epoch(state, key, x, y):
        key, subkey = jax.random.split(key)
        batches = jnp.argsort(jax.random.bits(subkey, (len(y),))).reshape(-1, batch_size)
        return run_jax_epoch(state, batches, x, y, unroll), key

    run_vmapped_epoch = jax.jit(jax.vmap(run_shuffled_epoch, (0, 0, None, None)), donate_argnums=0)
    start = jax.tree.map(lambda array: jnp.stack([array] * network_count), init_jax_state(sizes))
    carry, arrays = (
        [start, jax.random.split(jax.random.key(0), network_count)],
        (jnp.array(x), jnp.array(y)),
    )

    def run_epoch():
        carry[:] = run_vmapped_epoch(*carry, *arrays)

    return measure_step_time(run_epoch, partial(jax.block_until_ready, carry))


def time_pytorch(sizes, batch_size, network_count, x, y):
    x, y = torch.tensor(x).cuda(), torch.tensor(y).cuda()
    sizes = (*sizes[:-1], 1 if sizes[-1] == 2 else sizes[-1])
    layers = [
        (
            torch.randn(network_count, a, b).cuda() * (2 / a) ** 0.5,
            torch.zeros(network_count, 1, b).cuda(),
        )
        for a, b in pairwise(sizes)
    ]
    weights = [array.requires_grad_() for layer in layers for array in layer]
    adam = torch.optim.Adam(weights, fused=True, capturable=True)
    rows = torch.zeros((network_count, batch_size), dtype=torch.long, device="cuda")

    def run_step():
        adam.zero_grad()
        scores = x[rows]
        for depth, (w, b) in enumerate(layers):
            scores = torch.baddbmm(b, scores.relu() if depth else scores, w)
        if sizes[-1] == 1:
            loss = torch.nn.functional.binary_cross_entropy_with_logits(
                scores[..., 0], y[rows].float(), reduction="none"
            )
        else:
            loss = torch.nn.functional.cross_entropy(
                scores.flatten(0, 1), y[rows].flatten(), reduction="none"
            )
        (loss.sum() / batch_size).backward()
        adam.step()

    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        run_step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        run_step()

    def run_epoch():
        for indices in (
            torch.rand(network_count, len(y), device="cuda").argsort().split(batch_size, dim=1)
        ):
            rows.copy_(indices)
            graph.replay()

    return measure_step_time(run_epoch, torch.cuda.synchronize)


def iter_comparisons() -> Iterator[Comparison]:
    for sizes, batch_size, network_count, target in CASES:
        case = sizes, batch_size, network_count, *make_data(sizes, STEP_COUNT * batch_size)
        peers = {
            "JAX": min(time_jax(*case, unroll) for unroll in (1, 8)),
            "PyTorch": time_pytorch(*case),
        }
        name = f"{network_count} networks of {format_case(sizes, batch_size)}, per step"
        yield Comparison(name, time_foldwise(*case), peers, target)
