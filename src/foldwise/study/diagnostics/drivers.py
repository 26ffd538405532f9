"""What drives the chosen model: each column's importance, and the strongest ones' dependence."""

import math
from copy import copy
from dataclasses import replace
from functools import partial
from time import monotonic

from foldwise.automl.comparison import SelectionResult
from foldwise.compute import open_backend
from foldwise.data.features import Features
from foldwise.data.folds import Scorer
from foldwise.errors import TimeLimitError
from foldwise.inspection.importance import compute_held_out_importance
from foldwise.inspection.partial_dependence import DependenceEstimator
from foldwise.metrics.interval import Floats
from foldwise.report.results import DatasetSummary, Diagnostics
from foldwise.study.problem import Problem

MAX_DEPENDENCE_COLUMNS = 6
_MIN_IMPORTANCE_RATIO = 0.01  # of the largest


def add_drivers(
    diagnostics: Diagnostics,
    selection: SelectionResult,
    problem: Problem,
    summary: DatasetSummary,
    seed: int,
    deadline: float = math.inf,
) -> Diagnostics:
    """Add the importance and the partial dependence, as far as `deadline` allows."""
    fit, data = selection.fits[selection.selected], selection.scorer.data
    held_out, features = fit.held_out, data.dataset.features
    if not held_out.scorers:
        return diagnostics
    scorers = [partial(_score_before, deadline, score) for score in held_out.scorers]
    held_out, model = replace(held_out, scorers=scorers), copy(fit.model)
    model.predicts_once = True
    exposure = None if summary.exposure is None else problem.training[summary.exposure].values
    dependence = DependenceEstimator(
        model,
        features,
        summary.training_rows,
        problem.weights,
        exposure,
        problem.classes,
        int(not summary.positive_first),
    )
    with open_backend(1):  # which holds BLAS to one thread
        try:
            importance = compute_held_out_importance(model, features, held_out, fit.scoring, seed)
        except TimeLimitError:
            return diagnostics
        min_rise = max(_MIN_IMPORTANCE_RATIO * importance.rises[0].estimate, 0)
        pairs = list(zip(importance.columns, importance.rises, strict=True))
        names = [name for name, rise in pairs if rise.estimate > min_rise and rise.low > 0]
        names = names or [name for name, rise in pairs[:1] if rise.estimate > 0]
        curves = [
            curve
            for name in names[:MAX_DEPENDENCE_COLUMNS]
            if monotonic() < deadline
            for curve in dependence.compute(name)
        ]
    return replace(diagnostics, importance=importance, partial_dependence=curves)


def _score_before(deadline: float, score: Scorer, features: Features) -> Floats:
    if monotonic() > deadline:
        raise TimeLimitError("The time limit passed while the columns were permuted.")
    return score(features)
