"""Compile the source of a kernel with Numba, through the disk cache."""

import hashlib
import logging
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.core.caching import NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock

from foldwise.compute.compilers import KernelCompiler
from foldwise.compute.cpu import intrinsics, panels
from foldwise.compute.cpu.loop_emitter import run_loop
from foldwise.compute.kernel_cache import create_cache
from foldwise.compute.tracing.views import View
from foldwise.parallel.imports import import_compiler

import_compiler()  # the first kernel may be compiled or loaded in a worker thread

_LOG_ONCE = threading.Lock()


@dataclass(frozen=True)
class KernelCall:
    """A kernel and its argument frame of 64-bit words, in which a view denotes its address."""

    kind: str  # "loop", "gather", "transpose", "tiled", "dot" or "blas"
    address: int
    frame: list[int | View]


def _log_compilation(*, is_cached: bool) -> None:
    if _LOG_ONCE.acquire(blocking=False):  # never released
        note = "This happens only once." if is_cached else "To cache them, set NUMBA_CACHE_DIR."
        logging.getLogger("foldwise.compute").info("Compiling kernels. %s", note)


def compile_panel_kernel(function: Any, dtype: np.dtype[Any]) -> int:
    """Return the address of a function of `panels`, specialised for `dtype`."""
    body = f"    {function.__name__}(frame, np.{dtype.name}, {dtype.itemsize})"
    return int(compile_kernel(body).address)


@global_compiler_lock  # so that threads that miss the cache together build one kernel
@cache
def compile_kernel(body: str) -> Any:
    """Return the C function `void kernel(int64 *frame)` whose statements are `body`.

    `body` contains no user text or values. Sizes, addresses and constants are all passed in the
    frame, so one kernel serves every shape.
    """
    name = "kernel_" + hashlib.sha256(body.encode()).hexdigest()[:20]
    scope = {
        **vars(intrinsics),
        **vars(panels),
        "np": np,
        "run_loop": run_loop,
        "__name__": __name__,
    }
    # With this file as the origin, Numba can cache the kernel beside it or in the user's cache.
    exec(compile(f"def {name}(frame):\n{body}", __file__, "exec"), scope)
    signature = (types.CPointer(types.int64),), types.void
    options = {"error_model": "numpy", "fastmath": {"contract"}}
    kernel: Any = CFunc(scope[name], signature, {}, options, KernelCompiler)
    kernel._cache = create_cache(scope[name])
    kernel.compile()
    if not kernel.cache_hits:
        _log_compilation(is_cached=not isinstance(kernel._cache, NullCache))
    return kernel
