"""Detection of a text file's delimiter and quoting. A dialect that PyArrow lacks is rewritten."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, dropwhile, islice, pairwise
from typing import Any

from foldwise.data.inference.dates import is_date_text
from foldwise.data.inference.numbers import is_number
from foldwise.data.inference.options import ParseOptions
from foldwise.data.readers.files.header import Row, make_title_limit_error
from foldwise.data.readers.files.layout import SAMPLE_ROWS, find_modal_width
from foldwise.data.readers.files.lines import LineRange
from foldwise.data.readers.files.text import TextFile

_DELIMITERS = "\t;|,"  # on a tie the first wins, since commas also occur inside cells
_TAB_RUN, _WHITE_SPACE_RUN = r" *\t[ \t]*", r"[ \t]+"
_TAIL_BYTES, _TAIL_LINES = 1 << 16, 30
# A quote that starts a tab-separated cell, and is not closed where that cell ends.
_STRAY_QUOTE = re.compile(r'"(?<![^\t]")(?!(?:[^"\t]|"")*+" *(?:[\t\r\n]|$))')


def normalize_dialect(text: TextFile, options: ParseOptions) -> tuple[TextFile, str]:
    """Return `text` or a copy in standard CSV quoting, with the same lines, and its delimiter."""
    delimiter = options.delimiter
    if directive := re.fullmatch(r'"?sep=([ -!#-~\t])"?\s*', "".join(text.head[:1])):
        text, delimiter = text.skip_lines(1), delimiter or directive[1]
    if delimiter == " ":
        return _map_lines(text, partial(_replace_runs, _WHITE_SPACE_RUN)), "\t"
    if delimiter is None:
        text, delimiter = _detect_delimiter(text, options)
    if text.has_backslashes and delimiter != "\\" and _uses_backslash_escapes(text, delimiter):
        # Other escapes stay as they are, since \N is a missing cell.
        unescaped = re.compile(rf'(\\[\\"\r\n{re.escape(delimiter)}])|\\')
        lines = (unescaped.sub(lambda m: m[1] or r"\\", line) for line in text.lines.iter_lines())
        return text.rewrite(_requote_lines(lines, delimiter, escapechar="\\")), delimiter
    if not text.has_quotes:
        return text, delimiter
    if delimiter == "\t" and (line := _find_literal_quote(text)):
        note = f"Quotes are read as text, since one is not closed in line {line:,}."
        return replace(text, has_quotes=False, notes=[*text.notes, note]), delimiter
    split_head = partial(_split_cells, text.head, delimiter)
    if split_head() != split_head(skipinitialspace=True):  # a space precedes an opening quote
        return text.rewrite(_requote_lines(text.lines.iter_lines(), delimiter)), delimiter
    return text, delimiter


def split_rows(
    lines: list[str], delimiter: str, has_quotes: bool = True
) -> tuple[list[int], list[Row]]:
    """Return the 1-based number of each row's last line, and each row's cells."""
    quoting: Any = csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, quoting=quoting)
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    return [end for end, _ in rows], [row for _, row in rows]


def _split_cells(lines: Iterable[str], delimiter: str, **dialect: Any) -> list[Row]:
    """Return no rows if `lines` are not valid in `dialect`."""
    try:
        rows = csv.reader(lines, delimiter=delimiter, **dialect)
        return [[cell.strip() for cell in row] for row in rows]
    except csv.Error:
        return []


def _detect_delimiter(text: TextFile, options: ParseOptions) -> tuple[TextFile, str]:
    lines = [line for line in text.head if line.strip()]
    delimiter = max(_DELIMITERS, key=lambda delimiter: _score_delimiter(lines, delimiter))
    rows = split_rows(lines, delimiter)[1]
    is_one_column = find_modal_width(rows) == 1
    if not rows or (is_one_column and rows[0] and options.get_expected(rows[0][0])):
        return text, delimiter
    if is_one_column and all(re.fullmatch(r'"([^"]|"")*+"', line.strip()) for line in lines):
        # A spreadsheet read each line as one cell, and quoted it.
        unquoted = list(map(_unquote_line, lines))
        for inner in _DELIMITERS:
            if _score_delimiter(unquoted, inner) == len(lines) > 1:
                return _map_lines(text, _unquote_line), inner
    runs = [_WHITE_SPACE_RUN] if is_one_column else _list_runs(rows) if delimiter == "\t" else []
    if run := next((run for run in runs if _is_aligned_table(lines, run)), None):
        return _map_lines(text, partial(_replace_runs, run)), "\t"
    if is_one_column and options.header_row is None and _ends_in_table(text.lines):
        raise make_title_limit_error()
    return text, delimiter


def _score_delimiter(lines: list[str], delimiter: str) -> float:
    """Score `delimiter` by the number of rows with the modal width, if that exceeds 1."""
    if not any(delimiter in line for line in lines):
        return 0.25 if delimiter == "\t" else 0
    rows = _split_cells(lines, delimiter, skipinitialspace=True)
    width = find_modal_width(rows)
    full_rows = [row for row in rows if len(row) == width]
    # Under a one-word header, 1,5 is a number and not two cells.
    if width == 1 or (len(rows[0]) == 1 and width == 2 and is_number(delimiter.join(full_rows[0]))):
        return 0
    return len(full_rows)


def _ends_in_table(lines: LineRange) -> bool:
    tail = replace(lines, start=max(lines.start, lines.end - _TAIL_BYTES)).read_bytes()
    last_lines = tail.decode(errors="replace").splitlines()[-_TAIL_LINES:]
    rows = (_split_cells(last_lines, delimiter) for delimiter in _DELIMITERS)
    return any(sum(len(row) > 2 for row in cells) > 0.9 * _TAIL_LINES for cells in rows)


def _list_runs(rows: list[Row]) -> list[str]:
    """Return the runs of white space that may separate cells, given the `rows` split at tabs."""
    if any("  " in cell and sum(map(is_number, cell.split())) > 1 for cell in rows[-1]):
        return [_WHITE_SPACE_RUN]
    widths = [len(row) for row in rows if len(row) > 1]
    is_ragged = len({*widths[1:], max(widths)}) > 1  # a header may lack the first name
    return [_TAB_RUN, _WHITE_SPACE_RUN] if is_ragged else []


def _is_aligned_table(lines: list[str], run: str) -> bool:
    rows = split_rows([_replace_runs(run, line) for line in lines], "\t")[1]
    width = find_modal_width(rows)
    body = list(dropwhile(lambda row: len(row) != width, rows))
    has_titles = len(rows) - len(body) > (len(rows[0]) == width - 1 > 1)  # R names no row label
    return (
        width > 1
        and all(len(row) == width for row in body)
        and not any(is_number(line.strip()) or is_date_text(line.strip()) for line in lines)
        and (sum(map(is_number, rows[-1])) > has_titles or bool(re.search('" +"', lines[0])))
    )


def _replace_runs(run: str, line: str) -> str:
    segments = line.strip().split('"')
    segments[::2] = [re.sub(run, "\t", segment) for segment in segments[::2]]  # outside quotes
    return '"'.join(segments) + "\n"


def _unquote_line(line: str) -> str:
    return re.sub(r'^"(.*)"(?=\s*$)', lambda match: match[1].replace('""', '"'), line)


def _map_lines(text: TextFile, function: Callable[[str], str]) -> TextFile:
    return text.rewrite(map(function, text.lines.iter_lines()))


def _uses_backslash_escapes(text: TextFile, delimiter: str) -> bool:
    """Return True if more of the lines with an escape are whole rows with it than without it."""
    escapes = ('\\"', f"\\{delimiter}")
    if not any(map(text.lines.contains, escapes)):
        return False
    escaped = (line for line in text.lines.iter_lines() if any(map(line.__contains__, escapes)))
    lines = list(islice(escaped, SAMPLE_ROWS))
    plain_lines = [line for line in text.head if line not in lines]
    width = find_modal_width(_split_cells(plain_lines, delimiter))

    def count_rows(**dialect: Any) -> int:
        rows = (_split_cells([line], delimiter, strict=True, **dialect) for line in lines)
        return sum(len(row) == width for row in chain.from_iterable(rows))

    return count_rows(escapechar="\\") > count_rows()


def _find_literal_quote(text: TextFile) -> int | None:
    """Return the number of a line with a stray quote, if such lines and the next are whole rows.

    Many programs write tab-separated text without any quoting.
    """
    if "".join(text.head[:1]).startswith('"'):
        return None
    tab_count = find_modal_width(split_rows(text.head, "\t", has_quotes=False)[1]) - 1
    pairs = enumerate(pairwise(chain(text.lines.iter_lines(), ["\t" * tab_count])), 1)
    strays = (pair for pair in pairs if '"' in pair[1][0] and _STRAY_QUOTE.search(pair[1][0]))
    sample = list(islice(strays, SAMPLE_ROWS))
    are_rows = all(line.count("\t") == tab_count for _, lines in sample for line in lines)
    if not (sample and tab_count and are_rows):
        return None
    return text.lines.count_preceding_lines() + sample[0][0]


def _requote_lines(lines: Iterable[str], delimiter: str, **dialect: Any) -> Iterator[str]:
    for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **dialect):
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter, lineterminator="\n").writerow(row)
        yield line.getvalue()
