"""Numba's disk cache, keyed on the source of everything that a kernel can inline.

Numba's own key covers only the file that defines a function. Its machine code also holds the
functions and constants that it takes from other files.
"""

import hashlib
import pickle
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import CompileResultCacheImpl, FunctionCache, NullCache
from numba.core.serialize import dumps

# A regular expression, as parsing the files would add tens of milliseconds to each start-up.
_IMPORT_PATTERN = re.compile(r"^from (foldwise[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def create_cache(function: Callable[..., Any]) -> FunctionCache | NullCache:
    """Return the cache of `function`, or a NullCache if no cache directory is writable."""
    try:
        return _KernelCache(function)
    except RuntimeError:
        return NullCache()


def has_empty_cache(function: Callable[..., Any]) -> bool:
    """Whether `function` has a disk cache, to which no version of it has been written."""
    if not isinstance(disk_cache := create_cache(function), _KernelCache):
        return False
    return not Path(disk_cache._cache_file._index_path).exists()


@cache
def hash_sources(module_name: str) -> str:
    """Return a digest of a loaded module's source and of its transitive foldwise imports."""
    sources, pending = dict[str, str](), [module_name]
    while pending:
        name = pending.pop()
        if name not in sources and name in sys.modules:
            sources[name] = Path(str(sys.modules[name].__file__)).read_text("utf-8")
            pending += _find_imports(sources[name])
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:16]


def _find_imports(source: str) -> Iterator[str]:
    """Yield each module that `source` imports from, and each name that may be a submodule."""
    for module_name, names in _IMPORT_PATTERN.findall(source):
        yield module_name
        yield from (f"{module_name}.{name}" for name in re.findall(r"\w+", names))


class _SourceKeyedFiles(CompileResultCacheImpl):
    """The digest is in the file names, so no index can refer to another version's machine code."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._digest = hash_sources(function.__module__)
        super().__init__(function)

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return super().get_filename_base(f"{fullname}-{self._digest}", abiflags)

    def reduce(self, cres: Any) -> tuple[int, bytes]:
        """Add a checksum, as damaged machine code would still load, and then crash or be wrong."""
        payload = dumps(super().reduce(cres))
        return zlib.crc32(payload), payload

    def rebuild(self, target_context: Any, payload: tuple[int, bytes]) -> Any:
        checksum, pickled = payload
        if zlib.crc32(pickled) != checksum:
            raise ValueError("The cached kernel does not match its checksum.")
        return super().rebuild(target_context, pickle.loads(pickled))


class _KernelCache(FunctionCache):
    """Recompiles, instead of raising, if a cache file is corrupt or the disk is full."""

    _impl_class = _SourceKeyedFiles

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # unpickling a corrupt file can raise any type
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        # The index is read again here, and is still corrupt if `flush` could not replace it.
        with suppress(Exception):
            super().save_overload(sig, data)
