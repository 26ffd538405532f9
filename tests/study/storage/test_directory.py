import errno
import itertools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import pytest

from foldwise import FoldwiseError, Study
from foldwise.study.storage.directory import is_unused, lock_study, open_transaction
from foldwise.study.storage.manifest import StudyManifest

pytestmark = pytest.mark.usefixtures("skip_plots")


def fit_study(frame, out, **options):
    return Study(frame, "leaves", out=out, models=(), **options).fit()


@pytest.mark.parametrize("name", ["report.html", "study.json", "notes.txt"])
def test_a_directory_that_is_not_a_study_is_unchanged(customers, tmp_path, read_files, name):
    (tmp_path / name).write_text('{"mine": true}')
    for out in (tmp_path, tmp_path / name, tmp_path / name / "below"):
        with pytest.raises(FoldwiseError, match="--out"):
            fit_study(customers, out)
    assert read_files(tmp_path) == {name: b'{"mine": true}'}


def test_the_lock_file_outlasts_its_release_on_every_platform(tmp_path):
    """On Windows, filelock deletes it unless `preserve_lock_file` is set."""
    with open_transaction(tmp_path):
        pass
    with lock_study(tmp_path):
        lock = filelock.FileLock(
            tmp_path / ".foldwise-lock", is_singleton=True, preserve_lock_file=True
        )
        assert lock.is_locked


def test_users_files_inside_a_study_are_kept(customers, tmp_path):
    fit_study(customers, tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    fit_study(customers, tmp_path, drop="age").test()
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:100], "damaged"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "newer"),
    ],
)
def test_an_unreadable_manifest_is_not_replaced(customers, tmp_path, edit, message):
    fit_study(customers, tmp_path)
    manifest = tmp_path / "study.json"
    manifest.write_text(edit(manifest.read_text()))
    with pytest.raises(FoldwiseError, match=message):
        fit_study(customers, tmp_path)


@pytest.mark.parametrize("has_earlier_fit", [False, True])
def test_a_kill_at_any_rename_leaves_the_old_study_or_the_new(
    customers, tmp_path, monkeypatch, has_earlier_fit
):
    """A copy taken before each rename is what a kill at that moment would leave."""
    study_directory, counter = tmp_path / "work", itertools.count()
    study_directory.mkdir()
    models = (
        {fit_study(customers, study_directory / "s").result.model} if has_earlier_fit else set()
    )

    def copy_before(rename):
        def copy_and_rename(*paths):
            shutil.copytree(study_directory, tmp_path / f"stop{next(counter)}")
            return rename(*paths)

        return copy_and_rename

    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", copy_before(os.rename))
        patch.setattr(os, "replace", copy_before(os.replace))
        models.add(fit_study(customers, study_directory / "s", drop="age").result.model)

    snapshots = [snapshot / "s" for snapshot in tmp_path.glob("stop*")]
    assert len(snapshots) >= 3
    if has_earlier_fit:
        assert {Study.open(snapshot).test().model for snapshot in snapshots} == models
    else:
        assert {
            Study.open(snapshot).test().model for snapshot in snapshots if not is_unused(snapshot)
        } == models


def test_ctrl_c_while_writing_leaves_no_temporary_files(
    customers, tmp_path, monkeypatch, read_files
):
    fit_study(customers, tmp_path / "old")
    before = read_files(tmp_path / "old")

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_text", interrupt)
    for name in ("old", "new"):
        with pytest.raises(KeyboardInterrupt):
            fit_study(customers, tmp_path / name, drop="age")
    assert is_unused(tmp_path / "new")
    assert read_files(tmp_path / "old") == before


def test_a_full_disk_at_any_file_leaves_the_study_as_it_was(
    customers, tmp_path, monkeypatch, read_files
):
    fit_study(customers, tmp_path)
    before, study = (
        read_files(tmp_path),
        Study(customers, "leaves", out=tmp_path, models=(), drop="age"),
    )

    def make_failing_fsync(file_count):
        def fsync(file):
            if next(file_count) == 0:
                raise OSError(errno.ENOSPC, "No space left on device")

        return fsync

    for file_count in range(5):
        monkeypatch.setattr(os, "fsync", make_failing_fsync(itertools.count(file_count, -1)))
        with pytest.raises(FoldwiseError, match="No space left"):
            study.fit()
        assert read_files(tmp_path) == before


def test_runs_into_one_directory_are_serialized_and_all_kept(customers, tmp_path):
    studies = [
        Study(customers, "leaves", out=tmp_path / "s", models=(), drop=name)
        for name in ("age", "plan", "spend")
    ]
    with ThreadPoolExecutor(3) as executor:
        with pytest.raises(KeyboardInterrupt), open_transaction(tmp_path / "s"):
            futures = [executor.submit(study.fit) for study in studies]
            with pytest.raises(TimeoutError):
                futures[0].result(0.3)
            raise KeyboardInterrupt
        assert [future.exception() for future in futures] == [None] * 3
    assert len(StudyManifest.read(tmp_path / "s").fits) == 3
    assert Study.open(tmp_path / "s").test().rows == 60


def test_a_killed_runs_staging_directory_is_cleared(customers, tmp_path):
    (tmp_path / ".foldwise-draft").mkdir()
    (tmp_path / ".foldwise-draft" / "half.safetensors").write_text("half")
    fit_study(customers, tmp_path)
    assert not list(tmp_path.rglob("half*"))
