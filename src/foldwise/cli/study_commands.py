"""The commands that make and test a study. Each imports what it needs when it runs."""

from contextlib import nullcontext
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from time import monotonic
from typing import Annotated

from typer import Argument, Option

from foldwise.cli.file_commands import predict
from foldwise.cli.options import (
    AsJson,
    Cluster,
    DateOrder,
    Decimal,
    Delimiter,
    Encoding,
    File,
    Header,
    Kinds,
    Memory,
    NaValues,
    Sheet,
    TableName,
    get_default_directory,
    parse_assignments,
    parse_kinds,
)
from foldwise.cli.terminal import (
    ProgressBars,
    handle_messages,
    print_json,
    print_text,
    suspend_garbage_collection,
)
from foldwise.report.wording import (
    describe_diagnostics,
    describe_family_choice,
    describe_model,
    describe_threshold,
    format_command,
)

StudyDirectory = Annotated[Path, Argument(metavar="DIR", help="A study directory.")]
Data = Annotated[
    Path | None, Option(metavar="FILE", help="The table of a streamed study, if it has moved.")
]


class Task(StrEnum):
    regression = "regression"
    classification = "classification"


class SplitMode(StrEnum):
    auto = "auto"
    random = "random"


class Preset(StrEnum):
    fast = "fast"
    default = "default"
    best = "best"


class Preference(StrEnum):
    accurate = "accurate"
    simple = "simple"


@handle_messages()
def demo() -> None:
    """Fit, test and predict on a real table, in ./foldwise-demo."""
    from foldwise.cli.demo import TARGET, write_tables

    training_path, new_path = write_tables(Path("foldwise-demo"))
    study = training_path.with_suffix(".study")
    print_text(f"$ foldwise fit {training_path} --target {TARGET} --out {study}")
    fit(training_path, TARGET, study)
    print_text(f"\n$ foldwise test {study}")
    test(study)
    print_text(f"\n$ foldwise predict {study} {new_path}")
    predict(study, new_path)


@handle_messages()
def fit(
    file: File,
    target: Annotated[
        str | None,
        Option(metavar="COL", help="The column to predict. Required, unless --formula names it."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="The study directory.  [default: <file stem>.study]"),
    ] = None,
    drop: Annotated[
        list[str] | None, Option(metavar="COL", help="A column to leave out. May be repeated.")
    ] = None,
    allow_leak: Annotated[
        list[str] | None,
        Option(metavar="COL", help="Keep a column that restates the target. May be repeated."),
    ] = None,
    formula: Annotated[
        str | None,
        Option(metavar="TEXT", help='The terms of the linear model, as in "y ~ a*b + log(c)".'),
    ] = None,
    models: Annotated[
        str | None,
        Option(
            metavar="LIST",
            help="The models to try beside the baseline.  "
            "[default: linear,polynomial,additive,trees,mlp,ensemble; with --formula, linear]",
        ),
    ] = None,
    preset: Annotated[
        Preset, Option(help="How many variants of each model to fit.")
    ] = Preset.default,
    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="End by then, with the best model so far.")
    ] = None,
    prefer: Annotated[
        Preference, Option(help="The lowest loss, or the simplest within one standard error of it.")
    ] = Preference.accurate,
    task: Annotated[Task | None, Option(help="Inferred from the target if not given.")] = None,
    family: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="gaussian, poisson, negative_binomial, gamma or tweedie.  [default: best]",
        ),
    ] = None,
    exposure: Annotated[
        str | None,
        Option(metavar="COL", help="What the target is proportional to, such as time at risk."),
    ] = None,
    offset: Annotated[
        str | None, Option(metavar="COL", help="Added to each row's raw score.")
    ] = None,
    monotone: Annotated[
        list[str] | None,
        Option(metavar="COL=DIRECTION", help="increasing or decreasing. May be repeated."),
    ] = None,
    positive: Annotated[
        str | None,
        Option(
            metavar="LABEL",
            help="The positive class.  [default: yes, or the rarer]",
        ),
    ] = None,
    cost: Annotated[
        float | None,
        Option(metavar="RATIO", help="The cost of a false negative over that of a false positive."),
    ] = None,
    split: Annotated[
        SplitMode, Option(help="auto follows any copies, entities or time; random shuffles rows.")
    ] = SplitMode.auto,
    group: Annotated[
        str | None, Option(metavar="COL", help="Keep rows that share this column's value together.")
    ] = None,
    time: Annotated[
        str | None, Option(metavar="COL", help="Validate and test only on later rows.")
    ] = None,
    weight: Annotated[str | None, Option(metavar="COL", help="How much each row counts.")] = None,
    test_size: Annotated[
        float, Option(help="The fraction of rows held out for the test; may be 0.")
    ] = 0.2,
    folds: Annotated[int, Option(help="Folds of the cross-validation.")] = 5,
    seed: Annotated[int, Option(help="Fixes the split, the folds and the networks.")] = 0,
    alpha: Annotated[
        float | None, Option(help="The linear and polynomial penalty.  [default: cross-validated]")
    ] = None,
    trees: Annotated[
        bool | None,
        Option(help="Fit boosted trees, even if --models lacks them.  [default: with mlp]"),
    ] = None,
    diagnose: Annotated[
        bool, Option("--diagnose", help="Add learning curves, bias and variance. Takes more fits.")
    ] = False,
    device: Annotated[str, Option(metavar="cpu|cuda", help="Where the models are fitted.")] = "cpu",
    memory: Memory = None,
    cluster: Cluster = None,
    kind: Kinds = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    header: Header = None,
    delimiter: Delimiter = None,
    na_values: NaValues = None,
    table: TableName = None,
    as_json: AsJson = False,
) -> None:
    """Compare models, choose one, and write a study."""
    start_time = monotonic()
    with suspend_garbage_collection():
        from foldwise.cli.precompile import compile_in_background
        from foldwise.cli.study_views import build_fit_json
        from foldwise.study.storage.directory import REPORT_FILE
        from foldwise.study.workflow import Study

    out = out or get_default_directory(file)
    with ProgressBars() as progress:
        study = Study(
            file,
            target=target,
            out=out,
            drop=drop or (),
            allow_leak=allow_leak or (),
            formula=formula,
            models=models,
            preset=preset.value,
            time_limit=time_limit,
            prefer=prefer.value,
            task=task and task.value,
            family=family,
            exposure=exposure,
            offset=offset,
            monotone=parse_assignments(
                monotone, "--monotone takes COL=DIRECTION, such as age=increasing"
            ),
            positive=positive,
            cost=cost,
            split=split.value,
            group=group,
            time=time,
            weight=weight,
            trees=trees,
            test_size=test_size,
            folds=folds,
            seed=seed,
            alpha=alpha,
            device=device,
            memory=memory,
            cluster=cluster,
            progress=progress,
            kinds=parse_kinds(kind),
            sheet=sheet,
            encoding=encoding,
            decimal=decimal,
            date_order=date_order,
            header=header,
            delimiter=delimiter,
            na_values=na_values,
            table=table,
        )
    study.require_no_leak()
    for paragraph in (*study.findings, study.reading):
        print_text(f"{paragraph}\n", to_stderr=as_json)
    with progress, compile_in_background() if models is None else nullcontext():
        study.fit(progress, start_time)
        if diagnose:
            study.diagnose(progress)
    result = study.result
    if as_json:
        print_json(build_fit_json(result, out))
    else:
        new_findings = [finding for finding in result.findings if finding not in study.findings]
        paragraphs = [
            *new_findings,
            *describe_family_choice(result.reading),
            result.ladder,
            *describe_diagnostics(result.diagnostics),
        ]
        print_text(
            "".join(f"\n{paragraph}\n" for paragraph in paragraphs)
            + f"\nReport: {out / REPORT_FILE}"
        )
        if result.reading.sealed_rows:
            print_text(f"Once you have settled on a model: {format_command('test', out)}")


@handle_messages()
def test(
    directory: StudyDirectory,
    data: Data = None,
    memory: Memory = None,
    cluster: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Score the chosen model on the test set."""
    from foldwise.study.storage.bindings import encode_test_result
    from foldwise.study.storage.directory import REPORT_FILE
    from foldwise.study.storage.saved import SavedStudy

    with ProgressBars() as bars:
        study = SavedStudy.open(directory, data=data, memory=memory, cluster=cluster, progress=bars)
        result = study.test()
    if as_json:
        print_json(encode_test_result(result))
    else:
        print_text(f"{result}\n\nReport: {directory / REPORT_FILE}")


@handle_messages()
def threshold(
    directory: StudyDirectory,
    cost: Annotated[
        float | None,
        Option(metavar="RATIO", help="The cost of a false negative over that of a false positive."),
    ] = None,
    recall: Annotated[
        float | None, Option(metavar="R", help="Find at least this fraction of the positives.")
    ] = None,
    precision: Annotated[
        float | None, Option(metavar="P", help="Be right in at least this fraction of the flags.")
    ] = None,
    top: Annotated[
        float | None, Option(metavar="FRACTION", help="Flag at most this fraction of the rows.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the thresholds of a two-class model, or set one."""
    from foldwise.study.storage.saved import SavedStudy

    study = SavedStudy(directory)
    table = study.threshold(cost=cost, recall=recall, precision=precision, top=top)
    if as_json:
        print_json({"threshold": table.current.threshold, **asdict(table)})
    elif (cost, recall, precision, top) == (None,) * 4:
        print_text(f"{table}\n\nSet one with --cost, --recall, --precision or --top.")
    else:
        print_text(f"{table}\n\nFrom now on, {describe_threshold(study.result.reading)}")


@handle_messages()
def refit(
    directory: StudyDirectory, data: Data = None, memory: Memory = None, cluster: Cluster = None
) -> None:
    """Fit the chosen model on every row: for use, never tested."""
    from foldwise.study.storage.directory import REFIT_FILE
    from foldwise.study.storage.saved import SavedStudy

    with ProgressBars() as bars:
        study = SavedStudy.open(directory, data=data, memory=memory, cluster=cluster, progress=bars)
        study.refit()
    print_text(
        f"Fitted {describe_model(study.result.ladder.chosen)} on every row, and wrote "
        f"{directory / REFIT_FILE}."
    )
    print_text(
        "predict and export now use it. test still scores the model that never saw the test rows."
    )
