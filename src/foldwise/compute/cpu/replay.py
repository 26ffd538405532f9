"""The dispatch loops that call a program's kernels in order: for one thread, and for a team."""

import ctypes
from functools import cache
from typing import Any

from foldwise.compute.cpu.kernel import compile_kernel

# A call is (kernel address, index of its frame in `words`). A relocation (word, base, offset) sets
# words[word] = bases[base] + step·strides[base] + offset. Those with a step stride come first.
_STEP_LOOP_SOURCE = """
    calls, phase_count = make_pointer(frame[0], np.int64), frame[1]
    words, relocations = make_pointer(frame[2], np.int64), make_pointer(frame[3], np.int64)
    relocation_count, stepped_count = frame[4], frame[5]
    bases, strides = make_pointer(frame[6], np.int64), make_pointer(frame[7], np.int64)
    start, stop = frame[8], frame[9]
    mode = swap_float_mode(FLUSH_DENORMALS)
    for step in range(start, stop):
        for r in range(relocation_count if step == start else stepped_count):
            base = relocations[3 * r + 1]
            words[relocations[3 * r]] = bases[base] + step * strides[base] + relocations[3 * r + 2]
{}
    swap_float_mode(mode)
"""

# Each phase is one call.
_SERIAL_SOURCE = """
        for c in range(phase_count):
            call_function(calls[2 * c], (frame[2] + 8 * calls[2 * c + 1],))
"""

# Each phase has `team_size` shards, whose calls lie between two `bounds`. A thread claims the
# shard of its rank first, for cache affinity, and then steals any later unclaimed one. So rank 0
# completes the run even if no other thread starts, and the others may exit at `spin_limit`.
_TEAM_SOURCE = """
        team_size, rank, spin_limit, completed = frame[10], frame[11], frame[12], frame[13]
        bounds = make_pointer(frame[14], np.int64)
        for phase_index in range(phase_count):
            phase = (step - start) * phase_count + phase_index
            for shard in range(rank, team_size):
                s, claim = phase_index * team_size + shard, completed + 64 * (1 + shard)
                if atomic_load(claim) == phase and compare_and_swap(claim, phase, phase + 1):
                    for c in range(bounds[s], bounds[s + 1]):
                        call_function(calls[2 * c], (frame[2] + 8 * calls[2 * c + 1],))
                    atomic_increment(completed)
            spin_count = 0
            while atomic_load(completed) < (phase + 1) * team_size:
                spin_count += 1
                if spin_count == spin_limit:
                    swap_float_mode(mode)
                    return
"""


@cache
def compile_replay(*, is_team: bool) -> Any:
    """Return the loop as a ctypes function, which releases the GIL."""
    source = _STEP_LOOP_SOURCE.format(_TEAM_SOURCE if is_team else _SERIAL_SOURCE)
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(compile_kernel(source).address)
