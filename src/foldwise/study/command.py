"""The command that repeats a fit."""

from typing import Any

import numpy as np

from foldwise.report.wording import format_command


def format_fit_command(path: str | None, **options: Any) -> str:
    """Return the command, or for a data frame the Python call, with these `Study` options."""
    options = {k: v.item() if isinstance(v, np.generic) else v for k, v in options.items()}
    options = {name: value for name, value in options.items() if value not in (None, [])}
    if path is None:
        arguments = ", ".join(f"{name}={value!r}" for name, value in options.items())
        return f"foldwise.Study(frame, {arguments}).fit()"
    words: list[object] = []
    for name, option in (("monotone", "monotone"), ("kinds", "kind")):
        options[option] = [f"{column}={value}" for column, value in options.pop(name, {}).items()]
    if "trees" in options:
        words.append("--trees" if options.pop("trees") else "--no-trees")
    for name, values in options.items():
        for value in values if isinstance(values, list) else [values]:
            words += [f"--{name.replace('_', '-')}", value]
    return format_command("fit", path, *words)
