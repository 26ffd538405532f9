"""Partitions in a spill file, processed a few at a time on local threads."""

import mmap
import pickle
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from foldwise.errors import FoldwiseError
from foldwise.parallel.alignment import CACHE_LINE_BYTES
from foldwise.parallel.partitions import Executor, Partition, PartitionedCollection, Result
from foldwise.parallel.threads import ThreadPool


class DiskExecutor(Executor):
    def __init__(self, directory: Path, thread_count: int, memory_limit: int) -> None:
        """Spill to `directory`. `memory_limit` is in bytes, for all threads together."""
        self.directory, self.thread_count = directory, thread_count
        self.memory_per_thread = memory_limit // thread_count

    def create_partitions(self, items: Sequence[Partition]) -> "DiskPartitions[Partition]":
        return DiskPartitions(self, items)


class DiskPartitions(PartitionedCollection[Partition]):
    def __init__(self, executor: DiskExecutor, items: Sequence[Any]) -> None:
        super().__init__(items)
        self._executor, self.worker_thread_count = executor, executor.thread_count
        self.spilled_bytes = 0  # written by the `persist` call that created this collection

    def iter_results(
        self, function: Callable[..., Result], *arguments: Sequence[Any]
    ) -> Iterator[Result]:
        view, pending = self.map(function, *arguments), deque[Future[Result]]()
        thread_count = self._executor.thread_count
        with ThreadPool(1), ThreadPoolExecutor(thread_count, "foldwise") as pool:
            try:
                for index in range(len(self)):
                    while len(pending) <= thread_count and index + len(pending) < len(self):
                        pending.append(pool.submit(view._read_partition, index + len(pending)))
                    yield pending.popleft().result()
                    self._executor.report_progress(index + 1, len(self))
            finally:
                pool.shutdown(cancel_futures=True)

    def persist(self) -> Self:
        file = _SpillFile(self._executor.directory)
        persisted = type(self)(self._executor, list(self.iter_results(file.write_partition)))
        persisted._load_item, persisted.spilled_bytes = _load_partition, file.size
        return persisted


class _ByteRange(NamedTuple):
    file: "_SpillFile"
    start: int
    stop: int


class _MemoryMap(mmap.mmap):
    byte_range: _ByteRange


def _load_partition(ranges: list[_ByteRange]) -> Any:
    """Unpickle ranges[0], with the other ranges as memory-mapped out-of-band buffers."""
    nonempty_ranges = [extent for extent in ranges if extent.stop > extent.start]
    memory_maps = {
        file: file.map_ranges([extent for extent in nonempty_ranges if extent.file is file])
        for file in {extent.file for extent in nonempty_ranges}
    }

    def get_buffer(file: _SpillFile, start: int, stop: int) -> memoryview:
        map_start = memory_maps[file].byte_range.start
        return memoryview(memory_maps[file])[start - map_start : stop - map_start]

    pickled, *buffers = (get_buffer(*extent) for extent in ranges)
    return pickle.loads(pickled, buffers=buffers)


def _find_spilled_range(buffer: pickle.PickleBuffer) -> _ByteRange | None:
    """Return the range of a buffer that is mapped from a spill file, and so needs no rewrite."""
    owner: Any = memoryview(buffer).obj
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if not (isinstance(owner, _MemoryMap) and buffer.raw()):
        return None
    address, map_address = (np.frombuffer(b, np.uint8).ctypes.data for b in (buffer.raw(), owner))
    start = owner.byte_range.start + address - map_address
    return _ByteRange(owner.byte_range.file, start, start + len(buffer.raw()))


class _SpillFile:
    """An unlinked temporary file, which the OS removes even if the process is killed."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._lock = directory, threading.Lock()
        self._file = self._run_io(lambda: tempfile.TemporaryFile(dir=directory, buffering=0))  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    @property
    def size(self) -> int:
        return self._file.tell()

    def write_partition(self, partition: Any) -> list[_ByteRange]:
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(partition, protocol=5, buffer_callback=buffers.append)
        with self._lock:
            return [
                self._append_bytes(memoryview(pickled)),
                *(
                    _find_spilled_range(buffer) or self._append_bytes(buffer.raw())
                    for buffer in buffers
                ),
            ]

    def map_ranges(self, ranges: list[_ByteRange]) -> _MemoryMap:
        start, stop = min(r.start for r in ranges), max(r.stop for r in ranges)
        start -= start % mmap.ALLOCATIONGRANULARITY
        mapped = _MemoryMap(
            self._file.fileno(), stop - start, offset=start, access=mmap.ACCESS_READ
        )
        mapped.byte_range = _ByteRange(self, start, stop)
        return mapped

    def _append_bytes(self, content: memoryview) -> _ByteRange:
        start = self._file.seek(-self._file.tell() % CACHE_LINE_BYTES, 1)
        while content:
            content = content[self._run_io(self._file.write, content) :]
        return _ByteRange(self, start, self._file.tell())

    def _run_io(self, operation: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return operation(*arguments)
        except OSError as error:
            raise FoldwiseError(
                f"Cannot write the table's spill file in {self._directory}: {error.strerror}. It "
                "needs 20 bytes per cell. Free disk space, or set --out to another disk."
            ) from None
