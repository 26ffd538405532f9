import subprocess
import sys

import pytest

SCRIPT = """
import os, sys, pandas as pd, foldwise as fw
study = fw.Study(pd.DataFrame({"x": range(50), "y": [0.5, 2, 7, 1, 3.5] * 10}), "y", models=())
study.fit()
if os.fork() == 0:
    sys.exit()
os.wait()
print(study.test().rows, len(os.listdir(os.environ["TMPDIR"])))
"""


@pytest.mark.slow
def test_only_the_parent_removes_its_temporary_study(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split() == ["10", "1"]
    assert not list(tmp_path.iterdir())
