"""Numeric inputs for categories: indicators of few levels, and target encodings."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.data.column import Array
from foldwise.data.features import Features

_MAX_ONE_HOT_LEVELS = 8
_PRIOR_WEIGHT = 10.0  # rows, which shrink a level's encoding to 0


@dataclass(frozen=True, eq=False)
class LevelTables:
    """Input i is values[starts[i] + code of feature columns[i]]. The code −1 gets the average."""

    columns: Array  # (inputs,)
    starts: Array  # (inputs,)
    values: Array  # (entries,)

    @classmethod
    def fit(
        cls, features: Features, gradients: Array, hessians: Array, inner_folds: Array
    ) -> tuple[Self, list[Array]]:
        """Return the tables, and each (rows,) training input, which differs from `transform`."""
        columns, tables, inputs = [], [], []
        for column, frequencies in enumerate(features.frequencies):
            level_count, indices = len(frequencies), features.codes[:, column] + 1
            encodings = []
            if level_count <= _MAX_ONE_HOT_LEVELS:
                indicators = np.c_[frequencies, np.eye(level_count)][level_count == 2 :]
                encodings += [(table, table[indices]) for table in indicators]
            if level_count > 2:
                encodings += [
                    _encode_target(indices, level_count + 1, gradient, hessians, inner_folds)
                    for gradient in gradients
                ]
            for table, values in encodings:
                columns.append(column)
                tables.append(table)
                inputs.append(values)
        starts = np.cumsum([1, *map(len, tables)])[:-1]
        return cls(np.array(columns, np.int64), starts, np.concatenate([[], *tables])), inputs

    def transform(self, codes: Array) -> Array:
        """Map (features, rows) codes to (inputs, rows). This is traceable."""
        indices = np.take(codes, self.columns, axis=0) + self.starts[:, None]
        return np.take(np.asarray(self.values, like=codes), indices, axis=0)


def _encode_target(
    indices: Array, size: int, gradients: Array, hessians: Array, inner_folds: Array
) -> tuple[Array, Array]:
    """Return each level's shrunken Newton step, and each row's from the other inner folds.

    For least squares, the step is the level's mean residual.
    """
    bins, fold_count = inner_folds * size + indices, inner_folds.max() + 1
    gradient, hessian = (
        np.bincount(bins, values, fold_count * size).reshape(fold_count, size)
        for values in (gradients, hessians)
    )
    total_gradient, total_hessian = gradient.sum(axis=0), hessian.sum(axis=0) + _PRIOR_WEIGHT
    out_of_fold = -(total_gradient - gradient) / (total_hessian - hessian)
    return -total_gradient / total_hessian, out_of_fold.ravel()[bins]
