"""A tape compiled to tables of kernel addresses, argument frames and relocations."""

import ctypes
import threading
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from foldwise.compute.cpu.codegen import compile_fused_loop
from foldwise.compute.cpu.kernel import KernelCall
from foldwise.compute.cpu.matmul import MatmulMethod, compile_matmul
from foldwise.compute.cpu.replay import compile_replay
from foldwise.compute.cpu.sharding import schedule_tape, sum_costs
from foldwise.compute.memory import MemoryPlan
from foldwise.compute.tracing.tape import FusedLoop, Instruction, Tape
from foldwise.compute.tracing.views import Array, Buffer, View
from foldwise.parallel.alignment import CACHE_LINE_BYTES
from foldwise.parallel.threads import ThreadPool

_MIN_TEAM_RUN_COST = 10_000_000  # multiply-adds; a shorter run ends before another thread wakes
_MIN_SPIN_LIMIT = 2_000_000  # polls of a counter, about a millisecond
_ReplayFrame = ctypes.c_int64 * 15  # `replay` defines the words


def allocate_aligned_zeros(shape: Sequence[int], dtype: DTypeLike) -> Array:
    """Return a zero-filled array that starts on a cache line."""
    byte_count = prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE_BYTES
    return raw[start : start + byte_count].view(dtype).reshape(shape)


class ProgramOptions(NamedTuple):
    max_team_size: int
    forces_team: bool  # use `max_team_size` threads regardless of the cost
    matmul_method: MatmulMethod | None


class Program:
    def __init__(
        self,
        tape: Tape,
        argument_count: int,
        stepped_arguments: Sequence[int],
        options: ProgramOptions,
    ) -> None:
        """`stepped_arguments` lists the arguments whose address changes at each step."""
        phases = schedule_tape(tape, options.max_team_size, forces_team=options.forces_team)
        self.cost, self.team_size = sum_costs(tape), max(map(len, phases), default=1)
        self._min_team_run_cost = 1 if options.forces_team else _MIN_TEAM_RUN_COST
        self._memory = MemoryPlan(argument_count)
        self._thread_state = threading.local()
        self._replay = compile_replay(is_team=self.team_size > 1)

        def compile_instruction(instruction: Instruction) -> KernelCall:
            if isinstance(instruction, FusedLoop):
                return compile_fused_loop(instruction)
            return compile_matmul(instruction, options.matmul_method)

        shards = [[list(map(compile_instruction, shard)) for shard in phase] for phase in phases]
        shard_ends = np.cumsum([len(shard) for phase in shards for shard in phase])
        self._shard_bounds = np.array([0, *shard_ends], np.int64)  # indices of calls
        calls = [[call for shard in phase for call in shard] for phase in shards]
        self.kernel_kinds = [[call.kind for call in phase] for phase in calls]
        self._link_calls(calls, stepped_arguments)

    def _link_calls(
        self, calls: Sequence[Sequence[KernelCall]], stepped_arguments: Sequence[int]
    ) -> None:
        """Build the tables that `replay` reads."""
        entries, words, relocations = [], list[int](), []
        for phase, dead_buffers in zip(calls, _find_last_uses(calls), strict=True):
            for call in phase:
                entries.append((call.address, len(words)))
                for item in call.frame:
                    if isinstance(item, View):
                        relocations.append((len(words), *self._memory.locate_view(item)))
                    words.append(0 if isinstance(item, View) else item)
            self._memory.release_buffers(dead_buffers)
        relocations.sort(key=lambda relocation: relocation[1] not in stepped_arguments)
        self._stepped_count = sum(base in stepped_arguments for _, base, _ in relocations)
        self._calls, self._words, self._relocations = (
            np.array(table, np.int64) for table in (entries, words, relocations)
        )

    def run_steps(
        self,
        addresses: Sequence[int],
        step_strides: Sequence[int],
        steps: range,
        workers: ThreadPool,
    ) -> None:
        """Replay `steps` for one replica, whose arguments start at `addresses`."""
        state = self._get_thread_state()
        state.bases[: self._memory.argument_count] = addresses
        state.step_strides[: self._memory.argument_count] = step_strides
        state.frame[8:10] = steps.start, steps.stop
        if self.team_size == 1:
            self._replay(state.frame)
            return
        counters = allocate_aligned_zeros([1 + self.team_size, CACHE_LINE_BYTES], np.uint8)
        shared_frame = list(state.frame)
        pointers = counters.ctypes.data, self._shard_bounds.ctypes.data

        def run_team_thread(rank: int) -> None:
            words, frame = self._words.copy(), _ReplayFrame(*shared_frame)
            spin_limit = max(_MIN_SPIN_LIMIT, self.cost // 20) if rank else -1
            frame[2] = words.ctypes.data
            frame[10:] = [self.team_size, rank, spin_limit, *pointers]
            self._replay(frame)

        is_short = self.cost * len(steps) < self._min_team_run_cost
        thread_count = 1 if is_short else min(self.team_size, workers.thread_count)
        workers.map(run_team_thread, range(thread_count))

    def _get_thread_state(self) -> threading.local:
        state = self._thread_state
        if not hasattr(state, "frame"):
            state.scratch = allocate_aligned_zeros([self._memory.scratch_bytes], np.uint8)
            state.words = self._words.copy()
            addresses = [array.ctypes.data for array in (state.scratch, *self._memory.constants)]
            state.bases = np.array([0] * self._memory.argument_count + addresses, np.int64)
            state.step_strides = np.zeros_like(state.bases)
            state.frame = _ReplayFrame(
                *(self._calls.ctypes.data, len(self.kernel_kinds), state.words.ctypes.data),
                *(self._relocations.ctypes.data, len(self._relocations), self._stepped_count),
                *(state.bases.ctypes.data, state.step_strides.ctypes.data),
            )
        return state


def _find_last_uses(calls: Sequence[Sequence[KernelCall]]) -> list[list[Buffer]]:
    """Return, for each phase, the buffers that no later phase accesses."""
    last_indices = {
        item.buffer: index
        for index, phase in enumerate(calls)
        for call in phase
        for item in call.frame
        if isinstance(item, View)
    }
    dead_buffers = [list[Buffer]() for _ in calls]
    for buffer, index in last_indices.items():
        dead_buffers[index].append(buffer)
    return dead_buffers
