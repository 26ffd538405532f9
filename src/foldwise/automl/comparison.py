"""Cross-validate the candidates on the same folds, combine them, and select one."""

from dataclasses import dataclass, replace

from foldwise.automl.candidates import (
    BASELINE,
    CANDIDATES,
    ENSEMBLE,
    TREES,
    Candidate,
    plan_candidates,
)
from foldwise.automl.checkpoints import CheckpointStore
from foldwise.automl.config import SelectionConfig, parse_models
from foldwise.automl.cross_validation import CrossValidationData, FittedCandidate, OutOfFoldScorer
from foldwise.automl.family_choice import FamilyChoice, choose_family
from foldwise.automl.portfolio import TIME_LIMIT_REASON, Portfolio
from foldwise.data.execution import Progress
from foldwise.errors import FitError
from foldwise.metrics.interval import Interval
from foldwise.metrics.scoring import Scoring
from foldwise.metrics.selection import has_lead, rank_candidates, select_by_other_folds
from foldwise.report.results import CandidateResult, ModelComparison

# Each further variant is one more chance of a lead over the baseline on pure noise.
VARIANT_MARGIN = 0.75
TEXT_REASON = "was skipped: every input is text, where it gains little. --preset best fits it."


@dataclass(frozen=True)
class SelectionResult:
    comparison: ModelComparison
    fits: dict[Candidate, FittedCandidate]  # the best variant of each that succeeded
    selected: Candidate
    scorer: OutOfFoldScorer
    family: FamilyChoice


def select_model(
    data: CrossValidationData,
    config: SelectionConfig,
    progress: Progress,
    checkpoints: CheckpointStore | None = None,
    deadline: float | None = None,
) -> SelectionResult:
    """`deadline`, in `time.monotonic` seconds, ends the fitting of candidates."""
    choice = FamilyChoice(data.dataset.family)
    if not data.is_classification:
        choice = choose_family(data, config.family)
    dataset = replace(data.dataset, family=choice.family)
    data = replace(data, dataset=dataset, family_options=choice.get_estimator_options(data))
    text_count = len(data.preprocessor.text_encoders)
    is_all_text = text_count and text_count == len(data.preprocessor.encoders)
    skipped_names = []
    if (
        is_all_text
        and config.preset != "best"
        and config.models == parse_models(None, config.preset)
    ):
        skipped_names = [name for name in config.models if name != "linear"]
        config = replace(config, models=("linear",))
    scorer, plan = OutOfFoldScorer.from_data(data), plan_candidates(config)
    portfolio, scoring = Portfolio(scorer, progress, checkpoints, deadline), scorer.scoring
    portfolio.failures |= dict.fromkeys(skipped_names, TEXT_REASON)
    variants = portfolio.list_variants([BASELINE, *plan.members], config)
    variants = [v for v in variants if v.is_selectable or ENSEMBLE in plan.selectable]
    if plan.has_reference:
        variants += portfolio.list_variants([TREES], config)[:1]
    portfolio.fit_variants(variants)

    variant_fits: dict[Candidate, list[FittedCandidate]] = {}
    margins = []  # each selectable fit, with the lead over the baseline that it needs
    for candidate, name, _, is_selectable in variants:
        if not (is_selectable and (fit := portfolio.fits.get(candidate, {}).get(name))):
            continue
        if candidate in plan.selectable:
            margins.append(
                (fit, candidate.selection_margin + VARIANT_MARGIN * (candidate in variant_fits))
            )
        variant_fits.setdefault(candidate, []).append(fit)
    fits = {c: _select_variant(group, scoring) for c, group in variant_fits.items()}
    trees = fits.get(TREES)
    if ENSEMBLE in plan.selectable and (ensemble := _fit_ensemble(portfolio, plan.members, config)):
        fits[ENSEMBLE] = ensemble
        margins.append((ensemble, ENSEMBLE.selection_margin))
    fits = {c: fits[c] for c in CANDIDATES if c in fits and (c is BASELINE or c in plan.selectable)}
    if len(fits) == 1 and len(plan.selectable) and portfolio.failures:
        # The baseline would pass for a selection, and replace the study's model.
        failures = portfolio.failures.items()
        raise FitError(" ".join(f"The {name} model {reason}" for name, reason in failures))

    candidates, sampling = list(fits), scoring.design.sampling
    ranking = rank_candidates([fit.losses for fit in fits.values()], sampling)
    best, simplest = candidates[ranking.best], candidates[ranking.simplest]
    selected = simplest if config.prefer == "simple" else best
    baseline_losses = fits[BASELINE].losses
    if not any(has_lead(fit.losses, baseline_losses, sampling, margin) for fit, margin in margins):
        selected = BASELINE
    fit = fits[selected] = replace(fits[selected], held_out=portfolio.add_scorers(fits[selected]))
    fit.model.add_intervals(data.dataset, fit.held_out)
    results = {c: _summarize_fit(c, other, fits[best], scoring) for c, other in fits.items()}
    # The winner's loss is optimistic, so its upper limit also allows for the selection.
    competitors = [baseline_losses, *(other.losses for other, _ in margins)]
    risk, corrected = (
        results[selected].risk,
        scoring.estimate_risk(fit.losses, competitors, fit.instability),
    )
    results[selected] = replace(
        results[selected], risk=replace(risk, high=max(risk.high, corrected.high))
    )
    comparison = ModelComparison(
        loss=scoring.metric.name,
        folds=len(dataset.get_folds()),
        candidates=list(results.values()),
        not_fitted=portfolio.failures,
        chosen=selected.name,
        best=best.name,
        reference=_summarize_fit(TREES, trees, fit, scoring) if trees else None,
        simplest=simplest.name,
        ensemble_weights=fits[ENSEMBLE].model.weights_ if ENSEMBLE in fits else {},
    )
    return SelectionResult(comparison, fits, selected, scorer, choice)


def _select_variant(fits: list[FittedCandidate], scoring: Scoring) -> FittedCandidate:
    best = min(fits, key=lambda fit: scoring.compute_mean(fit.losses))
    return replace(best, losses=select_by_other_folds([fit.losses for fit in fits], scoring.design))


def _fit_ensemble(
    portfolio: Portfolio, candidates: list[Candidate], config: SelectionConfig
) -> FittedCandidate | None:
    fits = {
        name: fit
        for candidate in candidates
        for name, fit in portfolio.fits.get(candidate, {}).items()
    }
    if len(fits) < 2 and (not fits or config.models != (ENSEMBLE.name,)):
        is_late = TIME_LIMIT_REASON in portfolio.failures.values()
        reason = TIME_LIMIT_REASON if is_late else "was skipped: it needs two models to combine."
        portfolio.failures[ENSEMBLE.name] = reason
        return None
    portfolio.progress(ENSEMBLE.name, 0.0)
    data, member_fits = portfolio.scorer.data, list(fits.values())
    model = ENSEMBLE.create_estimator(data, config)
    model.learns_intervals = False
    held_out = model.fit_from_members(
        data.preprocessor,
        data.target_values,
        data.dataset,
        {name: fit.model for name, fit in fits.items()},
        [fit.held_out for fit in member_fits],
        lambda index: portfolio.add_scorers(member_fits[index]),
    )
    fit = portfolio.scorer.compute_losses(model, held_out)
    portfolio.progress(ENSEMBLE.name, 1.0)
    return fit


def _summarize_fit(
    candidate: Candidate, fit: FittedCandidate, other: FittedCandidate, scoring: Scoring
) -> CandidateResult:
    risk = scoring.estimate_risk(fit.losses, instability=fit.instability)
    return CandidateResult(
        candidate.name,
        candidate.describe(fit.model),
        Interval(risk.estimate, risk.low, risk.high, risk.method),
        scoring.estimate_difference(
            fit.losses, other.losses, instabilities=(fit.instability, other.instability)
        ),
    )
