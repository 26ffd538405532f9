"""A pool of Python threads for kernels that release the GIL, with BLAS limited to one thread."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from numbers import Integral
from typing import Any, Self, TypeVar

from threadpoolctl import LibController, ThreadpoolController

from foldwise.errors import FoldwiseError
from foldwise.parallel.imports import import_scipy

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def get_core_count() -> int:
    import joblib  # slow to import, and reading a file does not need it

    return int(joblib.cpu_count())


@cache
def _find_blas_libraries() -> list[LibController]:
    import_scipy()  # its BLAS must be loaded for threadpoolctl to find it
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _BlasThreadLimit:
    """Limits BLAS to one thread. The limit is process-wide, so it is reference-counted."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._original_counts: list[int] = []  # threads per library

    def acquire(self) -> None:
        with self._lock:
            if self._reference_count == 0:
                libraries = _find_blas_libraries()
                self._original_counts = [library.get_num_threads() for library in libraries]
                for library in libraries:
                    library.set_num_threads(1)
            self._reference_count += 1

    def release(self) -> None:
        with self._lock:
            self._reference_count -= 1
            if self._reference_count == 0:
                libraries = _find_blas_libraries()
                for library, count in zip(libraries, self._original_counts, strict=True):
                    library.set_num_threads(count)


_blas_limit = _BlasThreadLimit()

# Starting and joining a thread takes as long as a small fit, so idle pools are reused.
_idle_pools: dict[int, ThreadPoolExecutor] = {}  # by thread count


def _shutdown_idle_pools() -> None:
    for thread_count in list(_idle_pools):
        if pool := _idle_pools.pop(thread_count, None):
            pool.shutdown()


if hasattr(os, "register_at_fork"):  # threads do not survive a fork
    os.register_at_fork(before=_shutdown_idle_pools, after_in_child=_idle_pools.clear)


class ThreadPool:
    """`n_jobs` threads, including the caller's: None or -1 is all cores, -2 all but one, etc."""

    def __init__(self, n_jobs: int | None) -> None:
        if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
            raise FoldwiseError(f"n_jobs must be None or a nonzero integer, not {n_jobs!r}.")
        n_jobs = n_jobs or -1
        self.thread_count = n_jobs if n_jobs > 0 else max(1, get_core_count() + 1 + n_jobs)

    def __enter__(self) -> Self:
        _blas_limit.acquire()
        idle_pool = _idle_pools.pop(self.thread_count, None)
        self._pool = idle_pool or ThreadPoolExecutor(max(1, self.thread_count - 1), "foldwise")
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        try:
            pool = self._pool
            if error_type or _idle_pools.setdefault(self.thread_count, pool) is not pool:
                pool.shutdown(cancel_futures=True)
        finally:
            _blas_limit.release()

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Return the results in order. Items start in order, on the calling thread too."""
        if self.thread_count == 1 or len(items) < 2:
            return [function(item) for item in items]
        results: list[Any] = [None] * len(items)
        pending = list(enumerate(items))[::-1]

        def process_items() -> None:
            try:
                while True:
                    try:
                        index, item = pending.pop()
                    except IndexError:
                        return
                    results[index] = function(item)
            finally:
                pending.clear()  # after an error or Ctrl-C, no thread starts another item

        helper_count = min(self.thread_count, len(items)) - 1
        futures = [self._pool.submit(process_items) for _ in range(helper_count)]
        try:
            process_items()
        finally:
            wait(futures := [future for future in futures if not future.cancel()])
        for future in futures:
            future.result()
        return results
