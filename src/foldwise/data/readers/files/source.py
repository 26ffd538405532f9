"""Conversion of a path, a pipe or an archive to one uncompressed, seekable file."""

import bz2
import errno
import gzip
import lzma
import shutil
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import IO, Any, Self

from foldwise.errors import FoldwiseError
from foldwise.formatting import format_list, quote_text

STANDARD_INPUT = "-"
ZIP_SIGNATURE = b"PK\x03\x04"
_WORKBOOK_ENTRIES = frozenset({"[Content_Types].xml", "mimetype"})
_DECOMPRESSORS: dict[tuple[bytes, ...], Callable[[Path], Any]] = {
    (b"\x1f\x8b",): gzip.open,
    tuple(b"BZh%d1AY&" % level for level in range(1, 10)): bz2.open,
    (b"\xfd7zXZ\0",): lzma.open,
}


@dataclass(frozen=True)
class SourceFile:
    path: Path
    name: str  # for messages
    scratch_directory: Path  # for converted copies

    def has_signature(self, *signatures: bytes) -> bool:
        """Test the first bytes, since the extension is often wrong."""
        with self.path.open("rb") as file:
            return file.read(8).startswith(signatures)

    def replace_content(self, content: IO[bytes], file_name: str) -> Self:
        """Copy `content` to the scratch directory, and return a source for the copy."""
        with create_scratch_file(self.scratch_directory / file_name) as copy:
            shutil.copyfileobj(content, copy)
        return replace(self, path=self.scratch_directory / file_name)


def open_source(path: Path, scratch_directory: Path) -> SourceFile:
    source = SourceFile(path, quote_text(path, max_length=None), scratch_directory)
    try:
        if str(path) == STANDARD_INPUT:
            source = replace(source, name="Standard input").replace_content(
                sys.stdin.buffer, "pipe"
            )
        elif not path.is_file():
            with path.open("rb") as pipe:
                source = source.replace_content(pipe, "pipe")
        for signatures, open_compressed in _DECOMPRESSORS.items():
            if source.has_signature(*signatures):
                with open_compressed(source.path) as content:
                    source = source.replace_content(content, open_compressed.__module__)
        return _extract_archive(source) if source.has_signature(ZIP_SIGNATURE) else source
    except FileNotFoundError:
        raise FoldwiseError(f"There is no file {source.name}. Check the path.") from None
    except (gzip.BadGzipFile, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError):
        raise FoldwiseError(f"{source.name} is truncated or corrupt. Copy it again.") from None
    except OSError as error:
        raise FoldwiseError(f"Cannot read {source.name}: {error.strerror or error}.") from None
    except RuntimeError:
        raise FoldwiseError(
            f"{source.name} is encrypted or uses an unsupported compression method. Unzip it first."
        ) from None


def _extract_archive(source: SourceFile) -> SourceFile:
    with zipfile.ZipFile(source.path) as archive:
        names = archive.namelist()
        if _WORKBOOK_ENTRIES.intersection(names):
            return source
        files = [name for name in names if name[-1] != "/" and PurePosixPath(name).name[0] != "."]
        if len(files) != 1:
            raise FoldwiseError(
                f"{source.name} is an archive of {len(files):,} files "
                f"({format_list(list(map(quote_text, files)))}). Unzip it, and pass one of them."
            )
        with archive.open(files[0]) as content:
            return source.replace_content(content, "unzipped")


@contextmanager
def create_scratch_file(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("wb") as file:
            yield file
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise FoldwiseError(
            f"Cannot write a temporary copy of the table in {path.parent}: {error.strerror}. Free "
            "disk space, or set TMPDIR to another disk."
        ) from None


def check_path_exists(path: Path) -> None:
    """Raise FoldwiseError on a worker that cannot access `path`."""
    if not path.exists():
        raise FoldwiseError(
            f"{quote_text(path, None)} does not exist. On a cluster, every worker must have the "
            "data at the same path, and also TMPDIR if the file is not plain UTF-8 or Parquet."
        )
