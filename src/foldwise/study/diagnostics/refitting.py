"""The diagnostics that need more fits than model selection made."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from foldwise.automl.candidates import EXPENSIVE_COST
from foldwise.automl.comparison import SelectionResult
from foldwise.automl.config import SelectionConfig
from foldwise.data.execution import Progress
from foldwise.errors import FoldwiseError
from foldwise.formatting import warn
from foldwise.inspection.functions import (
    bias_variance,
    learning_curve,
    risk_curve,
)
from foldwise.model_selection.predictors import suppress_warnings
from foldwise.report.results import Diagnostics
from foldwise.study.formulas import add_removed_columns
from foldwise.study.problem import Problem

EXPENSIVE_VALIDATION_FRACTION = 0.2  # one split in place of K folds
RESAMPLE_COUNT = 10


def extend_diagnostics(
    diagnostics: Diagnostics,
    selection: SelectionResult,
    problem: Problem,
    config: SelectionConfig,
    progress: Progress,
) -> Diagnostics:
    """Add the risk curves, learning curve, bias and variance, of the training rows."""
    selected = selection.selected
    models = {candidate: fit.model for candidate, fit in selection.fits.items()}
    X, y = problem.inputs.drop(problem.preprocessor.dropped_columns), problem.target
    if problem.formula is not None:
        X = add_removed_columns(problem.formula, X)
    options: dict[str, Any] = {"sample_weight": problem.weights, "groups": problem.groups}
    options |= {"time": problem.time, "random_state": config.seed}
    options |= {
        role: problem.training[n].values for role, n in problem.roles.offset_columns.items()
    }
    steps: dict[str, Callable[..., Any]] = {}
    for candidate, model in models.items():
        if plan := candidate.plan_risk_curve(model):
            estimator, name, values = plan
            steps[name] = partial(risk_curve, estimator, X, y, name, values, cv=config.cv)
    curve_names, clone = list(steps), selected.clone_for_refit(models[selected])
    cv = EXPENSIVE_VALIDATION_FRACTION if selected.cost >= EXPENSIVE_COST else config.cv
    steps["learning"] = partial(learning_curve, models[selected], X, y, cv=cv)
    steps["bias_variance"] = partial(bias_variance, clone, X, y, resamples=RESAMPLE_COUNT)

    results = {}
    for index, (name, step) in enumerate(steps.items()):
        progress("diagnostics", index / len(steps))
        try:
            with suppress_warnings():
                results[name] = step(**options)
        except FoldwiseError as error:
            warn(f"The {name} diagnostic is left out, as a fit on a subset failed. {error}")
    progress("diagnostics", 1)

    curves = {curve.setting: curve for curve in diagnostics.curves}
    curves |= {name: results.pop(name) for name in curve_names if name in results}
    return replace(diagnostics, curves=list(curves.values()), **results)
