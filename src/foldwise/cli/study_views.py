"""A study's results as the JSON that the commands print."""

from pathlib import Path
from typing import Any

from foldwise.report.results import StudyResult
from foldwise.report.wording import describe_selection, list_caveats
from foldwise.study.storage.bindings import encode_interval


def build_fit_json(fit: StudyResult, directory: Path) -> dict[str, Any]:
    comparison, summary, reference = fit.ladder, fit.reading, fit.ladder.reference
    return {
        "chosen": comparison.chosen,
        "simplest": comparison.simplest,
        "ensemble_weights": comparison.ensemble_weights,
        "models": [
            {"name": candidate.name, **encode_interval(candidate.risk)}
            for candidate in comparison.candidates
        ],
        "reference": reference and {"name": reference.name, **encode_interval(reference.risk)},
        "not_fitted": comparison.not_fitted,
        "loss": comparison.loss,
        "reason": describe_selection(comparison),
        "findings": fit.findings + list_caveats(comparison),
        "task": summary.task,
        "family": summary.family,
        "family_shape": summary.family_shape,
        "exposure": summary.exposure,
        "offset": summary.offset,
        "formula": summary.formula,
        "classes": summary.classes,
        "positive": summary.classes[1] if len(summary.classes) == 2 else None,
        "threshold": summary.threshold,
        "split": summary.split,
        "split_reason": summary.split_reason,
        "group": summary.group,
        "group_columns": summary.group_columns,
        "time": summary.time,
        "training_rows": summary.training_rows,
        "sealed_rows": summary.sealed_rows,
        "unlabelled_rows": summary.unlabelled_rows,
        "left_out": summary.dropped_columns,
        "study": str(directory),
    }
