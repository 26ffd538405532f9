"""Atomic replacement of a file."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from foldwise.errors import FoldwiseError
from foldwise.formatting import quote_text


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Write `content` so that `path` has either its old content or all of the new."""
    with stage_file(path) as staging_path, staging_path.open("wb") as file:
        file.writelines([content] if isinstance(content, bytes) else content)


@contextmanager
def stage_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` only if the block succeeds."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise FoldwiseError(
            f"Cannot write {quote_text(path, None)}: it is not a regular file. Give a file path."
        )
    staging_path = target.parent / f".foldwise-{secrets.token_hex(8)}.part"
    try:
        staging_path.touch(exist_ok=False)
        try:
            mode = (target if target.exists() else staging_path).stat().st_mode
            _set_mode(staging_path, 0o600)  # the old content may be private
            yield staging_path
            sync_file(staging_path)
            _set_mode(staging_path, mode)
            staging_path.replace(target)
        finally:
            staging_path.unlink(missing_ok=True)
    except OSError as error:
        raise FoldwiseError(f"Cannot write {quote_text(path, None)}: {error.strerror}.") from None


def _set_mode(path: Path, mode: int) -> None:
    with suppress(OSError):  # some file systems, such as FAT, have no permissions
        path.chmod(mode)


def sync_file(path: Path) -> None:
    """Call fsync. Otherwise a power failure could persist a rename without the contents."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())
