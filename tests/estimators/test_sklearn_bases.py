"""An estimator is a full scikit-learn estimator even if it exists before scikit-learn is imported.

Each test runs in a fresh process, as pytest's has already imported scikit-learn.
"""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import foldwise as fw

X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
UNPICKLE = """
import pickle, sys
model = pickle.load(open("model.pickle", "rb"))
assert not hasattr(model, "steps")
assert "sklearn" not in sys.modules
"""
CHECK_INTEGRATION = """
import sklearn
from sklearn.base import BaseEstimator, ClassifierMixin, clone, is_classifier
from sklearn.utils.estimator_checks import check_mixin_order
assert isinstance(model, BaseEstimator) and isinstance(model, ClassifierMixin)
assert is_classifier(model)
check_mixin_order("model", model)
assert repr(clone(model)) == "LinearClassifier(alpha=0.5)"
assert "LinearClassifier" in model._repr_html_()
sklearn.set_config(enable_metadata_routing=True)
routing = model.set_fit_request(groups=True).set_score_request(sample_weight=True)
assert routing.get_metadata_routing().fit.requests == {"sample_weight": None, "groups": True}
"""


@pytest.fixture
def run_script(tmp_path):
    model = fw.LinearClassifier(0.5).fit(X, X.a > 0)
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(model))
    fw.save(model, tmp_path / "model.safetensors")

    def run(script):
        command = [sys.executable, "-c", script]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr

    return run


@pytest.mark.parametrize(
    "setup",
    [
        UNPICKLE,
        "import foldwise as fw; model = fw.load('model.safetensors')",
        "import sklearn, foldwise as fw; model = fw.LinearClassifier(0.5)",
    ],
    ids=["unpickled", "loaded", "sklearn-first"],
)
@pytest.mark.slow
def test_the_import_order_does_not_matter(run_script, setup):
    run_script(setup + CHECK_INTEGRATION)


@pytest.mark.parametrize(
    "condition",
    [
        "repr(model) == 'LinearClassifier(alpha=0.5)'",
        "model.get_params()['alpha'] == 0.5",
        "callable(model.set_fit_request)",
        "'set_params' in dir(model)",
        "model.score([[2, 0], [-2, 0]], [True, True]) == 0.5",
        "model.__sklearn_tags__().estimator_type == 'classifier'",
    ],
)
@pytest.mark.slow
def test_an_inherited_member_imports_scikit_learn(run_script, condition):
    run_script(f"{UNPICKLE}assert {condition}")


def test_commands_on_a_study_do_not_import_scikit_learn(run_script, tmp_path):
    (table := X.assign(y=X.a + X.b**2)).to_csv(tmp_path / "rows.csv", index=False)
    fw.Study(table, "y", models="linear", out=tmp_path / "study").fit()
    run_script("""
import sys
from foldwise.cli.commands import app
for command in ("test study", "refit study", "predict study rows.csv", "export study --onnx onnx"):
    assert not app(command.split(), standalone_mode=False)
    assert "sklearn" not in sys.modules, command
""")
