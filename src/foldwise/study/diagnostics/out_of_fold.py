"""The diagnostics that model selection's own fits give, at no cost in further fits."""

from copy import copy
from dataclasses import replace

import numpy as np

from foldwise.automl.candidates import BASELINE
from foldwise.automl.comparison import SelectionResult
from foldwise.inspection.diagnostics import Calibration, Confusion, Residuals, Roc
from foldwise.model_selection.predictors import convert_scores
from foldwise.report.results import DatasetSummary, Diagnostics
from foldwise.study.diagnostics.performance import measure_performance
from foldwise.study.problem import Problem


def compute_diagnostics(
    selection: SelectionResult, problem: Problem, summary: DatasetSummary
) -> Diagnostics:
    fit, classes = selection.fits[selection.selected], summary.classes
    scores, target, metric = fit.held_out.scores, fit.scoring.target, fit.scoring.metric
    curves = (c.get_risk_curve(other.model, metric) for c, other in selection.fits.items())
    weights, exposure = fit.scoring.design.sampling.normalized_weights, None
    if summary.exposure is not None:
        exposure = problem.training[summary.exposure].values[fit.held_out.row_indices]
    baseline_scores = selection.fits[BASELINE].held_out.scores
    diagnostics = Diagnostics(
        curves=list(filter(None, curves)),
        training_risk=_compute_training_risk(selection),
        performance=measure_performance(
            fit.model, summary, scores, baseline_scores, target.ravel(), weights, exposure
        ),
    )
    if not classes:
        (means,) = fit.model.compute_means(scores)
        return replace(diagnostics, residuals=Residuals.from_predictions(means, target[:, 0]))
    predicted, probabilities = (
        fit.model.compute_class_indices(scores),
        np.exp(fit.model.compute_log_probabilities(scores)),
    )
    if summary.positive_first:
        scores, probabilities = -scores, probabilities[:, ::-1]
        predicted, target = 1 - predicted, 1 - target
    # The baseline's scores differ only from fold to fold, which ranks nothing.
    has_roc = len(classes) == 2 and np.ptp(target) and selection.selected is not BASELINE
    return replace(
        diagnostics,
        confusion=Confusion.from_predictions(predicted, target, classes),
        roc=Roc.from_scores(scores[0], target, weights) if has_roc else None,
        calibration=Calibration.from_class_probabilities(probabilities, target, weights),
    )


def _compute_training_risk(selection: SelectionResult) -> float:
    fit = selection.fits[selection.selected]
    model, scoring = copy(fit.model), fit.scoring
    model.predicts_once = True
    if (risk := selection.selected.get_training_risk(model, scoring.metric)) is not None:
        return risk
    scores = model.compute_scores(selection.scorer.data.dataset.features)[
        :, fit.held_out.row_indices
    ]
    losses = scoring.compute_losses(convert_scores(model, scores, scoring.metric.prediction_type))
    return scoring.metric.transform_loss(scoring.compute_mean(losses))
