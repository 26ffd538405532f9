"""A statistical table as text, CSV, HTML, Markdown or LaTeX. Users' text is escaped in each."""

import csv
import html
import io
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from foldwise.formatting import escape_formulas, escape_text

_MIN_PRINTED_P_VALUE = 1e-300  # smaller values lose digits and then underflow to 0
# Also what would start a list, or become a link.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|^[-+]|:(?=//)|(?<=www)\.")
_LATEX_REPLACEMENTS = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\`{}",
        '"': r'\texttt{"}',
        "θ": r"$\theta$",
        "σ": r"$\sigma$",
        "χ": r"$\chi$",
        "·": r"$\cdot$",
    }
    | {power: rf"\textsuperscript{{{digit}}}" for digit, power in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
)


class TextTable(NamedTuple):
    """Formatted cells. The first row is the header."""

    rows: list[list[str]]
    label_count: int  # the leading columns that hold text; the others hold numbers


class Document(NamedTuple):
    heading: str
    tables: list[TextTable]
    notes: list[str]


class HtmlResult:
    """A result that a notebook shows as escaped HTML."""

    def _build_document(self) -> Document:
        """Return the rounded tables, for reading. A result of one line needs no table."""
        return Document(repr(self), [], [])

    def _repr_html_(self) -> str:
        return render_html(self._build_document())


class PrintableTable(HtmlResult, ABC):
    """A result that prints in a terminal and in a notebook, and converts to other formats."""

    @abstractmethod
    def _build_document(self) -> Document:
        """Return the rounded tables, for reading."""

    @abstractmethod
    def _build_csv_columns(self) -> dict[str, Any]:
        """Return one unrounded table, for programs."""

    def to_text(self) -> str:
        """Return the printed form: a heading, aligned tables and notes."""
        return _render_text(self._build_document())

    def to_csv(self) -> str:
        """Return one table of unrounded numbers, without the notes.

        An apostrophe precedes text that a spreadsheet would run as a formula.
        """
        return _render_csv(self._build_csv_columns())

    def to_markdown(self) -> str:
        """Return the content of `to_text` as GitHub-flavored Markdown."""
        return _render_markdown(self._build_document())

    def to_latex(self) -> str:
        """Return the content of `to_text` as a LaTeX `table`, which requires no package."""
        return _render_latex(self._build_document())

    def __repr__(self) -> str:
        return self.to_text()


def format_table(columns: dict[str, Any], label_count: int) -> TextTable:
    cells = [
        [_format_cell(value, name == "p_value") for value in values]
        for name, values in columns.items()
    ]
    header = [name.replace("_", " ") for name in columns]
    return TextTable([header, *map(list, zip(*cells, strict=True))], label_count)


def _render_text(document: Document) -> str:
    tables = [
        "\n".join("  ".join(row).rstrip() for row in _align(table)) for table in document.tables
    ]
    return "\n\n".join([document.heading, *tables, "\n".join(document.notes)])


def _render_csv(columns: dict[str, Any]) -> str:
    """Numbers keep all their digits, and NaN is an empty cell."""
    cells = [
        escape_formulas(["" if value != value else str(value) for value in values])
        if any(isinstance(value, str) and value for value in values)
        else ["" if value != value else value for value in values]
        for values in columns.values()
    ]
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows([columns, *zip(*cells, strict=True)])
    return output.getvalue()


def render_html(document: Document) -> str:
    def render_row(index: int, row: list[str]) -> str:
        tag = "td" if index else "th"
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"

    tables = "".join(
        f"<table>{''.join(render_row(*pair) for pair in enumerate(table.rows))}</table>"
        for table in document.tables
    )
    notes = "<br>".join(map(html.escape, document.notes))
    # The class keeps a notebook from reading the $ in a name as mathematics.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(document.heading)}</p>'
        f"{tables}<p>{notes}</p></div>"
    )


def _render_markdown(document: Document) -> str:
    blocks = [_escape_markdown(document.heading)]
    for table in document.tables:
        header, *rows = _align(_convert_cells(table, _escape_markdown, str))
        rule = [
            "-" * len(name) if index < table.label_count else "-" * max(len(name) - 1, 1) + ":"
            for index, name in enumerate(header)
        ]
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows]))
    blocks.append("\n".join(f"- {_escape_markdown(note)}" for note in document.notes))
    return "\n\n".join(blocks)


def _render_latex(document: Document) -> str:
    lines = [
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{_escape_latex(document.heading)}}}",
    ]
    for table in document.tables:
        cells = _align(_convert_cells(table, _escape_latex, _format_latex_number))
        header, *rows = (" & ".join(row) + r" \\" for row in cells)
        alignment = "l" * table.label_count + "r" * (len(cells[0]) - table.label_count)
        lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", header, r"\hline", *rows]
        lines += [r"\hline", r"\end{tabular}\par\medskip"]
    notes = [rf"{_escape_latex(note)}\par" for note in document.notes]
    return "\n".join([*lines, r"\raggedright", *notes, r"\end{table}"])


def _format_cell(value: object, is_p_value: bool) -> str:
    if not isinstance(value, float):
        return escape_text(value)
    if is_p_value and value < _MIN_PRINTED_P_VALUE:
        return f"<{_MIN_PRINTED_P_VALUE:g}"
    return "" if math.isnan(value) else f"{value:.4g}"


def _convert_cells(
    table: TextTable, convert_text: Callable[[str], str], convert_number: Callable[[str], str]
) -> TextTable:
    (header, *rows), count = table
    rows = [[*map(convert_text, row[:count]), *map(convert_number, row[count:])] for row in rows]
    return TextTable([list(map(convert_text, header)), *rows], count)


def _align(table: TextTable) -> list[list[str]]:
    widths = [max(map(len, column)) for column in zip(*table.rows, strict=True)]
    return [
        [
            cell.ljust(width) if index < table.label_count else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        for row in table.rows
    ]


def _escape_markdown(text: str) -> str:
    return html.escape(_MARKDOWN_SYNTAX.sub(r"\\\g<0>", text), quote=False)


def _escape_latex(text: str) -> str:
    """Empty braces prevent a dash, and keep a line break from taking [ or * as its argument."""
    return re.sub(r"^(?=\s*[\[*])|(?<=-)(?=-)", "{}", text.translate(_LATEX_REPLACEMENTS))


def _format_latex_number(number: str) -> str:
    number = re.sub(r"e\+?(-?)0*(\d+)", r"\\times10^{\1\2}", number).replace("inf", r"\infty")
    return number and f"${number}$"
