"""The coefficient table of a model file, or of a study's unpenalized linear model."""

from dataclasses import replace
from typing import Any

from foldwise.data.column import ColumnType
from foldwise.errors import FitError, FoldwiseError
from foldwise.estimators.linear import LinearClassifier, LinearRegressor
from foldwise.formatting import format_list, quote_text
from foldwise.linear.inference.summary import Summary
from foldwise.linear.solvers.separation import REMEDY
from foldwise.model_selection.predictors import suppress_warnings
from foldwise.report.results import DatasetSummary
from foldwise.report.wording import describe_group
from foldwise.study.cross_validation import encode_problem
from foldwise.study.diagnostics.findings import MIN_RELIABLE_GROUPS
from foldwise.study.problem import Problem
from foldwise.study.splitting.split import Split
from foldwise.table_formats import PrintableTable


def summarize_model(model: Any, options: dict[str, Any]) -> PrintableTable:
    """`options` are those of a linear model's `summary`."""
    if isinstance(model, LinearClassifier | LinearRegressor):
        if not model.alpha_:
            return model.summary(**options)
        cause = f"This model is penalized (alpha={model.alpha_:.3g}), so it has no standard errors."
    elif not hasattr(model, "summary"):
        cause = f"This {type(model).__name__} has no coefficient table."
    elif options:
        raise FoldwiseError("An additive model's summary takes no option but --format.")
    else:
        return model.summary()
    raise FoldwiseError(f"{cause} Name a study directory, or a linear model fitted with alpha=0.")


def summarize_study(
    split: Split, reading: DatasetSummary, uses_all_rows: bool, options: dict[str, Any]
) -> Summary:
    """Fit the linear model with no penalty on the training rows of `split`."""
    inputs = {column.name for column in reading.columns if column.role == "input"}
    unused = [name for name in split.table.sample.names if name not in inputs | {reading.target}]
    problem = Problem.from_split(
        split, unused, reading.task, has_test_set=False, formula=reading.formula
    )
    problem = replace(problem, usage="unpenalized")
    model, separation = _fit_unpenalized_model(problem, reading)
    if reading.classes:
        options = {"reference_class": model.classes_[int(reading.positive_first)]} | options
    summary = model.summary(**options)
    return replace(
        summary, source=_describe_fit(reading, problem, summary, uses_all_rows, separation)
    )


def _fit_unpenalized_model(problem: Problem, reading: DatasetSummary) -> tuple[Any, str]:
    """Return the model, and what separates the classes if that requires Firth's correction."""
    data = encode_problem(problem, None)
    model: Any = LinearClassifier(0, formula=reading.formula)
    if not reading.classes:
        model = LinearRegressor(0, formula=reading.formula, family=reading.family or "gaussian")
        model.exposure_weights = reading.exposure is not None
        model.power = reading.family_shape.get("power", model.power)
    try:
        with suppress_warnings():  # the table names any infinite estimate
            data.fit(model)
    except FitError as error:
        if REMEDY not in str(error):
            raise
        cause = str(error).removesuffix(REMEDY).strip()
        if problem.is_streamed:
            raise FitError(
                f"{cause} Firth's correction requires the table in memory. Fit again with a larger "
                "--memory, or --drop such a column."
            ) from None
        data.fit(model := replace(model, firth=True))
        return model, cause
    return model, ""


def _describe_fit(
    reading: DatasetSummary,
    problem: Problem,
    summary: Summary,
    uses_all_rows: bool,
    separation: str,
) -> list[str]:
    rows = "all rows" if uses_all_rows else "the training rows"
    lines = [
        f"The unpenalized linear model of {quote_text(reading.target)}, fitted for this table on "
        f"{rows} of {quote_text(reading.source)}"
    ]
    if separation:
        lines.append(f"{separation} The table therefore has Firth's estimates.")
    if texts := [quote_text(c.name) for c in problem.inputs.columns if c.kind is ColumnType.text]:
        lines.append(f"Without the free text of {format_list(texts)}, which requires a penalty.")
    roles = {"weight": reading.weight, **problem.roles.offset_columns}
    settings = [f"formula {quote_text(reading.formula, None)}"] * bool(reading.formula)
    settings += [f"{role} {quote_text(name)}" for role, name in roles.items() if name]
    if settings:
        lines.append(f"With the {format_list(settings)}")
    if summary.errors == "clustered":
        assert problem.groups is not None
        has_few = not problem.is_streamed and problem.groups.max() + 1 < MIN_RELIABLE_GROUPS
        caveat = ". With so few clusters, the intervals are too narrow." * bool(has_few)
        lines.append(f"Clusters: {describe_group(reading)}{caveat}")
    if reading.time:
        lines.append(f"The errors do not allow for dependence along {quote_text(reading.time)}.")
    return lines
