"""A study on disk, which needs nothing but its directory unless its table was streamed."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from foldwise.data.execution import ExecutionConfig, Progress
from foldwise.data.partitioned_table import PartitionedTable
from foldwise.data.readers.opening import ReadOptions
from foldwise.data.table import Table
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text, warn
from foldwise.report.results import Figures, StudyResult, TestResult
from foldwise.report.thresholds import ThresholdTable
from foldwise.store import read_state, save, write_state
from foldwise.store.atomic import write_atomically
from foldwise.store.states import FilePath, hash_state
from foldwise.store.tables import load_table, save_table
from foldwise.study.evaluation.baseline import fit_baseline_scores
from foldwise.study.evaluation.evaluate import evaluate_test_set
from foldwise.study.evaluation.losses import TestSet, select_split_rows
from foldwise.study.evaluation.task import EvaluationTask
from foldwise.study.refit import apply_cost, refit_model
from foldwise.study.sources import Cluster, TableSource
from foldwise.study.splitting.manifest import SplitManifest
from foldwise.study.splitting.roles import Roles
from foldwise.study.splitting.split import Split
from foldwise.study.storage.directory import (
    EARLIER_MODEL_FILE,
    FIGURES_FILE,
    MODEL_FILE,
    OUT_OF_FOLD_FILE,
    REFIT_FILE,
    REPORT_FILE,
    ROWS_FILE,
    TEST_ROWS_FILE,
    is_unused,
    lock_study,
    open_transaction,
)
from foldwise.study.storage.manifest import DataSource, StudyManifest, is_study
from foldwise.study.storage.models import hash_file, load_final_model, load_fitted_model
from foldwise.study.thresholds import (
    BinaryPredictions,
    apply_goal,
    require_thresholds,
    tabulate_thresholds,
)

if TYPE_CHECKING:
    from foldwise.linear.inference.summary import ErrorType, Summary

_CONTENT_TYPES = {TEST_ROWS_FILE: "sealed rows", ROWS_FILE: "rows"}


@dataclass(frozen=True)
class SavedStudy:
    """A streamed study keeps no rows, so `test` and `refit` read its table again."""

    directory: Path
    data: Any = None  # that table, if it has moved or is a data frame
    execution: ExecutionConfig | None = None
    is_temporary: bool = False  # then nobody will open its page, so none is written
    # A temporary study keeps its rows in memory.
    _cached_tables: dict[str, Table] = field(default_factory=dict, repr=False)

    @classmethod
    def open(
        cls,
        folder: FilePath,
        *,
        data: TableSource | None = None,
        memory: str | int | None = None,
        cluster: Cluster | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """Open an earlier study, to test, refit or report on it.

        Parameters
        ----------
        folder : str or path
            The study directory.
        data : path or data frame, optional
            The table of a streamed study, if it has moved or is a data frame. Any other table
            than the study's own is an error.
        memory, cluster, progress : optional
            As for `Study`, to read a streamed table again.

        Returns
        -------
        SavedStudy
            It has `result`, `model`, `for_use`, `test`, `summary`, `threshold`, `refit` and
            `report`.
        """
        directory = Path(folder)
        return cls(
            directory, data, ExecutionConfig.from_options(memory, cluster, directory, progress)
        )

    @property
    def result(self) -> StudyResult:
        """The latest fit."""
        return StudyManifest.read(self.directory).fits[-1]

    @property
    def model(self) -> Any:
        """The latest fit's selected estimator."""
        with lock_study(self.directory):
            return load_fitted_model(self.directory, self.result)

    @property
    def for_use(self) -> Any:
        """That model's refit on every row if there is one, and otherwise the model itself."""
        return load_final_model(self.directory)

    def test(self) -> TestResult:
        """Evaluate the model on the test set. Doing so again returns the same result."""
        with lock_study(self.directory):
            manifest = StudyManifest.read(self.directory)
            fit = manifest.fits[-1]
            if not fit.reading.sealed_rows:
                raise FoldwiseError(
                    f"{self.directory} was fitted with --test-size 0, so it has no test rows. Its "
                    "cross-validated loss is the estimate for new rows."
                )
            model, previous_result = (
                load_fitted_model(self.directory, fit),
                manifest.find_test_result(fit.model),
            )
            model.predicts_once = True
            roles, split = Roles.from_summary(fit.reading), self._open_table(manifest)
            if split:
                test_set = TestSet.from_split(split, fit.reading.sealed_rows)
            else:
                test_set = TestSet.from_table(self._load_rows(TEST_ROWS_FILE), roles)
            if fit.baseline_scores is None:  # format 1 did not store them
                split = split or manifest.split.draw(self._load_all_rows(), roles)
                task, rows = EvaluationTask.from_fit(fit), select_split_rows(split, "training")
                fit = replace(fit, baseline_scores=fit_baseline_scores(model, task, rows))
            test_count = (
                previous_result.looks if previous_result else len(manifest.test_results) + 1
            )
            result = evaluate_test_set(model, fit, test_set, test_count)
            if result != previous_result:  # one model can be evaluated at more than one cost
                results = [other for other in manifest.test_results if other is not previous_result]
                results.insert(test_count - 1, result)
                with open_transaction(self.directory) as staging_directory:
                    manifest = replace(manifest, test_results=results)
                    self._write_manifest(manifest, staging_directory, self._load_figures())
        return result

    def refit(self) -> Any:
        """Fit the selected model on every row, for `for_use`. `model` and `test` do not change."""
        with lock_study(self.directory):
            manifest = StudyManifest.read(self.directory)
            fit, split = manifest.fits[-1], self._open_table(manifest)
            table = split.table if split else self._load_all_rows()
            model = refit_model(load_fitted_model(self.directory, fit), table, fit)
            with open_transaction(self.directory) as staging_directory:
                save(model, path := staging_directory / REFIT_FILE)
                replace(manifest, refits={fit.model: hash_file(path)}).write(staging_directory)
        return model

    def summary(self, errors: "ErrorType | None" = None, **options: Any) -> "Summary":
        """Fit the unpenalized linear model on the rows that `for_use` saw, and summarize it."""
        from foldwise.study.coefficient_table import summarize_study  # late, as predict needs none

        with lock_study(self.directory):
            manifest = StudyManifest.read(self.directory)
            fit, split = manifest.fits[-1], self._open_table(manifest)
            table = split.table if split else self._load_all_rows()
        roles = Roles.from_summary(fit.reading)
        if uses_all_rows := fit.model in manifest.refits or not fit.reading.sealed_rows:
            split = Split.draw(table, replace(roles, time=None), 0, 0)
        split = split or manifest.split.draw(table, roles)
        return summarize_study(split, fit.reading, uses_all_rows, {"errors": errors, **options})

    def threshold(
        self,
        *,
        cost: float | None = None,
        recall: float | None = None,
        precision: float | None = None,
        top: float | None = None,
    ) -> ThresholdTable:
        """List the thresholds and, given one goal, set the threshold that meets it."""
        options = {"cost": cost, "recall": recall, "precision": precision, "top": top}
        goals = {name: float(value) for name, value in options.items() if value is not None}
        with lock_study(self.directory):
            require_thresholds(fit := self.result)
            if not (path := self.directory / OUT_OF_FOLD_FILE).exists():
                raise FoldwiseError(
                    f"{self.directory} has no out-of-fold predictions, as an earlier version "
                    "fitted it. Run the same fit again, which keeps its test set."
                )
            predictions = BinaryPredictions(**read_state(path, content="out-of-fold predictions"))
            if goals:
                self._replace_threshold(fit := apply_goal(fit, predictions, goals))
        return tabulate_thresholds(fit.reading, predictions)

    def report(self, path: FilePath | None = None) -> str:
        """The HTML page, which is also written to `path` if one is given."""
        from foldwise.report.page import render_page

        with lock_study(self.directory):
            manifest, figures = StudyManifest.read(self.directory), self._load_figures()
        html = render_page(manifest.fits, manifest.test_results, figures)
        if path is not None:
            write_atomically(Path(path), html.encode())
        return html

    def _repr_html_(self) -> str:
        return self.result._repr_html_()

    def exists(self) -> bool:
        """Return whether the study exists. Raise if `directory` holds anything else."""
        if is_unused(self.directory):
            return False
        if not is_study(self.directory):
            raise FoldwiseError(
                f"{self.directory} exists and is not a study, so it is left as it is. "
                "Name another directory with --out."
            )
        return True

    def read_manifest(self, split: SplitManifest) -> StudyManifest:
        """The record that a fit with this split would add to. Raises if it may not write here."""
        if not self.exists():
            return StudyManifest(split, [], [])
        manifest = StudyManifest.read(self.directory)
        split.require_same_split(manifest.split, self.directory)
        return manifest

    def find_split_manifest(self, table: PartitionedTable, target: str) -> SplitManifest | None:
        """Return the split of an earlier fit of this table and target, if there was one."""
        split = StudyManifest.read(self.directory).split if self.exists() else None
        is_same = split and (split.fingerprint, split.target) == (table.fingerprint, target)
        return split if is_same else None

    def add_fit(
        self,
        fit: StudyResult,
        model: Any,
        split: SplitManifest,
        origin: DataSource,
        rows: tuple[Table, Table] | None,
        predictions: BinaryPredictions | None,
    ) -> None:
        """`rows` is the test rows and all labelled rows, or None if the table is streamed.

        `fit.model` is filled in here, from the file.
        """
        with open_transaction(self.directory) as staging_directory:
            manifest = self.read_manifest(split)
            save(model, staging_directory / MODEL_FILE)
            fit = replace(fit, model=hash_file(staging_directory / MODEL_FILE))
            current = self.directory / MODEL_FILE
            if current.exists() and (previous_digest := hash_file(current)) != fit.model:
                (staging_directory / EARLIER_MODEL_FILE.format(previous_digest[:12])).write_bytes(
                    current.read_bytes()
                )
                if _hash_predictor(current) == _hash_predictor(staging_directory / MODEL_FILE):
                    manifest = manifest.rename_model(previous_digest, fit.model)
            tables = dict(zip(_CONTENT_TYPES, rows, strict=True)) if rows else {}
            for name, table in tables.items():
                if self.is_temporary:
                    self._cached_tables[name] = table
                else:
                    save_table(table, staging_directory / name, content=_CONTENT_TYPES[name])
            if predictions:
                path = staging_directory / OUT_OF_FOLD_FILE
                write_state(vars(predictions), path, content="out-of-fold predictions")
            options = replace(origin, path=None)
            manifest = replace(manifest, source=None if rows else origin, read_options=options)
            identity = (fit.model, fit.command)
            others = [other for other in manifest.fits if (other.model, other.command) != identity]
            self._write_manifest(replace(manifest, fits=[*others, fit]), staging_directory, None)

    def _replace_threshold(self, fit: StudyResult) -> None:
        """The model becomes a new one, as a test of the old one may have prompted the change."""
        with open_transaction(self.directory) as staging_directory:
            manifest, digests = StudyManifest.read(self.directory), {}
            models = {MODEL_FILE: self.model}
            if fit.model in manifest.refits:
                models[REFIT_FILE] = self.for_use
            for name, model in models.items():
                apply_cost(model, fit.reading)
                save(model, staging_directory / name)
                digests[name] = hash_file(staging_directory / name)
            digest = digests[MODEL_FILE]
            is_kept = fit.model != digest and manifest.find_test_result(fit.model)
            fits = [*(manifest.fits if is_kept else manifest.fits[:-1]), replace(fit, model=digest)]
            refits = {digest: digests[REFIT_FILE]} if REFIT_FILE in digests else {}
            self._write_manifest(
                replace(manifest, fits=fits, refits=refits), staging_directory, None
            )

    def _write_manifest(
        self, manifest: StudyManifest, staging_directory: Path, figures: Figures | None
    ) -> None:
        from foldwise.report.figures import render_figures
        from foldwise.report.page import render_page  # `predict` does not need Jinja

        manifest.write(staging_directory)
        if self.is_temporary:
            return
        if figures is None:
            write_state(
                figures := render_figures(manifest.fits[-1]),
                staging_directory / FIGURES_FILE,
                content="pictures",
            )
        (staging_directory / REPORT_FILE).write_bytes(
            render_page(manifest.fits, manifest.test_results, figures).encode()
        )

    def _load_rows(self, name: str) -> Table:
        if name in self._cached_tables:
            return self._cached_tables[name]
        return load_table(self.directory / name, content=_CONTENT_TYPES[name])

    def _load_all_rows(self) -> PartitionedTable:
        return PartitionedTable.from_table(self._load_rows(ROWS_FILE))

    def _load_figures(self) -> Figures | None:
        """The latest fit's. Drawing them again would take longer than the rest of a test."""
        path = self.directory / FIGURES_FILE
        return read_state(path, content="pictures") if path.exists() else None

    def _open_table(self, manifest: StudyManifest) -> Split | None:
        """Return a streamed study's table. One that holds its rows only checks `data`."""
        if manifest.source:
            return self._reload_split(manifest)
        if self.data is None:
            return None
        if manifest.read_options is None:  # format 1, so the table cannot be read as it was
            warn(f"--data (data= in Study.open) is ignored: {self.directory} holds its own rows.")
        elif self._read_source(self.data, manifest).fingerprint != manifest.split.fingerprint:
            raise FoldwiseError(
                f"--data (data= in Study.open) is not the table that {self.directory} was fitted "
                "on. A study is tested and refitted only on its own rows, so leave --data out. To "
                "score other rows, use `foldwise predict`."
            )
        return None

    def _read_source(self, source: Any, manifest: StudyManifest) -> PartitionedTable:
        assert manifest.read_options is not None
        options = ReadOptions(
            **{k: v for k, v in vars(manifest.read_options).items() if k != "path"}
        )
        execution = self.execution or ExecutionConfig.from_options(None, None, self.directory)
        return execution.read(source, options, force_streaming=manifest.source is not None)

    def _reload_split(self, manifest: StudyManifest) -> Split:
        assert manifest.source is not None
        path, expected = manifest.source.path, manifest.split
        if self.data is None and not (path and Path(path).exists()):
            problem = f"no longer at {quote_text(path, None)}" if path else "not a file"
            raise FoldwiseError(
                f"{self.directory} keeps no rows, as its table was streamed, and that table is "
                f"{problem}. Name it with --data (data= in Study.open)."
            )
        table = self._read_source(path if self.data is None else self.data, manifest)
        if table.fingerprint == expected.fingerprint:
            split = expected.draw(table, Roles.from_summary(manifest.fits[-1].reading))
            if (
                SplitManifest.from_split(
                    split, expected.test_size, expected.seed, expected.is_stratified
                )
                == expected
            ):
                return split
        raise FoldwiseError(
            f"The table has changed since {self.directory} was split, so its test rows are "
            "unknown. Name the original with --data, or fit into another directory."
        )


def _hash_predictor(path: Path) -> str | None:
    """Ignore the metadata: another --positive does not make another model for the test to count."""
    try:
        return hash_state(read_state(path, content="model") | {"metadata": None})
    except FoldwiseError:  # a new fit replaces a damaged file
        return None
