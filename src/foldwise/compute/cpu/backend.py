"""Scans on the CPU. Each thread runs whole replicas, or a team of threads shares a single one."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike

from foldwise.compute.backend import Backend, compute_max_replicas
from foldwise.compute.cpu.matmul import MatmulMethod
from foldwise.compute.cpu.program import Program, ProgramOptions, allocate_aligned_zeros
from foldwise.compute.scan import Scan
from foldwise.compute.tracing.tape import TapeOptions
from foldwise.compute.tracing.views import Array, Layout
from foldwise.parallel.threads import ThreadPool, get_core_count

# Costs are in multiply-adds.
_THREADING_THRESHOLD = 4_000_000  # of a scan; below it, waking a thread costs more than it saves
_MAX_SEGMENT_COST = 2_000_000_000  # bounds the time outside Python, and so the latency of Ctrl-C
_MIN_SEGMENT_COST = 80_000_000  # amortises the Python overhead of starting a segment

_BLOCK_ELEMENTS = 1 << 15  # so that a block stays in the cache between its matrix products
_MIN_BLOCK_ROWS = 128
_THREADED_SORT_THRESHOLD = 1 << 13  # keys per row
_MAX_TEAM_SIZE = 8
_MAX_PROGRAMS_PER_OWNER = 16  # each layout has a program, with its own scratch space
_TAPE_OPTIONS = TapeOptions(has_scatter=True, max_transposed_columns=13)

# By the owner of the step. A program is dropped when its owner is garbage-collected.
program_cache = WeakKeyDictionary[object, dict[object, Program]]()


class CpuBackend(Backend):
    """The options override choices that otherwise follow from the cost of a step.

    `team_size` is the number of shards per instruction in a scan of one replica. `matmul_method`
    is the kernel of every matrix product.
    """

    MAX_SCAN_COST = 4 * 10**9

    def __init__(
        self,
        workers: ThreadPool,
        *,
        team_size: int | None = None,
        matmul_method: MatmulMethod | None = None,
    ) -> None:
        super().__init__(workers)
        self._team_size, self._matmul_method = team_size, matmul_method

    def partition_rows(self, row_count: int, row_width: int, sum_size: int) -> tuple[int, int, int]:
        block_rows = max(
            _MIN_BLOCK_ROWS, _BLOCK_ELEMENTS // row_width, min(sum_size // row_width, 512)
        )
        if row_count <= 2 * block_rows:
            return 1, 1, row_count
        max_replicas = compute_max_replicas(row_count, row_width, sum_size)
        replica_count = min(max(8, get_core_count()), row_count // block_rows, max_replicas)
        replica_count = max(2, replica_count // 2 * 2)
        step_count = -(-row_count // (replica_count * block_rows))
        return replica_count, step_count, row_count // (replica_count * step_count)

    def upload_array(self, array: Array) -> Array:
        return array if array.flags.aligned else array.copy()

    def download_array(self, array: Array) -> Array:
        return np.array(array)

    def allocate_zeros(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        return allocate_aligned_zeros(shape, dtype)

    def argsort(self, keys: Array) -> Array:
        # Sorting (key << 32 | index) takes a third of np.argsort's time.
        packed = np.left_shift(keys, 32, dtype=np.int64)
        packed |= np.arange(keys.shape[-1])
        is_threaded = packed.ndim > 1 and keys.shape[-1] >= _THREADED_SORT_THRESHOLD
        self.thread_pool.map(np.ndarray.sort, list(packed) if is_threaded else [packed])
        return packed.astype(np.int32)

    def _get_layout(self, array: Array) -> Layout:
        return Layout.from_array(array)

    def _bind_scan(self, scan: Scan, arrays: Sequence[Array]) -> Callable[[], None]:
        max_team_size = self._team_size or min(get_core_count(), _MAX_TEAM_SIZE)
        options = ProgramOptions(
            max_team_size if scan.replica_count == 1 else 1,
            self._team_size is not None,
            self._matmul_method,
        )
        programs = program_cache.setdefault(scan.owner, {})
        if not (program := programs.get(key := (scan.cache_key, options))):
            if len(programs) >= _MAX_PROGRAMS_PER_OWNER:
                programs.clear()
            tape = scan.trace_tape(replace(_TAPE_OPTIONS, team_size=options.max_team_size))
            program = programs[key] = Program(tape, len(arrays), scan.stepped_arguments, options)
        return CpuScan(program, scan, arrays, self.thread_pool)


class CpuScan:
    """A program bound to its arrays.

    Each replica runs in segments of steps, which balances five replicas over two threads.
    """

    def __init__(
        self, program: Program, scan: Scan, arrays: Sequence[Array], workers: ThreadPool
    ) -> None:
        self.program, self._step_strides, self._workers = program, scan.step_strides, workers
        self._arrays = arrays  # keeps the addresses valid
        bases = [array.ctypes.data for array in arrays]
        self._addresses = [
            [base + r * stride for base, stride in zip(bases, scan.replica_strides, strict=True)]
            for r in range(scan.replica_count)
        ]
        is_threaded = program.cost * scan.step_count * scan.replica_count >= _THREADING_THRESHOLD
        self.thread_count = min(workers.thread_count, scan.replica_count) if is_threaded else 1
        divisor = self.thread_count if scan.replica_count % self.thread_count else 1
        self._segments = list(_split_steps(scan.step_count, program.cost, divisor))

    def __call__(self) -> None:
        if self.thread_count == 1:
            for addresses, steps in product(self._addresses, self._segments):
                self.program.run_steps(addresses, self._step_strides, steps, self._workers)
            return
        replicas = [
            (threading.Lock(), addresses, iter(self._segments)) for addresses in self._addresses
        ]
        self._workers.map(self._run_next_segment, replicas * len(self._segments))

    def _run_next_segment(self, replica: tuple[Any, list[int], Iterator[range]]) -> None:
        lock, addresses, segments = replica
        with lock:
            self.program.run_steps(addresses, self._step_strides, next(segments), self._workers)


def _split_steps(step_count: int, step_cost: int, divisor: int) -> Iterator[range]:
    """Guided scheduling: each segment takes 1/divisor of the remaining steps, within bounds."""
    max_length, start = 1 + _MAX_SEGMENT_COST // (step_cost + 1), 0
    min_length = min(1 + _MIN_SEGMENT_COST // (step_cost + 1), -(-step_count // divisor))
    while remaining := step_count - start:
        length = min(remaining, max_length, max(min_length, remaining // divisor))
        yield range(start, start := start + length)
