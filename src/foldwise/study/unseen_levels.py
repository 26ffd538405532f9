"""How often new rows bring a new level. With groups or time, far more often than counts suggest."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.data.folds import Folds
from foldwise.study.problem import Problem


def measure_unseen_rates(problem: Problem, folds: Folds) -> dict[str, float]:
    """By column, the largest fraction of a fold's validation rows with a level new to that fold."""
    rates = {encoder.name: 0.0 for encoder in problem.preprocessor.category_encoders}
    for fold in range(len(folds)):
        train, valid = folds.get_train_indices(fold), folds.get_validation_indices(fold)
        for name, rate in rates.items():
            codes = problem.inputs[name].values
            is_unseen = ~np.isin(codes[valid], codes[train]) & (codes[valid] >= 0)
            rates[name] = max(rate, float(is_unseen.mean()))
    return rates


def increase_unseen_rates(model: Any, rates: Mapping[str, float]) -> None:
    """So that such rows are predicted with a warning, and not refused as renamed."""
    categories = tuple(
        replace(
            encoder, unseen_category_rate=max(encoder.unseen_category_rate, rates[encoder.name])
        )
        for encoder in model.encoding_.category_encoders
    )
    model.encoding_ = replace(model.encoding_, category_encoders=categories)
