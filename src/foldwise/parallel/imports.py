"""Imports to make before starting worker threads, which must never be the first to import.

A module is in `sys.modules` from the start of its import. So while one thread imports pandas, a
library in another thread that looks there, as PyArrow does, gets a partially initialised module.
"""

from contextlib import suppress
from functools import cache
from importlib import import_module


def import_if_installed(module_name: str) -> None:
    """Import an optional package that a library would otherwise import in a worker thread."""
    with suppress(ImportError):
        import_module(module_name)


def import_reader() -> None:
    """Import PyArrow, and what it and NumPy import on first use."""
    for module_name in ("pyarrow.compute", "pyarrow.csv", "pyarrow.json", "numpy.ma"):
        import_module(module_name)


def import_scipy() -> None:
    """Import the subpackages that `import scipy` defers until their first use."""
    for module_name in ("scipy.linalg", "scipy.sparse", "scipy.special"):
        import_module(module_name)


@cache
def import_compiler() -> None:
    """Import the modules that Numba defers until it first compiles or loads a function."""
    from numba.core.compiler_lock import global_compiler_lock
    from numba.core.registry import cpu_target

    import_module("numba.core.boxing")
    import_module("numba.core.runtime.context")
    with global_compiler_lock:
        cpu_target.target_context.refresh()
