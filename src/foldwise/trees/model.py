"""A fitted model: the average of boosted forests, each with inputs of its own."""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from foldwise.data.column import Array
from foldwise.data.features import Features
from foldwise.parallel.threads import ThreadPool
from foldwise.trees.forest import Forest
from foldwise.trees.inputs import InputMap
from foldwise.trees.linear_maps import LinearMap

_CHUNK_SIZE = 1024  # rows
_COLD_START_THRESHOLD = 50_000_000  # node visits that amortise loading the kernel in one call


@dataclass(frozen=True, eq=False)
class BoostedForest:
    """score = intercept + scale · (start(inputs) + forest(inputs))."""

    intercept: Array  # (outputs,)
    scale: Array  # (outputs,)
    inputs: InputMap
    start: LinearMap | None
    forest: Forest

    def is_valid(self, number_count: int, level_counts: list[int], output_count: int) -> bool:
        """Return whether the arrays fit each other and these features."""
        codes = np.array([[-1, count - 1] for count in level_counts], np.int32).reshape(-1, 2)
        numbers = np.zeros((number_count, 2))
        try:  # NumPy checks the indices of all but the forest
            input_count = len(self.inputs.transform(numbers, codes))
            return self.forest.is_valid(input_count, output_count) and (
                self.compute_block_scores(numbers, codes, False).shape == (output_count, 2)
            )
        except (IndexError, TypeError, ValueError):
            return False

    def compute_block_scores(self, numbers: Array, codes: Array, is_compiled: bool) -> Array:
        inputs = self.inputs.transform(numbers, codes)
        sums = self.forest.sum_leaves(inputs, is_compiled=is_compiled)
        if self.start:
            sums = sums + self.start.transform(inputs)
        return self.intercept[:, None] + self.scale[:, None] * sums


@dataclass(frozen=True, eq=False)
class TreeModel:
    """The mean of the members' scores.

    With the log link it is the logarithm of the mean of e^score: a geometric mean of predictions
    would understate their total.
    """

    members: tuple[BoostedForest, ...]
    has_log_link: bool

    def compute_block_scores(
        self, numbers: Array, codes: Array, is_compiled: bool = False
    ) -> Array:
        """Map (features, rows) numbers and codes to (outputs, rows) scores. This is traceable."""
        scores = [m.compute_block_scores(numbers, codes, is_compiled) for m in self.members]
        if self.has_log_link:
            return reduce(np.logaddexp, scores) - math.log(len(scores))
        return reduce(np.add, scores) / len(scores)

    def compute_scores(
        self, features: Features, n_jobs: int | None = 1, *, is_only_call: bool = False
    ) -> Array:
        """Return (outputs, rows) by the faster method. Later calls would amortise the kernel."""
        visit_count = sum(len(m.forest.roots) * m.forest.depth for m in self.members)
        is_compiled = not is_only_call or features.row_count * visit_count > _COLD_START_THRESHOLD

        def score_chunk(start: int) -> Array:
            rows = slice(start, start + _CHUNK_SIZE)
            numbers, codes = features.numbers[rows].T, features.codes[rows].T
            return self.compute_block_scores(numbers, codes, is_compiled)

        first = score_chunk(0)  # on this thread, as it may import Numba
        if features.row_count <= _CHUNK_SIZE:
            return first
        with ThreadPool(n_jobs if is_compiled else 1) as pool:
            starts = range(_CHUNK_SIZE, features.row_count, _CHUNK_SIZE)
            return np.hstack([first, *pool.map(score_chunk, starts)])
