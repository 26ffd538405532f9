"""Cross-validate the variants of each candidate, most valuable first, until any deadline."""

from dataclasses import dataclass, field, replace
from itertools import zip_longest
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from foldwise.automl.candidates import BASELINE, Candidate
from foldwise.automl.checkpoints import CheckpointStore
from foldwise.automl.config import SelectionConfig
from foldwise.automl.cross_validation import FittedCandidate, OutOfFoldScorer
from foldwise.data.execution import Progress
from foldwise.data.folds import OutOfFoldScores
from foldwise.errors import FoldwiseError, TimeLimitError
from foldwise.metrics.instability import Instability

TIME_LIMIT_REASON = "was skipped: the time limit had passed."
_MIN_REQUIRED_SECONDS = 1.0  # for the first model, even after the deadline


class Variant(NamedTuple):
    """One setting of a candidate."""

    candidate: Candidate
    name: str
    estimator: Any
    is_selectable: bool  # if not, as with another family than the study's, it can only be a member


@dataclass
class Portfolio:
    """The variants that have been fitted, and why the other candidates have none."""

    scorer: OutOfFoldScorer
    progress: Progress
    checkpoints: CheckpointStore | None = None  # a variant among them is not fitted again
    deadline: float | None = None  # in `time.monotonic` seconds
    fits: dict[Candidate, dict[str, FittedCandidate]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def fit_variants(self, variants: list[Variant]) -> None:
        for index, variant in enumerate(variants):
            candidate = variant.candidate
            try:
                fit = self._load_fit(variant) or self._fit_variant(variants, index)
            except TimeLimitError:
                self.failures.setdefault(candidate.name, TIME_LIMIT_REASON)
            except FoldwiseError as error:
                # The baseline meets any fault in the data first, so a later one is the variant's.
                if candidate is BASELINE:
                    raise
                self.failures.setdefault(candidate.name, f"failed: {error}")
            else:
                self.fits.setdefault(candidate, {})[variant.name] = fit
        for candidate in self.fits:
            self.failures.pop(candidate.name, None)

    def list_variants(self, candidates: list[Candidate], config: SelectionConfig) -> list[Variant]:
        """Return each candidate's first variant, by priority, then each one's second, and so on."""
        data, queues = self.scorer.data, []
        for candidate in sorted(candidates, key=lambda candidate: candidate.priority):
            if reason := candidate.explain_inapplicable(data, config):
                self.failures[candidate.name] = f"was skipped: {reason}"
                continue
            estimator = candidate.create_estimator(data, config)
            queues.append(
                [
                    Variant(candidate, name, replace(estimator, **options), "family" not in options)
                    for name, options in candidate.list_variants(data, config).items()
                ]
            )
            extra_members = candidate.list_extra_members(data, config).items()
            queues[-1] += [Variant(candidate, *member, False) for member in extra_members]
        return [variant for rank in zip_longest(*queues) for variant in rank if variant]

    def add_scorers(self, fit: FittedCandidate) -> OutOfFoldScores:
        """Return the out-of-fold scores with their fold models, which a checkpoint lacks."""
        if fit.held_out.scorers:
            return fit.held_out
        estimator = replace(fit.model)
        estimator.learns_intervals = False
        held_out = self.scorer.data.fit(estimator, requires_held_out=True)
        assert held_out is not None
        return replace(fit.held_out, scorers=held_out.scorers)

    def _load_fit(self, variant: Variant) -> FittedCandidate | None:
        if not (self.checkpoints and (checkpoint := self.checkpoints.load(variant.name))):
            return None
        model, arrays = checkpoint
        self.progress(f"{variant.name}: from the interrupted fit", 1.0)
        entries = self.scorer.data.dataset.get_folds().entries
        held_out = OutOfFoldScores(*entries, arrays["scores"])
        instability = Instability(*arrays["instability"]) if "instability" in arrays else None
        return FittedCandidate(
            model, held_out, self.scorer.row_scoring, arrays["losses"], instability
        )

    def _fit_variant(self, variants: list[Variant], index: int) -> FittedCandidate:
        candidate, name, model, _ = variants[index]
        # Without one model beside the baseline there is no result, so that one is not cancelled.
        deadline, is_required = self.deadline, len(self.fits) < 2
        siblings = [variant.name for variant in variants if variant.candidate is candidate]

        def report_progress(fraction: float) -> None:
            if deadline and not is_required and fraction < 1 and monotonic() > deadline:
                raise TimeLimitError(f"The time limit passed during the fit of {name}.")
            self.progress(candidate.name, (siblings.index(name) + fraction) / len(siblings))

        report_progress(0.0)
        # An iterative learner leaves half of the remaining time to the variants after it.
        share = 0.9 if index == len(variants) - 1 else 0.5
        soft_deadline = deadline and (1 - share) * monotonic() + share * deadline
        if soft_deadline and is_required:
            soft_deadline = max(soft_deadline, monotonic() + _MIN_REQUIRED_SECONDS)
        model.learns_intervals = False  # only the selected model needs them
        fit = self.scorer.cross_validate(model, report_progress, soft_deadline)
        if self.checkpoints and candidate.cost:
            arrays = {"instability": np.array(fit.instability)} if fit.instability else {}
            self.checkpoints.save(
                name, model, scores=fit.held_out.scores, losses=fit.losses, **arrays
            )
        report_progress(1.0)
        return fit
