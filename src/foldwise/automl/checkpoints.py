"""The variants that a fit has completed, kept until it ends so that it can resume."""

import hashlib
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from foldwise.data.column import Array
from foldwise.errors import FoldwiseError
from foldwise.store import load, read_state, save, write_state


@dataclass(frozen=True)
class CheckpointStore:
    directory: Path
    key: str  # of all that a variant's result depends on

    @classmethod
    def from_settings(cls, directory: Path, *settings: object) -> Self:
        digest = hashlib.sha256(json.dumps(settings, default=str).encode()).hexdigest()
        return cls(directory, digest[:16])

    def load(self, name: str) -> tuple[Any, dict[str, Array]] | None:
        """Return its model and arrays, or None if they are missing or damaged."""
        try:
            arrays = read_state(self._get_path(name, "results"), content="checkpoint")
            return load(self._get_path(name, "model")), arrays
        except FoldwiseError:
            return None

    def save(self, name: str, model: Any, **arrays: Array) -> None:
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            save(model, self._get_path(name, "model"))
            write_state(arrays, self._get_path(name, "results"), content="checkpoint")
        except (OSError, FoldwiseError):
            pass  # the fit itself can still end, and then reports a disk that is full

    def clear(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)

    def _get_path(self, name: str, content: str) -> Path:
        return self.directory / f"{self.key}-{name}-{content}.safetensors"
