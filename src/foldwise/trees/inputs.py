"""The numeric inputs of one forest, computed from encoded features."""

from dataclasses import dataclass

import numpy as np

from foldwise.data.column import Array
from foldwise.data.dataset import Dataset
from foldwise.trees.levels import LevelTables
from foldwise.trees.linear_maps import LinearMap
from foldwise.trees.objective import Objective
from foldwise.trees.pairs import PairInputs

_INNER_FOLD_COUNT = 10
_MAX_INPUT = 1e150  # so that products and variances are finite

type Stage = PairInputs | LinearMap


@dataclass(frozen=True, eq=False)
class InputMap:
    """The inputs are the numbers, the encoded levels, and each stage's functions of those."""

    levels: LevelTables
    stages: tuple[Stage, ...]

    def transform(self, numbers: Array, codes: Array) -> Array:
        """Map (features, rows) numbers and codes to (inputs, rows). This is traceable."""
        inputs = join_inputs(
            numbers, [self.levels.transform(codes)] if self.levels.columns.size else []
        )
        for stage in self.stages:
            inputs = append_inputs(inputs, stage.transform(inputs))
        return inputs


def encode_training_rows(
    data: Dataset, rows: Array, objective: Objective, random: np.random.Generator
) -> tuple[LevelTables, Array]:
    """Return the tables, and the (inputs, rows) numbers and encodings of the training rows."""
    features = data.features.take(rows)
    # The rows of a group would reveal each other's targets, so they share an inner fold.
    groups = np.unique(rows if data.groups is None else data.groups[rows], return_inverse=True)
    inner_folds = random.permutation(len(groups[0]))[groups[1]] % _INNER_FOLD_COUNT
    derivatives = objective.sketch_derivatives(objective.create_zero_sums(), random)
    levels, encodings = LevelTables.fit(features, *derivatives, inner_folds)
    return levels, join_inputs(features.numbers.T, [values[None] for values in encodings])


def join_inputs(numbers: Array, encodings: list[Array]) -> Array:
    inputs = np.concatenate([_clip_inputs(numbers.astype(np.float64)), *encodings])
    return inputs if len(inputs) else np.zeros((1, inputs.shape[1]))  # XGBoost requires a column


def append_inputs(inputs: Array, values: Array) -> Array:
    return np.concatenate([inputs, _clip_inputs(values)])


def _clip_inputs(values: Array) -> Array:
    return np.minimum(np.maximum(values, -_MAX_INPUT), _MAX_INPUT)
