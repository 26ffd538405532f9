import subprocess
import sys

import numpy as np
import pytest

import foldwise as fw
from tests.text_tables import NOISE, make_reviews

pytestmark = pytest.mark.slow

X, y = make_reviews(1500)
TABLE = X.assign(y=y)


def test_a_study_reports_a_text_as_one_column(tmp_path):
    study = fw.Study(TABLE, "y", out=tmp_path).fit()
    assert study.result.diagnostics.importance.columns[0] == "review"
    assert "component" not in (tmp_path / "report.html").read_text("utf-8")
    assert "Without the free text" in str(study.summary())
    X_new, y_new = make_reviews(300, seed=1)
    assert np.std(study.model.predict(X_new) - y_new) < 1.15 * NOISE
    code = (
        "import sys, foldwise; foldwise.load(sys.argv[1]).predict("
        "{'review': 'tasty', 'x': 0, 'shop': 'a'}); assert 'sklearn' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "model.safetensors"], check=True)


def test_a_streamed_fit_equals_that_in_memory(tmp_path, skip_plots):
    TABLE.to_csv(path := tmp_path / "reviews.csv", index=False)
    expected = fw.Study(path, "y", models="linear").fit()
    study = fw.Study(path, "y", models="linear", memory="300kB").fit()
    assert "partitions" in str(study.reading)
    np.testing.assert_allclose(study.model.predict(X), expected.model.predict(X), atol=1e-3)


def test_streamed_integer_codes_beside_a_text_of_one_template(tmp_path, skip_plots):
    stores = np.random.default_rng(1).integers(40, size=len(y))
    target = X.x + np.random.default_rng(2).normal(size=40)[stores]
    notes = [f"the parcel {row} came late" for row in range(len(y))]
    X.assign(review=notes, store=stores, y=target).to_csv(path := tmp_path / "t.csv", index=False)
    study = fw.Study(path, "y", models="additive", memory="300kB").fit()
    assert "partitions" in str(study.reading)
    assert study.model.summary().terms[:2] in {("x", "store (code)"), ("store (code)", "x")}


@pytest.mark.usefixtures("skip_plots")
def test_an_unpenalized_study_drops_text_and_pools_rare_levels(tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 1500))
    table = X[["review"]].assign(
        x=x, city=[f"c{row % 400}" for row in range(1500)], y=3 * x + noise
    )
    study = fw.Study(table, "y", models="linear", alpha=0, split="random").fit()
    assert study.model.encoding_.dropped_columns == {"review": "free text"}
    for model in (study.model, study.refit()):
        assert len(model.encoding_.levels[0]) <= 257
        fw.export_sql(model, tmp_path / "model.sql")
    with pytest.raises(fw.FoldwiseError, match="With --alpha 0, neither is free text"):
        fw.Study(table[["review", "y"]], "y", alpha=0)
