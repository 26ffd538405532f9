"""Ranges of whole lines in a text file. No file is mapped, since Windows could not delete it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from foldwise.data.readers.files.source import check_path_exists

MAX_ROW_BYTES = 2_000_000
_CHUNK_BYTES = 1 << 17  # which fits in the cache


@dataclass(frozen=True)
class LineRange:
    path: Path
    start: int  # byte offsets
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start

    def read_bytes(self) -> bytes:
        return b"".join(self.iter_chunks(max(1, self.size)))

    def iter_chunks(self, chunk_bytes: int = _CHUNK_BYTES, overlap: int = 0) -> Iterator[bytes]:
        """Yield the bytes. Each chunk also has the first `overlap` bytes of the next."""
        check_path_exists(self.path)
        with self.path.open("rb") as file:
            for offset in range(self.start, self.end, chunk_bytes):
                file.seek(offset)
                yield file.read(min(chunk_bytes + overlap, self.end - offset))

    def iter_lines(self) -> Iterator[str]:
        with self.path.open("rb") as file:
            file.seek(self.start)
            remaining = self.size
            while line := file.readline(remaining):
                remaining -= len(line)
                yield line.decode()

    def contains(self, text: str) -> bool:
        pattern = text.encode()
        return any(pattern in chunk for chunk in self.iter_chunks(overlap=len(pattern)))

    def count_preceding_lines(self) -> int:
        preceding = replace(self, start=0, end=self.start)
        return sum(chunk.count(b"\n") for chunk in preceding.iter_chunks())

    def estimate_line_bytes(self) -> int:
        """Return the mean line length in a few evenly spaced chunks."""
        starts = range(self.start, self.end, max(_CHUNK_BYTES, self.size // 8))
        sample = b"".join(next(replace(self, start=start).iter_chunks()) for start in starts)
        return max(1, len(sample) // max(1, sample.count(b"\n")))

    def split(self, min_bytes: int, *, has_quotes: bool) -> Iterator[Self]:
        """Yield ranges of at least `min_bytes`, except the last, without splitting quoted cells."""
        start = self.start
        with self.path.open("rb") as file:
            while start < self.end:
                file.seek(start + min_bytes - 1)
                file.readline()
                lines = replace(self, start=start, end=min(file.tell(), self.end))
                chunks = lines.iter_chunks() if has_quotes else ()
                quote_count = sum(chunk.count(b'"') for chunk in chunks)
                # A quote that is not closed within a row's length is a literal, as in 5".
                while (
                    quote_count % 2
                    and file.tell() - lines.end < MAX_ROW_BYTES
                    and (line := file.readline())
                ):
                    quote_count += line.count(b'"')
                start = lines.end if quote_count % 2 else min(file.tell(), self.end)
                yield replace(lines, end=start)
