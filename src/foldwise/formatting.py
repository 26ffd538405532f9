"""Formatting of names, values and counts in messages."""

import json
import re
import warnings
from collections.abc import Sequence

from foldwise.errors import FoldwiseWarning

_MAX_LISTED_ITEMS = 5
# What a spreadsheet would run as a formula. A signed number, or a lone sign, is harmless.
_FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.,]*%?(e[+-]?\d+)?$)")


def quote_text(text: object, max_length: int | None = 60) -> str:
    """Return `text` in double quotes, truncated to `max_length`, with control codes escaped."""
    string = str(text)
    if max_length and len(string) > max_length:
        string = string[: max_length - 3] + "..."
    return json.dumps(string, ensure_ascii=not string.isprintable())


def escape_text(text: object) -> str:
    """Return `text` unchanged if it is printable, and otherwise quoted and escaped."""
    return str(text) if str(text).isprintable() else quote_text(text)


def escape_formulas(labels: Sequence[str]) -> list[str]:
    """Return `labels` for a CSV file, in which a spreadsheet reads each as text."""
    if formulas := dict.fromkeys(filter(_FORMULA.match, labels)):
        warn(
            f"A spreadsheet would run {format_list([quote_text(label) for label in formulas])} as "
            "a formula, so an apostrophe goes in front."
        )
    return [f"'{label}" if label in formulas else label for label in labels]


def format_count(count: int, noun: str) -> str:
    """Return the count with the singular or plural noun, as in "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Sequence[str]) -> str:
    """Join the first `items` with commas, and append the number of omitted ones."""
    omitted_count = len(items) - _MAX_LISTED_ITEMS
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(items[:_MAX_LISTED_ITEMS]) + suffix


def warn(message: str) -> None:
    """Issue `message` as a FoldwiseWarning."""
    warnings.warn(message, FoldwiseWarning, stacklevel=2)
