"""Install foldwise as a user would, into clean environments, and run its main job in each.

These need a package index, so plain `pytest` leaves them out. `make install-check` runs them.
"""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]
PINNED_PYTHON = (PROJECT / ".python-version").read_text().strip()
LATEST_PYTHON = "3.15"  # ONNX Runtime has no build for it, so the test suite cannot run there
UV = [sys.executable, "-m", "uv", "--quiet"]
EXTRAS = "[dask,duckdb,onnx,readstat]"
# Root may write anywhere, unless it gives that up.
DROP_PRIVILEGES = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


def run_process(*arguments, code=0, **options):
    hidden_variables = ("PYTHONPATH", "NUMBA_CACHE_DIR")
    env = {name: value for name, value in os.environ.items() if name not in hidden_variables}
    env |= options.pop("env", {})
    result = subprocess.run(arguments, capture_output=True, text=True, env=env, **options)
    assert result.returncode == code, result.stderr
    return result


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source archive, so that a file missing from either shows."""
    directory = tmp_path_factory.mktemp("dist")
    run_process(*UV, "build", "--out-dir", directory, PROJECT)
    return next(directory.glob("*.whl"))


def test_the_wheel_is_typed_and_holds_nothing_but_the_source(wheel):
    with zipfile.ZipFile(wheel) as archive:
        paths = [Path(name) for name in archive.namelist()]
    package = {path for path in paths if not path.parts[0].endswith(".dist-info")}
    assert {path.parts[0] for path in package} == {"foldwise"}
    others = {str(path) for path in package if path.suffix not in (".py", ".html", ".css")}
    assert others == {"foldwise/py.typed"}
    assert "LICENSE" in {path.name for path in paths}


def install_package(source, extras, python_version, wheel, venv):
    if source == "wheel":
        run_process(*UV, "venv", "--python", python_version, venv)
        run_process(*UV, "pip", "install", "--python", venv, f"foldwise{extras} @ {wheel.as_uri()}")
    else:
        run_process(f"python{python_version}", "-m", "venv", venv)
        url = PROJECT.as_uri().replace("file://", "git+file://localhost")  # older pips want a host
        run_process(venv / "bin/pip", "install", f"foldwise{extras} @ {url}")


@pytest.mark.parametrize(
    ("source", "extras", "python_version"),
    [
        pytest.param("wheel", "", PINNED_PYTHON, id="wheel-bare"),
        pytest.param("wheel", "", LATEST_PYTHON, id="wheel-bare-latest"),
        pytest.param("wheel", EXTRAS, PINNED_PYTHON, id="wheel-extras"),
        pytest.param("git", "", PINNED_PYTHON, id="git-bare"),
        pytest.param("git", EXTRAS, PINNED_PYTHON, id="git-extras"),
    ],
)
def test_the_main_job_runs_from_a_read_only_install(
    source, extras, python_version, wheel, tmp_path
):
    venv, cache = tmp_path / "venv", tmp_path / "cache"
    install_package(source, extras, python_version, wheel, venv)
    (package,) = venv.glob(f"lib/python{python_version}/site-packages/foldwise")
    for directory in list(package.glob("**/")):
        directory.chmod(0o555)

    def run_foldwise(arguments, code=0):
        command = [*DROP_PRIVILEGES, venv / "bin/foldwise", *arguments.split()]
        return run_process(*command, code=code, cwd=tmp_path, env={"XDG_CACHE_HOME": str(cache)})

    demo = run_foldwise("demo")
    assert "Compiling kernels" in demo.stderr
    assert "Warning" not in demo.stderr
    assert demo.stdout.splitlines()[-7] == "prediction,p_benign,p_malignant"
    assert "Test error rate" in (tmp_path / "foldwise-demo/tumours.study/report.html").read_text()
    assert any(cache.rglob("*.nbc"))
    assert not any(package.rglob("*.nbc"))

    if source == "git":  # which CI leaves out, as this compiles everything again
        for directory in list(cache.glob("**/")):
            directory.chmod(0o555)
        uncached = run_foldwise("demo")
        assert "set NUMBA_CACHE_DIR" in uncached.stderr
        assert uncached.stdout == demo.stdout

    export = "export foldwise-demo/tumours.study --onnx tumours.onnx"
    cluster = "fit foldwise-demo/tumours.csv --target diagnosis --models linear --cluster local"
    if extras:
        run_foldwise(export)
        assert (tmp_path / "tumours.onnx").stat().st_size > 0
        assert "Chose the linear model" in run_foldwise(cluster).stdout
    else:
        assert "[onnx]" in run_foldwise(export, code=2).stderr
        assert "[dask]" in run_foldwise(cluster, code=2).stderr
