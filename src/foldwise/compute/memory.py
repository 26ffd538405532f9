"""Assign addresses to the buffers of a tape."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from foldwise.compute.tracing.views import Array, Buffer, View
from foldwise.parallel.alignment import CACHE_LINE_BYTES


class MemoryPlan:
    """Locates each view as (base index, byte offset).

    The bases are, in order: the step's arguments, the scratch space, and the constants.
    """

    def __init__(self, argument_count: int) -> None:
        self.argument_count = argument_count
        self.scratch_bytes = 0
        self.constants: list[Array] = []
        self._locations: dict[Buffer, tuple[int, int]] = {}
        self._free_offsets: dict[int, list[int]] = {}  # in the scratch space, by padded size

    def locate_view(self, view: View) -> tuple[int, int]:
        """Return (base index, byte offset), and allocate the buffer on its first use."""
        if view.buffer not in self._locations:
            self._locations[view.buffer] = self._allocate_buffer(view.buffer)
        base, start = self._locations[view.buffer]
        return base, start + view.offset * view.dtype.itemsize

    def release_buffers(self, buffers: Iterable[Buffer]) -> None:
        """Let later buffers reuse this memory, which is still in the cache."""
        for buffer in buffers:
            if buffer.is_scratch:
                offsets = self._free_offsets.setdefault(_compute_padded_bytes(buffer), [])
                offsets.append(self._locations[buffer][1])

    def _allocate_buffer(self, buffer: Buffer) -> tuple[int, int]:
        if buffer.argument_index is not None:
            return buffer.argument_index, 0
        if buffer.constant is not None:
            self.constants.append(buffer.constant)
            return self.argument_count + len(self.constants), 0
        if offsets := self._free_offsets.get(_compute_padded_bytes(buffer)):
            return self.argument_count, offsets.pop()
        start = self.scratch_bytes
        self.scratch_bytes += _compute_padded_bytes(buffer)
        return self.argument_count, start


def _compute_padded_bytes(buffer: Buffer) -> int:
    """The extra cache line keeps buffers of power-of-two size from sharing cache sets."""
    return (buffer.size * buffer.dtype.itemsize // CACHE_LINE_BYTES + 1) * CACHE_LINE_BYTES


def encode_word(value: float, dtype: Any = np.float64) -> int:
    """Return the bit pattern of `value` as an int64, the type of all kernel arguments."""
    return int(np.array([value, 0], dtype).view(np.int64)[0])
