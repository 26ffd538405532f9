"""Results as text, the same in the terminal and on the page."""

from __future__ import annotations

import math
import shlex
from typing import TYPE_CHECKING

from foldwise.formatting import format_count, format_list, quote_text
from foldwise.table_formats import Document, TextTable

if TYPE_CHECKING:
    from foldwise.metrics.interval import Interval
    from foldwise.report.results import DatasetSummary, Diagnostics, ModelComparison, TestResult

_MODEL_TITLES = {
    "baseline": "the baseline",
    "mlp": "the neural network (mlp)",
    "trees": "boosted trees",
    "ensemble": "the ensemble",
}
_FAMILY_TITLES = {
    "gaussian": "Gaussian",
    "poisson": "Poisson",
    "negative_binomial": "negative binomial",
    "tweedie": "Tweedie",
}
METRIC_LABELS = {
    "error_rate": "error rate",
    "log_loss": "log loss",
    "brier": "Brier score",
    "auc": "AUC",
    "deviance": "deviance",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "bias": "bias",
    "coverage": "interval coverage",
    "cost": "cost per row",
    "recall": "recall",
    "precision": "precision",
}


def describe_model(name: str) -> str:
    return _MODEL_TITLES.get(name, f"the {name} model")


def describe_family(name: str) -> str:
    return _FAMILY_TITLES.get(name, name)


def describe_family_choice(summary: DatasetSummary) -> list[str]:
    """Return one line on a regression's family, or none before it is known."""
    if summary.family is None:
        return []
    shape = "".join(f" with {name} {value:.3g}" for name, value in summary.family_shape.items())
    reason = f", as {summary.family_reason}. --family overrides it" if summary.family_reason else ""
    return [f"Family: {describe_family(summary.family)}{shape}{reason}."]


def format_number(value: float, digits: int = 4) -> str:
    """To `digits` significant digits, or to the whole unit, with an exponent only at extremes."""
    if value == 0 or not math.isfinite(value):
        return "0" if value == 0 else str(value).replace("inf", "∞")
    magnitude = math.floor(math.log10(abs(value)))
    if not -5 <= magnitude < 12:
        return f"{value:.{digits - 1}e}"
    return f"{value:,.{max(digits - 1 - magnitude, 0)}f}"


def format_percentage(value: float) -> str:
    """With one decimal, or two significant digits of a value under 1%."""
    return f"{format_number(100 * value, 2)}%" if 1e-5 < value < 0.01 else f"{value:z.1%}"


def format_metric(value: float, metric: str) -> str:
    is_percentage = metric in ("error_rate", "recall", "precision", "coverage")
    return f"{format_number(100 * value, 3)}%" if is_percentage else format_number(value)


def format_interval(interval: Interval, metric: str) -> str:
    return f"{format_metric(interval.low, metric)} to {format_metric(interval.high, metric)}"


def format_command(*arguments: object) -> str:
    return shlex.join(["foldwise", *map(str, arguments)])


def escape_control_characters(text: str) -> str:
    """A terminal would interpret control characters, and XML forbids them."""
    return "".join(
        character if character.isprintable() or character == "\n" else ascii(character)[1:-1]
        for character in text
    )


def describe_selection(comparison: ModelComparison) -> str:
    """Return what was chosen and why, and the simplest model that is about as good."""
    chosen, loss = describe_model(comparison.chosen), METRIC_LABELS[comparison.loss]
    if len(comparison.candidates) == 1:
        return f"Chose {chosen}, as no other model was fitted."
    if comparison.chosen == "baseline":
        return f"Chose {chosen}, which ignores every column: no model did clearly better."
    gain = 1 - comparison[comparison.chosen].risk.estimate / comparison["baseline"].risk.estimate
    percentage = (
        f"{gain:.0%}" if 0.01 <= gain <= 0.99 else "under 1%" if gain < 0.01 else "over 99%"
    )
    if comparison.chosen != comparison.best:
        return (
            f"Chose {chosen}: the {loss} is {percentage} below the baseline's, and less than one "
            f"standard error above that of {describe_model(comparison.best)}, so the simpler wins."
        )
    opening = f"Chose {chosen}: the {loss} is the lowest, {percentage} below the baseline's"
    if comparison.simplest in (None, comparison.chosen):
        return f"{opening}, and no simpler model comes within one standard error of it."
    return (
        f"{opening}. The simplest model within one standard error is "
        f"{describe_model(str(comparison.simplest))}, which --prefer simple chooses."
    )


def describe_ensemble(comparison: ModelComparison) -> str:
    weights = sorted(comparison.ensemble_weights.items(), key=lambda pair: -pair[1])
    return f"The ensemble is {' + '.join(f'{weight:.2f} {name}' for name, weight in weights)}."


def list_caveats(comparison: ModelComparison) -> list[str]:
    """Return the reasons to doubt the selection."""
    caveats = []
    if comparison.chosen != "baseline" and comparison["baseline"].excess.low <= 0:
        caveats.append(
            "The lead over the baseline could be random: its 95% interval includes zero."
        )
    if (reference := comparison.separate_reference) and reference.excess.high < 0:
        gain = 1 - reference.risk.estimate / comparison[comparison.chosen].risk.estimate
        caveats.append(
            "Boosted trees do clearly better on this table: their "
            f"{METRIC_LABELS[comparison.loss]} is {gain:.1%} lower. If accuracy comes first, add "
            "trees to --models."
        )
    return caveats


def describe_dataset(summary: DatasetSummary) -> list[str]:
    task = summary.task
    if len(summary.classes) == 2:
        task += f", with {quote_text(summary.classes[1])} as the positive class"
    elif summary.classes:
        names = format_list([quote_text(name, 20) for name in summary.classes])
        task += f" into {len(summary.classes):,} classes ({names})"
    target = next(column for column in summary.columns if column.role == "target")
    columns = format_count(sum(column.role == "input" for column in summary.columns), "column")
    lines = [
        f"Predicting {quote_text(summary.target)} from {columns}: {task}.",
        *describe_family_choice(summary),
        *_describe_subsets(summary),
    ]
    if summary.formula is not None:
        lines.insert(1, f"Formula: {escape_control_characters(' '.join(summary.formula.split()))}")
    if summary.task_reason:
        lines.insert(1, f"The task is inferred, as {summary.task_reason}; --task overrides it.")
    if summary.unlabelled_rows:
        rows = format_count(summary.unlabelled_rows, "row")
        explanation = ": empty, or a word such as NA, none or unknown" * (target.kind == "number")
        lines.append(f"Left out {rows} whose target is missing{explanation}.")
    lines += [f"In the target: {note}." for note in target.notes]
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in summary.dropped_columns.items():
        names_by_reason.setdefault(reason, []).append(quote_text(name))
    lines += [
        f"Left out {format_list(names)}: {reason}." for reason, names in names_by_reason.items()
    ]
    return lines + summary.notes


def _describe_subsets(summary: DatasetSummary) -> list[str]:
    test_count = f"{summary.sealed_rows:,}" if summary.sealed_rows else "none"
    lines = [
        f"{format_count(summary.training_rows, 'row')} for training, and {test_count} for the test."
    ]
    lines.append(describe_split(summary))
    if summary.weight is not None:
        lines.append(
            f"Each row counts by its {quote_text(summary.weight)}, in the fit and in the losses."
        )
    if summary.exposure is not None:
        lines.append(f"Each prediction is a rate times the row's {quote_text(summary.exposure)}.")
    if summary.offset is not None:
        lines.append(f"Each row's {quote_text(summary.offset)} is added to its raw score.")
    if summary.threshold is not None:
        lines.append(describe_threshold(summary))
    return lines


def describe_threshold(summary: DatasetSummary) -> str:
    assert summary.threshold is not None
    reason = f"as a false negative costs {summary.cost:g} times a false positive"
    return (
        f"{quote_text(summary.classes[1])} is predicted when its probability is above "
        f"{100 * summary.threshold:.3g}%, {summary.threshold_goal or reason}."
    )


def describe_split(summary: DatasetSummary) -> str:
    """Return one line: which split was used, and why."""
    group_clause = f"{describe_group(summary)} stay on one side"
    time_clause = f"held-out rows have a later {quote_text(summary.time)} than their training rows"
    description = {
        "random": f"shuffled rows{', stratified by class' * summary.is_stratified}",
        "copies": group_clause,
        "groups": group_clause,
        "time": time_clause,
        "time and groups": f"{time_clause}, and {group_clause}",
    }[summary.split]
    reason = f", as {summary.split_reason}" if summary.split_reason else ""
    return (
        f"Split: {description}{reason}."
        + " --split random overrides it." * summary.is_split_detected
    )


def describe_group(summary: DatasetSummary) -> str:
    if summary.split == "copies":
        return "copies of a row"
    names = summary.group_columns if summary.group is None else [summary.group]
    return f"rows with the same {format_list([quote_text(name) for name in names])}"


def describe_diagnostics(diagnostics: Diagnostics) -> list[str]:
    """Return nothing unless `Study.diagnose` has run."""
    if not (diagnostics.learning or diagnostics.bias_variance):
        return []
    decomposition = diagnostics.bias_variance and f"On held-out rows, {diagnostics.bias_variance}."
    return [
        str(item) for item in (diagnostics.learning, decomposition, diagnostics.importance) if item
    ]


def tabulate_comparison(comparison: ModelComparison) -> Document:
    rows = [["model", METRIC_LABELS[comparison.loss], "95% interval", ""]]
    reference = comparison.separate_reference
    for candidate in filter(None, [*comparison.candidates, reference]):
        mark = "chosen" * (candidate.name == comparison.chosen)
        mark = "for reference, never chosen" if candidate is reference else mark
        rows.append(
            [
                candidate.name,
                format_number(candidate.risk.estimate),
                format_interval(candidate.risk, comparison.loss),
                mark,
            ]
        )
    missing = [f"{name} {reason}" for name, reason in comparison.not_fitted.items()]
    split = f"{comparison.folds}-fold cross-validation" if comparison.folds > 1 else "validation"
    heading = f"Loss in {split} (lower is better):"
    members = [describe_ensemble(comparison)] if comparison.ensemble_weights else []
    notes = [*missing, "", *members, describe_selection(comparison), *list_caveats(comparison)]
    return Document(heading, [TextTable(rows, 1)], notes)


def tabulate_test_result(result: TestResult) -> Document:
    rows = [["metric", "estimate", "95% interval", "baseline", "method"]]
    for name, interval in result.metrics.items():
        estimate = format_metric(interval.estimate, name)
        baseline = (
            format_metric(result.baseline[name].estimate, name) if name in result.baseline else ""
        )
        rows.append(
            [
                METRIC_LABELS[name],
                estimate,
                format_interval(interval, name),
                baseline,
                format_method(interval),
            ]
        )
        if name == "error_rate" and result.hoeffding:
            rows.append(
                [
                    "",
                    "",
                    format_interval(result.hoeffding, name),
                    "",
                    format_method(result.hoeffding),
                ]
            )
    heading = (
        f"Tested {describe_model(result.candidate)} on {format_count(result.rows, 'test row')}:"
    )
    return Document(heading, [TextTable(rows, 1)], result.notes)


def format_document(document: Document) -> str:
    (table,) = document.tables
    return "\n".join([document.heading, *align_columns(table.rows), *document.notes])


def format_method(interval: Interval) -> str:
    return f"{interval.method} ({'exact' if interval.exact else 'not exact'})"


def align_columns(rows: list[list[str]]) -> list[str]:
    """Indented lines of a table: a name, a value, an interval, any more values, and a note."""
    name, value, interval, *others, _ = (max(map(len, cells)) for cells in zip(*rows, strict=True))
    lines = []
    for a, b, c, *values, note in rows:
        cells = [f"  {a:{name}}  {b:>{value}}", f"{c:{interval}}", *map(str.rjust, values, others)]
        lines.append("   ".join([*cells, note]).rstrip())
    return lines
