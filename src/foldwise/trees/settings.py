"""The hyperparameters of boosting. The estimators' docstrings describe each one."""

from dataclasses import dataclass


@dataclass(eq=False, repr=False, kw_only=True)
class TreeSettings:
    learning_rate: float = 0.05
    max_depth: int = 6
    min_leaf_weight: float = 2.0
    l2_penalty: float = 2.0
    row_fraction: float = 0.8
    column_fraction: float = 0.3
    max_bins: int = 127
    pair_inputs: int = 0
    pair_stages: int = 1
    projection_inputs: int = 0
    linear_start: float = 0.0
    max_rounds: int = 2000
