"""The `Study` workflow, from a table to a tested model."""

import math
import os
import platform
import shutil
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from time import monotonic
from typing import Any, Self

import numpy as np

from foldwise import __version__
from foldwise.automl.candidates import BASELINE
from foldwise.automl.checkpoints import CheckpointStore
from foldwise.automl.comparison import SelectionResult
from foldwise.automl.config import parse_models
from foldwise.automl.estimators import AutoClassifier, AutoRegressor
from foldwise.data.execution import ExecutionConfig, Progress
from foldwise.data.folds import RowIndices
from foldwise.data.readers.opening import ReadOptions, list_na_values
from foldwise.errors import FoldwiseError
from foldwise.estimators.base import TableEstimator
from foldwise.estimators.monotone import parse_monotone, reverse_directions
from foldwise.formatting import format_list, quote_text
from foldwise.linear.inference.summary import ErrorType, Summary
from foldwise.parallel.finalizers import register_finalizer
from foldwise.report.results import Diagnostics, StudyResult, TestResult
from foldwise.report.thresholds import ThresholdTable
from foldwise.store.states import FilePath
from foldwise.study.command import format_fit_command
from foldwise.study.cross_validation import encode_problem
from foldwise.study.diagnostics.drivers import add_drivers
from foldwise.study.diagnostics.effects import compute_effects
from foldwise.study.diagnostics.findings import find_heavy_tails
from foldwise.study.diagnostics.out_of_fold import compute_diagnostics
from foldwise.study.evaluation.losses import select_split_rows
from foldwise.study.evaluation.metadata import build_study_metadata
from foldwise.study.formulas import resolve_target
from foldwise.study.preparation import Preparation, SplitOptions
from foldwise.study.refit import apply_cost
from foldwise.study.sources import Cluster, TableSource
from foldwise.study.splitting.fold_assignment import FoldAssigner
from foldwise.study.splitting.roles import Roles
from foldwise.study.splitting.split import RowSubset
from foldwise.study.storage.directory import CHECKPOINT_DIRECTORY, require_writable
from foldwise.study.storage.manifest import DataSource
from foldwise.study.storage.saved import SavedStudy
from foldwise.study.thresholds import BinaryPredictions
from foldwise.study.unseen_levels import increase_unseen_rates, measure_unseen_rates

# What a time limit reserves for the diagnostics, and then for the report, the files and the exit.
_DIAGNOSTICS_TIME_FRACTION, _SAVING_SECONDS = 0.2, 0.7


class Study:
    """Set test rows aside, compare models on the rest, select one, and test it on request.

    The table is read, checked and split at once. The parameters are the options of `foldwise fit`.

    Parameters
    ----------
    data : path or data frame
        A file, a directory of files, or a pandas, Polars, Arrow or Dask frame.
    target : str, optional
        The column to predict. It is required unless `formula` has a left side.
    out : path, optional
        The study directory. Without one, the study lasts as long as this object.
    drop : str or sequence of str
        Columns to leave out.
    allow_leak : str or sequence of str
        Columns to keep although they restate the target.
    formula : str, optional
        The terms of the linear model, as in "y ~ a*b + log(c)". Other columns are not inputs.
    models : str or sequence of str, optional
        The candidates beside the baseline. A string is separated by commas. With `formula`, the
        default is "linear" alone.
    preset : {"fast", "default", "best"}
        How many variants of each model are fitted.
    time_limit : float, optional
        The seconds after which `fit` ends with the best model so far.
    prefer : {"accurate", "simple"}
        Select the lowest cross-validated loss, or the simplest model within one standard error.
    task : {"regression", "classification"}, optional
        By default it is inferred from the target.
    family : {"gaussian", "poisson", "negative_binomial", "gamma", "tweedie"}, optional
        The distribution of a numeric target. By default it is chosen by cross-validation.
    exposure : str, optional
        A column, such as the time at risk, to which the expected target is proportional.
    offset : str, optional
        A column that is added to each row's raw score.
    monotone : dict of str to {"increasing", "decreasing"}, optional
        The direction of a column's effect on the target, or on the probability of the positive
        class. Candidates that cannot hold it are skipped.
    positive : str, int or bool, optional
        Of two classes, the one that the report and `cost` are about. By default it is what the
        labels say, or else the rarer one.
    cost : float, optional
        The cost of a false negative over that of a false positive.
    split : {"auto", "random"}
        "auto" follows any copies, entities or dependence in time. "random" shuffles the rows.
    group : str, optional
        A column. Rows with the same value stay on one side of every split.
    time : str, optional
        A column of dates or numbers. Only later rows are validated and tested.
    weight : str, optional
        A column that says how much each row counts.
    test_size : float
        The fraction of the rows, or of the groups, in the test set. With 0 there is no test.
    folds : int
        The number of cross-validation folds.
    seed : int
        Fixes the test set, the folds and the networks.
    alpha : float, optional
        The penalty of the linear and polynomial models. By default it is cross-validated.
    trees : bool, optional
        False leaves boosted trees out, and True fits them even if `models` does not name them.
    device : {"cpu", "cuda"}
        Where the models are fitted.
    memory : str or int, optional
        A size such as "2GB", or bytes. A table that needs more is streamed. The default is half
        of the free memory.
    cluster : str or distributed.Client, optional
        A Dask client, a scheduler's address, or "local" to start one.
    progress : callable, optional
        Called as `progress(step, fraction)` during each pass over a streamed table.
    kinds, sheet, encoding, decimal, date_order, header, delimiter, na_values, table : optional
        How to read the table, as for `read_table`.

    Attributes
    ----------
    reading : DatasetSummary
        The task, the split and each column's role.
    findings : list of str
        What to know before trusting the results.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_diabetes
    >>> study = fw.Study(load_diabetes(as_frame=True).frame, "target", models="linear").fit()
    >>> study.test().rows
    88
    """

    def __init__(
        self,
        data: TableSource,
        target: str | None = None,
        *,
        out: FilePath | None = None,
        drop: str | Sequence[str] = (),
        allow_leak: str | Sequence[str] = (),
        formula: str | None = None,
        models: str | Sequence[str] | None = None,
        preset: str = "default",
        time_limit: float | None = None,
        prefer: str = "accurate",
        task: str | None = None,
        family: str | None = None,
        exposure: str | None = None,
        offset: str | None = None,
        monotone: Mapping[str, str] | None = None,
        positive: str | int | bool | None = None,
        cost: float | None = None,
        split: str = "auto",
        group: str | None = None,
        time: str | None = None,
        weight: str | None = None,
        test_size: float = 0.2,
        folds: int = 5,
        seed: int = 0,
        alpha: float | None = None,
        trees: bool | None = None,
        device: str = "cpu",
        memory: str | int | None = None,
        cluster: Cluster | None = None,
        progress: Progress | None = None,
        kinds: Mapping[str, str] | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
        decimal: str | None = None,
        date_order: str | None = None,
        header: int | str | None = None,
        delimiter: str | None = None,
        na_values: str | float | Collection[str | float] | None = None,
        table: str | None = None,
    ) -> None:
        target = resolve_target(target, formula)
        drop, allow_leak = _list_names(drop), _list_names(allow_leak)
        if models is None and formula is not None:
            models = "linear"
        if folds < 2:
            raise FoldwiseError(f"Cross-validation needs --folds 2 or more, not {folds}.")
        family = family and family.strip().lower().replace("-", "_")
        auto_options: dict[str, Any] = {
            "preset": preset,
            "time_limit": time_limit,
            "models": parse_models(models, preset),
            "prefer": prefer,
            "trees": trees,
            "alpha": alpha,
            "cv": folds,
            "random_state": int(seed),
            "device": device,
        }
        regressor = AutoRegressor(family=family or "auto", **auto_options)
        regressor.create_config()  # checks the options before reading the table, which may be slow
        given_family = None if family in (None, "auto") else regressor.create_initial_family()
        positive = None if positive is None else str(positive)
        group, time, weight, exposure, offset = (
            None if name is None else str(name) for name in (group, time, weight, exposure, offset)
        )
        roles = Roles(target, group, time, weight, exposure=exposure, offset=offset)
        format_options: dict[str, Any] = {
            "kinds": kinds or None,
            "sheet": None if sheet is None else str(sheet),
            "encoding": encoding,
            "decimal": decimal,
            "date_order": date_order,
            "header": None if header is None else str(header),
            "delimiter": delimiter,
            "na_values": list_na_values(na_values),
            "table": table,
        }
        unused = [name for name in drop if name not in roles.names]
        execution = ExecutionConfig.from_options(
            memory, cluster, None if out is None else Path(out), progress
        )
        if out is not None:  # before reading the table, which may be slow
            SavedStudy(Path(out)).exists()
            require_writable(Path(out))
        options = ReadOptions(
            unused=unused, required=[*roles.names, *drop, *allow_leak], **format_options
        )
        self._table = rows = execution.read(data, options)
        if device != "cpu" and not rows.is_in_memory:
            raise FoldwiseError(
                f"--device {device} needs the table in memory, but it is streamed, and so is "
                "fitted on the CPU. Leave out --device, or raise --memory."
            )
        self._fit: tuple[StudyResult, SelectionResult] | None = None

        is_temporary = out is None
        if out is None:
            out = tempfile.mkdtemp(prefix="foldwise-")
            register_finalizer(self, shutil.rmtree, out, ignore_errors=True)
        self._saved = SavedStudy(Path(out), rows, execution, is_temporary)

        roles, path = roles.resolve_names(rows.sample), None
        if isinstance(data, str | os.PathLike):
            path = os.fspath(data)
        previous_manifest = self._saved.find_split_manifest(rows, roles.target)
        split_options = SplitOptions(roles, split, float(test_size), int(seed), previous_manifest)
        preparation = Preparation.from_table(
            rows, split_options, drop, task, given_family, formula, regressor._usage
        )
        self._split, self._split_manifest, self._problem = (
            preparation.split,
            preparation.manifest,
            preparation.problem,
        )
        self._check_directory()
        source = Path(path).name if path else "a data frame"
        self.reading = preparation.summarize(
            source, positive, None if cost is None else float(cost)
        )
        self._estimator = AutoClassifier(**auto_options) if self._problem.classes else regressor
        if monotone:
            directions = {rows.sample[str(name)].name: value for name, value in monotone.items()}
            parse_monotone(directions, self._problem.preprocessor, len(self._problem.classes))
            if self.reading.positive_first:  # an estimator's directions are those of `classes_[1]`
                directions = reverse_directions(directions)
            self._estimator.monotone = directions
        self.findings = preparation.findings
        allowed_leaks = {rows.sample[name].name for name in allow_leak}
        self._refused_leaks = [name for name in preparation.leaks if name not in allowed_leaks]

        is_persistent = path and (Path(path).is_file() or Path(path).is_dir())  # as a pipe does not
        self._origin = DataSource(
            os.path.realpath(path) if path and is_persistent else None, unused, **format_options
        )
        self._command = format_fit_command(
            path,
            target=target,
            drop=drop,
            allow_leak=allow_leak,
            formula=formula,
            models=",".join(auto_options["models"]),
            preset=None if preset == "default" else preset,
            time_limit=time_limit,
            prefer=None if prefer == "accurate" else prefer,
            task=self._problem.task,
            family=family,
            exposure=exposure,
            offset=offset,
            monotone=dict(monotone) if monotone else None,
            positive=positive,
            cost=cost,
            split=None if split == "auto" else split,
            group=group,
            time=time,
            weight=weight,
            test_size=test_size,
            folds=folds,
            seed=seed,
            alpha=alpha,
            trees=trees,
            device=None if device == "cpu" else device,
            memory=f"{memory}B" if isinstance(memory, int) else memory,
            cluster=cluster if isinstance(cluster, str) else None,
            **format_options,
        )

    open = SavedStudy.open

    @property
    def sealed_rows(self) -> RowIndices:
        """The indices of the test rows in the table, from 0."""
        subsets = select_split_rows(self._split, "test")
        return np.concatenate(
            subsets.map_reduce(_list_table_indices, self._table.partition_offsets)
        )

    def require_no_leak(self) -> None:
        """Raise if a column restates the target, and `allow_leak` does not name it."""
        if names := [quote_text(name) for name in self._refused_leaks]:
            verb, pronoun = ("determine", "each") if names[1:] else ("determines", "it")
            raise FoldwiseError(
                f"Likely leak: {format_list(names)} nearly {verb} the target "
                f"{quote_text(self.reading.target)}, so the results would be too optimistic. "
                f"Leave {pronoun} out with --drop {names[0]} or, if it is known at the time of "
                f"prediction, keep {pronoun} with --allow-leak {names[0]} (allow_leak= in Study)."
            )

    def fit(self, progress: Progress | None = None, start_time: float | None = None) -> Self:
        """Cross-validate the candidates, select one, and save it with the report.

        After an interruption, the same call resumes from the candidates that were completed.

        Parameters
        ----------
        progress : callable, optional
            Called as `progress(name, fraction)` as each candidate advances.
        start_time : float, optional
            The `time.monotonic()` from which `time_limit` counts. The default is now.

        Returns
        -------
        Study
            This study.
        """
        start_time = monotonic() if start_time is None else start_time
        problem, config, summary = self._problem, self._estimator.create_config(), self.reading
        self.require_no_leak()
        self._check_directory()
        settings = self._split_manifest, summary.columns, problem.task, problem.is_streamed
        checkpoints = CheckpointStore.from_settings(
            self._saved.directory / CHECKPOINT_DIRECTORY,
            *settings,
            problem.formula,
            replace(config, models=(), prefer="accurate"),
            _get_versions(),
        )
        data = encode_problem(problem, FoldAssigner.draw(problem, config.cv, config.seed))
        deadline, drivers_deadline = None, math.inf
        if (limit := config.time_limit) is not None:
            drivers_deadline = start_time + limit - _SAVING_SECONDS
            deadline = drivers_deadline - _DIAGNOSTICS_TIME_FRACTION * limit
        selection = self._estimator.select_model(
            data, progress or _ignore_progress, deadline, checkpoints
        )
        selected, scorer = selection.fits[selection.selected], selection.scorer
        if problem.groups is not None or problem.time is not None:
            rates = measure_unseen_rates(problem, data.dataset.get_folds())
            increase_unseen_rates(selected.model, rates)
        if not problem.classes:
            family, reason, _ = selection.family
            summary = replace(
                summary, family=family.name, family_shape=family.shape, family_reason=reason
            )
        apply_cost(selected.model, summary)
        linear = next((fit.model for c, fit in selection.fits.items() if c.has_effects), None)
        effects, note = (
            compute_effects(linear, problem, scorer.data, summary) if linear else ([], "")
        )
        weighted_losses = selected.losses * scorer.scoring.design.sampling.normalized_weights
        result = StudyResult(
            model="",
            reading=summary,
            ladder=selection.comparison,
            findings=[*self.findings, *find_heavy_tails(weighted_losses)],
            effects=effects,
            effects_note=note,
            diagnostics=add_drivers(
                compute_diagnostics(selection, problem, summary),
                selection,
                problem,
                summary,
                config.seed,
                drivers_deadline,
            ),
            command=self._command,
            seed=config.seed,
            versions=_get_versions(),
            baseline_scores=selection.fits[BASELINE].model.intercept_.tolist(),
        )
        selected.model.metadata_ = build_study_metadata(problem, result)
        self._save_fit(result, selection)
        checkpoints.clear()
        return self

    def diagnose(self, progress: Progress | None = None) -> Diagnostics:
        """Add learning and risk curves, and bias and variance.

        Parameters
        ----------
        progress : callable, optional
            Called as `progress("diagnostics", fraction)`.

        Returns
        -------
        Diagnostics
            Those of the latest fit, which the report now shows too.
        """
        # Late, as it needs scikit-learn.
        from foldwise.study.diagnostics.refitting import extend_diagnostics

        if self._fit is None:
            raise FoldwiseError("There is nothing to diagnose yet. Call fit() first.")
        (result, selection), progress = self._fit, progress or _ignore_progress
        config = self._estimator.create_config()
        diagnostics = extend_diagnostics(
            result.diagnostics, selection, self._problem, config, progress
        )
        self._save_fit(replace(result, diagnostics=diagnostics), selection)
        return diagnostics

    def refit(self) -> TableEstimator:
        """Fit the selected model, with its selected settings, on every row.

        Returns
        -------
        estimator
            The model that `foldwise predict` uses from now on. It is never tested.
        """
        return self._get_saved().refit()

    def test(self) -> TestResult:
        """Evaluate the selected model on the test set.

        Returns
        -------
        TestResult
            Its metrics with 95% intervals, beside the baseline's.
        """
        return self._get_saved().test()

    def summary(self, errors: ErrorType | None = None, **options: Any) -> Summary:
        """Fit the linear model with no penalty, whichever model was selected, and summarize it.

        It has the study's formula, family, exposure, offset, weights and groups. It uses the
        training rows, or all rows after `refit`, and does not count as a test evaluation.

        Parameters
        ----------
        errors : {"classical", "robust", "clustered"}, optional
            The type of standard errors. The default is "clustered" if the study has groups.
        **options
            The other arguments of `LinearRegressor.summary`.

        Returns
        -------
        Summary
            The coefficient table of `foldwise summary`.
        """
        return self._get_saved().summary(errors, **options)

    def threshold(
        self,
        *,
        cost: float | None = None,
        recall: float | None = None,
        precision: float | None = None,
        top: float | None = None,
    ) -> ThresholdTable:
        """List a two-class model's thresholds and, given one goal, set one. Nothing is refitted.

        Parameters
        ----------
        cost : float, optional
            The cost of a false negative over that of a false positive.
        recall : float, optional
            The least fraction of positive rows to find.
        precision : float, optional
            The least fraction of predicted positives that are positive.
        top : float, optional
            The largest fraction of all rows to flag.

        Returns
        -------
        ThresholdTable
            The recall, precision, lift and cost of several thresholds, from out-of-fold
            predictions.
        """
        table = self._get_saved().threshold(cost=cost, recall=recall, precision=precision, top=top)
        if self._fit:  # which `diagnose` saves again
            selection = self._fit[1]
            apply_cost(selection.fits[selection.selected].model, self.result.reading)
            self._fit = self.result, selection
        return table

    def report(self, path: FilePath | None = None) -> str:
        """Render the report.

        Parameters
        ----------
        path : path, optional
            A file to write it to.

        Returns
        -------
        str
            One self-contained HTML page.
        """
        return self._get_saved().report(path)

    @property
    def result(self) -> StudyResult:
        """The latest fit: the comparison of the models, the effects and the diagnostics."""
        return self._get_saved().result

    @property
    def model(self) -> TableEstimator:
        """The selected estimator, fitted on all training rows."""
        return self._get_saved().model

    def __repr__(self) -> str:
        fits = self._saved.read_manifest(self._split_manifest).fits
        return str(fits[-1]) if fits else f"{self.reading}\nNot fitted yet."

    def _repr_html_(self) -> str:
        fits = self._saved.read_manifest(self._split_manifest).fits
        return (
            fits[-1]._repr_html_()
            if fits
            else f"{self.reading._repr_html_()}<p>Not fitted yet.</p>"
        )

    def _save_fit(self, result: StudyResult, selection: SelectionResult) -> None:
        rows = None
        if self._table.is_in_memory:
            table = self._problem.select_needed_columns(self._table.sample)
            test = table.take(self.sealed_rows)
            if self._problem.unlabelled_rows:
                table = table.take(~table[self._split_manifest.target].is_missing)
            rows = test, table
        fit, is_binary = selection.fits[selection.selected], len(result.reading.classes) == 2
        predictions = BinaryPredictions.from_fit(fit, result.reading) if is_binary else None
        self._saved.add_fit(
            result, fit.model, self._split_manifest, self._origin, rows, predictions
        )
        self._fit = result, selection

    def _check_directory(self) -> None:
        """Raise before fitting if the study directory is unwritable or has a different split."""
        self._saved.read_manifest(self._split_manifest)
        require_writable(self._saved.directory)

    def _get_saved(self) -> SavedStudy:
        if not self._saved.read_manifest(self._split_manifest).fits:
            raise FoldwiseError("This study has no model yet. Call fit() first.")
        return self._saved


def _list_names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names))


def _list_table_indices(subset: RowSubset, offset: int) -> list[RowIndices]:
    return [offset + subset.indices]


def _ignore_progress(step: str, fraction: float) -> None:
    pass


def _get_versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "scipy", "numba")}
    return {"foldwise": __version__, "Python": platform.python_version(), **libraries}
