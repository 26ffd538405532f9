"""Time networks of random shapes against JAX: python -m benchmarks.network_random SEED."""

import argparse
from collections.abc import Iterator
from itertools import pairwise
from math import exp, log
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from benchmarks.networks import compare_five_folds, compare_single_fit
from benchmarks.timing import Comparison

MIN_SPEEDUP = 1.3
MEAN_TARGETS = {"one network": 2.5, "five folds": 3}
MAX_ROWS = 40_000
TIME_BUDGET = 0.7  # seconds of repeats per comparison


class Case(NamedTuple):
    sizes: tuple[int, ...]
    batch_size: int
    row_count: int
    epoch_count: int


def draw_case(random: np.random.Generator) -> Case:
    """Sizes are log-uniform. So is the run's length, from about 30 to 400 ms of JAX's time."""

    def draw_integer(low, high):
        return round(exp(random.uniform(log(low), log(high))))

    hidden = [draw_integer(4, 512) for _ in range(random.integers(1, 5))]
    sizes, batch_size = (draw_integer(4, 800), *hidden, draw_integer(2, 10)), draw_integer(1, 512)
    weight_count = sum(a * b for a, b in pairwise(sizes))
    step_microseconds = 10 + batch_size / 4 + weight_count * (batch_size + 10) / 10_000
    step_count, epoch_count = draw_integer(30_000, 400_000) / step_microseconds, draw_integer(3, 60)
    # A multiple of four batches, so that five folds have equal sizes.
    part_count = np.clip(step_count / epoch_count / 4, 50 / batch_size, MAX_ROWS / batch_size / 4)
    batch_count = 4 * max(1, round(part_count))
    return Case(
        sizes, batch_size, batch_count * batch_size, max(3, round(step_count / batch_count))
    )


def iter_comparisons(seed: int = 0, shape_count: int = 20) -> Iterator[Comparison | str]:
    """Five folds train for half the epochs, which keeps the suite under three minutes."""
    random, speedups = np.random.default_rng(seed), []
    for _ in range(shape_count):
        case = draw_case(random)
        pair = (
            compare_single_fit(*case, MIN_SPEEDUP, TIME_BUDGET),
            compare_five_folds(*case[:3], -(-case.epoch_count // 2), MIN_SPEEDUP, TIME_BUDGET),
        )
        speedups.append([comparison.speedup for comparison in pair])
        yield from pair
    for (name, target), values in zip(MEAN_TARGETS.items(), np.transpose(speedups), strict=True):
        yield (
            f"{name}, seed {seed}: geometric mean {geometric_mean(values):.2f}x (target "
            f"{target}x), minimum {min(values):.2f}x (target {MIN_SPEEDUP}x)"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("--shapes", type=int, default=20, help="the number of shapes")
    arguments = parser.parse_args()
    for line in iter_comparisons(arguments.seed, arguments.shapes):
        print(line, flush=True)
