import os
import subprocess
import sys

import pytest

SCRIPT = """
import psutil
from foldwise.additive.kernels import multiply_transposed
from foldwise.cli import app, precompile
from foldwise.linear.solvers.gram_coordinate_descent import _minimize_objective

precompile.get_core_count = lambda: 2
for expected_count in (1, 0):
    with precompile.compile_in_background():
        assert len(children := psutil.Process().children()) == expected_count
        assert not any(child.wait() for child in children)
app("fit homes.csv --target sold --models linear,additive".split(), standalone_mode=False)
for kernel in (multiply_transposed, _minimize_objective):
    assert kernel.stats.cache_hits and not kernel.stats.cache_misses, kernel
"""


@pytest.mark.slow
def test_a_fit_finds_the_kernels_of_the_second_process_in_the_cache(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
