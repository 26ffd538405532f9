"""Each command, in a fresh process, imports only the libraries that it needs."""

import subprocess
import sys

import pytest

import foldwise as fw

UNUSED_BY_FIT = {"sklearn", "pandas", "polars", "narwhals", "matplotlib", "dask", "torch", "onnx"}
UNUSED_BY_FIT |= {"scipy.stats", "scipy.interpolate", "sqlglot", "formulaic"}
UNUSED_BY_PREDICT = UNUSED_BY_FIT | {"scipy.linalg", "scipy.sparse", "scipy.special", "joblib"}
UNUSED_BY_PREDICT |= {"numba", "xgboost", "jinja2", "foldwise.linear.solvers.selection"}
# `-X importtime` omits the modules of `import_module`.
SCRIPT = """
import atexit, pathlib, sys
from foldwise.cli import main
atexit.register(lambda: pathlib.Path("modules.txt").write_text(" ".join(sys.modules)))
main()
"""


@pytest.fixture
def list_imports(tmp_path):
    def list_imports(command):
        subprocess.run([sys.executable, "-c", SCRIPT, *command.split()], check=True)
        return set((tmp_path / "modules.txt").read_text().split())

    return list_imports


def test_help_imports_no_numerical_library(list_imports):
    modules = list_imports("--help")
    assert "typer" in modules
    assert not modules & (UNUSED_BY_PREDICT | {"numpy", "scipy", "pyarrow", "rich"})


@pytest.mark.parametrize("target", ["sold", pytest.param("price", marks=pytest.mark.slow)])
def test_a_fast_fit_and_its_predictions(list_imports, target, tmp_path):
    modules = list_imports(f"fit homes.csv --target {target} --preset fast")
    assert "<img" in (tmp_path / "homes.study" / "report.html").read_text()
    assert not modules & UNUSED_BY_FIT
    modules = list_imports("predict homes.study homes.csv")
    assert not modules & (UNUSED_BY_PREDICT | {"foldwise.study.storage.saved"})


@pytest.mark.parametrize(
    ("kind", "target"),
    [("Classifier", "sold"), pytest.param("Regressor", "price", marks=pytest.mark.slow)],
)
def test_predicting_with_an_ensemble_of_every_learner(list_imports, homes, kind, target):
    options = {
        "Linear": {},
        "Additive": {},
        "BoostedTrees": {},
        "MLP": {"hidden": (8,), "epochs": 1},
    }
    members = [(name, getattr(fw, name + kind)(**options[name])) for name in options]
    model = getattr(fw, "Ensemble" + kind)(members, weights=[0.25] * 4, cv=2)
    fw.save(model.fit(homes[["area", "town"]], homes[target]), "model.safetensors")
    modules = list_imports("predict model.safetensors homes.csv")
    assert {"foldwise.estimators.trees", "foldwise.estimators.mlp"} <= modules
    assert not modules & UNUSED_BY_PREDICT
