"""Each run is a fresh process, on a copy of the package whose source the test may edit."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import foldwise

CALLEE = "from foldwise.compute.loops import compile_loop\n"
CALLEE += "from foldwise.constants import FACTOR\n"
CALLEE += "@compile_loop\ndef scale(x):\n    return FACTOR * x\n"
CALLER = "from foldwise import callee\nfrom foldwise.compute.loops import compile_loop\n"
CALLER += "@compile_loop\ndef call(x):\n    return callee.scale(x)\n"
RUN_LOOP = "from foldwise.caller import call; print(call(1), len(call.stats.cache_hits))"
RUN_KERNEL = """
import ctypes
from foldwise.compute.cpu.kernel import compile_kernel
kernel, frame = compile_kernel("    frame[0] = TILE_ROWS"), ctypes.c_int64()
kernel.ctypes(ctypes.byref(frame))
print(frame.value, kernel.cache_hits)
"""


@pytest.fixture
def package(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(Path(foldwise.__file__).parent, tmp_path / "foldwise", ignore=ignored)
    for name, source in {"constants": "FACTOR = 2\n", "callee": CALLEE, "caller": CALLER}.items():
        (copy / f"{name}.py").write_text(source)
    return copy


def run_script(package, script):
    """Return the printed result, and the count of cache hits."""
    env = os.environ | {"NUMBA_CACHE_DIR": str(package.parent / "cache")}
    command = [sys.executable, "-B", "-c", script]
    output = subprocess.check_output(command, cwd=package.parent, env=env, text=True)
    return tuple(map(int, output.split()))


@pytest.mark.slow
def test_a_loop_is_recompiled_when_a_constant_of_its_callee_changes(package):
    assert run_script(package, RUN_LOOP) == (2, 0)
    (package / "bounds.py").write_text("# A file that the loop does not import.")
    assert run_script(package, RUN_LOOP) == (2, 1)
    (package / "constants.py").write_text("FACTOR = 3\n")
    assert run_script(package, RUN_LOOP) == (3, 0)


@pytest.mark.slow
def test_a_generated_kernel_is_recompiled_when_an_indirect_import_changes(package):
    value, _ = run_script(package, RUN_KERNEL)
    assert run_script(package, RUN_KERNEL) == (value, 1)
    with (package / "compute/cpu/tiles.py").open("a") as source:
        source.write("TILE_ROWS += 1\n")
    assert run_script(package, RUN_KERNEL) == (value + 1, 0)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.slow
def test_an_empty_cache_file_is_replaced(package, pattern):
    run_script(package, RUN_LOOP)
    paths = list((package.parent / "cache").rglob(pattern))
    assert paths
    for path in paths:
        path.write_bytes(b"")
    assert [run_script(package, RUN_LOOP) for _ in range(2)] == [(2, 0), (2, 1)]


@pytest.mark.slow
def test_damaged_machine_code_is_recompiled(package):
    run_script(package, RUN_LOOP)
    for path in (package.parent / "cache").rglob("*.nbc"):
        content = bytearray(path.read_bytes())
        content[content.index(b"\x7fELF") + 80] ^= 1  # in the first section, after the header
        path.write_bytes(content)
    assert [run_script(package, RUN_LOOP) for _ in range(2)] == [(2, 0), (2, 1)]


def test_an_unwritable_cache_does_not_abort_the_call(package):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0));"
    assert run_script(package, limit + RUN_LOOP) == (2, 0)
    assert not list((package.parent / "cache").rglob("*.nbc"))
