"""The study directory, whose files change together or not at all.

One run at a time writes new files to a hidden staging directory, which one rename then makes the
study's pending change. The next run that opens the study commits the pending files.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from foldwise.errors import FoldwiseError
from foldwise.store.atomic import sync_file

MANIFEST_FILE = "study.json"
MODEL_FILE = "model.safetensors"
TEST_ROWS_FILE = "sealed.safetensors"
ROWS_FILE = "rows.safetensors"
OUT_OF_FOLD_FILE = "out_of_fold.safetensors"
REFIT_FILE = "refit.safetensors"
REPORT_FILE = "report.html"
FIGURES_FILE = "pictures.safetensors"
EARLIER_MODEL_FILE = "model-{}.safetensors"
STUDY_FILES = (
    MANIFEST_FILE,
    MODEL_FILE,
    TEST_ROWS_FILE,
    ROWS_FILE,
    OUT_OF_FOLD_FILE,
    REFIT_FILE,
    REPORT_FILE,
    FIGURES_FILE,
    EARLIER_MODEL_FILE.format("*"),
)

_HIDDEN_PREFIX = ".foldwise-"
_LOCK_FILE, _STAGING_DIRECTORY, _PENDING_DIRECTORY = (
    f"{_HIDDEN_PREFIX}{name}" for name in ("lock", "draft", "pending")
)
CHECKPOINT_DIRECTORY = f"{_HIDDEN_PREFIX}finished"  # the candidates of a fit that has not ended


def is_unused(directory: Path) -> bool:
    """Whether a new study here would overwrite nothing."""
    if not directory.is_dir():
        return not os.path.lexists(directory)
    commit_pending(directory)
    return all(entry.name.startswith(_HIDDEN_PREFIX) for entry in directory.iterdir())


def require_writable(directory: Path) -> None:
    existing_ancestor = next(
        path for path in (directory, *directory.absolute().parents) if path.exists()
    )
    if not (existing_ancestor.is_dir() and os.access(existing_ancestor, os.W_OK)):
        raise FoldwiseError(
            f"Cannot write in {existing_ancestor}. Name another directory with --out."
        )


@contextmanager
def lock_study(directory: Path) -> Iterator[None]:
    """Wait for other runs, and keep them from changing the study. A killed run's lock ends."""
    from filelock import FileLock

    lock = directory / _LOCK_FILE
    # A study that cannot be written can still be read, and so can a directory that is none. This
    # test needs the lock file, which on Windows filelock would delete.
    is_writable = os.access(lock, os.W_OK)
    with (
        FileLock(lock, is_singleton=True, preserve_lock_file=True) if is_writable else nullcontext()
    ):
        yield


def commit_pending(directory: Path) -> None:
    pending = directory / _PENDING_DIRECTORY
    if not pending.is_dir():
        return
    with lock_study(directory):
        if pending.is_dir():  # unless its writer has finished meanwhile
            for file in pending.iterdir():
                file.replace(directory / file.name)
            pending.rmdir()


@contextmanager
def open_transaction(directory: Path) -> Iterator[Path]:
    """Yield an empty directory, whose files all enter the study if the block ends without an error.

    No other run changes the study meanwhile, so read what the change builds on inside the block.
    """
    staging_directory = directory / _STAGING_DIRECTORY
    with _convert_os_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        (directory / _LOCK_FILE).touch()
        with lock_study(directory):
            commit_pending(directory)
            shutil.rmtree(staging_directory, ignore_errors=True)  # a killed run's
            try:
                staging_directory.mkdir()
                yield staging_directory
                for file in staging_directory.iterdir():
                    sync_file(file)
                staging_directory.rename(directory / _PENDING_DIRECTORY)
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)
                commit_pending(directory)


@contextmanager
def _convert_os_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FoldwiseError(
            f"Cannot write in {directory}: {error.strerror}. Its earlier content is unchanged."
        ) from None
