"""From a table and the user's options to a split problem, with what was inferred on the way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from foldwise.data.partitioned_table import PartitionedTable
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text
from foldwise.losses import Family
from foldwise.preprocessing.formula.inputs import check_formula
from foldwise.preprocessing.preprocessor import Usage
from foldwise.preprocessing.target_validation import MAX_CLASSES
from foldwise.report.results import DatasetSummary
from foldwise.study.detection.dependence import INPUT_KINDS, find_dependence
from foldwise.study.detection.leaks import find_leaks
from foldwise.study.detection.survey import LabelledSample
from foldwise.study.detection.task import infer_task
from foldwise.study.diagnostics.findings import list_findings
from foldwise.study.formulas import check_study_rows
from foldwise.study.problem import Problem
from foldwise.study.splitting.choice import choose_roles, describe_ignored_dependence, explain_split
from foldwise.study.splitting.manifest import SplitManifest
from foldwise.study.splitting.roles import Roles
from foldwise.study.splitting.split import Split
from foldwise.study.target_checks import check_regression_rows


@dataclass(frozen=True)
class SplitOptions:
    roles: Roles
    split: str  # "auto" or "random"
    test_size: float
    seed: int
    earlier: SplitManifest | None  # of an earlier fit of this table into the study


@dataclass(frozen=True)
class Preparation:
    split: Split
    manifest: SplitManifest
    problem: Problem
    task_reason: str | None
    split_reason: str
    aliases: Sequence[str]  # columns that are left out as other names of the group
    leaks: list[str]
    findings: list[str]

    @classmethod
    def from_table(
        cls,
        table: PartitionedTable,
        options: SplitOptions,
        drop: Sequence[str],
        task: str | None,
        family: Family | None = None,
        formula: str | None = None,
        usage: Usage = "any",
    ) -> Self:
        dropped, previous_manifest = [table.sample[name].name for name in drop], options.earlier
        if formula is not None:
            check_formula(formula, table.sample.names, [*dropped, *options.roles.non_inputs])
        labelled_sample = LabelledSample.from_table(table, options.roles.target)
        if family or options.roles.offset_columns:
            if task == "classification":
                raise FoldwiseError("--family, --exposure and --offset require --task regression.")
            task = task or "regression"
        task, task_reason = _choose_task(task, labelled_sample, options.roles, dropped)
        class_count = len(labelled_sample.target_counts.values) if task == "classification" else 0
        check_regression_rows(table, options.roles, family)
        dependence = find_dependence(labelled_sample, options.roles, dropped, class_count)
        roles = choose_roles(table, options.roles, options.split, dependence, previous_manifest)
        reason, entity = explain_split(roles, options.split, dependence), dependence.entity
        aliases = entity.aliases if entity and entity.key == roles.group else ()
        can_stratify = 0 < class_count <= MAX_CLASSES and roles.time is None
        is_stratified = previous_manifest.is_stratified if previous_manifest else can_stratify
        test_size, seed = options.test_size, options.seed
        try:
            split = Split.draw(table, roles, test_size, seed, is_stratified=is_stratified)
            problem = Problem.from_split(
                split,
                [*dropped, *aliases],
                task,
                has_test_set=test_size > 0,
                formula=formula,
                usage=usage,
            )
        except FoldwiseError as error:
            if not roles.is_detected:
                raise
            # An error that a random split has too is not the split's.
            Problem.from_split(
                Split.draw(table, options.roles, test_size, seed),
                dropped,
                task,
                has_test_set=test_size > 0,
                formula=formula,
                usage=usage,
            )
            raise FoldwiseError(
                f"{error} The split is not random, as {reason}; --split random overrides it."
            ) from None
        if formula is not None:
            check_study_rows(formula, table, problem.preprocessor, roles)
        manifest = SplitManifest.from_split(split, test_size, seed, is_stratified)
        leaks = find_leaks(problem, roles.time or dependence.time)
        findings = list_findings(
            problem,
            leaks,
            list(describe_ignored_dependence(roles, dependence, labelled_sample.sample)),
        )
        return cls(split, manifest, problem, task_reason, reason, aliases, leaks, findings)

    def summarize(self, source: str, positive: str | None, cost: float | None) -> DatasetSummary:
        return replace(
            self.problem.summarize(source, positive, cost, self.aliases),
            task_reason=self.task_reason,
            is_stratified=self.manifest.is_stratified,
            split_reason=self.split_reason,
        )


def _choose_task(
    task: str | None, labelled_sample: LabelledSample, roles: Roles, dropped: list[str]
) -> tuple[str, str | None]:
    if task in ("regression", "classification"):
        return task, None
    if task is not None:
        raise FoldwiseError(f"The task is regression or classification, not {quote_text(task)}.")
    columns = labelled_sample.sample.drop([*dropped, *roles.non_inputs]).columns
    return infer_task(labelled_sample, roles.target, [c for c in columns if c.kind in INPUT_KINDS])
