import errno
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

import foldwise as fw
from foldwise.estimators.baseline import BaselineClassifier, BaselineRegressor
from foldwise.model_selection.splitting import make_folds
from foldwise.store import read_state, write_state
from tests.out_of_fold import fit_with_folds

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "blank": None,
        "size": np.where(np.arange(60) % 9, RANDOM.normal(size=60), np.nan),
        "colour": RANDOM.choice(["red", "<script>", "Zoë"], 60),
        "day": pd.date_range("2024-01-01", periods=60, freq="D"),
    }
)
Y = RANDOM.normal(size=60)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "model.safetensors"
    fw.save(BaselineRegressor().fit(FRAME, Y), path)
    return path


def test_a_loaded_regressor_has_the_same_bits_and_intervals(path):
    model = BaselineRegressor(cv=3, random_state=np.int64(7))
    fit_with_folds(model, FRAME, Y, make_folds(3, 60))
    fw.save(model, path)
    loaded = fw.load(path)
    assert (loaded.get_params(), loaded.encoding_) == (model.get_params(), model.encoding_)
    np.testing.assert_array_equal(loaded.predict(FRAME), model.predict(FRAME))
    np.testing.assert_array_equal(loaded.predict_interval(FRAME), model.predict_interval(FRAME))
    content = path.read_bytes()
    fw.save(loaded, path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    "y",
    [
        Y > 0,
        np.sign(Y),
        np.int8(Y),
        Y.round().astype(str),
        FRAME.colour,
        FRAME.colour.str.encode("utf8"),
    ],
)
def test_classes_keep_their_type(path, y):
    model = BaselineClassifier().fit(FRAME, y)
    fw.save(model, path)
    np.testing.assert_array_equal(fw.load(path).classes_, model.classes_, strict=True)
    np.testing.assert_array_equal(fw.load(path).predict_proba(FRAME), model.predict_proba(FRAME))


def test_a_splitter_is_kept_by_name_only(path):
    fw.save(BaselineRegressor(cv=KFold(3)).fit(FRAME, Y), path)
    assert fw.load(path).cv == "<KFold>"


@pytest.mark.parametrize("weights", [{0: 1.0, 1: 5}, {"a/b": 2, "$c": 1}])
def test_a_dict_parameter_keeps_its_keys(path, weights):
    y = np.array(list(weights))[(Y > 0) * 1]
    model = fw.MLPClassifier(hidden=(), epochs=1, cv=2, class_weight=weights)
    fw.save(model.fit(FRAME[["size"]], y), path)
    assert fw.load(path).class_weight == weights


def test_a_state_round_trips(path):
    grid = np.arange(12.0).reshape(3, 4)
    arrays = [grid, grid.T, grid[:, ::2], grid > 3, grid[:0], np.array(2, np.int8)]
    scalars = {"text": "Zoë", "none": None, "nested": [{"big": 10**30, "far": -np.inf}]}
    write_state({"arrays": arrays, "plain": scalars}, path)
    state = read_state(path)
    assert state["plain"] == scalars
    for loaded, array in zip(state["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(loaded, array, strict=True)
        assert loaded.flags.writeable
    assert state["arrays"][1].flags.f_contiguous


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: content[:100],
        lambda content: content[:-1],
        lambda content: content[:-1] + bytes([content[-1] ^ 1]),
        lambda content: content.replace(b"red", b"rod"),
    ],
)
def test_a_damaged_file_is_rejected(path, corrupt):
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(fw.FoldwiseError, match="truncated or damaged"):
        fw.load(path)


@pytest.mark.parametrize("content", [b"", b"x,y\n1,2\n", safetensors.numpy.save({"w": Y})], ids=len)
def test_a_foreign_file_is_rejected(path, content):
    path.write_bytes(content)
    with pytest.raises(fw.FoldwiseError, match="not written by foldwise"):
        fw.load(path)


def test_a_newer_format_is_rejected(path):
    header = json.dumps({"format": 3, "written_by": "9.0"})
    safetensors.numpy.save_file({}, path, {"foldwise": header})
    with pytest.raises(fw.FoldwiseError, match=r"9\.0.*Upgrade"):
        fw.load(path)


def test_a_file_cannot_name_an_arbitrary_class(path):
    write_state(read_state(path, content="model") | {"class": "os.system"}, path, content="model")
    with pytest.raises(fw.FoldwiseError, match="does not know"):
        fw.load(path)


def test_other_content_an_absent_file_and_a_directory_are_rejected(path):
    write_state({}, path, content="sealed rows")
    with pytest.raises(fw.FoldwiseError, match='holds "sealed rows", not "model"'):
        fw.load(path)
    with pytest.raises(fw.FoldwiseError, match="no file"):
        fw.load(path.parent / "absent")
    with pytest.raises(fw.FoldwiseError, match="is a directory"):
        fw.load(path.parent)


def test_an_unfitted_model_a_foreign_model_and_an_invalid_path_are_rejected(path):
    with pytest.raises(NotFittedError):
        fw.save(BaselineRegressor(), path)
    with pytest.raises(fw.FoldwiseError, match="DummyRegressor cannot be saved"):
        fw.save(DummyRegressor(), path)
    for invalid_path in (path.parent, path.parent / "absent" / "model"):
        with pytest.raises(fw.FoldwiseError, match="Cannot write"):
            fw.save(fw.load(path), invalid_path)


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch, error):
    def raise_error(descriptor):
        raise error

    content = path.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_error)
    with pytest.raises((fw.FoldwiseError, KeyboardInterrupt)):
        fw.save(BaselineRegressor().fit(FRAME, -Y), path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (content, [path])


def test_a_write_over_the_file_size_limit_names_the_cause(path):
    resource = pytest.importorskip("resource")
    content, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(fw.FoldwiseError, match=r"Cannot write .*: File too large"):
            write_state({"rows": np.zeros(10_000)}, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (content, [path])


def test_a_new_file_has_default_permissions_and_a_replaced_file_keeps_its_mode(path):
    (reference := path.with_name("usual")).touch()
    assert path.stat().st_mode == reference.stat().st_mode
    path.chmod(0o640)
    write_state({}, path)
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_new_file_is_saved_where_chmod_fails(tmp_path, monkeypatch):
    model = fw.LinearRegressor(0).fit([[0], [1], [2]], [1, 3, 5])

    def raise_permission_error(*arguments, **options):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "chmod", raise_permission_error)
        fw.save(model, tmp_path / "m.safetensors")
    np.testing.assert_allclose(fw.load(tmp_path / "m.safetensors").coef_, [2])
