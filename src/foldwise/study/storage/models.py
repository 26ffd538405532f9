"""Load the models of a study directory, and verify them against its manifest."""

import hashlib
from pathlib import Path
from typing import Any

from foldwise.errors import FoldwiseError
from foldwise.report.results import StudyResult
from foldwise.store import load
from foldwise.study.storage.directory import MODEL_FILE, REFIT_FILE, lock_study
from foldwise.study.storage.manifest import StudyManifest


def load_fitted_model(directory: Path, fit: StudyResult) -> Any:
    model = load(path := directory / MODEL_FILE)
    if hash_file(path) != fit.model:
        raise FoldwiseError(
            f"{path} is not the model that this study fitted, and may have seen the test rows. "
            "Restore it, or fit again."
        )
    return model


def load_final_model(directory: Path) -> Any:
    """Return the latest model's refit on every row if there is one, and otherwise that model."""
    with lock_study(directory):
        manifest = StudyManifest.read(directory)
        if (digest := manifest.refits.get(manifest.fits[-1].model)) is None:
            return load_fitted_model(directory, manifest.fits[-1])
        model = load(path := directory / REFIT_FILE)
        if hash_file(path) != digest:
            raise FoldwiseError(f"{path} is not this study's. Run refit again.")
        return model


def hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
