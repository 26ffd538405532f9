"""Files of every format load and give their recorded results. write_fixtures.py writes them."""

import json
import pickle
import shutil
from pathlib import Path

import polars as pl
import pytest
from sklearn.base import clone

import foldwise as fw
from foldwise.nn.built_in import BUILT_IN_CLASSES
from foldwise.store.migrations import FORMAT
from foldwise.store.model_bindings import LEARNERS
from foldwise.store.states import read_state
from foldwise.study.storage.manifest import StudyManifest
from tests.store.observations import load_model, observe_model, observe_study
from tests.store.write_fixtures import fit_models, make_table

DIRECTORIES = sorted((Path(__file__).parent / "formats").iterdir())
RECORDS = {path: json.loads((path / "expected.json").read_text()) for path in DIRECTORIES}

pytestmark = pytest.mark.filterwarnings("ignore::foldwise.FoldwiseWarning")


def list_fixtures(kind):
    return [
        pytest.param(directory / name, record, id=f"{directory.name}-{name}")
        for directory, record in RECORDS.items()
        for name in record[kind]
    ]


def assert_contains(actual, expected, path="", tolerance=1e-4):
    """A later release may add keys, but may lose or change none."""
    if isinstance(expected, dict):
        assert expected.keys() <= actual.keys(), path
        for key, item in expected.items():
            assert_contains(actual[key], item, f"{path}/{key}", tolerance)
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, item in enumerate(expected):
            assert_contains(actual[index], item, f"{path}/{index}", tolerance)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=tolerance, abs=tolerance / 100), path
    else:
        assert actual == expected, path


def get_observed_rows(record):
    return pl.DataFrame(record["table"]).head(len(record["targets"]["values"]))


@pytest.mark.parametrize("directory", DIRECTORIES, ids=lambda directory: directory.name)
def test_every_fixture_has_expected_values(directory):
    names = {path.stem for path in directory.iterdir()}
    assert names == {"expected", *RECORDS[directory]["models"], *RECORDS[directory]["studies"]}


def test_every_earlier_format_has_fixtures():
    """Those of the current format are written when it is released."""
    assert {int(directory.name) for directory in DIRECTORIES} >= set(range(1, FORMAT))


@pytest.mark.slow
def test_the_next_fixtures_hold_every_learner_layer_and_optimizer(tmp_path):
    states = ""
    for _, model in fit_models(make_table(40), make_table(400)):
        fw.save(model, tmp_path / "model")
        states += repr(read_state(tmp_path / "model", content="model"))
    assert [name for name in LEARNERS if f"'class': '{name}" not in states] == []
    assert [name for name in BUILT_IN_CLASSES if f"'class': '{name}'" not in states] == []


@pytest.mark.parametrize(("path", "record"), list_fixtures("models"))
def test_a_model_file_gives_its_recorded_results(path, record, tmp_path):
    model, rows = load_model(path.with_suffix(".safetensors")), get_observed_rows(record)
    assert clone(model).get_params() == model.get_params()
    observed = observe_model(model, rows, record["targets"])
    assert_contains(observed, record["models"][path.name])
    fw.save(model, tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(model)), load_model(tmp_path / "model")):
        assert observe_model(copy, rows, record["targets"]) == observed


@pytest.mark.parametrize(("path", "record"), list_fixtures("studies"))
def test_a_study_gives_its_recorded_results(path, record, tmp_path):
    expected = record["studies"][path.name]
    table = pl.DataFrame(record["table"])[expected["rows"]].select(expected["columns"])
    copy = shutil.copytree(path, tmp_path / path.name)
    stored = json.loads((copy / "study.json").read_text())
    del stored["format"], stored["version"]
    StudyManifest.read(copy).write(tmp_path)
    assert_contains(json.loads((tmp_path / "study.json").read_text()), stored, tolerance=0)

    study = fw.Study.open(copy, data=table)
    assert_contains(observe_study(study, get_observed_rows(record)), expected["observed"])
    page = study.report()
    assert f"Predicting {expected['options']['target']}" in page
    assert page.count('src="data:image/svg') == page.count("<img") > 0
    # A later fit into the directory keeps the test set.
    later = fw.Study(table, out=copy, **expected["options"])
    assert later.sealed_rows.tolist() == expected["test_indices"]


def test_a_format_1_study_that_holds_its_rows_ignores_data(tmp_path):
    """It stores no read options, so it could refuse its own table."""
    copy = shutil.copytree(DIRECTORIES[0] / "two-looks", tmp_path / "study")
    with pytest.warns(fw.FoldwiseWarning, match="--data .* is ignored"):
        result = fw.Study.open(copy, data=pl.DataFrame({"x": [1]})).test()
    assert result == fw.Study.open(copy).test()
