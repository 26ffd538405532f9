"""Run foldwise's command line, or `-c CODE`, and log each first import made off the main thread.

IMPORT_LOG is the log's path. HIDDEN_PACKAGES lists packages that appear not to be installed.
Dask's worker processes run this module too, as `__mp_main__`, and append to the same log.
"""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

# Dask's event loop imports its own modules as it starts, while the main thread waits for it.
ALLOWED_THREADS = ("MainThread", "IO loop")


class RecordingFinder(PathFinder):
    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in os.environ["HIDDEN_PACKAGES"].split():
            return None
        spec, thread_name = super().find_spec(name, path, target), threading.current_thread().name
        if spec and thread_name not in ALLOWED_THREADS:
            with Path(os.environ["IMPORT_LOG"]).open("a") as log:
                log.write(f"{name} in {thread_name}\n")
        return spec


def move_work_off_main_thread() -> None:
    """`ThreadPool.map` also works on its caller, which could be first to an import by chance."""
    from foldwise.parallel.threads import ThreadPool

    original_map = ThreadPool.map

    def map_in_thread(
        self: ThreadPool, function: Callable[[Any], Any], items: Sequence[Any]
    ) -> Any:
        if len(items) < 2:
            return original_map(self, function, items)
        with ThreadPoolExecutor(1, "worker") as pool:
            return pool.submit(original_map, self, function, items).result()

    ThreadPool.map = map_in_thread


sys.meta_path[sys.meta_path.index(PathFinder)] = RecordingFinder

if __name__ == "__main__":
    move_work_off_main_thread()
    if sys.argv[1] == "-c":
        exec(sys.argv[2], {})
    else:
        from foldwise.cli import main

        main()
