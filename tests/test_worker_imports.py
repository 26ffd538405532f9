"""No worker thread is the first to import a module. Each command runs in a fresh process."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

RECORDER = Path(__file__).with_name("record_imports.py")
FRAME_PACKAGES = "pandas polars dask distributed"
ROW_COUNT = 150


@pytest.fixture
def record_imports(tmp_path):
    """Return a function that runs the recorder beside homes.csv, and returns the logged imports."""
    random = np.random.default_rng(0)
    area, town = random.uniform(30, 150, ROW_COUNT), random.choice(["Ayr", "Bath"], ROW_COUNT)
    is_sold = area + random.normal(0, 30, ROW_COUNT) < 90
    homes = pd.DataFrame({"area": area, "town": town, "sold": np.where(is_sold, "yes", "no")})
    homes.to_csv(tmp_path / "homes.csv", index=False)

    def run_recorder(*arguments, hidden_packages="", **variables):
        log = tmp_path / "imports.log"
        log.write_text("")
        variables |= {"IMPORT_LOG": str(log), "HIDDEN_PACKAGES": hidden_packages}
        variables["TTY_COMPATIBLE"] = "1"  # so that rich's refresh thread draws the bars
        result = subprocess.run(
            [sys.executable, "-P", RECORDER, *arguments],
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return log.read_text().splitlines()

    return run_recorder


def test_the_recorder_logs_a_workers_import_and_hides_packages(record_imports):
    code = """
from importlib import import_module, util
from foldwise.parallel.threads import ThreadPool
assert util.find_spec("pandas") is None
with ThreadPool(1) as workers:
    workers.map(import_module, ["colorsys", "os"])
"""
    assert record_imports("-c", code, hidden_packages="pandas") == ["colorsys in worker_0"]


@pytest.mark.parametrize(
    ("memory", "hidden_packages"),
    [
        pytest.param("", "", id="in-memory-frame-packages"),
        pytest.param("--memory 20KB", FRAME_PACKAGES, id="streamed-bare", marks=pytest.mark.slow),
        pytest.param("", FRAME_PACKAGES, id="in-memory-bare", marks=pytest.mark.slow),
        pytest.param("--memory 20KB", "", id="streamed-frame-packages", marks=pytest.mark.slow),
    ],
)
def test_commands_import_on_the_main_thread(record_imports, hidden_packages, memory, tmp_path):
    commands = [
        f"inspect homes.csv {memory}",
        f"fit homes.csv --target sold {memory}",
        "test homes.study",
        "refit homes.study",
        f"predict homes.study homes.csv --out predictions.csv {memory}",
        "export homes.study --onnx homes.onnx",
    ]
    imports = {
        command: record_imports(*command.split(), hidden_packages=hidden_packages)
        for command in commands
    }
    assert imports == {command: [] for command in commands}
    assert len(pd.read_csv(tmp_path / "predictions.csv")) == ROW_COUNT


def test_reading_a_large_file_imports_on_the_main_thread(record_imports, tmp_path):
    """The columns of a large table are converted on several threads."""
    homes = pd.read_csv(tmp_path / "homes.csv")
    pd.concat([homes] * 700).to_csv(tmp_path / "large.csv", index=False)
    assert (tmp_path / "large.csv").stat().st_size > 2_000_000
    assert record_imports("inspect", "large.csv") == []


@pytest.mark.slow
def test_a_streamed_network_refit_imports_on_the_main_thread(record_imports):
    """A refit has no validation scan, so its first kernel is loaded in a worker thread."""
    command = "fit homes.csv --target sold --models mlp --folds 2 --memory 20KB"
    assert record_imports(*command.split()) == []
    assert record_imports("refit", "homes.study") == []


@pytest.mark.slow
def test_dask_worker_processes_import_on_their_main_threads(record_imports):
    command = "fit homes.csv --target sold --models linear --cluster local"
    assert record_imports(*command.split()) == []


LIBRARY_CALLS = {
    "dask-frame": """
import dask.dataframe as dd, pandas as pd
frame = dd.from_pandas(pd.read_csv("homes.csv"), npartitions=3)
fw.Study(frame, "sold", models="linear").fit().test()
""",
    "in-process-cluster": """
from distributed import Client
loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
with Client(processes=False, n_workers=1, threads_per_worker=2, **loopback) as client:
    fw.Study("homes.csv", "sold", models="linear", cluster=client).fit().test()
""",
    "streamed-compiled-passes": """
import numpy as np, polars as pl
values = np.random.default_rng(0).normal(size=(30_000, 41))
frame = pl.DataFrame(values).with_columns(pl.col("column_0") > 0)
fw.Study(frame, "column_0", models="linear", alpha=0.1, memory="40MB").fit()
""",
    "streamed-sparse-passes": """
import numpy as np, pyarrow as pa
random = np.random.default_rng(0)
columns = {name: name + random.integers(40, size=20_000).astype(str) for name in "abcdef"}
frame = pa.table(columns | {"y": random.random(20_000) < 0.5})
fw.Study(frame, "y", models="linear", alpha=0.1, memory="10MB").fit()
""",
}


@pytest.mark.parametrize("name", LIBRARY_CALLS)
def test_studies_import_on_the_main_thread(record_imports, name):
    assert record_imports("-c", f"import foldwise as fw{LIBRARY_CALLS[name]}") == []


@pytest.mark.slow
def test_numba_compiles_in_a_worker_without_importing(record_imports, tmp_path):
    code = """
import numpy as np, foldwise as fw
X = np.random.default_rng(0).normal(size=(60, 400))
fw.LinearClassifier([0.1, 0.01], l1_ratio=1).fit(X, X[:, 0] > 0)
"""
    assert record_imports("-c", code, NUMBA_CACHE_DIR=str(tmp_path / "cache")) == []
    assert any((tmp_path / "cache").rglob("*.nbc"))
