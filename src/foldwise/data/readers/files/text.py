"""Detection of a file's encoding, and its conversion to UTF-8."""

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, Self
from uuid import uuid4

from foldwise.data.readers.files.layout import SAMPLE_ROWS
from foldwise.data.readers.files.lines import LineRange
from foldwise.data.readers.files.source import SourceFile, create_scratch_file
from foldwise.data.readers.raw_table import EmptyTableError
from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text

# The encodings that spreadsheets write. Unrestricted, chardet detects € signs as Hebrew.
_ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{page}" for page in (850, 874, 932, 949, *range(1250, 1259))),
    *("mac-roman", "gb18030", "big5", "euc-jp", "koi8-r"),
]
_CHUNK_BYTES = 1 << 17
_SAMPLE_BYTES = 1 << 20
_CONTROL_BYTE = re.compile(rb"[\0-\x08\x0e-\x1f]")  # in UTF-16, ISO-2022 and binary files
_WORD = re.compile(rb"[@-~\x80-\xff]{3,}|[\x80-\xff]{2}")
_LONE_CARRIAGE_RETURN = re.compile(rb"\r[^\n]")


@dataclass(frozen=True)
class TextFile:
    source: SourceFile
    lines: LineRange  # UTF-8, with \n or \r\n line endings, after any byte-order mark
    notes: list[str]
    has_quotes: bool
    has_backslashes: bool

    @cached_property
    def head(self) -> list[str]:
        """The first lines."""
        return list(islice(self.lines.iter_lines(), SAMPLE_ROWS))

    def skip_lines(self, line_count: int) -> Self:
        size = sum(len(line.encode()) for line in islice(self.lines.iter_lines(), line_count))
        return replace(self, lines=replace(self.lines, start=self.lines.start + size))

    def rewrite(self, lines: Iterable[str]) -> Self:
        """Return a copy that has `lines` in place of its own, at the same line numbers."""
        path = self.source.scratch_directory / uuid4().hex
        padding = "\n" * self.lines.count_preceding_lines()
        copy = replace(_write_text(path, chain([padding], lines)), start=len(padding))
        return replace(self, lines=copy, has_quotes=self.has_quotes or copy.contains('"'))


class _ByteSummary(NamedTuple):
    non_ascii_offset: int | None  # of the first chunk that is not ASCII
    has_quotes: bool
    has_backslashes: bool


def open_text(source: SourceFile, encoding: str | None, has_format_1_rules: bool) -> TextFile:
    lines, notes = LineRange(source.path.resolve(), 0, source.path.stat().st_size), []
    head = next(lines.iter_chunks(), b"")
    non_ascii_offset, *flags = _summarize_bytes(lines)
    if encoding is None:
        # The sample starts near the first non-ASCII byte, which may be in the last row.
        sample = replace(lines, start=non_ascii_offset or 0)
        is_ascii = non_ascii_offset is None and not _CONTROL_BYTE.search(head)
        encoding = "ascii" if is_ascii else _detect_encoding(sample, source, has_format_1_rules)
        if not encoding.lower().startswith(("ascii", "utf")):
            notes.append(
                f"Read as {encoding}. If characters are wrong, set another with --encoding."
            )
    try:
        is_utf8 = codecs.lookup(encoding).name in ("ascii", "utf-8", "utf-8-sig")
        if not is_utf8 or _LONE_CARRIAGE_RETURN.search(head):
            path = source.scratch_directory / "text"
            lines = _write_text(path, _decode_chunks(source.path, encoding))
            _, *flags = _summarize_bytes(lines)
        elif non_ascii_offset is not None:
            for _ in _decode_chunks(source.path, encoding, newline="\n"):
                pass  # raises UnicodeError on an invalid byte
    except LookupError:
        raise FoldwiseError(
            f"There is no encoding {quote_text(encoding)}. Set --encoding to a codec such as "
            "utf-8 or cp1252."
        ) from None
    except UnicodeError:
        line_number = 1  # UTF-16 without a byte-order mark fails whatever `errors` is
        with suppress(UnicodeError), source.path.open(encoding=encoding, errors="replace") as text:
            line_number = next((n for n, line in enumerate(text, 1) if "\ufffd" in line), 1)
        raise FoldwiseError(
            f"Line {line_number:,} of {source.name} is not {encoding} text. Set the file's "
            "encoding with --encoding (encoding= in read_table), or save it as UTF-8."
        ) from None
    if next(lines.iter_chunks(), b"").startswith(codecs.BOM_UTF8):
        lines = replace(lines, start=len(codecs.BOM_UTF8))
    if not any(re.search(rb'[^\s,;|"]', chunk) for chunk in lines.iter_chunks()):
        raise EmptyTableError(f"{source.name} is empty. It needs a header and rows.")
    return TextFile(source, lines, notes, *flags)


def _summarize_bytes(lines: LineRange) -> _ByteSummary:
    non_ascii_offset, has_quotes, has_backslashes = None, False, False
    for index, chunk in enumerate(lines.iter_chunks(_CHUNK_BYTES)):
        has_quotes = has_quotes or b'"' in chunk
        has_backslashes = has_backslashes or b"\\" in chunk
        if non_ascii_offset is None and not chunk.isascii():
            non_ascii_offset = index * _CHUNK_BYTES
    return _ByteSummary(non_ascii_offset, has_quotes, has_backslashes)


def _detect_encoding(lines: LineRange, source: SourceFile, has_format_1_rules: bool) -> str:
    sample = next(lines.iter_chunks(_SAMPLE_BYTES))
    if not _CONTROL_BYTE.search(sample):
        if len(sample) < lines.size:
            sample = sample.rpartition(b"\n")[0] or sample
        with suppress(UnicodeError):
            sample.decode()
            return "utf-8"  # without importing the detector, which would slow a small command
        # Numbers and English dilute the detector's evidence, and a sign such as £ gives none.
        # A format-1 model's labels were decoded on the evidence of all bytes.
        if not has_format_1_rules:
            words = dict.fromkeys(_WORD.findall(sample))
            sample = b" ".join(word for word in words if not word.isascii())
    import chardet

    encoding = chardet.detect(
        sample, include_encodings=_ENCODINGS, empty_input_encoding="cp1252", prefer_superset=False
    )["encoding"]
    if encoding is None:
        raise FoldwiseError(
            f"{source.name} is not recognised as text, a workbook or Parquet. Save it as CSV "
            "or, if it is CSV, set its encoding with --encoding (encoding= in read_table)."
        )
    return encoding


def _decode_chunks(path: Path, encoding: str, newline: str | None = None) -> Iterator[str]:
    with path.open(encoding=encoding, newline=newline) as text:
        yield from iter(partial(text.read, _CHUNK_BYTES), "")


def _write_text(path: Path, texts: Iterable[str]) -> LineRange:
    with create_scratch_file(path) as file:
        file.writelines(map(str.encode, texts))
        return LineRange(path.resolve(), 0, file.tell())
