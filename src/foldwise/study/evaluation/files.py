"""The model that `foldwise evaluate` opens, and the JSON that it prints."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from foldwise.report.evaluation import Evaluation
from foldwise.report.results import TestResult
from foldwise.study.evaluation.metadata import add_study_result
from foldwise.study.predictions import open_model
from foldwise.study.storage.directory import lock_study
from foldwise.study.storage.manifest import StudyManifest


def open_model_and_test(source: Path) -> tuple[Any, TestResult | None]:
    """Return the model that `predict` uses and, if its study has tested it, that result."""
    if source.is_dir():
        with lock_study(source):
            model, manifest = open_model(source), StudyManifest.read(source)
        model.metadata_ = add_study_result(model.metadata_, manifest.fits[-1])
        test_result = manifest.find_test_result(manifest.fits[-1].model)
    else:
        model, test_result = open_model(source), None
    model.predicts_once = True
    return model, test_result


def encode_evaluation(result: Evaluation) -> dict[str, Any]:
    content = asdict(result, dict_factory=_build_json_object)
    drift = content.pop("drift")
    del content["residuals"]
    if result.calibration:
        error = result.calibration.expected_calibration_error
        content["calibration"]["expected_calibration_error"] = error
    if not result.metrics:
        del content["metrics"]
    return content | {"drift": drift["columns"], "notes": result.notes + drift["notes"]}


def _build_json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON has no infinity, so that is null."""
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in pairs}
