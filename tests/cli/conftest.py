import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from foldwise.cli.commands import app


@pytest.fixture
def run_command():
    def run_command(*arguments, code=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run_command


@pytest.fixture(autouse=True)
def homes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    area = random.uniform(30, 150, 200).round(1)
    frame = pd.DataFrame(
        {
            "area": area,
            "town": random.choice(["Ayr", "Bath"], 200),
            "price": 2 * area + random.normal(0, 20, 200),
            "sold": np.where(area + random.normal(0, 30, 200) < 90, "yes", "no"),
        }
    )
    frame.to_csv("homes.csv", index=False)
    return frame
