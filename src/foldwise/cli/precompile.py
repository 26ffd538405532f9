"""On the first fit, a second process compiles kernels into the disk cache before they are needed.

Numba compiles under a global lock, so a thread could not. The fit never waits for this process: it
compiles any kernel that is not in the cache yet.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from foldwise.additive import kernels
from foldwise.additive.design import BinnedDesign
from foldwise.compute.kernel_cache import has_empty_cache
from foldwise.linear.solvers.gram_coordinate_descent import GramCoordinateDescent
from foldwise.parallel.threads import get_core_count


@contextmanager
def compile_in_background() -> Iterator[None]:
    """Run `compile_kernels` in another process during the block, if that can save time."""
    kernel: Any = kernels.multiply_transposed
    with ExitStack() as stack:
        if has_empty_cache(kernel.py_func) and get_core_count() > 1:
            command, null = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
            with suppress(OSError):
                process = stack.enter_context(subprocess.Popen(command, stdout=null, stderr=null))
                stack.callback(process.kill)  # cache files are replaced atomically
        yield


def compile_kernels() -> None:
    """Call the slowest kernels that do not depend on the table, in the order of a fit's use."""
    design = BinnedDesign.from_pairs([np.ones((1, 1))], [(0, 0)])
    design.multiply_transposed(np.zeros((1, 1), np.uint16), np.ones(1))
    theta, gradient, l2, l1, signs = np.zeros((5, 1))
    GramCoordinateDescent(np.eye(1)).minimize(theta, gradient, l2, l1, signs, tolerance=0.0)


if __name__ == "__main__":
    compile_kernels()
