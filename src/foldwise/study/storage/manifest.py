"""The content of study.json: the data and split, every fit, and every test."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from foldwise.errors import FoldwiseError
from foldwise.report.results import StudyResult, TestResult
from foldwise.store.migrations import FORMAT, migrate
from foldwise.store.schemas import study as schema
from foldwise.store.schemas.record import Binding, Bindings, decode, encode
from foldwise.study.splitting.manifest import SplitManifest
from foldwise.study.storage.bindings import RESULT_BINDINGS
from foldwise.study.storage.directory import MANIFEST_FILE, commit_pending

_FORMAT_NAME = "foldwise study"


@dataclass(frozen=True)
class DataSource:
    """How to read again a table that was too large for the study to keep."""

    path: str | None  # None for a data frame
    unused: list[str]
    kinds: dict[str, str] | None
    sheet: str | None
    encoding: str | None
    decimal: str | None
    date_order: str | None
    header: str | None
    delimiter: str | None
    na_values: list[str]
    table: str | None
    rules_version: int = 2  # 1 in format 1, whose fingerprint depends on its rules for typing


@dataclass(frozen=True)
class StudyManifest:
    split: SplitManifest
    fits: list[StudyResult]  # oldest first; the last is the directory's model
    test_results: list[TestResult]  # one for each model tested
    refits: dict[str, str] = field(default_factory=dict)  # the refit file's hash, by its model's
    source: DataSource | None = None  # if the latest fit was streamed
    read_options: DataSource | None = None  # of the latest fit in any case, without the path

    @classmethod
    def read(cls, directory: Path) -> Self:
        if not is_study(directory):
            raise FoldwiseError(f"There is no study at {directory}. `foldwise fit` makes one.")
        try:
            record = json.loads((directory / MANIFEST_FILE).read_bytes())
            if record.pop("format") != _FORMAT_NAME:
                raise KeyError("format")
            if (version := record.pop("version")) <= FORMAT:
                return decode(
                    migrate(record, "study", version), schema.StudyManifestRecord, _BINDINGS
                )
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise FoldwiseError(
                f"{directory / MANIFEST_FILE} is damaged, or is not a study's record. Restore it, "
                "or fit into another directory with --out."
            ) from error
        raise FoldwiseError(f"{directory} was written by a newer foldwise. Upgrade to open it.")

    def write(self, directory: Path) -> None:
        content = encode(self, schema.StudyManifestRecord, _BINDINGS)
        record = {"format": _FORMAT_NAME, "version": FORMAT, **content}
        (directory / MANIFEST_FILE).write_text(
            json.dumps(record, allow_nan=False), encoding="utf-8"
        )

    def rename_model(self, old_digest: str, new_digest: str) -> Self:
        """Give the fits and the test of one model file to another that predicts the same."""

        def rename(results: list[Any]) -> list[Any]:
            return [replace(r, model=new_digest) if r.model == old_digest else r for r in results]

        return replace(self, fits=rename(self.fits), test_results=rename(self.test_results))

    def find_test_result(self, model: str) -> TestResult | None:
        return next((result for result in self.test_results if result.model == model), None)


def is_study(directory: Path) -> bool:
    commit_pending(directory)
    return (directory / MANIFEST_FILE).is_file()


_BINDINGS: Bindings = {
    **RESULT_BINDINGS,
    schema.StudyManifestRecord: Binding(StudyManifest),
    schema.SplitManifestRecord: Binding(SplitManifest),
    schema.DataSourceRecord: Binding(DataSource),
}
