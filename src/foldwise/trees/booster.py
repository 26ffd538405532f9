"""The fit of one fold. All that reads the target here sees only the fold's training rows."""

import numpy as np

from foldwise.data.column import Array
from foldwise.data.dataset import Dataset
from foldwise.trees.grower import Grower
from foldwise.trees.inputs import InputMap, Stage, append_inputs, encode_training_rows
from foldwise.trees.linear_maps import StandardizedInputs
from foldwise.trees.model import BoostedForest
from foldwise.trees.objective import Objective
from foldwise.trees.pairs import PairInputs
from foldwise.trees.settings import TreeSettings

_MIN_STD = 1e-100
_MAX_LINEAR_INPUTS = 1000  # the cost of the linear start is cubic in them
# A pilot fit ranks the inputs, and its residuals rank the pairs of the best ones.
_PILOT_SETTINGS = TreeSettings(
    learning_rate=0.4, max_depth=4, row_fraction=1, column_fraction=0.6, max_bins=32
)
_PILOT_ROUND_COUNT, _MAX_PILOT_ROWS, _MAX_OPERANDS = 12, 8192, 12
_MIN_OPERAND_VALUES = 6  # a few splits already separate fewer distinct values


class Booster:
    """Fits the inputs and the linear start on construction. `grower` then adds the trees."""

    def __init__(
        self,
        data: Dataset,
        train_rows: Array,
        validation_rows: Array,
        settings: TreeSettings,
        signs: Array,
        seed: int,
    ) -> None:
        rows, objective = Objective.fit_rows(data, train_rows)
        self._objective = objective
        self._signs, self._random = signs, np.random.default_rng(seed)
        levels, inputs = encode_training_rows(data, rows, objective, self._random)
        self._start, sums, stages = None, objective.create_zero_sums(), list[Stage]()
        for _ in range(settings.pair_stages if settings.pair_inputs else 0):
            pairs = self._select_pairs(inputs, settings.pair_inputs)
            if not (pairs and pairs.operands.size):
                break
            inputs = append_inputs(inputs, pairs.transform(inputs))
            stages.append(pairs)
        is_linear = settings.linear_start or settings.projection_inputs
        if is_linear and len(columns := self._list_free_inputs(inputs)):
            columns = np.sort(self._random.permutation(columns)[:_MAX_LINEAR_INPUTS])
            standardized = StandardizedInputs(inputs, columns, objective)
            if settings.linear_start:
                self._start, sums = standardized.fit_start(settings.linear_start)
            if settings.projection_inputs:
                stages.append(
                    standardized.draw_projections(settings.projection_inputs, self._random)
                )
                inputs = append_inputs(inputs, stages[-1].transform(inputs))
        self._input_map = InputMap(levels, tuple(stages))
        self.grower = Grower(inputs, objective, sums, settings, signs, self._random)
        validation = data.features.take(validation_rows)
        inputs = self._input_map.transform(validation.numbers.T, validation.codes.T)
        self._validation_matrix = self.grower.create_matrix(inputs)
        self._validation_sums = self._start.transform(inputs) if self._start else 0

    def compute_validation_scores(self) -> Array:
        sums = self._validation_sums + self.grower.sum_leaves(self._validation_matrix)
        return self._objective.compute_scores(sums)

    def extract_model(self, round_count: int) -> BoostedForest:
        """Return the model of the first `round_count` rounds."""
        intercept, scale = self._objective.intercept, self._objective.scale
        forest = self.grower.extract_forest(round_count)
        return BoostedForest(intercept, scale, self._input_map, self._start, forest)

    def _select_pairs(self, inputs: Array, count: int) -> PairInputs | None:
        rows = self._random.permutation(inputs.shape[1])[:_MAX_PILOT_ROWS]
        inputs, objective = inputs.take(rows, axis=1), self._objective.take(rows)
        columns = self._list_free_inputs(inputs)
        distinct_counts = 1 + np.count_nonzero(np.diff(np.sort(inputs[columns])), axis=1)
        if len(columns := columns[distinct_counts >= _MIN_OPERAND_VALUES]) < 2:
            return None
        sums = objective.create_zero_sums()
        pilot = Grower(inputs, objective, sums, _PILOT_SETTINGS, self._signs, self._random)
        pilot.add_rounds(_PILOT_ROUND_COUNT)
        ranking = np.argsort(-pilot.compute_gains()[columns], kind="stable")
        derivatives = objective.sketch_derivatives(pilot.compute_training_sums(), self._random)
        return PairInputs.select(inputs, columns[ranking[:_MAX_OPERANDS]], *derivatives, count)

    def _list_free_inputs(self, inputs: Array) -> Array:
        """Return the inputs that vary, less the monotone ones, which may act only through trees."""
        is_free = (inputs.min(axis=1) < inputs.max(axis=1)) & (inputs.std(axis=1) > _MIN_STD)
        is_free[: len(self._signs)] &= self._signs == 0
        return np.flatnonzero(is_free)
