"""Newton boosting on a matrix of inputs. This is the only module that calls XGBoost."""

from typing import Any

import msgspec
import numpy as np
import xgboost
import xgboost.data  # XGBoost would first import it in a worker thread

from foldwise.data.column import Array
from foldwise.losses.links import LogLink
from foldwise.trees.binning import assign_bins, find_edges
from foldwise.trees.forest import Forest
from foldwise.trees.objective import Objective
from foldwise.trees.settings import TreeSettings

_MAX_LOG_STEP = 2.0  # a Newton step overshoots where the loss is exponential in the score


class Grower:
    """Each round adds a tree whose leaves hold −learning_rate · Σ gradient / (Σ hessian + λ).

    `inputs` is (inputs, rows), and `initial_sums` is (outputs, rows). `signs` holds the monotone
    constraints of the first inputs. All outputs share one tree, whose leaves are vectors.
    """

    def __init__(
        self,
        inputs: Array,
        objective: Objective,
        initial_sums: Array,
        settings: TreeSettings,
        signs: Array,
        random: np.random.Generator,
    ) -> None:
        self._objective, self._initial_sums, self._settings = objective, initial_sums, settings
        self.edges = [find_edges(values, settings.max_bins, random.random()) for values in inputs]
        # With spare bins XGBoost keeps each of ours, and a reference saves its quantile sketch.
        options = {"nthread": 1, "max_bin": 2 * settings.max_bins}
        counts = np.array(list(map(len, self.edges)))
        grid = np.minimum(np.arange(counts.max() + 1)[:, None], counts)
        reference = xgboost.QuantileDMatrix(grid, **options)
        self._matrix = xgboost.QuantileDMatrix(
            assign_bins(inputs, self.edges), ref=reference, **options
        )
        parameters = self._list_parameters(np.pad(signs, (0, len(inputs) - len(signs))))
        parameters |= options | {"seed": int(random.integers(2**31))}
        self._booster, self._round_count = xgboost.Booster(parameters, [self._matrix]), 0

    def add_rounds(self, count: int) -> None:
        for _ in range(count):
            gradients, hessians = (
                values.T.astype(np.float32, order="C")
                for values in self._objective.compute_derivatives(self.compute_training_sums())
            )
            self._booster.boost(self._matrix, self._round_count, grad=gradients, hess=hessians)
            self._round_count += 1

    def create_matrix(self, inputs: Array) -> xgboost.DMatrix:
        return xgboost.DMatrix(assign_bins(inputs, self.edges), nthread=1)

    def sum_leaves(self, matrix: xgboost.DMatrix) -> Array:
        """XGBoost caches the (outputs, rows) result, so this evaluates only the new trees."""
        if not self._round_count or not matrix.num_row():
            return np.zeros((len(self._initial_sums), matrix.num_row()))
        sums = self._booster.predict(matrix, output_margin=True, validate_features=False)
        return sums.reshape(len(sums), -1).T

    def compute_training_sums(self) -> Array:
        return self._initial_sums + self.sum_leaves(self._matrix)

    def compute_gains(self) -> Array:
        """Return the (inputs,) total loss reduction of the splits on each input."""
        gains = self._booster.get_score(importance_type="total_gain")
        return np.array([gains.get(f"f{index}", 0) for index in range(len(self.edges))])

    def extract_forest(self, round_count: int) -> Forest:
        """Return the trees of the first `round_count` rounds."""
        trees = []
        if round_count:
            content = msgspec.json.decode(self._booster[:round_count].save_raw("json"))
            trees = content["learner"]["gradient_booster"]["model"]["trees"]
        return _convert_trees(trees, self.edges, len(self._initial_sums), self._settings.max_depth)

    def _list_parameters(self, signs: Array) -> dict[str, Any]:
        settings, output_count = self._settings, len(self._initial_sums)
        parameters: dict[str, Any] = {
            "base_score": 0,
            "num_target": output_count,
            "learning_rate": settings.learning_rate,
            "max_depth": settings.max_depth,
            "min_child_weight": settings.min_leaf_weight,
            "reg_lambda": settings.l2_penalty,
            "subsample": settings.row_fraction,
            "colsample_bynode": settings.column_fraction,
        }
        if output_count > 1:
            parameters["multi_strategy"] = "multi_output_tree"
        if isinstance(self._objective.family.link, LogLink):
            parameters["max_delta_step"] = _MAX_LOG_STEP
        if signs.any():
            parameters["monotone_constraints"] = tuple(signs.tolist())
        return parameters


def _convert_trees(
    trees: list[dict[str, Any]], edges: list[Array], output_count: int, depth: int
) -> Forest:
    """Convert XGBoost's JSON records, in which a right child always follows the left one."""

    def concatenate(key: str, dtype: type) -> Array:
        return np.array([value for tree in trees for value in tree[key]], dtype)

    sizes = np.array([len(tree["left_children"]) for tree in trees], int)
    roots, left = sizes.cumsum() - sizes, concatenate("left_children", int)
    is_leaf, conditions = left < 0, concatenate("split_conditions", np.float32)
    if output_count == 1:
        values = conditions[is_leaf, None]
    else:  # a leaf's right child is its index among the tree's leaves
        leaf_counts = (sizes + 1) // 2
        starts = np.repeat(leaf_counts.cumsum() - leaf_counts, leaf_counts)
        values = concatenate("leaf_weights", np.float32).reshape(-1, output_count)
        values = values[starts + concatenate("right_children", int)[is_leaf]]
    children = np.where(is_leaf, np.arange(len(left)), left + np.repeat(roots, sizes))
    features = np.where(is_leaf, 0, concatenate("split_indices", int))
    # bin ≥ b means input ≥ edge b − 1. The outer bounds hold for all rows, or for none.
    bounds = [np.r_[-np.inf, values, np.inf] for values in edges]
    starts = np.cumsum([0, *map(len, bounds)])
    indices = np.minimum(starts[features] + np.ceil(conditions.clip(0)), starts[features + 1] - 1)
    thresholds = np.where(is_leaf, np.nan, np.concatenate(bounds)[indices.astype(int)])
    return Forest(
        roots.astype(np.uint32),
        features.astype(np.uint32),
        thresholds,
        children.astype(np.uint32),
        values,
        depth,
    )
